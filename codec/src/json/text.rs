//! JSON strings to text, and back.

use super::lexer::{Lexer, is_special, specials};
use std::borrow::Cow;
use wide::u8x32;

const WINDOW: usize = 32;

/// The text of a valid string token. It is copied only if it holds an escape.
pub fn decode(token: &[u8]) -> Cow<'_, str> {
    let inner = &token[1..token.len() - 1];
    unescape(simdutf8::basic::from_utf8(inner).expect("the token was validated"))
}

/// Like [`decode`], for what is inside a valid string token, or a stretch of that which cuts no escape.
#[inline]
pub fn unescape(mut rest: &str) -> Cow<'_, str> {
    let mut text = String::new();
    loop {
        let backslash = match rest.as_bytes() {
            [b'\\', ..] => 0,
            bytes => match memchr::memchr(b'\\', bytes) {
                Some(backslash) => backslash,
                None if text.is_empty() => return Cow::Borrowed(rest),
                None => return Cow::Owned(text + rest),
            },
        };
        let escape = Lexer::one_line(rest.as_bytes()).escape(backslash);
        let (character, end) = escape.expect("the token was validated");
        text.reserve(rest.len());
        text.push_str(&rest[..backslash]);
        text.push(character);
        rest = &rest[end..];
    }
}

/// Like [`decode`], for callers that only hash or compare the text.
#[inline]
pub fn decode_bytes(token: &[u8]) -> Cow<'_, [u8]> {
    let inner = &token[1..token.len() - 1];
    // In a valid token, only a backslash can be special.
    if has_specials(inner) {
        Cow::Owned(decode(token).into_owned().into())
    } else {
        Cow::Borrowed(inner)
    }
}

/// False only if the text of a string token cannot hold `first` and then `second`, which must be
/// ASCII punctuation that JSON need not escape. This costs far less than [`decode`].
#[inline]
pub fn may_contain(token: &[u8], [first, second]: [u8; 2]) -> bool {
    debug_assert!(first.is_ascii_punctuation() && !b"\"/\\".contains(&first));
    // The third digit of its escape.
    let digit = b'0' + (first >> 4);
    let (mut windows, wide) = (token.windows(WINDOW + 1).step_by(WINDOW), u8x32::splat);
    let may_hold = |window: &[u8]| {
        let [these, next] =
            [0, 1].map(|at| u8x32::from_array(*window[at..].first_chunk().expect("it fits")));
        let plain =
            these.simd_eq(wide(first)) & (next.simd_eq(wide(second)) | next.simd_eq(wide(b'\\')));
        (plain | these.simd_eq(wide(b'0')) & next.simd_eq(wide(digit))).any()
    };
    // Most texts have neither pair of bytes, and that is seen without a branch for each near miss.
    let last = token.len().checked_sub(WINDOW + 1).map(|start| &token[start..]);
    if last.is_some_and(|last| !may_hold(last) && !windows.any(may_hold)) {
        return false;
    }
    let is_escape = |at| token[..at].ends_with(br"\u00");
    memchr::memchr2_iter(first, digit, token).any(|at| match token[at] == first {
        true => token[at + 1] == second || token[at + 1] == b'\\',
        false => is_escape(at),
    })
}

/// Appends `text` as a string token, escaping only what JSON requires. This is the canonical form
/// that [IDs](crate::id) are made from.
pub fn push_quoted(out: &mut Vec<u8>, text: &str) {
    if has_specials(text.as_bytes()) {
        return serde_json::to_writer(out, text).expect("a Vec takes any write");
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

#[inline]
fn has_specials(bytes: &[u8]) -> bool {
    // The last window overlaps the one before, which is cheaper than finishing byte by byte.
    match bytes.last_chunk() {
        Some(last) => bytes.as_chunks().0.iter().chain([last]).any(|window| specials(window) != 0),
        None => bytes.iter().any(|&byte| is_special(byte)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decoding_agrees_with_serde_json() {
        for token in [r#""""#, r#""é""#, r#""\n""#, r#""a\/\u00e9\ud83d\ude00\"z\\\b\f\r\t""#] {
            assert_eq!(decode(token.as_bytes()), serde_json::from_str::<String>(token).unwrap());
        }
    }

    #[test]
    fn an_escaped_mark_is_not_missed() {
        for token in [r#""a:/b""#, r#""a:\/b""#, r#""a\u003A\u002fb""#] {
            assert!(may_contain(token.as_bytes(), *b":/"), "{token}");
        }
        for (before, after) in (0..70).flat_map(|before| [0, 1, 40].map(|after| (before, after))) {
            for mark in [":/", r":\/", r"\u003a/"] {
                let token = format!("\"{}{mark}{}\"", "x".repeat(before), "x".repeat(after));
                assert!(may_contain(token.as_bytes(), *b":/"), "{token}");
            }
        }
        assert!(!may_contain(br#""a: 3\u00e9/:""#, *b":/"));
    }

    #[test]
    fn quoting_escapes_only_what_it_must() {
        let mut out = Vec::new();
        push_quoted(&mut out, "é/\u{7f}");
        push_quoted(&mut out, "\"\\\n\u{1f}");
        assert_eq!(out, "\"é/\u{7f}\"\"\\\"\\\\\\n\\u001f\"".as_bytes());
    }
}
