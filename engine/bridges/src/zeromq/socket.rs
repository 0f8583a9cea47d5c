//! A route's socket: its options and keys, and messages in and out within its limits.
//!
//! ZMTP's heartbeats stay off. libzmq reads no answer to one while its queue is full, and would
//! then cut off a sender, with all that it has in flight, merely because the disk is slow.

use super::duty::{Duty, inproc_context};
use super::ipc::{self, SocketFile};
use super::monitor::Presence;
use super::reactor::{Failure, Served, Watched, attempt};
use super::relay::Relay;
use super::zap;
use bytes::Bytes;
use futures_lite::future::yield_now;
use starplane_pipeline::transport::{Count, Pattern, Security};
use starplane_runtime::lock;
use std::cell::Cell;
use std::fs::File;
use std::path::Path;
use std::rc::Rc;

/// How many messages libzmq holds from one peer before it stops reading.
const RECEIVE_MAX: i32 = 128;
/// How long what is queued may take to leave, once a socket is closed.
const LINGER_MS: i32 = 1000;
/// A socket that is never empty lets other tasks run after this many messages.
const BURST: u32 = 256;

pub(crate) struct Socket {
    pub duty: Rc<Duty>,
    pub presence: Rc<Presence>,
    watched: Rc<Watched>,
    burst: Cell<u32>,
    _file: Option<SocketFile>,
    _relay: Option<Relay>,
    /// A child's socket is reached through this, however deep it is.
    _folder: Option<File>,
}

/// A message that has come in.
pub(crate) struct Incoming {
    /// If it has a flaw, only its first frames.
    pub frames: Vec<Bytes>,
    /// Its sender's position among the route's peers.
    pub peer: usize,
    /// What is wrong with its shape, which has been counted.
    pub flaw: Option<String>,
}

/// What became of a message that was to go out.
#[derive(Clone, Copy, PartialEq)]
#[must_use]
pub(crate) enum Sent {
    Queued,
    /// Its peer's queue is at the high-water mark, or it has no peer.
    Full,
    /// The peer that it names has gone.
    Unreachable,
}

impl Socket {
    /// Opens the route's socket with this `number`, and binds or connects it.
    pub fn open(duty: &Rc<Duty>, kind: zmq::SocketType, number: usize) -> Served<Rc<Self>> {
        Self::open_as(duty, kind, number, None)
    }

    /// Like [`Socket::open`], with a routing identity.
    pub fn open_as(
        duty: &Rc<Duty>,
        kind: zmq::SocketType,
        number: usize,
        identity: Option<&str>,
    ) -> Served<Rc<Self>> {
        let plan = duty.plan();
        let _folder = plan.child.as_ref().map(|child| File::open(&child.folder)).transpose()?;
        let within = |folder| crate::owner::socket_path(folder, &format!("{}.sock", plan.name));
        let within = _folder.as_ref().map(|folder| ipc::address(&within(folder)));
        let address = within.as_ref().unwrap_or(&plan.addresses[number]);
        let is_inproc = address.starts_with("inproc://");
        let raw =
            if is_inproc { inproc_context().socket(kind) } else { duty.context.socket(kind) }?;
        set_options(&raw, duty, number)?;
        identity.iter().try_for_each(|identity| raw.set_identity(identity.as_bytes()))?;
        let watched = duty.reactor.watch(raw);
        let is_secret = plan.is_for_domain
            || plan.grant.scopes.contains(&starplane_pipeline::Scope::Restricted);
        let (raw, path) = (&watched.raw, address.strip_prefix("ipc://").map(Path::new));
        // Nothing tells these senders what has arrived, so they may close with messages on the way.
        let is_relayed = matches!(kind, zmq::PULL | zmq::XSUB);
        let mut _relay = path
            .filter(|_| is_relayed && !plan.binds)
            .map(|it| Relay::connect(it.into()))
            .transpose()?;
        if _relay.is_some() {
            // The relay takes this up only once it has reached the peer.
            raw.set_handshake_ivl(0)?;
        }
        let dialled = _relay.as_ref().map_or_else(|| address.clone(), Relay::address);
        let presence = Presence::monitor(duty, &watched, number, &dialled)?;
        let group = matches!(plan.security, Security::Local { group: true });
        let attached = match (plan.binds, path, &plan.security) {
            (true, Some(path), _) if is_relayed => {
                Relay::bind(raw, path, group).map(|it| _relay = Some(it)).map(|()| None)
            }
            (true, Some(path), _) => {
                ipc::bind(path, group, |draft| Ok(raw.bind(&ipc::address(draft))?))
                    .map(|it| Some(it.0))
            }
            (true, None, _) => raw.bind(address).map(|()| None).map_err(Into::into),
            (false, Some(path), Security::Local { .. }) if is_secret => {
                ipc::check_private(path).and_then(|()| Ok(raw.connect(&dialled).map(|()| None)?))
            }
            (false, ..) => raw.connect(&dialled).map(|()| None).map_err(Into::into),
        };
        let _file = attached.map_err(|error| {
            let action = if plan.binds { "bind" } else { "connect to" };
            Failure::Setup(format!("cannot {action} {address}: {error}"))
        })?;
        if let (true, None, Ok(bound)) = (plan.binds, path, raw.get_last_endpoint()?) {
            lock(&duty.transport.addresses)[number] = bound;
        }
        Ok(Rc::new(Self {
            duty: duty.clone(),
            presence,
            watched,
            burst: Cell::new(0),
            _file,
            _relay,
            _folder,
        }))
    }

