//! One workflow on one shard: its state, and how much of the log is in that.

use super::feed::Place;
use crate::Plan;
use crate::workflow::{Installed, Mentioned, Table};
use starplane_runtime::Slot;
use starplane_store::SavedSlot;

pub(super) struct Machine {
    pub workflow: Installed,
    pub table: Box<dyn Table>,
    pub mentioned: Mentioned,
    first_slot: usize,
    /// For each slot, the address below which its state has every record.
    positions: Vec<u64>,
}

impl Machine {
    /// One that has seen nothing.
    pub fn new(plan: &Plan, Place { actor, shard, shards }: Place, workflow: &Installed) -> Self {
        let slots = Slot::owned_by(shard, shards);
        Self {
            workflow: workflow.clone(),
            table: (workflow.new_table)(slots.clone(), plan.actors[actor].state),
            mentioned: Mentioned::default(),
            first_slot: slots.start,
            positions: vec![0; slots.len()],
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

    /// Loads the checkpoint of its nth slot, and returns where in the log that slot goes on from.
    /// One that cannot be read is left to be rebuilt from the start.
    pub fn load(&mut self, nth: usize, (resume, position): (u64, u64), bytes: &[u8]) -> u64 {
        let is_read = position > 0 && self.table.decode(self.first_slot + nth, bytes).is_some();
        self.positions[nth] = if is_read { position } else { 0 };
        if is_read { resume } else { 0 }
    }

    /// The checkpoint of its nth slot, whose state must have every record below `resume`.
    pub fn save(&self, nth: usize, resume: u64) -> Result<SavedSlot, String> {
        let bytes = self.table.encode(self.first_slot + nth).map_err(|error| error.to_string())?;
        Ok(SavedSlot { resume, position: self.positions[nth].max(resume), bytes })
    }
}
