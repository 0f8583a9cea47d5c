//! Cyber's formats and workflows, through the real binary.

use crate::support::rig::eventually;
use crate::support::{Folder, json_lines, ndjson, shared};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::io::Write;

const DNS_LOG: &str = include_str!("../../config/threats/dns.log");
const KEV: &str = "cveID,vendorProject,product,vulnerabilityName,dateAdded,dueDate,knownRansomwareCampaignUse\n\
                   CVE-2026-0001,Example,Gate,\"Gate, open\",2026-03-01,2026-03-22,Known\n";

/// A scan of ports 1 to 100 of one host, whose open ports have these products.
fn scan(time: u64, ports: &[(u16, &str)], more: &str) -> String {
    let port = |(number, product): &(u16, &str)| {
        format!(
            r#"<port protocol="tcp" portid="{number}"><state state="open"/><service name="x" product="{product}"/></port>"#
        )
    };
    format!(
        r#"<?xml version="1.0"?>
        <nmaprun start="{time}"><scaninfo protocol="tcp" services="1-99,100"/>
        <host><status state="up"/><address addr="192.0.2.1" addrtype="ipv4"/>
        <hostnames><hostname name="Gate.example"/></hostnames><ports>{}</ports>{more}</host>"#,
        ports.iter().map(port).collect::<String>()
    )
}

fn host(id: &str, dataset: &str, version: u64, cves: &[&str]) -> Value {
    json!({
        "_id": id, "dataset": dataset, "dtype": "host", "schema_version": "0.9.0", "version": version,
        "date_added": "2026-03-01T00:00:00Z", "date_updated": "2026-03-01T00:00:00Z",
        "sources": [], "evidence": [], "data": { "ip": id, "vulnerabilities": cves },
    })
}

fn event(second: u32, sort: &str, more: Value) -> Value {
    let time = format!("2026-03-14T{:02}:{:02}:00.5+0100", 1 + second / 3600, second / 60 % 60);
    let mut event = json!({
        "timestamp": time, "event_type": sort, "src_ip": "10.0.0.5", "src_port": 50_000,
        "dest_ip": "198.51.100.7", "dest_port": 443, "proto": "TCP",
    });
    event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    event
}

impl Folder {
    /// Each relation, with the names of its ends.
    fn edges(&self) -> Vec<String> {
        let all = json_lines(&self.run("export").out);
        let name = |id: &Value| {
            let data = &all.iter().find(|it| it["_id"] == *id).expect("each end is stored")["data"];
            ["ip", "domain", "url", "name"]
                .iter()
                .find_map(|it| data[it].as_str())
                .unwrap()
                .to_owned()
        };
        let edge = |it: &Value| {
            format!(
                "{} {} {}",
                name(&it["subject"]),
                it["predicate"].as_str().unwrap(),
                name(&it["object"])
            )
        };
        let mut edges: Vec<_> =
            self.exported("relation").iter().map(|it| edge(&it["data"])).collect();
        edges.sort();
        edges
    }
}

#[test]
fn every_sample_of_a_scan_is_read() {
    for (name, hosts, up, ports) in [
        ("v4.53-trimmed", 1, 1, 1),
        ("v5.21-os", 256, 4, 11),
        ("v5.51-two-hosts", 2, 2, 8),
        ("v5.51-no-open-ports", 1, 1, 0),
        ("v6.40-scripts", 256, 2, 9),
        ("v7.80-host-down", 4, 0, 0),
        ("v7.80-interrupted", 0, 0, 0),
        ("v7.92-no-host", 0, 0, 0),
        ("v7.93-ipv6", 1, 1, 3),
        ("v7.97-services", 1, 1, 2),
    ] {
        let (Some(text), folder) = (shared(&format!("samples/nmap/{name}.xml")), Folder::new())
        else {
            return;
        };
        let (counts, stored) = (folder.decode("nmap", text), folder.exported("host"));
        let open: usize = stored
            .iter()
            .filter_map(|it| it["data"]["service_records"].as_array())
            .map(Vec::len)
            .sum();
        let found = (
            counts["read"].as_u64().unwrap_or(0),
            stored.len(),
            folder.exported("asset").len(),
            open,
        );
        assert_eq!(
            (found, folder.exported("event").len()),
            ((hosts, up, up, ports), ports),
            "{name}"
        );
    }
}

