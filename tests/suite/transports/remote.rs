//! Domains in other processes: what they make, and what happens when they go.

use crate::support::live::{Live, Running};
use crate::support::probes::{Lever, RELAY, catalog};
use crate::support::rig::{Rig, eventually, observation, post, with};
use crate::support::wire::route;
use crate::support::{Folder, ndjson};
use futures_lite::future::block_on;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use starplane::transport::Count;
use starplane_runtime::supervision::Health;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

const USERS: u64 = 50;
const HOST: &str = "bind = 'ipc://host'";
const REMOTE: &str = "domains.socmint.remote.connect = 'ipc://host'\n";

fn round(round: u64, content: impl Fn(u64) -> String) -> impl Iterator<Item = Value> {
    (0..USERS).map(move |user| post(format!("{user}:{round}"), &format!("u{user}"), &content(user)))
}

fn socmint(node: &Live) -> Value {
    node.http.get("/api/v1/domains/socmint").json()
}

/// Sends posts with a link each, while `disturb` runs, and checks that each was handled once.
/// What `disturb` returns is kept until then.
fn loses_nothing<T>(folder: &Folder, node: Live, disturb: impl FnOnce(&Live, &dyn Fn()) -> T) {
    let is_done = AtomicBool::new(false);
    let (_kept, rounds) = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let send = |number: &u64| {
                let posts = ndjson(round(*number, |user| format!("http://h{user}.test/{number}")));
                assert_eq!(node.http.ask("POST /api/v1/ingest", posts).json()["accepted"], USERS);
            };
            (0..).take_while(|_| !is_done.load(SeqCst)).inspect(send).count() as u64
        });
        let processed =
            || socmint(&node)["subdomains"][0]["mailbox"]["processed"].as_u64().unwrap();
        let await_work = || {
            let before = processed();
            eventually(|| processed() > before + 4 * USERS);
        };
        let disturbed =
            std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| disturb(&node, &await_work)));
        is_done.store(true, SeqCst);
        (disturbed.unwrap(), load.join().unwrap())
    });
    eventually(|| socmint(&node)["subdomains"][0]["mailbox"]["depth"] == 0);
    for user in 0..USERS {
        let state = node.http.get(&format!("/api/v1/domains/socmint/state/u{user}")).json();
        assert_eq!(state["states"][0]["state"]["documents"], rounds);
    }
    assert_eq!(node.end(Signal::TERM).status, 0);
    for dtype in ["message", "url", "relation"] {
        assert_eq!(
            folder.run(&format!("export --dtype {dtype}")).out.lines().count() as u64,
            rounds * USERS
        );
    }
    assert_eq!(folder.run("quarantine list --json").out, "");
}

#[test]
fn killing_a_remote_domains_process_under_load_loses_nothing() {
    let folder = Folder::new();
    folder.write("host.toml", route("router", &format!("codec = 'rkyv'\n{HOST}")));
    let start_host = || Running::new(folder.command("host --config host.toml").spawn().unwrap());
    loses_nothing(&folder, folder.serve(REMOTE), |node, await_work| {
        for signal in [Signal::KILL, Signal::KILL, Signal::TERM, Signal::KILL, Signal::KILL] {
            eventually(|| node.http.get("/ready").status == 503);
            let mut host = start_host();
            await_work();
            eventually(|| node.http.get("/ready").status == 200);
            assert_eq!(socmint(node)["pid"], host.child().id());
            host.signal(signal);
            assert_eq!(host.wait().status == 0, signal == Signal::TERM);
        }
        start_host()
    });
}

#[test]
fn a_child_process_that_is_killed_is_restarted_and_loses_nothing() {
    let folder = Folder::new();
    loses_nothing(&folder, folder.serve("domains.socmint.process = {}"), |node, await_work| {
        for _ in 0..4 {
            await_work();
            let pid = socmint(node)["pid"].clone();
            assert_ne!(pid, node.status()["pid"]);
            kill_process(Pid::from_raw(pid.as_i64().unwrap() as i32).unwrap(), Signal::KILL)
                .unwrap();
            eventually(|| socmint(node)["pid"] != pid);
        }
    });
}

