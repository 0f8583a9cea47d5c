//! Where one record ends and the next begins.
//!
//! Sound JSON ends where its grammar says. A broken record has no grammar to go by, so [`Resync`]
//! goes by its layout, and errs towards ending it early: a fragment is refused in its turn,
//! whereas a swallowed neighbour would not be stored.

use super::Supply;
use crate::Limits;
use crate::json::lexer::{Lexer, Stop};

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

/// What a record lies in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Context {
    /// The file itself, where records follow one another.
    Top,
    /// A JSON array.
    Array,
}

pub(crate) struct Boundary {
    pub end: usize,
    /// Whether the record is sound JSON.
    pub sound: bool,
}

/// The end of the record at `start`, or `None` if more input is needed to tell.
pub(crate) fn record_end(
    bytes: &[u8],
    start: usize,
    context: Context,
    supply: Supply,
) -> Option<Boundary> {
    let ended = supply == Supply::Ended;
    let fault = match Lexer::multiline(bytes).skip(start, Limits::CEILING.depth_max) {
        Ok(end) => {
            let alone = match (context, Lexer::multiline(bytes).token(end)) {
                (Context::Top, _) => stands_alone(bytes, end, supply)?,
                (Context::Array, (_, next)) if next == bytes.len() => ended.then_some(true)?,
                (Context::Array, (next, _)) => matches!(next, b',' | b']' | b'{'),
            };
            if alone {
                return Some(Boundary { end, sound: true });
            }
            end
        }
        Err(stop) if !ended && may_be_unfinished(bytes, stop) => return None,
        Err(stop) => stop.at(),
    };
    // A line that was cut short takes the next record for a value, and fails where that one ends.
    let may_be_cut = matches!(bytes.get(fault), None | Some(b'{'));
    let mut resync = Resync::new(bytes, start, context);
    resync.is_multiline = !may_be_cut && bytes[start..fault].contains(&b'\n');
    let length = match context {
        Context::Top => resync.scan(&bytes[start..]),
        Context::Array => scan_item(resync, &bytes[start..], fault - start, ended),
    };
    let end = length.map(|length| start + length).or(ended.then_some(bytes.len()))?;
    Some(Boundary { end: trim_end(&bytes[..end]).len(), sound: false })
}

/// What looks like a fault may only be the end of what has arrived, unless a line break follows.
fn may_be_unfinished(bytes: &[u8], stop: Stop) -> bool {
    let rest = &bytes[stop.at()..];
    rest.len() < r"\uD83D\uDE00".len() && !rest.contains(&b'\n')
}

/// The length of a broken item. In an array on one line, a lost bracket or quote would take every
/// later item with it, so the item also ends before the first thing past its fault that looks like
/// a document.
fn scan_item(mut resync: Resync, bytes: &[u8], fault: usize, ended: bool) -> Option<usize> {
    let (lexer, mut scanned) = (Lexer::multiline(bytes), 0);
    // A string that lost its closing quote ends just inside the next item, past that one's brace.
    let fault = memchr::memrchr(b'{', &bytes[..fault]).unwrap_or(fault);
    for brace in memchr::memchr_iter(b'{', &bytes[fault..]).map(|brace| fault + brace) {
        if let Some(length) = resync.scan(&bytes[scanned..=brace]) {
            return Some(scanned + length);
        }
        scanned = brace + 1;
        let Some(before) = trim_end(&bytes[..brace]).strip_suffix(b",") else { continue };
        let mut has_version = false;
        let object = lexer.each_member(brace, |key, at| {
            has_version |= key.span().of(bytes) == br#""schema_version""#;
            lexer.skip(at, Limits::default().depth_max)
        });
        match object {
            Ok(_) if has_version => return Some(before.len()),
            Err(stop) if !ended && may_be_unfinished(bytes, stop) => return None,
            _ => {}
        }
    }
    Some(scanned + resync.scan(&bytes[scanned..])?)
}

/// Whether a top-level value that ends at `end` is followed by a new line or another object, and
/// not by stray text. `None` if more input is needed to tell.
#[inline]
pub(crate) fn stands_alone(bytes: &[u8], end: usize, supply: Supply) -> Option<bool> {
    match Lexer::one_line(bytes).token(end) {
        (b'\n' | b'\r', _) => Some(true),
        (b'{', _) => Some(bytes[end - 1] == b'}'),
        (_, next) if bytes[next..].starts_with(BYTE_ORDER_MARK) => Some(true),
        (_, next) if next < bytes.len() && BYTE_ORDER_MARK.starts_with(&bytes[next..]) => {
            (supply == Supply::Ended).then_some(false)
        }
        (_, next) if next == bytes.len() => (supply == Supply::Ended).then_some(true),
        _ => Some(false),
    }
}