#[test]
fn every_sample_of_a_sensor_is_read() {
    for (format, name, records) in [
        ("zeek", "m57-conn.log", 2164),
        ("zeek", "m57-dns.log", 2892),
        ("zeek", "m57-http.log", 482),
        ("zeek", "m57-ssl.log", 7),
        ("zeek", "teredo-conn.log", 21),
        ("zeek", "docs-conn.jsonl", 3),
        ("zeek", "docs-dns.jsonl", 2),
        ("zeek", "docs-http.jsonl", 1),
        ("zeek", "docs-ssl.jsonl", 4),
        ("suricata", "m57-eve.jsonl", 34),
        ("suricata", "sekoia-eve.jsonl", 10),
    ] {
        let (Some(text), folder) = (shared(&format!("samples/{format}/{name}")), Folder::new())
        else {
            return;
        };
        let counts = folder.decode(format, text);
        assert_eq!(
            (&counts["read"], &counts["accepted"]),
            (&json!(records), &json!(records)),
            "{name}"
        );
        let mut sorts = folder.all("observation", "observation_type");
        sorts.dedup();
        assert!(
            format != "zeek" || sorts.len() == 1 && name.contains(&sorts[0]),
            "{name}: {sorts:?}"
        );
    }
}

#[test]
fn suricatas_events_agree_with_their_answers() {
    let [Some(events), Some(answers)] =
        ["", ".expected"].map(|it| shared(&format!("samples/suricata/sekoia-eve{it}.jsonl")))
    else {
        return;
    };
    let folder = Folder::new();
    folder.decode("suricata", events);
    let stored = json_lines(&folder.run("export --dtype observation --dtype alert").out);
    assert_eq!(stored.len(), 10);
    for (document, answer) in stored.iter().zip(json_lines(&answers)) {
        for end in ["source", "destination"] {
            let own = |part| &document["data"]["attributes"][format!("{end}_{part}")];
            assert_eq!((own("ip"), own("port")), (&answer[end]["ip"], &answer[end]["port"]));
        }
        let time = |it: &Value| it.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        assert_eq!(time(&document["date_updated"]), time(&answer["@timestamp"]));
    }
}

#[test]
fn the_inventory_tells_of_services_that_appear_change_and_close() {
    let folder = Folder::new();
    let certificate = r#"<hostscript><script id="ssl-cert" output="Subject: commonName=gate.example&#xa;SHA-1: AB CD"/></hostscript>"#;
    folder.decode("nmap", scan(200, &[(22, "Old"), (80, "Web"), (8080, "Far")], certificate));
    // This one was interrupted, did not try port 8080, and does not know what port 25 is.
    let counts = folder.decode("nmap", scan(300, &[(22, "New"), (25, "")], "") + "\n<host><status");
    assert_eq!(counts["passed_over"], json!({ "a host that was cut off": 1 }));
    // An older scan changes nothing but when things were first seen.
    folder.decode("nmap", scan(100, &[(80, "Ancient")], ""));
    let told = |it: &Value| {
        format!(
            "{} {}",
            it["data"]["name"].as_str().unwrap(),
            it["data"]["event_kind"].as_str().unwrap()
        )
    };
    let events: Vec<_> = folder.exported("event").iter().map(told).collect();
    let expected = [
        "22/tcp service-appeared",
        "80/tcp service-appeared",
        "8080/tcp service-appeared",
        "22/tcp service-changed",
        "25/tcp service-appeared",
        "80/tcp service-closed",
    ];
    assert_eq!(events, expected.map(|it| format!("192.0.2.1 {it}")));
    let asset = &folder.exported("asset")[0]["data"]["attributes"];
    assert_eq!(
        [&asset["first_seen"], &asset["last_seen"]],
        ["1970-01-01T00:01:40Z", "1970-01-01T00:05:00Z"]
    );
    let states: Vec<_> =
        asset["services"].as_array().unwrap().iter().map(|it| &it["state"]).collect();
    assert_eq!(states, ["open", "open", "closed", "open"]);
    let certificate = "commonName=gate.example";
    let edges = [
        format!("192.0.2.1 presents {certificate}"),
        format!("{certificate} certifies gate.example"),
        "gate.example resolves-to 192.0.2.1".into(),
    ];
    assert_eq!(folder.edges(), edges);
}

#[test]
fn what_is_not_a_scan_is_refused_once() {
    let folder = Folder::with("Starting Nmap\nNmap scan report for 192.0.2.1\n");
    let ran = folder.run("ingest --json --format nmap in");
    assert!(ran.refusals().len() == 1 && ran.out.contains("nmap -oX"), "{ran:?}");
    for (text, format) in [
        (DNS_LOG, "zeek"),
        (KEV, "kev"),
        (&scan(1, &[], ""), "nmap"),
        ("evil[.]test\n", "indicators"),
    ] {
        let ran = Folder::with(text).run("ingest in");
        assert!(ran.status == 2 && ran.err.contains(&format!("use --format {format}")), "{ran:?}");
    }
}

