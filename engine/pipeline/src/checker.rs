//! The contract check alone. It needs no store and no io_uring, so it runs anywhere.

use crate::decoding::{Listening, Records, Sense};
use crate::{Answer, Decoding, Plan, Refused, Terms};
use futures_lite::future::block_on;
use starplane_codec::{Checked, Chunk, Validator};
use starplane_runtime::mailbox::{self, Receiver, Sender};
use starplane_runtime::{Budget, Pending, Permit, Pool, StartError, Stopped, lock};
use std::sync::{Arc, Mutex};

/// How much may wait for each thread.
const CHUNKS_PER_THREAD: usize = 8;
const BYTES_PER_THREAD: usize = 4 << 20;

/// A chunk and how far it has been checked.
struct Work(Records, #[expect(dead_code, reason = "held, not read")] Permit);

type Done = Pending<(Answer, Work)>;

/// Checks chunks in parallel, and answers for them in order. One thread sends while another takes
/// the answers.
pub struct Checker {
    pool: Pool<Validator>,
    decoding: Option<Decoding>,
    listening: Option<Mutex<Listening>>,
    bytes_max: usize,
    budget: Budget,
    sent: Sender<Done>,
    in_order: Receiver<Done>,
}

impl Checker {
    /// Starts a checker, with a thread for each of the store's CPUs.
    pub fn start(plan: &Plan, decoding: Option<Decoding>) -> Result<Arc<Self>, StartError> {
        let (cpus, bytes_max) = (plan.cores.pins(&plan.cores.store), plan.limits.bytes_max);
        let threads = cpus.len();
        let (sent, in_order) = mailbox::bounded(threads * CHUNKS_PER_THREAD);
        let validators = (0..threads).map(|_| plan.validator(plan.limits));
        let pool = Pool::start("check", &cpus, threads * CHUNKS_PER_THREAD, validators)?;
        Ok(Arc::new(Self {
            pool,
            listening: Listening::new(&Terms { decoding: decoding.clone(), ..Terms::default() })
                .map(Mutex::new),
            decoding,
            bytes_max,
            budget: Budget::new(threads * BYTES_PER_THREAD),
            sent,
            in_order,
        }))
    }

    /// Offers the records of a chunk, blocking while the threads have enough.
    pub fn send(&self, chunk: Chunk) -> Result<(), Stopped> {
        let Some(mut listening) = self.listening.as_ref().map(lock) else {
            return self.offer(chunk.weight(), Records::new(chunk, self.decoding.as_ref()));
        };
        block_on(listening.hear(chunk, 0, None));
        let records = listening.take();
        self.offer(records.chunk.weight(), records)
    }

    fn offer(&self, weight: usize, records: Records) -> Result<(), Stopped> {
        block_on(async {
            let permit = self.budget.acquire(weight).await;
            self.sent.send(self.begin(Work(records, permit)).await).await
        })
    }

    /// Ends the stream. What was sent is still answered.
    pub fn close(&self) {
        if let Some(mut listening) = self.listening.as_ref().map(lock) {
            listening.end();
            let _ = self.offer(0, listening.take());
        }
        self.sent.close();
    }

    /// Passes every answer to `take`, until the stream has ended.
    pub async fn answer(&self, mut take: impl FnMut(Answer)) {
        while let Some(mut done) = self.in_order.recv().await {
            loop {
                let (answer, work) = done.await;
                take(answer);
                if work.0.is_done() {
                    break;
                }
                done = self.begin(work).await;
            }
        }
    }

    async fn begin(&self, mut work: Work) -> Done {
        let bytes_max = self.bytes_max;
        let job = move |validator: &mut _| {
            work.0.refill(bytes_max);
            (check(validator, &mut work.0), work)
        };
        self.pool.submit(job).await
    }
}

fn check(validator: &mut Validator, records: &mut Records) -> Answer {
    let Records { chunk, cursor, senses, readout, .. } = records;
    let mut answer = Answer { readout: std::mem::take(readout), ..Answer::default() };
    while answer.refused.len() < Answer::REFUSED_MAX
        && let Some(Checked { file, line, sent, verdict, .. }) = validator.check_next(chunk, cursor)
    {
        let Err(refusal) = verdict else {
            answer.counts.accepted += match Sense::of(senses, sent) {
                Some(Sense::Message(records)) => records,
                _ => 1,
            };
            continue;
        };
        let (position, file) = (answer.counts.read() as usize, chunk.files[file as usize].clone());
        answer.refuse(Refused { position, file, line, refusal });
    }
    answer
}
