//! Reading from a running store. Only what is committed is ever seen.

use super::{ReadAhead, Store, shard};
use crate::index::Entry;
use crate::state::{self, SavedSlot, StateKey};
use crate::{Address, Error, Frame, Kind, Name, Record};
use starplane_runtime::{Stopped, Watermark, oneshot};
use std::collections::HashSet;
use std::ops::Range;

/// How much of the log [`Store::frames`] reads at once, unless one frame is larger.
const FRAMES_BYTES: u64 = 1 << 20;

/// An entry of the index, and the last committed record with its name.
pub(super) type Found = Vec<(Entry, Option<Address>)>;

impl Store {
    /// The end of the committed log.
    pub fn committed(&self) -> &Watermark {
        &self.shared.committed
    }

    /// A reader of committed records.
    pub fn read_ahead(&self) -> ReadAhead {
        ReadAhead::new(self.shared.clone())
    }

    /// The first few frames of a committed stretch of the log.
    pub async fn frames(&self, range: Range<u64>) -> Result<Vec<Frame>, Error> {
        self.shared.readers.run(move |log| log.frames(range, FRAMES_BYTES)).await
    }

    /// The current record for an ID, which may be a tombstone.
    pub async fn get(&self, id: &str) -> Result<Option<Record>, Error> {
        Ok(self.locate(id).await?.map(|it| it.1))
    }

    /// Like [`Store::get`], with the record's address.
    pub async fn locate(&self, id: &str) -> Result<Option<(Address, Record)>, Error> {
        let name = self.shared.identity.name(id.as_bytes());
        let found = self.find(name.slot().shard(self.shards.len()), vec![name]).await?.await;
        let with_id =
            found.map_err(Stopped::from)?.into_iter().filter(|found| found.0.kind().has_id());
        for address in with_id.filter_map(|found| found.1) {
            let record = self.read_ahead().get(address, std::iter::empty).await?;
            if record.id() == id {
                return Ok(Some((address, record)));
            }
        }
        Ok(None)
    }

    /// The records at some addresses, in order, but for those that have been replaced or deleted.
    pub async fn still_current(
        &self,
        addresses: &[Address],
    ) -> Result<Vec<(Address, Record)>, Error> {
        let (mut reader, mut records) = (self.read_ahead(), Vec::new());
        for (at, &address) in addresses.iter().enumerate() {
            records.push((address, reader.get(address, || addresses[at..].iter().copied()).await?));
        }
        let found = self.find_all(records.iter().map(|it| it.1.name).collect()).await?;
        let current: HashSet<_> = found.into_iter().filter_map(|it| it.1).collect();
        records.retain(|it| current.contains(&it.0));
        Ok(records)
    }

    /// Those of `names` whose documents are durably deleted now, in order.
    pub async fn deleted(&self, names: Vec<Name>) -> Result<Vec<Name>, Stopped> {
        let is_deleted =
            |entry: &Entry| entry.kind() == Kind::Tombstone && entry.place().address().is_some();
        let entries = self.find_all(names).await?.into_iter().map(|it| it.0);
        let mut deleted: Vec<_> = entries.filter(is_deleted).map(|it| it.name).collect();
        deleted.sort_unstable();
        Ok(deleted)
    }

    async fn find_all(&self, names: Vec<Name>) -> Result<Found, Stopped> {
        let mut shares = vec![Vec::new(); self.shards.len()];
        names.into_iter().for_each(|name| shares[name.slot().shard(self.shards.len())].push(name));
        let (mut answers, mut found) = (Vec::new(), Vec::new());
        for (shard, names) in shares.into_iter().enumerate().filter(|share| !share.1.is_empty()) {
            answers.push(self.find(shard, names).await?);
        }
        for answer in answers {
            found.extend(answer.await?);
        }
        Ok(found)
    }

    async fn find(
        &self,
        shard: usize,
        names: Vec<Name>,
    ) -> Result<oneshot::Receiver<Found>, Stopped> {
        let (answer, found) = oneshot::channel();
        self.shards[shard].send(shard::Message::Find(names, answer)).await.map(|()| found)
    }

    /// A keyed digest that stands for a key in keyed state.
    #[inline]
    pub fn key_digest(&self, key: &[u8]) -> u128 {
        self.shared.identity.key_digest(key)
    }

    /// The last checkpoint of each of a shard's slots.
    pub async fn load_state(&self, key: StateKey) -> Result<Vec<SavedSlot>, Error> {
        let committed = self.shared.committed.clone();
        self.shared.states.run(move |log| state::load(log, &key, committed.get())).await
    }

    /// Starts to save a checkpoint of a shard's slots. A failure only costs time at the next start,
    /// so it is logged. [`Store::close`] waits for this.
    pub async fn save_state(&self, key: StateKey, slots: Vec<SavedSlot>) {
        let save = |log: &mut _| {
            state::save(log, key, slots).unwrap_or_else(|error| tracing::warn!("{error}"));
        };
        drop(self.shared.states.submit(save).await);
    }
}
