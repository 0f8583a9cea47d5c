//! `scope`, `reload`, `runs` and `finding`.

use super::inquire::ask;
use crate::Status;
use crate::arguments::{FindingCommand, NewFinding};
use crate::output::{Printable, complain, counted, json_line, stdout};
use crate::site::Site;
use anyhow::{Context, anyhow, bail};
use serde_json::json;
use starplane_bridges::scans::{self, RunRecord};
use starplane_domains::bbp::{Fault, Programs, Tool};
use starplane_domains::inquiry::{FindingEntry, Inquiry};
use starplane_pipeline::transport::ProgramPlan;
use starplane_pipeline::{Chore, Overrides};
use std::io::{Read, Write};
use std::path::PathBuf;

const EVIDENCE_BYTES_MAX: u64 = 1 << 20;

/// The programs that the configuration now has. Their doubts are warned of.
pub fn programs(plans: &[ProgramPlan]) -> anyhow::Result<Programs> {
    let programs = scans::programs(plans).map_err(|problem| anyhow!(problem))?;
    for program in programs.0.iter().filter(|it| !it.doubts.is_empty()) {
        let (name, count) = (&program.plan.name, program.doubts.len());
        complain(
            "warning",
            format_args!(
                "the scope of `{name}` has entries that are not certain ({count}); `starplane scope` lists them"
            ),
        );
    }
    Ok(programs)
}

pub fn configured(site: &Site) -> anyhow::Result<Vec<ProgramPlan>> {
    Ok(site.plan(Overrides { is_batch: true, ..Overrides::default() })?.programs)
}

pub fn scope(
    site: &Site,
    name: Option<&str>,
    (tool, targets): (&str, &[String]),
    json: bool,
) -> anyhow::Result<Status> {
    let mut plans = configured(site)?;
    plans.retain(|it| name.is_none_or(|name| it.name == name));
    if plans.is_empty() {
        bail!(
            "the configuration has no such program; add it under `[programs]`, or check --config"
        );
    }
    let (programs, mut out, mut status) =
        (scans::programs(&plans).map_err(|it| anyhow!(it))?, stdout(), Status::Done);
    let tool = Tool::named(tool).context("that is not a tool")?;
    for program in &programs.0 {
        let ([scope, exclude], name) = (program.entries(), &program.plan.name);
        for target in targets {
            let refusal = tool
                .target(target)
                .and_then(|it| program.clear(tool, &it))
                .err()
                .as_ref()
                .map(Fault::reason);
            status = status.max(if refusal.is_some() { Status::Refused } else { Status::Done });
            match json {
                true => json_line(
                    &mut out,
                    &json!({ "target": target, "allowed": refusal.is_none(), "reason": refusal }),
                )?,
                false => writeln!(
                    out,
                    "{}",
                    Printable(&refusal.unwrap_or(format!("{target} is in scope")))
                )?,
            }
        }
        if targets.is_empty() && json {
            let all = json!({ "program": name, "datasets": program.plan.datasets, "scope": scope, "exclude": exclude, "uncertain": program.doubts });
            json_line(&mut out, &all)?;
        } else if targets.is_empty() {
            writeln!(
                out,
                "{name}, in the datasets {}",
                Printable(&program.plan.datasets.join(", "))
            )?;
            let doubts =
                program.doubts.iter().map(|it| format!("{:?} {}", it.entry, it.effect)).collect();
            for (heading, lines) in
                [("in scope", scope), ("excluded", exclude), ("uncertain", doubts)]
            {
                lines
                    .iter()
                    .try_for_each(|line| writeln!(out, "  {heading:<10}{}", Printable(line)))?;
            }
        }
    }
    out.flush()?;
    Ok(status)
}

pub fn reload(site: &Site) -> anyhow::Result<Status> {
    let (node, plans) = (site.running_node()?, configured(site)?);
    let count = programs(&plans)?.0.len();
    crate::report::Report::new(false, None).follow(node.chore(&Chore::ReloadPrograms(plans))?)?;
    let mut out = stdout();
    writeln!(out, "The node now has {}", counted(count as u64, "program"))?;
    out.flush()?;
    Ok(Status::Done)
}

pub fn runs(site: &Site, json: bool) -> anyhow::Result<Status> {
    site.snapshot()?;
    let mut out = stdout();
    for run in scans::runs(&site.directory).map_err(|it| anyhow!(it))? {
        let RunRecord { program, tool, target, state, started_at, results, problem, .. } = &run;
        let outcome =
            problem.clone().unwrap_or_else(|| counted(*results as u64, "result").to_string());
        match json {
            true => json_line(&mut out, &run)?,
            false => writeln!(
                out,
                "{started_at:.19}Z {program} {tool} {}",
                Printable(&format!("{target} {state}: {outcome}"))
            )?,
        }
    }
    out.flush()?;
    Ok(Status::Done)
}

fn evidence(path: &PathBuf) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path)
        .and_then(|it| it.take(EVIDENCE_BYTES_MAX + 1).read_to_end(&mut bytes));
    let length = read.with_context(|| format!("cannot read {}", path.display()))?;
    let text = String::from_utf8(bytes).ok().filter(|_| length as u64 <= EVIDENCE_BYTES_MAX);
    text.with_context(|| {
        format!("{} is not UTF-8 text of up to 1 MiB; give the part that matters", path.display())
    })
}

pub fn finding(site: &Site, command: &FindingCommand, json: bool) -> anyhow::Result<Status> {
    let inquiry = match command.clone() {
        FindingCommand::Add(new) => {
            let NewFinding {
                program,
                title,
                asset,
                weakness,
                severity,
                parameter,
                description,
                steps,
                impact,
                evidence: files,
                documents,
            } = *new;
            let [parameter, description, impact] =
                [parameter, description, impact].map(Option::unwrap_or_default);
            let evidence = files.iter().map(evidence).collect::<anyhow::Result<_>>()?;
            let entry = FindingEntry {
                title,
                asset,
                weakness,
                severity,
                parameter,
                description,
                steps,
                impact,
                evidence,
                documents,
            };
            Inquiry::AddFinding { program, entry: entry.into() }
        }
        FindingCommand::List { program } => Inquiry::ListFindings { program },
        FindingCommand::Move { id, state, note } => Inquiry::MoveFinding { id, state, note },
        FindingCommand::Report { id } => Inquiry::ReportFinding { id },
    };
    ask(
        site,
        inquiry,
        json,
        &["id", "state", "severity", "weakness", "asset", "title", "duplicate_of"],
    )
}
