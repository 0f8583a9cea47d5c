//! The benchmarks behind `docs/performance.md`. `bench/run` builds what they need, and starts this.

mod client;
mod feeds;
mod isolation;
mod main_job;
mod messages;
mod node;
mod scratch;
mod search;
mod serving;
mod signals;
mod stack;
mod streams;
mod threats;
mod transports;

use clap::{Parser, ValueEnum};
use std::path::PathBuf;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Arguments {
    /// What to measure
    #[arg(value_enum, default_value_t = Benchmark::MainJob)]
    benchmark: Benchmark,
    /// The starplane binary
    #[arg(long)]
    starplane: PathBuf,
    /// The peer's binary, which needs PEER_SCHEMA set
    #[arg(long)]
    peer: PathBuf,
    /// The outside data, for its samples
    #[arg(long)]
    shared: PathBuf,
    /// A folder on the disk to be measured. Workloads are kept here for later runs
    #[arg(long)]
    scratch: PathBuf,
    /// How many times each thing is timed; the median counts
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// Picks the workloads' random content
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    /// `ingest` and `validate` against the peer and the disk
    MainJob,
    /// Peak memory from 2 to 10 million documents
    Memory,
    /// Each way to give a node a file, against `ingest` alone
    Streams,
    /// Single and bulk HTTP requests, and an idle node
    Serving,
    /// Control and a light domain, beside one that is offered twice what it can take
    Isolation,
    /// Keyed 64-byte messages against the actor libraries
    Messages,
    /// Each way from one shard to another, as a table, JSON and a plot
    Transports,
    /// Only its first part: tcp against plain libzmq
    Libzmq,
    /// RabbitMQ and CouchDB, against bare client loops and pika
    Stack,
    /// A tool that prints 100,000 results, against pika
    Bounty,
    /// Decoding and tracking Mode S and AIS, against the published decoders
    Signals,
    /// Radio and social formats through `ingest`, at two sizes
    Feeds,
    /// Zeek's and Suricata's logs, against the main job on posts
    Sensors,
    /// The main job, with a million indicators and without
    Watchlist,
    /// Indexing ten million documents against bare tantivy, and searching them
    Search,
    /// The second process of `transports`
    #[value(hide = true)]
    Receiver,
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    std::fs::create_dir_all(&arguments.scratch)?;
    match arguments.benchmark {
        Benchmark::MainJob => main_job::run(&arguments),
        Benchmark::Memory => arguments.memory(),
        Benchmark::Streams => streams::run(&arguments),
        Benchmark::Serving => serving::run(&arguments),
        Benchmark::Isolation => isolation::run(&arguments),
        Benchmark::Messages => messages::run(arguments.rounds),
        Benchmark::Transports => transports::run(&arguments),
        Benchmark::Libzmq => transports::race_alone(&arguments),
        Benchmark::Stack => stack::run(&arguments),
        Benchmark::Bounty => stack::run_bounty(&arguments),
        Benchmark::Signals => signals::run(&arguments),
        Benchmark::Feeds => feeds::run(&arguments),
        Benchmark::Sensors => threats::sensors(&arguments),
        Benchmark::Watchlist => threats::watchlist(&arguments),
        Benchmark::Search => search::run(&arguments),
        Benchmark::Receiver => transports::receive_as_child(&arguments),
    }
}

/// The CPU time that a process's present threads have had.
fn cpu_seconds(process: u32) -> anyhow::Result<f64> {
    let threads = std::fs::read_dir(format!("/proc/{process}/task"))?.map(|thread| {
        let times = std::fs::read_to_string(thread?.path().join("schedstat"))?;
        Ok(times.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e9)
    });
    threads.sum()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
