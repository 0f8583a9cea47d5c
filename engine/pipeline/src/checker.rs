//! The contract check alone. It needs no store and no io_uring, so it runs anywhere.

use crate::{Answer, Plan, Refused};
use starplane_codec::{Checked, Chunk, ChunkCursor, Validator};
use starplane_runtime::mailbox::{self, Receiver, Sender};
use starplane_runtime::{Budget, Pending, Permit, Pool, StartError, Stopped};
use std::sync::Arc;

/// How much may wait for each thread.
const CHUNKS_PER_THREAD: usize = 8;
const BYTES_PER_THREAD: usize = 4 << 20;

/// A chunk and how far it has been checked.
struct Work(Chunk, ChunkCursor, #[expect(dead_code, reason = "held, not read")] Permit);

type Done = Pending<(Answer, Work)>;

/// Checks chunks in parallel, and answers for them in order. One thread sends while another takes
/// the answers.
pub struct Checker {
    pool: Pool<Validator>,
    budget: Budget,
    sent: Sender<Done>,
    in_order: Receiver<Done>,
}

impl Checker {
    /// Starts a checker with this many threads.
    pub fn start(plan: &Plan, threads: usize) -> Result<Arc<Self>, StartError> {
        let (sent, in_order) = mailbox::bounded(threads * CHUNKS_PER_THREAD);
        let validators = (0..threads).map(|_| plan.validator(plan.limits()));
        let pool = Pool::start("check", threads * CHUNKS_PER_THREAD, validators)?;
        Ok(Arc::new(Self { pool, budget: Budget::new(threads * BYTES_PER_THREAD), sent, in_order }))
    }

    /// Offers the records of a chunk, waiting while the threads have enough.
    pub async fn send(&self, chunk: Chunk) -> Result<(), Stopped> {
        let permit = self.budget.acquire(chunk.weight()).await;
        self.sent.send(self.begin(Work(chunk, ChunkCursor::default(), permit)).await).await
    }

    /// Ends the stream. What was sent is still answered.
    pub fn close(&self) {
        self.sent.close();
    }

    /// Passes every answer to `take`, until the stream has ended.
    pub async fn answer(&self, mut take: impl FnMut(Answer)) {
        while let Some(mut done) = self.in_order.recv().await {
            loop {
                let (answer, work) = done.await;
                take(answer);
                if work.1.is_done(&work.0) {
                    break;
                }
                done = self.begin(work).await;
            }
        }
    }

    async fn begin(&self, mut work: Work) -> Done {
        self.pool.submit(move |validator| (check(validator, &work.0, &mut work.1), work)).await
    }
}

fn check(validator: &mut Validator, chunk: &Chunk, cursor: &mut ChunkCursor) -> Answer {
    let mut answer = Answer::default();
    while answer.refused.len() < Answer::REFUSED_MAX
        && let Some(Checked { file, line, verdict, .. }) = validator.check_next(chunk, cursor)
    {
        let Err(refusal) = verdict else {
            answer.counts.accepted += 1;
            continue;
        };
        let (position, file) = (answer.counts.read() as usize, chunk.files[file as usize].clone());
        answer.refused.push(Refused { position, file, line, refusal });
        answer.counts.rejected += 1;
    }
    answer
}
