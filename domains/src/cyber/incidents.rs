//! The workflow `incidents`: a sensor's alerts on one asset, grouped by time.

use super::assets::asset_id;
use crate::paper::{Done, at, named_id};
use serde::{Deserialize, Serialize};
use serde_json::json;
use starplane_pipeline::workflow::{Body, Effects, Event, Workflow};
use std::collections::BTreeMap;

/// An alert belongs to an incident if it is this near to it.
const GAP_SECONDS: i64 = 3600;
/// How many of an asset's incidents can still grow, and how many alerts and rules each lists.
const OPEN_MAX: usize = 8;
const LISTED_MAX: usize = 20;

pub(super) struct Incidents;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Incident {
    dataset: String,
    start: i64,
    end: i64,
    count: u64,
    severity: f64,
    /// What its gravest alert says.
    name: String,
    alerts: Vec<String>,
    rules: BTreeMap<String, u64>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Alert {
    canonical_key: String,
    rule_id: String,
    description: String,
    severity: f64,
}

impl Workflow for Incidents {
    /// The one that last grew comes last.
    type State = Vec<Incident>;

    const VERSION: u32 = 1;
    const ACCEPTS: &[&str] = &["alert"];
    const EMITS: &[&str] = &["event"];

    fn handle(&self, open: &mut Vec<Incident>, event: &Event, effects: &mut Effects) -> Done {
        let (Body::Document(document), false) = (&event.body, event.replaces) else {
            return Ok(());
        };
        let alert: Alert = serde_json::from_slice(document.find("data").unwrap_or_default())?;
        let (address, dataset, time) = (alert.canonical_key, event.dataset(), event.time());
        if address.is_empty() {
            return Ok(());
        }
        let is_near = |it: &Incident| {
            it.dataset == dataset && (it.start - GAP_SECONDS..=it.end + GAP_SECONDS).contains(&time)
        };
        let mut incident = match open.iter().rposition(is_near) {
            Some(at) => open.remove(at),
            None => Incident {
                dataset: dataset.to_string(),
                start: time,
                end: time,
                ..Incident::default()
            },
        };
        let Incident { start, end, count, severity, name, alerts, rules, .. } = &mut incident;
        (*start, *end, *count) = (time.min(*start), time.max(*end), *count + 1);
        if alert.severity > *severity || *count == 1 {
            (*severity, *name) = (alert.severity, alert.description);
        }
        alerts.extend((alerts.len() < LISTED_MAX).then(|| document.id().into()));
        if rules.len() < LISTED_MAX || rules.contains_key(&alert.rule_id) {
            *rules.entry(alert.rule_id).or_default() += 1;
        }
        if *count > 1 {
            let data = json!({
                "event_kind": "incident", "name": name, "start_at": at(*start), "end_at": at(*end),
                "participant_ids": [asset_id(&dataset, &address)], "source_event_ids": alerts,
                "attributes": { "address": address, "alerts": count, "severity": severity, "rules": rules },
            });
            effects.emit(
                "event",
                &named_id("incident", &dataset, &alerts[0]),
                *count - 1,
                &data,
            )?;
        }
        open.drain(..open.len().saturating_sub(OPEN_MAX - 1));
        open.push(incident);
        Ok(())
    }

    fn weight(open: &Vec<Incident>) -> usize {
        open.iter()
            .map(|it| {
                size_of::<Incident>() + it.name.len() + 80 * (it.alerts.len() + it.rules.len())
            })
            .sum()
    }
}
