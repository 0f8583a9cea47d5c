//! What a directory holds, found without changing it. The writer and the readers start here.

use crate::directory::Directory;
use crate::disk::BLOCK;
use crate::identity::Identity;
use crate::index::{Checkpoint, Draft};
use crate::log::{self, Log, Reader, segment_name};
use crate::mark::{self, Mark};
use crate::sealed::is_blank;
use crate::{Access, Damage, Error};
use starplane_runtime::Slot;
use std::ops::Range;

pub(crate) struct Survey {
    pub identity: Identity,
    pub mark: Mark,
    /// What is wrong with one slot of the commit mark.
    pub mark_damage: Option<Damage>,
    /// The end of the committed log. It is past the mark's only if the mark's other slot is
    /// damaged.
    pub committed: u64,
    /// Each segment file, with the addresses that its length gives it.
    pub files: Vec<Range<u64>>,
    pub log: Log,
}

impl Survey {
    pub fn take(directory: &Directory) -> Result<Self, Error> {
        let identity = Identity::load(directory)?;
        // A running writer extends the log, then the mark, then the checkpoints. They are read in
        // the opposite order, so that each covers at least what the one before did.
        let checkpointed = checkpointed(directory, identity.store)?;
        let (mark, mark_damage) = Mark::load(directory)?;
        let starts = log::segments(directory)?;
        let measure = |&start: &u64| {
            Ok(start..start + directory.open(&segment_name(start), Access::Read)?.length()?)
        };
        let files = starts.iter().map(measure).collect::<Result<Vec<_>, Error>>()?;
        let log = Log::new(directory.clone(), identity.store, starts);
        let mut survey =
            Self { identity, committed: mark.committed, mark, mark_damage, files, log };
        survey.check_extent()?;
        if survey.mark_damage.is_some() {
            survey.roll_forward()?;
        }
        // Only an old copy of the mark can be behind a checkpoint, and it makes committed frames
        // look like a torn tail.
        if checkpointed > survey.committed {
            return Err(directory.damage(mark::FILE, 0, "it is older than the index"));
        }
        Ok(survey)
    }

    /// Requires that the segments cover the committed log, end to end.
    fn check_extent(&self) -> Result<(), Error> {
        let mut covered = 0..0;
        let needed = self.files.iter().filter(|file| file.start < self.committed);
        for next in needed.cloned().chain(std::iter::once(self.committed..self.committed)) {
            let damage = |problem| {
                let length = covered.end.min(next.start) - covered.start;
                Err(self.log.directory.damage(&segment_name(covered.start), length, problem))
            };
            match covered.end {
                0 if next.start > 0 => return damage("the file is missing or empty"),
                end if end < next.start => {
                    return damage("it was cut short, or the next segment is missing");
                }
                end if end > next.start && next.start < self.committed => {
                    return damage("it is too long");
                }
                _ => covered = next,
            }
        }
        Ok(())
    }

    /// The damaged slot may have been the newer one, so every whole frame after the older is kept.
    fn roll_forward(&mut self) -> Result<(), Error> {
        let mut reader = self.log.reader(Reader::SEQUENTIAL);
        while self.files.iter().any(|file| file.contains(&self.committed)) {
            match reader.frame(self.committed) {
                Ok(frame) => self.committed = frame.end,
                Err(Error::Damaged(_)) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The committed part of each segment, in order.
    pub fn segments(&self) -> impl DoubleEndedIterator<Item = Range<u64>> {
        let committed = self.files.iter().filter(|file| file.start < self.committed);
        committed.map(|file| file.start..file.end.min(self.committed))
    }

    /// What is written in a segment file past the committed log. Reserved space is blank, and does
    /// not count.
    pub fn torn_part(&self, file: &Range<u64>) -> Result<Range<u64>, Error> {
        const STEP_BYTES: u64 = 1 << 20;
        let mut torn = file.start.max(self.committed)..file.end;
        while !torn.is_empty() {
            let segment = self.log.directory.open(&segment_name(file.start), Access::Read)?;
            let start = torn.end.saturating_sub(STEP_BYTES).max(torn.start);
            let bytes = segment.read_up_to(start - file.start, (torn.end - start) as usize)?;
            if let Some(last) = bytes.chunks(BLOCK).rposition(|block| !is_blank(block)) {
                return Ok(torn.start..torn.end.min(start + ((last + 1) * BLOCK) as u64));
            }
            torn.end = start;
        }
        Ok(torn.start..torn.start)
    }

    /// A segment's index entries: those of its checkpoint, and then those of the log after that.
    /// With `only`, entries of other slots may be left out.
    pub fn entries(&self, segment: &Range<u64>, only: Option<Slot>) -> Result<Draft, Error> {
        let checkpoint = Checkpoint::open(&self.log.directory, self.log.store, segment.start);
        // One that reaches further was written since the survey.
        let usable = checkpoint.map(|found| found.filter(|it| it.summary.end <= segment.end));
        let mut draft = match usable.and_then(|found| found.map(|it| it.read(only)).transpose()) {
            Ok(saved) => saved.unwrap_or(Draft::new(segment.start)),
            Err(Error::Damaged(damage)) => {
                tracing::warn!("{damage}; reading its segment instead");
                Draft::new(segment.start)
            }
            Err(error) => return Err(error),
        };
        let mut reader = self.log.reader(Reader::SEQUENTIAL);
        while draft.end < segment.end {
            draft.add(&reader.frame(draft.end)?);
        }
        Ok(draft)
    }
}

/// How far the last checkpoint reaches, if it can be read.
fn checkpointed(directory: &Directory, store: u64) -> Result<u64, Error> {
    let Some(&start) = Checkpoint::list(directory)?.last() else { return Ok(0) };
    match Checkpoint::open(directory, store, start) {
        Err(Error::Damaged(_)) => Ok(0),
        found => Ok(found?.map_or(0, |checkpoint| checkpoint.summary.end)),
    }
}
