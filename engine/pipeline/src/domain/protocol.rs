//! What goes between a handle and its domain. All of it can be serialized.

use super::{DomainStatus, KeyState};
use crate::Answer;
use serde::{Deserialize, Serialize};
use starplane_runtime::supervision::{HandleError, Snapshot};
use starplane_runtime::{Overload, OverloadPolicy, Stopped};
use std::pin::Pin;

/// A request, and who it is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// A domain or `domain/subdomain`. For a lifecycle, it may also be `transports/route`.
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
    /// The caller may not ask that.
    #[error("{0}")]
    Forbidden(String),
    /// The request cannot be read.
    #[error("{0}")]
    Protocol(String),
    /// There is no way to the domain now. Nothing was sent.
    #[error("{0}")]
    NoRoute(String),
    /// Its deadline passed. If that was after it was sent, it may yet have its effect.
    #[error("{0}")]
    DeadlineExceeded(String),
    /// No answer came, so the call may or may not have had its effect.
    #[error("{0}")]
    OutcomeUnknown(String),
}

impl CallError {
    /// The code of a call that went well.
    pub const OK: &str = "ok";

    /// The refusal of a `component` whose queue has all the `unit`s that it may.
    pub fn full(component: &str, boundary: &str, capacity: usize, unit: &str) -> Self {
        let fill = (capacity as u64, capacity as u64, unit);
        let overload = Overload::new(component, boundary, fill, OverloadPolicy::Reject);
        HandleError::Overloaded(overload.into()).into()
    }

    /// The error of a reply that is not one to its request.
    pub fn misfit() -> Self {
        Self::OutcomeUnknown("the reply does not fit the request".into())
    }

    /// Its kind, by the name that every transport gives it.
    pub fn code(&self) -> &'static str {
        match self {
            Self::NotFound(_) => "not-found",
            Self::Handle(HandleError::Stale { .. }) => "stale-authority",
            Self::Handle(HandleError::Unavailable { .. }) => "dependency-unavailable",
            Self::Handle(HandleError::Overloaded(_)) => "overloaded",
            Self::Handle(HandleError::Forbidden { .. }) | Self::Forbidden(_) => "forbidden",
            Self::Protocol(_) => "protocol-error",
            Self::NoRoute(_) => "no-route",
            Self::DeadlineExceeded(_) => "deadline-exceeded",
            Self::OutcomeUnknown(_) => "outcome-unknown",
        }
    }
}

impl From<Stopped> for CallError {
    fn from(stopped: Stopped) -> Self {
        Self::OutcomeUnknown(stopped.to_string())
    }
}

/// A [`CallError`], as a reply spells it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rebuff {
    /// Its [`CallError::code`].
    pub code: String,
    /// What is wrong, and what to do.
    pub message: String,
    /// The facts, if it is about a component.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<HandleError>,
}

impl From<CallError> for Rebuff {
    fn from(error: CallError) -> Self {
        let (code, message) = (error.code().into(), error.to_string());
        Self {
            code,
            message,
            detail: if let CallError::Handle(it) = error { Some(it) } else { None },
        }
    }
}

impl From<Rebuff> for CallError {
    fn from(Rebuff { code, message, detail }: Rebuff) -> Self {
        let kinds = [
            Self::NotFound,
            Self::Forbidden,
            Self::Protocol,
            Self::NoRoute,
            Self::DeadlineExceeded,
        ];
        let kind = kinds.into_iter().find(|kind| kind(String::new()).code() == code);
        detail.map_or_else(|| kind.unwrap_or(Self::OutcomeUnknown)(message), Self::Handle)
    }
}

/// A call that is on its way.
pub type Calling<'a> = Pin<Box<dyn Future<Output = Result<Reply, CallError>> + Send + 'a>>;

/// A transport, as a handle sees it.
pub trait Port: Send + Sync {
    /// Makes a call.
    fn call(&self, call: Call) -> Calling<'_>;
}
