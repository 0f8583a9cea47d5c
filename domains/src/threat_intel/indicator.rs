//! An indicator, in the one form that every spelling of it comes to.

use crate::paper::{Text, folded, named_id};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

/// What analysts write so that an indicator cannot be clicked, and what each stands for.
const DEFANGINGS: [(&str, &str); 12] = [
    ("[.]", "."),
    ("(.)", "."),
    ("{.}", "."),
    ("[dot]", "."),
    ("(dot)", "."),
    ("[:]", ":"),
    ("[://]", "://"),
    ("[/]", "/"),
    ("[@]", "@"),
    ("[at]", "@"),
    ("hxxp", "http"),
    ("hXXp", "http"),
];
/// They end the names of files, and no top-level domain is called so.
const EXTENSIONS: [&str; 40] = [
    "apk", "aspx", "bat", "bin", "cmd", "csv", "dat", "dll", "dmg", "doc", "docm", "docx", "dylib",
    "elf", "exe", "gz", "hta", "htm", "html", "ini", "iso", "jar", "jpg", "js", "json", "lnk",
    "log", "msi", "pdf", "php", "png", "rar", "scr", "sys", "tmp", "txt", "vbs", "xls", "xlsm",
    "xlsx",
];
const URL_BYTES_MAX: usize = 8192;
const KEYWORD_BYTES_MAX: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Kind {
    Domain,
    Url,
    Address,
    Range,
    Email,
    Hash,
    Keyword,
}

/// It is written as `domain:evil.test`.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    serde_with::SerializeDisplay,
    serde_with::DeserializeFromStr,
)]
pub(super) struct Indicator {
    pub kind: Kind,
    pub value: String,
}

pub(super) fn refanged(text: &str) -> Text<'_> {
    let mut text = Text::from(text);
    if text.contains(['[', '(', '{']) || text.starts_with("hx") || text.starts_with("hX") {
        for (written, meant) in DEFANGINGS {
            // A scheme is only at the start.
            if written.starts_with('h') && text.starts_with(written) {
                text = text.replacen(written, meant, 1).into();
            } else if !written.starts_with('h') && text.contains(written) {
                text = text.replace(written, meant).into();
            }
        }
    }
    text
}

/// Whether a character is a dash, a quotation mark or the like, which IDNA would take for a letter.
pub(super) fn is_typographic(c: char) -> bool {
    matches!(c, '«' | '»' | '\u{2010}'..='\u{205e}')
}

/// The ranges that make up one from `first` to `last`.
pub(super) fn ranges_between(first: &str, last: &str) -> Option<Vec<Indicator>> {
    let [first, last] = [first, last].map(|it| refanged(it.trim()).parse().ok());
    let all = ipnet::Ipv4Subnets::new(first?, last?, 8).map(|it| Indicator::of_network(it.into()));
    Some(all.collect()).filter(|it: &Vec<_>| (1..64).contains(&it.len()))
}

fn network_of(text: &str) -> Option<IpNet> {
    let masked = |(address, mask): (&str, &str)| {
        IpNet::with_netmask(address.parse().ok()?, mask.parse().ok()?).ok()
    };
    text.parse().ok().or_else(|| masked(text.split_once('/')?))
}

/// A name in lower case and in ASCII, if it could be one of DNS with two labels or more.
pub(crate) fn domain_name(text: &str) -> Option<Text<'_>> {
    let text = text.strip_suffix('.').unwrap_or(text);
    let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-' | b'_');
    let name: Text = match text {
        _ if text.bytes().all(is_plain) => text.into(),
        _ if text.is_ascii() => text.to_ascii_lowercase().into(),
        _ if text.contains(is_typographic) => return None,
        _ => idna::domain_to_ascii(text).ok()?.into(),
    };
    let top = name.rsplit_once('.')?.1;
    let is_top =
        top.len() > 1 && top.bytes().all(|it| it.is_ascii_lowercase()) || top.starts_with("xn--");
    let has_labels = name.split('.').all(|label| (1..=63).contains(&label.len()));
    (is_top && has_labels && name.len() <= 253 && name.bytes().all(is_plain)).then_some(name)
}

/// A URL without its scheme, from its host on, as it is compared. Feeds often leave the scheme out, and
/// so do sensors.
pub(super) fn url_form(rest: &str) -> Option<String> {
    let trimmed = rest.trim_end_matches(['.', ',', ';', ':', '!', '?', ')', ']', '}', '\'', '*']);
    let host_end = rest.find(']').filter(|_| rest.starts_with('[')).map_or(0, |it| it + 1);
    let rest = &rest[..trimmed.len().max(host_end)];
    let url = url::Url::parse(&["http://", rest].concat())
        .ok()
        .filter(|_| rest.len() <= URL_BYTES_MAX)?;
    let host = url.host_str()?.trim_end_matches('.');
    let port = url.port().filter(|&it| it != 443).map(|it| format!(":{it}")).unwrap_or_default();
    // Some sites have their pages in the fragment.
    let is_route = url.fragment().is_some_and(|it| it.starts_with(['/', '!']));
    let end = if is_route { url::Position::AfterFragment } else { url::Position::AfterQuery };
    let tail = &url[url::Position::BeforePath..end];
    let is_host = !matches!(url.host()?, url::Host::Domain(_)) || domain_name(host).is_some();
    is_host.then(|| [host, &port, tail.trim_end_matches('?')].concat())
}

