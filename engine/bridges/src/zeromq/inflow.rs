//! The documents that come in by one route: a funnel for each peer and each way of storing them.

use super::duty::Duty;
use super::reactor::Served;
use super::socket::{Incoming, Socket};
use starplane_codec::{Category, Excerpt, Packet, Refusal};
use starplane_pipeline::transport::{Codec, Count};
use starplane_pipeline::{Answer, Funnel, Gateway, Offer, REMOTE_ORIGIN, Terms};
use starplane_runtime::{Stopped, Watermark};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

/// What keeps messages apart. Those of one channel are stored in the order that they came.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Channel {
    pub peer: usize,
    /// The domain or subdomain that they must be routed to.
    pub to: Option<String>,
    pub restricted: bool,
    /// Whether they replace what is stored, whatever its version.
    pub replaces: bool,
}

/// Dropping it lets each funnel finish, as one of the reactor's errands.
pub(crate) struct Inflows<T> {
    duty: Rc<Duty>,
    gateway: Gateway,
    /// Whether senders get no answer, and so must wait for room.
    is_deaf: bool,
    answered: Rc<dyn Fn(T, Answer)>,
    funnels: RefCell<HashMap<Channel, Rc<Funnel<T>>>>,
    offered: Cell<u64>,
    settled: Watermark,
}

impl Inflows<()> {
    /// For senders who get no answer.
    pub fn unanswered(duty: &Rc<Duty>, gateway: &Gateway) -> Self {
        Self { is_deaf: true, ..Self::new(duty, gateway, |(), _| ()) }
    }
}

impl<T: 'static> Inflows<T> {
    /// `answered` is given each message's tag, and its durable outcomes.
    pub fn new(duty: &Rc<Duty>, gateway: &Gateway, answered: impl Fn(T, Answer) + 'static) -> Self {
        let (duty, gateway, (funnels, offered, settled)) =
            (duty.clone(), gateway.clone(), Default::default());
        Self {
            duty,
            gateway,
            is_deaf: false,
            answered: Rc::new(answered),
            funnels,
            offered,
            settled,
        }
    }

    /// Offers a message to a channel, whose `to` must have been checked. If the wait for room is
    /// given up, the message is not taken.
    pub async fn offer(&self, channel: Channel, tag: T, offer: Offer) -> Result<(), Stopped> {
        let funnel =
            self.funnels.borrow_mut().entry(channel).or_insert_with_key(|it| self.open(it)).clone();
        funnel.offer(tag, offer).await?;
        self.offered.set(self.offered.get() + 1);
        Ok(())
    }

    /// Waits until every message so far has its outcomes.
    pub async fn settled(&self) {
        self.settled.reached(self.offered.get()).await;
    }

    fn open(&self, channel: &Channel) -> Rc<Funnel<T>> {
        let (plan, is_deaf) = (self.duty.plan(), self.is_deaf);
        let (grant, decoding) = (&plan.peers[channel.peer].grant, plan.decoding.clone());
        let (restricted, usual) = (channel.restricted, grant.terms(self.gateway.plan()));
        let mut terms =
            Terms { decoding, restricted, waits: is_deaf, is_deaf, may_hold: is_deaf, ..usual };
        if channel.replaces {
            terms.intent = starplane_store::Intent::Replace;
        }
        channel.to.iter().for_each(|to| self.gateway.narrow_to(to, &mut terms));
        // What a limit kept from being screened is not retried from quarantine.
        let mark = if terms.guard.is_some() { REMOTE_ORIGIN } else { "" };
        let origin = match plan.peers[channel.peer].key {
            Some(_) => format!("{mark}{}:zeromq/{}", grant.name, plan.name),
            None => format!("{mark}zeromq/{}", plan.name),
        };
        let (duty, answered, settled) =
            (self.duty.clone(), self.answered.clone(), self.settled.clone());
        let (funnel, work) = self.gateway.funnel(&origin, terms, move |tag, answer: Answer| {
            if let Some(first) = answer.refused.first() {
                let (count, category) = (answer.counts.refused(), first.refusal.category);
                match is_deaf {
                    true => duty.warn(
                        Count::RecordsRefused,
                        count,
                        format_args!("refused a record as {category}"),
                    ),
                    false => duty.count(Count::RecordsRefused, count),
                }
            }
            answered(tag, answer);
            settled.bump();
        });
        self.duty.reactor.errand(async { Ok(work.await?) });
        funnel.into()
    }
}

/// What sends a message that cannot be read to quarantine.
pub(crate) fn unreadable(problem: String, frame: &[u8]) -> Offer {
    let refusal = Refusal::new(Category::Undecodable, "$", problem);
    Offer::Refused((refusal, Some(Excerpt::of(frame))).into())
}

impl Inflows<()> {
    /// Stores the documents in the last frame of a message.
    pub async fn store(&self, socket: &Socket, message: Incoming) -> Served {
        let Incoming { mut frames, peer, flaw } = message;
        let (frame, mut channel) =
            (frames.pop().unwrap_or_default(), Channel { peer, ..Channel::default() });
        let offer = match (flaw, self.duty.plan().codec) {
            (Some(flaw), _) => unreadable(flaw, &frame),
            (None, Codec::Ndjson) => Offer::Text(frame),
            (None, Codec::Rkyv) => match Packet::check(frame.clone()) {
                Ok(packet) if super::request::has_passed(packet.head().deadline_ms).is_some() => {
                    self.duty.warn(Count::Expired, 1, "a packet came after its deadline");
                    return Ok(());
                }
                Ok(packet) => {
                    channel.restricted = packet.head().restricted;
                    packet.into()
                }
                Err(error) => unreadable(socket.refuse(Count::Malformed, error), &frame),
            },
        };
        Ok(self.offer(channel, (), offer).await?)
    }
}
