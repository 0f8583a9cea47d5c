//! The port to the domains of this process.

use super::{
    Call, CallError, Calling, Desk, DomainEvent, DomainHandle, NodeStatus, Port, Reply, Request,
    States, SubdomainStatus,
};
use crate::config::choose_from;
use crate::shard::Query;
use crate::{Chunker, Gateway, REMOTE_ORIGIN, Screen, Terms};
use futures_lite::FutureExt;
use starplane_codec::{Category, Refusal, quote};
use starplane_runtime::mailbox::Receiver;
use starplane_runtime::supervision::{Component, HandleError, Operation, Stop};
use starplane_runtime::{Stopped, Undelivered, lock, oneshot};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a question about a key waits for its shard to catch up, and then for any answer.
const CATCH_UP: Duration = Duration::from_secs(1);
const ANSWER: Duration = Duration::from_secs(10);

/// What a name stands for.
struct Addressee<'a> {
    domain: usize,
    desk: &'a Desk,
    component: &'a Arc<Component>,
    /// The positions in the plan of its subdomains.
    actors: Vec<usize>,
}

impl Port for Gateway {
    fn call(&self, call: Call) -> Calling<'_> {
        Box::pin(self.guard(self.answer(call)))
    }
}

impl Gateway {
    /// A handle to a domain, or to `domain/subdomain`.
    pub async fn domain(&self, name: &str) -> Result<DomainHandle, CallError> {
        DomainHandle::connect(Arc::new(self.clone()), name).await
    }

    /// The events of one domain, until it stops. A subscriber whose mailbox is full misses some.
    pub fn domain_events(
        &self,
        name: &str,
        capacity: usize,
    ) -> Result<Receiver<Arc<DomainEvent>>, CallError> {
        Ok(self.shared.events.domains[self.addressee(name)?.domain].subscribe(capacity))
    }

