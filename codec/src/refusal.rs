//! Why a record was refused, in words that its sender can act on.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::fmt;

/// The kind of fault. All but the last nine are upstream's own categories.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each name says all that there is to say")]
pub enum Category {
    MissingRequiredField,
    UndeclaredField,
    WrongType,
    InvalidEnum,
    InvalidConstant,
    InvalidDatetime,
    PatternMismatch,
    BelowMinimum,
    AboveMaximum,
    UnknownObjectType,
    UnsupportedSpecVersion,
    InvalidJson,
    DuplicateKey,
    TooLarge,
    TooDeep,
    Undecodable,
    Conflict,
    Forbidden,
    Overloaded,
    ProcessingFailure,
}

impl Category {
    /// Every category.
    pub const ALL: [Self; 20] = [
        Self::MissingRequiredField,
        Self::UndeclaredField,
        Self::WrongType,
        Self::InvalidEnum,
        Self::InvalidConstant,
        Self::InvalidDatetime,
        Self::PatternMismatch,
        Self::BelowMinimum,
        Self::AboveMaximum,
        Self::UnknownObjectType,
        Self::UnsupportedSpecVersion,
        Self::InvalidJson,
        Self::DuplicateKey,
        Self::TooLarge,
        Self::TooDeep,
        Self::Undecodable,
        Self::Conflict,
        Self::Forbidden,
        Self::Overloaded,
        Self::ProcessingFailure,
    ];

    /// The name that users see.
    pub fn name(self) -> &'static str {
        match self {
            Self::MissingRequiredField => "missing_required_field",
            Self::UndeclaredField => "undeclared_field",
            Self::WrongType => "wrong_type",
            Self::InvalidEnum => "invalid_enum",
            Self::InvalidConstant => "invalid_constant",
            Self::InvalidDatetime => "invalid_datetime",
            Self::PatternMismatch => "pattern_mismatch",
            Self::BelowMinimum => "below_minimum",
            Self::AboveMaximum => "above_maximum",
            Self::UnknownObjectType => "unknown_object_type",
            Self::UnsupportedSpecVersion => "unsupported_spec_version",
            Self::InvalidJson => "invalid_json",
            Self::DuplicateKey => "duplicate_key",
            Self::TooLarge => "too_large",
            Self::TooDeep => "too_deep",
            Self::Undecodable => "undecodable",
            Self::Conflict => "conflict",
            Self::Forbidden => "forbidden",
            Self::Overloaded => "overloaded",
            Self::ProcessingFailure => "processing_failure",
        }
    }
}

impl fmt::Display for Category {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// What is wrong with one record. It is short, and safe to print, whatever the record held.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{category} at {path}: {message}")]
pub struct Refusal {
    /// The kind of fault.
    pub category: Category,
    /// The JSON path of the fault, such as `$.sources[0].url`.
    pub path: String,
    /// The problem, and then what to do about it.
    pub message: String,
}

impl Refusal {
    /// A refusal. Any of the sender's text in `message` must have gone through [`quote`].
    pub fn new(category: Category, path: &str, message: impl Into<String>) -> Self {
        Self { category, path: path.into(), message: message.into() }
    }

    /// A document that has the `_id` and `version` of a stored one, but other content.
    pub fn conflict(id: &str) -> Self {
        let message = format!(
            "{} is already stored at this version with other content; \
             raise `version` to replace it, or use another `_id`, \
             which must be unique across datasets",
            quote(id)
        );
        Self::new(Category::Conflict, "$._id", message)
    }

    /// The refusal of an update to a document that is not stored.
    pub fn absent(id: &str) -> Self {
        let problem = "is not stored, so it cannot be updated; ingest it as a new document";
        Self::new(Category::Conflict, "$._id", format!("{} {problem}", quote(id)))
    }

    /// A record of this length, which is past the limit.
    pub fn too_large(length: u64, bytes_max: usize) -> Self {
        let message = format!(
            "the record is {length} bytes long and the limit is {bytes_max}; \
             split it, or raise --max-document-size"
        );
        Self::new(Category::TooLarge, "$", message)
    }
}

/// What stands for a record that is too large to keep.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
)]
pub struct Excerpt {
    /// Its first bytes.
    pub prefix: Vec<u8>,
    /// Its length in bytes.
    pub length: u64,
    /// The SHA-256 of all of it.
    pub sha256: [u8; 32],
}

impl Excerpt {
    /// What stands for a record that is all at hand.
    pub fn of(record: &[u8]) -> Self {
        let mut excerpt = ExcerptBuilder::default();
        excerpt.push(record);
        excerpt.finish()
    }

    /// One that leaves nothing out, for a record that is refused for something other than its size.
    pub fn whole(record: &[u8]) -> Self {
        Self { prefix: record.into(), ..Self::of(record) }
    }
}

/// Makes an [`Excerpt`] of a record that arrives in pieces.
#[derive(Default)]
pub(crate) struct ExcerptBuilder {
    prefix: Vec<u8>,
    length: u64,
    sha256: Sha256,
}

impl ExcerptBuilder {
    const PREFIX_BYTES: usize = 4096;

    pub fn push(&mut self, bytes: &[u8]) {
        let room = Self::PREFIX_BYTES - self.prefix.len();
        self.prefix.extend_from_slice(&bytes[..bytes.len().min(room)]);
        self.length += bytes.len() as u64;
        self.sha256.update(bytes);
    }

    pub fn finish(self) -> Excerpt {
        Excerpt { prefix: self.prefix, length: self.length, sha256: self.sha256.finalize().into() }
    }
}

/// A sender's text for use in a message: quoted, shortened, and with nothing a terminal would obey.
pub fn quote(text: &str) -> String {
    const CHARACTERS_MAX: usize = 80;
    match text.char_indices().nth(CHARACTERS_MAX) {
        Some((cut, _)) => format!("{:?}…", &text[..cut]),
        None => format!("{text:?}"),
    }
}
