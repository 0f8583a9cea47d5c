//! STIX patterns that come to a list of indicators, any one of which is a match.
//!
//! That is `=`, `IN` and `ISSUBSET` on a value that we watch for, joined by `OR`. Anything else makes
//! the whole pattern one that we cannot evaluate, since a part of it would match too much or too little.

use super::indicator::{Indicator, Kind};

const INDICATORS_MAX: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    Mark(char),
    /// An object's path, or an operator.
    Word(&'a str),
    /// A string, with its quotes.
    Quoted(&'a str),
}

/// The length of the string that `text` starts with.
fn quoted_length(text: &str) -> Option<usize> {
    let mut is_escaped = false;
    let is_end = |it: u8| {
        let is_end = it == b'\'' && !is_escaped;
        is_escaped = it == b'\\' && !is_escaped;
        is_end
    };
    Some(text.bytes().skip(1).position(is_end)? + 2)
}

fn tokens(mut text: &str) -> Option<Vec<Token<'_>>> {
    let (mut tokens, is_mark) = (Vec::new(), |it: char| "[](),=".contains(it));
    while let Some(first) = {
        text = text.trim_start();
        text.chars().next()
    } {
        let (token, length) = match first {
            '\'' => quoted_length(text).map(|it| (Token::Quoted(&text[..it]), it))?,
            _ if is_mark(first) => (Token::Mark(first), 1),
            _ => {
                let length =
                    text.find(|it: char| is_mark(it) || it.is_whitespace()).unwrap_or(text.len());
                (Token::Word(&text[..length]), length)
            }
        };
        tokens.push(token);
        text = &text[length..];
    }
    Some(tokens)
}

fn indicator(path: &str, quoted: &str) -> Option<Indicator> {
    let value = quoted[1..quoted.len() - 1].replace("\\'", "'").replace("\\\\", "\\");
    let kinds: &[_] = match &*path.to_lowercase().replace(['\'', '-'], "") {
        "domainname:value" => &[Kind::Domain],
        "url:value" => &[Kind::Url, Kind::Domain],
        "ipv4addr:value" | "ipv6addr:value" => &[Kind::Address, Kind::Range],
        "emailaddr:value" => &[Kind::Email],
        other => match other.split_once(":hashes.")? {
            ("file" | "artifact" | "x509certificate", "md5" | "sha1" | "sha256" | "sha512") => {
                &[Kind::Hash]
            }
            _ => &[],
        },
    };
    Indicator::parse(&value).filter(|it| kinds.contains(&it.kind))
}

/// The indicators of a pattern, if it can be evaluated.
pub(super) fn indicators(pattern: &str) -> Option<Vec<Indicator>> {
    use Token::{Mark, Quoted, Word};
    let tokens = tokens(pattern)?;
    let count = |mark| tokens.iter().filter(|it| **it == Mark(mark)).count();
    let (is_balanced, mut found) =
        (count('[') == count(']') && count('(') == count(')'), Vec::new());
    // With only `OR` between them, brackets change nothing.
    for comparison in tokens.split(|it| *it == Word("OR")) {
        let bare: Vec<_> = comparison
            .iter()
            .copied()
            .filter(|it| !matches!(it, Mark('[' | ']' | '(' | ')' | ',')))
            .collect();
        let (path, values) = match &bare[..] {
            [Word(path), Mark('='), value] => (path, std::slice::from_ref(value)),
            [Word(path), Word("ISSUBSET"), value] if path.starts_with("ipv") => {
                (path, std::slice::from_ref(value))
            }
            [Word(path), Word("IN"), values @ ..] => (path, values),
            _ => return None,
        };
        for value in values {
            let Quoted(value) = value else { return None };
            found.push(indicator(path, value)?);
        }
    }
    found.sort_unstable();
    found.dedup();
    Some(found).filter(|it| is_balanced && (1..=INDICATORS_MAX).contains(&it.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_evaluated_whole_or_not_at_all() {
        let read = |pattern| {
            Some(Vec::from_iter(indicators(pattern)?.iter().map(ToString::to_string)).join(" "))
        };
        for (pattern, expected) in [
            ("[domain-name:value='a.test']", "domain:a.test"),
            (r"[url:value = 'http://a.test/it\'s OR so']", ""),
            (
                "([ipv4-addr:value ISSUBSET '192.0.2.0/24'] OR [domain-name:value IN ('b.test', 'a.test')])",
                "domain:a.test domain:b.test range:192.0.2.0/24",
            ),
            (
                "[file:hashes.'SHA-1' = '0123456789012345678901234567890123456789']",
                "hash:0123456789012345678901234567890123456789",
            ),
            (
                "[domain-name:value = 'a.test' AND domain-name:resolves_to_refs[*].value = '192.0.2.1']",
                "",
            ),
            ("[domain-name:value = 'a.test' OR file:name = 'a.test']", ""),
            ("[domain-name:value != 'a.test']", ""),
            ("[domain-name:value NOT = 'a.test']", ""),
            ("[domain-name:value NOT IN ('a.test')]", ""),
            ("[domain-name:value = 'a.test'] REPEATS 5 TIMES", ""),
            ("[domain-name:value = 'a.test'] FOLLOWEDBY [domain-name:value = 'b.test']", ""),
            ("[domain-name:value LIKE 'a.test']", ""),
            ("[domain-name:value = 'a.test'", ""),
            ("[domain-name:value = '192.0.2.1']", ""),
        ] {
            assert_eq!(read(pattern).unwrap_or_default(), expected, "{pattern}");
        }
    }
}
