//! The exchanges that a node publishes to, and the queues that it consumes. It declares no other.

use super::Context;
use super::broker::{Broker, NOT_FOUND, PRECONDITION_FAILED, reply_of};
use crate::routes::session::{Break, Session};
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Channel, ExchangeKind};
use starplane_pipeline::transport::{RabbitPlan, Role};

const CONSISTENT_HASH: &str = "x-consistent-hash";

pub(super) async fn declare(context: Context<'_>, broker: &Broker) -> Session {
    let plan = context.plan;
    let (channel, exchanges) = (broker.channel().await?, &plan.exchanges);
    let quarantine = (plan.role == Role::Authority).then_some(&exchanges.quarantine);
    for name in [&exchanges.documents, &exchanges.events].into_iter().chain(quarantine) {
        exchange(&channel, name, ExchangeKind::Topic).await?;
    }
    // If any is refused, none has been bound.
    for (name, _) in plan.inlets() {
        queue(&channel, name, FieldTable::default()).await?;
    }
    for (name, binding) in plan.inlets() {
        bind(&channel, name, &exchanges.documents, &binding).await?;
    }
    if context.archive().is_some() {
        events(plan, broker).await?;
    }
    if plan.partitions > 0 {
        partitions(plan, broker, &channel).await?;
    }
    Ok(())
}

/// They are declared from the last, so one that is missing tells of a node with another number.
async fn partitions(plan: &RabbitPlan, broker: &Broker, channel: &Channel) -> Session {
    let (count, name) = (plan.partitions, &plan.exchanges.partitions);
    let has = async |number| exists(broker, &plan.partition(number)).await;
    if has(count).await? || has(0).await? && !has(count - 1).await? {
        return Err(Break::Mistake(format!(
            "`rabbitmq.partitions` is {count}, and the broker has another number of queues `{name}.N`; \
             give every node the same, or see docs/scale-out.md for how to change it"
        )));
    }
    exchange(channel, name, ExchangeKind::Custom(CONSISTENT_HASH.into())).await?;
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), AMQPValue::LongString("quorum".into()));
    arguments.insert("x-single-active-consumer".into(), true.into());
    // RabbitMQ 4 would drop a message at its twentieth redelivery.
    arguments.insert("x-delivery-limit".into(), i32::MAX.into());
    for partition in (0..count).rev().map(|number| plan.partition(number)) {
        queue(channel, &partition, arguments.clone()).await?;
        bind(channel, &partition, name, "1").await?;
    }
    Ok(())
}

/// Servers differ on this queue's arguments.
async fn events(plan: &RabbitPlan, broker: &Broker) -> Session {
    let (channel, name) = (broker.channel().await?, &plan.queues.events);
    any_queue(broker, name).await?;
    bind(&channel, name, &plan.exchanges.events, &plan.keys.event.fill("#")).await
}

/// Declares a queue, or takes one that is there as it is.
pub(super) async fn any_queue(broker: &Broker, name: &str) -> Session {
    match exists(broker, name).await? {
        true => Ok(()),
        false => queue(&broker.channel().await?, name, FieldTable::default()).await,
    }
}

/// How many messages wait in a queue.
pub(super) async fn backlog(channel: &Channel, name: &str) -> lapin::Result<u32> {
    let passive = QueueDeclareOptions { passive: true, ..QueueDeclareOptions::default() };
    Ok(channel.queue_declare(name.into(), passive, FieldTable::default()).await?.message_count())
}

async fn exists(broker: &Broker, name: &str) -> Session<bool> {
    match backlog(&broker.channel().await?, name).await {
        Err(error) if matches!(reply_of(&error), Some((NOT_FOUND, _))) => Ok(false),
        result => Ok(result.map(|_| true)?),
    }
}

pub(super) async fn exchange(channel: &Channel, name: &str, kind: ExchangeKind) -> Session {
    let durable = ExchangeDeclareOptions { durable: true, ..ExchangeDeclareOptions::default() };
    let declared =
        channel.exchange_declare(name.into(), kind, durable, FieldTable::default()).await;
    declared.map_err(|error| refusal(error, "exchange", name))
}

async fn queue(channel: &Channel, name: &str, arguments: FieldTable) -> Session {
    let declared =
        channel.queue_declare(name.into(), QueueDeclareOptions::durable(), arguments).await;
    declared.map(drop).map_err(|error| refusal(error, "queue", name))
}

pub(super) async fn bind(channel: &Channel, queue: &str, exchange: &str, key: &str) -> Session {
    let (options, arguments) = Default::default();
    Ok(channel.queue_bind(queue.into(), exchange.into(), key.into(), options, arguments).await?)
}

fn refusal(error: lapin::Error, sort: &str, name: &str) -> Break {
    match reply_of(&error) {
        Some((_, words)) if words.contains(&format!("unknown exchange type '{CONSISTENT_HASH}")) => {
            Break::Mistake("partitions need a plugin on the broker; run `rabbitmq-plugins enable rabbitmq_consistent_hash_exchange`".into())
        }
        Some((PRECONDITION_FAILED, words)) => Break::Mistake(format!(
            "the {sort} `{name}` exists with other arguments, and has been left alone ({words}); \
             name another under `[rabbitmq.{sort}s]`, or empty and delete that one"
        )),
        _ => error.into(),
    }
}
