//! What each recorded request asks of its reply.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::VariantView;
use super::oracle::contract::Contract;
use crate::record::Exchange;

pub fn read(view: &VariantView, exchange: &Exchange) -> Contract {
    let body = view.record.bytes(exchange.body).unwrap_or_default();
    Contract::new(&exchange.path, &body, view.plan)
}

/// Saves reading the same body in every round. It holds each request's last body, by its key.
#[derive(Default)]
pub struct Contracts(RefCell<HashMap<String, (String, Rc<Contract>)>>);

impl Contracts {
    pub fn of(&self, view: &VariantView, exchange: &Exchange) -> Rc<Contract> {
        // Generated prompts differ in every copy, and change nothing that is asked.
        let is_seeded =
            || view.plan.request(&exchange.name).is_some_and(|it| it.prompt_tokens().is_some());
        let mut known = self.0.borrow_mut();
        if known.get(&exchange.name).is_none_or(|(key, _)| *key != exchange.key && !is_seeded()) {
            let contract = Rc::new(read(view, exchange));
            known.insert(exchange.name.clone(), (exchange.key.clone(), contract));
        }
        known[&exchange.name].1.clone()
    }
}
