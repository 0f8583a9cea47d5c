//! Being a client of a broker, old or new: registering, beating, sending and listening.
//!
//! An old broker answers a command up to three times, and publishes it twice. So replies are never
//! paired with commands, and a publication that has just been heard is dropped.

use super::frames::{Event, Message, NACK, fresh_id};
use crate::zeromq::duty::Duty;
use crate::zeromq::reactor::Served;
use crate::zeromq::socket::Socket;
use bytes::Bytes;
use futures_lite::FutureExt;
use starplane_pipeline::transport::Count;
use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

const BEAT_EVERY: Duration = Duration::from_secs(5);
/// After a refusal it registers again, but not more often than this.
const REGISTER_EVERY: Duration = Duration::from_millis(250);
const REMEMBERED_MAX: usize = 16;

pub(super) struct Member {
    pub service: String,
    pub source: String,
    pub commands: Rc<Socket>,
    publications: Rc<Socket>,
    /// The source and message IDs of the last few publications.
    heard: RefCell<VecDeque<(String, String)>>,
}

impl Member {
    /// Joins a service, and hears its own targets and `topics`.
    pub fn join(duty: &Rc<Duty>, service: &str, topics: &[String]) -> Served<Rc<Self>> {
        let (source, publications) =
            (format!("{service}-{}", fresh_id()), Socket::open(duty, zmq::SUB, 1)?);
        topics.iter().chain([&source]).try_for_each(|topic| publications.subscribe(topic))?;
        // With the same identity, a new connection keeps the registration.
        let commands = Socket::open_as(duty, zmq::DEALER, 0, Some(&source))?;
        let (service, heard) = (service.into(), RefCell::default());
        let member = Rc::new(Self { service, source, commands, publications, heard });
        duty.reactor.spawn(member.clone().stay());
        Ok(member)
    }

    pub fn command(
        &self,
        event: Event,
        topic: &str,
        payload: Bytes,
    ) -> [zmq::Message; Message::COMMAND_FRAMES] {
        Message::new(&self.source, event, topic, payload).command()
    }

    /// Registers on each new connection and after any refusal, and beats in between.
    async fn stay(self: Rc<Self>) -> Served {
        let (duty, presence) = (&self.commands.duty, &self.commands.presence);
        loop {
            let losses =
                presence.changed.until(|| presence.has_peer().then(|| presence.losses.get())).await;
            let beating = async {
                for event in
                    std::iter::once(Event::Register).chain(std::iter::repeat(Event::Heartbeat))
                {
                    self.commands
                        .send(&mut self.command(event, &self.service, Bytes::new()))
                        .await?;
                    duty.sleep(BEAT_EVERY).await;
                }
                Ok(())
            };
            let lost =
                presence.changed.until(|| (presence.losses.get() > losses).then_some(Ok(())));
            beating.or(self.refused()).or(lost).await?;
        }
    }

    /// Reads replies, until a little after one is a refusal.
    async fn refused(&self) -> Served {
        let duty = &self.commands.duty;
        let next_refusal = async || {
            while self.commands.receive(1).await?.frames[0] != NACK {}
            duty.warn(Count::Dropped, 1, "the broker refused a command");
            Served::Ok(())
        };
        next_refusal().await?;
        let reading = async {
            loop {
                next_refusal().await?;
            }
        };
        duty.reactor.timers.within(REGISTER_EVERY, reading).await.unwrap_or(Ok(()))
    }

    /// The next document or target from anyone else. Giving up the wait loses nothing.
    pub async fn hear(&self) -> Served<Message> {
        loop {
            let heard = self.publications.receive(Message::PUBLICATION_FRAMES).await?;
            let Some(message) =
                Message::of_publication(&heard.frames).filter(|_| heard.flaw.is_none())
            else {
                heard.flaw.unwrap_or_else(|| {
                    self.publications.refuse(Count::Malformed, "a publication cannot be read")
                });
                continue;
            };
            let (name, mut recent) =
                ((message.source.clone(), message.id.clone()), self.heard.borrow_mut());
            let is_repeat = !message.id.is_empty() && recent.contains(&name);
            if matches!(message.event, Event::New | Event::Update)
                && message.source != self.source
                && !is_repeat
            {
                recent.truncate(REMEMBERED_MAX - 1);
                recent.push_front(name);
                return Ok(message);
            }
        }
    }
}
