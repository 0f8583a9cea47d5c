//! A case's timeline, the queue of reports, and decisions on those.
//!
//! A decision is an `event` whose ID stands for one revision of one report. So there can be only one, and
//! it says who made it, when and why.

use super::casebook::{CASES, REVIEW, Roll};
use super::record::{Particulars, TOOL};
use super::{DATASET, PREFIX, handling, id_of};
use crate::inquiry::{Asker, Declined};
use crate::paper::{folded, pruned};
use serde::Deserialize;
use serde_json::{Value, json};
use starplane_codec::{Contract, quote};

const REVIEW_TOOL: &str = "starplane.review.v1";
/// A timeline has the decisions on this many of a report's latest revisions.
const REVISIONS_MAX: usize = 100;

/// One of HUMINT's documents.
struct Record(Value);

impl Record {
    fn text(&self, name: &str) -> &str {
        self.0[name].as_str().unwrap_or_default()
    }

    fn revision(&self) -> u64 {
        self.0["version"].as_u64().unwrap_or(1)
    }

    fn is_reviewed(&self) -> bool {
        self.text("dtype") == "document"
    }

    fn particulars(&self) -> Particulars {
        Particulars::deserialize(&self.0["data"]["attributes"]).unwrap_or_default()
    }

    fn decision_id(&self, revision: u64) -> String {
        id_of("decision", self.text("dataset"), &format!("{} {revision}", self.text("_id")))
    }

