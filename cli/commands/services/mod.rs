//! The commands of the shared services.

mod arguments;
mod counter;
mod graph;

pub use arguments::Command;

use crate::Status;
use crate::output::{Printable, complain, json_line, stdout, table};
use crate::site::Site;
use anyhow::{Context, ensure};
use counter::Counter;
use indicatif::{HumanBytes, HumanCount};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;
use starplane_bridges::services::{Like, Prompt, Question};
use starplane_pipeline::Catalog;
use starplane_pipeline::transport::Service;
use starplane_services::attachments::Label;
use starplane_services::graph::Node;
use starplane_services::search::Quest;
use std::fs::File;
use std::io::{IsTerminal, Write};
use std::path::PathBuf;

const BRIEF_CHARACTERS: usize = 60;

#[derive(Deserialize)]
struct Found {
    total_rows: Option<u64>,
    bookmark: Option<String>,
    rows: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    score: Option<f32>,
    doc: Box<RawValue>,
}

pub fn run(command: &Command, catalog: &Catalog) -> anyhow::Result<Status> {
    let (Command::Search { waiting: arguments::Waiting { asking, .. }, .. }
    | Command::Graph { waiting: arguments::Waiting { asking, .. }, .. }
    | Command::Similar { waiting: arguments::Waiting { asking, .. }, .. }
    | Command::Attach { waiting: arguments::Waiting { asking, .. }, .. }
    | Command::Index { waiting: arguments::Waiting { asking, .. }, .. }
    | Command::Ask { asking, .. }
    | Command::Attachment { asking, .. }) = command;
    let (data, json) = (asking.data(), asking.json);
    let site = &Site::find(catalog, &data)?;
    match command {
        Command::Search { query, filter, since, until, sort, limit, bookmark, waiting } => {
            let quest = Quest {
                q: query.join(" "),
                dataset: filter.datasets.clone(),
                dtype: filter.dtypes.clone(),
                since: since.clone(),
                until: until.clone(),
                sort: serde_json::from_value(sort.as_str().into())?,
                limit: *limit,
                bookmark: bookmark.clone(),
            };
            print_found(ask(site, Question::Search(quest), waiting.wait_ms)?, json)
        }
        Command::Graph { command, waiting } => graph::run(site, command, waiting),
        Command::Similar { text, id, dataset, limit, waiting } => {
            let like = Like {
                id: id.clone(),
                text: text.clone(),
                dataset: dataset.clone(),
                limit: *limit,
            };
            print_found(ask(site, Question::Similar(like), waiting.wait_ms)?, json)
        }
        Command::Ask { question, ids, .. } => print_analysis(
            &ask(
                site,
                Question::Analyse(Prompt { question: question.clone(), ids: ids.clone() }),
                None,
            )?,
            json,
        ),
        Command::Attach { paths, to, dataset, note, restricted, waiting } => {
            let label = Label {
                name: None,
                dataset: dataset.clone(),
                to: to.clone(),
                note: note.clone(),
                restricted: *restricted,
            };
            to.as_ref().map(|_| site.snapshot()).transpose()?;
            Counter::open(site, &[Service::Ocr], |counter| {
                let attached = attach(counter, paths, &label, json)?;
                let lags: Vec<_> = counter.ask(
                    Question::CatchUp { services: vec![Service::Ocr], rebuilds: false },
                    waiting.wait_ms,
                )?;
                Ok(attached.max(warn_of_lags(&lags)))
            })
        }
        Command::Attachment { id, .. } => {
            ensure!(
                !std::io::stdout().is_terminal(),
                "a file could upset the terminal; add `> FILE`"
            );
            let path: PathBuf = ask(site, Question::Attachment(id.clone()), None)?;
            std::io::copy(&mut File::open(path)?, &mut std::io::stdout())?;
            Ok(Status::Done)
        }
        Command::Index { services, rebuild, waiting } => {
            let all =
                Service::ALL.into_iter().filter(|it| services.is_empty() || services.contains(it));
            let lags: Vec<Value> = ask(
                site,
                Question::CatchUp { services: all.collect(), rebuilds: *rebuild },
                waiting.wait_ms,
            )?;
            if let Some(off) =
                services.iter().find(|it| lags.iter().all(|lag| lag["service"] != it.name()))
            {
                anyhow::bail!("`{}` is off; turn it on in the configuration", off.name());
            }
            let mut out = stdout();
            for lag in &lags {
                match lag["service"].as_str() {
                    Some(name) if !json && lag["behind_bytes"] == 0 => {
                        writeln!(out, "{name} is up to date")?
                    }
                    _ if json => json_line(&mut out, lag)?,
                    _ => {}
                }
            }
            out.flush()?;
            Ok(warn_of_lags(&lags))
        }
    }
}

