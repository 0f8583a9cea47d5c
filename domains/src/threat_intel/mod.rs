//! Threat intelligence: feeds, indicators and the watch for them. `docs/threat-intel.md` describes it.
//!
//! ```text
//! stix, misp, kev ─▶ claim ─▶ claims ─┬─▶ indicators ─▶ entity ─▶ watchlist ─▶ alerts ─▶ alert
//! indicators (lists) ─────────────────┘                               ▲
//!                                                              every document
//! ```

mod alerts;
mod claims;
mod feed;
mod indicator;
mod indicators;
mod inquiries;
mod kev;
mod links;
mod lists;
mod marking;
mod misp;
mod pattern;
mod score;
mod stix;
mod watchlist;

pub(crate) use indicator::domain_name;
pub use inquiries::Watched;
pub(crate) use marking::Marking;

use starplane_pipeline::Catalog;

const DATASET: &str = "threat-intel";

pub(crate) fn install(catalog: Catalog) -> Catalog {
    catalog
        .stream_decoder("indicators", lists::Lists)
        .decoder("kev", kev::Kev)
        .decoder("misp", misp::Misp)
        .decoder("stix", stix::Stix)
        .workflow("alerts", alerts::Alerts)
        .workflow("claims", claims::Claims)
        .workflow("indicators", indicators::Indicators)
        .workflow("links", links::Links)
        .monitor::<watchlist::Watchlist>("watchlist")
}
