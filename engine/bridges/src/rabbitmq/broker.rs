//! One connection to the broker, and what its errors mean.

use super::{BLOCKED, Context, sieve};
use crate::routes::post::Post;
use crate::routes::session::{Break, Session};
use futures_lite::StreamExt;
use lapin::tcp::{OwnedIdentity, OwnedTLSConfig};
use lapin::uri::AMQPUri;
use lapin::{Channel, Connection, ConnectionProperties, ErrorKind, Event};
use starplane_pipeline::transport::Tls;
use std::time::Duration;
use tokio::time::timeout;

const CONNECT_TIME: Duration = Duration::from_secs(10);
const CLOSE_TIME: Duration = Duration::from_secs(1);
/// Unless the URL has `?heartbeat=`. It bounds how long a dead machine keeps its partitions.
const HEARTBEAT_SECONDS: u16 = 15;

pub(super) const ACCESS_REFUSED: u16 = 403;
pub(super) const NOT_FOUND: u16 = 404;
pub(super) const PRECONDITION_FAILED: u16 = 406;
const NOT_ALLOWED: u16 = 530;

pub(super) struct Broker(Connection);

/// The broker's code and words, if it gave the error.
pub(super) fn reply_of(error: &lapin::Error) -> Option<(u16, &str)> {
    let ErrorKind::ProtocolError(reply) = error.kind() else { return None };
    Some((reply.get_id(), reply.get_message().as_str()))
}

impl From<lapin::Error> for Break {
    fn from(error: lapin::Error) -> Self {
        match reply_of(&error) {
            Some((ACCESS_REFUSED | NOT_ALLOWED, words)) => Self::Mistake(format!(
                "the broker says: {words}; check the user, password and virtual host in `rabbitmq.url`, and that user's permissions"
            )),
            Some((PRECONDITION_FAILED, words)) if words.contains("message size") => Self::Mistake(
                format!("the broker says: {words}; set `rabbitmq.message_bytes_max` to its limit"),
            ),
            Some((_, words)) => Self::Outage(format!("the broker says: {words}")),
            // Its message would quote the frame.
            None if matches!(error.kind(), ErrorKind::ParsingError(_)) => Self::Outage(
                "cannot read what the broker sends; check the scheme and port in `rabbitmq.url`"
                    .into(),
            ),
            None => Self::Outage(format!("has lost its connection to the broker: {error}")),
        }
    }
}

impl Broker {
    pub async fn connect(Context { post, plan, .. }: Context<'_>) -> Session<Self> {
        // Its parser's messages may quote the password.
        let unreadable = |_| {
            Break::Mistake("`rabbitmq.url` has a query or virtual host that cannot be read".into())
        };
        let mut uri: AMQPUri = plan.url.as_str().parse().map_err(unreadable)?;
        uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
        // By the standard, a bare slash names the empty virtual host, which no broker has.
        if uri.vhost.is_empty() {
            uri.vhost = "/".into();
        }
        let Tls { authorities: cert_chain, identity } = plan.tls.clone();
        let identity =
            identity.map(|(pem, key)| OwnedIdentity::PKCS8 { pem: pem.into(), key: key.into() });
        let name = format!("starplane {}", post.plan().name);
        let properties = ConnectionProperties::default().with_connection_name(name.into());
        let connecting = sieve::connect(uri, OwnedTLSConfig { identity, cert_chain }, properties);
        let address = &post.plan().addresses[0];
        match timeout(CONNECT_TIME, connecting).await {
            Ok(Ok(connection)) => Ok(Self(connection)),
            Ok(Err(error)) if reply_of(&error).is_some() => Err(error.into()),
            Ok(Err(error)) => Err(Break::Outage(format!("cannot connect to {address}: {error}"))),
            Err(_) => {
                Err(Break::Outage(format!("has had no answer from {address} for {CONNECT_TIME:?}")))
            }
        }
    }

    pub fn is_connected(&self) -> bool {
        self.0.status().connected()
    }

    pub async fn channel(&self) -> lapin::Result<Channel> {
        self.0.create_channel().await
    }

    /// Reports when the broker blocks this connection. It ends only when that is lost.
    pub async fn watch(&self, post: &Post) -> Session {
        let mut events = std::pin::pin!(self.0.events_listener());
        while let Some(event) = events.next().await {
            match event {
                Event::ConnectionBlocked(why) => {
                    post.hindered(
                        BLOCKED,
                        Some(&format!("the broker has blocked its publishers: {why}")),
                    );
                }
                Event::ConnectionUnblocked => post.hindered(BLOCKED, None),
                Event::Error(error) if !self.0.status().connected() => return Err(error.into()),
                _ => {}
            }
        }
        Err(Break::Outage("has lost its connection to the broker".into()))
    }

    /// The broker then puts back whatever was not acknowledged.
    pub async fn close(self) {
        let _ = timeout(CLOSE_TIME, self.0.close(200, "".into())).await;
    }
}
