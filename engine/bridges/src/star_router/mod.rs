//! Star Router, the StarIntel stack's broker: a node can be one, or be a client of one.
//! `docs/star-router.md` has the protocol.
//!
//! Either way the node is a *service*. A target that is sent to it is stored, and so reaches its
//! domain, or else is a call on a domain's handle.

mod broker;
mod call;
mod caller;
mod client;
mod frames;
mod member;
mod members;

pub(crate) use broker::serve as serve_as_broker;
pub(crate) use caller::Caller;
pub(crate) use client::serve as serve_as_client;

use crate::zeromq::duty::Duty;
use crate::zeromq::reactor::Served;
use starplane_pipeline::transport::Count;
use starplane_pipeline::{Gateway, Scope};
use starplane_store::Kind;

/// If the route says so, gives `publish` the event type, dtype and text of each document that the
/// node derives from now on. This ends only by failing.
async fn follow_derived(
    duty: &Duty,
    gateway: &Gateway,
    publish: impl AsyncFn(frames::Event, &str, &[u8]) -> Served,
) -> Served {
    let (mut position, plan) = (gateway.store().committed().get(), duty.plan());
    while plan.publishes_derived
        && (!plan.binds || plan.grant.has(Scope::Read))
        && let Some(page) = duty
            .next_page(gateway, position, |it| {
                matches!(it.label.kind, Kind::Derived | Kind::Placeholder)
            })
            .await?
    {
        for (logged, _) in page.records() {
            let event =
                if logged.replaces.is_some() { frames::Event::Update } else { frames::Event::New };
            match logged.body.len() + 1024 > plan.message_bytes_max {
                true => duty.count(Count::Oversized, 1),
                false => publish(event, &logged.dtype(), logged.body).await?,
            }
        }
        position = page.end;
    }
    std::future::pending().await
}
