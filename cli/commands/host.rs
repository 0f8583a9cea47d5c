//! `host`: by an operator's configuration, or as a node's child.

use crate::output::{Printable, complain};
use crate::signals::watch_signals;
use crate::{Host, Status};
use anyhow::{Context, bail};
use futures_lite::future::{FutureExt, block_on};
use rustix::process::{Resource, Rlimit, setrlimit};
use starplane_pipeline::transport::{Pattern, TransportPlan};
use starplane_pipeline::{Catalog, Config, Overrides, Plan, Purpose};
use starplane_runtime::{CoreMap, Watermark, lock};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

/// A node that is stopping closes its child's input within this time of its connection.
const PARTING: Duration = Duration::from_millis(500);

pub fn host(catalog: &Catalog, config: &Path) -> anyhow::Result<Status> {
    let overrides = Overrides { purpose: Purpose::Host, ..Overrides::default() };
    let plan = Plan::link(
        &Config::load(catalog, config)?,
        &starplane_runtime::Host::detect(),
        &overrides,
    )?;
    plan.notes.iter().for_each(|note| complain("warning", note));
    let signalled = watch_signals()?.stop;
    serve(Host::start(catalog, &plan.cores, &plan.transports)?, &signalled, false)
}

/// Serves its parent, on the CPUs and in the folder that it was started in, until its input ends.
pub fn child(catalog: &Catalog, arguments: &[String]) -> anyhow::Result<Status> {
    let [name, memory_bytes_max, message_bytes_max] = arguments else {
        unreachable!("clap counts them")
    };
    // Its parent runs it by a name that `top` would show as `exe`.
    rustix::thread::set_name(c"starplane")?;
    let usual = TransportPlan::new(name, Pattern::Router, &format!("ipc://{name}.sock"));
    let route =
        TransportPlan { binds: true, message_bytes_max: message_bytes_max.parse()?, ..usual };
    let (orphaned, host) =
        (Watermark::default(), Host::start(catalog, &CoreMap::for_host(), &[route])?);
    // A service manager signals every process, and the node needs this one while it drains.
    signal_hook::flag::register(signal_hook::consts::SIGTERM, Arc::<AtomicBool>::default())?;
    let raised = orphaned.clone();
    std::thread::Builder::new().name("parent".into()).spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        raised.raise(1);
    })?;
    limit_memory(memory_bytes_max.parse()?).context("cannot limit this process's memory")?;
    serve(host, &orphaned, true)
}

/// The kernel counts all that is writable, so the stacks and reserves that the threads have already
/// been given, and have not touched, are added on.
fn limit_memory(bytes_max: u64) -> anyhow::Result<()> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let bytes = |name| {
        let value = status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .context("it is not in /proc")?;
        anyhow::Ok(value.trim_end_matches("kB").trim().parse::<u64>()? << 10)
    };
    let limit = Some(bytes_max + bytes("VmData:")?.saturating_sub(bytes("RssAnon:")?));
    Ok(setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit })?)
}

fn serve(host: Host, stopping: &Watermark, is_child: bool) -> anyhow::Result<Status> {
    let addresses: Vec<_> =
        host.transports().iter().map(|it| lock(&it.addresses)[0].clone()).collect();
    // It goes on whether or not anyone reads this.
    let _ =
        writeln!(io::stdout(), "Ready to host domains, at {}", Printable(&addresses.join(" and ")));
    let stopped = async {
        stopping.reached(1).await;
        None
    };
    // Where Rust would abort for lack of memory, libzmq drops the connection, and would for ever.
    let cut_off = async {
        match is_child {
            true => host.deserted_for(PARTING).await,
            false => std::future::pending().await,
        }
        Some("a domain's process has lost the connection to its node".into())
    };
    let problem = block_on(stopped.or(cut_off).or(host.failed()));
    host.stop()?;
    match problem {
        Some(problem) => bail!(problem),
        None => Ok(Status::Done),
    }
}
