//! Running workflows and transforms on one record, and dealing with their failures.

use super::job::{Job, Want};
use super::machine::Machine;
use super::output::{Output, Retraction};
use super::worker::Scene;
use crate::domain::Occurrence;
use crate::plan::Route;
use crate::transform::{Binding, Limit, Purpose, Report};
use crate::workflow::{Body, Effects, Event, Message, Setback};
use starplane_codec::{Document, json, quote};
use starplane_runtime::supervision::{Fault, Reason};
use starplane_store::Kind;
use std::borrow::Cow;

/// A record that makes a workflow crash this often is quarantined.
const ATTEMPTS_MAX: usize = 3;

/// The handling of one record.
pub(super) struct Step<'a> {
    pub scene: &'a Scene<'a>,
    pub job: &'a Job<'a>,
    /// If a monitor has picked the record out, when that was.
    pub noticed: Option<i64>,
}

impl Step<'_> {
    #[inline(always)]
    pub fn run_workflows(
        &self,
        machines: &mut [Machine],
        output: &mut Output,
        source: Document,
    ) -> Result<(), Fault> {
        let (&Job { kind, restricted, replaces, slot, fresh, .. }, message) =
            (self.job, self.message(source));
        let dtype = self.scene.setting.plan.contract().dtype_name(source.dtype);
        let (body, trace) = match (&message, kind) {
            (Some(message), _) if message.trace > 0 => (Body::Message(message), message.trace),
            (Some(message), _) => (Body::Message(message), self.job.trace),
            (None, Kind::Tombstone) => (Body::Deletion(source), self.job.trace),
            (None, _) => (Body::Document(source), self.job.trace),
        };
        let time = fresh.map_or_else(|| source.updated(), |(_, brief)| brief.updated);
        let (key, address) = ((self.job.key, self.job.digest), self.job.address.get());
        let noticed = self.noticed;
        let event =
            Event { trace, body, dtype, replaces, source, key, time, address, restricted, noticed };
        for machine in machines {
            if noticed.is_some()
                || (message.is_some() || machine.workflow.takes(dtype))
                    && machine.advance(slot, event.address)
            {
                self.run_workflow(machine, output, &event)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn message(&self, envelope: Document) -> Option<Box<Message>> {
        (self.job.kind == Kind::Message).then(|| {
            let message =
                envelope.find(Message::PATH).and_then(|it| serde_json::from_slice(it).ok());
            message.expect("the engine wrote it")
        })
    }

    /// The first crash ends the shard's life, since it may have left a key's state half changed.
    /// From then on there is a copy to go back to.
    #[inline]
    fn run_workflow(
        &self,
        machine: &mut Machine,
        output: &mut Output,
        event: &Event,
    ) -> Result<(), Fault> {
        let (&Scene { ref setting, is_careful, .. }, name) = (self.scene, machine.workflow.name);
        let (workflow, before) = (&machine.workflow, (output.drafts.len(), output.drafts.bytes()));
        let mut effects = Effects {
            setting,
            workflow,
            event,
            drafts: &mut output.drafts,
            before,
            retracted: Vec::new(),
            mentioned: &mut machine.mentioned,
            mentions: 0,
        };
        let mut attempts = 0;
        let problem = loop {
            let result =
                machine.table.handle(self.job.slot.index(), event, &mut effects, is_careful);
            if result.is_err() || self.job.want == Want::Nothing {
                effects.discard();
            }
            if result.is_err() {
                *effects.mentioned = Default::default();
            }
            attempts += 1;
            match result {
                Ok(_) if effects.made() == 0 => return Ok(()),
                Ok(is_state_restricted) => {
                    let retractions = effects.retracted.into_iter().map(|id| self.retraction(id));
                    output.notes.retractions.extend(retractions);
                    output.attribute(self.job.address, is_state_restricted);
                    return Ok(());
                }
                Err(Setback::Crashed(_)) if !is_careful => {
                    let fault = Fault::new(
                        Reason::HandlerFailure,
                        format!("the workflow `{name}` crashed"),
                    );
                    return Err(Fault {
                        message: Some(format!("the record at {}", event.address)),
                        ..fault
                    });
                }
                Err(Setback::Crashed(_)) if attempts < ATTEMPTS_MAX => {}
                Err(Setback::Crashed(panic)) => break format!("crashed on it: {}", quote(&panic)),
                Err(Setback::Rejected(reason)) => break format!("refused it: {}", quote(&reason)),
            }
        };
        if self.job.want == Want::Everything {
            self.fail(output, name, event.source, &problem);
        }
        Ok(())
    }

    /// Those of a route's transforms that could make something of a document.
    fn transforms<'r>(
        &self,
        route: &'r Route,
        source: Document,
    ) -> impl Iterator<Item = &'r Binding> {
        let is_chosen = |it: &Binding| self.scene.only.is_none_or(|only| only == it.name());
        route.transforms.iter().filter(move |it| is_chosen(it) && it.applies_to(&source))
    }

    pub fn run_transforms(&self, route: &Route, source: Document, output: &mut Output) {
        let mut allowance = self.scene.setting.plan.aggregate.begin();
        for binding in self.transforms(route, source) {
            match binding.run(source, &mut allowance, &mut output.drafts) {
                Report { failed: true, .. } => {
                    self.fail(output, binding.name(), source, "crashed on it")
                }
                Report { limit: Some(Limit::Deadline), .. } => {
                    self.fail(
                        output,
                        binding.name(),
                        source,
                        "missed `limits.transform_deadline_ms`",
                    );
                }
                Report { limit: Some(limit), .. } => {
                    output.notes.done.truncated += 1;
                    self.announce(
                        output,
                        "transform.truncated",
                        binding.name(),
                        source,
                        &format!("{limit:?}"),
                    );
                }
                _ => {}
            }
        }
    }

    /// Runs the transforms on the previous version too, to see which of its followers are not among
    /// the drafts from `first` on.
    pub fn retract(&self, document: Document, first: usize, output: &mut Output) {
        let (plan, last) = (self.scene.setting.plan, output.drafts.len());
        let mut allowance = plan.aggregate.begin();
        for binding in self.transforms(plan.route(&document), document) {
            // One that crashes did so the first time too, and made nothing.
            if binding.run(document, &mut allowance, &mut output.drafts).limit
                == Some(Limit::Deadline)
            {
                self.fail(
                    output,
                    binding.name(),
                    document,
                    "missed `limits.transform_deadline_ms`",
                );
            }
        }
        let followers = |range| {
            output.drafts.range(range).filter(|it| it.purpose == Purpose::Follow).map(|it| it.id)
        };
        let mut kept: Vec<_> = followers(first..last).collect();
        kept.sort_unstable();
        let gone =
            followers(last..output.drafts.len()).filter(|id| kept.binary_search(id).is_err());
        output.notes.retractions.extend(gone.map(|id| self.retraction(json::decode(id).into())));
        output.drafts.truncate(last);
    }

    fn retraction(&self, id: String) -> Retraction {
        let version = String::from_utf8_lossy(self.job.version).into();
        Retraction { id, version, cause: self.job.address }
    }

    #[cold]
    fn fail(&self, output: &mut Output, name: &str, source: Document, problem: &str) {
        let message = format!(
            "it is stored, but `{name}` {problem}; mend that, and run `starplane replay {name}`"
        );
        output.fail(name, source.json, message);
        self.announce(output, "record.quarantined", name, source, "it failed");
    }

    #[cold]
    fn announce(
        &self,
        output: &mut Output,
        event: &str,
        name: &str,
        source: Document,
        cause: &str,
    ) {
        let open = |text: Cow<str>| {
            (!self.job.restricted).then(|| text[..text.floor_char_boundary(200)].into())
        };
        output.notes.occurrences.push(Occurrence {
            event_type: event.into(),
            generation: self.scene.setting.generation,
            trace: self.job.trace,
            dataset: open(source.dataset()),
            document_id: open(source.id()),
            name: name.into(),
            cause: cause.into(),
        });
    }
}
