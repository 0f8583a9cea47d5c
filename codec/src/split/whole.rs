//! Cutting nothing: a file that is one record.

use super::{Form, Part, Supply};
use crate::refusal::ExcerptBuilder;
use crate::{Refusal, Span};

/// Waits for the end of one file. Its part is not for a validator.
pub struct WholeSplitter {
    bytes_max: usize,
    /// What stands for a file past the size limit, which is dropped as it is read.
    oversized: Option<ExcerptBuilder>,
}

impl WholeSplitter {
    /// A splitter that holds no file longer than `bytes_max`.
    pub fn new(bytes_max: usize) -> Self {
        Self { bytes_max, oversized: None }
    }

    /// Like [`Splitter::split`](crate::Splitter::split).
    pub fn split(
        &mut self,
        bytes: &[u8],
        start: usize,
        supply: Supply,
        file: u32,
        parts: &mut Vec<Part>,
    ) -> usize {
        if self.oversized.is_some() || bytes.len() - start > self.bytes_max {
            self.oversized.get_or_insert_default().push(&bytes[start..]);
        }
        if supply != Supply::Ended {
            return if self.oversized.is_some() { bytes.len() } else { start };
        }
        let (span, form) = match self.oversized.take().map(ExcerptBuilder::finish) {
            None => (Span::new(start, bytes.len()), Form::Record { sound: false }),
            Some(excerpt) => {
                let refusal = Refusal::too_large(excerpt.length, self.bytes_max);
                (Span::default(), Form::Refused(Box::new((refusal, Some(excerpt)))))
            }
        };
        parts.push(Part { file, line: 1, span, form });
        bytes.len()
    }
}
