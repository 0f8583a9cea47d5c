//! The settings as they are written. `docs/configuration.md` says what each means.

use crate::transport::{Codec, Pattern, Role};
use serde::Deserialize;
use serde::de::Visitor;
use starplane_runtime::supervision::{Class, Strategy};
use std::collections::BTreeMap;
use std::path::PathBuf;
use toml::Spanned;

pub type Name = Spanned<String>;
pub type Names = Option<Spanned<Vec<Name>>>;
pub type Flag = Option<Spanned<bool>>;
pub type Cpus = Option<Spanned<Vec<usize>>>;
pub type File = Option<Spanned<PathBuf>>;
pub type Number = Option<Spanned<Amount>>;

/// What must be known before the rest can be read.
#[derive(Deserialize)]
pub struct Includes {
    #[serde(default)]
    pub manifests: Vec<Spanned<PathBuf>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Node {
    pub data_dir: Option<Spanned<PathBuf>>,
    #[serde(rename = "manifests")]
    _manifests: serde::de::IgnoredAny,
    pub drain_timeout_ms: Number,
    pub cores: Cores,
    pub limits: Limits,
    pub http: Http,
    pub zeromq: Vec<Spanned<Zeromq>>,
    pub peers: BTreeMap<Name, Peer>,
    pub rabbitmq: Option<Spanned<Rabbitmq>>,
    pub couchdb: Option<Spanned<Couchdb>>,
    pub domains: BTreeMap<Name, Domain>,
    pub actors: BTreeMap<Name, Actor>,
    pub datasets: BTreeMap<Name, Dataset>,
    pub made_by: BTreeMap<Name, Maker>,
    pub sources: Vec<Spanned<Source>>,
    pub programs: BTreeMap<Name, Program>,
    pub tools: BTreeMap<Name, Tool>,
    pub search: Search,
    pub resolution: Resolution,
    pub ocr: Option<Ocr>,
    pub embeddings: Option<Spanned<Model>>,
    pub language_model: Option<Spanned<Model>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Search {
    pub enabled: Option<bool>,
    pub memory_bytes_max: Number,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Resolution {
    pub enabled: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ocr {
    pub bin: File,
    pub languages: Names,
    pub timeout_ms: Number,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Model {
    pub url: Option<Name>,
    pub model: Option<Name>,
    pub api_key: Option<String>,
    pub datasets: Names,
    pub restricted: bool,
    pub dtypes: Names,
    pub batch_size: Number,
    pub input_bytes_max: Number,
    pub reply_tokens_max: Number,
    pub tokens_per_day: Number,
    pub timeout_ms: Number,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Program {
    pub scope: Names,
    pub exclude: Names,
    pub export: File,
    pub handle: Option<Name>,
    pub datasets: Names,
    pub runs_max: Number,
    pub runs_per_minute: Number,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    pub bin: File,
    pub args: Names,
    pub timeout_ms: Number,
    pub workers: Number,
    pub nameservers: Names,
    pub queue: Option<Name>,
    pub prefetch: Number,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Maker {
    pub routes: BTreeMap<Name, Route>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Source {
    pub name: Option<Name>,
    pub format: Option<Name>,
    pub dataset: Option<Name>,
    pub connect: Option<Name>,
    pub listen: Option<Name>,
    pub path: Option<Name>,
    pub queue: Option<Name>,
    pub plaintext: Flag,
    pub required: Flag,
    pub sensor: Option<Name>,
    pub position: Option<Spanned<[f64; 2]>>,
    pub interval_ms: Number,
    pub session_gap_ms: Number,
    pub silence_ms: Number,
    pub stream: Option<Name>,
    pub token: Option<Name>,
    pub supervision: Supervision,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cores {
    pub control: Option<Spanned<usize>>,
    pub bridges: Cpus,
    pub store: Cpus,
    pub services: Cpus,
    pub fold: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub document_bytes_max: Number,
    pub document_depth_max: Number,
    pub quarantine_bytes_max: Number,
    pub transform_input_bytes_max: Number,
    pub transform_deadline_ms: Number,
    pub derived_outputs_max: Number,
    pub derived_bytes_max: Number,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    pub enabled: Option<bool>,
    pub listen: Option<Name>,
    pub connections_max: Number,
    pub idle_timeout_ms: Number,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Domain {
    pub enabled: Option<bool>,
    pub required: Option<bool>,
    pub restricted: Flag,
    pub cores: Cpus,
    pub weight: Number,
    pub supervision: Supervision,
    pub remote: Option<Spanned<Zeromq>>,
    pub process: Option<Process>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Process {
    pub program: Option<PathBuf>,
    pub memory_bytes_max: Number,
    pub timeout_ms: Number,
    pub supervision: Supervision,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Zeromq {
    pub name: Option<Name>,
    pub pattern: Option<Spanned<Pattern>>,
    pub bind: Option<Name>,
    pub connect: Option<Name>,
    pub publications: Option<Name>,
    pub codec: Option<Spanned<Codec>>,
    pub loss_tolerant: Flag,
    pub required: Flag,
    pub plaintext: Flag,
    pub group_access: Flag,
    pub secret_key_file: Option<Spanned<PathBuf>>,
    pub server_key: Option<Name>,
    pub peers: Names,
    pub scopes: Names,
    pub datasets: Names,
    pub domains: Names,
    pub dtypes: Names,
    pub topics: Names,
    pub format: Option<Name>,
    pub dataset: Option<Name>,
    pub sensor: Option<Name>,
    pub position: Option<Spanned<[f64; 2]>>,
    pub interval_ms: Number,
    pub session_gap_ms: Number,
    pub silence_ms: Number,
    pub forward_to: Option<Name>,
    pub service: Option<Name>,
    pub publish_derived: Flag,
    pub high_water_mark: Number,
    pub message_bytes_max: Number,
    pub timeout_ms: Number,
    pub supervision: Supervision,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Peer {
    pub public_key: Option<Name>,
    pub scopes: Names,
    pub datasets: Names,
    pub domains: Names,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rabbitmq {
    pub url: Option<Name>,
    pub role: Option<Role>,
    pub star_authority: Option<Name>,
    pub publish_actor_manifests: Option<bool>,
    pub partitions: Number,
    pub prefetch: Number,
    pub message_bytes_max: Number,
    pub ca_file: File,
    pub certificate_file: File,
    pub key_file: File,
    pub required: Option<bool>,
    pub exchanges: BTreeMap<Name, Name>,
    pub queues: BTreeMap<Name, Name>,
    pub routing: BTreeMap<Name, Name>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Couchdb {
    pub url: Option<Name>,
    pub database: Option<Name>,
    pub events_database: Option<Name>,
    pub ca_file: File,
    pub required: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Actor {
    pub workflows: Vec<Name>,
    pub cores: Cpus,
    pub shards: Number,
    pub shares: Number,
    pub restart: Class,
    pub required: Option<bool>,
    pub depends_on: Vec<Name>,
    pub sends_to: Vec<Name>,
    pub scope: Option<crate::Scope>,
    pub services: Names,
    pub capabilities: Names,
    pub mailbox: Mailbox,
    pub state: State,
    pub supervision: Supervision,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mailbox {
    pub records_max: Number,
    pub bytes_max: Number,
    pub overload: Option<Spanned<Overload>>,
    pub block_timeout_ms: Number,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Overload {
    Reject,
    Block,
    DropNew,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct State {
    pub keys_max: Number,
    pub bytes_max: Number,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Supervision {
    pub strategy: Strategy,
    pub restarts_max: Number,
    pub window_ms: Number,
    pub backoff_min_ms: Number,
    pub backoff_max_ms: Number,
    pub start_timeout_ms: Number,
    pub stop_timeout_ms: Number,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dataset {
    pub routes: BTreeMap<Name, Route>,
    pub transforms: BTreeMap<Name, Transform>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Route {
    pub to: Option<Name>,
    pub key: Names,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Transform {
    pub enabled: Option<bool>,
    pub accepts: Names,
    pub selectors: Names,
    pub input_bytes_max: Number,
    pub candidates_max: Number,
    pub outputs_max: Number,
}

impl Transform {
    /// These settings, and for those that it lacks, `general`'s.
    pub fn over(self, general: Self) -> Self {
        Self {
            enabled: self.enabled.or(general.enabled),
            accepts: self.accepts.or(general.accepts),
            selectors: self.selectors.or(general.selectors),
            input_bytes_max: self.input_bytes_max.or(general.input_bytes_max),
            candidates_max: self.candidates_max.or(general.candidates_max),
            outputs_max: self.outputs_max.or(general.outputs_max),
        }
    }
}

/// What stands where a number belongs.
#[derive(Clone, Copy)]
pub enum Amount {
    Plain(u64),
    /// Text such as `"64MiB"`.
    Size(u64),
    /// A negative number, or a word that asks for no bound.
    Unbounded,
    Other,
}

impl Amount {
    pub fn exceeds(self, limit: u64) -> bool {
        matches!(self, Self::Plain(number) | Self::Size(number) if number > limit)
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::Other)
    }
}

impl Visitor<'_> for Amount {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a whole number")
    }

    fn visit_i64<E>(self, number: i64) -> Result<Self, E> {
        Ok(number.try_into().map_or(Self::Unbounded, Self::Plain))
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(match text {
            "unbounded" | "unlimited" | "none" => Self::Unbounded,
            _ => parse_size::parse_size(text).map_or(Self::Other, Self::Size),
        })
    }
}
