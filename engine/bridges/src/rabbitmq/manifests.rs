//! The `actor-manifest` documents by which a stack learns of a node's actors.

use super::broker::Broker;
use super::publisher::{Message, Publisher};
use super::{Context, facts};
use crate::routes::session::Session;
use serde_json::{Value, json};
use starplane_codec::{ActorUri, Contract};
use starplane_pipeline::ActorPlan;
use starplane_pipeline::transport::{Count, RabbitPlan};

const DTYPE: &str = "actor-manifest";
/// The same manifest must be the same bytes at every start, and from every node.
const DATE: &str = "1970-01-01T00:00:00Z";
const REVISION: &str = "0.9.0+fields.20260726.2";
const VERSION: &str = env!("CARGO_PKG_VERSION");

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

/// Sends one for each subdomain.
pub(super) async fn publish(context: Context<'_>, broker: &Broker) -> Session {
    let (queue, binding) = context.plan.inlets().swap_remove(0);
    let manifest = |(actor, uri): (&ActorPlan, ActorUri)| {
        let ((inputs, outputs), name) = (context.gateway.plan().dtypes_of(actor), uri.name());
        let semantic = json!({
            "version": VERSION, "actor_type": "domain-server", "operations": actor.operations(),
            "capabilities": actor.capabilities(), "input_dtypes": inputs, "output_dtypes": outputs,
        });
        let described = Described {
            name,
            entrypoint: &actor.path,
            queue,
            keys: std::slice::from_ref(&binding),
            semantic,
        };
        // A server refuses other content under an ID that it has, so a changed manifest has a new one.
        described.manifest(context.plan, |digest| format!("starplane:{name}:{}", &digest[..12]))
    };
    send(context, broker, actors(context).map(manifest)).await
}

/// Sends manifests as requests. A stack that has them finds them duplicates.
pub(super) async fn send(
    context: Context<'_>,
    broker: &Broker,
    manifests: impl Iterator<Item = Value>,
) -> Session {
    let Context { post, plan, .. } = context;
    let message = |it: Value| {
        Message::of_actor(
            &plan.exchanges.documents,
            plan.keys.ingest.fill(DTYPE),
            it.to_string().into(),
            Some(DTYPE),
        )
    };
    let messages = manifests.filter(|_| plan.publishes_manifests).map(message).collect();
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

/// An actor.
pub(super) struct Described<'a> {
    pub name: &'a str,
    pub entrypoint: &'a str,
    pub queue: &'a str,
    pub keys: &'a [String],
    /// Its version, type, operations, capabilities and dtypes.
    pub semantic: Value,
}

impl Described<'_> {
    /// `id` makes the end of its ID from the digest of its content.
    pub fn manifest(self, plan: &RabbitPlan, id: impl FnOnce(&str) -> String) -> Value {
        let Self { name, entrypoint, queue, keys, mut semantic } = self;
        (semantic["resource_kind"], semantic["name"]) = ("actor".into(), name.into());
        semantic["digest"] = format!("sha256:{}", digest(&semantic)).into();
        let mut described = json!({
            "protocol_version": "1.1.0", "resourceUri": format!("star://{}/actor/{name}", plan.star_authority),
            "actor_id": name, "implementation": { "repository": "starplane", "version": VERSION },
            "entrypoint": entrypoint, "runtime": "rust", "dependencies": [], "configuration_schema": {},
            "lifecycle": {}, "authorization": {}, "schema_release": Contract::VERSION, "schema_revision": REVISION,
            "deployment": { "transport": "rabbitmq", "consumer_path": queue, "routing_keys": keys },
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
        json!({
            "_id": format!("starintel:{DTYPE}:{}", id(&digest(&described))), "dataset": "starintel-system", "dtype": DTYPE,
            "schema_version": Contract::VERSION, "version": 1, "date_added": DATE, "date_updated": DATE, "sources": [], "evidence": [],
            "data": {
                "actor": name, "name": name, "consumer_path": queue, "target_options": [],
                "manifest_type": "actor-runtime", "generated_at": DATE, "schema_versions": [Contract::VERSION],
            },
            "extensions": { "starintel.actor_manifest.v1": described },
        })
    }
}
