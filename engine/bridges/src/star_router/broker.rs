//! A node as a broker. It stores each document before it acknowledges or publishes it.
//!
//! A reply names no command, so replies leave in the order that their commands came.

use super::call::Parcel;
use super::follow_derived;
use super::frames::{ACK, BROKER, Event, Message, NACK, fresh_id};
use super::members::{Holder, Members};
use crate::zeromq::clerk::Clerk;
use crate::zeromq::duty::Duty;
use crate::zeromq::inflow::Channel;
use crate::zeromq::proxy::is_restricted;
use crate::zeromq::reactor::Served;
use crate::zeromq::socket::{Incoming, Socket};
use bytes::Bytes;
use futures_lite::FutureExt;
use starplane_codec::{Excerpt, Validator};
use starplane_pipeline::domain::CallError;
use starplane_pipeline::transport::Count;
use starplane_pipeline::{Gateway, Offer, Scope};
use starplane_runtime::{mailbox, oneshot};
use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

const BEAT_EVERY: Duration = Duration::from_secs(10);
const UNANSWERED_MAX: usize = 4096;

/// What is to come of a command.
enum Ruling {
    Refuse,
    /// Acknowledge it, and publish any message.
    Accept(Option<Message>),
    /// Do that once it is known to be stored.
    Await(oneshot::Receiver<bool>, Option<Message>),
}

/// What replies to calls need, too.
struct Hub {
    source: String,
    publications: Rc<Socket>,
    members: RefCell<Members>,
}

struct Broker<'a> {
    hub: Rc<Hub>,
    commands: &'a Socket,
    gateway: &'a Gateway,
    clerk: Clerk,
    validator: Validator,
    /// The way in that the last document took.
    channel: Channel,
}

pub(crate) async fn serve(duty: &Rc<Duty>, gateway: &Gateway) -> Served {
    let (commands, publications) =
        (Socket::open(duty, zmq::ROUTER, 0)?, Socket::open(duty, zmq::PUB, 1)?);
    let hub = Rc::new(Hub {
        source: format!("router-{}", fresh_id()),
        publications,
        members: RefCell::default(),
    });
    let (rulings, unanswered) = mailbox::bounded(UNANSWERED_MAX);
    duty.reactor.errand(reply_in_order(commands.clone(), hub.clone(), unanswered));
    let (clerk, validator) =
        (Clerk::new(duty, gateway), gateway.plan().validator(gateway.plan().limits));
    let channel = Channel::default();
    let mut broker =
        Broker { hub: hub.clone(), commands: &commands, gateway, clerk, validator, channel };
    let ruling = async move {
        loop {
            let mut command = broker.commands.receive(1 + Message::COMMAND_FRAMES).await?;
            let holder = (command.peer, command.frames.remove(0));
            let ruling = broker.rule(&holder, command).await;
            rulings.send((holder.1, ruling)).await?;
        }
    };
    let publish = async |event, topic: &str, payload: &[u8]| {
        hub.publish(&Message::new(&hub.source, event, topic, Bytes::copy_from_slice(payload)))
    };
    let beating = async {
        loop {
            duty.sleep(BEAT_EVERY).await;
            hub.members.borrow_mut().expire(Instant::now());
            publish(Event::Heartbeat, BROKER, &[]).await?;
        }
    };
    duty.ready();
    duty.until_stop(Duration::ZERO, ruling.or(beating).or(follow_derived(duty, gateway, &publish)))
        .await?;
    duty.finish().await;
    Ok(())
}

async fn reply_in_order(
    commands: Rc<Socket>,
    hub: Rc<Hub>,
    rulings: mailbox::Receiver<(Bytes, Ruling)>,
) -> Served {
    while let Some((identity, ruling)) = rulings.recv().await {
        let (is_accepted, publication) = match ruling {
            Ruling::Refuse => (false, None),
            Ruling::Accept(publication) => (true, publication),
            Ruling::Await(stored, publication) => (stored.await == Ok(true), publication),
        };
        publication.iter().filter(|_| is_accepted).try_for_each(|it| hub.publish(it))?;
        commands.send_or_drop(&mut [
            identity[..].into(),
            if is_accepted { ACK } else { NACK }.into(),
        ])?;
    }
    Ok(())
}

impl Hub {
    fn publish(&self, message: &Message) -> Served {
        self.publications.send_or_drop(&mut message.publication())
    }

    /// A target as its service's next member is to hear it, if the service has any.
    fn address(&self, target: Message) -> Option<Message> {
        let member = self.members.borrow_mut().choose(&target.topic, Instant::now())?;
        Some(Message { topic: member, event: Event::New, ..target })
    }
}

