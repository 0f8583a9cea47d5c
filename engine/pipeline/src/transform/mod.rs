//! Transforms: pure, bounded functions from one valid document to new ones.
//!
//! An [`Adapter`] is code that is built into the program. A [`Definition`] is data: it names an
//! adapter, the fields that it may read, and its limits. The adapter is handed a [`Run`], which is
//! all that it can touch: no clock, network or store. The run enforces the limits and writes each
//! envelope, so no adapter can pass a limit, or drop its source's `handling`.
//!
//! A transform must give the same bytes for the same document, since it is run again after a crash,
//! and to find what followed from a version that has been replaced.

mod drafts;
mod http_url;
mod run;

pub use drafts::{Draft, Drafts, Role};
pub use http_url::HttpUrl;
pub use run::{Limit, Report, Run, Text, Writer};

use sha2::{Digest, Sha256};
use starplane_codec::{Document, Selector};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// The code of a transform.
pub trait Adapter: Send + Sync {
    /// Its name, which ends in its version. Any change to its output makes a new version.
    fn id(&self) -> &'static str;
    /// The dtypes that it makes.
    fn emits(&self) -> &'static [&'static str];
    /// False only if there is surely nothing to find in a selected field, given as its JSON token.
    /// This is asked while the document is still in the validator's cache, and a document with
    /// nothing to find is never run on.
    fn may_find(&self, _token: &[u8]) -> bool {
        true
    }
    /// Reads the run's texts and emits documents, until it is done or reaches a limit.
    fn run(&self, run: &mut Run) -> Result<(), Limit>;
}

/// What one run of a transform may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Bytes of text, over all its fields.
    pub input_bytes_max: usize,
    /// Things that it looks into, whether or not they come to anything.
    pub candidates_max: usize,
    /// Documents that it makes.
    pub outputs_max: usize,
    /// Their bytes. Each repeats parts of its source, such as `handling`, which may be large.
    pub output_bytes_max: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            input_bytes_max: 256 << 10,
            candidates_max: 256,
            outputs_max: 256,
            output_bytes_max: 4 << 20,
        }
    }
}

/// A transform as it is configured.
#[derive(Clone)]
pub struct Definition {
    /// Its code.
    pub adapter: Arc<dyn Adapter>,
    /// Each dtype that it takes, with the paths of the string fields that it reads, in order.
    pub selectors: Vec<(String, Vec<String>)>,
    /// Its limits.
    pub limits: Limits,
}

impl Definition {
    /// The SHA-256, in hex, of everything that decides its output.
    pub fn digest(&self) -> String {
        let Limits { input_bytes_max, candidates_max, outputs_max, output_bytes_max } = self.limits;
        let mut lines: Vec<_> = self
            .selectors
            .iter()
            .map(|(dtype, paths)| format!("{dtype} {}\n", paths.join(" ")))
            .collect();
        lines.sort();
        let (id, lines) = (self.adapter.id(), lines.concat());
        let text = format!(
            "{id}\n{input_bytes_max} {candidates_max} {outputs_max} {output_bytes_max}\n{lines}"
        );
        faster_hex::hex_string(&Sha256::digest(text))
    }
}

/// A definition, linked to one dtype of a [`Plan`](crate::Plan).
pub struct Binding {
    pub(crate) adapter: Arc<dyn Adapter>,
    pub(crate) selectors: Vec<(String, Selector)>,
    limits: Limits,
    digest: String,
}

impl Binding {
    pub(crate) fn new(definition: &Definition) -> Self {
        let Definition { adapter, limits, .. } = definition;
        Self {
            adapter: adapter.clone(),
            selectors: Vec::new(),
            limits: *limits,
            digest: definition.digest(),
        }
    }

    /// Whether a run could make anything.
    #[inline]
    pub(crate) fn applies_to(&self, source: &Document) -> bool {
        let mut tokens = self.selectors.iter().filter_map(|&(_, selector)| source.token(selector));
        tokens.any(|token| self.adapter.may_find(token))
    }

    /// Runs the transform, and adds what it makes to `drafts`. One that panics adds nothing, and
    /// harms no other.
    pub fn run(&self, source: Document, drafts: &mut Drafts) -> Report {
        let first = drafts.len();
        let mut run = Run::new(self, source, drafts);
        let ending = catch_unwind(AssertUnwindSafe(|| self.adapter.run(&mut run)));
        let mut report = run.report;
        match ending {
            Ok(ending) => report.limit = ending.err().or(report.limit),
            Err(_) => {
                drafts.truncate(first);
                (report.outputs, report.failed) = (0, true);
            }
        }
        report
    }
}
