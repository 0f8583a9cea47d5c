//! Kills, signals, full disks, damage, and other numbers of CPUs.

use crate::support::{Folder, Ran, json_lines, message, ndjson};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use std::io::{BufRead, BufReader, Write};
use std::process::Child;
use std::time::Duration;

const SEGMENT: &str = "starplane-data/log/0000000000000000.segment";

/// Posts, some of which are later edited or made sensitive, with a few conflicts and some junk.
fn eventful_stream() -> String {
    let posts: Vec<_> = starplane_bench::posts(5).take(12_000).collect();
    let edits =
        json_lines(&ndjson(posts.iter().step_by(9))).into_iter().zip(0..).map(|(mut post, n)| {
            post["version"] = json!(2);
            match n % 2 {
                0 => {
                    post["data"]["content"] =
                        json!(format!("now https://edited.example/{}", n % 50))
                }
                _ => post["handling"] = json!({ "sensitive": true }),
            }
            post.to_string()
        });
    ndjson(posts.iter().cloned().chain(["junk".into()]).chain(edits))
}

fn sorted_export(folder: &Folder, data: &str) -> Vec<String> {
    let mut lines: Vec<_> =
        folder.run(&format!("export --data {data}")).out.lines().map(String::from).collect();
    lines.sort();
    lines
}

fn log_bytes(folder: &Folder) -> u64 {
    let snapshot = starplane_store::Snapshot::open(starplane_store::HostDisk::at(
        folder.path("starplane-data"),
    ));
    snapshot.map_or(0, |snapshot| snapshot.committed())
}

/// Starts an ingest of standard input, and returns once it has answered for `records`.
fn ingest_and_hold(folder: &Folder, records: &str) -> Child {
    let mut child = folder.command("ingest --json -").spawn().unwrap();
    writeln!(child.stdin.as_ref().unwrap(), "{records}\njunk").unwrap();
    let mut answer = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut answer).unwrap();
    assert!(answer.contains("invalid_json"), "{answer}");
    child
}

#[test]
fn after_kills_at_any_moment_a_rerun_gives_the_same_bytes_as_an_undisturbed_run() {
    let (folder, mut rng) = (Folder::with(eventful_stream()), fastrand::Rng::with_seed(4));
    folder.run("ingest in");
    let (expected, length, mut interrupted) =
        (sorted_export(&folder, "starplane-data"), log_bytes(&folder), 0);
    let quarantined = || folder.run("quarantine list").out.lines().count();
    let expected_quarantined = quarantined();
    assert!(expected.len() > 16_000 && expected_quarantined > 1);
    for _ in 0..8 {
        std::fs::remove_dir_all(folder.path("starplane-data")).unwrap();
        // The first kill falls about start-up, and the others once the log has grown to a random
        // length.
        for threshold in [0, rng.u64(..length / 2), rng.u64(length / 2..length)] {
            let mut child =
                folder.command(&format!("ingest --cores {} in", rng.u8(1..3))).spawn().unwrap();
            while log_bytes(&folder) < threshold && child.try_wait().unwrap().is_none() {
                std::thread::sleep(Duration::from_micros(200));
            }
            std::thread::sleep(Duration::from_micros(
                rng.u64(..if threshold == 0 { 40_000 } else { 5000 }),
            ));
            child.kill().unwrap();
            interrupted += usize::from(child.wait().unwrap().code().is_none());
        }
        assert_eq!(folder.run("ingest in").status, 1);
        assert!(sorted_export(&folder, "starplane-data") == expected);
        assert_eq!((folder.run("verify").status, quarantined()), (0, expected_quarantined));
    }
    assert!(interrupted >= 8, "only {interrupted} runs were cut short");
}

#[test]
fn what_was_answered_survives_a_kill_and_gets_its_derived_documents_from_any_later_run() {
    let folder = Folder::with("");
    let mut child = ingest_and_hold(&folder, &message("a", "https://a.example").to_string());
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(folder.run("get a").status, 0);
    assert_eq!(folder.run("ingest in").status, 0);
    assert_eq!(sorted_export(&folder, "starplane-data").len(), 3);
}

#[test]
fn a_store_written_on_two_cpus_opens_on_one_and_the_other_way_round() {
    let folder = Folder::with(eventful_stream());
    let one_cpu =
        format!("taskset -c {} $starplane", starplane_runtime::CoreMap::for_host().control);
    for (data, first, second) in [("a", "$starplane", &*one_cpu), ("b", &one_cpu, "$starplane")] {
        folder.shell(&format!("head -6000 in | {first} ingest --data {data} -"));
        let counts = folder.shell(&format!("{second} ingest --json --data {data} in")).counts();
        assert!(
            counts["duplicate"].as_u64() > Some(6000) && counts["updated"].as_u64() > Some(1000),
            "{counts}"
        );
    }
    assert!(sorted_export(&folder, "a") == sorted_export(&folder, "b"));
}

#[test]
fn there_is_one_writer_and_readers_work_beside_it() {
    let folder = Folder::with(ndjson([message("b", "")]));
    let child = ingest_and_hold(&folder, &message("a", "").to_string());
    let ran = folder.run("ingest in");
    assert!(ran.status == 2 && ran.err.contains("another starplane is writing"), "{ran:?}");
    assert_eq!(
        ["get a", "export", "verify", "quarantine list"].map(|command| folder.run(command).status),
        [0; 4]
    );
    assert_eq!(Ran::from(child.wait_with_output().unwrap()).status, 1);
    assert_eq!(folder.run("ingest in").status, 0);
}

#[test]
fn a_signal_ends_the_reading_and_lets_what_was_read_finish() {
    let folder = Folder::with("");
    let mut child = ingest_and_hold(&folder, &message("a", "https://a.example").to_string());
    let _still_open = child.stdin.take();
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    let ran = Ran::from(child.wait_with_output().unwrap());
    assert_eq!(
        (ran.status, ran.counts()),
        (2, json!({ "read": 2, "accepted": 1, "rejected": 1, "derived": 2 }))
    );
    assert_eq!(folder.run("ingest in").err, "");
}

#[test]
fn a_write_that_fails_is_an_error_and_a_rerun_completes_the_job() {
    let folder = Folder::with(eventful_stream());
    let ran = folder.shell("ulimit -f 8000 && $starplane ingest --json in");
    assert!(
        ran.status == 2 && ran.err.contains("make room") && !ran.out.contains("accepted"),
        "{ran:?}"
    );
    assert!(folder.run("ingest in").err.contains("torn tail"));
    folder.run("ingest --data undisturbed in");
    assert!(sorted_export(&folder, "starplane-data") == sorted_export(&folder, "undisturbed"));
}

#[test]
fn a_flipped_bit_is_reported_with_file_and_offset_and_spares_the_other_documents() {
    let folder =
        Folder::with(ndjson(["a", "b", "c"].map(|id| message(id, &format!("text of {id}")))));
    folder.run("ingest in");
    let mut bytes = std::fs::read(folder.path(SEGMENT)).unwrap();
    let at = bytes.windows(9).position(|window| window == b"text of b").unwrap();
    bytes[at] ^= 1;
    folder.write(SEGMENT, &bytes);
    for command in ["verify", "export", "get b"] {
        let ran = folder.run(command);
        assert!(
            ran.status == 2
                && format!("{ran:?}").contains(&format!("{SEGMENT} is damaged at byte")),
            "{ran:?}"
        );
    }
    assert_eq!((folder.run("export").out.lines().count(), folder.run("get a c").status), (2, 0));
    assert!(std::fs::read(folder.path(SEGMENT)).unwrap() == bytes);
}
