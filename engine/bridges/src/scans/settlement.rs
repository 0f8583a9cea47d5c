//! What becomes of a piece of work once it has been tried, wherever it came from.

use super::{Desk, Job};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use starplane_codec::json;
use starplane_domains::bbp::{Fault, Lookup, Output};
use starplane_pipeline::transport::{Count, Errand, ScanPlan};
use starplane_runtime::Stopped;

/// Where an actor's outputs and events go.
pub(crate) trait Outlet {
    /// Returns once all of these are safe.
    async fn send(&self, job: &Job<'_>, outputs: Vec<Output>) -> Result<(), Fault>;

    /// Like [`Outlet::send`], for what is to take the place of the job's own document.
    async fn update(&self, job: &Job<'_>, output: Output) -> Result<(), Fault>;

    /// Tells of something, unless that would take a wait.
    fn say(&self, job: &Job<'_>, event: &str, details: String);
}

/// What is to be done with a delivery.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Settlement {
    Acknowledge,
    Requeue,
    Drop,
}

impl Job<'_> {
    /// Its document's ID, if that can be told.
    pub fn source_id(&self) -> String {
        let object = Some(self.body.trim_ascii()).filter(|it| json::is_object(it, 1000));
        let token = object.and_then(|it| json::find(it, "_id")).filter(|it| it[0] == b'"');
        token.map(|it| json::decode(it).chars().take(512).collect()).unwrap_or_default()
    }

    /// What its events are from: its actor or, once it has one, its worker.
    pub fn actor_name(&self) -> String {
        self.worker.get().map_or(self.actor.into(), |worker| format!("{}-{worker}", self.actor))
    }
}

impl Desk<'_> {
    /// Does a job. What is finally refused is in quarantine before this returns. With `is_last`, a
    /// failure that might pass is final too.
    pub async fn settle(
        &self,
        job: &Job<'_>,
        is_last: bool,
        outlet: &impl Outlet,
    ) -> Result<(Settlement, Option<Fault>), Stopped> {
        let Err(fault) = self.work(job, outlet).await else {
            return Ok((Settlement::Acknowledge, None));
        };
        let prefix = if job.actor == Lookup::ACTOR { "dns" } else { "scan" };
        let error = |kind, decision, problem| {
            (format!("{prefix}-error"), format!("kind={kind}; decision={decision}; {problem}"))
        };
        let (settlement, (event, details)) = match &fault {
            Fault::Unreadable(refusal) => (
                Settlement::Acknowledge,
                (
                    "parse-error".into(),
                    format!("category={}; path={}", refusal.category, refusal.path),
                ),
            ),
            Fault::Rejected { category, message } => (
                Settlement::Drop,
                (format!("{prefix}-rejected"), format!("category={category}; {message}")),
            ),
            Fault::Permanent(problem) => {
                (Settlement::Drop, error("permanent", "permanent-failure", problem))
            }
            Fault::Transient(problem) if is_last => {
                (Settlement::Drop, error("transient", "transient-retry-exhausted", problem))
            }
            Fault::Transient(problem) => {
                (Settlement::Requeue, error("transient", "transient-first-attempt", problem))
            }
        };
        if event != "parse-error" && prefix == "scan" {
            job.worker.set(job.worker.get().or(Some(0)));
        }
        outlet.say(job, &event, details);
        if settlement != Settlement::Requeue && !job.body.is_empty() {
            self.post.warn(
                Count::RecordsRefused,
                1,
                format_args!(
                    "`{}` has refused some work; see `starplane quarantine list`",
                    job.actor
                ),
            );
            let origin = format!("{}:{}", ScanPlan::ROUTE, job.actor);
            self.gateway.set_aside(vec![(origin.into(), fault.refusal(), job.body.into())]).await?;
        }
        Ok((settlement, Some(fault)))
    }

    /// Does the operator's errands. This never ends.
    pub async fn attend<T>(&self, outlet: &impl Outlet) -> T {
        let mut reruns = FuturesUnordered::new();
        loop {
            let (errand, answer) = tokio::select! {
                Some(asked) = self.gateway.next_errand() => asked,
                Some(_) = reruns.next() => continue,
            };
            match errand {
                Errand::Reload(programs) => drop(answer.send(self.reload(&programs))),
                Errand::Rerun(actor, body) => {
                    reruns.push(async move { answer.send(self.rerun(&actor, &body, outlet).await) })
                }
            }
        }
    }

    async fn rerun(&self, actor: &str, body: &[u8], outlet: &impl Outlet) -> Result<(), String> {
        let mut job = Job::new(actor, body);
        if let Ok(Some(record)) = self.gateway.store().get(&job.source_id()).await {
            job.restricted =
                self.gateway.is_restricted(&record).await.map_err(|it| it.to_string())?;
        }
        let (_, fault) = self.settle(&job, true, outlet).await.map_err(|it| it.to_string())?;
        fault.map_or(Ok(()), |it| Err(it.refusal().message))
    }
}
