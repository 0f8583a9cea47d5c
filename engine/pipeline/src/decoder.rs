//! Decoders: from records of another format to StarIntel documents, which are then checked like any.

use crate::Framing;
use crate::workflow::Rejection;
use serde::Serialize;
use starplane_codec::{Category, Chunk, ChunkCursor, Excerpt, Form, Part, Refusal, Span, quote};
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// A chunk is decoded in steps of this much, since a short record may make a long refusal.
const STEP_RECORDS: usize = 8192;
const STEP_BYTES: usize = 4 << 20;

/// How many records made no document, by the reason.
pub type PassedOver = BTreeMap<String, u64>;

/// Reads a format. Records are decoded in parallel, so it has no state. It must give the same
/// documents for the same record, or a resend would not be a duplicate.
pub trait Decoder: Send + Sync + 'static {
    /// How its records lie in a stream: as lines, or as an export.
    fn framing(&self) -> Framing {
        Framing::Lines
    }

    /// Gives `out` the documents of one record, which is not blank. On an error they are dropped,
    /// and the record goes to quarantine.
    fn decode(&self, record: &str, out: &mut Decoded) -> Result<(), Rejection>;
}

/// What a decoder means by a document.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sense {
    Sighting,
    Deletion,
}

/// Collects what comes of one record.
pub struct Decoded<'a> {
    dataset: &'a str,
    context: &'a str,
    origin: (u32, u64),
    step: &'a mut Step,
}

#[derive(Default)]
struct Step {
    bytes: Vec<u8>,
    parts: Vec<Part>,
    /// For each that is not a plain document, where it starts.
    senses: Vec<(usize, Sense)>,
    passed: BTreeMap<&'static str, u64>,
}

impl<'a> Decoded<'a> {
    /// The dataset that the documents belong in.
    pub fn dataset(&self) -> &'a str {
        self.dataset
    }

    /// In an export, the members that stood before the record's array, as a JSON object.
    pub fn context(&self) -> &'a str {
        self.context
    }

    /// Offers a document.
    pub fn document(&mut self, document: &impl Serialize) -> Result<(), Rejection> {
        let (Step { bytes, parts, .. }, (file, line)) = (&mut *self.step, self.origin);
        let start = bytes.len();
        serde_json::to_writer(&mut *bytes, document)?;
        let (span, form) = (Span::new(start, bytes.len()), Form::Record { sound: true });
        parts.push(Part { file, line, span, form });
        Ok(())
    }

    /// Offers one whose source changes it without a new version. If other content is stored at this
    /// version, that stays, and this is a duplicate.
    pub fn sighting(&mut self, document: &impl Serialize) -> Result<(), Rejection> {
        self.step.senses.push((self.step.bytes.len(), Sense::Sighting));
        self.document(document)
    }

    /// Deletes what has this document's ID, unless that has a higher version.
    pub fn deletion(&mut self, document: &impl Serialize) -> Result<(), Rejection> {
        self.step.senses.push((self.step.bytes.len(), Sense::Deletion));
        self.document(document)
    }

    /// Counts the record as sound, but of a sort that makes no document.
    pub fn pass_over(&mut self, reason: &'static str) -> Result<(), Rejection> {
        *self.step.passed.entry(reason).or_default() += 1;
        Ok(())
    }
}

/// A decoder, and the dataset that it is to fill.
#[derive(Clone)]
pub struct Decoding {
    pub(crate) decoder: Arc<dyn Decoder>,
    dataset: Arc<str>,
}

impl Decoding {
    pub(crate) fn new(decoder: &Arc<dyn Decoder>, dataset: &str) -> Self {
        Self { decoder: decoder.clone(), dataset: dataset.into() }
    }

