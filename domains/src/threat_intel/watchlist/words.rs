//! The few words of a document that could hold an indicator, found in its JSON 64 bytes at a time.
//!
//! The last dot of a name has a letter after it, and an IPv4 address has three dots close together. A
//! hash fills sixteen aligned bytes with digits. An IPv6 address has `::`, or seven colons, of which four
//! are in one block. Any of those could be hidden by an escape that JSON does not need.

use starplane_codec::json::unescape;
use std::ops::Range;
use wide::u8x16;

const BLOCK: usize = 64;
/// How far past a block is looked at.
const AHEAD: usize = 3;

/// A bit for each byte of a block that starts a sign.
#[inline(always)]
fn signs_in(block: &[u8; BLOCK + AHEAD]) -> u64 {
    let (wide, mut signs, mut dots, mut colons) = (u8x16::splat, 0, 0, 0);
    for start in [0, 16, 32, 48] {
        let from =
            |at: usize| u8x16::from_array(*block[start + at..].first_chunk().expect("it fits"));
        let (these, next, bits) = (from(0), from(1), |found: u8x16| u64::from(found.to_bitmask()));
        let (is_dot, is_colon) = (these.simd_eq(wide(b'.')), these.simd_eq(wide(b':')));
        let is_escape = these.simd_eq(wide(b'\\')) & from(AHEAD).simd_eq(wide(b'0'));
        let is_sign =
            is_dot & wide(b'A').simd_le(next) | is_colon & next.simd_eq(wide(b':')) | is_escape;
        let is_digit = (these - wide(b'0')).simd_le(wide(9))
            | ((these | wide(0x20)) - wide(b'a')).simd_le(wide(5));
        signs |= (bits(is_sign) | (bits(is_digit) + 1) >> 16) << start;
        (dots, colons) = (dots | bits(is_dot) << start, colons | bits(is_colon) << start);
    }
    let dot_before = |later: u64| dots & (later >> 2 | later >> 3 | later >> 4);
    let colon_before = |later: u64| colons & (later >> 2 | later >> 3 | later >> 4 | later >> 5);
    // The other dots of an address may be in the next block.
    signs
        | dot_before(dot_before(dots))
        | dots >> 56 << 56
        | colon_before(colon_before(colon_before(colons)))
}

/// Whether a sign is worth a look.
#[inline(always)]
fn is_suspect(json: &[u8], at: usize) -> bool {
    let is_hex =
        |at: Option<usize>| at.and_then(|it| json.get(it)).is_some_and(u8::is_ascii_hexdigit);
    match &json[at..] {
        [b'.', b'0'..=b'9', rest @ ..] => rest.iter().take(7).filter(|it| **it == b'.').count() > 1,
        [b'.', b'\\', escape, ..] => *escape == b'u',
        [b'.', next, ..] => *next >= b'A',
        [b'\\', rest @ ..] => matches!(rest, [b'u', b'0', b'0', b'2'..=b'7', ..]),
        [b':', ..] => true,
        _ => is_hex(at.checked_sub(8)) || is_hex(Some(at + 24)),
    }
}

/// Gives `look` the text of each word that could hold an indicator, but for what is `skipped`. Words end
/// at spaces and quotes.
#[inline(never)]
pub(super) fn each_suspect(json: &[u8], skipped: Range<usize>, mut look: impl FnMut(&str)) {
    let (mut done, mut last) = (0, [0; BLOCK + AHEAD]);
    for start in (0..json.len()).step_by(BLOCK) {
        let mut signs = signs_in(json[start..].first_chunk().unwrap_or_else(|| {
            last.fill(0);
            last[..json.len() - start].copy_from_slice(&json[start..]);
            &last
        }));
        while signs != 0 {
            let at = start + signs.trailing_zeros() as usize;
            signs &= signs - 1;
            if at >= done && !skipped.contains(&at) && is_suspect(json, at) {
                done = look_around(json, at, &mut look);
            }
        }
    }
}

/// Looks at the word around a place, and returns its end.
#[inline(never)]
fn look_around(json: &[u8], at: usize, look: &mut impl FnMut(&str)) -> usize {
    let start = memchr::memrchr2(b' ', b'"', &json[..at]).map_or(0, |it| it + 1);
    let end = memchr::memchr2(b' ', b'"', &json[at..]).map_or(json.len(), |it| at + it);
    // It may end in the first half of an escaped quote.
    let backslashes = json[start..end].iter().rev().take_while(|it| **it == b'\\').count();
    let word = simdutf8::basic::from_utf8(&json[start..end - backslashes % 2]);
    look(&unescape(word.expect("a document is UTF-8")));
    end
}
