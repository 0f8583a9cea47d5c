//! Routes that send the log on: PUSH to workers, and DEALER to another node. Each has a durable
//! cursor, so while its peer is away or slow, documents wait in the log.

use super::dealer;
use super::duty::Duty;
use super::reactor::Served;
use super::socket::Socket;
use super::verdict;
use futures_lite::FutureExt;
use starplane_codec::{Category, Envelope, Head, PacketWriter, json};
use starplane_pipeline::domain::CallError;
use starplane_pipeline::transport::{Codec, Count};
use starplane_pipeline::{Gateway, Page, Refused};
use starplane_store::{Kind, Logged};
use std::rc::Rc;
use std::time::Duration;

/// How long a route that is stopping goes on sending what is committed.
pub(crate) const GRACE: Duration = Duration::from_secs(1);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// The part of a route that reports why its documents are not taken.
const FORWARDING: usize = 9;

/// Adds the envelope of a stored document.
pub(super) fn push(packet: &mut PacketWriter, logged: &Logged, payload: &[u8]) {
    let (dataset, key) = (logged.dataset(), json::decode_bytes(logged.key()));
    let trace = logged.label.cause().unwrap_or(logged.address).get();
    packet.push(Envelope { trace, dataset: dataset.as_bytes(), key: &key, note: &[], payload });
}

/// A page as requests to ingest it, each all restricted or not at all.
fn packets(duty: &Duty, page: &Page, epoch: u64) -> Vec<(Head<'static>, PacketWriter)> {
    let mut packets = Vec::<(Head, PacketWriter)>::new();
    for (logged, restricted) in page.records() {
        // Its dataset and key are repeated beside it.
        let room = duty.plan().message_bytes_max.saturating_sub(2 * logged.body.len() + 256);
        let is_closed = |(head, last): &(Head, PacketWriter)| {
            head.restricted != restricted || last.is_full() || last.bytes() > room
        };
        if packets.last().is_none_or(is_closed) {
            packets.push((
                Head { verb: "ingest", epoch, restricted, ..Head::default() },
                PacketWriter::default(),
            ));
        }
        push(&mut packets.last_mut().expect("there is one").1, &logged, logged.body);
    }
    packets
}

/// Sends what is committed, until it is time to stop. With no peer, that is at once.
async fn follow(
    socket: &Socket,
    gateway: &Gateway,
    wanted: fn(Kind) -> bool,
    send: impl AsyncFn(&Page) -> Served,
) -> Served {
    let (duty, cursor) = (&socket.duty, &socket.duty.transport.cursor);
    let sending = async {
        while let Some(page) =
            duty.next_page(gateway, cursor.get(), |it| wanted(it.label.kind)).await?
        {
            send(&page).await?;
            cursor.raise(page.end);
        }
        Ok(())
    };
    let deserted = async {
        duty.stopping().await;
        socket.presence.changed.until(|| (!socket.presence.has_peer()).then_some(Ok(()))).await
    };
    duty.until_stop(GRACE, sending.or(deserted)).await
}

pub(super) async fn push_to_workers(duty: &Rc<Duty>, gateway: &Gateway) -> Served {
    let socket = Socket::open(duty, zmq::PUSH, 0)?;
    duty.ready();
    let send = async |page: &Page| {
        if duty.plan().codec == Codec::Ndjson {
            for (logged, _) in page.records() {
                socket.send(&mut [logged.body.into()]).await?;
            }
            return Ok(());
        }
        for (head, packet) in packets(duty, page, gateway.store().epoch()) {
            socket.send(&mut [packet.finish(head).into()]).await?;
        }
        Ok(())
    };
    follow(&socket, gateway, Kind::is_document, send).await
}

/// One request is answered before the next is sent, so that a refusal cannot change their order.
/// The other node makes its own placeholders.
pub(super) async fn forward_to_node(duty: &Rc<Duty>, gateway: &Gateway) -> Served {
    let socket = Socket::open(duty, zmq::DEALER, 0)?;
    duty.ready();
    let send = async |page: &Page| {
        while let Err(error) = forward(duty, packets(duty, page, gateway.store().epoch())).await {
            duty.report(FORWARDING, Some(&error.to_string()));
            duty.sleep(RETRY_AFTER).await;
        }
        duty.report(FORWARDING, None);
        Ok(())
    };
    let following = follow(&socket, gateway, |it| matches!(it, Kind::Sent | Kind::Derived), send);
    following.or(dealer::serve(&*socket)).await
}

async fn forward(duty: &Duty, packets: Vec<(Head<'_>, PacketWriter)>) -> Result<(), CallError> {
    for (head, packet) in packets {
        let reply = duty.transport.link.connected().await.ask(head, packet)?.reply().await?;
        let answer = verdict::answer_in(&reply)?;
        if let Some(overload) = answer.overload {
            return Err(
                starplane_runtime::supervision::HandleError::Overloaded(overload.into()).into()
            );
        } else if let Some(Refused { refusal, .. }) =
            answer.refused.iter().find(|it| it.refusal.category == Category::Forbidden)
        {
            // The other node keeps nothing of such a record, so it must wait here.
            let problem = format!(
                "the other node forbids a record's {}; widen this node's grant there, or narrow this route",
                refusal.path
            );
            return Err(CallError::Forbidden(problem));
        } else if let Some(first) = answer.refused.first() {
            let problem =
                format_args!("the other node refused a record as {}", first.refusal.category);
            duty.warn(Count::RecordsRefused, answer.counts.refused(), problem);
        }
    }
    Ok(())
}
