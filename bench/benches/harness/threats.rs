//! What a watchlist costs the main job, and the sensors' formats against that job.

use crate::node::Node;
use crate::{Arguments, median};
use anyhow::{Context, ensure};
use starplane_bench::{eve, indicators, zeek_json, zeek_tsv};
use std::path::Path;
use std::process::Command;

const RECORDS: usize = 1_000_000;

pub fn sensors(arguments: &Arguments) -> anyhow::Result<()> {
    let seed = arguments.seed;
    let jobs = [
        ("Posts", "ingest", arguments.posts()?),
        ("EVE", "ingest --format suricata", arguments.workload("eve", eve(seed).take(RECORDS))?),
        (
            "Zeek, JSON",
            "ingest --format zeek",
            arguments.workload("zeek-json", zeek_json(seed).take(RECORDS))?,
        ),
        (
            "Zeek, TSV",
            "ingest --format zeek",
            arguments.workload("zeek-tsv", zeek_tsv(seed).take(RECORDS + 4))?,
        ),
    ];
    let mut times = jobs.each_ref().map(|_| Vec::new());
    for _ in 0..arguments.rounds {
        for ((_, job, input), times) in jobs.iter().zip(&mut times) {
            times.push(arguments.time(&arguments.starplane, job, input)?.seconds);
        }
    }
    println!(
        "| Input | Record | Records a second | Bytes a second | Of posts' |\n|---|---|---|---|---|"
    );
    let mut posts = None;
    for ((name, _, input), seconds) in jobs.iter().zip(times.map(median)) {
        let bytes = input.metadata()?.len() as f64;
        let (size, records, rate) =
            (bytes / RECORDS as f64, RECORDS as f64 / seconds / 1e3, bytes / seconds / 1e6);
        let share = 100.0 * rate / *posts.get_or_insert(rate);
        println!("| {name} | {size:.0} B | {records:.0}k | {rate:.0} MB | **{share:.0}%** |");
    }
    arguments.fresh_store().map(drop)
}

/// Each store is a copy of one that has been given its indicators.
pub fn watchlist(arguments: &Arguments) -> anyhow::Result<()> {
    let (posts, seed) = (arguments.posts()?, arguments.seed);
    let list = arguments.workload("indicators", indicators(seed).take(RECORDS))?;
    let keywords = arguments
        .workload("keywords", (0..100).map(|it| format!("keyword,operation quartz{it}")))?;
    let saved = tempfile::tempdir_in(&arguments.scratch)?;
    let stores = ["indicators", "keywords"].map(|it| saved.path().join(it));
    let loaded = arguments.time(&arguments.starplane, "ingest --format indicators", &list)?;
    ensure!(loaded.summary["derived"] == RECORDS, "not all were loaded: {}", loaded.summary);
    copy(&arguments.store(), &stores[0])?;
    arguments.time_again("ingest --format indicators", &keywords)?;
    copy(&arguments.store(), &stores[1])?;

    let mut times = [(); 3].map(|()| [Vec::new(), Vec::new()]);
    for _ in 0..arguments.rounds {
        for (store, times) in [None, Some(&stores[0]), Some(&stores[1])].into_iter().zip(&mut times)
        {
            for (has_node, times) in [false, true].into_iter().zip(times) {
                let fresh = arguments.fresh_store()?;
                store.map_or(Ok(()), |store| copy(store, &fresh))?;
                let node = has_node.then(|| Node::resume(arguments, "")).transpose()?;
                let run = arguments.time_again("ingest", &posts)?;
                ensure!(run.summary["read"] == RECORDS, "not all were read: {}", run.summary);
                times.push(run.seconds);
                drop(node);
            }
        }
    }
    println!(
        "| The store has | `ingest` alone | Slower by | `ingest` through a node | Slower by |\n|---|---|---|---|---|"
    );
    let times = times.map(|it| it.map(median));
    for (name, own) in
        ["Nothing", "1,000,000 indicators", "Those, and 100 keywords"].iter().zip(times)
    {
        let cells = [0, 1].map(|way| {
            let (rate, cost) =
                (RECORDS as f64 / own[way] / 1e3, 100.0 * (own[way] / times[0][way] - 1.0));
            format!("{rate:.0}k/s ({:.2} s) | **{cost:.0}%**", own[way])
        });
        println!("| {name} | {} |", cells.join(" | "));
    }
    println!("\nLoading the indicators: {:.1} s", loaded.seconds);
    arguments.fresh_store().map(drop)
}

fn copy(from: &Path, to: &Path) -> anyhow::Result<()> {
    let copied = Command::new("cp").arg("-a").args([from, to]).status()?.success();
    copied.then_some(()).context("cannot copy a store")?;
    Ok(Command::new("sync").status().map(drop)?)
}
