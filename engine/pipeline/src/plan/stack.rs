//! A node's part in a StarIntel stack, as it is planned: its RabbitMQ and its CouchDB.

use serde::Deserialize;
use std::fmt::{self, Display, Formatter};
use url::Url;

/// What a node is to its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// It is the store: it takes requests, and publishes facts.
    Authority,
    /// It is beside the store: it takes facts, and sends what it derives as requests.
    Worker,
}

/// A routing key, one of whose words is filled in.
#[derive(Clone, Debug)]
pub struct Template {
    pub(super) before: String,
    pub(super) after: String,
}

impl Template {
    /// The key with this word.
    pub fn fill(&self, word: &str) -> String {
        [&self.before, word, &self.after].concat()
    }
}

/// The names of a stack's exchanges.
#[derive(Clone)]
#[expect(missing_docs, reason = "docs/rabbitmq.md lists them")]
pub struct Exchanges {
    pub documents: String,
    pub events: String,
    pub quarantine: String,
    pub partitions: String,
}

/// The names of the queues that a node may consume.
#[derive(Clone)]
#[expect(missing_docs, reason = "docs/rabbitmq.md lists them")]
pub struct Queues {
    pub ingest: String,
    pub update: String,
    pub updated: String,
    pub facts: String,
    pub events: String,
}

/// A stack's routing keys.
#[derive(Clone)]
#[expect(missing_docs, reason = "docs/rabbitmq.md lists them")]
pub struct RoutingKeys {
    pub ingest: Template,
    pub update: Template,
    pub new: Template,
    pub updated: Template,
    pub dispatch: Template,
    pub event: Template,
    pub quarantine: Template,
}

/// What a client needs for TLS, as PEM.
#[derive(Clone, Default)]
pub struct Tls {
    /// Authorities to trust, besides the system's.
    pub authorities: Option<String>,
    /// Its own certificate and key.
    pub identity: Option<(String, String)>,
}

/// A node's part in a stack's RabbitMQ.
#[derive(Clone)]
pub struct RabbitPlan {
    /// The broker, with any password.
    pub url: Url,
    /// What the node is.
    pub role: Role,
    /// The authority of its actors' `star://` identities.
    pub star_authority: String,
    /// Whether it publishes their manifests.
    pub publishes_manifests: bool,
    /// How many partitions it shares with other nodes, or zero.
    pub partitions: usize,
    /// How many messages of one queue it holds unacknowledged.
    pub prefetch: u16,
    /// The longest message that the broker takes.
    pub message_bytes_max: usize,
    /// What it needs for `amqps`.
    pub tls: Tls,
    /// The exchanges.
    pub exchanges: Exchanges,
    /// The queues.
    pub queues: Queues,
    /// The routing keys.
    pub keys: RoutingKeys,
}

impl RabbitPlan {
    /// The name of the route that consumes.
    pub const CONSUMER: &str = "rabbitmq";
    /// The name of the route that publishes.
    pub const PUBLISHER: &str = "rabbitmq-outbox";

    /// The queues that its documents come from, each with its binding. The first has new ones.
    pub fn inlets(&self) -> Vec<(&str, String)> {
        let Self { queues, keys, .. } = self;
        match self.role {
            Role::Worker => vec![(&queues.facts, keys.new.fill("*"))],
            Role::Authority => vec![
                (&queues.ingest, keys.ingest.fill("#")),
                (&queues.update, keys.update.fill("#")),
                (&queues.updated, keys.updated.fill("*")),
            ],
        }
    }

    /// The queue of a partition.
    pub fn partition(&self, number: usize) -> String {
        format!("{}.{number}", self.exchanges.partitions)
    }
}

impl Display for RabbitPlan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (role, sent) = match self.role {
            Role::Authority => ("the authority", [&self.keys.new, &self.keys.updated]),
            Role::Worker => ("a worker", [&self.keys.ingest, &self.keys.update]),
        };
        writeln!(f, "\nRabbitMQ, as {role}, on the exchange {}", self.exchanges.documents)?;
        for (queue, binding) in self.inlets() {
            writeln!(f, "  consumes {binding} from {queue}")?;
        }
        if self.partitions > 0 {
            writeln!(
                f,
                "  shares {} to {}",
                self.partition(0),
                self.partition(self.partitions - 1)
            )?;
        }
        sent.iter().try_for_each(|key| writeln!(f, "  publishes {}", key.fill("DTYPE")))
    }
}

/// A database of CouchDB.
#[derive(Clone)]
pub struct CouchPlan {
    /// The server, with any password.
    pub server: Url,
    /// The database of documents.
    pub database: String,
    /// That of actors' events.
    pub events_database: String,
    /// What it needs for `https`.
    pub tls: Tls,
}

impl CouchPlan {
    /// The name of the route that writes to it.
    pub const MIRROR: &str = "couchdb";

    /// Reads a URL. Unless the `database` is named apart, the path may end with it.
    pub fn new(url: &str, database: Option<&str>) -> Result<Self, &'static str> {
        let mut server = server_url(url, ["http", "https"])
            .ok_or("write \"http://USER:PASSWORD@HOST:5984\", with punctuation in the password percent-encoded")?;
        let mut path = server.path().trim_end_matches('/').to_owned();
        let last = database.is_none().then(|| path.split_off(path.rfind('/').unwrap_or(0)));
        let last =
            last.as_deref().and_then(|it| it.strip_prefix('/')).map(|it| it.replace("%2F", "/"));
        let database = database.map(String::from).or(last).unwrap_or("starintel".into());
        server.set_path(&path);
        server.set_query(None);
        server.set_fragment(None);
        let (events_database, tls) = ("starintel-event-source".into(), Tls::default());
        Ok(Self { database: Self::database(&database)?, server, events_database, tls })
    }

    pub(super) fn database(name: &str) -> Result<String, &'static str> {
        let is_allowed = |it: char| matches!(it, 'a'..='z' | '0'..='9') || "_$()+-/".contains(it);
        match name.starts_with(|it: char| it.is_ascii_lowercase()) && name.chars().all(is_allowed) {
            true => Ok(name.into()),
            false => Err(
                "a database's name starts with a lower-case letter, and has only those, digits and _$()+-/",
            ),
        }
    }

    /// The URL of one of the server's databases, with any password.
    pub fn url_of(&self, database: &str) -> Url {
        let mut url = self.server.clone();
        url.path_segments_mut().expect("it has a host").pop_if_empty().push(database);
        url
    }

    /// Where its documents are, fit to be shown.
    pub fn address(&self) -> String {
        shown(&self.url_of(&self.database))
    }
}

pub(super) fn server_url(text: &str, schemes: [&str; 2]) -> Option<Url> {
    let url = Url::parse(text).ok().filter(|it| schemes.contains(&it.scheme()) && it.has_host())?;
    // Otherwise part of a password could pass for a host or a path, and be shown.
    (!url[url::Position::BeforePath..].contains('@')).then_some(url)
}

/// A URL without its user, password and query.
pub(super) fn shown(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath])
}