impl Broker<'_> {
    fn refuse(&self, count: Count, problem: &str) -> Ruling {
        self.commands.refuse(count, problem);
        Ruling::Refuse
    }

    async fn rule(&mut self, holder: &Holder, Incoming { frames, flaw, .. }: Incoming) -> Ruling {
        let command = match Message::of_command(&frames) {
            _ if flaw.is_some() => return Ruling::Refuse,
            Err(problem) => return self.refuse(Count::Malformed, problem),
            Ok(command) => command,
        };
        let (Message { source, topic, event, .. }, now) = (&command, Instant::now());
        // A key that cannot hear publications would only swallow a service's targets.
        let peer = &self.commands.duty.plan().peers[holder.0];
        let service = if peer.may_listen || peer.key.is_none() { topic } else { "" };
        let is_member = match event {
            Event::Register if self.is_own(topic) => false,
            Event::Register => self.hub.members.borrow_mut().register(source, service, holder, now),
            _ => self.hub.members.borrow_mut().refresh(source, holder, now),
        };
        match event {
            _ if !is_member => {
                self.refuse(Count::Forbidden, "a source ID is not registered, or cannot be")
            }
            Event::Register | Event::Heartbeat => Ruling::Accept(None),
            _ => self.route(holder.0, command).await,
        }
    }

    /// Whether a service is the node's own, or one of its domains.
    fn is_own(&self, service: &str) -> bool {
        service == self.commands.duty.plan().service || self.gateway.plan().names_actor(service)
    }

    async fn route(&mut self, peer: usize, command: Message) -> Ruling {
        let (duty, plan, text) = (&self.commands.duty, self.gateway.plan(), command.document());
        let (grant, is_target) = (&duty.plan().peers[peer].grant, command.event == Event::Target);
        let mut channel =
            Channel { peer, replaces: command.event == Event::Update, ..Channel::default() };
        let is_own = self.is_own(&command.topic);
        let document = match self.validator.check(&text) {
            Ok(document) => document,
            Err(refusal) => {
                let offer = Offer::Refused((refusal, Some(Excerpt::whole(&text))).into());
                return self.store(channel, offer, None).await;
            }
        };
        let (is_secret, dtype) =
            (is_restricted(plan, &document), plan.contract().dtype_name(document.dtype));
        if !is_target {
            duty.count(Count::Withheld, is_secret.into());
            let is_shown =
                !is_secret && duty.plan().grant.has(Scope::Read) && duty.plan().sends(dtype);
            return self.store(channel, Offer::Text(text), is_shown.then_some(command)).await;
        } else if dtype != "target" {
            return self.refuse(Count::Malformed, "a target does not have the dtype `target`");
        } else if !is_own {
            let is_allowed =
                grant.has(Scope::Dispatch) && grant.touches(plan, &document.dataset(), dtype);
            return match (is_allowed, is_secret) {
                (false, _) => self.refuse(
                    Count::Forbidden,
                    "a target is outside its sender's scopes, datasets or domains",
                ),
                (_, true) => {
                    self.refuse(Count::Withheld, "a restricted target cannot be published")
                }
                _ => match self.hub.address(command) {
                    None => self.refuse(Count::Dropped, "a target's service has no member"),
                    addressed => Ruling::Accept(addressed),
                },
            };
        }
        match Parcel::within(&text).map(|parcel| parcel.ok().and_then(Parcel::into_request)) {
            None => {
                channel.to = Some(command.topic).filter(|to| *to != duty.plan().service);
                self.store(channel, Offer::Text(text), None).await
            }
            Some(None) => {
                self.refuse(Count::Malformed, "a target's `extensions.starplane` is not a call")
            }
            Some(Some((service, request))) => {
                let (hub, bytes_max) = (self.hub.clone(), duty.plan().message_bytes_max);
                let reply = move |verdict| {
                    let target = Parcel::replying(verdict, &service, bytes_max);
                    match hub.address(Message::new(&hub.source, Event::Target, &service, target)) {
                        Some(reply) => hub.publications.send_aside(&mut reply.publication()),
                        None => hub.publications.duty.count(Count::Dropped, 1),
                    }
                };
                match request {
                    Ok(request) => self.clerk.take(peer, request, reply).await,
                    Err(refusal) => reply(refusal),
                }
                Ruling::Accept(None)
            }
        }
    }

    async fn store(
        &mut self,
        channel: Channel,
        offer: Offer,
        publication: Option<Message>,
    ) -> Ruling {
        // An update must not pass the document that it replaces.
        if std::mem::replace(&mut self.channel, channel.clone()).replaces != channel.replaces {
            self.clerk.settled().await;
        }
        let (stored, outcome) = oneshot::channel();
        self.clerk
            .store(channel, offer, |verdict| _ = stored.send(verdict.code == CallError::OK))
            .await;
        Ruling::Await(outcome, publication)
    }
}
