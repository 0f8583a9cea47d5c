//! The normal form of a URL: one spelling for each link, without merging links that differ.
//!
//! A WHATWG parser would repair its input, and so find links that nobody wrote. Here the text is
//! rewritten by a few fixed rules, and then an RFC 3986 parser must accept all of it.

use super::scan::Candidate;
use fluent_uri::Uri;
use idna::uts46::{AsciiDenyList, DnsLength, Hyphens, Uts46};
use percent_encoding::{percent_decode_str, percent_encode_byte};
use std::fmt::Write;
use std::net::Ipv6Addr;

const CANDIDATE_BYTES_MAX: usize = 8192;
/// All ASCII but letters, digits, the hyphen, the dot and the underscore.
const NOT_IN_HOSTS: AsciiDenyList = AsciiDenyList::new(true, r##"!"#$%&'()*+,/:;<=>?@[\]^`{|}~"##);

/// An HTTP or HTTPS URL in normal form.
#[derive(PartialEq)]
pub(super) struct Url(Uri<String>);

pub(super) struct Parts<'a> {
    pub scheme: &'a str,
    pub host: &'a str,
    pub port: Option<u16>,
    pub path: &'a str,
    pub query: Option<&'a str>,
    pub fragment: Option<&'a str>,
}

impl Url {
    /// `None` if the candidate is malformed.
    pub fn parse(candidate: &Candidate) -> Option<Self> {
        if candidate.is_incomplete || candidate.span.len() > CANDIDATE_BYTES_MAX {
            return None;
        }
        let (scheme, default_port) =
            if candidate.is_https { ("https://", 443) } else { ("http://", 80) };
        let mut url = String::with_capacity(candidate.span.len() + 1);
        url.push_str(scheme);
        let (host, port) = match candidate.authority.rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => (host, port),
            _ => (candidate.authority, ""),
        };
        push_host(&mut url, host)?;
        match if port.is_empty() { default_port } else { port.parse::<u16>().ok()? } {
            port if port == default_port => {}
            port => write!(url, ":{port}").ok()?,
        }
        let (rest, fragment) = split(candidate.rest, b'#');
        let (path, query) = split(rest, b'?');
        push_escaped(&mut url, if path.is_empty() { "/" } else { path })?;
        for (mark, part) in [('?', query), ('#', fragment)] {
            if !part.is_empty() {
                url.push(mark);
                push_escaped(&mut url, part)?;
            }
        }
        Uri::parse(url).ok().map(Self)
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    pub fn parts(&self) -> Parts<'_> {
        let authority = self.0.authority().expect("it was written with one");
        Parts {
            scheme: self.0.scheme().as_str(),
            host: authority.host(),
            port: authority.port_to_u16().expect("it was written from a u16"),
            path: self.0.path().as_str(),
            query: self.0.query().map(|query| query.as_str()),
            fragment: self.0.fragment().map(|fragment| fragment.as_str()),
        }
    }
}

/// What comes before the first `mark`, and what comes after.
fn split(text: &str, mark: u8) -> (&str, &str) {
    memchr::memchr(mark, text.as_bytes()).map_or((text, ""), |at| (&text[..at], &text[at + 1..]))
}

fn push_host(url: &mut String, host: &str) -> Option<()> {
    if let Some(literal) = host.strip_prefix('[') {
        let address: Ipv6Addr = literal.strip_suffix(']')?.parse().ok()?;
        return write!(url, "[{address}]").ok();
    }
    let host: std::borrow::Cow<[u8]> = percent_decode_str(host).into();
    let ascii = Uts46::new().to_ascii(
        &host,
        NOT_IN_HOSTS,
        Hyphens::CheckFirstLast,
        DnsLength::VerifyAllowRootDot,
    );
    let ascii = ascii.ok()?;
    url.push_str(ascii.strip_suffix('.').unwrap_or(&ascii));
    Some(())
}

/// Decodes the escapes of unreserved characters, writes the others in upper case, and escapes what
/// RFC 3986 does not allow. `None` for a broken escape.
fn push_escaped(url: &mut String, part: &str) -> Option<()> {
    let mut rest = part;
    loop {
        let literal = rest.bytes().take_while(|&byte| IS_LITERAL[usize::from(byte)]).count();
        url.push_str(&rest[..literal]);
        rest = &rest[literal..];
        let Some(next) = rest.chars().next() else { return Some(()) };
        if next != '%' {
            url.extend(rest.bytes().take(next.len_utf8()).map(percent_encode_byte));
            rest = &rest[next.len_utf8()..];
            continue;
        }
        let digit = |at| char::from(*rest.as_bytes().get(at)?).to_digit(16);
        match (digit(1)? * 16 + digit(2)?) as u8 {
            byte if is_unreserved(byte) => url.push(byte.into()),
            byte => url.push_str(percent_encode_byte(byte)),
        }
        rest = &rest["%XX".len()..];
    }
}

const fn is_unreserved(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~')
}

/// The bytes that RFC 3986 allows as they are in a path, a query or a fragment.
const IS_LITERAL: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0);
    while byte < 128 {
        table[byte as usize] = is_unreserved(byte)
            || matches!(byte, b'!' | b'$' | b'&'..=b'/' | b':' | b';' | b'=' | b'?' | b'@');
        byte += 1;
    }
    table
};
