//! One shard's records, in the order of the log: from memory while it keeps up, and otherwise from
//! disk. It sees the same records either way.

use super::Shared;
use super::dispatch::Pick;
use super::lane::{Load, Parcel, Track};
use starplane_runtime::mailbox::Receiver;
use starplane_store::{Error, Frame};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

/// Which shard is meant.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub actor: usize,
    pub shard: usize,
    pub shards: usize,
}

/// A frame, and the positions in it of the shard's records.
pub(super) struct Delivery {
    pub frame: Arc<Frame>,
    pub picks: Vec<u32>,
    /// What those add to the lane's backlog.
    pub load: Load,
    /// When it was committed, if it has not left memory since.
    pub committed: Option<Instant>,
}

pub(super) struct Feed {
    place: Place,
    pub track: Arc<Track>,
    parcels: Option<Receiver<Parcel>>,
    /// The start of the next frame that it may need.
    next: u64,
    /// A parcel that came before its turn.
    early: Option<Parcel>,
    stored: VecDeque<Frame>,
}

impl Feed {
    pub fn new(
        place: Place,
        track: Arc<Track>,
        parcels: Option<Receiver<Parcel>>,
        next: u64,
    ) -> Self {
        Self { place, track, parcels, next, early: None, stored: VecDeque::new() }
    }

    /// It has delivered all of the shard's records below this.
    pub fn position(&self) -> u64 {
        self.next
    }

    /// Goes back to the start of the last delivery.
    pub fn undo(&mut self, delivery: &Delivery) {
        self.next = delivery.frame.start;
        self.stored.clear();
    }

    /// The next frame, unless the shard has had them all.
    pub async fn next(&mut self, shared: &Shared) -> Result<Option<Delivery>, Error> {
        if self.stored.is_empty() {
            if self.track.blank.contains(&self.next) {
                self.next = self.track.blank.end;
            }
            // A frame is dispatched before it counts as committed, so the order of these matters.
            let (committed, wanted) = (shared.store.committed().get(), self.track.wanted.get());
            if self.next >= wanted {
                self.next = self.next.max(committed);
                return Ok(None);
            }
            let until = match self.next_parcel() {
                Some(parcel) if parcel.after <= self.next => return Ok(Some(self.open(parcel))),
                Some(parcel) => self.early.insert(parcel).after,
                None => wanted,
            };
            self.stored = shared.store.frames(self.next..until).await?.into();
        }
        Ok(self.stored.pop_front().map(|frame| self.sort(frame, shared)))
    }

    /// Parcels of frames that were read from disk meanwhile are dropped.
    fn next_parcel(&mut self) -> Option<Parcel> {
        let waiting = std::iter::from_fn(|| self.parcels.as_ref()?.try_recv());
        self.early.take().into_iter().chain(waiting).find(|parcel| parcel.frame.start >= self.next)
    }

    fn open(&mut self, Parcel { frame, picks, load, committed, .. }: Parcel) -> Delivery {
        self.next = frame.end;
        Delivery { frame, picks, load, committed: Some(committed) }
    }

    fn sort(&mut self, frame: Frame, shared: &Shared) -> Delivery {
        let (Place { actor, shard, shards }, mut picks, mut load) =
            (self.place, Vec::new(), Load::default());
        for (position, logged) in (0..).zip(frame.records()) {
            match shared.picker.pick(&logged) {
                Some(Pick::Owner(owner, slot)) if (owner, slot.shard(shards)) == (actor, shard) => {
                    load.count(logged.body.len())
                }
                Some(Pick::AnyOf(actors)) if actors >> actor & 1 == 1 => {}
                _ => continue,
            }
            picks.push(position);
        }
        self.next = frame.end;
        Delivery { frame: Arc::new(frame), picks, load, committed: None }
    }
}