    /// It, as it is listed.
    fn row(&self, decision: Option<&Value>) -> Value {
        let (Particulars { r#type, id, case, source, reliability, credibility, .. }, data) =
            (self.particulars(), &self.0["data"]);
        let status = match decision {
            Some(decision) => &decision["data"]["outcome"],
            None if self.is_reviewed() => &json!("pending"),
            None => &data["status"],
        };
        let time = Some(self.text("date_updated")).filter(|&it| it != "1970-01-01T00:00:00Z");
        pruned(json!({
            "time": time, "id": self.text("_id"), "ref": id, "revision": self.revision(), "type": r#type, "case": case,
            "title": data["display_label"], "source": source, "status": status, "due": data["due_at"],
            "grade": reliability.into_iter().chain(credibility).collect::<String>(),
        }))
    }
}

fn decision_row(decision: &Value) -> Value {
    let data = &decision["data"];
    pruned(json!({
        "time": data["start_at"], "id": decision["_id"], "type": "review", "title": data["name"],
        "status": data["outcome"], "by": decision["provenance"]["created_by"], "note": data["description"],
        "record": data["attributes"]["record"], "revision": data["attributes"]["revision"],
    }))
}

impl Asker<'_> {
    async fn record(&self, id: &str) -> Result<Option<Record>, Declined> {
        Ok(self.document(id).await?.filter(|it| it["provenance"]["tool"] == TOOL).map(Record))
    }

    async fn decision(&self, record: &Record, revision: u64) -> Result<Option<Value>, Declined> {
        Ok(self
            .document(&record.decision_id(revision))
            .await?
            .filter(|it| it["provenance"]["tool"] == REVIEW_TOOL))
    }

    /// Those that a key of a subdomain lists, as far as they are within reach.
    async fn listed(&self, subdomain: &str, key: &str) -> Result<Vec<Record>, Declined> {
        self.settle(CASES).await?;
        let mut records = Vec::new();
        for id in self.state::<Roll>(subdomain, key).await?.unwrap_or_default().ids() {
            records.extend(self.record(&id).await?);
        }
        Ok(records)
    }

    pub(crate) async fn timeline(
        &self,
        dataset: Option<&str>,
        case: &str,
    ) -> Result<Value, Declined> {
        let mut rows = Vec::new();
        for record in self.listed(CASES, &id_of("case", dataset.unwrap_or(DATASET), case)).await? {
            rows.push(record.row(self.decision(&record, record.revision()).await?.as_ref()));
            for revision in
                (1..=record.revision()).rev().take(REVISIONS_MAX).filter(|_| record.is_reviewed())
            {
                rows.extend(self.decision(&record, revision).await?.as_ref().map(decision_row));
            }
        }
        rows.sort_by_cached_key(|row| {
            row["time"].as_str().and_then(|it| it.parse::<jiff::Timestamp>().ok())
        });
        let absent = || Declined::NotFound(format!("there is no case {}", quote(case)));
        Some(rows).filter(|it| !it.is_empty()).map(Value::from).ok_or_else(absent)
    }

    pub(crate) async fn review_queue(&self, dataset: Option<&str>) -> Result<Value, Declined> {
        let mut rows = Vec::new();
        for record in self.listed(REVIEW, dataset.unwrap_or(DATASET)).await? {
            rows.extend(
                self.decision(&record, record.revision())
                    .await?
                    .is_none()
                    .then(|| record.row(None)),
            );
        }
        Ok(rows.into())
    }

    /// Whether a report has the true name of its source in it.
    async fn exposes_source(&self, report: &Record) -> Result<bool, Declined> {
        let Some(code_name) = report.particulars().source else { return Ok(false) };
        let source = self.record(&id_of("source", report.text("dataset"), &code_name)).await?;
        let text = folded(&report.0["data"].to_string().replace("\\n", " "));
        Ok(source
            .and_then(|it| it.particulars().true_name)
            .is_some_and(|name| text.contains(&folded(&name))))
    }

    /// With a `revision`, it is that which the reviewer has read. Deciding the same again changes nothing.
    pub(crate) async fn decide(
        &self,
        id: &str,
        revision: Option<u64>,
        approves: bool,
        note: Option<String>,
    ) -> Result<Value, Declined> {
        let absent = || {
            Declined::NotFound(format!(
                "there is no report {}; use an ID from the queue, which starts with `{PREFIX}`",
                quote(id)
            ))
        };
        let report = self.record(id).await?.filter(Record::is_reviewed).ok_or_else(absent)?;
        let (current, outcome, now) =
            (report.revision(), if approves { "approved" } else { "rejected" }, self.now());
        let conflict = |problem: String| Err(Declined::Conflict(problem));
        match self.decision(&report, current).await? {
            _ if revision.is_some_and(|it| it != current) => return conflict(format!("it is now at revision {current}; read that first")),
            Some(earlier) if earlier["data"]["outcome"] == outcome => return Ok(decision_row(&earlier)),
            Some(_) => return conflict("the opposite has been decided, and stands; ingest a new revision to have it reviewed again".into()),
            None if approves && self.exposes_source(&report).await? => {
                return conflict("it has its source's true name; ingest a revision with the code name alone".into());
            }
            None if !approves && note.as_deref().is_none_or(|it| it.trim().is_empty()) => {
                return Err(Declined::Invalid("a rejection needs a note that says why".into()));
            }
            None => {}
        }
        let decision = json!({
            "_id": report.decision_id(current), "dataset": report.text("dataset"), "dtype": "event",
            "schema_version": Contract::VERSION, "version": 1, "date_added": now, "date_updated": now,
            "sources": [], "evidence": [], "handling": handling(),
            "provenance": { "tool": REVIEW_TOOL, "created_by": self.grant.name },
            "data": pruned(json!({
                "event_kind": "review", "name": report.0["data"]["display_label"], "outcome": outcome, "start_at": now,
                "case_id": report.0["data"]["canonical_key"], "description": note, "attributes": { "record": id, "revision": current },
            })),
        });
        self.store(&decision).await?;
        let (action, details) =
            (format!("review.{outcome}"), json!({ "id": id, "revision": current }));
        self.gateway
            .audit()
            .record(&self.grant.name, &action, details)
            .map_err(crate::inquiry::unknown)?;
        Ok(decision_row(&decision))
    }
}
