//! How a life ended.

use serde::{Deserialize, Serialize};
use std::any::Any;

/// Why a life ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// Its work was done.
    Normal,
    /// An operator stopped or restarted it.
    ExplicitStop,
    /// Its supervisor stopped it.
    ParentStop,
    /// It panicked or returned an error. For a supervisor, its restart budget was spent.
    HandlerFailure,
    /// It failed before it was ready, or was not ready in time.
    InitializationFailure,
    /// Its mailbox, or what feeds that, failed.
    MailboxFailure,
    /// Its socket, its link or its process failed.
    TransportFailure,
    /// An ancestor missed its deadline, and was ended with all below it.
    ForcedStop,
    /// It did not end by its deadline.
    ShutdownTimeout,
}

impl Reason {
    /// Whether this is no failure.
    pub fn is_normal(self) -> bool {
        matches!(self, Self::Normal | Self::ExplicitStop | Self::ParentStop)
    }
}

/// What ends a life before it is asked to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    /// Its kind.
    pub reason: Reason,
    /// What went wrong.
    pub error: String,
    /// What was being handled. It holds no document text.
    pub message: Option<String>,
}

impl Fault {
    /// A fault with no message at hand.
    pub fn new(reason: Reason, error: impl ToString) -> Self {
        Self { reason, error: error.to_string(), message: None }
    }
}

/// The record of a life that has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Termination {
    /// The component's path.
    pub path: String,
    /// The generation that ended.
    pub generation: u64,
    /// Why.
    pub reason: Reason,
    /// What went wrong, if anything.
    pub error: Option<String>,
    /// What was being handled then.
    pub message: Option<String>,
    /// When it started, in milliseconds since the Unix epoch.
    pub started_at_ms: i64,
    /// When it ended.
    pub stopped_at_ms: i64,
}

/// What a panic said.
pub fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("a panic")
}

impl std::fmt::Display for Reason {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
