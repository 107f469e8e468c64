//! A list of a journal's entries that is read a page at a time, so that memory doesn't grow with
//! rounds.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::rc::Rc;

use super::Entry;
use super::source::Source;

const PAGE: usize = 256;

type Page<T> = Rc<Vec<Rc<T>>>;

pub struct Paged<T> {
    journal: Source,
    /// How its lines begin.
    prefix: &'static [u8],
    pick: fn(Entry) -> Option<T>,
    len: usize,
    /// Each page's first entry, and where that lies in the journal.
    firsts: Vec<(Rc<T>, u64)>,
    /// The page that was used last, with its number.
    current: RefCell<(usize, Page<T>)>,
}

impl<T> Default for Paged<T> {
    fn default() -> Self {
        Self::new(Source::default(), b"", |_| None)
    }
}

impl<T> Paged<T> {
    pub(super) fn new(
        journal: Source,
        prefix: &'static [u8],
        pick: fn(Entry) -> Option<T>,
    ) -> Self {
        Self { journal, prefix, pick, len: 0, firsts: Vec::new(), current: RefCell::default() }
    }

    pub(super) fn push(&mut self, item: T, offset: u64) {
        let item = Rc::new(item);
        if self.len.is_multiple_of(PAGE) {
            self.firsts.push((item.clone(), offset));
        }
        if self.len < PAGE {
            Rc::make_mut(&mut self.current.get_mut().1).push(item);
        }
        self.len += 1;
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn get(&self, index: usize) -> Option<Rc<T>> {
        (index < self.len).then(|| self.page(index / PAGE).get(index % PAGE).cloned())?
    }

    pub fn last(&self) -> Option<Rc<T>> {
        self.get(self.len.checked_sub(1)?)
    }

    pub fn iter(&self) -> impl Iterator<Item = Rc<T>> {
        (0..self.firsts.len()).flat_map(|number| self.page(number).to_vec())
    }

    /// The last entry that is early enough, or else the first. Entries must be in that order.
    pub fn last_where(&self, is_early: impl Fn(&T) -> bool) -> Option<Rc<T>> {
        let number = self.firsts.partition_point(|(first, _)| is_early(first)).saturating_sub(1);
        let page = self.page(number);
        page.get(page.partition_point(|item| is_early(item)).saturating_sub(1)).cloned()
    }

    fn page(&self, number: usize) -> Page<T> {
        let mut current = self.current.borrow_mut();
        if current.0 != number {
            *current = (number, Rc::new(self.read(number)));
        }
        current.1.clone()
    }

    fn read(&self, number: usize) -> Vec<Rc<T>> {
        let (mut page, wanted) = (Vec::new(), PAGE.min(self.len - number * PAGE));
        self.journal.each_line_from(self.firsts[number].1, &mut |line, _| {
            if line.starts_with(self.prefix) {
                page.extend(serde_json::from_slice(line).ok().and_then(self.pick).map(Rc::new));
            }
            if page.len() < wanted { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        page
    }
}
