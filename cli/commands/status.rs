//! `status`.

use crate::Status;
use crate::output::{Printable, json_line, stdout, table};
use crate::site::Site;
use futures_lite::future::block_on;
use indicatif::{HumanBytes, HumanCount};
use starplane_pipeline::Counts;
use starplane_pipeline::domain::{Call, DomainStatus, NodeStatus, Port, Request, SubdomainStatus};
use starplane_pipeline::transport::{Count, RouteStatus};
use starplane_runtime::supervision::Snapshot;
use starplane_runtime::{CpuList, DispatcherMetrics};
use std::io::{self, Write};
use std::time::Duration;

const HEADINGS: [&str; 11] = [
    "NAME",
    "STATE",
    "GENERATION",
    "CPUS",
    "WAITING",
    "PROCESSED",
    "REFUSED",
    "DERIVED",
    "FAILED",
    "KEYS",
    "P99",
];

pub fn status(site: &Site, name: Option<&str>, json: bool) -> anyhow::Result<Status> {
    let (client, mut out) = (site.running_node()?, stdout());
    let is_ready = match name {
        None => {
            let node = client.status()?;
            let listen =
                client.hello.listen.map(|it| format!(", at http://{it}")).unwrap_or_default();
            if json {
                json_line(&mut out, &node)?
            } else {
                print_node(&mut out, &node, &listen)?
            }
            node.ready
        }
        Some(name) => {
            let call = Call { name: name.into(), generation: None, request: Request::Status };
            let domain = block_on(client.call(call))?.into_status()?;
            if json {
                json_line(&mut out, &domain)?
            } else {
                print_domain(&mut out, &domain)?
            }
            domain.supervisor.ready
        }
    };
    out.flush()?;
    Ok(if is_ready { Status::Done } else { Status::Refused })
}

fn print_node(out: &mut impl Write, node: &NodeStatus, listen: &str) -> io::Result<()> {
    let (readiness, log, held) =
        (if node.ready { "Ready" } else { "Not ready" }, node.log_bytes, node.quarantine_bytes);
    writeln!(out, "{readiness}: starplane {}, process {}{listen}", node.version, node.pid)?;
    writeln!(out, "{} of log, with {} in quarantine", HumanBytes(log), HumanBytes(held))?;
    let Counts { accepted, updated, duplicate, .. } = node.outcomes;
    let [accepted, updated, duplicate, refused] =
        [accepted, updated, duplicate, node.outcomes.refused()].map(HumanCount);
    writeln!(
        out,
        "Since the start: {accepted} accepted, {updated} updated, {duplicate} duplicate, {refused} refused\n"
    )?;
    let mut rows: Vec<_> = node.domains.iter().flat_map(domain_rows).collect();
    rows.push(row(
        &node.transforms.name,
        &node.transforms.pool,
        &node.transforms,
        &node.dispatchers,
    ));
    table(out, &HEADINGS, &rows)?;
    if !node.transports.is_empty() {
        writeln!(out)?;
        let headings =
            ["ROUTE", "PATTERN", "STATE", "RECEIVED", "SENT", "BEHIND", "ADDRESS", "PROBLEMS"];
        table(out, &headings, &node.transports.iter().map(route_row).collect::<Vec<_>>())?;
    }
    print_reasons(out, &node.health_reasons)
}

fn route_row(
    RouteStatus { name, pattern, addresses, supervisor, counts, behind_bytes, .. }: &RouteStatus,
) -> Vec<String> {
    let count = |count: &Count| HumanCount(counts[count.name()]);
    let problems = Count::ALL.iter().filter(|it| it.is_problem() && count(it).0 > 0);
    let problems: Vec<_> = problems.map(|it| format!("{} {}", count(it), it.name())).collect();
    let [received, sent] = [Count::Received, Count::Sent].map(|it| count(&it).to_string());
    let state = supervisor.state.to_string();
    vec![
        name.clone(),
        pattern.clone(),
        state,
        received,
        sent,
        behind_bytes.map(|it| HumanBytes(it).to_string()).unwrap_or_default(),
        addresses.join(" "),
        problems.join(", "),
    ]
}

fn print_domain(out: &mut impl Write, domain: &DomainStatus) -> io::Result<()> {
    table(out, &HEADINGS, &domain_rows(domain))?;
    let workers = domain.subdomains.iter().flat_map(|subdomain| &subdomain.workers).map(|worker| {
        let last = worker.last_termination.as_ref();
        let last = last.map(|it| it.error.clone().unwrap_or_else(|| it.reason.to_string()));
        vec![
            worker.path.clone(),
            worker.state.to_string(),
            worker.generation.to_string(),
            last.unwrap_or_default(),
        ]
    });
    writeln!(out)?;
    table(out, &["SHARD", "STATE", "GENERATION", "LAST ENDED BY"], &workers.collect::<Vec<_>>())?;
    print_reasons(out, &domain.supervisor.health_reasons)
}

fn print_reasons(out: &mut impl Write, reasons: &[String]) -> io::Result<()> {
    reasons.iter().try_for_each(|reason| writeln!(out, "{}", Printable(reason)))
}

/// A domain that is only its default subdomain takes one row.
fn domain_rows(
    DomainStatus { name, supervisor, subdomains, dispatchers, .. }: &DomainStatus,
) -> Vec<Vec<String>> {
    match &subdomains[..] {
        [only] => vec![row(name, supervisor, only, dispatchers)],
        all => {
            let own =
                vec![name.clone(), supervisor.state.to_string(), supervisor.generation.to_string()];
            std::iter::once(own)
                .chain(all.iter().map(|it| row(&it.name, &it.pool, it, dispatchers)))
                .collect()
        }
    }
}

fn row(
    name: &str,
    component: &Snapshot,
    subdomain: &SubdomainStatus,
    dispatchers: &[DispatcherMetrics],
) -> Vec<String> {
    let SubdomainStatus { mailbox, work, workflows, latency, .. } = subdomain;
    let cpus =
        dispatchers.iter().find(|it| it.name == subdomain.name).map_or(&[][..], |it| &it.cpus);
    let keys = workflows.iter().map(|workflow| workflow.keys).max().unwrap_or(0);
    let counts =
        [mailbox.depth, mailbox.processed, mailbox.rejected, work.derived, work.failed, keys];
    let p99 = (latency.count > 0).then(|| format!("{:.1?}", Duration::from_micros(latency.p99_us)));
    let head = [
        name.into(),
        component.state.to_string(),
        component.generation.to_string(),
        CpuList(cpus).to_string(),
    ];
    head.into_iter().chain(counts.map(|count| HumanCount(count).to_string())).chain(p99).collect()
}
