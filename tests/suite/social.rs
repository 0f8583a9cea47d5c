//! SOCMINT's formats, through the real binary.

use crate::support::{Folder, json_lines, ndjson, shared};
use serde_json::{Value, json};

const JETSTREAM: &str = include_str!("../../config/jetstream.jsonl");

#[test]
fn jetstream_becomes_posts_users_media_and_relations() {
    let folder = Folder::new();
    let counts = folder.decode("bluesky", JETSTREAM);
    assert_eq!(counts["passed_over"], json!({ "a record of another collection": 1 }));
    assert_eq!(
        folder.all("social-media-post", "content"),
        ["@ferry.example fog at the mouth", "⛴ Timetable: <https://port.example/timetable/spring>"]
    );
    assert_eq!(folder.all("url", "url"), ["https://port.example/timetable/spring"]);
    assert_eq!(folder.all("user", "account_id"), ["did:web:ferry.example", "did:web:tug.example"]);
    let predicates =
        "authored-by authored-by follows has-media mentions mentions reacts-to replies-to";
    assert_eq!(folder.all("relation", "predicate").join(" "), predicates);
    let ids: Vec<_> =
        json_lines(&folder.run("export").out).iter().map(|it| it["_id"].clone()).collect();
    for relation in folder.exported("relation") {
        assert!(
            ["subject", "object"].iter().all(|end| ids.contains(&relation["data"][end])),
            "{relation}"
        );
    }
    let states = json_lines(&folder.run("state socmint did:web:tug.example").out);
    let mut deeds = states.iter().find(|it| it["workflow"] == "interactions").unwrap().clone();
    deeds["state"].as_object_mut().unwrap().retain(|_, count| *count != 0);
    let expected = json!({ "posts": 2, "deletions": 1, "replies": 1, "mentions": 1, "reactions": 1, "follows": 1 });
    assert_eq!((&deeds["subdomain"], &deeds["state"]), (&json!("socmint/bluesky"), &expected));
}

#[test]
fn an_edit_is_a_version_and_a_deletion_takes_all_that_came_of_it() {
    let (folder, events) = (Folder::new(), json_lines(JETSTREAM));
    let later = |event: &Value, operation, after: u64| {
        let mut event = event.clone();
        event["time_us"] = (event["time_us"].as_u64().unwrap() + after).into();
        event["commit"]["operation"] = json!(operation);
        event
    };
    folder.decode("bluesky", JETSTREAM);
    let mut edit = later(&events[1], "update", 10);
    edit["commit"]["record"] = json!({ "text": "No link" });
    let [profile, like, reply] = [0, 2, 4].map(|it| later(&events[it], "delete", 10));
    folder.decode("bluesky", ndjson([edit, profile, like, reply, later(&events[0], "create", 20)]));
    assert_eq!(folder.all("social-media-post", "content"), ["No link"]);
    assert_eq!(folder.all("relation", "predicate"), ["authored-by", "follows"]);
    assert_eq!(folder.all("user", "bio"), ["Sailings and delays"]);
    assert!(!folder.run("export").out.contains("fog"));
    assert_eq!(folder.decode("bluesky", JETSTREAM)["duplicate"], 7);
}

#[test]
fn mastodons_html_becomes_text_with_whole_links() {
    let status = |id: &str, visibility, content| {
        let account = json!({ "id": "7", "acct": "pilot", "followers_count": id.len() });
        json!({ "id": id, "created_at": "2026-03-14T09:30:00.000Z", "account": account, "visibility": visibility, "content": content })
    };
    let html = r#"<p>Tides &amp; <a href="https://m.example/tags/fog" class="mention hashtag">#<span>fog</span></a></p>
        <p><a href="https://port.example/a/long?x=1&amp;y=2"><span class="invisible">https://</span><span class="ellipsis">port.example/a</span></a><br>
        <a href="https://real.example/">see https://fake.example/</a></p>"#.replace("\n        ", "");
    let mut boost = status("33", "public", "");
    boost["reblog"] = status("1", "unlisted", &html);
    let folder = Folder::new();
    folder.decode(
        "mastodon",
        format!("{:#}", json!([boost, status("2", "direct", "<p>Secret</p>")])),
    );
    let text = "Tides & #fog\n\n<https://port.example/a/long?x=1&y=2>\nsee <https://real.example/>";
    assert_eq!(folder.all("social-media-post", "content"), ["Secret", text]);
    assert_eq!(
        folder.all("url", "url"),
        ["https://port.example/a/long?x=1&y=2", "https://real.example/"]
    );
    let handling: Vec<_> =
        folder.exported("social-media-post").iter().map(|it| it["handling"].clone()).collect();
    assert_eq!(handling, [Value::Null, json!({ "visibility": "direct" })]);

    folder.decode(
        "mastodon",
        ndjson(["2", "33"].map(|id| json!({ "event": "delete", "payload": id }))),
    );
    assert_eq!(folder.all("relation", "predicate"), ["authored-by", "mentions", "mentions"]);
}

