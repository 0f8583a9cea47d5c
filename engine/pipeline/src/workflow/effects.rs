//! All that a workflow can do, apart from changing its state.

use super::{Event, Installed, Message, Rejection};
use crate::plan::{ActorPlan, EMIT_DOCUMENTS, Plan, SEND_MESSAGES};
use crate::transform::{Drafts, HttpUrl, Purpose, Writer};
use serde::Serialize;
use starplane_codec::Selector;
use starplane_runtime::supervision::HandleError;

const OVER_LIMIT: &str = "one event would pass `limits.derived_outputs_max` or `derived_bytes_max`";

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
}

/// What a document may have beside its `data`.
pub struct Members<'a, S, I> {
    /// Its `sources`.
    pub sources: &'a [S],
    /// Its `identifiers`.
    pub identifiers: &'a [I],
    /// The latitude and longitude in its `geospatial`.
    pub position: Option<[f64; 2]>,
}

impl<S, I> Default for Members<'_, S, I> {
    fn default() -> Self {
        Self { sources: &[], identifiers: &[], position: None }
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
        self.emit_with(dtype, id, version, data, &Members::<(), ()>::default())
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
        self.require(EMIT_DOCUMENTS)?;
        if !self.workflow.emits.contains(&dtype) {
            return Err(format!("the workflow does not declare that it emits `{dtype}`").into());
        }
        let (name, is_direct) =
            (self.workflow.name, !matches!(self.event.body, super::Body::Message(_)));
        self.write(Purpose::Stand, version, id, dtype, |out| {
            out.raw(r#""sources":"#).value(&members.sources).raw(",");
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
            out.raw(r#""provenance":{"transform":"#).text(name).raw(r#"},"data":"#).value(data);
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
        self.require(SEND_MESSAGES)?;
        let Setting { actor, generation, .. } = *self.setting;
        let is_meant = |id: &&String| *id == to || id.strip_suffix("/default") == Some(to);
        let Some(to) = actor.sends_to.iter().find(is_meant).filter(|_| self.workflow.sends) else {
            return Err(format!("`{}` does not declare that it sends to `{to}`", actor.id).into());
        };
        let (&Event { address, trace, .. }, from) = (self.event, actor.id.clone());
        let id =
            format!("{address} {} {} {}", from.replace('/', "."), self.workflow.name, self.made());
        let message = Message { from, generation, trace, ..Message::new(to, key, payload)? };
        self.write(Purpose::Message, 1, &id, Message::DTYPE, |out| {
            out.raw(r#""sources":[],"data":{},"#).text(Message::PATH).raw(":").value(&message);
        })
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
        purpose: Purpose,
        version: u64,
        id: &str,
        dtype: &str,
        members: impl FnOnce(&mut Writer),
    ) -> Result<(), Rejection> {
        let (count, limits) = (self.drafts.len(), self.setting.plan.aggregate);
        let mut out = Writer::new(self.event.source, &[], self.drafts);
        out.envelope(purpose, Some(version), id, dtype, |out| {
            members(out.raw(r#""evidence":[],"#))
        });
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
    }
}
