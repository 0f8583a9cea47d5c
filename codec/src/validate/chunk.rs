//! Checking every record of a chunk.
//!
//! A valid document on a line of its own is found and checked in the same pass. Anything else is
//! first given its boundaries, by the same rules that the splitter follows.

use super::{Validator, Walk};
use crate::json::lexer::Lexer;
use crate::split::{self, Boundary, Context, Supply};
use crate::{Category, Chunk, Document, Excerpt, Form, Refusal, Span};

/// One record of a chunk, and its verdict.
pub struct Checked<'a> {
    /// The position of its file in [`Chunk::files`].
    pub file: u32,
    /// The line that it starts on, counted from 1.
    pub line: u64,
    /// Where it is in the chunk, as it was sent.
    pub sent: Span,
    /// What stands for it, if it is too large to keep.
    pub excerpt: Option<Excerpt>,
    /// The document, or why it is not one.
    pub verdict: Result<Document<'a>, Refusal>,
}

/// How far the checking of a chunk has come.
#[derive(Clone, Copy, Debug, Default)]
pub struct ChunkCursor {
    part: usize,
    /// Bytes and lines passed within that part.
    offset: usize,
    lines: u64,
    /// How much of that part is known to be UTF-8.
    utf8_end: Option<usize>,
}

impl ChunkCursor {
    /// Whether every record of `chunk` has been seen.
    pub fn is_done(&self, chunk: &Chunk) -> bool {
        self.part == chunk.parts.len()
    }

    fn next_part(&mut self) {
        *self = Self { part: self.part + 1, ..Self::default() };
    }
}

impl Validator {
    /// Checks the record at `cursor`, and moves the cursor past it.
    #[inline]
    pub fn check_next<'a>(
        &'a mut self,
        chunk: &'a Chunk,
        cursor: &mut ChunkCursor,
    ) -> Option<Checked<'a>> {
        let (part, bytes, start) = loop {
            let part = chunk.parts.get(cursor.part)?;
            let bytes = part.span.of(&chunk.bytes);
            let (start, lines) = split::skip_gap(bytes, cursor.offset);
            cursor.lines += lines;
            if start < bytes.len() || part.form != Form::Records {
                break (part, bytes, start);
            }
            cursor.next_part();
        };
        let (file, line) = (part.file, part.line + cursor.lines);
        let checked = |span: Span, excerpt, verdict| {
            let base = part.span.start();
            let sent = Span::new(base + span.start(), base + span.end());
            Some(Checked { file, line, sent, excerpt, verdict })
        };
        let (span, sound) = match &part.form {
            Form::Records => {
                if let Some(end) = self.check_in_line(bytes, start, cursor) {
                    cursor.offset = end;
                    let (dtype, found) = (self.trail.dtype, &self.trail.found);
                    let document = Document { json: &bytes[start..end], dtype, found };
                    return checked(Span::new(start, end), None, Ok(document));
                }
                let end = split::record_end(bytes, start, Context::Top, Supply::Ended);
                let Boundary { end, sound } = end.expect("every record ends with its input");
                cursor.offset = end;
                cursor.lines += split::count_lines(&bytes[start..cursor.offset]);
                if cursor.utf8_end.is_some_and(|end| end < cursor.offset) {
                    cursor.utf8_end = None;
                }
                (Span::new(start, end), sound)
            }
            &Form::Record { sound } => {
                cursor.next_part();
                (Span::new(start, bytes.len()), sound)
            }
            Form::Item(_) | Form::Headed(_) => {
                cursor.next_part();
                (Span::new(start, bytes.len()), false)
            }
            Form::Refused(refused) => {
                cursor.next_part();
                return checked(Span::default(), refused.1.clone(), Err(refused.0.clone()));
            }
        };
        let verdict = self.check_at(span.of(bytes), line, sound);
        let too_large = matches!(&verdict, Err(refusal) if refusal.category == Category::TooLarge);
        let excerpt = too_large.then(|| Excerpt::of(span.of(bytes)));
        checked(span, excerpt, verdict)
    }

    /// The end of the record at `start`, if it is a valid document on one line.
    #[inline]
    fn check_in_line(
        &mut self,
        bytes: &[u8],
        start: usize,
        cursor: &mut ChunkCursor,
    ) -> Option<usize> {
        let utf8_end = *cursor.utf8_end.get_or_insert_with(|| {
            let rest = simdutf8::compat::from_utf8(&bytes[start..]);
            rest.map_or_else(|error| start + error.valid_up_to(), |_| bytes.len())
        });
        let mut walk = Walk { contract: &self.contract, trail: &mut self.trail };
        let line = Lexer::one_line(bytes.get(start..utf8_end)?);
        let length = walk.document(line, self.limits.depth_max).ok()?;
        let alone = split::stands_alone(bytes, start + length, Supply::Ended) == Some(true);
        (alone && length <= self.limits.bytes_max).then_some(start + length)
    }
}
