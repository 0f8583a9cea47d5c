//! The key shards: each follows the log, and runs the transforms on the records whose keys it owns.
//!
//! What they make is validated and stored like any document. A shard's cursor passes a frame only
//! when all that derives from it is committed, so after a crash the rest is made again, the same.
//!
//! Derived documents re-enter the store, which makes a cycle. It cannot jam: they have a budget of
//! their own, which only their commit releases, and a commit never waits for a shard.

mod deriver;

pub(crate) use deriver::has_work;

use crate::Plan;
use deriver::{Deriver, takes_transforms};
use starplane_runtime::mailbox::{self, Receiver, Sender};
use starplane_runtime::{Budget, Permit, Spawner, Stopped, Watermark, yield_now};
use starplane_store::{Error, Feed, Frame, Logged, Outcome, ReadAhead, Receipt, Store, Ticket};
use std::sync::{Arc, Mutex};

/// How much of all the shards' output may be on its way to the disk.
const IN_FLIGHT_BYTES_MAX: usize = 20 << 20;
const IN_FLIGHT_BATCHES_MAX: usize = 256;

/// What the transforms have done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Derivation {
    /// New documents that they made.
    pub derived: u64,
    /// Documents of theirs that were refused, and went to quarantine.
    pub refused: u64,
    /// Runs that stopped at a limit, and so may have missed something.
    pub truncated: u64,
    /// Runs that crashed, and made nothing.
    pub failed: u64,
}

impl Derivation {
    fn count(&mut self, Receipt { batch, outcomes, .. }: Receipt) {
        for (ordinal, outcome) in outcomes.into_iter().enumerate() {
            match outcome {
                Outcome::Accepted if batch.kind(ordinal).is_document() => self.derived += 1,
                Outcome::Conflict | Outcome::Rejected => self.refused += 1,
                _ => {}
            }
        }
    }

    fn add(&mut self, other: Self) {
        self.derived += other.derived;
        self.refused += other.refused;
        self.truncated += other.truncated;
        self.failed += other.failed;
    }
}

/// A batch that is on its way, and where the cursor may go once it has arrived.
struct Sent {
    batch: Option<(Ticket, Permit)>,
    position: u64,
    done: Derivation,
}

struct Shard {
    number: usize,
    shards: usize,
    store: Store,
    previous: ReadAhead,
    deriver: Deriver,
    budget: Budget,
    sent: Sender<Sent>,
}

pub(crate) fn spawn(
    spawner: &Spawner,
    number: usize,
    plan: &Arc<Plan>,
    store: &Store,
    feed: Feed,
    total: &Arc<Mutex<Derivation>>,
) {
    let ((sent, arrivals), shards) = (mailbox::bounded(IN_FLIGHT_BATCHES_MAX), spawner.executors());
    let shard = Shard {
        number,
        shards,
        store: store.clone(),
        previous: store.read_ahead(),
        deriver: Deriver::new(plan.clone()),
        budget: Budget::new(IN_FLIGHT_BYTES_MAX / shards),
        sent,
    };
    let cursor = advance(arrivals, feed.finished.clone(), total.clone());
    spawner.spawn(number, "transform cursor", cursor);
    spawner.spawn(number, "transforms", shard.run(feed));
}

/// Moves a shard's cursor as its batches are committed.
async fn advance(
    arrivals: Receiver<Sent>,
    finished: Watermark,
    total: Arc<Mutex<Derivation>>,
) -> Result<(), Stopped> {
    while let Some(Sent { batch, position, mut done }) = arrivals.recv().await {
        if let Some((ticket, _permit)) = batch {
            done.count(ticket.await?);
        }
        total.lock().expect("nothing panics under this lock").add(done);
        finished.raise(position);
    }
    Ok(())
}

impl Shard {
    async fn run(mut self, mut feed: Feed) -> Result<(), Error> {
        loop {
            let frame = feed.next(&self.store).await?;
            let end = self.transform(frame).await?;
            self.flush(end).await?;
            yield_now().await;
        }
    }

    /// Returns where the frame ends.
    async fn transform(&mut self, frame: Arc<Frame>) -> Result<u64, Error> {
        let is_mine = |logged: &Logged| {
            logged.label.key_slot().shard(self.shards) == self.number
                && (has_work(logged) || !frame.is_fresh() && takes_transforms(logged))
        };
        let mine: Vec<_> = frame.records().filter(is_mine).collect();
        for (done, logged) in mine.iter().enumerate() {
            let upcoming = || mine[done..].iter().filter_map(|later| later.replaces);
            let previous = match logged.replaces {
                Some(address) => Some(self.previous.get(address, upcoming).await?),
                None => None,
            };
            self.deriver.derive(logged, previous.as_ref());
            if self.deriver.is_full() {
                self.flush(frame.start).await?;
            }
        }
        self.previous.clear();
        Ok(frame.end)
    }

    /// Sends what was derived through ingest. Once it is committed, the cursor may go to
    /// `position`.
    async fn flush(&mut self, position: u64) -> Result<(), Stopped> {
        let ((made, done), mut batch) = (self.deriver.take(&self.store), None);
        if let Some(made) = made {
            let permit = self.budget.acquire(made.weight()).await;
            batch = Some((self.store.submit(made).await?, permit));
        }
        self.sent.send(Sent { batch, position, done }).await
    }
}