#[test]
fn zeeks_two_forms_say_the_same() {
    let heading = "#path\thttp\n#fields\tts\tid.orig_h\tid.resp_h\tid.resp_p\ttrans_depth\thost\turi\ttags\tproxied\tcached\tuser\n\
                   #types\ttime\taddr\taddr\tport\tcount\tstring\tstring\tset[enum]\tset[string]\tbool\tstring\n";
    let row = "1773480600.25\t10.0.0.5\t2001:DB8:0::1\t8080\t1\tshop.example\t/caf\\xc3\\xa9\t(empty)\ta\\x2cb,c\tT\t-\n";
    let record = json!({
        "ts": 1_773_480_600.25, "id.orig_h": "10.0.0.5", "id.resp_h": "2001:DB8:0::1", "id.resp_p": 8080, "trans_depth": 1,
        "host": "shop.example", "uri": "/café", "tags": [], "proxied": ["a,b", "c"], "cached": true,
    });
    // Logs that are joined end to end each have their own heading.
    let joined = format!("\u{feff}{heading}{row}#close\t2026\n\n{DNS_LOG}").replace('\n', "\r\n");
    let [tabs, braces] = [joined, ndjson([&record])].map(|text| {
        let folder = Folder::new();
        folder.decode("zeek", text);
        (folder.exported("observation"), folder.edges())
    });
    assert_eq!(
        (tabs.0.len(), &tabs.0[0]["data"], &tabs.0[0]["data"]["value"]),
        (3, &braces.0[0]["data"], &record)
    );
    assert_eq!(tabs.0[0]["date_updated"], "2026-03-14T09:30:00.25Z");
    assert_eq!(
        braces.1,
        [
            "http://shop.example:8080/caf%C3%A9 served-by 2001:db8::1",
            "shop.example served-by 2001:db8::1"
        ]
    );
    assert!(tabs.1.contains(&"notevil.test resolves-to 192.0.2.81".into()), "{:?}", tabs.1);

    let ran =
        Folder::with(format!("{row}{heading}1\t2\n{row}")).run("ingest --json --format zeek in");
    assert_eq!(
        (ran.refusals().iter().map(|it| it.0).collect(), &ran.counts()["accepted"]),
        (vec![1, 5], &json!(1))
    );
    assert!(
        ran.out.contains("keep the log's heading") && ran.out.contains("it has 2 fields"),
        "{ran:?}"
    );
}

#[test]
fn files_are_tracked_by_hash_and_alerts_group_into_incidents() {
    let file = |name, hash: &str| json!({ "fileinfo": { "filename": name, "sha256": hash.repeat(64), "mimetype": "application/zip", "size": 9 } });
    let alert = |number, severity| json!({ "alert": { "gid": 1, "signature_id": number, "signature": format!("Rule {number}"), "severity": severity } });
    let served = json!({ "src_ip": "198.51.100.7", "dest_ip": "10.0.0.5", "app_proto": "ssh", "dest_port": 22, "flow": { "pkts_toclient": 3 } });
    let folder = Folder::new();
    folder.decode(
        "suricata",
        ndjson([
            event(0, "fileinfo", file("/a.zip", "a")),
            event(60, "fileinfo", file("/b.zip", "A")),
            event(60, "fileinfo", file("/a.zip", "b")),
            event(60, "alert", alert(1, 3)),
            event(3000, "alert", alert(2, 1)),
            event(6000, "alert", alert(1, 3)),
            event(20_000, "alert", alert(1, 3)),
            event(20_000, "flow", served),
        ]),
    );
    let files = folder.exported("file");
    let twice =
        &files.iter().find(|it| it["data"]["hashes"]["sha256"] == "a".repeat(64)).unwrap()["data"];
    assert_eq!((files.len(), &twice["media_type"]), (2, &json!("application/zip")));
    assert_eq!(
        (&twice["attributes"]["names"], &twice["attributes"]["transfers"]),
        (&json!(["/a.zip", "/b.zip"]), &json!(2))
    );
    assert_eq!(folder.all("event", "event_kind"), ["incident", "service-appeared"]);
    let incident = folder
        .exported("event")
        .into_iter()
        .find(|it| it["data"]["event_kind"] == "incident")
        .unwrap();
    assert_eq!(
        [&incident["data"]["name"], &incident["data"]["end_at"]],
        ["Rule 2", "2026-03-14T01:40:00Z"]
    );
    assert_eq!(
        incident["data"]["attributes"]["rules"],
        json!({ "suricata:1:1": 2, "suricata:1:2": 1 })
    );
    assert_eq!(incident["data"]["participant_ids"], json!([folder.exported("asset")[0]["_id"]]));
    assert_eq!(folder.all("asset", "name"), ["10.0.0.5"]);
}

