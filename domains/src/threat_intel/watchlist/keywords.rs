//! Words and phrases, in any letter case and with any white space between.

use crate::paper::folded;
use aho_corasick::AhoCorasick;
use starplane_codec::json::unescape;
use std::collections::BTreeSet;

#[derive(Default)]
pub(super) struct Keywords {
    all: BTreeSet<String>,
    /// It is made when it is next needed after a change.
    searchers: Option<Searchers>,
    lowered: Vec<u8>,
}

struct Searchers {
    whole: AhoCorasick,
    /// For the longest run of letters and digits in each, which JSON has no need to escape.
    longest: AhoCorasick,
    are_ascii: bool,
}

/// Whether two characters that meet are of one word. In scripts without spaces, there is no telling.
fn are_joined(pair: [Option<char>; 2]) -> bool {
    let is_spaced =
        |it: char| !matches!(it, '\u{e00}'..'\u{10a0}' | '\u{1780}'..'\u{1800}' | '\u{2e80}'..);
    pair.iter().all(|it| it.is_some_and(|it| it.is_alphanumeric() && is_spaced(it)))
}

impl Searchers {
    fn of(all: &BTreeSet<String>) -> Self {
        let runs = all
            .iter()
            .filter_map(|it| it.split(|it: char| !it.is_alphanumeric()).max_by_key(|it| it.len()));
        let [whole, longest] = [AhoCorasick::new(all), AhoCorasick::new(runs)]
            .map(|it| it.expect("keywords are short"));
        Self { whole, longest, are_ascii: all.iter().all(|it| it.is_ascii()) }
    }
}

impl Keywords {
    pub fn of(all: BTreeSet<String>) -> Self {
        Self { all, ..Self::default() }
    }

    pub fn all(&self) -> &BTreeSet<String> {
        &self.all
    }

    pub fn set(&mut self, keyword: &str, is_watched: bool) {
        if if is_watched { self.all.insert(keyword.into()) } else { self.all.remove(keyword) } {
            self.searchers = None;
        }
    }

    /// False only if no string of a document has a keyword.
    #[inline]
    pub fn may_be_in(&mut self, json: &[u8]) -> bool {
        if self.all.is_empty() {
            return false;
        }
        let Searchers { longest, are_ascii, .. } =
            self.searchers.get_or_insert_with(|| Searchers::of(&self.all));
        let hides_letter = |at: usize| match &json[at + 1..] {
            [b'u', b'0', b'0', b'3'..=b'7', ..] => true,
            rest => !*are_ascii && rest.starts_with(b"u"),
        };
        if !*are_ascii && !json.is_ascii() || memchr::memchr_iter(b'\\', json).any(hides_letter) {
            return longest.is_match(
                &unescape(str::from_utf8(json).expect("a document is UTF-8")).to_lowercase(),
            );
        }
        self.lowered.clear();
        self.lowered.extend(json.iter().map(u8::to_ascii_lowercase));
        longest.is_match(&self.lowered)
    }

    /// Gives `found` each keyword that a text has as whole words.
    pub fn find(&mut self, text: &str, mut found: impl FnMut(&str)) {
        if self.all.is_empty() {
            return;
        }
        let (searchers, text) =
            (self.searchers.get_or_insert_with(|| Searchers::of(&self.all)), folded(text));
        for at in searchers.whole.find_overlapping_iter(&text) {
            let is_cut =
                |at: usize| are_joined([text[..at].chars().next_back(), text[at..].chars().next()]);
            if !is_cut(at.start()) && !is_cut(at.end()) {
                found(&text[at.range()]);
            }
        }
    }
}
