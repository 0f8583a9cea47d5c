//! One piece of work, from its document to its last output.

use super::Outlet;
use super::leases::{Lease, Leases, Terms};
use super::ledger::{Ledger, RunRecord};
use super::process::Process;
use super::resolver::Resolver;
use crate::routes::post::Post;
use futures_lite::FutureExt;
use starplane_codec::{Validator, quote};
use starplane_domains::bbp::{
    Assignment, Fault, Found, Lookup, OutputReader, Press, Programs, Target, Tool,
};
use starplane_pipeline::Gateway;
use starplane_pipeline::transport::{Count, ProgramPlan, ScanPlan, ToolPlan};
use starplane_runtime::Watermark;
use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::io;

/// A run fails past this many results, or this many bytes of them.
const RESULTS_MAX: usize = 1_000_000;
const RESULT_BYTES_MAX: usize = 128 << 20;
/// The outputs that are sent at once are this many, or this large.
const BATCH_OUTPUTS: usize = 4000;
const BATCH_BYTES: usize = 8 << 20;

/// A document, for an actor.
pub(crate) struct Job<'a> {
    pub actor: &'a str,
    pub body: &'a [u8],
    pub restricted: bool,
    pub(super) worker: Cell<Option<usize>>,
}

impl<'a> Job<'a> {
    pub fn new(actor: &'a str, body: &'a [u8]) -> Self {
        Self { actor, body, restricted: false, worker: None.into() }
    }
}

pub(crate) struct Desk<'a> {
    pub post: &'a Post,
    pub gateway: &'a Gateway,
    pub plan: &'a ScanPlan,
    programs: RefCell<Programs>,
    leases: Leases,
    ledger: Ledger,
    resolver: Option<Resolver>,
    validator: RefCell<Validator>,
}

/// A run's results so far. A tool adds to them at its own pace, whatever that of their outlet.
#[derive(Default)]
struct Harvest {
    found: RefCell<Vec<Found>>,
    is_complete: Cell<bool>,
    changes: Watermark,
}

/// How many documents and relations a run has sent.
type Sent = (usize, usize);

fn transient(error: impl ToString) -> Fault {
    Fault::Transient(error.to_string())
}

impl<'a> Desk<'a> {
    pub(super) fn open(post: &'a Post, gateway: &'a Gateway) -> Result<Self, String> {
        let (node, programs) = (gateway.plan(), super::programs(&gateway.programs())?.into());
        let (plan, (ledger, epoch)) =
            (node.scans.as_ref().expect("it has this route"), Ledger::open(&node.data_dir)?);
        let (resolver, validator) = (
            plan.resolver.as_ref().map(Resolver::new).transpose()?,
            node.validator(node.limits).into(),
        );
        Ok(Self {
            post,
            gateway,
            plan,
            programs,
            leases: Leases::new(epoch),
            ledger,
            resolver,
            validator,
        })
    }

    /// A run that would now be called otherwise is stopped too, and starts again.
    pub(super) fn reload(&self, plans: &[ProgramPlan]) -> Result<(), String> {
        let programs = super::programs(plans)?;
        self.leases.review(|Terms { dataset, program, tool, target, arguments, .. }| {
            let own = programs
                .of_dataset(dataset)
                .ok()
                .filter(|it| it.plan.name == *program && it.clear(*tool, target).is_ok());
            own.zip(self.tool(tool.name()).ok())
                .is_some_and(|(own, (_, plan))| tool.arguments(plan, target, own) == *arguments)
        });
        self.programs.replace(programs);
        Ok(())
    }

    fn tool(&self, actor: &str) -> Result<(Tool, &'a ToolPlan), Fault> {
        let found = Tool::named(actor).zip(self.plan.tools.iter().find(|it| it.name == actor));
        found.ok_or_else(|| Fault::Permanent(format!("{} is not enabled", quote(actor))))
    }

