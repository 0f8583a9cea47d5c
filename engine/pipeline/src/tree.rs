//! The supervision tree of a plan.
//!
//! ```text
//! /user
//!   /services
//!     /persistence, /normalization
//!     /validation/<n>, /transforms/<n>
//!   /domains
//!     /<domain>
//!       /<subdomain>/<n>
//! ```
//!
//! Supervisors run on the control executor, a domain's in a queue of its own. A domain that spends
//! its budget stays failed until an operator starts it, so that it never takes the others with it.

use crate::domain::Desk;
use crate::gateway::{Gateway, Parts};
use crate::intake::{Intake, Validation};
use crate::plan::service_path;
use crate::shard::{Inboxes, Routee, Shared};
use starplane_runtime::supervision::{
    Actor, Class, Component, Fault, Kind, Life, Policy, Spec, Tree,
};
use starplane_runtime::{Budget, Dispatcher, Runtime, mailbox};
use starplane_store::Disk;
use std::sync::Arc;

/// How many chunks may wait to be validated, and how much all streams may have in the engine.
const INTAKE_CHUNKS_MAX: usize = 256;
const STREAM_BYTES_MAX: usize = 128 << 20;

/// A service whose work is done elsewhere. Its handle says who may use it, and when.
struct Standing;

impl Actor for Standing {
    async fn live(&mut self, life: &Life) -> Result<(), Fault> {
        life.ready();
        life.stop_requested().await;
        Ok(())
    }
}

struct Grower<'a> {
    runtime: &'a Runtime,
    shared: &'a Arc<Shared>,
    tree: Tree,
    /// One of each for every actor that has been added.
    pools: Vec<Arc<Component>>,
    dispatchers: Vec<Dispatcher>,
    inboxes: std::vec::IntoIter<Vec<Inboxes>>,
}

pub(crate) fn grow(
    runtime: &Runtime,
    shared: Arc<Shared>,
    inboxes: Vec<Vec<Inboxes>>,
    store_dispatcher: Dispatcher,
    disk: Arc<dyn Disk>,
) -> Gateway {
    let (events, control) = (shared.events.clone(), runtime.control_dispatcher("control"));
    let tree = Tree::new(runtime.timers(), move |notice| events.lifecycle(notice));
    let (pools, dispatchers, inboxes) = (Vec::new(), Vec::new(), inboxes.into_iter());
    let mut grower = Grower { runtime, shared: &shared, tree, pools, dispatchers, inboxes };

    let validation_dispatcher = runtime.dispatcher(
        "services/validation",
        &shared.plan.cores.store,
        shared.plan.validation_shares,
    );
    let (services, intake) = grower.services(&control, &validation_dispatcher);
    let (domains, desks): (_, Vec<_>) =
        (0..shared.plan.domains.len()).map(|it| grower.domain(it)).unzip();
    let Grower { mut tree, pools, dispatchers, .. } = grower;
    let spec = Spec {
        depends_on: vec![services.path().into()],
        ..Spec::new("/user/domains", Kind::Supervisor)
    };
    let domains = tree.supervisor(spec, patient(&shared), &control, domains);
    tree.supervisor(
        Spec::new("/user", Kind::Supervisor),
        patient(&shared),
        &control,
        vec![services, domains],
    );

    let (registry, watch) = (tree.start(), runtime.watch().clone());
    let (streams, chores) = (Budget::new(STREAM_BYTES_MAX), Budget::new(1));
    Gateway(Arc::new(Parts {
        errands: crate::transport::Errands::new(&shared.plan.programs),
        shared,
        registry,
        intake,
        streams,
        store_dispatcher,
        validation_dispatcher,
        pools,
        dispatchers,
        desks,
        disk,
        watch,
        chores,
    }))
}

/// The policy of the supervisors above the domains. They restart nothing, and outwait all below.
fn patient(shared: &Shared) -> Policy {
    let (plan, mut policy) = (&shared.plan, Policy { restarts_max: 0, ..Policy::default() });
    let below = plan
        .domains
        .iter()
        .map(|it| it.supervision)
        .chain(plan.actors.iter().map(|it| it.supervision));
    for Policy { start_timeout, stop_timeout, .. } in below {
        policy.start_timeout = policy.start_timeout.max(2 * start_timeout);
        policy.stop_timeout = policy.stop_timeout.max(2 * stop_timeout);
    }
    policy
}

