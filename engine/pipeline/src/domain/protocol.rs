//! What goes between a handle and its domain. All of it can be serialized.

use super::{DomainStatus, KeyState};
use crate::Answer;
use serde::{Deserialize, Serialize};
use starplane_runtime::Stopped;
use starplane_runtime::supervision::{HandleError, Snapshot};
use std::pin::Pin;

/// A request, and who it is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// A domain, or `domain/subdomain`.
    pub name: String,
    /// The generation that the caller means. Without one, it means whichever is current.
    pub generation: Option<u64>,
    /// What it asks.
    pub request: Request,
}

/// What can be asked of a domain or a subdomain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    /// Its lifecycle, readiness and health.
    Health,
    /// All that there is to know of it.
    Status,
    /// Start, unless it is running.
    Start,
    /// Finish what is waiting, up to the node's drain timeout, and stop.
    Stop,
    /// Finish the record at hand, and go on as a new generation.
    Restart,
    /// What its workflows remember of a key.
    State {
        /// The key.
        key: String,
        /// Whether to wait until it has caught up with the log, however long that takes.
        waits: bool,
    },
    /// Ingest these documents, which must be routed to it.
    Ingress(String),
}

/// The answer to a [`Request`].
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    /// To `Health`, `Start`, `Stop` and `Restart`.
    Health(Box<Snapshot>),
    /// To `Status`.
    Status(Box<DomainStatus>),
    /// To `State`.
    States(States),
    /// To `Ingress`.
    Answer(Box<Answer>),
}

/// What is remembered of a key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct States {
    /// One for each workflow that knows the key.
    pub states: Vec<KeyState>,
    /// Whether a shard had yet to handle something that was stored before the question.
    pub behind: bool,
}

/// Why a call came to nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum CallError {
    /// The plan has no such domain or subdomain.
    #[error("{0}")]
    NotFound(String),
    /// The handle is stale, or the domain cannot take the call now.
    #[error(transparent)]
    Handle(#[from] HandleError),
    /// No answer came, so the call may or may not have had its effect.
    #[error("{0}")]
    OutcomeUnknown(String),
}

impl From<Stopped> for CallError {
    fn from(stopped: Stopped) -> Self {
        Self::OutcomeUnknown(stopped.to_string())
    }
}

/// A call that is on its way.
pub type Calling<'a> = Pin<Box<dyn Future<Output = Result<Reply, CallError>> + Send + 'a>>;

/// A transport, as a handle sees it.
pub trait Port: Send + Sync {
    /// Makes a call.
    fn call(&self, call: Call) -> Calling<'_>;
}
