//! `audit`, and what the commands that read the store by themselves put in that log.

use crate::Status;
use crate::output::{Printable, complain, stdout};
use crate::site::Site;
use serde_json::json;
use starplane_pipeline::{Audit, Overrides, Plan};
use starplane_store::Record;
use std::collections::BTreeSet;
use std::io::Write;

pub fn print(site: &Site) -> anyhow::Result<Status> {
    site.snapshot()?;
    let (mut out, mut status) = (stdout(), Status::Done);
    for (number, line) in (1..).zip(Audit::at(&site.directory).lines()?) {
        let (line, is_sound) = line?;
        if is_sound {
            writeln!(out, "{line}")?;
            continue;
        }
        writeln!(out, "{}", Printable(&line))?;
        complain(
            "error",
            format_args!(
                "line {number} of the audit log was changed or cut short, or a line before it was removed"
            ),
        );
        status = Status::Refused;
    }
    out.flush()?;
    Ok(status)
}

/// Tells the audit log of restricted documents before a command prints them.
pub struct Witness {
    audit: Audit,
    command: &'static str,
    /// Without its configuration, a directory's documents are restricted only as they were stored.
    plan: Option<Plan>,
    datasets: BTreeSet<String>,
}

impl Witness {
    pub fn of(site: &Site, command: &'static str) -> Self {
        let plan = site.plan(Overrides { is_batch: true, ..Overrides::default() }).ok();
        Self { audit: Audit::at(&site.directory), command, plan, datasets: BTreeSet::new() }
    }

    fn is_restricted(&self, record: &Record) -> bool {
        record.label.restricted
            || self
                .plan
                .as_ref()
                .is_some_and(|it| it.is_restricted(false, &record.dataset(), &record.dtype()))
    }

    /// A copy that cannot be written to can still be read, as its files could.
    fn tell(&self, details: serde_json::Value) {
        self.audit
            .reading(&Audit::owner(), details)
            .unwrap_or_else(|error| complain("warning", error));
    }

    /// Notes one document.
    pub fn names(&mut self, record: &Record) {
        self.is_restricted(record)
            .then(|| self.tell(json!({ "command": self.command, "ids": [record.id()] })));
    }

    /// Notes one of many. Each dataset is told of once.
    pub fn sees(&mut self, record: &Record) {
        if self.is_restricted(record) && self.datasets.insert(record.dataset().into()) {
            self.tell(json!({ "command": self.command, "dataset": record.dataset() }));
        }
    }
}
