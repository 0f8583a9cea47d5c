//! What no peer can do to a node, however it misbehaves within libzmq's own limits.

use crate::support::rig::{Rig, eventually, post};
use crate::support::wire::{connected, hear, packet, route, socket};
use crate::support::{Folder, json_lines};
use serde_json::json;
use starplane::transport::Count;
use starplane_codec::{Head, Packet};

const LIMIT: usize = 64 << 10;

/// Messages that are truncated, misaligned, of another version, oversized and of a thousand parts.
fn bad_messages() -> Vec<(Vec<Vec<u8>>, Count)> {
    let head = Head { verb: "ingest", ..Head::default() };
    let good = packet(head, [post("bad", "u", "")]);
    let restate = |mut frame: Vec<u8>| {
        let length = (frame.len() as u32).to_le_bytes();
        frame[8..12].copy_from_slice(&length);
        frame
    };
    let (table, mut newer) = (good.len() - 57, good.clone());
    newer[6] = 2;
    let malformed = [
        Vec::new(),
        good[..good.len() / 2].to_vec(),
        restate(good[..good.len() - 1].to_vec()),
        [&[0], &good[..]].concat(),
        restate([&good[..table], &[0], &good[table..]].concat()),
        newer,
    ];
    let oversized = (vec![packet(head, [post("bad", "u", &"x".repeat(LIMIT))])], Count::Oversized);
    let malformed = malformed.map(|frame| vec![frame]).into_iter().chain([vec![good; 1000]]);
    malformed.map(|frames| (frames, Count::Malformed)).chain([oversized]).collect()
}

#[test]
fn truncated_misaligned_oversized_and_thousand_part_messages_are_refused_and_counted() {
    let settings = |name| {
        route(name, &format!("bind = 'ipc://{name}'\ncodec = 'rkyv'\nmessage_bytes_max = {LIMIT}"))
    };
    let folder = Folder::new();
    let mut node = folder.serve(&["pull", "router"].map(settings).concat());
    let (push, dealer) =
        (connected(zmq::PUSH, &folder.ipc("pull")), connected(zmq::DEALER, &folder.ipc("router")));
    let code =
        || Packet::check(dealer.recv_bytes(0).unwrap().into()).unwrap().head().verb.to_owned();
    let (messages, before, rounds) = (bad_messages(), node.peak_mib(), 400);
    // That is over 250 MiB.
    for (frames, _) in messages.iter().cycle().take(rounds * messages.len()) {
        push.send_multipart(frames, 0).unwrap();
        dealer.send_multipart(frames, 0).unwrap();
        assert_eq!(code(), "protocol-error");
    }
    let good = packet(Head { verb: "ingest", ..Head::default() }, [post("good", "u", "")]);
    push.send(&good, 0).unwrap();
    eventually(|| node.http.get("/api/v1/documents/good").status == 200);
    for count in [Count::Malformed, Count::Oversized] {
        let expected = (rounds * messages.iter().filter(|it| it.1 == count).count()) as u64;
        assert_eq!([node.count("pull", count), node.count("router", count)], [expected; 2]);
    }
    // libzmq drops the connection, without reading it in, and the peer makes another.
    dealer.send(vec![0; 200 << 20], 0).unwrap();
    eventually(|| node.count("router", Count::Connections) == 2);
    dealer.send(&good, 0).unwrap();
    assert_eq!(code(), "ok");
    assert!(node.peak_mib() < before + 100, "from {before} MiB to {}", node.peak_mib());
    assert_eq!(json_lines(&folder.run("export").out).len(), 1);
    assert!(folder.run("quarantine list").out.contains("frames, which is too many"));
}

#[test]
fn no_damage_to_a_packet_ends_a_reactor() {
    let rig = Rig::plain(&route("router", "bind = 'ipc://router'\ncodec = 'rkyv'"));
    let (dealer, mut random) = (rig.connect(zmq::DEALER, "router"), fastrand::Rng::with_seed(4));
    for verb in ["ingest", "get", "peek", "health"].iter().cycle().take(2000) {
        let mut frame =
            packet(Head { verb, to: "socmint", ..Head::default() }, [post(1, "u", ""), json!(2)]);
        let length = frame.len();
        (0..random.usize(1..4))
            .for_each(|_| frame[random.usize(length - 160..length)] = random.u8(..));
        dealer.send(frame, 0).unwrap();
        Packet::check(dealer.recv_bytes(0).unwrap().into()).unwrap();
    }
    assert!((500..2000).contains(&rig.count("router", Count::Malformed)));
    assert_eq!(rig.route("router").component.get().unwrap().generation(), 1);
    assert_eq!(rig.count("router", Count::Connections), 1);
}

