//! The checkpoints of one workflow on one shard. They are kept in the store, wherever the state is.

use super::crew::Crew;
use super::feed::Place;
use super::pass::lost;
use crate::Plan;
use crate::workflow::Installed;
use starplane_runtime::Slot;
use starplane_runtime::supervision::Fault;
use starplane_store::{SavedSlot, StateKey, Store};
use xxhash_rust::xxh3::xxh3_64;

pub(super) struct Checkpoint {
    /// The position of its workflow among the actor's.
    machine: usize,
    key: StateKey,
    /// Where the last one goes on from, and its size.
    pub saved_at: u64,
    saved_bytes: u64,
}

impl Checkpoint {
    /// One for each of a shard's workflows.
    pub fn all(plan: &Plan, Place { actor, shard, shards }: Place) -> Vec<Self> {
        let actor = &plan.actors[actor];
        let (keys, bytes) = (actor.state.keys_max, actor.state.bytes_max);
        let checkpoint = |(machine, workflow): (usize, &Installed)| {
            let (version, accepts) = (workflow.version, workflow.accepts.join(" "));
            let decisive = format!("{version} {keys} {bytes} {} {accepts}", actor.routes_digest);
            let owner = format!("{}.{}", actor.id.replace('/', "."), workflow.name);
            let key = StateKey { owner, fingerprint: xxh3_64(decisive.as_bytes()), shard, shards };
            Self { machine, key, saved_at: 0, saved_bytes: 0 }
        };
        actor.workflows.iter().enumerate().map(checkpoint).collect()
    }

    /// Gives a new crew the last checkpoint.
    pub async fn restore(&mut self, store: &Store, crew: &mut Crew) -> Result<(), Fault> {
        let slots = store.load_state(self.key.clone()).await.map_err(lost)?;
        self.saved_bytes = bytes_of(&slots);
        self.saved_at = crew.load(self.machine, &slots).await?;
        Ok(())
    }

    /// Whether one at `resume` would save more reading than it costs, and at least `bytes`.
    pub fn is_worth_saving(&self, resume: u64, bytes: u64) -> bool {
        resume.saturating_sub(self.saved_at) >= bytes.max(2 * self.saved_bytes)
    }

    /// Starts to save one. The state must have every record below `resume`.
    pub async fn save(&mut self, store: &Store, crew: &mut Crew, resume: u64) -> Result<(), Fault> {
        let count = Slot::owned_by(self.key.shard, self.key.shards).len();
        self.saved_at = resume;
        match crew.save(self.machine, count, resume).await? {
            Ok(slots) => {
                self.saved_bytes = bytes_of(&slots);
                store.save_state(self.key.clone(), slots).await;
            }
            Err(error) => tracing::warn!("cannot save the state of {}: {error}", self.key.owner),
        }
        Ok(())
    }
}

fn bytes_of(slots: &[SavedSlot]) -> u64 {
    slots.iter().map(|slot| slot.bytes.len() as u64).sum()
}
