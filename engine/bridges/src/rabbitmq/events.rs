//! Actor events: telling the stack of this node's, and for an authority, archiving everyone's.

use super::broker::Broker;
use super::publisher::{Message, Publisher};
use super::tap::{self, Claim, Tap};
use super::{Context, EVENTS, manifests};
use crate::couchdb::{Database, Row};
use crate::routes::session::Session;
use futures_lite::FutureExt;
use lapin::message::Delivery;
use serde::{Deserialize, Serialize};
use starplane_codec::{Category, Refusal};
use starplane_pipeline::domain::DomainEvent;
use starplane_pipeline::transport::Count;
use starplane_runtime::mailbox::{self, Receiver, Sender};
use starplane_runtime::{Clock, SystemClock};
use std::time::Duration;
use ulid::Ulid;

const WAITING_MAX: usize = 1024;
const DTYPE: &str = "actorevent";
/// The actor that speaks for the whole node.
const SERVICE: &str = "starplane";

/// An event, as a server stores it. It is not a document.
#[derive(Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    #[serde(rename = "_id")]
    id: String,
    timestamp: u64,
    dtype: String,
    actor_name: String,
    component: String,
    event_type: String,
    generation: u64,
    details: String,
    source_id: String,
    trace_id: String,
}

impl Default for Event {
    fn default() -> Self {
        let (id, timestamp) = (Ulid::new().to_string(), SystemClock.unix_ms() as u64 / 1000);
        let [actor_name, component, event_type, details, source_id, trace_id] = Default::default();
        Self {
            id,
            timestamp,
            dtype: DTYPE.into(),
            actor_name,
            component,
            event_type,
            generation: 0,
            details,
            source_id,
            trace_id,
        }
    }
}

impl Event {
    fn of_service(event_type: &str, details: String) -> Self {
        let (actor_name, component) = (SERVICE.into(), SERVICE.into());
        Self { actor_name, component, event_type: event_type.into(), details, ..Self::default() }
    }

    fn of_domain(event: &DomainEvent) -> Self {
        let DomainEvent {
            domain,
            subdomain,
            event_type,
            trace_id,
            document_id,
            generation,
            payload,
            ..
        } = event;
        let id = [domain, subdomain]
            .into_iter()
            .flatten()
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join("/");
        let name = if id.is_empty() { SERVICE.into() } else { manifests::name_of(&id) };
        Self {
            component: payload["path"].as_str().unwrap_or(&name).into(),
            actor_name: name,
            generation: *generation,
            source_id: document_id.clone().unwrap_or_default(),
            trace_id: trace_id.map(|it| it.to_string()).unwrap_or_default(),
            ..Self::of_service(&event_type.replace('.', "-"), payload.to_string())
        }
    }

    /// Reads anyone's event, and fills in what it lacks.
    fn read(body: &[u8]) -> Result<Self, String> {
        if !body.trim_ascii().starts_with(b"{") {
            return Err("it is not a JSON object".into());
        }
        let mut event: Self = serde_json::from_slice(body).map_err(|error| error.to_string())?;
        if event.actor_name.is_empty() {
            event.actor_name.clone_from(&event.component);
        } else if event.component.is_empty() {
            event.component.clone_from(&event.actor_name);
        }
        let is_sound =
            [&event.id, &event.actor_name, &event.event_type].iter().all(|it| !it.is_empty());
        match is_sound && event.timestamp > 0 && event.dtype == DTYPE && !event.id.starts_with('_') {
            true => Ok(event),
            false => Err("it needs `eventType` and `actorName`, and any `_id`, `timestamp` and `dtype` must be valid".into()),
        }
    }

    fn json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("these are plain values")
    }
}

/// Sends this node's events. They are not worth a failure or a wait, so some may be lost.
pub(super) struct Announcer<'a> {
    context: Context<'a>,
    queue: (Sender<Event>, Receiver<Event>),
}

