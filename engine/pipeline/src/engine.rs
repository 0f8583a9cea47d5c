//! The engine: a runtime, a store and a plan, started and stopped together.

use crate::derive::{self, Derivation};
use crate::source::{self, Intake};
use crate::{Answers, Plan, Source, intake};
use bytes::Bytes;
use starplane_runtime::{Clock, CoreMap, Failure, Lane, Runtime, StartError, Stopped, mailbox};
use starplane_store::{
    BatchBuilder, Cursor, Disk, Intent, Options, Outcome, Recovered, Store, TornTail,
};
use std::sync::{Arc, Mutex};

/// The name of the transforms' cursor in the store.
const TRANSFORMS: &str = "transforms";

/// What an engine runs on.
pub struct Settings {
    /// The data directory.
    pub disk: Arc<dyn Disk>,
    /// The clock.
    pub clock: Arc<dyn Clock>,
    /// The CPUs.
    pub cores: CoreMap,
    /// How the store is run.
    pub store: Options,
}

/// Why an engine could not start, or go on.
#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    /// The host lacks something.
    #[error(transparent)]
    Start(#[from] StartError),
    /// The store could not be opened.
    #[error(transparent)]
    Store(#[from] starplane_store::Error),
    /// Something failed while it ran. What was answered before then is durable.
    #[error(transparent)]
    Failed(#[from] Failure),
    /// It stopped, and no task said why.
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

/// A running engine. Its methods block, and are for threads outside it.
///
/// Dropping it without [`Engine::stop`] is like a crash: nothing that was answered is lost.
pub struct Engine {
    /// What recovery set aside, if anything.
    pub torn_tail: Option<TornTail>,
    runtime: Runtime,
    store: Store,
    intake: Intake,
    transforms: Cursor,
    derivation: Arc<Mutex<Derivation>>,
}

impl Engine {
    /// Opens the store, and starts by deriving whatever an earlier run left undone.
    pub fn start(plan: Plan, settings: Settings) -> Result<Self, EngineError> {
        let (plan, runtime) = (Arc::new(plan), Runtime::start(&settings.cores)?);
        let (spawner, shards) = (runtime.spawner(), settings.cores.data.len());
        let mut recovered = Recovered::open(settings.disk, settings.clock, shards)?;
        let (transforms, feeds) = recovered.follow(TRANSFORMS, shards, derive::has_work);
        let torn_tail = recovered.torn_tail.take();
        let store = recovered.start(spawner, settings.store)?;
        let ((intake, work), derivation) = (mailbox::bounded(256), Arc::default());
        for (shard, feed) in feeds.into_iter().enumerate() {
            spawner.spawn_in(
                Lane::Shared,
                shard,
                "intake",
                intake::run(plan.clone(), store.clone(), work.clone()),
            );
            derive::spawn(spawner, shard, &plan, &store, feed, &derivation);
        }
        Ok(Self { torn_tail, runtime, store, intake, transforms, derivation })
    }

    /// Opens a stream of documents, which are [`Intent::Ingest`] or [`Intent::Replace`].
    pub fn source(&self, intent: Intent) -> (Source, Answers) {
        source::open(self.runtime.spawner(), self.store.clone(), self.intake.clone(), intent)
    }

    /// Waits for `future`, or until the engine fails.
    pub fn wait<T>(&self, future: impl Future<Output = Result<T, Stopped>>) -> Result<T, Stopped> {
        self.runtime.spawner().block_on(future)
    }

    /// Commits deletions and releases from quarantine, and returns their outcomes.
    pub fn apply(&self, fill: impl FnOnce(&mut BatchBuilder)) -> Result<Vec<Outcome>, Stopped> {
        let mut batch = self.store.batch(Bytes::new(), Vec::new());
        fill(&mut batch);
        self.wait(async { Ok(self.store.submit(batch.finish(None)).await?.await?.outcomes) })
    }

    /// Waits until everything that derives from what is committed is durable too.
    pub fn settle(&self) -> Result<Derivation, Stopped> {
        self.wait(async {
            let mut settled = None;
            while settled != Some(self.store.committed()) {
                self.transforms.reached(*settled.insert(self.store.committed())).await;
            }
            Ok(*self.derivation.lock().expect("nothing panics under this lock"))
        })
    }

    /// Settles, saves the cursors and the index, and ends every thread. Returns what the transforms
    /// did since the start, or else why the engine failed.
    pub fn stop(self) -> Result<Derivation, EngineError> {
        let closed = self.settle().and_then(|derivation| {
            self.wait(async {
                self.store.close().await;
                Ok(derivation)
            })
        });
        self.runtime.stop()?;
        Ok(closed?)
    }
}
