//! The `actor-manifest` of each bug-bounty actor, under the ID that star-bbpd gives it.

use super::Actor;
use crate::rabbitmq::Context;
use crate::rabbitmq::broker::Broker;
use crate::rabbitmq::manifests::{Described, send};
use crate::routes::session::Session;
use serde_json::json;

/// Each actor's operation, what it finds, and its first capability.
const ACTORS: [(&str, &str, &str, &str); 5] = [
    ("subfinder", "scan-domain", "domain", "subdomain-enumeration"),
    ("nmap", "scan-host", "host", "service-enumeration"),
    ("httpx", "probe-http", "url", "http-probing"),
    ("katana", "crawl-url", "url", "web-crawl"),
    ("dns-resolver", "resolve-domain", "domain", "dns-resolution"),
];

pub(super) async fn publish(
    context: Context<'_>,
    broker: &Broker,
    actors: &[Actor<'_>],
) -> Session {
    let manifest = |Actor { name, inlet, keys }: &Actor| {
        let &(_, operation, finds, first) = ACTORS.iter().find(|it| it.0 == *name)?;
        let (actor_type, input, outputs, second) = match operation {
            "resolve-domain" => ("enricher", "domain", vec![finds], "document-update"),
            _ => ("recon-scanner", "target", vec![finds, "relation"], "deterministic-documents"),
        };
        let semantic = json!({
            "version": "0.1.0", "actor_type": actor_type, "operations": [operation], "input_dtypes": [input],
            "output_dtypes": outputs, "capabilities": [first, second, "recursive-provenance"],
        });
        let described =
            Described { name, entrypoint: "starplane bbpd", queue: &inlet.queue, keys, semantic };
        Some(described.manifest(context.plan, |_| format!("bbp:{name}")))
    };
    send(context, broker, actors.iter().filter_map(manifest)).await
}
