//! Group commit: one sync for all the frames that are written, and then their answers.

use super::place::Segment;
use super::{BATCHES_MAX, Follower, Shared, shard};
use crate::index::Draft;
use crate::mark::MarkFile;
use crate::{Error, Frame, Receipt};
use starplane_runtime::mailbox::{Receiver, Sender};
use starplane_runtime::{Pending, Pool, Stopped, oneshot};
use std::sync::Arc;
use std::time::Instant;

/// A sync slows the writes beside it, so while frames follow one another closely, a group waits for
/// them until it has this much. A batch with none behind it never waits.
const GROUP_BYTES: u64 = 12 << 20;

type Job = Pending<Result<(), Error>>;

/// A batch whose frame is being written.
pub(super) struct Written {
    pub frame: Arc<Frame>,
    /// Absent if the batch had nothing to write. Its answer still waits its turn.
    pub write: Option<(Arc<Segment>, Job)>,
    pub receipt: Receipt,
    pub answer: oneshot::Sender<Receipt>,
    pub submitted: Instant,
}

pub(super) struct Committer {
    /// First, so that their threads have ended before `shared` lets go of the directory's lock.
    syncer: Pool<MarkFile>,
    checkpointer: Pool,
    shared: Arc<Shared>,
    /// The checkpoint of the last segment, and the saving of the one before.
    draft: Draft,
    saving: Option<Job>,
    /// The last segment that was written to, which may have reserved space at its end.
    segment: Option<Arc<Segment>>,
    shards: Vec<Sender<shard::Message>>,
    follower: Option<Box<dyn Follower>>,
}

impl Committer {
    pub fn new(
        shared: Arc<Shared>,
        mark: MarkFile,
        draft: Draft,
        shards: Vec<Sender<shard::Message>>,
        follower: Option<Box<dyn Follower>>,
    ) -> Result<Self, Error> {
        let (syncer, checkpointer) = (
            Pool::start("sync", &shared.cpus, 1, [mark])?,
            Pool::start("checkpoint", &shared.cpus, 1, [()])?,
        );
        Ok(Self {
            shared,
            syncer,
            checkpointer,
            draft,
            saving: None,
            segment: None,
            shards,
            follower,
        })
    }

    /// Commits batches until it is sent `None`. Any error ends it, and with it the store.
    pub async fn run(mut self, inbox: Receiver<Option<Written>>) -> Result<(), Error> {
        let mut group: Vec<Written> = Vec::new();
        loop {
            let next = inbox.try_recv();
            let is_full = group_bytes(&group) >= GROUP_BYTES || group.len() == BATCHES_MAX;
            if is_full || !matches!(next, Some(Some(_))) && !group.is_empty() {
                self.commit(std::mem::take(&mut group)).await?;
            }
            let next = match next {
                Some(next) => next,
                None => inbox.recv().await.ok_or(Stopped)?,
            };
            let Some(mut next) = next else { return self.close().await };
            if let Some((_, job)) = &mut next.write {
                job.await?;
            }
            group.push(next);
        }
    }

    async fn commit(&mut self, group: Vec<Written>) -> Result<(), Error> {
        let end = group[group.len() - 1].frame.end;
        let mut segments: Vec<_> =
            group.iter().flat_map(|it| &it.write).map(|it| it.0.clone()).collect();
        segments.dedup_by_key(|segment| segment.start);
        if !segments.is_empty() || group.iter().any(|it| it.receipt.batch.saves_cursors) {
            self.sync(segments, end).await?;
        }
        for Written { frame, write, receipt, answer, submitted } in group {
            if let Some((segment, _)) = write {
                if segment.start != self.draft.start {
                    self.save_draft(segment.start).await?;
                }
                self.draft.add(&frame);
                self.segment = Some(segment);
                self.follower.iter_mut().for_each(|follower| follower.offer(&frame));
                self.shared.committed.raise(frame.end);
            }
            self.shared.latency.record(submitted.elapsed());
            // A sender that has gone loses only its answer.
            let _ = answer.send(receipt);
        }
        for shard in &self.shards {
            // A shard with a full mailbox looks at the log's end with its next message anyway.
            let _ = shard.try_send(shard::Message::Committed);
        }
        Ok(())
    }

    /// Syncs `segments`, and only then moves the mark to `end`.
    async fn sync(&mut self, segments: Vec<Arc<Segment>>, end: u64) -> Result<(), Error> {
        let cursors = self.follower.as_ref().map(|follower| follower.cursors());
        let job = move |mark: &mut MarkFile| {
            segments.iter().try_for_each(|segment| segment.file.sync())?;
            mark.write(end, cursors)
        };
        self.syncer.run(job).await
    }

    /// Starts to save the checkpoint, and begins the one for the segment at `next`.
    async fn save_draft(&mut self, next: u64) -> Result<(), Error> {
        self.finish_saving().await?;
        let (draft, log) =
            (std::mem::replace(&mut self.draft, Draft::new(next)), self.shared.log.clone());
        self.saving =
            Some(self.checkpointer.submit(move |()| draft.save(&log.directory, log.store)).await);
        Ok(())
    }

    async fn finish_saving(&mut self) -> Result<(), Error> {
        match self.saving.take() {
            Some(job) => job.await,
            None => Ok(()),
        }
    }

    async fn close(mut self) -> Result<(), Error> {
        let end = self.draft.end;
        if !self.draft.is_saved() {
            self.save_draft(end).await?;
        }
        if let Some(segment) = self.segment.take() {
            self.syncer.run(move |_| segment.file.truncate(end - segment.start)).await?;
        }
        self.sync(Vec::new(), end).await?;
        self.finish_saving().await?;
        // Its one thread takes its jobs in order.
        self.shared.states.run(|_| ()).await;
        self.shared.closed.raise(1);
        Ok(())
    }
}

fn group_bytes(group: &[Written]) -> u64 {
    group.first().zip(group.last()).map_or(0, |(first, last)| last.frame.end - first.frame.start)
}
