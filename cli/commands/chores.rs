//! `import`, `replay`, `quarantine replay` and `quarantine discard`: in the node that has the directory, or
//! else in an engine of their own.

use crate::Status;
use crate::arguments::EngineOptions;
use crate::output::{complain, counted, json_line, stdout};
use crate::report::{Report, warn_of};
use crate::site::Site;
use starplane_bridges::couchdb;
use starplane_pipeline::{Chore, Derivation, Tally};
use std::io::Write;

fn carry_out(
    site: &Site,
    options: &EngineOptions,
    chore: &Chore,
    report: &mut Report,
) -> anyhow::Result<Tally> {
    if let Some(node) = site.node_for(options)? {
        return report.follow(node.chore(chore)?);
    }
    site.snapshot()?;
    let engine = site.start(site.plan(options.overrides())?)?;
    let take = |answer| {
        report.take(&answer);
        std::future::ready(())
    };
    let tally = engine.wait(engine.gateway().do_chore(chore, take));
    engine.finish()?;
    Ok(tally?)
}

pub fn import(
    site: &Site,
    options: &EngineOptions,
    url: Option<&str>,
    json: bool,
) -> anyhow::Result<Status> {
    let mut report = Report::new(json, None);
    let tally = match site.node_for(options)? {
        Some(node) => report.follow(node.import(url)?)?,
        None => {
            let engine = site.start(site.plan(options.overrides())?)?;
            let tally = couchdb::import_here(engine.gateway(), url, |answer| report.take(&answer));
            engine.finish()?;
            tally?
        }
    };
    Ok(report.finish_ingest(tally.derivation)?)
}

pub fn replay(
    site: &Site,
    options: &EngineOptions,
    name: &str,
    json: bool,
) -> anyhow::Result<Status> {
    let chore = Chore::Replay(name.into());
    let Tally { derivation, .. } = carry_out(site, options, &chore, &mut Report::new(json, None))?;
    let (Derivation { derived, messages, failed, .. }, mut out) = (derivation, stdout());
    match json {
        true => json_line(&mut out, &derivation)?,
        false if name == "watchlist" => {
            let (hits, alerts) = (counted(messages, "new hit"), counted(derived, "new alert"));
            writeln!(out, "The hunt found {hits}, and raised {alerts}")?
        }
        false => writeln!(
            out,
            "Replayed {name}: {}, {}",
            counted(derived, "new document"),
            counted(messages, "new message")
        )?,
    }
    out.flush()?;
    warn_of(derivation);
    Ok(if failed > 0 { Status::Refused } else { Status::Done })
}

pub fn discard(
    site: &Site,
    options: &EngineOptions,
    error: Option<String>,
) -> anyhow::Result<Status> {
    let chore = Chore::DiscardQuarantine(error);
    let Tally { released, .. } = carry_out(site, options, &chore, &mut Report::new(false, None))?;
    let mut out = stdout();
    writeln!(out, "Discarded {}", counted(released, "record"))?;
    out.flush()?;
    Ok(Status::Done)
}

pub fn retry(site: &Site, options: &EngineOptions, json: bool) -> anyhow::Result<Status> {
    let mut report = Report::new(json, None);
    let tally = carry_out(site, options, &Chore::RetryQuarantine, &mut report)?;
    let mut status = report.finish_ingest(tally.derivation)?;
    for (count, problem) in [
        (
            tally.cut_short,
            "had been too large to keep whole; ingest their files again with a higher --max-document-size",
        ),
        (
            tally.passed_over,
            "must be sent again, failed in a workflow or transform, or need a running node's tools; see `starplane quarantine list`",
        ),
    ] {
        if count > 0 {
            complain("warning", format_args!("{} {problem}", counted(count, "record")));
            status = Status::Refused;
        }
    }
    Ok(status)
}
