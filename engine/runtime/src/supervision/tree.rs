//! Building a tree of components, and finding them again.

use super::life::host;
use super::supervisor::Supervisor;
use super::{Actor, Component, Policy, Reason, Spec, State, Stop, Termination, dependency_order};
use crate::mailbox::{self, Sender};
use crate::{Dispatcher, Timers, Watermark};
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

/// How many of an operator's commands may wait for one supervisor.
const COMMANDS_MAX: usize = 64;

/// A change in a component's lifecycle.
#[derive(Clone, Debug)]
pub struct Notice<'a> {
    /// The component's path.
    pub path: &'a str,
    /// Its generation.
    pub generation: u64,
    /// Where it now is.
    pub state: State,
    /// How that generation ended, if it has.
    pub termination: Option<Termination>,
}

impl Notice<'_> {
    /// Whether a life has ended.
    pub fn is_over(&self) -> bool {
        matches!(self.state, State::Restarting | State::Stopped | State::Failed)
    }

    /// Writes it to the log: as a warning if it tells of a failure.
    pub fn log(&self) {
        let Self { path, generation, state, termination } = self;
        match termination.as_ref().and_then(|last| last.error.as_ref()) {
            Some(error) if self.is_over() => tracing::warn!("{path} is {state}: {error}"),
            _ => tracing::debug!(generation, "{path} is {state}"),
        }
    }
}

/// What the components of one tree share.
pub(super) struct Context {
    pub observer: Box<dyn Fn(Notice) + Send + Sync>,
    /// Rises with every notice.
    pub changed: Watermark,
    components: OnceLock<BTreeMap<String, Weak<Component>>>,
}

impl Context {
    pub fn find(&self, path: &str) -> Option<Arc<Component>> {
        self.components.get()?.get(path)?.upgrade()
    }
}

/// Builds a tree from its leaves up. Nothing lives until [`Tree::start`].
pub struct Tree {
    context: Arc<Context>,
    timers: Timers,
    components: Vec<Arc<Component>>,
}

impl Tree {
    /// An empty tree. `observer` is told of every change, on the thread that makes it.
    pub fn new(timers: &Timers, observer: impl Fn(Notice) + Send + Sync + 'static) -> Self {
        let (changed, components) = Default::default();
        let context = Arc::new(Context { observer: Box::new(observer), changed, components });
        Self { context, timers: timers.clone(), components: Vec::new() }
    }

    /// Adds a component without children, on one of a dispatcher's executors.
    pub fn worker(
        &mut self,
        spec: Spec,
        dispatcher: &Dispatcher,
        executor: usize,
        actor: impl Actor,
    ) -> Arc<Component> {
        let component = self.add(spec, dispatcher, Vec::new(), None);
        dispatcher.spawn(executor, "worker", host(component.clone(), actor));
        component
    }

    /// Adds a supervisor of `children`, whose dependencies must form no cycle.
    pub fn supervisor(
        &mut self,
        spec: Spec,
        policy: Policy,
        dispatcher: &Dispatcher,
        children: Vec<Arc<Component>>,
    ) -> Arc<Component> {
        let position = |path: &String| children.iter().position(|child| child.path() == path);
        let needs = |child: usize| children[child].spec.depends_on.iter().filter_map(position);
        let order = dependency_order(children.len(), needs).expect("the plan has no cycle");
        let children = order.into_iter().map(|child| children[child].clone()).collect();
        let ((sender, commands), timers) = (mailbox::bounded(COMMANDS_MAX), self.timers.clone());
        let component = self.add(spec, dispatcher, children, Some(sender));
        for child in &component.children {
            child.parent.set(Arc::downgrade(&component)).expect("a child has one supervisor");
        }
        let supervisor = Supervisor { policy, commands, timers };
        dispatcher.spawn(0, "supervisor", host(component.clone(), supervisor));
        component
    }

    fn add(
        &mut self,
        spec: Spec,
        dispatcher: &Dispatcher,
        children: Vec<Arc<Component>>,
        commands: Option<Sender<super::supervisor::Command>>,
    ) -> Arc<Component> {
        let context = self.context.clone();
        self.components.push(Component::new(spec, dispatcher.name(), children, commands, context));
        self.components[self.components.len() - 1].clone()
    }

    /// Starts the component that was added last, and with it all below it.
    pub fn start(mut self) -> Registry {
        let root = self.components.last().expect("the tree has a root").clone();
        let entry = |it: &Arc<Component>| (it.path().to_owned(), Arc::downgrade(it));
        let by_path =
            self.context.components.get_or_init(|| self.components.iter().map(entry).collect());
        assert_eq!(by_path.len(), self.components.len(), "no two components have one path");
        self.components.sort_by(|a, b| a.path().cmp(b.path()));
        root.begin(1);
        Registry { root, components: self.components.into() }
    }
}

/// Every component of a tree. Finding one gives no right to call it: components reach each other
/// by [`Life::resolve`](super::Life::resolve).
#[derive(Clone)]
pub struct Registry {
    root: Arc<Component>,
    components: Arc<[Arc<Component>]>,
}

impl Registry {
    /// The top of the tree.
    pub fn root(&self) -> &Arc<Component> {
        &self.root
    }

    /// Every component, by path.
    pub fn components(&self) -> &[Arc<Component>] {
        &self.components
    }

    /// The component at `path`.
    pub fn find(&self, path: &str) -> Option<Arc<Component>> {
        self.root.context.find(path)
    }

    /// The components that have a capability.
    pub fn capable_of(&self, capability: &str) -> impl Iterator<Item = &Arc<Component>> {
        self.components
            .iter()
            .filter(move |it| it.spec.capabilities.iter().any(|it| it == capability))
    }

    /// The components that take a type of message.
    pub fn accepting(&self, message: &str) -> impl Iterator<Item = &Arc<Component>> {
        self.components.iter().filter(move |it| it.spec.accepts.iter().any(|it| it == message))
    }

    /// Waits until `attempt` gives something. It is tried again after each change in the tree.
    pub async fn until<T>(&self, attempt: impl FnMut() -> Option<T>) -> T {
        self.root.context.changed.until(attempt).await
    }

    /// Waits until every component has started, or failed to.
    pub async fn started(&self) {
        self.until(|| (self.root.state() != State::Starting).then_some(())).await;
    }

    /// Stops every component, in the reverse of the order that they started.
    pub async fn stop(&self, stop: Stop) {
        self.root.ask_to_stop(stop, Reason::ExplicitStop);
        self.until(|| (self.root.live() == 0).then_some(())).await;
        self.root.rest(State::Stopped);
    }
}
