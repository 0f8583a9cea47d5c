//! Whether two texts are the same JSON value.

use super::{Decimal, decode_bytes, items, members};

/// Whether two valid documents say the same. Key order, white space, escapes, the spelling of
/// numbers and the top-level `_rev` make no difference.
pub fn same_document(a: &[u8], b: &[u8]) -> bool {
    same_object(a, b, Some(b"_rev"))
}

fn same_object(a: &[u8], b: &[u8], ignored: Option<&[u8]>) -> bool {
    let [a, b] = [a, b].map(|object| {
        let mut sorted: Vec<_> = members(object)
            .into_iter()
            .map(|(key, value)| (decode_bytes(key), value))
            .filter(|(key, _)| Some(&**key) != ignored)
            .collect();
        sorted.sort_unstable();
        sorted
    });
    a.len() == b.len() && a.iter().zip(&b).all(|(a, b)| a.0 == b.0 && same_value(a.1, b.1))
}

fn same_value(a: &[u8], b: &[u8]) -> bool {
    a == b
        || match (a[0], b[0]) {
            (b'{', b'{') => same_object(a, b, None),
            (b'[', b'[') => {
                let mut others = items(b);
                items(a).all(|item| others.next().is_some_and(|other| same_value(item, other)))
                    && others.next().is_none()
            }
            (b'"', b'"') => decode_bytes(a) == decode_bytes(b),
            (b'-' | b'0'..=b'9', b'-' | b'0'..=b'9') => Decimal::new(a) == Decimal::new(b),
            _ => false,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spelling_makes_no_difference() {
        let plain = br#"{"a":[1,{"x":"/","y":[]}],"b":null}"#;
        let fancy = br#"{ "_rev":"2-x", "\u0062":null, "a":[ 1.0, {"y":[ ], "x":"\/"} ] }"#;
        assert!(same_document(plain, fancy));
    }

    #[test]
    fn distinct_values_stay_distinct() {
        let values = [
            "false",
            "null",
            "[]",
            "\"\"",
            "{}",
            "0",
            "\"0\"",
            "[0]",
            "[0,0]",
            "[0,1]",
            "[1,0]",
            "9007199254740992",
            "9007199254740993",
            r#"{"_rev":"1"}"#,
        ];
        let mut documents = values.map(|value| format!(r#"{{"a":{value}}}"#)).to_vec();
        documents.push("{}".into());
        for a in &documents {
            for b in &documents {
                assert_eq!(same_document(a.as_bytes(), b.as_bytes()), a == b, "{a} and {b}");
            }
        }
    }
}
