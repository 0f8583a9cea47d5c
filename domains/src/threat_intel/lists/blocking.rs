//! Lines of the lists that block names: hosts files, and ad blockers' rules.

use super::Entry;
use crate::threat_intel::indicator::{Indicator, Kind};
use std::net::IpAddr;

/// Whether a hosts file would have this address to block a name, or in its own first lines.
fn is_nowhere(word: &str) -> bool {
    word.split('%').next().and_then(|it| it.parse().ok()).is_some_and(|address: IpAddr| {
        let is_special = match address {
            IpAddr::V4(it) => it.is_broadcast(),
            IpAddr::V6(it) => it.segments()[0] >= 0xfe00,
        };
        is_special || address.is_unspecified() || address.is_loopback()
    })
}

/// A line's entries, if it is of such a list.
pub(super) fn read(line: &str) -> Option<Vec<Entry>> {
    let mut words = line.split_whitespace().take_while(|it| !it.starts_with('#'));
    let first = words.next()?;
    let name = |word: &str| Indicator::parse(word).filter(|it| it.kind == Kind::Domain);
    if is_nowhere(first) {
        Some(
            words
                .filter_map(name)
                .filter(|it| it.value != "localhost.localdomain")
                .map(Entry::Listed)
                .collect(),
        )
    } else if first.starts_with("@@")
        || !first.contains('/') && ["##", "#@#", "#?#"].iter().any(|it| first.contains(it))
    {
        Some(vec![Entry::PassedOver("an ad blocker's rule that blocks no name")])
    } else {
        let rule = first.strip_prefix("||").filter(|it| !it.is_empty() && !it.starts_with('|'))?;
        let blocked = Indicator::parse(rule.split(['^', '$']).next()?);
        Some(vec![blocked.map_or_else(|| Entry::refused(first), Entry::Listed)])
    }
}
