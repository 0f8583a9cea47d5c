//! Threads, and the bounded ways in which work moves between them. This crate knows nothing of
//! documents, and is the only one that names glommio.
//!
//! - A [`Runtime`] has one pinned executor for each data core of a [`CoreMap`], and one for
//!   control. A [`Dispatcher`] is a fair share of some of them.
//! - A [`Pool`] is a set of declared threads for work that blocks.
//! - A [`mailbox`] is bounded in count, and a [`Budget`] bounds the bytes behind its messages.
//! - A [`Slot`] ties a key to a shard, under any number of cores, and a [`Router`] sends it there.
//! - [`supervision`] starts, watches, restarts and stops components, and hands out their handles.
//!
//! Nothing here polls or ticks: a thread with no work is parked.

mod budget;
mod bus;
mod clock;
mod cores;
mod dispatcher;
mod executor;
mod latency;
pub mod mailbox;
mod overload;
mod pool;
mod router;
mod runtime;
mod slice;
mod slot;
pub mod supervision;
mod timers;
mod watermark;

pub use budget::{Budget, Permit};
pub use bus::{Bus, BusMetrics};
pub use clock::{Clock, SystemClock};
pub use cores::{
    CoreError, CoreMap, Cpu, CpuList, DomainWish, Host, Layout, Problem, Role, Wishes,
};
pub use dispatcher::{Dispatcher, DispatcherMetrics};
pub use executor::{StartError, confine, yield_now};
pub use futures_channel::oneshot;
pub use latency::{Latency, LatencySummary};
pub use overload::{Overload, OverloadPolicy};
pub use pool::{Pending, Pool};
pub use router::{Batcher, Router, Undelivered};
pub use runtime::{Failure, Runtime, Stopped, Watch};
pub use slice::Slice;
pub use slot::Slot;
pub use timers::Timers;
pub use watermark::Watermark;

/// Locks a mutex under which nothing panics.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().expect("nothing panics under this lock")
}

/// Waits until `attempt` gives something. It is tried again each time `event` is notified.
async fn retry_on<T>(event: &event_listener::Event, mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        let listener = event.listen();
        // A notification from before the listener existed would otherwise be missed.
        if let Some(value) = attempt() {
            return value;
        }
        listener.await;
    }
}
