//! What happens when a bounded queue is full.

use crate::{Clock, SystemClock};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// What a full queue does with an arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OverloadPolicy {
    /// It is refused at once.
    Reject,
    /// It waits this long for room, and is then refused.
    Block(Duration),
    /// It is discarded and counted. This is only for routes that may lose messages.
    DropNew,
}

impl OverloadPolicy {
    /// The name that users see.
    pub fn name(self) -> &'static str {
        match self {
            Self::Reject => "reject",
            Self::Block(_) => "block",
            Self::DropNew => "drop-new",
        }
    }

    /// How long an arrival may wait.
    pub fn patience(self) -> Duration {
        if let Self::Block(limit) = self { limit } else { Duration::ZERO }
    }
}

/// A refusal for lack of room.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error(
    "{component} is overloaded: its {boundary} holds {depth} of {capacity} {unit}; \
     try again in {retry_after_ms} ms"
)]
pub struct Overload {
    /// The path of the component that is full.
    pub component: String,
    /// Which of its queues.
    pub boundary: String,
    /// What ran out, and so what `depth` and `capacity` count.
    pub unit: String,
    /// How much the queue held.
    pub depth: u64,
    /// How much it may hold.
    pub capacity: u64,
    /// The name of its policy.
    pub policy: String,
    /// When it is worth trying again.
    pub retry_after_ms: u64,
    /// When it was refused, in milliseconds since the Unix epoch.
    pub observed_at_ms: i64,
}

impl Overload {
    /// A refusal at this moment.
    pub fn new(
        component: &str,
        boundary: &str,
        (depth, capacity, unit): (u64, u64, &str),
        policy: OverloadPolicy,
    ) -> Self {
        Self {
            component: component.into(),
            boundary: boundary.into(),
            unit: unit.into(),
            depth,
            capacity,
            policy: policy.name().into(),
            retry_after_ms: 1000,
            observed_at_ms: SystemClock.unix_ms(),
        }
    }
}
