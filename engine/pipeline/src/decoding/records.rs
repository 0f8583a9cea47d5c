//! A chunk of input on its way to the validator, through any decoder that has no state.

use super::decoded::Step;
use super::{AnyDecoder, Decoded, Decoder, Decoding, Readout, Sense};
use starplane_codec::{Chunk, ChunkCursor, Excerpt, Form, Refusal, Span, quote};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// A chunk is decoded in steps of this much, since a short record may make a long refusal.
const STEP_RECORDS: usize = 8192;
const STEP_BYTES: usize = 4 << 20;
/// Room for the documents of the record that passes that.
const STEP_SLACK_BYTES: usize = 8 << 10;

/// Records that are yet to be decoded.
struct Input {
    decoder: Arc<dyn Decoder>,
    dataset: Arc<str>,
    chunk: Chunk,
}

impl Input {
    /// Takes some records from its start, and decodes them.
    fn decode(&mut self, bytes_max: usize) -> Step {
        let (Self { decoder, dataset, chunk }, mut step, mut done) = (self, Step::default(), 0);
        step.bytes.reserve(STEP_SLACK_BYTES + STEP_BYTES.min(chunk.bytes.len() * 4));
        while let Some(part) = chunk
            .parts
            .get_mut(done)
            .filter(|_| step.parts.len() < STEP_RECORDS && step.bytes.len() < STEP_BYTES)
        {
            let (file, line, span, rest) =
                (part.file, part.line, part.span, part.span.of(&chunk.bytes));
            let (name, step) = (&chunk.files[file as usize], &mut step);
            let mut out = Decoded { dataset, context: "{}", name, file, line, step };
            let is_lines = matches!(part.form, Form::Records | Form::Headed(_));
            if let Form::Headed(heading) = &part.form {
                out.context = heading;
            }
            let record = match &part.form {
                Form::Item(whole) if span.is_empty() => whole.as_bytes(),
                Form::Item(context) => {
                    out.context = context;
                    rest
                }
                Form::Records | Form::Headed(_) => {
                    let text = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
                    let next = span.end().min(span.start() + text.len() + 1);
                    (part.line, part.span) = (line + 1, Span::new(next, span.end()));
                    text
                }
                Form::Record { .. } => rest,
                Form::Refused(_) => {
                    out.step.readout.records += 1;
                    out.push(Span::default(), part.form.clone());
                    &[]
                }
            };
            decode_record(&**decoder, record, &mut out, bytes_max);
            if !is_lines || part.span.is_empty() {
                (done, step.memo) = (done + 1, None);
            }
        }
        chunk.parts.drain(..done);
        step
    }
}

fn decode_record(decoder: &dyn Decoder, record: &[u8], out: &mut Decoded, bytes_max: usize) {
    let trimmed = record.strip_prefix("\u{feff}".as_bytes()).unwrap_or(record);
    if trimmed.trim_ascii_start().is_empty() {
        return;
    }
    out.step.readout.records += 1;
    if record.len() > bytes_max {
        let refusal = Refusal::too_large(record.len() as u64, bytes_max);
        return out
            .push(Span::default(), Form::Refused((refusal, Some(Excerpt::of(record))).into()));
    }
    let Ok(text) = simdutf8::basic::from_utf8(trimmed) else {
        return out.refuse(record, "it is not UTF-8; convert the file");
    };
    let (bytes, parts, senses) =
        (out.step.bytes.len(), out.step.parts.len(), out.step.senses.len());
    let decode = AssertUnwindSafe(|| decoder.decode(text.trim_end_matches('\r'), out));
    let problem = match catch_unwind(decode) {
        Ok(Ok(())) => return,
        Ok(Err(reason)) => format!("the decoder refused it: {}", quote(&reason.to_string())),
        Err(_) => "the decoder crashed on it".into(),
    };
    out.step.bytes.truncate(bytes);
    out.step.parts.truncate(parts);
    out.step.senses.truncate(senses);
    out.refuse(record, &problem);
}

/// The records of one chunk of input, and how far they have been checked.
#[derive(Default)]
pub(crate) struct Records {
    /// Documents. For a decoder's input, those of the records that were last decoded.
    pub chunk: Chunk,
    pub cursor: ChunkCursor,
    /// Where each of those starts that is not a plain document, in order.
    pub senses: Vec<(usize, Sense)>,
    pub readout: Readout,
    /// Whether a listener made them of the time or of the stream's end, and of no chunk.
    pub is_unprompted: bool,
    input: Option<Input>,
}

impl Records {
    /// A stream decoder's input goes to its [`Listening`](super::Listening) instead.
    pub fn new(chunk: Chunk, decoding: Option<&Decoding>) -> Self {
        match decoding {
            Some(Decoding { decoder: AnyDecoder::Plain(decoder), dataset, .. }) => {
                let input = Input { decoder: decoder.clone(), dataset: dataset.clone(), chunk };
                Self { input: Some(input), ..Self::default() }
            }
            _ => Self { chunk, ..Self::default() },
        }
    }

    pub(super) fn of(step: Step, files: Vec<Arc<str>>) -> Self {
        let Step { mut bytes, parts, senses, readout, .. } = step;
        // Budgets count a chunk's length, so it must not hold on to much more.
        bytes.shrink_to(bytes.len() * 3 / 2);
        Self {
            chunk: Chunk { bytes: bytes.into(), files, parts },
            senses,
            readout,
            ..Self::default()
        }
    }

    /// Decodes more, if all that came of the last have been checked. Returns the memory that this
    /// took.
    pub fn refill(&mut self, bytes_max: usize) -> usize {
        let Some(mut input) = self.input.take_if(|_| self.cursor.is_done(&self.chunk)) else {
            return 0;
        };
        let decoded = Self::of(input.decode(bytes_max), input.chunk.files.clone());
        *self = Self { input: Some(input), ..decoded };
        self.chunk.weight()
    }

    pub fn is_done(&self) -> bool {
        self.cursor.is_done(&self.chunk) && self.input.iter().all(|it| it.chunk.parts.is_empty())
    }
}

impl Sense {
    /// That of the document at `sent`, among those of some [`Records`].
    #[inline]
    pub(crate) fn of(senses: &[(usize, Self)], sent: Span) -> Option<Self> {
        senses.binary_search_by_key(&sent.start(), |it| it.0).ok().map(|at| senses[at].1)
    }
}
