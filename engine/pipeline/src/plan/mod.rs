//! The plan: all that a node will do, linked from its [`Config`] and checked before any thread or
//! socket exists. It never changes.

mod actors;
mod bbpd;
pub(crate) mod curve;
mod cycles;
mod describe;
mod link;
mod routes;
pub(crate) mod scans;
mod security;
pub(crate) mod services;
pub(crate) mod sources;
pub(crate) mod stack;
mod stack_links;
mod transforms;
pub(crate) mod transport;
mod transports;

pub(crate) use link::is_name;

use crate::Catalog;
use crate::config::Blueprint;
use crate::transform::{Aggregate, Binding};
use crate::workflow::{Installed, Message, StateLimits};
use hashbrown::HashMap;
use starplane_codec::{Contract, Document, Dtype, Limits, Selector, Span, Validator, json};
use starplane_runtime::supervision::{Class, Policy};
use starplane_runtime::{CoreMap, OverloadPolicy};
use starplane_store::{Options, Routing};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use transport::TransportPlan;

/// The shared services, which an actor reaches only if it declares them.
pub(crate) const SERVICES: [&str; 3] = ["validation", "normalization", "persistence"];
pub(crate) const EMIT_DOCUMENTS: &str = "emit-documents";
pub(crate) const SEND_MESSAGES: &str = "send-messages";

/// The path of a shared service.
pub(crate) fn service_path(name: &str) -> String {
    format!("/user/services/{name}")
}

/// Settings from the command line, which count for more than the configuration.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// The data directory.
    pub data_dir: Option<PathBuf>,
    /// The longest document.
    pub document_bytes_max: Option<usize>,
    /// The deepest document.
    pub document_depth_max: Option<u32>,
    /// Quarantine's cap.
    pub quarantine_bytes_max: Option<u64>,
    /// The most CPUs to plan for data.
    pub cpus_max: Option<usize>,
    /// Where HTTP is served.
    pub listen: Option<SocketAddr>,
    /// The engine does one job and ends. With no latency to protect, its parts share their CPUs.
    pub is_batch: bool,
    /// What the process is.
    pub purpose: Purpose,
}

/// What a process is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    /// It has a data directory.
    #[default]
    Store,
    /// It has none, and runs other nodes' domains. All its CPUs are for those.
    Host,
}

/// How HTTP is served.
#[derive(Clone, Debug)]
pub struct HttpPlan {
    /// The address, unless only the data directory's owner is served.
    pub listen: Option<SocketAddr>,
    /// How many connections may be open.
    pub connections_max: usize,
    /// How long a client may send nothing.
    pub idle_timeout: Duration,
}

/// An enabled domain.
pub struct DomainPlan {
    /// Its name.
    pub name: String,
    /// Its CPUs.
    pub cores: Vec<usize>,
    /// Whether what is routed to it is restricted.
    pub restricted: bool,
    /// If its shards are in another process, the position of its route in [`Plan::transports`].
    pub transport: Option<usize>,
    pub(crate) required: bool,
    pub(crate) supervision: Policy,
}

/// A pool of shards with a dispatcher of its own: a subdomain or, as the first, the service that
/// runs the transforms of documents without a domain.
pub struct ActorPlan {
    /// `domain/subdomain`, or `services/transforms`.
    pub id: String,
    /// Its place in the supervision tree.
    pub path: String,
    /// Its position in [`Plan::domains`].
    pub domain: Option<usize>,
    /// Its CPUs.
    pub cores: Vec<usize>,
    /// How many shards share its keys.
    pub shards: usize,
    pub(crate) shares: usize,
    pub(crate) class: Class,
    pub(crate) required: bool,
    pub(crate) supervision: Policy,
    pub(crate) workflows: Vec<Installed>,
    /// The paths of the siblings that start before it.
    pub(crate) depends_on: Vec<String>,
    pub(crate) services: Vec<&'static str>,
    pub(crate) capabilities: Vec<&'static str>,
    /// The IDs of the actors that it may send messages to.
    pub(crate) sends_to: Vec<String>,
    /// What a caller needs, beyond the usual, to store or replace what is routed to it.
    pub(crate) scope: Option<crate::Scope>,
    pub(crate) mailbox: MailboxPlan,
    pub(crate) state: StateLimits,
    /// Stands for which records reach it, and under which keys.
    pub(crate) routes_digest: u64,
}

