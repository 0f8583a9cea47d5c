//! What a node says of itself. None of it holds a document's text or key.

use crate::plan::ActorPlan;
use crate::shard::Shared;
use crate::transport::RouteStatus;
use crate::{Counts, Derivation};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use starplane_runtime::supervision::{Component, Snapshot};
use starplane_runtime::{BusMetrics, DispatcherMetrics, LatencySummary, Layout, lock};
use std::sync::atomic::Ordering::Relaxed;

/// A whole node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    /// The version of starplane.
    pub version: String,
    /// Its process.
    pub pid: u32,
    /// Whether all that it requires is working.
    pub ready: bool,
    /// What is not.
    pub health_reasons: Vec<String>,
    /// How far its parts are kept apart.
    pub layout: Layout,
    /// The length of the committed log.
    pub log_bytes: u64,
    /// How much quarantine holds.
    pub quarantine_bytes: u64,
    /// What has become of senders' records since the start.
    pub outcomes: Counts,
    /// From a batch's submission until it is durable.
    pub commit_latency: LatencySummary,
    /// The dispatchers of the shared services.
    pub dispatchers: Vec<DispatcherMetrics>,
    /// The service that transforms documents without a domain.
    pub transforms: SubdomainStatus,
    /// The enabled domains.
    pub domains: Vec<DomainStatus>,
    /// Its routes to other processes.
    pub transports: Vec<RouteStatus>,
}

/// A domain's entry in the registry. For a subdomain's handle, it has that subdomain alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DomainStatus {
    /// Its name.
    pub name: String,
    /// Its supervisor.
    #[serde(flatten)]
    pub supervisor: Snapshot,
    /// The process that its workflows run in, or zero if that is remote and has yet to answer.
    pub pid: u32,
    /// Whether what is routed to it is restricted.
    pub restricted: bool,
    /// What is routed to it.
    pub routes: Vec<RouteInfo>,
    /// Its control dispatcher, and then each subdomain's.
    pub dispatchers: Vec<DispatcherMetrics>,
    /// Its subdomains.
    pub subdomains: Vec<SubdomainStatus>,
    /// How its records reach it.
    pub transports: Vec<TransportStatus>,
    /// Its event bus.
    pub events: BusMetrics,
}

/// A pool of shards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SubdomainStatus {
    /// `domain/subdomain`.
    pub name: String,
    /// The pool.
    #[serde(flatten)]
    pub pool: Snapshot,
    /// Its shards.
    pub workers: Vec<Snapshot>,
    /// What waits for them.
    pub mailbox: MailboxMetrics,
    /// What they run.
    pub workflows: Vec<WorkflowStatus>,
    /// What that has done since the node started.
    pub work: Derivation,
    /// From a record's commit until it has been handled.
    pub latency: LatencySummary,
    /// Its actor manifest, with every default filled in.
    pub manifest: Value,
}

/// A subdomain's mailbox, which is its part of the log. Counts are since the node started.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MailboxMetrics {
    /// The path of its pool.
    pub path: String,
    /// Records that are admitted and not yet finished with.
    pub depth: u64,
    /// How many there may be.
    pub capacity: u64,
    /// Their bytes.
    pub bytes: u64,
    /// How many there may be of those.
    pub bytes_max: u64,
    /// How much log lies between its slowest shard and its last record.
    pub lag_bytes: u64,
    /// Records that are finished with.
    pub processed: u64,
    /// Records that were refused for lack of room.
    pub rejected: u64,
}

/// One workflow of a subdomain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkflowStatus {
    /// Its name.
    pub name: String,
    /// The version of its state.
    pub version: u32,
    /// The keys that it remembers.
    pub keys: u64,
    /// Those that it has forgotten, to stay within its bound.
    pub evicted: u64,
}

/// Dtypes of one dataset that are treated alike.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RouteInfo {
    /// The dataset, or `*`.
    pub dataset: String,
    /// The dtypes.
    pub dtypes: Vec<String>,
    /// If it is only for those that one tool made, that tool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The subdomain that they go to.
    pub to: String,
    /// The first of these fields that a document has is its key.
    pub key: Vec<String>,
    /// The transforms that they go through.
    pub transforms: Vec<String>,
    /// Whether they are restricted, whatever they say.
    pub restricted: bool,
}

/// One way in which records reach a domain, or events leave it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TransportStatus {
    /// What it is.
    pub kind: String,
    /// Whether it works.
    pub ready: bool,
    /// Whether it may lose a message.
    pub loss_tolerant: bool,
}

impl SubdomainStatus {
    pub(crate) fn of(shared: &Shared, number: usize, pool: &Component) -> Self {
        let (actor, lane) = (&shared.plan.actors[number], &shared.lanes[number]);
        let (census, depth) = (lock(&lane.census).clone(), lane.depth());
        let workflows = actor.workflows.iter().enumerate().map(|(position, workflow)| {
            let shards = census.iter().filter_map(|shard| shard.get(position));
            let (keys, evicted) =
                shards.fold((0, 0), |sum, shard| (sum.0 + shard.0, sum.1 + shard.1));
            WorkflowStatus { name: workflow.name.into(), version: workflow.version, keys, evicted }
        });
        Self {
            name: actor.id.clone(),
            pool: pool.snapshot(),
            workers: pool.children().iter().map(|worker| worker.snapshot()).collect(),
            mailbox: MailboxMetrics {
                path: actor.path.clone(),
                depth: depth.records,
                capacity: actor.mailbox.records_max,
                bytes: depth.bytes,
                bytes_max: actor.mailbox.bytes_max,
                lag_bytes: lane.lag_bytes(),
                processed: lane.processed.load(Relaxed),
                rejected: lane.rejected.load(Relaxed),
            },
            workflows: workflows.collect(),
            work: *lock(&lane.done),
            latency: lane.latency.summary(),
            manifest: manifest(actor),
        }
    }
}

fn manifest(actor: &ActorPlan) -> Value {
    let ActorPlan { mailbox, state, supervision, .. } = actor;
    let millis = |time: std::time::Duration| time.as_millis() as u64;
    json!({
        "id": actor.id,
        "workflows": actor.workflows.iter().map(|workflow| workflow.name).collect::<Vec<_>>(),
        "cores": actor.cores,
        "shards": actor.shards,
        "shares": actor.shares,
        "restart": actor.class,
        "required": actor.required,
        "depends_on": actor.depends_on,
        "sends_to": actor.sends_to,
        "services": actor.services,
        "capabilities": actor.capabilities,
        "mailbox": {
            "records_max": mailbox.records_max,
            "bytes_max": mailbox.bytes_max,
            "overload": mailbox.overload.name(),
            "block_timeout_ms": millis(mailbox.overload.patience()),
        },
        "state": { "keys_max": state.keys_max, "bytes_max": state.bytes_max },
        "supervision": {
            "strategy": supervision.strategy,
            "restarts_max": supervision.restarts_max,
            "window_ms": millis(supervision.window),
            "backoff_min_ms": millis(supervision.backoff_min),
            "backoff_max_ms": millis(supervision.backoff_max),
            "start_timeout_ms": millis(supervision.start_timeout),
            "stop_timeout_ms": millis(supervision.stop_timeout),
        },
    })
}
