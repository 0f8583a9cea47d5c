//! PULL and XSUB: documents come in, and nothing is answered. A slow disk or domain makes the
//! reactor stop reading, and so makes senders wait.

use super::duty::Duty;
use super::inflow::Inflows;
use super::proxy::Proxy;
use super::reactor::Served;
use super::socket::{Incoming, Socket};
use crate::routes::post::LAST_ANSWERS;
use futures_lite::FutureExt;
use starplane_pipeline::Gateway;
use starplane_pipeline::transport::Count;
use std::rc::Rc;
use std::time::Duration;

/// Senders think that what libzmq holds is delivered. So a route that is stopping reads on, until
/// nothing has come for this long.
const QUIET: Duration = Duration::from_millis(50);

/// The next message, unless it is time to stop.
async fn next(socket: &Socket, frames_max: usize) -> Served<Option<Incoming>> {
    let quiet = async {
        socket.duty.stopping().await;
        socket.duty.sleep(QUIET).await;
        Ok(None)
    };
    async { socket.receive(frames_max).await.map(Some) }.or(quiet).await
}

pub(super) async fn pull(duty: &Rc<Duty>, gateway: &Gateway) -> Served {
    let (socket, inflows) = (Socket::open(duty, zmq::PULL, 0)?, Inflows::unanswered(duty, gateway));
    duty.ready();
    let reading = async move {
        while let Some(message) = next(&socket, 1).await? {
            inflows.store(&socket, message).await?;
        }
        Ok(())
    };
    duty.until_stop(LAST_ANSWERS / 2, reading).await?;
    duty.finish().await;
    Ok(())
}

/// Stores what it hears, unless it is the front of a `proxy`.
pub(super) async fn subscribe(
    duty: &Rc<Duty>,
    gateway: &Gateway,
    mut proxy: Option<Proxy>,
) -> Served {
    let (socket, inflows) = (Socket::open(duty, zmq::XSUB, 0)?, Inflows::unanswered(duty, gateway));
    for topic in &duty.plan().topics {
        socket.send(&mut [[&[1], topic.as_bytes()].concat().into()]).await?;
    }
    duty.ready();
    let reading = async move {
        while let Some(mut message) = next(&socket, 2).await? {
            if message.frames.len() < 2 {
                message.flaw =
                    Some(socket.refuse(Count::Malformed, "an event needs a topic and a body"));
            }
            match &mut proxy {
                Some(proxy) => proxy.pass(&socket, message).await,
                None => inflows.store(&socket, message).await?,
            }
        }
        Ok(())
    };
    duty.until_stop(LAST_ANSWERS / 2, reading).await?;
    duty.finish().await;
    Ok(())
}
