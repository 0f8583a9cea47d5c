//! The validation requirements of the domain gservers, each under its own name. Those about
//! ZeroMQ are under `transports`.

use crate::support::probes::{Lever, RELAY, catalog};
use crate::support::rig::{Rig, eventually, observation, post, with};
use futures_lite::future::block_on;
use serde_json::json;
use starplane_runtime::supervision::{HandleError, Health, Reason, State};

const DOMAINS: [&str; 6] = ["humint", "socmint", "sigint", "cyber", "bbp", "threat-intel"];

const SUBDOMAINS: &str = r#"
[actors]
"humint/ingest" = { workflows = ["activity"] }
"humint/decode" = { workflows = ["activity"], depends_on = ["humint/ingest"], shards = 3 }

[datasets.air.routes]
observation = { to = "humint/decode" }
"#;

#[test]
fn all_six_domain_gservers_start_in_one_actor_system() {
    let rig = Rig::plain("");
    let node = block_on(rig.gateway().status()).unwrap();
    assert!(node.ready && node.domains.iter().map(|domain| &domain.name).eq(DOMAINS));
    for domain in node.domains {
        let supervisor = domain.supervisor;
        assert_eq!(
            (supervisor.state, supervisor.health, domain.pid),
            (State::Ready, Health::Healthy, node.pid)
        );
    }
    assert_eq!(rig.gateway().registry().find("/user/domains").unwrap().children().len(), 6);
}

#[test]
fn actor_paths_remain_stable_and_domain_scoped() {
    let paths = |rig: &Rig| {
        rig.gateway()
            .registry()
            .components()
            .iter()
            .map(|it| it.path().to_owned())
            .collect::<Vec<_>>()
    };
    let rig = Rig::plain("");
    let before = paths(&rig);
    for name in DOMAINS {
        let (handle, path) =
            (block_on(rig.domain(name).restart()).unwrap(), format!("/user/domains/{name}"));
        assert_eq!(block_on(handle.health()).unwrap().path, path);
        assert_eq!(block_on(handle.workers()).unwrap()[0].path, format!("{path}/default/0"));
    }
    assert_eq!(paths(&rig), before);
    assert_eq!(paths(&rig.stop().start(&starplane::builder(), "")), before);
}

#[test]
fn each_domain_has_separate_control_and_default_dispatchers() {
    let rig = Rig::plain("");
    let plan = rig.gateway().plan();
    for (name, planned) in DOMAINS.into_iter().zip(&plan.domains) {
        let [control, data, ..] = &block_on(rig.domain(name).dispatchers()).unwrap()[..] else {
            panic!()
        };
        assert_eq!(
            (&control.name, &control.cpus),
            (&format!("{name}/control"), &vec![plan.cores.control])
        );
        assert_eq!((&data.name, &data.cpus), (&format!("{name}/default"), &planned.cores));
        assert_eq!(block_on(rig.domain(name).health()).unwrap().dispatcher, control.name);
        assert!(
            block_on(rig.domain(name).workers())
                .unwrap()
                .iter()
                .filter(|it| it.path.contains("/default/"))
                .all(|it| it.dispatcher == data.name)
        );
    }
}

#[test]
fn domains_can_create_subdomain_dispatchers_inside_the_same_process() {
    let rig = Rig::plain(SUBDOMAINS);
    let dispatchers = block_on(rig.domain("humint").dispatchers()).unwrap();
    let names = ["control", "default", "cases", "decode", "ingest", "review", "sources"];
    assert!(
        dispatchers.iter().map(|it| it.name.clone()).eq(names.map(|it| format!("humint/{it}")))
    );
    rig.send([with(observation("o", "roof"), json!({ "dataset": "air" }))]);
    assert_eq!(rig.state("humint/decode", "roof")["documents"], 1);
    assert_eq!((dispatchers[3].tasks, rig.state("humint/default", "roof")), (3, json!(null)));
}

#[test]
fn one_domain_can_restart_without_stopping_unrelated_domains() {
    let rig = Rig::plain("");
    let (socmint, events) = (rig.domain("socmint"), rig.gateway().events().subscribe(100));
    block_on(rig.domain("sigint").stop()).unwrap();
    assert_eq!(rig.send([post(1, "u", ""), observation(2, "s")]).counts.accepted, 2);
    assert_eq!(block_on(socmint.state("u")).unwrap().states[0].state["documents"], 1);
    assert_eq!(block_on(rig.domain("sigint").restart()).unwrap().generation(), 2);
    assert_eq!(rig.state("sigint", "s")["documents"], 1);
    let events: Vec<_> = std::iter::from_fn(|| events.try_recv()).collect();
    assert!(!events.is_empty() && events.iter().all(|it| it.domain.as_deref() == Some("sigint")));
}