fn texts(items: &[&str]) -> Vec<String> {
    items.iter().map(|&item| item.into()).collect()
}

impl Grower<'_> {
    fn services(
        &mut self,
        control: &Dispatcher,
        validation: &Dispatcher,
    ) -> (Arc<Component>, Intake) {
        let spec = |name, kind, capabilities: &[&str], accepts| Spec {
            capabilities: texts(capabilities),
            accepts: texts(&[accepts]),
            ..Spec::new(service_path(name), kind)
        };
        let (intake, inbox) = mailbox::bounded(INTAKE_CHUNKS_MAX);
        let workers = (0..validation.executors()).map(|number| {
            let worker = Validation { shared: self.shared.clone(), inbox: inbox.clone() };
            let spec = Spec::new(service_path(&format!("validation/{number}")), Kind::Worker);
            self.tree.worker(spec, validation, number, worker)
        });
        let (workers, pool) =
            (workers.collect(), spec("validation", Kind::RouterPool, &["validate"], "chunk"));
        let children = vec![
            self.tree.worker(
                spec("persistence", Kind::Service, &["store"], "batch"),
                control,
                0,
                Standing,
            ),
            self.tree.worker(
                spec("normalization", Kind::Service, &["normalize"], "url"),
                control,
                0,
                Standing,
            ),
            self.tree.supervisor(pool, Policy::default(), control, workers),
            self.pool(control),
        ];
        let spec = Spec::new("/user/services", Kind::Supervisor);
        (self.tree.supervisor(spec, patient(self.shared), control, children), Intake(intake))
    }

    fn domain(&mut self, number: usize) -> (Arc<Component>, Desk) {
        let (plan, first) = (&self.shared.plan, self.pools.len());
        let domain = &plan.domains[number];
        let control = self.runtime.control_dispatcher(&format!("{}/control", domain.name));
        let actors: Vec<_> =
            plan.actors.iter().filter(|actor| actor.domain == Some(number)).collect();
        let pools: Vec<_> = actors.iter().map(|_| self.pool(&control)).collect();
        let mut capabilities: Vec<_> =
            actors.iter().flat_map(|actor| texts(&actor.capabilities)).collect();
        capabilities.sort();
        capabilities.dedup();
        let spec = Spec {
            class: Class::Temporary,
            optional: !domain.required,
            capabilities,
            ..Spec::new(format!("/user/domains/{}", domain.name), Kind::Supervisor)
        };
        let component = self.tree.supervisor(spec, domain.supervision, &control, pools);
        let subdomains = (first..self.pools.len())
            .map(|it| (it, self.pools[it].clone(), self.dispatchers[it].clone()));
        (
            component.clone(),
            Desk::open(self.shared, number, component, control, subdomains.collect()),
        )
    }

    /// Adds the pool of the plan's next actor.
    fn pool(&mut self, control: &Dispatcher) -> Arc<Component> {
        let (number, plan) = (self.pools.len(), &self.shared.plan);
        let actor = &plan.actors[number];
        let dispatcher = self.runtime.dispatcher(&actor.id, &actor.cores, actor.shares);
        let services: Vec<_> = actor.services.iter().map(|name| service_path(name)).collect();
        let inboxes = self.inboxes.next().expect("each actor has inboxes");
        let routees = inboxes.into_iter().enumerate().map(|(shard, inboxes)| {
            let spec = Spec {
                depends_on: services.clone(),
                ..Spec::new(format!("{}/{shard}", actor.path), Kind::Worker)
            };
            self.tree.worker(
                spec,
                &dispatcher,
                shard,
                Routee::new(self.shared, number, shard, inboxes),
            )
        });
        let routees = routees.collect();
        let mut accepts: Vec<_> =
            plan.routes().filter(|it| it.2.actor == number).map(|it| it.1).collect();
        accepts.sort_unstable();
        accepts.dedup();
        let spec = Spec {
            path: actor.path.clone(),
            kind: Kind::RouterPool,
            class: actor.class,
            optional: !actor.required,
            depends_on: [&services[..], &actor.depends_on].concat(),
            capabilities: texts(&actor.capabilities),
            accepts: texts(&accepts),
        };
        self.pools.push(self.tree.supervisor(spec, actor.supervision, control, routees));
        self.dispatchers.push(dispatcher);
        self.pools[number].clone()
    }
}
