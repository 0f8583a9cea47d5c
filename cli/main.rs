//! The `starplane` command.

mod arguments;
mod commands;
mod inputs;
mod output;
mod report;

use arguments::{Arguments, Command};
use clap::Parser;
use std::process::ExitCode;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// How a command ended, as its exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    /// All went well.
    Done = 0,
    /// Some records were refused, or not found. The rest were handled.
    Refused = 1,
    /// The command could not do its job.
    Failed = 2,
}

fn main() -> ExitCode {
    let Arguments { command, verbose } = Arguments::parse();
    let level = if verbose { LevelFilter::DEBUG } else { LevelFilter::WARN };
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    tracing_subscriber::registry()
        .with(log)
        .with(Targets::new().with_target("starplane", level))
        .init();
    let status = run(command).unwrap_or_else(|error| {
        // Whoever closed the pipe has seen enough.
        if output::is_closed_pipe(&error) {
            return Status::Done;
        }
        output::complain("error", format_args!("{error:#}"));
        Status::Failed
    });
    ExitCode::from(status as u8)
}

fn run(command: Command) -> anyhow::Result<Status> {
    match command {
        Command::Ingest { input, engine } => commands::ingest(&input, &engine),
        Command::Validate { input, checking } => commands::validate(&input, &checking),
        Command::Export { data, filter } => commands::export(&data, &filter),
        Command::Get { data, ids } => commands::get(&data, &ids),
        Command::Quarantine(command) => commands::quarantine(&command),
        Command::Verify { data, json } => commands::verify(&data, json),
        Command::Schema => commands::schema(),
        Command::Doctor { data } => commands::doctor(&data),
    }
}
