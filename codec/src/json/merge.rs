//! Laying one JSON object over another, as an update does.

use super::{decode_bytes, members};
use std::collections::HashMap;

/// Appends `stored` with `patch` laid over it. Objects merge key by key, and any other value
/// replaces. Members keep their order and spelling, and new ones come last. What belongs to a
/// StarIntel server is not taken from the patch: `_rev`, and `extensions._server_*`.
pub fn merge(stored: &[u8], patch: &[u8], out: &mut Vec<u8>) {
    merge_at(Level::Document, stored, patch, out);
}

#[derive(Clone, Copy)]
enum Level {
    Document,
    Extensions,
    Other,
}

fn merge_at(level: Level, stored: &[u8], patch: &[u8], out: &mut Vec<u8>) {
    if stored[0] != b'{' || patch[0] != b'{' {
        return out.extend_from_slice(patch);
    }
    let stored = members(stored);
    let mut unpatched: HashMap<_, _> = stored
        .iter()
        .enumerate()
        .map(|(position, (key, _))| (decode_bytes(key), position))
        .collect();
    let mut merged: Vec<_> = stored.iter().map(|&(key, value)| (key, value, None)).collect();
    let is_servers = |key| match level {
        Level::Document => *decode_bytes(key) == *b"_rev",
        Level::Extensions => super::is_servers(&decode_bytes(key)),
        Level::Other => false,
    };
    for (key, value) in members(patch).into_iter().filter(|(key, _)| !is_servers(key)) {
        // A key that the patch repeats comes out twice, for the validator to refuse.
        match unpatched.remove(&decode_bytes(key)) {
            Some(position) => merged[position].2 = Some(value),
            None => merged.push((key, value, None)),
        }
    }
    out.push(b'{');
    for (position, (key, value, patch)) in merged.into_iter().enumerate() {
        out.extend((position > 0).then_some(b','));
        out.extend_from_slice(key);
        out.push(b':');
        match (patch, level, &*decode_bytes(key)) {
            (Some(patch), Level::Document, b"extensions") => {
                merge_at(Level::Extensions, value, patch, out)
            }
            (Some(patch), ..) => merge_at(Level::Other, value, patch, out),
            (None, ..) => out.extend_from_slice(value),
        }
    }
    out.push(b'}');
}

#[cfg(test)]
mod tests {
    use crate::json::{find, merge};

    #[test]
    fn objects_merge_and_everything_else_replaces() {
        let stored = br#"{"z":1.50,"a":{"x":"\/","y":[1]},"b":{"c":1}}"#;
        let mut out = Vec::new();
        merge(
            stored,
            br#"{"_rev":"1-a", "n":{}, "\u0061":{"y":[2],"w":null}, "b":null}"#,
            &mut out,
        );
        assert_eq!(out, br#"{"z":1.50,"a":{"x":"\/","y":[2],"w":null},"b":null,"n":{}}"#);
        assert_eq!([find(&out, "a.y"), find(&out, "z.y")], [Some(&b"[2]"[..]), None]);
    }
}