/// Asks one question, and warns if the answer may lack what is newest.
fn ask<T: DeserializeOwned>(
    site: &Site,
    question: Question,
    wait_ms: Option<u32>,
) -> anyhow::Result<T> {
    #[derive(Deserialize)]
    struct Lag {
        behind_bytes: u64,
    }
    site.snapshot()?;
    let answer: Box<RawValue> =
        Counter::open(site, question.needs(), |counter| counter.ask(question.clone(), wait_ms))?;
    if let Ok(Lag { behind_bytes: behind @ 1.. }) = serde_json::from_str(answer.get()) {
        complain(
            "warning",
            format_args!(
                "this lacks the last {} of the log; `starplane index` catches up, or says why it cannot",
                HumanBytes(behind)
            ),
        );
    }
    Ok(serde_json::from_str(answer.get())?)
}

fn warn_of_lags(lags: &[Value]) -> Status {
    let mut status = Status::Done;
    for lag in lags {
        if let (Some(name), Some(behind @ 1..)) =
            (lag["service"].as_str(), lag["behind_bytes"].as_u64())
        {
            let why = lag["problem"].as_str().unwrap_or("it needs more time");
            complain("warning", format_args!("{name} is {} behind: {why}", HumanBytes(behind)));
            status = Status::Refused;
        }
    }
    status
}

/// The start of a text, on one line.
fn brief(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    line.char_indices()
        .nth(BRIEF_CHARACTERS)
        .map_or_else(|| line.clone(), |(end, _)| format!("{}…", &line[..end]))
}

fn print_found(Found { total_rows, bookmark, rows }: Found, json: bool) -> anyhow::Result<Status> {
    let (mut out, mut lines) = (stdout(), Vec::new());
    for Row { score, doc } in &rows {
        if json {
            writeln!(out, "{doc}")?;
            continue;
        }
        let document: Value = serde_json::from_str(doc.get()).unwrap_or_default();
        let first = score.map_or_else(
            || document["date_updated"].as_str().unwrap_or_default().into(),
            |it| format!("{it:.3}"),
        );
        let Node { id, dtype, dataset, label } = Node::of(&document);
        lines.push(vec![
            first,
            dataset.unwrap_or_default(),
            dtype.unwrap_or_default(),
            id,
            brief(&label.unwrap_or_default()),
        ]);
    }
    if !lines.is_empty() {
        table(
            &mut out,
            &[
                if total_rows.is_some() { "UPDATED" } else { "COSINE" },
                "DATASET",
                "DTYPE",
                "ID",
                "LABEL",
            ],
            &lines,
        )?;
    }
    out.flush()?;
    match total_rows.zip(bookmark) {
        Some((total, next)) => complain(
            "note",
            format_args!("{} match; for the next page, add --bookmark {next}", HumanCount(total)),
        ),
        None if rows.is_empty() => complain("note", "nothing was found"),
        None => {}
    }
    Ok(Status::Done)
}

fn print_analysis(analysis: &Value, json: bool) -> anyhow::Result<Status> {
    let (mut out, data) = (stdout(), &analysis["data"]);
    match data["conclusions"][0].as_str().filter(|_| !json) {
        Some(text) => text.lines().try_for_each(|line| writeln!(out, "{}", Printable(line)))?,
        None => json_line(&mut out, analysis)?,
    }
    out.flush()?;
    complain("note", format_args!("this is a model's answer, stored as {}", analysis["_id"]));
    if data["status"] != "complete" {
        complain(
            "warning",
            "it was cut short; raise `language_model.reply_tokens_max`, and word the question anew",
        );
    }
    Ok(Status::Done)
}

fn attach(
    counter: &Counter,
    paths: &[PathBuf],
    label: &Label,
    json: bool,
) -> anyhow::Result<Status> {
    let (mut out, mut status) = (stdout(), Status::Done);
    for path in paths {
        let name = path.file_name().map(|it| it.to_string_lossy().into());
        let attaching = || {
            ensure!(!path.is_dir(), "it is a folder; name its files");
            counter.attach(&Label { name, ..label.clone() }, File::open(path)?)
        };
        match attaching().with_context(|| format!("cannot attach {}", path.display())) {
            Ok(document) if json => json_line(&mut out, &document)?,
            Ok(document) => {
                let [id, sort] = [&document["_id"], &document["data"]["media_type"]]
                    .map(|it| it.as_str().unwrap_or_default());
                writeln!(out, "{id}  {sort}  {}", Printable(&path.to_string_lossy()))?
            }
            Err(error) => {
                complain("error", format_args!("{error:#}"));
                status = Status::Refused;
            }
        }
    }
    out.flush()?;
    Ok(status)
}
