//! A place in a buffer.

use std::ops::Range;

/// A half-open range of bytes. No buffer that we index is longer than 4 GiB.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    rkyv::Archive,
    rkyv::Serialize,
    rkyv::Deserialize,
    serde::Serialize,
    serde::Deserialize,
)]
pub struct Span {
    start: u32,
    end: u32,
}

impl Span {
    /// The bytes from `start` up to `end`.
    #[inline(always)]
    pub fn new(start: usize, end: usize) -> Self {
        debug_assert!(start <= end && u32::try_from(end).is_ok());
        Self { start: start as u32, end: end as u32 }
    }

    /// The offset of the first byte.
    #[inline(always)]
    pub fn start(self) -> usize {
        self.start as usize
    }

    /// The offset after the last byte.
    #[inline(always)]
    pub fn end(self) -> usize {
        self.end as usize
    }

    /// The number of bytes.
    #[inline(always)]
    pub fn len(self) -> usize {
        self.end() - self.start()
    }

    /// Whether it covers nothing. A JSON value is never empty, so this marks an absent field.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    /// The same offsets as a range.
    #[inline(always)]
    pub fn range(self) -> Range<usize> {
        self.start()..self.end()
    }

    /// The bytes that it covers in `buffer`.
    #[inline(always)]
    pub fn of(self, buffer: &[u8]) -> &[u8] {
        &buffer[self.range()]
    }
}

impl ArchivedSpan {
    /// Its offsets, which may be anything if it came from outside.
    #[inline(always)]
    pub(crate) fn range(&self) -> Range<usize> {
        self.start.to_native() as usize..self.end.to_native() as usize
    }
}
