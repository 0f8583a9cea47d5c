//! A bounded queue between threads, whose ends sleep when they cannot go on.
//!
//! It closes when all its senders or all its receivers are gone, so the end of one task is seen by
//! its neighbours. Messages that were sent before a sender closed it are still delivered.

use crate::{Stopped, retry_on};
use crossbeam_queue::ArrayQueue;
use event_listener::{Event, IntoNotification};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst, fence};

struct Shared<T> {
    queue: ArrayQueue<T>,
    closed: AtomicBool,
    /// Nobody will receive again.
    abandoned: AtomicBool,
    has_mail: Event,
    has_room: Event,
}

impl<T> Shared<T> {
    fn close(&self) {
        self.closed.store(true, SeqCst);
        self.has_mail.notify(usize::MAX);
        self.has_room.notify(usize::MAX);
    }

    /// Drops undeliverable messages, so that whatever they hold is released.
    fn discard_if_abandoned(&self) {
        fence(SeqCst);
        if self.abandoned.load(SeqCst) {
            std::iter::from_fn(|| self.queue.pop()).for_each(drop);
        }
    }
}

struct SendingEnd<T>(Arc<Shared<T>>);

impl<T> Drop for SendingEnd<T> {
    fn drop(&mut self) {
        self.0.close();
    }
}

struct ReceivingEnd<T>(Arc<Shared<T>>);

impl<T> Drop for ReceivingEnd<T> {
    fn drop(&mut self) {
        self.0.abandoned.store(true, SeqCst);
        self.0.close();
        self.0.discard_if_abandoned();
    }
}

/// The sending end of a mailbox.
pub struct Sender<T>(Arc<SendingEnd<T>>);

/// The receiving end of a mailbox. Clones share the messages between them.
pub struct Receiver<T>(Arc<ReceivingEnd<T>>);

/// A message that was not taken.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "a refused message is still yours to retry, settle or count"]
pub enum Refused<T> {
    /// There is no room now.
    Full(T),
    /// There never will be.
    Closed(T),
}

/// Makes a mailbox that holds up to `capacity` messages.
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    let shared = Arc::new(Shared {
        queue: ArrayQueue::new(capacity),
        closed: AtomicBool::new(false),
        abandoned: AtomicBool::new(false),
        has_mail: Event::new(),
        has_room: Event::new(),
    });
    (Sender(Arc::new(SendingEnd(shared.clone()))), Receiver(Arc::new(ReceivingEnd(shared))))
}

impl<T> Sender<T> {
    /// Sends without waiting.
    pub fn try_send(&self, message: T) -> Result<(), Refused<T>> {
        let shared = &self.0.0;
        if shared.closed.load(SeqCst) {
            return Err(Refused::Closed(message));
        }
        shared.queue.push(message).map_err(Refused::Full)?;
        shared.discard_if_abandoned();
        shared.has_mail.notify(1.additional());
        Ok(())
    }

    /// Sends, waiting for room.
    pub async fn send(&self, message: T) -> Result<(), Stopped> {
        let mut message = Some(message);
        self.deliver(&mut message).await;
        message.map_or(Ok(()), |_| Err(Stopped))
    }

    /// Waits for room and takes `message`. It stays where it is if the mailbox closes, or if the
    /// wait is given up.
    pub async fn deliver(&self, message: &mut Option<T>) {
        retry_on(&self.0.0.has_room, || {
            let Err(refusal) = self.try_send(message.take()?) else { return Some(()) };
            let is_closed = matches!(refusal, Refused::Closed(_));
            let (Refused::Full(refused) | Refused::Closed(refused)) = refusal;
            *message = Some(refused);
            is_closed.then_some(())
        })
        .await;
    }

    /// How many messages are waiting, and how many could.
    pub fn depth(&self) -> (usize, usize) {
        (self.0.0.queue.len(), self.0.0.queue.capacity())
    }

    /// Whether it will refuse every message from now on.
    pub fn is_closed(&self) -> bool {
        self.0.0.closed.load(SeqCst)
    }

    /// Refuses further messages from every sender. One that is being sent at this moment may be
    /// dropped.
    pub fn close(&self) {
        self.0.0.close();
    }
}

impl<T> Receiver<T> {
    /// The next message, if one is waiting.
    pub fn try_recv(&self) -> Option<T> {
        let message = self.0.0.queue.pop()?;
        self.0.0.has_room.notify(1.additional());
        Some(message)
    }

    /// The next message, or `None` once the mailbox is closed and empty.
    pub async fn recv(&self) -> Option<T> {
        retry_on(&self.0.0.has_mail, || {
            let closed = self.0.0.closed.load(SeqCst);
            self.try_recv().map(Some).or(closed.then_some(None))
        })
        .await
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures_lite::future::block_on;

    #[test]
    fn a_full_mailbox_hands_the_message_back() {
        let (sender, receiver) = bounded(1);
        assert_eq!(sender.try_send(1), Ok(()));
        assert_eq!(sender.try_send(2), Err(Refused::Full(2)));
        drop(receiver);
        assert_eq!(sender.try_send(3), Err(Refused::Closed(3)));
    }

    #[test]
    fn undeliverable_messages_are_released() {
        let (held, (sender, receiver)) = (Arc::new(()), bounded(1));
        sender.try_send(held.clone()).unwrap();
        drop(receiver);
        assert_eq!(Arc::strong_count(&held), 1);
    }

    #[test]
    fn each_senders_messages_arrive_once_and_in_order() {
        let (sender, receiver) = bounded(2);
        let mut next = [0; 4];
        std::thread::scope(|scope| {
            for (id, sender) in vec![sender; 4].into_iter().enumerate() {
                scope
                    .spawn(move || (0..5000).for_each(|n| block_on(sender.send((id, n))).unwrap()));
            }
            while let Some((id, n)) = block_on(receiver.recv()) {
                assert_eq!(n, next[id]);
                next[id] += 1;
            }
        });
        assert_eq!(next, [5000; 4]);
    }
}
