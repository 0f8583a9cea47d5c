//! A node: an engine, and the bridges that lead to it.

use starplane_bridges::http::{Server, ServerError};
use starplane_bridges::{RouteError, Routes, Station, Threads};
use starplane_pipeline::{
    Catalog, Config, ConfigError, Engine, EngineError, Gateway, Overrides, Plan,
};
use starplane_runtime::Host;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

/// How long a start waits for domains in other processes. After that it runs, and is not ready.
const REMOTE_WAIT: Duration = Duration::from_secs(2);

/// The plan of a node on this host, whose configuration is the TOML `text`.
pub fn link(catalog: &Catalog, text: &str) -> Result<Plan, ConfigError> {
    let config = Config::parse(catalog, Path::new("starplane.toml"), text)?;
    Plan::link(&config, &Host::detect(), &Overrides::default())
}

/// Why a node could not start.
#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    /// Its engine could not.
    #[error(transparent)]
    Engine(#[from] EngineError),
    /// Its listeners could not.
    #[error(transparent)]
    Server(#[from] ServerError),
    /// One of its routes could not.
    #[error(transparent)]
    Route(#[from] RouteError),
}

/// A running node. Its methods block, so they must not be called from an asynchronous task.
///
/// Dropping it without [`Node::stop`] is like a crash: nothing that was answered is lost.
pub struct Node {
    pub(crate) server: Server,
    routes: Routes,
    pub(crate) engine: Engine,
    /// It is dropped last, so that the data directory is free once the node has gone.
    threads: Threads,
}

impl Node {
    /// Starts every domain, and then listens.
    pub fn start(plan: Plan) -> Result<Self, NodeError> {
        Self::serve(Engine::start(plan)?)
    }

    pub(crate) fn serve(engine: Engine) -> Result<Self, NodeError> {
        match Self::start_bridges(&engine) {
            Ok((server, routes)) => Ok(Self { threads: routes.threads(), server, routes, engine }),
            Err(error) => Err(engine.stop(Instant::now()).map_or_else(NodeError::from, |()| error)),
        }
    }

    fn start_bridges(engine: &Engine) -> Result<(Server, Routes), NodeError> {
        let (gateway, cores) = (engine.gateway(), &engine.gateway().plan().cores);
        let (station, cpus) = (Station::Node(gateway.clone()), cores.pins(&cores.bridges));
        let routes = Routes::start(engine.runtime(), gateway.transports(), station, &cpus)?;
        let (registry, timers) = (gateway.registry(), gateway.timers());
        let is_whole = || registry.components().iter().all(|it| it.trouble().is_none());
        let whole = timers.within(REMOTE_WAIT, registry.until(|| is_whole().then_some(())));
        engine.runtime().wait_for(whole);
        let server = Server::start(gateway).inspect_err(|_| routes.stop(engine.runtime()))?;
        Ok((server, routes))
    }

    /// The way in, for any thread or task.
    pub fn gateway(&self) -> &Gateway {
        self.engine.gateway()
    }

    /// Where it serves HTTP.
    pub fn address(&self) -> Option<SocketAddr> {
        self.server.address()
    }

    /// Stops listening, lets requests and domains drain for the plan's drain timeout, and ends
    /// every thread. The error is whatever made the node fail, if anything did.
    pub fn stop(self) -> Result<(), EngineError> {
        let Self { threads: _last, server, routes, engine } = self;
        let deadline = Instant::now() + engine.gateway().plan().drain_timeout;
        routes.stop_intake(engine.runtime());
        server.stop(deadline);
        engine.drain(deadline);
        // A remote domain needs its route to save its state.
        engine.stop_domains();
        routes.stop(engine.runtime());
        engine.stop(Instant::now())
    }
}
