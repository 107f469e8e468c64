//! Reads a GBNF grammar, and says whether a text follows it.

use std::collections::{BTreeSet, HashMap};

/// These bound the work and the stack, for any grammar and text.
const MAX_STEPS: u32 = 2_000_000;
const MAX_DEPTH: u32 = 1500;
const MAX_NESTING: u32 = 100;

/// How far a text agrees with a format.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fit {
    Whole,
    Beginning,
    Neither,
}

pub struct Grammar(HashMap<String, Part>);

enum Part {
    /// One character that is, or is not, in these ranges.
    Character {
        ranges: Vec<(char, char)>,
        is_negated: bool,
    },
    Rule(String),
    Sequence(Vec<Part>),
    Either(Vec<Part>),
    Repeat {
        part: Box<Part>,
        min: usize,
        max: usize,
    },
}

impl Grammar {
    /// None for another syntax, or for one that names tokens.
    pub fn parse(text: &str) -> Option<Self> {
        let (mut parser, mut rules) = (Parser { rest: text }, HashMap::new());
        while parser.peek().is_some() {
            let name = parser.name()?;
            parser.eat("::=").then_some(())?;
            rules.insert(name, parser.either(0)?);
        }
        rules.contains_key("root").then_some(Self(rules))
    }

    /// None if it can't be decided within bounds, as with a rule that is missing or left-recursive.
    pub fn fit(&self, text: &str) -> Option<Fit> {
        let text = text.chars().collect();
        let mut matcher =
            Matcher { rules: &self.0, text, known: HashMap::new(), wants_more: false, steps: 0 };
        let ends = matcher.ends(&self.0["root"], 0, 0)?;
        Some(match (ends.contains(&matcher.text.len()), matcher.wants_more) {
            (true, _) => Fit::Whole,
            (false, true) => Fit::Beginning,
            (false, false) => Fit::Neither,
        })
    }
}

struct Parser<'a> {
    rest: &'a str,
}

impl Parser<'_> {
    /// Skips white space and comments.
    fn peek(&mut self) -> Option<char> {
        while self.rest.trim_start().starts_with('#') {
            self.rest = self.rest.trim_start().split_once('\n').map_or("", |(_, rest)| rest);
        }
        self.rest = self.rest.trim_start();
        self.rest.chars().next()
    }

    fn eat(&mut self, word: &str) -> bool {
        self.peek();
        self.eat_here(word)
    }

    fn eat_here(&mut self, word: &str) -> bool {
        self.rest.strip_prefix(word).map(|rest| self.rest = rest).is_some()
    }

    fn name(&mut self) -> Option<String> {
        self.peek();
        let is_other = |c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c);
        let name;
        (name, self.rest) = self.rest.split_at(self.rest.find(is_other).unwrap_or(self.rest.len()));
        (!name.is_empty()).then(|| name.to_owned())
    }

    fn either(&mut self, depth: u32) -> Option<Part> {
        let mut branches = vec![self.sequence(depth)?];
        while self.eat("|") {
            branches.push(self.sequence(depth)?);
        }
        Some(Part::Either(branches))
    }

    fn sequence(&mut self, depth: u32) -> Option<Part> {
        let mut parts = Vec::new();
        while !matches!(self.peek(), None | Some('|' | ')')) && !self.is_at_next_rule() {
            let mut part = self.atom(depth)?;
            let mut nesting = depth;
            while matches!(self.peek(), Some('*' | '+' | '?' | '{')) {
                let (min, max) = self.bounds().filter(|_| nesting < MAX_NESTING)?;
                (part, nesting) = (Part::Repeat { part: part.into(), min, max }, nesting + 1);
            }
            parts.push(part);
        }
        Some(Part::Sequence(parts))
    }

    fn is_at_next_rule(&self) -> bool {
        let mut ahead = Parser { rest: self.rest };
        ahead.name().is_some() && ahead.eat("::=")
    }

    fn atom(&mut self, depth: u32) -> Option<Part> {
        if self.eat("(") && depth < MAX_NESTING {
            self.either(depth + 1).filter(|_| self.eat(")"))
        } else if self.eat(".") {
            Some(Part::Character { ranges: Vec::new(), is_negated: true })
        } else if self.eat("\"") {
            let mut letters = Vec::new();
            while !self.eat_here("\"") {
                let letter = self.character()?;
                letters.push(Part::Character { ranges: vec![(letter, letter)], is_negated: false });
            }
            Some(Part::Sequence(letters))
        } else if self.eat("[") {
            let (is_negated, mut ranges) = (self.eat_here("^"), Vec::new());
            while !self.eat_here("]") {
                let first = self.character()?;
                let is_range = !self.rest.starts_with("-]") && self.eat_here("-");
                ranges.push((first, if is_range { self.character()? } else { first }));
            }
            Some(Part::Character { ranges, is_negated })
        } else {
            self.name().map(Part::Rule)
        }
    }

    fn next(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    fn character(&mut self) -> Option<char> {
        if !self.eat_here("\\") {
            return self.next();
        }
        let digits = match self.next()? {
            'x' => 2,
            'u' => 4,
            'U' => 8,
            'n' => return Some('\n'),
            'r' => return Some('\r'),
            't' => return Some('\t'),
            other => return (!other.is_alphanumeric()).then_some(other),
        };
        let hex;
        (hex, self.rest) = self.rest.split_at_checked(digits)?;
        char::from_u32(u32::from_str_radix(hex, 16).ok()?)
    }

    fn bounds(&mut self) -> Option<(usize, usize)> {
        let inside = match self.next()? {
            '*' => return Some((0, usize::MAX)),
            '+' => return Some((1, usize::MAX)),
            '?' => return Some((0, 1)),
            _ => {
                let inside;
                (inside, self.rest) = self.rest.split_once('}')?;
                inside
            }
        };
        let (min, max) = inside.split_once(',').unwrap_or((inside, inside));
        let max = if max.trim().is_empty() { usize::MAX } else { max.trim().parse().ok()? };
        Some((min.trim().parse().ok()?, max))
    }
}

