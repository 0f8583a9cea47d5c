//! `/metrics`, in Prometheus's text format. Every label's value is a name from the plan or the
//! program, so none needs escaping, and their number is bounded.

use super::access::Caller;
use super::failure::Answered;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use starplane_pipeline::Counts;
use starplane_pipeline::Scope;
use starplane_pipeline::domain::{NodeStatus, SubdomainStatus};
use starplane_pipeline::transport::Count;
use starplane_runtime::{Latency, LatencySummary, lock};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;
use std::time::Duration;

/// A route's answers by status, and the time that they took.
type Served = (BTreeMap<u16, u64>, Latency);

#[derive(Default)]
pub(super) struct Traffic(Mutex<BTreeMap<String, Served>>);

impl Traffic {
    pub fn note(&self, route: &str, status: StatusCode, time: Duration) {
        let mut routes = lock(&self.0);
        let (statuses, latency) = routes.entry(route.into()).or_default();
        *statuses.entry(status.as_u16()).or_default() += 1;
        latency.record(time);
    }
}

/// The samples of each family, which must stand together.
#[derive(Default)]
struct Page(BTreeMap<String, String>);

impl Page {
    fn sample(
        &mut self,
        (kind, name, help): (&str, &str, &str),
        suffix: &str,
        labels: &str,
        value: impl Display,
    ) {
        let head = || format!("# HELP starplane_{name} {help}\n# TYPE starplane_{name} {kind}\n");
        let labels = if labels.is_empty() {
            String::new()
        } else {
            format!("{{{}}}", labels.trim_matches(','))
        };
        *self.0.entry(name.into()).or_insert_with(head) +=
            &format!("starplane_{name}{suffix}{labels} {value}\n");
    }

    /// A family whose name ends in `_total` is a counter.
    fn put(&mut self, name: &str, help: &str, labels: &str, value: impl Display) {
        self.sample(
            (if name.ends_with("_total") { "counter" } else { "gauge" }, name, help),
            "",
            labels,
            value,
        );
    }

    fn latency(&mut self, name: &str, help: &str, labels: &str, times: &LatencySummary) {
        let (seconds, full) = (|micros: u64| micros as f64 / 1e6, format!("{name}_seconds"));
        let family = ("histogram", &*full, help);
        for (bound, count) in LatencySummary::BOUNDS_US.into_iter().zip(times.buckets) {
            self.sample(family, "_bucket", &format!("{labels},le=\"{}\"", seconds(bound)), count);
        }
        self.sample(family, "_bucket", &format!("{labels},le=\"+Inf\""), times.count);
        self.sample(family, "_sum", labels, times.mean_us * times.count as f64 / 1e6);
        self.sample(family, "_count", labels, times.count);
        for (quantile, time) in
            [(0.5, times.p50_us), (0.99, times.p99_us), (0.999, times.p999_us), (1.0, times.max_us)]
        {
            let labels = format!("{labels},q=\"{quantile}\"");
            self.put(
                &format!("{name}_quantile_seconds"),
                "Its quantiles since the start, to within 1%.",
                &labels,
                seconds(time),
            );
        }
    }

