//! Routes that send the log on, from a durable cursor, and the route that takes a stream in.

use crate::support::Folder;
use crate::support::probes::{Lever, catalog};
use crate::support::rig::{Rig, eventually, post, with};
use crate::support::wire::{connected, hear, route, socket};
use futures_lite::future::block_on;
use rustix::process::Signal;
use serde_json::json;
use starplane::transport::Count;

#[test]
fn a_dealer_copies_the_log_to_a_node_that_comes_and_goes() {
    let (far, builder) = (Folder::new(), starplane::builder());
    let (far_config, address) =
        (route("router", "bind = 'ipc://in'\ncodec = 'rkyv'"), far.ipc("in"));
    let settings = format!(
        "connect = '{address}'\ndatasets = ['chat', 'casework']\nscopes = ['documents:read', 'documents:restricted']"
    );
    let config =
        format!("datasets.casework.routes.'*'.to = 'humint'\n{}", route("dealer", &settings));
    let in_dataset = |id, dataset| with(post(id, "u", ""), json!({ "dataset": dataset }));
    let near = Rig::start(&builder, &config);
    near.send([post(1, "u", "http://a.test"), in_dataset(2, "casework"), in_dataset(3, "private")]);

    let far = far.start(&builder, &far_config);
    eventually(|| far.stored("message").len() == 2);
    let restricted: Vec<_> = far.stored("message").iter().map(|it| it.0.label.restricted).collect();
    assert_eq!((restricted, far.mentioned()), (vec![false, true], near.mentioned()));
    eventually(|| near.route("dealer").cursor.get() == near.gateway().store().committed().get());

    let (far, near) = (far.stop(), near.stop().start(&builder, &config));
    near.send([with(post(1, "u", "changed"), json!({ "version": 2 })), post(4, "u", "")]);
    let far = far.start(&builder, &far_config);
    eventually(|| far.stored("message").len() == 3);
    let outcomes = block_on(far.gateway().status()).unwrap().outcomes;
    assert_eq!((outcomes.accepted, outcomes.updated, outcomes.refused()), (1, 1, 0));
    assert!(far.mentioned().is_empty() && far.quarantined().is_empty());
}

#[test]
fn push_goes_on_from_its_cursor_and_keeps_restricted_documents_back() {
    let config = route("push", "bind = 'ipc://work'\ndtypes = ['message']");
    let rig = Rig::plain(&config);
    let secret = with(post(2, "u", ""), json!({ "handling": { "sensitive": true } }));
    rig.send([post(1, "u", "http://a.test"), secret, post(3, "u", "")]);
    let worker = rig.connect(zmq::PULL, "push");
    assert_eq!([hear(&worker), hear(&worker)], [post(1, "u", "http://a.test"), post(3, "u", "")]);
    assert_eq!(rig.count("push", Count::Withheld), 1);
    let rig = rig.stop().start(&starplane::builder(), &config);
    rig.send([post(4, "u", "")]);
    assert_eq!(hear(&worker)["_id"], "4");
}

#[test]
fn pull_keeps_each_senders_order_and_stores_all_that_came_before_sigterm() {
    let folder = Folder::new();
    let node = folder.serve(&route("pull", "bind = 'ipc://pull'"));
    let push = connected(zmq::PUSH, &folder.ipc("pull"));
    for version in 1..=5000 {
        push.send(&with(post(version % 10, "u", ""), json!({ "version": version })).to_string(), 0)
            .unwrap();
    }
    eventually(|| node.count("pull", Count::Received) == 5000);
    assert_eq!(node.end(Signal::TERM).status, 0);
    // A version that came out of turn would have been a duplicate.
    assert!(folder.run("state socmint u").out.contains(r#""documents":5000"#));
}

#[test]
fn a_sink_starts_at_the_beginning_and_keeps_its_place_through_runs_without_it() {
    let (config, builder) = (route("push", "bind = 'ipc://work'"), starplane::builder());
    let mut folder = Folder::new();
    for id in ["1", "2"] {
        let without = folder.start(&builder, "");
        without.send([post(id, "u", "")]);
        let rig = without.stop().start(&builder, &config);
        assert_eq!(hear(&rig.connect(zmq::PULL, "push"))["_id"], id);
        folder = rig.stop();
    }
}

#[test]
fn a_dealer_keeps_what_the_other_node_forbids_until_it_is_allowed() {
    let (far, builder) = (Folder::new(), starplane::builder());
    let taking = |dataset| {
        route("router", &format!("bind = 'ipc://in'\ncodec = 'rkyv'\ndatasets = ['{dataset}']"))
    };
    let settings =
        format!("connect = '{}'\ndatasets = ['*']\nmessage_bytes_max = 4096", far.ipc("in"));
    let (near, far) =
        (Rig::plain(&route("dealer", &settings)), far.start(&builder, &taking("other")));
    near.send((0..100).map(|id| post(id, "u", "")));
    let reasons = || block_on(near.gateway().status()).unwrap().health_reasons.concat();
    eventually(|| reasons().contains("forbids a record's $.dataset"));
    let far = far.stop().start(&builder, &taking("chat"));
    eventually(|| far.stored("message").len() == 100);
}

#[test]
fn a_sender_that_closes_behind_a_backlog_loses_none_of_its_last_messages() {
    for (own, attach) in
        [("bind", zmq::Socket::connect as fn(&_, &_) -> _), ("connect", zmq::Socket::bind)]
    {
        let (folder, count) = (Folder::new(), 20_000);
        let config = format!(
            "actors.'socmint/default' = {{ workflows = ['count'], mailbox.records_max = 100 }}\n{}",
            route("pull", &format!("{own} = 'ipc://pull'"))
        );
        let (rig, push) = (folder.start(&catalog(&Lever::default()), &config), socket(zmq::PUSH));
        push.set_linger(-1).unwrap();
        attach(&push, &rig.folder.ipc("pull")).unwrap();
        let posts: Vec<_> = (0..count).map(|id| post(id, "u", "").to_string()).collect();
        posts.iter().for_each(|post| push.send(post, 0).unwrap());
        drop(push);
        eventually(|| rig.count("pull", Count::Disconnections) == 1);
        eventually(|| rig.state("socmint", "u") == count);
    }
}
