//! The JSON that star-bbpd hashes: sorted keys, no spaces, and floats as Python prints them.

use serde::Serialize;
use serde_json::ser::{Formatter, Serializer};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use std::io;

struct Python;

impl Formatter for Python {
    fn write_f64<W: io::Write + ?Sized>(&mut self, out: &mut W, number: f64) -> io::Result<()> {
        let scientific = format!("{number:e}");
        let (digits, exponent) = scientific.split_once('e').expect("it has an exponent");
        match exponent.parse::<i32>().expect("that is a number") {
            -4..16 if number.fract() == 0.0 => write!(out, "{number}.0"),
            -4..16 => write!(out, "{number}"),
            exponent => write!(out, "{digits}e{exponent:+03}"),
        }
    }
}

pub(super) fn text(mut value: Value) -> Vec<u8> {
    let mut text = Vec::new();
    value.sort_all_objects();
    value
        .serialize(&mut Serializer::with_formatter(&mut text, Python))
        .expect("a Vec takes any write");
    text
}

pub(super) fn hash(pieces: &[&[u8]]) -> String {
    faster_hex::hex_string(
        &pieces.iter().fold(Sha256::new(), |hash, it| hash.chain_update(it)).finalize(),
    )
}

pub(super) fn id(kind: &str, identity: Value) -> String {
    let whole = json!({ "identity": identity, "namespace": format!("starintel:0.9:{kind}") });
    format!("{kind}:{}", hash(&[&text(whole)]))
}

/// A document's hash, which leaves out its revision and any hash that it has of itself.
pub(super) fn of_document(mut document: Value) -> String {
    document.as_object_mut().and_then(|it| it.remove("_rev"));
    let block = document.pointer_mut("/extensions/star_server").and_then(Value::as_object_mut);
    block.and_then(|it| it.remove("output_hash"));
    format!("sha256:{}", hash(&[&text(document)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_pythons() {
        let written =
            text(json!({ "é": [1.0, 1e-5, 1e16, 0.0001, 1.5e300, 1e15, 7], "z": "\u{1}" }));
        assert_eq!(
            written,
            r#"{"z":"\u0001","é":[1.0,1e-05,1e+16,0.0001,1.5e+300,1000000000000000.0,7]}"#
                .as_bytes()
        );
    }
}
