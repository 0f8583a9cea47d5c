//! The bug-bounty actors on star-bbpd's queues.
//!
//! A job outlasts the connection that delivered it. Its delivery then comes again, waits for it, and
//! is settled with its stored result.

mod manifests;
mod outlet;

use super::broker::Broker;
use super::{Context, topology};
use crate::routes::session::{Break, Session};
use crate::scans::{Desk, Job, Settlement};
use futures_lite::FutureExt;
use futures_util::{StreamExt, stream};
use lapin::message::Delivery;
use lapin::options::BasicNackOptions;
use lapin::types::FieldTable;
use lapin::{Consumer, ExchangeKind};
use outlet::BrokerOutlet;
use starplane_domains::bbp::Lookup;
use starplane_pipeline::transport::{Count, Inlet, Queued};
use starplane_runtime::Watermark;
use std::cell::Cell;
use std::time::Duration;

const PAUSE_MAX: Duration = Duration::from_secs(3);
/// How long the last events and settlements have, after the drain.
const LAST_WORDS: Duration = Duration::from_secs(3);

/// An actor, its queue, and the keys that that is bound to.
struct Actor<'a> {
    name: &'static str,
    inlet: &'a Inlet,
    keys: Vec<String>,
}

fn actors<'a>(desk: &Desk<'a>, context: Context, queued: &Queued) -> Vec<Actor<'a>> {
    let keys = |name| queued.target_keys.iter().map(|key| key.fill(name)).collect();
    let tools = desk.plan.tools.iter().map(|it| Actor {
        name: it.name,
        inlet: &it.inlet,
        keys: keys(it.name),
    });
    let resolver = desk.plan.resolver.iter().map(|it| Actor {
        name: Lookup::ACTOR,
        inlet: &it.inlet,
        keys: vec![context.plan.keys.new.fill("domain")],
    });
    tools.chain(resolver).collect()
}

struct Service<'a> {
    context: Context<'a>,
    queued: &'a Queued,
    actors: Vec<Actor<'a>>,
    outlet: BrokerOutlet<'a>,
    deliveries: futures_channel::mpsc::UnboundedSender<(&'static str, Delivery)>,
    /// How many deliveries have been taken, and how many of those are settled.
    taken: Cell<u64>,
    settled: Watermark,
    is_announced: Cell<bool>,
}

/// One life of the route `scans`.
pub(crate) async fn scan(desk: &Desk<'_>, queued: &Queued) -> Result<(), String> {
    // Prefetch bounds what waits in this.
    let (context, (deliveries, waiting)) =
        (Context::new(desk.post, desk.gateway), futures_channel::mpsc::unbounded());
    let (actors, (taken, settled, is_announced)) =
        (actors(desk, context, queued), Default::default());
    let outlet = BrokerOutlet::new(
        context,
        queued,
        actors.iter().map(|it| (it.name, it.inlet.publish_timeout)).collect(),
    );
    let service =
        Service { context, queued, actors, outlet, deliveries, taken, settled, is_announced };
    let working = async {
        waiting
            .for_each_concurrent(None, |(actor, delivery)| service.settle(desk, actor, delivery))
            .await;
        Ok(())
    };
    let grace = desk.gateway.plan().drain_timeout + LAST_WORDS;
    let sessions = desk.post.keep_up(PAUSE_MAX, grace, async || service.session().await);
    let ended =
        sessions.or(working).or(desk.attend(&service.outlet)).or(service.outlet.tell()).await;
    service.outlet.close().await;
    ended
}

