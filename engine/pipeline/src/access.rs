//! What a caller may do. Every bridge asks here, so a key means the same on each.

use crate::domain::{Call, CallError, DomainStatus, NodeStatus, Port, Reply, Request};
use crate::plan::tagged;
use crate::{Gateway, Plan, Route, Screen, Terms};
use serde::{Deserialize, Serialize};
use starplane_codec::{Category, Document, Refusal, quote};
use starplane_store::{Error, Guard, Kind, Record};
use std::sync::Arc;

/// An operation that a caller may be allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Scope {
    /// Everything, in every dataset.
    #[serde(rename = "admin")]
    Admin,
    /// Reading documents and keyed state.
    #[serde(rename = "documents:read")]
    Read,
    /// Sending and updating documents.
    #[serde(rename = "documents:write")]
    Write,
    /// The bulk routes.
    #[serde(rename = "documents:bulk")]
    Bulk,
    /// Deleting documents.
    #[serde(rename = "documents:delete")]
    Delete,
    /// Using the scopes above on restricted documents too.
    #[serde(rename = "documents:restricted")]
    Restricted,
    /// Search, the graph and similarity.
    #[serde(rename = "search:read")]
    Search,
    /// Asking the language model about documents.
    #[serde(rename = "models:ask")]
    Ask,
    /// Sending documents of the dtype `target`.
    #[serde(rename = "targets:dispatch")]
    Dispatch,
    /// Loading threat feeds, and changing what is watched for.
    #[serde(rename = "watchlists:write")]
    Watch,
    /// Approving and rejecting HUMINT's reports.
    #[serde(rename = "cases:review")]
    Review,
    /// Reading the node's status and events.
    #[serde(rename = "domains:read")]
    Status,
    /// Starting, stopping and restarting domains.
    #[serde(rename = "domains:control")]
    Control,
    /// Having a host run one's domains.
    #[serde(rename = "domains:host")]
    Host,
    /// Reading `/metrics`.
    #[serde(rename = "metrics:read")]
    Metrics,
}

impl Scope {
    /// Every scope.
    pub const ALL: [Self; 15] = [
        Self::Admin,
        Self::Read,
        Self::Write,
        Self::Bulk,
        Self::Delete,
        Self::Restricted,
        Self::Search,
        Self::Ask,
        Self::Dispatch,
        Self::Watch,
        Self::Review,
        Self::Status,
        Self::Control,
        Self::Host,
        Self::Metrics,
    ];

    /// Whether it is of no use without a dataset.
    pub fn needs_datasets(self) -> bool {
        !matches!(self, Self::Admin | Self::Status | Self::Control | Self::Host | Self::Metrics)
    }
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A caller's capabilities: which operations, in which datasets and domains.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// What its holder is called.
    pub name: String,
    /// What it may do.
    pub scopes: Vec<Scope>,
    /// Where. `*` is every dataset.
    pub datasets: Vec<String>,
    /// If it is limited to some domains, those.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub domains: Option<Vec<String>>,
}

impl Grant {
    /// One that may do everything.
    pub fn administrator(name: &str) -> Self {
        Self { name: name.into(), scopes: vec![Scope::Admin], ..Self::default() }
    }

    /// Whether it has a scope.
    pub fn has(&self, scope: Scope) -> bool {
        self.scopes.contains(&scope) || self.scopes.contains(&Scope::Admin)
    }

    /// Requires that it has a scope.
    pub fn require(&self, scope: Scope) -> Result<(), CallError> {
        let lack = || CallError::Forbidden(format!("this caller lacks the scope `{scope}`"));
        self.has(scope).then_some(()).ok_or_else(lack)
    }

    /// Whether it may be used in every dataset.
    pub fn covers_all(&self) -> bool {
        self.has(Scope::Admin) || self.datasets.iter().any(|dataset| dataset == "*")
    }

