//! A number that only rises, and that can be waited for.

use crate::retry_on;
use event_listener::Event;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// A position that one task advances and others watch. Clones share it.
#[derive(Clone, Default)]
pub struct Watermark(Arc<(AtomicU64, Event)>);

impl Watermark {
    /// A watermark that starts at `level`.
    pub fn new(level: u64) -> Self {
        Self(Arc::new((AtomicU64::new(level), Event::new())))
    }

    /// Where it stands.
    pub fn get(&self) -> u64 {
        self.0.0.load(SeqCst)
    }

    /// Raises it to `level`, unless it is already higher.
    pub fn raise(&self, level: u64) {
        self.0.0.fetch_max(level, SeqCst);
        self.0.1.notify(usize::MAX);
    }

    /// Raises it by one, for those who wait for any change.
    pub fn bump(&self) {
        self.0.0.fetch_add(1, SeqCst);
        self.0.1.notify(usize::MAX);
    }

    /// Waits until `attempt` gives something. It is tried again each time this rises.
    pub async fn until<T>(&self, attempt: impl FnMut() -> Option<T>) -> T {
        retry_on(&self.0.1, attempt).await
    }

    /// Waits until it stands at `level` or higher.
    pub async fn reached(&self, level: u64) {
        self.until(|| (self.get() >= level).then_some(())).await;
    }
}
