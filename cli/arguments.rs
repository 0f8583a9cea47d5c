//! What users can type.

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use starplane_codec::{Category, Limits};
use starplane_pipeline::{Plan, Settings};
use starplane_runtime::{CoreMap, SystemClock};
use starplane_store::{Error, HostDisk, Options, Snapshot};
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;

/// The data plane of StarIntel: it validates documents strictly, stores each exactly once, and
/// derives more from them.
#[derive(Parser)]
#[command(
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
    /// Validate and store documents, and extract their URLs. Returns when all of it is durable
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

#[derive(Args)]
pub struct Data {
    /// The data directory
    #[arg(long = "data", value_name = "DIR", default_value = "starplane-data")]
    pub directory: PathBuf,
}

impl Data {
    pub fn snapshot(&self) -> Result<Snapshot, Error> {
        Snapshot::open(HostDisk::at(&self.directory))
    }
}

#[derive(Args)]
pub struct Input {
    /// Files or folders of NDJSON, JSON arrays or pretty-printed documents: plain, .gz or .zst. `-`
    /// is standard input
    #[arg(value_name = "FILE", required = true)]
    pub paths: Vec<PathBuf>,
    /// What the files hold
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    /// Print each refused record, and then the summary, as JSON lines
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Format {
    #[default]
    Starintel,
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

#[derive(Args)]
pub struct Checking {
    /// Refuse a larger document (up to 1GiB)
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = document_size)]
    max_document_size: usize,
    /// Refuse a document that nests deeper (up to 1000)
    #[arg(
        long,
        value_name = "LEVELS",
        default_value_t = Limits::default().depth_max,
        value_parser = value_parser!(u32).range(2..=i64::from(Limits::CEILING.depth_max)),
    )]
    max_depth: u32,
    /// Use at most this many CPUs for data [default: those allowed, up to 8]
    #[arg(long, value_name = "COUNT")]
    cores: Option<NonZero<usize>>,
}

impl Checking {
    pub fn limits(&self) -> Limits {
        Limits { bytes_max: self.max_document_size, depth_max: self.max_depth }
    }

    pub fn plan(&self) -> Plan {
        Plan::built_in(self.limits())
    }

    pub fn cores(&self) -> CoreMap {
        CoreMap::for_host(self.cores)
    }
}

#[derive(Args)]
pub struct EngineOptions {
    #[command(flatten)]
    pub data: Data,
    #[command(flatten)]
    pub checking: Checking,
    /// Stop keeping refused records once quarantine holds this much
    #[arg(long, value_name = "SIZE", default_value = "256MiB", value_parser = size)]
    max_quarantine_size: u64,
}

impl EngineOptions {
    pub fn settings(&self) -> Settings {
        Settings {
            disk: HostDisk::at(&self.data.directory),
            clock: Arc::new(SystemClock),
            cores: self.checking.cores(),
            store: Options { quarantine_bytes_max: self.max_quarantine_size, ..Options::default() },
        }
    }
}

fn size(text: &str) -> Result<u64, &'static str> {
    parse_size::parse_size(text).map_err(|_| "write a size such as 65536, 512KiB or 32MiB")
}

fn document_size(text: &str) -> Result<usize, &'static str> {
    let size = usize::try_from(size(text)?).ok();
    size.filter(|size| (1..=Limits::CEILING.bytes_max).contains(size))
        .ok_or("choose from 1 byte to 1GiB")
}
