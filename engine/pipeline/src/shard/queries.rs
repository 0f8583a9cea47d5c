//! Asking a shard what its workflows remember of a key.

use super::pass::Pass;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use starplane_runtime::mailbox::Receiver;
use starplane_runtime::{Slot, oneshot};
use std::time::Instant;

/// How many questions may wait for a shard to catch up.
const HELD_MAX: usize = 64;

/// What one workflow remembers of one key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyState {
    /// The subdomain.
    pub subdomain: String,
    /// The workflow.
    pub workflow: String,
    /// The key.
    pub key: String,
    /// The state.
    pub state: Value,
    /// Whether anything restricted has gone into it.
    pub restricted: bool,
}

/// A shard's states of a key, and whether they have all that was committed before the question.
pub(crate) type Finding = (Vec<KeyState>, bool);

pub(crate) struct Query {
    pub key: String,
    /// The answer waits until the shard has come this far in the log, or until `patience` ends.
    pub position: u64,
    pub patience: Option<Instant>,
    pub answer: oneshot::Sender<Finding>,
}

/// A shard's questions.
pub(super) struct Queries {
    pub inbox: Receiver<Query>,
    pub held: Vec<Query>,
}

impl Queries {
    /// Answers those that are due. The shard has handled every record below `position`.
    pub fn attend(&mut self, pass: &Pass, position: u64) {
        let room = HELD_MAX.saturating_sub(self.held.len());
        self.held.extend(std::iter::from_fn(|| self.inbox.try_recv()).take(room));
        let is_due = |query: &mut Query| {
            query.position <= position || query.patience.is_some_and(|end| end <= Instant::now())
        };
        for Query { key, position: asked, answer, .. } in self.held.extract_if(.., is_due) {
            let (slot, actor) =
                (Slot::of_key(key.as_bytes()), &pass.shared.plan.actors[pass.place.actor]);
            let states = pass.worker.machines.iter().filter_map(|machine| {
                let (state, restricted) = machine
                    .table
                    .describe(slot.index(), pass.shared.store.key_digest(key.as_bytes()))?;
                let (subdomain, workflow) = (actor.id.clone(), machine.workflow.name.into());
                Some(KeyState { subdomain, workflow, key: key.clone(), state, restricted })
            });
            // An asker that has gone wants nothing more.
            let _ = answer.send((states.collect(), asked <= position));
        }
    }
}
