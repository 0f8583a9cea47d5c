//! The one pass: recursive descent over the bytes, steered by the contract's tables.
//!
//! `data` often comes before the `dtype` that decides its shape. The walk then guesses the dtype of
//! the document before, and goes over `data` again only if the guess turns out wrong.

use super::datetime;
use crate::contract::{ArrayRule, NumberRule, ObjectRule, Rule, Shape, TextRule};
use crate::json::lexer::{Lexer, Quoted, Step, Stop, Why, descend};
use crate::{Contract, Dtype, Found, Span, json};
use xxhash_rust::xxh3::xxh3_64;

type Line<'a> = Lexer<'a, false>;

/// What a walk leaves behind, and what the next one reuses.
#[derive(Default)]
pub(super) struct Trail {
    pub found: Found,
    /// The dtype of this document once it has been read, and until then that of the last one.
    pub dtype: Dtype,
    dtype_is_read: bool,
    /// Where a `data` that came before `dtype` starts, and the guess that it passed under.
    early_data: Option<(usize, Option<Dtype>)>,
    /// The keys of the free-form objects that are open, each as its hash and its offset.
    keys: Vec<(u32, u32)>,
}

pub(super) struct Walk<'a> {
    pub contract: &'a Contract,
    pub trail: &'a mut Trail,
}

