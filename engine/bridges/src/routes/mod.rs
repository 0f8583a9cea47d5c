//! A process's routes, each a supervised thread.
//!
//! ```text
//! /user/transports
//!   /<route>
//!     /process    a domain's own, if the node starts that
//!     /reactor    the thread that owns the route's sockets or connections
//! ```

mod child;
pub(crate) mod post;
pub(crate) mod session;
mod thread;

use crate::zeromq::patterns::Relays;
use child::Process;
use futures_util::future::join_all;
use starplane_pipeline::Gateway;
use starplane_pipeline::transport::{Recipient, Transport};
use starplane_runtime::supervision::{
    Class, Component, Kind, Notice, Operation, Policy, Registry, Spec, Stop, Tree,
};
use starplane_runtime::{Runtime, mailbox};
use std::sync::Arc;
use std::time::Duration;
use thread::Supervised;
pub use thread::Threads;

/// How many events may wait between the two halves of a proxy.
const RELAYED_MAX: usize = 256;
/// A reactor has its own, shorter, limits on each step of a stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(12);

/// What a process's routes lead to.
#[derive(Clone)]
pub enum Station {
    /// An engine.
    Node(Gateway),
    /// Shards alone. Every route must be a `router` with the codec `rkyv`.
    Shards(Arc<dyn Recipient>),
}

/// Why a route could not start.
#[derive(Debug, thiserror::Error)]
#[error("the route `{route}` cannot start: {problem}")]
pub struct RouteError {
    route: String,
    problem: String,
}

/// A process's running routes. They end with the runtime that supervises them.
pub struct Routes {
    registry: Registry,
    /// Each of their threads holds this too.
    threads: Arc<()>,
    routes: Vec<(Arc<Transport>, Arc<Component>)>,
}

impl Routes {
    /// Starts a reactor for each of `transports`, on `cpus`, and waits until all have their sockets.
    pub fn start(
        runtime: &Runtime,
        transports: &[Arc<Transport>],
        station: Station,
        cpus: &[usize],
    ) -> Result<Self, RouteError> {
        let mut tree = match &station {
            Station::Node(gateway) => Tree::new(runtime.timers(), gateway.observer()),
            Station::Shards(_) => Tree::new(runtime.timers(), |notice: Notice| notice.log()),
        };
        let control = runtime.control_dispatcher("transports");
        let relays: Vec<_> = transports.iter().map(|_| mailbox::bounded(RELAYED_MAX)).collect();
        let (mut routes, threads) = (Vec::new(), Arc::new(()));
        for (transport, (_, relayed)) in transports.iter().zip(&relays) {
            let (plan, mut children) = (&transport.plan, Vec::new());
            if let Some(child) = &plan.child {
                let process = Process { route: plan.clone(), plan: child.clone() };
                let spec = Spec::new(format!("{}/process", plan.path()), Kind::Worker);
                children.push(tree.worker(spec, &control, 0, process));
            }
            let publisher =
                transports.iter().position(|it| Some(&it.plan.name) == plan.forward_to.as_ref());
            let reactor = Supervised {
                transport: transport.clone(),
                station: station.clone(),
                cpus: cpus.into(),
                threads: Arc::downgrade(&threads),
                relays: Relays {
                    from: relayed.clone(),
                    to: publisher.map(|it| (transports[it].clone(), relays[it].0.clone())),
                },
            };
            let spec = Spec::new(format!("{}/reactor", plan.path()), Kind::TransportReactor);
            children.push(tree.worker(spec, &control, 0, reactor));
            // One that spends its budget stays failed, and takes no other with it.
            let spec = Spec {
                class: Class::Temporary,
                optional: !plan.required,
                ..Spec::new(plan.path(), Kind::Supervisor)
            };
            let policy = Policy {
                stop_timeout: plan.supervision.stop_timeout.max(STOP_TIMEOUT),
                ..plan.supervision
            };
            let route = tree.supervisor(spec, policy, &control, children);
            transport.component.get_or_init(|| route.clone());
            routes.push((transport.clone(), route));
        }
        let (spec, children) =
            (Spec::new("/user/transports", Kind::Supervisor), routes.iter().map(|it| it.1.clone()));
        let policy = Policy { stop_timeout: 3 * STOP_TIMEOUT, ..Policy::default() };
        tree.supervisor(spec, policy, &control, children.collect());
        let routes = Self { registry: tree.start(), threads, routes };
        routes.await_start(runtime).map(|()| routes)
    }

    /// A route that fails before it has ever run is a mistake in the configuration or on the host.
    fn await_start(&self, runtime: &Runtime) -> Result<(), RouteError> {
        let first_failure = || {
            self.routes.iter().find_map(|(transport, route)| {
                let ended =
                    route.children().iter().find_map(|it| it.snapshot().last_termination)?;
                Some(RouteError { route: transport.plan.name.clone(), problem: ended.error? })
            })
        };
        let waiting = futures_lite::future::or(self.registry.started(), async {
            _ = self.registry.until(first_failure).await
        });
        runtime.wait_for(waiting);
        first_failure().map_or(Ok(()), |error| {
            self.stop(runtime);
            Err(error)
        })
    }

    /// What waits for their threads, if it is dropped after them and their runtime.
    pub fn threads(&self) -> Threads {
        Threads(self.threads.clone())
    }

    /// Waits until a route has spent its budget, and says what is wrong with it.
    pub async fn failed(&self) -> String {
        let halted = || self.routes.iter().find_map(|(_, route)| route.halted());
        self.registry.until(halted).await.to_string()
    }

    /// Stops the routes by which documents come in, once they have answered what they have taken.
    pub fn stop_intake(&self, runtime: &Runtime) {
        self.stop_those(runtime, |transport| !transport.plan.pattern.is_outward());
    }

    /// Stops every route and every domain's process.
    pub fn stop(&self, runtime: &Runtime) {
        self.stop_those(runtime, |_| true);
        runtime.wait_for(self.registry.stop(Stop::Discard));
    }

    fn stop_those(&self, runtime: &Runtime, is_meant: impl Fn(&Transport) -> bool) {
        let meant = self.routes.iter().filter(|(transport, _)| is_meant(transport));
        let stops =
            join_all(meant.map(|(_, route)| route.operate(Operation::Stop(Stop::Discard), None)));
        runtime.wait_for(stops);
    }
}
