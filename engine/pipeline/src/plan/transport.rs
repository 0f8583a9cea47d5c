//! A route to other processes, as it is planned.

use super::curve::{CurveKey, KeyPair};
use super::services::Service;
use super::sources::Feed;
use crate::{Decoding, Grant, Scope};
use serde::{Deserialize, Serialize};
use starplane_runtime::supervision::Policy;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// What a route does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    /// Takes documents, and answers nothing.
    Pull,
    /// Shares stored documents among workers.
    Push,
    /// Answers requests.
    Router,
    /// Makes requests: to store documents on another node, or to run a domain's shards.
    Dealer,
    /// Publishes events.
    Xpub,
    /// Hears events, and stores their documents or passes them to an `xpub`.
    Xsub,
    /// Is a Star Router broker, or a client of one.
    StarRouter,
    /// Takes documents from RabbitMQ's queues.
    #[serde(skip_deserializing)]
    Consumer,
    /// Sends the log on to RabbitMQ.
    #[serde(skip_deserializing)]
    Publisher,
    /// Sends the log on to CouchDB.
    #[serde(skip_deserializing)]
    Mirror,
    /// Takes records of another format from a live feed.
    #[serde(skip_deserializing)]
    Source,
    /// Runs the bug-bounty tools.
    #[serde(skip_deserializing)]
    Scanner,
    /// Is a shared service that follows the log.
    #[serde(skip_deserializing)]
    Service,
}

impl Pattern {
    /// Whether it can lose a message without its sender knowing.
    pub fn is_lossy(self) -> bool {
        !matches!(self, Self::Router | Self::Dealer) && self.is_zeromq()
    }

    /// Whether it is one of ZeroMQ's.
    pub fn is_zeromq(self) -> bool {
        !matches!(
            self,
            Self::Consumer
                | Self::Publisher
                | Self::Mirror
                | Self::Source
                | Self::Scanner
                | Self::Service
        )
    }

