//! The names, addresses, URLs and hashes in a text, each taken whole. So `notevil.test` and
//! `evil.test.example` are not `evil.test`.

use super::table::{Digest, Table};
use crate::threat_intel::indicator::{Indicator, Kind, domain_name, is_hash, refanged, url_form};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use std::net::IpAddr;
use std::ops::Range;

/// No URL that is watched for is longer, or lies in more folders.
const URL_BYTES_MAX: usize = 8192;
const FOLDERS_MAX: usize = 32;

/// It is given each indicator that is watched for, and how the text has that.
pub(super) type Found<'a> = dyn FnMut(Indicator, &str) + 'a;

/// Scripts that are written without spaces end a name, since prose in them runs right up to one.
#[inline]
fn is_in_name(c: char) -> bool {
    match c {
        'a'..='z' | '.' | '0'..='9' | 'A'..='Z' | '-' | '_' => true,
        '\u{80}'..'\u{e00}' | '\u{10a0}'..'\u{1100}' | '\u{1e00}'..'\u{2000}' => {
            c.is_alphanumeric()
        }
        _ => false,
    }
}

/// Where a piece of a text lies in it.
#[inline]
fn place(text: &str, piece: &str) -> Range<usize> {
    let start = piece.as_ptr().addr() - text.as_ptr().addr();
    start..start + piece.len()
}

impl Table {
    /// Looks for all but keywords, also where they are defanged or inside a link's query.
    pub fn look(&self, text: &str, found: &mut Found) {
        self.look_once(text, found);
        if memchr::memchr2(b'[', b'%', text.as_bytes()).is_some() {
            let plain = refanged(text);
            let decoded = percent_decode_str(&plain).decode_utf8_lossy();
            for (other, known) in [(&*plain, text), (&decoded, &plain)] {
                if other != known {
                    self.look_once(other, found);
                }
            }
        }
    }

    fn look_once(&self, text: &str, found: &mut Found) {
        for run in text.split(|it| !is_in_name(it)).filter(|it| it.len() > 3) {
            if run.len() >= 32 && self.has_any(Kind::Hash) {
                let hashes = run.as_bytes().split(|it| !it.is_ascii_alphanumeric());
                for hash in hashes.filter_map(|it| str::from_utf8(it).ok()).filter(|it| is_hash(it))
                {
                    self.check(Kind::Hash, &hash.to_ascii_lowercase(), hash, found);
                }
            }
            if run.as_bytes().contains(&b'.') {
                // Dots in a row are an ellipsis.
                let mut rest = run;
                while let Some(at) = rest.as_bytes().windows(2).position(|it| it == b"..") {
                    self.look_at_name(text, &rest[..at], found);
                    rest = &rest[at + 2..];
                }
                self.look_at_name(text, rest, found);
            }
        }
        if !self.guide.prefixes[1].is_empty()
            || !self.guide.prefixes[0].is_empty()
            || self.has_any(Kind::Url)
        {
            self.look_for_ipv6(text, found);
        }
    }

    fn look_at_name(&self, text: &str, run: &str, found: &mut Found) {
        let written = run.trim_matches(['.', '-', '_']);
        if written.ends_with(|it: char| it.is_ascii_digit()) {
            for piece in written.split(['-', '_']) {
                piece
                    .parse()
                    .into_iter()
                    .for_each(|it| self.look_at_address(text, piece, it, found));
            }
        }
        let Some(name) = domain_name(written).filter(|it| self.may_have(Kind::Domain, it)) else {
            return;
        };
        let at = place(text, written);
        if self.has_any(Kind::Domain) {
            let mut rest = &*name;
            while let Some((_, parent)) = rest.split_once('.') {
                self.check(Kind::Domain, rest, written, found);
                rest = parent;
            }
        }
        if let Some(before) =
            text[..at.start].strip_suffix('@').filter(|_| self.has_any(Kind::Email))
        {
            let user = before
                .rsplit(|it: char| !it.is_alphanumeric() && !"._%+-".contains(it))
                .next()
                .unwrap_or_default();
            let address = format!("{}@{name}", user.trim_start_matches('.').to_lowercase());
            self.check(Kind::Email, &address, &address, found);
        }
        if self.may_have(Kind::Url, &name) {
            self.look_at_url(text, at, found);
        }
    }

