//! Cyber: scans and network sensors. `docs/cyber.md` gives each field's mapping.
//!
//! ```text
//! zeek, suricata ─▶ observation ─▶ traffic ─┬─▶ placeholders, relations
//!                   alert ─▶ incidents      ├─▶ files
//! nmap ─────────────────────────────────────┴─▶ assets ─▶ events
//!      └─▶ host ─▶ vulnerabilities ─▶ exposures ◀─ KEV
//! ```

mod assets;
mod exposures;
mod files;
mod flow;
mod graph;
mod incidents;
mod scan;
mod suricata;
mod traffic;
mod vulnerabilities;
mod zeek;

pub(crate) use exposures::{Listing, list_as_exploited};
pub(crate) use vulnerabilities::cves_in;

use starplane_pipeline::Catalog;

const DATASET: &str = "cyber";

pub(crate) fn install(catalog: Catalog) -> Catalog {
    catalog
        .stream_decoder("nmap", scan::Nmap)
        .decoder("suricata", suricata::Eve)
        .decoder("zeek", zeek::Zeek)
        .workflow("assets", assets::Assets)
        .workflow("exposures", exposures::Exposures)
        .workflow("files", files::Files)
        .workflow("incidents", incidents::Incidents)
        .workflow("traffic", traffic::Traffic)
        .workflow("vulnerabilities", vulnerabilities::Vulnerabilities)
}
