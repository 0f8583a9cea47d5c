//! What a tool is aimed at. A tool is given the target as it is written out from here, and never as
//! it was sent, so the two cannot read it differently.

use ipnet::IpNet;
use std::fmt;
use std::net::IpAddr;
use url::{Host, Url};

const TEXT_BYTES_MAX: usize = 4096;

/// A name, or some addresses.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Place {
    Name(String),
    Net(IpNet),
}

/// A host, a range, a host and its port, or a URL.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub(super) place: Place,
    pub(super) port: Option<u16>,
    pub(super) url: Option<Url>,
}

/// A host's name in lower-case ASCII. One that a tool could take for an option, a list or a range of
/// addresses is none.
pub(super) fn name(text: &str) -> Option<String> {
    let Ok(Host::Domain(name)) = Host::parse(text.strip_suffix('.').unwrap_or(text)) else {
        return None;
    };
    let is_label = |label: &str| {
        (1..=63).contains(&label.len())
            && !label.starts_with('-')
            && label.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_".contains(&it))
    };
    let is_sound = name.len() <= 253 && name.split('.').all(is_label) && !text.contains('%');
    (is_sound && name.rsplit('.').next()?.starts_with(|it: char| it.is_ascii_alphabetic()))
        .then_some(name)
}

impl Place {
    pub fn of_address(address: IpAddr) -> Self {
        Self::Net(address.to_canonical().into())
    }

    pub fn parse(text: &str) -> Option<Self> {
        let bare = text.strip_prefix('[').and_then(|it| it.strip_suffix(']')).unwrap_or(text);
        if let Ok(address) = bare.parse() {
            return Some(Self::of_address(address));
        }
        let Some((address, bits)) = text.split_once('/') else { return name(text).map(Self::Name) };
        let address = address.parse().ok().filter(|it: &IpAddr| *it == it.to_canonical())?;
        let net =
            IpNet::new(address, bits.parse().ok().filter(|_| !bits.starts_with('+'))?).ok()?;
        (net == net.trunc()).then_some(Self::Net(net))
    }

    pub fn is_range(&self) -> bool {
        matches!(self, Self::Net(net) if net.prefix_len() < net.max_prefix_len())
    }

    /// As a URL has it.
    pub fn in_url(&self) -> String {
        match self {
            Self::Net(IpNet::V6(net)) => format!("[{}]", net.addr()),
            place => place.to_string(),
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Net(net) if self.is_range() => net.fmt(f),
            Self::Net(net) => net.addr().fmt(f),
        }
    }
}

impl Target {
    /// Reads one, or says why it is none.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        if text.len() > TEXT_BYTES_MAX
            || text.contains(|it: char| it.is_whitespace() || it.is_control() || it == '\\')
        {
            return Err("it is over 4096 bytes, or has white space or a backslash");
        } else if text.contains("://") {
            return Self::parse_url(text);
        }
        let with_port = || {
            let (host, port) =
                text.rsplit_once(':').filter(|it| !it.0.contains(':') || it.0.ends_with(']'))?;
            Some((
                Place::parse(host).filter(|it| !it.is_range())?,
                Some(port.parse().ok().filter(|&it| it > 0)?),
            ))
        };
        let (place, port) = Place::parse(text)
            .map(|it| (it, None))
            .or_else(with_port)
            .ok_or("it is not one name, address, CIDR range or URL")?;
        Ok(Self { place, port, url: None })
    }

    fn parse_url(text: &str) -> Result<Self, &'static str> {
        let mut url = Url::parse(text)
            .ok()
            .filter(|it| matches!(it.scheme(), "http" | "https"))
            .ok_or("it is not an HTTP or HTTPS URL")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("it has a user or a password, which can disguise its host");
        }
        let place =
            url.host_str().and_then(Place::parse).ok_or("its host is not one name or address")?;
        url.set_host(Some(&place.in_url())).map_err(|_| "its host is not one name or address")?;
        url.set_fragment(None);
        Ok(Self { place, port: url.port_or_known_default(), url: Some(url) })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.url, self.port) {
            // The tools split their argument at commas, unless those are within quotes.
            (Some(url), _) => url.as_str().chars().try_for_each(|it| match it {
                ',' | '\'' | '"' | '`' => write!(f, "%{:02X}", it as u8),
                _ => write!(f, "{it}"),
            }),
            (None, Some(port)) => write!(f, "{}:{port}", self.place.in_url()),
            (None, None) => self.place.fmt(f),
        }
    }
}
