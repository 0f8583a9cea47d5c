//! JSON as bytes: reading, comparing and writing it without building a tree.
//!
//! The public functions take *tokens*: slices of text that has already been validated, with the
//! quotes of a string included.

mod decimal;
pub(crate) mod lexer;
mod meaning;
mod merge;
mod path;
mod restamp;
mod text;

pub use decimal::Decimal;
pub use meaning::meaning;
pub use merge::merge;
pub(crate) use path::{path_to, push_key};
pub use restamp::{is_servers, mutation_id, restamp, servers_members};
pub use text::{decode, decode_bytes, may_contain, push_quoted, unescape};

use crate::{Limits, Span};
use lexer::Lexer;

/// The keys and values of a valid object, as tokens, in the order written.
pub(crate) fn members(object: &[u8]) -> Vec<(&[u8], &[u8])> {
    let (lexer, mut members) = (Lexer::multiline(object), Vec::with_capacity(16));
    lexer
        .each_member(0, |key, at| {
            let end = lexer.skip(at, u32::MAX)?;
            members.push((key.span().of(object), Span::new(at, end).of(object)));
            Ok(end)
        })
        .expect("the object was validated");
    members
}

/// Gives `member` each key and value of an object, as tokens. It fails, perhaps after some, unless
/// `text` is one sound JSON object.
#[inline]
pub fn each_member<'a>(text: &'a str, mut member: impl FnMut(&'a str, &'a str)) -> Option<()> {
    let lexer = Lexer::multiline(text.starts_with('{').then_some(text.as_bytes())?);
    let end = lexer.each_member(0, |key, at| {
        let end = lexer.skip(at, Limits::CEILING.depth_max)?;
        member(&text[key.span().range()], &text[at..end]);
        Ok(end)
    });
    (end.ok()? == text.len()).then_some(())
}

/// The token at a dotted `path` of a valid value, such as `data.user`.
pub fn find<'a>(value: &'a [u8], path: &str) -> Option<&'a [u8]> {
    let lexer = Lexer::multiline(value);
    let start = path.split('.').try_fold(0, |object, name| {
        let mut found = None;
        // Any error ends the reading, which is not needed past the member.
        let _ = lexer.each_member(Some(object).filter(|&it| value[it] == b'{')?, |key, at| {
            let token = key.span().of(value);
            let is_it = match key.escaped {
                true => decode(token) == name,
                false => token[1..token.len() - 1] == *name.as_bytes(),
            };
            found = is_it.then_some(at);
            lexer.skip(if is_it { value.len() } else { at }, u32::MAX)
        });
        found
    })?;
    Some(&value[start..lexer.skip(start, u32::MAX).ok()?])
}

/// Whether `text` is one sound JSON object, with nothing around it and at most `depth_max` levels.
/// Its keys may repeat.
pub fn is_object(text: &[u8], depth_max: u32) -> bool {
    text.starts_with(b"{")
        && simdutf8::basic::from_utf8(text).is_ok()
        && Lexer::multiline(text).skip(0, depth_max).is_ok_and(|end| end == text.len())
}
