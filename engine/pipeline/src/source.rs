//! One sender's stream: chunks go in, and answers come out in the same order.
//!
//! Chunks are validated in parallel, and then join the commit order in the order sent. A chunk
//! holds its share of the source's budget until it is answered, so a slow disk makes the sender
//! wait.

use crate::admission::{Admission, Admitted};
use crate::decoding::Listening;
use crate::intake::{Intake, Rejected, Taken, Work};
use crate::plan::Route;
use crate::{Answer, Decoding, Gateway, Readout, Refused};
use starplane_codec::{Category, Chunk, Document, Refusal, quote};
use starplane_runtime::mailbox::{self, Receiver, Sender};
use starplane_runtime::{Budget, Overload, Permit, Stopped, lock, oneshot};
use starplane_store::{Guard, Intent, Outcome, Receipt, Ticket};
use std::sync::Arc;

/// How much of one source may be in the engine at once.
const CHUNKS_MAX: usize = 64;
const CHUNK_BYTES_MAX: usize = 48 << 20;
/// Refusals wait to be answered, and a chunk of junk makes them without asking for more room.
const REFUSED_BYTES_MAX: usize = 24 << 20;
const REFUSAL_BYTES: usize = 1 << 10;

/// Says whether a sender may store a valid document. One that it may not is not kept.
pub type Screen = Arc<dyn Fn(&Document, &Route) -> Result<(), Refusal> + Send + Sync>;

/// How one sender's records are treated.
#[derive(Clone)]
pub struct Terms {
    /// One of the intents that name no cause.
    pub intent: Intent,
    /// How its records become documents, if they are not.
    pub decoding: Option<Decoding>,
    /// Whether it waits for an actor that lags, whatever that actor's overload policy. It is then
    /// refused only by one that is full and has halted.
    pub waits: bool,
    /// Whether it cannot be told of an overload. It must also wait, and what it sends to an actor
    /// that has halted is stored, however much already waits for that actor.
    pub is_deaf: bool,
    /// Whether each file of a chunk is a message with an outcome of its own. An overload then lasts
    /// no longer than its chunk.
    pub itemized: bool,
    /// Whether a stream decoder may hold what it has heard of a message, as nobody waits for that
    /// message's outcomes.
    pub may_hold: bool,
    /// Whether one refusal keeps all of its chunk from being stored. The others get no outcome.
    pub all_or_none: bool,
    /// Whether its documents are restricted, whatever they say.
    pub restricted: bool,
    /// Whether its documents are duplicates where they would be conflicts.
    pub yields: bool,
    /// What it may store.
    pub screen: Option<Screen>,
    /// What it may store over.
    pub guard: Option<Guard>,
}

impl Default for Terms {
    fn default() -> Self {
        let (decoding, screen, guard) = Default::default();
        let [waits, is_deaf, itemized, may_hold, all_or_none, restricted, yields] = [false; _];
        let intent = Intent::Ingest;
        Self {
            intent,
            decoding,
            waits,
            is_deaf,
            itemized,
            may_hold,
            all_or_none,
            restricted,
            yields,
            screen,
            guard,
        }
    }
}

/// The way in for one sender. Its stream ends when the last clone is dropped, or one is closed.
#[derive(Clone)]
pub struct Source {
    terms: Arc<Terms>,
    /// Its own, and any that it shares with other sources.
    budgets: Vec<Budget>,
    inlet: Inlet,
}

#[derive(Clone)]
enum Inlet {
    Intake(Onward),
    /// The way to its listener, and the clock that tells when each chunk came.
    Listener(Sender<Heard>, Gateway),
}

/// A chunk, when it came, and its shares of the budgets.
pub(crate) type Heard = (Chunk, i64, Vec<Permit>);

/// The way to intake, and from there into the commit order.
#[derive(Clone)]
pub(crate) struct Onward(Intake, Sender<oneshot::Receiver<Taken>>);

impl Onward {
    pub async fn send(&self, work: Work) -> Result<(), Stopped> {
        self.1.send(self.0.start(work).await?).await
    }
}

