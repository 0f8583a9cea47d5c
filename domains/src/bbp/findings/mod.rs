//! Findings: what a tester has found in a program, and how far its submission has come.
//!
//! Each is a restricted `claim`. The workflow `findings` lists a program's, in the order entered, so
//! the first of each group is the original, and the rest are its duplicates.

mod entry;
mod report;

pub use entry::{FindingEntry, STATES};

use crate::inquiry::{Asker, Declined};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use starplane_codec::{Contract, quote};
use starplane_pipeline::workflow::{Body, Effects, Event, Rejection, Workflow};

const TOOL: &str = "starplane.findings.v1";
const SUBDOMAIN: &str = "bbp/findings";
const PREFIX: &str = "finding:";
const FINDINGS_MAX: usize = 20_000;

pub(crate) struct Findings;

/// The numbers of each finding and of its group.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Register(Vec<[u64; 2]>);

impl Workflow for Findings {
    type State = Register;

    const VERSION: u32 = 1;
    const ACCEPTS: &[&str] = &["claim"];

    fn handle(
        &self,
        register: &mut Register,
        event: &Event,
        _: &mut Effects,
    ) -> Result<(), Rejection> {
        let (Body::Document(finding) | Body::Deletion(finding)) = &event.body else {
            return Ok(());
        };
        let number = |text: &str| u64::from_str_radix(text.trim_start_matches(PREFIX), 16);
        let own = [
            number(&finding.id())?,
            number(&finding.find_text("data.canonical_key").unwrap_or_default())?,
        ];
        match (&event.body, register.0.iter().position(|it| it[0] == own[0])) {
            (Body::Deletion(_), _) => register.0.retain(|it| it[0] != own[0]),
            (_, Some(at)) => register.0[at] = own,
            (_, None) if register.0.len() < FINDINGS_MAX => register.0.push(own),
            _ => return Err("a program may have 20000 findings".into()),
        }
        Ok(())
    }

    fn weight(register: &Register) -> usize {
        2 * size_of_val(&register.0[..])
    }
}

fn id_of(number: u64) -> String {
    format!("{PREFIX}{number:016x}")
}

impl Register {
    /// The IDs of all in the group of the finding with this one.
    fn group_of(&self, id: &str) -> Vec<String> {
        let number = u64::from_str_radix(id.trim_start_matches(PREFIX), 16).ok();
        let group = self.0.iter().find(|it| Some(it[0]) == number).map(|it| it[1]);
        self.0.iter().filter(|it| Some(it[1]) == group).map(|it| id_of(it[0])).collect()
    }

    /// A finding, as it is listed.
    fn summary(&self, finding: &Value) -> Value {
        let (data, id) = (&finding["data"], finding["_id"].as_str().unwrap_or_default());
        let original = self.group_of(id).into_iter().next().filter(|first| first != id);
        json!({
            "id": id, "program": data["scope"], "title": data["claim"], "state": data["status"],
            "severity": data["attributes"]["severity"], "weakness": data["attributes"]["weakness"],
            "asset": data["attributes"]["asset"], "duplicate_of": original,
        })
    }
}