/// Skips what may lie between records. Returns the next offset, and the lines passed.
#[inline]
pub(crate) fn skip_gap(bytes: &[u8], mut at: usize) -> (usize, u64) {
    let mut lines = 0;
    loop {
        match bytes.get(at) {
            Some(b'\n') => (at, lines) = (at + 1, lines + 1),
            Some(b' ' | b'\t' | b'\r') => at += 1,
            // Files that were joined end to end keep their marks.
            Some(0xEF) if bytes[at..].starts_with(BYTE_ORDER_MARK) => at += BYTE_ORDER_MARK.len(),
            _ => return (at, lines),
        }
    }
}

pub(crate) fn count_lines(bytes: &[u8]) -> u64 {
    memchr::memchr_iter(b'\n', bytes).count() as u64
}

pub(crate) fn trim_end(bytes: &[u8]) -> &[u8] {
    let last = bytes.iter().rposition(|byte| !matches!(byte, b' ' | b'\t' | b'\r' | b'\n'));
    &bytes[..last.map_or(0, |last| last + 1)]
}

/// The last place in `bytes` that is surely between two records: a line ends with `}` and the next
/// starts with `{`, which never happens inside sound JSON.
pub(super) fn last_sure_cut(bytes: &[u8]) -> Option<usize> {
    memchr::memrchr_iter(b'\n', bytes)
        .map(|newline| newline + 1)
        .find(|&next| bytes.get(next) == Some(&b'{') && trim_end(&bytes[..next]).ends_with(b"}"))
}

/// Finds the end of a record that is broken or too large to hold, from bytes that come in pieces.
///
/// The record ends with the line on which its brackets balance. It also ends with its first line
/// unless the second starts with a key, and before any `{` that starts a line no further in than
/// the record did.
pub(super) struct Resync {
    context: Context,
    indent: usize,
    /// Whether its JSON is known to go on past its first line.
    is_multiline: bool,
    depth: i64,
    lines: u64,
    previous: Option<u8>,
    place: Place,
}

#[derive(Clone, Copy)]
enum Place {
    Outside,
    InString,
    InEscape,
    LineStart { indent: usize },
}

impl Resync {
    pub fn new(bytes: &[u8], start: usize, context: Context) -> Self {
        let indent = bytes[..start].iter().rev().take_while(|byte| b" \t".contains(byte)).count();
        Self {
            context,
            indent,
            is_multiline: false,
            depth: 0,
            lines: 0,
            previous: None,
            place: Place::Outside,
        }
    }

    /// Reads on. Returns how much of `bytes` is still the record's, once that is known.
    pub fn scan(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            if matches!(self.place, Place::InString) {
                at += memchr::memchr3(b'"', b'\\', b'\n', &bytes[at..])?;
            }
            if self.ends_before(*bytes.get(at)?) {
                return Some(at);
            }
            at += 1;
        }
    }

    fn ends_before(&mut self, byte: u8) -> bool {
        self.place = match (self.place, byte) {
            (_, b'\n') if self.depth <= 0 => return true,
            (Place::LineStart { .. }, b'\n') => Place::LineStart { indent: 0 },
            (_, b'\n') => {
                self.lines += 1;
                Place::LineStart { indent: 0 }
            }
            (Place::InString, b'\\') => Place::InEscape,
            (Place::InString, b'"') => Place::Outside,
            (Place::InString | Place::InEscape, _) => Place::InString,
            (Place::LineStart { indent }, b' ' | b'\t' | b'\r') => {
                Place::LineStart { indent: indent + 1 }
            }
            (Place::LineStart { indent }, b'{') if indent <= self.indent => return true,
            (Place::LineStart { .. }, _)
                if self.lines == 1 && !self.is_multiline && !b"\"'".contains(&byte) =>
            {
                return true;
            }
            (_, b' ' | b'\t' | b'\r') => Place::Outside,
            _ => return self.ends_before_token(byte),
        };
        false
    }

    fn ends_before_token(&mut self, byte: u8) -> bool {
        let ends = self.depth <= 0
            && match (self.previous, byte) {
                (Some(b'}'), b'{') => true,
                (Some(_), b',' | b']') => self.context == Context::Array,
                _ => false,
            };
        self.previous = Some(byte);
        self.depth += i64::from(b"{[".contains(&byte)) - i64::from(b"}]".contains(&byte));
        self.place = if byte == b'"' { Place::InString } else { Place::Outside };
        ends
    }
}
