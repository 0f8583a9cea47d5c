//! Cutting a stream whose records are lines of any text.

use super::{Form, Part, Supply, count_lines};
use crate::refusal::ExcerptBuilder;
use crate::{Refusal, Span};
use std::sync::Arc;

const HEADING_BYTES_MAX: usize = 64 << 10;

/// The lines that start with `#` and say how to read those after them, as in Zeek's logs. There is one
/// for each first word: the last.
#[derive(Default)]
pub struct Heading(Arc<str>);

impl Heading {
    /// Its lines, each with its line break.
    pub fn text(&self) -> &str {
        &self.0
    }

    /// Takes the heading's lines from the start of `lines`. Returns their length, and that of the
    /// other lines after them.
    pub fn advance(&mut self, lines: &[u8]) -> (usize, usize) {
        let mut length = 0;
        // A file whose lines end in CR alone is one line, and must not pass for a heading.
        let is_own = |line: &&[u8]| line[0] == b'#' && !line.trim_ascii_end().contains(&b'\r');
        for line in lines.split_inclusive(|&it| it == b'\n').take_while(is_own) {
            length += line.len();
            let line = String::from_utf8_lossy(line.trim_ascii_end());
            let name = line.split_ascii_whitespace().next();
            let others = self.0.lines().filter(|it| it.split_ascii_whitespace().next() != name);
            let text: String = others.chain([&*line]).flat_map(|it| [it, "\n"]).collect();
            self.0 = if text.len() > HEADING_BYTES_MAX { "".into() } else { text.into() };
        }
        let rest = &lines[length..];
        (length, memchr::memmem::find(rest, b"\n#").map_or(rest.len(), |it| it + 1))
    }
}

/// Finds the whole lines of one file. Its [`Form::Records`] parts are not for a validator.
pub struct LineSplitter {
    bytes_max: usize,
    line: u64,
    /// A line past the size limit, which is dropped as it is read.
    oversized: Option<ExcerptBuilder>,
    heading: Option<Heading>,
}

impl LineSplitter {
    /// A splitter that waits for no line longer than `bytes_max`.
    pub fn new(bytes_max: usize) -> Self {
        Self { bytes_max, line: 1, oversized: None, heading: None }
    }

    /// The same, for lines under a [`Heading`].
    pub fn headed(bytes_max: usize) -> Self {
        Self { heading: Some(Heading::default()), ..Self::new(bytes_max) }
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
        while start < end {
            let ((skipped, length), form) = match &mut self.heading {
                Some(it) => (it.advance(&bytes[start..end]), Form::Headed(it.0.clone())),
                None => ((0, end - start), Form::Records),
            };
            self.line += count_lines(&bytes[start..start + skipped]);
            let span = Span::new(start + skipped, start + skipped + length);
            parts.extend((length > 0).then_some(Part { file, line: self.line, span, form }));
            self.line += count_lines(span.of(bytes));
            start = span.end();
        }
        if bytes.len() - end <= self.bytes_max {
            return end;
        }
        self.oversized.insert(ExcerptBuilder::default()).push(&bytes[end..]);
        bytes.len()
    }
}
