//! The benchmarks behind `docs/performance.md`. `bench/run` builds what they need, and starts this.

mod client;
mod isolation;
mod main_job;
mod messages;
mod scratch;
mod serving;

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
    /// Each way into a node against `ingest` from a file, and an idle node
    Serving,
    /// Control and a light domain, beside one that is offered twice what it can take
    Isolation,
    /// Keyed 64-byte messages against the actor libraries
    Messages,
}

fn main() -> anyhow::Result<()> {
    let arguments = Arguments::parse();
    std::fs::create_dir_all(&arguments.scratch)?;
    match arguments.benchmark {
        Benchmark::MainJob => main_job::run(&arguments),
        Benchmark::Memory => arguments.memory(),
        Benchmark::Serving => serving::run(&arguments),
        Benchmark::Isolation => isolation::run(&arguments),
        Benchmark::Messages => messages::run(arguments.rounds),
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
