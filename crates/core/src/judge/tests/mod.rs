mod contracts;
mod made_up;
mod oracles;
mod replies;
mod verdicts;
