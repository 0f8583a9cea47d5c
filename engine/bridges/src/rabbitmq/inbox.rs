//! Deliveries become requests, and requests get durable outcomes.

use super::broker::Broker;
use super::tap::{self, Claim, Tap};
use super::{Context, facts, topology};
use crate::routes::session::Session;
use futures_util::future::try_join_all;
use lapin::message::Delivery;
use starplane_codec::json;
use starplane_pipeline::Answer;
use starplane_pipeline::transport::{Count, Role};
use starplane_store::{Intent, Kind};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::timeout;

/// The positions of two of [the inlets](starplane_pipeline::transport::RabbitPlan::inlets).
const NEW: usize = 0;
const UPDATED: usize = 2;
/// Another consumer may be taking a queue's backlog, so it is counted again after this long.
const PATIENCE: Duration = Duration::from_millis(100);

/// One record, to be stored.
pub(super) struct Request {
    pub origin: Arc<str>,
    pub is_update: bool,
    pub body: Vec<u8>,
}

impl<'a> Context<'a> {
    /// A body, if it is a JSON object that can be looked into.
    pub fn object<'b>(&self, body: &'b [u8]) -> Option<&'b [u8]> {
        Some(body.trim_ascii())
            .filter(|it| json::is_object(it, self.gateway.plan().limits.depth_max))
    }

    pub fn id_in(&self, body: &[u8]) -> Option<String> {
        let token = json::find(self.object(body)?, "_id").filter(|it| it[0] == b'"')?;
        Some(json::decode(token).into())
    }

    pub async fn inlets(self, broker: &Broker, claim: Claim) -> lapin::Result<Vec<Tap<'a>>> {
        let mut taps = Vec::new();
        for (queue, _) in self.plan.inlets() {
            taps.push(Tap::open(self, broker, queue, claim).await?);
        }
        Ok(taps)
    }

    /// What some deliveries from an inlet ask for. A fact about an update asks for nothing.
    pub fn requests(&self, inlet: usize, deliveries: Vec<Delivery>) -> Vec<Request> {
        let request = |Delivery { exchange, routing_key, data, .. }| {
            let body = match self.plan.role {
                Role::Worker => self.object(&data).map(facts::document_in).unwrap_or(data),
                _ if inlet == UPDATED && self.object(&data).is_some_and(facts::is_of_update) => {
                    return None;
                }
                _ => data,
            };
            let origin = tap::origin(exchange.as_str(), routing_key.as_str());
            Some(Request { origin, is_update: inlet != NEW, body })
        };
        deliveries.into_iter().filter_map(request).collect()
    }

    /// Stores requests in order. Those that are updates have this `intent`.
    pub async fn store(&self, requests: &[Request], intent: Intent) -> Session<Answer> {
        let mut answer = Answer::default();
        for run in requests.chunk_by(|a, b| a.is_update == b.is_update) {
            let intent = if run[0].is_update { intent } else { Intent::Ingest };
            let records = run.iter().map(|it| (it.origin.clone(), &it.body[..]));
            answer.append(self.gateway.submit_records(intent, records).await?);
        }
        if let Some(first) = answer.refused.first() {
            let problem = format_args!(
                "refused a record as {}; see `starplane quarantine list`",
                first.refusal.category
            );
            self.post.warn(Count::RecordsRefused, answer.counts.refused(), problem);
        }
        self.post.warn(
            Count::Dropped,
            answer.unkept,
            "quarantine is full, so a refused record was not kept",
        );
        Ok(answer)
    }
}

/// Consumes the inlets, for a node that has no partitions.
pub(super) async fn consume(context: Context<'_>, broker: &Broker) -> Session {
    let (mut taps, mut turn) = (context.inlets(broker, Claim::Shared).await?, 0);
    context.post.working();
    while let Some((inlet, deliveries)) = tap::next_of(&mut taps, turn).await? {
        let requests = context.requests(inlet, deliveries);
        if inlet != NEW && is_any_absent(context, &requests).await? {
            catch_up(context, &mut taps[NEW]).await?;
        }
        context.store(&requests, Intent::Amend).await?;
        taps[inlet].settle().await?;
        turn = inlet + 1;
    }
    Ok(())
}

async fn is_any_absent(context: Context<'_>, updates: &[Request]) -> Session<bool> {
    let ids: Vec<_> = updates.iter().filter_map(|it| context.id_in(&it.body)).collect();
    let is_absent = async |id: &String| {
        context.gateway.store().get(id).await.map(|it| {
            it.is_none_or(|it| matches!(it.label.kind, Kind::Tombstone | Kind::Placeholder))
        })
    };
    for some in ids.chunks(64) {
        if try_join_all(some.iter().map(is_absent)).await?.contains(&true) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// An update has a queue of its own, and may have passed its document. So this first stores the new
/// documents that were sent before now.
async fn catch_up(context: Context<'_>, new: &mut Tap<'_>) -> Session {
    let backlog = async |tap: &Tap<'_>| topology::backlog(&tap.channel, &tap.queue).await;
    let mut left = backlog(new).await? as usize + usize::from(context.plan.prefetch);
    while left > 0 {
        // What had left the queue by one answer is here by the next.
        let is_last = backlog(new).await? == 0 && backlog(new).await.is_ok();
        if let Ok(deliveries) =
            timeout(if is_last { Duration::ZERO } else { PATIENCE }, new.next()).await
        {
            let requests = context.requests(NEW, deliveries?);
            context.store(&requests, Intent::Ingest).await?;
            new.settle().await?;
            left = left.saturating_sub(requests.len());
        }
        if is_last {
            break;
        }
    }
    Ok(())
}
