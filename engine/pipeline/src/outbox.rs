//! The log as an outbox: committed documents, for a reader outside the node. It reads at that
//! reader's pace, so it misses nothing and holds up nobody.

use crate::{Gateway, Grant, Scope};
use starplane_store::{Error, Frame, Kind, Logged};

/// The records of a stretch of the log that one reader may see.
pub struct Page {
    /// Where in the log the next page starts.
    pub end: u64,
    /// How many more it would have had, if it were granted restricted documents.
    pub withheld: u64,
    frames: Vec<Frame>,
    /// Each one's frame and position in that, and whether it is restricted.
    picks: Vec<(usize, usize, bool)>,
}

impl Page {
    /// Its records in the order of the log, each with whether it is restricted.
    pub fn records(&self) -> impl Iterator<Item = (Logged<'_>, bool)> {
        self.picks
            .iter()
            .map(|&(frame, at, restricted)| (self.frames[frame].record(at), restricted))
    }
}

impl Gateway {
    /// Waits until the log is past `start`, which must be the end of a frame. Returns the next
    /// records that are `wanted` and within `grant`. Documents that have been deleted since are left
    /// out, and so are deletions that have been undone.
    pub async fn page(
        &self,
        start: u64,
        grant: &Grant,
        wanted: impl Fn(&Logged) -> bool,
    ) -> Result<Page, Error> {
        let (plan, store) = (self.plan(), self.store());
        store.committed().reached(start + 1).await;
        let frames = store.frames(start..store.committed().get()).await?;
        let (mut picks, mut names, mut withheld) = (Vec::new(), Vec::new(), 0);
        for (number, frame) in frames.iter().enumerate() {
            for (at, logged) in frame.records().enumerate() {
                if !wanted(&logged) || !grant.touches(plan, &logged.dataset(), &logged.dtype()) {
                    continue;
                }
                // What this run has stored was labelled under today's routes.
                let restricted = logged.label.restricted
                    || logged.address.get() < self.shared.picker.opened
                        && self.is_restricted(&logged.to_record()).await?;
                if restricted && !grant.has(Scope::Restricted) {
                    withheld += 1;
                    continue;
                }
                picks.push((number, at, restricted));
                names.push(logged.name);
            }
        }
        let deleted = store.deleted(names).await?;
        picks.retain(|&(frame, at, _)| {
            let Logged { name, label, .. } = frames[frame].record(at);
            deleted.binary_search(&name).is_ok() == (label.kind == Kind::Tombstone)
        });
        Ok(Page { end: frames[frames.len() - 1].end, withheld, frames, picks })
    }
}