impl Walk<'_> {
    /// Checks the document that starts `line`, and returns its length.
    #[inline]
    pub fn document(&mut self, line: Line, levels: u32) -> Step {
        self.trail.found = Found::default();
        (self.trail.dtype_is_read, self.trail.early_data) = (false, None);
        let end = self.root(line, &self.contract.envelope, levels)?;
        if let Some((at, guess)) = self.trail.early_data
            && guess != Some(self.trail.dtype)
        {
            self.trail.found.clear_from(self.contract.envelope_slots);
            self.data(line, at, levels - 2)?;
        }
        Ok(end)
    }

    /// Checks the value that starts `line` against any rule.
    #[inline(never)]
    pub fn root(&mut self, line: Line, rule: &Rule, levels: u32) -> Step {
        self.trail.keys.clear();
        self.value(line, 0, rule, levels)
    }

    #[inline(always)]
    fn value(&mut self, line: Line, at: usize, rule: &Rule, levels: u32) -> Step {
        let (end, allowed) = match line.byte(at) {
            b'"' => {
                let string = line.string(at)?;
                (string.end, rule.text == TextRule::Any || self.text(line, string, rule.text))
            }
            b'{' => return self.object(line, at, rule, descend(at, levels)?),
            b'[' => return self.array(line, at, rule, descend(at, levels)?),
            b'-' | b'0'..=b'9' => self.number(line, at, rule.number)?,
            b't' => (line.word(at, b"true")?, rule.boolean),
            b'f' => (line.word(at, b"false")?, rule.boolean),
            _ => (line.word(at, b"null")?, rule.null),
        };
        if allowed { Ok(end) } else { Err(Stop::new(at, Why::Broke(rule.id))) }
    }

    #[inline(always)]
    fn text(&mut self, line: Line, string: Quoted, rule: TextRule) -> bool {
        if rule == TextRule::Dtype {
            let Some(position) = find(&self.contract.dtype_names, line, string) else {
                return false;
            };
            (self.trail.dtype, self.trail.dtype_is_read) = (Contract::dtype_at(position), true);
            return true;
        }
        if string.escaped {
            return self.escaped_text(string.span().of(line.bytes), rule);
        }
        self.plain_text(&line.bytes[string.start + 1..string.end - 1], rule)
    }

    #[cold]
    #[inline(never)]
    fn escaped_text(&self, token: &[u8], rule: TextRule) -> bool {
        self.plain_text(&json::decode_bytes(token), rule)
    }

    #[inline(always)]
    fn plain_text(&self, text: &[u8], rule: TextRule) -> bool {
        match rule {
            TextRule::Time => datetime::is_valid(text),
            TextRule::Id => !text.is_empty() && memchr::memchr3(b'/', b'\\', 0, text).is_none(),
            TextRule::Choice(choice) => {
                self.contract.choices[usize::from(choice)].iter().any(|it| it.as_bytes() == text)
            }
            TextRule::Any | TextRule::Dtype => true,
            TextRule::No => false,
        }
    }

    #[inline(always)]
    fn number(&self, line: Line, at: usize, rule: NumberRule) -> Result<(usize, bool), Stop> {
        let number = line.number(at)?;
        let NumberRule::Within(bounds) = rule else {
            return Ok((number.end, rule == NumberRule::Any));
        };
        let (bounds, whole) =
            (self.contract.bounds[usize::from(bounds)], &line.bytes[at..number.integer_end]);
        let plain = !number.has_exponent && whole[0] != b'-';
        let allowed = plain && bounds.surely_hold(whole, number.end != number.integer_end)
            || bounds.miss(&line.bytes[at..number.end]).is_none();
        Ok((number.end, allowed))
    }

    #[inline(always)]
    fn object(&mut self, line: Line, at: usize, rule: &Rule, levels: u32) -> Step {
        match rule.object {
            ObjectRule::Closed(shape) => self.closed(line, at, shape, levels),
            ObjectRule::Map(values) => self.map(line, at, self.contract.rule(values), levels),
            ObjectRule::Data if self.trail.dtype_is_read => self.data(line, at, levels),
            ObjectRule::Data => self.early_data(line, at, levels),
            ObjectRule::No => Err(Stop::new(at, Why::Broke(rule.id))),
        }
    }

    #[inline(always)]
    fn data(&mut self, line: Line, at: usize, levels: u32) -> Step {
        self.closed(line, at, self.contract.data_shapes[self.trail.dtype.index()], levels)
    }

    #[inline(never)]
    fn early_data(&mut self, line: Line, at: usize, levels: u32) -> Step {
        let guessed = self.data(line, at, levels);
        self.trail.early_data = Some((at, guessed.is_ok().then_some(self.trail.dtype)));
        guessed.or_else(|_| line.skip(at, levels + 1))
    }

    #[inline(never)]
    fn closed(&mut self, line: Line, start: usize, id: u16, levels: u32) -> Step {
        let (shape, mut seen) = (self.contract.shape(id), [0u64; 2]);
        let end = line.each_member(start, |key, at| {
            let stop = |why| Stop::new(key.start, why);
            let position = find(shape, line, key).ok_or_else(|| stop(Why::Undeclared(id)))?;
            let (word, bit) = (&mut seen[position / 64 % 2], 1 << (position % 64));
            if *word & bit != 0 {
                return Err(stop(Why::DuplicateKey));
            }
            *word |= bit;
            let field = &shape.fields[position];
            let end = self.value(line, at, &field.rule, levels)?;
            self.trail.found.set(field.selector, Span::new(at, end));
            Ok(end)
        })?;
        if shape.required & !(u128::from(seen[1]) << 64 | u128::from(seen[0])) != 0 {
            return Err(Stop::new(start, Why::Missing(id)));
        }
        Ok(end)
    }

    #[inline(never)]
    fn map(&mut self, line: Line, start: usize, values: &Rule, levels: u32) -> Step {
        let (first, mut seen, mut may_repeat) = (self.trail.keys.len(), [0u64; 4], false);
        let end = line.each_member(start, |key, at| {
            let token = key.span().of(line.bytes);
            let hash = match key.escaped {
                true => xxh3_64(&json::decode_bytes(token)),
                false => xxh3_64(&token[1..token.len() - 1]),
            };
            // Few keys share a bit here, so in a small object few are compared with any other.
            let (word, bit) = (&mut seen[(hash >> 62) as usize], 1 << (hash >> 56 & 63));
            if *word & bit != 0 && !may_repeat {
                let earlier = &self.trail.keys[first..];
                may_repeat = earlier.len() > 64 || earlier.iter().any(|it| it.0 == hash as u32);
            }
            *word |= bit;
            self.trail.keys.push((hash as u32, key.start as u32));
            self.value(line, at, values, levels)
        })?;
        let repeated =
            may_repeat.then(|| repeated_key(line, &mut self.trail.keys[first..])).flatten();
        self.trail.keys.truncate(first);
        repeated.map_or(Ok(end), |at| Err(Stop::new(at, Why::DuplicateKey)))
    }

    #[inline(always)]
    fn array(&mut self, line: Line, at: usize, rule: &Rule, levels: u32) -> Step {
        let items = match rule.array {
            ArrayRule::No => return Err(Stop::new(at, Why::Broke(rule.id))),
            _ if line.byte(at + 1) == b']' => return Ok(at + 2),
            ArrayRule::Of(items) => items,
            ArrayRule::Either(texts, _) if line.token(at + 1).0 == b'"' => texts,
            ArrayRule::Either(_, others) => others,
        };
        self.items(line, at, self.contract.rule(items), levels)
    }

    #[inline(never)]
    fn items(&mut self, line: Line, start: usize, items: &Rule, levels: u32) -> Step {
        line.each_item(start, |at| self.value(line, at, items, levels))
    }
}

#[inline(always)]
fn find(shape: &Shape, line: Line, name: Quoted) -> Option<usize> {
    match line.window(name.start + 1) {
        Some(window) if !name.escaped => shape.find(window, name.end - name.start - 2),
        _ => find_slowly(shape, line, name),
    }
}

#[cold]
#[inline(never)]
fn find_slowly(shape: &Shape, line: Line, name: Quoted) -> Option<usize> {
    shape.position(&json::decode(name.span().of(line.bytes)))
}

/// The offset of a key that repeats an earlier one. Sorting keeps the worst case at `n log n`, even
/// for keys that were chosen to share a hash.
fn repeated_key(line: Line, keys: &mut [(u32, u32)]) -> Option<usize> {
    let text = |start: u32| {
        let key = line.string(start as usize).expect("the key has been read");
        json::decode_bytes(key.span().of(line.bytes))
    };
    let order =
        |a: &(u32, u32), b: &(u32, u32)| a.0.cmp(&b.0).then_with(|| text(a.1).cmp(&text(b.1)));
    keys.sort_unstable_by(order);
    let [a, b] = keys.array_windows().find(|[a, b]| order(a, b).is_eq())?;
    Some(a.1.max(b.1) as usize)
}
