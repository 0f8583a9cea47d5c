//! Giving each record that is to be written its address, and starting the write of its frame.

use super::commit::Written;
use super::ledger::{Predecessor, Write};
use super::shard::Verdict;
use super::{BATCHES_MAX, Flight, Shared, Submission};
use crate::directory::Handle;
use crate::index::Draft;
use crate::log::{BlockBuffer, FIRST_RECORD, Placement, frame_end};
use crate::record::OVERHEAD;
use crate::{Address, Error, Frame, Receipt};
use starplane_runtime::mailbox::{Receiver, Sender};
use starplane_runtime::{Pool, Stopped};
use std::sync::Arc;

/// While one thread waits for the disk, others encode and queue the next frames.
const WRITE_THREADS: usize = 4;

/// Writes that lengthen a file take turns, and others run side by side. So once frames are this
/// large, space is reserved ahead of them.
const RESERVE_FROM_FRAME_BYTES: u64 = 128 << 10;
const RESERVE_BYTES: u64 = 32 << 20;

/// A segment that is open for writing.
pub(super) struct Segment {
    pub start: u64,
    pub file: Handle,
}

pub(super) struct Placer {
    /// First, so that its threads have ended before `shared` lets go of the directory's lock.
    writers: Pool<BlockBuffer>,
    shared: Arc<Shared>,
    /// Each shard's verdicts.
    shards: Vec<Receiver<Vec<Verdict>>>,
    segment: Option<Arc<Segment>>,
    /// Where the next frame goes.
    end: u64,
    /// Where the reserved space ends.
    reserved: u64,
}

impl Placer {
    pub fn new(
        shared: Arc<Shared>,
        last: &Draft,
        shards: Vec<Receiver<Vec<Verdict>>>,
    ) -> Result<Self, Error> {
        let writers = Pool::start(
            "write",
            &shared.cpus,
            BATCHES_MAX,
            (0..WRITE_THREADS).map(|_| BlockBuffer::default()),
        )?;
        let file = (last.end > 0).then(|| shared.log.open_segment(last.start)).transpose()?;
        let segment = file.map(|file| Arc::new(Segment { start: last.start, file }));
        Ok(Self { shared, shards, writers, segment, end: last.end, reserved: last.end })
    }

    pub async fn run(
        mut self,
        inbox: Receiver<Submission<Arc<Flight>>>,
        committer: Sender<Option<Written>>,
    ) -> Result<(), Error> {
        while let Some(Submission { batch: flight, answer, at }) = inbox.recv().await {
            let mut verdicts = Vec::with_capacity(self.shards.len());
            for shard in &self.shards {
                verdicts.push(shard.recv().await.ok_or(Stopped)?.into_iter());
            }
            let (frame, receipt) = self.place(&flight, verdicts);
            let (frame, mut write) = (Arc::new(frame), None);
            if frame.end > frame.start {
                let (segment, store) =
                    (self.segment_for(frame.start).await?, self.shared.log.store);
                let reserve = self.length_to_reserve(&frame, &segment);
                let (job_frame, job_segment) = (frame.clone(), segment.clone());
                let job = move |buffer: &mut BlockBuffer| {
                    reserve.inspect(|&length| job_segment.file.reserve(length));
                    buffer.with((job_frame.end - job_frame.start) as usize, |bytes| {
                        job_frame.encode(store, bytes);
                        job_segment.file.write_at(bytes, job_frame.start - job_segment.start)
                    })
                };
                write = Some((segment, self.writers.submit(job).await));
            }
            committer.send(Some(Written { frame, write, receipt, answer, submitted: at })).await?;
        }
        // Only this says that the end is orderly.
        Ok(committer.send(None).await?)
    }

    fn place(
        &mut self,
        flight: &Arc<Flight>,
        mut verdicts: Vec<std::vec::IntoIter<Verdict>>,
    ) -> (Frame, Receipt) {
        let (batch, count) = (&flight.batch, flight.batch.names.len());
        let mut receipt =
            Receipt { batch: batch.clone(), outcomes: Vec::with_capacity(count), unkept: 0 };
        let (mut placements, mut addresses) = (Vec::with_capacity(count), vec![None; count]);
        let mut next = Address::new(self.end + FIRST_RECORD).expect("the header comes first");
        for (ordinal, name) in batch.names.iter().enumerate() {
            let shard = name.slot().shard(verdicts.len());
            let verdict = verdicts[shard].next().expect("a shard rules on each of its records");
            receipt.outcomes.push(verdict.outcome);
            receipt.unkept += u64::from(verdict.unkept);
            let Some(Write { name, replaces, substitute }) = verdict.write else { continue };
            let replaces = replaces.and_then(|predecessor| match predecessor {
                Predecessor::Committed(address) => Some(address),
                Predecessor::InFlight(earlier, ordinal) => {
                    earlier.placed.get().map_or(&addresses, |placed| &placed.0)[ordinal as usize]
                }
            });
            let body_bytes =
                substitute.as_ref().map_or(batch.offers[ordinal].body.len(), |it| it.body.len());
            placements.push(Placement {
                ordinal: ordinal as u32,
                name,
                address: next,
                replaces,
                substitute,
            });
            addresses[ordinal] = Some(next);
            next = next.saturating_add((OVERHEAD + body_bytes) as u64);
        }
        let start = self.end;
        if !placements.is_empty() {
            self.end = frame_end(next.get());
        }
        flight.placed.set((addresses, self.end)).expect("a batch is placed once");
        (Frame { start, end: self.end, batch: batch.clone(), placements }, receipt)
    }

    /// Space is reserved only below the size at which a segment is full, so a full one has none
    /// left.
    fn length_to_reserve(&mut self, frame: &Frame, segment: &Segment) -> Option<u64> {
        let full = segment.start + self.shared.options.segment_bytes;
        let is_due =
            frame.end - frame.start >= RESERVE_FROM_FRAME_BYTES && frame.end > self.reserved;
        is_due.then(|| {
            self.reserved = full.min(frame.end + RESERVE_BYTES);
            self.reserved - segment.start
        })
    }

    async fn segment_for(&mut self, start: u64) -> Result<Arc<Segment>, Error> {
        let has_room =
            |segment: &Arc<Segment>| start - segment.start < self.shared.options.segment_bytes;
        if let Some(segment) = self.segment.clone().filter(has_room) {
            return Ok(segment);
        }
        let log = self.shared.log.clone();
        let file = self.writers.run(move |_| log.add_segment(start)).await?;
        Ok(self.segment.insert(Arc::new(Segment { start, file })).clone())
    }
}
