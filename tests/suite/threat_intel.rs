//! Feeds, indicators and the watchlist, through the real binary.

use crate::support::{Folder, json_lines, message, ndjson, shared};
use rustix::process::Signal;
use serde_json::{Value, json};

const AMBER: &str = "marking-definition--f88d31f6-486f-44da-b317-01333bde0b82";

fn stix(objects: &[Value]) -> String {
    format!("{:#}", json!({ "type": "bundle", "id": "bundle--1", "objects": objects }))
}

fn stix_indicator(name: &str, day: u8, more: Value) -> Value {
    let mut object = json!({
        "type": "indicator", "id": format!("indicator--{name}"), "modified": format!("2026-03-{day:02}T00:00:00Z"),
        "pattern": format!("[domain-name:value = '{name}']"), "pattern_type": "stix",
    });
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

impl Folder {
    /// The indicators that are active.
    fn watched(&self) -> Vec<String> {
        let entities = self.exported("entity");
        let active = entities
            .iter()
            .map(|it| &it["data"])
            .filter(|it| it["etype"] == "indicator" && it["status"] == "active");
        let mut all: Vec<_> = active
            .map(|it| format!("{}:{}", it["entity_class"], it["name"]).replace('"', ""))
            .collect();
        all.sort();
        all
    }

    /// Each alert's indicator and count.
    fn alerts(&self) -> Vec<String> {
        let shown = |it: &Value| {
            format!(
                "{} {}",
                it["data"]["rule_id"].as_str().unwrap(),
                it["data"]["occurrence_count"]
            )
        };
        let mut all: Vec<_> = self.exported("alert").iter().map(shown).collect();
        all.sort();
        all
    }

    fn say(&self, id: &str, content: &str) {
        self.decode("starintel", ndjson([message(id, content)]));
    }
}

#[test]
fn the_walk_through_works_as_written() {
    let page = include_str!("../../docs/watchlists.md");
    let (folder, blocks) = (Folder::new(), Vec::from_iter(page.split("```").skip(1).step_by(2)));
    let root = env!("CARGO_MANIFEST_DIR");
    assert_eq!(
        folder.shell(&format!("ln -s {root}/config config && ln -s $starplane starplane")).status,
        0
    );
    let mut checked = 0;
    for (at, script) in
        blocks.iter().enumerate().filter_map(|(at, it)| Some((at, it.strip_prefix("sh\n")?)))
    {
        let ran = folder.shell(&format!("set -e; PATH=$PWD:$PATH\n{script}"));
        assert_eq!((ran.status, &*ran.err), (0, ""), "{script}");
        if let Some(shown) = blocks.get(at + 1).and_then(|it| it.strip_prefix("text\n")) {
            assert_eq!(ran.out, shown);
            checked += 1;
        }
    }
    assert!(checked >= 4);
}

#[test]
fn every_sample_of_a_feed_is_read() {
    for (format, name, read, stored, watched) in [
        ("stix", "oasis-apt1.json", 76, 76, 10),
        ("stix", "oasis-defining-campaigns-threat-actors-intrusion-sets.json", 26, 26, 0),
        ("stix", "oasis-indicator-for-malicious-url.json", 3, 3, 1),
        ("stix", "oasis-malware-indicator-for-file-hash.json", 3, 3, 1),
        ("stix", "oasis-sighting-of-observed-data.json", 8, 8, 0),
        ("stix", "oasis-using-granular-markings.json", 4, 4, 0),
        ("stix", "oasis-infrastructure.json", 10, 10, 0),
        ("stix", "attack-ics-slice.json", 137, 137, 0),
        ("misp", "eset-signsight.json", 1, 1 + 13, 0),
        ("misp", "eset-cloudmensis.json", 1, 1 + 22, 9),
        ("misp", "pymisp-event.json", 1, 1 + 9, 3),
        ("kev", "kev-slice.json", 100, 100, 0),
        ("kev", "kev-slice.csv", 100, 100, 0),
        ("indicators", "talos-domains.txt", 42, 42, 42),
        ("indicators", "talos-mixed.txt", 23, 23, 23),
        ("indicators", "unit42-prose.txt", 17 + 3 + 2, 17, 17),
        ("indicators", "sophos-3cx.csv", 31, 30, 30),
        // A URL and a hash are there twice, with different notes.
        ("indicators", "sophos-lumma.csv", 33, 29, 27),
    ] {
        let (Some(text), folder) = (shared(&format!("samples/{format}/{name}")), Folder::new())
        else {
            return;
        };
        let counts = folder.decode(format, text);
        assert_eq!(
            (&counts["read"], &counts["accepted"], folder.watched().len()),
            (&json!(read), &json!(stored), watched),
            "{name}"
        );
        assert_eq!(
            (folder.alerts(), folder.run("quarantine list --json").out),
            (vec![], "".into()),
            "{name}"
        );
    }
}

#[test]
fn kev_says_the_same_as_json_and_as_a_table() {
    let [Some(json), Some(table)] =
        ["json", "csv"].map(|it| shared(&format!("samples/kev/kev-slice.{it}")))
    else {
        return;
    };
    let [first, second] = [json, format!("\u{feff}Catalogue\r\n\r\n{table}")].map(|text| {
        let folder = Folder::new();
        folder.decode("kev", text);
        Vec::from_iter(
            folder.exported("claim").into_iter().map(|it| (it["_id"].clone(), it["data"].clone())),
        )
    });
    assert_eq!(first, second);
}

#[test]
fn a_list_reads_the_same_however_it_was_saved() {
    let rows = [
        ["Type", "Indicator", "Note"],
        ["domain", "Evil[.]test", "see good.test"],
        ["URL", "hxxp://a.test/?b=1,2;3", "one\ntwo[.]test"],
        ["filename", "a.zip", ""],
        ["keyword", "Night  Crane", ""],
        ["ip", "192.0.2.1", ""],
    ];
    let save = |title: &str, separator: &str, end: &str| {
        let cell = |it: &&str| {
            if it.contains([',', ';', '\n']) { format!("\"{it}\"") } else { it.to_string() }
        };
        title.to_owned()
            + &rows.map(|row| Vec::from_iter(row.iter().map(cell)).join(separator) + end).concat()
    };
    let utf16 = |text: String| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let expected =
        ["address:192.0.2.1", "domain:evil.test", "keyword:night crane", "url:a.test/?b=1,2;3"];
    for text in [
        save("", ",", "\n").into_bytes(),
        save("\u{feff}Indicators of March;;\r\n;;\r\n", ";", "\r\n;;\r\n").into_bytes(),
        save("sep=;\n", ";", ";;\n").into_bytes(),
        utf16(save("\u{feff}Our list\t\t\r\n", "\t", "\r\n")),
        save("", ",", "\r").into_bytes(),
    ] {
        let (folder, shown) = (Folder::new(), String::from_utf8_lossy(&text).into_owned());
        let counts = json!({ "read": 5, "accepted": 4, "derived": 4, "passed_over": { "a type that cannot be watched for": 1 } });
        assert_eq!(
            (folder.decode("indicators", text), folder.watched()),
            (counts, expected.map(String::from).into()),
            "{shown}"
        );
    }
}

#[test]
fn lists_without_a_header_and_write_ups_give_only_their_indicators() {
    let text = "# From good.test\n0.0.0.0 a.test\n||b.test^\n198.51.100.0/24 ; SBL1\nc.test,phishing,https://good.test/why\n\
                d.test;domain\n192.0.2.1 # scanner\nIt spoofs good.test, and calls e[.]test.\nhttp://f.test/?x=1,2\n999.1.1.1\n\
                References:\n- https://good.test/report\n";
    let folder = Folder::with(text);
    let ran = folder.run("ingest --json --format indicators in");
    let watched = "address:192.0.2.1 domain:a.test domain:b.test domain:c.test domain:d.test domain:e.test range:198.51.100.0/24 url:f.test/?x=1,2";
    assert_eq!(
        (folder.watched().join(" "), ran.refusals()),
        (watched.into(), vec![(10, "undecodable".into())])
    );
}

#[test]
fn lists_of_other_programs_give_only_what_they_block() {
    for (text, watched) in [
        (
            "127.0.0.1 localhost.localdomain\nff02::1 all\n0.0.0.0 0.0.0.0\n127.0.0.1\ta.test b.test\n",
            "domain:a.test domain:b.test",
        ),
        (
            "[Adblock Plus]\n@@||good.test^\ngood.test,b.test##.ad\n||a.test^$third-party\n",
            "domain:a.test",
        ),
        (
            "type,value,to_ids\ndomain,good.test,0\nlink,https://good.test/,1\nip-dst|port,192.0.2.1|80,1\n",
            "address:192.0.2.1",
        ),
        (
            "Domain,C2 IP,Report URL\na.test,192.0.2.1,https://good.test/\n",
            "address:192.0.2.1 domain:a.test",
        ),
        ("Start\tEnd\temail\n192.0.2.0\t192.0.2.255\tabuse@good.test\n", "range:192.0.2.0/24"),
        ("192.0.2.4-192.0.2.8\n", "address:192.0.2.8 range:192.0.2.4/30"),
        (
            "“a[.]test”\nThen b[.]test’s server, and c[.]test—a C2.\nFiles dropped\nrun.sh\n",
            "domain:a.test domain:b.test domain:c.test",
        ),
    ] {
        let folder = Folder::new();
        folder.decode("indicators", text);
        assert_eq!(folder.watched().join(" "), watched, "{text}");
    }
    let folder = Folder::with("<html>\nWrite to help@good.test\nhelp@good.test\n");
    assert_eq!(
        (folder.run("ingest --json --format indicators in").refusals().len(), folder.watched()),
        (1, vec![])
    );
    folder.decode("indicators", "ioc,TLP Level,Expires\na.test,RED,2020-01-01\n");
    let entity = &folder.exported("entity")[0];
    assert_eq!(
        [&entity["handling"]["classification"], &entity["data"]["valid_to"]],
        ["TLP:RED", "2020-01-01T00:00:00Z"]
    );
}

#[test]
fn an_indicator_is_merged_across_sources_and_watched_for_while_any_holds() {
    let folder = Folder::new();
    let counts = folder.decode(
        "stix",
        stix(&[
            stix_indicator("both.test", 1, json!({ "confidence": 50 })),
            stix_indicator("revoked.test", 1, json!({})),
            stix_indicator("expired.test", 1, json!({ "valid_until": "2026-03-02T00:00:00Z" })),
            stix_indicator(
                "half.test",
                1,
                json!({ "pattern": "[domain-name:value = 'half.test' AND url:value = 'x']" }),
            ),
        ]),
    );
    assert_eq!(counts["passed_over"].as_object().unwrap().values().collect::<Vec<_>>(), [1]);
    folder.decode("indicators", "BOTH[.]test");
    let known = &json_lines(&folder.run("indicator both.test").out)[0];
    assert_eq!(known["sources"].as_array().unwrap().len(), 2);
    // The list is fresh, and what STIX said has decayed.
    assert!((0.7..0.85).contains(&known["score"].as_f64().unwrap()), "{known}");
    folder.decode(
        "stix",
        stix(
            &["both.test", "revoked.test"]
                .map(|it| stix_indicator(it, 2, json!({ "revoked": true }))),
        ),
    );
    folder.say("1", "both.test revoked.test expired.test half.test");
    assert_eq!(folder.alerts(), ["domain:both.test 1"]);
    let states = json_lines(&folder.run("indicator both.test revoked.test expired.test").out);
    assert_eq!(
        Vec::from_iter(states.iter().map(|it| &it["status"])),
        ["active", "withdrawn", "expired"]
    );
    assert_eq!(
        (&states[0]["sightings"][0]["domain"], &states[2]["score"]),
        (&json!("socmint"), &json!(0.0))
    );

    assert_eq!(folder.run("watch remove both.test").out, "domain  both.test  ignored\n");
    folder.say("2", "both.test");
    assert_eq!(folder.run("watch add both.test").status, 0);
    folder.say("3", "both.test");
    assert_eq!(folder.alerts(), ["domain:both.test 2"]);
    assert_eq!(
        (folder.run("watch add new.test nonsense").status, folder.run("indicator new.test").status),
        (2, 2)
    );
}

#[test]
fn techniques_and_actors_are_linked_across_feeds() {
    let folder = Folder::new();
    let attack = json!([{ "source_name": "mitre-attack", "external_id": "T1566" }]);
    folder.decode("stix", stix(&[
        json!({ "type": "attack-pattern", "id": "attack-pattern--1", "name": "Phishing", "external_references": attack }),
        json!({ "type": "intrusion-set", "id": "intrusion-set--1", "name": "Gull" }),
        json!({ "type": "relationship", "id": "relationship--1", "relationship_type": "uses", "source_ref": "intrusion-set--1", "target_ref": "attack-pattern--1" }),
    ]));
    let tags = [
        r#"misp-galaxy:mitre-attack-pattern="Phishing - T1566""#,
        r#"misp-galaxy:threat-actor="GULL""#,
        "tlp:green",
    ]
    .map(|it| json!({ "name": it }));
    let attribute =
        json!({ "uuid": "a", "type": "domain|ip", "value": "a.test|192.0.2.1", "to_ids": "1" });
    folder.decode("misp", json!({ "Event": { "uuid": "e", "info": "Wave", "timestamp": "9", "Tag": tags, "Attribute": [attribute] } }).to_string());
    assert_eq!(folder.all("entity", "name"), ["192.0.2.1", "Gull", "Gull", "T1566", "a.test"]);
    assert_eq!(
        folder.all("relation", "predicate").join(" "),
        "asserts asserts attributed-to same-as same-as uses uses"
    );
    let ids = Vec::from_iter(
        json_lines(&folder.run("export").out).into_iter().map(|it| it["_id"].clone()),
    );
    assert!(
        folder
            .exported("relation")
            .iter()
            .all(|it| ids.contains(&it["data"]["subject"]) && ids.contains(&it["data"]["object"]))
    );
    assert_eq!(
        folder.exported("claim")[0]["handling"],
        json!({ "classification": "TLP:GREEN", "visibility": "restricted" })
    );
}

#[test]
fn every_domain_is_watched_and_a_hunt_counts_each_document_once() {
    let folder = Folder::new();
    folder.say("before", "The NIGHT\ncrane is at evil.test");
    folder.say("near", "night cranes at notevil.test, in a message");
    folder.decode(
        "indicators",
        "evil.test\nkeyword,night crane\nkeyword,message\nkeyword,TEST HULL\nkeyword,content\n",
    );
    assert_eq!(folder.alerts(), [""; 0]);
    folder.say("after", "evil.test evil.test www.evil.test");
    for _ in 0..2 {
        assert_eq!(folder.run("hunt").status, 0);
        assert_eq!(
            folder.alerts(),
            ["domain:evil.test 2", "keyword:message 1", "keyword:night crane 1"]
        );
    }
    let sentences = starplane_bench::sea(244_000_001..244_000_002)
        .take(50)
        .map(|it| it.tagged("mast", 1_773_480_600));
    folder.decode("ais", ndjson(sentences));
    assert!(
        folder.exported("alert").iter().any(|it| it["data"]["attributes"]["domain"] == "sigint")
    );
}

#[test]
fn the_watch_outlasts_a_crash_a_stop_and_a_move_to_another_process() {
    let folder = Folder::new();
    let (list, filler) = (
        ndjson(starplane_bench::indicators(1).take(20_000)),
        ndjson(starplane_bench::posts(1).take(9000)),
    );
    folder.decode("indicators", list + "evil.test\nkeyword,crane\n");
    folder.decode("starintel", filler);
    assert!(folder.path("starplane-data/state/threat-intel.watchlist.watchlist.0-of-1").exists());
    let node = folder.serve("[domains.threat-intel]\nprocess = {}");
    assert_eq!(
        node.http.ask("POST /api/v1/documents", message("1", "evil.test crane")).status,
        200
    );
    assert_eq!(folder.run("stop threat-intel").status, 0);
    folder.say("2", "evil.test");
    node.end(Signal::KILL);
    folder.write("starplane.toml", "");
    folder.say("3", "evil.test");
    assert_eq!(folder.alerts(), ["domain:evil.test 3", "keyword:crane 1"]);
}

#[test]
fn keys_need_scopes_to_change_the_watchlist_and_to_see_what_is_marked() {
    let folder = Folder::new();
    let node = folder.serve("");
    let plain = node.http.with_key(
        &folder,
        "plain --scope documents:read,documents:write,documents:delete --dataset *",
    );
    let feeder = node.http.with_key(
        &folder,
        "feeder --scope documents:read,documents:write,watchlists:write --dataset threat-intel",
    );
    let bundle = stix(&[
        stix_indicator("open.test", 1, json!({})),
        stix_indicator("amber.test", 1, json!({ "object_marking_refs": [AMBER] })),
    ]);
    for (format, text) in [("stix", &*bundle), ("indicators", "other.test\nTLP:RED\nred.test")] {
        let request = format!("POST /api/v1/ingest?format={format}");
        assert_eq!(
            (
                &plain.ask(&request, text).json()["rejected"],
                &feeder.ask(&request, text).json()["accepted"]
            ),
            (&json!(2), &json!(2))
        );
    }
    let entry = json!({ "indicator": "crane", "keyword": true });
    assert_eq!(
        [&plain, &feeder].map(|it| it.ask("POST /api/v1/watchlist", &entry).status),
        [403, 200]
    );
    folder.say("1", "open.test amber.test red.test");
    let ask = |name| plain.get(&format!("/api/v1/watchlist?indicator={name}"));
    assert_eq!(["open.test", "amber.test", "red.test"].map(|it| ask(it).status), [200, 404, 404]);
    assert_eq!(feeder.get("/api/v1/watchlist?indicator=open.test").json()["sightings"], json!([]));
    let id = ask("open.test").json()["id"].as_str().unwrap().to_owned();
    assert_ne!(plain.ask(&format!("DELETE /api/v1/documents/{id}"), "").status, 200);
    for alert in folder.exported("alert") {
        let status =
            plain.get(&format!("/api/v1/documents/{}", alert["_id"].as_str().unwrap())).status;
        let marking = alert["handling"]["classification"].as_str().unwrap_or_default();
        let expected = [
            ("domain:open.test", 200, ""),
            ("domain:amber.test", 404, "TLP:AMBER"),
            ("domain:red.test", 404, "TLP:RED"),
        ];
        assert!(
            expected.contains(&(alert["data"]["rule_id"].as_str().unwrap(), status, marking)),
            "{alert}"
        );
    }
    assert_eq!(folder.alerts().len(), 3);
}
