//! Each way to give a running node a whole file, against `ingest` alone.

use crate::node::Node;
use crate::{Arguments, median};
use anyhow::{Context, ensure};
use serde_json::Value;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};

/// How many requests a client keeps unanswered.
const REQUESTS_MAX: usize = 64;

/// A way to give a node a file, with the configuration that it needs.
type Way = (&'static str, String, fn(&Node, &Path) -> anyhow::Result<()>);

fn ways() -> Vec<Way> {
    let route = |pattern: &str, more: &str| {
        format!("[[zeromq]]\nname = 'in'\npattern = '{pattern}'\nbind = 'ipc://in'\n{more}")
    };
    let pull = route("pull", "loss_tolerant = true");
    vec![
        ("One HTTP stream", String::new(), Node::stream),
        ("`ingest` through a node", String::new(), Node::ingest),
        ("PULL, in frames of 256 KiB", pull.clone(), |node, it| node.push(it, 256 << 10)),
        ("PULL, one a frame", pull, |node, input| node.push(input, 1)),
        ("ROUTER, in requests of 256 KiB", route("router", ""), Node::request),
        (
            "One HTTP stream, with SOCMINT in a child process",
            "domains.socmint.process = {}".into(),
            Node::stream,
        ),
    ]
}

/// Runs of whole lines, each of at least `bytes` but for the last.
fn frames(
    input: &Path,
    bytes: usize,
) -> std::io::Result<impl Iterator<Item = std::io::Result<Vec<u8>>>> {
    let mut reader = BufReader::with_capacity(64 << 10, File::open(input)?);
    let mut next = move || {
        let mut frame = Vec::with_capacity(bytes + 1024);
        reader.by_ref().take(bytes as u64 - 1).read_to_end(&mut frame)?;
        reader.read_until(b'\n', &mut frame)?;
        std::io::Result::Ok(Some(frame).filter(|it| !it.is_empty()))
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}

impl Node {
    fn socket(&self, kind: zmq::SocketType) -> zmq::Result<zmq::Socket> {
        let socket = zmq::Context::new().socket(kind)?;
        socket.connect(&format!("ipc://{}", self.store.with_file_name("in").display()))?;
        Ok(socket)
    }

    /// Closing the socket waits until all has left.
    fn push(&self, input: &Path, frame_bytes: usize) -> anyhow::Result<()> {
        let socket = self.socket(zmq::PUSH)?;
        socket.set_sndhwm(if frame_bytes == 1 { 1000 } else { 16 })?;
        frames(input, frame_bytes)?.try_for_each(|frame| Ok(socket.send(frame?, 0)?))
    }

    fn request(&self, input: &Path) -> anyhow::Result<()> {
        let (socket, mut unanswered) = (self.socket(zmq::DEALER)?, 0);
        let hear = || {
            let reply: Value = serde_json::from_slice(&socket.recv_bytes(0)?)?;
            ensure!(reply["code"] == "ok", "a request was answered with {reply}");
            Ok(())
        };
        for frame in frames(input, 256 << 10)? {
            socket.send_multipart([br#"{"op":"ingest"}"#.to_vec(), frame?], 0)?;
            if unanswered < REQUESTS_MAX { unanswered += 1 } else { hear()? }
        }
        (0..unanswered).try_for_each(|_| hear())
    }
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let ways = ways();
    let mut rows: Vec<_> = ["`ingest` alone"]
        .into_iter()
        .chain(ways.iter().map(|it| it.0))
        .map(String::from)
        .collect();
    for input in [arguments.posts()?, arguments.research()?] {
        let (mut times, mut read) = (vec![Vec::new(); rows.len()], 0.0);
        for round in 0..arguments.rounds {
            let alone = arguments.time(&arguments.starplane, "ingest", &input)?;
            read = alone.summary["read"].as_f64().context("the summary has `read`")?;
            times[0].push(alone.seconds);
            let expected = (round == 0).then(|| stored(arguments)).transpose()?;
            for ((name, config, way), times) in ways.iter().zip(&mut times[1..]) {
                times.push(Node::start_with(arguments, config)?.time(|node| way(node, &input))?);
                ensure!(
                    round > 0 || Some(stored(arguments)?) == expected,
                    "{name}: the counts differ"
                );
            }
        }
        let times: Vec<_> = times.into_iter().map(median).collect();
        for (row, time) in rows.iter_mut().zip(&times) {
            *row += &format!(" | {:.0}k/s ({:.0}%)", read / time / 1e3, 100.0 * times[0] / time);
        }
    }
    println!("| Way | Posts | Research |\n|---|---|---|\n| {} |", rows.join(" |\n| "));
    arguments.fresh_store().map(drop)
}

/// How many documents the last run left in its store.
fn stored(arguments: &Arguments) -> anyhow::Result<usize> {
    let mut command = Command::new(&arguments.starplane);
    command.args(["export", "--data"]).arg(arguments.scratch.join("store"));
    let mut export = command.stdout(Stdio::piped()).spawn()?;
    let count = BufReader::new(export.stdout.take().context("it is piped")?).split(b'\n').count();
    ensure!(export.wait()?.success(), "`export` failed");
    Ok(count)
}
