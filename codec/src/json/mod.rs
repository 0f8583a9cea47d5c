//! JSON as bytes: reading, comparing and writing it without building a tree.
//!
//! The public functions take *tokens*: slices of text that has already been validated, with the
//! quotes of a string included.

mod decimal;
pub(crate) mod lexer;
mod meaning;
mod path;
mod text;

pub use decimal::Decimal;
pub use meaning::meaning;
pub(crate) use path::{path_to, push_key};
pub use text::{decode, decode_bytes, may_contain, push_quoted};

use crate::Span;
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
