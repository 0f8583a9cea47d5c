//! Declared threads for work that blocks, which must never run on an executor.

use crate::mailbox::{self, Sender};
use crate::{StartError, confine, oneshot};
use futures_lite::FutureExt;
use futures_lite::future::block_on;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::thread::JoinHandle;

type Job<S> = Box<dyn FnOnce(&mut S) + Send>;

/// Threads that take jobs in turn. Each has a state `S`, such as a buffer, that its jobs may use.
/// Dropping the pool waits for the jobs that it has taken.
pub struct Pool<S = ()> {
    jobs: Sender<Job<S>>,
    threads: Vec<JoinHandle<()>>,
}

/// The result of a job, to be awaited. If the job panicked, so does the await.
#[must_use = "the job runs anyway, but its result is lost"]
pub struct Pending<T>(oneshot::Receiver<std::thread::Result<T>>);

impl<S: Send + 'static> Pool<S> {
    /// Starts one thread for each of `states`, confined to `cpus`. Up to `queued_max` jobs may wait
    /// for them.
    pub fn start(
        name: &str,
        cpus: &[usize],
        queued_max: usize,
        states: impl IntoIterator<Item = S>,
    ) -> Result<Self, StartError> {
        let (jobs, inbox) = mailbox::bounded::<Job<S>>(queued_max);
        let threads = states.into_iter().enumerate().map(|(number, mut state)| {
            let (inbox, cpus) = (inbox.clone(), cpus.to_vec());
            let thread = std::thread::Builder::new().name(format!("{name}-{number}"));
            thread.stack_size(8 << 20).spawn(move || {
                confine(&cpus).unwrap_or_else(|error| tracing::warn!("{error}"));
                while let Some(job) = block_on(inbox.recv()) {
                    job(&mut state);
                }
            })
        });
        Ok(Self { threads: threads.collect::<Result<_, _>>()?, jobs })
    }

    /// Queues a job, waiting for room, but not for the job.
    pub async fn submit<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut S) -> T + Send + 'static,
    ) -> Pending<T> {
        let (answer, result) = oneshot::channel();
        let job = |state: &mut S| drop(answer.send(catch_unwind(AssertUnwindSafe(|| job(state)))));
        self.jobs.send(Box::new(job)).await.expect("the threads outlive the pool");
        Pending(result)
    }

    /// Runs a job, and waits for its result.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut S) -> T + Send + 'static,
    ) -> T {
        self.submit(job).await.await
    }
}

impl<S> Drop for Pool<S> {
    fn drop(&mut self) {
        self.jobs.close();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl<T> Future for Pending<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        self.0.poll(context).map(|result| {
            result.expect("a queued job always runs").unwrap_or_else(|panic| resume_unwind(panic))
        })
    }
}
