//! A shard's batches on their way to the disk, and the cursor that follows them.

use super::lane::{Lane, Load, Track};
use super::pass::lost;
use super::{Derivation, Shared};
use starplane_runtime::supervision::Fault;
use starplane_runtime::{Stopped, lock};
use starplane_store::{Receipt, Ticket};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// How much of one actor's output may be on its way.
const BYTES_MAX: usize = 20 << 20;
const BATCHES_MAX: usize = 256;

/// How far the cursor may go once all before it is committed, and what that settles.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub position: u64,
    pub load: Load,
}

pub(super) struct Flight {
    /// Absent if there was nothing to store.
    pub ticket: Option<Ticket>,
    pub bytes: usize,
    pub progress: Progress,
    pub done: Derivation,
}

pub(super) struct Flights {
    shared: Arc<Shared>,
    actor: usize,
    track: Arc<Track>,
    waiting: VecDeque<Flight>,
    /// What those that have landed did.
    pub done: Derivation,
}

impl Flights {
    pub fn new(shared: Arc<Shared>, actor: usize, track: Arc<Track>) -> Self {
        Self { shared, actor, track, waiting: VecDeque::new(), done: Derivation::default() }
    }

    /// Adds a flight, and waits until the shard is within its share of the bounds.
    pub async fn add(&mut self, flight: Flight) -> Result<(), Fault> {
        self.waiting.push_back(flight);
        self.land_arrived()?;
        let bytes_max = BYTES_MAX / self.shared.plan.actors[self.actor].shards;
        while self.waiting.len() > BATCHES_MAX
            || self.waiting.iter().map(|flight| flight.bytes).sum::<usize>() > bytes_max
        {
            self.land_next().await?;
        }
        Ok(())
    }

    /// Waits until all are committed.
    pub async fn land_all(&mut self) -> Result<(), Fault> {
        while !self.waiting.is_empty() {
            self.land_next().await?;
        }
        Ok(())
    }

    /// Waits for the oldest, or for ever if there is none. Giving up the wait loses nothing.
    pub async fn land_next(&mut self) -> Result<(), Fault> {
        let receipt = match self.waiting.front_mut().map(|flight| &mut flight.ticket) {
            None => std::future::pending().await,
            Some(None) => None,
            Some(Some(ticket)) => Some(ticket.await.map_err(|_| lost(Stopped))?),
        };
        self.land(receipt);
        self.land_arrived()
    }

    /// Moves the cursor past those that are committed.
    pub fn land_arrived(&mut self) -> Result<(), Fault> {
        while let Some(Flight { ticket, .. }) = self.waiting.front_mut() {
            match ticket.as_mut().map(Ticket::try_recv).transpose().map_err(|_| lost(Stopped))? {
                Some(None) => break,
                receipt => self.land(receipt.flatten()),
            }
        }
        Ok(())
    }

    fn land(&mut self, receipt: Option<Receipt>) {
        let Flight { progress, mut done, .. } = self.waiting.pop_front().expect("there is one");
        receipt.inspect(|receipt| done.count(receipt));
        self.done += done;
        let lane: &Lane = &self.shared.lanes[self.actor];
        *lock(&lane.done) += done;
        lane.processed.fetch_add(progress.load.records, Relaxed);
        lane.backlog.subtract(progress.load);
        self.track.finished.raise(progress.position);
        lane.eased.bump();
    }
}
