//! A bound on bytes in flight. Whoever cannot get a permit waits, and that is backpressure.

use crate::retry_on;
use event_listener::Event;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

struct Shared {
    bytes_max: usize,
    held: AtomicUsize,
    released: Event,
}

/// A number of bytes that may be held at once. Clones share it.
#[derive(Clone)]
pub struct Budget(Arc<Shared>);

/// Part of a [`Budget`], returned when this is dropped.
#[must_use = "the bytes are returned at once unless the permit is kept"]
pub struct Permit {
    budget: Budget,
    bytes: AtomicUsize,
}

impl Budget {
    /// A budget of `bytes_max`.
    pub fn new(bytes_max: usize) -> Self {
        Self(Arc::new(Shared { bytes_max, held: AtomicUsize::new(0), released: Event::new() }))
    }

    /// Takes `bytes`, unless the budget is spent. The last permit may overdraw it, so that a large
    /// request neither starves nor waits for ever.
    pub fn try_acquire(&self, bytes: usize) -> Option<Permit> {
        let take = |held| (held < self.0.bytes_max).then_some(held + bytes);
        self.0.held.fetch_update(SeqCst, SeqCst, take).ok()?;
        Some(Permit { budget: self.clone(), bytes: bytes.into() })
    }

    /// How much is held now.
    pub fn held(&self) -> usize {
        self.0.held.load(SeqCst)
    }

    /// Takes `bytes`, waiting while the budget is spent.
    pub async fn acquire(&self, bytes: usize) -> Permit {
        retry_on(&self.0.released, || self.try_acquire(bytes)).await
    }
}

impl Permit {
    /// Takes more, without waiting, for memory that turned out to be needed. Later requests wait
    /// for it.
    pub fn grow(&self, bytes: usize) {
        self.bytes.fetch_add(bytes, SeqCst);
        self.budget.0.held.fetch_add(bytes, SeqCst);
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.budget.0.held.fetch_sub(*self.bytes.get_mut(), SeqCst);
        self.budget.0.released.notify(usize::MAX);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_lite::future::{block_on, poll_once};

    #[test]
    fn a_spent_budget_waits_for_a_release() {
        let budget = Budget::new(10);
        let overdrawn = budget.try_acquire(5).unwrap();
        overdrawn.grow(20);
        let mut waiting = Box::pin(budget.acquire(1));
        assert!(block_on(poll_once(&mut waiting)).is_none());
        drop(overdrawn);
        assert!(block_on(poll_once(&mut waiting)).is_some());
    }
}