    fn look_for_ipv6(&self, text: &str, found: &mut Found) {
        let bytes = text.as_bytes();
        if memchr::memchr_iter(b':', bytes).nth(1).is_none() {
            return;
        }
        for run in text.split(|it: char| !it.is_ascii_alphanumeric() && it != ':' && it != '.') {
            // A label may stand before it, and the end of a sentence after it.
            let run = run.trim_end_matches('.');
            let labelled = run.split_once(':').map(|it| it.1).filter(|it| !it.starts_with(':'));
            let mut readings = [Some(run), labelled, run.strip_suffix(':')].into_iter().flatten();
            if let Some((written, address)) =
                readings.find_map(|it| Some((it, it.parse::<std::net::Ipv6Addr>().ok()?)))
            {
                self.look_at_address(text, written, address.into(), found);
            }
        }
    }

    fn look_at_address(&self, text: &str, written: &str, address: IpAddr, found: &mut Found) {
        let (brackets, address) = (usize::from(address.is_ipv6()), address.to_canonical());
        for &length in &self.guide.prefixes[usize::from(address.is_ipv6())] {
            let network = IpNet::new(address, length).expect("an indicator has that length");
            if self.has(Digest::of_network(network)) {
                found(Indicator::of_network(network), written);
            }
        }
        let at = place(text, written);
        let is_host =
            || brackets == 0 || text[..at.start].ends_with('[') && text[at.end..].starts_with(']');
        if self.has_any(Kind::Url) && is_host() {
            let usual = (brackets > 0).then(|| address.to_string());
            if self.may_have(Kind::Url, usual.as_deref().unwrap_or(written)) {
                self.look_at_url(text, at.start - brackets..at.end + brackets, found);
            }
        }
    }

    /// A URL is that of an indicator, or has a query more, or lies in the folder that one names.
    fn look_at_url(&self, text: &str, host: Range<usize>, found: &mut Found) {
        let rest = &text[host.end..text.floor_char_boundary(host.end + URL_BYTES_MAX)];
        let has_scheme = text[..host.start].ends_with("://");
        let tail = match rest.starts_with(['/', ':', '?']) {
            true => rest
                .split(|it: char| it.is_whitespace() || "<>\"".contains(it))
                .next()
                .unwrap_or_default(),
            false if has_scheme => "",
            false => return,
        };
        // Prose in another script may follow it without a space.
        let mut tails =
            vec![tail, tail.split(|it: char| !it.is_ascii()).next().unwrap_or_default()];
        tails.dedup();
        for written in tails.into_iter().map(|tail| &text[host.start..host.end + tail.len()]) {
            let Some(url) = url_form(written) else { continue };
            let page = url.split('#').next().unwrap_or_default();
            let path = page.split('?').next().unwrap_or_default();
            let folders =
                path.match_indices('/').skip(1).take(FOLDERS_MAX).map(|it| &path[..=it.0]);
            folders
                .chain([path, page, &url])
                .for_each(|it| self.check(Kind::Url, it, written, found));
        }
    }

