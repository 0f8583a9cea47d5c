//! A scoped event bus. It keeps nothing: a subscriber sees what is published while it listens.

use crate::lock;
use crate::mailbox::{self, Receiver, Refused, Sender};
use serde::{Deserialize, Serialize};
use std::sync::{Arc, Mutex};

/// Events of one scope, which also reach the scope around it. Clones share it.
pub struct Bus<E> {
    scope: Arc<Mutex<Scope<E>>>,
    outer: Option<Box<Self>>,
}

struct Scope<E> {
    subscribers: Vec<Sender<E>>,
    published: u64,
    failed_deliveries: u64,
}

/// What a [`Bus`] has, and has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BusMetrics {
    /// Those who are listening.
    pub subscribers: usize,
    /// Events so far.
    pub published: u64,
    /// How often a subscriber's mailbox was full.
    pub failed_deliveries: u64,
}

impl<E: Clone> Bus<E> {
    /// A bus for a scope within this one.
    pub fn inner(&self) -> Self {
        Self { outer: Some(Box::new(self.clone())), ..Self::default() }
    }

    /// A mailbox that gets each event for which it has room. Dropping it unsubscribes.
    pub fn subscribe(&self, capacity: usize) -> Receiver<E> {
        let (sender, receiver) = mailbox::bounded(capacity);
        let mut scope = lock(&self.scope);
        scope.subscribers.retain(|subscriber| !subscriber.is_closed());
        scope.subscribers.push(sender);
        receiver
    }

    /// Sends an event to every subscriber, and waits for none.
    pub fn publish(&self, event: &E) {
        for bus in std::iter::successors(Some(self), |bus| bus.outer.as_deref()) {
            let Scope { subscribers, published, failed_deliveries } = &mut *lock(&bus.scope);
            *published += 1;
            subscribers.retain(|subscriber| {
                let result = subscriber.try_send(event.clone());
                *failed_deliveries += u64::from(matches!(result, Err(Refused::Full(_))));
                !matches!(result, Err(Refused::Closed(_)))
            });
        }
    }

    /// Ends the subscriptions of this scope, as when its owner stops.
    pub fn close(&self) {
        lock(&self.scope).subscribers.clear();
    }

    /// What it has, and has done.
    pub fn metrics(&self) -> BusMetrics {
        let Scope { ref subscribers, published, failed_deliveries } = *lock(&self.scope);
        let subscribers = subscribers.iter().filter(|subscriber| !subscriber.is_closed()).count();
        BusMetrics { subscribers, published, failed_deliveries }
    }
}

impl<E> Default for Bus<E> {
    fn default() -> Self {
        let scope = Scope { subscribers: Vec::new(), published: 0, failed_deliveries: 0 };
        Self { scope: Arc::new(Mutex::new(scope)), outer: None }
    }
}

impl<E> Clone for Bus<E> {
    fn clone(&self) -> Self {
        Self { scope: self.scope.clone(), outer: self.outer.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_lite::future::block_on;

    #[test]
    fn events_go_outwards_and_a_full_or_dead_subscriber_harms_nobody() {
        let node = Bus::default();
        let (left, right) = (node.inner(), node.inner());
        let (all, slow, other) = (node.subscribe(8), left.subscribe(1), right.subscribe(8));
        drop(left.subscribe(8));
        (1..=2).for_each(|event| left.publish(&event));
        assert_eq!(
            left.metrics(),
            BusMetrics { subscribers: 1, published: 2, failed_deliveries: 1 }
        );
        assert_eq!((all.try_recv(), all.try_recv(), other.try_recv()), (Some(1), Some(2), None));
        left.close();
        assert_eq!((block_on(slow.recv()), block_on(slow.recv())), (Some(1), None));
    }
}
