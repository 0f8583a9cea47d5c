//! A node: an engine, and the bridges that lead to it.

use starplane_bridges::http::{Server, ServerError};
use starplane_pipeline::{
    Catalog, Config, ConfigError, Engine, EngineError, Gateway, Overrides, Plan,
};
use starplane_runtime::Host;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Instant;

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
}

/// A running node. Its methods block, so they must not be called from an asynchronous task.
///
/// Dropping it without [`Node::stop`] is like a crash: nothing that was answered is lost.
pub struct Node {
    pub(crate) server: Server,
    pub(crate) engine: Engine,
}

impl Node {
    /// Starts every domain, and then listens.
    pub fn start(plan: Plan) -> Result<Self, NodeError> {
        Self::serve(Engine::start(plan)?)
    }

    pub(crate) fn serve(engine: Engine) -> Result<Self, NodeError> {
        match Server::start(engine.gateway()) {
            Ok(server) => Ok(Self { server, engine }),
            Err(error) => {
                Err(engine.stop(Instant::now()).map_or_else(NodeError::from, |()| error.into()))
            }
        }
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
        let deadline = Instant::now() + self.gateway().plan().drain_timeout;
        self.server.stop(deadline);
        self.engine.stop(deadline)
    }
}
