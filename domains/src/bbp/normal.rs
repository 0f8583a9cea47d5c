//! Names, addresses and URLs as star-bbpd writes them. Its IDs are hashes of these.

use std::net::IpAddr;

/// By IDNA 2003, which differs from today's rules in four characters.
pub(super) fn domain(text: &str) -> Option<String> {
    let text = text.trim().to_lowercase();
    let label = |label: &str| {
        let mapped =
            || label.replace('ß', "ss").replace('ς', "σ").replace(['\u{200c}', '\u{200d}'], "");
        let ascii =
            if label.is_ascii() { label.into() } else { idna::domain_to_ascii(&mapped()).ok()? };
        (1..=63).contains(&ascii.len()).then_some(ascii)
    };
    let labels = text.strip_suffix('.').unwrap_or(&text).split(['.', '。', '．', '｡']).map(label);
    Some(labels.collect::<Option<Vec<_>>>()?.join("."))
}

/// An IPv4 address within an IPv6 one is written in hex too.
pub(super) fn address(address: IpAddr) -> String {
    match address {
        IpAddr::V6(long) if long.to_ipv4_mapped().is_some() => {
            format!("::ffff:{:x}:{:x}", long.segments()[6], long.segments()[7])
        }
        _ => address.to_string(),
    }
}

pub(super) fn host(text: &str) -> Option<String> {
    text.trim().parse().map_or_else(|_| domain(text), |it| Some(address(it)))
}

pub(super) fn words(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Undoes the escapes that need not be, and puts the rest in upper case.
fn escapes(text: &str) -> String {
    let mut pieces = text.split('%');
    let first = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(first, |all, piece| {
        let digits = piece.get(..2).filter(|it| it.bytes().all(|it| it.is_ascii_hexdigit()));
        match digits.and_then(|it| u8::from_str_radix(it, 16).ok()) {
            Some(byte) if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) => {
                format!("{all}{}{}", char::from(byte), &piece[2..])
            }
            Some(byte) => format!("{all}%{byte:02X}{}", &piece[2..]),
            None => format!("{all}%{piece}"),
        }
    })
}

/// A URL's start, path, query and fragment.
pub(super) fn split_url(text: &str) -> Option<[&str; 4]> {
    let (rest, fragment) = text.split_once('#').unwrap_or((text, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let authority = rest.find("://")? + 3;
    let (start, path) =
        rest.split_at(rest[authority..].find('/').map_or(rest.len(), |it| authority + it));
    Some([start, path, query, fragment])
}

/// It keeps what a browser would drop: a user, dot segments and a fragment.
pub(super) fn url(text: &str) -> Option<String> {
    let [start, path, query, fragment] = split_url(text.trim())?;
    let (scheme, authority) = start.split_once("://").map(|it| (it.0.to_lowercase(), it.1))?;
    let (user, place) = authority.split_at(authority.rfind('@').map_or(0, |it| it + 1));
    let (name, port) =
        place.rsplit_once(':').filter(|it| !it.1.contains(']')).unwrap_or((place, ""));
    let name = host(name.trim_matches(['[', ']']))?;
    let name = if name.contains(':') { format!("[{name}]") } else { name };
    let usual = [("http", 80), ("https", 443)].into_iter().find(|it| it.0 == scheme).map(|it| it.1);
    let port: Option<u16> =
        Some(port).filter(|it| !it.is_empty()).map(str::parse).transpose().ok()?;
    let port = port.filter(|&it| Some(it) != usual).map(|it| format!(":{it}")).unwrap_or_default();
    let path = if path.is_empty() && usual.is_some() { "/" } else { path };
    let [query, fragment] = [("?", query), ("#", fragment)]
        .map(|(mark, it)| if it.is_empty() { String::new() } else { [mark, it].concat() });
    let is_scheme = scheme.starts_with(|it: char| it.is_ascii_alphabetic())
        && !scheme.contains(char::is_whitespace);
    is_scheme.then(|| {
        format!("{scheme}://{user}{name}{port}{}", escapes(&[path, &query, &fragment].concat()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_urls_are_written_as_star_bbpd_writes_them() {
        assert_eq!(domain(" Faß.Example. ").unwrap(), "fass.example");
        assert_eq!(domain("*.bücher.example").unwrap(), "*.xn--bcher-kva.example");
        assert_eq!(
            (domain("a..b"), host("::FFFF:192.0.2.1").unwrap()),
            (None, "::ffff:c000:201".into())
        );
        for (sent, normal) in [
            ("HTTPS://Example.COM:443/a/../%7eb?q=%41%2f", "https://example.com/a/../~b?q=A%2F"),
            ("http://U:p@[2001:DB8::0001]:81?#", "http://U:p@[2001:db8::1]:81/"),
            ("https://a.example/é b%zz#%2d", "https://a.example/é b%zz#-"),
        ] {
            assert_eq!(url(sent).unwrap(), normal);
        }
    }
}
