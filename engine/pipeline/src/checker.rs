//! The contract check alone. It needs no store and no io_uring, so it runs anywhere.

use crate::{Answer, Decoding, Plan, Refused};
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
    /// With the length of the longest line.
    decoding: Option<(Decoding, usize)>,
    budget: Budget,
    sent: Sender<Done>,
    in_order: Receiver<Done>,
}

impl Checker {
    /// Starts a checker, with a thread for each of the store's CPUs.
    pub fn start(plan: &Plan, decoding: Option<Decoding>) -> Result<Arc<Self>, StartError> {
        let (cpus, decoding) =
            (plan.cores.pins(&plan.cores.store), decoding.map(|it| (it, plan.limits.bytes_max)));
        let threads = cpus.len();
        let (sent, in_order) = mailbox::bounded(threads * CHUNKS_PER_THREAD);
        let validators = (0..threads).map(|_| plan.validator(plan.limits));
        let pool = Pool::start("check", &cpus, threads * CHUNKS_PER_THREAD, validators)?;
        Ok(Arc::new(Self {
            pool,
            decoding,
            budget: Budget::new(threads * BYTES_PER_THREAD),
            sent,
            in_order,
        }))
    }

    /// Offers the records of a chunk, waiting while the threads have enough.
    pub async fn send(&self, chunk: Chunk) -> Result<(), Stopped> {
        let permit = self.budget.acquire(chunk.weight()).await;
        self.sent
            .send(
                self.begin(Work(chunk, ChunkCursor::default(), permit), self.decoding.clone())
                    .await,
            )
            .await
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
                done = self.begin(work, None).await;
            }
        }
    }

    async fn begin(&self, mut work: Work, decoding: Option<(Decoding, usize)>) -> Done {
        let job = move |validator: &mut _| {
            if let Some((decoding, bytes_max)) = decoding {
                work.0 = decoding.decode(&work.0, bytes_max);
            }
            (check(validator, &work.0, &mut work.1), work)
        };
        self.pool.submit(job).await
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
        answer.refuse(Refused { position, file, line, refusal });
    }
    answer
}
