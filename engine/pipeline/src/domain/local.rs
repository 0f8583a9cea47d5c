//! The port to the domains of this process.

use super::{
    Call, CallError, Calling, Desk, DomainEvent, DomainHandle, NodeStatus, Port, Reply, Request,
    States, SubdomainStatus,
};
use crate::config::choose_from;
use crate::shard::Query;
use crate::{Chunker, Gateway, Screen, Terms};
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
        Ok(NodeStatus {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            ready: root.ready,
            health_reasons: root.health_reasons,
            layout: self.plan().cores.layout(),
            log_bytes: store.committed().get(),
            quarantine_bytes: store.quarantine_bytes(),
            outcomes: *lock(&self.shared.outcomes),
            commit_latency: store.latency().summary(),
            dispatchers: self.service_dispatchers(),
            transforms: SubdomainStatus::of(&self.shared, 0, &self.pools[0]),
            domains,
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

    async fn answer(&self, Call { name, generation, request }: Call) -> Result<Reply, CallError> {
        let addressee = self.addressee(&name)?;
        let Addressee { desk, component, .. } = addressee;
        if let (Some(held), current) = (generation, component.generation())
            && held != current
        {
            return Err(HandleError::Stale { path: component.path().into(), held, current }.into());
        }
        let operation = match request {
            Request::Health => return desk.ask(component, false).await,
            Request::Status => return desk.ask(component, true).await,
            Request::State { key, waits } => {
                return self.states(&addressee, &key, waits).await.map(Reply::States);
            }
            Request::Ingress(documents) => return self.ingress(addressee, documents).await,
            Request::Start => Operation::Start,
            Request::Stop => {
                Operation::Stop(Stop::Drain(Instant::now() + self.plan().drain_timeout))
            }
            Request::Restart => Operation::Restart(Stop::Discard),
        };
        component.operate(operation, generation).await?;
        Ok(Reply::Health(component.snapshot().into()))
    }

    async fn ingress(
        &self,
        addressee: Addressee<'_>,
        documents: String,
    ) -> Result<Reply, CallError> {
        let Addressee { component, actors, .. } = addressee;
        component.handle()?.check()?;
        let chunk = Chunker::whole(component.path(), documents.into(), self.plan().limits);
        let problem = format!("no dataset manifest routes this to {}", component.path());
        let screen: Screen = Arc::new(move |_, route| match actors.contains(&route.actor) {
            true => Ok(()),
            false => Err(Refusal::new(Category::Forbidden, "$.dtype", &*problem)),
        });
        Ok(Reply::Answer(
            self.submit(chunk, Terms { screen: Some(screen), ..Terms::default() }).await?.into(),
        ))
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
                    self.timers.before(patience + ANSWER, finding).await.ok_or_else(late)??
                }
                None => finding.await?,
            };
            found.states.extend(states);
            found.behind |= !is_current;
        }
        Ok(found)
    }
}
