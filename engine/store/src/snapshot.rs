//! Reading a store as it stood at one commit.

use crate::directory::Directory;
use crate::disk::BLOCK;
use crate::index::Index;
use crate::log::Reader;
use crate::survey::Survey;
use crate::{Disk, Error, Kind, Quarantined, Record, Verification};
use std::sync::Arc;

/// A store's committed records. It takes no lock, starts no thread and changes nothing.
pub struct Snapshot(Survey);

impl Snapshot {
    /// Opens the store on `disk`.
    pub fn open(disk: Arc<dyn Disk>) -> Result<Self, Error> {
        Survey::take(&Directory(disk)).map(Self)
    }

    /// The end of the committed log.
    pub fn committed(&self) -> u64 {
        self.0.committed
    }

    /// Where a reader of the log had come to.
    pub fn cursor(&self, name: &str) -> Option<u64> {
        self.0.mark.cursors.iter().find(|(other, _)| other == name).map(|&(_, position)| position)
    }

    /// The current record for an ID, which may be a tombstone. The index is not loaded: one slot of
    /// each checkpoint is read, newest first.
    pub fn get(&self, id: &str) -> Result<Option<Record>, Error> {
        let (name, mut reader) = (self.0.identity.name(id.as_bytes()), self.0.log.reader(BLOCK));
        for segment in self.0.segments().rev() {
            let entries = self.0.entries(&segment, Some(name.slot()))?.entries;
            let candidates = entries.iter().rev().filter(|entry| entry.name.hash() == name.hash());
            for address in candidates.filter_map(|entry| entry.place().address()) {
                let record = reader.record(address)?;
                if record.label.kind.has_id() && record.id() == id {
                    return Ok(Some(record));
                }
            }
        }
        Ok(None)
    }

    /// The current version of every document, in the order of the log. A damaged record is an error
    /// in its place, and does not hide those after it.
    pub fn documents(&self) -> Result<impl Iterator<Item = Result<Record, Error>> + use<>, Error> {
        self.current(Kind::is_document)
    }

    /// Every record that is in quarantine, oldest first.
    pub fn quarantined(
        &self,
    ) -> Result<impl Iterator<Item = Result<(Record, Quarantined), Error>> + use<>, Error> {
        let held = self.current(Kind::is_quarantine)?;
        Ok(held.filter_map(|record| {
            record.map(|it| Quarantined::of(&it).map(|note| (it, note))).transpose()
        }))
    }

    fn current(
        &self,
        wanted: fn(Kind) -> bool,
    ) -> Result<impl Iterator<Item = Result<Record, Error>> + use<>, Error> {
        let (mut index, quarantine) = (Index::new(), wanted(Kind::Quarantined));
        for segment in self.0.segments() {
            let entries = self.0.entries(&segment, None)?.entries;
            index.apply(&entries, |entry| entry.kind().is_quarantine() == quarantine);
        }
        let current = index.into_entries().filter(|entry| wanted(entry.kind()));
        let mut addresses: Vec<_> = current.filter_map(|entry| entry.place().address()).collect();
        addresses.sort_unstable();
        let mut reader = self.0.log.reader(Reader::SEQUENTIAL);
        Ok(addresses.into_iter().map(move |address| reader.record(address)))
    }

    /// Checks every stored byte. `progress` is told of each stretch of the log as it is done.
    pub fn verify(&self, progress: impl FnMut(u64)) -> Result<Verification, Error> {
        crate::verify::verify(&self.0, progress)
    }
}
