//! One run of a transform on one document: what it may read, and how it writes.

use super::{Binding, Drafts, Limits, Writer};
use starplane_codec::Document;
use std::borrow::Cow;
use std::time::Instant;

/// The clock is read once for this many candidates.
const CANDIDATES_PER_CHECK: usize = 8;

/// The limit that a run reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// There was more text than it may read.
    InputBytes,
    /// There were more candidates than it may look into.
    Candidates,
    /// It would have made too many documents.
    Outputs,
    /// They would have been too large.
    OutputBytes,
    /// The document's time was up. Nothing that this run made is kept.
    Deadline,
}

/// What a run did. It is a plain success only if it has no `limit` and has not `failed`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The candidates that it looked into.
    pub candidates: usize,
    /// How many of those were malformed, and passed over.
    pub malformed: usize,
    /// The documents that it made.
    pub outputs: usize,
    /// The limit that cut it short.
    pub limit: Option<Limit>,
    /// Whether the adapter panicked.
    pub failed: bool,
}

/// The text of one selected field, with JSON's escapes undone.
pub struct Text<'a> {
    /// The field's path.
    pub selector: &'a str,
    /// As much of the text as the run may read.
    pub text: Cow<'a, str>,
    /// Whether the field goes on past that.
    pub is_cut: bool,
}

/// All that an adapter can touch.
pub struct Run<'a> {
    binding: &'a Binding,
    limits: Limits,
    deadline: Instant,
    source: Document<'a>,
    drafts: &'a mut Drafts,
    /// How much of its selectors, and of its limits, the run has used.
    selectors: usize,
    pub(super) input_bytes: usize,
    output_bytes: usize,
    pub(super) report: Report,
}

impl<'a> Run<'a> {
    pub(super) fn new(
        binding: &'a Binding,
        limits: Limits,
        deadline: Instant,
        source: Document<'a>,
        drafts: &'a mut Drafts,
    ) -> Self {
        Self {
            binding,
            limits,
            deadline,
            source,
            drafts,
            selectors: 0,
            input_bytes: 0,
            output_bytes: 0,
            report: Report::default(),
        }
    }

    /// The document that it runs on.
    pub fn source(&self) -> Document<'a> {
        self.source
    }

    /// The digest of the transform's definition.
    pub fn definition_digest(&self) -> &'a str {
        &self.binding.digest
    }

    /// The next selected field that the document has.
    pub fn next_text(&mut self) -> Option<Text<'a>> {
        let (selector, mut text) = loop {
            let (path, selector) = self.binding.selectors.get(self.selectors)?;
            self.selectors += 1;
            if let Some(text) = self.source.text(*selector) {
                break (path, text);
            }
        };
        let room = self.limits.input_bytes_max - self.input_bytes;
        let is_cut = text.len() > room;
        self.input_bytes += text.len().min(room);
        if is_cut {
            text = text[..text.floor_char_boundary(room)].to_owned().into();
            self.report.limit = Some(Limit::InputBytes);
        }
        Some(Text { selector, text, is_cut })
    }

    /// Counts a candidate, before it is looked into.
    pub fn count_candidate(&mut self) -> Result<(), Limit> {
        if self.report.candidates == self.limits.candidates_max {
            return Err(Limit::Candidates);
        }
        self.report.candidates += 1;
        let is_due = self.report.candidates.is_multiple_of(CANDIDATES_PER_CHECK);
        if is_due && Instant::now() >= self.deadline { Err(Limit::Deadline) } else { Ok(()) }
    }

    /// Notes that the last candidate was malformed.
    pub fn note_malformed(&mut self) {
        self.report.malformed += 1;
    }

    /// Emits the documents that `write` makes: all of them or, at a limit, none.
    pub fn emit(&mut self, write: impl FnOnce(&mut Writer)) -> Result<(), Limit> {
        let (count, bytes) = (self.drafts.len(), self.drafts.bytes());
        write(&mut Writer::new(self.source, self.binding.adapter.emits(), self.drafts));
        let outputs = self.report.outputs + self.drafts.len() - count;
        let output_bytes = self.output_bytes + self.drafts.bytes() - bytes;
        let limits = self.limits;
        if outputs > limits.outputs_max || output_bytes > limits.output_bytes_max {
            self.drafts.truncate(count);
            return Err(if outputs > limits.outputs_max {
                Limit::Outputs
            } else {
                Limit::OutputBytes
            });
        }
        (self.report.outputs, self.output_bytes) = (outputs, output_bytes);
        Ok(())
    }
}
