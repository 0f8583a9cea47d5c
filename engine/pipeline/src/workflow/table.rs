//! One workflow's state on one shard.
//!
//! Each slot is bounded by itself, and forgets the keys that were touched longest ago. So what is
//! remembered does not depend on the number of shards. A key is known by its keyed digest, which
//! takes the same room however long the key is.

use super::{Effects, Event, Rejection, Workflow};
use hashbrown::HashTable;
use serde_json::Value;
use starplane_runtime::Slot;
use starplane_runtime::supervision::panic_text;
use starplane_store::{Frame, Logged};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// How much one workflow of one subdomain may remember.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StateLimits {
    pub keys_max: usize,
    pub bytes_max: usize,
}

impl Default for StateLimits {
    fn default() -> Self {
        Self { keys_max: 1 << 20, bytes_max: 256 << 20 }
    }
}

/// Why an event was not handled.
pub(crate) enum Setback {
    Rejected(String),
    Crashed(String),
}

impl Setback {
    /// Runs a workflow's code.
    #[inline(always)]
    pub(super) fn guard(code: impl FnOnce() -> Result<(), Rejection>) -> Result<(), Self> {
        match catch_unwind(AssertUnwindSafe(code)) {
            Ok(result) => result.map_err(|rejection| Self::Rejected(rejection.to_string())),
            Err(panic) => Err(Self::Crashed(panic_text(&*panic).into())),
        }
    }
}

/// The state of some slots, whatever its type. Slots are given by their numbers.
pub(crate) trait Table: Send {
    /// Handles an event, and says whether the key's state rests on anything restricted. With
    /// `is_careful`, a crash leaves the state as it was; without, the table must be dropped.
    fn handle(
        &mut self,
        slot: usize,
        event: &Event,
        effects: &mut Effects,
        is_careful: bool,
    ) -> Result<bool, Setback>;
    /// Starts to bring some records' states into the cache. In this tight loop, the CPU waits for
    /// many of them at once.
    fn warm(&self, records: &[Logged]);
    /// For a monitor, the positions in a frame of the documents that it wants to inspect.
    fn notice(&mut self, _frame: &Frame) -> Vec<usize> {
        Vec::new()
    }
    /// A key's state, and whether it is restricted.
    fn describe(&self, slot: usize, key: u128) -> Option<(Value, bool)>;
    fn encode(&self, slot: usize) -> Result<Vec<u8>, rmp_serde::encode::Error>;
    /// Replaces a slot's state with what [`Table::encode`] gave, if that can be read.
    fn decode(&mut self, slot: usize, bytes: &[u8]) -> Option<()>;
    /// How many keys it has, and how many it has forgotten.
    fn census(&self) -> (u64, u64);
}

struct Entry<S> {
    key: [u64; 2],
    /// The address of its last event, and in the lowest bit whether it is restricted.
    mark: u64,
    state: S,
}

impl<S> Entry<S> {
    #[inline]
    fn hash(&self) -> u64 {
        self.key[0]
    }

    #[inline]
    fn is_restricted(&self) -> bool {
        self.mark & 1 == 1
    }
}

#[inline]
fn halves(key: u128) -> [u64; 2] {
    [key as u64, (key >> 64) as u64]
}

struct Keys<W: Workflow> {
    entries: HashTable<Entry<W::State>>,
    bytes: usize,
    evicted: u64,
}

impl<W: Workflow> Keys<W> {
    fn new() -> Self {
        Self { entries: HashTable::new(), bytes: 0, evicted: 0 }
    }

    /// The table is between a half and seven eighths full.
    #[inline]
    fn weight(state: &W::State) -> usize {
        size_of::<Entry<W::State>>() * 3 / 2 + W::weight(state)
    }

    fn insert(&mut self, entry: Entry<W::State>) {
        self.bytes += Self::weight(&entry.state);
        self.entries.insert_unique(entry.hash(), entry, Entry::hash);
    }

    /// Forgets an eighth more than it must, so that this is rare.
    #[cold]
    fn evict(&mut self, StateLimits { keys_max, bytes_max }: StateLimits) {
        let mut aged: Vec<_> =
            self.entries.iter().map(|it| (it.mark, Self::weight(&it.state))).collect();
        aged.sort_unstable();
        let mut last = 0;
        for (left, &(mark, weight)) in (1..=aged.len()).rev().zip(&aged) {
            if left <= keys_max - keys_max / 8 && self.bytes <= bytes_max - bytes_max / 8 {
                break;
            }
            (last, self.bytes, self.evicted) =
                (mark, self.bytes.saturating_sub(weight), self.evicted + 1);
        }
        self.entries.retain(|entry| entry.mark > last);
    }
}

struct Typed<W: Workflow> {
    workflow: Arc<W>,
    first: usize,
    slots: Vec<Keys<W>>,
    /// For one slot.
    limits: StateLimits,
}

