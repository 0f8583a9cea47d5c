//! DEALER: sends a [`Link`](starplane_pipeline::transport::Link)'s requests, and matches replies to
//! them by number.
//!
//! A connection counts as up once a ping has been answered, and as lost once nothing has been heard
//! for the route's timeout. Its unanswered requests end with it.

use super::reactor::Served;
use super::socket::{Sent, Socket};
use futures_lite::FutureExt;
use starplane_codec::{Head, Packet, PacketWriter};
use starplane_pipeline::domain::CallError;
use starplane_pipeline::transport::{Count, Outgoing};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// How often a new connection is pinged until it answers.
const GREET_EVERY: Duration = Duration::from_millis(100);
/// The part of a route that reports a peer who is connected, and of no use.
const GREETING: usize = 8;

/// What carries packets to a peer and back.
pub(crate) trait Line {
    /// The socket that requests leave by.
    fn socket(&self) -> &Socket;
    fn try_send(&self, frame: Vec<u8>) -> Served<Sent>;
    /// The next reply, or why it is not one. Giving up the wait loses nothing.
    async fn receive(&self) -> Served<Result<Packet, String>>;
}

impl Line for Socket {
    fn socket(&self) -> &Socket {
        self
    }

    fn try_send(&self, frame: Vec<u8>) -> Served<Sent> {
        Socket::try_send(self, &mut [frame.into()])
    }

    async fn receive(&self) -> Served<Result<Packet, String>> {
        let mut message = Socket::receive(self, 1).await?;
        let check = || {
            Packet::check(message.frames.remove(0)).map_err(|it| self.refuse(Count::Malformed, it))
        };
        Ok(message.flaw.map_or_else(check, Err))
    }
}

/// One unbroken connection.
struct Dealing<'a, L> {
    line: &'a L,
    /// The requests that await replies. Their deadlines are in the order of their numbers.
    pending: RefCell<BTreeMap<u64, Outgoing>>,
    heard: Cell<Instant>,
}

/// Serves the route's link, through one connection after another. This ends only by failing.
pub(crate) async fn serve(line: &impl Line) -> Served {
    let (duty, presence) = (&line.socket().duty, &line.socket().presence);
    let link = &duty.transport.link;
    loop {
        let has_peer = || {
            (!presence.has_peer()).then(|| link.report(Err(&presence.cause.borrow())));
            presence.has_peer().then(|| presence.losses.get())
        };
        let losses = presence.changed.until(has_peer).await;
        let dealing =
            Dealing { line, pending: RefCell::default(), heard: Cell::new(Instant::now()) };
        let working = async {
            let cause = match dealing.greet().await? {
                Some(cause) => cause,
                None => {
                    duty.report(GREETING, None);
                    link.report(Ok(()));
                    dealing.match_replies().or(dealing.send()).or(dealing.expire()).await?
                }
            };
            duty.report(GREETING, Some(&cause));
            link.report(Err(&cause));
            presence.cause.replace(cause);
            presence.redial()
        };
        let lost = presence.changed.until(|| (presence.losses.get() > losses).then_some(Ok(())));
        working.or(lost).await?;
        link.report(Err(&presence.cause.borrow()));
    }
}

impl<L: Line> Dealing<'_, L> {
    fn ping(&self) -> Served<Sent> {
        self.line.try_send(PacketWriter::default().finish(Head { verb: "ping", ..Head::default() }))
    }

    fn silence(&self) -> String {
        let plan = self.line.socket().duty.plan();
        format!("has had no answer from {} for {:?}", plan.addresses[0], plan.timeout)
    }

    /// Waits for the peer to answer. If it does not, says why.
    async fn greet(&self) -> Served<Option<String>> {
        let duty = &self.line.socket().duty;
        duty.report(GREETING, Some(&format!("awaits an answer from {}", duty.plan().addresses[0])));
        while self.heard.get().elapsed() < duty.plan().timeout {
            let _ = self.ping()?;
            match duty.reactor.timers.within(GREET_EVERY, self.line.receive()).await.transpose()? {
                Some(Ok(reply)) if reply.head().id == 0 => {
                    self.heard.set(Instant::now());
                    return Ok(None);
                }
                Some(Ok(_)) => duty.count(Count::Stale, 1),
                Some(Err(problem)) => {
                    let cause = format!("cannot read its peer: {problem}");
                    duty.report(GREETING, Some(&cause));
                    duty.transport.link.report(Err(&cause));
                    duty.sleep(10 * GREET_EVERY).await;
                    return Ok(Some(cause));
                }
                None => {}
            }
        }
        Ok(Some(self.silence()))
    }

    async fn send(&self) -> Served<String> {
        let duty = &self.line.socket().duty;
        let (plan, link) = (duty.plan(), &duty.transport.link);
        loop {
            let mut request = link.next_request().await;
            let frame = std::mem::take(&mut request.frame);
            let (count, error) = if frame.len() > plan.message_bytes_max {
                let problem =
                    format!("a request of {} bytes is past `message_bytes_max`", frame.len());
                (Count::Oversized, CallError::Protocol(problem))
            } else if self.pending.borrow().len() >= plan.high_water_mark
                || self.line.try_send(frame)? != Sent::Queued
            {
                (
                    Count::Overloaded,
                    CallError::full(&plan.path(), "socket", plan.high_water_mark, "requests"),
                )
            } else {
                self.pending.borrow_mut().insert(request.id, request);
                continue;
            };
            duty.count(count, 1);
            let _ = request.reply.send(Err(error));
        }
    }

    async fn match_replies(&self) -> Served<String> {
        loop {
            let Ok(reply) = self.line.receive().await? else { continue };
            self.heard.set(Instant::now());
            let (Head { id, epoch, generation, .. }, mut pending) =
                (reply.head(), self.pending.borrow_mut());
            match pending.get(&id).is_some_and(|request| request.session == (epoch, generation)) {
                // An asker that has gone wants nothing more.
                true => drop(pending.remove(&id).map(|request| request.reply.send(Ok(reply)))),
                false => self.line.socket().duty.count(Count::Stale, (id != 0).into()),
            }
        }
    }

    /// Gives up each request at its deadline, and pings a peer that is quiet.
    async fn expire(&self) -> Served<String> {
        let duty = &self.line.socket().duty;
        let (timeout, mut pinged) = (duty.plan().timeout, self.heard.get());
        loop {
            let (now, mut wake) = (Instant::now(), self.heard.get() + timeout);
            for (_, late) in self.pending.borrow_mut().extract_if(.., |_, it| it.deadline <= now) {
                duty.count(Count::Expired, 1);
                let problem = format!("{} had no reply within {timeout:?}", duty.plan().path());
                let _ = late.reply.send(Err(CallError::DeadlineExceeded(problem)));
            }
            if now >= wake {
                return Ok(self.silence());
            } else if now >= pinged.max(self.heard.get()) + timeout / 3 {
                (pinged, _) = (now, self.ping()?);
            }
            wake = wake.min(pinged.max(self.heard.get()) + timeout / 3);
            wake = self.pending.borrow().values().next().map_or(wake, |it| wake.min(it.deadline));
            duty.reactor.timers.sleep_until(wake).await;
        }
    }
}
