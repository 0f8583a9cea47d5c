//! The workflow `traffic`: what follows from each record of a sensor.
//!
//! Most records say nothing new, and only the rest go on to the store and to other workflows.

use super::assets::{Service, Sighting};
use super::files::Transfer;
use super::flow::Flow;
use super::graph::{self, Graph};
use crate::paper::Done;
use starplane_pipeline::workflow::{Body, Effects, Event, Recent, Workflow};
use std::net::IpAddr;

const ANSWERS_MAX: usize = 64;
/// The inventory is told of a client this often, and of a service.
const CLIENT_SECONDS: i64 = 60;
const SERVICE_SECONDS: i64 = 3600;

pub(super) struct Traffic;

/// Whether an address stands for one host.
fn is_single(address: &str) -> bool {
    address.parse().is_ok_and(|it: IpAddr| {
        !it.is_multicast() && !it.is_unspecified() && it != std::net::Ipv4Addr::BROADCAST
    })
}

impl Workflow for Traffic {
    /// What the inventory has lately been told.
    type State = Recent<256>;

    const VERSION: u32 = 1;
    const ACCEPTS: &[&str] = &["observation", "alert"];
    const MENTIONS: &[&str] = graph::DTYPES;
    const READS: bool = true;
    const SENDS: bool = true;

    fn handle(&self, told: &mut Self::State, event: &Event, effects: &mut Effects) -> Done {
        let Body::Document(record) = &event.body else { return Ok(()) };
        let Some(flow) = Flow::of(record.json)? else { return Ok(()) };
        let (dataset, time) = (&*event.dataset(), event.time());
        let (from, to) = (&*flow.source_ip, &*flow.destination_ip);
        if told.is_new((dataset, from, time / CLIENT_SECONDS)) && flow.is_local(from) {
            Sighting::of(from, time).send(dataset, effects)?;
        }
        if let Some(port) = flow.destination_port.filter(|_| !flow.service.is_empty())
            && flow.is_local(to)
            && told.is_new((dataset, to, port, time / SERVICE_SECONDS))
        {
            let (transport, name) = (flow.transport.to_string(), flow.service.to_string());
            let services = vec![Service { port, transport, name, ..Service::default() }];
            Sighting { services, ..Sighting::of(to, time) }.send(dataset, effects)?;
        }
        mention(&flow, &mut Graph { dataset, effects })?;
        let file = flow.file.filter(|_| !event.replaces);
        file.map_or(Ok(()), |file| {
            Transfer { file, record: record.id().into() }.send(dataset, effects)
        })
    }

    fn weight(told: &Self::State) -> usize {
        told.weight()
    }

    fn describe(_: &Self::State) -> serde_json::Value {
        serde_json::json!({})
    }
}

/// Makes what is new of a record's addresses, names, URL and certificate.
fn mention(flow: &Flow, graph: &mut Graph) -> Done {
    let (name, to) = (&*flow.domain, &*flow.destination_ip);
    for address in [&*flow.source_ip, to] {
        if graph.is_new(("host", address)) && is_single(address) {
            graph.host(address)?;
        }
    }
    match &flow.answers {
        _ if name.is_empty() => {}
        None if !to.is_empty() && graph.is_new((name, to)) => graph.lead(name, "served-by", to)?,
        None => {}
        Some(answers) => {
            if answers.is_empty() && graph.is_new(name) {
                graph.domain(name)?;
            }
            for answer in answers.iter().take(ANSWERS_MAX) {
                if graph.is_new((name, answer)) {
                    graph.lead(name, "resolves-to", &answer.to_string())?;
                }
            }
        }
    }
    if !flow.url.is_empty() && graph.is_new((&flow.url, to)) {
        graph.url(&flow.url, to)?;
    }
    match &flow.certificate {
        Some(it) if graph.is_new((&it.fingerprint, &it.subject, to)) => graph.certificate(it, to),
        _ => Ok(()),
    }
}
