//! The commands of threat intelligence and HUMINT.

use super::chores;
use super::inquire::ask;
use crate::Status;
use crate::arguments::{Asking, EngineOptions};
use crate::site::Site;
use clap::{Args, Subcommand};
use starplane_domains::inquiry::{Inquiry, Watched};
use starplane_pipeline::Catalog;

#[derive(Subcommand)]
pub enum Command {
    /// Add indicators to the watchlist by hand, or take them off it
    Watch {
        #[command(subcommand)]
        command: WatchCommand,
        #[command(flatten)]
        asking: Asking,
    },
    /// Print the sources, sightings and score of indicators, as JSON lines
    Indicator {
        #[command(flatten)]
        named: Indicators,
        #[command(flatten)]
        asking: Asking,
    },
    /// Match the watchlist against all that is stored, and raise the alerts that are missing
    Hunt {
        #[command(flatten)]
        engine: EngineOptions,
        /// Print the summary as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a HUMINT case's records and decisions, in the order of their dates
    Timeline {
        /// The case's name
        case: String,
        /// Its dataset [default: humint]
        #[arg(long)]
        dataset: Option<String>,
        #[command(flatten)]
        asking: Asking,
    },
    /// List the HUMINT reports that wait for a decision, or decide on one
    Review {
        #[command(subcommand)]
        command: ReviewCommand,
        #[command(flatten)]
        asking: Asking,
    },
}

#[derive(Args)]
pub struct Indicators {
    /// Domains, URLs, addresses, ranges, email addresses or hashes, defanged or not
    #[arg(value_name = "INDICATOR", required = true)]
    all: Vec<String>,
    /// They are words or phrases
    #[arg(long)]
    keyword: bool,
    /// Their dataset [default: threat-intel]
    #[arg(long)]
    dataset: Option<String>,
}

#[derive(Args)]
pub struct Change {
    #[command(flatten)]
    named: Indicators,
    /// Why
    #[arg(long)]
    note: Option<String>,
}

#[derive(Subcommand)]
pub enum WatchCommand {
    /// Watch for them in all that is stored from now on
    Add(Change),
    /// Stop watching for them, whichever feeds list them
    Remove(Change),
}

#[derive(Args)]
pub struct Decision {
    /// The report's ID, as `review list` prints it
    id: String,
    /// The revision that you have read. If there is a newer one, nothing is decided
    #[arg(long)]
    revision: Option<u64>,
    /// Why. A rejection needs this
    #[arg(long)]
    note: Option<String>,
}

#[derive(Subcommand)]
pub enum ReviewCommand {
    /// Print those that wait, oldest first
    List {
        /// Their dataset [default: humint]
        #[arg(long)]
        dataset: Option<String>,
    },
    /// Approve one
    Approve(Decision),
    /// Reject one
    Reject(Decision),
}

impl Indicators {
    fn each(&self, note: &Option<String>) -> Vec<Watched> {
        let Self { all, keyword, dataset } = self;
        let watched = |it: &String| Watched {
            indicator: it.clone(),
            keyword: *keyword,
            dataset: dataset.clone(),
            note: note.clone(),
        };
        all.iter().map(watched).collect()
    }
}

impl Decision {
    fn to(&self, approves: bool) -> Inquiry {
        Inquiry::Decide {
            id: self.id.clone(),
            revision: self.revision,
            approves,
            note: self.note.clone(),
        }
    }
}

pub fn run(command: &Command, catalog: &Catalog) -> anyhow::Result<Status> {
    let (asking, inquiry, columns): (_, _, &[_]) = match command {
        Command::Hunt { engine, json } => {
            return chores::replay(&Site::find(catalog, &engine.data)?, engine, "watchlist", *json);
        }
        Command::Indicator { named, asking } => {
            return ask(
                &Site::find(catalog, &asking.data())?,
                Inquiry::Indicators(named.each(&None)),
                true,
                &[],
            );
        }
        Command::Watch { command, asking } => {
            let (WatchCommand::Add(Change { named, note })
            | WatchCommand::Remove(Change { named, note })) = command;
            let ignores = matches!(command, WatchCommand::Remove(_));
            (
                asking,
                Inquiry::Watch { indicators: named.each(note), ignores },
                &["kind", "indicator", "status"],
            )
        }
        Command::Timeline { case, dataset, asking } => {
            let inquiry = Inquiry::Timeline { case: case.clone(), dataset: dataset.clone() };
            (
                asking,
                inquiry,
                &["time", "type", "ref", "status", "source", "grade", "by", "title", "note"],
            )
        }
        Command::Review { command, asking } => {
            let inquiry = match command {
                ReviewCommand::List { dataset } => {
                    Inquiry::ReviewQueue { dataset: dataset.clone() }
                }
                ReviewCommand::Approve(decision) => decision.to(true),
                ReviewCommand::Reject(decision) => decision.to(false),
            };
            (
                asking,
                inquiry,
                &["id", "time", "case", "ref", "status", "source", "grade", "by", "title"],
            )
        }
    };
    ask(&Site::find(catalog, &asking.data())?, inquiry, asking.json, columns)
}
