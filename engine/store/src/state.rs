//! Checkpoints of keyed state.
//!
//! State follows from the log, so a checkpoint only saves time: one that is damaged, or is of other
//! code, is passed over. Each shard writes its own file, and each slot in it has its own position,
//! so any number of shards can read what any other number wrote.

use crate::log::Log;
use crate::sealed::Sealed;
use crate::{Error, FORMAT_VERSION};
use rkyv::{Archive, Deserialize, Serialize};
use starplane_runtime::Slot;
use std::ops::Range;

const FOLDER: &str = "state";

/// Whose state is meant.
#[derive(Clone, Debug)]
pub struct StateKey {
    /// A name that can start a file's.
    pub owner: String,
    /// Stands for all that decides the state, apart from the log.
    pub fingerprint: u64,
    /// The shard's number.
    pub shard: usize,
    /// How many shards there are.
    pub shards: usize,
}

/// The state of one slot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct SavedSlot {
    /// The start of the frame to go on from.
    pub resume: u64,
    /// Records below this address are in the state. It is past `resume` if part of that frame is.
    pub position: u64,
    /// The state, as its owner wrote it.
    pub bytes: Vec<u8>,
}

#[derive(Archive, Serialize, Deserialize)]
pub(crate) struct Content {
    store: u64,
    fingerprint: u64,
    slots: Vec<SavedSlot>,
}

impl Sealed for Content {
    const MAGIC: &[u8; 8] = b"SPLSTATE";
}

/// One shard's file.
pub(crate) struct Part {
    owner: String,
    shard: usize,
    shards: usize,
}

impl Part {
    fn parse(name: &str) -> Option<Self> {
        let (owner, share) = name.rsplit_once('.')?;
        let (shard, shards) = share.split_once("-of-")?;
        let (shard, shards) = (shard.parse().ok()?, shards.parse().ok()?);
        (shard < shards && shards <= Slot::COUNT).then(|| Self {
            owner: owner.into(),
            shard,
            shards,
        })
    }

    fn name(&self) -> String {
        format!("{FOLDER}/{}.{}-of-{}", self.owner, self.shard, self.shards)
    }

    fn slots(&self) -> Range<usize> {
        Slot::owned_by(self.shard, self.shards)
    }

    /// Its content, unless it has just been removed.
    pub fn read(&self, log: &Log) -> Result<Option<Content>, Error> {
        let Some(file) = log.directory.find(&self.name())? else { return Ok(None) };
        let bytes = file.read(0, file.length()? as usize)?;
        match Content::unseal(&bytes, &file, 0)? {
            (_, length) if length < bytes.len() => {
                Err(file.damage(length as u64, "the file is too long"))
            }
            (content, _)
                if (content.store, content.slots.len()) != (log.store, self.slots().len()) =>
            {
                Err(file.damage(0, "it belongs to another place or store"))
            }
            (content, _) => Ok(Some(content)),
        }
    }
}

pub(crate) fn parts(log: &Log) -> Result<Vec<Part>, Error> {
    Ok(log.directory.list(FOLDER)?.iter().filter_map(|name| Part::parse(name)).collect())
}

/// The newest state of each of a shard's slots. A slot without any starts at the start of the log.
pub(crate) fn load(log: &Log, key: &StateKey, committed: u64) -> Result<Vec<SavedSlot>, Error> {
    let wanted = Slot::owned_by(key.shard, key.shards);
    let mut newest = vec![SavedSlot::default(); wanted.len()];
    let overlaps = |part: &Part| part.slots().start < wanted.end && wanted.start < part.slots().end;
    for part in parts(log)?.into_iter().filter(|part| part.owner == key.owner && overlaps(part)) {
        let slots = match part.read(log) {
            Ok(content) => {
                content.filter(|it| it.fingerprint == key.fingerprint).map(|it| it.slots)
            }
            Err(Error::Damaged(damage)) => {
                tracing::warn!("{damage}; rebuilding that state from the log");
                log.directory.remove(&part.name())?;
                None
            }
            Err(error) => return Err(error),
        };
        // An older log has been put back, and what it takes next will be different.
        if slots.iter().flatten().any(|slot| slot.position > committed) {
            log.directory.remove(&part.name())?;
            continue;
        }
        for (index, slot) in part.slots().zip(slots.into_iter().flatten()) {
            if wanted.contains(&index) && slot.position > newest[index - wanted.start].position {
                newest[index - wanted.start] = slot;
            }
        }
    }
    Ok(newest)
}

/// Saves a shard's slots. The last shard to do so removes what other numbers of shards wrote.
pub(crate) fn save(log: &Log, key: StateKey, slots: Vec<SavedSlot>) -> Result<(), Error> {
    let StateKey { owner, fingerprint, shard, shards } = key;
    let (part, content) =
        (Part { owner, shard, shards }, Content { store: log.store, fingerprint, slots });
    log.directory.create_folder(FOLDER)?;
    let mut bytes = Vec::with_capacity(content.slots.iter().map(|it| it.bytes.len() + 64).sum());
    content.seal(FORMAT_VERSION, &mut bytes);
    log.directory.replace(&part.name(), &bytes)?;
    let owned = parts(log)?.into_iter().filter(|other| other.owner == part.owner);
    let (current, outdated): (Vec<_>, Vec<_>) = owned.partition(|other| other.shards == shards);
    let mut outdated = outdated.iter().filter(|_| current.len() == shards);
    outdated.try_for_each(|other| log.directory.remove(&other.name()))
}
