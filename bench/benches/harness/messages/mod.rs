//! Keyed 64-byte messages across cores. Each core has a producer, and a shard that owns some keys.
//! A producer sends one message at a time to its key's shard, which adds it to that key's state.

mod peers;

use crate::median;
use starplane_runtime::mailbox::Receiver;
use starplane_runtime::supervision::{Actor, Fault, Kind, Life, Policy, Spec, Tree};
use starplane_runtime::{Batcher, CoreMap, OverloadPolicy, Router, Runtime, Slot, Stopped};
use std::sync::mpsc;
use std::time::{Duration, Instant};

const MESSAGES_PER_CORE: u64 = 4_000_000;
const KEYS: u64 = 4096;

#[derive(Clone, Copy)]
struct Message {
    key: u64,
    payload: [u64; 7],
}

impl Message {
    #[inline]
    fn shard(&self, shards: usize) -> usize {
        Slot::of_key(&self.key.to_le_bytes()).shard(shards)
    }
}

/// What one producer sends.
fn messages() -> impl Iterator<Item = Message> {
    (0..MESSAGES_PER_CORE).map(|n| Message {
        key: (n.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 40) % KEYS,
        payload: [n; 7],
    })
}

/// A shard's state. It reports its sum once it has had all its messages.
struct Tally {
    sums: Vec<u64>,
    left: u64,
    done: mpsc::Sender<u64>,
}

impl Tally {
    #[inline]
    fn add(&mut self, message: &Message) {
        self.sums[message.key as usize] += message.payload.iter().sum::<u64>();
        self.left -= 1;
        if self.left == 0 {
            self.done.send(self.sums.iter().sum()).expect("the harness waits");
        }
    }
}

/// One run: a CPU and a tally for each shard.
struct Race {
    cpus: Vec<usize>,
    tallies: Vec<Tally>,
    done: mpsc::Receiver<u64>,
}

impl Race {
    fn new() -> Self {
        let (cpus, (report, done)) = (CoreMap::for_host().store, mpsc::channel());
        let mut expected = vec![0; cpus.len()];
        messages().for_each(|message| expected[message.shard(cpus.len())] += cpus.len() as u64);
        let tally = |left| Tally { sums: vec![0; KEYS as usize], left, done: report.clone() };
        Self { tallies: expected.into_iter().map(tally).collect(), cpus, done }
    }

    /// Messages a second, from when `start` sets the producers off until every shard has had all.
    fn time(&self, start: impl FnOnce()) -> f64 {
        let (started, cores) = (Instant::now(), self.cpus.len() as u64);
        start();
        let sum: u64 = self.done.iter().take(self.cpus.len()).sum();
        assert_eq!(
            sum,
            cores * 7 * MESSAGES_PER_CORE * (MESSAGES_PER_CORE - 1) / 2,
            "a message went astray"
        );
        (cores * MESSAGES_PER_CORE) as f64 / started.elapsed().as_secs_f64()
    }
}

struct Routee(Tally, Receiver<Vec<Message>>);

impl Actor for Routee {
    async fn live(&mut self, life: &Life) -> Result<(), Fault> {
        life.ready();
        while let Some(batch) = self.1.recv().await {
            batch.iter().for_each(|message| self.0.add(message));
        }
        Ok(())
    }
}

/// A supervised pool with bounded mailboxes.
fn starplane(mut race: Race) -> f64 {
    let runtime = Runtime::start(&CoreMap::for_host()).expect("the executors start");
    let (data, policy) = (
        runtime.dispatcher("data", &race.cpus, 1000),
        OverloadPolicy::Block(Duration::from_secs(60)),
    );
    let (router, inboxes) = Router::new("/pool", race.cpus.len(), 16, policy, runtime.timers());
    let mut tree = Tree::new(runtime.timers(), |_| ());
    let routees =
        race.tallies.drain(..).zip(inboxes).enumerate().map(|(number, (tally, inbox))| {
            tree.worker(
                Spec::new(format!("/pool/{number}"), Kind::Worker),
                &data,
                number,
                Routee(tally, inbox),
            )
        });
    let (routees, control) = (routees.collect(), runtime.control_dispatcher("control"));
    tree.supervisor(Spec::new("/pool", Kind::RouterPool), Policy::default(), &control, routees);
    futures_lite::future::block_on(tree.start().started());
    race.time(|| {
        for core in 0..race.cpus.len() {
            let mut batcher = Batcher::new(router.clone());
            data.spawn(core, "producer", async move {
                for message in messages() {
                    batcher.tell(&message.key.to_le_bytes(), message).await.map_err(|_| Stopped)?;
                }
                batcher.flush().await.map_err(|_| Stopped)
            });
        }
    })
}

type Way = fn(Race) -> f64;

pub fn run(rounds: usize) -> anyhow::Result<()> {
    // Each peer is tried in every way that suits it, and its best counts.
    let entrants: [(&str, &[Way]); _] = [
        ("starplane", &[starplane]),
        ("actix", &[peers::actix::<64>, peers::actix::<1024>]),
        (
            "ractor",
            &[peers::ractor::<true, 64>, peers::ractor::<true, 1024>, peers::ractor::<false, 1024>],
        ),
        (
            "kameo",
            &[peers::kameo::<true, true>, peers::kameo::<true, false>, peers::kameo::<false, true>],
        ),
        ("tokio channels, batched by hand in 256s", &[peers::tokio::<true>, peers::tokio::<false>]),
    ];
    let mut rates: Vec<_> = entrants.iter().map(|(_, ways)| vec![Vec::new(); ways.len()]).collect();
    for _ in 0..rounds {
        for ((_, ways), rates) in entrants.iter().zip(&mut rates) {
            ways.iter().zip(rates).for_each(|(way, rates)| rates.push(way(Race::new())));
        }
    }
    let best: Vec<_> =
        rates.into_iter().map(|ways| ways.into_iter().map(median).fold(0.0, f64::max)).collect();
    println!("| Runtime | Messages a second | starplane's ratio |\n|---|---|---|");
    for ((name, _), rate) in entrants.iter().zip(&best) {
        println!("| {name} | {:.1}M | {:.1}× |", rate / 1e6, best[0] / rate);
    }
    Ok(())
}
