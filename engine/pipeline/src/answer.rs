//! What a sender is told.

use crate::Readout;
use serde::{Deserialize, Serialize};
use starplane_codec::{Category, Refusal};
use starplane_runtime::Overload;
use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;

/// How many records had each outcome. Every record has exactly one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    /// New, and now stored. For a [`Checker`](crate::Checker), valid.
    pub accepted: u64,
    /// Stored in place of a placeholder or an earlier version.
    pub updated: u64,
    /// Already there, or older than what is.
    pub duplicate: u64,
    /// At odds with a stored document of the same version.
    pub conflict: u64,
    /// Not valid documents, or not the sender's to store.
    pub rejected: u64,
    /// Not taken, because their domain lags. They may be sent again.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub overloaded: u64,
}

impl Counts {
    /// All the records.
    pub fn read(&self) -> u64 {
        self.accepted + self.updated + self.duplicate + self.refused()
    }

    /// Those that were not stored.
    pub fn refused(&self) -> u64 {
        self.conflict + self.rejected + self.overloaded
    }
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.accepted += other.accepted;
        self.updated += other.updated;
        self.duplicate += other.duplicate;
        self.conflict += other.conflict;
        self.rejected += other.rejected;
        self.overloaded += other.overloaded;
    }
}

/// All that became of a stream, as its sender is shown it.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// Its records.
    pub read: u64,
    /// Their outcomes or, for a decoder, those of what it made.
    #[serde(flatten)]
    pub counts: Counts,
    /// As in a [`Readout`].
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub passed_over: BTreeMap<String, u64>,
    /// As in a [`Readout`]. All of it is among the rejected.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub noise: BTreeMap<String, u64>,
}

impl Summary {
    /// That of a stream whose answers add up to these.
    pub fn of(counts: Counts, readout: Readout) -> Self {
        let Readout { records, passed_over, noise, unsampled } = readout;
        let counts = Counts { rejected: counts.rejected + unsampled, ..counts };
        Self { read: if records > 0 { records } else { counts.read() }, counts, passed_over, noise }
    }
}

/// A record that was not stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    /// All of them, counted.
    pub counts: Counts,
    /// Those that were refused, in order.
    pub refused: Vec<Refused>,
    /// How many of those were not kept, because quarantine is full.
    pub unkept: u64,
    /// Why the first that was overloaded was.
    pub overload: Option<Overload>,
    /// For a decoder's input, its records. The counts are of what came of those.
    pub readout: Readout,
    /// A bit for each of the plan's actors that they went to.
    #[serde(skip)]
    pub actors: u64,
    /// For [itemized](crate::Terms::itemized) terms, the counts of each file that has any here.
    #[serde(skip)]
    pub(crate) by_file: Vec<(u32, Counts)>,
    /// Whether the rest of its chunk has yet to be answered.
    #[serde(skip)]
    pub(crate) is_partial: bool,
    /// Whether it answers no chunk, but what a listener made of the time or of the stream's end.
    #[serde(skip)]
    pub(crate) is_unprompted: bool,
}

impl Answer {
    /// A chunk of nothing but junk is answered in parts, so that its messages cannot fill memory.
    pub(crate) const REFUSED_MAX: usize = 1024;

    pub(crate) fn refuse(&mut self, refused: Refused) {
        *match refused.refusal.category {
            Category::Conflict => &mut self.counts.conflict,
            Category::Overloaded => &mut self.counts.overloaded,
            _ => &mut self.counts.rejected,
        } += 1;
        self.refused.push(refused);
    }

    /// Moves what has been counted since the last call to a file's own counts.
    pub(crate) fn close_file(&mut self, file: u32) {
        if self.counts.read() > 0 {
            self.by_file.push((file, std::mem::take(&mut self.counts)));
        }
    }

    /// An answer that another process gave.
    pub fn of(counts: Counts, refused: Vec<Refused>, overload: Option<Overload>) -> Self {
        Self { counts, refused, overload, ..Self::default() }
    }

    /// Adds the answer to the records that came next.
    pub fn append(&mut self, next: Self) {
        let before = self.counts.read() as usize;
        let moved = |refused: Refused| Refused { position: before + refused.position, ..refused };
        self.refused.extend(next.refused.into_iter().map(moved));
        self.counts += next.counts;
        self.unkept += next.unkept;
        self.readout += next.readout;
        self.overload = self.overload.take().or(next.overload);
        self.actors |= next.actors;
    }
}
