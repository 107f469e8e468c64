mod made_up;
mod oracles;
mod verdicts;
