//! The way into a running engine, for bridges and for programs that embed one.

use crate::domain::{Desk, DomainEvent};
use crate::intake::Intake;
use crate::shard::{Derivation, Shared};
use crate::transport::{Errands, Transport};
use crate::{Audit, EngineError, Plan};
use futures_lite::FutureExt;
use starplane_runtime::supervision::{Component, Notice, Registry};
use starplane_runtime::{
    Budget, Bus, Dispatcher, DispatcherMetrics, Pool, Stopped, Timers, Watch, lock, oneshot,
};
use starplane_store::{Disk, Record, Store};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Work goes from actor to actor at most this often: a plan has no cycle, and fewer steps than
/// this.
const STEPS_MAX: usize = 128;

/// A running engine, as any thread or task may use it. Clones share it, and the data directory
/// stays locked until the last is dropped.
#[derive(Clone)]
pub struct Gateway(pub(crate) Arc<Parts>);

/// What is behind a [`Gateway`].
pub struct Parts {
    pub(crate) shared: Arc<Shared>,
    pub(crate) registry: Registry,
    pub(crate) intake: Intake,
    /// Bounds what all the streams that do not wait have in the engine.
    pub(crate) streams: Budget,
    /// The store's dispatcher, and intake's.
    pub(crate) store_dispatcher: Dispatcher,
    pub(crate) validation_dispatcher: Dispatcher,
    /// For each of the plan's actors.
    pub(crate) pools: Vec<Arc<Component>>,
    pub(crate) dispatchers: Vec<Dispatcher>,
    /// For each of its domains.
    pub(crate) desks: Vec<Desk>,
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) watch: Watch,
    /// Held during a chore, so that they take turns.
    pub(crate) chores: Budget,
    pub(crate) errands: Errands,
}

impl Deref for Gateway {
    type Target = Parts;

    fn deref(&self) -> &Parts {
        &self.0
    }
}

impl Gateway {
    /// What the engine does.
    pub fn plan(&self) -> &Arc<Plan> {
        &self.shared.plan
    }

    /// The shared service `persistence`.
    pub fn store(&self) -> &Store {
        &self.shared.store
    }

    /// The shared service `audit`.
    pub fn audit(&self) -> Audit {
        Audit::at(&self.plan().data_dir)
    }

    /// Where the log ended when this run began.
    pub fn opened(&self) -> u64 {
        self.shared.picker.opened
    }

    /// Every component.
    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// Its routes to other processes. A bridge starts them.
    pub fn transports(&self) -> &[Arc<Transport>] {
        &self.shared.transports
    }

    /// Whether every required component and route is working.
    pub fn is_ready(&self) -> bool {
        let mut required = self.transports().iter().filter(|it| it.plan.required);
        self.registry.root().is_ready()
            && required.all(|route| route.component.get().is_some_and(|it| it.is_ready()))
    }

