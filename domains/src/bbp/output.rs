//! What the tools print, in their old forms and their new ones.

use super::{Tool, normal};
use crate::nmap::{self, Scanned};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// One result, in normal form. A run's results are stored, so these names must not change.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "each is the `data` of a document")]
pub enum Found {
    Domain(String),
    Url(String),
    Host(Box<Host>),
}

impl Found {
    /// The bytes of its text.
    pub fn weight(&self) -> usize {
        match self {
            Self::Domain(text) | Self::Url(text) => text.len(),
            Self::Host(host) => {
                host.hostname.len() + host.ports.iter().map(Port::weight).sum::<usize>()
            }
        }
    }
}

/// The `data` of a `host`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Host {
    pub(super) hostname: String,
    pub(super) ip: String,
    pub(super) ports: BTreeSet<Port>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Port {
    port: u16,
    name: String,
    version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    host: Option<String>,
    url: Option<String>,
    endpoint: Option<String>,
    /// An object from katana, and text from httpx.
    request: serde_json::Value,
}

/// Reads one run's standard output, line by line.
pub struct OutputReader {
    tool: Tool,
    /// The host that nmap's text is in the middle of, and where its table has the versions.
    host: Option<Host>,
    version_column: Option<usize>,
    /// The part of nmap's XML that has yet to be read.
    xml: Option<nmap::Hosts>,
}

impl OutputReader {
    /// One that has read nothing.
    pub fn new(tool: Tool) -> Self {
        Self { tool, host: None, version_column: None, xml: None }
    }

    /// Reads a line, and adds what that completes.
    pub fn read(&mut self, line: &str, found: &mut Vec<Found>) {
        let line = line.trim();
        if self.tool == Tool::Nmap {
            return self.read_nmap(line, found);
        } else if line.is_empty() {
            return;
        }
        let json =
            line.starts_with('{').then(|| serde_json::from_str::<Line>(line).unwrap_or_default());
        // Without JSON, a line starts with its result.
        let first = line.split_whitespace().next();
        let one = match (self.tool, &json) {
            (Tool::Subfinder, json) => {
                let plain =
                    || line.split(',').next().filter(|it| !it.contains(char::is_whitespace));
                json.as_ref()
                    .map_or_else(plain, |it| it.host.as_deref())
                    .and_then(normal::domain)
                    .map(Found::Domain)
            }
            (_, Some(Line { url, endpoint, request, .. })) => url
                .as_deref()
                .or(endpoint.as_deref())
                .or(request["endpoint"].as_str())
                .and_then(normal::url)
                .map(Found::Url),
            (_, None) => first.and_then(normal::url).map(Found::Url),
        };
        found.extend(one);
    }

    /// Adds what the end of the output completes.
    pub fn end(&mut self, found: &mut Vec<Found>) {
        found.extend(self.host.take().map(|it| Found::Host(it.into())));
    }

    fn read_nmap(&mut self, line: &str, found: &mut Vec<Found>) {
        if line.starts_with("<?xml") || line.starts_with("<nmaprun") {
            self.xml.get_or_insert_default();
        }
        if let Some(xml) = &mut self.xml {
            for element in xml.push(line) {
                let scanned = Scanned::parse(&element).ok().filter(Scanned::is_up);
                found.extend(scanned.as_ref().and_then(Host::of).map(|it| Found::Host(it.into())));
            }
        } else if let Some(named) = line.strip_prefix("Nmap scan report for ") {
            self.end(found);
            let (name, ip) = named
                .strip_suffix(')')
                .and_then(|it| it.split_once(" ("))
                .unwrap_or((named, named));
            let both = normal::host(name)
                .zip(normal::host(ip))
                .filter(|_| !named.ends_with("[host down]"));
            self.host = both.map(|(hostname, ip)| Host { hostname, ip, ..Host::default() });
        } else if line.starts_with("PORT ") {
            self.version_column = line.find("VERSION").or(line.find("REASON").map(|_| usize::MAX));
        } else if let Some(host) = &mut self.host {
            host.ports.extend(Port::of_row(line, self.version_column));
        }
    }
}

impl Port {
    fn weight(&self) -> usize {
        size_of::<Self>() + self.name.len() + self.version.len()
    }

    fn new(port: u16, name: &str, version: &str) -> Self {
        Self { port, name: name.trim().to_lowercase(), version: normal::words(version) }
    }

    fn of_row(row: &str, version_column: Option<usize>) -> Option<Self> {
        let mut words = row.split_whitespace();
        let (port, _) =
            words.next()?.split_once('/').filter(|it| ["tcp", "udp", "sctp"].contains(&it.1))?;
        let (_, name) = (words.next().filter(|it| *it == "open")?, words.next()?);
        let version = match version_column {
            // A column of reasons may come before it.
            Some(column) if row.contains(" syn-ack") || row.contains("-response") => {
                row.get(column..).unwrap_or_default().into()
            }
            _ => words.collect::<Vec<_>>().join(" "),
        };
        Some(Self::new(port.parse().ok()?, name, &version))
    }
}

impl Host {
    /// It has the same ID as from nmap's text.
    fn of(scanned: &Scanned) -> Option<Self> {
        let ip = normal::host(scanned.ip()?)?;
        let hostname = scanned.names().next().and_then(normal::host).unwrap_or_else(|| ip.clone());
        let ports = scanned
            .open_ports()
            .map(|it| Port::new(it.number, &it.service.label(), &it.service.described()));
        Some(Self { hostname, ip, ports: ports.collect() })
    }
}
