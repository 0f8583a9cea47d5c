//! One sender's stream: chunks go in, and answers come out in the same order.
//!
//! Chunks are validated in parallel, and then join the commit order in the order sent. A chunk
//! holds its share of the source's budget until it is committed and its transforms have run, so a
//! slow disk or a slow transform makes the sender wait.

use crate::intake::{Rejected, Taken, Work};
use crate::{Answer, Refused};
use starplane_codec::{Chunk, ChunkCursor, Refusal};
use starplane_runtime::mailbox::{self, Receiver, Sender};
use starplane_runtime::{Budget, Permit, Spawner, Stopped, oneshot};
use starplane_store::{Intent, Outcome, Receipt, Store, Ticket};
use std::sync::Arc;

/// How much of one source may be in the engine at once.
const CHUNKS_MAX: usize = 64;
const CHUNK_BYTES_MAX: usize = 48 << 20;
/// Refusals wait to be answered, and a chunk of junk makes them without asking for more room.
const REFUSED_BYTES_MAX: usize = 24 << 20;
const REFUSAL_BYTES: usize = 1 << 10;

pub(crate) type Intake = Sender<(Work, oneshot::Sender<Taken>)>;

/// The way in for one sender. Its stream ends when the last clone is dropped, or one is closed.
#[derive(Clone)]
pub struct Source {
    intent: Intent,
    budget: Budget,
    intake: Intake,
    in_order: Sender<oneshot::Receiver<Taken>>,
}

struct Submitted {
    ticket: Ticket,
    rejected: Vec<Rejected>,
    _permit: Permit,
}

/// The answers to a [`Source`]. The source waits if they are not taken.
pub struct Answers(Receiver<Submitted>);

pub(crate) fn open(
    spawner: &Spawner,
    store: Store,
    intake: Intake,
    intent: Intent,
) -> (Source, Answers) {
    let ((in_order, taken), (submitted, answers)) =
        (mailbox::bounded(CHUNKS_MAX), mailbox::bounded(CHUNKS_MAX));
    spawner.spawn(1, "source", submit_in_order(store, intake.clone(), taken, submitted));
    (Source { intent, budget: Budget::new(CHUNK_BYTES_MAX), intake, in_order }, Answers(answers))
}

impl Source {
    /// Offers the records of a chunk, waiting while the engine has enough of this source's.
    pub async fn send(&self, chunk: Chunk) -> Result<(), Stopped> {
        let permit = Arc::new(self.budget.acquire(chunk.weight()).await);
        let work = Work { chunk, cursor: ChunkCursor::default(), intent: self.intent, permit };
        self.in_order.send(start(&self.intake, work).await?).await
    }

    /// Ends the stream. What was sent is still answered.
    pub fn close(&self) {
        self.in_order.close();
    }
}

async fn start(intake: &Intake, work: Work) -> Result<oneshot::Receiver<Taken>, Stopped> {
    let (answer, taken) = oneshot::channel();
    intake.send((work, answer)).await.map(|()| taken)
}

async fn submit_in_order(
    store: Store,
    intake: Intake,
    chunks: Receiver<oneshot::Receiver<Taken>>,
    answers: Sender<Submitted>,
) -> Result<(), Stopped> {
    let refusals = Budget::new(REFUSED_BYTES_MAX);
    while let Some(mut taken) = chunks.recv().await {
        loop {
            let Taken { batch, rejected, rest } = taken.await?;
            let _permit = refusals.acquire(rejected.len() * REFUSAL_BYTES).await;
            answers
                .send(Submitted { ticket: store.submit(batch).await?, rejected, _permit })
                .await?;
            let Some(rest) = rest else { break };
            taken = start(&intake, rest).await?;
        }
    }
    Ok(())
}

impl Answers {
    /// The next answer, once what it says is durable. `None` follows the last.
    pub async fn next(&self) -> Result<Option<Answer>, Stopped> {
        let Some(submitted) = self.0.recv().await else { return Ok(None) };
        Ok(Some(merge(submitted.ticket.await?, submitted.rejected)))
    }
}

/// Joins what the validator refused and what the store ruled, in the order of the records.
fn merge(Receipt { batch, outcomes, unkept }: Receipt, rejected: Vec<Rejected>) -> Answer {
    let mut answer = Answer { unkept, ..Answer::default() };
    let (mut rejected, mut outcomes) =
        (rejected.into_iter().peekable(), outcomes.into_iter().enumerate());
    for position in 0.. {
        if let Some(Rejected { refused, in_batch }) =
            rejected.next_if(|it| it.refused.position == position)
        {
            answer.counts.count(Outcome::Rejected);
            answer.refused.push(refused);
            in_batch.then(|| outcomes.next());
            continue;
        }
        let Some((ordinal, outcome)) = outcomes.next() else { break };
        answer.counts.count(outcome);
        if outcome == Outcome::Conflict {
            let ((file, line), refusal) =
                (batch.origin(ordinal), Refusal::conflict(&batch.record(ordinal).id()));
            answer.refused.push(Refused { position, file: file.clone(), line, refusal });
        }
    }
    answer
}