    #[inline]
    fn check(&self, kind: Kind, value: &str, written: &str, found: &mut Found) {
        if self.has(Digest::of(kind, value.as_bytes())) {
            found(Indicator::new(kind, value), written);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::table::Entry;
    use super::super::words::each_suspect;
    use super::*;
    use std::collections::BTreeSet;

    const HASH: &str = "0123456789abcdef0123456789abcdef";

    /// What is found in a text. The scan of its JSON must find the same, however that is laid out.
    fn hits(table: &Table, text: &str) -> String {
        let mut whole = BTreeSet::new();
        table.look(text, &mut |it, _| _ = whole.insert(it.to_string()));
        let escaped: String = text.encode_utf16().map(|it| format!("\\u{it:04x}")).collect();
        for token in
            [serde_json::json!(text).to_string().replace('/', "\\/"), format!("\"{escaped}\"")]
        {
            for indent in 0..65 {
                let (json, mut scanned) =
                    (format!("{{\"{}\":{token}}}", "k".repeat(indent)), BTreeSet::new());
                each_suspect(json.as_bytes(), 0..0, |word| {
                    table.look(word, &mut |it, _| _ = scanned.insert(it.to_string()))
                });
                assert_eq!(scanned, whole, "{json}");
            }
        }
        Vec::from_iter(whole).join(" ")
    }

    #[test]
    fn only_whole_names_addresses_urls_and_hashes_match() {
        let mut table = Table::default();
        let watched = "evil.test bücher.test 192.0.2.7 198.51.100.0/24 2001:db8:1::/48 boss@mail.test \
                       http://site.test/a?b=1 site.test/page site.test/kit/ http://[2001:db8::5]/x http://root.test";
        for text in watched.split(' ').chain([HASH]) {
            let entry = Entry { until: 0, percent: 0, marking: Default::default() };
            table.set(&Indicator::parse(text).unwrap(), "d", Some(entry)).unwrap();
        }
        let mut saved = Vec::new();
        table.save(&mut saved);
        let (table, upper) =
            (Table::load(&saved).unwrap(), format!("file_{}.exe", HASH.to_uppercase()));
        for (expected, texts) in [
            (
                "domain:evil.test",
                &[
                    "evil.test",
                    "a\nevil.test.",
                    "\"LOGIN.1.Evil.Test\"",
                    "x@evil.test",
                    "so...evil.test...",
                    "访问evil.test获取",
                    "evil[.]test",
                    "https://a.test/?u=https%3A%2F%2Fevil.test%2F",
                    "(_evil.test_)",
                ][..],
            ),
            ("domain:xn--bcher-kva.test", &["www.BÜCHER.test", "xn--bcher-kva.test"]),
            (
                "address:192.0.2.7",
                &[
                    "192.0.2.7",
                    "to 192.0.2.7:80.",
                    "192.0.2.1-192.0.2.7",
                    "::ffff:192.0.2.7",
                    "::ffff:c000:207",
                    "192[.]0[.]2[.]7",
                ],
            ),
            ("range:198.51.100.0/24", &["198.51.100.255"]),
            ("range:2001:db8:1::/48", &["[2001:DB8:1::9]:80", "ip:2001:db8:1:0:0:0:0:1."]),
            ("email:boss@mail.test", &["<Boss@Mail.test>"]),
            ("url:site.test/a?b=1", &["(HTTPS://Site.test:443/a?b=1#c).", "site.test/a?b=1点击"]),
            ("url:site.test/page", &["http://site.test/page?x=1"]),
            ("url:site.test/kit/", &["http://site.test/kit/a/b.zip"]),
            ("url:[2001:db8::5]/x", &["http://[2001:db8:0::5]/x"]),
            ("url:root.test/", &["https://root.test", "root.test/?a"]),
            (&format!("hash:{HASH}"), &[HASH, &upper]),
            (
                "",
                &[
                    "notevil.test",
                    "not-evil.test",
                    "éevil.test",
                    "evil.test.example",
                    "evil.tests",
                    "evil.test-a.example",
                    "evil test",
                ],
            ),
            (
                "",
                &[
                    "192.0.2.77",
                    "1192.0.2.7",
                    "192.0.2.7.1",
                    "198.51.101.0",
                    "2001:db8:2::1",
                    "big.boss@mail.test",
                    &format!("{HASH}0"),
                ],
            ),
            (
                "",
                &[
                    "http://site.test/a",
                    "http://site.test/pages",
                    "http://site.test:81/page",
                    "http://a.site.test/page",
                    "root.test",
                    "http://root.test/a",
                ],
            ),
        ] {
            texts.iter().for_each(|text| assert_eq!(hits(&table, text), expected, "{text}"));
        }
    }
}
