//! Making calls through a broker, as if it were a node's ROUTER.

use super::call::Parcel;
use super::frames::{Event, fresh_id};
use super::member::Member;
use crate::zeromq::dealer::Line;
use crate::zeromq::duty::Duty;
use crate::zeromq::reactor::Served;
use crate::zeromq::request::Request;
use crate::zeromq::socket::{Sent, Socket};
use crate::zeromq::verdict::Verdict;
use starplane_codec::{Envelope, Head, Packet, PacketWriter};
use std::rc::Rc;

/// It is the only member of a service of its own, so that its replies come to it.
pub(crate) struct Caller(Rc<Member>);

impl Caller {
    pub fn join(duty: &Rc<Duty>) -> Served<Self> {
        Member::join(duty, &format!("caller{}", fresh_id()), &[]).map(Self)
    }
}

impl Line for Caller {
    fn socket(&self) -> &Socket {
        &self.0.commands
    }

    /// The request's `id` holds all that its reply must repeat.
    fn try_send(&self, frame: Vec<u8>) -> Served<Sent> {
        let packet = Packet::check(frame.into()).expect("the link wrote it");
        let Request { mut header, documents } =
            Request::of_packet(&packet).expect("the client wrote it");
        let Head { id, epoch, generation, .. } = packet.head();
        header.id = serde_json::value::to_raw_value(&[id, epoch, generation]).ok();
        let documents = documents.map(|_| String::from_utf8_lossy(packet.last_payload()).into());
        let (member, service) = (&self.0, &self.socket().duty.plan().service);
        let target = Parcel::asking(&header, documents, &member.service).target(service);
        member.commands.try_send(&mut member.command(Event::Target, service, target))
    }

    async fn receive(&self) -> Served<Result<Packet, String>> {
        let target = self.0.hear().await?.document();
        let read = || {
            serde_json::from_slice::<serde::de::IgnoredAny>(&target).ok()?;
            let reply = Parcel::within(&target)?.ok()?.reply?;
            let verdict: Verdict = serde_json::from_str(reply.get()).ok()?;
            let [id, epoch, generation] = serde_json::from_str(verdict.id.as_ref()?.get()).ok()?;
            let envelope = Envelope { payload: reply.get().as_bytes(), ..Envelope::default() };
            let head = Head { verb: &verdict.code, id, epoch, generation, ..Head::default() };
            Packet::check(PacketWriter::of(envelope).finish(head).into()).ok()
        };
        Ok(read().ok_or_else(|| "a target is not the reply to a call".into()))
    }
}
