//! Files as people really have them.

use crate::support::{Folder, json_lines, message, ndjson};
use serde_json::{Value, json};
use std::io::Write;

fn documents() -> Vec<Value> {
    (0..3).map(|n| message(&format!("m{n}"), "é😀")).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_form_of_a_file_stores_the_same_documents() {
    let (plain, pretty) =
        (ndjson(documents()), ndjson(documents().iter().map(|it| format!("{it:#}"))));
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{plain}").encode_utf16().flat_map(unit).collect()
    };
    let (head, tail) = plain.as_bytes().split_at(100);
    let forms: [Vec<u8>; _] = [
        format!("\u{feff}{}", plain.replace('\n', "\r\n\r\n")).into(),
        plain.trim_end().into(),
        pretty.replace('\n', "\r\n").into(),
        json!(documents()).to_string().into(),
        format!("{:#}", json!(documents())).into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        [gzip(head), gzip(tail)].concat(),
        [head, tail].map(|part| zstd::encode_all(part, 1).unwrap()).concat(),
    ];
    for form in forms {
        let folder = Folder::with(&form);
        assert_eq!(folder.run("ingest --json in").counts(), json!({ "read": 3, "accepted": 3 }));
        assert_eq!(json_lines(&folder.run("export").out), documents());
        assert_eq!(
            folder.shell("cat in | $starplane ingest --json -").counts(),
            json!({ "read": 3, "duplicate": 3 })
        );
    }
}

#[test]
fn a_document_comes_back_as_sent_but_for_its_line_breaks() {
    let sent = message("m", "").to_string().replacen('{', "{\r\n\t\"extensions\" : {\"\\u00e9\\/\": [1.0, 1E+2, -0,\n 123456789012345678901234567890]},", 1);
    let folder = Folder::with(&sent);
    folder.run("ingest in");
    assert_eq!(folder.run("get m").out, sent.replace(['\r', '\n'], "") + "\n");
}

#[test]
fn a_folder_is_read_in_order_of_name_and_says_what_it_passed_over() {
    let (folder, [a, b, c]) = (Folder::new(), documents().try_into().unwrap());
    folder.write("db/b/2.NDJSON.gz", gzip(c.to_string().as_bytes()));
    folder.write("db/b/1.jsonl", format!("junk\n{b}"));
    folder.write("db/a.json", format!("{a:#}"));
    folder.write("db/README.md", "not a document");
    folder.write("db/.git/config.json", "not a document");
    folder.shell("ln -s gone db/.#a.json");
    let ran = folder.run("ingest --json db");
    assert_eq!(ran.counts(), json!({ "read": 4, "accepted": 3, "rejected": 1 }));
    assert_eq!(json_lines(&ran.out)[0]["file"], "db/b/1.jsonl");
    assert!(
        ran.err.contains("passed over 1 file not named like JSON, such as db/README.md"),
        "{ran:?}"
    );
    assert_eq!(json_lines(&folder.run("export").out), documents());
}

#[test]
fn a_missing_file_stops_the_command_before_it_stores_anything() {
    let folder = Folder::with(ndjson(documents()));
    let ran = folder.run("ingest in missing.json");
    assert!(ran.status == 2 && ran.err.contains("cannot read missing.json"), "{ran:?}");
    assert!(!folder.path("starplane-data").exists());
}

#[test]
fn an_archive_of_another_kind_is_refused_whole() {
    let ran = Folder::with(ndjson(documents()))
        .shell("tar czf in.tar.gz in && $starplane ingest in.tar.gz");
    assert!(ran.status == 2 && ran.err.contains("unpack it first"), "{ran:?}");
}

#[test]
fn a_file_is_committed_while_a_pipe_after_it_waits_for_its_writer() {
    let script = "mkfifo pipe && { $starplane ingest in pipe & }
        for _ in $(seq 600); do $starplane get m2 && break; sleep 0.1; done; : >pipe; wait";
    assert!(Folder::with(ndjson(documents())).shell(script).out.starts_with('{'));
}

#[test]
fn a_truncated_archive_fails_but_keeps_what_was_whole_and_goes_on() {
    let whole = gzip(ndjson(starplane_bench::research(1).take(200)).as_bytes());
    let folder = Folder::with(&whole[..whole.len() / 2]);
    folder.write("next", ndjson(documents()));
    let ran = folder.run("ingest --json in next");
    assert!(ran.status == 2 && ran.err.contains("cannot read all of in"), "{ran:?}");
    assert!((50..150).contains(&ran.counts()["accepted"].as_u64().unwrap()));
    assert_eq!(folder.run("get m2").status, 0);
}

#[test]
fn line_numbers_hold_across_chunks_and_floods_of_junk() {
    let mut lines: Vec<_> = starplane_bench::research(1).take(1500).collect();
    lines.splice(1200..1200, (0..3000).map(|n| format!("junk {n}")));
    let (folder, expected) =
        (Folder::with(ndjson(lines)), (1201..=4200).map(|line| (line, "invalid_json".to_owned())));
    for command in ["validate --json in", "ingest --json in"] {
        let ran = folder.run(command);
        assert!(ran.refusals().into_iter().eq(expected.clone()));
        assert_eq!(ran.counts()["read"], 4500);
    }
    assert_eq!(folder.run("quarantine list").out.lines().count(), 3000);
    let for_people = folder.run("validate in").out;
    assert!(
        for_people.lines().count() < 30 && for_people.contains("3,000 invalid_json"),
        "{for_people}"
    );
}

#[test]
fn a_record_past_the_size_limit_leaves_an_excerpt_and_costs_no_neighbour() {
    let (largest, too_large) =
        (message("a", &"x".repeat(16_777_000)), message("b", &"x".repeat(40 << 20)));
    let folder = Folder::with(ndjson([&largest, &too_large, &message("c", "")]));
    let ran = folder.run("ingest --json in");
    assert_eq!(
        (ran.refusals(), &ran.counts()["accepted"]),
        (vec![(2, "too_large".into())], &json!(2))
    );
    let kept = json_lines(&folder.run("quarantine list --json").out).remove(0);
    assert_eq!(
        (&kept["length"], kept["record"].as_str().unwrap().len()),
        (&json!(too_large.to_string().len()), 4096)
    );
    assert!(
        folder
            .shell("sed -n 2p in | tr -d '\\n' | sha256sum")
            .out
            .starts_with(kept["sha256"].as_str().unwrap())
    );
    assert_eq!(folder.run("ingest --json --max-document-size 41MiB in").counts()["accepted"], 1);
    assert_eq!(folder.run("get b").out.len(), too_large.to_string().len() + 1);
}

#[test]
fn nothing_in_a_record_or_a_file_name_reaches_the_terminal_raw() {
    let folder = Folder::new();
    let mut hostile = message("\u{1b}]0;x\u{7}", "");
    let conflicting = message("\u{1b}]0;x\u{7}", "other");
    let valid = hostile.clone();
    hostile["\u{1b}[2J\u{202e}"] = json!(1);
    folder.write("\u{1b}[31m.json", ndjson([valid, conflicting, hostile]));
    for command in ["ingest .", "quarantine list", "get \u{1b}[1m", "validate \u{1b}"] {
        let ran = folder.run(command);
        let printed = ran.out + &ran.err;
        assert!(
            printed.contains(r"\u{1b}") && !printed.contains(['\u{1b}', '\u{7}', '\u{202e}']),
            "{printed:?}"
        );
    }
}
