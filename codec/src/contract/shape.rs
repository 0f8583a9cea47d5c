//! A closed object: its fields, and the table that finds one by name.

use super::{Rule, Selector};
use crate::json::lexer::WINDOW;
use wide::u8x32;

const TABLE_BITS: u32 = 10;
const VACANT: u8 = u8::MAX;

/// One field. It fills a cache line.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(crate) struct Field {
    /// The name, padded with NUL.
    name: u8x32,
    pub rule: Rule,
    /// Where its value's span is noted.
    pub selector: Selector,
}

#[derive(Clone)]
pub(crate) struct Shape {
    pub name: &'static str,
    pub names: Vec<&'static str>,
    pub fields: Vec<Field>,
    /// A bit for each required field.
    pub required: u128,
    /// Whether only one path leads here, so that its fields can be selected.
    pub private: bool,
    /// Positions in `fields`, by open addressing. It is sparse, so the first probe nearly always
    /// hits.
    table: [u8; 1 << TABLE_BITS],
}

impl Shape {
    pub fn new(name: &'static str) -> Self {
        let table = [VACANT; 1 << TABLE_BITS];
        Self { name, names: Vec::new(), fields: Vec::new(), required: 0, private: false, table }
    }

    /// Adds a field, or replaces the one with that name.
    pub fn declare(&mut self, name: &'static str, rule: Rule, required: bool) {
        let padded = pad(name).expect("a field's name fits one vector");
        let field = Field { name: padded.into(), rule, selector: Selector::NONE };
        let position = self.position(name).unwrap_or_else(|| {
            let mut probes = (home(&padded, &padded)..).map(|probe| probe % self.table.len());
            let vacant = probes.find(|&probe| self.table[probe] == VACANT);
            self.table[vacant.expect("the table is sparse")] = self.fields.len() as u8;
            self.names.push(name);
            self.fields.push(field);
            self.fields.len() - 1
        });
        assert!(position < u128::BITS as usize, "`{}` has too many fields", self.name);
        self.fields[position] = field;
        self.required = self.required & !(1 << position) | u128::from(required) << position;
    }

    pub fn is_required(&self, position: usize) -> bool {
        self.required >> position & 1 == 1
    }

    /// Finds the field whose name is the first `length` bytes of `window`, none of them NUL.
    #[inline(always)]
    pub fn find(&self, window: &[u8; WINDOW], length: usize) -> Option<usize> {
        const KEEP: [u8; 2 * WINDOW] = {
            let mut mask = [0; 2 * WINDOW];
            mask.split_at_mut(WINDOW).0.copy_from_slice(&[0xFF; WINDOW]);
            mask
        };
        // A longer key keeps all its bytes, and no name is so long.
        let keep = KEEP[WINDOW - length.min(WINDOW)..].first_chunk()?;
        let name = u8x32::from_array(*window) & u8x32::from_array(*keep);
        let mut probe = home(window, keep);
        loop {
            let position = usize::from(self.table[probe % self.table.len()]);
            let field = self.fields.get(position)?;
            if field.name == name {
                return Some(position);
            }
            probe += 1;
        }
    }

    pub fn position(&self, name: &str) -> Option<usize> {
        self.find(&pad(name)?, name.len())
    }

    /// The field that someone who wrote `name` most likely meant, if any is near.
    pub fn nearest(&self, name: &str) -> Option<&'static str> {
        let name = Some(name).filter(|name| name.len() < 2 * WINDOW).map(fold)?;
        let (edits_max, own_letters) = (name.len().div_ceil(4), letters(&name));
        // An edit adds one letter and removes one, at most. That rules out most fields cheaply.
        let may_be_near =
            |field: &&&str| (letters(field) ^ own_letters).count_ones() as usize <= 2 * edits_max;
        let distance = |&field: &&'static str| (strsim::osa_distance(&name, &fold(field)), field);
        let (edits, field) = self.names.iter().filter(may_be_near).map(distance).min()?;
        (edits <= edits_max).then_some(field)
    }
}

/// A name without its case and its separators, so that `dateAdded` is `date_added`.
pub(crate) fn fold(name: &str) -> String {
    name.chars().filter(|c| !matches!(c, '_' | '-' | ' ')).map(|c| c.to_ascii_lowercase()).collect()
}

/// A bit for each letter of the alphabet that a name has.
fn letters(name: &str) -> u32 {
    name.bytes().filter(u8::is_ascii_alphabetic).fold(0, |set, letter| set | 1 << (letter % 32))
}

fn pad(name: &str) -> Option<[u8; WINDOW]> {
    let mut padded = [0; WINDOW];
    padded[..WINDOW - 1].get_mut(..name.len())?.copy_from_slice(name.as_bytes());
    (!name.contains('\0')).then_some(padded)
}

/// Where the search for the name `window & keep` starts. Scalar loads get there sooner than
/// vectors.
#[inline(always)]
fn home(window: &[u8; WINDOW], keep: &[u8; WINDOW]) -> usize {
    let load = |bytes: &[u8; WINDOW], word: usize| u64::from_le_bytes(bytes.as_chunks().0[word]);
    let word = |word| load(window, word) & load(keep, word);
    let mixed = word(0).wrapping_add(word(1) << 1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    (mixed >> (u64::BITS - TABLE_BITS)) as usize
}
