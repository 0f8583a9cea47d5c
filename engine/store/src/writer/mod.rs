//! The running store. A batch passes through these tasks, and keeps its turn in each:
//!
//! ```text
//! sequence ─▶ decide (a shard on each executor) ─▶ place ─▶ write (disk threads) ─▶ commit
//! ```
//!
//! [`sequence`] fixes the commit order. Each [`shard`] rules on the IDs that it owns. [`place`]
//! gives addresses to what is to be written. Frames are written in parallel, and [`commit`] syncs
//! as many as are ready at once, answers their senders, and hands them to the [`feed`]s.
//!
//! No task waits for an earlier one to take a message, so the store cannot deadlock by itself.

mod commit;
mod feed;
mod ledger;
mod place;
mod read_ahead;
mod shard;

pub(crate) use feed::Follower;
pub use feed::{Cursor, Feed};
pub use read_ahead::ReadAhead;

use crate::directory::Handle;
use crate::identity::Identity;
use crate::log::Log;
use crate::{Address, Batch, BatchBuilder, Error, Outcome, Recovered};
use bytes::Bytes;
use starplane_runtime::mailbox::{self, Receiver, Sender};
use starplane_runtime::{Clock, Pool, Spawner, Stopped, Watermark, oneshot};
use std::sync::atomic::AtomicI64;
use std::sync::{Arc, OnceLock};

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

/// The answer to a batch. What it says is durable.
pub struct Receipt {
    /// The batch.
    pub batch: Arc<Batch>,
    /// What became of each of its records.
    pub outcomes: Vec<Outcome>,
    /// How many refused records were not kept, because quarantine is full.
    pub unkept: u64,
}

/// A [`Receipt`] to come. It is cancelled if the store stops first, and the outcome is then
/// unknown.
pub type Ticket = oneshot::Receiver<Receipt>;

/// What every task of the store may use.
struct Shared {
    identity: Identity,
    clock: Arc<dyn Clock>,
    log: Log,
    options: Options,
    readers: Pool<Log>,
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
}

/// The way into a running store. Clones share it.
#[derive(Clone)]
pub struct Store {
    shared: Arc<Shared>,
    inbox: Sender<Submission<Batch>>,
}

impl Recovered {
    /// Starts the store's tasks, with one shard on each executor.
    pub fn start(mut self, spawner: &Spawner, options: Options) -> Result<Store, Error> {
        // A writer that was killed may have left its last mark unsynced, and answers will rest on
        // it. New cursors are saved with it, before there is any frame that they could miss.
        self.mark_file
            .write(self.draft.end, self.followers.iter().map(Follower::position).collect())?;
        let Self { identity, clock, log, draft, .. } = self;
        let shared = Arc::new(Shared {
            readers: Pool::start("read", BATCHES_MAX, vec![log.clone(); READ_THREADS])?,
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
            spawner.spawn(number, "index shard", shard.run(inbox, outbox));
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
            self.followers,
        )?;
        spawner.spawn(0, "sequence", sequence(submissions, shards, to_place));
        spawner.spawn(1, "place", placer.run(sequenced, to_commit));
        spawner.spawn(0, "commit", committer.run(placed));
        Ok(Store { shared, inbox })
    }
}

/// Fixes the commit order, by showing every shard the same batches in the same order.
async fn sequence(
    submissions: Receiver<Submission<Batch>>,
    shards: Vec<Sender<shard::Message>>,
    placer: Sender<Submission<Arc<Flight>>>,
) -> Result<(), Stopped> {
    while let Some(Submission { batch, answer }) = submissions.recv().await {
        let flight = Arc::new(Flight { batch: Arc::new(batch), placed: OnceLock::new() });
        for shard in &shards {
            shard.send(shard::Message::Decide(flight.clone())).await?;
        }
        placer.send(Submission { batch: flight, answer }).await?;
    }
    Ok(())
}

impl Store {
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
        self.inbox.send(Submission { batch, answer }).await?;
        Ok(ticket)
    }

    /// The end of the committed log.
    pub fn committed(&self) -> u64 {
        self.shared.committed.get()
    }

    /// A reader of committed records.
    pub fn read_ahead(&self) -> ReadAhead {
        ReadAhead::new(self.shared.clone())
    }

    /// Takes no more batches, and waits until those already taken, the cursors and the index are on
    /// disk.
    pub async fn close(&self) {
        self.inbox.close();
        self.shared.closed.reached(1).await;
    }
}
