//! Documents that transforms and workflows have made, and that ingest has yet to see.

use starplane_codec::Span;
use std::ops::Range;

/// How a derived document stands to its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It stands for something that the source mentions, and that others may mention too. A real
    /// document with its ID replaces it.
    Placeholder,
    /// It belongs to the source: it is rewritten when the source changes, and deleted when the
    /// source goes or no longer leads to it.
    Follower,
}

/// Why a draft was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// As a [`Role::Placeholder`].
    Mention,
    /// As a [`Role::Follower`].
    Follow,
    /// By a workflow, which may replace it later.
    Stand,
    /// As a workflow's message.
    Message,
}

/// One of some [`Drafts`].
pub struct Draft<'a> {
    pub(crate) purpose: Purpose,
    /// The JSON token of its ID.
    pub id: &'a [u8],
    /// The document.
    pub json: &'a [u8],
}

pub(super) struct Place {
    pub purpose: Purpose,
    pub id: Span,
    pub json: Span,
}

/// Documents, end to end in one buffer.
#[derive(Default)]
pub struct Drafts {
    pub(super) buffer: Vec<u8>,
    pub(super) places: Vec<Place>,
}

impl Drafts {
    /// All of them, in the order made.
    pub fn iter(&self) -> impl Iterator<Item = Draft<'_>> {
        self.range(0..self.len())
    }

    pub(crate) fn range(&self, range: Range<usize>) -> impl Iterator<Item = Draft<'_>> {
        let draft = |place: &Place| Draft {
            purpose: place.purpose,
            id: place.id.of(&self.buffer),
            json: place.json.of(&self.buffer),
        };
        self.places[range].iter().map(draft)
    }

    pub(crate) fn len(&self) -> usize {
        self.places.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.buffer.len()
    }

    /// Keeps the first `count`.
    pub(crate) fn truncate(&mut self, count: usize) {
        self.places.truncate(count);
        self.buffer.truncate(self.places.last().map_or(0, |last| last.json.end()));
    }

    /// Gives up the buffer, and where each draft is in it.
    pub(crate) fn take(&mut self) -> (Vec<u8>, impl Iterator<Item = (Purpose, Span)>) {
        let next = Vec::with_capacity(self.buffer.len() * 5 / 4);
        (
            std::mem::replace(&mut self.buffer, next),
            self.places.drain(..).map(|it| (it.purpose, it.json)),
        )
    }
}
