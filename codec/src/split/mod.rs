//! Cutting a byte stream into chunks that can be checked in parallel.
//!
//! A stream is NDJSON, pretty-printed documents one after another, or JSON arrays of documents. The
//! first two are cut wherever two records surely meet, without being read. An array has no such
//! place, so the splitter finds each of its items.

mod array;
mod boundary;
mod export;
mod lines;
mod whole;

pub use export::{ExportSplitter, Layout};
pub use lines::{Heading, LineSplitter};
pub use whole::WholeSplitter;

pub(crate) use boundary::{
    Boundary, Context, count_lines, record_end, skip_gap, stands_alone, trim_end,
};

use crate::refusal::ExcerptBuilder;
use crate::{Excerpt, Refusal, Span};
use array::{Expect, opens_array};
use boundary::{Resync, last_sure_cut};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Whole records from one or more files, in one buffer.
#[derive(Clone, Debug, Default)]
pub struct Chunk {
    /// The bytes as they were read.
    pub bytes: Bytes,
    /// The names of the files.
    pub files: Vec<Arc<str>>,
    /// The records, in order.
    pub parts: Vec<Part>,
}

impl Chunk {
    /// A chunk of whole records, each with its own file and line.
    pub fn of_records<'a>(records: impl IntoIterator<Item = (Arc<str>, u64, &'a [u8])>) -> Self {
        let (mut bytes, mut chunk) = (Vec::new(), Self::default());
        for (file, line, record) in records {
            let span = Span::new(bytes.len(), bytes.len() + record.len());
            bytes.extend_from_slice(record);
            let form = Form::Record { sound: false };
            chunk.parts.push(Part { file: chunk.files.len() as u32, line, span, form });
            chunk.files.push(file);
        }
        Self { bytes: bytes.into(), ..chunk }
    }

    /// The memory that it takes.
    pub fn weight(&self) -> usize {
        let excerpt = |part: &Part| match &part.form {
            Form::Refused(refused) => refused.1.as_ref().map_or(0, |it| it.prefix.len()),
            Form::Item(record) if part.span.is_empty() => record.len(),
            _ => 0,
        };
        let excerpts: usize = self.parts.iter().map(excerpt).sum();
        self.bytes.len() + self.parts.capacity() * size_of::<Part>() + excerpts
    }
}

/// A stretch of a [`Chunk`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    /// The position of its file in [`Chunk::files`].
    pub file: u32,
    /// The line that it starts on, counted from 1.
    pub line: u64,
    /// Where it is.
    pub span: Span,
    /// What it holds.
    pub form: Form,
}

/// What a [`Part`] holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    /// Any number of records, one after another.
    Records,
    /// Lines for a decoder, which stand under this heading.
    Headed(Arc<str>),
    /// Exactly one record.
    Record {
        /// Whether it is known to be sound JSON.
        sound: bool,
    },
    /// One record of an export, for a decoder. This has the members that stood before its array, or
    /// with an empty span, the record itself.
    Item(Arc<str>),
    /// Nothing: the splitter itself refused a record that was too large, or an array's punctuation.
    Refused(Box<(Refusal, Option<Excerpt>)>),
}

/// Whether more bytes will follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    /// They will, at once, so the last whole records may wait for them.
    Flowing,
    /// They may, but not yet.
    Paused,
    /// They will not.
    Ended,
}

/// An array is still read as one below this many lines of something else.
const STRAYS_MAX: u8 = 16;

enum State {
    /// At the start or after an array, and past this many records that are no objects, such as a
    /// title.
    Undecided(u8),
    Records,
    Array(Expect),
}

/// A record past the size limit, which is dropped as it is read.
struct Oversized {
    line: u64,
    resync: Resync,
    excerpt: ExcerptBuilder,
}

/// Finds the records of one file.
pub struct Splitter {
    bytes_max: usize,
    line: u64,
    state: State,
    oversized: Option<Oversized>,
    /// A file's faulty punctuation is reported once.
    punctuation_refused: bool,
}

/// One call's input and output.
struct Pass<'a> {
    bytes: &'a [u8],
    at: usize,
    supply: Supply,
    file: u32,
    parts: &'a mut Vec<Part>,
}

impl Splitter {
    /// A splitter that holds no record longer than `bytes_max`.
    pub fn new(bytes_max: usize) -> Self {
        let state = State::Undecided(0);
        Self { bytes_max, line: 1, state, oversized: None, punctuation_refused: false }
    }

    /// Adds the whole records of `bytes[start..]` to `parts`, and returns the offset after them.
    /// The next call must start with the bytes from there on.
    pub fn split(
        &mut self,
        bytes: &[u8],
        start: usize,
        supply: Supply,
        file: u32,
        parts: &mut Vec<Part>,
    ) -> usize {
        let mut pass = Pass { bytes, at: start, supply, file, parts };
        while self.step(&mut pass).is_some() {}
        pass.at
    }

