//! The validation requirements about ZeroMQ, each under its own name. `handles` and `resources` have
//! the other two.

use crate::support::Folder;
use crate::support::rig::{Rig, eventually, observation, post, with};
use crate::support::wire::{address_of, client_of, connected, hear, packet, route, socket};
use futures_lite::future::{FutureExt, block_on};
use serde_json::{Value, json};
use starplane::domain::{Call, CallError, DomainHandle, Port, Request};
use starplane::transport::{Count, KeyPair, Security, TransportPlan};
use starplane::zeromq::Client;
use starplane_codec::{Head, Packet, PacketWriter};
use std::sync::Arc;

#[test]
fn zeromq_sockets_are_never_exposed_to_ordinary_domain_actors() {
    // Workflows are built on these crates, and none of them can name a socket.
    let tree = |package| {
        let arguments =
            ["tree", "--offline", "--edges", "normal", "--prefix", "none", "--package", package];
        String::from_utf8(
            std::process::Command::new(env!("CARGO")).args(arguments).output().unwrap().stdout,
        )
        .unwrap()
    };
    let has = |tree: &str, name: &str| tree.lines().any(|line| line.starts_with(name));
    let (domains, bridges) = (tree("starplane-domains"), tree("starplane-bridges"));
    assert!(has(&domains, "starplane-pipeline ") && has(&bridges, "r0z "));
    assert!(!has(&domains, "r0z") && !has(&domains, "starplane-bridges "));
    // Nor can a shard reach a reactor through the registry.
    let rig = Rig::plain(&route("pull", "bind = 'ipc://pull'"));
    let shard = rig.gateway().registry().find("/user/domains/socmint/default/0").unwrap();
    assert!(shard.handle().unwrap().resolve("/user/transports/pull/reactor").is_err());
}

#[test]
fn zeromq_reactor_restart_rejects_stale_replies() {
    let (folder, peer) = (Folder::new(), socket(zmq::ROUTER));
    peer.bind(&folder.ipc("peer")).unwrap();
    let rig = folder
        .start(&starplane::builder(), &route("dealer", "connect = 'ipc://peer'\ndatasets = ['*']"));
    let reply = |identity: &[u8], head: Head, text| {
        peer.send_multipart([identity, &packet(head, [text])], 0).unwrap()
    };
    let next = |verb: &str| loop {
        let [identity, frame] = peer.recv_multipart(0).unwrap().try_into().unwrap();
        let request = Packet::check(frame.into()).unwrap();
        if request.head().verb == "ping" {
            reply(&identity, Head { verb: "ok", ..Head::default() }, "");
        }
        if request.head().verb == verb {
            break (identity, request);
        }
    };
    let link = &rig.route("dealer").link;
    let ask = |generation| {
        next("ping");
        let head = Head { verb: "question", generation, ..Head::default() };
        (block_on(link.connected()).ask(head, PacketWriter::default()).unwrap(), next("question"))
    };
    let (mut first, (_, old)) = ask(1);
    let restart =
        Call { name: "transports/dealer".into(), generation: None, request: Request::Restart };
    assert_eq!(block_on(rig.gateway().call(restart)).unwrap().into_health().unwrap().generation, 2);
    assert!(matches!(block_on(first.reply()), Err(CallError::OutcomeUnknown(_))));

    let (mut second, (identity, new)) = ask(2);
    reply(&identity, old.head(), "to the old reactor");
    reply(&identity, Head { generation: 1, ..new.head() }, "from the old generation");
    reply(&identity, new.head(), "right");
    assert_eq!(block_on(second.reply()).unwrap().last_payload(), b"right");
    assert_eq!(rig.count("dealer", Count::Stale), 2);
}

#[test]
fn zeromq_authentication_maps_peers_to_declared_component_capabilities() {
    let folder = Folder::new();
    let [node, writer, operator, stranger] =
        ["node", "writer", "operator", "stranger"].map(|it| folder.keys(it));
    let config = format!(
        "peers.writer = {{ public_key = '{}', scopes = ['documents:write'], datasets = ['chat'], domains = ['socmint'] }}\n\
         peers.operator = {{ public_key = '{}', scopes = ['domains:read', 'domains:control'], domains = ['sigint'] }}\n{}",
        writer.public.text(),
        operator.public.text(),
        route("router", "bind = 'tcp://127.0.0.1:0'\nsecret_key_file = 'node.key'\ncodec = 'rkyv'"),
    );
    let rig = folder.start(&starplane::builder(), &config);
    let connect = |keys: KeyPair, timeout| {
        let (security, usual) =
            (Security::CurveClient(keys, node.public), client_of(rig.route("router")));
        Client::connect(TransportPlan { security, timeout, ..usual }).map(Arc::new)
    };
    let [writer, operator] =
        [writer, operator].map(|keys| connect(keys, std::time::Duration::from_secs(120)).unwrap());
    let call = |client: &Client, name: &str, request| {
        block_on(client.call(Call { name: name.into(), generation: None, request }))
    };
    let is_forbidden =
        |client, name, request| matches!(call(client, name, request), Err(CallError::Forbidden(_)));

    let elsewhere = with(post(2, "u", ""), json!({ "dataset": "other" }));
    let documents =
        Request::Ingress(json!([post(1, "u", ""), elsewhere, observation(3, "s")]).to_string());
    let Ok(starplane::domain::Reply::Answer(answer)) = call(&writer, "socmint", documents.clone())
    else {
        panic!()
    };
    assert_eq!((answer.counts.accepted, answer.counts.rejected), (1, 2));
    assert!(
        is_forbidden(&writer, "sigint", documents.clone())
            && is_forbidden(&writer, "socmint", Request::Restart)
    );
    assert!(is_forbidden(&writer, "socmint", Request::State { key: "u".into(), waits: true }));

    let sigint = block_on(DomainHandle::connect(operator.clone(), "sigint")).unwrap();
    assert_eq!(block_on(sigint.restart()).unwrap().generation(), 2);
    assert!(
        is_forbidden(&operator, "socmint", Request::Stop)
            && is_forbidden(&operator, "sigint", documents)
    );

    assert!(connect(stranger, std::time::Duration::from_millis(100)).is_err());
    eventually(|| rig.count("router", Count::HandshakesFailed) > 0);
    assert_eq!((rig.stored("message").len(), rig.quarantined().len()), (1, 0));
}

