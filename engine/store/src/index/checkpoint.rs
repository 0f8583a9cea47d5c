//! The index entries of one segment, on disk.
//!
//! ```text
//! sealed Summary │ sealed Section for each slot that has entries
//! ```
//!
//! A checkpoint is written once its segment is full, and at a clean stop, so its cost follows what
//! was added and not the size of the store. One ID is looked up by reading one section of each.

use super::{Entry, Place};
use crate::directory::{Directory, Handle};
use crate::sealed::Sealed;
use crate::{Error, Frame, Kind, record};
use rkyv::{Archive, Deserialize, Serialize};
use starplane_runtime::Slot;

const FOLDER: &str = "index";
const EXTENSION: &str = ".entries";

#[derive(Archive, Serialize, Deserialize)]
pub(crate) struct Summary {
    store: u64,
    /// The stretch of the log that it covers.
    start: u64,
    pub end: u64,
    pub quarantine_bytes: u64,
    /// Where each slot's section ends, counted from the end of this summary.
    section_ends: Vec<u32>,
}

impl Sealed for Summary {
    const MAGIC: &[u8; 8] = b"SPLINDEX";
}

/// One slot's entries, in the order of the log.
#[derive(Archive, Serialize, Deserialize)]
struct Section(Vec<Entry>);

impl Sealed for Section {
    const MAGIC: &[u8; 8] = b"SPLSLOT_";
}

/// A checkpoint that is still growing, in memory.
#[derive(Default)]
pub(crate) struct Draft {
    pub start: u64,
    pub end: u64,
    /// The end of the checkpoint that is on disk.
    pub saved_end: u64,
    pub quarantine_bytes: u64,
    /// Each slot's entries are in the order of the log.
    pub entries: Vec<Entry>,
}

impl Draft {
    /// An empty draft for the segment at `start`.
    pub fn new(start: u64) -> Self {
        Self { start, end: start, saved_end: start, ..Self::default() }
    }

    pub fn add(&mut self, frame: &Frame) {
        debug_assert_eq!(frame.start, self.end);
        self.end = frame.end;
        for logged in frame.records() {
            self.entries.push(Entry::new(
                logged.name,
                logged.label,
                Place::Committed(logged.address),
            ));
            if logged.label.kind == Kind::Quarantined {
                self.quarantine_bytes += (record::OVERHEAD + logged.body.len()) as u64;
            }
        }
    }

    /// Whether the tail is long enough to be worth rewriting the whole checkpoint for.
    pub fn is_worth_saving(&self) -> bool {
        (self.end - self.saved_end) * 32 > self.end - self.start
    }

    pub fn encode(&self, store: u64) -> Vec<u8> {
        let capacity = self.entries.len() / Slot::COUNT * 5 / 4;
        let mut sections: Vec<_> = (0..Slot::COUNT).map(|_| Vec::with_capacity(capacity)).collect();
        self.entries.iter().for_each(|&entry| sections[entry.name.slot().index()].push(entry));
        let mut body = Vec::with_capacity((self.entries.len() + Slot::COUNT) * size_of::<Entry>());
        let section_ends = sections.into_iter().map(|entries| {
            if !entries.is_empty() {
                Section(entries).seal(&mut body);
            }
            body.len() as u32
        });
        let Self { start, end, quarantine_bytes, .. } = *self;
        let summary =
            Summary { store, start, end, quarantine_bytes, section_ends: section_ends.collect() };
        body.splice(..0, summary.sealed());
        body
    }

    pub fn save(&self, directory: &Directory, store: u64) -> Result<(), Error> {
        directory.replace(&Checkpoint::name(self.start), &self.encode(store))
    }
}

/// A checkpoint on disk.
pub(crate) struct Checkpoint {
    pub file: Handle,
    pub summary: Summary,
    summary_bytes: usize,
}

impl Checkpoint {
    pub const FOLDER: &str = FOLDER;

    pub fn name(start: u64) -> String {
        format!("{FOLDER}/{start:016x}{EXTENSION}")
    }

    /// The starts of the segments that have checkpoints.
    pub fn list(directory: &Directory) -> Result<Vec<u64>, Error> {
        directory.addresses(FOLDER, EXTENSION)
    }

    pub fn open(directory: &Directory, store: u64, start: u64) -> Result<Option<Self>, Error> {
        let Some(file) = directory.find(&Self::name(start))? else { return Ok(None) };
        let (summary, summary_bytes) =
            Summary::unseal(&file.read_start(8 * Slot::COUNT)?, &file, 0)?;
        if (summary.store, summary.start, summary.section_ends.len()) != (store, start, Slot::COUNT)
        {
            return Err(file.damage(0, "it belongs to another segment or store"));
        }
        Ok(Some(Self { file, summary, summary_bytes }))
    }

    /// Reads the entries of one slot, or of all.
    pub fn read(&self, only: Option<Slot>) -> Result<Draft, Error> {
        let Summary { start, end, quarantine_bytes, ref section_ends, .. } = self.summary;
        let edge =
            |slot: usize| slot.checked_sub(1).map_or(0, |before| section_ends[before] as usize);
        let slots = only.map_or(0..Slot::COUNT, |slot| slot.index()..slot.index() + 1);
        let offset = (self.summary_bytes + edge(slots.start)) as u64;
        let bytes = self.file.read(offset, edge(slots.end) - edge(slots.start))?;
        let (mut entries, mut at) = (Vec::with_capacity(bytes.len() / size_of::<Entry>()), 0);
        while at < bytes.len() {
            let (section, length) = Section::unseal(&bytes[at..], &self.file, offset + at as u64)?;
            entries.extend(section.0);
            at += length;
        }
        Ok(Draft { start, end, saved_end: end, quarantine_bytes, entries })
    }
}