    /// Has a SUB socket hear the topics that start so.
    pub fn subscribe(&self, prefix: &str) -> Served {
        Ok(self.watched.raw.set_subscribe(prefix.as_bytes())?)
    }

    /// The next message, which should have no more than `frames_max`. Giving up the wait loses
    /// nothing.
    pub async fn receive(&self, frames_max: usize) -> Served<Incoming> {
        self.complete(self.frame().await?, frames_max)
    }

    /// The next frame, whatever message it is part of.
    pub async fn frame(&self) -> Served<zmq::Message> {
        if self.burst.replace((self.burst.get() + 1) % BURST) == BURST - 1 {
            yield_now().await;
        }
        loop {
            match self.watched.try_frame()? {
                Some(frame) => return Ok(frame),
                None => self.watched.ready(zmq::POLLIN).await,
            }
        }
    }

    /// libzmq has all of a message before it gives out any. What is past a limit is dropped frame
    /// by frame.
    fn complete(&self, mut frame: zmq::Message, frames_max: usize) -> Served<Incoming> {
        let (duty, mut frames, mut count, mut bytes) = (&self.duty, Vec::new(), 1, 0);
        while frame.get_more() {
            (count, bytes) = (count + 1, bytes + frame.len());
            let next = self.watched.try_frame()?.ok_or(zmq::Error::EPROTO)?;
            let whole = std::mem::replace(&mut frame, next);
            frames.extend((frames.len() < frames_max).then(|| Bytes::from_owner(whole)));
        }
        let peer = match duty.plan().security {
            Security::CurveServer(_) => frame.gets("User-Id").and_then(|it| it.parse().ok()),
            _ => Some(0),
        };
        // Only the ZAP handler can set that, and it has set it on every connection.
        let peer = peer.filter(|&peer| peer < duty.plan().peers.len()).ok_or(zmq::Error::EPROTO)?;
        let (bytes, bytes_max) = (bytes + frame.len(), duty.plan().message_bytes_max);
        frames.extend((frames.len() < frames_max).then(|| Bytes::from_owner(frame)));
        duty.count(Count::Received, 1);
        duty.count(Count::ReceivedBytes, bytes as u64);
        let flaw = if count > frames_max {
            Some(self.refuse(
                Count::Malformed,
                format!("a message has {count} frames, which is too many"),
            ))
        } else if bytes > bytes_max {
            let problem = format!(
                "a message has {bytes} bytes, and `message_bytes_max` is {bytes_max}; split it"
            );
            Some(self.refuse(Count::Oversized, problem))
        } else {
            None
        };
        Ok(Incoming { frames, peer, flaw })
    }

