//! What users can type to ask the shared services.

use crate::arguments::Asking;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Subcommand};
use starplane_pipeline::transport::Service;
use std::path::PathBuf;

#[derive(Subcommand)]
pub enum Command {
    /// Find documents by their words
    Search {
        /// Words, "a phrase", field:word, AND, OR and -word. `*` finds all. Put `--` before a `-word`
        #[arg(required = true)]
        query: Vec<String>,
        #[command(flatten)]
        filter: crate::arguments::Filter,
        /// Only those updated at or after this day or time
        #[arg(long, value_name = "TIME")]
        since: Option<String>,
        /// Only those updated before this day or time
        #[arg(long, value_name = "TIME")]
        until: Option<String>,
        /// What comes first
        #[arg(long, default_value = "newest", value_parser = ["newest", "oldest", "relevance"])]
        sort: String,
        /// How many a page has, up to 100 [default: 25]
        #[arg(long)]
        limit: Option<usize>,
        /// Go on from the page that gave this
        #[arg(long)]
        bookmark: Option<String>,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Follow the relations between documents
    Graph {
        #[command(subcommand)]
        command: GraphCommand,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Find documents that mean much the same as a text, or as another document
    Similar {
        /// The text
        #[arg(required_unless_present = "id", conflicts_with = "id")]
        text: Option<String>,
        /// The other document
        #[arg(long)]
        id: Option<String>,
        /// Only documents of this dataset. May be repeated
        #[arg(long)]
        dataset: Vec<String>,
        /// How many, up to 100 [default: 10]
        #[arg(long)]
        limit: Option<usize>,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Ask the language model about documents, and store its answer as model-labelled
    Ask {
        /// The question
        question: String,
        /// The documents, which are of one dataset
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
        #[command(flatten)]
        asking: Asking,
    },
    /// Store files, each with a `file` document. With OCR on, pictures are read
    Attach {
        /// The files
        #[arg(value_name = "FILE", required = true)]
        paths: Vec<PathBuf>,
        /// The document that they belong to, whose dataset and handling they take
        #[arg(long, value_name = "ID")]
        to: Option<String>,
        /// Their dataset [default: attachments]
        #[arg(long)]
        dataset: Option<String>,
        /// What they are
        #[arg(long)]
        note: Option<String>,
        /// Only keys with `documents:restricted` may read them
        #[arg(long)]
        restricted: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
    /// Write an attached file to standard output, which must not be a terminal
    Attachment {
        /// The ID of its `file` document
        id: String,
        #[command(flatten)]
        asking: Asking,
    },
    /// Bring the shared services up to date with the log
    Index {
        /// The services [default: all that are on]
        #[arg(value_name = "SERVICE", value_parser = service())]
        services: Vec<Service>,
        /// Go through the whole log again
        #[arg(long)]
        rebuild: bool,
        #[command(flatten)]
        waiting: Waiting,
    },
}

#[derive(Args)]
pub struct Waiting {
    #[command(flatten)]
    pub asking: Asking,
    /// Wait at most this long for a service that is behind [default: until it has caught up]
    #[arg(long, value_name = "MS", global = true)]
    pub wait_ms: Option<u32>,
}

#[derive(Args)]
pub struct Walking {
    /// Follow only relations with this predicate. May be repeated
    #[arg(long)]
    pub predicate: Vec<String>,
    /// `out` goes from subjects to objects
    #[arg(long, default_value = "both", value_parser = ["both", "out", "in"])]
    pub direction: String,
    /// The most steps, up to 6 [default: 1 for neighbours, and 4 for a path]
    #[arg(long)]
    pub depth: Option<usize>,
    /// Print GraphML
    #[arg(long)]
    pub graphml: bool,
}

#[derive(Subcommand)]
pub enum GraphCommand {
    /// Print the relations around a document
    #[command(alias = "neighbors")]
    Neighbours {
        /// The document
        id: String,
        /// The most relations, up to 10000 [default: 100]
        #[arg(long)]
        limit: Option<usize>,
        #[command(flatten)]
        walking: Walking,
    },
    /// Print a shortest path between two documents
    Path {
        /// The one
        from: String,
        /// The other
        to: String,
        #[command(flatten)]
        walking: Walking,
    },
    /// Print the whole graph as GraphML
    Export {
        /// Only relations of this dataset. May be repeated
        #[arg(long)]
        dataset: Vec<String>,
    },
}

fn service() -> impl TypedValueParser<Value = Service> {
    let named = |name: String| {
        Service::ALL.into_iter().find(|it| it.name() == name).expect("it is one of them")
    };
    PossibleValuesParser::new(Service::ALL.map(Service::name)).map(named)
}
