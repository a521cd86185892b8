//! The words and signs of a formula.

use anyhow::Result;
use simnuts_store::{bad_input, require};

const MAX_DEPTH: usize = 32;

pub(super) struct Scanner<'a> {
    pub rest: &'a str,
    depth: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(rest: &'a str) -> Self {
        Self { rest, depth: 0 }
    }

    pub fn sees(&mut self, symbol: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.starts_with(symbol)
    }

    pub fn eat(&mut self, symbol: &str) -> bool {
        self.sees(symbol).then(|| self.rest = &self.rest[symbol.len()..]).is_some()
    }

    pub fn expect(&mut self, symbol: &str) -> Result<()> {
        require!(self.eat(symbol), "expected `{symbol}`");
        Ok(())
    }

    /// Takes `name(` if that comes next.
    pub fn eat_call(&mut self, name: &str) -> bool {
        let before = self.rest;
        let is_call = self.eat(name) && self.eat("(");
        self.rest = if is_call { self.rest } else { before };
        is_call
    }

    /// Takes `name =` if that comes next, and returns the name.
    pub fn argument_name(&mut self) -> Option<String> {
        let before = self.rest;
        let name = self.name().ok().filter(|_| !self.sees("==") && self.eat("="));
        self.rest = if name.is_some() { self.rest } else { before };
        name
    }

    pub fn deeper(&mut self) -> Result<()> {
        self.depth += 1;
        require!(self.depth <= MAX_DEPTH, "its brackets are deeper than the limit of {MAX_DEPTH}");
        Ok(())
    }

    pub fn shallower(&mut self) {
        self.depth -= 1;
    }

    pub fn name(&mut self) -> Result<String> {
        for quote in ["`", "\"", "'"] {
            if self.eat(quote) {
                let Some((name, rest)) = self.rest.split_once(quote) else { bad_input!("the {quote} is not closed") };
                self.rest = rest;
                return Ok(name.into());
            }
        }
        let end = self.rest.find(|c: char| !c.is_alphanumeric() && !"_.".contains(c)).unwrap_or(self.rest.len());
        require!(end > 0, "expected a column's name; put one with spaces or symbols in `backticks`");
        let name;
        (name, self.rest) = self.rest.split_at(end);
        Ok(name.into())
    }
}
