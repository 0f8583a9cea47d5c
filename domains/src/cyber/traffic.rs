//! The workflow `traffic`: what follows from each record of a sensor.
//!
//! Most records say nothing new. So each asset remembers what it has lately had said of it, and only
//! the rest goes on to the store and to other workflows.

use super::assets::{Service, Sighting};
use super::files::Transfer;
use super::flow::Flow;
use super::graph::{self, Graph};
use crate::paper::Done;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use starplane_pipeline::workflow::{Body, Effects, Event, Workflow};
use std::hash::{Hash, Hasher};
use std::net::IpAddr;
use xxhash_rust::xxh3::xxh3_64_with_seed;

const RECENT_MAX: usize = 4096;
const ANSWERS_MAX: usize = 64;
/// The inventory is told of a client this often, and of a service.
const CLIENT_SECONDS: i64 = 60;
const SERVICE_SECONDS: i64 = 3600;

pub(super) struct Traffic;

/// Digests of facts, each in the one place that it may have. What is pushed out is only said again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Recent {
    places: Vec<u64>,
    misses: usize,
}

/// A hash that is the same in every run.
struct Digest(u64);

impl Hasher for Digest {
    fn finish(&self) -> u64 {
        self.0
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxh3_64_with_seed(bytes, self.0);
    }
}

impl Recent {
    /// Whether a fact has not been noted lately. It now is.
    fn is_new(&mut self, dataset: &str, fact: impl Hash) -> bool {
        let mut digest = Digest(0);
        (dataset, fact).hash(&mut digest);
        if self.places.len() < RECENT_MAX && 4 * self.misses >= self.places.len() {
            // Each digest is in its place in one of the two halves.
            self.places.extend_from_within(..);
            self.places.resize(self.places.len().max(8), 0);
        }
        let at = digest.0 as usize & (self.places.len() - 1);
        let is_new = std::mem::replace(&mut self.places[at], digest.0) != digest.0;
        self.misses += usize::from(is_new);
        is_new
    }
}

/// Whether an address stands for one host.
fn is_single(address: &str) -> bool {
    address.parse().is_ok_and(|it: IpAddr| {
        !it.is_multicast() && !it.is_unspecified() && it != std::net::Ipv4Addr::BROADCAST
    })
}

impl Workflow for Traffic {
    type State = Recent;

    const VERSION: u32 = 1;
    const ACCEPTS: &[&str] = &["observation", "alert"];
    const MENTIONS: &[&str] = graph::DTYPES;
    const SENDS: bool = true;

    fn handle(&self, recent: &mut Recent, event: &Event, effects: &mut Effects) -> Done {
        let Body::Document(record) = &event.body else { return Ok(()) };
        let Some(attributes) = record.find("data.attributes") else { return Ok(()) };
        let flow: Flow = serde_json::from_str(simdutf8::basic::from_utf8(attributes)?)?;
        let (dataset, time) = (&*event.dataset(), event.time());
        let (from, to, graph) =
            (&*flow.source_ip, &*flow.destination_ip, &mut Graph { dataset, effects });
        for address in [from, to] {
            if recent.is_new(dataset, address) && is_single(address) {
                graph.host(address)?;
            }
        }
        if recent.is_new(dataset, (from, time / CLIENT_SECONDS)) && flow.is_local(from) {
            Sighting::of(from, time).send(dataset, graph.effects)?;
        }
        if let Some(port) = flow.destination_port.filter(|_| !flow.service.is_empty())
            && recent.is_new(dataset, (to, port, time / SERVICE_SECONDS))
            && flow.is_local(to)
        {
            let (transport, name) = (flow.transport.to_string(), flow.service.to_string());
            let services = vec![Service { port, transport, name, ..Service::default() }];
            Sighting { services, ..Sighting::of(to, time) }.send(dataset, graph.effects)?;
        }
        names(&flow, recent, graph)?;
        let file = flow.file.filter(|_| !event.replaces);
        file.map_or(Ok(()), |file| {
            Transfer { file, record: record.id().into() }.send(dataset, effects)
        })
    }

    fn weight(recent: &Recent) -> usize {
        size_of_val(&recent.places[..])
    }

    fn describe(recent: &Recent) -> Value {
        json!({ "facts_noted": recent.misses })
    }
}

/// Makes what is new of a record's names, URL and certificate.
fn names(flow: &Flow, recent: &mut Recent, graph: &mut Graph) -> Done {
    let (dataset, name, to) = (graph.dataset, &*flow.domain, &*flow.destination_ip);
    match &flow.answers {
        _ if name.is_empty() => {}
        None if !to.is_empty() && recent.is_new(dataset, (name, to)) => {
            graph.lead(name, "served-by", to)?
        }
        None => {}
        Some(answers) => {
            if recent.is_new(dataset, name) {
                graph.domain(name)?;
            }
            for answer in
                answers.iter().take(ANSWERS_MAX).filter(|it| recent.is_new(dataset, (name, it)))
            {
                graph.lead(name, "resolves-to", &answer.to_string())?;
            }
        }
    }
    if !flow.url.is_empty() && recent.is_new(dataset, (&flow.url, to)) {
        graph.url(&flow.url, to)?;
    }
    match &flow.certificate {
        Some(it) if recent.is_new(dataset, (&it.fingerprint, &it.subject, to)) => {
            graph.certificate(it, to)
        }
        _ => Ok(()),
    }
}
