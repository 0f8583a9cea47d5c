//! The `actor-manifest` documents by which a stack learns of a node's subdomains.

use super::broker::Broker;
use super::publisher::{Message, Publisher};
use super::{Context, facts};
use crate::routes::session::Session;
use serde_json::{Value, json};
use starplane_codec::ActorUri;
use starplane_pipeline::ActorPlan;
use starplane_pipeline::transport::Count;

const DTYPE: &str = "actor-manifest";
/// The same manifest must be the same bytes at every start, and from every node.
const DATE: &str = "1970-01-01T00:00:00Z";

/// What the stack calls a domain, or `domain/subdomain`.
pub(super) fn name_of(id: &str) -> String {
    id.strip_suffix("/default").unwrap_or(id).replace('/', "-")
}

pub(super) fn actors(context: Context<'_>) -> impl Iterator<Item = (&ActorPlan, ActorUri)> {
    let subdomains = context.gateway.plan().actors.iter().filter(|it| it.domain.is_some());
    subdomains.filter_map(move |it| {
        Some((it, ActorUri::new(&context.plan.star_authority, &name_of(&it.id))?))
    })
}

/// Sends them as requests. A stack that has them finds them duplicates.
pub(super) async fn publish(context: Context<'_>, broker: &Broker) -> Session {
    let Context { post, plan, .. } = context;
    let message = |(actor, uri)| {
        let body = manifest(context, actor, &uri).to_string().into();
        Message::of_actor(
            &plan.exchanges.documents,
            plan.keys.ingest.fill(DTYPE),
            body,
            Some(DTYPE),
        )
    };
    let messages = actors(context).filter(|_| plan.publishes_manifests).map(message).collect();
    if let Some((_, first)) = Publisher::open(broker, post).await?.send(messages).await?.first() {
        post.warn(
            Count::Unroutable,
            1,
            format_args!("{}, so the stack lacks the manifests", first.untaken()),
        );
    }
    Ok(())
}

fn digest(value: &Value) -> String {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    faster_hex::hex_string(&facts::sha256(&[sorted.to_string().as_bytes()]))
}

fn manifest(Context { gateway, plan, .. }: Context, actor: &ActorPlan, uri: &ActorUri) -> Value {
    let (name, version, inlets) = (uri.name(), env!("CARGO_PKG_VERSION"), plan.inlets());
    let (inputs, outputs) = gateway.plan().dtypes_of(actor);
    let mut semantic = json!({
        "resource_kind": "actor", "name": name, "version": version, "actor_type": "domain-server",
        "operations": actor.operations(), "capabilities": actor.capabilities(),
        "input_dtypes": inputs, "output_dtypes": outputs,
    });
    semantic["digest"] = format!("sha256:{}", digest(&semantic)).into();
    let (queue, binding) = &inlets[0];
    let mut described = json!({
        "protocol_version": "1.1.0", "resourceUri": uri.to_string(), "actor_id": name,
        "implementation": { "repository": "starplane", "version": version },
        "entrypoint": actor.path, "runtime": "rust", "dependencies": [], "configuration_schema": {},
        "lifecycle": {}, "authorization": {}, "schema_release": "0.9.0",
        "deployment": { "transport": "rabbitmq", "consumer_path": queue, "routing_keys": [binding] },
        "semantic": semantic,
    });
    for key in [
        "resource_kind",
        "actor_type",
        "operations",
        "capabilities",
        "input_dtypes",
        "output_dtypes",
    ] {
        described[key] = semantic[key].clone();
    }
    // A server refuses other content under an ID that it has, so a changed manifest has a new one.
    let id = format!("starintel:{DTYPE}:starplane:{name}:{}", &digest(&described)[..12]);
    json!({
        "_id": id, "dataset": "starintel-system", "dtype": DTYPE, "schema_version": "0.9.0",
        "version": 1, "date_added": DATE, "date_updated": DATE, "sources": [], "evidence": [],
        "data": {
            "actor": name, "name": name, "consumer_path": queue, "target_options": [],
            "manifest_type": "actor-runtime", "generated_at": DATE, "schema_versions": ["0.9.0"],
        },
        "extensions": { "starintel.actor_manifest.v1": described },
    })
}
