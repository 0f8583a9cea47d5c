//! The few words of a document that could hold an indicator, found in its JSON 32 bytes at a time.
//!
//! A name or an IPv4 address has a dot. A hash or an IPv6 address has `::`, or fifteen digits and
//! colons in a row. Any of those could be hidden by an escape that JSON does not need.

use starplane_codec::json::unescape;
use wide::u8x32;

const WINDOW: usize = 32;
/// How far past a window is looked at.
const AHEAD: usize = 3;

/// A bit for each byte that may start a sign, and for each that is a hexadecimal digit or a colon.
#[inline(always)]
fn classify(bytes: &[u8; WINDOW + AHEAD]) -> (u32, u32) {
    let [these, next, third] =
        [0, 1, AHEAD].map(|at| u8x32::from_array(*bytes[at..].first_chunk().expect("it fits")));
    let (wide, is_within) = (u8x32::splat, |bytes: u8x32, first: u8, last: u8| {
        let offset = bytes - u8x32::splat(first);
        offset.min(u8x32::splat(last - first)).simd_eq(offset)
    });
    let dots = these.simd_eq(wide(b'.')) & next.max(wide(b'0')).simd_eq(next);
    let colons = these.simd_eq(wide(b':')) & next.simd_eq(wide(b':'));
    let escapes = these.simd_eq(wide(b'\\')) & third.simd_eq(wide(b'0'));
    let digits = is_within(these, b'0', b':') | is_within(these | wide(0x20), b'a', b'f');
    ((dots | colons | escapes).to_bitmask(), digits.to_bitmask())
}

/// Whether what starts at a sign is worth a look. Most are a version's, a time's or a number's dot.
#[inline(always)]
fn is_suspect(rest: &[u8]) -> bool {
    match rest {
        [b'.', b'0'..=b'9', rest @ ..] => {
            // The first dot of an address has two more after it.
            let digits = rest.iter().take(9).take_while(|it| it.is_ascii_digit() || **it == b'.');
            digits.filter(|it| **it == b'.').count() > 1
        }
        [b'\\', b'u', b'0', b'0', b'2'..=b'7', ..] => true,
        [b'\\', ..] => false,
        _ => true,
    }
}

/// Gives `look` the text of each word that could hold an indicator. Words end at spaces and quotes.
#[inline(always)]
pub(super) fn each_suspect(json: &[u8], mut look: impl FnMut(&str)) {
    let (mut done, mut earlier_digits) = (0, 0);
    for start in (0..json.len()).step_by(WINDOW) {
        let (signs, digits) = json[start..].first_chunk().map_or_else(
            || {
                let mut padded = [0; WINDOW + AHEAD];
                padded[..json.len() - start].copy_from_slice(&json[start..]);
                classify(&padded)
            },
            classify,
        );
        let run =
            u64::from(digits) << WINDOW | u64::from(std::mem::replace(&mut earlier_digits, digits));
        let run = [1, 2, 4, 7].iter().fold(run, |run, shift| run & run << shift);
        // Only the place where a run becomes long enough is a sign.
        let mut signs = signs | ((run & !(run << 1)) >> WINDOW) as u32;
        while signs != 0 {
            let at = start + signs.trailing_zeros() as usize;
            signs &= signs - 1;
            if at >= done && is_suspect(&json[at..]) {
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