/// How far an actor may lag.
#[derive(Clone, Copy)]
pub(crate) struct MailboxPlan {
    pub records_max: u64,
    pub bytes_max: u64,
    pub overload: OverloadPolicy,
}

/// What is done with the documents of one dtype in one dataset.
#[derive(Clone, Default)]
pub struct Route {
    /// Its position in [`Plan::actors`].
    pub actor: usize,
    /// Whether such documents are restricted, whatever they say.
    pub restricted: bool,
    /// The transforms that they go through.
    pub transforms: Vec<Binding>,
    /// The first of these that a document has is its key.
    pub(crate) keys: Vec<(String, Selector)>,
    /// What is done instead with those that some tools made, and where a document names its tool.
    pub(crate) by_tool: Option<(Selector, Vec<Route>)>,
    /// For one of those, its tool.
    pub(crate) tool: Option<String>,
}

/// What a node does.
pub struct Plan {
    /// The data directory.
    pub data_dir: PathBuf,
    /// The CPUs.
    pub cores: CoreMap,
    /// The limits on what senders offer.
    pub limits: Limits,
    /// How the store is run.
    pub store: Options,
    /// How HTTP is served.
    pub http: HttpPlan,
    /// How long a stop waits for work that has been accepted.
    pub drain_timeout: Duration,
    /// The enabled domains.
    pub domains: Vec<DomainPlan>,
    /// Their subdomains, after the transform service.
    pub actors: Vec<ActorPlan>,
    /// Its routes to other processes.
    pub transports: Vec<TransportPlan>,
    /// Its part in a stack's RabbitMQ. Two of its routes carry that out.
    pub rabbitmq: Option<stack::RabbitPlan>,
    /// The database that another of them writes to.
    pub couchdb: Option<stack::CouchPlan>,
    /// Its bug-bounty programs, as it starts.
    pub programs: Vec<scans::ProgramPlan>,
    /// The tools that it runs within their scopes.
    pub scans: Option<scans::ScanPlan>,
    /// The settings of the shared services that follow the log.
    pub services: services::ServicesPlan,
    /// What is allowed, but may not be meant.
    pub notes: Vec<String>,
    /// Stands for the subdomains, routes, keys and transforms.
    pub routing_digest: u64,
    pub(crate) aggregate: Aggregate,
    pub(crate) blueprint: Blueprint,
    /// As in [`Config`](crate::Config).
    pub(crate) origin: serde_json::Value,
    pub(crate) validation_shares: usize,
    /// As in [`Overrides`].
    pub is_batch: bool,
    contract: Arc<Contract>,
    catalog: Catalog,
    /// The routes of each dtype: first for any dataset, and then for each that has a manifest.
    tables: Vec<(String, Vec<Route>)>,
    table_of: HashMap<Box<[u8]>, usize>,
}

impl Plan {
    /// The contract, with this plan's fields selected.
    pub fn contract(&self) -> &Contract {
        &self.contract
    }

    /// A validator that finds this plan's fields.
    pub fn validator(&self, limits: Limits) -> Validator {
        Validator::new(self.contract.clone(), limits)
    }

    /// The code that it was linked with.
    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The position of the actor with this ID.
    pub fn actor(&self, id: &str) -> Option<usize> {
        self.actors.iter().position(|actor| actor.id == id)
    }

    /// Whether a name is that of an enabled domain or subdomain.
    pub fn names_actor(&self, name: &str) -> bool {
        self.domains.iter().any(|domain| domain.name == name) || self.actor(name) > Some(0)
    }

    /// What is done with a document.
    #[inline]
    pub fn route(&self, document: &Document) -> &Route {
        if self.table_of.is_empty() {
            return self.tables[0].1[document.dtype.index()].for_tool_of(document);
        }
        let dataset = json::decode_bytes(document.span(Selector::DATASET).of(document.json));
        self.route_in(&dataset, document.dtype).for_tool_of(document)
    }

