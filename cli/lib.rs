//! starplane as a library: the same program, with your own workflows, decoders and transforms.
//!
//! ```no_run
//! use starplane::workflow::{Effects, Event, Rejection, Workflow};
//!
//! struct Count;
//!
//! impl Workflow for Count {
//!     type State = u64;
//!     const VERSION: u32 = 1;
//!
//!     fn handle(&self, count: &mut u64, _: &Event, _: &mut Effects) -> Result<(), Rejection> {
//!         *count += 1;
//!         Ok(())
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     starplane::main(starplane::builder().workflow("count", Count))
//! }
//! ```
//!
//! [`main`] is the whole command line. To run a node inside another program, [`link`] a plan and
//! start a [`Node`].

mod arguments;
mod commands;
mod host;
mod inputs;
mod node;
mod output;
mod report;
mod signals;
mod site;

pub use host::{Host, HostError};
pub use node::{Node, NodeError, link};
pub use starplane_bridges::zeromq;
pub use starplane_codec::Document;
pub use starplane_pipeline::{
    Answer, Catalog, Config, ConfigError, Decoded, Decoder, Format, Framing, Gateway, Layout,
    Listener, Overrides, Plan, Purpose, Readout, StreamDecoder, Timing, Tuning, domain, transform,
    transport, workflow,
};

use arguments::Arguments;
use clap::Parser;
use starplane_pipeline::domain::CallError;
use starplane_runtime::supervision::{HandleError, State};
use std::process::ExitCode;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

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

/// The six domains and all else that the `starplane` binary has, to which more can be added by
/// name.
pub fn builder() -> Catalog {
    starplane_domains::catalog()
}

/// Runs the command that the process's arguments name, with the code of `catalog`.
pub fn main(catalog: Catalog) -> ExitCode {
    let Arguments { command, verbose } = Arguments::parse();
    start_logging(verbose);
    let status = commands::run(command, &catalog).unwrap_or_else(|error| {
        // Whoever closed the pipe has seen enough.
        if output::is_closed_pipe(&error) {
            return Status::Done;
        }
        match error.downcast_ref::<ConfigError>() {
            Some(error) => {
                output::complain("error", error.headline());
                output::complain("  fix", &error.fix);
            }
            None => output::complain("error", format_args!("{error:#}")),
        }
        if let Some(CallError::Handle(HandleError::Unavailable {
            path,
            state: State::Stopped | State::Failed,
            ..
        })) = error.downcast_ref()
        {
            output::complain(
                "  fix",
                format_args!(
                    "run `starplane start {}`",
                    path.trim_start_matches("/user/").trim_start_matches("domains/")
                ),
            );
        }
        Status::Failed
    });
    ExitCode::from(status as u8)
}

fn start_logging(verbose: bool) {
    let level = if verbose { LevelFilter::DEBUG } else { LevelFilter::WARN };
    let log = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let filter = Targets::new().with_target("starplane", level);
    // A program that has set up its own logging keeps it.
    let _ = tracing_subscriber::registry().with(log).with(filter).try_init();
    // A message that was formatted may quote a document, so it is shown only on request.
    if std::env::var_os("RUST_BACKTRACE").is_none_or(|it| it == "0") {
        std::panic::set_hook(Box::new(|panic| {
            let message = panic.payload().downcast_ref().unwrap_or(&"RUST_BACKTRACE=1 shows why");
            tracing::error!("a panic at {}: {message}", panic.location().expect("each has one"));
        }));
    }
}
