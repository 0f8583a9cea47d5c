//! Stores that earlier releases wrote. Each must open, whole, for ever: never regenerate one.

use crate::support::live::Http;
use crate::support::probes::{Lever, RELAY, catalog};
use crate::support::{Folder, json_lines};
use serde_json::json;
use starplane_store::Manner;

/// It holds the sample stream, and a record of every kind.
#[test]
fn a_store_of_format_1_opens_whole_and_takes_more() {
    let expected = include_str!("../stores/format-1.ndjson");
    let folder = Folder::with(expected);
    folder.shell(concat!(
        "cp -r '",
        env!("CARGO_MANIFEST_DIR"),
        "/tests/stores/format-1' starplane-data"
    ));
    assert_eq!((folder.run("verify").status, &*folder.run("export").out), (0, expected));
    assert_eq!(folder.run("get post:4").status, 0);
    let refused = json_lines(&folder.run("quarantine list --json").out);
    assert!(refused.iter().map(|it| &it["error"]).eq([
        "conflict",
        "invalid_json",
        "too_large",
        "invalid_json"
    ]));
    assert!(folder.run("state socmint ferrybot").out.contains(r#""documents":3"#));
    // Each of the five placeholders gives way to its own export, which is a real document.
    assert_eq!(
        folder.run("ingest --json in").counts(),
        json!({ "read": 20, "updated": 5, "duplicate": 15 })
    );
}

/// It adds messages between workflows, a record that is restricted by its route, and a key.
#[test]
fn a_store_of_format_2_opens_whole_and_takes_more() {
    /// It opens nothing but this fixture.
    const READER: &str = "star_sk_v1_5130b4e5e0124cc5_767168a6f4b3abec0d1be781dab50273ccc0ee1e521f86f5225af94f6ee633ee";
    let (expected, folder) = (include_str!("../stores/format-2.ndjson"), Folder::new());
    folder.shell(concat!(
        "cp -r '",
        env!("CARGO_MANIFEST_DIR"),
        "/tests/stores/format-2' starplane-data"
    ));
    assert_eq!((folder.run("verify").status, &*folder.run("export").out), (0, expected));
    let rig = folder.start(&catalog(&Lever::default()), RELAY);
    assert_eq!(rig.state("threat-intel", "watch").as_array().unwrap().len(), 9);
    let http = Http { address: rig.node.address().unwrap().to_string(), key: READER.into() };
    assert_eq!(
        ["post:4", "secret", "gone"].map(|id| http.get(&format!("/document/{id}")).status),
        [200, 404, 404]
    );
    assert_eq!((rig.send(json_lines(expected)).counts.refused(), rig.quarantined().len()), (0, 1));
}

/// It adds imported and adopted records, the cursors of routes, and a target that waits.
#[test]
fn a_store_of_format_3_opens_whole_and_takes_more() {
    let (expected, folder) = (include_str!("../stores/format-3.ndjson"), Folder::new());
    folder.shell(concat!(
        "cp -r '",
        env!("CARGO_MANIFEST_DIR"),
        "/tests/stores/format-3' starplane-data"
    ));
    assert_eq!((folder.run("verify").status, &*folder.run("export").out), (0, expected));
    // It holds the port, and closes each connection, so the broker is away.
    let broker = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let config = format!(
        "rabbitmq = {{ role = 'authority', url = 'amqp://{}' }}",
        broker.local_addr().unwrap()
    );
    std::thread::spawn(move || broker.incoming().for_each(drop));
    let rig = folder.start(&starplane::builder(), &config);
    assert!(rig.route("rabbitmq-outbox").cursor.get() > 0);
    let posts = rig.stored("social-media-post");
    assert!(posts.iter().map(|it| it.0.label.manner).eq([Manner::Imported, Manner::Explicit]));
    assert_eq!(rig.send(json_lines(expected)).counts.refused(), 0);
    let saved = std::fs::read_to_string(rig.stop().path("starplane-data/targets.json")).unwrap();
    assert_eq!(json_lines(&saved)[0]["targets"]["t"]["firings"], 0);
}
