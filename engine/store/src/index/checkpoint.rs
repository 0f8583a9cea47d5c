//! The index entries of one segment, on disk.
//!
//! ```text
//! sealed Summary │ sealed Section for each slot that has entries
//! ```
//!
//! A checkpoint is written once its segment is full, and at a clean stop, so its cost follows what
//! was added and not the size of the store. One ID is looked up by reading one section of each.

use super::{Blocks, Entry, Place};
use crate::directory::{Directory, Handle};
use crate::sealed::{Sealed, version_of};
use crate::{Error, FORMAT_VERSION, Frame, quarantine};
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
    pub quarantine_bytes: i64,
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
    saved_end: u64,
    pub quarantine_bytes: i64,
    /// Each slot's entries are in the order of the log.
    pub entries: Blocks,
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
            self.quarantine_bytes += quarantine::cost(logged.label.kind, logged.body);
        }
    }

    pub fn is_saved(&self) -> bool {
        self.saved_end == self.end
    }

    /// Gives the checkpoint's bytes to `write`, in pieces, each with its offset. Returns their
    /// length.
    pub fn encode(
        &self,
        store: u64,
        version: u32,
        mut write: impl FnMut(&[u8], u64) -> Result<(), Error>,
    ) -> Result<u64, Error> {
        const PIECE_BYTES: usize = 256 << 10;
        let mut slots = vec![Vec::new(); Slot::COUNT];
        (0..)
            .zip(self.entries.iter())
            .for_each(|(position, entry)| slots[entry.name.slot().index()].push(position));
        let Self { start, end, quarantine_bytes, .. } = *self;
        let mut summary =
            Summary { store, start, end, quarantine_bytes, section_ends: vec![0; Slot::COUNT] };
        let (first, mut piece, mut written) = (summary.sealed().len() as u64, Vec::new(), 0);
        for (slot, positions) in slots.into_iter().enumerate() {
            if !positions.is_empty() {
                Section(
                    positions.into_iter().map(|position| *self.entries.get(position)).collect(),
                )
                .seal(version, &mut piece);
            }
            summary.section_ends[slot] = written + piece.len() as u32;
            if piece.len() >= PIECE_BYTES || slot + 1 == Slot::COUNT {
                write(&piece, first + u64::from(written))?;
                written = summary.section_ends[slot];
                piece.clear();
            }
        }
        write(&summary.sealed_as(version), 0).map(|()| first + u64::from(written))
    }

    pub fn save(&self, directory: &Directory, store: u64) -> Result<(), Error> {
        let fill = |file: &Handle| {
            self.encode(store, FORMAT_VERSION, |piece, offset| file.write_at(piece, offset))
        };
        directory.replace_with(&Checkpoint::name(self.start), fill)
    }
}

/// A checkpoint on disk.
pub(crate) struct Checkpoint {
    pub file: Handle,
    pub summary: Summary,
    /// The format that it was written in.
    pub version: u32,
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
        let head = file.read_up_to(0, 8 * Slot::COUNT)?;
        let (summary, summary_bytes) = Summary::unseal(&head, &file, 0)?;
        if (summary.store, summary.start, summary.section_ends.len()) != (store, start, Slot::COUNT)
        {
            return Err(file.damage(0, "it belongs to another segment or store"));
        }
        Ok(Some(Self { file, summary, version: version_of(&head), summary_bytes }))
    }

    /// Reads the entries of one slot, or of all.
    pub fn read(&self, only: Option<Slot>) -> Result<Draft, Error> {
        let Summary { start, end, quarantine_bytes, ref section_ends, .. } = self.summary;
        let edge =
            |slot: usize| slot.checked_sub(1).map_or(0, |before| section_ends[before] as usize);
        let slots = only.map_or(0..Slot::COUNT, |slot| slot.index()..slot.index() + 1);
        let offset = (self.summary_bytes + edge(slots.start)) as u64;
        let bytes = self.file.read(offset, edge(slots.end) - edge(slots.start))?;
        let (mut entries, mut at) = (Blocks::default(), 0);
        while at < bytes.len() {
            let (section, length) = Section::unseal(&bytes[at..], &self.file, offset + at as u64)?;
            section.0.into_iter().for_each(|entry| _ = entries.push(entry));
            at += length;
        }
        Ok(Draft { start, end, saved_end: end, quarantine_bytes, entries })
    }
}
