//! Writing a derived document. The envelope is the engine's, so no transform can drop its source's
//! `handling`.

use super::drafts::{Place, Purpose};
use super::{Drafts, Role};
use starplane_codec::{Contract, Document, Selector, Span, json};

/// Writes derived documents as JSON.
pub struct Writer<'a> {
    source: Document<'a>,
    /// The dtypes that it may write.
    emits: &'a [&'a str],
    drafts: &'a mut Drafts,
    /// What a workflow puts in place of the source's. The record stays restricted if that is.
    pub(crate) dataset: Option<&'a str>,
    pub(crate) handling: Option<&'a serde_json::Value>,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(source: Document<'a>, emits: &'a [&'a str], drafts: &'a mut Drafts) -> Self {
        Self { source, emits, drafts, dataset: None, handling: None }
    }

    /// Writes one document. Its dataset, dates and `handling` come from the source, and so does a
    /// follower's version. `members` writes `data` and any others, without a comma before the
    /// first.
    pub fn document(&mut self, role: Role, id: &str, dtype: &str, members: impl FnOnce(&mut Self)) {
        assert!(self.emits.contains(&dtype), "an adapter emits only the dtypes that it declares");
        let (purpose, version) = match role {
            Role::Placeholder => (Purpose::Mention, Some(1)),
            Role::Follower => (Purpose::Follow, None),
        };
        self.envelope(purpose, version, id, dtype, |out| {
            members(out.raw(r#""sources":[],"evidence":[],"#))
        });
    }

    /// Writes one that has only `data`, and the name of the `transform` that made it.
    pub fn plain(
        &mut self,
        role: Role,
        (id, dtype): (&str, &str),
        transform: &'static str,
        data: &impl serde::Serialize,
    ) {
        self.document(role, id, dtype, |out| {
            out.raw(r#""provenance":{"transform":""#)
                .raw(transform)
                .raw(r#""},"data":"#)
                .value(data);
        });
    }

    /// Like [`Writer::document`], for any purpose. Without a version, it takes the source's.
    /// `members` writes `sources` and `evidence` too.
    pub(crate) fn envelope(
        &mut self,
        purpose: Purpose,
        version: Option<u64>,
        id: &str,
        dtype: &str,
        members: impl FnOnce(&mut Self),
    ) {
        let start = self.drafts.bytes();
        let id_start = self.raw(r#"{"_id":"#).drafts.bytes();
        let id = Span::new(id_start, self.text(id).drafts.bytes());
        match self.raw(r#","dataset":"#).dataset {
            Some(dataset) => self.text(dataset),
            None => self.copy(Selector::DATASET),
        };
        self.raw(r#","dtype":"#).text(dtype);
        self.raw(r#","schema_version":""#).raw(Contract::VERSION).raw(r#"","version":"#);
        match version {
            Some(version) => self.number(version as usize),
            None => self.copy(Selector::VERSION),
        };
        self.raw(r#","date_added":"#).copy(Selector::UPDATED);
        self.raw(r#","date_updated":"#).copy(Selector::UPDATED);
        if let Some(handling) = self.handling {
            self.raw(r#","handling":"#).value(handling);
        } else if self.source.token(Selector::HANDLING).is_some() {
            self.raw(r#","handling":"#).copy(Selector::HANDLING);
        }
        members(self.raw(","));
        let json = Span::new(start, self.raw("}").drafts.bytes());
        self.drafts.places.push(Place { purpose, id, json });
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

    /// Writes any value.
    pub fn value(&mut self, value: &impl serde::Serialize) -> &mut Self {
        serde_json::to_writer(&mut self.drafts.buffer, value).expect("a Vec takes any write");
        self
    }

    /// Writes one of the source's values, as it was sent.
    #[inline]
    pub fn copy(&mut self, selector: Selector) -> &mut Self {
        self.drafts.buffer.extend_from_slice(self.source.token(selector).unwrap_or(b"null"));
        self
    }
}