    /// Where a message goes, and what the store is to keep with it.
    pub(crate) fn route_message(&self, envelope: &Document) -> (Route, Routing) {
        let message = envelope.find(Message::PATH);
        let field = |name| json::find(message?, name);
        let [to, key] = ["to", "key"].map(|name| field(name).expect("the engine wrote it"));
        let start = envelope.json.element_offset(&key[0]).expect("it is in the envelope");
        let actor = self.actor(&json::decode(to));
        let domain = actor.and_then(|actor| self.actors[actor].domain);
        let restricted = domain.is_none_or(|domain| self.domains[domain].restricted)
            || envelope.is_marked_restricted()
            || self.restricts_any_of(&envelope.dataset());
        let (key, route) = (Span::new(start, start + key.len()), actor.map_or(0, tag));
        (
            Route { actor: actor.unwrap_or(0), restricted, ..Route::default() },
            Routing { key, route, restricted, ..Routing::default() },
        )
    }

    /// Like [`Plan::route`], by the names in a record's header, and so for no tool in particular.
    pub fn route_by_name(&self, dataset: &str, dtype: &str) -> Option<&Route> {
        Some(self.route_in(dataset.as_bytes(), self.contract.dtype(dtype)?))
    }

    /// The name of the domain that a route leads to.
    pub fn domain_of(&self, route: &Route) -> Option<&str> {
        Some(&self.domains[self.actors[route.actor].domain?].name)
    }

    fn route_in(&self, dataset: &[u8], dtype: Dtype) -> &Route {
        &self.table(dataset)[dtype.index()]
    }

    fn table(&self, dataset: &[u8]) -> &[Route] {
        &self.tables[self.table_of.get(dataset).copied().unwrap_or(0)].1
    }

    /// Whether any route of a dataset leads to a restricted domain.
    pub(crate) fn restricts_any_of(&self, dataset: &str) -> bool {
        self.table(dataset.as_bytes()).iter().any(|route| route.restricted)
    }

    /// Whether a stored document is restricted: by its own flag, or by where it would go today.
    pub fn is_restricted(&self, flag: bool, dataset: &str, dtype: &str) -> bool {
        flag || self.route_by_name(dataset, dtype).is_some_and(|route| route.restricted)
    }
}

impl ActorPlan {
    /// The names of its workflows.
    pub fn operations(&self) -> Vec<&'static str> {
        self.workflows.iter().map(|it| it.name).collect()
    }

    /// Whether it runs a [`Monitor`](crate::workflow::Monitor).
    #[inline]
    pub(crate) fn is_monitor(&self) -> bool {
        self.workflows.first().is_some_and(|it| it.watches.is_some())
    }

    /// What its code may do.
    pub fn capabilities(&self) -> &[&'static str] {
        &self.capabilities
    }
}

impl Route {
    #[inline]
    fn for_tool_of(&self, document: &Document) -> &Self {
        let Some((selector, routes)) = &self.by_tool else { return self };
        let Some(tool) = document.token(*selector).map(json::decode_bytes) else { return self };
        routes
            .iter()
            .find(|it| it.tool.as_ref().is_some_and(|own| own.as_bytes() == &*tool))
            .unwrap_or(self)
    }

    /// This, and those that stand in its place for some tools.
    pub(crate) fn variants(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.by_tool.iter().flat_map(|it| &it.1))
    }

    /// Where a document's key is.
    #[inline]
    pub fn key(&self, document: &Document) -> Span {
        let mut spans = self.keys.iter().map(|&(_, key)| document.span(key));
        spans.find(|span| span.len() > r#""""#.len()).unwrap_or(document.span(Selector::ID))
    }

    /// Whether any transform could make something of a document.
    #[inline]
    pub(crate) fn has_transform_work(&self, document: &Document) -> bool {
        self.transforms.iter().any(|binding| binding.applies_to(document))
    }

    /// What the store is to keep with a document.
    #[inline]
    pub(crate) fn routing(&self, document: &Document) -> Routing {
        let hint = self.has_transform_work(document);
        let keep_fields = hint || self.actor > 0;
        Routing {
            key: self.key(document),
            route: if keep_fields { tag(self.actor) } else { 0 },
            restricted: self.restricted || document.is_marked_restricted(),
            keep_fields,
            hint,
            yields: false,
        }
    }
}

/// How a label names an actor. Zero says that none has work to do on the record.
#[inline]
pub(crate) fn tag(actor: usize) -> u8 {
    actor as u8 + 1
}

/// The actor that a label's [`tag`] names.
#[inline]
pub(crate) fn tagged(route: u8) -> Option<usize> {
    usize::from(route).checked_sub(1)
}
