//! Opening a directory for writing: creating it, or bringing it back to its last commit.
//!
//! Everything is read and checked before anything is changed, so a damaged store is left as found.

use crate::directory::{Directory, Handle};
use crate::identity::Identity;
use crate::index::{Checkpoint, Draft, Index};
use crate::log::{self, Log, segment_name};
use crate::mark::{self, Cursors, Mark, MarkFile};
use crate::survey::Survey;
use crate::{Access, Disk, Error};
use starplane_runtime::Clock;
use std::path::PathBuf;
use std::sync::Arc;

const TORN_FOLDER: &str = "torn";

/// Bytes that were being written when the last writer stopped. No sender was told that they were
/// stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TornTail {
    /// The folder that they were moved to.
    pub folder: PathBuf,
    /// How many there were.
    pub bytes: u64,
}

/// A store that is locked and indexed, but not yet running.
pub struct Recovered {
    /// What was set aside, if anything.
    pub torn_tail: Option<TornTail>,
    pub(crate) lock: Handle,
    pub(crate) identity: Identity,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) log: Log,
    pub(crate) mark: Mark,
    pub(crate) mark_file: MarkFile,
    pub(crate) shards: Vec<Index>,
    /// The checkpoint of the last segment, which ends where the log does.
    pub(crate) draft: Draft,
    pub(crate) quarantine_bytes: i64,
}

impl Recovered {
    /// Opens the store on `disk`, or creates one, with its index split into `shards`.
    pub fn open(disk: Arc<dyn Disk>, clock: Arc<dyn Clock>, shards: usize) -> Result<Self, Error> {
        let directory = Directory(disk);
        directory.create_folder("")?;
        let lock = directory.open("lock", Access::Write)?;
        if !lock.try_lock()? {
            return Err(Error::Locked(directory.path("")));
        }
        let survey = match Survey::take(&directory) {
            Err(Error::Absent(_)) => create(&directory)?,
            survey => survey?,
        };

        let mut shards: Vec<_> = (0..shards).map(|_| Index::new()).collect();
        let (mut draft, mut unsaved, mut quarantine_bytes) = (Draft::new(0), Vec::new(), 0);
        for segment in survey.segments() {
            draft = survey.entries(&segment, None)?;
            let (count, entries) = (shards.len(), &draft.entries);
            std::thread::scope(|scope| {
                for (number, shard) in shards.iter_mut().enumerate() {
                    let mut apply =
                        move || shard.apply(entries, |it| it.name.slot().shard(count) == number);
                    if number + 1 < count { _ = scope.spawn(apply) } else { apply() }
                }
            });
            quarantine_bytes += draft.quarantine_bytes;
            if !draft.is_saved() && segment.end < survey.committed {
                unsaved.push(segment);
            }
        }

        directory.create_folder(log::FOLDER)?;
        directory.create_folder(Checkpoint::FOLDER)?;
        let mark_file = MarkFile::open(&directory, survey.mark.clone())?;
        if let Some(damage) = &survey.mark_damage {
            tracing::warn!("{damage}; rewriting it from the log");
            for segment in survey.segments().filter(|segment| segment.end > survey.mark.committed) {
                directory.open(&segment_name(segment.start), Access::Write)?.sync()?;
            }
        }
        let torn_tail = set_aside(&survey, clock.unix_ms())?;
        for segment in unsaved {
            survey.entries(&segment, None)?.save(&directory, survey.identity.store)?;
        }
        let log = Log::new(
            directory,
            survey.identity.store,
            survey.segments().map(|it| it.start).collect(),
        );
        let Survey { identity, mark, .. } = survey;
        Ok(Self {
            torn_tail,
            lock,
            identity,
            clock,
            log,
            mark,
            mark_file,
            shards,
            draft,
            quarantine_bytes,
        })
    }

    /// The end of the committed log.
    pub fn committed(&self) -> u64 {
        self.draft.end
    }

    /// The cursors, as they were last saved.
    pub fn cursors(&self) -> &Cursors {
        &self.mark.cursors
    }
}

/// The identity comes last, so a directory without one never held a document.
fn create(directory: &Directory) -> Result<Survey, Error> {
    match directory.find(mark::FILE)?.map(|file| (Mark::load(directory), file.path)) {
        None => Mark::create(directory)?,
        Some((Ok((mark, _)), _)) if mark.committed == 0 => {}
        Some((Ok(_), _)) => {
            return Err(directory.damage(&segment_name(0), 0, "the file is missing or empty"));
        }
        Some((Err(_), path)) => return Err(Error::Occupied(path)),
    }
    Identity::create(directory)?;
    Survey::take(directory)
}

/// Moves everything past the committed log out of the way.
fn set_aside(survey: &Survey, unix_ms: i64) -> Result<Option<TornTail>, Error> {
    let (directory, committed, mut bytes) = (&survey.log.directory, survey.committed, 0);
    for file in survey.files.iter().filter(|file| file.end > committed || file.start >= committed) {
        let (name, torn) = (segment_name(file.start), survey.torn_part(file)?);
        let (segment, kept) = (directory.open(&name, Access::Write)?, torn.start - file.start);
        if !torn.is_empty() {
            directory.create_folder(TORN_FOLDER)?;
            let tail = segment.read(kept, (torn.end - torn.start) as usize)?;
            directory
                .replace(&format!("{TORN_FOLDER}/{unix_ms}-{:016x}.tail", torn.start), &tail)?;
            bytes += tail.len() as u64;
        }
        if kept == 0 {
            directory.remove(&name)?;
        } else {
            segment.truncate(kept)?;
            segment.sync()?;
        }
    }
    Ok((bytes > 0).then(|| TornTail { folder: directory.path(TORN_FOLDER), bytes }))
}
