//! Decoders: from lines of another format to StarIntel documents, which are then checked like any.

use serde_json::Value;
use starplane_codec::{Category, Chunk, ChunkCursor, Excerpt, Form, Part, Refusal, Span, quote};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// A chunk of lines is decoded in steps of this much, since a short line may make a long refusal.
const STEP_RECORDS: usize = 8192;
const STEP_BYTES: usize = 4 << 20;

/// Reads a format that has one record on each line. Lines are decoded in parallel, so it has no
/// state. It must give the same documents for the same line, or a resend would not be a duplicate.
pub trait Decoder: Send + Sync + 'static {
    /// The documents of one line, which is not blank and has no line break. They belong in
    /// `dataset`. On an error the line goes to quarantine.
    fn decode(&self, line: &str, dataset: &str) -> Result<Vec<Value>, crate::workflow::Rejection>;
}

/// A decoder, and the dataset that it is to fill.
#[derive(Clone)]
pub struct Decoding {
    decoder: Arc<dyn Decoder>,
    dataset: Arc<str>,
}

impl Decoding {
    pub(crate) fn new(decoder: &Arc<dyn Decoder>, dataset: &str) -> Self {
        Self { decoder: decoder.clone(), dataset: dataset.into() }
    }

    /// Takes some lines from the start of a chunk, and returns their documents, each with the file
    /// and number of its line.
    fn decode(&self, lines: &mut Chunk, bytes_max: usize) -> Chunk {
        let (mut bytes, mut parts, mut done) = (Vec::new(), Vec::new(), 0);
        while let Some(part) = lines
            .parts
            .get_mut(done)
            .filter(|_| parts.len() < STEP_RECORDS && bytes.len() < STEP_BYTES)
        {
            if part.form != Form::Records {
                parts.push(part.clone());
                done += 1;
                continue;
            }
            let (file, line, span, rest) =
                (part.file, part.line, part.span, part.span.of(&lines.bytes));
            let text = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
            (part.line, part.span) =
                (line + 1, Span::new(span.end().min(span.start() + text.len() + 1), span.end()));
            done += usize::from(part.span.is_empty());
            match self.decode_line(text, bytes_max) {
                Err(refused) => parts.push(Part {
                    file,
                    line,
                    span: Span::default(),
                    form: Form::Refused(refused),
                }),
                Ok(documents) => parts.extend(documents.iter().map(|document| {
                    let start = bytes.len();
                    serde_json::to_writer(&mut bytes, document).expect("a Vec takes any write");
                    Part {
                        file,
                        line,
                        span: Span::new(start, bytes.len()),
                        form: Form::Record { sound: true },
                    }
                })),
            }
        }
        lines.parts.drain(..done);
        Chunk { bytes: bytes.into(), files: lines.files.clone(), parts }
    }

    fn decode_line(
        &self,
        line: &[u8],
        bytes_max: usize,
    ) -> Result<Vec<Value>, Box<(Refusal, Option<Excerpt>)>> {
        if line.len() > bytes_max {
            return Err((
                Refusal::too_large(line.len() as u64, bytes_max),
                Some(Excerpt::of(line)),
            )
                .into());
        }
        let refuse = |problem: &str| {
            Box::new((
                Refusal::new(Category::Undecodable, "$", problem),
                Some(Excerpt::whole(line)),
            ))
        };
        let text =
            str::from_utf8(line).map_err(|_| refuse("the line is not UTF-8; convert the file"))?;
        let text = text.trim_start_matches('\u{feff}').trim_end_matches('\r');
        if text.trim().is_empty() {
            return Ok(Vec::new());
        }
        let decoded = catch_unwind(AssertUnwindSafe(|| self.decoder.decode(text, &self.dataset)));
        let decoded = decoded.map_err(|_| refuse("the decoder crashed on this line"))?;
        decoded.map_err(|reason| {
            refuse(&format!("the decoder refused it: {}", quote(&reason.to_string())))
        })
    }
}

/// The records of one chunk of input, and how far they have been checked.
#[derive(Default)]
pub(crate) struct Records {
    /// Documents. For a decoder's input, those of the lines that were last decoded.
    pub chunk: Chunk,
    pub cursor: ChunkCursor,
    lines: Option<(Decoding, Chunk)>,
}

impl Records {
    pub fn new(input: Chunk, decoding: Option<&Decoding>) -> Self {
        match decoding {
            Some(decoding) => Self { lines: Some((decoding.clone(), input)), ..Self::default() },
            None => Self { chunk: input, ..Self::default() },
        }
    }

    /// Decodes more lines, if all that came of the last have been checked. Returns the memory that
    /// this took.
    pub fn refill(&mut self, bytes_max: usize) -> usize {
        let Some((decoding, lines)) =
            self.lines.as_mut().filter(|_| self.cursor.is_done(&self.chunk))
        else {
            return 0;
        };
        (self.chunk, self.cursor) = (decoding.decode(lines, bytes_max), ChunkCursor::default());
        self.chunk.weight()
    }

    pub fn is_done(&self) -> bool {
        self.cursor.is_done(&self.chunk)
            && self.lines.iter().all(|(_, lines)| lines.parts.is_empty())
    }
}
