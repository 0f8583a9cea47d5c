//! The log, as messages: an authority's facts and copies of quarantine, or a worker's requests.

use super::broker::Broker;
use super::events::Announcer;
use super::facts::{self, Sequences};
use super::publisher::{Message, Publisher};
use super::{Context, UNROUTABLE, tap};
use crate::routes::session::{Break, Session};
use futures_util::{TryStreamExt, stream};
use serde_json::json;
use starplane_codec::{Category, Excerpt, Refusal};
use starplane_pipeline::Page;
use starplane_pipeline::transport::{Count, RabbitPlan, Role};
use starplane_store::{Address, Content, Kind, Logged, Quarantined};
use std::time::Duration;

/// A load is sent once it has this much, or the log has no more.
const LOAD_MESSAGES: usize = 1000;
const LOAD_BYTES: usize = 4 << 20;
const RETRY_MIN: Duration = Duration::from_millis(500);
const RETRY_MAX: Duration = Duration::from_secs(10);
/// How much of a refused record is in the copy that is published.
const COPIED_BYTES_MAX: usize = 1 << 20;

struct Outbox<'a> {
    context: Context<'a>,
    announcer: &'a Announcer<'a>,
    sequences: Sequences,
    position: u64,
}

/// Sends what is committed, until it is time to stop.
pub(super) async fn follow<'a>(
    context: Context<'a>,
    broker: &Broker,
    announcer: &'a Announcer<'a>,
) -> Session {
    let (Context { post, gateway, plan }, cursor) = (context, &context.post.transport.cursor);
    let (publisher, position) = (&Publisher::open(broker, post).await?, cursor.get());
    if position >= gateway.store().committed().get() {
        post.working();
    }
    let outbox = Outbox {
        context,
        announcer,
        sequences: Sequences::new(gateway.store().read_ahead()),
        position,
    };
    let loads = stream::try_unfold(outbox, async |mut outbox| {
        Ok::<_, Break>(outbox.next_load().await?.map(|load| ((load, outbox.position), outbox)))
    });
    let send = |(load, end): (Vec<Message<'a>>, u64)| {
        let sent = publisher.send(load);
        async move {
            let (mut untaken, mut pause) = (sent.await?, RETRY_MIN);
            while let Some((_, first)) = untaken.first() {
                post.working();
                post.count(Count::Unroutable, 1);
                post.hindered(
                    UNROUTABLE,
                    Some(&format!("{}, so documents wait in the log", first.untaken())),
                );
                tokio::time::sleep(pause).await;
                pause = RETRY_MAX.min(2 * pause);
                untaken = publisher.send(untaken.into_iter().map(|it| it.1).collect()).await?;
            }
            Ok(end)
        }
    };
    let in_flight = if plan.role == Role::Worker { 1 } else { 3 };
    let mut confirmed = std::pin::pin!(loads.map_ok(send).try_buffered(in_flight));
    while let Some(end) = confirmed.try_next().await? {
        cursor.raise(end);
        post.hindered(UNROUTABLE, None);
        post.working();
    }
    Ok(())
}

