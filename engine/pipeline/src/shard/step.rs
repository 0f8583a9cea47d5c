//! Running workflows and transforms on one record, and dealing with their failures.

use super::machine::Machine;
use super::output::{Output, Retraction};
use super::worker::{Scene, Want, reread};
use crate::domain::Occurrence;
use crate::plan::Route;
use crate::transform::{Binding, Limit, Purpose, Report};
use crate::workflow::{Body, Effects, Event, Message, Setback};
use starplane_codec::{Document, Validator, json, quote};
use starplane_runtime::Slot;
use starplane_runtime::supervision::{Fault, Reason};
use starplane_store::{Kind, Logged, Record};
use std::borrow::Cow;
use std::sync::atomic::Ordering::Relaxed;

/// A record that makes a workflow crash this often is quarantined.
const ATTEMPTS_MAX: usize = 3;

/// The handling of one record.
pub(super) struct Step<'a> {
    pub scene: &'a Scene<'a>,
    pub logged: &'a Logged<'a>,
    pub want: Want,
    pub restricted: bool,
}

impl Step<'_> {
    #[inline(always)]
    pub fn run_workflows(
        &self,
        machines: &mut [Machine],
        output: &mut Output,
        source: Document,
        key: &[u8],
        slot: Slot,
    ) -> Result<(), Fault> {
        let (Logged { address, label, .. }, message) = (*self.logged, self.message(source));
        let dtype = self.scene.setting.plan.contract().dtype_name(source.dtype);
        let (body, trace) = match (&message, label.kind) {
            (Some(message), _) => (Body::Message(message), message.trace),
            (None, Kind::Tombstone) => (Body::Deletion(source), address.get()),
            (None, _) => (Body::Document(source), label.cause().unwrap_or(address).get()),
        };
        let (digest, time) = match self.logged.brief {
            Some(brief) => (brief.key, brief.updated),
            None => {
                (self.scene.shared.store.key_digest(&json::decode_bytes(key)), source.updated())
            }
        };
        let (key, address, restricted) = ((key, digest), address.get(), self.restricted);
        let event = Event { trace, body, source, key, time, address, restricted };
        for machine in machines {
            if (message.is_some() || machine.workflow.takes(dtype))
                && machine.advance(slot, event.address)
            {
                self.run_workflow(machine, output, &event, slot)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn message(&self, envelope: Document) -> Option<Box<Message>> {
        (self.logged.label.kind == Kind::Message).then(|| {
            let message =
                envelope.find(Message::PATH).and_then(|it| serde_json::from_slice(it).ok());
            message.expect("a message was read back before it was sent")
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
        slot: Slot,
    ) -> Result<(), Fault> {
        let (Scene { shared, setting, place, only }, name) = (self.scene, machine.workflow.name);
        let is_careful = only.is_some() || shared.lanes[place.actor].is_careful.load(Relaxed);
        let (workflow, before) = (&machine.workflow, (output.drafts.len(), output.drafts.bytes()));
        let mut effects = Effects {
            setting,
            workflow,
            event,
            drafts: &mut output.drafts,
            before,
            retracted: Vec::new(),
        };
        let mut attempts = 0;
        let problem = loop {
            let result = machine.table.handle(slot.index(), event, &mut effects, is_careful);
            if result.is_err() || self.want == Want::Nothing {
                effects.discard();
            }
            attempts += 1;
            match result {
                Ok(_) if effects.made() == 0 => return Ok(()),
                Ok(is_state_restricted) => {
                    let (version, cause) = (self.logged.version(), self.logged.address);
                    let retraction = |id| Retraction { id, version: version.into(), cause };
                    output.retractions.extend(effects.retracted.into_iter().map(retraction));
                    output.attribute(self.logged.address, is_state_restricted);
                    return Ok(());
                }
                Err(Setback::Crashed(_)) if !is_careful => {
                    shared.lanes[place.actor].is_careful.store(true, Relaxed);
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
        if self.want == Want::Everything {
            self.fail(output, name, event.source, &problem);
        }
        Ok(())
    }

    fn transforms<'r>(&self, route: &'r Route) -> impl Iterator<Item = &'r Binding> {
        route.transforms.iter().filter(|it| self.scene.only.is_none_or(|only| only == it.name()))
    }

    pub fn run_transforms(&self, route: &Route, source: Document, output: &mut Output) {
        let mut allowance = self.scene.setting.plan.aggregate.begin();
        for binding in self.transforms(route) {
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
                    output.done.truncated += 1;
                    self.announce(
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
    pub fn retract(
        &self,
        previous: &Record,
        first: usize,
        validator: &mut Validator,
        output: &mut Output,
    ) {
        let plan = self.scene.setting.plan;
        let route = plan.route_by_name(&previous.dataset(), &previous.dtype());
        let Some(route) = route.filter(|route| !route.transforms.is_empty()) else { return };
        let (document, last) = (reread(validator, &previous.body), output.drafts.len());
        let mut allowance = plan.aggregate.begin();
        for binding in self.transforms(route) {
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
        output.retractions.extend(gone.map(|id| Retraction {
            id: json::decode(id).into(),
            version: self.logged.version().into(),
            cause: self.logged.address,
        }));
        output.drafts.truncate(last);
    }

    #[cold]
    fn fail(&self, output: &mut Output, name: &str, source: Document, problem: &str) {
        let message = format!(
            "it is stored, but `{name}` {problem}; mend that, and run `starplane replay {name}`"
        );
        output.fail(&format!("{}/{name}", self.scene.setting.actor.path), source.json, message);
        self.announce("record.quarantined", name, source, "it failed");
    }

    #[cold]
    fn announce(&self, event_type: &str, name: &str, source: Document, cause: &str) {
        let open = |text: Cow<str>| {
            (!self.restricted).then(|| text[..text.floor_char_boundary(200)].into())
        };
        self.scene.shared.events.record(
            self.scene.place.actor,
            Occurrence {
                event_type,
                generation: self.scene.setting.generation,
                trace: self.logged.label.cause().unwrap_or(self.logged.address).get(),
                dataset: open(source.dataset()),
                document_id: open(source.id()),
                name,
                cause,
            },
        );
    }
}
