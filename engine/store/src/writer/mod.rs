//! The running store. A batch passes through these tasks, and keeps its turn in each:
//!
//! ```text
//! sequence ─▶ decide (a shard on each executor) ─▶ place ─▶ write (disk threads) ─▶ commit
//! ```
//!
//! [`sequence`] fixes the commit order. Each [`shard`] rules on the IDs that it owns. [`place`]
//! gives addresses to what is to be written. Frames are written in parallel, and [`commit`] syncs
//! as many as are ready at once, answers their senders, and shows them to the [`Follower`].
//!
//! No task waits for an earlier one to take a message, so the store cannot deadlock by itself.

mod commit;
mod ledger;
mod place;
mod read_ahead;
mod reading;
mod shard;

pub use read_ahead::ReadAhead;

use crate::directory::Handle;
use crate::identity::Identity;
use crate::log::Log;
use crate::{Address, Batch, BatchBuilder, Cursors, Error, Frame, Outcome, Recovered};
use bytes::Bytes;
use starplane_runtime::mailbox::{self, Receiver, Sender};
use starplane_runtime::{Clock, Dispatcher, Latency, Pool, Stopped, Watermark, oneshot};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

/// How many batches may wait at each step. Their bytes are bounded by their senders' budgets.
const BATCHES_MAX: usize = 256;
const READ_THREADS: usize = 4;

/// How a store is run.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// A segment that has reached this size is followed by a new one.
    pub segment_bytes: u64,
    /// Once quarantine holds this much, refusals are answered but not kept.
    pub quarantine_bytes_max: u64,
}

impl Default for Options {
    fn default() -> Self {
        Self { segment_bytes: 128 << 20, quarantine_bytes_max: 256 << 20 }
    }
}

/// Those who read the log as it grows. It is called between commits, so it must never wait.
pub trait Follower: Send {
    /// Takes note of a frame that is durable, before anyone else is told so.
    fn offer(&mut self, frame: &Arc<Frame>);
    /// How far each reader has come. This is saved with every commit, so after a crash a reader may
    /// see some frames again, but misses none.
    fn cursors(&self) -> Cursors;
}

/// The answer to a batch. What it says is durable.
pub struct Receipt {
    /// The batch.
    pub batch: Arc<Batch>,
    /// What became of each of its records.
    pub outcomes: Vec<Outcome>,
    /// How many refused records were not kept, because quarantine is full.
    pub unkept: u64,
}

/// A [`Receipt`] to come. It is cancelled if its batch is fenced, or if the store stops first, and
/// the outcome is then unknown.
pub type Ticket = oneshot::Receiver<Receipt>;

/// What every task of the store may use.
struct Shared {
    identity: Identity,
    clock: Arc<dyn Clock>,
    log: Log,
    options: Options,
    epoch: u64,
    /// Where its threads run.
    cpus: Vec<usize>,
    readers: Pool<Log>,
    /// Reads and writes checkpoints of keyed state.
    states: Pool<Log>,
    latency: Latency,
    committed: Watermark,
    /// Raised to 1 once the store has closed.
    closed: Watermark,
    quarantine_bytes: AtomicI64,
    /// Released when the last task and the last [`Store`] are gone.
    _lock: Handle,
}

/// A batch on its way through the store.
struct Flight {
    batch: Arc<Batch>,
    /// Where each offer was written, and where the log ends after this batch.
    placed: OnceLock<(Vec<Option<Address>>, u64)>,
}

struct Submission<B> {
    batch: B,
    answer: oneshot::Sender<Receipt>,
    at: Instant,
}

/// The way into a running store. Clones share it.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    inbox: Sender<Submission<Batch>>,
    shards: Arc<[Sender<shard::Message>]>,
}

