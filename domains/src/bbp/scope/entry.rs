//! One entry of a scope. A grant is read as narrowly as it can be, and an exclusion as widely.

use crate::bbp::target::{Place, Target, name};
use percent_encoding::percent_decode_str;
use std::fmt::{self, Write};
use url::Url;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Hosts {
    Place(Place),
    /// The names under this one, but not itself.
    Under(String),
    /// A name in which `*` stands for anything. Only an exclusion has these.
    Like(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Entry {
    pub hosts: Hosts,
    scheme: Option<String>,
    port: Option<u16>,
    /// The start of a URL's path. It is empty for any target at all.
    path: String,
}

fn is_under(name: &str, parent: &str) -> bool {
    name.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.'))
}

fn is_like(name: &str, pattern: &str) -> bool {
    let mut pieces = pattern.split('*');
    let rest = name.strip_prefix(pieces.next().unwrap_or_default());
    let Some(last) = pieces.next_back() else { return rest == Some("") };
    rest.and_then(|rest| pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)))
        .is_some_and(|rest| rest.ends_with(last))
}

/// A path as the most lenient server might read it.
fn flattened(path: &str) -> String {
    let decoded = percent_decode_str(path).decode_utf8_lossy().to_lowercase();
    let mut steps = Vec::new();
    for step in decoded.split(['/', '\\']).map(|it| it.split(';').next().unwrap_or_default()) {
        match step {
            "" | "." => {}
            ".." => drop(steps.pop()),
            step => steps.push(step),
        }
    }
    steps.iter().flat_map(|step| ["/", step]).collect()
}

/// Text as a regular expression that has no comma or quote.
fn literal(text: &str) -> String {
    text.chars().fold(String::new(), |mut pattern, it| {
        let _ = match it {
            '.' => write!(pattern, r"\."),
            it if it.is_alphanumeric() || "/-_%".contains(it) => write!(pattern, "{it}"),
            it => write!(pattern, r"\x{{{:x}}}", it as u32),
        };
        pattern
    })
}

/// A regular expression for a path in lower case, in which any character may be percent-encoded.
fn however_escaped(path: &str) -> String {
    let either = |it: char| {
        let [lower, upper] = [it, it.to_ascii_uppercase()].map(|it| {
            it.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect::<String>()
        });
        format!(
            "(?:{}|{lower}|{upper}){}",
            literal(&it.to_string()),
            if it == '/' { "+" } else { "" }
        )
    };
    path.chars().map(either).collect()
}

/// The scheme, host, port and path of some text that is like a URL.
fn parts(text: &str) -> (Option<String>, &str, Option<&str>, &str) {
    let (scheme, rest) =
        text.split_once("://").map_or((None, text), |it| (Some(it.0.to_lowercase()), it.1));
    let (authority, path) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
    match authority.rsplit_once(':').filter(|it| !it.0.contains(':') || it.0.ends_with(']')) {
        Some((host, port)) => (scheme, host, Some(port), path),
        None => (scheme, authority, None, path),
    }
}

impl Entry {
    pub fn of(hosts: Hosts) -> Self {
        Self { hosts, scheme: None, port: None, path: String::new() }
    }

    /// Reads an entry that can mean only one thing.
    pub fn certain(text: &str) -> Option<Self> {
        if let Some(net @ Place::Net(_)) = Place::parse(text) {
            return Some(Self::of(Hosts::Place(net)));
        }
        let (scheme, host, port, path) = parts(text);
        let hosts = match (host.strip_prefix("*."), Place::parse(host)) {
            (Some(parent), _) => Hosts::Under(name(parent).filter(|it| it.contains('.'))?),
            (_, Some(Place::Name(name))) if !name.contains('.') && name != "localhost" => {
                return None;
            }
            // That would be a range with a mistake in it.
            (_, Some(Place::Net(_))) if scheme.is_none() && !path.is_empty() => return None,
            (_, place) => Hosts::Place(place?),
        };
        let path = path.strip_suffix("/*").map_or(path.into(), |it| format!("{it}/"));
        if path.contains(|it: char| "*?#<>{}[]\\,".contains(it) || it.is_whitespace()) {
            return None;
        }
        let usual = scheme
            .as_deref()
            .map(|it| [("http", 80), ("https", 443)].into_iter().find(|known| known.0 == it));
        let port = match (port, usual) {
            (_, Some(None)) => return None,
            (Some(port), _) => Some(port.parse().ok()?),
            (None, usual) => usual.flatten().map(|it| it.1),
        };
        let is_web = scheme.is_some() || !path.is_empty();
        let path =
            is_web.then(|| Url::parse(&format!("http://host{path}")).map(|it| it.path().into()));
        Some(Self { hosts, scheme, port, path: path.transpose().ok()?.unwrap_or_default() })
    }

