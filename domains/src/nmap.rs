//! nmap's XML, a host at a time. So a scan of any size can be read, and so can one that was cut off.

use serde::Deserialize;

/// A host's element is dropped past this.
const ELEMENT_BYTES_MAX: usize = 64 << 20;

/// Finds the `<host>` elements in text that comes line by line.
#[derive(Default)]
pub(crate) struct Hosts {
    /// The start of an element that has not ended.
    open: Option<String>,
}

impl Hosts {
    /// Whether it is inside an element.
    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// The elements that a line completes.
    pub fn push(&mut self, mut line: &str) -> Vec<String> {
        let mut whole = Vec::new();
        loop {
            if self.open.is_none() {
                let mut starts = line.match_indices("<host").map(|it| &line[it.0..]);
                let Some(rest) = starts.find(|it| {
                    it[5..].chars().next().is_none_or(|next| next == '>' || next.is_whitespace())
                }) else {
                    return whole;
                };
                line = rest;
            }
            let element = self.open.get_or_insert_default();
            let Some((last, rest)) = line.split_once("</host>") else {
                element.extend([line, "\n"]);
                self.open.take_if(|it| it.len() > ELEMENT_BYTES_MAX);
                return whole;
            };
            element.extend([last, "</host>"]);
            whole.extend(self.open.take());
            line = rest;
        }
    }
}

/// One host of a scan.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Scanned {
    #[serde(rename = "@endtime")]
    pub end: Option<i64>,
    #[serde(rename = "@timedout")]
    pub is_timed_out: bool,
    status: State,
    address: Vec<Address>,
    hostnames: Names,
    ports: Ports,
    os: Systems,
    hostscript: Scripts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Systems {
    osmatch: Vec<Name>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Scripts {
    script: Vec<Script>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Script {
    #[serde(rename = "@id")]
    pub id: String,
    #[serde(rename = "@output")]
    pub output: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    #[serde(rename = "@state")]
    state: String,
}

#[derive(Deserialize)]
struct Address {
    #[serde(rename = "@addr")]
    address: String,
    #[serde(rename = "@addrtype", default)]
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Names {
    hostname: Vec<Name>,
}

#[derive(Deserialize)]
struct Name {
    #[serde(rename = "@name")]
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Ports {
    port: Vec<Port>,
}

#[derive(Deserialize)]
pub(crate) struct Port {
    #[serde(rename = "@portid")]
    pub number: u16,
    #[serde(rename = "@protocol", default)]
    pub transport: String,
    state: State,
    #[serde(default)]
    pub service: Service,
    #[serde(default)]
    script: Vec<Script>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Service {
    #[serde(rename = "@name")]
    pub name: String,
    #[serde(rename = "@tunnel")]
    pub tunnel: String,
    #[serde(rename = "@product")]
    pub product: String,
    #[serde(rename = "@version")]
    pub version: String,
    #[serde(rename = "@extrainfo")]
    detail: String,
}

impl Scanned {
    pub fn parse(element: &str) -> Result<Self, quick_xml::DeError> {
        quick_xml::de::from_str(element)
    }

    pub fn is_up(&self) -> bool {
        self.status.state == "up"
    }

    pub fn ip(&self) -> Option<&str> {
        self.address.iter().find(|it| it.kind != "mac").map(|it| &*it.address)
    }

    pub fn mac(&self) -> Option<&str> {
        self.address.iter().find(|it| it.kind == "mac").map(|it| &*it.address)
    }

    /// nmap's best guess at its operating system.
    pub fn system(&self) -> Option<&str> {
        self.os.osmatch.first().map(|it| &*it.name)
    }

    /// Its own scripts, and those of its ports with their numbers.
    pub fn scripts(&self) -> impl Iterator<Item = (Option<u16>, &Script)> {
        let of_ports =
            self.open_ports().flat_map(|port| port.script.iter().map(|it| (Some(port.number), it)));
        self.hostscript.script.iter().map(|it| (None, it)).chain(of_ports)
    }

    /// The ports that nmap could not tell from open ones.
    pub fn doubtful_ports(&self) -> impl Iterator<Item = &Port> {
        self.ports
            .port
            .iter()
            .filter(|it| matches!(&*it.state.state, "open|filtered" | "unfiltered"))
    }

    /// The name that it was scanned by comes first.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.hostnames.hostname.iter().map(|it| &*it.name)
    }

    pub fn open_ports(&self) -> impl Iterator<Item = &Port> {
        self.ports.port.iter().filter(|it| it.state.state == "open")
    }
}

impl Service {
    /// As in the SERVICE column of nmap's text.
    pub fn label(&self) -> String {
        let name = if self.name.is_empty() { "unknown" } else { &self.name };
        if self.tunnel.is_empty() { name.into() } else { format!("{}/{name}", self.tunnel) }
    }

    /// As in the VERSION column.
    pub fn described(&self) -> String {
        let detail =
            if self.detail.is_empty() { String::new() } else { format!("({})", self.detail) };
        format!("{} {} {detail}", self.product, self.version)
    }
}
