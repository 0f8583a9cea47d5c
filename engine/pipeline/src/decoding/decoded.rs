//! What decoders make.

use crate::workflow::{Message, Rejection};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use starplane_codec::{Category, Contract, Excerpt, Form, Part, Refusal, Span};
use std::collections::BTreeMap;
use std::ops::AddAssign;

/// What became of a decoder's records, apart from the outcomes of their documents.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Readout {
    /// All of them.
    pub records: u64,
    /// Those that were sound, and made nothing, by the reason.
    pub passed_over: BTreeMap<String, u64>,
    /// Those that were damaged on their way through the air, by the reason.
    pub noise: BTreeMap<String, u64>,
    /// How many of those were only counted. The others are refused as any record is.
    pub unsampled: u64,
}

impl AddAssign for Readout {
    fn add_assign(&mut self, other: Self) {
        (self.records, self.unsampled) =
            (self.records + other.records, self.unsampled + other.unsampled);
        for (own, more) in
            [(&mut self.passed_over, other.passed_over), (&mut self.noise, other.noise)]
        {
            more.into_iter().for_each(|(reason, count)| *own.entry(reason).or_default() += count);
        }
    }
}

fn count(counts: &mut BTreeMap<String, u64>, reason: &str, more: u64) {
    match counts.get_mut(reason) {
        Some(count) => *count += more,
        None => drop(counts.insert(reason.into(), more)),
    }
}

/// What a decoder means by a document.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sense {
    Sighting,
    Deletion,
    /// It is a message, whose outcome is that of this many records.
    Message(u64),
}

/// All that has come of some records.
#[derive(Default)]
pub(super) struct Step {
    pub bytes: Vec<u8>,
    pub parts: Vec<Part>,
    /// For each that is not a plain document, where it starts.
    pub senses: Vec<(usize, Sense)>,
    pub readout: Readout,
}

/// Collects what comes of records.
pub struct Decoded<'a> {
    /// The line that is being read. A [`Listener`](super::Listener) moves it on.
    pub line: u64,
    pub(super) file: u32,
    pub(super) dataset: &'a str,
    pub(super) context: &'a str,
    pub(super) step: &'a mut Step,
}

/// The form that a message has in the log.
#[derive(Serialize)]
struct Envelope<'a> {
    #[serde(rename = "_id")]
    id: &'a str,
    dataset: &'a str,
    dtype: &'a str,
    schema_version: &'a str,
    version: u64,
    date_added: jiff::Timestamp,
    date_updated: jiff::Timestamp,
    sources: [(); 0],
    evidence: [(); 0],
    data: BTreeMap<(), ()>,
    extensions: &'a Message,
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
        let start = self.step.bytes.len();
        serde_json::to_writer(&mut self.step.bytes, document)?;
        self.push(Span::new(start, self.step.bytes.len()), Form::Record { sound: true });
        Ok(())
    }

    /// Offers one whose source changes it without a new version. If other content is stored at this
    /// version, that stays, and this is a duplicate.
    pub fn sighting(&mut self, document: &impl Serialize) -> Result<(), Rejection> {
        self.offer(Sense::Sighting, document)
    }

    /// Deletes what has this document's ID, unless that has a higher version.
    pub fn deletion(&mut self, document: &impl Serialize) -> Result<(), Rejection> {
        self.offer(Sense::Deletion, document)
    }

    /// Sends `payload` to a key of a subdomain. The same message arrives only once, however often it
    /// is sent. Its outcome is counted for this many `records`.
    pub fn message(
        &mut self,
        (to, key): (&str, &str),
        time: jiff::Timestamp,
        payload: &impl Serialize,
        records: u64,
    ) -> Result<(), Rejection> {
        let message = Message::new(to, key, payload)?;
        let parts = [self.dataset, to, key, message.payload.get()];
        let hash = parts.iter().fold(Sha256::new(), |hash, part| {
            hash.chain_update((part.len() as u64).to_le_bytes()).chain_update(part)
        });
        let envelope = Envelope {
            id: &faster_hex::hex_string(&hash.finalize()[..16]),
            dataset: self.dataset,
            dtype: Message::DTYPE,
            schema_version: Contract::VERSION,
            version: 1,
            date_added: time,
            date_updated: time,
            sources: [],
            evidence: [],
            data: BTreeMap::new(),
            extensions: &message,
        };
        self.offer(Sense::Message(records), &envelope)
    }

    /// Counts the record as sound, but of a sort that makes no document.
    pub fn pass_over(&mut self, reason: &'static str) -> Result<(), Rejection> {
        count(&mut self.step.readout.passed_over, reason, 1);
        Ok(())
    }

    /// Sends a record to quarantine, and says why.
    pub fn refuse(&mut self, record: &[u8], problem: &str) {
        let refusal = Refusal::new(Category::Undecodable, "$", problem);
        self.push(Span::default(), Form::Refused((refusal, Some(Excerpt::whole(record))).into()));
    }

    /// Counts a [`Listener`](super::Listener)'s records. A [`Decoder`](super::Decoder)'s are counted
    /// for it.
    pub fn count(&mut self, readout: Readout) {
        self.step.readout += readout;
    }

    fn offer(&mut self, sense: Sense, document: &impl Serialize) -> Result<(), Rejection> {
        self.step.senses.push((self.step.bytes.len(), sense));
        self.document(document)
    }

    pub(super) fn push(&mut self, span: Span, form: Form) {
        self.step.parts.push(Part { file: self.file, line: self.line, span, form });
    }
}
