//! XPUB: documents as they are committed, and the node's events. libzmq drops what a subscriber has
//! no room for, so none can hold up the node or another.

use super::duty::Duty;
use super::outflow::{self, GRACE};
use super::proxy::{EVENTS, LARGE, NEW, Relayed, UPDATED};
use super::reactor::Served;
use super::socket::Socket;
use futures_lite::FutureExt;
use futures_lite::future::{pending, yield_now};
use starplane_codec::{Envelope, Head, PacketWriter};
use starplane_pipeline::transport::{Codec, Count};
use starplane_pipeline::{Gateway, Page, Scope};
use starplane_runtime::Watermark;
use starplane_runtime::mailbox::Receiver;
use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

const EVENTS_MAX: usize = 1024;

struct Publisher<'a> {
    socket: Rc<Socket>,
    gateway: &'a Gateway,
    /// The prefixes that are subscribed to. With none, the log is not read.
    prefixes: RefCell<HashSet<Vec<u8>>>,
    subscribed: Watermark,
}

pub(super) async fn serve(
    duty: &Rc<Duty>,
    gateway: &Gateway,
    relayed: &Receiver<Relayed>,
) -> Served {
    let (socket, (prefixes, subscribed)) = (Socket::open(duty, zmq::XPUB, 0)?, Default::default());
    let publisher = Publisher { socket, gateway, prefixes, subscribed };
    let relaying = async {
        while let Some((topic, body)) = relayed.recv().await {
            publisher.socket.send_or_drop(&mut [topic[..].into(), body[..].into()])?;
        }
        pending().await
    };
    duty.ready();
    let all =
        publisher.subscriptions().or(publisher.documents()).or(publisher.events()).or(relaying);
    duty.until_stop(GRACE, all).await
}

impl Publisher<'_> {
    /// libzmq tells of a prefix's first subscriber, and of its last. It makes these frames itself, so
    /// they name no peer, and need not add up to whole messages.
    async fn subscriptions(&self) -> Served {
        loop {
            match self.socket.frame().await?.split_first() {
                Some((0, prefix)) => self.prefixes.borrow_mut().remove(prefix),
                Some((1, prefix)) => self.prefixes.borrow_mut().insert(prefix.into()),
                _ => continue,
            };
            self.socket.duty.count(Count::Received, 1);
            self.subscribed.bump();
        }
    }

    async fn documents(&self) -> Served {
        let (duty, committed) = (&self.socket.duty, self.gateway.store().committed());
        let is_heard = || !self.prefixes.borrow().is_empty() && duty.plan().grant.has(Scope::Read);
        while !duty.is_stopping() {
            self.subscribed.until(|| is_heard().then_some(())).or(duty.stopping()).await;
            let mut position = committed.get();
            while is_heard()
                && let Some(page) =
                    duty.next_page(self.gateway, position, |it| it.label.kind.is_document()).await?
            {
                self.publish(&page)?;
                position = page.end;
                yield_now().await;
            }
        }
        Ok(())
    }

    fn publish(&self, page: &Page) -> Served {
        let plan = self.socket.duty.plan();
        let (mut run, mut run_topic) = (PacketWriter::default(), String::new());
        for (logged, _) in page.records() {
            let is_large = logged.body.len() + 1024 > plan.message_bytes_max;
            let start = if is_large {
                LARGE
            } else if logged.replaces.is_some() {
                UPDATED
            } else {
                NEW
            };
            let topic = [start, &logged.dtype()].concat();
            let stub = is_large.then(|| [br#"{"_id":"#, logged.id_token(), b"}"].concat());
            let payload = stub.as_deref().unwrap_or(logged.body);
            self.socket.duty.count(Count::Oversized, is_large.into());
            if payload.len() > plan.message_bytes_max {
                continue;
            } else if plan.codec == Codec::Ndjson {
                self.socket.send_or_drop(&mut [topic.as_str().into(), payload.into()])?;
                continue;
            } else if topic != run_topic
                || run.bytes() + payload.len() + 1024 > plan.message_bytes_max
            {
                self.send_packet(&std::mem::replace(&mut run_topic, topic), run.take())?;
            }
            outflow::push(&mut run, &logged, payload);
        }
        self.send_packet(&run_topic, run)
    }

    fn send_packet(&self, topic: &str, packet: PacketWriter) -> Served {
        if packet.is_empty() {
            return Ok(());
        }
        let head = Head { verb: "event", epoch: self.gateway.store().epoch(), ..Head::default() };
        self.socket.send_or_drop(&mut [topic.into(), packet.finish(head).into()])
    }

    async fn events(&self) -> Served {
        let plan = self.socket.duty.plan();
        let events =
            plan.grant.has(Scope::Status).then(|| self.gateway.events().subscribe(EVENTS_MAX));
        while let Some(events) = &events
            && let Some(event) = events.recv().await
        {
            let Some(event) = Arc::unwrap_or_clone(event).shown_to(&plan.grant) else { continue };
            let topic = format!("{EVENTS}{}", event.event_type);
            let payload = &serde_json::to_vec(&event).expect("these are plain values");
            let (trace, dataset) = (event.trace_id.unwrap_or(0), event.dataset.unwrap_or_default());
            let envelope =
                Envelope { trace, dataset: dataset.as_bytes(), payload, ..Envelope::default() };
            match plan.codec {
                Codec::Ndjson => {
                    self.socket.send_or_drop(&mut [topic.as_str().into(), payload[..].into()])?
                }
                Codec::Rkyv => self.send_packet(&topic, PacketWriter::of(envelope))?,
            }
        }
        pending().await
    }
}
