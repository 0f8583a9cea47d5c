//! The domain protocol. A [`DomainHandle`] makes [`Call`]s through a [`Port`], and cannot tell
//! whether that leads to this process or to another.

mod desk;
mod events;
mod handle;
mod local;
mod protocol;
mod status;

pub use crate::shard::KeyState;
pub(crate) use desk::Desk;
pub use events::DomainEvent;
pub(crate) use events::{Events, Occurrence};
pub use handle::DomainHandle;
pub use protocol::{Call, CallError, Calling, Port, Rebuff, Reply, Request, States};
pub use status::{
    DomainStatus, MailboxMetrics, NodeStatus, RouteInfo, SubdomainStatus, TransportStatus,
    WorkflowStatus,
};
