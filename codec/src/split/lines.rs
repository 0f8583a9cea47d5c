//! Cutting a stream whose records are lines of any text.

use super::{Form, Part, Supply, count_lines};
use crate::refusal::ExcerptBuilder;
use crate::{Refusal, Span};

/// Finds the whole lines of one file. Its [`Form::Records`] parts are not for a validator.
pub struct LineSplitter {
    bytes_max: usize,
    line: u64,
    /// A line past the size limit, which is dropped as it is read.
    oversized: Option<ExcerptBuilder>,
}

impl LineSplitter {
    /// A splitter that waits for no line longer than `bytes_max`.
    pub fn new(bytes_max: usize) -> Self {
        Self { bytes_max, line: 1, oversized: None }
    }

    /// Like [`Splitter::split`](crate::Splitter::split).
    pub fn split(
        &mut self,
        bytes: &[u8],
        mut start: usize,
        supply: Supply,
        file: u32,
        parts: &mut Vec<Part>,
    ) -> usize {
        let last = (supply == Supply::Ended).then_some(bytes.len());
        if let Some(mut excerpt) = self.oversized.take() {
            let end = memchr::memchr(b'\n', &bytes[start..]).map(|length| start + length).or(last);
            excerpt.push(&bytes[start..end.unwrap_or(bytes.len())]);
            let Some(end) = end else {
                self.oversized = Some(excerpt);
                return bytes.len();
            };
            let excerpt = excerpt.finish();
            let refusal = Refusal::too_large(excerpt.length, self.bytes_max);
            let form = Form::Refused(Box::new((refusal, Some(excerpt))));
            parts.push(Part { file, line: self.line, span: Span::default(), form });
            start = end;
        }
        let whole = || memchr::memrchr(b'\n', &bytes[start..]).map_or(start, |at| start + at + 1);
        let end = last.unwrap_or_else(whole);
        if end > start {
            let span = Span::new(start, end);
            parts.push(Part { file, line: self.line, span, form: Form::Records });
            self.line += count_lines(span.of(bytes));
        }
        if bytes.len() - end <= self.bytes_max {
            return end;
        }
        self.oversized.insert(ExcerptBuilder::default()).push(&bytes[end..]);
        bytes.len()
    }
}
