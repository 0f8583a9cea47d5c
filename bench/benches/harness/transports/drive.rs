//! The sending shard: it offers a load, and times each message until its reply.

use super::roads::{Entrance, Road};
use crate::cpu_seconds;
use futures_lite::{FutureExt, StreamExt};
use futures_util::stream::FuturesUnordered;
use starplane::domain::CallError;
use starplane_codec::PacketWriter;
use starplane_runtime::{Latency, LatencySummary, Timers, oneshot};
use std::time::{Duration, Instant};

#[derive(Clone, Copy)]
pub enum Load {
    /// As many as it takes.
    Flood,
    /// So many a second. Each is timed from when it was due, so a stall counts in full.
    Paced(f64),
    /// Each once the last has been answered.
    Lone,
}

pub struct Measured {
    pub per_second: f64,
    /// In both processes, if there are two.
    pub cpu_us_each: f64,
    pub round_trip: LatencySummary,
}

impl Road {
    pub fn drive(&self, size: usize, load: Load, time: Duration) -> anyhow::Result<Measured> {
        let cpu = || self.processes().map(cpu_seconds).sum::<anyhow::Result<f64>>();
        let (entrance, timers) = (self.entrance.clone(), self.runtime.timers().clone());
        let ((done, ended), before, started) = (oneshot::channel(), cpu()?, Instant::now());
        self.shards.spawn(0, "sender", async move {
            let offered = offer(&entrance, &timers, &"x".repeat(size), load, time).await;
            done.send(offered).map_err(|_| starplane_runtime::Stopped)
        });
        let (count, round_trip) = futures_lite::future::block_on(ended)??;
        Ok(Measured {
            per_second: count as f64 / started.elapsed().as_secs_f64(),
            cpu_us_each: 1e6 * (cpu()? - before) / count as f64,
            round_trip,
        })
    }
}

async fn offer(
    entrance: &Entrance,
    timers: &Timers,
    payload: &str,
    load: Load,
    time: Duration,
) -> Result<(u64, LatencySummary), CallError> {
    let (started, latency, mut sent) = (Instant::now(), Latency::default(), 0);
    let (mut flights, mut writer) = (FuturesUnordered::new(), PacketWriter::default());
    let window = if let Load::Lone = load { 1 } else { entrance.window() };
    let due_at = |number: u64, rate: f64| started + Duration::from_secs_f64(number as f64 / rate);
    loop {
        let now = Instant::now();
        let due = match load {
            Load::Paced(rate) => 1 + (rate * time.min(now - started).as_secs_f64()) as u64,
            _ if now - started >= time => sent,
            Load::Flood => u64::MAX,
            Load::Lone => sent + 1,
        };
        while sent < due && flights.len() < window {
            let (count, answered) = entrance.send(&mut writer, payload, sent..due)?;
            let numbers = sent..sent + count;
            flights.push(async move { answered.await.map(|()| (numbers, now)) });
            sent += count;
        }
        let next_is_due = async {
            match load {
                Load::Paced(rate) if sent == due && now - started < time => {
                    timers.sleep_until(due_at(sent, rate)).await;
                    None
                }
                _ => std::future::pending().await,
            }
        };
        if flights.is_empty() && now - started >= time {
            return Ok((sent, latency.summary()));
        }
        let landed = async {
            match flights.next().await {
                None => std::future::pending().await,
                landed => landed,
            }
        };
        match (landed.or(next_is_due).await.transpose()?, load, Instant::now()) {
            (None, ..) => {}
            (Some((numbers, _)), Load::Paced(rate), now) => {
                numbers.for_each(|number| latency.record(now - due_at(number, rate)));
            }
            (Some((_, left)), _, now) => latency.record(now - left),
        }
    }
}
