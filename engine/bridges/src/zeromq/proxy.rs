//! The proxy: what an XSUB route hears goes out by an XPUB route. A document passes only if the
//! node itself could have published it there.

use super::socket::{Incoming, Socket};
use bytes::Bytes;
use starplane_codec::{Document, Packet, Validator};
use starplane_pipeline::transport::{Codec, Count, TransportPlan};
use starplane_pipeline::{Grant, Plan, Scope};
use starplane_runtime::mailbox::Sender;
use std::sync::Arc;

/// A topic and a body.
pub(crate) type Relayed = (Bytes, Bytes);

/// The topics whose bodies are documents.
pub(super) const NEW: &str = "documents.new.";
pub(super) const UPDATED: &str = "documents.updated.";
/// The topic of a document that is too long to be an event. Its body has only the `_id`.
pub(super) const LARGE: &str = "documents.large.";
pub(super) const EVENTS: &str = "events.";

pub(super) struct Proxy {
    plan: Arc<Plan>,
    validator: Validator,
    publisher: TransportPlan,
    relayed: Sender<Relayed>,
}

/// Whether a document is restricted, by its own marks or by where it is routed.
pub(crate) fn is_restricted(plan: &Plan, document: &Document) -> bool {
    document.is_marked_restricted() || plan.route(document).restricted
}

impl Proxy {
    pub fn new(plan: &Arc<Plan>, publisher: &TransportPlan, relayed: Sender<Relayed>) -> Self {
        let (validator, publisher) = (plan.validator(plan.limits), publisher.clone());
        Self { plan: plan.clone(), validator, publisher, relayed }
    }

    pub async fn pass(&mut self, socket: &Socket, message: Incoming) {
        let (Ok([topic, body]), None) = (<[_; 2]>::try_from(message.frames), message.flaw) else {
            return;
        };
        let sender = &socket.duty.plan().peers[message.peer].grant;
        match self.check(sender, &topic, &body) {
            Err(count) => socket.duty.warn(
                count,
                1,
                format_args!("an event was not passed on: {}", count.name()),
            ),
            // The publisher may be stopped, and then nobody is waited for.
            Ok(()) => {
                let waited =
                    socket.duty.reactor.timers.within(PATIENCE, self.relayed.send((topic, body)));
                socket.duty.count(Count::Dropped, (waited.await != Some(Ok(()))).into());
            }
        }
    }

    fn check(&mut self, sender: &Grant, topic: &[u8], body: &Bytes) -> Result<(), Count> {
        let [is_document, is_nodes] = [[NEW, UPDATED], [LARGE, EVENTS]]
            .map(|starts| starts.iter().any(|it| topic.starts_with(it.as_bytes())));
        if is_nodes && !(sender.covers_all() && sender.domains.is_none()) {
            return Err(Count::Forbidden);
        } else if topic.len() + body.len() > self.publisher.message_bytes_max {
            return Err(Count::Oversized);
        } else if self.publisher.codec == Codec::Ndjson {
            return self.check_payload(sender, body, is_document);
        }
        let packet = Packet::check(body.clone()).map_err(|_| Count::Malformed)?;
        if packet.head().restricted {
            return Err(Count::Withheld);
        }
        packet
            .envelopes()
            .try_for_each(|(it, _)| self.check_payload(sender, it.payload, is_document))
    }

    fn check_payload(
        &mut self,
        sender: &Grant,
        payload: &[u8],
        is_document: bool,
    ) -> Result<(), Count> {
        let (plan, publisher) = (&self.plan, &self.publisher);
        let Ok(document) = self.validator.check(payload) else {
            return if is_document { Err(Count::Malformed) } else { Ok(()) };
        };
        let (dataset, dtype) = (document.dataset(), plan.contract().dtype_name(document.dtype));
        let is_allowed =
            [sender, &publisher.grant].iter().all(|it| it.touches(plan, &dataset, dtype))
                && (dtype != "target" || sender.has(Scope::Dispatch));
        match is_allowed && publisher.sends(dtype) {
            _ if is_restricted(plan, &document) => Err(Count::Withheld),
            true => Ok(()),
            false => Err(Count::Forbidden),
        }
    }
}

/// How long an event waits for room before it is dropped.
const PATIENCE: std::time::Duration = std::time::Duration::from_millis(10);
