//! A component: its place in the tree, its lifecycle and its health.

use super::supervisor::Command;
use super::tree::Context;
use super::{
    Class, Fault, Handle, HandleError, Kind, Notice, Reason, Spec, Stop, Termination, Trouble,
};
use crate::mailbox::Sender;
use crate::{Clock, SystemClock, Watermark, lock};
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock, Weak};

/// Where a component is in its lifecycle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// It is to start, once its dependencies are ready.
    #[default]
    Defined,
    /// It has begun, and is not ready yet.
    Starting,
    /// It is working.
    Ready,
    /// It is working, but something below it is not.
    Degraded,
    /// It has ended, and is to start again.
    Restarting,
    /// It is ending.
    Stopping,
    /// It was stopped, or its work is done.
    Stopped,
    /// It failed, and will not start again by itself.
    Failed,
}

/// How well a component is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    /// All of it works.
    Healthy,
    /// It works, but not all of it.
    Degraded,
    /// It is not running now.
    Unavailable,
    /// It needs an operator.
    Failed,
}

/// A component at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// Its stable name.
    pub path: String,
    /// What it is.
    pub kind: Kind,
    /// When it is restarted.
    pub class: Class,
    /// The name of the dispatcher that it runs on.
    pub dispatcher: String,
    /// How often it has started.
    pub generation: u64,
    /// Where it is in its lifecycle.
    pub state: State,
    /// Whether it and all that it requires are working.
    pub ready: bool,
    /// How well it is.
    pub health: Health,
    /// What is wrong, if it is not healthy.
    pub health_reasons: Vec<String>,
    /// Whether its parent needs it.
    pub required: bool,
    /// What it can do.
    pub capabilities: Vec<String>,
    /// The paths of the components that it may call.
    pub dependencies: Vec<String>,
    /// How its last life ended.
    pub last_termination: Option<Termination>,
}

#[derive(Default)]
pub(super) struct Status {
    pub state: State,
    pub generation: u64,
    pub last: Option<Termination>,
    stop: Option<(Stop, Reason)>,
    trouble: Option<Trouble>,
    started_at_ms: i64,
}

/// An entry of the [`Registry`](super::Registry).
pub struct Component {
    pub(super) spec: Spec,
    dispatcher: String,
    /// In the order that they start.
    pub(super) children: Vec<Arc<Self>>,
    pub(super) parent: OnceLock<Weak<Self>>,
    /// For a supervisor, its operator's commands.
    pub(super) commands: Option<Sender<Command>>,
    pub(super) context: Arc<Context>,
    pub(super) status: Mutex<Status>,
    /// The generation that is not fenced, or zero.
    live: AtomicU64,
    /// Rises when its status or a child's changes.
    pub(super) changed: Watermark,
}

impl Component {
    pub(super) fn new(
        spec: Spec,
        dispatcher: &str,
        children: Vec<Arc<Self>>,
        commands: Option<Sender<Command>>,
        context: Arc<Context>,
    ) -> Arc<Self> {
        let (dispatcher, (parent, status, live, changed)) = (dispatcher.into(), Default::default());
        Arc::new(Self {
            spec,
            dispatcher,
            children,
            parent,
            commands,
            context,
            status,
            live,
            changed,
        })
    }

    /// Its stable name.
    pub fn path(&self) -> &str {
        &self.spec.path
    }

    /// Its children, in the order that they start.
    pub fn children(&self) -> &[Arc<Self>] {
        &self.children
    }

    /// How often it has started.
    pub fn generation(&self) -> u64 {
        lock(&self.status).generation
    }

    /// A handle to its present generation, or else its last. One that has never started has none.
    pub fn handle(self: &Arc<Self>) -> Result<Handle, HandleError> {
        match self.generation() {
            0 => Err(self.unavailable()),
            generation => Ok(Handle::new(self.clone(), generation)),
        }
    }

    /// Whether it, its dependencies and its required children are working.
    pub fn is_ready(&self) -> bool {
        self.is_running()
            && self.trouble().is_none()
            && self.missing_dependency().is_none()
            && self.children.iter().all(|child| child.spec.optional || child.is_ready())
    }

    /// Why it will do no work until an operator acts or a peer returns, if that is so.
    pub fn halted(&self) -> Option<HandleError> {
        match (self.parent(), self.state()) {
            (Some(parent), _) if parent.state() == State::Starting => None,
            (Some(parent), _) if !parent.is_running() => parent.halted(),
            (_, State::Stopped | State::Failed) => Some(self.unavailable()),
            (_, State::Defined | State::Restarting) => {
                let mut needed = self.spec.depends_on.iter().filter_map(|it| self.context.find(it));
                needed.find_map(|it| it.halted())
            }
            _ => {
                let (path, state) = (self.spec.path.clone(), State::Degraded);
                let mut troubles = self.children.iter().filter_map(|child| child.trouble());
                let error = Some(troubles.find(|trouble| trouble.is_lasting)?.cause);
                Some(HandleError::Unavailable { path, state, error })
            }
        }
    }

    /// What keeps it from its work although it runs, if anything does.
    pub fn trouble(&self) -> Option<Trouble> {
        let status = lock(&self.status);
        status.trouble.clone().filter(|_| status.state == State::Ready)
    }

