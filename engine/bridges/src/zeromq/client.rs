//! The caller's end of a route: a node in another process, behind the same handles as a local one.

use super::duty::Duty;
use super::reactor::Failure;
use super::request::packet_of;
use super::socket::Socket;
use super::{dealer, verdict};
use crate::routes::post::Post;
use crate::star_router;
use futures_lite::FutureExt;
use futures_lite::future::block_on;
use starplane_pipeline::domain::{Call, Calling, Port, Reply, Request};
use starplane_pipeline::transport::{Pattern, Transport, TransportPlan};
use starplane_runtime::{Watermark, oneshot};
use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

/// A [`Port`] to a node's `router` route, or through a Star Router broker to a node's service. It
/// has a reactor of its own, which reconnects by itself and ends when this is dropped.
pub struct Client {
    /// Its link and its counts.
    pub transport: Arc<Transport>,
    stopping: Watermark,
    thread: Option<JoinHandle<()>>,
}

impl Client {
    /// Connects as `plan` says, and waits for the peer to answer, for up to the plan's timeout.
    pub fn connect(plan: TransportPlan) -> Result<Self, Failure> {
        let (transport, stopping) = (Transport::new(plan), Watermark::default());
        let ((connected, connection), (failed, failure)) = (oneshot::channel(), oneshot::channel());
        let (route, stop) = (transport.clone(), stopping.clone());
        let serve = async |duty: &Rc<Duty>| {
            let (link, timers) = (&duty.transport.link, &duty.reactor.timers);
            let greeting = async {
                timers.within(duty.plan().timeout, link.connected()).await;
                let _ = connected.send(link.connection().map(drop));
                std::future::pending().await
            };
            let dealing = async {
                match duty.plan().pattern {
                    Pattern::StarRouter => dealer::serve(&star_router::Caller::join(duty)?).await,
                    _ => dealer::serve(&*Socket::open(duty, zmq::DEALER, 0)?).await,
                }
            };
            duty.until_stop(Duration::ZERO, dealing.or(greeting)).await
        };
        let run = move || drop(failed.send(Duty::perform(Post::new(route, None, stop), serve)));
        let thread = Some(std::thread::Builder::new().name("zeromq-client".into()).spawn(run)?);
        let client = Self { transport, stopping, thread };
        match block_on(connection) {
            Ok(connected) => connected.map_err(|error| Failure::Setup(error.to_string()))?,
            Err(_) => block_on(failure).map_err(starplane_runtime::Stopped::from)??,
        }
        Ok(client)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.stopping.raise(1);
        self.thread.take().into_iter().for_each(|thread| drop(thread.join()));
    }
}

impl Port for Client {
    fn call(&self, call: Call) -> Calling<'_> {
        Box::pin(async move {
            let (head, packet) = packet_of(&call);
            let reply = self.transport.link.connection()?.ask(head, packet)?.reply().await?;
            match call.request {
                Request::Status => verdict::result_in(&reply).map(Reply::Status),
                Request::State { .. } => verdict::result_in(&reply).map(Reply::States),
                Request::Ingress(_) => {
                    verdict::answer_in(&reply).map(|it| Reply::Answer(it.into()))
                }
                _ => verdict::result_in(&reply).map(Reply::Health),
            }
        })
    }
}
