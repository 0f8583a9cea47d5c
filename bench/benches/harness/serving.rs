//! Each way into a running node, against `ingest` from a file. A node's time ends once it has
//! drained and exited, so that both have done the same work.

use crate::client::Connection;
use crate::{Arguments, median};
use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const IDLE: Duration = Duration::from_secs(10);

struct Node {
    process: Child,
    store: PathBuf,
    address: SocketAddr,
    key: String,
}

impl Node {
    fn start(arguments: &Arguments) -> anyhow::Result<Self> {
        let (store, mut command) = (arguments.fresh_store()?, Command::new(&arguments.starplane));
        command.args(["run", "--listen", "127.0.0.1:0", "--data"]).arg(&store);
        let (mut process, mut line) =
            (command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?, String::new());
        BufReader::new(process.stdout.as_mut().context("it is piped")?).read_line(&mut line)?;
        let address =
            line.trim().rsplit_once("http://").context("the node did not start")?.1.parse()?;
        Ok(Self { process, address, key: fs::read_to_string(store.join("admin.key"))?, store })
    }

    fn connect(&self) -> std::io::Result<Connection<TcpStream>> {
        Connection::open(self.address, &self.key)
    }

    /// The seconds that `work` takes, with the drain after it.
    fn time(mut self, work: impl FnOnce(&Self) -> anyhow::Result<()>) -> anyhow::Result<f64> {
        let started = Instant::now();
        work(&self)?;
        kill_process(Pid::from_child(&self.process), Signal::TERM)?;
        ensure!(self.process.wait()?.success(), "the node failed");
        Ok(started.elapsed().as_secs_f64())
    }

    /// Shares `requests` among some connections, each of which waits for one answer at a time.
    fn ask_all(&self, connections: usize, requests: &[(String, String)]) -> anyhow::Result<()> {
        let ask_share = |first| {
            let mut connection = self.connect()?;
            requests.iter().skip(first).step_by(connections).try_for_each(|(request, body)| {
                let (status, _) = connection.ask(request, body)?;
                ensure!(status < 300, "{request} was answered with {status}");
                Ok(())
            })
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                (0..connections).map(|first| scope.spawn(move || ask_share(first))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("nothing panics"))
        })
    }

    /// The share of a core and the MiB that it takes while nothing is asked of it.
    fn idle(&self) -> anyhow::Result<String> {
        let folder = format!("/proc/{}", self.process.id());
        let busy_ns = || {
            let threads = fs::read_dir(format!("{folder}/task"))?.map(|thread| {
                let times = fs::read_to_string(thread?.path().join("schedstat"))?;
                Ok(times.split(' ').next().unwrap_or_default().parse::<f64>()?)
            });
            threads.sum::<anyhow::Result<f64>>()
        };
        std::thread::sleep(IDLE / 2);
        let before = busy_ns()?;
        std::thread::sleep(IDLE);
        let share = (busy_ns()? - before) / IDLE.as_nanos() as f64;
        let status = fs::read_to_string(format!("{folder}/status"))?;
        let resident =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("it has an RSS")?;
        let kib: f64 = resident.trim_end_matches("kB").trim().parse()?;
        Ok(format!("{:.3}% of a core, {:.0} MiB", 100.0 * share, kib / 1024.0))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

fn stream(node: &Node, input: &Path) -> anyhow::Result<Value> {
    let (status, body) = node.connect()?.upload("POST /api/v1/ingest", File::open(input)?)?;
    ensure!(status == 200, "the stream was answered with {status}");
    Ok(serde_json::from_slice(&body)?)
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    println!(
        "| Input | `ingest` alone | HTTP stream | `ingest` through a node |\n|---|---|---|---|"
    );
    for input in [arguments.posts()?, arguments.research()?] {
        compare_streams(arguments, &input)?;
    }
    println!("\n| Requests | Connections | Documents a second |\n|---|---|---|");
    compare_requests(arguments)?;
    let node = Node::start(arguments)?;
    println!("\nIdle, with an empty store: {}", node.idle()?);
    stream(
        &node,
        &arguments.workload("few-posts", starplane_bench::posts(arguments.seed).take(200_000))?,
    )?;
    println!("Idle, after 200,000 posts: {}", node.idle()?);
    drop(node);
    arguments.fresh_store().map(drop)
}

fn compare_streams(arguments: &Arguments, input: &Path) -> anyhow::Result<()> {
    let (mut times, mut read) = ([const { Vec::new() }; 3], 0.0);
    for _ in 0..arguments.rounds {
        let alone = arguments.time(&arguments.starplane, "ingest", input)?;
        read = alone.summary["read"].as_f64().context("the summary has `read`")?;
        times[0].push(alone.seconds);
        times[1].push(Node::start(arguments)?.time(|node| {
            ensure!(
                stream(node, input)?["accepted"] == alone.summary["accepted"],
                "the counts differ"
            );
            Ok(())
        })?);
        times[2].push(Node::start(arguments)?.time(|node| {
            let mut command = Command::new(&arguments.starplane);
            let output = command
                .args(["ingest", "--json", "--data"])
                .arg(&node.store)
                .arg(input)
                .output()?;
            ensure!(
                serde_json::from_slice::<Value>(&output.stdout)? == alone.summary,
                "the counts differ"
            );
            Ok(())
        })?);
    }
    let (name, [alone, http, through]) =
        (input.file_prefix().context("it has a name")?.display(), times.map(median));
    let [alone, http, through] = [alone, http, through]
        .map(|it| format!("{:.0}k/s ({:.0}%)", read / it / 1e3, 100.0 * alone / it));
    println!("| {name} | {alone} | {http} | {through} |");
    Ok(())
}

fn compare_requests(arguments: &Arguments) -> anyhow::Result<()> {
    let posts: Vec<_> = starplane_bench::posts(arguments.seed).take(400_000).collect();
    let each = |post: &String| ("POST /api/v1/documents".to_owned(), post.clone());
    let bulk = |posts: &[String]| {
        ("POST /api/v1/documents/bulk".to_owned(), format!("[{}]", posts.join(",")))
    };
    let get = |post: &String| {
        let id = post.parse::<Value>().expect("it is JSON")["_id"].take();
        (format!("GET /api/v1/documents/{}", id.as_str().expect("it is text")), String::new())
    };
    let few = arguments.workload("some-posts", posts[..40_000].iter().cloned())?;
    let cases: [(_, _, Vec<_>, _); _] = [
        ("`POST` of one document", 1, posts[..2000].iter().map(each).collect(), 1),
        ("`POST` of one document", 64, posts[..40_000].iter().map(each).collect(), 1),
        ("Bulk `POST` of 500", 1, posts[..200_000].chunks(500).map(bulk).collect(), 500),
        ("Bulk `POST` of 500", 8, posts.chunks(500).map(bulk).collect(), 500),
        ("`GET` of one document", 1, posts[..10_000].iter().map(get).collect(), 1),
        ("`GET` of one document", 64, posts[..40_000].iter().map(get).collect(), 1),
    ];
    for (name, connections, requests, size) in cases {
        let round = |_| {
            let node = Node::start(arguments)?;
            if name.contains("GET") {
                stream(&node, &few)?;
            }
            node.time(|node| node.ask_all(connections, &requests))
        };
        let seconds = median((0..arguments.rounds).map(round).collect::<anyhow::Result<_>>()?);
        println!(
            "| {name} | {connections} | {:.1}k |",
            (requests.len() * size) as f64 / seconds / 1e3
        );
    }
    Ok(())
}
