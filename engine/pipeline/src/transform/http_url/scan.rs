//! Finding where links start and end in prose. Nothing here decides whether one is well formed.

use icu_properties::props::{
    BidiMirroringGlyph, BidiPairedBracketType, GeneralCategory, GeneralCategoryGroup, Script,
    TerminalPunctuation,
};
use icu_properties::{CodePointMapData, CodePointSetData};
use std::ops::Range;

/// What platforms put at the end of a link that they have shortened.
const ELLIPSIS: char = '…';
/// What analysts put inside a hostile host, so that it cannot be followed.
const DEFANGINGS: [&str; 10] =
    ["[.", "(.)", "{.}", r"\.", "[:]", "[dot]", "(dot)", " [.]", " (.)", " [dot]"];

/// Something that starts with `http://` or `https://`.
pub(super) struct Candidate<'a> {
    /// Where it is in the text, after trimming.
    pub span: Range<usize>,
    pub is_https: bool,
    pub had_userinfo: bool,
    /// The host and the port, as written.
    pub authority: &'a str,
    /// The path, the query and the fragment, as written.
    pub rest: &'a str,
    /// It is only the start of the link that its author meant.
    pub is_incomplete: bool,
    /// More text could have made it another link.
    pub is_open_ended: bool,
}

/// The candidates in `text`, in order. One inside another is not a second candidate.
pub(super) fn candidates(text: &str) -> impl Iterator<Item = Candidate<'_>> {
    let mut passed = 0;
    memchr::memchr_iter(b':', text.as_bytes()).filter_map(move |colon| {
        let start = scheme_start(text.as_bytes(), colon).filter(|&start| start >= passed)?;
        let candidate = Candidate::at(text, start, colon + "://".len());
        passed = candidate.span.end;
        Some(candidate)
    })
}

fn scheme_start(text: &[u8], colon: usize) -> Option<usize> {
    let is_scheme = |scheme: &&str| {
        colon >= scheme.len()
            && text[colon - scheme.len()..colon].eq_ignore_ascii_case(scheme.as_bytes())
    };
    let start = colon - ["https", "http"].into_iter().find(is_scheme)?.len();
    let continues_a_word =
        text[..start].last().is_some_and(|byte| byte.is_ascii_alphanumeric() || *byte == b'+');
    (text[colon..].starts_with(b"://") && !continues_a_word).then_some(start)
}

impl<'a> Candidate<'a> {
    fn at(text: &'a str, start: usize, after_scheme: usize) -> Self {
        let has_rest = |at: usize| text[at..].starts_with(['/', '?', '#']);
        let region = after_scheme
            + length_until(&text[after_scheme..], |c| {
                matches!(c, '/' | '?' | '#') || is_terminator(c)
            });
        let host = after_scheme + userinfo_length(&text[after_scheme..region], has_rest(region));
        let host_end = host + authority_length(&text[host..region]);
        let has_rest = has_rest(host_end);
        let stop = host_end + if has_rest { rest_length(&text[host_end..]) } else { 0 };
        let end = host + text[host..stop].trim_end_matches(is_prose_punctuation).len();
        Self {
            span: start..end,
            is_https: after_scheme - start == "https://".len(),
            had_userinfo: host > after_scheme,
            authority: &text[host..host_end.min(end)],
            rest: &text[host_end.min(end)..end],
            is_incomplete: match has_rest {
                true => text[..end].ends_with(ELLIPSIS),
                false => is_cut_host(text, stop),
            },
            is_open_ended: stop.max(region) == text.len(),
        }
    }
}

/// Whether a host that stops at `end` would have gone on, but for an ellipsis, a defanging or a
/// template's variable.
fn is_cut_host(text: &str, end: usize) -> bool {
    let (host, after) = text.split_at(end);
    let is_next =
        |mark: &&str| after.get(..mark.len()).is_some_and(|it| it.eq_ignore_ascii_case(mark));
    after.starts_with(ELLIPSIS)
        || DEFANGINGS.iter().any(is_next)
        || host.ends_with('.') && after.starts_with(['{', '$'])
}

/// The length of `text` before the first character that `ends` it, which is never a letter or digit
/// of ASCII.
#[inline]
fn length_until(text: &str, mut ends: impl FnMut(char) -> bool) -> usize {
    let mut length = 0;
    loop {
        length += text.as_bytes()[length..]
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric())
            .count();
        match text[length..].chars().next() {
            Some(c) if !ends(c) => length += c.len_utf8(),
            _ => return length,
        }
    }
}