    /// Counts a message that is refused, and gives the reason back.
    pub fn refuse(&self, count: Count, problem: impl ToString) -> String {
        let problem = problem.to_string();
        self.duty.warn(count, 1, &problem);
        problem
    }

    /// Sends a message if there is room now. libzmq decides that at its first frame.
    pub fn try_send(&self, frames: &mut [zmq::Message]) -> Served<Sent> {
        let (bytes, last) = (frames.iter().map(|it| it.len() as u64).sum(), frames.len() - 1);
        for (position, frame) in frames.iter_mut().enumerate() {
            let flags = zmq::DONTWAIT | if position < last { zmq::SNDMORE } else { 0 };
            match attempt(|| self.watched.raw.send_message(frame, flags)) {
                Ok(Some(())) => {}
                Ok(None) => return Ok(Sent::Full),
                Err(zmq::Error::EHOSTUNREACH) => return Ok(Sent::Unreachable),
                Err(error) => return Err(error.into()),
            }
        }
        self.duty.count(Count::Sent, 1);
        self.duty.count(Count::SentBytes, bytes);
        Ok(Sent::Queued)
    }

    /// Sends a message, or counts it as dropped.
    pub fn send_or_drop(&self, frames: &mut [zmq::Message]) -> Served {
        let is_dropped = self.try_send(frames)? != Sent::Queued;
        self.duty.warn(Count::Dropped, is_dropped.into(), "a peer has gone, or is not reading");
        Ok(())
    }

    /// Like [`Socket::send_or_drop`], for a caller that has no way to fail.
    pub fn send_aside(&self, frames: &mut [zmq::Message]) {
        if let Err(failure) = self.send_or_drop(frames) {
            self.duty.reactor.spawn(async { Err(failure) });
        }
    }

    /// Sends a message, waiting for a peer that has room.
    pub async fn send(&self, frames: &mut [zmq::Message]) -> Served {
        while self.try_send(frames)? != Sent::Queued {
            self.watched.ready(zmq::POLLOUT).await;
        }
        Ok(())
    }
}

fn set_options(raw: &zmq::Socket, duty: &Duty, number: usize) -> Served {
    let (plan, kind) = (duty.plan(), raw.get_socket_type()?);
    raw.set_sndhwm(plan.high_water_mark as i32)?;
    // Replies are asked for, so their number is already bounded.
    raw.set_rcvhwm(if kind == zmq::DEALER { plan.high_water_mark as i32 } else { RECEIVE_MAX })?;
    // Past this libzmq drops the connection without a word, so there is room to answer first.
    let is_publisher = matches!(kind, zmq::XPUB | zmq::PUB);
    raw.set_maxmsgsize(if is_publisher { 4096 } else { 2 * plan.message_bytes_max as i64 })?;
    raw.set_linger(if plan.pattern == Pattern::Dealer { 0 } else { LINGER_MS })?;
    raw.set_immediate(matches!(kind, zmq::PUSH | zmq::DEALER))?;
    raw.set_handshake_ivl(10_000)?;
    raw.set_reconnect_ivl(20)?;
    raw.set_reconnect_ivl_max(1000)?;
    raw.set_ipv6(plan.addresses[number].contains('['))?;
    if kind == zmq::ROUTER {
        raw.set_router_mandatory(true)?;
        // A peer that takes over another's identity gets its replies, so keys must not share that.
        raw.set_router_handover(plan.peers.len() == 1 || plan.pattern == Pattern::StarRouter)?;
    }
    match &plan.security {
        Security::Local { .. } | Security::Plaintext => {}
        Security::CurveServer(own) => {
            raw.set_zap_domain(zap::DOMAINS[number])?;
            raw.set_curve_server(true)?;
            raw.set_curve_secretkey(&own.secret.0)?;
        }
        Security::CurveClient(own, server) => {
            raw.set_curve_serverkey(&server.0)?;
            raw.set_curve_publickey(&own.public.0)?;
            raw.set_curve_secretkey(&own.secret.0)?;
        }
    }
    Ok(())
}
