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
pub(crate) mod starlang;
mod writer;

pub(crate) use drafts::Purpose;
pub use drafts::{Draft, Drafts, Role};
pub use http_url::HttpUrl;
pub use run::{Limit, Report, Run, Text};
pub use writer::Writer;

use sha2::{Digest, Sha256};
use starplane_codec::{Document, Selector};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::{Duration, Instant};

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

/// What all the transforms of one document may use between them.
#[derive(Clone, Copy, Debug)]
pub struct Aggregate {
    /// Bytes of text.
    pub input_bytes: usize,
    /// Documents that they make.
    pub outputs: usize,
    /// Their bytes.
    pub output_bytes: usize,
    /// The time from the start of the first to the end of the last.
    pub time: Duration,
}

impl Default for Aggregate {
    fn default() -> Self {
        let time = Duration::from_secs(10);
        Self { input_bytes: 4 << 20, outputs: 4096, output_bytes: 16 << 20, time }
    }
}

/// What is left of an [`Aggregate`], for one document.
pub struct Allowance {
    left: Aggregate,
    deadline: Instant,
}

impl Aggregate {
    /// Starts the clock for one document.
    pub fn begin(self) -> Allowance {
        Allowance { left: self, deadline: Instant::now() + self.time }
    }
}

/// A transform as it is configured.
#[derive(Clone)]
pub struct Definition {
    /// What manifests call it.
    pub name: String,
    /// Its code.
    pub adapter: Arc<dyn Adapter>,
    /// Each dtype that it takes, with the paths of the string fields that it reads, in order.
    pub selectors: Vec<(String, Vec<String>)>,
    /// Its limits.
    pub limits: Limits,
    /// The digest of its declaration, if it has one.
    pub declared_digest: Option<String>,
}

impl Definition {
    /// The SHA-256, in hex, of everything that decides its output.
    pub fn digest(&self) -> String {
        self.declared_digest.clone().unwrap_or_else(|| self.digest_of_settings(""))
    }

    /// The same transform with other selectors and limits, and so with another digest.
    pub(crate) fn narrowed(&self, selectors: Vec<(String, Vec<String>)>, limits: Limits) -> Self {
        let is_changed = (&selectors, limits) != (&self.selectors, self.limits);
        let mut narrowed = Self { selectors, limits, ..self.clone() };
        if is_changed {
            narrowed.declared_digest = Some(narrowed.digest_of_settings(&self.digest()));
        }
        narrowed
    }

    fn digest_of_settings(&self, parent: &str) -> String {
        let Limits { input_bytes_max, candidates_max, outputs_max, output_bytes_max } = self.limits;
        let mut lines: Vec<_> = self
            .selectors
            .iter()
            .map(|(dtype, paths)| format!("{dtype} {}\n", paths.join(" ")))
            .collect();
        lines.sort();
        let (id, lines) = (self.adapter.id(), lines.concat());
        let text = format!(
            "{parent}{id}\n{input_bytes_max} {candidates_max} {outputs_max} {output_bytes_max}\n{lines}"
        );
        faster_hex::hex_string(&Sha256::digest(text))
    }
}

/// A definition, linked to one dtype of a [`Plan`](crate::Plan).
#[derive(Clone)]
pub struct Binding {
    name: String,
    pub(crate) adapter: Arc<dyn Adapter>,
    pub(crate) selectors: Vec<(String, Selector)>,
    limits: Limits,
    digest: String,
}

impl Binding {
    pub(crate) fn new(definition: &Definition, selectors: Vec<(String, Selector)>) -> Self {
        let (name, adapter) = (definition.name.clone(), definition.adapter.clone());
        Self { name, adapter, selectors, limits: definition.limits, digest: definition.digest() }
    }

    /// The name of its definition.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn digest(&self) -> &str {
        &self.digest
    }

    /// Whether a run could make anything.
    #[inline]
    pub(crate) fn applies_to(&self, source: &Document) -> bool {
        let mut tokens = self.selectors.iter().filter_map(|&(_, selector)| source.token(selector));
        tokens.any(|token| self.adapter.may_find(token))
    }

    /// Runs the transform, and adds what it makes to `drafts`. One that panics or misses the
    /// deadline adds nothing, and takes nothing from those that have run.
    pub fn run(&self, source: Document, allowance: &mut Allowance, drafts: &mut Drafts) -> Report {
        let (first, bytes, left) = (drafts.len(), drafts.bytes(), &mut allowance.left);
        let limits = Limits {
            input_bytes_max: self.limits.input_bytes_max.min(left.input_bytes),
            candidates_max: self.limits.candidates_max,
            outputs_max: self.limits.outputs_max.min(left.outputs),
            output_bytes_max: self.limits.output_bytes_max.min(left.output_bytes),
        };
        let mut run = Run::new(self, limits, allowance.deadline, source, drafts);
        let ending = match left.time.is_zero() {
            true => Ok(Err(Limit::Deadline)),
            false => catch_unwind(AssertUnwindSafe(|| self.adapter.run(&mut run))),
        };
        let mut report = run.report;
        left.input_bytes -= run.input_bytes;
        left.time = allowance.deadline.saturating_duration_since(Instant::now());
        match ending {
            Ok(_) if left.time.is_zero() => report.limit = Some(Limit::Deadline),
            Ok(ending) => report.limit = ending.err().or(report.limit),
            Err(_) => report.failed = true,
        }
        if report.failed || left.time.is_zero() {
            drafts.truncate(first);
            report.outputs = 0;
        }
        left.outputs -= report.outputs;
        left.output_bytes -= drafts.bytes() - bytes;
        report
    }
}
