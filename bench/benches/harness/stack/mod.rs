//! RabbitMQ and CouchDB: each route of a node against a bare client loop on the same server.

mod bare;
mod bounty;

pub use bounty::run as run_bounty;

use crate::node::Node;
use crate::{Arguments, median};
use anyhow::Context;
use bare::Bare;
use serde_json::Value;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const POSTS: usize = 200_000;
/// CouchDB and pika are given fewer.
const COUCHDB_POSTS: usize = 30_000;
const PIKA_MESSAGES: usize = 3000;
const INGEST: &str = "documents.ingest";
const FACT: &str = "documents.new.social-media-post";
const ROUTES: [&str; 3] = ["rabbitmq", "rabbitmq-outbox", "couchdb"];

/// A module of `tests/clients`.
fn python(module: &str) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/python"));
    command.arg(module).env("PYTHONWARNINGS", "ignore::DeprecationWarning").stdout(Stdio::piped());
    command
}

impl Node {
    fn operate(&self, verb: &str, route: &str) -> anyhow::Result<()> {
        self.run(&[verb, &format!("transports/{route}")]).map(drop)
    }

    /// Starts some routes, and gives the rate at which they do `count` things.
    fn race(
        &self,
        routes: &[&str],
        count: usize,
        is_done: impl Fn(&Value) -> bool,
    ) -> anyhow::Result<f64> {
        let (mut connection, started) = (self.connect()?, Instant::now());
        routes.iter().try_for_each(|route| self.operate("start", route))?;
        while !is_done(&serde_json::from_slice(&connection.ask("GET /api/v1/status", "")?.1)?) {
            std::thread::sleep(Duration::from_millis(50));
        }
        Ok(count as f64 / started.elapsed().as_secs_f64())
    }
}

/// Whether the route at this position among [`ROUTES`] has sent all the log.
fn has_sent(status: &Value, route: usize) -> bool {
    status["transports"][route]["behind_bytes"] == 0
}

fn has_stored(status: &Value, count: usize) -> bool {
    let outcomes = status["outcomes"].as_object().into_iter().flatten();
    outcomes.filter_map(|it| it.1.as_u64()).sum::<u64>() >= count as u64
}

impl Arguments {
    /// The rates at which pika and the bare loop publish the same bytes as a node has.
    fn publishers(&self, bare: &Bare, broker: &str, bodies: &[String]) -> anyhow::Result<[f64; 2]> {
        let mut fastest = 0f64;
        for in_flight in [1000, 4000] {
            fastest = fastest.max(bare.publish(FACT, bodies, in_flight)?);
            bare.purge("facts")?;
        }
        let few = self.scratch.join("few.ndjson");
        std::fs::write(&few, bodies[..PIKA_MESSAGES].join("\n"))?;
        let pika = python("confirm_each").args([broker, FACT]).stdin(File::open(few)?).output()?;
        bare.purge("facts")?;
        Ok([str::from_utf8(&pika.stdout)?.trim().parse()?, fastest])
    }
}

/// Gives `work` the URLs of a new RabbitMQ and a new CouchDB.
fn with_servers(work: impl FnOnce(&str, &str) -> anyhow::Result<()>) -> anyhow::Result<()> {
    // They end when their input is closed.
    let (mut servers, mut urls) = (python("servers").stdin(Stdio::piped()).spawn()?, String::new());
    BufReader::new(servers.stdout.as_mut().context("it is piped")?).read_line(&mut urls)?;
    let (broker, couchdb) = urls.trim().split_once(' ').context("the servers did not start")?;
    work(broker, couchdb)?;
    Ok(servers.wait().map(drop)?)
}

struct Stack<'a> {
    arguments: &'a Arguments,
    broker: &'a str,
    couchdb: &'a str,
    posts: Vec<String>,
    databases: std::ops::RangeFrom<usize>,
}

