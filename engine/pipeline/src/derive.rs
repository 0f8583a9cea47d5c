//! The key shards: each follows the log, and runs the transforms on the records whose keys it owns.
//!
//! What they make is validated and stored like any document. A shard's cursor passes a frame only
//! when all that derives from it is committed, so after a crash the rest is made again, the same.
//!
//! Derived documents re-enter the store, which makes a cycle. It cannot jam: they have a budget of
//! their own, which only their commit releases, and a commit never waits for a shard.

use crate::Plan;
use crate::transform::{Drafts, Report, Role};
use bytes::Bytes;
use starplane_codec::{Document, Limits, Validator, json};
use starplane_runtime::mailbox::{self, Receiver, Sender};
use starplane_runtime::{Budget, Permit, Spawner, Stopped, Watermark, yield_now};
use starplane_store::{
    Address, Content, Error, Feed, Frame, Intent, Kind, Logged, Origin, Outcome, ReadAhead,
    Routing, Store, Ticket,
};
use std::sync::{Arc, Mutex};

/// Drafts are sent on when they come to this size, or their frame ends.
const BATCH_BYTES: usize = 1 << 20;
const BATCH_RETRACTIONS: usize = 4096;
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

/// A batch that is on its way, and where the cursor may go once it has arrived.
struct Sent {
    batch: Option<(Ticket, Permit)>,
    position: u64,
    truncated: u64,
    failed: u64,
}

/// The record that some drafts were made from.
#[derive(Clone, Copy)]
struct Cause {
    address: Address,
    restricted: bool,
}

struct Shard {
    number: usize,
    shards: usize,
    plan: Arc<Plan>,
    store: Store,
    budget: Budget,
    sent: Sender<Sent>,
    /// For what is stored or derived, and so is not held to the senders' limits.
    validator: Validator,
    previous: ReadAhead,
    drafts: Drafts,
    /// The cause of each draft.
    causes: Vec<Cause>,
    /// The ID of each document that no longer follows from its source, with that one's version.
    retractions: Vec<(String, Vec<u8>, Address)>,
    truncated: u64,
    failed: u64,
}

pub(crate) fn spawn(
    spawner: &Spawner,
    number: usize,
    plan: &Arc<Plan>,
    store: &Store,
    feed: Feed,
    derivation: &Arc<Mutex<Derivation>>,
) {
    let (sent, arrivals) = mailbox::bounded(IN_FLIGHT_BATCHES_MAX);
    let shard = Shard {
        number,
        shards: spawner.executors(),
        plan: plan.clone(),
        store: store.clone(),
        budget: Budget::new(IN_FLIGHT_BYTES_MAX / spawner.executors()),
        sent,
        validator: plan.validator(Limits::CEILING),
        previous: store.read_ahead(),
        drafts: Drafts::default(),
        causes: Vec::new(),
        retractions: Vec::new(),
        truncated: 0,
        failed: 0,
    };
    spawner.spawn(
        number,
        "transform cursor",
        advance(arrivals, feed.finished.clone(), derivation.clone()),
    );
    spawner.spawn(number, "transforms", shard.run(feed));
}

/// Moves a shard's cursor as its batches are committed.
async fn advance(
    arrivals: Receiver<Sent>,
    finished: Watermark,
    derivation: Arc<Mutex<Derivation>>,
) -> Result<(), Stopped> {
    while let Some(Sent { batch, position, truncated, failed }) = arrivals.recv().await {
        let (mut derived, mut refused) = (0, 0);
        if let Some((ticket, _permit)) = batch {
            let receipt = ticket.await?;
            for (ordinal, outcome) in receipt.outcomes.into_iter().enumerate() {
                derived += u64::from(
                    outcome == Outcome::Accepted && receipt.batch.kind(ordinal).is_document(),
                );
                refused += u64::from(matches!(outcome, Outcome::Conflict | Outcome::Rejected));
            }
        }
        if derived + refused + truncated + failed > 0 {
            let total = &mut *derivation.lock().expect("nothing panics under this lock");
            total.derived += derived;
            total.refused += refused;
            total.truncated += truncated;
            total.failed += failed;
        }
        finished.raise(position);
    }
    Ok(())
}

impl Shard {
    async fn run(mut self, mut feed: Feed) -> Result<(), Error> {
        loop {
            let frame = feed.next(&self.store).await?;
            self.transform_frame(&frame).await?;
            let end = frame.end;
            drop(frame);
            self.flush(end).await?;
            yield_now().await;
        }
    }

