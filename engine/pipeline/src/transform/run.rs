//! One run of a transform on one document: what it may read, and how it writes.

use super::drafts::Place;
use super::{Binding, Drafts, Role};
use starplane_codec::{Contract, Document, Selector, Span, json};
use std::borrow::Cow;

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
    source: Document<'a>,
    drafts: &'a mut Drafts,
    /// How much of its selectors, and of its limits, the run has used.
    selectors: usize,
    input_bytes: usize,
    output_bytes: usize,
    pub(super) report: Report,
}

impl<'a> Run<'a> {
    pub(super) fn new(binding: &'a Binding, source: Document<'a>, drafts: &'a mut Drafts) -> Self {
        Self {
            binding,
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
        let room = self.binding.limits.input_bytes_max - self.input_bytes;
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
        if self.report.candidates == self.binding.limits.candidates_max {
            return Err(Limit::Candidates);
        }
        self.report.candidates += 1;
        Ok(())
    }

    /// Notes that the last candidate was malformed.
    pub fn note_malformed(&mut self) {
        self.report.malformed += 1;
    }

    /// Emits the documents that `write` makes: all of them or, at a limit, none.
    pub fn emit(&mut self, write: impl FnOnce(&mut Writer)) -> Result<(), Limit> {
        let (count, bytes) = (self.drafts.len(), self.drafts.bytes());
        write(&mut Writer { source: self.source, drafts: self.drafts });
        let outputs = self.report.outputs + self.drafts.len() - count;
        let output_bytes = self.output_bytes + self.drafts.bytes() - bytes;
        let limits = self.binding.limits;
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

/// Writes derived documents as JSON.
pub struct Writer<'a> {
    source: Document<'a>,
    drafts: &'a mut Drafts,
}

impl Writer<'_> {
    /// Writes one document. Its dataset, dates and `handling` come from the source, and so does a
    /// follower's version. `members` writes `data` and any others, without a comma before the
    /// first.
    pub fn document(&mut self, role: Role, id: &str, dtype: &str, members: impl FnOnce(&mut Self)) {
        let start = self.drafts.bytes();
        let id_start = self.raw(r#"{"_id":"#).drafts.bytes();
        let id = Span::new(id_start, self.text(id).drafts.bytes());
        self.raw(r#","dataset":"#).copy(Selector::DATASET).raw(r#","dtype":"#).text(dtype);
        self.raw(r#","schema_version":""#).raw(Contract::VERSION).raw(r#"","version":"#);
        match role {
            Role::Placeholder => self.raw("1"),
            Role::Follower => self.copy(Selector::VERSION),
        };
        self.raw(r#","date_added":"#).copy(Selector::UPDATED);
        self.raw(r#","date_updated":"#).copy(Selector::UPDATED);
        if self.source.token(Selector::HANDLING).is_some() {
            self.raw(r#","handling":"#).copy(Selector::HANDLING);
        }
        members(self.raw(r#","sources":[],"evidence":[],"#));
        let json = Span::new(start, self.raw("}").drafts.bytes());
        self.drafts.places.push(Place { role, id, json });
    }

    /// Writes JSON as it stands. It must not come from a document.
    #[inline]
    pub fn raw(&mut self, json: &'static str) -> &mut Self {
        self.drafts.buffer.extend_from_slice(json.as_bytes());
        self
    }

    /// Writes a string.
    #[inline]
    pub fn text(&mut self, text: &str) -> &mut Self {
        json::push_quoted(&mut self.drafts.buffer, text);
        self
    }

    /// Writes a number.
    pub fn number(&mut self, number: usize) -> &mut Self {
        self.drafts.buffer.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        self
    }

    /// Writes one of the source's values, as it was sent.
    #[inline]
    pub fn copy(&mut self, selector: Selector) -> &mut Self {
        self.drafts.buffer.extend_from_slice(self.source.token(selector).unwrap_or(b"null"));
        self
    }
}
