//! A reactor: the one thread that owns a route's sockets. It runs futures, and when none can go on,
//! sleeps in `zmq_poll` until a socket, a timer or another thread wakes it.
//!
//! libzmq's descriptors are edge-triggered, and any call on a socket may use up an edge. Only
//! `zmq_poll` knows that, which is why this is not a general runtime.

use futures_lite::future::{BoxedLocal, FutureExt};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustix::event::{EventfdFlags, eventfd};
use starplane_runtime::{Stopped, Timers, Watermark};
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::os::fd::{AsRawFd, OwnedFd};
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

/// Tasks that keep waking each other get this many turns between looks at the sockets.
const TURNS_MAX: usize = 16;

/// What ends a reactor's life.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// A socket cannot be set up. The message says what to do.
    #[error("{0}")]
    Setup(String),
    /// libzmq failed.
    #[error("libzmq failed: {0}")]
    Zeromq(#[from] zmq::Error),
    /// The system failed.
    #[error(transparent)]
    System(#[from] std::io::Error),
    /// The log cannot be read.
    #[error(transparent)]
    Store(#[from] starplane_store::Error),
    /// The engine has stopped.
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

pub(crate) type Served<T = ()> = Result<T, Failure>;

/// Wakes the reactor from any thread. That takes a system call only if it is asleep.
struct Bell {
    state: AtomicU8,
    event: OwnedFd,
}

const AWAKE: u8 = 0;
const RUNG: u8 = 1;
const ASLEEP: u8 = 2;

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        if self.state.swap(RUNG, SeqCst) == ASLEEP {
            let _ = rustix::io::write(&self.event, &1u64.to_ne_bytes());
        }
    }
}

/// A socket whose calls wait without blocking the thread.
pub(crate) struct Watched {
    pub raw: zmq::Socket,
    /// Who waits, and for what.
    wanted: Cell<zmq::PollEvents>,
    wakers: RefCell<Vec<Waker>>,
}

impl Watched {
    /// Waits until the socket may be able to do one of `events`.
    pub async fn ready(&self, events: zmq::PollEvents) {
        let mut has_waited = false;
        poll_fn(|context| {
            if std::mem::replace(&mut has_waited, true) {
                return Poll::Ready(());
            }
            self.wanted.set(self.wanted.get() | events);
            let mut wakers = self.wakers.borrow_mut();
            if !wakers.iter().any(|waker| waker.will_wake(context.waker())) {
                wakers.push(context.waker().clone());
            }
            Poll::Pending
        })
        .await;
    }

    /// The next frame, if one is there.
    pub fn try_frame(&self) -> Served<Option<zmq::Message>> {
        Ok(attempt(|| self.raw.recv_msg(zmq::DONTWAIT))?)
    }

    /// The next message, from a socket that only libzmq itself sends to.
    pub async fn message(&self) -> Served<Vec<Vec<u8>>> {
        loop {
            match attempt(|| self.raw.recv_multipart(zmq::DONTWAIT))? {
                Some(frames) => return Ok(frames),
                None => self.ready(zmq::POLLIN).await,
            }
        }
    }
}

/// Makes a call that does not wait, again if a signal interrupts it. Gives nothing if it would have
/// had to wait.
pub(crate) fn attempt<T>(mut call: impl FnMut() -> zmq::Result<T>) -> zmq::Result<Option<T>> {
    loop {
        match call() {
            Err(zmq::Error::EINTR) => {}
            Err(zmq::Error::EAGAIN) => return Ok(None),
            result => return result.map(Some),
        }
    }
}

#[derive(Default)]
pub(crate) struct Reactor {
    pub timers: Timers,
    sockets: RefCell<Vec<Weak<Watched>>>,
    spawned: RefCell<Vec<BoxedLocal<Served>>>,
    /// How many errands have begun, and how many have ended.
    errands: Cell<u64>,
    errands_done: Watermark,
}

impl Reactor {
    pub fn watch(&self, raw: zmq::Socket) -> Rc<Watched> {
        let (wanted, wakers) = (Cell::new(zmq::PollEvents::empty()), RefCell::default());
        let watched = Rc::new(Watched { raw, wanted, wakers });
        self.sockets.borrow_mut().push(Rc::downgrade(&watched));
        watched
    }

    /// Runs a task for as long as the reactor does. Its failure is the reactor's.
    pub fn spawn(&self, task: impl Future<Output = Served> + 'static) {
        self.spawned.borrow_mut().push(task.boxed_local());
    }

    /// Like [`Reactor::spawn`], for a task that should be done before the reactor stops.
    pub fn errand(&self, task: impl Future<Output = Served> + 'static) {
        let done = self.errands_done.clone();
        self.errands.set(self.errands.get() + 1);
        self.spawn(async move { task.await.map(|()| done.bump()) });
    }

    /// Waits until every errand has ended.
    pub async fn errands_ended(&self) {
        let done = &self.errands_done;
        done.until(|| (done.get() == self.errands.get()).then_some(())).await;
    }

    /// Runs `main` to its end, and the spawned tasks beside it.
    pub fn run(&self, main: impl Future<Output = Served>) -> Served {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let bell =
            Arc::new(Bell { state: AWAKE.into(), event: event.map_err(std::io::Error::from)? });
        let (waker, mut main) = (Waker::from(bell.clone()), pin!(main));
        let (mut context, mut tasks) = (Context::from_waker(&waker), FuturesUnordered::new());
        let result = 'run: loop {
            for _ in 0..TURNS_MAX {
                bell.state.store(AWAKE, SeqCst);
                if let Poll::Ready(result) = main.as_mut().poll(&mut context) {
                    break 'run result;
                }
                tasks.extend(self.spawned.take());
                while let Poll::Ready(Some(ended)) = tasks.poll_next_unpin(&mut context) {
                    if let Err(failure) = ended {
                        break 'run Err(failure);
                    }
                }
                if !self.spawned.borrow().is_empty() {
                    waker.wake_by_ref();
                } else if bell.state.load(SeqCst) == AWAKE {
                    break;
                }
            }
            if let Err(failure) = self.sleep(&bell) {
                break Err(failure);
            }
        };
        // Tasks hold the reactor, so they must not outlast this.
        drop(self.spawned.take());
        result
    }

    /// Waits for the sockets that tasks wait for. If the bell has rung, it only looks at them.
    fn sleep(&self, bell: &Bell) -> Served {
        let timeout = self.timers.fire().map_or(-1, |wait| wait.as_micros().div_ceil(1000) as i64);
        let mut sockets: Vec<_> = self.sockets.borrow().iter().filter_map(Weak::upgrade).collect();
        sockets.retain(|socket| !socket.wanted.get().is_empty());
        let mut items: Vec<_> =
            sockets.iter().map(|it| it.raw.as_poll_item(it.wanted.get())).collect();
        items.push(zmq::PollItem::from_fd(bell.event.as_raw_fd(), zmq::POLLIN));
        let may_sleep = bell.state.compare_exchange(AWAKE, ASLEEP, SeqCst, SeqCst).is_ok();
        match zmq::poll(&mut items, if may_sleep { timeout } else { 0 }) {
            Ok(_) | Err(zmq::Error::EINTR) => bell.state.store(AWAKE, SeqCst),
            Err(error) => return Err(error.into()),
        }
        if items[sockets.len()].is_readable() {
            let _ = rustix::io::read(&bell.event, &mut [0; 8]);
        }
        for (socket, _) in sockets.iter().zip(&items).filter(|it| !it.1.get_revents().is_empty()) {
            socket.wanted.set(zmq::PollEvents::empty());
            socket.wakers.take().into_iter().for_each(Waker::wake);
        }
        self.timers.fire();
        Ok(())
    }
}
