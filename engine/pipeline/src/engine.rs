//! The engine: a runtime, a store and a supervision tree, started and stopped together.

use crate::domain::Events;
use crate::shard::{Derivation, Dispatch, Shared};
use crate::transport::Transport;
use crate::{Audit, Gateway, Plan, tree};
use starplane_runtime::supervision::{Component, HandleError, Stop};
use starplane_runtime::{Clock, Failure, Runtime, StartError, Stopped, SystemClock};
use starplane_store::{Disk, HostDisk, Recovered, TornTail};
use std::sync::Arc;
use std::time::Instant;

/// Why an engine could not start, or do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    /// The host lacks something.
    #[error(transparent)]
    Start(#[from] StartError),
    /// The store could not be opened or read.
    #[error(transparent)]
    Store(#[from] starplane_store::Error),
    /// Something failed while it ran. What was answered before then is durable.
    #[error(transparent)]
    Failed(#[from] Failure),
    /// A component that is needed is not running.
    #[error("{0}; its records are stored, and wait for it")]
    Halted(HandleError),
    /// What was asked for cannot be done.
    #[error("{0}")]
    Impossible(String),
    /// It stopped, and no task said why.
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

impl From<HandleError> for EngineError {
    fn from(error: HandleError) -> Self {
        Self::Halted(error)
    }
}

/// A running engine. Its methods block, and are for threads outside it.
///
/// Dropping it without [`Engine::stop`] is like a crash: nothing that was answered is lost.
pub struct Engine {
    /// What recovery set aside, if anything.
    pub torn_tail: Option<TornTail>,
    /// Whether the store was last run with other routes or transforms.
    pub are_routes_new: bool,
    runtime: Runtime,
    gateway: Gateway,
}

impl Engine {
    /// Opens the plan's data directory, and starts every domain. They begin with whatever an
    /// earlier run left undone.
    pub fn start(plan: Plan) -> Result<Self, EngineError> {
        let disk = HostDisk::at(&plan.data_dir);
        Self::start_on(plan, disk, Arc::new(SystemClock))
    }

    /// Like [`Engine::start`], with any disk and clock.
    pub fn start_on(
        plan: Plan,
        disk: Arc<dyn Disk>,
        clock: Arc<dyn Clock>,
    ) -> Result<Self, EngineError> {
        let (runtime, plan) = (Runtime::start(&plan.cores)?, Arc::new(plan));
        let mut recovered = Recovered::open(disk.clone(), clock, plan.cores.store.len())?;
        let audit = Audit::at(&plan.data_dir);
        audit.standing("configuration", plan.origin.clone())?;
        (!plan.is_batch).then(|| audit.scopes(&plan.programs)).transpose()?;
        let (transports, timers) = (Transport::all(&plan), runtime.timers().clone());
        let (dispatch, inboxes) = Dispatch::resume(&plan, &recovered, &transports, &timers);
        let (picker, lanes) = (dispatch.picker.clone(), dispatch.lanes.clone());
        let (torn_tail, are_routes_new) = (recovered.torn_tail.take(), picker.are_routes_new);
        let dispatcher = runtime.dispatcher("services/persistence", &plan.cores.store, 1000);
        let store = recovered.start(&dispatcher, plan.store, Some(Box::new(dispatch)))?;
        let (events, outcomes) = (Arc::new(Events::new(&plan)), Default::default());
        let shared =
            Arc::new(Shared { plan, store, picker, lanes, events, outcomes, transports, timers });
        let gateway = tree::grow(&runtime, shared, inboxes, dispatcher, disk);
        let engine = Self { torn_tail, are_routes_new, runtime, gateway };
        let started = engine.wait(async {
            engine.gateway.registry.started().await;
            engine.gateway.failure().map_or(Ok(()), Err)
        });
        match started {
            Ok(()) => Ok(engine),
            Err(error) => Err(engine.runtime.stop().map_or_else(EngineError::from, |()| error)),
        }
    }

    /// The way in, for any thread or task.
    pub fn gateway(&self) -> &Gateway {
        &self.gateway
    }

    /// Waits for `future`, or until the engine stops.
    pub fn wait<T, E: From<Stopped>>(
        &self,
        future: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.runtime.block_on(future)
    }

    /// Waits until everything that derives from what is committed is durable too, and stops.
    /// Returns what was derived since the start, or else why the engine failed.
    pub fn finish(self) -> Result<Derivation, EngineError> {
        let settled = self.wait(self.gateway.settle(u64::MAX));
        let derivation = self.gateway.derivation();
        self.close().and(settled).map(|()| derivation)
    }

    /// The executors, on which bridges supervise their threads.
    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    /// Lets the domains drain until `deadline`, and stops. What they have not done by then waits in
    /// the log for the next start.
    pub fn stop(self, deadline: Instant) -> Result<(), EngineError> {
        self.drain(deadline);
        self.close()
    }

    /// Waits until the domains that are running have done all that they can, or until `deadline`.
    pub fn drain(&self, deadline: Instant) {
        let gateway = &self.gateway;
        let is_working = |pool: &Arc<Component>| {
            pool.halted().is_none() && pool.children().iter().all(|it| it.trouble().is_none())
        };
        let working = gateway.pools.iter().enumerate().filter(|(_, pool)| is_working(pool));
        let drained = gateway.settle(working.fold(0, |actors, (actor, _)| actors | 1 << actor));
        self.runtime.wait_for(gateway.timers().before(deadline, drained));
    }

    /// Stops every domain and service, so that their state is saved. The store stays open.
    pub fn stop_domains(&self) {
        self.runtime.wait_for(self.gateway.registry.stop(Stop::Discard));
    }

    /// Stops the tree, saves the cursors and the index, and ends every thread.
    fn close(self) -> Result<(), EngineError> {
        let (gateway, failure) = (&self.gateway, self.gateway.failure());
        self.stop_domains();
        let closed = self.wait(async {
            gateway.shared.store.close().await;
            Ok::<_, Stopped>(())
        });
        gateway.shared.events.close();
        self.runtime.stop()?;
        closed?;
        failure.map_or(Ok(()), Err)
    }
}
