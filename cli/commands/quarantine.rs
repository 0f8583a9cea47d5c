//! `quarantine list`, `replay` and `discard`.

use super::ingest::start_engine;
use crate::Status;
use crate::arguments::{Data, EngineOptions, QuarantineCommand};
use crate::output::{complain, counted, json_line, stdout};
use crate::report::{RefusalLine, Report};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Serialize;
use starplane_codec::{Category, Chunk, Form, Part, Span};
use starplane_pipeline::{Answers, Engine, Source};
use starplane_runtime::Stopped;
use starplane_store::{Content, Error, Intent, Quarantined, Record};
use std::io::Write;

/// How much of quarantine is handled at a time.
const GROUP_RECORDS_MAX: usize = 4096;
const GROUP_BYTES: usize = 4 << 20;

type Held = (Record, Quarantined);

pub fn quarantine(command: &QuarantineCommand) -> anyhow::Result<Status> {
    match command {
        QuarantineCommand::List { data, json } => list(data, *json),
        QuarantineCommand::Replay { engine, json } => replay(engine, *json),
        QuarantineCommand::Discard { engine, error } => discard(engine, error.as_deref()),
    }
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    refusal: RefusalLine<'a>,
    time: String,
    length: u64,
    /// Only for a record that was too large, of which `record` is then the start.
    #[serde(skip_serializing_if = "Option::is_none")]
    sha256: Option<String>,
    #[serde(flatten)]
    bytes: LineBytes<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
enum LineBytes<'a> {
    Record(&'a str),
    RecordBase64(String),
}

fn list(data: &Data, json: bool) -> anyhow::Result<Status> {
    let mut out = stdout();
    for held in data.snapshot()?.quarantined()? {
        let Quarantined { file, line, unix_ms, error, path, message, content } = &held?.1;
        let refusal = RefusalLine { file, line: *line, error, path, message };
        let time = format!("{:.0}", jiff::Timestamp::from_millisecond(*unix_ms)?);
        if !json {
            writeln!(out, "{time} {refusal}")?;
            continue;
        }
        let (bytes, length, sha256) = match content {
            Content::Whole(bytes) => (bytes, bytes.len() as u64, None),
            Content::Excerpt(it) => {
                (&it.prefix, it.length, Some(faster_hex::hex_string(&it.sha256)))
            }
        };
        let binary = |_| LineBytes::RecordBase64(BASE64_STANDARD.encode(bytes));
        let bytes = str::from_utf8(bytes).map_or_else(binary, LineBytes::Record);
        json_line(&mut out, &Line { refusal, time, length, sha256, bytes })?;
    }
    out.flush()?;
    Ok(Status::Done)
}

/// Starts an engine on a store that exists, and gives `handle` all of its quarantine, in groups.
fn with_groups(
    options: &EngineOptions,
    mut handle: impl FnMut(&Engine, Vec<Held>) -> Result<(), Stopped>,
) -> anyhow::Result<starplane_pipeline::Derivation> {
    options.data.snapshot()?;
    let engine = start_engine(options)?;
    let mut held = options.data.snapshot()?.quarantined()?;
    while let Some(group) = next_group(&mut held)?
        && handle(&engine, group).is_ok()
    {}
    Ok(engine.stop()?)
}

fn next_group(
    held: &mut impl Iterator<Item = Result<Held, Error>>,
) -> Result<Option<Vec<Held>>, Error> {
    let (mut group, mut bytes) = (Vec::new(), 0);
    while group.len() < GROUP_RECORDS_MAX
        && bytes < GROUP_BYTES
        && let Some(next) = held.next().transpose()?
    {
        bytes += next.0.body.len();
        group.push(next);
    }
    Ok(Some(group).filter(|group| !group.is_empty()))
}

fn discard(options: &EngineOptions, error: Option<&str>) -> anyhow::Result<Status> {
    let mut count = 0;
    with_groups(options, |engine, group| {
        let chosen = group.iter().filter(|(_, note)| error.is_none_or(|error| error == note.error));
        count += engine.apply(|batch| chosen.for_each(|(record, _)| batch.release(record)))?.len();
        Ok(())
    })?;
    let mut out = stdout();
    writeln!(out, "Discarded {}", counted(count as u64, "record"))?;
    out.flush()?;
    Ok(Status::Done)
}

fn replay(options: &EngineOptions, json: bool) -> anyhow::Result<Status> {
    let (mut report, mut stream, mut excerpts) = (Report::new(json, None), None, 0);
    let derivation = with_groups(options, |engine, mut group| {
        excerpts +=
            group.extract_if(.., |held| matches!(held.1.content, Content::Excerpt(_))).count();
        let (source, answers) = stream.get_or_insert_with(|| engine.source(Intent::Ingest));
        replay_group(engine, source, answers, &group, &mut report)
    })?;
    let status = report.finish_ingest(derivation)?;
    if excerpts > 0 {
        let count = counted(excerpts as u64, "record");
        let advice = "ingest their files again with a higher --max-document-size";
        complain("warning", format_args!("{count} had been too large to keep whole; {advice}"));
        return Ok(Status::Refused);
    }
    Ok(status)
}

fn replay_group(
    engine: &Engine,
    source: &Source,
    answers: &Answers,
    group: &[Held],
    report: &mut Report,
) -> Result<(), Stopped> {
    if group.is_empty() {
        return Ok(());
    }
    engine.wait(source.send(chunk_of(group)))?;
    let (mut stays, mut answered) = (vec![false; group.len()], 0);
    while answered < group.len() {
        let answer = engine.wait(answers.next())?.ok_or(Stopped)?;
        for refused in &answer.refused {
            // A record that has only now become a conflict has just been kept afresh, as one.
            let was_conflict =
                group[answered + refused.position].1.error == Category::Conflict.name();
            let kept_afresh = refused.refusal.category == Category::Conflict
                && !was_conflict
                && answer.unkept == 0;
            stays[answered + refused.position] = !kept_afresh;
        }
        answered += answer.counts.read() as usize;
        report.take(&answer);
    }
    let passed = group.iter().zip(stays).filter(|(_, stays)| !stays);
    engine.apply(|batch| passed.for_each(|((record, _), _)| batch.release(record))).map(drop)
}

/// The records as they were first sent, each with its own file and line.
fn chunk_of(group: &[Held]) -> Chunk {
    let (mut bytes, mut chunk) = (Vec::new(), Chunk::default());
    for (_, Quarantined { file, line, content, .. }) in group {
        let Content::Whole(record) = content else { unreachable!("excerpts were taken out") };
        let span = Span::new(bytes.len(), bytes.len() + record.len());
        bytes.extend_from_slice(record);
        chunk.parts.push(Part {
            file: chunk.files.len() as u32,
            line: *line,
            span,
            form: Form::Record { sound: false },
        });
        chunk.files.push(file.as_str().into());
    }
    Chunk { bytes: bytes.into(), ..chunk }
}