#[test]
fn a_child_process_ends_with_a_node_that_is_killed() {
    let folder = Folder::new();
    let node = folder.serve("domains.socmint.process = {}");
    eventually(|| socmint(&node)["pid"] != 0);
    let status = format!("/proc/{}/status", socmint(&node)["pid"]);
    // Its standard error is the node's, so this waits for both.
    node.end(Signal::KILL);
    eventually(|| std::fs::read_to_string(&status).ok().is_none_or(|it| it.contains("zombie")));
}

#[test]
fn a_child_process_that_passes_its_memory_limit_fails_alone_and_loses_nothing() {
    let limited = |limit| {
        format!(
            "limits.document_bytes_max = '100MiB'\n\
         domains.socmint.process = {{ memory_bytes_max = '{limit}', supervision.restarts_max = 1 }}"
        )
    };
    let folder = Folder::new();
    let node = folder.serve(&limited("64MiB"));
    let send = |node: &Live, document| {
        node.http.ask("POST /api/v1/ingest", document).json()["accepted"] == 1
    };
    let seen = |node: &Live, place: &str| {
        node.http.get(&format!("/api/v1/domains/{place}")).json()["states"][0]["state"]["documents"]
            .clone()
    };
    assert!(send(&node, post(1, "u", "small")));
    eventually(|| seen(&node, "socmint/state/u") == 1);
    assert!(send(&node, post(2, "u", &"x".repeat(90 << 20))));
    eventually(|| node.status()["transports"][0]["state"] == "failed");
    let reasons = node.status()["health_reasons"].to_string();
    assert!(reasons.contains("if 64 MiB was too little"), "{reasons}");
    assert!(send(&node, observation(3, "s")) && send(&node, post(4, "u", "")));
    eventually(|| seen(&node, "sigint/state/s") == 1);
    assert_eq!(node.end(Signal::TERM).status, 0);
    let node = folder.serve(&limited("1GiB"));
    eventually(|| seen(&node, "socmint/state/u") == 3);
}

#[test]
fn a_domain_makes_the_same_of_a_log_wherever_it_runs() {
    let run = |placement: &str| {
        let (folder, catalog) = (Folder::new(), catalog(&Lever::default()));
        let host = folder.host(&catalog, HOST);
        let rig = folder.start(&catalog, &format!("{placement}{RELAY}"));
        let secret =
            with(post(3, "v", "http://secret.test"), json!({ "handling": { "sensitive": true } }));
        rig.send([post(1, "u", "http://a.test"), post(2, "u", "http://b.test"), secret]);
        rig.settle().send([with(post(1, "u", "http://c.test"), json!({ "version": 2 }))]);
        rig.settle().delete("2");
        let describe = |(record, document): (starplane_store::Record, Value)| {
            (document.to_string(), record.label.restricted)
        };
        let mut made: Vec<_> =
            ["url", "relation"].iter().flat_map(|it| rig.stored(it)).map(describe).collect();
        made.sort();
        let heard = rig.state("threat-intel", "watch").as_array().unwrap().len();
        let result = (
            made,
            heard,
            rig.mentioned(),
            rig.quarantined().len(),
            rig.replay("urls").derivation.derived,
        );
        rig.stop();
        host.stop().unwrap();
        result
    };
    let local = run("");
    assert_eq!(local.2, ["http://c.test/", "http://secret.test/"]);
    assert_eq!(
        run(&format!("{REMOTE}domains.threat-intel.remote.connect = 'ipc://host'\n")),
        local
    );
}

#[test]
fn state_and_order_survive_moves_between_the_node_and_a_host() {
    let (mut folder, catalog) = (Folder::new(), catalog(&Lever::default()));
    let host = folder.host(&catalog, HOST);
    for (turn, (placement, shards)) in
        (0..).zip([("", 2), (REMOTE, 3), (REMOTE, 1), ("", 2), (REMOTE, 2)])
    {
        let config = format!(
            "{placement}actors.'socmint/default' = {{ workflows = ['in-order'], shards = {shards} }}"
        );
        let rig = folder.start(&catalog, &config);
        // That is enough log for each stop to save a checkpoint.
        let padding = json!({ "title": "x".repeat(1000) });
        let numbers = 100 * turn..100 * (turn + 1);
        rig.send(
            numbers
                .flat_map(|it| round(it, move |_| it.to_string()))
                .map(|it| with(it, padding.clone())),
        );
        for user in 0..USERS {
            let state = rig.state("socmint", &format!("u{user}"));
            assert_eq!(
                (&state["next"], &state["misplaced"]),
                (&json!(100 * (turn + 1)), &json!(0))
            );
        }
        assert_eq!(rig.settle().gateway().derivation().derived, 100 * USERS);
        folder = rig.stop();
    }
    host.stop().unwrap();
}

