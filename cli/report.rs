//! Telling the user what became of their records: each refusal as it comes, and then a summary.

use crate::Status;
use crate::output::{Printable, complain, counted, json_line, progress_bar, stdout};
use indicatif::{HumanCount, ProgressBar};
use serde::Serialize;
use starplane_bridges::Progress;
use starplane_codec::{Category, Refusal};
use starplane_pipeline::{Answer, Counts, Derivation, Readout, Refused, Summary, Tally};
use std::collections::BTreeMap;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::time::Instant;

/// A person is shown this many refusals, and a count of the rest.
const SHOWN_MAX: u64 = 20;

/// A refusal, in the form that `--json` prints.
#[derive(Serialize)]
pub struct RefusalLine<'a> {
    pub file: &'a str,
    pub line: u64,
    pub error: &'a str,
    pub path: &'a str,
    pub message: &'a str,
}

impl std::fmt::Display for RefusalLine<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { file, line, error, path, message } = self;
        write!(f, "{}:{line}: {error} at {path}: {message}", Printable(file))
    }
}

#[derive(Serialize)]
struct ValidateSummary {
    read: u64,
    valid: u64,
    rejected: u64,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    passed_over: BTreeMap<String, u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    noise: BTreeMap<String, u64>,
}

#[derive(Serialize)]
struct IngestSummary {
    #[serde(flatten)]
    summary: Summary,
    derived: u64,
    #[serde(skip_serializing_if = "is_zero")]
    truncated: u64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

pub struct Report {
    pub bar: ProgressBar,
    json: bool,
    out: BufWriter<StdoutLock<'static>>,
    /// The first failure of `out`. The work goes on without it.
    broken: io::Result<()>,
    started: Instant,
    counts: Counts,
    readout: Readout,
    categories: BTreeMap<Category, u64>,
    unkept: u64,
}

impl Report {
    pub fn new(json: bool, total_bytes: Option<u64>) -> Self {
        Self {
            bar: progress_bar(total_bytes),
            json,
            out: stdout(),
            broken: Ok(()),
            started: Instant::now(),
            counts: Counts::default(),
            readout: Readout::default(),
            categories: BTreeMap::new(),
            unkept: 0,
        }
    }

    pub fn take(&mut self, answer: &Answer) {
        self.readout += answer.readout.clone();
        let shown = self.refused();
        let room = if self.json { usize::MAX } else { SHOWN_MAX.saturating_sub(shown) as usize };
        if !answer.refused.is_empty() && room > 0 && self.broken.is_ok() {
            let bar = self.bar.clone();
            self.broken =
                bar.suspend(|| self.print(&answer.refused[..room.min(answer.refused.len())]));
        }
        answer
            .refused
            .iter()
            .for_each(|it| *self.categories.entry(it.refusal.category).or_default() += 1);
        self.counts += answer.counts;
        self.unkept += answer.unkept;
        if !self.bar.is_hidden() {
            self.bar.set_message(format!("({})", counted(self.summary().read, "record")));
        }
    }

    /// Takes the answers of a node that is doing the work.
    pub fn follow(&mut self, progress: impl Iterator<Item = Progress>) -> anyhow::Result<Tally> {
        for next in progress {
            match next {
                Progress::Answer(answer) => self.take(&answer),
                Progress::Done(tally) => return Ok(tally),
                Progress::Failed(problem) if self.counts.read() == 0 => anyhow::bail!(problem),
                Progress::Failed(problem) => anyhow::bail!("{problem}; {}", self.so_far()),
            }
        }
        anyhow::bail!("the node ended without a word; {}", self.so_far())
    }

    fn so_far(&self) -> String {
        let answered = counted(self.summary().read, "record");
        format!("it had answered {answered}, and running the command again stores nothing twice")
    }

    fn print(&mut self, refused: &[Refused]) -> io::Result<()> {
        for Refused { file, line, refusal: Refusal { category, path, message }, .. } in refused {
            let line = RefusalLine { file, line: *line, error: category.name(), path, message };
            if self.json { json_line(&mut self.out, &line)? } else { writeln!(self.out, "{line}")? }
        }
        self.out.flush()
    }