    /// Tells the node's events of each change in a tree of components that a bridge keeps.
    pub fn observer(&self) -> impl Fn(Notice) + Send + Sync + 'static {
        let events = self.shared.events.clone();
        move |notice| events.lifecycle(notice)
    }

    /// Tells of something that a bridge has done for the component at `path`.
    pub fn announce(&self, path: &str, event: DomainEvent) {
        self.shared.events.publish(path, event);
    }

    /// The events of the whole node.
    pub fn events(&self) -> &Bus<Arc<DomainEvent>> {
        &self.shared.events.node
    }

    /// The engine's timers.
    pub fn timers(&self) -> &Timers {
        &self.shared.timers
    }

    /// The dispatchers that belong to no domain.
    pub fn service_dispatchers(&self) -> Vec<DispatcherMetrics> {
        [&self.store_dispatcher, &self.validation_dispatcher, &self.dispatchers[0]]
            .map(Dispatcher::metrics)
            .into()
    }

    /// What workflows and transforms have done since the start.
    pub fn derivation(&self) -> Derivation {
        let mut total = Derivation::default();
        self.shared.lanes.iter().for_each(|lane| total += *lock(&lane.done));
        total
    }

    /// Waits until the engine can do no more, because the store or a shared service has failed.
    pub async fn failed(&self) {
        self.watch.stopped().or(self.registry.until(|| self.failure().map(drop))).await;
    }

    pub(crate) fn failure(&self) -> Option<EngineError> {
        let last = self.registry.root().snapshot().last_termination?;
        last.error.map(EngineError::Impossible)
    }

    /// Waits until some actors have finished with what is committed, and then those that they made
    /// work for. `actors` has a bit for each, as in [`Answer::actors`](crate::Answer::actors).
    /// Monitors that are running count too.
    pub async fn settle(&self, mut actors: u64) -> Result<(), EngineError> {
        let Shared { store, lanes, .. } = &*self.shared;
        let (mut waited, all) = (0, self.plan().actors.iter().zip(&self.pools).enumerate());
        let monitors =
            all.filter(|(_, (actor, pool))| actor.is_monitor() && pool.halted().is_none());
        let monitors = monitors.fold(0, |monitors, (actor, _)| monitors | 1 << actor);
        for _ in 0..STEPS_MAX {
            actors |= monitors & !waited;
            let (committed, mut fed) = (store.committed().get(), 0);
            for (actor, lane) in
                lanes.iter().enumerate().filter(|(actor, _)| actors >> actor & 1 == 1)
            {
                for track in &lane.tracks {
                    let finished = async {
                        track.finished.reached(track.wanted.get().min(committed)).await;
                        Ok(())
                    };
                    let halted =
                        self.registry.until(|| self.pools[actor].halted().map(|it| Err(it.into())));
                    self.watch.guard::<_, EngineError>(finished.or(halted)).await?;
                }
                fed |= lane.feeds.load(Relaxed);
            }
            waited = if store.committed().get() == committed { waited | actors } else { 0 };
            actors = fed & !waited;
        }
        Ok(())
    }

    /// Whether a stored document is restricted today. It may have been stored, or what it derives
    /// from may have, before its dataset was routed to a restricted domain.
    pub async fn is_restricted(&self, record: &Record) -> Result<bool, starplane_store::Error> {
        let (plan, mut record) = (self.plan(), record.clone());
        while !plan.is_restricted(record.label.restricted, &record.dataset(), &record.dtype()) {
            let cause = record.label.cause().filter(|_| plan.restricts_any_of(&record.dataset()));
            let Some(cause) = cause else { return Ok(false) };
            record = self.store().read_ahead().get(cause, std::iter::empty).await?;
        }
        Ok(true)
    }

    /// Each time that commits have paused for `pause`, runs `job` here and on each executor that
    /// validates. This never ends, and does nothing while there are no commits.
    pub async fn after_each_burst(&self, pause: Duration, job: fn()) {
        let committed = self.store().committed();
        loop {
            let mut seen = None;
            while seen != Some(committed.get()) {
                seen = Some(committed.get());
                self.timers().sleep_until(Instant::now() + pause).await;
            }
            for executor in 0..self.validation_dispatcher.executors() {
                let (done, ended) = oneshot::channel();
                self.validation_dispatcher.spawn(executor, "upkeep", async move {
                    job();
                    done.send(()).map_err(|()| Stopped)
                });
                let _ = ended.await;
            }
            job();
            committed.until(|| (seen != Some(committed.get())).then_some(())).await;
        }
    }

    /// A thread for the blocking parts of one chore.
    pub(crate) fn chore_thread<S: Send + 'static>(&self, state: S) -> Result<Pool<S>, EngineError> {
        Ok(Pool::start("chore", self.dispatchers[0].cpus(), 1, [state])?)
    }

    /// Waits for `future`, or until the engine stops.
    pub async fn guard<T, E: From<Stopped>>(
        &self,
        future: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.watch.guard(future).await
    }
}