/// The length of the `user:password@` that starts an authority, or zero. `has_rest` says whether a
/// path, a query or a fragment follows.
fn userinfo_length(authority: &str, has_rest: bool) -> usize {
    let Some(at) = memchr::memrchr(b'@', authority.as_bytes()) else { return 0 };
    let (first, after) = authority[..at].split_at(authority_length(&authority[..at]));
    let (name, port) = first.split_once(':').unwrap_or((first, ""));
    let could_be_a_host = name.contains('.') && port.bytes().all(|byte| byte.is_ascii_digit());
    let is_prose = match after.chars().next() {
        Some('\\' | ')' | ']' | '}') => true,
        // As in `https://a.example,me@b.example`: a link, and then an email address.
        Some(',' | '|' | '\u{80}'..) => !has_rest && !after.contains(':'),
        _ => false,
    };
    if could_be_a_host && is_prose { 0 } else { at + 1 }
}

/// The length of the host and port that start `text`.
fn authority_length(text: &str) -> usize {
    let host = match text.strip_prefix('[') {
        Some(literal) => literal.find(']').map_or(text.len(), |end| end + "[]".len()),
        None => length_until(text, |c| !is_host_character(c)),
    };
    if let Some(end) = end_before_unspaced_prose(&text[..host]) {
        return end;
    }
    // More than digits is taken in, so that `:80x` or `2001::1` is malformed and not quietly cut.
    let port =
        text[host..].strip_prefix(':').map(|port| length_until(port, |c| c != ':' && c != '-'));
    host + port.map_or(0, |length| 1 + length)
}

/// No top-level domain changes script part-way, so in `example.com日本語` the host ends at `com`.
fn end_before_unspaced_prose(host: &str) -> Option<usize> {
    if host.is_ascii() {
        return None;
    }
    let label = host.trim_end_matches('.').rfind('.')? + 1;
    let end = label + host[label..].find(|c: char| !c.is_ascii())?;
    let next = host[end..].chars().next()?;
    let script = CodePointMapData::<Script>::new().get(next);
    let unspaced = [Script::Han, Script::Hiragana, Script::Katakana, Script::Hangul, Script::Thai];
    (end > label && (next == '・' || unspaced.contains(&script))).then_some(end)
}

/// The length of the path, query and fragment that start `text`.
fn rest_length(text: &str) -> usize {
    let mut brackets = Brackets::default();
    length_until(text, |c| is_terminator(c) || brackets.is_stray(c))
}

/// For each kind of closing bracket, how many of its openers are open.
#[derive(Default)]
struct Brackets(Vec<(char, usize)>);

impl Brackets {
    /// Takes note of `c`, and says whether it closes a bracket that was never opened.
    fn is_stray(&mut self, c: char) -> bool {
        if c.is_ascii() && !matches!(c, '(' | ')' | '[' | ']' | '{' | '}') {
            return false;
        }
        let glyph = CodePointMapData::<BidiMirroringGlyph>::new().get(c);
        let (closer, opens) = match (glyph.paired_bracket_type, glyph.mirroring_glyph) {
            (BidiPairedBracketType::Open, Some(closer)) => (closer, true),
            (BidiPairedBracketType::Close, _) => (c, false),
            _ => return false,
        };
        match (self.0.iter_mut().find(|(other, _)| *other == closer), opens) {
            (Some((_, open)), true) => *open += 1,
            (None, true) => self.0.push((closer, 1)),
            (None | Some((_, 0)), false) => return true,
            (Some((_, open)), false) => *open -= 1,
        }
        false
    }
}

fn is_in(group: GeneralCategoryGroup, c: char) -> bool {
    group.contains(CodePointMapData::<GeneralCategory>::new().get(c))
}

/// Whether no link goes on past `c`.
#[inline]
fn is_terminator(c: char) -> bool {
    match c {
        ..=' ' | '\x7F' | '<' | '>' | '"' | '`' => true,
        ..'\u{80}' => false,
        '‘'..='‟' | '«' | '»' | '‹' | '›' | '〝'..='〟' | '＂' => true,
        // Ideographic, full-width, half-width, vertical and small sentence punctuation.
        '、'
        | '。'
        | '，'
        | '．'
        | '：'
        | '；'
        | '！'
        | '？'
        | '｡'
        | '､'
        | '︐'..='︖'
        | '﹐'..='﹗' => true,
        _ => c.is_whitespace() || is_in(GeneralCategoryGroup::Other, c),
    }
}

#[inline]
fn is_host_character(c: char) -> bool {
    use GeneralCategoryGroup as Group;
    match c {
        ..'\u{80}' => c.is_ascii_alphanumeric() || matches!(c, '-' | '.' | '_' | '%'),
        // IDNA allows these between letters of Catalan and Japanese.
        '·' | '・' => true,
        _ => is_in(
            Group::Letter.union(Group::Mark).union(Group::DecimalNumber).union(Group::LetterNumber),
            c,
        ),
    }
}

/// Whether `c`, at the end of a candidate, belongs to the sentence.
fn is_prose_punctuation(c: char) -> bool {
    matches!(c, '.' | ',' | ';' | ':' | '!' | '?' | '\'' | '*')
        || !c.is_ascii() && CodePointSetData::new::<TerminalPunctuation>().contains(c)
}