#[test]
fn one_subdomain_can_restart_without_stopping_sibling_subdomains() {
    let rig = Rig::plain(SUBDOMAINS);
    let sibling = rig.domain("humint/ingest");
    block_on(rig.domain("humint/decode").stop()).unwrap();
    assert_eq!(block_on(rig.domain("humint").health()).unwrap().health, Health::Degraded);
    block_on(rig.domain("humint/decode").restart()).unwrap();
    assert_eq!(rig.generations("/user/domains/humint/decode"), [2; 4]);
    assert!(
        block_on(sibling.is_ready()).unwrap() && block_on(rig.domain("humint").is_ready()).unwrap()
    );
    assert_eq!([sibling.generation(), rig.domain("humint").generation()], [1, 1]);
}

#[test]
fn shared_services_remain_reachable_through_declared_handles() {
    let config =
        format!("{RELAY}\"cyber/default\" = {{ services = [\"validation\", \"persistence\"] }}");
    let rig = Rig::start(&catalog(&Lever::default()), &config);
    block_on(rig.domain("socmint").restart()).unwrap();
    rig.send([post(1, "u", "HTTP://Example.test")]);
    assert_eq!(
        rig.settle().state("threat-intel", "watch")[0]["payload"]["url"],
        "http://example.test/"
    );

    let registry = rig.gateway().registry();
    let resolve = |caller: &str, service: &str| {
        let caller = registry.find(&format!("/user/domains/{caller}/default/0")).unwrap();
        caller.handle().unwrap().resolve(service).map(|handle| handle.generation())
    };
    let service = registry.capable_of("normalize").next().unwrap().path();
    assert_eq!(resolve("socmint", service), Ok(1));
    assert_eq!(resolve("cyber", registry.accepting("batch").next().unwrap().path()), Ok(1));
    assert!(matches!(resolve("cyber", service), Err(HandleError::Forbidden { .. })));
    assert!(matches!(
        resolve("cyber", "/user/domains/socmint"),
        Err(HandleError::Forbidden { .. })
    ));
}

/// A node whose SIGINT is full, and has half a minute of work for as long as the lever is pulled.
fn saturated(mailbox: &str) -> (Rig, Lever) {
    let config = format!(
        "[actors.'sigint/default']\nworkflows = ['count']\nshards = 2\nmailbox = {{ records_max = 1000, {mailbox} }}"
    );
    let lever = Lever::pulled();
    let rig = Rig::start(&catalog(&lever), &config);
    assert_eq!(
        rig.send((0..60_000).map(|n| observation(n, &format!("s{}", n % 64)))).counts.accepted,
        60_000
    );
    (rig, lever)
}

#[test]
fn a_saturated_domain_data_dispatcher_does_not_starve_its_control_dispatcher() {
    let (rig, _) = saturated("");
    let mut sigint = rig.domain("sigint");
    for _ in 0..5 {
        assert!((0..100).all(|_| block_on(sigint.is_ready()).unwrap()));
        sigint = block_on(sigint.restart()).unwrap();
    }
    assert_eq!(rig.mailbox("sigint").depth, 60_000, "all of that was answered before the backlog");
}

#[test]
fn a_saturated_domain_does_not_starve_unrelated_domains() {
    let (rig, _) = saturated("");
    for number in 1..=20 {
        let counts = rig
            .send([observation("late", "s"), post(format!("p{number}"), "u", "http://a")])
            .counts;
        assert_eq!((counts.accepted, counts.overloaded), (1, 1));
        assert_eq!(rig.state("socmint", "u")["documents"], number);
    }
    assert_eq!((rig.mailbox("sigint").depth, rig.mailbox("socmint").rejected), (60_000, 0));
}

#[test]
fn bounded_mailboxes_produce_structured_overload_results() {
    for (settings, policy) in
        [("", "reject"), ("overload = 'block', block_timeout_ms = 5", "block")]
    {
        let (rig, lever) = saturated(settings);
        let events = rig.gateway().domain_events("sigint", 10).unwrap();
        let answer = rig.send([json!("junk"), observation("late", "s"), post("p", "u", "")]);
        let refused: Vec<_> =
            answer.refused.iter().map(|it| (it.line, it.refusal.category.name())).collect();
        assert_eq!(
            (&refused[..], answer.counts.read()),
            (&[(1, "wrong_type"), (2, "overloaded")][..], 3)
        );
        let overload = json!(answer.overload.unwrap());
        let expected = json!({
            "component": "/user/domains/sigint/default", "boundary": "mailbox", "unit": "records",
            "depth": 60_000, "capacity": 1000, "policy": policy, "retry_after_ms": 1000,
        });
        assert_eq!(with(overload.clone(), expected), overload);
        assert_eq!(
            (events.try_recv().unwrap().payload.clone(), rig.mailbox("sigint").rejected),
            (overload, 1)
        );
        lever.set(false);
        assert_eq!(rig.settle().send([observation("late", "s")]).counts.accepted, 1);
    }
}

