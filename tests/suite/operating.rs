//! The commands, against a running node.

use crate::support::live::Running;
use crate::support::rig::{eventually, observation, post};
use crate::support::{Folder, json_lines, ndjson};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};

fn state(folder: &Folder, arguments: &str) -> Value {
    let ran = folder.run(&format!("state {arguments}"));
    json_lines(&ran.out).pop().unwrap_or_else(|| panic!("{ran:?}"))["state"].take()
}

#[test]
fn ingest_and_run_are_one_engine() {
    let input = ndjson(starplane_bench::posts(9).take(4000).chain(["junk".into()]));
    let (alone, served) = (Folder::with(&input), Folder::with(&input));
    let _node = served.serve("");
    for command in [
        "ingest --json in",
        "ingest --json in",
        "quarantine replay --json",
        "replay urls",
        "quarantine discard",
        "verify --json | cut -d, -f2",
    ] {
        let [alone, served] =
            [&alone, &served].map(|folder| folder.shell(&format!("$starplane {command}")));
        assert_eq!(
            (alone.status, alone.out, alone.err),
            (served.status, served.out, served.err),
            "{command}"
        );
    }
    let user = input.lines().next().unwrap().parse::<Value>().unwrap()["data"]["user_id"].take();
    let read = format!("$starplane export | sort; $starplane state socmint {user}");
    assert!(alone.shell(&read).out == served.shell(&read).out);
}

#[test]
fn status_start_stop_and_restart() {
    // The sockets' paths are longer than an address can be.
    let (folder, deep) = (Folder::with(ndjson([observation(1, "s")])), "d".repeat(150));
    assert!(folder.run("status").err.contains("no node is running"));
    folder.shell(&format!("mkdir {deep}; ln -s {deep} starplane-data"));
    let _node = folder.serve("");
    let run = |command: &str| {
        let ran = folder.run(&format!("{command} --data {deep}"));
        (ran.status, ran.out + &ran.err)
    };
    assert_eq!(
        run("stop sigint"),
        (0, "/user/domains/sigint is stopped, at generation 1\n".into())
    );
    let (status, said) = run("ingest in");
    assert!(status == 2 && said.contains("sigint is stopped; its records are stored"), "{said}");
    let (status, table) = run("status");
    let row =
        table.lines().skip_while(|it| !it.starts_with("sigint")).find(|it| it.contains("default"));
    let row: Vec<_> = row.unwrap().split_whitespace().collect();
    assert_eq!((status, row[1], row[4]), (1, "stopped", "1"), "{table}");
    assert_eq!(
        [run("start sigint").0, run("restart sigint/default").0, run("restart sigit").0],
        [0, 0, 2]
    );
    assert_eq!(state(&folder, "sigint/default s")["documents"], 1);
    let status: Value = run("status sigint --json").1.parse().unwrap();
    assert_eq!(
        (&status["generation"], &status["subdomains"][0]["generation"]),
        (&json!(2), &json!(3))
    );
    assert!(run("run --listen 127.0.0.1:0").1.contains("another starplane is writing"));
    assert!(run("ingest --max-depth 9 in").1.contains("its own limits and cores apply"));
}

#[test]
fn tail_prints_documents_and_events_until_the_node_stops() {
    let folder = Folder::new();
    let node = folder.serve("");
    let [mut urls, mut events] = ["--dtype url", "--events --domain bbp"]
        .map(|it| Running::new(folder.command(&format!("tail {it}")).spawn().unwrap()));
    let listeners = || {
        ["tail", "events"]
            .iter()
            .all(|it| node.http.get("/metrics").text.contains(&format!("route=\"/api/v1/{it}\"")))
    };
    eventually(listeners);
    node.http.ask("POST /api/v1/documents", post(1, "u", "http://a"));
    ["cyber", "bbp"]
        .iter()
        .for_each(|domain| assert_eq!(folder.run(&format!("restart {domain}")).status, 0));
    let [url, event] = [&mut urls, &mut events].map(|tail| {
        let line = BufReader::new(tail.child().stdout.as_mut().unwrap()).lines().next();
        line.unwrap().unwrap().parse::<Value>().unwrap()
    });
    assert_eq!(
        (&url["data"]["url"], &event["domain"], &event["event_type"]),
        (&json!("http://a/"), &json!("bbp"), &json!("component.stopping"))
    );
    node.end(Signal::TERM);
    assert_eq!([urls.wait().status, events.wait().status], [0, 0]);
}

