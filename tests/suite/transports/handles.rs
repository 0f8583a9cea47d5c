//! One suite of handle tests, by every way to a node, for a domain in every place.

use crate::support::rig::{Rig, observation, post};
use crate::support::wire::{address_of, client_of, route};
use crate::support::{BINARY, Folder};
use futures_lite::future::block_on;
use serde_json::json;
use starplane::domain::{CallError, DomainHandle, Port};
use starplane::transport::{Security, TransportPlan};
use starplane::zeromq::Client;
use starplane_runtime::supervision::{HandleError, Health};
use std::sync::Arc;

const STAR_SCOPES: &str =
    "scopes = ['documents:read', 'documents:write', 'domains:read', 'domains:control']";

async fn use_every_operation(port: &Arc<dyn Port>, user: &str) -> Result<(), CallError> {
    let missing = DomainHandle::connect(port.clone(), "socmnit").await.err();
    assert!(
        matches!(missing, Some(CallError::NotFound(it)) if it.ends_with("did you mean `socmint`?"))
    );
    let first = DomainHandle::connect(port.clone(), "socmint").await?;
    let counts = first
        .ingress(json!([post(user, user, ""), observation("o", "s")]).to_string())
        .await?
        .counts;
    assert_eq!((counts.accepted, counts.rejected), (1, 1));
    assert_eq!(first.state(user).await?.states[0].state["documents"], 1);
    assert_eq!(first.capabilities().await?, ["emit-documents"]);
    assert!(first.routes().await?.iter().any(|route| route.dtypes.contains(&"message".into())));
    assert_eq!(
        first.workers().await?.len(),
        first.dispatchers().await?[1..].iter().map(|it| it.workers).sum::<usize>()
    );
    assert_eq!(first.subdomains().await?[0].name, "socmint/default");
    assert_eq!(first.mailbox_metrics().await?[0].capacity, 1_000_000);
    assert_eq!(first.manifest().await?[0]["workflows"], json!(["activity"]));
    first.stop().await?;
    assert!(!first.is_ready().await? && !first.transport_status().await?[0].ready);
    assert!(matches!(
        first.ingress("").await,
        Err(CallError::Handle(HandleError::Unavailable { .. }))
    ));
    let third = first.start().await?.restart().await?;
    assert_eq!(
        (third.generation(), third.health().await?.health),
        (first.generation() + 2, Health::Healthy)
    );
    assert!(matches!(first.health().await, Err(CallError::Handle(HandleError::Stale { .. }))));
    Ok(())
}

/// Runs the suite by every way to a node whose SOCMINT is placed so.
fn use_every_transport(folder: Folder, placement: &str) {
    let (node, client, inproc) =
        (folder.keys("node"), folder.keys("client"), folder.ipc("").replace("ipc", "inproc"));
    let router = |name: &str, settings: &str| {
        route("router", &format!("codec = 'rkyv'\n{settings}")).replacen("router", name, 1)
    };
    let config = [
        format!(
            "{placement}\npeers.client = {{ public_key = '{}', scopes = ['admin'] }}\n",
            client.public.text()
        ),
        router("inproc", &format!("bind = '{inproc}'")),
        router("ipc", "bind = 'ipc://requests'"),
        router("tcp", &format!("bind = 'tcp://127.0.0.1:0'\nplaintext = true\n{STAR_SCOPES}")),
        router("curve", "bind = 'tcp://127.0.0.1:0'\nsecret_key_file = 'node.key'"),
        route(
            "star-router",
            &format!("bind = 'ipc://commands'\npublications = 'ipc://news'\n{STAR_SCOPES}"),
        ),
    ];
    let rig: Rig = folder.start(&starplane::builder(), &config.concat());
    let owner =
        starplane_bridges::Client::connect(&rig.folder.path("starplane-data")).unwrap().unwrap();
    let mut ports: Vec<(_, Arc<dyn Port>)> =
        vec![("local", Arc::new(rig.gateway().clone())), ("owner", Arc::new(owner))];
    for name in ["inproc", "ipc", "tcp", "curve", "star-router"] {
        let mut plan: TransportPlan = client_of(rig.route(name));
        if name == "curve" {
            plan.security = Security::CurveClient(client, node.public);
        }
        ports.push((name, Arc::new(Client::connect(plan).unwrap())));
    }
    for (name, port) in ports {
        block_on(use_every_operation(&port, name))
            .unwrap_or_else(|error| panic!("{name}: {error}"));
    }
    rig.stop();
}

#[test]
fn transport_selection_is_hidden_behind_component_handles() {
    use_every_transport(Folder::new(), "");
}

#[test]
fn the_same_handle_tests_pass_for_a_domain_in_a_child_process() {
    use_every_transport(Folder::new(), &format!("domains.socmint.process.program = '{BINARY}'"));
}

#[test]
fn the_same_handle_tests_pass_for_a_remote_domain() {
    for bind in ["inproc://handles", "ipc://host", "tcp://127.0.0.1:0"] {
        let folder = Folder::new();
        let (own, node) = (folder.keys("host").public.text(), folder.keys("main").public.text());
        let (settings, keys) = match bind.starts_with("tcp") {
            false => (String::new(), String::new()),
            true => (
                format!(
                    "secret_key_file = 'host.key'\n[peers.main]\npublic_key = '{node}'\nscopes = ['domains:host']"
                ),
                format!(", secret_key_file = 'main.key', server_key = '{own}'"),
            ),
        };
        let host = folder.host(&starplane::builder(), &format!("bind = '{bind}'\n{settings}"));
        let address = address_of(&host.transports()[0]);
        use_every_transport(
            folder,
            &format!("domains.socmint.remote = {{ connect = '{address}'{keys} }}"),
        );
        host.stop().unwrap();
    }
}
