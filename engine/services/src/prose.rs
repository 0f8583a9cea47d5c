//! The text of a document, as a model is given it.

use serde_json::Value;

/// Where documents have their prose, in the order in which it is read.
const PLACES: [&str; 11] = [
    "/title",
    "/summary",
    "/description",
    "/data/title",
    "/data/subject",
    "/data/content",
    "/data/body",
    "/data/text",
    "/data/normalized_content",
    "/data/bio",
    "/data/description",
];

/// A document's prose, cut at `bytes_max`. It is empty if there is none.
pub fn prose(document: &Value, bytes_max: usize) -> String {
    let mut parts: Vec<_> = PLACES
        .iter()
        .filter_map(|it| document.pointer(it)?.as_str())
        .map(str::trim)
        .filter(|it| !it.is_empty())
        .collect();
    parts.dedup();
    let mut text = parts.join("\n");
    text.truncate(text.floor_char_boundary(bytes_max));
    text
}
