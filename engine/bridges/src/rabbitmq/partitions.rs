//! Several nodes as one. Whichever holds the inlets sorts their requests by key into partitions, and
//! each partition is worked by one node at a time.

use super::broker::{ACCESS_REFUSED, Broker, reply_of};
use super::inbox::Request;
use super::publisher::{Message, Publisher};
use super::tap::{self, Claim, Tap};
use super::{Context, SHARED_RECORD};
use crate::couchdb::{Database, IDS_AT_ONCE};
use crate::routes::session::{Break, Session};
use futures_lite::FutureExt;
use futures_lite::future::try_zip;
use futures_util::future::try_join_all;
use lapin::message::Delivery;
use starplane_codec::{Validator, json};
use starplane_pipeline::transport::{CouchPlan, Pattern};
use starplane_pipeline::{Answer, EngineError};
use starplane_store::Intent;
use std::collections::BTreeSet;
use std::time::Duration;
use tokio::time::sleep;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const RETRY_AFTER: Duration = Duration::from_secs(1);
const ORIGIN_HEADER: &str = "x-starplane-origin";
/// The `type` of a request that is an update.
const UPDATE: &str = "update";

pub(super) async fn share(context: Context<'_>, broker: &Broker) -> Session {
    let (plan, mut taps) = (context.plan, Vec::new());
    for number in 0..plan.partitions {
        // Each node is the highest in about its share of them, without knowing of any other.
        let rank = xxh3_64_with_seed(&(number as u64).to_le_bytes(), context.gateway.store().id());
        taps.push(
            Tap::open(context, broker, &plan.partition(number), Claim::Ranked((rank >> 33) as i32))
                .await?,
        );
    }
    let database = context.shared_record()?;
    let working = try_join_all(taps.into_iter().map(|tap| work(context, tap, database.as_ref())));
    context.post.working();
    try_zip(working, sort(context, broker)).await.map(drop)
}

/// A second consumer of an inlet would spoil its order, so the others wait for this one to go.
async fn claim<'a>(context: Context<'a>, broker: &Broker) -> Session<Option<Vec<Tap<'a>>>> {
    while !context.post.is_stopping() {
        match context.inlets(broker, Claim::Exclusive).await {
            Err(error) if matches!(reply_of(&error), Some((ACCESS_REFUSED, words)) if words.contains("exclusive use")) =>
            {
                sleep(RETRY_AFTER).or(context.post.stopping()).await;
            }
            taps => return Ok(Some(taps?)),
        }
    }
    Ok(None)
}

async fn sort(context: Context<'_>, broker: &Broker) -> Session {
    let Some(mut taps) = claim(context, broker).await? else { return Ok(()) };
    let (outward, plan) = (Broker::connect(context).await?, context.gateway.plan());
    let sorting = async {
        let (publisher, mut validator) =
            (Publisher::open(&outward, context.post).await?, plan.validator(plan.limits));
        let mut turn = 0;
        while let Some((inlet, deliveries)) = tap::next_of(&mut taps, turn).await? {
            let requests = context.requests(inlet, deliveries).into_iter();
            let messages =
                requests.map(|request| sorted(context, &mut validator, request)).collect();
            if !publisher.send(messages).await?.is_empty() {
                return Err(Break::Outage("a partition's queue has gone, or is full".into()));
            }
            taps[inlet].settle().await?;
            turn = inlet + 1;
        }
        Ok(())
    };
    let ended = outward.watch(context.post).or(sorting).await;
    outward.close().await;
    ended
}

/// A request, under a hash of its key. Poison goes by its bytes, so that one node keeps it, once.
fn sorted<'a>(context: Context<'a>, validator: &mut Validator, request: Request) -> Message<'a> {
    let Request { origin, is_update, body } = request;
    let hash = match validator.check(&body) {
        Ok(document) => {
            let key = context.gateway.plan().route(&document).key(&document);
            xxh3_64(&json::decode_bytes(key.of(document.json)))
        }
        Err(_) => xxh3_64(&body),
    };
    let message = Message::new(&context.plan.exchanges.partitions, format!("{hash:016x}"), body);
    let kind = if is_update { UPDATE } else { "ingest" };
    message.with(|it| it.with_type(kind.into())).with_header(ORIGIN_HEADER, &origin).mandatory()
}

fn unsorted(Delivery { exchange, routing_key, properties, data, .. }: Delivery) -> Request {
    let header = || properties.headers().as_ref()?.inner().get(ORIGIN_HEADER)?.as_long_string();
    let origin = header().map(|it| it.to_string().into());
    Request {
        origin: origin.unwrap_or_else(|| tap::origin(exchange.as_str(), routing_key.as_str())),
        is_update: properties.kind().as_ref().is_some_and(|it| it.as_str() == UPDATE),
        body: data,
    }
}

/// This node's disk may never be seen again, so a delivery is acknowledged only once all that comes
/// of it has left.
async fn work(context: Context<'_>, mut tap: Tap<'_>, database: Option<&Database>) -> Session {
    while let Some((_, deliveries)) = tap::next_of(std::slice::from_mut(&mut tap), 0).await? {
        let requests: Vec<_> = deliveries.into_iter().map(unsorted).collect();
        if let Some(database) = database {
            adopt(context, database, &requests).await?;
        }
        passed_on(context, &context.store(&requests, Intent::Replace).await?).await?;
        tap.settle().await?;
    }
    Ok(())
}

/// An update is to the document that CouchDB has, which another node may have stored or changed. So
/// that is first made the one that is stored here.
async fn adopt(context: Context<'_>, database: &Database, requests: &[Request]) -> Session {
    let Context { post, gateway, .. } = context;
    let mut validator = gateway.plan().validator(gateway.plan().limits);
    let updates = requests.iter().filter(|it| it.is_update);
    let ids: BTreeSet<String> =
        updates.filter_map(|it| Some(validator.check(&it.body).ok()?.id().into())).collect();
    for some in Vec::from_iter(ids.iter().map(String::as_str)).chunks(IDS_AT_ONCE) {
        let differing = loop {
            match database.differing(gateway, some).await {
                Ok(differing) => break differing,
                Err(cause) => post.hindered(SHARED_RECORD, Some(&format!("updates wait: {cause}"))),
            }
            sleep(RETRY_AFTER).await;
        };
        post.hindered(SHARED_RECORD, None);
        let records = differing.iter().map(|it| (CouchPlan::MIRROR.into(), &it[..]));
        gateway.submit_records(Intent::Adopt, records).await?;
    }
    Ok(())
}

/// Waits until some records, and what derives from them, are with the broker and in CouchDB.
async fn passed_on(Context { gateway, .. }: Context<'_>, answer: &Answer) -> Session {
    // An update may leave the transform service something to retract.
    while let Err(error) = gateway.settle(answer.actors | 1).await {
        match error {
            EngineError::Halted(_) => sleep(RETRY_AFTER).await,
            error => return Err(Break::Outage(error.to_string())),
        }
    }
    let end = gateway.store().committed().get();
    for route in gateway.transports() {
        if matches!(route.plan.pattern, Pattern::Publisher | Pattern::Mirror) {
            route.cursor.reached(end).await;
        }
    }
    Ok(())
}
