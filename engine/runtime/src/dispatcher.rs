//! A dispatcher: a task queue on each of some executors, with its own share and metrics.

use crate::executor::Task;
use crate::mailbox::Sender;
use crate::{Failure, Stopped, Watch};
use futures_lite::future::{FutureExt, block_on};
use serde::{Deserialize, Serialize};
use std::error::Error;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

/// Starts tasks on its executors. Clones share it.
#[derive(Clone)]
pub struct Dispatcher(Arc<Shared>);

struct Shared {
    name: String,
    cpus: Vec<usize>,
    executors: Vec<Sender<Task>>,
    queue: usize,
    shares: usize,
    watch: Watch,
    tasks: AtomicU64,
    turns: AtomicU64,
    busy_ns: AtomicU64,
}

/// What a [`Dispatcher`] has, and has done.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DispatcherMetrics {
    /// Its name.
    pub name: String,
    /// The CPUs that it runs on.
    pub cpus: Vec<usize>,
    /// Its executors.
    pub workers: usize,
    /// The tasks that it has now.
    pub tasks: u64,
    /// How often they have run.
    pub turns: u64,
    /// For how long in all.
    pub busy_seconds: f64,
}

impl Dispatcher {
    pub(crate) fn new(
        name: &str,
        cpus: Vec<usize>,
        executors: Vec<Sender<Task>>,
        queue: usize,
        shares: usize,
        watch: Watch,
    ) -> Self {
        let (name, [tasks, turns, busy_ns]) = (name.into(), Default::default());
        Self(Arc::new(Shared {
            name,
            cpus,
            executors,
            queue,
            shares,
            watch,
            tasks,
            turns,
            busy_ns,
        }))
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The CPUs that it runs on.
    pub fn cpus(&self) -> &[usize] {
        &self.0.cpus
    }

    /// The number of its executors.
    pub fn executors(&self) -> usize {
        self.0.executors.len()
    }

    /// What it has, and has done.
    pub fn metrics(&self) -> DispatcherMetrics {
        DispatcherMetrics {
            name: self.0.name.clone(),
            cpus: self.0.cpus.clone(),
            workers: self.executors(),
            tasks: self.0.tasks.load(Relaxed),
            turns: self.0.turns.load(Relaxed),
            busy_seconds: self.0.busy_ns.load(Relaxed) as f64 / 1e9,
        }
    }

    /// Runs `task` on the executor with this number, which wraps around. If the task fails or
    /// panics, the whole runtime stops: work that may be restarted belongs under a
    /// [supervisor](crate::supervision). An error that [`Stopped`] caused is no failure.
    pub fn spawn<E: Error + Send + Sync + 'static>(
        &self,
        executor: usize,
        name: &'static str,
        task: impl Future<Output = Result<(), E>> + Send + 'static,
    ) {
        let Shared { executors, queue, shares, tasks, .. } = &*self.0;
        tasks.fetch_add(1, Relaxed);
        let shared = self.0.clone();
        let future = async move {
            let watched = async {
                match AssertUnwindSafe(shared.metered(task)).catch_unwind().await {
                    Ok(Err(error)) if !Stopped::caused(&error) => {
                        shared.watch.fail(Failure::Error(error.into()));
                    }
                    Ok(_) => {}
                    Err(_) => shared.watch.fail(Failure::Panic(name)),
                }
            };
            shared.watch.stopped().or(watched).await;
            shared.tasks.fetch_sub(1, Relaxed);
        };
        let task = Task { queue: *queue, shares: *shares, future: future.boxed() };
        // A runtime that has stopped drops the task, which closes its mailboxes.
        let _ = block_on(executors[executor % executors.len()].send(task));
    }
}

impl Shared {
    async fn metered<T>(&self, task: impl Future<Output = T>) -> T {
        let mut task = pin!(task);
        poll_fn(|context| {
            let (started, poll) = (Instant::now(), task.as_mut().poll(context));
            self.busy_ns.fetch_add(started.elapsed().as_nanos() as u64, Relaxed);
            self.turns.fetch_add(1, Relaxed);
            poll
        })
        .await
    }
}
