//! A reactor as a supervised component. Its life is its thread's.

use super::Station;
use super::post::{LAST_ANSWERS, Post};
use crate::zeromq::patterns::{self, Relays};
use crate::{couchdb, rabbitmq, scans, services, sources};
use futures_lite::FutureExt;
use starplane_pipeline::transport::{Pattern, Transport};
use starplane_runtime::supervision::{Actor, Fault, Life, Reason, panic_text};
use starplane_runtime::{Watermark, confine, oneshot};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// A cursor that has moved is saved this soon, so that a crash repeats little.
const SAVE_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Supervised {
    pub transport: Arc<Transport>,
    pub station: Station,
    pub cpus: Vec<usize>,
    pub relays: Relays,
    pub threads: Weak<()>,
}

/// Some routes' threads. Dropping it waits a while for them to end, and so to let go of the engine.
#[derive(Default)]
pub struct Threads(pub(super) Arc<()>);

impl Drop for Threads {
    fn drop(&mut self) {
        let deadline = Instant::now() + LAST_ANSWERS;
        while Arc::strong_count(&self.0) > 1 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Tells a thread to stop, even if its life is abandoned.
#[derive(Default)]
struct Stopper(Watermark);

impl Drop for Stopper {
    fn drop(&mut self) {
        self.0.raise(1);
    }
}

impl Actor for Supervised {
    async fn live(&mut self, life: &Life) -> Result<(), Fault> {
        let failure =
            |error: &dyn ToString| Fault::new(Reason::TransportFailure, error.to_string());
        let ((ended, ending), stopper) = (oneshot::channel(), Stopper::default());
        let (own, own_life, stopping) = (self.clone(), life.clone(), stopper.0.clone());
        let run = move || {
            // A library's threads start from this one, and so keep to the same CPUs.
            confine(&own.cpus).map_err(|error| failure(&error))?;
            let post = Post::new(own.transport.clone(), Some(own_life), stopping);
            let result = catch_unwind(AssertUnwindSafe(|| own.serve(post)));
            own.transport.link.report(Err("is stopped"));
            result.map_err(|panic| failure(&panic_text(&*panic)))?.map_err(|error| failure(&error))
        };
        let plan = &self.transport.plan;
        let name = if plan.pattern.is_zeromq() { "zeromq" } else { &plan.name };
        let thread = std::thread::Builder::new().name(name.into()).stack_size(8 << 20);
        let counted = self.threads.upgrade();
        thread
            .spawn(move || (ended.send(run()), drop(counted)))
            .map_err(|error| failure(&error))?;
        let stopping = async {
            life.stop_requested().await;
            stopper.0.raise(1);
            std::future::pending().await
        };
        let saving = async {
            self.save_cursor().await;
            std::future::pending().await
        };
        ending.or(stopping).or(saving).await.map_err(|error| failure(&error))?
    }
}

impl Supervised {
    fn serve(&self, post: Post) -> Result<(), String> {
        match (&self.station, post.plan().pattern) {
            (Station::Node(gateway), Pattern::Consumer) => {
                post.persist(async || rabbitmq::consume(&post, gateway).await)
            }
            (Station::Node(gateway), Pattern::Publisher) => rabbitmq::publish(&post, gateway),
            (Station::Node(gateway), Pattern::Mirror) => {
                post.persist(async || couchdb::mirror(&post, gateway).await)
            }
            (Station::Node(gateway), Pattern::Source) => sources::serve(&post, gateway),
            (Station::Node(gateway), Pattern::Scanner) => scans::serve(&post, gateway),
            (Station::Node(gateway), Pattern::Service) => services::serve(&post, gateway),
            (station, _) => {
                patterns::serve(post, station, &self.relays).map_err(|it| it.to_string())
            }
        }
    }

    async fn save_cursor(&self) {
        let (Station::Node(gateway), cursor) = (&self.station, &self.transport.cursor) else {
            return;
        };
        let mut saved = cursor.get();
        loop {
            cursor.reached(saved + 1).await;
            gateway.timers().sleep_until(Instant::now() + SAVE_AFTER).await;
            saved = cursor.get();
            if gateway.store().save_cursors().await.is_err() {
                return;
            }
        }
    }
}
