//! The format `nmap`: each host that is up becomes a `host`, and a sighting for the inventory.

use super::assets::{self, Scan, Service, Sighting};
use super::flow::{Certificate, digits};
use super::graph::host_id;
use super::vulnerabilities::{Coverage, cves_in};
use crate::nmap::{Hosts, Scanned, Script};
use crate::paper::{Done, Paper, at, has_texts, pruned};
use serde::Deserialize;
use serde_json::json;
use starplane_pipeline::{Decoded, Format, Listener, StreamDecoder, Tuning};
use std::net::IpAddr;

/// A tag is dropped past this.
const TAG_BYTES_MAX: usize = 1 << 20;

pub(super) struct Nmap;

impl Format for Nmap {
    fn recognizes(&self, start: &[u8]) -> bool {
        start.trim_ascii_start().starts_with(b"<") && has_texts(start, &["nmaprun"])
    }

    fn dataset(&self) -> Option<&'static str> {
        Some(super::DATASET)
    }
}

impl StreamDecoder for Nmap {
    fn subdomain(&self) -> &'static str {
        assets::SUBDOMAIN
    }

    fn listen(&self, tuning: &Tuning) -> Result<Box<dyn Listener>, String> {
        tuning.without_radio("nmap").map(|()| Box::new(Run::default()) as _)
    }
}

/// The attributes of `<nmaprun>` and of `<scaninfo>`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Tag {
    #[serde(rename = "@start")]
    start: i64,
    #[serde(rename = "@protocol")]
    transport: String,
    #[serde(rename = "@services")]
    ports: String,
}

/// How far one file has been read.
#[derive(Default)]
struct Run {
    hosts: Hosts,
    /// Nothing, until `<nmaprun>` has been read.
    start: Option<i64>,
    tried: Vec<(String, String)>,
    /// What has come since the last whole tag, outside any host.
    unread: String,
    /// The file's first line, while there is no sign that it is nmap's.
    opening: Option<Vec<u8>>,
}

fn certificate(script: &Script) -> Option<Certificate> {
    let field =
        |name| script.output.lines().find_map(|it| it.trim().strip_prefix(name)).map(str::trim);
    let names = field("Subject Alternative Name:").into_iter().flat_map(|it| it.split(','));
    Some(Certificate {
        subject: field("Subject:").filter(|_| script.id == "ssl-cert")?.into(),
        issuer: field("Issuer:").unwrap_or_default().into(),
        fingerprint: digits(field("SHA-1:").unwrap_or_default()),
        subject_alt_names: names
            .filter_map(|it| Some(it.trim().strip_prefix("DNS:")?.into()))
            .collect(),
    })
}

/// The CVEs that scripts found, and what they looked for. A script may name those that a host does not
/// have, each in a paragraph of its own.
fn vulnerabilities(host: &Scanned) -> Coverage {
    let mut coverage = Coverage::default();
    let speaks = |it: &(_, &Script)| it.1.id.contains("vul") || it.1.output.contains("VULNERABLE");
    for (port, Script { id, output }) in host.scripts().filter(speaks) {
        coverage.surveyed_ports.extend(port.filter(|_| matches!(&**id, "vulners" | "vulscan")));
        let mut is_denied = false;
        for part in output.split("\n\n") {
            is_denied =
                part.contains("NOT VULNERABLE") || is_denied && !part.contains("VULNERABLE");
            match is_denied {
                true => coverage.ruled_out.extend(cves_in(part)),
                false => coverage.found_on.extend(cves_in(part).map(|cve| (cve, port))),
            }
        }
    }
    coverage
}

impl Run {
    /// Reads the tags that describe the whole run.
    fn read_tags(&mut self, line: &str) {
        self.unread.extend([line, " "]);
        let whole = self.unread.rfind('>').map_or(0, |it| it + 1);
        for text in self.unread[..whole].split('<') {
            let read = || {
                let tag = text[..text.rfind('>')?].trim_end_matches('/');
                quick_xml::de::from_str::<Tag>(&format!("<{tag}/>")).ok()
            };
            match text.split_whitespace().next() {
                Some("nmaprun") => {
                    (self.start, self.tried) = (read().map(|it| it.start), Vec::new())
                }
                Some("scaninfo") if self.tried.len() < 8 => {
                    self.tried.extend(read().map(|it| (it.transport, it.ports)))
                }
                _ => {}
            }
        }
        self.unread
            .drain(..if self.unread.len() > TAG_BYTES_MAX { self.unread.len() } else { whole });
    }