#[test]
fn a_telegram_export_of_any_size_is_read_and_its_private_chats_are_marked() {
    let message = |id: u32, text: Value| json!({ "id": id, "type": "message", "date": "2026-03-14T10:30:00", "date_unixtime": "1773480600", "from": "Pilot", "from_id": "user7", "text": text });
    let hidden = json!(["See ", { "type": "text_link", "text": "https://fake.example", "href": "https://real.example/" }]);
    let many: Vec<_> = (0..20_000).map(|id| message(id, json!("x".repeat(100)))).collect();
    let text = format!(
        r#"{{"chats": {{"list": [{{"type": "personal_chat", "id": 1, "messages": {:#}}}, {{"type": "public_channel", "id": 1, "messages": {:#}}}]}}}}"#,
        json!([message(0, hidden), { "id": 1, "type": "service", "date": "2026-03-14T10:30:00" }]),
        json!(many),
    );
    let folder = Folder::new();
    assert_eq!(
        folder.decode("telegram", text.replace('\n', "\r\n"))["passed_over"],
        json!({ "a service message": 1 })
    );
    let messages = folder.exported("message");
    assert_eq!((messages.len(), &messages[1]["handling"]), (20_001, &Value::Null));
    assert_eq!(messages[0]["data"]["posted_at"], "2026-03-14T09:30:00Z");
    let urls = folder.exported("url");
    assert_eq!((urls.len(), &urls[0]["data"]["url"]), (1, &json!("https://real.example/")));
    assert_eq!(urls[0]["handling"]["visibility"], "private");

    folder.write("cut", &text[..text.len() / 2]);
    let cut = folder.run("validate --json --format telegram cut");
    assert!(
        cut.refusals().len() == 1 && cut.out.contains("the file ends inside a value"),
        "{cut:?}"
    );
}

#[test]
fn a_discord_message_is_private_unless_it_is_known_to_be_from_a_server() {
    let message = |id, more| {
        let usual = json!({ "id": id, "timestamp": "2026-03-14T09:30:00+00:00", "author": { "id": "7" }, "content": "[port.example](https://real.example/a_(b)) [x](y)" });
        crate::support::rig::with(usual, more)
    };
    let reply = message(
        "2",
        json!({ "guild_id": "9", "type": 19, "message_reference": { "message_id": "1" } }),
    );
    let events = [
        json!({ "t": "MESSAGE_CREATE", "d": reply }),
        message("3", json!({})),
        message("4", json!({})),
        json!({ "t": "MESSAGE_DELETE", "d": { "id": "4" } }),
    ];
    let reacted = message(
        "1",
        json!({ "reactions": [{ "emoji": { "name": "⚓" }, "users": [{ "id": "8" }] }] }),
    );
    let export =
        json!({ "channel": { "id": "5", "type": "GuildTextChat" }, "messages": [reacted] });
    let folder = Folder::new();
    folder.decode("discord", format!("{export:#}\n{}", ndjson(events)));
    let messages = folder.exported("message");
    assert!(messages.iter().map(|it| it["handling"].is_null()).eq([true, true, false]));
    assert_eq!(messages[0]["data"]["content"], "<https://real.example/a_(b)> [x](y)");
    assert_eq!(folder.all("url", "url"), ["https://real.example/a_(b)"]);
    assert_eq!(folder.all("relation", "note"), ["⚓"]);
    assert!(folder.all("relation", "predicate").contains(&"replies-to".into()));
}

#[test]
fn every_format_comes_through_a_node_too() {
    let (folder, through) = (Folder::new(), Folder::new());
    let export = json!({ "id": 1, "messages": [{ "id": 1, "type": "message", "date": "2026-03-14T10:30:00", "text": "a" }] });
    let node = through.serve("");
    for (format, text) in [("bluesky", JETSTREAM.into()), ("telegram", export.to_string())] {
        assert_eq!(through.decode(format, &text), folder.decode(format, &text));
        let counts = node.http.ask(&format!("POST /api/v1/ingest?format={format}"), text).json();
        assert!(counts["duplicate"] != 0 && counts["accepted"] == 0, "{counts}");
    }
}

/// Each with its messages or posts, and what is passed over, as `samples/README.md` counts them.
#[test]
fn every_public_sample_is_read_with_nothing_unexplained() {
    for (file, said, passed) in [
        ("bluesky/jetstream-v1.jsonl", 17, 4),
        ("discord/api-messages.ndjson", 1, 0),
        ("discord/chatexporter-group.json", 6, 0),
        // Two of its five have one ID.
        ("discord/chatexporter-server.json", 4, 0),
        ("mastodon/statuses.ndjson", 30, 0),
        ("telegram/export-2020-01.json", 42, 8),
        ("telegram/export-2021-05.json", 1, 2),
        ("telegram/export-2023-01.json", 1, 5),
        ("telegram/export-2023-10_audio-video.json", 4, 0),
        ("telegram/export-2024-01_inline-bot-buttons.json", 5, 0),
        ("telegram/export-2025-12.json", 4, 2),
        ("telegram/export-single-chat.json", 6, 2),
    ] {
        let (Some(text), folder) = (shared(&format!("samples/{file}")), Folder::new()) else {
            return;
        };
        let counts = folder.decode(file.split('/').next().unwrap(), text);
        let reasons = counts["passed_over"].as_object().into_iter().flatten();
        let found = folder.exported("message").len() + folder.exported("social-media-post").len();
        assert_eq!(
            (found, reasons.filter_map(|it| it.1.as_u64()).sum::<u64>()),
            (said, passed),
            "{file}"
        );
    }
}