pub(super) fn new<W: Workflow>(
    workflow: Arc<W>,
    slots: Range<usize>,
    whole: StateLimits,
) -> Box<dyn Table> {
    let limits = StateLimits {
        keys_max: whole.keys_max / Slot::COUNT,
        bytes_max: whole.bytes_max / Slot::COUNT,
    };
    Box::new(Typed {
        workflow,
        first: slots.start,
        slots: slots.map(|_| Keys::new()).collect(),
        limits,
    })
}

impl<W: Workflow> Table for Typed<W> {
    fn handle(
        &mut self,
        slot: usize,
        event: &Event,
        effects: &mut Effects,
        is_careful: bool,
    ) -> Result<bool, Setback> {
        let (keys, key) = (&mut self.slots[slot - self.first], halves(event.key.1));
        let mut attempt =
            |state: &mut W::State| Setback::guard(|| self.workflow.handle(state, event, effects));
        let mark = event.address << 1 | u64::from(event.restricted);
        let result = match keys.entries.find_mut(key[0], |entry| entry.key == key) {
            None => {
                let mut state = W::State::default();
                attempt(&mut state)?;
                if size_of::<W::State>() > 0 {
                    keys.insert(Entry { key, mark, state });
                }
                Ok(event.restricted)
            }
            Some(entry) => {
                let (before, weight) =
                    (is_careful.then(|| entry.state.clone()), W::weight(&entry.state));
                let result = attempt(&mut entry.state);
                if let Err(crash @ Setback::Crashed(_)) = result {
                    before.into_iter().for_each(|before| entry.state = before);
                    return Err(crash);
                }
                entry.mark = mark | entry.mark & 1;
                keys.bytes = (keys.bytes + W::weight(&entry.state)).saturating_sub(weight);
                result.map(|()| entry.is_restricted())
            }
        };
        if keys.entries.len() > self.limits.keys_max || keys.bytes > self.limits.bytes_max {
            keys.evict(self.limits);
        }
        result
    }

    fn warm(&self, records: &[Logged]) {
        let mut touched = 0;
        for Logged { label, brief, body, .. } in records {
            if W::READS {
                touched ^=
                    u64::from(body.iter().step_by(64).take(10).fold(0, |any, byte| any ^ byte));
            }
            let Some(brief) = brief else { continue };
            let entries = &self.slots[label.key_slot().index() - self.first].entries;
            touched ^= entries.find(brief.key as u64, |_| true).map_or(0, |it| it.mark ^ it.key[0]);
        }
        std::hint::black_box(touched);
    }

    fn describe(&self, slot: usize, key: u128) -> Option<(Value, bool)> {
        let entry =
            self.slots[slot - self.first].entries.find(key as u64, |it| it.key == halves(key))?;
        Some((W::describe(&entry.state), entry.is_restricted()))
    }

    /// The counts of its keys and of those forgotten, and then each key, mark and state. Numbers
    /// are little-endian, and a state is MessagePack.
    fn encode(&self, slot: usize) -> Result<Vec<u8>, rmp_serde::encode::Error> {
        let Keys { entries, evicted, .. } = &self.slots[slot - self.first];
        let mut bytes = Vec::with_capacity(16 + entries.len() * (24 + size_of::<W::State>() / 2));
        bytes.extend_from_slice(
            [entries.len() as u64, *evicted].map(u64::to_le_bytes).as_flattened(),
        );
        for Entry { key, mark, state } in entries {
            bytes.extend_from_slice([key[0], key[1], *mark].map(u64::to_le_bytes).as_flattened());
            rmp_serde::encode::write_named(&mut bytes, state)?;
        }
        Ok(bytes)
    }

    fn decode(&mut self, slot: usize, mut bytes: &[u8]) -> Option<()> {
        let word =
            |bytes: &mut &[u8]| Some(u64::from_le_bytes(*bytes.split_off(..8)?.first_chunk()?));
        let (count, evicted) = (word(&mut bytes)? as usize, word(&mut bytes)?);
        let mut keys =
            Keys { entries: HashTable::with_capacity(count.min(bytes.len())), bytes: 0, evicted };
        for _ in 0..count {
            let (key, mark) = ([word(&mut bytes)?, word(&mut bytes)?], word(&mut bytes)?);
            keys.insert(Entry { key, mark, state: rmp_serde::from_read(&mut bytes).ok()? });
        }
        self.slots[slot - self.first] = keys;
        Some(())
    }

    fn census(&self) -> (u64, u64) {
        let each = self.slots.iter().map(|keys| (keys.entries.len() as u64, keys.evicted));
        each.fold((0, 0), |sum, slot| (sum.0 + slot.0, sum.1 + slot.1))
    }
}
