//! What is kept of a refused record.
//!
//! Quarantine is part of the log, so it is as durable as any document, and in the same order. A
//! record is known there by a keyed digest of its bytes, so it is kept once however often it comes.

use crate::identity::{Identity, Subject};
use crate::record::OVERHEAD;
use crate::sealed::Stored;
use crate::{Kind, Label, Name, Record};
use rkyv::{Archive, Deserialize, Serialize};
use starplane_codec::{Category, Excerpt, Refusal};

/// The bytes of a refused record.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Content {
    /// All of them.
    Whole(Vec<u8>),
    /// What stands for a record past the size limit.
    Excerpt(Excerpt),
}

impl From<Excerpt> for Content {
    /// Under a low size limit, an excerpt may be all of its record.
    fn from(excerpt: Excerpt) -> Self {
        if excerpt.prefix.len() as u64 == excerpt.length {
            Self::Whole(excerpt.prefix)
        } else {
            Self::Excerpt(excerpt)
        }
    }
}

/// A refused record, with where it came from and why it was refused.
#[derive(Clone, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Quarantined {
    /// The file or other source that it came from.
    pub file: String,
    /// The line that it started on.
    pub line: u64,
    /// When it was refused, in milliseconds since the Unix epoch.
    pub unix_ms: i64,
    /// The name of the refusal's category.
    pub error: String,
    /// The JSON path of the fault.
    pub path: String,
    /// The problem, and what to do about it.
    pub message: String,
    /// What was sent.
    pub content: Content,
}

impl Quarantined {
    pub(crate) fn new(
        file: &str,
        line: u64,
        unix_ms: i64,
        refusal: &Refusal,
        content: Content,
    ) -> Self {
        let Refusal { category, path, message } = refusal.clone();
        Self {
            file: file.into(),
            line,
            unix_ms,
            error: category.name().into(),
            path,
            message,
            content,
        }
    }

    /// Reads the body of a record, if it is of the kind [`Kind::Quarantined`].
    pub fn of(record: &Record) -> Option<Self> {
        (record.label.kind == Kind::Quarantined).then(|| Self::read_from(&record.body))?
    }

    pub(crate) fn label(&self, identity: &Identity) -> (Name, Label) {
        // A replay may turn a rejected record into a conflict. That is a new note, and the old one
        // goes.
        let subject = if self.error == Category::Conflict.name() {
            Subject::Conflict
        } else {
            Subject::Rejected
        };
        // Each workflow or transform that fails on a record has its own note of it.
        let is_failure = self.error == Category::ProcessingFailure.name();
        let salt = if is_failure { identity.name(self.file.as_bytes()).hash() } else { 0 };
        let digest = match &self.content {
            Content::Whole(bytes) => identity.digest(subject, salt, bytes),
            Content::Excerpt(excerpt) => identity.digest(subject, excerpt.length, &excerpt.sha256),
        };
        (identity.name(&digest.to_le_bytes()), Label::bare(Kind::Quarantined, digest))
    }
}

/// How a record changes the bytes that count against quarantine's cap. The body of a release is the
/// number of bytes that it frees.
pub(crate) fn cost(kind: Kind, body: &[u8]) -> i64 {
    match kind {
        Kind::Quarantined => (OVERHEAD + body.len()) as i64,
        Kind::Released => -i64::read_from(body).expect("a release holds a number"),
        _ => 0,
    }
}
