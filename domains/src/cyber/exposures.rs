//! The workflow `exposures`: an alert for each host that has a CVE which KEV lists, whichever of the
//! two is learnt first.
//!
//! A CVE's hosts are spread over several keys, so that no state or event grows too large. Restricted
//! hosts have keys of their own, so that they restrict no other host's alert.

use crate::paper::{Done, at, named_id, pruned};
use crate::threat_intel::Marking;
use serde::{Deserialize, Serialize};
use serde_json::json;
use starplane_pipeline::workflow::{Body, Effects, Event, Members, Workflow};
use xxhash_rust::xxh3::xxh3_64;

const SUBDOMAIN: &str = "cyber/exposures";
/// The keys of one CVE: for public hosts, and in all.
const PUBLIC_SHARES: u64 = 8;
const SHARES: u64 = 10;
const HOSTS_MAX: usize = 2000;

pub(super) struct Exposures;

/// A `host` document.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Affected {
    pub id: String,
    pub dataset: String,
    pub name: String,
    pub is_restricted: bool,
}

/// What KEV says of a CVE.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Listing {
    /// The ID of its `claim`.
    pub claim: String,
    pub name: String,
    pub due_date: Option<String>,
    pub is_ransomware: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Notice {
    Found(Affected),
    Cleared(Affected),
    Listed(Option<Listing>),
}

impl Affected {
    pub fn tell(&self, cve: &str, notice: fn(Self) -> Notice, effects: &mut Effects) -> Done {
        let hash = xxh3_64(self.id.as_bytes());
        let share = if self.is_restricted {
            PUBLIC_SHARES + hash % (SHARES - PUBLIC_SHARES)
        } else {
            hash % PUBLIC_SHARES
        };
        effects.send(SUBDOMAIN, &format!("{cve} {share}"), &notice(self.clone()))
    }
}

/// Tells of a CVE's entry in KEV, or that it has none any more.
pub(crate) fn list_as_exploited(
    cve: &str,
    listing: Option<Listing>,
    effects: &mut Effects,
) -> Done {
    let notice = Notice::Listed(listing);
    (0..SHARES).try_for_each(|share| effects.send(SUBDOMAIN, &format!("{cve} {share}"), &notice))
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Exposure {
    listing: Option<Listing>,
    /// Each with when it was found.
    hosts: Vec<(Affected, i64)>,
    /// How many notices there have been, which is the version of the alerts that the last changed.
    notices: u64,
}

impl Exposure {
    fn alert(
        &self,
        (host, found): &(Affected, i64),
        is_open: bool,
        event: &Event,
        effects: &mut Effects,
    ) -> Done {
        let (Some(listing), key) = (&self.listing, event.key()) else { return Ok(()) };
        let cve = key.split(' ').next().unwrap_or_default();
        let data = pruned(json!({
            "alert_type": "exposure", "rule_id": cve, "status": if is_open { "open" } else { "resolved" },
            "description": format!("{} has {cve}: {}", host.name, listing.name),
            "severity": if listing.is_ransomware { 1.0 } else { 0.9 }, "subject_ids": [host.id],
            "triggered_at": at(*found), "resolved_at": (!is_open).then(|| at(event.time())),
            "attributes": { "asset": host.name, "due_date": listing.due_date, "ransomware": listing.is_ransomware },
        }));
        let evidence =
            [&host.id, &listing.claim].map(|it| json!({ "kind": "document", "source_id": it }));
        let handling = Marking::Limited.handling().filter(|_| host.is_restricted);
        let members = Members {
            evidence: &evidence,
            dataset: Some(&host.dataset),
            handling: handling.as_ref(),
            ..Members::NONE
        };
        let id = named_id("exposure", &host.dataset, &format!("{cve} {}", host.id));
        effects.emit_with("alert", &id, self.notices, &data, &members)
    }
}

impl Workflow for Exposures {
    type State = Exposure;

    const VERSION: u32 = 1;
    const ACCEPTS: &[&str] = &["host"];
    const EMITS: &[&str] = &["alert"];

    fn handle(&self, state: &mut Exposure, event: &Event, effects: &mut Effects) -> Done {
        let Body::Message(message) = &event.body else { return Ok(()) };
        state.notices += 1;
        match message.read()? {
            Notice::Found(_) if state.hosts.len() == HOSTS_MAX => {
                Err("too many hosts have this CVE".into())
            }
            Notice::Found(host) => {
                state.hosts.retain(|it| it.0.id != host.id);
                state.hosts.push((host, event.time()));
                state.alert(&state.hosts[state.hosts.len() - 1], true, event, effects)
            }
            Notice::Cleared(host) => {
                let gone = state.hosts.extract_if(.., |it| it.0.id == host.id).next();
                gone.map_or(Ok(()), |gone| state.alert(&gone, false, event, effects))
            }
            Notice::Listed(listing) => {
                let is_listed = listing.is_some();
                state.listing = listing.or(state.listing.take());
                state.hosts.iter().try_for_each(|it| state.alert(it, is_listed, event, effects))?;
                state.listing.take_if(|_| !is_listed);
                Ok(())
            }
        }
    }

    fn weight(state: &Exposure) -> usize {
        let each = state
            .hosts
            .iter()
            .map(|(it, _)| size_of::<Affected>() + it.id.len() + it.dataset.len() + it.name.len());
        256 + each.sum::<usize>()
    }
}
