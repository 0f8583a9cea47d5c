//! Keyed routing: one key, one routee.
//!
//! A pool's size is fixed for as long as it runs, and a routee that is replaced takes over the same
//! mailbox. So no key ever moves, and what was waiting for a routee waits for its replacement.

use crate::mailbox::{self, Receiver, Refused, Sender};
use crate::{Overload, OverloadPolicy, Slot, Timers};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The way to a pool's routees. Clones share it.
pub struct Router<M>(Arc<Shared<M>>);

struct Shared<M> {
    path: String,
    mailboxes: Vec<Sender<M>>,
    policy: OverloadPolicy,
    timers: Timers,
    refused: AtomicU64,
}

/// A message that was not taken.
#[derive(Debug, PartialEq, Eq)]
#[must_use = "a refused message is still yours to retry, settle or count"]
pub enum Undelivered<M> {
    /// Its routee has no room.
    Overloaded(M, Box<Overload>),
    /// Its routee has no room, and the policy is to drop what arrives.
    Dropped(Box<Overload>),
    /// The pool is gone.
    Closed(M),
}

impl<M> Router<M> {
    /// A router for the pool at `path`, and the mailboxes of its `routees`.
    pub fn new(
        path: &str,
        routees: usize,
        capacity: usize,
        policy: OverloadPolicy,
        timers: &Timers,
    ) -> (Self, Vec<Receiver<M>>) {
        let (mailboxes, inboxes) = (0..routees).map(|_| mailbox::bounded(capacity)).unzip();
        let (path, timers, refused) = (path.into(), timers.clone(), AtomicU64::new(0));
        (Self(Arc::new(Shared { path, mailboxes, policy, timers, refused })), inboxes)
    }

    /// The number of its routees.
    #[inline]
    pub fn routees(&self) -> usize {
        self.0.mailboxes.len()
    }

    /// The routee that owns a key.
    #[inline]
    pub fn routee_of(&self, key: &[u8]) -> usize {
        Slot::of_key(key).shard(self.routees())
    }

    /// How many messages wait for a routee, and how many could.
    pub fn depth(&self, routee: usize) -> (usize, usize) {
        self.0.mailboxes[routee].depth()
    }

    /// How many messages were refused or dropped for lack of room.
    pub fn refused(&self) -> u64 {
        self.0.refused.load(Relaxed)
    }

    /// Sends a message to the owner of `key`.
    pub async fn tell(&self, key: &[u8], message: M) -> Result<(), Undelivered<M>> {
        self.send(self.routee_of(key), message).await
    }

    /// Sends a message to a routee, under the pool's overload policy.
    pub async fn send(&self, routee: usize, message: M) -> Result<(), Undelivered<M>> {
        let mailbox = &self.0.mailboxes[routee];
        let mut waiting = match mailbox.try_send(message) {
            Ok(()) => return Ok(()),
            Err(Refused::Full(message) | Refused::Closed(message)) => Some(message),
        };
        self.0.timers.within(self.0.policy.patience(), mailbox.deliver(&mut waiting)).await;
        waiting.map_or(Ok(()), |message| self.try_send(routee, message))
    }

    /// Sends a message to a routee, if it has room now.
    pub fn try_send(&self, routee: usize, message: M) -> Result<(), Undelivered<M>> {
        let Shared { path, mailboxes, policy, refused, .. } = &*self.0;
        mailboxes[routee].try_send(message).map_err(|refusal| match refusal {
            Refused::Closed(message) => Undelivered::Closed(message),
            Refused::Full(message) => {
                refused.fetch_add(1, Relaxed);
                let (path, capacity) = (format!("{path}/{routee}"), self.depth(routee).1 as u64);
                let fill = (capacity, capacity, "messages");
                let overload = Box::new(Overload::new(&path, "mailbox", fill, *policy));
                match policy {
                    OverloadPolicy::DropNew => Undelivered::Dropped(overload),
                    _ => Undelivered::Overloaded(message, overload),
                }
            }
        })
    }
}

impl<M> Clone for Router<M> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// One sender's way to a pool that takes its messages in batches. A crossing between cores costs
/// far more than a small message does, so this makes one serve many.
pub struct Batcher<M> {
    router: Router<Vec<M>>,
    pending: Vec<Vec<M>>,
}

impl<M> Batcher<M> {
    /// A batch leaves by itself once it has this many messages.
    pub const MESSAGES_MAX: usize = 512;

    /// A batcher with nothing in it.
    pub fn new(router: Router<Vec<M>>) -> Self {
        Self { pending: (0..router.routees()).map(|_| Vec::new()).collect(), router }
    }

    /// Adds a message for the owner of `key`. Messages for one key stay in order.
    #[inline]
    pub async fn tell(&mut self, key: &[u8], message: M) -> Result<(), Undelivered<Vec<M>>> {
        let routee = self.router.routee_of(key);
        self.pending[routee].push(message);
        if self.pending[routee].len() < Self::MESSAGES_MAX {
            return Ok(());
        }
        Box::pin(self.send(routee)).await
    }

    /// Sends what it holds. A sender calls this before it waits for anything else.
    pub async fn flush(&mut self) -> Result<(), Undelivered<Vec<M>>> {
        for routee in 0..self.pending.len() {
            if !self.pending[routee].is_empty() {
                self.send(routee).await?;
            }
        }
        Ok(())
    }

    async fn send(&mut self, routee: usize) -> Result<(), Undelivered<Vec<M>>> {
        let next = Vec::with_capacity(self.pending[routee].len());
        self.router.send(routee, std::mem::replace(&mut self.pending[routee], next)).await
    }
}