impl<'a> Outbox<'a> {
    async fn next_load(&mut self) -> Session<Option<Vec<Message<'a>>>> {
        let (Context { post, gateway, plan }, mut load) = (self.context, Vec::new());
        let is_wanted = |it: &Logged| match it.label.kind {
            Kind::Sent => plan.role == Role::Authority && !it.label.is_imported(),
            Kind::Placeholder => it.replaces.is_none(),
            kind => matches!(kind, Kind::Derived | Kind::Quarantined),
        };
        for _ in 0..16 {
            let Some(page) = post.next_page(gateway, self.position, is_wanted).await? else {
                return Ok(None);
            };
            self.read(&page, &mut load).await?;
            self.position = page.end;
            let bytes: usize = load.iter().map(|it| it.body.len()).sum();
            if load.len() >= LOAD_MESSAGES
                || bytes >= LOAD_BYTES
                || page.end >= gateway.store().committed().get()
            {
                break;
            }
        }
        Ok(Some(load))
    }

    async fn read(&mut self, page: &Page, load: &mut Vec<Message<'a>>) -> Session {
        let (Context { post, gateway, plan }, mut unsent) = (self.context, Vec::new());
        let replaced: Vec<_> = page.records().filter_map(|(it, _)| it.replaces).collect();
        let mut upcoming = &replaced[..];
        for (logged, _) in page.records() {
            upcoming = &upcoming[usize::from(logged.replaces.is_some())..];
            if logged.label.kind == Kind::Quarantined {
                load.extend(
                    Quarantined::of(&logged.to_record()).and_then(|it| self.tell_of(it, &logged)),
                );
                continue;
            }
            let message = self.message(&logged, upcoming).await?;
            if message.body.len() <= plan.message_bytes_max {
                load.push(message);
                continue;
            }
            let problem = format!(
                "it is stored, but was not published: its message has {} bytes, and `rabbitmq.message_bytes_max` is {}",
                message.body.len(),
                plan.message_bytes_max
            );
            post.warn(
                Count::Oversized,
                1,
                "a document is too long for the broker; see `starplane quarantine list`",
            );
            unsent.push((
                RabbitPlan::PUBLISHER.into(),
                Refusal::new(Category::ProcessingFailure, "$", problem),
                logged.body.into(),
            ));
        }
        Ok(gateway.set_aside(unsent).await?)
    }

    /// What the stack is told of a document.
    async fn message(&mut self, logged: &Logged<'_>, upcoming: &[Address]) -> Session<Message<'a>> {
        let (RabbitPlan { exchanges, keys, role, .. }, dtype) = (self.context.plan, logged.dtype());
        let sequence = self.sequences.of(logged, upcoming).await?;
        if *role == Role::Worker {
            let key = if sequence == 1 { &keys.ingest } else { &keys.update }.fill(&dtype);
            return Ok(Message::of_actor(
                &exchanges.documents,
                key,
                logged.body.into(),
                Some(&dtype),
            ));
        }
        let key = if sequence == 1 { &keys.new } else { &keys.updated }.fill(&dtype);
        let (body, event) =
            facts::fact(logged.body, sequence, self.sequences.mutation_id(logged).await?);
        Ok(Message::new(&exchanges.documents, key, body)
            .with(|it| it.with_message_id(event.into())))
    }

    /// Announces a delivery that was refused. An authority also publishes a copy, as a server does.
    fn tell_of(&self, note: Quarantined, logged: &Logged) -> Option<Message<'a>> {
        let Context { gateway, plan, .. } = self.context;
        let (exchange, key) = note.file.strip_prefix(tap::ORIGIN)?.split_once('/')?;
        self.announcer.refused(&note.error);
        if plan.role == Role::Worker {
            return None;
        }
        let class = match &*note.error {
            error if error == Category::Conflict.name() => "conflict",
            error if error == Category::ProcessingFailure.name() => "permanent",
            _ => "schema-invalid",
        };
        let (Content::Whole(body) | Content::Excerpt(Excerpt { prefix: body, .. })) = &note.content;
        // An escape has six bytes.
        let body = &body[..body.len().min(COPIED_BYTES_MAX).min(plan.message_bytes_max / 12)];
        let serial =
            u128::from(gateway.store().id() as u32) << 48 | u128::from(logged.address.get());
        let ulid = ulid::Ulid::from_parts(note.unix_ms as u64, serial).to_string();
        let (id, time) = (
            format!("quarantine:{ulid}"),
            jiff::Timestamp::from_second(note.unix_ms / 1000).ok()?.to_string(),
        );
        let record = json!({
            "_id": id, "type": "_server_quarantine", "status": "quarantined", "failure_class": class,
            "failure_reason": format!("{}: {}", note.path, note.message), "condition_type": note.error,
            "original_exchange": exchange, "original_routing_key": key,
            "original_body": String::from_utf8_lossy(body), "original_properties": {},
            "message_id": ulid, "trace_id": ulid, "attempt_count": 0,
            "first_seen_at": time, "received_at": time, "failed_at": time,
            "replayed_at": null, "replay_count": 0,
        });
        let copy = Message::new(
            &plan.exchanges.quarantine,
            plan.keys.quarantine.fill(class),
            record.to_string().into(),
        );
        Some(copy.with(|it| it.with_message_id(id.into()).with_correlation_id(ulid.into())))
            .filter(|it| it.body.len() <= plan.message_bytes_max)
    }
}
