//! The indicators in a cell or a line, which may be a sentence.
//!
//! A write-up names innocent hosts too. So a name or an address counts if it stands alone, or if its
//! author has defanged it.

use super::{Entry, File};
use crate::threat_intel::indicator::{Indicator, Kind, is_typographic, ranges_between, refanged};

/// For a heading, whether what follows it is references or the names of files.
pub(super) fn heads_aside(line: &str) -> Option<bool> {
    let line = line.trim_start().starts_with(char::is_alphabetic).then(|| line.to_lowercase())?;
    let words: Vec<_> =
        line.split(|it: char| !it.is_alphabetic()).filter(|it| !it.is_empty()).collect();
    let is_aside = |word: &&str| {
        ["references", "reference", "sources", "reading", "files", "filenames"].contains(word)
    };
    (words.len() <= 12 && !line.contains('.'))
        .then(|| words.len() <= 3 && words.iter().any(is_aside))
}

/// A word without the punctuation around it.
fn trimmed(word: &str) -> &str {
    let word = word.trim_start_matches(['(', '<', '"', '\'', '`']);
    word.trim_end_matches([')', '>', '"', '\'', '`', ',', ';', ':', '.', '!'])
}

pub(super) fn read(text: &str, file: &File) -> Vec<Entry> {
    if let Some(indicator) = Indicator::parse(text).filter(|_| !file.is_aside) {
        return vec![Entry::Listed(indicator)];
    } else if let Some(ranges) = text.split_once('-').and_then(|it| ranges_between(it.0, it.1)) {
        return ranges.into_iter().map(Entry::Listed).collect();
    }
    let is_bullet = |word: &&str| {
        let is_number = word.len() < 5 && word.trim_end_matches(['.', ')']).parse::<u16>().is_ok();
        is_number
            || matches!(*word, "-" | "*")
            || word.len() < 12 && word.ends_with(':') && !word.ends_with("::")
    };
    let mut words: Vec<_> = text
        .split(|it: char| it.is_whitespace() || is_typographic(it))
        .filter(|it| !it.is_empty())
        .take_while(|it| !it.starts_with('#'))
        .collect();
    let bullets = words
        .iter()
        .take(words.len().saturating_sub(1).min(2))
        .take_while(|it| is_bullet(it))
        .count();
    let is_labelled_reference = words[..bullets].iter().any(|it| {
        ["ref", "sou", "see", "lin"].iter().any(|start| it.to_lowercase().starts_with(start))
    });
    words.drain(..bullets);
    let is_sentence = words.get(1).is_some_and(|it| {
        it.starts_with(char::is_alphabetic) && Indicator::parse(trimmed(it)).is_none()
    });
    let entry = |(position, whole): (usize, &&str)| {
        let word = if Indicator::parse(whole).is_some_and(|it| it.network().is_some()) {
            whole
        } else {
            trimmed(whole)
        };
        let is_defanged = refanged(word) != word;
        let Some(indicator) = Indicator::parse(word) else {
            let is_dotted =
                word.matches('.').count() == 3 && word.starts_with(|it: char| it.is_ascii_digit());
            return match words.len() {
                1 if is_defanged || is_dotted || word.contains("://") => Some(Entry::refused(word)),
                _ if is_defanged => Some(Entry::PassedOver("a defanged text that is no indicator")),
                1 if word.contains('.') || word.len() > 24 => {
                    Some(Entry::PassedOver("a word that is no indicator"))
                }
                _ => None,
            };
        };
        Some(match indicator.kind {
            _ if is_defanged => Entry::Listed(indicator),
            Kind::Hash => Entry::Listed(indicator),
            Kind::Url | Kind::Domain if file.is_aside || is_labelled_reference => {
                Entry::PassedOver("a name or a link under references or files")
            }
            Kind::Address | Kind::Range if position == 0 => Entry::Listed(indicator),
            _ if !is_sentence && Indicator::parse(trimmed(words[0])).is_some() => {
                Entry::Listed(indicator)
            }
            _ => Entry::PassedOver("a name in a sentence, which is not defanged"),
        })
    };
    words.iter().enumerate().filter_map(entry).collect()
}