    /// Whether documents leave by it, and none come in.
    pub fn is_outward(self) -> bool {
        matches!(self, Self::Push | Self::Dealer | Self::Xpub | Self::Publisher | Self::Mirror)
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// How a route's messages are framed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Codec {
    /// As text, for peers in any language.
    Ndjson,
    /// As [packets](starplane_codec::Packet).
    Rkyv,
}

/// How a route knows who is at the other end.
#[derive(Clone, Debug)]
pub enum Security {
    /// By who may use the address: this process, the socket file's owner, or its `group` too.
    Local {
        /// Whether the socket file's group may connect.
        group: bool,
    },
    /// It does not.
    Plaintext,
    /// By their keys.
    CurveServer(KeyPair),
    /// By the server's key.
    CurveClient(KeyPair, CurveKey),
}

/// Someone who may connect to a route, or whom it connects to.
#[derive(Clone, Debug)]
pub struct Peer {
    /// Its public key, on a route that binds with CURVE.
    pub key: Option<CurveKey>,
    /// What it may do by this route.
    pub grant: Arc<Grant>,
    /// Whether it may read all that the route sends out.
    pub may_listen: bool,
}

/// A domain's own process, which its node starts.
#[derive(Clone, Debug)]
pub struct ChildPlan {
    /// The program, unless it is the node's own.
    pub program: Option<PathBuf>,
    /// The most memory that it may take.
    pub memory_bytes_max: u64,
    /// Its CPUs.
    pub cpus: Vec<usize>,
    /// Where it runs, and so where its socket is: the data directory.
    pub folder: PathBuf,
}

/// A route.
#[derive(Clone)]
pub struct TransportPlan {
    /// Its name. A remote domain's route has the domain's.
    pub name: String,
    /// What it does.
    pub pattern: Pattern,
    /// How its messages are framed.
    pub codec: Codec,
    /// Whether it binds its addresses, or connects to them.
    pub binds: bool,
    /// Its socket's address and, for Star Router, that of the publications.
    pub addresses: Vec<String>,
    /// How it knows its peers.
    pub security: Security,
    /// The most that any peer may do, or for an outward route, what it sends.
    pub grant: Arc<Grant>,
    /// Who may connect. A route that does not bind with CURVE has one, for anyone.
    pub peers: Vec<Peer>,
    /// Whether the node is ready only when this is.
    pub required: bool,
    /// How many messages may wait to go out to one peer, and how many requests may be unanswered.
    pub high_water_mark: usize,
    /// The longest message.
    pub message_bytes_max: usize,
    /// How long its requests may take, or a receiver may be silent.
    pub timeout: Duration,
    /// If it sends only some dtypes, those.
    pub dtypes: Option<Vec<String>>,
    /// The prefixes that it subscribes to.
    pub topics: Vec<String>,
    /// How its messages become documents, if they are not.
    pub decoding: Option<Decoding>,
    /// For a source, where its records come from.
    pub feed: Option<Feed>,
    /// For a shared service, which.
    pub shared: Option<Service>,
    /// Whether it resolves the domains in the log.
    pub resolves: bool,
    /// For the proxy, the name of the `xpub` route that it passes events to.
    pub forward_to: Option<String>,
    /// Its name as a Star Router service.
    pub service: String,
    /// Whether it tells Star Router of the documents that the node derives.
    pub publishes_derived: bool,
    /// Whether it leads to a domain's shards.
    pub is_for_domain: bool,
    /// The process at its other end, if the node starts that.
    pub child: Option<ChildPlan>,
    /// How its reactor, and that process, are restarted.
    pub supervision: Policy,
}

impl TransportPlan {
    /// A route with every default, which connects to `address` on this host.
    pub fn new(name: &str, pattern: Pattern, address: &str) -> Self {
        let grant = Arc::new(Grant::administrator(name));
        Self {
            name: name.into(),
            pattern,
            codec: Codec::Rkyv,
            binds: false,
            addresses: vec![address.into()],
            security: Security::Local { group: false },
            peers: vec![Peer { key: None, grant: grant.clone(), may_listen: true }],
            grant,
            required: true,
            high_water_mark: if pattern == Pattern::Xpub { 10_000 } else { 1000 },
            message_bytes_max: match pattern {
                Pattern::Xpub => 128 << 10,
                Pattern::StarRouter => 1 << 20,
                _ => 17 << 20,
            },
            timeout: Duration::from_secs(15),
            dtypes: None,
            topics: vec![String::new()],
            decoding: None,
            feed: None,
            shared: None,
            resolves: false,
            forward_to: None,
            service: "starplane".into(),
            publishes_derived: false,
            is_for_domain: false,
            child: None,
            supervision: Policy::default(),
        }
    }

    /// Its place in the supervision tree.
    pub fn path(&self) -> String {
        format!("/user/transports/{}", self.name)
    }

    /// If it sends on the log from a durable cursor, what that is known by. Another database needs
    /// all of the log, but another broker does not.
    pub fn cursor_name(&self) -> Option<&str> {
        match self.pattern {
            Pattern::Push | Pattern::Dealer | Pattern::Publisher if !self.is_for_domain => {
                Some(&self.name)
            }
            Pattern::Mirror => Some(&self.addresses[0]),
            Pattern::Service if !self.shared?.is_index() => Some(&self.addresses[0]),
            Pattern::Scanner if self.resolves => Some(&self.name),
            _ => None,
        }
    }

    /// Whether it sends documents of a dtype.
    pub fn sends(&self, dtype: &str) -> bool {
        self.dtypes.as_ref().is_none_or(|dtypes| dtypes.iter().any(|own| own == dtype))
    }

    /// Whether a peer has any business on the route's first socket.
    pub fn admits(&self, peer: &Peer) -> bool {
        match self.pattern {
            Pattern::Push | Pattern::Xpub | Pattern::Dealer => peer.may_listen,
            Pattern::Pull | Pattern::Xsub => peer.grant.has(Scope::Write),
            Pattern::Router | Pattern::StarRouter => !peer.grant.scopes.is_empty(),
            Pattern::Consumer
            | Pattern::Publisher
            | Pattern::Mirror
            | Pattern::Source
            | Pattern::Scanner
            | Pattern::Service => false,
        }
    }
}