impl Stack<'_> {
    fn database(&mut self) -> String {
        format!("{}bench{}", self.couchdb, self.databases.next().expect("there is no end"))
    }

    /// An authority whose routes are stopped.
    fn node(&mut self, more: &str) -> anyhow::Result<Node> {
        let config = format!(
            "couchdb.url = '{}'\n[rabbitmq]\nurl = '{}'\nrole = 'authority'\npublish_actor_manifests = false\n{more}",
            self.database(),
            self.broker
        );
        let node = Node::start_with(self.arguments, &config)?;
        ROUTES.iter().try_for_each(|route| node.operate("stop", route)).map(|()| node)
    }

    /// Documents a second: pika's, and then the node's and the bare loop's at each job.
    fn round(&mut self) -> anyhow::Result<[f64; 9]> {
        let (node, bare) = (self.node("")?, Bare::connect(self.broker)?);
        bare.publish(INGEST, &self.posts, 2000)?;
        let bare_consumed = bare.consume(INGEST, POSTS, drop)?;
        bare.publish(INGEST, &self.posts, 2000)?;
        let consumed = node.race(&ROUTES[..1], POSTS, |it| has_stored(it, POSTS))?;
        node.run(&["stop", "socmint"])?;
        let documents: Vec<_> = node.run(&["export"])?.lines().map(String::from).collect();

        let published = node.race(&ROUTES[1..2], documents.len(), |it| has_sent(it, 1))?;
        let facts = bare.drain("facts", documents.len())?;
        let [pika, bare_published] = self.arguments.publishers(&bare, self.broker, &facts)?;
        drop(node);

        let (node, few) = (self.node("")?, self.posts[..COUCHDB_POSTS].to_vec());
        node.ingest(&self.arguments.workload("couchdb", few.iter().cloned())?)?;
        let documents: Vec<_> = node.run(&["export"])?.lines().map(String::from).collect();
        let mirrored = node.race(&ROUTES[2..], documents.len(), |it| has_sent(it, 2))?;
        let [one, four] =
            [1, 4].map(|in_flight| bare.write(&self.database(), &documents, in_flight));
        drop(node);

        let [whole, shared] = ["", "partitions = 16"].map(|more| {
            let node = self.node(more)?;
            bare.publish(INGEST, &few, 2000)?;
            let is_done =
                |it: &Value| has_stored(it, few.len()) && has_sent(it, 1) && has_sent(it, 2);
            let rate = node.race(&ROUTES, few.len(), is_done)?;
            node.time(|_| Ok(())).and(bare.purge("facts")).map(|_| rate)
        });
        Ok([
            pika,
            consumed,
            bare_consumed,
            published,
            bare_published,
            mirrored,
            one?.max(four?),
            whole?,
            shared?,
        ])
    }

    /// Posts a second through one HTTP stream, with no mirror and then with two that lag.
    fn beside_sinks(&mut self, posts: &Path) -> anyhow::Result<[f64; 3]> {
        let mirror = |url| format!("couchdb.url = '{url}'");
        let [alone, stalled, slow] =
            [String::new(), mirror(stalled_database()?), mirror(self.database())].map(|config| {
                let (node, started) = (Node::start_with(self.arguments, &config)?, Instant::now());
                node.stream(posts).map(|()| 1e6 / started.elapsed().as_secs_f64())
            });
        Ok([alone?, stalled?, slow?])
    }
}

/// The URL of a server that says that it has a database, and never answers a write.
fn stalled_database() -> std::io::Result<String> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let (url, reply) = (
        format!("http://{}/db", listener.local_addr()?),
        "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 16\r\n\r\n{\"db_name\":\"db\"}",
    );
    let answer = move |stream: &mut std::net::TcpStream| {
        let mut head = [0; 4096];
        if stream.read(&mut head).is_ok() && head.starts_with(b"GET") {
            let _ = stream.write_all(reply.as_bytes());
        }
    };
    std::thread::spawn(move || {
        let mut held = Vec::new();
        for mut stream in listener.incoming().flatten() {
            answer(&mut stream);
            held.push(stream);
        }
    });
    Ok(url)
}

fn medians<const N: usize>(
    rounds: impl Iterator<Item = anyhow::Result<[f64; N]>>,
) -> anyhow::Result<[f64; N]> {
    let rounds = rounds.collect::<anyhow::Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|at| median(rounds.iter().map(|round| round[at] / 1e3).collect())))
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    with_servers(|broker, couchdb| compare(arguments, broker, couchdb))
}

fn compare(arguments: &Arguments, broker: &str, couchdb: &str) -> anyhow::Result<()> {
    let posts = starplane_bench::posts(arguments.seed).take(POSTS).collect();
    let mut stack = Stack { arguments, broker, couchdb, posts, databases: 0.. };

    let [pika, ref pairs @ .., whole, shared] =
        medians((0..arguments.rounds).map(|_| stack.round()))?;
    println!("| Job | starplane | Bare loop | Ratio |\n|---|---|---|---|");
    for (job, [own, bare]) in
        ["Consuming", "Publishing", "Writing to CouchDB"].iter().zip(pairs.as_chunks().0)
    {
        println!("| {job} | {own:.1}k/s | {bare:.1}k/s | {:.0}% |", 100.0 * own / bare);
    }
    println!(
        "\npika, confirming each: {pika:.2}k/s, and starplane is {:.1}× that",
        pairs[2] / pika
    );
    println!("All three at once: {whole:.1}k posts a second; through 16 partitions, {shared:.1}k");

    let posts = arguments.posts()?;
    let [alone, stalled, slow] =
        medians((0..arguments.rounds).map(|_| stack.beside_sinks(&posts)))?;
    println!(
        "One HTTP stream: {alone:.0}k/s; beside a stalled CouchDB, {stalled:.0}k/s; beside one on the same CPUs, {slow:.0}k/s"
    );
    arguments.fresh_store().map(drop)
}
