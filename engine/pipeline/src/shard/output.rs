//! What a worker has made of its jobs, and has yet to hand in.

use super::made::{Cause, Derivation, Made};
use crate::domain::Occurrence;
use crate::transform::Drafts;
use serde::{Deserialize, Serialize};
use starplane_store::Address;

/// An output is full at either of these.
const BYTES_MAX: usize = 1 << 20;
const NOTES_MAX: usize = 4096;

/// A document that no longer follows from its source.
#[derive(Serialize, Deserialize)]
pub(super) struct Retraction {
    pub id: String,
    /// The source's version, as a JSON number, and its address.
    pub version: String,
    pub cause: Address,
}

/// A record that a workflow or transform failed on.
#[derive(Serialize, Deserialize)]
pub(super) struct Failure {
    /// The name of what failed.
    pub name: String,
    pub message: String,
    pub record: String,
}

/// All that comes of some jobs, apart from drafts.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Notes {
    pub retractions: Vec<Retraction>,
    pub failures: Vec<Failure>,
    pub occurrences: Vec<Occurrence>,
    pub done: Derivation,
}

#[derive(Default)]
pub(super) struct Output {
    pub drafts: Drafts,
    /// One for each draft.
    causes: Vec<Cause>,
    pub notes: Notes,
    failure_bytes: usize,
}

impl Output {
    /// Notes where the drafts since the last call came from.
    #[inline]
    pub fn attribute(&mut self, address: Address, restricted: bool) {
        if self.causes.len() < self.drafts.len() {
            self.causes.resize(self.drafts.len(), Cause { address, restricted });
        }
    }

    /// Sends a copy of a record to quarantine, because the workflow or transform `name` failed.
    pub fn fail(&mut self, name: &str, record: &[u8], message: String) {
        self.failure_bytes += record.len();
        self.notes.done.failed += 1;
        let (name, record) = (name.into(), String::from_utf8_lossy(record).into());
        self.notes.failures.push(Failure { name, message, record });
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        let Notes { retractions, occurrences, .. } = &self.notes;
        self.drafts.bytes() + self.failure_bytes >= BYTES_MAX
            || retractions.len() + occurrences.len() >= NOTES_MAX
    }

    /// What has been made since the last call.
    pub fn take(&mut self) -> Made {
        let (bytes, drafts) = self.drafts.take();
        let drafts = drafts.zip(self.causes.drain(..));
        self.failure_bytes = 0;
        Made {
            bytes: bytes.into(),
            drafts: drafts.map(|((purpose, span), cause)| (purpose, span, cause)).collect(),
            notes: std::mem::take(&mut self.notes),
        }
    }
}
