//! Threads, and the bounded ways in which work moves between them. This crate knows nothing of
//! documents, and is the only one that names glommio.
//!
//! - A [`Runtime`] has one pinned executor for each data core of a [`CoreMap`], and a control
//!   thread that stops them all when a task fails.
//! - A [`Pool`] is a set of declared threads for work that blocks.
//! - A [`mailbox`] is bounded in count, and a [`Budget`] bounds the bytes behind its messages.
//! - A [`Slot`] ties a key to a shard, under any number of cores.
//!
//! Nothing here polls or ticks: a thread with no work is parked.

mod budget;
mod clock;
mod cores;
mod executor;
pub mod mailbox;
mod pool;
mod runtime;
mod slot;
mod watermark;

pub use budget::{Budget, Permit};
pub use clock::{Clock, SystemClock};
pub use cores::CoreMap;
pub use executor::{Lane, StartError, yield_now};
pub use futures_channel::oneshot;
pub use pool::{Pending, Pool};
pub use runtime::{Failure, Runtime, Spawner, Stopped};
pub use slot::Slot;
pub use watermark::Watermark;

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
