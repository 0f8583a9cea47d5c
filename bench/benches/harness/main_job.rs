//! The main job against the peer and the disk: whole processes, taking turns, in one run.

use crate::{Arguments, median};
use anyhow::{Context, ensure};
use serde_json::Value;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

/// One finished process.
pub struct Run {
    pub seconds: f64,
    pub summary: Value,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (posts, research) = (arguments.posts()?, arguments.research()?);
    println!("| Job | starplane | Peer | Ratio | Target | Goal | Disk alone |");
    println!("|---|---|---|---|---|---|---|");
    arguments.compare("ingest", &posts, "6× | 10×")?;
    arguments.compare("ingest", &research, "2.5× | 4×")?;
    arguments.compare("validate", &posts, "1.5× | 2×")?;
    arguments.compare("validate", &research, "1× | 2×")?;
    arguments.jetstream(&posts)?;
    arguments.one_document()
}

impl Arguments {
    pub fn time(&self, program: &Path, job: &str, input: &Path) -> anyhow::Result<Run> {
        if job.starts_with("ingest") {
            self.fresh_store()?;
        }
        self.time_as_is(program, job, input)
    }

    /// Like [`Arguments::time`], for starplane on whatever the store has.
    pub fn time_again(&self, job: &str, input: &Path) -> anyhow::Result<Run> {
        self.time_as_is(&self.starplane, job, input)
    }

    fn time_as_is(&self, program: &Path, job: &str, input: &Path) -> anyhow::Result<Run> {
        let mut command = Command::new(program);
        command.args(job.split(' ')).arg("--json").arg(input).stderr(Stdio::inherit());
        if job.starts_with("ingest") {
            command.arg("--data").arg(self.store());
        }
        let (started, output) = (Instant::now(), command.output()?);
        let seconds = started.elapsed().as_secs_f64();
        ensure!(output.status.success(), "{} {job} failed", program.display());
        Ok(Run { seconds, summary: serde_json::from_slice(&output.stdout)? })
    }

    /// The limit: the time to copy the input with one sync, by the faster of direct and cached I/O.
    fn copy(&self, input: &Path) -> anyhow::Result<f64> {
        let mut fastest = f64::MAX;
        for flag in ["oflag=direct", "oflag=noatime"] {
            let store = self.fresh_store()?;
            fs::create_dir(&store)?;
            let files = [format!("if={}", input.display()), format!("of={}/copy", store.display())];
            let started = Instant::now();
            // Direct I/O from huge pages is up to twice as fast, and starplane's allocator uses
            // them.
            if Command::new("dd")
                .env("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
                .args(files)
                .args([flag, "bs=4M", "conv=fsync", "status=none"])
                .status()?
                .success()
            {
                fastest = fastest.min(started.elapsed().as_secs_f64());
            }
        }
        Ok(fastest)
    }

    fn compare(&self, job: &str, input: &Path, targets: &str) -> anyhow::Result<()> {
        let (mut ours, mut theirs, mut copies, mut read) =
            (Vec::new(), Vec::new(), Vec::new(), 0.0);
        for _ in 0..self.rounds {
            let (a, b) =
                (self.time(&self.starplane, job, input)?, self.time(&self.peer, job, input)?);
            for (name, count) in a.summary.as_object().context("the summary is an object")? {
                ensure!(
                    *count == b.summary[name],
                    "the counts differ: {} and {}",
                    a.summary,
                    b.summary
                );
            }
            read = a.summary["read"].as_f64().context("the summary has `read`")?;
            ours.push(a.seconds);
            theirs.push(b.seconds);
            if job == "ingest" {
                copies.push(self.copy(input)?);
            }
        }
        self.fresh_store()?;
        let rate = |seconds: f64| format!("{:.0}k/s ({seconds:.2} s)", read / seconds / 1000.0);
        let (ours, theirs) = (median(ours), median(theirs));
        let name = input.file_prefix().context("a workload has a name")?.display();
        let disk = if copies.is_empty() { String::new() } else { rate(median(copies)) };
        println!(
            "| `{job}`, {name} | {} | {} | **{:.1}×** | {targets} | {disk} |",
            rate(ours),
            rate(theirs),
            theirs / ours
        );
        Ok(())
    }

    /// A million raw events, against the peer on a million ready-made posts.
    fn jetstream(&self, posts: &Path) -> anyhow::Result<()> {
        let events =
            self.workload("jetstream", starplane_bench::jetstream(self.seed).take(1_000_000))?;
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..self.rounds {
            ours.push(self.time(&self.starplane, "ingest --format bluesky", &events)?.seconds);
            theirs.push(self.time(&self.peer, "ingest", posts)?.seconds);
        }
        let (ours, theirs) = (median(ours), median(theirs));
        let [own, peer] = [ours, theirs].map(|it| format!("{:.0}k/s ({it:.2} s)", 1000.0 / it));
        println!(
            "| `ingest`, Jetstream | {own} | {peer}, on posts | **{:.1}×** | 2× | | |",
            theirs / ours
        );
        Ok(())
    }

    fn one_document(&self) -> anyhow::Result<()> {
        let input = self.workload("one", starplane_bench::research(self.seed).take(1))?;
        let runs =
            (0..self.rounds * 3).map(|_| Ok(self.time(&self.starplane, "ingest", &input)?.seconds));
        println!(
            "\nOne document into an empty store: {:.0} ms",
            1000.0 * median(runs.collect::<anyhow::Result<_>>()?)
        );
        self.fresh_store().map(drop)
    }

    pub fn memory(&self) -> anyhow::Result<()> {
        println!("| Stored documents | Peak memory |\n|---|---|");
        let (small, large) = (self.peak(1_450_000)?, self.peak(7_200_000)?);
        let slope = (large.1 - small.1) / (large.0 - small.0);
        let base = (small.1 - slope * small.0) / f64::from(1 << 20);
        println!("\n{base:.0} MiB, and {slope:.1} B for each stored document");
        self.fresh_store().map(drop)
    }

    fn peak(&self, posts: usize) -> anyhow::Result<(f64, f64)> {
        let input = self
            .workload(&format!("posts-{posts}"), starplane_bench::posts(self.seed).take(posts))?;
        let (stored, bytes) = self.peak_of("starintel", &input)?;
        println!("| {stored} | {:.0} MiB |", bytes / f64::from(1 << 20));
        Ok((stored, bytes))
    }

    /// Ingests a file and removes it. Returns the documents stored and the peak resident bytes.
    pub fn peak_of(&self, format: &str, input: &Path) -> anyhow::Result<(f64, f64)> {
        let (store, usage) = (self.fresh_store()?, self.scratch.join("usage"));
        let mut command = Command::new("time");
        command.args(["--format=%M", "--output"]).arg(&usage).arg(&self.starplane);
        let output = command
            .args(["ingest", "--json", "--format", format, "--data"])
            .arg(store)
            .arg(input)
            .output();
        let summary: Value = serde_json::from_slice(&output.context("GNU time is needed")?.stdout)?;
        fs::remove_file(input)?;
        let stored = ["accepted", "derived"].iter().filter_map(|name| summary[name].as_f64()).sum();
        let kib: f64 = fs::read_to_string(usage)?.trim().parse()?;
        Ok((stored, kib * 1024.0))
    }
}