pub(super) fn is_hash(text: &str) -> bool {
    matches!(text.len(), 32 | 40 | 64 | 128) && text.bytes().all(|it| it.is_ascii_hexdigit())
}

impl Indicator {
    pub fn new(kind: Kind, value: impl Into<String>) -> Self {
        Self { kind, value: value.into() }
    }

    pub fn of_network(network: IpNet) -> Self {
        match network.prefix_len() == network.max_prefix_len() {
            true => Self::new(Kind::Address, network.addr().to_string()),
            false => Self::new(Kind::Range, network.trunc().to_string()),
        }
    }

    /// For an address or a range, that.
    pub fn network(&self) -> Option<IpNet> {
        match self.kind {
            Kind::Address => Some(self.value.parse::<IpAddr>().ok()?.into()),
            Kind::Range => self.value.parse().ok(),
            _ => None,
        }
    }

    /// A word or a phrase.
    pub fn keyword(text: &str) -> Option<Self> {
        let is_fit =
            |it: &String| it.len() <= KEYWORD_BYTES_MAX && it.contains(char::is_alphanumeric);
        Some(folded(text)).filter(is_fit).map(|it| Self::new(Kind::Keyword, it))
    }

    /// Reads a text that is one indicator of any other kind, defanged or not.
    pub fn parse(text: &str) -> Option<Self> {
        let text = refanged(text.trim_matches(|it: char| {
            it.is_whitespace() || matches!(it, '\u{200b}'..='\u{200f}' | '\u{feff}')
        }));
        let socket = || text.parse::<SocketAddr>().map(|it| it.ip());
        if text.contains(char::is_whitespace) {
            None
        } else if is_hash(&text) {
            Some(Self::new(Kind::Hash, text.to_ascii_lowercase()))
        } else if let Ok(address) = text.parse::<IpAddr>().or_else(|_| socket()) {
            (!address.is_unspecified()).then(|| Self::of_network(address.to_canonical().into()))
        } else if let Some(network) = network_of(&text) {
            // No feed means half the Internet.
            (network.prefix_len() >= 8).then(|| Self::of_network(network))
        } else if let Some((_, rest)) =
            text.split_once("://").filter(|it| it.0.bytes().all(|it| it.is_ascii_alphabetic()))
        {
            Some(Self::new(Kind::Url, url_form(rest)?))
        } else if let Some((host, path)) = text.trim_end_matches('/').split_once('/') {
            let is_range =
                host.parse::<IpAddr>().is_ok() && path.bytes().all(|it| it.is_ascii_digit());
            Some(Self::new(Kind::Url, url_form(&text).filter(|_| !is_range && host.contains('.'))?))
        } else if let Some((user, host)) = text.rsplit_once('@').filter(|it| !it.0.is_empty()) {
            Some(Self::new(Kind::Email, format!("{}@{}", user.to_lowercase(), domain_name(host)?)))
        } else {
            let host = text.trim_end_matches('/').trim_start_matches("*.").trim_start_matches('.');
            let host = host
                .rsplit_once(':')
                .filter(|it| it.1.parse::<u16>().is_ok())
                .map_or(host, |it| it.0);
            let name = domain_name(host)
                .filter(|it| !EXTENSIONS.contains(&it.rsplit('.').next().unwrap_or_default()))?;
            Some(Self::new(Kind::Domain, name))
        }
    }

    /// The ID of its `entity`.
    pub fn id(&self, dataset: &str) -> String {
        named_id("indicator", dataset, &self.to_string())
    }
}

impl fmt::Display for Indicator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.kind.serialize(&mut *f)?;
        write!(f, ":{}", self.value)
    }
}

impl std::str::FromStr for Indicator {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, value) = text.split_once(':').unwrap_or((text, ""));
        Ok(Self::new(Kind::deserialize(serde::de::value::StrDeserializer::new(kind))?, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_comes_to_one_form() {
        for (written, form) in [
            (" *.Evil[.]Test. ", "domain:evil.test"),
            ("evil(dot)test:8080", "domain:evil.test"),
            ("bücher.example", "domain:xn--bcher-kva.example"),
            ("hxxps[://]me@Evil[.]test:443/A?b=hxxp#c", "url:evil.test/A?b=hxxp"),
            ("evil.test:81/a/../b/", "url:evil.test:81/b/"),
            ("http://[2001:DB8::1]", "url:[2001:db8::1]/"),
            ("192.0.2[.]1:80", "address:192.0.2.1"),
            ("::FFFF:192.0.2.1", "address:192.0.2.1"),
            ("192.0.2.1/32", "address:192.0.2.1"),
            ("192.0.2.9/24", "range:192.0.2.0/24"),
            ("192.0.2.0/255.255.255.0", "range:192.0.2.0/24"),
            ("app.test/#/a", "url:app.test/#/a"),
            ("Boss[@]Evil.test", "email:boss@evil.test"),
            ("D41D8CD98F00B204E9800998ECF8427E", "hash:d41d8cd98f00b204e9800998ecf8427e"),
        ] {
            let indicator = Indicator::parse(written).expect(written);
            assert_eq!((indicator.to_string(), form.parse()), (form.into(), Ok(indicator)));
        }
        for other in [
            "",
            "test",
            "1.2.3",
            "256.1.1.1",
            "0.0.0.0",
            "0.0.0.0/0",
            "192.0.2.0/33",
            "setup.exe",
            "a..b",
            "and/or",
            "1/2/2026",
        ] {
            assert_eq!(Indicator::parse(other), None, "{other}");
        }
    }
}
