//! Routes that the plan refuses, and `keygen`.

use crate::plans::assert_refused;
use crate::support::Folder;
use crate::support::wire::route;
use starplane::transport::KeyPair;
use std::os::unix::fs::PermissionsExt;

#[test]
fn unsafe_and_senseless_routes_are_refused() {
    let cases = [
        ("pull", "bind = 'tcp://127.0.0.1:1'", "is a tcp address without CURVE"),
        ("xpub", "connect = 'tcp://127.0.0.1:1'", "is a tcp address without CURVE"),
        ("pull", "bind = 'tcp://0.0.0.0:1'\nplaintext = true", "would let other hosts in"),
        ("pull", "bind = 'ipc://@abstract'", "would have no permissions"),
        ("pull", "bind = 'udp://127.0.0.1:1'", "is not an address"),
        ("pull", "bind = 'tcp://*:1'", "is not an IP address and a port"),
        ("pull", "bind = 'ipc://a'\nsecret_key_file = 'absent'", "starplane keygen"),
        ("pull", "bind = 'ipc://a'\ntopics = ['a']", "is not a setting of this `pull` route"),
        ("pull", "bind = 'ipc://a'\ncodec = 'json'", "choose from `ndjson`, `rkyv`"),
        ("pull", "bind = 'ipc://a'\ndomains = ['sigin']", "did you mean `sigint`?"),
        (
            "xpub",
            "bind = 'ipc://a'\nscopes = ['documents:restricted']",
            "is not a scope of the pattern `xpub`",
        ),
        ("xpub", "bind = 'ipc://a'\nhigh_water_mark = 0", "high_water_mark"),
        ("xsub", "bind = 'ipc://a'\nforward_to = 'nowhere'", "is not an `xpub` route"),
        (
            "router",
            "bind = 'tcp://127.0.0.1:1'\nplaintext = true\nscopes = ['admin']",
            "no plaintext route may have",
        ),
        ("router", "bind = 'ipc://a'\nloss_tolerant = true", "is untrue of `router`"),
    ];
    for (pattern, settings, expected) in cases {
        assert_refused(&[(route(pattern, settings).trim_end(), expected)]);
    }
    assert_refused(&[
        (
            "[domains.sigint.remote]\nconnect = 'tcp://127.0.0.1:1'",
            "is a tcp address without CURVE",
        ),
        ("[domains.sigint]\nprocess = {}\nremote.connect = 'ipc://a'", "contradicts `process`"),
        ("[domains.sigint.process]\nmemory_bytes_max = 5", "memory_bytes_max"),
        ("[peers.a]\nscopes = ['admin']\npublic_key = 'short'", "is not a CURVE public key"),
    ]);
}

#[test]
fn a_stack_that_would_loop_or_lose_documents_is_refused() {
    let cases = [
        ("role = 'server'", "choose from `authority`, `worker`"),
        ("role = 'authority'\npartitions = 8", "add `[couchdb]`"),
        ("role = 'worker'\nstar_authority = 'a:1'", "is not the authority of a `star://` URI"),
        ("role = 'worker'\nca_file = 'ca.pem'", "has no effect without TLS"),
        ("role = 'worker'\nkey_file = 'own.key'", "is half of a pair"),
        ("role = 'worker'\nqueues.fcts = 'a'", "did you mean `facts`?"),
        ("role = 'worker'\nqueues.update = 'documents.ingest'", "is the same as another"),
        ("role = 'worker'\nrouting.event_key = 'event'", "needs `{eventType}`"),
        (
            "role = 'worker'\nrouting.document_ingest_key = 'documents.{dtype}'",
            "makes `document_ingest_key` match",
        ),
    ];
    for (settings, expected) in cases {
        assert_refused(&[(
            &format!("[rabbitmq]\nurl = 'amqp://127.0.0.1:1'\n{settings}"),
            expected,
        )]);
    }
    assert_refused(&[
        ("[rabbitmq]\nrole = 'worker'\nurl = 'amqp://u:1/x@127.0.0.1'", "percent-encoded"),
        ("[couchdb]\nurl = '127.0.0.1:5984'", "is not a database's URL"),
        (
            "[couchdb]\nurl = 'http://127.0.0.1:1'\ndatabase = '_users'",
            "starts with a lower-case letter",
        ),
    ]);
}

#[test]
fn keygen_makes_a_private_file_once_and_a_readable_one_is_refused() {
    let folder = Folder::new();
    let (made, path) = (folder.run("keygen node.key"), folder.path("node.key"));
    let public = || KeyPair::parse(&std::fs::read_to_string(&path).unwrap()).unwrap().public.text();
    assert_eq!(
        (made.out.trim(), path.metadata().unwrap().permissions().mode() & 0o777),
        (&*public(), 0o600)
    );
    assert_eq!((folder.run("keygen node.key").status, &*public()), (2, made.out.trim()));

    folder.write(
        "node.toml",
        route("pull", "bind = 'tcp://127.0.0.1:0'\nsecret_key_file = 'node.key'"),
    );
    let checked = folder.run("check --config node.toml");
    assert!(checked.status == 0 && checked.err.contains("no key under `[peers]`"), "{checked:?}");
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o644)).unwrap();
    assert!(folder.run("check --config node.toml").err.contains("chmod 600"));
}