    fn offer(&self, element: &str, out: &mut Decoded) -> Done {
        let host = Scanned::parse(element)?;
        if !host.is_up() {
            return out.pass_over("a host that is down");
        }
        let address = host
            .ip()
            .and_then(|it| it.parse::<IpAddr>().ok())
            .ok_or("it has no IP address")?
            .to_string();
        let time = host
            .end
            .filter(|&it| it > 0)
            .or(self.start)
            .ok_or("it has no time; keep the start of the file")?;
        let services = host.open_ports().map(|port| Service {
            port: port.number,
            transport: port.transport.clone(),
            name: port.service.label(),
            product: port.service.product.clone(),
            version: port.service.version.clone(),
        });
        let mut scan = Scan {
            tried: if host.is_timed_out { Vec::new() } else { self.tried.clone() },
            doubtful: host.doubtful_ports().map(|it| (it.transport.clone(), it.number)).collect(),
            names: host.names().map(str::to_lowercase).collect(),
            mac: host.mac().map(str::to_lowercase),
            system: host.system().map(String::from),
            certificates: host.scripts().filter_map(|it| certificate(it.1)).collect(),
        };
        scan.names.dedup();
        let (services, is_identified) =
            (Vec::from_iter(services), |it: &&Certificate| !it.fingerprint.is_empty());
        let mut data = pruned(json!({
            "ip": address, "hostname": scan.names.first(), "mac": scan.mac, "os": scan.system,
            "last_seen": at(time), "service_records": services,
            "certificate_records": Vec::from_iter(scan.certificates.iter().filter(is_identified)),
        }));
        if let Some(coverage) = Some(vulnerabilities(&host)).filter(|it| *it != Coverage::default())
        {
            data["vulnerabilities"] = coverage.found_on.keys().cloned().collect();
            data["attributes"] = json!({ "coverage": coverage });
        }
        let (id, version) = (&host_id(out.dataset(), &address), time.max(1) as u64);
        Paper {
            id,
            dtype: "host",
            version,
            time: at(time),
            tool: "starplane.nmap.v1",
            yields: true,
            ..Paper::default()
        }
        .offer(&data, out)?;
        let sighting = Sighting { address, time, services, scan: Some(scan.into()) };
        out.message((assets::SUBDOMAIN, &sighting.key(out.dataset())), at(time), &sighting, 0)
    }
}

impl Listener for Run {
    fn hear(&mut self, bytes: &[u8], _: i64, out: &mut Decoded) {
        for line in bytes.split_inclusive(|&it| it == b'\n') {
            if out.line == 1 {
                self.end(out);
                self.opening = Some(line.trim_ascii()[..line.trim_ascii().len().min(200)].into());
            }
            let line = String::from_utf8_lossy(line.trim_ascii_end());
            if !self.hosts.is_open() {
                self.read_tags(&line);
            }
            for element in self.hosts.push(&line) {
                out.count_records(1);
                self.offer(&element, out).unwrap_or_else(|why| {
                    out.refuse(
                        element.as_bytes(),
                        &format!("the host that ends here cannot be read: {why}"),
                    )
                });
            }
            self.opening.take_if(|_| self.start.is_some());
            out.line += 1;
        }
    }

    fn end(&mut self, out: &mut Decoded) {
        let Self { hosts, opening, .. } = std::mem::take(self);
        if let Some(opening) = opening {
            out.count_records(1);
            out.refuse(
                &opening,
                "the file that ends here has no `<nmaprun>`; save the scan with `nmap -oX`",
            );
        } else if hosts.is_open() {
            out.count_records(1);
            let _ = out.pass_over("a host that was cut off");
        }
    }
}
