//! What libzmq says of a socket's connections. It feeds the route's counts and its health.

use super::duty::Duty;
use super::reactor::{Served, Watched};
use starplane_pipeline::transport::Count;
use starplane_runtime::Watermark;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;
use zmq::SocketEvent as Event;

/// libzmq never tries again after a refused key or an oversized frame. A socket that has shown no
/// sign of trying for this long is made to.
const REDIAL_AFTER: Duration = Duration::from_secs(1);

/// Who is at the other end of a socket.
pub(crate) struct Presence {
    duty: Rc<Duty>,
    socket: Rc<Watched>,
    number: usize,
    address: String,
    /// libzmq reports nothing of these, so they count as connected.
    is_inproc: bool,
    /// For one that binds, its open connections. For one that connects, one after a handshake.
    peers: Cell<usize>,
    /// How often that has fallen to none.
    pub losses: Cell<u64>,
    /// Why one that connects has no peer.
    pub cause: RefCell<String>,
    /// Rises with each change.
    pub changed: Watermark,
}

impl Presence {
    /// Starts to follow a socket that has yet to bind or connect.
    pub fn monitor(
        duty: &Rc<Duty>,
        socket: &Rc<Watched>,
        number: usize,
        address: &str,
    ) -> Served<Rc<Self>> {
        let (is_inproc, address) = (address.starts_with("inproc://"), address.into());
        let (peers, (losses, cause, changed)) = (Cell::new(is_inproc.into()), Default::default());
        let (duty, socket) = (duty.clone(), socket.clone());
        let presence = Rc::new(Self {
            duty,
            socket,
            number,
            address,
            is_inproc,
            peers,
            losses,
            cause,
            changed,
        });
        if !is_inproc {
            let (duty, address) = (&presence.duty, format!("inproc://monitor-{number}"));
            presence.socket.raw.monitor(&address, Event::ALL as i32)?;
            let events = duty.reactor.watch(duty.context.socket(zmq::PAIR)?);
            // libzmq's I/O thread would block on a full queue.
            events.raw.set_rcvhwm(0)?;
            events.raw.connect(&address)?;
            presence.miss("has yet to connect to");
            duty.reactor.spawn(presence.clone().follow(events));
        }
        Ok(presence)
    }

    pub fn has_peer(&self) -> bool {
        self.peers.get() > 0
    }

    /// Drops the connection, and makes another.
    pub fn redial(&self) -> Served {
        let address = &self.address;
        // It may have been given up already.
        let _ = self.socket.raw.disconnect(address);
        if !self.is_inproc {
            self.duty.count(Count::Disconnections, self.has_peer().into());
            self.set_peers(0);
        }
        Ok(self.socket.raw.connect(address)?)
    }

    fn set_peers(&self, peers: usize) {
        let is_loss = self.peers.replace(peers) > 0 && peers == 0;
        self.losses.set(self.losses.get() + u64::from(is_loss));
        self.changed.bump();
    }

    /// Notes why a socket that connects has no peer.
    fn miss(&self, how: &str) {
        if !self.duty.plan().binds {
            let cause = format!("{how} {}", self.duty.plan().addresses[self.number]);
            self.duty.report(self.number, Some(&cause));
            self.cause.replace(cause);
            self.set_peers(0);
        }
    }

    async fn follow(self: Rc<Self>, events: Rc<Watched>) -> Served {
        let (duty, mut is_stalled) = (&self.duty, false);
        loop {
            let message = match is_stalled && !duty.plan().binds {
                true => duty.reactor.timers.within(REDIAL_AFTER, events.message()).await,
                false => Some(events.message().await),
            };
            let Some(message) = message else {
                self.redial()?;
                continue;
            };
            let event = Event::from_raw(u16::from_ne_bytes(
                *message?[0].first_chunk().expect("it has one"),
            ));
            is_stalled = event == Event::DISCONNECTED || is_stalled && event == Event::CLOSED;
            self.note(event);
        }
    }

    fn note(&self, event: Event) {
        let (duty, binds) = (&self.duty, self.duty.plan().binds);
        match event {
            Event::ACCEPTED | Event::CONNECTED => {
                duty.count(Count::Connections, 1);
                self.set_peers(self.peers.get() + usize::from(binds));
            }
            Event::HANDSHAKE_SUCCEEDED if !binds => {
                duty.report(self.number, None);
                self.set_peers(1);
            }
            Event::DISCONNECTED => {
                duty.count(Count::Disconnections, 1);
                match binds {
                    true => self.set_peers(self.peers.get().saturating_sub(1)),
                    false if self.has_peer() => self.miss("has lost its connection to"),
                    false => {}
                }
            }
            Event::HANDSHAKE_FAILED_AUTH => {
                duty.count(Count::HandshakesFailed, 1);
                self.miss("needs its key, with the right scopes, under `[peers]` at");
            }
            Event::HANDSHAKE_FAILED_PROTOCOL | Event::HANDSHAKE_FAILED_NO_DETAIL => {
                duty.count(Count::HandshakesFailed, 1);
                self.miss("failed its handshake; check `server_key`, and the pattern at");
            }
            _ => {}
        }
    }
}