#[test]
fn a_cve_in_kev_raises_an_alert_whichever_comes_first() {
    let folder = Folder::new();
    let alerts = || {
        let shown = |it: &Value| {
            format!(
                "{} {} {}",
                it["dataset"], it["data"]["attributes"]["asset"], it["data"]["status"]
            )
            .replace('"', "")
        };
        let mut all: Vec<_> = folder.exported("alert").iter().map(shown).collect();
        all.sort();
        all
    };
    let early = [
        host("10.0.0.1", "a", 1, &["cve-2026-0001"]),
        host("10.0.0.2", "a", 1, &["CVE-2026-0001"]),
        host("10.0.0.3", "a", 1, &["CVE-2026-00010"]),
    ];
    folder.decode("starintel", ndjson(early));
    folder.decode("starintel", ndjson([host("10.0.0.2", "a", 2, &[])]));
    folder.decode("kev", KEV);
    assert_eq!(alerts(), ["a 10.0.0.1 open"]);
    let script =
        |output| format!(r#"<hostscript><script id="vulners" output="{output}"/></hostscript>"#);
    folder.decode("nmap", scan(100, &[], &script("NOT VULNERABLE:&#xa;IDs: CVE-2026-0001")));
    assert_eq!(alerts().len(), 1);
    folder.decode("nmap", scan(200, &[], &script("CVE-2026-0001 9.8")));
    // A scan that did not look for any mends none.
    folder.decode("nmap", scan(300, &[], ""));
    folder.decode("nmap", scan(400, &[], &script("NOT VULNERABLE:&#xa;IDs: CVE-2014-0160")));
    folder.decode("starintel", ndjson([host("10.0.0.1", "a", 2, &[])]));
    assert_eq!(alerts(), ["a 10.0.0.1 resolved", "cyber 192.0.2.1 open"]);
    folder.decode("nmap", scan(500, &[], &script("NOT VULNERABLE:&#xa;IDs: CVE-2026-0001")));
    assert_eq!(alerts()[1], "cyber 192.0.2.1 resolved");
    for cited in folder.exported("alert").iter().flat_map(|it| it["evidence"].as_array().unwrap()) {
        assert_eq!(folder.run(&format!("get {}", cited["source_id"].as_str().unwrap())).status, 0);
    }
}

#[test]
fn a_log_is_followed_as_it_grows_and_is_rotated_also_while_the_node_is_away() {
    let (folder, heading) = (Folder::new(), &DNS_LOG[..DNS_LOG.find("1773").unwrap()]);
    let row = |number: usize| {
        format!("{number}.0\tC\t10.0.0.5\t1\t10.0.0.1\t53\tudp\t1\tn{number}.example\tA\t-\n")
    };
    let append = |name, text: &str| {
        let mut file =
            std::fs::File::options().create(true).append(true).open(folder.path(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    };
    let rename = |from, to| std::fs::rename(folder.path(from), folder.path(to)).unwrap();
    let config = format!(
        "[[sources]]\nname = 'dns'\nformat = 'zeek'\npath = '{}'",
        folder.path("dns.log").display()
    );
    let has = |count| eventually(|| folder.exported("observation").len() == count);

    // It need not be there yet, and a line counts once it has ended.
    let node = folder.serve(&config);
    append("dns.log", &format!("{heading}{}{}", row(1), &row(2)[..9]));
    has(1);
    append("dns.log", &row(2)[9..]);
    has(2);
    rename("dns.log", "dns.1.log");
    append("dns.log", &format!("{heading}{}", row(4)));
    append("dns.1.log", &row(3));
    has(4);
    std::fs::copy(folder.path("dns.log"), folder.path("dns.2.log")).unwrap();
    folder.write("dns.log", format!("{heading}{}", row(5)));
    has(5);
    assert_eq!(node.end(Signal::TERM).status, 0);

    append("dns.log", &row(6));
    rename("dns.log", "older");
    append("dns.log", &format!("{heading}{}", row(7)));
    let node = folder.serve(&config);
    has(7);
    assert_eq!(
        node.http.get("/api/v1/status").json()["outcomes"],
        json!({ "accepted": 2, "updated": 0, "duplicate": 0, "conflict": 0, "rejected": 0 })
    );
    node.end(Signal::KILL);
    append("dns.log", &row(8));
    let _node = folder.serve(&config);
    has(8);
    assert_eq!(folder.run("quarantine list --json").out, "");
}
