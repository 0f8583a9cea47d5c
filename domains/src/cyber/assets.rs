//! The workflow `assets`: the inventory, and an event whenever a service appears, changes or closes.

use super::flow::Certificate;
use super::graph::{self, Graph, host_id};
use crate::paper::{Done, at, named_id, pruned};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use starplane_pipeline::workflow::{Body, Effects, Event, Workflow};

pub(super) const SUBDOMAIN: &str = "cyber/assets";
/// A host that answers on more ports than this answers on all.
const SERVICES_MAX: usize = 1024;
const NAMES_MAX: usize = 32;

pub(super) struct Assets;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Service {
    pub port: u16,
    pub transport: String,
    pub name: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub product: String,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub version: String,
}

/// What a scan or a sensor saw of one address.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Sighting {
    pub address: String,
    pub time: i64,
    pub services: Vec<Service>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scan: Option<Box<Scan>>,
}

/// What only a scan can tell.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Scan {
    /// For each transport, the ports that were tried, as nmap lists them.
    pub tried: Vec<(String, String)>,
    /// Those of them that may be open all the same.
    pub doubtful: Vec<(String, u16)>,
    pub names: Vec<String>,
    pub mac: Option<String>,
    pub system: Option<String>,
    pub certificates: Vec<Certificate>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Known {
    service: Service,
    first_seen: i64,
    last_seen: i64,
    /// When a scan last found it closed, if none has found it open since.
    closed: Option<i64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Asset {
    version: u64,
    first_seen: i64,
    last_seen: i64,
    names: Vec<String>,
    mac: Option<String>,
    system: Option<String>,
    services: Vec<Known>,
}

impl Sighting {
    pub fn of(address: &str, time: i64) -> Self {
        Self { address: address.into(), time, ..Self::default() }
    }

    /// The ID of its asset, which is its key.
    pub fn key(&self, dataset: &str) -> String {
        asset_id(dataset, &self.address)
    }

    pub fn send(&self, dataset: &str, effects: &mut Effects) -> Done {
        effects.send(SUBDOMAIN, &self.key(dataset), self)
    }

    /// Whether it shows that a service is not there.
    fn denies(&self, service: &Service) -> bool {
        let is_among = |ports: &str| {
            let mut ranges = ports.split(',').map(|it| it.split_once('-').unwrap_or((it, it)));
            ranges.any(|(first, last)| {
                first.parse().is_ok_and(|it: u16| it <= service.port)
                    && last.parse().is_ok_and(|it: u16| service.port <= it)
            })
        };
        self.scan.as_ref().is_some_and(|scan| {
            !self.services.iter().any(|it| it.place() == service.place())
                && !scan.doubtful.iter().any(|it| (&*it.0, it.1) == service.place())
                && scan.tried.iter().any(|it| it.0 == service.transport && is_among(&it.1))
        })
    }
}

pub(super) fn asset_id(dataset: &str, address: &str) -> String {
    named_id("asset", dataset, address)
}

impl Service {
    fn place(&self) -> (&str, u16) {
        (&self.transport, self.port)
    }

    /// A scan without `-sV`, or a sensor, knows less than an earlier one. That is no change.
    fn contradicts(&self, earlier: &Self) -> bool {
        let differ = |new: &str, old: &str| !new.is_empty() && !old.is_empty() && new != old;
        differ(&self.product, &earlier.product) || differ(&self.version, &earlier.version)
    }
}

/// What happened to a service, and what that was before.
type Change = (&'static str, Service, Option<Service>);

impl Asset {
    /// A sighting that is older than what is known only moves `first_seen`.
    fn see(&mut self, seen: &Service, time: i64) -> Option<Change> {
        let place = self.services.binary_search_by(|it| it.service.place().cmp(&seen.place()));
        let known = match place {
            Ok(at) => &mut self.services[at],
            Err(_) if self.services.len() == SERVICES_MAX => return None,
            Err(at) => {
                let known = Known {
                    service: seen.clone(),
                    first_seen: time,
                    last_seen: time,
                    closed: None,
                };
                self.services.insert(at, known);
                return Some(("service-appeared", seen.clone(), None));
            }
        };
        known.first_seen = known.first_seen.min(time);
        if time < known.last_seen || known.closed.is_some_and(|closed| time < closed) {
            return None;
        }
        let (earlier, was_closed) = (known.service.clone(), known.closed.take().is_some());
        let is_changed = seen.contradicts(&earlier);
        let knows_more =
            !seen.version.is_empty() || earlier.product.is_empty() && seen.name != "unknown";
        if is_changed || knows_more {
            known.service = seen.clone();
        }
        known.last_seen = time;
        match was_closed {
            true => Some(("service-appeared", seen.clone(), None)),
            false => is_changed.then(|| ("service-changed", seen.clone(), Some(earlier))),
        }
    }

    fn take(&mut self, sighting: &Sighting) -> Vec<Change> {
        let (time, is_new) = (sighting.time, self.version == 0);
        let mut changes: Vec<_> =
            sighting.services.iter().filter_map(|it| self.see(it, time)).collect();
        for known in
            self.services.iter_mut().filter(|it| it.closed.is_none() && it.last_seen <= time)
        {
            if sighting.denies(&known.service) {
                known.closed = Some(time);
                changes.push(("service-closed", known.service.clone(), None));
            }
        }
        if let Some(Scan { names, mac, system, .. }) = sighting.scan.as_deref() {
            for name in names {
                if !self.names.contains(name) && self.names.len() < NAMES_MAX {
                    self.names.push(name.clone());
                }
            }
            for (own, seen) in [(&mut self.mac, mac), (&mut self.system, system)] {
                if seen.is_some() && (own.is_none() || time >= self.last_seen) {
                    own.clone_from(seen);
                }
            }
        }
        self.first_seen = if is_new { time } else { self.first_seen.min(time) };
        (self.last_seen, self.version) = (self.last_seen.max(time), self.version + 1);
        changes
    }
}

impl Workflow for Assets {
    type State = Asset;

    const VERSION: u32 = 1;
    const ACCEPTS: &[&str] = &["host"];
    const EMITS: &[&str] = &["asset", "event"];
    const MENTIONS: &[&str] = graph::DTYPES;

    fn handle(&self, asset: &mut Asset, event: &Event, effects: &mut Effects) -> Done {
        let Body::Message(message) = &event.body else { return Ok(()) };
        let (sighting, dataset, id) =
            (message.read::<Sighting>()?, &*event.dataset(), &*event.key());
        let (address, time) = (&*sighting.address, sighting.time);
        if sighting.services.is_empty()
            && sighting.scan.is_none()
            && asset.version > 0
            && (asset.first_seen..=asset.last_seen).contains(&time)
        {
            return Ok(());
        }
        for (kind, service, earlier) in asset.take(&sighting) {
            let name = format!("{address} {}/{}", service.port, service.transport);
            let data = json!({
                "event_kind": kind, "name": name, "start_at": at(time), "participant_ids": [id],
                "attributes": pruned(json!({ "address": address, "service": service, "earlier": earlier })),
            });
            effects.emit(
                "event",
                &named_id("event", dataset, &format!("{name} {kind} {time}")),
                1,
                &data,
            )?;
        }
        let data = json!({
            "name": address, "asset_class": "host", "reference_ids": [host_id(dataset, address)],
            "attributes": Self::describe(asset),
        });
        effects.emit("asset", id, asset.version, &data)?;
        let (Some(scan), graph) = (&sighting.scan, &mut Graph { dataset, effects }) else {
            return Ok(());
        };
        scan.names
            .iter()
            .take(NAMES_MAX)
            .try_for_each(|it| graph.lead(it, "resolves-to", address))?;
        scan.certificates.iter().take(8).try_for_each(|it| graph.certificate(it, address))
    }

    fn weight(asset: &Asset) -> usize {
        asset.services.len() * (size_of::<Known>() + 64) + asset.names.len() * 64
    }

    fn describe(asset: &Asset) -> Value {
        let service = |known: &Known| {
            let mut shown = json!(known.service);
            (shown["first_seen"], shown["last_seen"]) =
                (json!(at(known.first_seen)), json!(at(known.last_seen)));
            shown["closed_at"] = json!(known.closed.map(at));
            shown["state"] = if known.closed.is_some() { "closed" } else { "open" }.into();
            pruned(shown)
        };
        pruned(json!({
            "first_seen": at(asset.first_seen), "last_seen": at(asset.last_seen), "names": asset.names,
            "mac": asset.mac, "os": asset.system, "services": Vec::from_iter(asset.services.iter().map(service)),
        }))
    }
}