    /// Reads as an exclusion whatever in some text is like a host.
    pub fn suspected(text: &str) -> impl Iterator<Item = Self> {
        text.split(|it: char| it.is_whitespace() || ",;".contains(it)).flat_map(|word| {
            let word = word.trim_matches(|it| "\"'`.".contains(it)).replace("(*)", "*");
            let word = word.trim_matches(['(', ')']);
            if let Some(certain) = Self::certain(word) {
                return vec![certain];
            } else if let Ok(net) = word.parse::<ipnet::IpNet>() {
                return vec![Self::of(Hosts::Place(Place::Net(net.trunc())))];
            }
            let (_, host, _, path) = parts(word);
            let like = |it: char| if it.is_alphanumeric() || ".-_".contains(it) { it } else { '*' };
            let pattern: String = match host.split_once(['<', '{', '[']) {
                Some((known, _)) => known.chars().map(like).chain(['*']).collect(),
                None => host.chars().map(like).collect(),
            };
            let path = path.split(['*', '?', '#', '<', '{', '[']).next().unwrap_or_default();
            let is_host = pattern.contains('.') && pattern.contains(char::is_alphanumeric);
            let nets = address_ranges(word).map(|net| Self::of(Hosts::Place(Place::Net(net))));
            let like = is_host.then(|| Self {
                path: path.into(),
                ..Self::of(Hosts::Like(pattern.to_lowercase()))
            });
            nets.chain(like).collect()
        })
    }

    /// The name that it is at or under.
    pub fn name(&self) -> Option<&str> {
        match &self.hosts {
            Hosts::Place(Place::Name(name)) | Hosts::Under(name) => Some(name),
            _ => None,
        }
    }

    pub fn is_within(&self, parent: &str) -> bool {
        self.name().is_some_and(|it| it == parent || is_under(it, parent))
    }

    /// Whether it is about whole hosts, as an exclusion.
    pub fn is_whole(&self) -> bool {
        flattened(&self.path).is_empty() && (self.port.is_none() || self.scheme.is_some())
    }

    /// Whether its hosts include all of `place`.
    pub fn covers(&self, place: &Place) -> bool {
        match (&self.hosts, place) {
            (Hosts::Place(Place::Net(own)), Place::Net(net)) => own.contains(net),
            (Hosts::Place(own), _) => own == place,
            (Hosts::Under(parent), Place::Name(name)) => is_under(name, parent),
            (Hosts::Like(pattern), _) => is_like(&place.to_string(), pattern),
            (Hosts::Under(_), Place::Net(_)) => false,
        }
    }

    pub fn grants(&self, Target { place, port, url }: &Target) -> bool {
        let is_on_path = |url: &Url| {
            let is_below = |path: &str, start: &str| {
                path.strip_prefix(start.trim_end_matches('/'))
                    .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            };
            is_below(url.path(), &self.path)
                && is_below(&flattened(url.path()), &flattened(&self.path))
        };
        let is_scheme = |url: &Url| self.scheme.as_ref().is_none_or(|it| it == url.scheme());
        self.covers(place)
            && (self.port.is_none() || self.port == *port)
            && (self.path.is_empty()
                || url.as_ref().is_some_and(|it| is_scheme(it) && is_on_path(it)))
    }

