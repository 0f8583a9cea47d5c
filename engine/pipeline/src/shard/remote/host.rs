//! A process that runs other nodes' shards, and has no store.

use super::protocol::{Order, VERB, covered};
use super::seat::{Seat, refusal, success};
use crate::domain::CallError;
use crate::transport::{Letter, Recipient};
use crate::{Catalog, Scope};
use futures_lite::FutureExt;
use starplane_codec::{Head, PacketWriter, quote};
use starplane_runtime::mailbox::{self, Receiver, Refused, Sender};
use starplane_runtime::supervision::{Fault, HandleError, Reason, panic_text};
use starplane_runtime::{Dispatcher, Stopped, Watermark, lock};
use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};

const SEATS_MAX: usize = 4096;
/// A session has far fewer orders unanswered than this.
const ORDERS_MAX: usize = 32;

/// The peer, the store, and the shard of that store.
type Name = (String, String, String);

struct Place {
    /// The epoch and generation of the newest session that has been seen.
    session: (u64, u64),
    orders: Sender<Letter>,
}

/// Runs the shards that nodes send it, on the executors of one dispatcher.
pub struct DomainHost {
    catalog: Arc<Catalog>,
    dispatcher: Dispatcher,
    packet_bytes_max: usize,
    seats: Mutex<HashMap<Name, Place>>,
    /// Rises each time that its last node goes.
    pub desertions: Watermark,
}

impl DomainHost {
    /// A host with this code, whose routes take packets of up to `packet_bytes_max`.
    pub fn new(catalog: &Catalog, dispatcher: Dispatcher, packet_bytes_max: usize) -> Self {
        let (catalog, seats) = (catalog.clone().into(), Mutex::default());
        Self { catalog, dispatcher, packet_bytes_max, seats, desertions: Watermark::default() }
    }

    /// The mailbox of the session that a letter belongs to. A newer one takes an older one's place.
    fn mailbox(&self, letter: &Letter) -> Result<Sender<Letter>, CallError> {
        let Head { verb, to, epoch, generation, .. } = letter.packet.head();
        let Some((store, shard)) = to.split_once(' ').filter(|_| verb == VERB) else {
            let problem = "this is a host of domains, and has no store; ask their node";
            return Err(CallError::NoRoute(problem.into()));
        };
        letter.sender.require(Scope::Host)?;
        let (name, session) =
            ((letter.sender.name.clone(), store.into(), shard.into()), (epoch, generation));
        let (name, mut seats): (Name, _) = (name, lock(&self.seats));
        match seats.get(&name).map(|place| (place.session, &place.orders)) {
            Some((current, orders)) if current == session => return Ok(orders.clone()),
            Some((current, _)) if current > session => {
                let [held, current] =
                    if epoch < current.0 { [epoch, current.0] } else { [generation, current.1] };
                return Err(HandleError::Stale { path: quote(shard), held, current }.into());
            }
            _ => {}
        }
        // An earlier run of that node may have had other shards.
        seats.retain(|(peer, of, _), it| (peer, of) != (&name.0, &name.1) || it.session.0 >= epoch);
        if seats.len() >= SEATS_MAX {
            return Err(CallError::full("the host", "table", SEATS_MAX, "shards"));
        }
        let (orders, inbox) = mailbox::bounded(ORDERS_MAX);
        let number = shard.split(' ').nth(1).and_then(|it| it.parse().ok()).unwrap_or(0);
        self.dispatcher.spawn(
            number,
            "seat",
            serve(self.catalog.clone(), self.packet_bytes_max, inbox),
        );
        seats.insert(name, Place { session, orders: orders.clone() });
        Ok(orders)
    }
}

impl Recipient for DomainHost {
    fn deliver(&self, letter: Letter) -> Result<(), CallError> {
        self.mailbox(&letter)?.try_send(letter).map_err(|refused| match refused {
            Refused::Full(_) => CallError::full("the host", "mailbox", ORDERS_MAX, "orders"),
            Refused::Closed(_) => CallError::NoRoute("that session has ended".into()),
        })
    }

    fn deserted(&self) {
        lock(&self.seats).clear();
        self.desertions.bump();
    }
}

/// One session. It ends at its first fault, since its state may then be half changed.
async fn serve(
    catalog: Arc<Catalog>,
    packet_bytes_max: usize,
    inbox: Receiver<Letter>,
) -> Result<(), Stopped> {
    let mut seat = None::<Seat>;
    while let Some(letter) = inbox.recv().await {
        let order = serde_json::from_slice(letter.packet.last_payload());
        let is_last = matches!(order, Ok(Order::Close));
        let obeyed = async {
            match (
                order
                    .map_err(|_| refusal("it cannot read the order; run the same program there"))?,
                &mut seat,
            ) {
                (Order::Close, _) => Ok(success(PacketWriter::default(), ())),
                (Order::Open(opening), None) => {
                    let domain = opening.actor.split('/').next();
                    if !letter.sender.reaches(domain) {
                        return Err(refusal("this key's `domains` do not include it"));
                    } else if opening.packet_bytes_max > packet_bytes_max {
                        let needed = opening.packet_bytes_max;
                        return Err(refusal(format!("set `message_bytes_max = {needed}` there")));
                    }
                    seat = Some(Seat::open(&catalog, *opening)?);
                    Ok(success(PacketWriter::default(), std::process::id()))
                }
                (order, Some(seat)) => seat.obey(order, &letter.packet).await,
                (_, None) => Err(refusal("it has lost the shard's state")),
            }
        };
        let crash = |panic: Box<_>| Err(Fault::new(Reason::HandlerFailure, panic_text(&*panic)));
        let result = AssertUnwindSafe(obeyed).catch_unwind().await.unwrap_or_else(crash);
        let is_last = is_last || result.is_err();
        let failure = |fault| covered(PacketWriter::default(), &Err::<(), Fault>(fault));
        letter.answer(result.unwrap_or_else(failure)).await;
        if is_last {
            break;
        }
    }
    Ok(())
}
