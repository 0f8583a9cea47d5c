//! What a sender is told.

use starplane_codec::Refusal;
use starplane_store::Outcome;
use std::ops::AddAssign;
use std::sync::Arc;

/// How many records had each outcome. Every record has exactly one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// New, and now stored. For a [`Checker`](crate::Checker), valid.
    pub accepted: u64,
    /// Stored in place of a placeholder or an earlier version.
    pub updated: u64,
    /// Already there, or older than what is.
    pub duplicate: u64,
    /// At odds with a stored document of the same version.
    pub conflict: u64,
    /// Not valid documents.
    pub rejected: u64,
}

impl Counts {
    /// All the records.
    pub fn read(&self) -> u64 {
        self.accepted + self.updated + self.duplicate + self.conflict + self.rejected
    }

    pub(crate) fn count(&mut self, outcome: Outcome) {
        *match outcome {
            Outcome::Accepted => &mut self.accepted,
            Outcome::Updated => &mut self.updated,
            Outcome::Duplicate => &mut self.duplicate,
            Outcome::Conflict => &mut self.conflict,
            Outcome::Rejected => &mut self.rejected,
        } += 1;
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.accepted += other.accepted;
        self.updated += other.updated;
        self.duplicate += other.duplicate;
        self.conflict += other.conflict;
        self.rejected += other.rejected;
    }
}

/// A record that was rejected, or is in conflict.
#[derive(Clone, Debug)]
pub struct Refused {
    /// Its position among the records of its [`Answer`].
    pub position: usize,
    /// The file that it is in.
    pub file: Arc<str>,
    /// The line that it starts on.
    pub line: u64,
    /// What is wrong.
    pub refusal: Refusal,
}

/// The outcomes of the next records of a source.
#[derive(Debug, Default)]
pub struct Answer {
    /// All of them, counted.
    pub counts: Counts,
    /// Those that were refused, in order.
    pub refused: Vec<Refused>,
    /// How many of those were not kept, because quarantine is full.
    pub unkept: u64,
}

impl Answer {
    /// A chunk of nothing but junk is answered in parts, so that its messages cannot fill memory.
    pub(crate) const REFUSED_MAX: usize = 1024;
}