#[test]
fn routee_failure_is_detected_and_repaired_by_the_pool_manager() {
    let config = "actors.'socmint/default' = { workflows = ['fragile'], shards = 4 }";
    let rig = Rig::start(&catalog(&Lever::default()), config);
    rig.send(["a", "once", "b"].map(|content| post(content, "u", content)));
    assert_eq!(rig.state("socmint", "u"), json!(["a", "once", "b"]));
    let mut workers = block_on(rig.domain("socmint").workers()).unwrap();
    workers.retain(|worker| worker.generation > 1);
    let [replaced] = &workers[..] else { panic!("{workers:?}") };
    let last = replaced.last_termination.clone().unwrap();
    assert_eq!(
        (last.reason, last.error.unwrap()),
        (Reason::HandlerFailure, "the workflow `fragile` crashed".into())
    );
    assert_eq!(
        (replaced.ready, rig.domain("socmint/default").generation(), rig.quarantined().len()),
        (true, 1, 0)
    );
}

#[test]
fn keyed_work_preserves_affinity() {
    let config = "cores.fold = true\ndomains.socmint.cores = [10, 11, 12]\nactors.'socmint/default'.workflows = ['in-order']";
    let (rig, mut threads) = (Rig::start(&catalog(&Lever::default()), config), Vec::new());
    for round in 0..20 {
        rig.send(
            (0..50).map(|user| {
                post(format!("{user}:{round}"), &format!("u{user}"), &round.to_string())
            }),
        );
        block_on(rig.domain("socmint").restart()).unwrap();
    }
    for user in 0..50 {
        let state = rig.state("socmint", &format!("u{user}"));
        assert_eq!((&state["next"], &state["misplaced"]), (&json!(20), &json!(0)));
        threads.push(state["threads"].to_string());
    }
    threads.sort();
    threads.dedup();
    assert_eq!(threads, [r#"["data-10"]"#, r#"["data-11"]"#, r#"["data-12"]"#]);
}

#[test]
fn cross_domain_messages_carry_trace_dataset_and_generation_metadata() {
    let rig = Rig::start(&catalog(&Lever::default()), RELAY);
    rig.send([post(1, "u", "http://a")]);
    block_on(rig.settle().domain("socmint").restart()).unwrap();
    rig.send([with(post(2, "u", "http://b"), json!({ "dataset": "other" }))]);
    let messages = rig.settle().state("threat-intel", "watch");
    for (position, dataset) in ["chat", "other"].into_iter().enumerate() {
        let message = &messages[position];
        assert_eq!(
            (&message["dataset"], &message["generation"]),
            (&json!(dataset), &json!(position + 1))
        );
        assert_eq!(
            (&message["from"], &message["trace"]),
            (&json!("socmint/default"), &message["payload"]["trace"])
        );
    }
    assert_ne!(messages[0]["trace"], messages[1]["trace"]);
}

#[test]
fn a_domains_event_bus_is_marked_as_loss_tolerant() {
    let rig = Rig::plain("");
    let routes = block_on(rig.domain("cyber").transport_status()).unwrap();
    assert!(
        routes
            .iter()
            .map(|it| (&*it.kind, it.loss_tolerant))
            .eq([("log", false), ("event-bus", true)])
    );
    // The bus counts what it loses, and ends with its domain.
    let events = rig.gateway().domain_events("cyber", 1).unwrap();
    let cyber = block_on(rig.domain("cyber").restart()).unwrap();
    assert!(block_on(cyber.status()).unwrap().events.failed_deliveries > 0);
    assert_eq!(
        (&*block_on(events.recv()).unwrap().event_type, block_on(events.recv())),
        ("component.stopping", None)
    );
    let lossy = starplane::link(
        &starplane::builder(),
        "actors.'cyber/default'.mailbox.overload = 'drop-new'",
    );
    assert_eq!(lossy.err().unwrap().problem, "would lose documents");
}

#[test]
fn a_domain_that_spends_its_budget_fails_alone_and_loses_nothing() {
    let config = "domains.socmint.supervision.restarts_max = 0\n\
                  actors.'socmint/default' = { workflows = ['fragile'], supervision.restarts_max = 0 }";
    let rig = Rig::start(&catalog(&Lever::pulled()), config);
    rig.send([post(1, "u", "poison"), post(2, "u", "a")]);
    let failure = block_on(rig.gateway().settle(u64::MAX)).unwrap_err();
    assert!(failure.to_string().contains("is failed: the workflow `fragile` crashed"), "{failure}");
    eventually(|| block_on(rig.domain("socmint").health()).unwrap().health == Health::Failed);
    assert!(
        !rig.gateway().registry().root().is_ready()
            && block_on(rig.domain("cyber").is_ready()).unwrap()
    );
    block_on(rig.domain("socmint").start()).unwrap();
    assert_eq!((rig.state("socmint", "u"), rig.quarantined().len()), (json!(["a"]), 1));
}
