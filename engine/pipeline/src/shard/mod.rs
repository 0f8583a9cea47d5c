//! The key shards: each follows the log, and runs its actor's workflows and transforms on the
//! records whose keys it owns.
//!
//! ```text
//! commit ─▶ Dispatch ─▶ Parcel ─▶ Feed ─▶ Job ─▶ Crew ─▶ Made ─▶ store ─▶ the shard's cursor
//!                        the log ──┘
//! ```
//!
//! # Invariants
//!
//! 1. The log is a shard's mailbox. A parcel only saves it a read, so a commit never waits for a
//!    shard, and a restart loses nothing.
//! 2. A cursor passes a frame only when all that derives from it is committed. After a crash the
//!    rest is made again, the same.
//! 3. A checkpoint is taken only when all that derives from its events is committed.
//! 4. What a shard makes is not subject to admission, and only its own commit frees its room. So
//!    the cycle through the store cannot jam.

mod checkpoint;
mod crew;
mod dispatch;
mod feed;
mod flights;
mod job;
mod lane;
mod machine;
mod made;
mod output;
mod pass;
mod queries;
mod remote;
mod replay;
mod routee;
mod step;
mod watch;
mod worker;

pub(crate) use dispatch::{Dispatch, Picker};
pub(crate) use lane::{Inboxes, Lane, Load};
pub use made::Derivation;
pub use queries::KeyState;
pub(crate) use queries::Query;
pub use remote::DomainHost;
pub(crate) use replay::replay;
pub(crate) use routee::Routee;

use crate::domain::Events;
use crate::transport::{Link, Transport};
use crate::{Counts, Plan};
use starplane_runtime::Timers;
use starplane_store::Store;
use std::sync::{Arc, Mutex};

/// What the parts of a running engine share.
pub(crate) struct Shared {
    pub plan: Arc<Plan>,
    pub store: Store,
    pub picker: Picker,
    /// One for each of the plan's actors.
    pub lanes: Arc<[Lane]>,
    pub events: Arc<Events>,
    /// What has become of every sender's records.
    pub outcomes: Mutex<Counts>,
    /// One for each of the plan's transports.
    pub transports: Vec<Arc<Transport>>,
    pub timers: Timers,
}

impl Shared {
    /// The way to a domain's shards, if they are in another process.
    pub fn transport_of(&self, domain: usize) -> Option<&Arc<Transport>> {
        Some(&self.transports[self.plan.domains[domain].transport?])
    }

    /// Like [`Shared::transport_of`], for one actor. A monitor stays here, with the log that it reads.
    pub fn link_of(&self, actor: usize) -> Option<&Link> {
        let actor = Some(&self.plan.actors[actor]).filter(|it| !it.is_monitor())?;
        Some(&self.transport_of(actor.domain?)?.link)
    }
}