    async fn transform_frame(&mut self, frame: &Frame) -> Result<(), Error> {
        let is_mine = |logged: &Logged| {
            logged.label.key_slot().shard(self.shards) == self.number
                && (has_work(logged) || !frame.is_fresh() && takes_transforms(logged))
        };
        let mine: Vec<_> = frame.records().filter(is_mine).collect();
        for (done, logged) in mine.iter().enumerate() {
            let first = self.drafts.len();
            self.transform(logged);
            if let Some(address) = logged.replaces {
                let upcoming = || mine[done..].iter().filter_map(|later| later.replaces);
                let previous = self.previous.get(address, upcoming).await?;
                if matches!(previous.label.kind, Kind::Sent | Kind::Derived) {
                    self.retract(&previous.dtype(), &previous.body, logged, first);
                }
            }
            let cause = Cause { address: logged.address, restricted: logged.label.restricted };
            self.causes.resize(self.drafts.len(), cause);
            if self.drafts.bytes() >= BATCH_BYTES || self.retractions.len() >= BATCH_RETRACTIONS {
                self.flush(frame.start).await?;
            }
        }
        self.previous.clear();
        Ok(())
    }

    fn transform(&mut self, logged: &Logged) {
        let document = match logged.document {
            None if logged.label.kind == Kind::Tombstone => None,
            None => reread(&self.plan, &mut self.validator, &logged.dtype(), logged.body),
            fresh => fresh,
        };
        let Some(document) = document else { return };
        for binding in self.plan.transforms(document.dtype) {
            let Report { limit, failed, .. } = binding.run(document, &mut self.drafts);
            self.truncated += u64::from(limit.is_some());
            self.failed += u64::from(failed);
            if limit.is_some() || failed {
                let (transform, address) = (binding.adapter.id(), logged.address);
                tracing::debug!(transform, address, ?limit, failed, "a transform did not finish");
            }
        }
    }

    /// Retracts what followed from a document's previous version, and is not among the drafts from
    /// `first` on, which follow from the current one.
    fn retract(&mut self, dtype: &str, previous: &[u8], current: &Logged, first: usize) {
        let Some(document) = reread(&self.plan, &mut self.validator, dtype, previous) else {
            return;
        };
        let last = self.drafts.len();
        for binding in self.plan.transforms(document.dtype) {
            binding.run(document, &mut self.drafts);
        }
        let followers = |range| self.drafts.range(range).filter(|it| it.role == Role::Follower);
        let mut kept: Vec<_> = followers(first..last).map(|draft| draft.id).collect();
        kept.sort_unstable();
        for gone in
            followers(last..self.drafts.len()).filter(|it| kept.binary_search(&it.id).is_err())
        {
            self.retractions.push((
                json::decode(gone.id).into(),
                current.version().into(),
                current.address,
            ));
        }
        self.drafts.truncate(last);
    }

    /// Sends the drafts through ingest. Once they are committed, the cursor may go to `position`.
    async fn flush(&mut self, position: u64) -> Result<(), Stopped> {
        let mut batch = None;
        if !self.causes.is_empty() || !self.retractions.is_empty() {
            let made = self.make_batch();
            let permit = self.budget.acquire(made.weight()).await;
            batch = Some((self.store.submit(made).await?, permit));
        }
        let (truncated, failed) =
            (std::mem::take(&mut self.truncated), std::mem::take(&mut self.failed));
        self.sent.send(Sent { batch, position, truncated, failed }).await
    }

    fn make_batch(&mut self) -> starplane_store::Batch {
        let (bytes, drafts) = self.drafts.take();
        let bytes = Bytes::from(bytes);
        let mut batch = self.store.batch(bytes.clone(), vec!["transforms".into()]);
        batch.reserve(self.causes.len());
        for ((role, span), Cause { address, restricted }) in drafts.zip(self.causes.drain(..)) {
            let intent = match role {
                Role::Placeholder => Intent::Mention(address),
                Role::Follower => Intent::Follow(address),
            };
            match self.validator.check(span.of(&bytes)) {
                Ok(document) => {
                    let routing = self.plan.route(&document);
                    let routing =
                        Routing { restricted: restricted || routing.restricted, ..routing };
                    batch.document(document, intent, routing, Origin::default());
                }
                Err(refusal) => {
                    batch.quarantine(
                        Content::Whole(span.of(&bytes).into()),
                        &refusal,
                        Origin::default(),
                    );
                }
            }
        }
        self.retractions
            .drain(..)
            .for_each(|(id, version, cause)| batch.retract(&id, &version, cause));
        batch.finish(None)
    }
}

fn takes_transforms(logged: &Logged) -> bool {
    matches!(logged.label.kind, Kind::Sent | Kind::Derived | Kind::Tombstone)
}

/// Whether a record of a fresh frame has something to transform, or replaces one that may have had.
pub(crate) fn has_work(logged: &Logged) -> bool {
    takes_transforms(logged) && (logged.document.is_some() || logged.replaces.is_some())
}

/// Finds the fields of a stored document again, if any transform wants them.
fn reread<'a>(
    plan: &Plan,
    validator: &'a mut Validator,
    dtype: &str,
    body: &'a [u8],
) -> Option<Document<'a>> {
    let wanted = !plan.transforms(plan.contract().dtype(dtype)?).is_empty();
    let document = wanted.then(|| validator.check(body).expect("a stored document is valid"))?;
    plan.route(&document).keep_fields.then_some(document)
}