    /// All that there is to know of the node.
    pub async fn status(&self) -> Result<NodeStatus, CallError> {
        let (root, store, mut domains) =
            (self.registry.root().snapshot(), self.store(), Vec::new());
        for desk in &self.desks {
            domains.push(desk.ask(&desk.component, true).await?.into_status()?);
        }
        let transports: Vec<_> =
            self.transports().iter().filter_map(|it| it.status(store.committed().get())).collect();
        let troubles = transports.iter().flat_map(|it| it.supervisor.health_reasons.clone());
        Ok(NodeStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            ready: self.is_ready(),
            health_reasons: root.health_reasons.into_iter().chain(troubles).collect(),
            layout: self.plan().cores.layout(),
            log_bytes: store.committed().get(),
            quarantine_bytes: store.quarantine_bytes(),
            outcomes: *lock(&self.shared.outcomes),
            commit_latency: store.latency().summary(),
            dispatchers: self.service_dispatchers(),
            transforms: SubdomainStatus::of(&self.shared, 0, &self.pools[0]),
            domains,
            transports,
        })
    }

    fn addressee(&self, name: &str) -> Result<Addressee<'_>, CallError> {
        let (plan, name) = (self.plan(), name.strip_prefix("/user/domains/").unwrap_or(name));
        if let Some(domain) = plan.domains.iter().position(|domain| domain.name == name) {
            let actors =
                (0..plan.actors.len()).filter(|&it| plan.actors[it].domain == Some(domain));
            let desk = &self.desks[domain];
            return Ok(Addressee {
                domain,
                desk,
                component: &desk.component,
                actors: actors.collect(),
            });
        }
        if let Some((actor, domain)) =
            plan.actor(name).and_then(|it| Some((it, plan.actors[it].domain?)))
        {
            let (desk, component) = (&self.desks[domain], &self.pools[actor]);
            return Ok(Addressee { domain, desk, component, actors: vec![actor] });
        }
        let subdomains =
            plan.actors[1..].iter().map(|it| &*it.id).filter(|id| !id.ends_with("/default"));
        let known = plan.domains.iter().map(|domain| &*domain.name).chain(subdomains);
        let fix = choose_from(&name[..name.floor_char_boundary(100)], known);
        Err(CallError::NotFound(format!(
            "{} is not an enabled domain or subdomain; {fix}",
            quote(name)
        )))
    }

    /// What a name stands for, unless a later generation of it than the one meant has begun.
    fn current(&self, name: &str, generation: Option<u64>) -> Result<Addressee<'_>, CallError> {
        let addressee = self.addressee(name)?;
        check_generation(addressee.component, generation).map(|()| addressee)
    }

    async fn answer(&self, Call { name, generation, request }: Call) -> Result<Reply, CallError> {
        if let Some(route) = name.trim_start_matches("/user/").strip_prefix("transports/") {
            return self.answer_for_route(route, generation, request).await;
        }
        let addressee = self.current(&name, generation)?;
        let Addressee { desk, component, .. } = addressee;
        match request {
            Request::Health => desk.ask(component, false).await,
            Request::Status => desk.ask(component, true).await,
            Request::State { key, waits } => {
                self.states(&addressee, &key, waits).await.map(Reply::States)
            }
            Request::Ingress(documents) => {
                self.ingress(&name, generation, documents, Terms::default()).await
            }
            Request::Start | Request::Restart | Request::Stop => {
                // A domain's process may have spent its budget, and is started with the domain.
                let route =
                    self.shared.transport_of(addressee.domain).and_then(|it| it.component.get());
                if let Some(route) = route.filter(|_| !matches!(request, Request::Stop)) {
                    route.operate(Operation::Start, None).await?;
                }
                self.operate(component, generation, request).await
            }
        }
    }

    async fn answer_for_route(
        &self,
        name: &str,
        generation: Option<u64>,
        request: Request,
    ) -> Result<Reply, CallError> {
        let route = self.transports().iter().find(|it| it.plan.name == name);
        let Some(component) = route.and_then(|route| route.component.get()) else {
            let known = self.transports().iter().map(|it| &*it.plan.name);
            let fix = choose_from(&name[..name.floor_char_boundary(100)], known);
            return Err(CallError::NotFound(format!("{} is not a route; {fix}", quote(name))));
        };
        check_generation(component, generation)?;
        self.operate(component, generation, request).await
    }

    async fn operate(
        &self,
        component: &Arc<Component>,
        generation: Option<u64>,
        request: Request,
    ) -> Result<Reply, CallError> {
        let drain = Stop::Drain(Instant::now() + self.plan().drain_timeout);
        match request {
            Request::Health => {}
            Request::Start => component.operate(Operation::Start, generation).await?,
            Request::Stop => component.operate(Operation::Stop(drain), generation).await?,
            Request::Restart => {
                component.operate(Operation::Restart(Stop::Discard), generation).await?
            }
            _ => {
                let problem =
                    "that is a route, and not a domain; `starplane status` shows them all";
                return Err(CallError::NotFound(problem.into()));
            }
        }
        Ok(Reply::Health(component.snapshot().into()))
    }

    /// Requires that a domain or subdomain is running, and is at any `generation` that is meant.
    pub fn check_running(&self, name: &str, generation: Option<u64>) -> Result<(), CallError> {
        Ok(self.current(name, generation)?.component.handle()?.check()?)
    }

    /// Narrows `terms` to the documents that are routed to a domain or subdomain.
    pub fn narrow_to(&self, name: &str, terms: &mut Terms) {
        let actors = self.addressee(name).map(|it| it.actors).unwrap_or_default();
        let (problem, others) =
            (format!("no dataset manifest routes this to {name}"), terms.screen.take());
        let screen: Screen = Arc::new(move |document, route| match actors.contains(&route.actor) {
            true => others.iter().try_for_each(|screen| screen(document, route)),
            false => Err(Refusal::new(Category::Forbidden, "$.dtype", &*problem)),
        });
        terms.screen = Some(screen);
    }

    pub(crate) async fn ingress(
        &self,
        name: &str,
        generation: Option<u64>,
        documents: String,
        mut terms: Terms,
    ) -> Result<Reply, CallError> {
        self.check_running(name, generation)?;
        self.narrow_to(name, &mut terms);
        let origin = match terms.guard {
            Some(_) => format!("{REMOTE_ORIGIN}{name}"),
            None => self.addressee(name)?.component.path().into(),
        };
        let chunk = Chunker::whole(&origin, documents.into(), self.plan().limits);
        Ok(Reply::Answer(self.submit(chunk, terms).await?.into()))
    }

    async fn states(
        &self,
        addressee: &Addressee<'_>,
        key: &str,
        waits: bool,
    ) -> Result<States, CallError> {
        let (position, patience) =
            (self.store().committed().get(), (!waits).then(|| Instant::now() + CATCH_UP));
        let mut found = States::default();
        for &actor in
            addressee.actors.iter().filter(|&&it| !self.plan().actors[it].workflows.is_empty())
        {
            let (pool, (answer, finding)) = (&self.pools[actor], oneshot::channel());
            pool.halted().map_or(Ok(()), Err)?;
            let query = Query { key: key.into(), position, patience, answer };
            if let Err(Undelivered::Overloaded(_, overload)) =
                self.shared.lanes[actor].queries.tell(key.as_bytes(), query).await
            {
                return Err(HandleError::Overloaded(overload).into());
            }
            let halted = self.registry.until(|| pool.halted().map(|halted| Err(halted.into())));
            let finding =
                async { Ok::<_, CallError>(finding.await.map_err(Stopped::from)?) }.or(halted);
            let late =
                || CallError::OutcomeUnknown(format!("{} did not answer in time", pool.path()));
            let (states, is_current) = match patience {
                Some(patience) => {
                    self.timers().before(patience + ANSWER, finding).await.ok_or_else(late)??
                }
                None => finding.await?,
            };
            found.states.extend(states);
            found.behind |= !is_current;
        }
        Ok(found)
    }
}

fn check_generation(component: &Component, held: Option<u64>) -> Result<(), CallError> {
    match (held, component.generation()) {
        (Some(held), current) if held != current => {
            Err(HandleError::Stale { path: component.path().into(), held, current }.into())
        }
        _ => Ok(()),
    }
}
