//! Making requests of another process, from any thread or shard.
//!
//! A request is sent at most once, on the connection that it was made for. Its number is never used
//! again, so no reply can be taken for another's.

use super::TransportPlan;
use crate::domain::{CallError, Rebuff};
use futures_lite::FutureExt;
use starplane_codec::{Head, Packet, PacketWriter};
use starplane_runtime::mailbox::{self, Receiver, Sender};
use starplane_runtime::{Clock, SystemClock, Watermark, lock, oneshot};
use std::ops::Deref;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// A route that makes requests. Clones share it.
#[derive(Clone)]
pub struct Link(Arc<Ends>);

/// What is behind a [`Link`].
pub struct Ends {
    /// The process at the far end, as it last said.
    pub pid: AtomicU32,
    path: String,
    timeout: Duration,
    requests: Sender<Outgoing>,
    inbox: Receiver<Outgoing>,
    /// Rises when it connects, and when that ends. So it is odd while connected.
    turn: Watermark,
    /// Why it is not connected.
    cause: Mutex<String>,
    numbers: AtomicU64,
}

/// A request, as its reactor gets it.
pub struct Outgoing {
    /// Its [`Head::id`].
    pub id: u64,
    /// The epoch and generation that its reply must have.
    pub session: (u64, u64),
    /// When it is given up.
    pub deadline: Instant,
    /// What to send.
    pub frame: Vec<u8>,
    /// Where its reply goes.
    pub reply: oneshot::Sender<Result<Packet, CallError>>,
    turn: u64,
}

/// One unbroken connection of a [`Link`].
#[derive(Clone)]
pub struct Connection {
    link: Link,
    turn: u64,
}

/// A request that is on its way.
pub struct Asked {
    connection: Connection,
    reply: oneshot::Receiver<Result<Packet, CallError>>,
}

impl Deref for Link {
    type Target = Ends;

    fn deref(&self) -> &Ends {
        &self.0
    }
}

impl Link {
    pub(super) fn new(plan: &TransportPlan) -> Self {
        let (requests, inbox) = mailbox::bounded(plan.high_water_mark.min(4096));
        Self(Arc::new(Ends {
            pid: AtomicU32::new(0),
            path: plan.path(),
            timeout: plan.timeout,
            turn: Watermark::default(),
            cause: Mutex::new("has yet to connect".into()),
            numbers: AtomicU64::new(1),
            requests,
            inbox,
        }))
    }

    /// A number that is higher than any that it has given.
    pub fn next_number(&self) -> u64 {
        self.numbers.fetch_add(1, Relaxed)
    }

    /// The connection that it has now.
    pub fn connection(&self) -> Result<Connection, CallError> {
        match self.turn.get() {
            turn if turn % 2 == 1 => Ok(Connection { link: self.clone(), turn }),
            _ => Err(CallError::NoRoute(self.absence())),
        }
    }

    /// Waits until it has a connection.
    pub async fn connected(&self) -> Connection {
        self.turn.until(|| self.connection().ok()).await
    }

    /// Waits until it has a connection other than any that it has now.
    pub async fn reconnected(&self) {
        self.turn.reached((self.turn.get() + 1) | 1).await;
    }

    fn absence(&self) -> String {
        format!("{} {}", self.path, lock(&self.cause))
    }

    /// For its reactor: says that it is connected, or else why not.
    pub fn report(&self, state: Result<(), &str>) {
        state.inspect_err(|&cause| *lock(&self.cause) = cause.into()).ok();
        if state.is_ok() != self.connection().is_ok() {
            self.turn.bump();
        }
    }

    /// For its reactor: the next request that was made for the present connection.
    pub async fn next_request(&self) -> Outgoing {
        loop {
            let request = self.inbox.recv().await.expect("the link holds both ends");
            if request.turn == self.turn.get() {
                return request;
            }
        }
    }
}

impl Connection {
    /// Whether it has ended.
    pub fn is_lost(&self) -> bool {
        self.link.turn.get() != self.turn
    }

    /// Waits until it has ended, and says why.
    pub async fn lost(&self) -> String {
        self.link.turn.reached(self.turn + 1).await;
        self.link.absence()
    }

    /// Sends a request at once, with the next number and the route's deadline. It never waits: at
    /// the high-water mark, the result is an overload.
    pub fn ask(&self, head: Head, writer: PacketWriter) -> Result<Asked, CallError> {
        let (Self { link, turn }, (reply, answer)) = (self, oneshot::channel());
        let (id, deadline) = (link.next_number(), Instant::now() + link.timeout);
        let deadline_ms = SystemClock.unix_ms() as u64 + link.timeout.as_millis() as u64;
        let (frame, session) =
            (writer.finish(Head { id, deadline_ms, ..head }), (head.epoch, head.generation));
        let request = Outgoing { id, session, deadline, frame, reply, turn: *turn };
        if self.is_lost() {
            return Err(CallError::NoRoute(link.absence()));
        } else if link.requests.try_send(request).is_err() {
            return Err(CallError::full(&link.path, "queue", link.requests.depth().1, "requests"));
        }
        Ok(Asked { connection: self.clone(), reply: answer })
    }
}

impl Asked {
    /// Its reply, whatever that says. Giving up the wait loses nothing.
    pub async fn reply(&mut self) -> Result<Packet, CallError> {
        let replied = async {
            match (&mut self.reply).await {
                Ok(reply) => reply,
                Err(_) => std::future::pending().await,
            }
        };
        let lost = async {
            let cause = self.connection.lost().await;
            Err(CallError::OutcomeUnknown(format!("{cause}, with a request unanswered")))
        };
        replied.or(lost).await
    }

    /// Its reply, if that says that all went well.
    pub async fn success(&mut self) -> Result<Packet, CallError> {
        let reply = self.reply().await?;
        match reply.head().verb {
            CallError::OK => Ok(reply),
            _ => Err(serde_json::from_slice::<Rebuff>(reply.last_payload())
                .map_or_else(|_| CallError::misfit(), CallError::from)),
        }
    }
}
