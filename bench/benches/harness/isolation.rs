//! SIGINT is slowed and offered twice what it can take, while control and SOCMINT are timed.
//!
//! Every request has a time at which it is due, and its latency counts from then, so a stall counts
//! against each request that it holds up. Control has one CPU. The load is made on the other, and
//! control's callers run beside it.

use crate::Arguments;
use crate::client::Connection;
use anyhow::{Context, ensure};
use futures_lite::future::block_on;
use serde_json::json;
use starplane::Node;
use starplane::workflow::{Effects, Event, Rejection, Workflow};
use starplane_runtime::{Host, Latency, confine};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const COST: Duration = Duration::from_micros(100);
const BULK: u64 = 100;
/// The load runs this long before anything counts, so that SIGINT's mailbox is full.
const WARM_UP: Duration = Duration::from_secs(3);
const MEASURED: Duration = Duration::from_secs(20);

struct Slow;

impl Workflow for Slow {
    type State = u64;
    const VERSION: u32 = 1;

    fn handle(&self, count: &mut u64, _: &Event, _: &mut Effects) -> Result<(), Rejection> {
        let started = Instant::now();
        while started.elapsed() < COST {}
        *count += 1;
        Ok(())
    }
}

/// Requests at a fixed rate, and what became of those that count.
struct Stream {
    name: &'static str,
    per_second: u64,
    latency: Latency,
    refused: AtomicU64,
}

impl Stream {
    fn new(name: &'static str, per_second: u64) -> Self {
        Self { name, per_second, latency: Latency::default(), refused: AtomicU64::new(0) }
    }

    /// Makes every `step`th request from `first` on. `ask` says whether one was taken.
    fn drive(
        &self,
        start: Instant,
        (first, step): (u64, usize),
        mut ask: impl FnMut(u64) -> anyhow::Result<bool>,
    ) -> anyhow::Result<()> {
        for number in (first..self.per_second * (WARM_UP + MEASURED).as_secs()).step_by(step) {
            let due = start + Duration::from_secs(number) / self.per_second as u32;
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let is_taken = ask(number)?;
            if due >= start + WARM_UP {
                self.latency.record(due.elapsed());
                self.refused.fetch_add(u64::from(!is_taken), Relaxed);
            }
        }
        Ok(())
    }
}

fn document(dtype: &str, number: u64, data: serde_json::Value) -> serde_json::Value {
    json!({
        "_id": format!("{dtype}:{number}"), "dataset": "bench", "dtype": dtype, "schema_version": "0.9.0",
        "version": 1, "date_added": "2026-01-01T00:00:00Z", "date_updated": "2026-01-01T00:00:00Z",
        "sources": [], "evidence": [], "data": data,
    })
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let (cpus, store) = (Host::detect().ids(), arguments.fresh_store()?);
    let &[control, data, ..] = &cpus[..] else { anyhow::bail!("this needs two CPUs") };
    let config = format!(
        "data_dir = {store:?}\nhttp.listen = '127.0.0.1:0'\ncores = {{ control = {control} }}\n\
         [actors.'sigint/default']\nworkflows = ['slow']\nmailbox.records_max = 10000"
    );
    confine(&[control, data])?;
    let node =
        Node::start(starplane::link(&starplane::builder().workflow("slow", Slow), &config)?)?;
    let (address, key) =
        (node.address().context("it listens")?, std::fs::read_to_string(store.join("admin.key"))?);
    let (sigint, socmint) =
        (block_on(node.gateway().domain("sigint"))?, block_on(node.gateway().domain("socmint"))?);
    let capacity = Duration::from_secs(1).div_duration_f64(COST) as u64;
    let streams = [
        Stream::new("SIGINT's health, through its handle", 1000),
        Stream::new("SIGINT's whole status, through `control.sock`", 200),
        Stream::new("SIGINT's health, through TCP on the data CPU", 100),
        Stream::new("SOCMINT: `POST` of one post", 500),
        Stream::new("SIGINT: bulk `POST` of 100", 2 * capacity / BULK),
    ];
    let ([by_handle, by_socket, by_tcp, light, heavy], start) =
        (&streams, Instant::now() + Duration::from_millis(100));
    let post = |number| {
        document(
            "message",
            number,
            json!({ "user": format!("u{}", number % 97), "content": "see http://a.example" }),
        )
    };
    let bulk = |number| {
        let observation =
            |n| document("observation", n, json!({ "observer_id": format!("s{}", n % 40) }));
        serde_json::Value::from_iter((number * BULK..(number + 1) * BULK).map(observation))
    };
    let over_tcp = |stream: &Stream, share, request: &str, body: &dyn Fn(u64) -> String| {
        let mut connection = Connection::open(address, &key)?;
        stream.drive(start, share, |number| match connection.ask(request, &body(number))?.0 {
            status @ (200 | 202 | 429) => Ok(status != 429),
            status => anyhow::bail!("{request} was answered with {status}"),
        })
    };
    let processed = |handle: &starplane::domain::DomainHandle| {
        anyhow::Ok(block_on(handle.mailbox_metrics())?[0].processed)
    };
    let handled = std::thread::scope(|scope| {
        confine(&[data])?;
        let mut threads = vec![scope.spawn(|| {
            over_tcp(by_tcp, (0, 1), "GET /api/v1/domains/sigint/health", &|_| String::new())
        })];
        for first in 0..8 {
            let (over_tcp, post, bulk) = (&over_tcp, &post, &bulk);
            threads.push(scope.spawn(move || {
                over_tcp(light, (first, 8), "POST /api/v1/documents", &|it| post(it).to_string())
            }));
            threads.push(scope.spawn(move || {
                over_tcp(heavy, (first, 8), "POST /documents/bulk", &|it| bulk(it).to_string())
            }));
        }
        confine(&[control])?;
        threads
            .push(scope.spawn(|| {
                by_handle.drive(start, (0, 1), |_| Ok(block_on(sigint.health())?.ready))
            }));
        threads.push(scope.spawn(|| {
            let mut connection =
                Connection::over(UnixStream::connect(store.join("control.sock"))?, "");
            by_socket.drive(start, (0, 1), |_| {
                Ok(connection.ask("GET /api/v1/domains/sigint", "")?.0 == 200)
            })
        }));
        let mut counts = Vec::new();
        for moment in [start + WARM_UP, start + WARM_UP + MEASURED] {
            std::thread::sleep(moment - Instant::now());
            counts.push([processed(&sigint)?, processed(&socmint)?]);
        }
        threads.into_iter().try_for_each(|thread| thread.join().expect("nothing panics"))?;
        anyhow::Ok(
            [0, 1].map(|domain| (counts[1][domain] - counts[0][domain]) / MEASURED.as_secs()),
        )
    })?;
    println!("| Request | Offered | Refused | p50 | p99 | p99.9 |\n|---|---|---|---|---|---|");
    for Stream { name, per_second, latency, refused } in &streams {
        let (times, refused) = (latency.summary(), refused.load(Relaxed));
        let [p50, p99, p999] =
            [times.p50_us, times.p99_us, times.p999_us].map(|it| it as f64 / 1e3);
        println!(
            "| {name} | {per_second}/s | {refused} of {} | {p50:.2} ms | {p99:.2} ms | {p999:.2} ms |",
            times.count
        );
    }
    println!(
        "\nSIGINT handled {} records a second, of {} offered. SOCMINT handled {}.",
        handled[0],
        2 * capacity,
        handled[1]
    );
    ensure!(heavy.refused.load(Relaxed) > 0, "SIGINT was not saturated");
    node.stop()?;
    arguments.fresh_store().map(drop)
}