#[test]
fn a_crash_in_a_remote_workflow_is_supervised_like_any_other() {
    let (folder, catalog) = (Folder::new(), catalog(&Lever::pulled()));
    let _host = folder.host(&catalog, HOST);
    let rig = folder
        .start(&catalog, &format!("{REMOTE}actors.'socmint/default'.workflows = ['fragile']"));
    rig.send(["a", "poison", "bad", "b"].map(|content| post(content, "u", content)));
    assert_eq!(
        (rig.settle().state("socmint", "u"), rig.quarantined().len()),
        (json!(["a", "b"]), 2)
    );
}

#[test]
fn records_wait_in_the_log_for_a_host_that_is_away_or_has_other_code() {
    let own = catalog(&Lever::default());
    let rig = Rig::start(&own, &format!("{REMOTE}actors.'socmint/default'.workflows = ['count']"));
    let health = || block_on(rig.domain("socmint").health()).unwrap();
    assert_eq!(rig.send(round(0, |_| String::new())).counts.accepted, USERS);
    assert_eq!(
        (health().health, rig.gateway().is_ready(), rig.mailbox("socmint").depth),
        (Health::Degraded, false, USERS)
    );

    let other = rig.folder.host(&starplane::builder(), HOST);
    eventually(|| health().health_reasons.concat().contains("run the same program there"));
    other.stop().unwrap();
    let _host = rig.folder.host(&own, HOST);
    eventually(|| rig.gateway().is_ready());
    assert_eq!(rig.state("socmint", "u7"), 1);
}

#[test]
fn a_host_that_hangs_misses_its_deadline_and_its_late_work_has_no_effect() {
    let folder = Folder::new();
    folder.write("host.toml", route("router", &format!("codec = 'rkyv'\n{HOST}")));
    let mut host = Running::new(folder.command("host --config host.toml").spawn().unwrap());
    let rig = folder
        .start(&starplane::builder(), &format!("{REMOTE}domains.socmint.remote.timeout_ms = 1500"));
    eventually(|| rig.gateway().is_ready());
    host.signal(Signal::STOP);
    rig.send(round(0, |user| format!("http://h{user}.test")));
    eventually(|| !rig.gateway().is_ready());
    host.signal(Signal::CONT);
    eventually(|| rig.gateway().is_ready());
    assert_eq!(
        (rig.mentioned().len() as u64, &rig.state("socmint", "u7")["documents"]),
        (USERS, &json!(1))
    );
    assert!(rig.count("socmint", Count::Expired) + rig.count("socmint", Count::Disconnections) > 0);
}

#[test]
fn sigterm_with_no_peer_exits_without_waiting_for_any() {
    let folder = Folder::new();
    // A node that waited for its drain would outlast the test's patience.
    let config = [
        format!("drain_timeout_ms = 3600000\n{REMOTE}"),
        route("push", "bind = 'ipc://workers'"),
        route("dealer", "connect = 'ipc://nobody'\ndatasets = ['*']"),
        route("xsub", "connect = 'ipc://nobody'"),
        route("pull", "bind = 'ipc://pull'"),
        route(
            "star-router",
            "connect = 'ipc://commands'\npublications = 'ipc://news'\npublish_derived = true",
        ),
    ];
    let mut node = folder.serve(&config.concat());
    let documents = ndjson([
        post(1, "u", "http://a.test"),
        with(post(2, "u", "http://b.test"), json!({ "dtype": "email-message", "data": {} })),
    ]);
    assert_eq!(node.http.ask("POST /api/v1/ingest", documents).status, 200);
    node.process.signal(Signal::TERM);
    eventually(|| node.process.child().try_wait().unwrap().is_some());
    assert_eq!(node.process.wait().status, 0);
    // With no node, a command runs the domain itself.
    assert!(folder.run("state socmint u").out.contains("documents"));
}
