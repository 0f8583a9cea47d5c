//! star-bbpd's own `config.toml`. It ignores keys that it does not know, so those are no errors here.

use super::schema::{Name, Names, Number};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::path::PathBuf;
use toml::Spanned;
use toml::de::DeTable;

pub type Seconds = Option<Spanned<f64>>;

/// The keys that count, by their table. `*` stands for an actor.
const HEEDED: [(&str, &str); 7] = [
    (
        "service",
        "star_authority tool_pool_size publisher_max_retries publisher_retry_delays_sec publish_settlement_timeout_sec shutdown_timeout_sec publish_actor_manifests",
    ),
    ("documents", "host port exchange vhost username password exchange_type heartbeat_sec"),
    ("events", "exchange exchange_type"),
    (
        "routing",
        "target_key target_dispatch_key document_ingest_key document_update_key document_new_key event_key",
    ),
    ("actors.*", "enabled queue prefetch"),
    ("tools.*", "bin args timeout_sec publish_timeout_sec"),
    ("dns_resolver", "enabled queue prefetch timeout_sec publish_timeout_sec nameservers"),
];

#[derive(Deserialize)]
pub struct File {
    pub service: Spanned<Service>,
    pub documents: Documents,
    pub events: Events,
    pub routing: Routing,
    #[serde(default)]
    pub actors: BTreeMap<Name, Actor>,
    #[serde(default)]
    pub tools: BTreeMap<Name, Actor>,
    #[serde(default)]
    pub dns_resolver: Actor,
    /// The dotted paths of the other keys.
    #[serde(skip)]
    pub ignored: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Service {
    pub star_authority: Option<Name>,
    pub tool_pool_size: Number,
    pub publisher_max_retries: Number,
    pub publisher_retry_delays_sec: Option<Spanned<Vec<f64>>>,
    pub publish_settlement_timeout_sec: Seconds,
    pub shutdown_timeout_sec: Seconds,
    pub publish_actor_manifests: Option<bool>,
}

#[derive(Deserialize)]
pub struct Documents {
    pub host: Name,
    pub port: u16,
    pub exchange: Name,
    pub vhost: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    pub exchange_type: Option<String>,
    pub heartbeat_sec: Number,
}

#[derive(Deserialize)]
pub struct Events {
    pub exchange: Name,
    pub exchange_type: Option<String>,
}

#[derive(Deserialize)]
pub struct Routing {
    pub target_key: Name,
    pub target_dispatch_key: Option<Name>,
    pub document_ingest_key: Name,
    pub document_update_key: Name,
    pub document_new_key: Name,
    pub event_key: Name,
}

/// An actor's table, its tool's, or the resolver's.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Actor {
    pub enabled: bool,
    pub queue: Option<Name>,
    pub prefetch: Number,
    pub bin: Option<PathBuf>,
    pub args: Names,
    pub timeout_sec: Seconds,
    pub publish_timeout_sec: Seconds,
    pub nameservers: Names,
}

/// Whether a file's text has tables that only star-bbpd's has.
pub fn is_one(text: &str) -> bool {
    DeTable::parse(text).is_ok_and(|it| {
        ["service", "documents", "routing"].iter().any(|name| it.get_ref().contains_key(*name))
    })
}

/// The keys of a table at `path` that count for nothing.
pub fn ignored(table: &DeTable, path: &str) -> Vec<String> {
    let general = path.split_once('.').map_or(path.into(), |it| format!("{}.*", it.0));
    let heeded = HEEDED.iter().find(|it| it.0 == general).map(|it| it.1);
    let each = table.iter().flat_map(|(key, value)| {
        let (key, dot) = (key.get_ref(), if path.is_empty() { "" } else { "." });
        match (heeded, value.get_ref().as_table()) {
            (Some(keys), _) if keys.split(' ').any(|it| it == key) => Vec::new(),
            (None, Some(inner)) => ignored(inner, &format!("{path}{dot}{key}")),
            _ => vec![format!("{path}{dot}{key}")],
        }
    });
    each.collect()
}
