//! A host: a process that runs nodes' domains, and has no store.

use starplane_bridges::{RouteError, Routes, Station};
use starplane_pipeline::transport::{Transport, TransportPlan};
use starplane_pipeline::{Catalog, DomainHost};
use starplane_runtime::{CoreMap, Failure, Runtime, StartError, Watermark};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Why a host could not start.
#[derive(Debug, thiserror::Error)]
pub enum HostError {
    /// Nothing could reach it.
    #[error("a host needs a `[[zeromq]]` route with `pattern = \"router\"` and `codec = \"rkyv\"`")]
    Unreachable,
    /// Its executors could not.
    #[error(transparent)]
    Start(#[from] StartError),
    /// One of its routes could not.
    #[error(transparent)]
    Route(#[from] RouteError),
}

/// A running host. Its methods block, so they must not be called from an asynchronous task.
///
/// It can end at any moment, in any way: its nodes send again whatever it had not answered.
pub struct Host {
    transports: Vec<Arc<Transport>>,
    desertions: Watermark,
    routes: Routes,
    runtime: Runtime,
}

impl Host {
    /// Serves `routes` with the code of `catalog`. Both come from a plan whose purpose is
    /// [`Purpose::Host`](crate::Purpose::Host).
    pub fn start(
        catalog: &Catalog,
        cores: &CoreMap,
        routes: &[TransportPlan],
    ) -> Result<Self, HostError> {
        let bytes_max = routes.iter().map(|it| it.message_bytes_max).min();
        let (bytes_max, runtime) =
            (bytes_max.ok_or(HostError::Unreachable)?, Runtime::start(cores)?);
        let shards = DomainHost::new(
            catalog,
            runtime.dispatcher("host", &cores.executors(), 1000),
            bytes_max,
        );
        let transports: Vec<_> = routes.iter().cloned().map(Transport::new).collect();
        let (desertions, station) = (shards.desertions.clone(), Station::Shards(Arc::new(shards)));
        let routes = Routes::start(&runtime, &transports, station, &cores.pins(&cores.bridges))?;
        Ok(Self { transports, desertions, routes, runtime })
    }

    /// Its routes, with their addresses and counts.
    pub fn transports(&self) -> &[Arc<Transport>] {
        &self.transports
    }

    /// Waits until it can do no more, and says why if a route is the cause.
    pub async fn failed(&self) -> Option<String> {
        let failed = async { Ok::<_, starplane_runtime::Stopped>(self.routes.failed().await) };
        self.runtime.watch().guard(failed).await.ok()
    }

    /// Waits until it has been left without a node, and a while longer.
    pub(crate) async fn deserted_for(&self, time: Duration) {
        self.desertions.reached(1).await;
        self.runtime.timers().sleep_until(Instant::now() + time).await;
    }

    /// Closes its sockets, and ends every thread.
    pub fn stop(self) -> Result<(), Failure> {
        self.routes.stop(&self.runtime);
        self.runtime.stop()
    }
}
