//! All that a workflow can do, apart from changing its state.

use super::{Event, Installed, Message, Recent, Rejection};
use crate::plan::{ActorPlan, EMIT_DOCUMENTS, Plan, SEND_MESSAGES};
use crate::transform::{Drafts, HttpUrl, Purpose, Writer};
use serde::Serialize;
use serde_json::Value;
use starplane_codec::Selector;
use starplane_runtime::supervision::HandleError;

const OVER_LIMIT: &str = "one event would pass `limits.derived_outputs_max` or `derived_bytes_max`";

/// What one workflow has lately mentioned on one shard.
pub(crate) type Mentioned = Recent<{ 1 << 18 }>;

/// Where a workflow runs.
pub(crate) struct Setting<'a> {
    pub plan: &'a Plan,
    pub actor: &'a ActorPlan,
    /// The subdomain's generation.
    pub generation: u64,
    pub normalization: &'a Result<(), HandleError>,
}

/// Collects what comes of one event. It takes effect once the workflow has returned without error.
pub struct Effects<'a> {
    pub(crate) setting: &'a Setting<'a>,
    pub(crate) workflow: &'a Installed,
    pub(crate) event: &'a Event<'a>,
    pub(crate) drafts: &'a mut Drafts,
    /// How many drafts there were before this event, and their bytes.
    pub(crate) before: (usize, usize),
    pub(crate) retracted: Vec<String>,
    pub(crate) mentioned: &'a mut Mentioned,
    /// How many of the drafts are placeholders.
    pub(crate) mentions: usize,
}

/// What a document may have beside its `data`.
pub struct Members<'a, S, I> {
    /// Its `sources`.
    pub sources: &'a [S],
    /// Its `identifiers`.
    pub identifiers: &'a [I],
    /// The latitude and longitude in its `geospatial`.
    pub position: Option<[f64; 2]>,
    /// Its `evidence`.
    pub evidence: &'a [Value],
    /// Its `provenance.tool`, by which it can be routed.
    pub tool: Option<&'a str>,
    /// Its dataset, in place of the event's.
    pub dataset: Option<&'a str>,
    /// Its `handling`, in place of the event's. What comes of a restricted event stays restricted.
    pub handling: Option<&'a Value>,
}

impl Members<'_, (), ()> {
    /// None at all.
    pub const NONE: Self = Self::new();
}

impl<S, I> Members<'_, S, I> {
    const fn new() -> Self {
        let (position, tool, dataset, handling) = (None, None, None, None);
        Self { sources: &[], identifiers: &[], evidence: &[], position, tool, dataset, handling }
    }
}

impl<S, I> Default for Members<'_, S, I> {
    fn default() -> Self {
        Self::new()
    }
}

