//! The splitter inside a JSON array: its items, and the punctuation between them.

use super::{Context, Form, Pass, Splitter, State, Supply, record_end, refuse, skip_gap, trim_end};
use crate::{Category, Refusal};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Expect {
    ItemOrClose,
    Item,
    CommaOrClose,
    /// After a broken item, which may have taken the punctuation with it.
    Anything,
}

impl Splitter {
    pub(super) fn array(&mut self, pass: &mut Pass, start: usize, expect: Expect) -> Option<()> {
        let (fault, state) = match (pass.bytes[start], expect) {
            (b']', _) if !closes_array(pass, start)? => {
                return self.item(pass, start, Expect::Anything);
            }
            (b']', Expect::Item) => {
                (Some("the array ends with a comma; remove it"), State::Undecided(0))
            }
            (b']', _) => (None, State::Undecided(0)),
            (b',', Expect::CommaOrClose | Expect::Anything) => (None, State::Array(Expect::Item)),
            (b',', _) => {
                (Some("the array has a comma too many; remove it"), State::Array(Expect::Item))
            }
            _ => return self.item(pass, start, expect),
        };
        self.punctuation(pass, start, state);
        if let Some(fault) = fault {
            self.refuse_punctuation(pass, fault);
        }
        Some(())
    }

    fn item(&mut self, pass: &mut Pass, start: usize, expect: Expect) -> Option<()> {
        let Some(boundary) = record_end(pass.bytes, start, Context::Array, pass.supply) else {
            return self.wait_for_record(pass, start, Context::Array);
        };
        self.advance(pass, start);
        if expect == Expect::CommaOrClose {
            self.refuse_punctuation(pass, "the array lacks a comma before this item; add one");
        }
        self.emit(pass, boundary.end, Form::Record { sound: boundary.sound });
        self.state =
            State::Array(if boundary.sound { Expect::CommaOrClose } else { Expect::Anything });
        Some(())
    }

    pub(super) fn punctuation(&mut self, pass: &mut Pass, at: usize, state: State) {
        self.advance(pass, at + 1);
        self.state = state;
    }

    pub(super) fn refuse_punctuation(&mut self, pass: &mut Pass, message: &str) {
        if !std::mem::replace(&mut self.punctuation_refused, true) {
            refuse(pass, self.line, Refusal::new(Category::InvalidJson, "$", message), None);
        }
    }
}

/// Whether the `[` at `start` opens an array of documents, and is not just the start of a bad line
/// above NDJSON. `None` if more input is needed to tell.
pub(super) fn opens_array(pass: &Pass, start: usize, strays: u8) -> Option<bool> {
    const LOOKAHEAD_BYTES: usize = 4096;
    let ahead = &pass.bytes[start + 1..pass.bytes.len().min(start + 1 + LOOKAHEAD_BYTES)];
    let (first, lines) = skip_gap(ahead, 0);
    if strays > 0 {
        let is_all = ahead.len() == LOOKAHEAD_BYTES || pass.supply == Supply::Ended;
        return ahead.get(first).map(|&byte| byte == b'{').or(is_all.then_some(false));
    }
    if lines > 0 || matches!(ahead.get(first), Some(b'{' | b']')) {
        return Some(true);
    }
    let Some(newline) = memchr::memchr(b'\n', ahead) else {
        return (ahead.len() == LOOKAHEAD_BYTES || pass.supply == Supply::Ended).then_some(true);
    };
    let line = trim_end(&ahead[..newline]);
    Some(line.ends_with(b",") || memchr::memmem::find(line, b"{\"").is_some())
}

/// Whether the `]` at `at` ends the array, and is not a fragment of a broken item. `None` if more
/// input is needed to tell.
fn closes_array(pass: &Pass, at: usize) -> Option<bool> {
    match pass.bytes.get(at + 1) {
        Some(next) => Some(!b",}]\"".contains(next)),
        None => (pass.supply == Supply::Ended).then_some(true),
    }
}
