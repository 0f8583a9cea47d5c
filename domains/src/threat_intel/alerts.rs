//! The workflow `alerts`: one `alert` for an indicator in each dataset and domain, which counts the
//! documents that have had it.
//!
//! An indicator's restricted hits have a key of their own, so that its other alerts stay public and
//! say nothing of them.

use super::indicator::Indicator;
use crate::paper::{Done, at, named_id};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use starplane_pipeline::workflow::{Body, Effects, Event, Members, Workflow};

pub(super) const SUBDOMAIN: &str = "threat-intel/alerts";
/// The first hit, and the latest others.
const EVIDENCE_MAX: usize = 5;
/// Past this, the tally that was touched longest ago is forgotten.
const TALLIES_MAX: usize = 256;

pub(super) struct Alerts;

/// The key for the hits of the indicator with this ID.
pub(super) fn key(indicator_id: &str, is_restricted: bool) -> String {
    [indicator_id, if is_restricted { " restricted" } else { "" }].concat()
}

/// An indicator in one document. It has none of the text around that.
#[derive(Serialize, Deserialize)]
pub(super) struct Hit {
    pub indicator: Indicator,
    pub severity: f64,
    pub domain: Option<String>,
    /// Where it was.
    pub evidence: Value,
}

/// An indicator's hits in one dataset and domain.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Tally {
    pub alert: String,
    pub dataset: String,
    pub domain: Option<String>,
    pub count: u64,
    pub first: i64,
    pub last: i64,
    evidence: Vec<Value>,
}

impl Workflow for Alerts {
    type State = Vec<Tally>;

    const VERSION: u32 = 1;
    const ACCEPTS: &[&str] = &["entity"];
    const EMITS: &[&str] = &["alert"];

    fn handle(&self, tallies: &mut Vec<Tally>, event: &Event, effects: &mut Effects) -> Done {
        let Body::Message(message) = &event.body else { return Ok(()) };
        let (Hit { indicator, severity, domain, evidence }, time) = (message.read()?, event.time());
        let (dataset, key) = (event.dataset(), event.key());
        let mut tally =
            match tallies.iter().position(|it| it.dataset == dataset && it.domain == domain) {
                Some(at) => tallies.remove(at),
                None => {
                    let alert = named_id(
                        "alert",
                        &dataset,
                        &format!("{key} {}", domain.as_deref().unwrap_or_default()),
                    );
                    Tally {
                        alert,
                        dataset: dataset.into(),
                        domain,
                        count: 0,
                        first: time,
                        last: time,
                        evidence: Vec::new(),
                    }
                }
            };
        (tally.count, tally.first, tally.last) =
            (tally.count + 1, tally.first.min(time), tally.last.max(time));
        if tally.evidence.len() == EVIDENCE_MAX {
            tally.evidence.remove(1);
        }
        tally.evidence.push(evidence);
        let data = json!({
            "alert_type": "watchlist", "status": "open", "rule_id": indicator, "severity": severity,
            "subject_ids": [key.split(' ').next()], "occurrence_count": tally.count,
            "first_triggered_at": at(tally.first), "last_triggered_at": at(tally.last),
            "attributes": { "kind": indicator.kind, "indicator": indicator.value, "domain": tally.domain },
        });
        let members = Members { evidence: &tally.evidence, ..Members::NONE };
        let emitted = effects.emit_with("alert", &tally.alert, tally.count, &data, &members);
        tallies.drain(..tallies.len().saturating_sub(TALLIES_MAX - 1));
        tallies.push(tally);
        emitted
    }

    fn weight(tallies: &Vec<Tally>) -> usize {
        tallies.iter().map(|it| 256 + 600 * it.evidence.len()).sum()
    }
}
