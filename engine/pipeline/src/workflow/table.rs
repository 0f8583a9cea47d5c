//! One workflow's state on one shard.
//!
//! Each slot is bounded by itself, and forgets the keys that were touched longest ago. So what is
//! remembered does not depend on the number of shards.

use super::{Effects, Event, Workflow};
use compact_str::CompactString;
use hashbrown::HashMap;
use hashbrown::hash_map::EntryRef;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};
use starplane_runtime::Slot;
use starplane_runtime::supervision::panic_text;
use std::borrow::Cow;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// A longer key is remembered by its digest.
const KEY_BYTES_MAX: usize = 512;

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
    /// A key's state, and whether it is restricted.
    fn describe(&self, slot: usize, key: &str) -> Option<(Value, bool)>;
    fn encode(&self, slot: usize) -> Result<Vec<u8>, rmp_serde::encode::Error>;
    /// Replaces a slot's state with what [`Table::encode`] gave, if that can be read.
    fn decode(&mut self, slot: usize, bytes: &[u8]) -> bool;
    /// How many keys it has, and how many it has forgotten.
    fn census(&self) -> (u64, u64);
}

#[derive(Default, Serialize, Deserialize)]
struct Entry<S> {
    #[serde(rename = "s")]
    state: S,
    /// The address of its last event.
    #[serde(rename = "t")]
    touched: u64,
    #[serde(rename = "r")]
    restricted: bool,
}

#[derive(Default, Serialize, Deserialize)]
struct Keys<S> {
    entries: HashMap<CompactString, Entry<S>>,
    bytes: usize,
    evicted: u64,
}

struct Typed<W: Workflow> {
    workflow: Arc<W>,
    first: usize,
    slots: Vec<Keys<W::State>>,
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
        slots: slots.map(|_| Keys::default()).collect(),
        limits,
    })
}

#[inline]
fn bounded(key: &str) -> Cow<'_, str> {
    match key.len() {
        ..=KEY_BYTES_MAX => key.into(),
        _ => format!("\0{}", faster_hex::hex_string(&Sha256::digest(key))).into(),
    }
}

impl<W: Workflow> Typed<W> {
    #[inline]
    fn weight(key: &str, state: &W::State) -> usize {
        64 + key.len() + size_of::<W::State>() + W::weight(state)
    }

    /// Forgets an eighth more than it must, so that this is rare.
    #[cold]
    fn evict(keys: &mut Keys<W::State>, StateLimits { keys_max, bytes_max }: StateLimits) {
        let aged = keys
            .entries
            .iter()
            .map(|(key, entry)| (entry.touched, Self::weight(key, &entry.state)));
        let mut aged: Vec<_> = aged.collect();
        aged.sort_unstable();
        let mut last = 0;
        for (left, &(touched, weight)) in (1..=aged.len()).rev().zip(&aged) {
            if left <= keys_max - keys_max / 8 && keys.bytes <= bytes_max - bytes_max / 8 {
                break;
            }
            (last, keys.bytes, keys.evicted) =
                (touched, keys.bytes.saturating_sub(weight), keys.evicted + 1);
        }
        keys.entries.retain(|_, entry| entry.touched > last);
    }
}

impl<W: Workflow> Table for Typed<W> {
    fn handle(
        &mut self,
        slot: usize,
        event: &Event,
        effects: &mut Effects,
        is_careful: bool,
    ) -> Result<bool, Setback> {
        let (keys, key) = (&mut self.slots[slot - self.first], bounded(event.key));
        let mut attempt = |state: &mut W::State| match catch_unwind(AssertUnwindSafe(|| {
            self.workflow.handle(state, event, effects)
        })) {
            Ok(result) => result.map_err(|rejection| Setback::Rejected(rejection.to_string())),
            Err(panic) => Err(Setback::Crashed(panic_text(&*panic).into())),
        };
        let (entry, result) = match keys.entries.entry_ref(&*key) {
            EntryRef::Vacant(vacant) => {
                let mut entry = Entry::default();
                attempt(&mut entry.state)?;
                if size_of::<W::State>() == 0 {
                    return Ok(event.restricted);
                }
                (vacant.insert_with_key(CompactString::new(&key), entry), Ok(()))
            }
            EntryRef::Occupied(occupied) => {
                let entry = occupied.into_mut();
                let (before, weight) =
                    (is_careful.then(|| entry.state.clone()), Self::weight(&key, &entry.state));
                let result = attempt(&mut entry.state);
                if let Err(crash @ Setback::Crashed(_)) = result {
                    before.into_iter().for_each(|before| entry.state = before);
                    return Err(crash);
                }
                keys.bytes = keys.bytes.saturating_sub(weight);
                (entry, result)
            }
        };
        (entry.touched, entry.restricted) = (event.address, entry.restricted || event.restricted);
        keys.bytes += Self::weight(&key, &entry.state);
        let restricted = entry.restricted;
        if keys.entries.len() > self.limits.keys_max || keys.bytes > self.limits.bytes_max {
            Self::evict(keys, self.limits);
        }
        result.map(|()| restricted)
    }

    fn describe(&self, slot: usize, key: &str) -> Option<(Value, bool)> {
        let entry = self.slots[slot - self.first].entries.get(&*bounded(key))?;
        Some((W::describe(&entry.state), entry.restricted))
    }

    fn encode(&self, slot: usize) -> Result<Vec<u8>, rmp_serde::encode::Error> {
        rmp_serde::to_vec_named(&self.slots[slot - self.first])
    }

    fn decode(&mut self, slot: usize, bytes: &[u8]) -> bool {
        rmp_serde::from_slice(bytes).map(|keys| self.slots[slot - self.first] = keys).is_ok()
    }

    fn census(&self) -> (u64, u64) {
        let each = self.slots.iter().map(|keys| (keys.entries.len() as u64, keys.evicted));
        each.fold((0, 0), |sum, slot| (sum.0 + slot.0, sum.1 + slot.1))
    }
}
