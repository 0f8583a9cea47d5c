//! Each format through `ingest`, as whole processes, and how time and memory grow.

use crate::{Arguments, median};
use anyhow::Context;
use starplane_bench::{air, jetstream_of, sea};
use std::path::Path;

const START: u64 = 1_773_480_600;

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    println!("| Input | Records | Documents | Time | Records a second |\n|---|---|---|---|---|");
    let frames = air(0x40_0000..0x40_012C).take(5_000_000).map(|it| it.avr());
    let avr = arguments.workload("avr", frames)?;
    arguments.feed("AVR, 300 aircraft", &format!("ingest --format avr --start {START}"), &avr)?;
    // Each station hears 100 vessels for half an hour, and shares half of them with the next.
    for stations in [10, 100] {
        let heard = |station: u64| {
            let (first, name) = (244_000_000 + 50 * station, format!("mast-{station}"));
            sea(first..first + 100)
                .take_while(|it| it.time < 1_800_000)
                .map(move |it| (it.time, it.tagged(&name, START)))
        };
        let mut lines: Vec<_> = (0..stations).flat_map(heard).collect();
        lines.sort_by_key(|it| it.0);
        let input =
            arguments.workload(&format!("ais-{stations}"), lines.into_iter().map(|it| it.1))?;
        arguments.feed(&format!("AIS, {stations} sensors"), "ingest --format ais", &input)?;
    }
    for accounts in [20_000, 200_000] {
        let events = jetstream_of(arguments.seed, accounts).take(10 * accounts as usize);
        let input = arguments.workload(&format!("jetstream-{accounts}"), events)?;
        arguments.feed(
            &format!("Jetstream, {accounts} accounts"),
            "ingest --format bluesky",
            &input,
        )?;
    }
    println!("\n| Telegram export | Documents | Peak memory |\n|---|---|---|");
    for messages in [500_000, 5_000_000] {
        let input = arguments.workload(
            &format!("telegram-{messages}"),
            starplane_bench::telegram(arguments.seed, messages),
        )?;
        let (megabytes, (stored, bytes)) =
            (input.metadata()?.len() / 1_000_000, arguments.peak_of("telegram", &input)?);
        println!("| {megabytes} MB | {stored} | {:.0} MiB |", bytes / f64::from(1 << 20));
    }
    arguments.fresh_store().map(drop)
}

impl Arguments {
    fn feed(&self, name: &str, job: &str, input: &Path) -> anyhow::Result<()> {
        let runs = (0..self.rounds).map(|_| self.time(&self.starplane, job, input));
        let runs = runs.collect::<anyhow::Result<Vec<_>>>()?;
        let count =
            |name: &str| runs[0].summary[name].as_f64().context("the summary lacks a count");
        let (read, seconds) = (count("read")?, median(runs.iter().map(|it| it.seconds).collect()));
        let documents =
            count("derived")? + if job.contains("bluesky") { count("accepted")? } else { 0.0 };
        println!(
            "| {name} | {read} | {documents} | {seconds:.2} s | {:.0}k |",
            read / seconds / 1000.0
        );
        Ok(())
    }
}
