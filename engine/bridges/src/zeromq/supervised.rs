//! A reactor as a supervised component. Its life is its thread's.

use super::duty::Duty;
use super::proxy::{Proxy, Relayed};
use super::reactor::Served;
use super::socket::Socket;
use super::{Station, dealer, outflow, publish, pull, router};
use crate::star_router;
use futures_lite::FutureExt;
use starplane_pipeline::transport::{Pattern, Transport};
use starplane_runtime::mailbox::{Receiver, Sender};
use starplane_runtime::supervision::{Actor, Fault, Life, Reason, panic_text};
use starplane_runtime::{Watermark, confine, oneshot};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub(super) struct Supervised {
    pub transport: Arc<Transport>,
    pub station: Station,
    pub cpus: Vec<usize>,
    /// What proxies pass to this route, and if it is the front of one, where it passes events.
    pub relayed: Receiver<Relayed>,
    pub relay: Option<(Arc<Transport>, Sender<Relayed>)>,
}

/// Tells a thread to stop, even if its life is abandoned.
#[derive(Default)]
struct Stopper(Watermark);

impl Drop for Stopper {
    fn drop(&mut self) {
        self.0.raise(1);
    }
}

impl Actor for Supervised {
    async fn live(&mut self, life: &Life) -> Result<(), Fault> {
        let failure =
            |error: &dyn ToString| Fault::new(Reason::TransportFailure, error.to_string());
        let ((ended, ending), stopper) = (oneshot::channel(), Stopper::default());
        let (own, own_life, stopping) = (self.clone(), life.clone(), stopper.0.clone());
        let run = move || {
            // libzmq's threads start from this one, and so keep to the same CPUs.
            confine(&own.cpus).map_err(|error| failure(&error))?;
            let serve = async |duty: &Rc<Duty>| own.serve(duty).await;
            let life = || Duty::perform(own.transport.clone(), Some(own_life), stopping, serve);
            let result = catch_unwind(AssertUnwindSafe(life));
            own.transport.link.report(Err("is stopped"));
            result.map_err(|panic| failure(&panic_text(&*panic)))?.map_err(|error| failure(&error))
        };
        let thread = std::thread::Builder::new().name("zeromq".into()).stack_size(8 << 20);
        thread.spawn(move || ended.send(run())).map_err(|error| failure(&error))?;
        let stopping = async {
            life.stop_requested().await;
            stopper.0.raise(1);
            std::future::pending().await
        };
        ending.or(stopping).await.map_err(|error| failure(&error))?
    }
}

impl Supervised {
    async fn serve(&self, duty: &Rc<Duty>) -> Served {
        let (plan, gateway) = match &self.station {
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
            Pattern::Xpub => publish::serve(duty, gateway, &self.relayed).await,
            Pattern::Xsub => {
                let proxy = self
                    .relay
                    .clone()
                    .map(|(to, relay)| Proxy::new(gateway.plan(), &to.plan, relay));
                pull::subscribe(duty, gateway, proxy).await
            }
            Pattern::StarRouter if plan.binds => star_router::serve_as_broker(duty, gateway).await,
            Pattern::StarRouter => star_router::serve_as_client(duty, gateway).await,
        }
    }
}