/// A batch that has its place in the commit order.
struct Submitted {
    ticket: Ticket,
    rejected: Vec<Rejected>,
    readout: Readout,
    weights: Vec<(usize, u64)>,
    overload: Option<Overload>,
    admitted: Admitted,
    is_itemized: bool,
    is_partial: bool,
    is_unprompted: bool,
    _permits: Arc<[Permit]>,
}

/// The answers to a [`Source`]. The source waits if they are not taken.
pub struct Answers(Receiver<Next<Answer>>);

/// The next item of a stream, with its share of the refusals' budget. Only `None` says that the end
/// is orderly.
type Next<T> = Option<(T, Permit)>;

impl Gateway {
    /// Opens a stream.
    pub fn source(&self, terms: Terms) -> (Source, Answers) {
        let ((in_order, taken), (to_answer, submitted), (answered, answers)) = (
            mailbox::bounded(CHUNKS_MAX),
            mailbox::bounded(CHUNKS_MAX),
            mailbox::bounded(CHUNKS_MAX),
        );
        let (terms, gateway) = (Arc::new(terms), self.clone());
        // One that waits could hold a shared budget for ever.
        let shared = (!terms.waits).then(|| self.streams.clone());
        let budgets = std::iter::once(Budget::new(CHUNK_BYTES_MAX)).chain(shared).collect();
        let onward = Onward(self.intake.clone(), in_order);
        let inlet = match Listening::new(&terms) {
            Some(listening) => {
                Inlet::Listener(self.start_listener(listening, &terms, onward), self.clone())
            }
            None => Inlet::Intake(onward),
        };
        let source = Source { terms: terms.clone(), budgets, inlet };
        let submitting = async move { gateway.submit_in_order(&terms, taken, to_answer).await };
        self.store_dispatcher.spawn(1, "source", submitting);
        self.store_dispatcher.spawn(0, "answers", answer_in_order(submitted, answered));
        (source, Answers(answers))
    }

    /// Offers the records of one chunk, and returns their outcomes once those are durable. The
    /// caller bounds how many it has in the engine at once. A stream decoder needs a
    /// [source](Gateway::source).
    pub async fn submit(&self, chunk: Chunk, terms: Terms) -> Result<Answer, Stopped> {
        let (terms, mut admission, mut answer) =
            (Arc::new(terms), Admission::default(), Answer::default());
        let mut next = Some(Work::new(chunk, &terms, Vec::new()));
        while let Some(work) = next {
            let mut taken = self.intake.start(work).await?.await?;
            next = taken.rest.take();
            answer.append(self.sequence(&mut admission, &terms, taken).await?.answer().await?);
        }
        Ok(answer)
    }

    async fn submit_in_order(
        &self,
        terms: &Terms,
        chunks: Receiver<oneshot::Receiver<Taken>>,
        answers: Sender<Next<Submitted>>,
    ) -> Result<(), Stopped> {
        let (refusals, mut admission) = (Budget::new(REFUSED_BYTES_MAX), Admission::default());
        while let Some(mut next) = chunks.recv().await {
            if terms.itemized {
                admission = Admission::default();
            }
            loop {
                let mut taken = next.await?;
                let (permit, rest) = (refusals.acquire(0).await, taken.rest.take());
                let submitted = self.sequence(&mut admission, terms, taken).await?;
                let submitted = Submitted { is_partial: rest.is_some(), ..submitted };
                permit.grow(submitted.rejected.len() * REFUSAL_BYTES);
                answers.send(Some((submitted, permit))).await?;
                let Some(rest) = rest else { break };
                next = self.intake.start(rest).await?;
            }
        }
        answers.send(None).await
    }

    async fn sequence(
        &self,
        admission: &mut Admission,
        terms: &Terms,
        mut taken: Taken,
    ) -> Result<Submitted, Stopped> {
        let (admitted, overload) = admission.admit(self, terms, &mut taken).await;
        let Taken { batch, rejected, readout, weights, is_unprompted, permits, .. } = taken;
        let ticket = self.shared.store.submit(batch).await?;
        let (is_itemized, is_partial, _permits) = (terms.itemized, false, permits);
        Ok(Submitted {
            ticket,
            rejected,
            readout,
            weights,
            is_unprompted,
            overload,
            admitted,
            is_itemized,
            is_partial,
            _permits,
        })
    }
}