impl<'a> Announcer<'a> {
    pub fn new(context: Context<'a>) -> Self {
        let announcer = Self { context, queue: mailbox::bounded(WAITING_MAX) };
        let actors = manifests::actors(context).map(|(_, uri)| format!("{}@{uri}", uri.name()));
        announcer.say("service-start", format!("starplane {}", env!("CARGO_PKG_VERSION")));
        announcer.say(
            "service-ready",
            format!("starplane ready; actors={}", actors.collect::<Vec<_>>().join(",")),
        );
        announcer
    }

    fn say(&self, event_type: &str, details: String) {
        let _ = self.queue.0.try_send(Event::of_service(event_type, details));
    }

    /// Tells of a delivery that went to quarantine.
    pub fn refused(&self, category: &str) {
        self.say("parse-error", format!("category={category}"));
    }

    /// Sends events for as long as `work` goes on.
    pub async fn beside(&self, broker: &Broker, work: impl Future<Output = Session>) -> Session {
        let Context { post, gateway, plan } = self.context;
        let (publisher, heard) =
            (Publisher::open(broker, post).await?, gateway.events().subscribe(WAITING_MAX));
        let send = async |first: Event| {
            let own = std::iter::from_fn(|| self.queue.1.try_recv());
            let others = std::iter::from_fn(|| heard.try_recv()).map(|it| Event::of_domain(&it));
            let message = |event: Event| {
                Message::of_actor(
                    &plan.exchanges.events,
                    plan.keys.event.fill(&event.event_type),
                    event.json(),
                    None,
                )
            };
            let messages =
                std::iter::once(first).chain(own).chain(others.take(WAITING_MAX)).map(message);
            if let Err(cause) = publisher
                .send(messages.filter(|it| it.body.len() <= plan.message_bytes_max).collect())
                .await
            {
                post.warn(Count::Dropped, 1, format_args!("an event was not sent: {cause}"));
            }
        };
        let relaying = async {
            let others = async || heard.recv().await.map(|it| Event::of_domain(&it));
            while let Some(event) = self.queue.1.recv().or(others()).await {
                send(event).await;
            }
            std::future::pending().await
        };
        work.or(relaying).await?;
        send(Event::of_service("service-shutdown", String::new())).await;
        Ok(())
    }
}

/// If the node is an authority with CouchDB, stores the stack's events there. This ends only by
/// failing.
pub(super) async fn archive(context: Context<'_>, broker: &Broker) -> Session {
    let Context { post, gateway, plan } = context;
    let Some(couchdb) = context.archive() else { return std::future::pending().await };
    let database = Database::new(couchdb, &couchdb.events_database)?;
    let mut tap = Tap::open(context, broker, &plan.queues.events, Claim::Shared).await?;
    loop {
        let (mut events, mut sources, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        let mut refuse = |Delivery { exchange, routing_key, data, .. }, problem| {
            let refusal = Refusal::new(
                Category::Undecodable,
                "$",
                format!("the actor event cannot be stored: {problem}"),
            );
            refused.push((tap::origin(exchange.as_str(), routing_key.as_str()), refusal, data));
        };
        for delivery in tap.next().await? {
            match Event::read(&delivery.data) {
                Ok(event) => {
                    events.push(event.json());
                    sources.push(delivery);
                }
                Err(problem) => refuse(delivery, problem),
            }
        }
        let rows = loop {
            match async {
                database.open(true).await?;
                database.write(&events).await
            }
            .await
            {
                Ok(rows) => break rows,
                Err(cause) => {
                    post.hindered(EVENTS, Some(&format!("events wait in their queue: {cause}")))
                }
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        };
        post.hindered(EVENTS, None);
        // One in conflict has been stored before.
        for (row, delivery) in rows.into_iter().zip(sources) {
            if let Row::Refused(problem) = row {
                refuse(delivery, problem);
            }
        }
        post.warn(
            Count::RecordsRefused,
            refused.len() as u64,
            "refused an actor event; see `starplane quarantine list`",
        );
        gateway.set_aside(refused).await?;
        tap.settle().await?;
    }
}