    /// Takes some records from the start of a chunk, and decodes them.
    fn decode(&self, input: &mut Chunk, bytes_max: usize) -> Step {
        let (mut step, mut done) = (Step::default(), 0);
        step.bytes.reserve(STEP_BYTES.min(input.bytes.len() * 2));
        while let Some(part) = input
            .parts
            .get_mut(done)
            .filter(|_| step.parts.len() < STEP_RECORDS && step.bytes.len() < STEP_BYTES)
        {
            let (file, line, span, rest) =
                (part.file, part.line, part.span, part.span.of(&input.bytes));
            let (record, context) = match &part.form {
                Form::Item(whole) if span.is_empty() => (whole.as_bytes(), "{}"),
                Form::Item(context) => (rest, &**context),
                Form::Records => {
                    let text = &rest[..memchr::memchr(b'\n', rest).unwrap_or(rest.len())];
                    (part.line, part.span) = (
                        line + 1,
                        Span::new(span.end().min(span.start() + text.len() + 1), span.end()),
                    );
                    (text, "{}")
                }
                _ => {
                    step.parts.push(Part { span: Span::default(), ..part.clone() });
                    (&[][..], "{}")
                }
            };
            done += usize::from(part.form != Form::Records || part.span.is_empty());
            let (bytes, parts, senses) = (step.bytes.len(), step.parts.len(), step.senses.len());
            let out =
                Decoded { dataset: &self.dataset, context, origin: (file, line), step: &mut step };
            if let Err(refused) = self.decode_record(record, out, bytes_max) {
                step.bytes.truncate(bytes);
                step.parts.truncate(parts);
                step.senses.truncate(senses);
                step.parts.push(Part {
                    file,
                    line,
                    span: Span::default(),
                    form: Form::Refused(refused),
                });
            }
        }
        input.parts.drain(..done);
        step
    }

    fn decode_record(
        &self,
        record: &[u8],
        mut out: Decoded,
        bytes_max: usize,
    ) -> Result<(), Box<(Refusal, Option<Excerpt>)>> {
        if record.len() > bytes_max {
            return Err((
                Refusal::too_large(record.len() as u64, bytes_max),
                Some(Excerpt::of(record)),
            )
                .into());
        }
        let refuse = |problem: &str| {
            Box::new((
                Refusal::new(Category::Undecodable, "$", problem),
                Some(Excerpt::whole(record)),
            ))
        };
        let text =
            str::from_utf8(record).map_err(|_| refuse("it is not UTF-8; convert the file"))?;
        let text = text.trim_start_matches('\u{feff}').trim_end_matches('\r');
        if text.trim().is_empty() {
            return Ok(());
        }
        let decoded = catch_unwind(AssertUnwindSafe(|| self.decoder.decode(text, &mut out)));
        let decoded = decoded.map_err(|_| refuse("the decoder crashed on it"))?;
        decoded.map_err(|reason| {
            refuse(&format!("the decoder refused it: {}", quote(&reason.to_string())))
        })
    }
}

/// The records of one chunk of input, and how far they have been checked.
#[derive(Default)]
pub(crate) struct Records {
    /// Documents. For a decoder's input, those of the records that were last decoded.
    pub chunk: Chunk,
    pub cursor: ChunkCursor,
    /// Where each of those starts that is not a plain document, in order.
    pub senses: Vec<(usize, Sense)>,
    pub passed: PassedOver,
    input: Option<(Decoding, Chunk)>,
}

impl Records {
    pub fn new(input: Chunk, decoding: Option<&Decoding>) -> Self {
        match decoding {
            Some(decoding) => Self { input: Some((decoding.clone(), input)), ..Self::default() },
            None => Self { chunk: input, ..Self::default() },
        }
    }

    /// Decodes more, if all that came of the last have been checked. Returns the memory that this
    /// took.
    pub fn refill(&mut self, bytes_max: usize) -> usize {
        let Some((decoding, input)) =
            self.input.as_mut().filter(|_| self.cursor.is_done(&self.chunk))
        else {
            return 0;
        };
        let Step { mut bytes, parts, senses, passed } = decoding.decode(input, bytes_max);
        // Budgets count a chunk's length, so it must not hold on to much more.
        bytes.shrink_to(bytes.len() * 3 / 2);
        self.chunk = Chunk { bytes: bytes.into(), files: input.files.clone(), parts };
        (self.cursor, self.senses) = (ChunkCursor::default(), senses);
        self.passed = passed.into_iter().map(|(reason, count)| (reason.into(), count)).collect();
        self.chunk.weight()
    }

    pub fn is_done(&self) -> bool {
        self.cursor.is_done(&self.chunk)
            && self.input.iter().all(|(_, input)| input.parts.is_empty())
    }
}
