//! What people ask of the domains. The command line and HTTP both ask here, so a key means the same on
//! each.

pub use crate::bbp::findings::{FindingEntry, STATES as FINDING_STATES};
pub use crate::threat_intel::Watched;
pub use starplane_pipeline::Declined;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use starplane_pipeline::domain::{Call, CallError, Port, Request};
use starplane_pipeline::{Gateway, Grant, Scope};
use std::sync::Arc;

/// A question, or a change.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the manual has each, as a command")]
pub enum Inquiry {
    AddFinding { program: String, entry: Box<FindingEntry> },
    ListFindings { program: String },
    MoveFinding { id: String, state: String, note: Option<String> },
    ReportFinding { id: String },
    Watch { indicators: Vec<Watched>, ignores: bool },
    Indicators(Vec<Watched>),
    Timeline { case: String, dataset: Option<String> },
    ReviewQueue { dataset: Option<String> },
    Decide { id: String, revision: Option<u64>, approves: bool, note: Option<String> },
}

/// Someone who asks.
pub(crate) struct Asker<'a> {
    pub gateway: &'a Gateway,
    pub grant: &'a Arc<Grant>,
}

impl Inquiry {
    /// Answers it, for a caller with this grant.
    pub async fn answer(self, gateway: &Gateway, grant: &Arc<Grant>) -> Result<Value, Declined> {
        self.scopes().iter().try_for_each(|&it| grant.require(it))?;
        let asker = Asker { gateway, grant };
        match self {
            Self::AddFinding { program, entry } => asker.add_finding(&program, *entry).await,
            Self::ListFindings { program } => asker.list_findings(&program).await,
            Self::MoveFinding { id, state, note } => asker.move_finding(&id, &state, note).await,
            Self::ReportFinding { id } => asker.report_finding(&id).await,
            Self::Watch { indicators, ignores } => asker.watch(&indicators, ignores).await,
            Self::Indicators(indicators) => asker.indicators(&indicators).await,
            Self::Timeline { case, dataset } => asker.timeline(dataset.as_deref(), &case).await,
            Self::ReviewQueue { dataset } => asker.review_queue(dataset.as_deref()).await,
            Self::Decide { id, revision, approves, note } => {
                asker.decide(&id, revision, approves, note).await
            }
        }
    }

    fn scopes(&self) -> &'static [Scope] {
        use Scope::{Read, Restricted, Review, Watch, Write};
        match self {
            Self::AddFinding { .. } | Self::MoveFinding { .. } => &[Read, Restricted, Write],
            Self::ListFindings { .. }
            | Self::ReportFinding { .. }
            | Self::Timeline { .. }
            | Self::ReviewQueue { .. } => &[Read, Restricted],
            Self::Watch { .. } => &[Read, Watch],
            Self::Indicators(_) => &[Read],
            Self::Decide { .. } => &[Read, Restricted, Review],
        }
    }
}

pub(crate) fn unknown(error: impl ToString) -> Declined {
    CallError::OutcomeUnknown(error.to_string()).into()
}

impl Asker<'_> {
    /// Milliseconds since the Unix epoch.
    pub fn clock(&self) -> i64 {
        self.gateway.store().clock().unix_ms()
    }

    /// Waits until a subdomain, and those that it makes work for, have handled all that is stored.
    pub async fn settle(&self, subdomain: &str) -> Result<(), Declined> {
        self.gateway.check_running(subdomain, None)?;
        let actor = self.gateway.plan().actor(subdomain).expect("it is running");
        self.gateway.settle(1 << actor).await.map_err(unknown)
    }

    pub fn now(&self) -> String {
        jiff::Timestamp::from_millisecond(self.clock()).unwrap_or_default().to_string()
    }

    /// The document with this ID, if it is within reach.
    pub async fn document(&self, id: &str) -> Result<Option<Value>, Declined> {
        let found = self.gateway.find(self.grant, id).await.map_err(unknown)?;
        found.map(|it| serde_json::from_slice(&it.body).map_err(unknown)).transpose()
    }

    /// What the one workflow of a subdomain remembers of a key, once it has handled all that is stored.
    pub async fn state<T: DeserializeOwned>(
        &self,
        subdomain: &str,
        key: &str,
    ) -> Result<Option<T>, Declined> {
        let call = Call {
            name: subdomain.into(),
            generation: None,
            request: Request::State { key: key.into(), waits: true },
        };
        let first = self.gateway.call(call).await?.into_states()?.states.into_iter().next();
        first.map(|it| serde_json::from_value(it.state).map_err(unknown)).transpose()
    }

    /// Stores a new document, or a new version.
    pub async fn store(&self, document: &Value) -> Result<(), Declined> {
        self.gateway.store_as(self.grant, document).await
    }
}