impl Service<'_> {
    async fn session(&self) -> Session {
        let (Context { post, gateway, .. }, broker) =
            (self.context, Broker::connect(self.context).await?);
        let consuming = async {
            let (channels, consumers): (Vec<_>, Vec<_>) =
                self.subscribe(&broker).await?.into_iter().unzip();
            let named = consumers.iter().cloned().zip(&self.actors).map(|(consumer, actor)| {
                consumer.map(|it| Some((actor.name, it))).chain(stream::iter([None]))
            });
            let mut all = stream::select_all(named);
            let stopping = async || {
                post.stopping().await;
                None
            };
            while let Some(next) = all.next().or(stopping()).await {
                self.take(next.ok_or(Break::Outage("the broker has ended a consumer".into()))?)?;
            }
            self.outlet.announce("service-shutdown", "BBP Actor Service shutting down".into());
            for (channel, consumer) in channels.iter().zip(&consumers) {
                channel.basic_cancel(consumer.tag(), Default::default()).await?;
            }
            while let Some(next) = all.next().await {
                next.into_iter().try_for_each(|it| self.take(it))?;
            }
            // What is not settled by then goes back to its queue.
            let _ = tokio::time::timeout(
                gateway.plan().drain_timeout,
                self.settled.reached(self.taken.get()),
            )
            .await;
            self.outlet.all_told().await;
            Ok(())
        };
        let ended = broker.watch(post).or(consuming).await;
        broker.close().await;
        ended
    }

    fn take(&self, (actor, delivery): (&'static str, lapin::Result<Delivery>)) -> Session {
        let delivery = delivery?;
        self.context.post.count_received(delivery.data.len());
        self.taken.update(|it| it + 1);
        Ok(self
            .deliveries
            .unbounded_send((actor, delivery))
            .map_err(|_| starplane_runtime::Stopped)?)
    }

    async fn subscribe(&self, broker: &Broker) -> Session<Vec<(lapin::Channel, Consumer)>> {
        let (Context { post, plan, .. }, channel) = (self.context, broker.channel().await?);
        for (name, kind) in [&plan.exchanges.documents, &plan.exchanges.events]
            .into_iter()
            .zip(&self.queued.exchange_types)
        {
            topology::exchange(&channel, name, ExchangeKind::Custom(kind.clone())).await?;
        }
        for Actor { inlet, keys, .. } in &self.actors {
            topology::any_queue(broker, &inlet.queue).await?;
            for key in keys {
                topology::bind(&channel, &inlet.queue, &plan.exchanges.documents, key).await?;
            }
        }
        let is_first = !self.is_announced.get();
        if is_first {
            self.outlet.announce("service-start", "BBP Actor Service starting".into());
            manifests::publish(self.context, broker, &self.actors).await?;
        }
        let mut all = Vec::new();
        for Actor { inlet, .. } in &self.actors {
            let channel = broker.channel().await?;
            channel.basic_qos(inlet.prefetch, Default::default()).await?;
            let consumer = channel
                .basic_consume(
                    inlet.queue.as_str().into(),
                    "".into(),
                    Default::default(),
                    FieldTable::default(),
                )
                .await?;
            all.push((channel, consumer));
        }
        if !self.is_announced.replace(true) {
            let tools = self.actors.iter().filter(|it| it.name != Lookup::ACTOR);
            let tools: Vec<_> = tools
                .map(|it| format!("{0}@star://{1}/actor/{0}", it.name, plan.star_authority))
                .collect();
            self.outlet.announce(
                "service-ready",
                format!("BBP Actor Service ready; actors={}", tools.join(",")),
            );
        }
        post.count(Count::Connections, 1);
        post.working();
        Ok(all)
    }

    /// If its channel has gone meanwhile, the broker has already put it back.
    async fn settle(&self, desk: &Desk<'_>, actor: &str, delivery: Delivery) {
        let settlement =
            desk.settle(&Job::new(actor, &delivery.data), delivery.redelivered, &self.outlet).await;
        let _ = match settlement.map_or(Settlement::Requeue, |it| it.0) {
            Settlement::Acknowledge => delivery.ack(Default::default()).await,
            refused => {
                delivery
                    .nack(BasicNackOptions {
                        multiple: false,
                        requeue: refused == Settlement::Requeue,
                    })
                    .await
            }
        };
        self.settled.bump();
    }
}
