//! The typed domain event, and the buses that carry it. They may lose events, so nothing that must
//! happen depends on one. An event holds no document's text, and no restricted document's ID.

use crate::{Grant, Plan, Scope};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use starplane_runtime::supervision::Notice;
use starplane_runtime::{Bus, Overload};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// This many records that were not handled in full are named in the log. The rest are only counted.
const WARNINGS_MAX: u64 = 10;

/// Something that has happened in a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DomainEvent {
    /// The domain, unless it happened outside them.
    pub domain: Option<String>,
    /// The subdomain.
    pub subdomain: Option<String>,
    /// What happened: `component.<state>`, `mailbox.overloaded`, `record.quarantined` or
    /// `transform.truncated`.
    pub event_type: String,
    /// The log address of the record that set it off.
    pub trace_id: Option<u64>,
    /// That record's dataset.
    pub dataset: Option<String>,
    /// Its ID.
    pub document_id: Option<String>,
    /// The generation of the component that it happened in.
    pub generation: u64,
    /// The details, which depend on the type.
    pub payload: Value,
}

impl DomainEvent {
    /// The event as a caller may see it, if at all.
    pub fn shown_to(mut self, grant: &Grant) -> Option<Self> {
        if !self.dataset.as_ref().is_some_and(|it| grant.has(Scope::Read) && grant.covers(it)) {
            (self.dataset, self.document_id) = (None, None);
        }
        grant.reaches(self.domain.as_deref()).then_some(self)
    }
}

/// Something that happened to one record.
#[derive(Serialize, Deserialize)]
pub(crate) struct Occurrence {
    pub event_type: String,
    pub generation: u64,
    pub trace: u64,
    pub dataset: Option<String>,
    pub document_id: Option<String>,
    /// The workflow or transform, and what it met.
    pub name: String,
    pub cause: String,
}

pub(crate) struct Events {
    plan: Arc<Plan>,
    pub node: Bus<Arc<DomainEvent>>,
    /// One for each domain, within the node's.
    pub domains: Vec<Bus<Arc<DomainEvent>>>,
    warnings: AtomicU64,
}

impl Events {
    pub fn new(plan: &Arc<Plan>) -> Self {
        let node = Bus::default();
        let domains = plan.domains.iter().map(|_| node.inner()).collect();
        Self { plan: plan.clone(), node, domains, warnings: AtomicU64::new(0) }
    }

    /// Publishes an event of the component at `path`. Returns the bus, if that is its own.
    pub fn publish(&self, path: &str, event: DomainEvent) -> Option<&Bus<Arc<DomainEvent>>> {
        let mut names =
            path.strip_prefix("/user/domains/").into_iter().flat_map(|it| it.split('/'));
        let [domain, subdomain] = [names.next(), names.next()].map(|name| name.map(String::from));
        let number = self.plan.domains.iter().position(|it| Some(&it.name) == domain.as_ref());
        let (bus, is_own) = (
            number.map_or(&self.node, |it| &self.domains[it]),
            number.is_some() && subdomain.is_none(),
        );
        bus.publish(&Arc::new(DomainEvent { domain, subdomain, ..event }));
        is_own.then_some(bus)
    }

    pub fn lifecycle(&self, notice: Notice) {
        notice.log();
        let is_over = notice.is_over();
        let Notice { path, generation, state, termination, .. } = notice;
        let payload = json!({ "path": path, "termination": termination });
        let event = DomainEvent {
            event_type: format!("component.{state}"),
            generation,
            payload,
            ..Default::default()
        };
        self.publish(path, event).filter(|_| is_over).inspect(|bus| bus.close());
    }

    pub fn overload(&self, actor: usize, generation: u64, overload: &Overload) {
        let (event_type, payload) = ("mailbox.overloaded".into(), json!(overload));
        self.publish(
            &self.plan.actors[actor].path,
            DomainEvent { event_type, generation, payload, ..Default::default() },
        );
    }

    pub fn record(&self, actor: usize, occurrence: Occurrence) {
        let Occurrence { event_type, generation, trace, dataset, document_id, name, cause } =
            occurrence;
        if self.warnings.fetch_add(1, Relaxed) < WARNINGS_MAX {
            let id = document_id.as_deref().unwrap_or("a restricted one");
            tracing::warn!(?id, cause, "`{name}` did not finish with a document");
        }
        let payload = json!({ "name": name, "cause": cause });
        let event = DomainEvent {
            event_type,
            trace_id: Some(trace),
            dataset,
            document_id,
            generation,
            payload,
            ..Default::default()
        };
        self.publish(&self.plan.actors[actor].path, event);
    }

    /// Ends every subscription.
    pub fn close(&self) {
        self.domains.iter().chain([&self.node]).for_each(Bus::close);
    }
}