    /// What it is like now.
    pub fn snapshot(&self) -> Snapshot {
        let mut health_reasons = Vec::new();
        self.list_troubles(&mut health_reasons);
        let ready = self.is_ready();
        let status = lock(&self.status);
        let (state, health) = match status.state {
            State::Ready if health_reasons.is_empty() => (State::Ready, Health::Healthy),
            State::Ready => (State::Degraded, Health::Degraded),
            State::Failed => (State::Failed, Health::Failed),
            state => (state, Health::Unavailable),
        };
        Snapshot {
            path: self.spec.path.clone(),
            kind: self.spec.kind,
            class: self.spec.class,
            dispatcher: self.dispatcher.clone(),
            generation: status.generation,
            state,
            ready,
            health,
            health_reasons,
            required: !self.spec.optional,
            capabilities: self.spec.capabilities.clone(),
            dependencies: self.spec.depends_on.clone(),
            last_termination: status.last.clone(),
        }
    }

    fn list_troubles(&self, troubles: &mut Vec<String>) {
        match self.is_running() {
            true => {
                troubles.extend(self.trouble().map(|it| format!("{}: {}", self.path(), it.cause)));
                troubles.extend(
                    self.missing_dependency().map(|it| format!("{} needs {it}", self.path())),
                );
                self.children.iter().for_each(|child| child.list_troubles(troubles));
            }
            false => troubles.push(self.unavailable().to_string()),
        }
    }

    fn missing_dependency(&self) -> Option<&String> {
        let works = |path: &&String| self.context.find(path).is_some_and(|it| it.is_running());
        self.spec.depends_on.iter().find(|path| !works(path))
    }

    pub(super) fn parent(&self) -> Option<Arc<Self>> {
        self.parent.get()?.upgrade()
    }

    pub(super) fn state(&self) -> State {
        lock(&self.status).state
    }

    fn is_running(&self) -> bool {
        self.state() == State::Ready
    }

    pub(super) fn unavailable(&self) -> HandleError {
        let awaited = self.missing_dependency().map(|path| format!("it waits for {path}"));
        let Status { state, ref last, .. } = *lock(&self.status);
        let is_down = matches!(state, State::Failed | State::Restarting);
        let error = last.as_ref().filter(|_| is_down).and_then(|last| last.error.clone());
        let error =
            awaited.filter(|_| matches!(state, State::Defined | State::Restarting)).or(error);
        HandleError::Unavailable { path: self.spec.path.clone(), state, error }
    }

    #[inline]
    pub(super) fn live(&self) -> u64 {
        self.live.load(SeqCst)
    }

    pub(super) fn stop_request(&self, generation: u64) -> Option<Stop> {
        let stop = lock(&self.status).stop.map(|(stop, _)| stop);
        if self.live() == generation { stop } else { Some(Stop::Discard) }
    }

    /// Changes the status, and tells those who watch. `change` says whether it did.
    fn update(&self, change: impl FnOnce(&mut Status) -> bool) {
        let mut status = lock(&self.status);
        if !change(&mut status) {
            return;
        }
        let Status { state, generation, ref last, .. } = *status;
        let termination = last.clone().filter(|last| last.generation == generation);
        let is_troubled = state == State::Ready && status.trouble.is_some();
        let state = if is_troubled { State::Degraded } else { state };
        drop(status);
        (self.context.observer)(Notice { path: self.path(), generation, state, termination });
        self.changed.bump();
        self.parent().inspect(|parent| parent.changed.bump());
        self.context.changed.bump();
    }

    pub(super) fn begin(&self, generation: u64) {
        self.update(|status| {
            (status.state, status.generation, status.stop) = (State::Starting, generation, None);
            (status.started_at_ms, status.trouble) = (SystemClock.unix_ms(), None);
            self.live.store(generation, SeqCst);
            true
        });
    }

    pub(super) fn become_ready(&self, generation: u64) {
        self.update(|status| {
            let is_news = self.live() == generation && status.state == State::Starting;
            status.state = if is_news { State::Ready } else { status.state };
            is_news
        });
    }

    pub(super) fn report(&self, generation: u64, trouble: Option<Trouble>) {
        self.update(|status| {
            self.live() == generation
                && std::mem::replace(&mut status.trouble, trouble.clone()) != trouble
        });
    }

    pub(super) fn ask_to_stop(&self, stop: Stop, reason: Reason) {
        self.update(|status| {
            let is_live = self.live() != 0;
            if is_live {
                (status.state, status.stop) = (State::Stopping, Some((stop, reason)));
            }
            is_live
        });
    }

    /// Fences a generation and all below it, and records why. Its supervisor says what comes next.
    pub(super) fn end(&self, generation: u64, fault: Option<Fault>) {
        let mut has_ended = false;
        self.update(|status| {
            has_ended = generation != 0 && self.live() == generation;
            if has_ended {
                self.live.store(0, SeqCst);
                status.last = Some(status.termination(self.path(), fault));
                status.state = State::Stopping;
            }
            has_ended
        });
        if has_ended {
            self.children.iter().for_each(|child| child.abandon());
        }
    }

    fn abandon(&self) {
        self.end(self.live(), Some(Fault::new(Reason::ForcedStop, "its supervisor was ended")));
        if self.state() != State::Failed {
            self.rest(State::Stopped);
        }
    }

    pub(super) fn rest(&self, state: State) {
        self.update(|status| std::mem::replace(&mut status.state, state) != state);
    }
}

impl Status {
    fn termination(&self, path: &str, fault: Option<Fault>) -> Termination {
        let reason = match (&fault, self.stop) {
            (Some(_), _) if self.state == State::Starting => Reason::InitializationFailure,
            (Some(fault), _) => fault.reason,
            (None, stop) => stop.map_or(Reason::Normal, |(_, reason)| reason),
        };
        let (error, message) = fault.map(|fault| (fault.error, fault.message)).unzip();
        Termination {
            path: path.into(),
            generation: self.generation,
            reason,
            error,
            message: message.flatten(),
            started_at_ms: self.started_at_ms,
            stopped_at_ms: SystemClock.unix_ms(),
        }
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
