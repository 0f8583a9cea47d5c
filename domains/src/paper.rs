//! The envelope of the documents that cyber's, threat intelligence's and HUMINT's decoders make.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use starplane_codec::json::push_quoted;
use starplane_codec::{Contract, id};
use starplane_pipeline::Decoded;
use starplane_pipeline::workflow::{Effects, Rejection};
use std::borrow::Cow;
use std::io::Write;

pub(crate) type Text<'a> = Cow<'a, str>;
pub(crate) type Done = Result<(), Rejection>;

/// Whether the start of a file has all of these texts.
pub(crate) fn has_texts(start: &[u8], texts: &[&str]) -> bool {
    texts.iter().all(|text| memchr::memmem::find(start, text.as_bytes()).is_some())
}

/// Whether the start of a file is JSON with all of these keys.
pub(crate) fn has_keys(start: &[u8], keys: &[&str]) -> bool {
    matches!(start.trim_ascii_start(), [b'{' | b'[', ..])
        && keys.iter().all(|key| has_texts(start, &[&format!("\"{key}\"")]))
}

/// A time in seconds since the Unix epoch, or the nearest that a document can hold.
pub(crate) fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds.max(0)).unwrap_or(Timestamp::MAX)
}

/// The ID of the one thing of its `kind` that has this name in a dataset.
pub(crate) fn named_id(kind: &str, dataset: &str, name: &str) -> String {
    id::of_identity(kind, &[("dataset", dataset), ("name", name)])
}

/// A name as it is compared: in lower case, with single spaces.
pub(crate) fn folded(name: &str) -> String {
    name.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ")
}

/// An object without its members that are null, or an empty text or list.
pub(crate) fn pruned(mut value: Value) -> Value {
    if let Value::Object(members) = &mut value {
        members.retain(|_, it| {
            !it.is_null() && *it != "" && it.as_array().is_none_or(|it| !it.is_empty())
        });
    }
    value
}

/// The `data` of a `relation`.
#[derive(Serialize)]
pub(crate) struct Edge<'a> {
    pub subject: &'a str,
    pub predicate: &'a str,
    pub object: &'a str,
}

impl Edge<'_> {
    pub fn id(&self, dataset: &str) -> String {
        id::relation(dataset, self.subject, self.predicate, self.object)
    }

    /// Makes it, unless it is there.
    pub fn mention(&self, dataset: &str, effects: &mut Effects) -> Done {
        effects.mention("relation", &self.id(dataset), self)
    }
}

/// A document, but for its `data`.
#[derive(Default)]
pub(crate) struct Paper<'a> {
    pub id: &'a str,
    pub dtype: &'static str,
    pub version: u64,
    pub time: Timestamp,
    /// Its `provenance.tool`, which routes it.
    pub tool: &'static str,
    /// Its `provenance.method`, and what its source calls it.
    pub format: Option<&'static str>,
    pub original_id: Option<&'a str>,
    /// The name of the feed that it is from.
    pub source: Option<&'a str>,
    pub handling: Option<&'a Value>,
    pub extensions: Option<&'a Value>,
    /// Whether other content at its version makes it a duplicate, and no conflict.
    pub yields: bool,
}

/// JSON in the making.
pub(crate) struct Pen<'a>(&'a mut Vec<u8>);

impl Pen<'_> {
    #[inline(always)]
    pub fn raw(&mut self, json: &str) -> &mut Self {
        self.0.extend_from_slice(json.as_bytes());
        self
    }

    #[inline]
    pub fn text(&mut self, text: &str) -> &mut Self {
        push_quoted(self.0, text);
        self
    }

    #[inline]
    pub fn value(&mut self, value: &impl Serialize) -> &mut Self {
        serde_json::to_writer(&mut *self.0, value).expect("a Vec takes any write");
        self
    }

    /// Writes a `value` after its `start`, if there is one.
    #[inline(always)]
    fn optional(&mut self, start: &str, value: Option<impl Serialize>) -> &mut Self {
        match value {
            Some(value) => self.raw(start).value(&value),
            None => self,
        }
    }
}

impl Paper<'_> {
    /// Offers it with this `data`.
    pub fn offer(&self, data: &impl Serialize, out: &mut Decoded) -> Done {
        self.write(out, |pen| _ = pen.value(data))
    }

    /// Offers it with the `data` that a function writes. That may go on with more members.
    #[inline]
    pub fn write(&self, out: &mut Decoded, data: impl FnOnce(&mut Pen)) -> Done {
        let dataset = out.dataset();
        out.write(self.yields, |bytes| {
            let pen = &mut Pen(bytes);
            pen.raw(r#"{"_id":"#).text(self.id).raw(r#","dataset":"#).text(dataset);
            pen.raw(r#","dtype":""#).raw(self.dtype);
            pen.raw(r#"","schema_version":""#).raw(Contract::VERSION).raw(r#"","version":"#);
            let start = pen.value(&self.version.max(1)).raw(r#","date_added":"#).0.len();
            write!(pen.0, "\"{}\"", self.time)?;
            let time = start..pen.0.len();
            pen.raw(r#","date_updated":"#).0.extend_from_within(time);
            pen.raw(r#","sources":["#).optional(r#"{"kind":"feed","name":"#, self.source);
            pen.raw(if self.source.is_some() { "}" } else { "" }).raw(r#"],"evidence":[]"#);
            pen.optional(r#","handling":"#, self.handling);
            pen.raw(r#","provenance":{"tool":""#).raw(self.tool).raw("\"");
            pen.optional(r#","method":"#, self.format)
                .optional(r#","original_id":"#, self.original_id);
            data(pen.raw(r#"},"data":"#));
            pen.optional(r#","extensions":"#, self.extensions).raw("}");
            Ok(())
        })
    }
}
