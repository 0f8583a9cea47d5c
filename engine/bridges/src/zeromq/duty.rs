//! One life of one route, as the code on its reactor sees it.
//!
//! Each life has a libzmq context of its own. Ending a context is the only way to know that its
//! ports are free, and a flood on one route then costs no other its I/O thread or its handshakes.

use super::reactor::{Reactor, Served};
use super::zap;
use futures_lite::FutureExt;
use starplane_pipeline::transport::{Count, Security, Transport, TransportPlan};
use starplane_runtime::supervision::{Life, Trouble};
use starplane_runtime::{Watermark, lock};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

/// How long a route that is stopping waits for what it has taken to be answered.
pub(crate) const LAST_ANSWERS: Duration = Duration::from_secs(5);

/// This many of a route's refusals are named in the log. The rest are only counted.
const WARNINGS_MAX: u64 = 5;

/// The context in which this process's `inproc` routes are. It has no thread until it is used.
pub fn inproc_context() -> zmq::Context {
    static SHARED: LazyLock<zmq::Context> = LazyLock::new(zmq::Context::new);
    SHARED.clone()
}

pub(crate) struct Duty {
    pub transport: Arc<Transport>,
    pub reactor: Reactor,
    pub context: zmq::Context,
    /// A client's reactor has no supervisor.
    life: Option<Life>,
    /// Raised when it is to stop.
    stopping: Watermark,
    /// What is wrong, by the part that says so.
    troubles: RefCell<BTreeMap<usize, String>>,
}

impl Duty {
    /// Runs a life on this thread. All its sockets are closed when this returns.
    pub fn perform(
        transport: Arc<Transport>,
        life: Option<Life>,
        stopping: Watermark,
        serve: impl AsyncFnOnce(&Rc<Self>) -> Served,
    ) -> Served {
        *lock(&transport.addresses) = transport.plan.addresses.clone();
        let (context, reactor, troubles) =
            (zmq::Context::new(), Reactor::default(), Default::default());
        let duty = Rc::new(Self { transport, reactor, context, life, stopping, troubles });
        // Without a handler libzmq admits any key, so this is opened first and closed last.
        let is_server = matches!(duty.plan().security, Security::CurveServer(_));
        let _handler = is_server.then(|| zap::start(&duty)).transpose()?;
        let result = duty.reactor.run(serve(&duty));
        duty.transport.link.report(Err("is stopped"));
        result
    }

    pub fn plan(&self) -> &TransportPlan {
        &self.transport.plan
    }

    #[inline]
    pub fn count(&self, count: Count, amount: u64) {
        self.transport.meter.add(count, amount);
    }

    /// Counts something that went wrong, and names the first few in the log.
    pub fn warn(&self, count: Count, amount: u64, problem: impl std::fmt::Display) {
        if amount > 0 && self.transport.meter.get(count) < WARNINGS_MAX {
            tracing::warn!("{}: {problem}", self.plan().path());
        }
        self.count(count, amount);
    }

    /// Says that its sockets are open.
    pub fn ready(&self) {
        self.life.iter().for_each(Life::ready);
    }

    /// Says what keeps one of its parts from working, or that nothing does.
    pub fn report(&self, part: usize, cause: Option<&str>) {
        let mut troubles = self.troubles.borrow_mut();
        match cause {
            Some(cause) => troubles.insert(part, cause.into()),
            None => troubles.remove(&part),
        };
        let first = troubles.values().next().cloned();
        let trouble = first.map(|cause| Trouble { cause, is_lasting: false });
        self.life.iter().for_each(|life| life.report(trouble.clone()));
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.get() > 0
    }

    pub async fn stopping(&self) {
        self.stopping.reached(1).await;
    }

    /// Runs `work` until it is time to stop, and for `grace` more.
    pub async fn until_stop(&self, grace: Duration, work: impl Future<Output = Served>) -> Served {
        let late = async {
            self.stopping().await;
            self.sleep(grace).await;
            Ok(())
        };
        late.or(work).await
    }

    /// Waits a little for what it has taken to be answered.
    pub async fn finish(&self) {
        self.reactor.timers.within(LAST_ANSWERS, self.reactor.errands_ended()).await;
    }

    pub async fn sleep(&self, time: Duration) {
        self.reactor.timers.sleep_until(std::time::Instant::now() + time).await;
    }
}
