//! What a JSON text says, apart from how it is spelled.

use super::lexer::Lexer;
use super::{Decimal, decode_bytes, members};

/// Bytes that are equal for two valid documents exactly when they say the same. Key order, white
/// space, escapes, the spelling of numbers and the top-level `_rev` make no difference.
pub fn meaning(document: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(document.len());
    push_object(document, Some(b"_rev"), &mut out);
    out
}

fn push_object(object: &[u8], ignored: Option<&[u8]>, out: &mut Vec<u8>) {
    let decoded = members(object).into_iter().map(|(key, value)| (decode_bytes(key), value));
    let mut sorted: Vec<_> = decoded.filter(|(key, _)| Some(&**key) != ignored).collect();
    sorted.sort_unstable();
    out.push(b'{');
    for (key, value) in sorted {
        push_text(&key, out);
        push_value(value, out);
    }
    out.push(b'}');
}

fn push_value(value: &[u8], out: &mut Vec<u8>) {
    match value[0] {
        b'{' => push_object(value, None, out),
        b'[' => {
            let lexer = Lexer::multiline(value);
            out.push(b'[');
            let item =
                |at| lexer.skip(at, u32::MAX).inspect(|&end| push_value(&value[at..end], out));
            lexer.each_item(0, item).expect("the array was validated");
            out.push(b']');
        }
        b'"' => push_text(&decode_bytes(value), out),
        b'-' | b'0'..=b'9' => Decimal::new(value).push_normal(out),
        literal => out.push(literal),
    }
}

fn push_text(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    out.extend_from_slice(text);
    // UTF-8 never holds this byte.
    out.push(0xFF);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_makes_no_difference() {
        let plain = br#"{"a":[1,{"x":"/","y":[]}],"b":null}"#;
        let fancy = br#"{ "_rev":"2-x", "\u0062":null, "a":[ 1.0, {"y":[ ], "x":"\/"} ] }"#;
        assert_eq!(meaning(plain), meaning(fancy));
    }

    #[test]
    fn distinct_values_stay_distinct() {
        let values = r#"false null [] "" {} 0 "0" [0] [0,0] [0,1] [1,0] 1 -1 10 0.1 [1,1] [11] ["a","b"]
            ["a\"b"] 9007199254740992 9007199254740993 {"_rev":"1"}"#;
        let documents = values.split_whitespace().map(|value| format!(r#"{{"a":{value}}}"#));
        let documents: Vec<_> = documents.chain(["{}".into()]).collect();
        for a in &documents {
            for b in &documents {
                assert_eq!(meaning(a.as_bytes()) == meaning(b.as_bytes()), a == b, "{a} and {b}");
            }
        }
    }
}
