//! Asking a shard what its workflows remember of a key.

use super::pass::{Licence, Pass};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use starplane_runtime::mailbox::Receiver;
use starplane_runtime::supervision::Fault;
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
    /// Answers those that are due. The crew has been given every record below `position`.
    pub async fn attend(
        &mut self,
        pass: &mut Pass,
        licence: &Licence,
        position: u64,
    ) -> Result<(), Fault> {
        let room = HELD_MAX.saturating_sub(self.held.len());
        self.held.extend(std::iter::from_fn(|| self.inbox.try_recv()).take(room));
        let is_due = |query: &Query| {
            query.position <= position || query.patience.is_some_and(|end| end <= Instant::now())
        };
        // A question stays held until it is answered, so that it outlasts a crew that fails.
        while let Some(due) = self.held.iter().position(is_due) {
            pass.catch_up(licence).await?;
            let key = self.held[due].key.as_bytes();
            let (slot, digest) = (Slot::of_key(key), pass.shared.store.key_digest(key));
            let found = pass.crew.describe(slot, digest).await?;
            let Query { key, position: asked, answer, .. } = self.held.remove(due);
            let states = found.into_iter().map(|(workflow, state, restricted)| {
                let subdomain = pass.shared.plan.actors[pass.place.actor].id.clone();
                KeyState { subdomain, workflow, key: key.clone(), state, restricted }
            });
            // An asker that has gone wants nothing more.
            let _ = answer.send((states.collect(), asked <= position));
        }
        Ok(())
    }
}
