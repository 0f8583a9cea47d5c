//! Checking documents against the contract.

mod chunk;
mod datetime;
mod dialect;
mod explain;
mod walk;

pub use chunk::{Checked, ChunkCursor};
pub(crate) use datetime::unix_seconds;

use crate::contract::Rule;
use crate::json::lexer::{Lexer, Step, Stop, Syntax};
use crate::{Contract, Document, Refusal};
use std::sync::Arc;
use walk::{Trail, Walk};

/// How large a document may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Its length as sent.
    pub bytes_max: usize,
    /// How deep its objects and arrays nest. The document itself is the first level.
    pub depth_max: u32,
}

impl Limits {
    /// The most that the limits can be raised to. Every stored document is within these.
    pub const CEILING: Self = Self { bytes_max: 1 << 30, depth_max: 1000 };
}

impl Default for Limits {
    fn default() -> Self {
        Self { bytes_max: 16 << 20, depth_max: 64 }
    }
}

/// Checks documents, one at a time, without allocating for those that pass.
pub struct Validator {
    contract: Arc<Contract>,
    limits: Limits,
    trail: Trail,
    /// The last document that had line breaks, without them.
    joined: Vec<u8>,
}

impl Validator {
    /// A validator for documents within `limits`, which must not pass [`Limits::CEILING`].
    pub fn new(contract: Arc<Contract>, limits: Limits) -> Self {
        assert!(limits.bytes_max <= Limits::CEILING.bytes_max);
        assert!(limits.depth_max <= Limits::CEILING.depth_max);
        Self { contract, limits, trail: Trail::default(), joined: Vec::new() }
    }

    /// Checks one document, in any layout.
    pub fn check<'a>(&'a mut self, record: &'a [u8]) -> Result<Document<'a>, Refusal> {
        self.check_at(record, 1, false)
    }

    /// Checks a record that starts on line `line` of its file, and may be known to be `sound` JSON.
    fn check_at<'a>(
        &'a mut self,
        record: &'a [u8],
        line: u64,
        sound: bool,
    ) -> Result<Document<'a>, Refusal> {
        let Self { contract, limits, trail, joined } = self;
        let record = trim(record);
        if record.len() > limits.bytes_max {
            return Err(Refusal::too_large(record.len() as u64, limits.bytes_max));
        }
        if let Err(error) = simdutf8::compat::from_utf8(record) {
            return Err(explain::not_utf8(record, error.valid_up_to(), line));
        }
        let malformed = |json, stop| explain::malformed(json, stop, line, limits.depth_max);
        let mut json = record;
        if memchr::memchr2(b'\n', b'\r', record).is_some() {
            // Once the syntax is known to be sound, every line break lies between tokens.
            if !sound {
                whole(record, Lexer::multiline(record).skip(0, limits.depth_max))
                    .map_err(|stop| malformed(record, stop))?;
            }
            joined.clear();
            let mut start = 0;
            for end in memchr::memchr2_iter(b'\n', b'\r', record).chain([record.len()]) {
                joined.extend_from_slice(&record[start..end]);
                start = end + 1;
            }
            json = joined;
        }
        let (mut walk, lexer) = (Walk { contract, trail }, Lexer::one_line(json));
        let Err(stop) = whole(json, walk.document(lexer, limits.depth_max)) else {
            return Ok(Document { json, dtype: trail.dtype, found: &trail.found });
        };
        // Faults of JSON itself come first, wherever in the text they are.
        whole(json, walk.root(lexer, &Rule::ANY, limits.depth_max))
            .map_err(|stop| malformed(json, stop))?;
        Err(dialect::recognise(contract, json)
            .unwrap_or_else(|| explain::breach(contract, json, stop)))
    }
}

/// Requires that a value took up all of `json`.
fn whole(json: &[u8], step: Step) -> Result<(), Stop> {
    match step? {
        end if end == json.len() => Ok(()),
        end => Err(Stop::syntax(Lexer::multiline(json).skip_blanks(end), Syntax::End)),
    }
}

/// Removes JSON's own white space from both ends.
fn trim(record: &[u8]) -> &[u8] {
    crate::split::trim_end(&record[Lexer::multiline(record).skip_blanks(0)..])
}
