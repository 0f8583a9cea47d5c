//! The route `scans`: it runs the bug-bounty tools, and resolves names. `docs/bbp.md` describes it.
//!
//! ```text
//! the log, or RabbitMQ's queues ─▶ Desk ─▶ warden ─▶ a tool
//!                                   └─▶ Outlet: the store, or RabbitMQ
//! ```
//!
//! # Invariants
//!
//! 1. A tool starts only in `Desk::attempt`, with no wait between the check of its scope and its start.
//! 2. A run's results are on disk before it counts as finished, and it is then never run again.
//! 3. No tool outlives its run or the node.

mod desk;
mod leases;
mod ledger;
mod local;
mod process;
mod resolver;
mod settlement;
mod warden;

pub(crate) use desk::{Desk, Job};
pub use ledger::{RunRecord, runs};
pub(crate) use process::Process;
pub(crate) use settlement::{Outlet, Settlement};
pub use warden::warden;

use crate::rabbitmq;
use crate::routes::post::Post;
use crate::routes::session::drive;
use starplane_domains::bbp::Programs;
use starplane_pipeline::Gateway;
use starplane_pipeline::transport::ProgramPlan;
use std::io::Read;
use std::path::Path;

const EXPORT_BYTES_MAX: u64 = 256 << 20;

/// Reads the programs' scopes, with their exports.
pub fn programs(plans: &[ProgramPlan]) -> Result<Programs, String> {
    Programs::load(plans, |path: &Path| {
        std::io::read_to_string(std::fs::File::open(path)?.take(EXPORT_BYTES_MAX))
    })
}

/// One life of the route.
pub(crate) fn serve(post: &Post, gateway: &Gateway) -> Result<(), String> {
    let serving = async {
        let desk = Desk::open(post, gateway)?;
        match &desk.plan.queued {
            Some(queued) => rabbitmq::scan(&desk, queued).await,
            None => local::follow(&desk).await.map_err(|it| it.to_string()),
        }
    };
    drive(serving).map_err(|error| error.to_string())?
}
