//! The six domains: HUMINT, SOCMINT, SIGINT, cyber, bug bounty and threat intelligence.
//!
//! They are put together with the same [`Catalog`] that any other program would use.

mod activity;
pub mod bbp;
mod cyber;
mod humint;
pub mod inquiry;
mod nmap;
mod paper;
pub mod sigint;
mod socmint;
mod threat_intel;

pub use activity::Activity;

use starplane_pipeline::Catalog;
use starplane_pipeline::transform::HttpUrl;

/// The domains, their workflows, formats, transforms and routes.
pub fn catalog() -> Catalog {
    [cyber::install, humint::install, sigint::install, socmint::install, threat_intel::install]
        .iter()
        .fold(Catalog::default(), |catalog, install| install(catalog))
        .workflow("activity", Activity)
        .workflow("findings", bbp::findings::Findings)
        .transform(HttpUrl::definition())
        .transform(HttpUrl::evidence_definition())
        .manifest("domains/built-in.toml", include_str!("../built-in.toml"))
}