    /// Makes some progress, or returns `None` if that takes more input.
    fn step(&mut self, pass: &mut Pass) -> Option<()> {
        if self.oversized.is_some() {
            return self.drop_oversized(pass);
        }
        let (start, _) = skip_gap(pass.bytes, pass.at);
        let Some(&first) = pass.bytes.get(start) else { return self.run_out(pass) };
        match self.state {
            State::Undecided(strays) if first == b'[' && opens_array(pass, start, strays)? => {
                self.punctuation(pass, start, State::Array(Expect::ItemOrClose));
            }
            State::Undecided(strays) if first != b'{' && strays < STRAYS_MAX => {
                return self.stray(pass, start, strays);
            }
            State::Undecided(_) => self.state = State::Records,
            State::Records => return self.records(pass, start),
            State::Array(expect) => return self.array(pass, start, expect),
        }
        Some(())
    }

    fn run_out(&mut self, pass: &mut Pass) -> Option<()> {
        // The indentation of the next record is kept, unless there is a flood of it.
        let indent = pass.bytes[pass.at..].iter().rev().take_while(|byte| b" \t".contains(byte));
        self.advance(pass, pass.bytes.len() - indent.take(256).count());
        if let (Supply::Ended, State::Array(expect)) = (pass.supply, &self.state)
            && *expect != Expect::Anything
        {
            self.refuse_punctuation(pass, "the array has no closing `]`; was the file cut short?");
        }
        None
    }

    fn stray(&mut self, pass: &mut Pass, start: usize, before: u8) -> Option<()> {
        let Some(boundary) = record_end(pass.bytes, start, Context::Top, pass.supply) else {
            return self.wait_for_record(pass, start, Context::Top);
        };
        self.emit(pass, boundary.end, Form::Records);
        self.state = State::Undecided(before + 1);
        Some(())
    }

    fn records(&mut self, pass: &mut Pass, start: usize) -> Option<()> {
        let cut = match pass.supply {
            Supply::Ended => Some(pass.bytes.len()),
            _ => last_sure_cut(&pass.bytes[start..]).map(|cut| start + cut),
        };
        let (mut end, mut next) = (cut.unwrap_or(pass.at), cut.unwrap_or(start));
        if cut.is_some() && pass.supply == Supply::Flowing {
            self.emit(pass, end, Form::Records);
            return None;
        }
        while next < pass.bytes.len()
            && let Some(boundary) = record_end(pass.bytes, next, Context::Top, pass.supply)
        {
            (end, next) = (boundary.end, skip_gap(pass.bytes, boundary.end).0);
        }
        if end > pass.at {
            self.emit(pass, end, Form::Records);
        }
        self.wait_for_record(pass, next, Context::Top)
    }

    /// Waits for the rest of the record at `start`, unless it is already too large.
    fn wait_for_record(&mut self, pass: &mut Pass, start: usize, context: Context) -> Option<()> {
        // Blanks may follow a record that is just within the limit.
        let length = trim_end(&pass.bytes[start..]).len();
        if length <= self.bytes_max && pass.bytes.len() - start <= 2 * self.bytes_max {
            return None;
        }
        self.advance(pass, start);
        let resync = Resync::new(pass.bytes, start, context);
        self.oversized =
            Some(Oversized { line: self.line, resync, excerpt: ExcerptBuilder::default() });
        Some(())
    }

    fn drop_oversized(&mut self, pass: &mut Pass) -> Option<()> {
        let (oversized, rest) = (self.oversized.as_mut()?, &pass.bytes[pass.at..]);
        let length = oversized.resync.scan(rest);
        let Some(length) = length.or((pass.supply == Supply::Ended).then_some(rest.len())) else {
            oversized.excerpt.push(rest);
            self.advance(pass, pass.bytes.len());
            return None;
        };
        let Oversized { line, mut excerpt, .. } = self.oversized.take()?;
        excerpt.push(trim_end(&rest[..length]));
        let excerpt = excerpt.finish();
        refuse(pass, line, Refusal::too_large(excerpt.length, self.bytes_max), Some(excerpt));
        self.advance(pass, pass.at + length);
        if let State::Array(expect) = &mut self.state {
            *expect = Expect::Anything;
        }
        Some(())
    }

    fn emit(&mut self, pass: &mut Pass, end: usize, form: Form) {
        let span = Span::new(pass.at, end);
        pass.parts.push(Part { file: pass.file, line: self.line, span, form });
        self.advance(pass, end);
    }

    fn advance(&mut self, pass: &mut Pass, to: usize) {
        self.line += count_lines(&pass.bytes[pass.at..to]);
        pass.at = to;
    }
}

fn refuse(pass: &mut Pass, line: u64, refusal: Refusal, excerpt: Option<Excerpt>) {
    let form = Form::Refused(Box::new((refusal, excerpt)));
    pass.parts.push(Part { file: pass.file, line, span: Span::default(), form });
}
