//! What is indexed of a document.

use super::words;
use crate::graph::Relation;
use crate::resolution::identifiers;
use serde_json::{Map, Value};
use tantivy::schema::{
    FAST, Field, INDEXED, IndexRecordOption, JsonObjectOptions, STRING, Schema, TextFieldIndexing,
    TextOptions,
};
use tantivy::{DateTime, Index, TantivyDocument};
use xxhash_rust::xxh3::xxh3_64;

const WORDS: &str = "words";
/// The members of the envelope that are searched, beside all of `data`.
pub(super) const ENVELOPE: [&str; 11] = [
    "title",
    "summary",
    "description",
    "aliases",
    "keywords",
    "labels",
    "tags",
    "notes",
    "language",
    "sources",
    "identifiers",
];
/// A relation's other fields are IDs, which the graph is for.
const OF_RELATIONS: [&str; 3] = ["predicate", "note", "description"];

/// The fields of the index. Nothing is stored in it: `address` leads to the log.
#[derive(Clone)]
pub struct Fields {
    /// All of them.
    pub schema: Schema,
    pub(super) name: Field,
    address: Field,
    pub(super) dataset: Field,
    pub(super) dtype: Field,
    pub(super) restricted: Field,
    pub(super) updated: Field,
    /// Every string, and each under its path.
    pub(super) text: Field,
    data: Field,
    /// The [`Mark`]s.
    pub(super) marks: Field,
}

/// Something exact that a service looks documents up by.
#[derive(Clone, Copy)]
pub(crate) enum Mark {
    Subject,
    Object,
    Predicate,
    Identifier,
}

impl Mark {
    /// Whoever uses a hash checks what it finds.
    pub(super) fn of(self, text: &str) -> u64 {
        xxh3_64(text.as_bytes()).wrapping_add(self as u64)
    }
}

fn each_text(value: &Value, take: &mut impl FnMut(&str)) {
    match value {
        Value::String(text)
            if matches!(
                text.as_bytes(),
                [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, b'T', ..]
            ) && text.len() <= 35 => {}
        Value::String(text) => take(text),
        Value::Number(number) => take(&number.to_string()),
        Value::Array(items) => items.iter().for_each(|it| each_text(it, take)),
        Value::Object(members) => members.values().for_each(|it| each_text(it, take)),
        _ => {}
    }
}

impl Default for Fields {
    fn default() -> Self {
        let words = TextFieldIndexing::default()
            .set_tokenizer(WORDS)
            .set_index_option(IndexRecordOption::WithFreqsAndPositions);
        let mut schema = Schema::builder();
        Self {
            name: schema.add_u64_field("name", INDEXED),
            address: schema.add_u64_field("address", FAST),
            dataset: schema.add_text_field("dataset", STRING),
            dtype: schema.add_text_field("dtype", STRING),
            restricted: schema.add_bool_field("restricted", INDEXED),
            updated: schema.add_date_field("date_updated", FAST),
            text: schema
                .add_text_field("text", TextOptions::default().set_indexing_options(words.clone())),
            data: schema.add_json_field(
                "data",
                JsonObjectOptions::default().set_indexing_options(words).set_expand_dots_enabled(),
            ),
            marks: schema.add_u64_field("marks", INDEXED),
            schema: schema.build(),
        }
    }
}

impl Fields {
    /// Teaches an index how its texts are cut into words.
    pub fn prepare(index: &Index) {
        index.tokenizers().register(WORDS, words::analyzer());
    }

    /// What is indexed of a document, which the store knows by `name` and has at `address`.
    pub fn entry(
        &self,
        mut document: Value,
        [name, address]: [u64; 2],
        is_restricted: bool,
    ) -> TantivyDocument {
        let (mut entry, text) =
            (TantivyDocument::new(), |name| document[name].as_str().unwrap_or_default());
        entry.add_u64(self.name, name);
        entry.add_u64(self.address, address);
        entry.add_text(self.dataset, text("dataset"));
        entry.add_text(self.dtype, text("dtype"));
        entry.add_bool(self.restricted, is_restricted);
        entry.add_date(self.updated, date(text("date_updated").parse().unwrap_or_default()));
        let relation = Relation::of(&document);
        if let Some(Relation { subject, predicate, objects, .. }) = &relation {
            let ends = objects.iter().map(|it| Mark::Object.of(it));
            ends.chain([Mark::Subject.of(subject), Mark::Predicate.of(predicate)])
                .for_each(|it| entry.add_u64(self.marks, it));
        }
        identifiers(&document)
            .iter()
            .for_each(|it| entry.add_u64(self.marks, Mark::Identifier.of(&it.key)));
        let mut members =
            if let Value::Object(data) = document["data"].take() { data } else { Map::new() };
        members.retain(|name, _| relation.is_none() || OF_RELATIONS.contains(&&**name));
        for (name, value) in
            ENVELOPE.iter().filter_map(|&name| Some((name, document.get_mut(name)?.take())))
        {
            let both = |own| Value::Array(vec![own, value.clone()]);
            let merged = members.remove(name).map(both);
            members.insert(name.into(), merged.unwrap_or(value));
        }
        let members = Value::Object(members);
        each_text(&members, &mut |text| entry.add_text(self.text, text));
        entry.add_field_value(self.data, &members);
        entry
    }
}

/// The index holds times from 1678 to 2261, to the second.
pub(super) fn date(time: jiff::Timestamp) -> DateTime {
    DateTime::from_timestamp_secs(time.as_second().clamp(-9_000_000_000, 9_000_000_000))
}
