//! Stores that earlier releases wrote. Each must open, whole, for ever: never regenerate one.

use crate::support::{Folder, json_lines};
use serde_json::json;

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
    // Each of the five placeholders gives way to its own export, which is a real document.
    assert_eq!(
        folder.run("ingest --json in").counts(),
        json!({ "read": 20, "updated": 5, "duplicate": 15 })
    );
}
