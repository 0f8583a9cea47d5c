//! Decoders: from lines of another format to StarIntel documents, which are then checked like any.

use serde_json::Value;
use starplane_codec::{Category, Chunk, Excerpt, Form, Part, Refusal, Span, quote};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// How many bytes of documents one chunk of lines may become.
const OUTPUT_BYTES_MAX: usize = 256 << 20;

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

    /// The documents of a chunk of lines, each with the file and number of its line.
    pub(crate) fn decode(&self, lines: &Chunk, bytes_max: usize) -> Chunk {
        let (mut bytes, mut parts) = (Vec::new(), Vec::new());
        for part in &lines.parts {
            if part.form != Form::Records {
                parts.push(part.clone());
                continue;
            }
            for (line, text) in
                (part.line..).zip(part.span.of(&lines.bytes).split(|&it| it == b'\n'))
            {
                let mut push = |span, form| parts.push(Part { file: part.file, line, span, form });
                let refused = |refusal, whole: bool| {
                    let excerpt = Excerpt::of(text);
                    let prefix = if whole { text.into() } else { excerpt.prefix.clone() };
                    Form::Refused(Box::new((refusal, Some(Excerpt { prefix, ..excerpt }))))
                };
                if text.len() > bytes_max {
                    push(
                        Span::default(),
                        refused(Refusal::too_large(text.len() as u64, bytes_max), false),
                    );
                    continue;
                }
                match self.decode_line(text, bytes.len()) {
                    Err(problem) => push(
                        Span::default(),
                        refused(Refusal::new(Category::Undecodable, "$", problem), true),
                    ),
                    Ok(documents) => documents.iter().for_each(|document| {
                        let start = bytes.len();
                        serde_json::to_writer(&mut bytes, document).expect("a Vec takes any write");
                        push(Span::new(start, bytes.len()), Form::Record { sound: true });
                    }),
                }
            }
        }
        Chunk { bytes: bytes.into(), files: lines.files.clone(), parts }
    }

    fn decode_line(&self, line: &[u8], made_bytes: usize) -> Result<Vec<Value>, String> {
        let line = str::from_utf8(line).map_err(|_| "the line is not UTF-8; convert the file")?;
        let line = line.trim_start_matches('\u{feff}').trim_end_matches('\r');
        if line.trim().is_empty() {
            return Ok(Vec::new());
        } else if made_bytes > OUTPUT_BYTES_MAX {
            return Err("the lines before it made over 256 MiB of documents; send it again".into());
        }
        let decoded = catch_unwind(AssertUnwindSafe(|| self.decoder.decode(line, &self.dataset)));
        let decoded = decoded.map_err(|_| "the decoder crashed on this line")?;
        decoded.map_err(|reason| format!("the decoder refused it: {}", quote(&reason.to_string())))
    }
}
