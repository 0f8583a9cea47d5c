//! What is declared about children and their supervisors.

use super::Reason;
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// What sort of thing a child is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// It does work.
    #[default]
    Worker,
    /// It has children.
    Supervisor,
    /// Its children are the routees of a [`Router`](crate::Router).
    RouterPool,
    /// It is a shared service, which others call through a handle.
    Service,
    /// It has a thread that owns sockets.
    TransportReactor,
}

/// When a child is restarted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    /// After any exit.
    #[default]
    Permanent,
    /// After an abnormal one.
    Transient,
    /// Never.
    Temporary,
}

impl Class {
    pub(super) fn restarts_after(self, reason: Reason) -> bool {
        self == Self::Permanent || self == Self::Transient && !reason.is_normal()
    }
}

/// Which children restart with one that has ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    /// None.
    #[default]
    OneForOne,
    /// All.
    OneForAll,
    /// Those that start after it.
    RestForOne,
}

/// A child's declaration.
#[derive(Clone, Debug, Default)]
pub struct Spec {
    /// Its parent's path, a slash and its own name.
    pub path: String,
    /// What it is.
    pub kind: Kind,
    /// When it is restarted.
    pub class: Class,
    /// Whether its parent is ready without it.
    pub optional: bool,
    /// The paths of the components that it may call, and is not ready without. It starts after
    /// those that are its siblings.
    pub depends_on: Vec<String>,
    /// What it can do.
    pub capabilities: Vec<String>,
    /// The types of message that it takes.
    pub accepts: Vec<String>,
}

impl Spec {
    /// A permanent child that needs nothing.
    pub fn new(path: impl Into<String>, kind: Kind) -> Self {
        Self { path: path.into(), kind, ..Self::default() }
    }
}

/// How a supervisor treats its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// Which restart together.
    pub strategy: Strategy,
    /// With more restarts than this in one `window`, the supervisor fails.
    pub restarts_max: u32,
    /// How long a restart counts.
    pub window: Duration,
    /// The wait before a child's first restart. It doubles with each further one in the window.
    pub backoff_min: Duration,
    /// The longest such wait.
    pub backoff_max: Duration,
    /// How long a child has to become ready.
    pub start_timeout: Duration,
    /// How long it has to end, when it is not to drain.
    pub stop_timeout: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            strategy: Strategy::OneForOne,
            restarts_max: 5,
            window: Duration::from_secs(60),
            backoff_min: Duration::from_millis(10),
            backoff_max: Duration::from_secs(5),
            start_timeout: Duration::from_secs(300),
            stop_timeout: Duration::from_secs(10),
        }
    }
}
