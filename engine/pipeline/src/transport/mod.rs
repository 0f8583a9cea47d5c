//! The engine's side of a route to other processes. No socket is here: a bridge owns those, and
//! shares a [`Transport`] with the engine.

mod errands;
mod letter;
mod link;
mod meter;

pub use crate::plan::curve::{CurveKey, KeyPair};
pub use crate::plan::scans::{Inlet, ProgramPlan, Queued, ResolverPlan, ScanPlan, ToolPlan};
pub use crate::plan::services::{ModelPlan, OcrPlan, Service, ServicesPlan};
pub use crate::plan::sources::{Feed, MastodonFeed};
pub use crate::plan::stack::{
    CouchPlan, Exchanges, Queues, RabbitPlan, Role, RoutingKeys, Template, Tls,
};
pub use crate::plan::transport::{ChildPlan, Codec, Pattern, Peer, Security, TransportPlan};
pub use errands::Errand;
pub(crate) use errands::Errands;
pub use letter::{Letter, Recipient};
pub use link::{Asked, Connection, Link, Outgoing};
pub use meter::{Count, Meter};

use crate::Plan;
use serde::{Deserialize, Serialize};
use starplane_runtime::supervision::{Component, Snapshot};
use starplane_runtime::{Watermark, lock};
use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};

/// One of a plan's routes, as it runs. It outlasts each life of its reactor.
pub struct Transport {
    /// What it is.
    pub plan: TransportPlan,
    /// What it has done.
    pub meter: Meter,
    /// For one that makes requests, the way to make them.
    pub link: Link,
    /// For one that sends on the log, how far it has come. This is saved with each commit.
    pub cursor: Watermark,
    /// Its supervisor, once a bridge has started it.
    pub component: OnceLock<Arc<Component>>,
    /// Its sockets' addresses, with any port that the system has picked.
    pub addresses: Mutex<Vec<String>>,
    /// For a shared service, how it stands, once it has started. This stays when it stops.
    pub standing: Mutex<Option<Standing>>,
    /// Whether a shared service is to go through the whole log again when it next starts.
    pub rewinds: AtomicBool,
}

/// One life of a shared service.
#[derive(Clone)]
pub struct Standing {
    /// It has done all of the log below this.
    pub position: Watermark,
    /// What answers questions, for one that does.
    pub handle: Arc<dyn Any + Send + Sync>,
}

/// A route at one moment. Counts are since its process started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RouteStatus {
    /// Its name.
    pub name: String,
    /// Its pattern.
    pub pattern: String,
    /// Its sockets' addresses.
    pub addresses: Vec<String>,
    /// Whether it may lose a message.
    pub loss_tolerant: bool,
    /// If it sends on the log from a cursor, how much of that it has yet to pass.
    pub behind_bytes: Option<u64>,
    /// Its supervisor.
    #[serde(flatten)]
    pub supervisor: Snapshot,
    /// Each [`Count`], by its name.
    pub counts: BTreeMap<String, u64>,
}

impl Transport {
    /// A route that has not started.
    pub fn new(plan: TransportPlan) -> Arc<Self> {
        let (link, addresses) = (Link::new(&plan), plan.addresses.clone().into());
        let (meter, cursor, component, standing, rewinds) = Default::default();
        Arc::new(Self { plan, meter, link, cursor, component, addresses, standing, rewinds })
    }

    /// One for each of a plan's routes.
    pub fn all(plan: &Plan) -> Vec<Arc<Self>> {
        plan.transports.iter().cloned().map(Self::new).collect()
    }

    /// If it follows the log, how far it has come.
    pub fn position(&self) -> Option<Watermark> {
        let own = lock(&self.standing).as_ref().map(|it| it.position.clone());
        own.or_else(|| self.plan.cursor_name().map(|_| self.cursor.clone()))
    }

    /// What it is like now, once it has been started. The log ends at `committed`.
    pub fn status(&self, committed: u64) -> Option<RouteStatus> {
        Some(RouteStatus {
            supervisor: self.component.get()?.snapshot(),
            name: self.plan.name.clone(),
            pattern: self.plan.pattern.to_string(),
            addresses: lock(&self.addresses).clone(),
            behind_bytes: self.position().map(|it| committed.saturating_sub(it.get())),
            loss_tolerant: self.plan.pattern.is_lossy(),
            counts: Count::ALL.iter().map(|&it| (it.name().into(), self.meter.get(it))).collect(),
        })
    }
}
