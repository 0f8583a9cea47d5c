//! Following the log, from a durable cursor.
//!
//! A reader that keeps up is handed frames from memory. One that lags, or that starts behind after
//! a crash, reads them from disk. It sees the same records either way, and never holds up a commit.

use super::Store;
use crate::disk::BLOCK;
use crate::{Error, Frame, Logged, Recovered};
use starplane_runtime::mailbox::{self, Receiver, Sender};
use starplane_runtime::{Budget, Permit, Watermark};
use std::sync::Arc;

/// How much may wait in memory for one feed.
const FRAMES_MAX: usize = 1024;
const BYTES_MAX: usize = 96 << 20;

type Recent = (Arc<Frame>, Permit);

/// The store's side of a [`Cursor`] and its feeds.
pub(crate) struct Follower {
    name: String,
    cursor: Cursor,
    wants: fn(&Logged) -> bool,
    feeds: Vec<(Sender<Recent>, Budget)>,
}

impl Follower {
    /// Hands a committed frame to each feed that has room. The others will find it in the log.
    pub(super) fn offer(&self, frame: &Arc<Frame>) {
        let is_wanted = frame.records().any(|logged| (self.wants)(&logged));
        let frame = if is_wanted { frame.clone() } else { Arc::new(frame.emptied()) };
        for (feed, budget) in &self.feeds {
            if let Some(permit) = budget.try_acquire(frame.batch.weight()) {
                let _ = feed.try_send((frame.clone(), permit));
            }
        }
    }

    pub(super) fn position(&self) -> (String, u64) {
        (self.name.clone(), self.cursor.position())
    }
}

/// How far a reader of the log has come: the least of what its feeds have finished. It is saved
/// with every commit, so after a crash the reader may see some frames again, but misses none.
#[derive(Clone)]
pub struct Cursor(Vec<Watermark>);

impl Cursor {
    fn position(&self) -> u64 {
        self.0.iter().map(Watermark::get).min().expect("a cursor has a feed")
    }

    /// Waits until every feed has finished with the log up to `position`.
    pub async fn reached(&self, position: u64) {
        for finished in &self.0 {
            finished.reached(position).await;
        }
    }
}

/// Every committed frame, in order, for one shard of a reader.
pub struct Feed {
    recent: Receiver<Recent>,
    /// A frame from memory that came before its turn.
    early: Option<Arc<Frame>>,
    next: u64,
    /// To be raised to a frame's end once all its effects are durable.
    pub finished: Watermark,
}

impl Recovered {
    /// Registers the reader `name`, with a feed for each of its shards. They go on from where that
    /// reader stopped. A new one starts at the end of the log.
    ///
    /// A fresh frame in which it `wants` nothing comes without records, so that its memory is
    /// freed.
    pub fn follow(
        &mut self,
        name: &str,
        shards: usize,
        wants: fn(&Logged) -> bool,
    ) -> (Cursor, Vec<Feed>) {
        let saved = self.mark.cursors.iter().find(|(other, _)| other == name);
        let next = saved.map_or(self.mark.committed, |&(_, position)| position);
        let (senders, feeds): (_, Vec<_>) = (0..shards)
            .map(|_| {
                let (sender, recent) = mailbox::bounded(FRAMES_MAX);
                let feed = Feed { recent, early: None, next, finished: Watermark::new(next) };
                ((sender, Budget::new(BYTES_MAX)), feed)
            })
            .unzip();
        let cursor = Cursor(feeds.iter().map(|feed| feed.finished.clone()).collect());
        self.followers.push(Follower {
            name: name.into(),
            cursor: cursor.clone(),
            wants,
            feeds: senders,
        });
        (cursor, feeds)
    }
}

impl Feed {
    /// The next frame, waiting for its commit.
    pub async fn next(&mut self, store: &Store) -> Result<Arc<Frame>, Error> {
        let start = self.next;
        store.shared.committed.reached(start + 1).await;
        // A frame is offered before it counts as committed, so if it is not here now, it was
        // dropped.
        let frame = match self.early.take().or_else(|| Some(self.recent.try_recv()?.0)) {
            Some(frame) if frame.start == start => frame,
            early => {
                self.early = early;
                Arc::new(store.shared.readers.run(move |log| log.reader(BLOCK).frame(start)).await?)
            }
        };
        self.next = frame.end;
        Ok(frame)
    }
}