    fn node(&mut self, node: &NodeStatus) {
        self.put(
            "ready",
            "Whether all that the node requires is working.",
            "",
            u8::from(node.ready),
        );
        self.put("log_bytes", "The length of the committed log.", "", node.log_bytes);
        self.put("quarantine_bytes", "How much quarantine holds.", "", node.quarantine_bytes);
        self.latency(
            "commit",
            "From a batch's submission until it is durable.",
            "",
            &node.commit_latency,
        );
        let Counts { accepted, updated, duplicate, conflict, rejected, overloaded } = node.outcomes;
        let names = ["accepted", "updated", "duplicate", "conflict", "rejected", "overloaded"];
        for (name, count) in
            names.into_iter().zip([accepted, updated, duplicate, conflict, rejected, overloaded])
        {
            self.put(
                "records_total",
                "Records that senders offered.",
                &format!("outcome=\"{name}\""),
                count,
            );
        }
        for dispatcher in
            node.dispatchers.iter().chain(node.domains.iter().flat_map(|it| &it.dispatchers))
        {
            let labels = format!("dispatcher=\"{}\"", dispatcher.name);
            self.put("dispatcher_workers", "Its executors.", &labels, dispatcher.workers);
            self.put("dispatcher_tasks", "Its tasks.", &labels, dispatcher.tasks);
            self.put(
                "dispatcher_busy_seconds_total",
                "The time that they have run.",
                &labels,
                dispatcher.busy_seconds,
            );
        }
        for route in &node.transports {
            let labels = format!("route=\"{}\"", route.name);
            let is_ready = u8::from(route.supervisor.ready);
            self.put("route_ready", "Whether it is working.", &labels, is_ready);
            if let Some(bytes) = route.behind_bytes {
                self.put(
                    "route_behind_bytes",
                    "The log that it has yet to send on.",
                    &labels,
                    bytes,
                );
            }
            for count in Count::ALL {
                let name = format!("route_{}_total", count.name());
                self.put(&name, count.help(), &labels, route.counts[count.name()]);
            }
        }
        self.actor(&node.transforms);
        for domain in &node.domains {
            let (labels, events) = (format!("domain=\"{}\"", domain.name), domain.events);
            self.put(
                "domain_ready",
                "Whether it is working.",
                &labels,
                u8::from(domain.supervisor.ready),
            );
            self.put(
                "domain_generation",
                "How often it has started.",
                &labels,
                domain.supervisor.generation,
            );
            self.put("domain_events_total", "Events on its bus.", &labels, events.published);
            domain.subdomains.iter().for_each(|subdomain| self.actor(subdomain));
        }
    }

    fn actor(
        &mut self,
        SubdomainStatus { name, pool, workers, mailbox, workflows, work, latency, .. }: &SubdomainStatus,
    ) {
        let (labels, starts) =
            (format!("actor=\"{name}\""), workers.iter().map(|it| it.generation).sum());
        for (name, help, value) in [
            ("actor_ready", "Whether it is working.", pool.ready.into()),
            ("actor_shard_starts_total", "How often its shards have started.", starts),
            ("mailbox_depth", "Records that are admitted and not finished with.", mailbox.depth),
            ("mailbox_capacity", "How many there may be.", mailbox.capacity),
            ("mailbox_bytes", "Their bytes.", mailbox.bytes),
            (
                "mailbox_lag_bytes",
                "How far the slowest shard is behind in the log.",
                mailbox.lag_bytes,
            ),
            ("mailbox_processed_total", "Records that are finished with.", mailbox.processed),
            (
                "mailbox_rejected_total",
                "Records that were refused for lack of room.",
                mailbox.rejected,
            ),
            ("derived_total", "New documents that were made.", work.derived),
            (
                "derived_refused_total",
                "Documents that were made, and went to quarantine.",
                work.refused,
            ),
            ("messages_total", "Messages that were sent.", work.messages),
            ("transforms_truncated_total", "Runs that stopped at a limit.", work.truncated),
            ("failures_total", "Records that a workflow or transform failed on.", work.failed),
        ] {
            self.put(name, help, &labels, value);
        }
        self.latency(
            "handling",
            "From a frame's commit until a shard has handled it.",
            &labels,
            latency,
        );
        for workflow in workflows {
            let labels = format!("{labels},workflow=\"{}\"", workflow.name);
            self.put("state_keys", "The keys that are remembered.", &labels, workflow.keys);
            self.put(
                "state_evicted_total",
                "Those that were forgotten.",
                &labels,
                workflow.evicted,
            );
        }
    }
}

pub(super) async fn serve(caller: Caller) -> Answered {
    caller.require(Scope::Metrics)?;
    let mut page = Page::default();
    page.node(&caller.api.gateway.status().await?);
    for (route, (statuses, latency)) in lock(&caller.api.traffic.0).iter() {
        let labels = format!("route=\"{route}\"");
        page.latency(
            "http_request",
            "From a request's head to its answer's.",
            &labels,
            &latency.summary(),
        );
        for (status, count) in statuses {
            page.put(
                "http_requests_total",
                "Requests that were answered.",
                &format!("{labels},status=\"{status}\""),
                count,
            );
        }
    }
    let kind = [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")];
    Ok((kind, page.0.into_values().collect::<String>()).into_response())
}
