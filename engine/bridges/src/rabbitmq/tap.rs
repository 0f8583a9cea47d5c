//! Consuming one queue, in batches of whatever has come.

use super::Context;
use super::broker::Broker;
use crate::routes::session::{Break, Session};
use futures_util::StreamExt;
use futures_util::stream::ReadyChunks;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicConsumeOptions};
use lapin::types::FieldTable;
use lapin::{Channel, Consumer};
use starplane_pipeline::transport::Count;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A commit costs as much as a hundred documents. So after a batch of this many, the next is given
/// some time to grow, unless the prefetch leaves no room for that.
const BUSY: usize = 8;
const GATHER: Duration = Duration::from_millis(15);

/// How the origin of a delivery starts. Its exchange, a slash and its routing key follow.
pub(super) const ORIGIN: &str = "rabbitmq:";

pub(super) fn origin(exchange: &str, key: &str) -> Arc<str> {
    [ORIGIN, exchange, "/", key].concat().into()
}

/// A consumer's standing among a queue's others.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Claim {
    Shared,
    Exclusive,
    /// The highest is the queue's single active consumer.
    Ranked(i32),
}

pub(super) struct Tap<'a> {
    context: Context<'a>,
    pub channel: Channel,
    pub queue: String,
    deliveries: ReadyChunks<Consumer>,
    /// The last delivery that it has given out.
    tag: u64,
    /// When its next batch is worth a commit.
    ripe: Instant,
}

impl<'a> Tap<'a> {
    pub async fn open(
        context: Context<'a>,
        broker: &Broker,
        queue: &str,
        claim: Claim,
    ) -> lapin::Result<Self> {
        let (channel, mut arguments) = (broker.channel().await?, FieldTable::default());
        channel.basic_qos(context.plan.prefetch, Default::default()).await?;
        if let Claim::Ranked(rank) = claim {
            arguments.insert("x-priority".into(), rank.into());
        }
        let options =
            BasicConsumeOptions { exclusive: claim == Claim::Exclusive, ..Default::default() };
        let consumer = channel.basic_consume(queue.into(), "".into(), options, arguments).await?;
        let deliveries = consumer.ready_chunks(context.plan.prefetch.into());
        Ok(Self { context, channel, queue: queue.into(), deliveries, tag: 0, ripe: Instant::now() })
    }

    /// All the deliveries at hand, once there is any. Giving up the wait loses nothing.
    pub async fn next(&mut self) -> Session<Vec<Delivery>> {
        let gone =
            || Break::Outage(format!("the broker has ended its consumer of `{}`", self.queue));
        let batch = self
            .deliveries
            .next()
            .await
            .ok_or_else(gone)?
            .into_iter()
            .collect::<Result<Vec<_>, _>>()?;
        self.tag = batch.last().map_or(self.tag, |it| it.delivery_tag);
        let is_busy = (BUSY..usize::from(self.context.plan.prefetch / 2)).contains(&batch.len());
        self.ripe = Instant::now() + if is_busy { GATHER } else { Duration::ZERO };
        self.context.post.count(Count::Received, batch.len() as u64);
        self.context
            .post
            .count(Count::ReceivedBytes, batch.iter().map(|it| it.data.len() as u64).sum());
        Ok(batch)
    }

    /// Acknowledges all that it has given out.
    pub async fn settle(&self) -> Session {
        Ok(self.channel.basic_ack(self.tag, BasicAckOptions { multiple: true }).await?)
    }
}

/// The next batch of any of `taps`, with that one's position, unless the route is to stop. Each
/// `turn` prefers another.
pub(super) async fn next_of(
    taps: &mut [Tap<'_>],
    turn: usize,
) -> Session<Option<(usize, Vec<Delivery>)>> {
    let (post, count) = (taps[0].context.post, taps.len());
    let mut waits: Vec<_> = (0..)
        .zip(taps)
        .map(|(at, tap)| {
            Box::pin(async move {
                if tap.ripe > Instant::now() {
                    tokio::time::sleep_until(tap.ripe.into()).await;
                }
                Ok(Some((at, tap.next().await?)))
            })
        })
        .collect();
    waits.rotate_left(turn % count);
    tokio::select! {
        biased;
        () = post.stopping() => Ok(None),
        (next, ..) = futures_util::future::select_all(waits) => next,
    }
}
