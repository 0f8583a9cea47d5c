//! A valid document, and where its interesting fields are.

use crate::validate::unix_seconds;
use crate::{Dtype, Selector, Span, json};
use std::borrow::Cow;

/// Where the validator saw each selected field of one document.
#[derive(Clone, Copy, Debug, Default)]
pub struct Found([Span; Selector::COUNT]);

impl Found {
    #[inline(always)]
    pub(crate) fn set(&mut self, selector: Selector, span: Span) {
        self.0[selector.slot()] = span;
    }

    #[inline(always)]
    pub(crate) fn get(&self, selector: Selector) -> Span {
        self.0[selector.slot()]
    }

    pub(crate) fn clear_from(&mut self, slot: usize) {
        self.0[slot..].fill(Span::default());
    }
}

/// A view of a document that met the contract. Everything above the codec reaches a document's
/// identity through this type, and never by field name.
#[derive(Clone, Copy, Debug)]
pub struct Document<'a> {
    /// The text as it was sent, less any line breaks.
    pub json: &'a [u8],
    /// Its type.
    pub dtype: Dtype,
    /// Where its selected fields are in `json`.
    pub found: &'a Found,
}

impl<'a> Document<'a> {
    /// Where a field's value is. The span is empty if the field is absent.
    #[inline]
    pub fn span(&self, selector: Selector) -> Span {
        self.found.get(selector)
    }

    /// A field's value as it was written.
    #[inline]
    pub fn token(&self, selector: Selector) -> Option<&'a [u8]> {
        Some(self.span(selector).of(self.json)).filter(|token| !token.is_empty())
    }

    /// A field's text, if it is there and is a string.
    pub fn text(&self, selector: Selector) -> Option<Cow<'a, str>> {
        self.token(selector).filter(|token| token[0] == b'"').map(json::decode)
    }

    /// Its ID.
    pub fn id(&self) -> Cow<'a, str> {
        json::decode(self.span(Selector::ID).of(self.json))
    }

    /// Its dataset.
    pub fn dataset(&self) -> Cow<'a, str> {
        json::decode(self.span(Selector::DATASET).of(self.json))
    }

    /// Its `date_updated`, in whole seconds since the Unix epoch.
    #[inline]
    pub fn updated(&self) -> i64 {
        match self.span(Selector::UPDATED).of(self.json) {
            // An escape would add five bytes to the twenty of the shortest date-time.
            [_, text @ .., _] if text.len() < 25 => unix_seconds(text),
            token => unix_seconds(&json::decode_bytes(token)),
        }
    }

    /// The value at a dotted `path`, as it was written. Unlike [`Document::token`], this reads
    /// through the document, and so needs no selector.
    pub fn find(&self, path: &str) -> Option<&'a [u8]> {
        json::find(self.json, path)
    }

    /// Like [`Document::find`], for the text of a string.
    pub fn find_text(&self, path: &str) -> Option<Cow<'a, str>> {
        self.find(path).filter(|token| token[0] == b'"').map(json::decode)
    }

    /// Whether it is marked sensitive, or with a visibility other than `public`.
    #[inline]
    pub fn is_marked_restricted(&self) -> bool {
        let private = |token: &[u8]| token != br#""public""# && json::decode(token) != "public";
        self.token(Selector::SENSITIVE) == Some(b"true")
            || self.token(Selector::VISIBILITY).is_some_and(private)
    }
}