    /// Whether it may be used in a dataset.
    pub fn covers(&self, dataset: &str) -> bool {
        self.covers_all() || self.datasets.iter().any(|own| own == dataset)
    }

    /// Requires that it may be used in a dataset.
    pub fn require_dataset(&self, dataset: &str) -> Result<(), CallError> {
        let lack = || {
            CallError::Forbidden(format!("{} is not one of this caller's datasets", quote(dataset)))
        };
        self.covers(dataset).then_some(()).ok_or_else(lack)
    }

    /// Whether it may be used in a domain, or with `None`, outside them.
    pub fn reaches(&self, domain: Option<&str>) -> bool {
        self.domains.as_ref().is_none_or(|own| own.iter().any(|own| Some(&**own) == domain))
    }

    /// Requires that it may be used in a domain, or in `domain/subdomain`.
    pub fn require_domain(&self, name: &str) -> Result<(), CallError> {
        let lack =
            || CallError::Forbidden(format!("{} is not one of this caller's domains", quote(name)));
        let domain = name.strip_prefix("/user/domains/").unwrap_or(name).split('/').next();
        self.reaches(domain).then_some(()).ok_or_else(lack)
    }

    /// Whether it may be used on documents of this dataset and dtype.
    pub fn touches(&self, plan: &Plan, dataset: &str, dtype: &str) -> bool {
        let domain = || plan.route_by_name(dataset, dtype).and_then(|route| plan.domain_of(route));
        self.covers(dataset) && (self.domains.is_none() || self.reaches(domain()))
    }

    /// What it and `other` both allow, under its own name.
    pub fn within(&self, other: &Self) -> Self {
        let mut scopes = Scope::ALL.to_vec();
        scopes.retain(|&scope| self.has(scope) && other.has(scope));
        let (narrow, wide) = if self.covers_all() { (other, self) } else { (self, other) };
        let mut datasets =
            if narrow.covers_all() { vec!["*".into()] } else { narrow.datasets.clone() };
        datasets.retain(|dataset| wide.covers(dataset));
        let mut domains = self.domains.clone().or_else(|| other.domains.clone());
        domains.iter_mut().for_each(|all| all.retain(|domain| other.reaches(Some(domain))));
        Self { name: self.name.clone(), scopes, datasets, domains }
    }

    /// Whether it allows all that `other` does.
    pub fn includes(&self, other: &Self) -> bool {
        other.within(self) == other.within(other)
    }

    /// Says why it may not store a document, if it may not.
    pub fn screen(self: &Arc<Self>, plan: &Arc<Plan>) -> Screen {
        let (grant, plan, target) = (self.clone(), plan.clone(), plan.contract().dtype("target"));
        let covers_all = grant.covers_all();
        Arc::new(move |document: &Document, route: &Route| {
            let (path, problem) = if !covers_all && !grant.covers(&document.dataset()) {
                let dataset = quote(&document.dataset());
                ("$.dataset", format!("this caller may not write to the dataset {dataset}"))
            } else if grant.domains.is_some() && !grant.reaches(plan.domain_of(route)) {
                ("$.dtype", "it is not routed to one of this caller's domains".into())
            } else if Some(document.dtype) == target && !grant.has(Scope::Dispatch) {
                ("$.dtype", format!("this caller lacks the scope `{}`", Scope::Dispatch))
            } else if let Some(scope) = plan.actors[route.actor].scope.filter(|&it| !grant.has(it))
            {
                ("$.provenance.tool", format!("this caller lacks the scope `{scope}`"))
            } else {
                return Ok(());
            };
            Err(Refusal::new(Category::Forbidden, path, problem))
        })
    }

