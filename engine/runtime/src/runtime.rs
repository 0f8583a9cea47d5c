//! The executors, and the watch over the tasks that they cannot do without.

use crate::executor::{Executor, StartError, Task};
use crate::mailbox::Sender;
use crate::{CoreMap, Dispatcher, Timers, Watermark, lock, oneshot};
use futures_lite::future::{FutureExt, block_on};
use std::error::Error;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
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

impl Stopped {
    /// Whether this is among the causes of `error`, which then only follows a neighbour's end.
    pub fn caused(error: &(dyn Error + 'static)) -> bool {
        std::iter::successors(Some(error), |&error| error.source()).any(<dyn Error>::is::<Self>)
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

/// Tells when a [`Runtime`] stops. Clones share it.
#[derive(Clone, Default)]
pub struct Watch {
    /// Raised to 1 to end every task.
    stopping: Watermark,
    first_failure: Arc<Mutex<Option<Failure>>>,
}

impl Watch {
    /// Waits until the runtime stops.
    pub async fn stopped(&self) {
        self.stopping.reached(1).await;
    }

    /// Waits for `future`, or until the runtime stops.
    pub async fn guard<T, E: From<Stopped>>(
        &self,
        future: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let stopped = async {
            self.stopped().await;
            Err(Stopped.into())
        };
        future.or(stopped).await
    }

    pub(crate) fn fail(&self, failure: Failure) {
        lock(&self.first_failure).get_or_insert(failure);
        self.stopping.raise(1);
    }
}

/// A set of pinned executors that stand or fall together.
pub struct Runtime {
    cores: CoreMap,
    /// By the CPU that each is planned for.
    data: Vec<(usize, Sender<Task>)>,
    control: Sender<Task>,
    threads: Vec<JoinHandle<()>>,
    dispatchers: AtomicUsize,
    timers: Timers,
    watch: Watch,
}

impl Runtime {
    /// Starts the threads of `cores`.
    pub fn start(cores: &CoreMap) -> Result<Self, StartError> {
        let (cpus, timers) = (cores.executors(), Timers::default());
        let data = |&cpu: &usize| Executor::start(format!("data-{cpu}"), cores.pin(cpu), None);
        let control =
            Executor::start("control".into(), cores.pin(cores.control), Some(timers.clone()));
        let (mut executors, mut threads) = (Vec::new(), Vec::new());
        for executor in cpus.iter().map(data).chain([control]).collect::<Result<Vec<_>, _>>()? {
            block_on(executor.started)
                .unwrap_or_else(|_| Err(StartError::IoUring("too old".into())))?;
            executors.push(executor.tasks);
            threads.push(executor.thread);
        }
        tracing::debug!(?cores, "executors started");
        Ok(Self {
            cores: cores.clone(),
            control: executors.pop().expect("control comes last"),
            data: cpus.into_iter().zip(executors).collect(),
            threads,
            dispatchers: AtomicUsize::new(0),
            timers,
            watch: Watch::default(),
        })
    }

    /// A new dispatcher on the data executors of `cpus`. When an executor is busy, its dispatchers
    /// get time in proportion to their `shares`, from 1 to 1000.
    pub fn dispatcher(&self, name: &str, cpus: &[usize], shares: usize) -> Dispatcher {
        let executors = self.data.iter().filter(|(cpu, _)| cpus.contains(cpu));
        self.dispatcher_on(name, cpus, executors.map(|(_, tasks)| tasks.clone()).collect(), shares)
    }

    /// A new dispatcher on the control executor. It must run no data work.
    pub fn control_dispatcher(&self, name: &str) -> Dispatcher {
        self.dispatcher_on(name, &[self.cores.control], vec![self.control.clone()], 1000)
    }

    fn dispatcher_on(
        &self,
        name: &str,
        cpus: &[usize],
        executors: Vec<Sender<Task>>,
        shares: usize,
    ) -> Dispatcher {
        assert_eq!(executors.len(), cpus.len(), "each CPU of `{name}` has an executor");
        let queue = self.dispatchers.fetch_add(1, Relaxed);
        Dispatcher::new(name, self.cores.pins(cpus), executors, queue, shares, self.watch.clone())
    }

    /// Its timers.
    pub fn timers(&self) -> &Timers {
        &self.timers
    }

    /// Tells when it stops.
    pub fn watch(&self) -> &Watch {
        &self.watch
    }

    /// Waits for `future` on a thread outside the runtime, or until the runtime stops.
    pub fn block_on<T, E: From<Stopped>>(
        &self,
        future: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        block_on(self.watch.guard(future))
    }

    /// Like [`Runtime::block_on`], for a future that cannot fail, and whose result is of no use.
    pub fn wait_for(&self, future: impl Future) {
        let _ = self.block_on(async { Ok::<_, Stopped>(future.await) });
    }

    /// Ends every task and thread, and returns the first failure, if there was one.
    pub fn stop(mut self) -> Result<(), Failure> {
        self.join();
        lock(&self.watch.first_failure).take().map_or(Ok(()), Err)
    }

    fn join(&mut self) {
        self.watch.stopping.raise(1);
        self.data.iter().map(|(_, tasks)| tasks).chain([&self.control]).for_each(Sender::close);
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.join();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::future::pending;

    #[test]
    fn each_executor_is_pinned_to_its_cpu() {
        let cores = CoreMap::for_host();
        let runtime = Runtime::start(&cores).unwrap();
        let dispatcher = runtime.dispatcher("test", &cores.store, 1000);
        for (executor, &cpu) in cores.store.iter().enumerate() {
            let (answer, allowed) = oneshot::channel();
            dispatcher.spawn(executor, "probe", async {
                answer.send(core_affinity::get_core_ids()).map_err(|_| Stopped)
            });
            assert_eq!(block_on(allowed).unwrap(), Some(vec![core_affinity::CoreId { id: cpu }]));
        }
        runtime.stop().unwrap();
    }

    #[test]
    fn a_panic_stops_every_task_and_is_reported() {
        let cores = CoreMap::for_host();
        let runtime = Runtime::start(&cores).unwrap();
        let dispatcher = runtime.dispatcher("test", &cores.store, 1000);
        dispatcher.spawn(0, "bystander", pending::<Result<(), Stopped>>());
        dispatcher.spawn::<Stopped>(1, "culprit", async { panic!("on purpose") });
        assert_eq!(runtime.block_on(pending::<Result<(), _>>()), Err(Stopped));
        assert!(matches!(runtime.stop(), Err(Failure::Panic("culprit"))));
    }
}
