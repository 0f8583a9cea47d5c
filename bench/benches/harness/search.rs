//! The search index on ten million documents: its building against bare tantivy, and questions through HTTP.

use crate::Arguments;
use crate::node::Node;
use anyhow::{Context, ensure};
use serde_json::Value;
use starplane_services::search::Fields;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

/// With what derives from them, these are ten million documents.
const POSTS: usize = 7_250_000;
const QUESTIONS: usize = 2000;
/// As starplane has it by default.
const MEMORY_BYTES: usize = 256 << 20;

/// The least that a program could do to index the same fields. It returns how many documents it had.
fn bare(documents: &Path, folder: &Path) -> anyhow::Result<usize> {
    let (fields, mut count) = (Fields::default(), 0);
    let index = tantivy::Index::create_in_dir(folder, fields.schema.clone())?;
    Fields::prepare(&index);
    let mut writer = index.writer_with_num_threads(
        std::thread::available_parallelism()?.get().min(4),
        MEMORY_BYTES,
    )?;
    for line in BufReader::with_capacity(1 << 20, File::open(documents)?).split(b'\n') {
        let line = line?;
        count += 1;
        let name = (count as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15);
        writer.add_document(fields.entry(
            serde_json::from_slice(&line)?,
            [name, count as u64 * 700],
            false,
        ))?;
    }
    writer.commit()?;
    writer.wait_merging_threads()?;
    Ok(count)
}

/// Words as often as posts have them, and the ends of relations, from all through the store.
fn samples(documents: &Path, count: usize) -> anyhow::Result<[Vec<String>; 2]> {
    let (mut words, mut ends) = (Vec::new(), Vec::new());
    for line in BufReader::new(File::open(documents)?).split(b'\n').step_by(count / QUESTIONS / 8) {
        let data = &serde_json::from_slice::<Value>(&line?)?["data"];
        let text = data["content"].as_str().unwrap_or_default().split(' ');
        words.extend(
            text.filter(|it| !it.is_empty() && it.bytes().all(|it| it.is_ascii_lowercase()))
                .nth(words.len() % 3)
                .map(String::from),
        );
        ends.extend(data[["subject", "object"][ends.len() % 2]].as_str().map(String::from));
    }
    Ok([words, ends]
        .map(|all| all.iter().step_by((all.len() / QUESTIONS).max(1)).cloned().collect()))
}

fn time_questions(
    node: &Node,
    name: &str,
    paths: impl Iterator<Item = String>,
) -> anyhow::Result<()> {
    let (mut connection, mut times, mut most) = (node.connect()?, Vec::new(), 0);
    for path in paths {
        let (started, (status, body)) =
            (Instant::now(), connection.ask(&format!("GET {path}"), "")?);
        times.push(started.elapsed());
        let answer: Value = serde_json::from_slice(&body)?;
        let found =
            answer["total_rows"].as_u64().or(answer["edges"].as_array().map(|it| it.len() as u64));
        ensure!(
            status == 200 && found > Some(0) && answer["behind_bytes"] == 0,
            "{path}: {answer}"
        );
        most = most.max(found.unwrap_or(0));
    }
    times.sort();
    let [p50, p99] = [50, 99].map(|it| times[times.len() * it / 100]);
    println!("| {name} | {} | {most} | {p50:.1?} | **{p99:.1?}** |", times.len());
    Ok(())
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let posts =
        arguments.workload("many-posts", starplane_bench::posts(arguments.seed).take(POSTS))?;
    arguments.time(&arguments.starplane, "ingest", &posts)?;
    fs::remove_file(posts)?;
    let (own, scratch) = (
        |job| {
            let mut command = Command::new(&arguments.starplane);
            command.args(job).arg("--data").arg(arguments.store());
            command
        },
        tempfile::tempdir_in(&arguments.scratch)?,
    );
    let exported = scratch.path().join("documents");
    ensure!(
        own(&["export"][..]).stdout(File::create(&exported)?).status()?.success(),
        "export failed"
    );
    Command::new("sync").status()?;

    let started = Instant::now();
    let (count, theirs) = (bare(&exported, scratch.path())?, started.elapsed().as_secs_f64());
    let [words, ends] = samples(&exported, count)?;
    drop(scratch);
    let started = Instant::now();
    ensure!(
        own(&["index", "search"][..]).output().context("it cannot start")?.status.success(),
        "indexing failed"
    );
    let ours = started.elapsed().as_secs_f64();
    let [own_rate, bare_rate] = [ours, theirs].map(|it| count as f64 / it / 1e3);
    println!(
        "{count} documents: {own_rate:.0}k/s ({ours:.0} s), which is **{:.0}%** of bare tantivy's {bare_rate:.0}k/s ({theirs:.0} s)\n",
        100.0 * theirs / ours
    );

    let node = Node::resume(arguments, "")?;
    node.run(&["index"])?;
    println!("| Question | Asked | Most found | p50 | p99 |\n|---|---|---|---|---|");
    time_questions(
        &node,
        "A word, newest first",
        words.iter().map(|it| format!("/search?q={it}")),
    )?;
    time_questions(
        &node,
        "A word, by relevance",
        words.iter().map(|it| format!("/search?q={it}&sort=relevance")),
    )?;
    time_questions(
        &node,
        "Neighbours",
        ends.iter().map(|it| format!("/api/v1/graph/neighbours?id={it}")),
    )
}
