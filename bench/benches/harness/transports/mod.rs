//! Each way from one shard to another, at its top rate and at fixed rates, and against plain
//! libzmq.

mod drive;
mod plain;
mod plot;
mod roads;

pub use roads::receive_as_child;

use crate::{Arguments, median};
use drive::{Load, Measured};
use plain::Plain;
use roads::{Mode, Road};
use serde::Serialize;
use starplane_runtime::LatencySummary;
use std::time::Duration;

const SIZES: [usize; 3] = [100, 1000, 64_000];
const RATES: [f64; 3] = [1e3, 1e4, 1e5];
/// A rate is offered only to a mode whose top rate it leaves room under.
const SHARE_MAX: f64 = 0.7;
/// The size at which starplane is set against plain libzmq.
const RACE_BYTES: usize = 600;
const FLOOD_TIME: Duration = Duration::from_millis(500);
const PACED_TIME: Duration = Duration::from_secs(2);

/// One mode at one size.
#[derive(Serialize)]
struct Row {
    mode: &'static str,
    message_bytes: usize,
    messages_per_second: f64,
    bytes_per_second: f64,
    cpu_us_per_message: f64,
    offered: Vec<Offered>,
}

#[derive(Serialize)]
struct Offered {
    messages_per_second: f64,
    round_trip: LatencySummary,
}

/// starplane and plain libzmq, over one kind of connection.
#[derive(Serialize)]
struct Race {
    mode: &'static str,
    messages_per_second: f64,
    plain_per_second: f64,
    plain_batched_per_second: f64,
    lone_round_trip_us: f64,
    plain_round_trip_us: f64,
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let races = race_all(arguments)?;
    println!(
        "\n| Mode | Size | Messages a second | MB/s | CPU µs each | p50, p99 and p99.9 in µs at {} |",
        RATES.map(|rate| format!("{}/s", short(rate))).join(" | ")
    );
    println!("{}|", "|---".repeat(5 + RATES.len()));
    let mut rows = Vec::new();
    for mode in Mode::ALL {
        let road = Road::open(mode, arguments)?;
        for size in SIZES {
            rows.push(measure(&road, mode, size, arguments.rounds)?);
        }
    }
    let [json, svg] = ["json", "svg"].map(|it| arguments.scratch.join(format!("transports.{it}")));
    let report = serde_json::json!({ "against_libzmq": races, "modes": rows });
    std::fs::write(&json, serde_json::to_string_pretty(&report)?)?;
    plot::draw(&rows, &svg)?;
    println!("\nWrote {} and {}", json.display(), svg.display());
    Ok(())
}

fn measure(road: &Road, mode: Mode, size: usize, rounds: usize) -> anyhow::Result<Row> {
    let floods = (0..rounds).map(|_| road.drive(size, Load::Flood, FLOOD_TIME));
    let floods = floods.collect::<anyhow::Result<Vec<Measured>>>()?;
    let top = median(floods.iter().map(|it| it.per_second).collect());
    let cpu_us_per_message = median(floods.iter().map(|it| it.cpu_us_each).collect());
    let offer = |rate| {
        let round_trip = road.drive(size, Load::Paced(rate), PACED_TIME)?.round_trip;
        Ok(Offered { messages_per_second: rate, round_trip })
    };
    let offered = RATES.into_iter().filter(|&rate| rate < SHARE_MAX * top).map(offer);
    let offered = offered.collect::<anyhow::Result<Vec<_>>>()?;
    let quantiles = |it: &Offered| {
        let LatencySummary { p50_us, p99_us, p999_us, .. } = it.round_trip;
        format!("{p50_us}, {p99_us}, {p999_us}")
    };
    let cells = (0..RATES.len()).map(|at| offered.get(at).map(quantiles).unwrap_or_default());
    let (mode, bytes_per_second) = (mode.name(), top * size as f64);
    println!(
        "| {mode} | {} | {} | {:.0} | {cpu_us_per_message:.2} | {} |",
        size_name(size),
        short(top),
        bytes_per_second / 1e6,
        cells.collect::<Vec<_>>().join(" | ")
    );
    let (message_bytes, messages_per_second) = (size, top);
    Ok(Row {
        mode,
        message_bytes,
        messages_per_second,
        bytes_per_second,
        cpu_us_per_message,
        offered,
    })
}

/// Sets starplane against plain libzmq, and prints how they did.
fn race_all(arguments: &Arguments) -> anyhow::Result<Vec<Race>> {
    println!(
        "| {RACE_BYTES} B over | starplane | libzmq, one a frame | Ratio | libzmq, batched | \
         Lone round trip | libzmq's | Ratio |\n{}|",
        "|---".repeat(8)
    );
    [Mode::Tcp, Mode::Curve].into_iter().map(|mode| race(arguments, mode)).collect()
}

pub fn race_alone(arguments: &Arguments) -> anyhow::Result<()> {
    race_all(arguments).map(drop)
}

fn race(arguments: &Arguments, mode: Mode) -> anyhow::Result<Race> {
    let (road, plain) = (Road::open(mode, arguments)?, Plain { has_curve: mode == Mode::Curve });
    let mut figures = [const { Vec::new() }; 7];
    for _ in 0..arguments.rounds {
        let round = [
            road.drive(RACE_BYTES, Load::Flood, 2 * FLOOD_TIME)?.per_second,
            plain.flood(RACE_BYTES, 1, 2 * FLOOD_TIME)?,
            plain.flood(RACE_BYTES, (64 << 10) / RACE_BYTES, FLOOD_TIME)?,
            plain.flood(RACE_BYTES, (256 << 10) / RACE_BYTES, FLOOD_TIME)?,
            plain.flood(RACE_BYTES, (1 << 20) / RACE_BYTES, FLOOD_TIME)?,
            road.drive(RACE_BYTES, Load::Lone, FLOOD_TIME)?.round_trip.p50_us as f64,
            plain.round_trip(RACE_BYTES, FLOOD_TIME)?.p50_us as f64,
        ];
        figures.iter_mut().zip(round).for_each(|(all, figure)| all.push(figure));
    }
    let [own, single, small, middle, large, lone, plain_lone] = figures.map(median);
    let batched = small.max(middle).max(large);
    println!(
        "| {} | {}/s | {}/s | {:.1}× | {}/s | {lone} µs | {plain_lone} µs | {:.1}× |",
        mode.name(),
        short(own),
        short(single),
        own / single,
        short(batched),
        lone / plain_lone
    );
    Ok(Race {
        mode: mode.name(),
        messages_per_second: own,
        plain_per_second: single,
        plain_batched_per_second: batched,
        lone_round_trip_us: lone,
        plain_round_trip_us: plain_lone,
    })
}

fn short(count: f64) -> String {
    match count {
        1e6.. => format!("{}M", (count / 1e4).round() / 100.0),
        1e3.. => format!("{}k", (count / 1e2).round() / 10.0),
        _ => format!("{count:.0}"),
    }
}

fn size_name(bytes: usize) -> String {
    if bytes < 1000 { format!("{bytes} B") } else { format!("{} KB", bytes / 1000) }
}
