//! Threads, descriptors and memory. Each test here runs in a process of its own.

use crate::support::live::Http;
use crate::support::probes::{Lever, catalog};
use crate::support::rig::{Rig, eventually, has_own_process, observation, post};
use crate::support::wire::{client_of, route};
use crate::support::{BINARY, Folder};
use futures_lite::future::block_on;
use serde_json::json;
use starplane::Node;
use starplane::zeromq::Client;
use starplane_runtime::{CpuList, Host, Layout};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use walkdir::os::unix::FileTypeExt;

/// The same allocator as the binary's, so that memory behaves as it does there.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn field(status: &str, name: &str) -> String {
    status.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().into()
}

/// Each thread's name, and the CPUs that it may run on.
fn threads() -> Vec<(String, Vec<usize>)> {
    let statuses = std::fs::read_dir("/proc/self/task").unwrap();
    let statuses = statuses
        .filter_map(|task| std::fs::read_to_string(task.unwrap().path().join("status")).ok());
    statuses
        .map(|it| (field(&it, "Name:"), CpuList::parse(&field(&it, "Cpus_allowed_list:"))))
        .collect()
}

/// What each descriptor leads to.
fn descriptors() -> Vec<String> {
    let links = std::fs::read_dir("/proc/self/fd")
        .unwrap()
        .filter_map(|it| it.unwrap().path().read_link().ok());
    links.map(|link| link.display().to_string()).collect()
}

fn resident_mib() -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    field(&status, "VmRSS:").trim_end_matches(" kB").parse::<u64>().unwrap() / 1024
}

#[test]
fn complete_shutdown_leaves_no_actor_dispatcher_timer_proxy_socket_reactor_remoting_or_star_router_resource_running()
 {
    if !has_own_process() {
        return;
    }
    // glommio keeps an eventfd for each executor that has ever run. Nothing waits on it.
    let open =
        || descriptors().into_iter().filter(|it| !it.contains("eventfd")).collect::<Vec<_>>();
    let before = (threads(), open());
    let folder = Folder::new();
    let host = folder.host(&starplane::builder(), "bind = 'ipc://host'");
    let config = [
        format!(
            "domains.socmint.remote.connect = 'ipc://host'\ndomains.cyber.process.program = '{BINARY}'\n"
        ),
        route("pull", "bind = 'ipc://pull'"),
        route("push", "connect = 'ipc://nobody'"),
        route("router", "bind = 'ipc://router'\ncodec = 'rkyv'"),
        route("xsub", "bind = 'ipc://xsub'\nforward_to = 'xpub'"),
        route("xpub", "bind = 'tcp://127.0.0.1:0'\nplaintext = true"),
        route("star-router", "bind = 'ipc://commands'\npublications = 'ipc://news'"),
    ];
    let rig = folder.start(&starplane::builder(), &config.concat());
    let clients =
        ["router", "star-router"].map(|it| Client::connect(client_of(rig.route(it))).unwrap());
    let child = block_on(rig.domain("cyber").status()).unwrap().pid;
    assert!(![0, std::process::id()].contains(&child));
    let (address, gateway) = (rig.node.address().unwrap(), rig.gateway());
    let (registry, timers, events) =
        (gateway.registry().clone(), gateway.timers().clone(), gateway.events().subscribe(1));
    let http = Http::of(&rig.folder, address);
    let listening =
        (http.open("GET /api/v1/tail", &[], b""), std::net::TcpStream::connect(address));
    assert_eq!(http.ask("POST /api/v1/documents", post(1, "u", "http://a")).status, 200);
    block_on(rig.domain("sigint").restart()).unwrap();

    let folder = rig.stop();
    host.stop().unwrap();
    drop((listening, clients));
    assert!(!Path::new(&format!("/proc/{child}")).exists());
    assert!(registry.components().iter().all(|it| it.handle().unwrap().is_fenced()));
    assert_eq!((timers.running(), block_on(events.recv()).and(block_on(events.recv()))), (0, None));
    let mut files = walkdir::WalkDir::new(folder.path("")).into_iter().map(Result::unwrap);
    assert_eq!(files.find(|it| it.file_type().is_socket()).map(|it| it.into_path()), None);
    eventually(|| threads() == before.0);
    assert_eq!(open(), before.1);
}

