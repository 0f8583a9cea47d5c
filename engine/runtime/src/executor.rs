//! One glommio executor on one pinned thread.

use crate::mailbox::{self, Receiver, Sender};
use crate::{Timers, Watermark, oneshot};
use futures_lite::FutureExt;
use glommio::{Latency, LocalExecutor, LocalExecutorBuilder, Placement, Shares};
use rustix::process::{Resource, getrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};
use std::collections::HashMap;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::Duration;

/// glommio refuses to start with less.
const LOCKED_MEMORY_MIN: u64 = 512 << 10;

/// A future, and the task queue that it runs in.
pub(crate) struct Task {
    /// The number of its dispatcher. Each has a queue on every executor that it uses.
    pub queue: usize,
    pub shares: usize,
    pub future: Pin<Box<dyn Future<Output = ()> + Send>>,
}

/// Why an executor could not start. Each message names the fix.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// `RLIMIT_MEMLOCK` is too low.
    #[error(
        "io_uring needs 512 KiB of locked memory, and the limit here is {0} KiB; raise it with \
         `ulimit -l 8192`, `LimitMEMLOCK=8M` in a systemd unit, or `--ulimit memlock=8388608` for a \
         container"
    )]
    LockedMemory(u64),
    /// The kernel or a sandbox refused io_uring.
    #[error(
        "io_uring is not available ({0}); it needs Linux 5.8 or later, `sysctl \
         kernel.io_uring_disabled=0`, and in a container a seccomp profile that allows \
         io_uring_setup, io_uring_enter and io_uring_register"
    )]
    IoUring(String),
    /// The CPU is not ours to use.
    #[error("cannot pin a thread to CPU {0}; check this process's CPU set with `taskset -cp`")]
    Pin(usize),
    /// The system has no thread to give.
    #[error("cannot start a thread ({0}); raise the process limit (`ulimit -u`, `TasksMax=`)")]
    Thread(#[from] std::io::Error),
}

pub(crate) struct Executor {
    pub tasks: Sender<Task>,
    pub thread: JoinHandle<()>,
    pub started: oneshot::Receiver<Result<(), StartError>>,
}

impl Executor {
    /// Starts a thread that runs every task it is sent, and ends when its mailbox is closed and
    /// those tasks have ended. It also drives `timers`, if it is given them.
    pub fn start(name: String, cpu: usize, timers: Option<Timers>) -> Result<Self, StartError> {
        let ((tasks, inbox), (report, started)) = (mailbox::bounded(256), oneshot::channel());
        let run = move || match build(cpu) {
            Err(error) => drop(report.send(Err(error))),
            Ok(executor) => {
                let _ = report.send(Ok(()));
                match timers {
                    Some(timers) => executor.run(serve(inbox).or(timers.drive())),
                    None => executor.run(serve(inbox)),
                }
            }
        };
        let thread = std::thread::Builder::new().name(name).stack_size(8 << 20).spawn(run)?;
        Ok(Self { tasks, thread, started })
    }
}

/// A cancelled glommio task leaks, so every task runs to its own end.
async fn serve(inbox: Receiver<Task>) {
    let (mut queues, mut spawned, ended) = (HashMap::new(), 0, Watermark::default());
    while let Some(Task { queue, shares, future }) = inbox.recv().await {
        let queue = *queues.entry(queue).or_insert_with(|| {
            // In a latency queue, a wake-up from another thread interrupts a busy executor.
            let latency = Latency::Matters(Duration::from_millis(100));
            glommio::executor().create_task_queue(Shares::Static(shares), latency, "dispatcher")
        });
        let ended = ended.clone();
        let task = async move {
            future.await;
            ended.raise(ended.get() + 1);
        };
        glommio::spawn_local_into(task, queue).expect("the queue exists").detach();
        spawned += 1;
    }
    ended.reached(spawned).await;
}

/// Lets this thread, and those that it starts, run on `cpus` alone.
pub fn confine(cpus: &[usize]) -> Result<(), StartError> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    sched_setaffinity(None, &set).map_err(|_| StartError::Pin(cpus[0]))
}

fn build(cpu: usize) -> Result<LocalExecutor, StartError> {
    if let Some(limit) = getrlimit(Resource::Memlock).current.filter(|&it| it < LOCKED_MEMORY_MIN) {
        return Err(StartError::LockedMemory(limit >> 10));
    }
    if !core_affinity::set_for_current(core_affinity::CoreId { id: cpu }) {
        return Err(StartError::Pin(cpu));
    }
    // glommio panics when its probe of io_uring fails, so ask the kernel first.
    io_uring::IoUring::new(1).map_err(|error| StartError::IoUring(error.to_string()))?;
    let builder = LocalExecutorBuilder::new(Placement::Unbound).io_memory(0);
    builder.make().map_err(|error| StartError::IoUring(error.to_string()))
}

/// Lets the other tasks of this executor run. A task that always has work calls it between batches.
pub async fn yield_now() {
    // glommio's own future cannot move between threads, and one poll of it gives up the queue's
    // turn.
    let mut has_yielded = false;
    std::future::poll_fn(|context| match std::mem::replace(&mut has_yielded, true) {
        true => Poll::Ready(()),
        false => pin!(glommio::executor().yield_task_queue_now()).poll(context),
    })
    .await;
}
