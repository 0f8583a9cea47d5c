//! The index: for each name, where its current record is.
//!
//! An entry takes 32 bytes, and the tables that find it take 6 to 10 more. Entries lie in the order
//! of their arrival, in fixed blocks, so none is ever moved and a new one is a sequential write.
//! There is a table for each slot, so that no growth stalls for long.

mod checkpoint;
mod table;

pub(crate) use checkpoint::{Checkpoint, Draft};

use crate::{Address, Kind, Label, Name};
use starplane_runtime::Slot;
use table::Table;

/// Where a record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Committed(Address),
    /// It is not committed yet, and has this number among its shard's writes.
    InFlight(u64),
}

impl Place {
    /// Its address, if it is committed.
    pub fn address(self) -> Option<Address> {
        match self {
            Self::Committed(address) => Some(address),
            Self::InFlight(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) struct Entry {
    pub name: Name,
    /// From the top: the place's number, whether it is in flight, restricted, and the kind.
    packed: u64,
    digest: [u64; 2],
}

impl Entry {
    const KIND: u64 = 0b111;
    const RESTRICTED: u64 = 1 << 3;
    const IN_FLIGHT: u64 = 1 << 4;
    const FLAG_BITS: u32 = 5;

    #[inline]
    pub fn new(name: Name, label: &Label, place: Place) -> Self {
        let packed = label.kind as u64 | (u64::from(label.restricted) * Self::RESTRICTED);
        let mut entry =
            Self { name, packed, digest: [label.digest as u64, (label.digest >> 64) as u64] };
        entry.set_place(place);
        entry
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        Kind::ALL[(self.packed & Self::KIND) as usize]
    }

    #[inline]
    pub fn restricted(&self) -> bool {
        self.packed & Self::RESTRICTED != 0
    }

    #[inline]
    pub fn digest(&self) -> u128 {
        u128::from(self.digest[1]) << 64 | u128::from(self.digest[0])
    }

    pub fn place(&self) -> Place {
        let number = self.packed >> Self::FLAG_BITS;
        match Address::new(number) {
            Some(address) if self.packed & Self::IN_FLIGHT == 0 => Place::Committed(address),
            _ => Place::InFlight(number),
        }
    }

    #[inline]
    pub fn set_place(&mut self, place: Place) {
        let place = match place {
            Place::Committed(address) => address.get() << Self::FLAG_BITS,
            Place::InFlight(number) => number << Self::FLAG_BITS | Self::IN_FLIGHT,
        };
        self.packed = place | self.packed & (Self::KIND | Self::RESTRICTED);
    }
}

/// Entries in the order of their arrival.
#[derive(Default)]
pub(crate) struct Blocks(Vec<Vec<Entry>>);

impl Blocks {
    /// mimalloc packs blocks of 16 KiB tightly. It gives one of 128 KiB half as much again, and
    /// under huge pages that slack is resident.
    const ENTRIES: usize = 512;

    #[inline]
    fn get(&self, position: u32) -> &Entry {
        &self.0[position as usize / Self::ENTRIES][position as usize % Self::ENTRIES]
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Entry> {
        self.0.iter().flatten()
    }

    #[inline]
    fn push(&mut self, entry: Entry) -> u32 {
        if self.0.last().is_none_or(|block| block.len() == Self::ENTRIES) {
            self.0.push(Vec::with_capacity(Self::ENTRIES));
        }
        let last = self.0.len() - 1;
        self.0[last].push(entry);
        u32::try_from(last * Self::ENTRIES + self.0[last].len() - 1)
            .expect("a shard holds 2^32 names")
    }
}

/// The entries of some slots. An entry keeps its position for as long as the index lives.
pub(crate) struct Index {
    tables: Box<[Table; Slot::COUNT]>,
    entries: Blocks,
}

/// The bits of a name that did not pick its table.
#[inline]
fn table_hash(name: Name) -> u64 {
    name.hash() / Slot::COUNT as u64
}

impl Index {
    pub fn new() -> Self {
        Self {
            tables: Box::new(std::array::from_fn(|_| Table::default())),
            entries: Blocks::default(),
        }
    }

    /// The entries whose names have the same hash as `name`, with their positions.
    #[inline]
    pub fn candidates(&self, name: Name) -> impl Iterator<Item = (u32, &Entry)> {
        let positions = self.tables[name.slot().index()].find(table_hash(name));
        let entries = positions.map(|position| (position, self.entries.get(position)));
        entries.filter(move |(_, entry)| entry.name.hash() == name.hash())
    }

    /// Starts to bring the tables' parts for `names` into the cache. In this tight loop, the CPU
    /// waits for many of them at once.
    pub fn warm(&self, names: impl Iterator<Item = Name>) {
        let touch = |name: Name| self.tables[name.slot().index()].touch(table_hash(name));
        std::hint::black_box(names.fold(0, |any, name| any | touch(name)));
    }

    /// A name with the same hash as `name` that no entry has.
    #[inline]
    pub fn unused_twin(&self, name: Name) -> Name {
        let mut twins = (0..Name::TWINS).map(|number| name.twin(number));
        let unused = twins.find(|&twin| self.candidates(name).all(|(_, entry)| entry.name != twin));
        unused.expect("seventeen IDs do not share a keyed 60-bit hash")
    }

    #[inline]
    pub fn get_mut(&mut self, position: u32) -> &mut Entry {
        let position = position as usize;
        &mut self.entries.0[position / Blocks::ENTRIES][position % Blocks::ENTRIES]
    }

    /// Adds an entry whose name is not in use, and returns its position.
    #[inline]
    pub fn insert(&mut self, entry: Entry) -> u32 {
        let position = self.entries.push(entry);
        let hash_of = |position| table_hash(self.entries.get(position).name);
        self.tables[entry.name.slot().index()].insert(table_hash(entry.name), position, hash_of);
        position
    }

    /// Adds those of `entries` that are `wanted`, each in place of any that has its name.
    pub fn apply(&mut self, entries: &Blocks, wanted: impl Fn(&Entry) -> bool) {
        for block in &entries.0 {
            let block = || block.iter().filter(|entry| wanted(entry));
            self.warm(block().map(|entry| entry.name));
            for &entry in block() {
                let earlier =
                    self.candidates(entry.name).find(|(_, other)| other.name == entry.name);
                match earlier.map(|(position, _)| position) {
                    Some(position) => *self.get_mut(position) = entry,
                    None => _ = self.insert(entry),
                }
            }
        }
    }

    /// Every entry. Memory is freed along the way.
    pub fn into_entries(self) -> impl Iterator<Item = Entry> {
        self.entries.0.into_iter().flatten()
    }
}
