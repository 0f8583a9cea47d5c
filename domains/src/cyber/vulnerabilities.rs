//! The workflow `vulnerabilities`: telling `exposures` which CVEs each host has, and no longer has.

use super::exposures::{Affected, Notice};
use crate::paper::Done;
use serde::{Deserialize, Serialize};
use starplane_pipeline::workflow::{Body, Effects, Event, Workflow};
use std::collections::{BTreeMap, BTreeSet};

/// Each makes a message, and so does each that has gone.
const CVES_MAX: usize = 2000;

pub(super) struct Vulnerabilities;

/// The CVEs of one `host` document.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Told {
    host: Affected,
    /// Each with the port that a scan found it on.
    cves: BTreeMap<String, Option<u16>>,
}

/// What a scan found and looked for. It says nothing of any other CVE.
#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Coverage {
    pub found_on: BTreeMap<String, Option<u16>>,
    pub ruled_out: BTreeSet<String>,
    /// The ports for which it has listed every CVE.
    pub surveyed_ports: BTreeSet<u16>,
}

/// The IDs of CVEs in a text, in upper case.
pub(crate) fn cves_in(text: &str) -> impl Iterator<Item = String> {
    text.match_indices('-').filter_map(|(at, _)| {
        let digits = |text: &str| text.bytes().take_while(u8::is_ascii_digit).count();
        let (start, rest) = (text.get(at.checked_sub(3)?..at)?, &text[at + 1..]);
        let length = digits(rest.get(4..)?.strip_prefix('-')?);
        let is_cve =
            start.eq_ignore_ascii_case("cve") && digits(rest) == 4 && (4..20).contains(&length);
        is_cve.then(|| format!("CVE-{}", &rest[..5 + length]))
    })
}

impl Workflow for Vulnerabilities {
    type State = Vec<Told>;

    const VERSION: u32 = 1;
    const ACCEPTS: &[&str] = &["host"];
    const SENDS: bool = true;

    fn handle(&self, told: &mut Vec<Told>, event: &Event, effects: &mut Effects) -> Done {
        let (document, listed) = match &event.body {
            Body::Deletion(host) => (host, &b"[]"[..]),
            // A version that does not speak of them leaves them as they were.
            Body::Document(host) => match host.find("data.vulnerabilities") {
                Some(listed) => (host, listed),
                None => return Ok(()),
            },
            _ => return Ok(()),
        };
        let coverage = document
            .find("data.attributes.coverage")
            .filter(|_| matches!(event.body, Body::Document(_)));
        let coverage: Option<Coverage> = coverage.and_then(|it| serde_json::from_slice(it).ok());
        let placed = |cve: String| (coverage.as_ref().and_then(|it| *it.found_on.get(&cve)?), cve);
        let listed: Vec<String> = serde_json::from_slice(listed)?;
        let mut cves: BTreeMap<_, _> =
            listed.iter().flat_map(|it| cves_in(it)).map(placed).map(|it| (it.1, it.0)).collect();
        if cves.len() > CVES_MAX {
            return Err("a host may have 2000 CVEs".into());
        }
        let (id, dataset, name) =
            (document.id().into(), event.dataset().into(), event.key().into());
        let host = Affected { id, dataset, name, is_restricted: event.is_restricted() };
        let mut news: BTreeSet<_> = cves.keys().cloned().collect();
        if let Some(Told { host: former, cves: had }) =
            told.extract_if(.., |it| it.host.id == host.id).next()
        {
            for (cve, port) in had {
                let is_unchecked = |it: &Coverage| {
                    !it.ruled_out.contains(&cve)
                        && port.is_none_or(|port| !it.surveyed_ports.contains(&port))
                };
                if former == host
                    && (news.remove(&cve) || coverage.as_ref().is_some_and(is_unchecked))
                {
                    cves.entry(cve).or_insert(port);
                } else {
                    former.tell(&cve, Notice::Cleared, effects)?;
                }
            }
        }
        news.iter().try_for_each(|cve| host.tell(cve, Notice::Found, effects))?;
        told.extend((!cves.is_empty()).then_some(Told { host, cves }));
        Ok(())
    }

    fn weight(told: &Vec<Told>) -> usize {
        told.iter().map(|it| 256 + 56 * it.cves.len()).sum()
    }
}