#[test]
fn loss_tolerant_event_routes_are_explicitly_marked() {
    for pattern in ["pull", "push", "xpub", "xsub", "star-router"] {
        let unmarked = route(pattern, "bind = 'ipc://a'").replace("loss_tolerant = true", "");
        let error = starplane::link(&starplane::builder(), &unmarked).err().unwrap();
        assert!(
            error.problem.ends_with("can lose messages")
                && error.fix.contains("loss_tolerant = true"),
            "{error}"
        );
    }
    let rig = Rig::plain(
        &[route("xpub", "bind = 'ipc://a'"), route("router", "bind = 'ipc://b'")].concat(),
    );
    let routes = block_on(rig.gateway().status()).unwrap().transports;
    assert!(
        routes[..2]
            .iter()
            .map(|it| (&*it.name, it.loss_tolerant))
            .eq([("xpub", true), ("router", false)])
    );
}

#[test]
fn a_links_high_water_mark_becomes_an_overload_result() {
    let (folder, peer) = (Folder::new(), socket(zmq::ROUTER));
    peer.bind(&folder.ipc("peer")).unwrap();
    let config = route(
        "dealer",
        "connect = 'ipc://peer'\ndatasets = ['*']\nhigh_water_mark = 4\ntimeout_ms = 600000",
    );
    let rig = folder.start(&starplane::builder(), &config);
    let identity = peer.recv_multipart(0).unwrap().remove(0);
    peer.send_multipart([identity, packet(Head::default(), [""])], 0).unwrap();
    let connection = block_on(rig.route("dealer").link.connected());
    // The peer reads nothing more, and answers none of these.
    let asked: Vec<_> =
        (0..9).map(|_| connection.ask(Head::default(), PacketWriter::default())).collect();
    let replies = asked.into_iter().map(|asked| async { asked?.reply().await }.boxed());
    let refusal =
        block_on(replies.reduce(|first, next| first.or(next).boxed()).unwrap()).unwrap_err();
    assert_eq!(refusal.code(), "overloaded", "{refusal}");
}

#[test]
fn monitoring_feeds_health_and_a_route_that_cannot_bind_stops_the_start() {
    let rig = Rig::plain(&route("pull", "connect = 'ipc://source'\nrequired = true"));
    let reasons = || block_on(rig.gateway().status()).unwrap().health_reasons.concat();
    assert!(!rig.gateway().is_ready() && reasons().contains("has yet to connect"), "{}", reasons());
    let source = socket(zmq::PUSH);
    source.bind(&rig.folder.ipc("source")).unwrap();
    eventually(|| rig.gateway().is_ready());

    let folder = Folder::new();
    folder.write("taken.toml", route("pull", &format!("bind = '{}'", rig.folder.ipc("source"))));
    let ran = folder.run("run --config taken.toml --listen 127.0.0.1:0");
    assert!(ran.status == 2 && ran.err.contains("another process is listening there"), "{ran:?}");
    drop(source);
    eventually(|| !rig.gateway().is_ready() && reasons().contains("has lost its connection"));
}

#[test]
fn a_request_past_its_deadline_or_generation_has_no_effect() {
    let rig = Rig::plain(&route("router", "bind = 'ipc://router'"));
    let client = connected(zmq::DEALER, &address_of(rig.route("router")));
    let ingest = |header: Value| {
        let frames = [with(json!({ "op": "ingest", "to": "socmint" }), header), post(1, "u", "")];
        client.send_multipart(frames.map(|it| it.to_string().into_bytes()), 0).unwrap();
        hear(&client)
    };
    assert_eq!(ingest(json!({ "deadline_ms": 1 }))["code"], "deadline-exceeded");
    assert_eq!(ingest(json!({ "generation": 2 }))["code"], "stale-authority");
    assert_eq!(ingest(json!({ "generation": 1 }))["result"]["accepted"], 1);
}
