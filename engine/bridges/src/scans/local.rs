//! Work from the node's own log, whose outputs go into its own store.

use super::{Desk, Job, Outlet, Settlement};
use crate::routes::session::{Break, Session};
use crate::targets::{Timetable, Whose, is_request, stamped};
use bytes::Bytes;
use futures_lite::FutureExt;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use starplane_codec::Chunk;
use starplane_domains::bbp::{Fault, Lookup, Output};
use starplane_pipeline::domain::DomainEvent;
use starplane_pipeline::transport::ScanPlan;
use starplane_pipeline::{Gateway, Terms};
use starplane_runtime::Stopped;
use starplane_store::{Intent, Logged, Record};
use std::cell::Cell;
use std::sync::Arc;

/// How many targets may be running or waiting for their turns. The others wait in the timetable.
const JOBS_MAX: usize = 1024;
const LOOKUPS_MAX: usize = 64;

struct Store<'a>(&'a Gateway);

impl Store<'_> {
    async fn submit(&self, job: &Job<'_>, outputs: &[Output], terms: Terms) -> Result<(), Fault> {
        let origin: Arc<str> = format!("tool/{}", job.actor).into();
        let chunk = Chunk::of_records(outputs.iter().map(|it| (origin.clone(), 1, &it.json[..])));
        let terms = Terms { waits: true, is_deaf: true, restricted: job.restricted, ..terms };
        self.0
            .guard(self.0.submit(chunk, terms))
            .await
            .map(drop)
            .map_err(|it| Fault::Transient(it.to_string()))
    }
}

impl Outlet for Store<'_> {
    /// Another run may have found the same thing, and its document stays.
    async fn send(&self, job: &Job<'_>, outputs: Vec<Output>) -> Result<(), Fault> {
        self.submit(job, &outputs, Terms { yields: true, ..Terms::default() }).await
    }

    /// A document that has changed meanwhile is left alone.
    async fn update(&self, job: &Job<'_>, output: Output) -> Result<(), Fault> {
        let read = Bytes::copy_from_slice(job.body);
        let guard = Arc::new(move |stored: &Record, _: &Record| stored.body == read);
        self.submit(
            job,
            &[output],
            Terms { intent: Intent::Amend, guard: Some(guard), ..Terms::default() },
        )
        .await
    }

    fn say(&self, job: &Job<'_>, event: &str, _: String) {
        self.0.announce(
            "/user/domains/bbp",
            DomainEvent {
                event_type: event.replacen('-', ".", 1),
                payload: json!({ "actor": job.actor }),
                ..DomainEvent::default()
            },
        );
    }
}

/// As with a queue, a failure that may pass is tried once more.
async fn settle(
    desk: &Desk<'_>,
    actor: &str,
    body: &[u8],
    restricted: bool,
) -> Result<(), Stopped> {
    let (mut job, store) = (Job::new(actor, body), Store(desk.gateway));
    job.restricted = restricted;
    if desk.settle(&job, false, &store).await?.0 == Settlement::Requeue {
        desk.settle(&job, true, &store).await?;
    }
    Ok(())
}

/// At a stop, the runs that have begun have the drain's time to finish.
pub(super) async fn follow(desk: &Desk<'_>) -> Session {
    let Desk { post, gateway, .. } = *desk;
    let origin = ScanPlan::ROUTE.into();
    let timetable = Timetable::open(post, gateway, Whose::Own, origin).map_err(Break::Mistake)?;
    post.ready();
    let stopping = async {
        post.stopping().await;
        let _ = tokio::time::timeout(gateway.plan().drain_timeout, desk.idle()).await;
        Ok(())
    };
    stopping
        .or(run_targets(desk, &timetable))
        .or(resolve_domains(desk))
        .or(desk.attend(&Store(gateway)))
        .await?;
    timetable.save_now().map_err(Break::Outage)
}

/// This ends only by failing.
async fn run_targets(desk: &Desk<'_>, timetable: &Timetable<'_>) -> Session {
    let (jobs, (taken, waiting)) = (Cell::new(0), futures_channel::mpsc::unbounded());
    let taking = async {
        while !desk.post.is_stopping() {
            for (id, firing) in timetable.due(JOBS_MAX - jobs.get()).await? {
                timetable.change(|schedule, _| schedule.hold(&id));
                jobs.update(|it| it + 1);
                let _ = taken.unbounded_send((id, firing));
            }
        }
        std::future::pending().await
    };
    let run = async |(id, firing): (String, u64)| {
        let target = timetable.current(&id).await?;
        let order = target.as_ref().and_then(|it| timetable.order(&it.body).ok());
        if let Some((target, order)) = target.as_ref().zip(order.as_ref()) {
            let restricted = desk.gateway.is_restricted(target).await?;
            settle(desk, &order.actor, &stamped(&id, &target.body, order, firing), restricted)
                .await?;
        }
        jobs.update(|it| it - 1);
        timetable.change(|schedule, now_ms| schedule.release(&id, order.as_ref(), now_ms));
        Ok(())
    };
    taking.or(waiting.map(Ok).try_for_each_concurrent(None, &run)).await
}

/// This ends only by failing.
async fn resolve_domains(desk: &Desk<'_>) -> Session {
    let Desk { post, gateway, .. } = *desk;
    let cursor = &post.transport.cursor;
    let is_wanted = |it: &Logged| is_request(it, "domain") && it.replaces.is_none();
    while desk.plan.resolver.is_some() && !post.is_stopping() {
        let Some(page) = post.next_page(gateway, cursor.get(), is_wanted).await? else { break };
        let resolve = async |(logged, restricted): (Logged, bool)| {
            settle(desk, Lookup::ACTOR, logged.body, restricted).await
        };
        stream::iter(page.records().map(Ok)).try_for_each_concurrent(LOOKUPS_MAX, &resolve).await?;
        cursor.raise(page.end);
    }
    std::future::pending().await
}
