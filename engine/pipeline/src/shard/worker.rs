//! Finding a committed record's document and key, and so what is to be done with it. There is no
//! I/O here.

use super::Shared;
use super::feed::Place;
use super::machine::Machine;
use super::output::Output;
use super::step::Step;
use crate::workflow::Setting;
use starplane_codec::{Document, Limits, Validator, json};
use starplane_runtime::Slot;
use starplane_runtime::supervision::Fault;
use starplane_store::{Kind, Label, Logged, Record};

/// What is wanted of a record, beyond its place in its key's state.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Want {
    Everything,
    /// It has since been deleted, so it is not transformed. Workflows still have their effects,
    /// since those must not depend on how far a shard lags, and they will be told of the deletion.
    NoTransforms,
    /// Its effects are durable already.
    Nothing,
}

/// Where a record is handled.
pub(super) struct Scene<'a> {
    pub shared: &'a Shared,
    pub setting: Setting<'a>,
    pub place: Place,
    /// In a replay, the one workflow or transform that is to run.
    pub only: Option<&'a str>,
}

pub(super) struct Worker {
    pub machines: Vec<Machine>,
    pub output: Output,
    /// For what is stored or derived, and so is not held to the senders' limits.
    pub validator: Validator,
}

impl Worker {
    pub fn new(shared: &Shared, machines: Vec<Machine>) -> Self {
        Self {
            machines,
            output: Output::default(),
            validator: shared.plan.validator(Limits::CEILING),
        }
    }

    /// Whether [`Worker::handle`] needs the record that this one replaces.
    #[inline]
    pub fn needs_previous(logged: &Logged, want: Want) -> bool {
        want != Want::Nothing || logged.label.kind == Kind::Tombstone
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

    /// A fresh record with a brief is not read at all, unless a workflow or transform does so.
    #[inline(always)]
    pub fn handle(
        &mut self,
        scene: &Scene,
        logged: &Logged,
        previous: Option<&Record>,
        want: Want,
    ) -> Result<(), Fault> {
        let (Self { machines, output, validator }, plan) = (self, scene.setting.plan);
        let previous = previous.filter(|it| matches!(it.label.kind, Kind::Sent | Kind::Derived));
        let (Label { kind, restricted, .. }, brief) = (*logged.label, logged.brief);
        let source = match (logged.document, previous) {
            (Some(fresh), _) => fresh,
            (None, None) if kind == Kind::Tombstone => return Ok(()),
            (None, Some(deleted)) if kind == Kind::Tombstone => reread(validator, &deleted.body),
            (None, _) => reread(validator, logged.body),
        };
        let (key, slot, restricted) = match scene.shared.picker.is_outdated(logged) {
            true if kind != Kind::Message => {
                let route = plan.route(&source);
                let key = route.key(&source).of(source.json);
                (key, Slot::of_key(&json::decode_bytes(key)), restricted || route.restricted)
            }
            _ => (logged.key(), logged.label.key_slot(), restricted),
        };
        if slot.shard(scene.place.shards) != scene.place.shard {
            return Ok(());
        }
        let step = Step { scene, logged, want, restricted };
        if !machines.is_empty() {
            step.run_workflows(machines, output, source, key, slot)?;
        }
        let first = output.drafts.len();
        let has_work =
            || brief.map_or_else(|| plan.route(&source).has_transform_work(&source), |it| it.hint);
        if want == Want::Everything && kind.is_document() && has_work() {
            step.run_transforms(plan.route(&source), source, output);
        }
        if let Some(previous) = previous.filter(|_| want != Want::Nothing) {
            step.retract(previous, first, validator, output);
        }
        output.attribute(logged.address, restricted);
        Ok(())
    }
}

pub(super) fn reread<'a>(validator: &'a mut Validator, body: &'a [u8]) -> Document<'a> {
    validator.check(body).expect("a stored document is valid")
}
