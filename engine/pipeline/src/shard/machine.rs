//! One workflow on one shard: its state, how much of the log is in that, and its checkpoints.

use super::feed::Place;
use crate::Plan;
use crate::workflow::{Installed, Table};
use starplane_runtime::{Slice, Slot};
use starplane_store::{Error, SavedSlot, StateKey, Store};
use xxhash_rust::xxh3::xxh3_64;

pub(super) struct Machine {
    pub workflow: Installed,
    pub table: Box<dyn Table>,
    key: StateKey,
    first_slot: usize,
    /// For each slot, the address below which its state has every record.
    positions: Vec<u64>,
    /// Where the last checkpoint goes on from, and its size.
    pub saved_at: u64,
    saved_bytes: u64,
}

impl Machine {
    /// One that has seen nothing.
    pub fn new(plan: &Plan, Place { actor, shard, shards }: Place, workflow: &Installed) -> Self {
        let (actor, slots) = (&plan.actors[actor], Slot::owned_by(shard, shards));
        let (keys, bytes) = (actor.state.keys_max, actor.state.bytes_max);
        let (version, accepts) = (workflow.version, workflow.accepts.join(" "));
        let decisive = format!("{version} {keys} {bytes} {} {accepts}", actor.routes_digest);
        let owner = format!("{}.{}", actor.id.replace('/', "."), workflow.name);
        Self {
            workflow: workflow.clone(),
            table: (workflow.new_table)(slots.clone(), actor.state),
            key: StateKey { owner, fingerprint: xxh3_64(decisive.as_bytes()), shard, shards },
            first_slot: slots.start,
            positions: vec![0; slots.len()],
            saved_at: 0,
            saved_bytes: 0,
        }
    }

    /// Whether a record is not yet in the state. It then counts as being there.
    #[inline]
    pub fn advance(&mut self, slot: Slot, address: u64) -> bool {
        let position = &mut self.positions[slot.index() - self.first_slot];
        let is_new = address >= *position;
        *position = (address + 1).max(*position);
        is_new
    }

    /// Loads the last checkpoint. A slot that has none is left to be rebuilt from the log.
    pub async fn restore(&mut self, store: &Store) -> Result<(), Error> {
        let (saved, mut slice) = (store.load_state(self.key.clone()).await?, Slice::default());
        self.saved_at = u64::MAX;
        for (offset, SavedSlot { resume, position, bytes }) in saved.into_iter().enumerate() {
            let is_read =
                position > 0 && self.table.decode(self.first_slot + offset, &bytes).is_some();
            self.positions[offset] = if is_read { position } else { 0 };
            self.saved_at = self.saved_at.min(if is_read { resume } else { 0 });
            self.saved_bytes += bytes.len() as u64;
            if slice.is_spent() {
                slice.renew().await;
            }
        }
        Ok(())
    }

    /// Whether a checkpoint at `resume` would save more reading than it costs, and at least
    /// `bytes`.
    pub fn is_worth_saving(&self, resume: u64, bytes: u64) -> bool {
        resume.saturating_sub(self.saved_at) >= bytes.max(2 * self.saved_bytes)
    }

    /// Starts to save a checkpoint. The state must have every record below `resume`.
    pub async fn save(&mut self, store: &Store, resume: u64) {
        let (mut slots, mut slice) = (Vec::new(), Slice::default());
        self.saved_at = resume;
        for (offset, &position) in self.positions.iter().enumerate() {
            match self.table.encode(self.first_slot + offset) {
                Ok(bytes) => {
                    slots.push(SavedSlot { resume, position: position.max(resume), bytes })
                }
                Err(error) => {
                    return tracing::warn!("cannot save the state of {}: {error}", self.key.owner);
                }
            }
            if slice.is_spent() {
                slice.renew().await;
            }
        }
        self.saved_bytes = slots.iter().map(|slot| slot.bytes.len() as u64).sum();
        store.save_state(self.key.clone(), slots).await;
    }
}