impl Effects<'_> {
    /// Makes a document with this `data`. It has the event's dataset, time and `handling`, and
    /// replaces any that was made under its ID from an earlier event.
    pub fn emit(
        &mut self,
        dtype: &str,
        id: &str,
        version: u64,
        data: &impl Serialize,
    ) -> Result<(), Rejection> {
        self.emit_with(dtype, id, version, data, &Members::NONE)
    }

    /// Like [`Effects::emit`], for a document with more than `data`.
    pub fn emit_with(
        &mut self,
        dtype: &str,
        id: &str,
        version: u64,
        data: &impl Serialize,
        members: &Members<impl Serialize, impl Serialize>,
    ) -> Result<(), Rejection> {
        if !self.workflow.emits.contains(&dtype) {
            return Err(format!("the workflow does not declare that it emits `{dtype}`").into());
        }
        self.document((Purpose::Stand, version), dtype, id, data, members)
    }

    /// Makes a placeholder for something that the event mentions. The first for its ID stays, until a
    /// real document comes. No workflow is told of it.
    pub fn mention(
        &mut self,
        dtype: &str,
        id: &str,
        data: &impl Serialize,
    ) -> Result<(), Rejection> {
        if !self.workflow.mentions.contains(&dtype) {
            return Err(format!("the workflow does not declare that it mentions `{dtype}`").into());
        }
        self.document((Purpose::Mention, 1), dtype, id, data, &Members::NONE)?;
        self.mentions += 1;
        Ok(())
    }

    /// False if the placeholders that a `fact` stands for have lately been made, for any key, so that the
    /// work can be saved. Nothing else may depend on this, since it is forgotten at a restart.
    #[inline]
    pub fn is_worth_mentioning(&mut self, fact: impl std::hash::Hash) -> bool {
        let dataset = self.event.source.token(Selector::DATASET);
        self.mentioned.is_new((dataset, self.event.restricted, fact))
    }

    fn document(
        &mut self,
        role: (Purpose, u64),
        dtype: &str,
        id: &str,
        data: &impl Serialize,
        members: &Members<impl Serialize, impl Serialize>,
    ) -> Result<(), Rejection> {
        self.require(EMIT_DOCUMENTS)?;
        let (name, is_direct) =
            (self.workflow.name, !matches!(self.event.body, super::Body::Message(_)));
        self.write(role, (id, dtype), (members.dataset, members.handling), |out| {
            out.raw(r#""evidence":"#).value(&members.evidence);
            out.raw(r#","sources":"#).value(&members.sources).raw(",");
            if let Some([lat, lon]) = &members.position {
                out.raw(r#""geospatial":{"lat":"#)
                    .value(lat)
                    .raw(r#","lon":"#)
                    .value(lon)
                    .raw("},");
            }
            if !members.identifiers.is_empty() {
                out.raw(r#""identifiers":"#).value(&members.identifiers).raw(",");
            }
            if is_direct {
                out.raw(r#""lineage":{"source_document_ids":["#).copy(Selector::ID).raw("]},");
            }
            out.raw(r#""provenance":{"transform":"#).text(name);
            if let Some(tool) = members.tool {
                out.raw(r#","tool":"#).text(tool);
            }
            out.raw(r#"},"data":"#).value(data);
        })
    }

    /// Deletes a document that was emitted for an earlier event, as when its source is deleted.
    pub fn retract(&mut self, id: &str) -> Result<(), Rejection> {
        self.require(EMIT_DOCUMENTS)?;
        if self.made() >= self.setting.plan.aggregate.outputs {
            return Err(OVER_LIMIT.into());
        }
        self.retracted.push(id.into());
        Ok(())
    }

    /// Sends `payload` to a key of a domain or subdomain, which the actor's manifest must list in
    /// `sends_to`. It is logged even if that domain is disabled.
    pub fn send(&mut self, to: &str, key: &str, payload: &impl Serialize) -> Result<(), Rejection> {
        let Self { event, setting, workflow, .. } = *self;
        let from = setting.actor.id.replace('/', ".");
        let id =
            format!("{} {from} {} {}", event.address, workflow.name, self.made() - self.mentions);
        self.post(&id, (to, key), None, payload)
    }

    /// Like [`Effects::send`], but only the first with its `tag` arrives at that key, whatever event
    /// led to it. A `handling` may make it restricted.
    pub fn send_once(
        &mut self,
        (to, key): (&str, &str),
        (tag, handling): (&str, Option<&Value>),
        payload: &impl Serialize,
    ) -> Result<(), Rejection> {
        self.post(&Message::id_of([to, key, tag]), (to, key), handling, payload)
    }

    fn post(
        &mut self,
        id: &str,
        (to, key): (&str, &str),
        handling: Option<&Value>,
        payload: &impl Serialize,
    ) -> Result<(), Rejection> {
        self.require(SEND_MESSAGES)?;
        let Setting { actor, generation, .. } = *self.setting;
        let is_meant = |id: &&String| *id == to || id.strip_suffix("/default") == Some(to);
        let Some(to) = actor.sends_to.iter().find(is_meant).filter(|_| self.workflow.sends) else {
            return Err(format!("`{}` does not declare that it sends to `{to}`", actor.id).into());
        };
        let (from, trace) = (actor.id.clone(), self.event.trace);
        let message = Message { from, generation, trace, ..Message::new(to, key, payload)? };
        self.write((Purpose::Message, 1), (id, Message::DTYPE), (None, handling), |out| {
            out.raw(r#""evidence":[],"sources":[],"data":{},"#);
            out.text(Message::PATH).raw(":").value(&message);
        })
    }

    /// The domain that the event's document is routed to.
    pub fn domain(&self) -> Option<&str> {
        self.setting.plan.domain_of(self.setting.plan.route(&self.event.source))
    }

    /// Asks the shared service `normalization` for the normal form of an HTTP or HTTPS URL.
    pub fn normalize_url(&self, text: &str) -> Result<Option<String>, Rejection> {
        self.setting.normalization.clone()?;
        Ok(HttpUrl::normalize(text))
    }

    fn require(&self, capability: &str) -> Result<(), Rejection> {
        let ActorPlan { id, capabilities, .. } = self.setting.actor;
        match capabilities.contains(&capability) {
            true => Ok(()),
            false => Err(format!("`{id}` lacks the capability `{capability}`").into()),
        }
    }

    #[inline]
    pub(crate) fn made(&self) -> usize {
        self.drafts.len() - self.before.0 + self.retracted.len()
    }

    fn write(
        &mut self,
        (purpose, version): (Purpose, u64),
        (id, dtype): (&str, &str),
        (dataset, handling): (Option<&str>, Option<&Value>),
        members: impl FnOnce(&mut Writer),
    ) -> Result<(), Rejection> {
        let (count, limits) = (self.drafts.len(), self.setting.plan.aggregate);
        let mut out = Writer::new(self.event.source, &[], self.drafts);
        (out.dataset, out.handling) = (dataset, handling);
        out.envelope(purpose, Some(version), id, dtype, members);
        if self.made() <= limits.outputs
            && self.drafts.bytes() - self.before.1 <= limits.output_bytes
        {
            return Ok(());
        }
        self.drafts.truncate(count);
        Err(OVER_LIMIT.into())
    }

    /// Drops what has been made of this event.
    pub(crate) fn discard(&mut self) {
        self.drafts.truncate(self.before.0);
        self.retracted.clear();
        self.mentions = 0;
    }
}