    fn summary(&self) -> Summary {
        Summary::of(self.counts, self.readout.clone())
    }

    fn refused(&self) -> u64 {
        self.counts.refused()
    }

    pub fn finish_validate(self) -> io::Result<Status> {
        let Summary { read, counts: Counts { accepted: valid, rejected, .. }, passed_over, noise } =
            self.summary();
        let summary = ValidateSummary { read, valid, rejected, passed_over, noise };
        self.finish(&summary, &[(valid, "valid"), (rejected, "rejected")])
    }

    pub fn finish_ingest(self, derivation: Derivation) -> io::Result<Status> {
        let (summary, unkept) = (self.summary(), self.unkept);
        let Counts { accepted, updated, duplicate, conflict, rejected, overloaded } =
            summary.counts;
        let Derivation { derived, truncated, .. } = derivation;
        let mut rows = vec![
            (accepted, "accepted"),
            (updated, "updated"),
            (duplicate, "duplicate"),
            (conflict, "in conflict"),
            (rejected, "rejected"),
        ];
        rows.extend((overloaded > 0).then_some((overloaded, "overloaded")));
        rows.push((derived, "derived"));
        let hint = !self.json && conflict + rejected > unkept;
        let status = self.finish(&IngestSummary { summary, derived, truncated }, &rows);
        if hint {
            complain("note", "refused records are kept; `starplane quarantine list` shows them");
        }
        let problem = "went unkept, as quarantine is full; run `starplane quarantine discard`, \
                       or raise --max-quarantine-size";
        warn(unkept, "refused record", problem);
        warn_of(derivation);
        status
    }

    fn finish(mut self, summary: &impl Serialize, rows: &[(u64, &str)]) -> io::Result<Status> {
        self.bar.finish_and_clear();
        let printed = std::mem::replace(&mut self.broken, Ok(())).and_then(|()| {
            if self.json {
                json_line(&mut self.out, summary)?
            } else {
                self.print_summary(rows)?
            }
            self.out.flush()
        });
        match printed {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
            _ => Ok(if self.refused() > 0 { Status::Refused } else { Status::Done }),
        }
    }

    fn print_summary(&mut self, rows: &[(u64, &str)]) -> io::Result<()> {
        if self.refused() > SHOWN_MAX {
            let (more, by_category) =
                (HumanCount(self.refused() - SHOWN_MAX), self.categories.iter());
            let by_category: Vec<_> =
                by_category.map(|(name, &n)| format!("{} {name}", HumanCount(n))).collect();
            writeln!(
                self.out,
                "… and {more} more, which --json lists. In all: {}.",
                by_category.join(", ")
            )?;
        }
        let (read, seconds) =
            (counted(self.summary().read, "record"), self.started.elapsed().as_secs_f64());
        writeln!(self.out, "Read {read} in {seconds:.2} s")?;
        let counts: Vec<_> = rows.iter().map(|&(count, _)| HumanCount(count).to_string()).collect();
        let width = counts.iter().map(String::len).max().unwrap_or(0);
        counts
            .iter()
            .zip(rows)
            .try_for_each(|(count, (_, name))| writeln!(self.out, "  {count:>width$} {name}"))?;
        for (what, reasons) in
            [("Passed over", &self.readout.passed_over), ("Noise", &self.readout.noise)]
        {
            for (reason, &count) in reasons {
                writeln!(self.out, "{what}: {reason} ({})", HumanCount(count))?;
            }
        }
        Ok(())
    }
}

fn warn(count: u64, noun: &str, problem: &str) {
    if count > 0 {
        complain("warning", format_args!("{} {problem}", counted(count, noun)));
    }
}

/// Says what workflows and transforms left undone.
pub fn warn_of(Derivation { truncated, refused, failed, .. }: Derivation) {
    let advice = "`starplane quarantine list` says why";
    warn(truncated, "document", "reached a transform's limits, so some links may not be extracted");
    warn(refused, "derived document", &format!("went to quarantine; {advice}"));
    warn(failed, "stored document", &format!("made a workflow or transform fail; {advice}"));
}
