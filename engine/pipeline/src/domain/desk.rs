//! A domain's desk: it answers questions about the domain, on the domain's control dispatcher. It
//! reads only counters, so it needs nothing of the data cores, and works while the domain is down.

use super::{CallError, DomainStatus, Reply, RouteInfo, SubdomainStatus, TransportStatus};
use crate::shard::Shared;
use starplane_runtime::mailbox::{self, Receiver, Refused, Sender};
use starplane_runtime::supervision::Component;
use starplane_runtime::{Dispatcher, Stopped, oneshot};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

const QUESTIONS_MAX: usize = 256;

/// A subdomain's position among the plan's actors, its pool and its dispatcher.
pub(crate) type Subdomain = (usize, Arc<Component>, Dispatcher);

struct Question {
    /// The domain's supervisor, or one of its pools.
    about: Arc<Component>,
    in_full: bool,
    answer: oneshot::Sender<Reply>,
}

pub(crate) struct Desk {
    pub component: Arc<Component>,
    questions: Sender<Question>,
}

struct Clerk {
    shared: Arc<Shared>,
    domain: usize,
    control: Dispatcher,
    subdomains: Vec<Subdomain>,
    routes: Option<Vec<RouteInfo>>,
}

impl Desk {
    pub fn open(
        shared: &Arc<Shared>,
        domain: usize,
        component: Arc<Component>,
        control: Dispatcher,
        subdomains: Vec<Subdomain>,
    ) -> Self {
        let (questions, inbox) = mailbox::bounded(QUESTIONS_MAX);
        let clerk = Clerk {
            shared: shared.clone(),
            domain,
            control: control.clone(),
            subdomains,
            routes: None,
        };
        control.spawn(0, "desk", clerk.serve(inbox));
        Self { component, questions }
    }

    pub async fn ask(&self, about: &Arc<Component>, in_full: bool) -> Result<Reply, CallError> {
        let (answer, reply) = oneshot::channel();
        if let Err(Refused::Full(_)) =
            self.questions.try_send(Question { about: about.clone(), in_full, answer })
        {
            let path = self.component.path();
            return Err(CallError::full(path, "control queue", QUESTIONS_MAX, "questions"));
        }
        Ok(reply.await.map_err(Stopped::from)?)
    }
}

impl Clerk {
    async fn serve(mut self, inbox: Receiver<Question>) -> Result<(), Stopped> {
        while let Some(Question { about, in_full, answer }) = inbox.recv().await {
            let _ = answer.send(match in_full {
                true => Reply::Status(self.status(&about).into()),
                false => Reply::Health(about.snapshot().into()),
            });
        }
        Ok(())
    }

    fn status(&mut self, about: &Component) -> DomainStatus {
        let (shared, supervisor) = (&self.shared, about.snapshot());
        let is_whole = self.subdomains.iter().all(|(_, pool, _)| pool.path() != about.path());
        let meant = || {
            self.subdomains.iter().filter(|(_, pool, _)| is_whole || pool.path() == about.path())
        };
        let subdomains: Vec<_> =
            meant().map(|(actor, pool, _)| SubdomainStatus::of(shared, *actor, pool)).collect();
        let routes = self.routes.get_or_insert_with(|| shared.plan.route_list()).iter();
        let dispatchers = std::iter::once(&self.control).chain(meant().map(|it| &it.2));
        let remote = shared.transport_of(self.domain);
        let is_linked = remote.map(|it| ("zeromq", it.link.connection().is_ok(), false));
        let transports = [("log", supervisor.ready, false), ("event-bus", supervisor.ready, true)];
        DomainStatus {
            name: about.path().trim_start_matches("/user/domains/").into(),
            pid: remote.map_or_else(std::process::id, |it| it.link.pid.load(Relaxed)),
            restricted: shared.plan.domains[self.domain].restricted,
            routes: routes
                .filter(|route| subdomains.iter().any(|it| it.name == route.to))
                .cloned()
                .collect(),
            dispatchers: dispatchers.map(Dispatcher::metrics).collect(),
            transports: (transports.into_iter().chain(is_linked))
                .map(|(kind, ready, loss_tolerant)| TransportStatus {
                    kind: kind.into(),
                    ready,
                    loss_tolerant,
                })
                .collect(),
            events: shared.events.domains[self.domain].metrics(),
            supervisor,
            subdomains,
        }
    }
}
