//! Packets that are for shards, and not for a store.

use crate::Grant;
use crate::domain::CallError;
use bytes::Bytes;
use starplane_codec::{Head, Packet, PacketWriter};
use starplane_runtime::mailbox::Sender;
use std::sync::Arc;

/// A request that has been checked, and the way back to its sender.
pub struct Letter {
    /// What it says. Its bytes are those that came off the socket.
    pub packet: Packet,
    /// What its sender may do.
    pub sender: Arc<Grant>,
    /// The sender's address on its route.
    pub return_to: Bytes,
    /// Takes that address and a frame to the route's reactor.
    pub replies: Sender<(Bytes, Vec<u8>)>,
}

impl Letter {
    /// Replies that it went well. A reactor that has gone takes no reply.
    pub async fn answer(self, reply: PacketWriter) {
        let frame = reply.finish(Head { verb: CallError::OK, ..self.packet.head() });
        let _ = self.replies.send((self.return_to, frame)).await;
    }
}

/// Where a route's letters go.
pub trait Recipient: Send + Sync {
    /// Passes a letter to its shard without waiting. A refusal goes back to its sender.
    fn deliver(&self, letter: Letter) -> Result<(), CallError>;

    /// Says that no peer is connected any more.
    fn deserted(&self) {}
}
