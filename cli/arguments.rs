//! What users can type.

use clap::{Args, Parser, Subcommand, value_parser};
use starplane_codec::{Category, Limits};
use starplane_domains::inquiry::FINDING_STATES;
use starplane_pipeline::{Reading, Scope};
use std::net::SocketAddr;
use std::num::NonZero;
use std::path::PathBuf;

/// The data plane of StarIntel: it validates documents strictly, stores each exactly once, and
/// derives more from them.
#[derive(Parser)]
#[command(
    name = "starplane",
    version,
    after_help = "Exit status: 0 if all went well; 1 if some records were refused and the rest were \
                  handled; 2 if the command could not do its job."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Log what the engine does to standard error
    #[arg(short, long, global = true, display_order = 100)]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Validate and store documents, and put them through their domains. Returns when all of it is
    /// durable
    Ingest {
        #[command(flatten)]
        engine: EngineOptions,
        #[command(flatten)]
        input: Input,
    },
    /// Check documents against the contract, and store nothing
    Validate {
        #[command(flatten)]
        input: Input,
        #[command(flatten)]
        checking: Checking,
        /// Take the limits from this node configuration
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Run a node, until SIGTERM or SIGINT
    Run {
        #[command(flatten)]
        engine: EngineOptions,
        /// Serve HTTP here. Port 0 picks a free one [default: 127.0.0.1:5000]
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<SocketAddr>,
    },
    /// Run in place of star-bbpd, from its own configuration
    Bbpd {
        /// star-bbpd's file, with `[programs.NAME]` added
        #[arg(default_value = "config.toml")]
        config: PathBuf,
        /// The data directory, for finished runs and refused targets [default: ./starplane-data]
        #[arg(long, value_name = "DIR")]
        data: Option<PathBuf>,
        /// Serve HTTP here [default: nowhere]
        #[arg(long, value_name = "ADDRESS")]
        listen: Option<SocketAddr>,
    },
    /// Print the scopes of bug-bounty programs, or say whether targets are in one
    Scope {
        #[command(flatten)]
        data: Data,
        /// A program's name [default: all of them]
        program: Option<String>,
        /// What to check. Nothing is run. The exit status is 1 if any is outside the scope
        #[arg(value_name = "TARGET")]
        targets: Vec<String>,
        /// The tool that they would be given to
        #[arg(long, default_value = "httpx", value_parser = ["subfinder", "nmap", "httpx", "katana"])]
        tool: String,
        /// Print JSON lines
        #[arg(long)]
        json: bool,
    },
    /// Have a running node read its programs again, and stop the runs that are now outside them
    Reload {
        #[command(flatten)]
        data: Data,
    },
    /// Print each run of a bug-bounty tool, oldest first
    Runs {
        #[command(flatten)]
        data: Data,
        /// Print JSON lines
        #[arg(long)]
        json: bool,
    },
    /// Enter, track and report what has been found in a bug-bounty program
    #[command(visible_alias = "findings")]
    Finding {
        #[command(subcommand)]
        command: FindingCommand,
        #[command(flatten)]
        asking: Asking,
    },
    #[command(flatten)]
    Intelligence(crate::commands::intelligence::Command),
    #[command(flatten)]
    Services(crate::commands::services::Command),
    /// Print who changed or ran what, and who read restricted documents, as JSON lines
    Audit {
        #[command(flatten)]
        data: Data,
    },
    /// How a node runs a tool
    #[command(hide = true)]
    Warden {
        #[arg(long, value_delimiter = ',')]
        cpus: Vec<usize>,
        #[arg(last = true, required = true)]
        command: Vec<std::ffi::OsString>,
    },
    /// Run other nodes' domains, until SIGTERM or SIGINT. A host stores nothing
    Host {
        /// Its routes, peers and CPUs
        #[arg(long, value_name = "FILE", required_unless_present = "child")]
        config: Option<PathBuf>,
        /// How a node runs a domain's own process: its name, and its limits on memory and packets
        #[arg(long, num_args = 3, hide = true, conflicts_with = "config")]
        child: Vec<String>,
    },
    /// Print the plan that `run` would follow, and start nothing
    Check {
        #[command(flatten)]
        engine: EngineOptions,
        /// Print a Graphviz picture instead
        #[arg(long, visible_alias = "dot")]
        graphviz: bool,
    },
    /// Show a running node's domains. The exit status is 1 if it is not ready
    Status {
        #[command(flatten)]
        data: Data,
        /// Show this domain or domain/subdomain alone, with its shards
        name: Option<String>,
        /// Print all that is known, as JSON
        #[arg(long)]
        json: bool,
    },
    /// Start a domain of a running node
    Start(Named),
    /// Let a domain finish what is waiting, and stop it. Its records then wait in the log
    Stop(Named),
    /// Restart a domain. Nothing is lost, and no other domain pauses
    Restart(Named),
    /// Print what a domain's workflows remember of a key, as JSON lines
    State {
        #[command(flatten)]
        named: Named,
        /// The key, such as an account or a sensor
        key: String,
    },
    /// Print a running node's documents as they are stored, as NDJSON
    Tail {
        #[command(flatten)]
        data: Data,
        #[command(flatten)]
        filter: Filter,
        /// Only what belongs to this domain. May be repeated
        #[arg(long = "domain", value_name = "DOMAIN")]
        domains: Vec<String>,
        /// Print the node's events instead
        #[arg(long, conflicts_with_all = ["dtypes", "datasets"])]
        events: bool,
    },
    /// Copy a StarIntel database from CouchDB, going on from where the last import of it ended
    Import {
        #[command(flatten)]
        engine: EngineOptions,
        /// Such as http://USER:PASSWORD@HOST:5984/starintel. Other users can see a command line, so
        /// prefer `[couchdb]` in the configuration, which is the default
        url: Option<String>,
        /// Print each refused record, and then the summary, as JSON lines
        #[arg(long)]
        json: bool,
    },
    /// Run a workflow or transform over all that is stored
    Replay {
        #[command(flatten)]
        engine: EngineOptions,
        /// Its name, as `check` shows it
        name: String,
        /// Print the summary as JSON
        #[arg(long)]
        json: bool,
    },
    /// Make and revoke the bearer keys of the HTTP API
    #[command(subcommand, visible_alias = "keys")]
    Key(KeyCommand),
    /// Make CURVE keys for a ZeroMQ route or peer, and print the public one
    Keygen {
        /// A new file for both keys. `-` prints the file instead
        #[arg(default_value = "starplane.key_secret")]
        file: PathBuf,
    },
    /// Print the current version of every document, as NDJSON
    Export {
        #[command(flatten)]
        data: Data,
        #[command(flatten)]
        filter: Filter,
    },
    /// Print documents by ID
    Get {
        #[command(flatten)]
        data: Data,
        /// The `_id` of a document
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
    },
    /// See and retry the records that were refused
    #[command(subcommand)]
    Quarantine(QuarantineCommand),
    /// Check every stored byte
    Verify {
        #[command(flatten)]
        data: Data,
        /// Print the findings as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the contract as JSON Schema
    Schema,
    /// Check that this host can run starplane, and say how to fix what it lacks
    Doctor {
        #[command(flatten)]
        data: Data,
    },
}

#[derive(Subcommand)]
pub enum QuarantineCommand {
    /// Print each refused record's origin and reason, oldest first
    List {
        #[command(flatten)]
        data: Data,
        /// Print JSON lines, which hold the records themselves too
        #[arg(long)]
        json: bool,
    },
    /// Ingest the refused records again, and release those that now pass
    Replay {
        #[command(flatten)]
        engine: EngineOptions,
        /// Print each record that is still refused, and then the summary, as JSON lines
        #[arg(long)]
        json: bool,
    },
    /// Release refused records without storing them, as when their files have been corrected
    Discard {
        #[command(flatten)]
        engine: EngineOptions,
        /// Only those refused for this reason
        #[arg(long, value_name = "CATEGORY", value_parser = Category::ALL.map(Category::name))]
        error: Option<String>,
    },
}

/// The options of a command with subcommands that ask the domains something.
#[derive(Args)]
pub struct Asking {
    /// The data directory [default: the configuration's, or ./starplane-data]
    #[arg(long, value_name = "DIR", global = true)]
    pub data: Option<PathBuf>,
    /// The node's configuration [default: the one last used with the data directory]
    #[arg(long, value_name = "FILE", global = true)]
    pub config: Option<PathBuf>,
    /// Print JSON lines
    #[arg(long, global = true)]
    pub json: bool,
}

impl Asking {
    pub fn data(&self) -> Data {
        Data { directory: self.data.clone(), config: self.config.clone() }
    }
}

#[derive(Clone, Subcommand)]
pub enum FindingCommand {
    /// Enter a finding, and print it with any earlier one that it is a duplicate of
    Add(Box<NewFinding>),
    /// Print a program's findings, oldest first
    List {
        /// The program's name
        program: String,
    },
    /// Note that a finding's submission has reached another state
    Move {
        /// Its ID
        id: String,
        /// The state
        #[arg(value_parser = FINDING_STATES.map(|it| it.0))]
        state: String,
        /// Why, or the platform's number for it
        #[arg(long)]
        note: Option<String>,
    },
    /// Print a finding and its evidence as Markdown
    Report {
        /// Its ID
        id: String,
    },
}

#[derive(Args, Clone)]
pub struct NewFinding {
    /// The program's name
    pub program: String,
    /// What is wrong, in a line
    #[arg(long)]
    pub title: String,
    /// Where: a URL, a host, or any other name
    #[arg(long)]
    pub asset: String,
    /// Such as CWE-79, or xss
    #[arg(long)]
    pub weakness: String,
    /// critical, high, medium, low or none
    #[arg(long)]
    pub severity: String,
    /// The parameter or header that it is in
    #[arg(long)]
    pub parameter: Option<String>,
    /// What is wrong, at length
    #[arg(long)]
    pub description: Option<String>,
    /// A step to reproduce it. May be repeated
    #[arg(long = "step", value_name = "STEP")]
    pub steps: Vec<String>,
    /// What harm it allows
    #[arg(long)]
    pub impact: Option<String>,
    /// A text file, such as a request and its answer. May be repeated
    #[arg(long, value_name = "FILE")]
    pub evidence: Vec<PathBuf>,
    /// A stored document that is evidence. May be repeated
    #[arg(long = "document", value_name = "ID")]
    pub documents: Vec<String>,
}

#[derive(Subcommand)]
pub enum KeyCommand {
    /// Make a key, and print it. It cannot be shown again
    Create {
        #[command(flatten)]
        data: Data,
        /// What to call it
        #[arg(value_parser = key_name)]
        name: String,
        /// What it may do, such as documents:write. May be repeated
        #[arg(long = "scope", value_name = "SCOPE", required = true, value_delimiter = ',', value_parser = scope)]
        scopes: Vec<Scope>,
        /// A dataset that it may be used in, or '*' for all. May be repeated
        #[arg(long = "dataset", value_name = "DATASET")]
        datasets: Vec<String>,
    },
    /// Print each key's name, ID, scopes and datasets
    List {
        #[command(flatten)]
        data: Data,
        /// Print JSON lines
        #[arg(long)]
        json: bool,
    },
    /// Make a key useless, at once
    Revoke {
        #[command(flatten)]
        data: Data,
        /// Its name or ID
        name: String,
    },
}

#[derive(Args)]
pub struct Data {
    /// The data directory [default: the configuration's, or ./starplane-data]
    #[arg(long = "data", value_name = "DIR")]
    pub directory: Option<PathBuf>,
    /// The node's configuration [default: the one last used with the data directory]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

#[derive(Args)]
pub struct Named {
    #[command(flatten)]
    pub data: Data,
    /// A domain, domain/subdomain, or transports/route
    pub name: String,
}

#[derive(Args)]
pub struct Input {
    /// Files or folders of NDJSON, JSON arrays or pretty-printed documents: plain, .gz or .zst. `-`
    /// is standard input
    #[arg(value_name = "FILE", required = true)]
    pub paths: Vec<PathBuf>,
    /// What the files hold: starintel; beast, avr, sbs or ais; bluesky, mastodon, telegram or discord;
    /// nmap, zeek or suricata; stix, misp, kev or indicators; report
    #[arg(long, default_value = "starintel")]
    pub format: String,
    /// The dataset of the documents that another format becomes [default: the format's name, or
    /// adsb, cyber, threat-intel or humint]
    #[arg(long)]
    pub dataset: Option<String>,
    /// The receiver that made a radio capture [default: unnamed], or the source of a list of indicators
    /// [default: the file's name]
    #[arg(long, visible_alias = "source", value_name = "NAME")]
    pub sensor: Option<String>,
    /// When a capture without a clock begins: a time with its zone, or Unix seconds
    #[arg(long, value_name = "TIME", help_heading = RADIO)]
    pub start: Option<String>,
    /// Where the receiver stands
    #[arg(long, value_name = "LAT,LON", allow_hyphen_values = true, help_heading = RADIO)]
    pub position: Option<String>,
    /// The time between a craft's observations [default: 10000, or 60000 for vessels]
    #[arg(long, value_name = "MS", help_heading = RADIO)]
    pub interval_ms: Option<u64>,
    /// The silence that ends a craft's session [default: 300000, or 1800000 for vessels]
    #[arg(long, value_name = "MS", help_heading = RADIO)]
    pub session_gap_ms: Option<u64>,
    /// Print each refused record, and then the summary, as JSON lines
    #[arg(long)]
    pub json: bool,
}

const RADIO: &str = "Radio captures";

impl Input {
    pub fn reading(&self) -> Reading {
        Reading {
            format: Some(self.format.clone()),
            dataset: self.dataset.clone(),
            sensor: self.sensor.clone(),
            start: self.start.clone(),
            position: self.position.clone(),
            interval_ms: self.interval_ms,
            session_gap_ms: self.session_gap_ms,
            silence_ms: None,
        }
    }
}

#[derive(Args)]
pub struct Filter {
    /// Only documents of this dtype. May be repeated
    #[arg(long = "dtype", value_name = "DTYPE")]
    pub dtypes: Vec<String>,
    /// Only documents of this dataset. May be repeated
    #[arg(long = "dataset", value_name = "DATASET")]
    pub datasets: Vec<String>,
}

#[derive(Args, Default, PartialEq)]
pub struct Checking {
    /// Refuse a larger document, up to 1GiB [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = document_size)]
    pub max_document_size: Option<usize>,
    /// Refuse a document that nests deeper, up to 1000 [default: 64]
    #[arg(
        long,
        value_name = "LEVELS",
        value_parser = value_parser!(u32).range(2..=i64::from(Limits::CEILING.depth_max)),
    )]
    pub max_depth: Option<u32>,
    /// Plan at most this many CPUs for data [default: all for `run`, and otherwise up to 8]
    #[arg(long, value_name = "COUNT")]
    pub cores: Option<NonZero<usize>>,
}

#[derive(Args)]
pub struct EngineOptions {
    #[command(flatten)]
    pub data: Data,
    #[command(flatten)]
    pub checking: Checking,
    /// Stop keeping refused records once quarantine holds this much [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_quarantine_size: Option<u64>,
}

fn scope(text: &str) -> Result<Scope, String> {
    let names = Scope::ALL.map(|scope| scope.to_string());
    let position = names.iter().position(|name| name == text);
    position.map(|it| Scope::ALL[it]).ok_or_else(|| format!("choose from {}", names.join(", ")))
}

fn key_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    let name = (is_plain && (1..=64).contains(&text.len())).then(|| text.into());
    name.ok_or("use up to 64 letters, digits, hyphens, underscores and dots")
}

fn size(text: &str) -> Result<u64, &'static str> {
    parse_size::parse_size(text).map_err(|_| "write a size such as 65536, 512KiB or 32MiB")
}

fn document_size(text: &str) -> Result<usize, &'static str> {
    let size = usize::try_from(size(text)?).ok();
    size.filter(|size| (1..=Limits::CEILING.bytes_max).contains(size))
        .ok_or("choose from 1 byte to 1GiB")
}
