//! A shard's state, and the handling of its jobs. There is no I/O here, so it runs the same in the
//! store's process and in any other.

use super::feed::Place;
use super::job::{Job, Want};
use super::machine::Machine;
use super::output::Output;
use super::step::Step;
use crate::Plan;
use crate::workflow::Setting;
use serde_json::Value;
use starplane_codec::{Document, Limits, Validator};
use starplane_runtime::Slot;
use starplane_runtime::supervision::{Fault, Reason};
use starplane_store::Logged;

/// Where a job is handled.
pub(super) struct Scene<'a> {
    pub setting: Setting<'a>,
    /// Whether a key's state is copied before each event, so that a crash can be undone.
    pub is_careful: bool,
    /// In a replay, the one workflow or transform that is to run.
    pub only: Option<&'a str>,
}

/// Each workflow that knows a key, with its state and whether that is restricted.
pub(super) type Description = Vec<(String, Value, bool)>;

/// For each workflow, the keys that it has and those that it has forgotten.
pub(super) type Census = Vec<(u64, u64)>;

pub(super) struct Worker {
    pub machines: Vec<Machine>,
    pub output: Output,
    /// For what is stored, and so is not held to the senders' limits.
    validator: Validator,
}

impl Worker {
    /// One that has seen nothing. In a replay, it has only the workflow of that name.
    pub fn new(plan: &Plan, place: Place, only: Option<&str>) -> Self {
        let workflows = plan.actors[place.actor].workflows.iter();
        let workflows = workflows.filter(|it| only.is_none_or(|only| only == it.name));
        Self {
            machines: workflows.map(|workflow| Machine::new(plan, place, workflow)).collect(),
            output: Output::default(),
            validator: plan.validator(Limits::CEILING),
        }
    }

    /// Starts to bring what some fresh records need into the cache: their keys' states, and the
    /// first lines of those that are to be transformed.
    #[inline]
    pub fn warm(&self, records: &[Logged]) {
        let hinted = records.iter().filter(|logged| logged.brief.is_some_and(|brief| brief.hint));
        let lines = hinted.flat_map(|logged| logged.body.iter().step_by(64).take(16));
        std::hint::black_box(lines.fold(0, |any, byte| any ^ byte));
        for machine in &self.machines {
            machine.table.warm(records);
        }
    }

    #[inline(always)]
    pub fn handle(&mut self, scene: &Scene, job: &Job) -> Result<(), Fault> {
        let (Self { machines, output, validator }, plan) = (self, scene.setting.plan);
        let (source, step) = match job.fresh {
            Some((fresh, _)) => (fresh, Step { scene, job, noticed: None }),
            None => (reread(validator, job.body)?, Step { scene, job, noticed: None }),
        };
        if !machines.is_empty() {
            step.run_workflows(machines, output, source)?;
        }
        let first = output.drafts.len();
        let has_work = || match job.fresh {
            Some((_, brief)) => brief.hint,
            None => plan.route(&source).has_transform_work(&source),
        };
        if job.want == Want::Everything && job.kind.is_document() && has_work() {
            step.run_transforms(plan.route(&source), source, output);
        }
        if let Some(previous) = job.previous {
            step.retract(reread(validator, previous)?, first, output);
        }
        output.attribute(job.address, job.restricted);
        Ok(())
    }

    /// Shows its monitor a document that it has noticed.
    pub fn inspect(&mut self, scene: &Scene, job: &Job, now: i64) -> Result<(), Fault> {
        let source = reread(&mut self.validator, job.body)?;
        let step = Step { scene, job, noticed: Some(now) };
        step.run_workflows(&mut self.machines, &mut self.output, source)
    }

    /// What is remembered of the key with this slot and digest.
    pub fn describe(&self, slot: Slot, digest: u128) -> Description {
        let describe = |machine: &Machine| {
            let (state, restricted) = machine.table.describe(slot.index(), digest)?;
            Some((machine.workflow.name.into(), state, restricted))
        };
        self.machines.iter().filter_map(describe).collect()
    }

    pub fn census(&self) -> Census {
        self.machines.iter().map(|machine| machine.table.census()).collect()
    }
}

fn reread<'a>(validator: &'a mut Validator, body: &'a [u8]) -> Result<Document<'a>, Fault> {
    let fault = |_| Fault::new(Reason::MailboxFailure, "a stored document is not valid");
    validator.check(body).map_err(fault)
}
