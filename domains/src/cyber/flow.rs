//! What Zeek's and Suricata's records both become: the same `attributes`, beside the record itself.

use crate::paper::{Done, Paper, Text};
use jiff::Timestamp;
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};
use starplane_codec::{json, quote};
use starplane_pipeline::Decoded;
use starplane_pipeline::workflow::Rejection;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

/// The facts of a record that any sensor might have. A text is empty if it is not known.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Flow<'a> {
    #[serde(borrow, skip_serializing_if = "str::is_empty")]
    pub source_ip: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source_port: Option<u16>,
    #[serde(borrow, skip_serializing_if = "str::is_empty")]
    pub destination_ip: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination_port: Option<u16>,
    #[serde(borrow, skip_serializing_if = "str::is_empty")]
    pub transport: Text<'a>,
    /// The protocol that the destination answered in, or `unknown`.
    #[serde(borrow, skip_serializing_if = "str::is_empty")]
    pub service: Text<'a>,
    /// The ends that the sensor calls its own, though their addresses are not private.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub local: Vec<Text<'a>>,
    /// The name that was asked for, of DNS or of the destination.
    #[serde(borrow, skip_serializing_if = "str::is_empty")]
    pub domain: Text<'a>,
    /// The addresses that DNS gave for it. Any record of DNS has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answers: Option<Vec<IpAddr>>,
    #[serde(borrow, skip_serializing_if = "str::is_empty")]
    pub url: Text<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<Box<Certificate>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Box<File>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Certificate {
    #[serde(skip_serializing_if = "str::is_empty")]
    pub fingerprint: String,
    pub subject: String,
    pub issuer: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub subject_alt_names: Vec<String>,
}

/// Its names are Suricata's.
#[serde_with::skip_serializing_none]
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct File {
    #[serde(alias = "filename")]
    pub name: Option<String>,
    #[serde(alias = "mimetype")]
    pub media_type: Option<String>,
    pub magic: Option<String>,
    pub size: Option<u64>,
    pub md5: Option<String>,
    pub sha1: Option<String>,
    pub sha256: Option<String>,
}

/// What a sensor says is wrong.
pub(super) struct Alarm<'a> {
    pub rule: String,
    pub description: Text<'a>,
    /// From 0 to 1.
    pub severity: f64,
}

/// One record of a sensor.
pub(super) struct Entry<'a> {
    /// The sensor's program, and its `provenance.tool`.
    pub program: [&'static str; 2],
    /// Its log, or its type of event.
    pub sort: &'a str,
    pub time: Timestamp,
    /// The line that it was read from, and that as JSON.
    pub line: &'a str,
    pub json: &'a str,
    pub flow: Flow<'a>,
    pub alarm: Option<Alarm<'a>>,
}

/// The text of a JSON token, or nothing if that is no string.
#[inline]
pub(super) fn text_of(token: &str) -> Text<'_> {
    let inside = token.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
    json::unescape(inside.unwrap_or_default())
}

/// An address from a JSON token, as it is usually written.
#[inline]
pub(super) fn address_of(token: &str) -> Result<Text<'_>, Rejection> {
    let text = text_of(token);
    if text.is_empty() || text.parse::<Ipv4Addr>().is_ok() {
        return Ok(text);
    }
    let address: IpAddr = text.parse().map_err(|_| format!("{} is no address", quote(&text)))?;
    Ok(address.to_canonical().to_string().into())
}

/// Hexadecimal digits, without what stands between them.
pub(super) fn digits(text: &str) -> String {
    text.chars().filter(char::is_ascii_hexdigit).map(|it| it.to_ascii_lowercase()).collect()
}

/// Whether an address is of the ranges that are used within a site.
pub(super) fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(it) => it.is_private() || matches!(it.octets(), [100, 64..128, ..]),
        IpAddr::V6(it) => it.is_unique_local(),
    }
}

impl<'a> Flow<'a> {
    /// That of a record's document. Only `data` has `attributes`, and has them before the record itself.
    #[inline]
    pub fn of(document: &'a [u8]) -> Result<Option<Self>, Rejection> {
        static KEY: LazyLock<Finder> = LazyLock::new(|| Finder::new(r#""attributes":"#));
        let Some(start) = KEY.find(document) else { return Ok(None) };
        let mut reader =
            serde_json::Deserializer::from_slice(&document[start + KEY.needle().len()..]);
        Ok(Some(Self::deserialize(&mut reader)?))
    }

    pub fn is_local(&self, address: &str) -> bool {
        // Sensors' addresses have been checked, so the commonest need no parsing.
        ["10.", "192.168."].iter().any(|it| address.starts_with(it))
            || address.parse().is_ok_and(is_private)
            || self.local.iter().any(|it| it == address)
    }

    /// The address of the asset that it is about.
    fn asset(&self) -> &str {
        let is_inbound = self.source_ip.is_empty()
            || !self.is_local(&self.source_ip) && self.is_local(&self.destination_ip);
        if is_inbound { &self.destination_ip } else { &self.source_ip }
    }

    /// Notes a request of HTTP.
    pub fn request(&mut self, host: Text<'a>, target: &str) {
        let host = if host.is_empty() { self.destination_ip.clone() } else { host };
        let is_ipv6 = host.parse::<std::net::Ipv6Addr>().is_ok();
        let (name, port) = match host.rsplit_once(':').filter(|it| !is_ipv6 && !it.1.ends_with(']'))
        {
            Some((name, port)) => (name, port.parse().ok()),
            None => (&*host, self.destination_port),
        };
        let port = port.filter(|&it| it != 80).map(|it| format!(":{it}")).unwrap_or_default();
        let [open, close] = if is_ipv6 { ["[", "]"] } else { ["", ""] };
        if target.starts_with('/') && !name.is_empty() {
            self.url = ["http://", open, name, close, &port, target].concat().into();
        } else if target.contains("://") {
            self.url = target.to_owned().into();
        }
        if name.trim_matches(['[', ']']).parse::<IpAddr>().is_err() {
            self.domain = name.to_owned().into();
        }
    }
}

impl Entry<'_> {
    /// Offers it as an `observation`, or as an `alert`. Its ID stands for its line.
    #[inline]
    pub fn offer(&self, out: &mut Decoded) -> Done {
        let Self { program: [program, tool], sort, time, flow, .. } = self;
        let seed = xxh3_64(out.dataset().as_bytes()) ^ xxh3_64(sort.as_bytes()).rotate_left(1);
        let mut id = String::with_capacity(48);
        id.extend([program, ":"]);
        faster_hex::hex_append(
            &xxh3_128_with_seed(self.line.as_bytes(), seed).to_be_bytes(),
            &mut id,
        );
        let dtype = if self.alarm.is_some() { "alert" } else { "observation" };
        Paper { id: &id, dtype, time: *time, tool, ..Paper::default() }.write(out, |pen| {
            pen.raw(r#"{"canonical_key":""#)
                .raw(flow.asset())
                .raw(r#"","attributes":"#)
                .value(flow);
            let Some(Alarm { rule, description, severity }) = &self.alarm else {
                pen.raw(r#","observation_type":"#).text(sort);
                pen.raw(r#","value":"#).raw(self.json).raw("}");
                return;
            };
            pen.raw(r#","alert_type":"sensor","status":"open","rule_id":"#).text(rule);
            pen.raw(r#","description":"#).text(description).raw(r#","severity":"#).value(severity);
            pen.raw(r#","triggered_at":"#).value(time);
            pen.raw(r#"},"extensions":{"#).text(program).raw(":").raw(self.json).raw("}");
        })
    }
}