    pub(super) async fn work(&self, job: &Job<'_>, outlet: &impl Outlet) -> Result<(), Fault> {
        if let Some(resolver) = self.resolver.as_ref().filter(|_| job.actor == Lookup::ACTOR) {
            return self.resolve(job, resolver, outlet).await;
        }
        let (tool, _) = self.tool(job.actor)?;
        let assignment = Assignment::read(
            job.body,
            tool,
            self.plan.queued.is_some(),
            &mut self.validator.borrow_mut(),
        )?;
        let (target, run_id) = (tool.target(assignment.target())?, assignment.run_id());
        let program = self.programs.borrow().of_dataset(assignment.dataset())?.plan.name.clone();
        let _turn = self.leases.turn(&program, &run_id).await;
        let (how, (documents, relations)) =
            match self.ledger.read(&program, &run_id).map_err(transient)? {
                Some(earlier)
                    if (&*earlier.tool, &earlier.target) != (tool.name(), &target.to_string()) =>
                {
                    let message = format!(
                        "this run was of {} on {}; give the target a new `_id` or `version`",
                        earlier.tool,
                        quote(&earlier.target)
                    );
                    return Err(Fault::Rejected { category: "star.bbp.run-id-conflict", message });
                }
                Some(earlier) if earlier.state == RunRecord::FINISHED => {
                    let harvest = Harvest {
                        found: self.ledger.results(&earlier).map_err(transient)?.into(),
                        is_complete: true.into(),
                        ..Harvest::default()
                    };
                    job.worker.set(Some(0));
                    ("; replayed=true", harvest.send(job, &assignment, outlet, || true).await?)
                }
                _ => loop {
                    if let Some(sent) = self.attempt(job, &assignment, &target, outlet).await? {
                        break ("", sent);
                    }
                },
            };
        let (chain, name) = (assignment.chain_id(), tool.name());
        outlet.say(job, "scan-finished", format!("run_id={chain}; finished {name} scan; documents={documents}; relations={relations}{how}"));
        Ok(())
    }

    /// Waits for leave to run. The scope is checked afresh after every wait.
    async fn lease(&self, assignment: &Assignment, target: &Target) -> Result<Lease<'_>, Fault> {
        loop {
            let acquired = {
                let (programs, dataset) = (self.programs.borrow(), assignment.dataset());
                let program = programs.of_dataset(dataset)?;
                program
                    .clear(assignment.tool, target)
                    .inspect_err(|_| self.post.count(Count::OutOfScope, 1))?;
                self.leases.acquire(program, dataset, self.tool(assignment.tool.name())?, target)
            };
            let changed = self.leases.changes.reached(self.leases.changes.get() + 1);
            match acquired {
                Ok(lease) => return Ok(lease),
                Err(Some(time)) => drop(tokio::time::timeout_at(time.into(), changed).await),
                Err(None) => changed.await,
            }
            // What has yet to start is still in the timetable, and waits for the next start.
            if self.post.is_stopping() && self.plan.queued.is_none() {
                std::future::pending::<()>().await;
            }
        }
    }

    /// Waits until no tool is running, and none has outputs to send.
    pub(super) async fn idle(&self) {
        self.leases.idle().await;
    }

    /// Runs a tool once. It gives nothing if its lease is taken away.
    async fn attempt(
        &self,
        job: &Job<'_>,
        assignment: &Assignment,
        target: &Target,
        outlet: &impl Outlet,
    ) -> Result<Option<Sent>, Fault> {
        let (lease, (_, plan)) = (self.lease(assignment, target).await?, self.tool(job.actor)?);
        let (terms, harvest, abandoned) = (&*lease.1, Harvest::default(), Watermark::default());
        let record = RunRecord {
            program: terms.program.clone(),
            run_id: assignment.run_id(),
            tool: plan.name.into(),
            target: target.to_string(),
            state: "started".into(),
            fencing_token: terms.token,
            started_at: jiff::Timestamp::now().to_string(),
            results: 0,
            problem: None,
        };
        self.ledger.write(&record).map_err(transient)?;
        let details = serde_json::json!({
            "tool": plan.name, "program": record.program, "run_id": record.run_id, "arguments": terms.arguments,
        });
        self.gateway.audit().record("transports/scans", "tool.run", details).map_err(transient)?;
        let (cores, warden) = (&self.gateway.plan().cores, self.plan.warden.as_ref());
        let warden = warden.ok_or_else(|| {
            Fault::Permanent("this program has not set `ScanPlan::warden`".into())
        })?;
        let process = Process::start(
            warden,
            &cores.pins(&cores.services),
            plan.bin.as_os_str(),
            &terms.arguments,
        )
        .map_err(transient)?;
        self.post.count(Count::Runs, 1);
        job.worker.set(Some(terms.worker));
        outlet.say(
            job,
            "scan-start",
            format!("run_id={}; starting {} scan of {target}", assignment.chain_id(), plan.name),
        );
        let holds = || terms.revoked.get() == 0;
        let running = async {
            let ran = harvest
                .gather(
                    process,
                    terms.tool,
                    plan,
                    terms.revoked.reached(1).or(abandoned.reached(1)),
                )
                .await;
            let kept = match &ran {
                Ok(()) if holds() => self.ledger.finish(record, &harvest.found.borrow()),
                Ok(()) => Ok(()),
                Err(fault) => self.ledger.write(&RunRecord {
                    state: "failed".into(),
                    problem: Some(fault.reason()),
                    ..record
                }),
            };
            ran.and(kept.map_err(transient))
        };
        // After a failure that may pass, the tool goes on, so that the next delivery need not run it.
        let sending = async {
            let sent = harvest.send(job, assignment, outlet, holds).await;
            if let Err(Fault::Permanent(_)) = sent {
                abandoned.raise(1);
            }
            sent
        };
        let (ran, sent) = futures_lite::future::zip(running, sending).await;
        if holds() { sent.and_then(|sent| ran.map(|()| Some(sent))) } else { Ok(None) }
    }

    async fn resolve(
        &self,
        job: &Job<'_>,
        resolver: &Resolver,
        outlet: &impl Outlet,
    ) -> Result<(), Fault> {
        let lookup = Lookup::read(job.body, &mut self.validator.borrow_mut())?;
        if !self.programs.borrow().has_name(&lookup.name) {
            self.post.count(Count::OutOfScope, 1);
            return Ok(());
        }
        lookup.check()?;
        let addresses = resolver.addresses(&lookup.name).await?;
        let event = if addresses.is_empty() { "dns-no-records" } else { "dns-resolved" };
        outlet.say(job, event, format!("domain={}; addresses={}", lookup.name, addresses.len()));
        outlet.update(job, lookup.update(addresses)?).await
    }
}

