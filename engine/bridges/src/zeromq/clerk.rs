//! Carrying out a peer's requests, within its grant and their deadlines.

use super::duty::Duty;
use super::inflow::{Channel, Inflows};
use super::reactor::Served;
use super::request::{Header, Op, Request, has_passed};
use super::verdict::Verdict;
use starplane_codec::quote;
use starplane_pipeline::domain::CallError;
use starplane_pipeline::transport::Count;
use starplane_pipeline::{Funnel, Gateway, Grant, Offer, Scope};
use starplane_runtime::{Budget, Clock, SystemClock};
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

/// How long documents wait for room before their sender is told of an overload. The route reads
/// nothing meanwhile.
const ROOM_WAIT: Duration = Duration::from_millis(250);
/// How long any other request may take.
const CALL_TIME_MAX: Duration = Duration::from_secs(300);
/// How many of those one peer may have unanswered.
const CALLS_MAX: usize = 64;

type Replier = Box<dyn FnOnce(Verdict)>;

/// Whoever gets it first replies.
type Turn = Rc<Cell<Option<Replier>>>;

fn reply(turn: &Turn, verdict: impl Into<Verdict>) {
    if let Some(replier) = turn.take() {
        replier(verdict.into());
    }
}

/// Dropping it lets the requests that it has taken finish, as the reactor's errands.
pub(crate) struct Clerk {
    duty: Rc<Duty>,
    gateway: Gateway,
    inflows: Inflows<Turn>,
    /// For each peer, its places, and whether its last call waited for one in vain. Its next then
    /// does not wait, so that it cannot keep the route from others.
    calls: Vec<(Budget, Cell<bool>)>,
}

impl Clerk {
    pub fn new(duty: &Rc<Duty>, gateway: &Gateway) -> Self {
        let inflows = Inflows::new(duty, gateway, |turn, answer| reply(&turn, answer));
        let calls =
            duty.plan().peers.iter().map(|_| (Budget::new(CALLS_MAX), Cell::new(false))).collect();
        Self { duty: duty.clone(), gateway: gateway.clone(), inflows, calls }
    }

    /// Starts on a request. `replier` is called once, now or later.
    pub async fn take(
        &self,
        peer: usize,
        request: Request,
        replier: impl FnOnce(Verdict) + 'static,
    ) {
        let Request { mut header, documents } = request;
        let (id, duty) = (header.id.take(), self.duty.clone());
        let turn = self.turn(move |verdict| {
            count(&duty, &verdict);
            replier(Verdict { id, ..verdict })
        });
        let channel =
            Channel { peer, to: header.to.clone(), restricted: header.restricted, replaces: false };
        let started = match (header.deadline_ms.and_then(has_passed), documents) {
            (Some(late), _) => Err(late),
            (None, Some(documents)) if header.op == Op::Ingest => {
                self.ingest(channel, header.generation, documents, &turn).await
            }
            (None, None) if header.op != Op::Ingest => self.call(peer, header, &turn).await,
            _ => Err(CallError::Protocol(
                "documents go in one frame after the header, of `ingest` alone".into(),
            )),
        };
        started.unwrap_or_else(|error| reply(&turn, error));
    }

    /// Starts to store some documents.
    pub async fn store(
        &self,
        channel: Channel,
        documents: Offer,
        replier: impl FnOnce(Verdict) + 'static,
    ) {
        let turn = self.turn(replier);
        self.ingest(channel, None, documents, &turn)
            .await
            .unwrap_or_else(|error| reply(&turn, error));
    }

    /// Waits until all the documents so far have their outcomes.
    pub async fn settled(&self) {
        self.inflows.settled().await;
    }

    fn turn(&self, replier: impl FnOnce(Verdict) + 'static) -> Turn {
        Rc::new(Cell::new(Some(Box::new(replier))))
    }

    async fn ingest(
        &self,
        channel: Channel,
        generation: Option<u64>,
        documents: Offer,
        turn: &Turn,
    ) -> Result<(), CallError> {
        let grant = &self.duty.plan().peers[channel.peer].grant;
        grant.require(Scope::Write)?;
        if let Some(to) = &channel.to {
            grant.require_domain(to)?;
            self.gateway.check_running(to, generation)?;
        }
        match self
            .duty
            .reactor
            .timers
            .within(ROOM_WAIT, self.inflows.offer(channel, turn.clone(), documents))
            .await
        {
            Some(offered) => Ok(offered?),
            None => Err(CallError::full(
                &self.duty.plan().path(),
                "queue",
                Funnel::<()>::WAITING_BYTES_MAX,
                "bytes",
            )),
        }
    }

    async fn call(&self, peer: usize, header: Header, turn: &Turn) -> Result<(), CallError> {
        if header.op == Op::Ping {
            reply(turn, Verdict::of(env!("CARGO_PKG_VERSION")));
            return Ok(());
        }
        let (duty, gateway, turn) = (self.duty.clone(), self.gateway.clone(), turn.clone());
        let full = || CallError::full(&duty.plan().path(), "table", CALLS_MAX, "requests");
        let (places, is_stuck) = &self.calls[peer];
        let patience = if is_stuck.get() { Duration::ZERO } else { ROOM_WAIT };
        let permit = duty.reactor.timers.within(patience, places.acquire(1)).await;
        is_stuck.set(permit.is_none());
        let permit = permit.ok_or_else(full)?;
        let left = header
            .deadline_ms
            .filter(|&it| it > 0)
            .map(|it| it.saturating_sub(SystemClock.unix_ms() as u64));
        let time =
            left.map_or(CALL_TIME_MAX, |left| CALL_TIME_MAX.min(Duration::from_millis(left)));
        self.duty.reactor.errand(async move {
            let answering = answer(&gateway, &duty.plan().peers[peer].grant, &header);
            let late = || {
                Err(CallError::DeadlineExceeded(
                    "it was not done by its deadline, and may yet be".into(),
                ))
            };
            let answered = duty.reactor.timers.within(time, answering).await.unwrap_or_else(late);
            reply(&turn, answered.unwrap_or_else(Verdict::from));
            drop(permit);
            Served::Ok(())
        });
        Ok(())
    }
}

async fn answer(
    gateway: &Gateway,
    grant: &Arc<Grant>,
    header: &Header,
) -> Result<Verdict, CallError> {
    match header.op {
        Op::Status if header.to.is_none() => Ok(Verdict::of(gateway.status_as(grant).await?)),
        Op::Get => {
            grant.require(Scope::Read)?;
            let found = gateway.find(grant, header.key()?).await;
            let found = found.map_err(|error| CallError::OutcomeUnknown(error.to_string()))?;
            let absent =
                format!("no document that this caller may see has the ID {}", quote(header.key()?));
            let document = Some(found.ok_or(CallError::NotFound(absent))?.body);
            Ok(Verdict { document, ..Verdict::of(true) })
        }
        _ => Ok(gateway.call_as(grant, header.call()?).await?.into()),
    }
}

/// Counts a request that was refused as a whole or in part.
pub(super) fn count(duty: &Duty, verdict: &Verdict) {
    match &*verdict.code {
        "forbidden" => duty.count(Count::Forbidden, 1),
        "overloaded" => duty.count(Count::Overloaded, 1),
        "deadline-exceeded" => duty.count(Count::Expired, 1),
        _ => {}
    }
}