impl Recovered {
    /// Starts the store's tasks, with one shard on each of the dispatcher's executors.
    pub fn start(
        mut self,
        dispatcher: &Dispatcher,
        options: Options,
        follower: Option<Box<dyn Follower>>,
    ) -> Result<Store, Error> {
        // A writer that was killed may have left its last mark unsynced, and answers will rest on
        // it. New cursors are saved with it, before there is any frame that they could miss.
        self.mark_file.write(self.draft.end, follower.as_ref().map(|it| it.cursors()))?;
        let Self { identity, clock, log, draft, .. } = self;
        let cpus = dispatcher.cpus();
        let shared = Arc::new(Shared {
            readers: Pool::start("read", cpus, BATCHES_MAX, vec![log.clone(); READ_THREADS])?,
            states: Pool::start("state", cpus, 1, [log.clone()])?,
            cpus: cpus.into(),
            epoch: self.mark_file.turn(),
            latency: Latency::default(),
            committed: Watermark::new(draft.end),
            closed: Watermark::default(),
            quarantine_bytes: AtomicI64::new(self.quarantine_bytes),
            identity,
            clock,
            log,
            options,
            _lock: self.lock,
        });
        let (mut shards, mut verdicts) = (Vec::new(), Vec::new());
        let count = self.shards.len();
        for (number, index) in self.shards.into_iter().enumerate() {
            let ((sender, inbox), (outbox, receiver)) =
                (mailbox::bounded(BATCHES_MAX), mailbox::bounded(BATCHES_MAX));
            let shard = shard::Shard::new(shared.clone(), index, number, count);
            dispatcher.spawn(number, "index shard", shard.run(inbox, outbox));
            shards.push(sender);
            verdicts.push(receiver);
        }
        let (inbox, submissions) = mailbox::bounded(BATCHES_MAX);
        let ((to_place, sequenced), (to_commit, placed)) =
            (mailbox::bounded(BATCHES_MAX), mailbox::bounded(BATCHES_MAX));
        let placer = place::Placer::new(shared.clone(), &draft, verdicts)?;
        let committer = commit::Committer::new(
            shared.clone(),
            self.mark_file,
            draft,
            shards.clone(),
            follower,
        )?;
        dispatcher.spawn(0, "sequence", sequence(submissions, shards.clone(), to_place));
        dispatcher.spawn(1, "place", placer.run(sequenced, to_commit));
        dispatcher.spawn(0, "commit", committer.run(placed));
        Ok(Store { shared, inbox, shards: shards.into() })
    }
}

/// Fixes the commit order, by showing every shard the same batches in the same order.
async fn sequence(
    submissions: Receiver<Submission<Batch>>,
    shards: Vec<Sender<shard::Message>>,
    placer: Sender<Submission<Arc<Flight>>>,
) -> Result<(), Stopped> {
    while let Some(Submission { batch, answer, at }) = submissions.recv().await {
        // A successor's batches pass here too, so none of a fenced generation's can follow them.
        if batch.maker.as_ref().is_some_and(|maker| maker.is_fenced()) {
            continue;
        }
        let flight = Arc::new(Flight { batch: Arc::new(batch), placed: OnceLock::new() });
        for shard in &shards {
            shard.send(shard::Message::Decide(flight.clone())).await?;
        }
        placer.send(Submission { batch: flight, answer, at }).await?;
    }
    Ok(())
}

impl Store {
    /// The clock that it was opened with.
    pub fn clock(&self) -> &dyn Clock {
        &*self.shared.clock
    }

    /// Starts a batch whose documents are in `bytes`, and came from `files`.
    pub fn batch(&self, bytes: Bytes, files: Vec<Arc<str>>) -> BatchBuilder<'_> {
        let (identity, clock) = (&self.shared.identity, &*self.shared.clock);
        BatchBuilder {
            identity,
            clock,
            batch: Batch { bytes, files, ..Batch::default() },
            made: Vec::new(),
        }
    }

    /// Gives a batch its place in the commit order, after those already submitted.
    pub async fn submit(&self, batch: Batch) -> Result<Ticket, Stopped> {
        let (answer, ticket) = oneshot::channel();
        self.inbox.send(Submission { batch, answer, at: Instant::now() }).await?;
        Ok(ticket)
    }

    /// Saves the readers' cursors now. Otherwise that waits for the next commit.
    pub async fn save_cursors(&self) -> Result<(), Stopped> {
        let batch = Batch { saves_cursors: true, ..Batch::default() };
        Ok(self.submit(batch).await?.await.map(drop)?)
    }

    /// A random number that tells this store from others.
    pub fn id(&self) -> u64 {
        self.shared.identity.store
    }

    /// A number that is stored, and is higher at each start than at any before.
    pub fn epoch(&self) -> u64 {
        self.shared.epoch
    }

    /// The time from each batch's submission to its answer.
    pub fn latency(&self) -> &Latency {
        &self.shared.latency
    }

    /// How much quarantine holds.
    pub fn quarantine_bytes(&self) -> u64 {
        self.shared.quarantine_bytes.load(Relaxed) as u64
    }

    /// Takes no more batches, and waits until those already taken, the cursors and the index are on
    /// disk.
    pub async fn close(&self) {
        self.inbox.close();
        self.shared.closed.reached(1).await;
    }
}
