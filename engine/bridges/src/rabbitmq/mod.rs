//! RabbitMQ. `docs/rabbitmq.md` describes both roles, and `docs/scale-out.md` the partitions.
//!
//! ```text
//! inlets ─▶ inbox ─────────────────────────┬─▶ store ─▶ outbox ─▶ facts or requests, and targets
//!             └─▶ partitions, by their key ┘
//! ```
//!
//! One route consumes, and another publishes. They share no connection, so a broker that blocks its
//! publishers still gets the acknowledgements that let it free memory.
//!
//! # Invariants
//!
//! 1. A delivery is acknowledged only when its outcome is durable.
//! 2. A cursor passes a record only when the broker has confirmed its message.
//! 3. Nothing on the broker is changed or deleted. What is missing is declared.

mod broker;
mod events;
mod facts;
mod feed;
mod inbox;
mod manifests;
mod outbox;
mod partitions;
mod publisher;
mod scans;
mod sieve;
mod tap;
mod targets;
mod topology;

pub(crate) use scans::scan;

use crate::couchdb::Database;
use crate::routes::post::Post;
use crate::routes::session::Session;
use broker::Broker;
use futures_lite::FutureExt;
use futures_lite::future::try_zip;
use starplane_pipeline::Gateway;
use starplane_pipeline::transport::{CouchPlan, Count, RabbitPlan, Role};
use targets::Dispatcher;

/// The parts of a route that report trouble, after the session itself.
const BLOCKED: usize = 1;
const UNROUTABLE: usize = 2;
const EVENTS: usize = 3;
const SHARED_RECORD: usize = 4;

/// What each part of a session works with.
#[derive(Clone, Copy)]
struct Context<'a> {
    post: &'a Post,
    gateway: &'a Gateway,
    plan: &'a RabbitPlan,
}

impl<'a> Context<'a> {
    fn new(post: &'a Post, gateway: &'a Gateway) -> Self {
        Self { post, gateway, plan: gateway.plan().rabbitmq.as_ref().expect("it has these routes") }
    }

    /// Where the stack's events are kept, if that is this node's job.
    fn archive(self) -> Option<&'a CouchPlan> {
        self.gateway.plan().couchdb.as_ref().filter(|_| self.plan.role == Role::Authority)
    }

    /// The database that the node shares with other authorities, if it does.
    fn shared_record(self) -> Session<Option<Database>> {
        let shared = self.archive().filter(|_| self.plan.partitions > 0);
        shared.map(|it| Database::new(it, &it.database)).transpose()
    }

    /// Connects, declares what is missing, and does `work` until that ends or the broker is lost.
    async fn session(self, work: impl AsyncFnOnce(&Broker) -> Session) -> Session {
        let broker = Broker::connect(self).await?;
        let working = async {
            topology::declare(self, &broker).await?;
            self.post.count(Count::Connections, 1);
            work(&broker).await
        };
        let ended = broker.watch(self.post).or(working).await;
        broker.close().await;
        ended
    }
}

/// One session of the route that consumes.
pub(crate) async fn consume(post: &Post, gateway: &Gateway) -> Session {
    let context = Context::new(post, gateway);
    let work = async |broker: &Broker| {
        let documents = async {
            match context.plan.partitions {
                0 => inbox::consume(context, broker).await,
                _ => partitions::share(context, broker).await,
            }
        };
        documents.or(events::archive(context, broker)).await
    };
    context.session(work).await
}

/// One session of a source that has a queue.
pub(crate) async fn decode(post: &Post, gateway: &Gateway, queue: &str) -> Session {
    let context = Context::new(post, gateway);
    context.session(async |broker| feed::consume(context, broker, queue).await).await
}

/// One life of the route that publishes.
pub(crate) fn publish(post: &Post, gateway: &Gateway) -> Result<(), String> {
    let context = Context::new(post, gateway);
    let dispatcher =
        (context.plan.role == Role::Authority).then(|| Dispatcher::open(context)).transpose()?;
    let announcer = events::Announcer::new(context);
    let work = async |broker: &Broker| {
        let targets = async {
            match &dispatcher {
                Some(dispatcher) => dispatcher.run(broker).await,
                None => Ok(()),
            }
        };
        manifests::publish(context, broker).await?;
        post.ready();
        let both =
            async { try_zip(outbox::follow(context, broker, &announcer), targets).await.map(drop) };
        announcer.beside(broker, both).await
    };
    post.persist(async || context.session(&work).await)?;
    dispatcher.iter().try_for_each(|it| it.timetable.save_now())
}