#[test]
fn a_subscriber_that_stops_reading_harms_nobody() {
    let folder = Folder::new();
    let events = route("xpub", "bind = 'ipc://events'\nhigh_water_mark = 500");
    let mut node = folder.serve(&format!("search.enabled = false\n{events}"));
    let [stalled, reading] = [1, 0].map(|queue| {
        let subscriber = socket(zmq::SUB);
        subscriber.set_rcvhwm(queue).unwrap();
        subscriber.set_subscribe(b"documents.new.message").unwrap();
        subscriber.connect(&folder.ipc("events")).unwrap();
        subscriber
    });
    let send = |posts: &[_]| {
        assert_eq!(
            node.http.ask("POST /api/v1/ingest", json!(posts)).json()["accepted"],
            posts.len()
        )
    };
    let mut greetings = 0;
    eventually(|| {
        greetings += 1;
        send(&[post(-greetings, "u", "")]);
        [&stalled, &reading].iter().all(|it| it.poll(zmq::POLLIN, 10).unwrap() > 0)
    });
    while hear(&reading)["_id"] != json!((-greetings).to_string()) {}
    // The reader takes each hundred before the next is sent, and the other leaves 200 MiB unread.
    for hundred in 0..100 {
        let numbers = 100 * hundred..100 * (hundred + 1);
        send(&numbers.clone().map(|it| post(it, "u", &" ".repeat(20_000))).collect::<Vec<_>>());
        numbers.for_each(|it| assert_eq!(hear(&reading)["_id"], it.to_string()));
    }
    assert!(node.peak_mib() < 190, "{} MiB", node.peak_mib());
    assert_eq!(node.end(rustix::process::Signal::TERM).status, 0);
}

#[test]
fn a_client_that_reads_no_replies_holds_up_no_other() {
    let rig = Rig::plain(&route("router", "bind = 'ipc://router'\nhigh_water_mark = 10"));
    let deaf = socket(zmq::DEALER);
    deaf.set_rcvhwm(1).unwrap();
    deaf.connect(&rig.folder.ipc("router")).unwrap();
    let ping = json!({ "op": "ping", "id": "x".repeat(10_000) }).to_string();
    (0..2000).for_each(|_| deaf.send(&ping, 0).unwrap());
    eventually(|| rig.count("router", Count::Dropped) > 0);
    let other = rig.connect(zmq::REQ, "router");
    other.send(&ping, 0).unwrap();
    assert_eq!(hear(&other)["code"], "ok");
}

#[test]
fn no_subscriber_can_end_or_mute_a_publisher_by_leaving_or_by_what_it_sends() {
    let folder = Folder::new();
    let (node, own) = (folder.keys("node"), folder.keys("own"));
    let config = format!(
        "peers.own = {{ public_key = '{}', scopes = ['admin'] }}\n{}",
        own.public.text(),
        route("xpub", "bind = 'ipc://events'\nsecret_key_file = 'node.key'")
    );
    let rig = folder.start(&starplane::builder(), &config);
    let [reader, pest] = [(); 2].map(|()| {
        let subscriber = socket(zmq::XSUB);
        subscriber.set_curve_serverkey(&node.public.0).unwrap();
        subscriber.set_curve_publickey(&own.public.0).unwrap();
        subscriber.set_curve_secretkey(&own.secret.0).unwrap();
        subscriber.connect(&rig.folder.ipc("events")).unwrap();
        subscriber
    });
    reader.send("\x01documents", 0).unwrap();
    eventually(|| rig.count("xpub", Count::Received) == 1);
    pest.send_multipart(["x", "\x01documents"], 0).unwrap();
    pest.send_multipart(["x", "\x01a"], 0).unwrap();
    ["\x00a", "\x01b"].into_iter().for_each(|frame| pest.send(frame, 0).unwrap());
    eventually(|| rig.count("xpub", Count::Received) >= 4);
    drop(pest);
    eventually(|| rig.count("xpub", Count::Received) >= 5);
    rig.send([post(1, "u", "")]);
    assert_eq!(hear(&reader)["_id"], "1");
    assert_eq!(rig.route("xpub").component.get().unwrap().generation(), 1);
}
