//! `run` and `check`.

use crate::arguments::EngineOptions;
use crate::output::{Printable, complain, stdout};
use crate::signals::{Signalled, watch_signals};
use crate::site::Site;
use crate::{Node, Status};
use futures_lite::future::{FutureExt, block_on};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use starplane_bridges::keys::ADMIN_FILE;
use starplane_pipeline::{Overrides, Plan};
use starplane_runtime::{Watermark, confine};
use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

/// A stop that has not ended this long after its drain is stuck in a workflow or on the disk.
const STOP_GRACE: Duration = Duration::from_secs(60);

/// A node that has stored nothing for this long is idle.
const QUIET: Duration = Duration::from_secs(2);

fn plan(site: &Site, options: &EngineOptions, listen: Option<SocketAddr>) -> anyhow::Result<Plan> {
    let plan = site.plan(Overrides { listen, is_batch: false, ..options.overrides() })?;
    plan.notes.iter().for_each(|note| complain("warning", note));
    super::bounty::programs(&plan.programs)?;
    Ok(plan)
}

pub fn check(site: &Site, options: &EngineOptions, graphviz: bool) -> anyhow::Result<Status> {
    let (plan, mut out) = (plan(site, options, None)?, stdout());
    match graphviz {
        true => write!(out, "{}", plan.graphviz())?,
        false => {
            plan.to_string().lines().try_for_each(|line| writeln!(out, "{}", Printable(line)))?
        }
    }
    out.flush()?;
    Ok(Status::Done)
}

pub fn run(
    site: &Site,
    options: &EngineOptions,
    listen: Option<SocketAddr>,
) -> anyhow::Result<Status> {
    let mut plan = plan(site, options, listen)?;
    for child in plan.transports.iter_mut().filter_map(|route| route.child.as_mut()) {
        // This stays the same program when its file is upgraded.
        child.program.get_or_insert("/proc/self/exe".into());
    }
    plan.scans.iter_mut().for_each(|scans| scans.warden = Some("/proc/self/exe".into()));
    confine(&plan.cores.pins(&[plan.cores.control]))?;
    // Each connection takes a descriptor, and the usual soft limit is 1024.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let (Signalled { stop, reload }, patience) =
        (watch_signals()?, plan.drain_timeout + STOP_GRACE);
    let node = Node::serve(site.start(plan)?)?;
    if node.server.made_admin_key {
        complain(
            "note",
            format_args!(
                "wrote an administrator's key to {}",
                site.directory.join(ADMIN_FILE).display()
            ),
        );
    }
    site.configuration()?
        .inspect(|path| complain("note", format_args!("following {}", path.display())));
    let http = node.address().map(|address| format!(", at http://{address}")).unwrap_or_default();
    // A node goes on whether or not anyone reads this.
    let _ = writeln!(
        std::io::stdout(),
        "Ready, with its data in {}{http}",
        Printable(&site.directory.to_string_lossy())
    );
    // The allocator gives memory back only as it is used, so an idle node must ask it to.
    let upkeep = node.gateway().after_each_burst(QUIET, || mimalloc::collect(true));
    block_on(
        stop.reached(1).or(node.gateway().failed()).or(upkeep).or(reloads(site, &node, &reload)),
    );
    std::thread::Builder::new().name("watchdog".into()).spawn(move || {
        std::thread::sleep(patience);
        complain("error", "the node did not stop in time; all that it had answered is durable");
        std::process::exit(Status::Failed as i32);
    })?;
    node.stop()?;
    Ok(Status::Done)
}

/// Reads the programs again each time that it is `asked` to. This never ends.
async fn reloads(site: &Site<'_>, node: &Node, asked: &Watermark) {
    loop {
        asked.reached(asked.get() + 1).await;
        let reloading = async {
            let plans = super::bounty::configured(&site.as_remembered())?;
            super::bounty::programs(&plans)?;
            anyhow::Ok(node.gateway().reload_programs(plans).await?)
        };
        match reloading.await {
            Ok(()) => {
                complain("note", "has read the programs again; other settings need a restart")
            }
            Err(error) => {
                complain("error", format_args!("{error:#}; the programs stay as they were"))
            }
        }
    }
}