type Places = BTreeSet<usize>;

struct Matcher<'a> {
    rules: &'a HashMap<String, Part>,
    text: Vec<char>,
    /// Where each rule can end, by where it starts. None while that is being worked out.
    known: HashMap<(&'a str, usize), Option<Places>>,
    /// Whether some way through the grammar got to the text's end, and needed more.
    wants_more: bool,
    steps: u32,
}

impl<'a> Matcher<'a> {
    /// Every place where `part` can end, if it starts at `start`.
    fn ends(&mut self, part: &'a Part, start: usize, depth: u32) -> Option<Places> {
        self.steps += 1;
        (self.steps < MAX_STEPS && depth < MAX_DEPTH).then_some(())?;
        match part {
            Part::Character { ranges, is_negated } => {
                self.wants_more |= start == self.text.len();
                let fits =
                    |c: &&char| ranges.iter().any(|(a, z)| (a..=z).contains(c)) != *is_negated;
                Some(self.text.get(start).filter(fits).map(|_| start + 1).into_iter().collect())
            }
            Part::Rule(name) => self.ends_of_rule(name, start, depth + 1),
            Part::Sequence(parts) => {
                parts.iter().try_fold(Places::from([start]), |places, part| {
                    self.ends_from_any(part, &places, depth + 1)
                })
            }
            Part::Either(branches) => branches.iter().try_fold(Places::new(), |mut all, branch| {
                all.extend(self.ends(branch, start, depth + 1)?);
                Some(all)
            }),
            Part::Repeat { part, min, max } => {
                self.ends_of_repeat(part, *min, *max, start, depth + 1)
            }
        }
    }

    fn ends_from_any(&mut self, part: &'a Part, starts: &Places, depth: u32) -> Option<Places> {
        let mut all = Places::new();
        for start in starts {
            all.extend(self.ends(part, *start, depth)?);
        }
        Some(all)
    }

    fn ends_of_rule(&mut self, name: &'a str, start: usize, depth: u32) -> Option<Places> {
        if let Some(known) = self.known.get(&(name, start)) {
            self.steps += known.as_ref().map_or(0, |places| places.len() as u32);
            return known.clone();
        }
        self.known.insert((name, start), None);
        let ends = self.ends(self.rules.get(name)?, start, depth)?;
        self.known.insert((name, start), Some(ends.clone()));
        Some(ends)
    }

    fn ends_of_repeat(
        &mut self,
        part: &'a Part,
        min: usize,
        max: usize,
        start: usize,
        depth: u32,
    ) -> Option<Places> {
        let (mut all, mut newest, mut count) = (Places::new(), Places::from([start]), 0);
        while !newest.is_empty() {
            if count >= min {
                newest.retain(|place| all.insert(*place));
            }
            if count == max {
                break;
            }
            (newest, count) = (self.ends_from_any(part, &newest, depth)?, count + 1);
        }
        Some(all)
    }
}
