//! The actors' outputs and events, on a connection of their own that is made when it is needed.

use crate::rabbitmq::Context;
use crate::rabbitmq::broker::Broker;
use crate::rabbitmq::publisher::{Message, Publisher};
use crate::routes::session::Session;
use crate::scans::{Job, Outlet};
use serde_json::json;
use starplane_domains::bbp::{Fault, Output};
use starplane_pipeline::transport::{Count, Queued, Template};
use starplane_runtime::mailbox::{self, Receiver, Sender};
use starplane_runtime::{Clock, SystemClock, Watermark};
use std::cell::{Cell, RefCell};
use std::time::Duration;
use tokio::time::timeout;

const EVENTS_MAX: usize = 4096;
const SERVICE: &str = "bbp-service";

pub(super) struct BrokerOutlet<'a> {
    context: Context<'a>,
    queued: &'a Queued,
    timeouts: Vec<(&'static str, Duration)>,
    broker: tokio::sync::Mutex<Option<Broker>>,
    /// A channel has one batch in flight, so that a message that comes back is known to be of that.
    idle: RefCell<Vec<Publisher<'a>>>,
    events: (Sender<Message<'a>>, Receiver<Message<'a>>),
    /// How many events have been said, and how many of those sent or lost.
    said: Cell<u64>,
    told: Watermark,
}

impl<'a> BrokerOutlet<'a> {
    pub fn new(
        context: Context<'a>,
        queued: &'a Queued,
        timeouts: Vec<(&'static str, Duration)>,
    ) -> Self {
        let (broker, idle, said, told) = Default::default();
        Self {
            context,
            queued,
            timeouts,
            broker,
            idle,
            events: mailbox::bounded(EVENTS_MAX),
            said,
            told,
        }
    }

    async fn publisher(&self) -> Session<Publisher<'a>> {
        if let Some(idle) =
            std::iter::from_fn(|| self.idle.borrow_mut().pop()).find(Publisher::is_open)
        {
            return Ok(idle);
        }
        let mut broker = self.broker.lock().await;
        let connected = match broker.take().filter(Broker::is_connected) {
            Some(connected) => connected,
            None => Broker::connect(self.context).await?,
        };
        Publisher::open(broker.insert(connected), self.context.post).await
    }

    /// Returns those that no queue took.
    async fn attempt(&self, messages: Vec<Message<'a>>) -> Result<Vec<Message<'a>>, String> {
        let sending = async {
            let publisher = self.publisher().await?;
            let untaken = publisher.send(messages).await?;
            self.idle.borrow_mut().push(publisher);
            Session::Ok(untaken.into_iter().map(|it| it.1).collect())
        };
        let sent = timeout(self.queued.confirm_timeout, sending).await;
        sent.map_err(|_| "the broker has not confirmed in time")?.map_err(|it| it.to_string())
    }

    async fn publish(
        &self,
        job: &Job<'_>,
        keys: &Template,
        outputs: &[Output],
    ) -> Result<(), Fault> {
        let (Context { post, plan, .. }, delays) = (self.context, &self.queued.retry_delays);
        if outputs.iter().any(|it| it.json.len() > plan.message_bytes_max) {
            return Err(Fault::Permanent("an output is too large for the broker".into()));
        }
        let message = |it: &Output| {
            Message::of_actor(
                &plan.exchanges.documents,
                keys.fill(it.dtype),
                it.json.clone(),
                Some(it.dtype),
            )
        };
        let attempts = async {
            let mut rest = None;
            for attempt in 0.. {
                let problem = match self
                    .attempt(rest.take().unwrap_or_else(|| outputs.iter().map(message).collect()))
                    .await
                {
                    Ok(untaken) if untaken.is_empty() => break,
                    Ok(untaken) => match untaken.iter().find(|it| it.was_returned) {
                        Some(returned) => {
                            post.count(Count::Unroutable, 1);
                            return Err(Fault::Permanent(format!(
                                "unroutable: no queue is bound to {}",
                                returned.key
                            )));
                        }
                        None => format!(
                            "the broker has refused a message to {}",
                            rest.insert(untaken)[0].key
                        ),
                    },
                    Err(problem) => problem,
                };
                self.event(
                    "publisher-0",
                    &job.source_id(),
                    "publish-error",
                    format!("kind=transient; attempt={}; {problem}", attempt + 1),
                );
                if attempt + 1 == self.queued.attempts_max {
                    return Err(Fault::Transient(problem));
                }
                tokio::time::sleep(delays[attempt.min(delays.len() - 1)]).await;
            }
            Ok(())
        };
        let limit = self
            .timeouts
            .iter()
            .find(|it| it.0 == job.actor)
            .map_or(self.queued.confirm_timeout, |it| it.1);
        timeout(limit, attempts).await.map_err(|_| {
            Fault::Transient(format!("its outputs were not confirmed within {limit:?}"))
        })?
    }

    fn event(&self, actor: &str, source: &str, event_type: &str, details: String) {
        let (plan, timestamp) = (self.context.plan, SystemClock.unix_ms() / 1000);
        let body = json!({
            "_id": ulid::Ulid::new().to_string(), "timestamp": timestamp, "dtype": "actorevent", "actorName": actor,
            "eventType": event_type, "details": details, "sourceId": source, "generation": 0,
        });
        let message = Message::of_actor(
            &plan.exchanges.events,
            plan.keys.event.fill(event_type),
            body.to_string().into(),
            None,
        );
        match self.events.0.try_send(message) {
            Ok(()) => self.said.update(|it| it + 1),
            Err(_) => self.context.post.count(Count::Dropped, 1),
        }
    }

    /// Says something of the whole service.
    pub fn announce(&self, event_type: &str, details: String) {
        self.event(SERVICE, "", event_type, details);
    }

    /// Sends events, each once at most. This never ends.
    pub async fn tell<T>(&self) -> T {
        while let Some(first) = self.events.1.recv().await {
            let all: Vec<_> = std::iter::once(first)
                .chain(std::iter::from_fn(|| self.events.1.try_recv()))
                .collect();
            let count = all.len() as u64;
            self.context
                .post
                .count(Count::Dropped, self.attempt(all).await.map_or(count, |it| it.len() as u64));
            self.told.raise(self.told.get() + count);
        }
        std::future::pending().await
    }

    pub async fn all_told(&self) {
        self.told.reached(self.said.get()).await;
    }

    pub async fn close(&self) {
        if let Some(broker) = self.broker.lock().await.take() {
            broker.close().await;
        }
    }
}

impl Outlet for BrokerOutlet<'_> {
    async fn send(&self, job: &Job<'_>, outputs: Vec<Output>) -> Result<(), Fault> {
        self.publish(job, &self.context.plan.keys.ingest, &outputs).await
    }

    /// An old server takes updates on the key that a strict one announces them on.
    async fn update(&self, job: &Job<'_>, output: Output) -> Result<(), Fault> {
        let (keys, outputs) = (&self.context.plan.keys, [output]);
        match self.publish(job, &keys.update, &outputs).await {
            Err(Fault::Permanent(_)) => self.publish(job, &keys.updated, &outputs).await,
            sent => sent,
        }
    }

    fn say(&self, job: &Job<'_>, event: &str, details: String) {
        self.event(&job.actor_name(), &job.source_id(), event, details);
    }
}
