//! What a reactor does for each pattern.

use super::duty::Duty;
use super::proxy::{Proxy, Relayed};
use super::reactor::Served;
use super::socket::Socket;
use super::{dealer, outflow, publish, pull, router};
use crate::routes::post::Post;
use crate::{Station, star_router};
use starplane_pipeline::transport::{Pattern, Transport};
use starplane_runtime::mailbox::{Receiver, Sender};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

/// What proxies pass to a route and, if it is the front of one, where it passes events.
#[derive(Clone)]
pub(crate) struct Relays {
    pub from: Receiver<Relayed>,
    pub to: Option<(Arc<Transport>, Sender<Relayed>)>,
}

/// Runs one life of a route on this thread.
pub(crate) fn serve(post: Post, station: &Station, relays: &Relays) -> Served {
    Duty::perform(post, async |duty| serve_pattern(duty, station, relays).await)
}

async fn serve_pattern(duty: &Rc<Duty>, station: &Station, relays: &Relays) -> Served {
    let (plan, gateway) = match station {
        Station::Node(gateway) => (duty.plan(), gateway),
        Station::Shards(recipient) => return router::serve_shards(duty, &**recipient).await,
    };
    match plan.pattern {
        Pattern::Pull => pull::pull(duty, gateway).await,
        Pattern::Push => outflow::push_to_workers(duty, gateway).await,
        Pattern::Router => router::serve_node(duty, gateway).await,
        Pattern::Dealer if plan.is_for_domain => {
            let socket = Socket::open(duty, zmq::DEALER, 0)?;
            duty.ready();
            duty.until_stop(Duration::ZERO, dealer::serve(&*socket)).await
        }
        Pattern::Dealer => outflow::forward_to_node(duty, gateway).await,
        Pattern::Xpub => publish::serve(duty, gateway, &relays.from).await,
        Pattern::Xsub => {
            let proxy =
                relays.to.clone().map(|(to, relay)| Proxy::new(gateway.plan(), &to.plan, relay));
            pull::subscribe(duty, gateway, proxy).await
        }
        Pattern::StarRouter if plan.binds => star_router::serve_as_broker(duty, gateway).await,
        Pattern::StarRouter => star_router::serve_as_client(duty, gateway).await,
        Pattern::Consumer
        | Pattern::Publisher
        | Pattern::Mirror
        | Pattern::Source
        | Pattern::Scanner
        | Pattern::Service => {
            unreachable!("it is not ZeroMQ's")
        }
    }
}