impl Harvest {
    /// Reads a tool's results, without repeats, until it ends or is `stopped`.
    async fn gather(
        &self,
        mut process: Process,
        tool: Tool,
        plan: &ToolPlan,
        stopped: impl Future<Output = ()>,
    ) -> Result<(), Fault> {
        let (mut reader, mut fresh, mut seen, mut bytes) =
            (OutputReader::new(tool), Vec::new(), HashSet::new(), 0);
        let keys = [RandomState::new(), RandomState::new()];
        let reading = process.read(|line| {
            reader.read(line, &mut fresh);
            for found in fresh
                .drain(..)
                .filter(|it| seen.insert(keys.each_ref().map(|key| key.hash_one(it))))
            {
                bytes += found.weight();
                self.found.borrow_mut().push(found);
                self.changes.bump();
            }
            let is_flood = seen.len() > RESULTS_MAX || bytes > RESULT_BYTES_MAX;
            if is_flood { Err(io::ErrorKind::QuotaExceeded.into()) } else { Ok(()) }
        });
        let name = plan.name;
        let read = tokio::select! {
            read = tokio::time::timeout(plan.timeout, reading) => match read {
                Ok(Err(error)) if error.kind() == io::ErrorKind::QuotaExceeded => {
                    Err(Fault::Permanent(format!("{name} gave over a million results, or 128 MiB of them")))
                }
                Ok(read) => read.map_err(transient),
                Err(_) => Err(transient(format!("{name} timed out after {:?}", plan.timeout))),
            },
            () = stopped => Err(transient(format!("{name} was stopped"))),
        };
        let ended = match read.and(process.end().await.map_err(transient)) {
            Ok((status, _)) if status.success() => {
                reader.end(&mut self.found.borrow_mut());
                Ok(())
            }
            Ok((status, said)) => Err(transient(format!("{name} ended with {status}: {said:?}"))),
            Err(fault) => Err(fault),
        };
        self.is_complete.set(true);
        self.changes.bump();
        ended
    }

    /// Sends the results' documents as they come, for as long as the lease `holds`.
    async fn send(
        &self,
        job: &Job<'_>,
        assignment: &Assignment,
        outlet: &impl Outlet,
        holds: impl Fn() -> bool,
    ) -> Result<Sent, Fault> {
        let (mut press, mut done, mut sent) = (Press::new(assignment), 0, (0, 0));
        loop {
            self.changes
                .until(|| {
                    (self.is_complete.get() || self.found.borrow().len() > done).then_some(())
                })
                .await;
            let (mut outputs, mut bytes) = (Vec::new(), 0);
            while let Some(found) = self
                .found
                .borrow()
                .get(done)
                .filter(|_| outputs.len() < BATCH_OUTPUTS && bytes < BATCH_BYTES)
            {
                press.print(found, &mut outputs);
                (done, bytes) =
                    (done + 1, bytes + outputs.last().map_or(0, |it| 2 * it.json.len()));
            }
            if outputs.is_empty() && self.is_complete.get() || !holds() {
                return Ok(sent);
            }
            let relations = outputs.iter().filter(|it| it.dtype == "relation").count();
            sent = (sent.0 + outputs.len() - relations, sent.1 + relations);
            outlet.send(job, outputs).await?;
        }
    }
}