    /// IDs are unique across datasets, so the stored document's dataset counts too.
    pub fn guard(self: &Arc<Self>, plan: &Arc<Plan>) -> Guard {
        let (grant, plan) = (self.clone(), plan.clone());
        Arc::new(move |stored, _| {
            let (dataset, dtype, label) = (stored.dataset(), stored.dtype(), &stored.label);
            let is_secret = label.kind != Kind::Placeholder
                && plan.is_restricted(label.restricted, &dataset, &dtype);
            let actor = tagged(label.route()).and_then(|it| plan.actors.get(it));
            stored.is_unowned()
                || grant.touches(&plan, &dataset, &dtype)
                    && actor.and_then(|it| it.scope).is_none_or(|scope| grant.has(scope))
                    && (!is_secret || grant.has(Scope::Restricted))
        })
    }

    /// The terms that keep its holder's documents within its reach.
    pub fn terms(self: &Arc<Self>, plan: &Arc<Plan>) -> Terms {
        let is_bound = !self.has(Scope::Admin) || self.domains.is_some();
        let (screen, guard) = is_bound.then(|| (self.screen(plan), self.guard(plan))).unzip();
        Terms { screen, guard, ..Terms::default() }
    }

    /// Takes out of a domain's status the datasets that it may not know of.
    fn censor(&self, domain: &mut DomainStatus) {
        domain.routes.retain(|route| route.dataset == "*" || self.covers(&route.dataset));
    }
}

impl Gateway {
    /// Whether a stored record is within a caller's reach. If it is restricted too, the audit log says
    /// that the caller has read it.
    pub async fn shows(&self, grant: &Grant, record: &Record) -> Result<bool, Error> {
        if !grant.touches(self.plan(), &record.dataset(), &record.dtype()) {
            return Ok(false);
        } else if !self.is_restricted(record).await? {
            return Ok(true);
        }
        let is_granted = grant.has(Scope::Restricted);
        is_granted.then(|| self.audit().documents_read(&grant.name, [record.id()])).transpose()?;
        Ok(is_granted)
    }

    /// The document with this ID. One that is out of a caller's reach is as good as absent.
    pub async fn find(&self, grant: &Grant, id: &str) -> Result<Option<Record>, Error> {
        Ok(match self.store().get(id).await? {
            Some(record)
                if record.label.kind.is_document() && self.shows(grant, &record).await? =>
            {
                Some(record)
            }
            _ => None,
        })
    }

    /// What a caller may know of the node.
    pub async fn status_as(&self, grant: &Grant) -> Result<NodeStatus, CallError> {
        grant.require(Scope::Status)?;
        let mut node = self.status().await?;
        node.domains.retain(|domain| grant.reaches(Some(&domain.name)));
        node.domains.iter_mut().for_each(|domain| grant.censor(domain));
        Ok(node)
    }

    /// Makes a call for a caller, who gets no more than its grant allows.
    pub async fn call_as(&self, grant: &Arc<Grant>, call: Call) -> Result<Reply, CallError> {
        let Call { name, generation, request } = &call;
        grant.require(match request {
            Request::Health | Request::Status => Scope::Status,
            Request::Start | Request::Stop | Request::Restart => Scope::Control,
            Request::State { .. } => Scope::Read,
            Request::Ingress(_) => Scope::Write,
        })?;
        grant.require_domain(name)?;
        let asked = name.clone();
        let mut reply = match request {
            Request::State { .. } if !grant.covers_all() => {
                let problem = "a key's state spans datasets, so this needs a key for all of them";
                return Err(CallError::Forbidden(problem.into()));
            }
            Request::Ingress(documents) => {
                let terms = grant.terms(self.plan());
                self.guard(self.ingress(name, *generation, documents.clone(), terms)).await?
            }
            _ => self.call(call).await?,
        };
        match &mut reply {
            Reply::Status(domain) => grant.censor(domain),
            Reply::States(found) => {
                found.states.retain(|state| !state.restricted || grant.has(Scope::Restricted));
                let audited = self.audit().states_read(&grant.name, &asked, found);
                audited.map_err(|error| CallError::OutcomeUnknown(error.to_string()))?;
            }
            _ => {}
        }
        Ok(reply)
    }
}
