//! The deterministic IDs of the StarIntel stack. Whoever finds a URL, by scan or in a post, gives
//! it the same ID.

use crate::json::push_quoted;
use sha2::{Digest, Sha256};

/// The ID of a `url` document. `url` must be in normal form.
pub fn url(dataset: &str, url: &str) -> String {
    of_identity("url", &[("content", ""), ("dataset", dataset), ("url", url)])
}

/// The ID of a `relation` document. `predicate` must be in lower case.
pub fn relation(dataset: &str, subject: &str, predicate: &str, object: &str) -> String {
    debug_assert_eq!(predicate, predicate.to_lowercase());
    let mut text = Vec::with_capacity(256);
    for part in [dataset, subject, predicate, object].map(str::trim) {
        for piece in [itoa::Buffer::new().format(part.len()), ":", part, "|"] {
            text.extend_from_slice(piece.as_bytes());
        }
    }
    text.pop();
    hashed("relation", &text)
}

/// Hashes the canonical JSON of an identity, whose keys must be sorted.
pub fn of_identity(kind: &str, identity: &[(&str, &str)]) -> String {
    debug_assert!(identity.is_sorted());
    let mut text = Vec::with_capacity(256);
    text.extend_from_slice(br#"{"identity":{"#);
    for (key, value) in identity {
        push_quoted(&mut text, key);
        text.push(b':');
        push_quoted(&mut text, value);
        text.push(b',');
    }
    text.pop();
    for piece in [r#"},"namespace":"starintel:0.9:"#, kind, r#""}"#] {
        text.extend_from_slice(piece.as_bytes());
    }
    hashed(kind, &text)
}

fn hashed(kind: &str, text: &[u8]) -> String {
    let mut id = String::with_capacity(kind.len() + 65);
    id.extend([kind, ":"]);
    faster_hex::hex_append(&Sha256::digest(text), &mut id);
    id
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_match_those_of_star_bbpd() {
        assert_eq!(
            url("demo", "https://example.com/a/../~b?q=A%2F"),
            "url:31574b32c9eedf42fb0fb97659f98499b203b3069d5ee06350b4c63ea7848ad3"
        );
        assert_eq!(
            relation("démo", " a ", "related-to", "b"),
            "relation:6c89ad745d182ba7ddeb0599ff41f211a560226fc94b39861a3b293661b4575a"
        );
    }
}
