//! ROUTER: requests come in, and each gets one reply. Replies may pass one another, so a client
//! matches them by `id`.

use super::clerk::{self, Clerk};
use super::duty::Duty;
use super::reactor::Served;
use super::request::{Request, has_passed};
use super::socket::{Incoming, Socket};
use super::verdict::Verdict;
use bytes::Bytes;
use futures_lite::FutureExt;
use serde_json::value::to_raw_value;
use starplane_codec::{Envelope, Head, Packet, PacketWriter};
use starplane_pipeline::Gateway;
use starplane_pipeline::domain::CallError;
use starplane_pipeline::transport::{Codec, Count, Letter, Recipient};
use starplane_runtime::mailbox;
use std::rc::Rc;
use std::time::Duration;

/// The identity, the empty frame that REQ adds, a header and documents.
const FRAMES_MAX: usize = 4;
const REPLIES_MAX: usize = 256;

/// Where a reply goes, and how it is framed.
struct Return {
    socket: Rc<Socket>,
    /// The identity, and any empty frame.
    address: Vec<Bytes>,
    /// What a packet's reply repeats: its `to`, `id`, `epoch` and `generation`.
    echo: (String, [u64; 3]),
}

impl Return {
    /// Takes the address off a message. If the rest is a packet, it is checked.
    fn of(socket: &Rc<Socket>, message: &mut Incoming) -> (Self, Option<Packet>) {
        let Incoming { frames, flaw, .. } = message;
        let length = if frames.len() > 2 && frames[1].is_empty() { 2 } else { 1 };
        let (address, mut packet) = (frames.drain(..length).collect(), None);
        if flaw.is_none() {
            let checked = match (socket.duty.plan().codec, &frames[..]) {
                (Codec::Ndjson, [_] | [_, _]) => Ok(None),
                (Codec::Rkyv, [frame]) => {
                    Packet::check(frame.clone()).map(Some).map_err(|it| it.to_string())
                }
                _ => Err(format!("a request has {} frames, which is too many", frames.len())),
            };
            checked.map_or_else(
                |it| *flaw = Some(socket.refuse(Count::Malformed, it)),
                |it| packet = it,
            );
        }
        // One that is only too long must still get a reply that its sender can match.
        let named = packet.clone().or_else(|| Packet::check(frames.first()?.clone()).ok());
        let head = named.as_ref().map(Packet::head).unwrap_or_default();
        let echo = (head.to.into(), [head.id, head.epoch, head.generation]);
        (Self { socket: socket.clone(), address, echo }, packet)
    }

    fn send(self, mut verdict: Verdict) {
        if let id @ 1.. = self.echo.1[0] {
            verdict.id = to_raw_value(&id).ok();
        }
        let (json, document) = (verdict.json(), verdict.document.as_deref());
        let mut frames: Vec<zmq::Message> = self.address.iter().map(|it| it[..].into()).collect();
        match self.socket.duty.plan().codec {
            Codec::Ndjson => {
                frames.extend([Some(json.into()), document.map(Into::into)].into_iter().flatten())
            }
            Codec::Rkyv => {
                let (mut packet, (to, [id, epoch, generation])) =
                    (PacketWriter::default(), self.echo);
                for payload in document.into_iter().chain([&json[..]]) {
                    packet.push(Envelope { payload, ..Envelope::default() });
                }
                let head =
                    Head { verb: &verdict.code, to: &to, id, epoch, generation, ..Head::default() };
                frames.push(packet.finish(head).into());
            }
        }
        self.socket.send_aside(&mut frames);
    }
}

/// Serves a node's store and domains.
pub(super) async fn serve_node(duty: &Rc<Duty>, gateway: &Gateway) -> Served {
    let (socket, clerk) = (Socket::open(duty, zmq::ROUTER, 0)?, Clerk::new(duty, gateway));
    duty.ready();
    let stopping = async || {
        duty.stopping().await;
        Ok(None)
    };
    while let Some(mut message) =
        stopping().or(async { socket.receive(FRAMES_MAX).await.map(Some) }).await?
    {
        let (back, packet) = Return::of(&socket, &mut message);
        let Incoming { frames, peer, flaw } = message;
        let malformed =
            |_: &CallError| _ = socket.refuse(Count::Malformed, "a request cannot be read");
        let request = match (flaw, &packet) {
            (Some(flaw), _) => Err(CallError::Protocol(flaw)),
            (None, Some(packet)) => Request::of_packet(packet).inspect_err(malformed),
            (None, None) => {
                Request::of_frames(&frames[0], frames.get(1).cloned()).inspect_err(malformed)
            }
        };
        match request {
            Ok(request) => clerk.take(peer, request, |verdict| back.send(verdict)).await,
            Err(error) => back.send(Verdict::refusing(frames.first().map_or(&[], |it| it), error)),
        }
    }
    drop(clerk);
    duty.finish().await;
    Ok(())
}

/// Hands packets to the shards of a `recipient`, as they came off the socket.
pub(super) async fn serve_shards(duty: &Rc<Duty>, recipient: &dyn Recipient) -> Served {
    let (socket, (replies, outbox)) =
        (Socket::open(duty, zmq::ROUTER, 0)?, mailbox::bounded(REPLIES_MAX));
    let receiving = async {
        loop {
            let mut message = socket.receive(FRAMES_MAX).await?;
            let (back, packet) = Return::of(&socket, &mut message);
            let Some(packet) = packet else {
                back.send(CallError::Protocol(message.flaw.unwrap_or_default()).into());
                continue;
            };
            let Head { verb, deadline_ms, .. } = packet.head();
            if verb == "ping" {
                back.send(Verdict::of(env!("CARGO_PKG_VERSION")));
                continue;
            }
            let (sender, return_to) =
                (duty.plan().peers[message.peer].grant.clone(), back.address[0].clone());
            let deliver = || {
                recipient.deliver(Letter { packet, sender, return_to, replies: replies.clone() })
            };
            if let Err(error) = has_passed(deadline_ms).map_or_else(deliver, Err) {
                let verdict = Verdict::from(error);
                clerk::count(duty, &verdict);
                back.send(verdict);
            }
        }
    };
    let replying = async {
        while let Some((identity, frame)) = outbox.recv().await {
            let (identity, frame): (Bytes, Vec<u8>) = (identity, frame);
            socket.send_or_drop(&mut [identity[..].into(), frame.into()])?;
        }
        Ok(())
    };
    let tidying = async {
        loop {
            let (presence, losses) = (&socket.presence, socket.presence.losses.get());
            presence.changed.until(|| (presence.losses.get() > losses).then_some(())).await;
            (!presence.has_peer()).then(|| recipient.deserted());
        }
    };
    duty.ready();
    let result = duty.until_stop(Duration::ZERO, tidying.or(replying).or(receiving)).await;
    recipient.deserted();
    result
}