async fn answer_in_order(
    submitted: Receiver<Next<Submitted>>,
    answers: Sender<Next<Answer>>,
) -> Result<(), Stopped> {
    while let Some((submitted, permit)) = submitted.recv().await.ok_or(Stopped)? {
        answers.send(Some((submitted.answer().await?, permit))).await?;
    }
    answers.send(None).await
}

impl Source {
    /// Offers the records of a chunk, waiting while the engine has enough of this source's.
    pub async fn send(&self, chunk: Chunk) -> Result<(), Stopped> {
        let mut permits = Vec::new();
        for budget in &self.budgets {
            permits.push(budget.acquire(chunk.weight()).await);
        }
        match &self.inlet {
            Inlet::Intake(onward) => onward.send(Work::new(chunk, &self.terms, permits)).await,
            Inlet::Listener(heard, gateway) => {
                heard.send((chunk, gateway.store().clock().unix_ms(), permits)).await
            }
        }
    }

    /// Ends the stream. What was sent is still answered.
    pub fn close(&self) {
        match &self.inlet {
            Inlet::Intake(onward) => onward.1.close(),
            Inlet::Listener(heard, _) => heard.close(),
        }
    }
}

impl Answers {
    /// The next answer, once what it says is durable. `None` follows the last.
    pub async fn next(&self) -> Result<Option<Answer>, Stopped> {
        Ok(self.0.recv().await.ok_or(Stopped)?.map(|(answer, _)| answer))
    }
}

impl Submitted {
    /// Joins what was refused on the way and what the store ruled, in the order of the records.
    async fn answer(self) -> Result<Answer, Stopped> {
        let Receipt { batch, outcomes, unkept } = self.ticket.await?;
        let (overload, actors) = (self.overload, self.admitted.actors());
        let (is_partial, mut current) = (self.is_partial, 0);
        let mut answer = Answer {
            unkept,
            readout: self.readout,
            is_unprompted: self.is_unprompted,
            overload,
            actors,
            is_partial,
            ..Answer::default()
        };
        let mut enter = |answer: &mut Answer, file| {
            if self.is_itemized && file != current {
                answer.close_file(std::mem::replace(&mut current, file));
            }
        };
        let (mut rejected, mut outcomes) =
            (self.rejected.into_iter().peekable(), outcomes.into_iter().enumerate());
        for position in 0.. {
            if let Some(Rejected { refused, file, in_batch }) =
                rejected.next_if(|it| it.refused.position == position)
            {
                enter(&mut answer, file);
                answer.refuse(refused);
                in_batch.then(|| outcomes.next());
                continue;
            }
            let Some((ordinal, outcome)) = outcomes.next() else { break };
            enter(&mut answer, batch.file_of(ordinal));
            let refuse = |refusal| {
                let (file, line) = batch.origin(ordinal);
                Refused { position, file: file.clone(), line, refusal }
            };
            let weight = self.weights.binary_search_by_key(&position, |it| it.0);
            let weight = weight.map_or(1, |at| self.weights[at].1);
            match outcome {
                Outcome::Accepted => answer.counts.accepted += weight,
                Outcome::Updated => answer.counts.updated += 1,
                Outcome::Duplicate => answer.counts.duplicate += weight,
                Outcome::Conflict => {
                    answer.refuse(refuse(Refusal::conflict(&batch.record(ordinal).id())))
                }
                Outcome::Absent => {
                    answer.refuse(refuse(Refusal::absent(&batch.record(ordinal).id())))
                }
                Outcome::Denied => answer.refuse(refuse(denial(&batch.record(ordinal).id()))),
                Outcome::Rejected => unreachable!("intake listed it"),
            }
        }
        enter(&mut answer, u32::MAX);
        answer.by_file.iter().for_each(|&(_, counts)| answer.counts += counts);
        *lock(&self.admitted.shared.outcomes) += answer.counts;
        Ok(answer)
    }
}

fn denial(id: &str) -> Refusal {
    let problem = "belongs to a document that this sender may not change; use another `_id`";
    Refusal::new(Category::Forbidden, "$._id", format!("{} {problem}", quote(id)))
}