    pub fn excludes(&self, Target { place, port, url }: &Target) -> bool {
        let overlaps = matches!((&self.hosts, place), (Hosts::Place(Place::Net(own)), Place::Net(net)) if net.contains(own));
        let is_at = match flattened(&self.path) {
            start if !start.is_empty() => {
                url.as_ref().is_some_and(|it| flattened(it.path()).starts_with(&start))
            }
            _ => self.is_whole() || port.is_none() || *port == self.port,
        };
        (overlaps || self.covers(place)) && is_at
    }

    /// A regular expression for its hosts. A crawler never leaves an address, so `own` stands for a
    /// range that has it.
    fn host_pattern(&self, own: &Place) -> Option<String> {
        Some(match &self.hosts {
            Hosts::Place(Place::Name(name)) => literal(name),
            Hosts::Place(Place::Net(_)) => self.covers(own).then(|| literal(&own.in_url()))?,
            Hosts::Under(parent) => format!(r"(?:[a-z0-9_-]+\.)+{}", literal(parent)),
            Hosts::Like(pattern) => {
                pattern.split('*').map(literal).collect::<Vec<_>>().join("[^/?#]*")
            }
        })
    }

    /// A regular expression for the URLs that it grants.
    pub fn granted_urls(&self, own: &Place) -> Option<String> {
        let (host, path) = (self.host_pattern(own)?, literal(self.path.trim_end_matches('/')));
        let port = match (self.port, self.scheme.as_deref()) {
            (None, _) => r"(?::\d+)?".into(),
            (Some(port @ 80), Some("http")) | (Some(port @ 443), Some("https")) => {
                format!("(?::{port})?")
            }
            (Some(port), _) => format!(":{port}"),
        };
        Some(format!(
            "^(?i:{}://{host}){port}{path}(?:[/?#]|$)",
            self.scheme.as_deref().unwrap_or("https?")
        ))
    }

    /// A regular expression for those that it excludes.
    pub fn excluded_urls(&self, own: &Place) -> Option<String> {
        let rest = match (however_escaped(&flattened(&self.path)), self.port) {
            (path, _) if !path.is_empty() => format!(r"(?::\d*)?{path}"),
            (_, Some(port)) if !self.is_whole() && port != 80 && port != 443 => {
                format!(":{port}(?:[/?#]|$)")
            }
            _ => r"(?::\d*)?(?:[/?#]|$)".into(),
        };
        Some(format!(r"(?i)^[a-z]+://(?:[^/?#]*@)?{}\.?{rest}", self.host_pattern(own)?))
    }
}

/// The IPv4 addresses from `A.B.C.D-E.F.G.H`, `A.B.C.D-H` or `A.B.C.*`.
fn address_ranges(text: &str) -> impl Iterator<Item = ipnet::IpNet> + use<> {
    let (first, last) = match text.split_once('-') {
        Some((first, last)) if last.contains('.') => (first.into(), last.into()),
        Some((first, last)) => {
            (first.into(), format!("{}.{last}", first.rsplit_once('.').map_or("", |it| it.0)))
        }
        None => (text.replace('*', "0"), text.replace('*', "255")),
    };
    let ends = first.parse().ok().zip(last.parse().ok());
    ends.into_iter()
        .flat_map(|(first, last)| ipnet::Ipv4Subnets::new(first, last, 0))
        .map(Into::into)
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.scheme.iter().try_for_each(|scheme| write!(f, "{scheme}://"))?;
        match &self.hosts {
            Hosts::Place(place) if self.port.is_some() => f.write_str(&place.in_url())?,
            Hosts::Place(place) => place.fmt(f)?,
            Hosts::Under(parent) => write!(f, "*.{parent}")?,
            Hosts::Like(pattern) => pattern.fmt(f)?,
        }
        let is_usual = |port: &u16| {
            matches!((self.scheme.as_deref(), port), (Some("http"), 80) | (Some("https"), 443))
        };
        self.port.iter().filter(|it| !is_usual(it)).try_for_each(|port| write!(f, ":{port}"))?;
        f.write_str(&self.path)
    }
}