impl Asker<'_> {
    async fn register(&self, program: &str) -> Result<Register, Declined> {
        Ok(self.state(SUBDOMAIN, program).await?.unwrap_or_default())
    }

    /// The dataset that a program's findings are in.
    fn dataset_of(&self, program: &str) -> Result<String, Declined> {
        let own = self
            .gateway
            .programs()
            .into_iter()
            .find(|it| it.name == program)
            .map(|mut it| it.datasets.remove(0));
        own.filter(|it| self.grant.covers(it)).ok_or_else(|| {
            Declined::NotFound(format!(
                "there is no program {}; add it under `[programs]`",
                quote(program)
            ))
        })
    }

    async fn finding(&self, id: &str) -> Result<(Value, Register), Declined> {
        let found = self.document(id).await?.filter(|it| it["provenance"]["tool"] == TOOL);
        let finding = found
            .ok_or_else(|| Declined::NotFound(format!("there is no finding {}", quote(id))))?;
        let register = self.register(finding["data"]["scope"].as_str().unwrap_or_default()).await?;
        Ok((finding, register))
    }

    /// Entering the same again changes nothing.
    pub(crate) async fn add_finding(
        &self,
        program: &str,
        entry: FindingEntry,
    ) -> Result<Value, Declined> {
        let (dataset, entry, now) =
            (self.dataset_of(program)?, entry.normalized().map_err(Declined::Invalid)?, self.now());
        let ([own, group], mut evidence) = (entry.numbers(program), Vec::new());
        for id in &entry.documents {
            let absent = || {
                Declined::Invalid(format!("the evidence {} is not a stored document", quote(id)))
            };
            self.document(id).await?.ok_or_else(absent)?;
            evidence.push(json!({ "kind": "document", "source_id": id }));
        }
        evidence.extend(entry.evidence.iter().map(|it| json!({ "kind": "text", "excerpt": it })));
        let FindingEntry {
            title,
            asset,
            weakness,
            severity,
            parameter,
            description,
            steps,
            impact,
            ..
        } = entry;
        let document = json!({
            "_id": id_of(own), "dataset": dataset, "dtype": "claim", "schema_version": Contract::VERSION,
            "version": 1, "date_added": now, "date_updated": now, "sources": [], "evidence": evidence,
            "handling": { "sensitive": true }, "provenance": { "tool": TOOL, "created_by": self.grant.name },
            "data": {
                "claim": title, "claim_type": "vulnerability", "scope": program, "description": description,
                "canonical_key": format!("{group:016x}"), "status": STATES[0].0,
                "status_history": [{ "status": STATES[0].0, "changed_at": now, "changed_by": self.grant.name }],
                "attributes": { "asset": asset, "weakness": weakness, "severity": severity, "parameter": parameter, "steps": steps, "impact": impact },
            },
        });
        if self.document(&id_of(own)).await?.is_none() {
            self.store(&document).await?;
        }
        let (finding, register) = self.finding(&id_of(own)).await?;
        Ok(register.summary(&finding))
    }

    pub(crate) async fn list_findings(&self, program: &str) -> Result<Value, Declined> {
        let (_, register, mut all) =
            (self.dataset_of(program)?, self.register(program).await?, Vec::new());
        for [number, _] in &register.0 {
            all.extend(self.document(&id_of(*number)).await?.map(|it| register.summary(&it)));
        }
        Ok(all.into())
    }

    pub(crate) async fn move_finding(
        &self,
        id: &str,
        state: &str,
        note: Option<String>,
    ) -> Result<Value, Declined> {
        let ((mut finding, register), state, now) =
            (self.finding(id).await?, state.trim().to_lowercase(), self.now());
        let (from, next) =
            STATES.iter().find(|it| finding["data"]["status"] == it.0).unwrap_or(&STATES[0]);
        if *from != state {
            if !next.contains(&&*state) {
                return Err(Declined::Conflict(format!(
                    "a finding that is `{from}` cannot become {}; choose from {}",
                    quote(&state),
                    next.join(", ")
                )));
            }
            let mut change =
                json!({ "status": state, "changed_at": now, "changed_by": self.grant.name });
            note.into_iter().for_each(|note| change["reason"] = note.into());
            finding["data"]["status_history"]
                .as_array_mut()
                .into_iter()
                .for_each(|all| all.push(change.take()));
            (finding["data"]["status"], finding["date_updated"]) = (state.into(), now.into());
            finding["version"] = (finding["version"].as_u64().unwrap_or(1) + 1).into();
            self.store(&finding).await?;
        }
        Ok(register.summary(&finding))
    }

    pub(crate) async fn report_finding(&self, id: &str) -> Result<Value, Declined> {
        let ((finding, register), mut documents) = (self.finding(id).await?, Vec::new());
        for cited in finding["evidence"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it["source_id"].as_str())
        {
            documents.push((cited, self.document(cited).await?));
        }
        Ok(report::markdown(&finding, &documents, &register.group_of(id)).to_string().into())
    }
}