#[test]
fn sigterm_drains() {
    let (folder, links) =
        (Folder::new(), (0..100).map(|n| format!("http://h{n} ")).collect::<String>());
    let node = folder.serve("");
    assert_eq!(
        node.http.ask("POST /api/v1/ingest", ndjson((0..300).map(|n| post(n, "u", &links)))).status,
        200
    );
    assert_eq!(node.end(Signal::TERM).status, 0);
    assert_eq!(folder.run("export --dtype relation").out.lines().count(), 30_000);
    assert!(!folder.path("starplane-data/control.sock").exists());
}

#[test]
fn after_kill_9_state_is_what_an_undisturbed_run_gives() {
    let posts: Vec<_> = (0..12_000)
        .map(|n| post(n, &format!("u{}", n % 7), &format!("http://h{n} {}", "x".repeat(600))))
        .collect();
    let (folder, mut rng) = (Folder::with(ndjson(&posts)), fastrand::Rng::with_seed(3));
    for (round, shards) in [1, 3, 2, 5].into_iter().enumerate() {
        let node = folder.serve(&format!("actors.'socmint/default'.shards = {shards}"));
        let (mut ingest, sent) = (
            Running::new(folder.command("ingest -").spawn().unwrap()),
            3000 * round + rng.usize(1..3000),
        );
        ingest
            .child()
            .stdin
            .as_mut()
            .unwrap()
            .write_all(ndjson(&posts[..sent]).as_bytes())
            .unwrap();
        node.end(if round == 2 { Signal::TERM } else { Signal::KILL });
        assert_eq!(ingest.wait().status, 2);
    }
    assert_eq!(folder.run("ingest in").status, 0);
    assert_eq!(folder.run("export --dtype relation").out.lines().count(), 12_000);
    (0..7).for_each(|user| {
        assert_eq!(
            state(&folder, &format!("socmint u{user}"))["documents"],
            (user..12_000).step_by(7).count()
        )
    });
}

#[test]
fn a_directory_remembers_its_configuration() {
    let folder = Folder::with(ndjson([post(1, "source", "")]));
    let node = folder.serve("datasets.chat.routes.message.to = 'humint'");
    assert!(
        folder.run("ingest --config /dev/null in").err.contains("has other routes than /dev/null")
    );
    node.end(Signal::TERM);
    assert_eq!(folder.run("state --config /dev/null humint source").status, 1);
    assert_eq!(folder.run("ingest in").status, 0);
    assert!(folder.snapshot().get("1").unwrap().unwrap().label.restricted);
    std::fs::remove_file(folder.path("starplane.toml")).unwrap();
    assert!(folder.run("ingest in").err.contains("starplane.toml, which is gone"));
    assert!(
        folder
            .run("ingest --config /dev/null in")
            .err
            .contains("the routes or transforms have changed")
    );
    assert_eq!(state(&folder, "socmint source")["documents"], 1);
}

#[test]
fn a_nodes_files_are_its_owners_alone_and_a_taken_port_is_named() {
    let (folder, other) = (Folder::new(), Folder::new());
    let node = folder.serve("");
    // Nobody else can enter the folder of tantivy's files.
    assert_eq!(folder.shell("find starplane-data -perm /077 -not -path '*/search/*'").out, "");
    let ran = other.run(&format!("run --listen {}", node.http.address));
    assert!(ran.status == 2 && ran.err.contains("choose another address with --listen"), "{ran:?}");
    assert!(!node.end(Signal::INT).err.contains("star_sk"));
}

#[test]
fn a_node_whose_disk_fails_answers_nothing_more_and_exits() {
    let folder = Folder::with(ndjson(starplane_bench::posts(4).take(5000)));
    let script = "(ulimit -f 1024; exec $starplane run --listen 127.0.0.1:0) | { read -r _; $starplane ingest in; echo $?; cat; }";
    let ran = folder.shell(script);
    assert!(ran.out.ends_with("2\n") && ran.err.contains("make room"), "{ran:?}");
    assert_eq!(folder.run("verify").status, 0);
}
