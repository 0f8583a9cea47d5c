//! What decoders make.

use crate::workflow::{Message, Rejection};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use starplane_codec::{Category, Contract, Excerpt, Form, Part, Refusal, Span};
use std::any::Any;
use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::sync::Arc;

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
    /// What the decoder has made of the current context.
    pub memo: Option<Arc<dyn Any + Send + Sync>>,
}

/// Collects what comes of records.
pub struct Decoded<'a> {
    /// The line that is being read. A [`Listener`](super::Listener) moves it on.
    pub line: u64,
    pub(super) file: u32,
    pub(super) name: &'a str,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    handling: Option<&'a Value>,
    data: BTreeMap<(), ()>,
    extensions: &'a Message,
}

impl<'a> Decoded<'a> {
    /// The dataset that the documents belong in.
    pub fn dataset(&self) -> &'a str {
        self.dataset
    }

    /// The name of the file, or of whatever else the record came from.
    pub fn origin(&self) -> &'a str {
        self.name
    }

    /// In an export, the members that stood before the record's array, as a JSON object. For lines
    /// under a heading, that.
    pub fn context(&self) -> &'a str {
        self.context
    }

    /// What `read` makes of the [context](Decoded::context). It is kept for the records that follow.
    pub fn context_as<T: Any + Send + Sync>(&mut self, read: impl FnOnce(&str) -> T) -> Arc<T> {
        let memo = self.step.memo.get_or_insert_with(|| Arc::new(read(self.context)));
        memo.clone().downcast().expect("a decoder reads its context in one way")
    }

    /// Offers the document that `write` appends, on one line. With `is_sighting`, that is as a
    /// [sighting](Decoded::sighting).
    #[inline]
    pub fn write(
        &mut self,
        is_sighting: bool,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), Rejection>,
    ) -> Result<(), Rejection> {
        let start = self.step.bytes.len();
        write(&mut self.step.bytes)?;
        self.step.senses.extend(is_sighting.then_some((start, Sense::Sighting)));
        self.push(Span::new(start, self.step.bytes.len()), Form::Record { sound: true });
        Ok(())
    }

    /// Offers a document.
    pub fn document(&mut self, document: &impl Serialize) -> Result<(), Rejection> {
        self.write(false, |bytes| Ok(serde_json::to_writer(bytes, document)?))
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
        address: (&str, &str),
        time: jiff::Timestamp,
        payload: &impl Serialize,
        records: u64,
    ) -> Result<(), Rejection> {
        self.marked_message(address, (time, None), payload, records)
    }

    /// Like [`Decoded::message`], with a `handling` that may make it restricted.
    pub fn marked_message(
        &mut self,
        (to, key): (&str, &str),
        (time, handling): (jiff::Timestamp, Option<&Value>),
        payload: &impl Serialize,
        records: u64,
    ) -> Result<(), Rejection> {
        let message = Message::new(to, key, payload)?;
        let envelope = Envelope {
            id: &Message::id_of([self.dataset, to, key, message.payload.get()]),
            dataset: self.dataset,
            dtype: Message::DTYPE,
            schema_version: Contract::VERSION,
            version: 1,
            date_added: time,
            date_updated: time,
            sources: [],
            evidence: [],
            handling,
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

    /// Counts a [`Listener`](super::Listener)'s records. One of a [`Decoder`](super::Decoder)'s is
    /// counted for it at each call.
    pub fn count(&mut self, readout: Readout) {
        self.step.readout += readout;
    }

    /// Counts this many records more.
    pub fn count_records(&mut self, records: u64) {
        self.step.readout.records += records;
    }

    fn offer(&mut self, sense: Sense, document: &impl Serialize) -> Result<(), Rejection> {
        self.step.senses.push((self.step.bytes.len(), sense));
        self.document(document)
    }

    pub(super) fn push(&mut self, span: Span, form: Form) {
        self.step.parts.push(Part { file: self.file, line: self.line, span, form });
    }
}
