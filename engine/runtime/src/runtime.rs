//! The executors, and the control thread that watches their tasks.

use crate::executor::{Executor, Lane, StartError, Task};
use crate::mailbox::{self, Sender};
use crate::{CoreMap, Watermark, oneshot};
use futures_lite::future::{FutureExt, block_on};
use std::error::Error;
use std::panic::AssertUnwindSafe;
use std::thread::JoinHandle;

/// The other side has stopped. If a failure stopped it, [`Runtime::stop`] says which.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the engine has stopped")]
pub struct Stopped;

impl From<oneshot::Canceled> for Stopped {
    fn from(_: oneshot::Canceled) -> Self {
        Self
    }
}

/// The first thing that went wrong in a runtime.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// A task returned an error.
    #[error(transparent)]
    Error(Box<dyn Error + Send + Sync>),
    /// A task panicked.
    #[error("the task `{0}` crashed; this is a bug in starplane")]
    Panic(&'static str),
}

/// Starts tasks on a [`Runtime`].
#[derive(Clone)]
pub struct Spawner {
    executors: Vec<Sender<Task>>,
    failures: Sender<Failure>,
    /// Raised to 1 to end every task.
    stopping: Watermark,
}

/// A set of pinned executors that stand or fall together.
pub struct Runtime {
    spawner: Spawner,
    control: Sender<Task>,
    threads: Vec<JoinHandle<()>>,
    first_failure: oneshot::Receiver<Failure>,
}

impl Runtime {
    /// Starts the threads of `cores`.
    pub fn start(cores: &CoreMap) -> Result<Self, StartError> {
        let data = cores.data.iter().map(|&cpu| Executor::start(format!("data-{cpu}"), cpu));
        let starting = data.chain([Executor::start("control".into(), cores.control)]);
        let (mut executors, mut threads) = (Vec::new(), Vec::new());
        for executor in starting.collect::<Result<Vec<_>, _>>()? {
            block_on(executor.started)
                .unwrap_or_else(|_| Err(StartError::IoUring("too old".into())))?;
            executors.push(executor.tasks);
            threads.push(executor.thread);
        }
        let control = executors.pop().expect("control was started last");
        let ((failures, reports), (report, first_failure)) =
            (mailbox::bounded(1), oneshot::channel());
        let spawner = Spawner { executors, failures, stopping: Watermark::default() };
        let stopping = spawner.stopping.clone();
        let watch = async move {
            if let Some(failure) = reports.recv().await {
                let _ = report.send(failure);
                stopping.raise(1);
            }
        };
        block_on(control.send((Lane::Owned, watch.boxed()))).expect("control is running");
        tracing::debug!(?cores, "executors started");
        Ok(Self { spawner, control, threads, first_failure })
    }

    /// The means to start tasks here.
    pub fn spawner(&self) -> &Spawner {
        &self.spawner
    }

    /// Ends every task and thread, and returns the first failure, if there was one.
    pub fn stop(mut self) -> Result<(), Failure> {
        self.join();
        self.first_failure.try_recv().ok().flatten().map_or(Ok(()), Err)
    }

    fn join(&mut self) {
        self.spawner.stopping.raise(1);
        self.spawner.executors.iter().for_each(Sender::close);
        // Control goes last, so that it hears of a failure in a task's last moments.
        let control = self.threads.pop();
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
        self.spawner.failures.close();
        self.control.close();
        drop(control.map(JoinHandle::join));
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.join();
    }
}

impl Spawner {
    /// The number of data executors.
    pub fn executors(&self) -> usize {
        self.executors.len()
    }

    /// Runs `task` on the executor with this number, which wraps around. If the task fails or
    /// panics, the whole runtime stops. Ending with [`Stopped`] in its chain of causes is no
    /// failure: it is only following a neighbour.
    pub fn spawn<E: Error + Send + Sync + 'static>(
        &self,
        executor: usize,
        name: &'static str,
        task: impl Future<Output = Result<(), E>> + Send + 'static,
    ) {
        self.spawn_in(Lane::Owned, executor, name, task);
    }

    /// Like [`Spawner::spawn`], in any lane.
    pub fn spawn_in<E: Error + Send + Sync + 'static>(
        &self,
        lane: Lane,
        executor: usize,
        name: &'static str,
        task: impl Future<Output = Result<(), E>> + Send + 'static,
    ) {
        let (failures, stopping) = (self.failures.clone(), self.stopping.clone());
        let watched = async move {
            let failure = match AssertUnwindSafe(task).catch_unwind().await {
                Ok(Err(error)) if !is_stopped(&error) => Failure::Error(error.into()),
                Ok(_) => return,
                Err(_) => Failure::Panic(name),
            };
            tracing::debug!(task = name, %failure, "task failed");
            // A full mailbox already holds an earlier failure.
            let _ = failures.try_send(failure);
        };
        let task = watched.or(async move { stopping.reached(1).await });
        // A runtime that has stopped drops the task, which closes its mailboxes.
        let _ = block_on(self.executors[executor % self.executors()].send((lane, task.boxed())));
    }

    /// Waits for `future` on a thread outside the runtime, or until the runtime stops.
    pub fn block_on<T>(
        &self,
        future: impl Future<Output = Result<T, Stopped>>,
    ) -> Result<T, Stopped> {
        block_on(future.or(async {
            self.stopping.reached(1).await;
            Err(Stopped)
        }))
    }
}

fn is_stopped(error: &(dyn Error + 'static)) -> bool {
    std::iter::successors(Some(error), |&error| error.source()).any(<dyn Error>::is::<Stopped>)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::future::pending;

    #[test]
    fn each_executor_is_pinned_to_its_cpu() {
        let cores = CoreMap::for_host(None);
        let runtime = Runtime::start(&cores).unwrap();
        for (executor, &cpu) in cores.data.iter().enumerate() {
            let (answer, allowed) = oneshot::channel();
            runtime.spawner().spawn(executor, "probe", async {
                answer.send(core_affinity::get_core_ids()).map_err(|_| Stopped)
            });
            assert_eq!(block_on(allowed).unwrap(), Some(vec![core_affinity::CoreId { id: cpu }]));
        }
        runtime.stop().unwrap();
    }

    #[test]
    fn a_panic_stops_every_task_and_is_reported() {
        let runtime = Runtime::start(&CoreMap::for_host(None)).unwrap();
        runtime.spawner().spawn(0, "bystander", pending::<Result<(), Stopped>>());
        runtime.spawner().spawn::<Stopped>(1, "culprit", async { panic!("on purpose") });
        assert_eq!(runtime.spawner().block_on(pending::<Result<(), _>>()), Err(Stopped));
        assert!(matches!(runtime.stop(), Err(Failure::Panic("culprit"))));
    }
}
