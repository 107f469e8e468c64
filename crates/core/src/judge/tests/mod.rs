mod contracts;
mod known_replies;
mod made_up;
mod oracles;
mod replies;
mod verdicts;
