//! The six domains: HUMINT, SOCMINT, SIGINT, cyber, bug bounty and threat intelligence.
//!
//! They are put together with the same [`Catalog`] that any other program would use.

mod activity;
pub mod bbp;
pub mod inquiry;
mod nmap;
pub mod sigint;
mod socmint;

pub use activity::Activity;

use starplane_pipeline::Catalog;
use starplane_pipeline::transform::HttpUrl;

/// The domains, their workflows, formats, transforms and routes.
pub fn catalog() -> Catalog {
    sigint::install(socmint::install(Catalog::default()))
        .workflow("activity", Activity)
        .workflow("findings", bbp::findings::Findings)
        .transform(HttpUrl::definition())
        .manifest("domains/built-in.toml", include_str!("../built-in.toml"))
}