/// Starts a node that is planned for `host`, puts it to work, and checks where each thread runs.
fn check_affinity(host: &Host, config: &str, adjust: impl FnOnce(&mut starplane::Plan)) {
    let (folder, before) = (Folder::new(), threads().len());
    let mut plan = folder.plan_on(host, &starplane::builder(), config).unwrap();
    adjust(&mut plan);
    let (cores, rig) = (plan.cores.clone(), Rig { node: Node::start(plan).unwrap(), folder });
    rig.send((0..2000).flat_map(|n| {
        [post(n, &format!("u{}", n % 100), &format!("http://h{n}")), observation(-1 - n, "s")]
    }));
    assert_eq!(
        (rig.stored("relation").len(), &rig.state("socmint", "u7")["documents"]),
        (2000, &json!(20))
    );
    let misplaced = || {
        let mut started = threads().split_off(before);
        started.retain(|(name, allowed)| {
            *allowed
                != match name.split_once('-').unwrap_or((name, "")) {
                    ("control", _) => cores.pins(&[cores.control]),
                    ("data", cpu) => cores.pins(&[cpu.parse().unwrap()]),
                    ("read" | "write" | "sync" | "checkpoint" | "state", _) => {
                        cores.pins(&cores.store)
                    }
                    ("http" | "zeromq", _) => cores.pins(&cores.bridges),
                    ("search" | "resolution" | "segment_updater" | "thrd" | "docstore", _) => {
                        cores.pins(&cores.services)
                    }
                    (tantivy, _) if tantivy.starts_with("merge_") => cores.pins(&cores.services),
                    (libzmq, _) if libzmq.starts_with("ZMQbg") => cores.pins(&cores.bridges),
                    _ => Vec::new(),
                }
        });
        started
    };
    assert_eq!(misplaced(), []);
    assert!(
        cores
            .executors()
            .iter()
            .all(|cpu| threads().iter().any(|it| it.0 == format!("data-{cpu}")))
    );
    rig.stop();
    eventually(|| threads().len() == before);
}

#[test]
fn each_threads_affinity_matches_the_plan() {
    if has_own_process() {
        let host = Host::detect();
        check_affinity(&host, "", |_| ());
        let pull = route("pull", "bind = 'ipc://pull'");
        check_affinity(&host, &format!("cores.control = {}\n{pull}", host.cpus[0].id), |_| ());
    }
}

#[test]
fn a_32_core_plan_runs_folded_onto_the_cpus_at_hand() {
    if has_own_process() {
        check_affinity(&Host::made_up(2, 16, 1), "", |plan| {
            assert_eq!(
                (plan.cores.layout(), plan.cores.executors().len() + plan.cores.bridges.len()),
                (Layout::Dedicated, 31)
            );
            plan.cores.folded_onto = Host::detect().ids();
        });
    }
}

#[test]
fn a_thousand_restarts_under_load_lose_nothing_keep_order_and_leak_nothing() {
    const USERS: u64 = 40;
    if !has_own_process() {
        return;
    }
    let rig = Rig::start(
        &catalog(&Lever::default()),
        "search.enabled = false\nactors.'socmint/default' = { workflows = ['in-order'], shards = 3 }",
    );
    let (is_done, sigint) = (AtomicBool::new(false), rig.domain("sigint"));
    let (others, mut socmint) =
        (rig.gateway().domain_events("sigint", 1).unwrap(), rig.domain("socmint"));
    let (rounds, usage) = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            let send = |round: &u64| {
                let posts = (0..USERS).map(|user| {
                    post(format!("{user}:{round}"), &format!("u{user}"), &round.to_string())
                });
                assert_eq!(
                    rig.send(posts.chain([observation(round, "s")])).counts.accepted,
                    USERS + 1
                );
                // Another domain handles each record without waiting for this one.
                assert_eq!(
                    block_on(sigint.state("s")).unwrap().states[0].state["documents"],
                    round + 1
                );
            };
            (0..).take_while(|_| !is_done.load(SeqCst)).inspect(send).count() as u64
        });
        let mut usage = Vec::new();
        for restart in 1..=1000 {
            let committed = rig.gateway().store().committed();
            eventually({
                let before = committed.get();
                move || committed.get() > before
            });
            socmint = block_on(socmint.restart()).unwrap();
            if restart % 100 == 0 {
                // The store opens a file for the length of each read.
                let held =
                    descriptors().iter().filter(|it| !it.contains("starplane-data/")).count();
                usage.push((held, threads().len(), resident_mib()));
            }
        }
        is_done.store(true, SeqCst);
        (load.join().unwrap(), usage)
    });
    for user in 0..USERS {
        let state = rig.state("socmint", &format!("u{user}"));
        assert_eq!((&state["next"], &state["misplaced"]), (&json!(rounds), &json!(0)));
    }
    let made = rig.settle().gateway().derivation().derived;
    assert_eq!(
        (made, rig.mailbox("socmint").depth, socmint.generation()),
        (rounds * USERS, 0, 1001)
    );
    assert_eq!(
        (others.try_recv(), rig.generations("/user/domains/sigint").iter().max()),
        (None, Some(&1))
    );
    // The index and the segment's checkpoint grow by about 100 bytes for each record.
    let (first, allowed) = (usage[1], 8 + ((rounds * (2 * USERS + 1) * 128) >> 20));
    let is_flat = |now: &(usize, usize, u64)| {
        (now.0, now.1) == (first.0, first.1) && now.2 <= first.2 + allowed
    };
    assert!(usage[1..].iter().all(is_flat), "{usage:?} over {rounds} rounds");
    println!("descriptors, threads and MiB: {usage:?} over {rounds} rounds");
}
