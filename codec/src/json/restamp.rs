//! Changing what a StarIntel stack writes on a document as it passes it on.

use super::{decode_bytes, find, members};

/// Whether a key of `extensions` is a server's own.
pub fn is_servers(key: &[u8]) -> bool {
    key.starts_with(b"_server_")
}

/// The token by which a valid document's sender names this change to it, if it does. One beside an
/// `event_id` was copied from a fact, and is not the sender's own.
pub fn mutation_id(document: &[u8]) -> Option<&[u8]> {
    let extensions = find(document, "extensions").filter(|it| find(it, "event_id").is_none())?;
    let text = |key| find(extensions, key).filter(|it| it.len() > 2 && it[0] == b'"');
    text("mutation_id").or_else(|| text("idempotency_key"))
}

/// Those members of a valid document's `extensions`, with commas between.
pub fn servers_members(document: &[u8]) -> Vec<u8> {
    find(document, "extensions").map_or_else(Vec::new, |it| kept(it, is_servers))
}

/// A valid document without its `_rev`, and without the `extensions` whose keys are `dropped`, but
/// with the members that are `added` there. All else keeps its order and spelling. If that empties
/// `extensions`, it goes too.
pub fn restamp(document: &[u8], dropped: impl Fn(&[u8]) -> bool, added: &[u8]) -> Vec<u8> {
    let (mut out, mut added) = (Vec::with_capacity(document.len() + added.len() + 16), added);
    out.push(b'{');
    for (key, value) in members(document) {
        match &*decode_bytes(key) {
            b"_rev" => {}
            b"extensions" if value[0] == b'{' && (!added.is_empty() || value.contains(&b'"')) => {
                let mut inner = kept(value, |key| !dropped(key));
                push(&mut inner, &[std::mem::take(&mut added)]);
                if !inner.is_empty() {
                    push(&mut out, &[key, b":{", &inner, b"}"]);
                }
            }
            _ => push(&mut out, &[key, b":", value]),
        }
    }
    if !added.is_empty() {
        push(&mut out, &[br#""extensions":{"#, added, b"}"]);
    }
    out.push(b'}');
    out
}

fn kept(object: &[u8], is_kept: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let (mut out, all) = (Vec::new(), (object[0] == b'{').then(|| members(object)));
    for (key, value) in all.into_iter().flatten().filter(|(key, _)| is_kept(&decode_bytes(key))) {
        push(&mut out, &[key, b":", value]);
    }
    out
}

/// Appends a member, after a comma if it needs one.
fn push(out: &mut Vec<u8>, pieces: &[&[u8]]) {
    out.extend((out.len() > 1 && !pieces[0].is_empty()).then_some(b','));
    pieces.iter().for_each(|piece| out.extend_from_slice(piece));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_stamps_change() {
        let restamp = |document: &str, added: &str| {
            String::from_utf8(restamp(document.as_bytes(), is_servers, added.as_bytes())).unwrap()
        };
        let stamped = r#"{"\u005frev":"1","z":1.50,"extensions":{"_server_a":[1],"b":"\/"},"a":2}"#;
        assert_eq!(restamp(stamped, ""), r#"{"z":1.50,"extensions":{"b":"\/"},"a":2}"#);
        assert_eq!(servers_members(stamped.as_bytes()), br#""_server_a":[1]"#);
        assert_eq!(restamp(r#"{"a":1,"extensions":{"_server_a":1}}"#, ""), r#"{"a":1}"#);
        assert_eq!(restamp(r#"{"extensions":{}}"#, ""), r#"{"extensions":{}}"#);
        for document in [r#"{"a":1}"#, r#"{"a":1,"extensions":{}}"#] {
            assert_eq!(restamp(document, r#""b":2"#), r#"{"a":1,"extensions":{"b":2}}"#);
        }
    }
}
