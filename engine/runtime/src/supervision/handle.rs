//! A handle: the right to call one generation of one component.

use super::supervisor::Command;
use super::{Component, State, Stop};
use crate::mailbox::Refused;
use crate::{Overload, OverloadPolicy, oneshot};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Names one generation of a component. It holds no mailbox, and never follows a restart.
#[derive(Clone)]
pub struct Handle {
    pub(super) component: Arc<Component>,
    generation: u64,
}

/// Why a call through a handle was not made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the messages say what the fields are")]
pub enum HandleError {
    /// A later generation has begun.
    #[error("this handle is for generation {held} of {path}, which is now at {current}")]
    Stale { path: String, held: u64, current: u64 },
    /// The component is not running.
    #[error("{path} is {state}{}", .error.as_ref().map(|it| format!(": {it}")).unwrap_or_default())]
    Unavailable { path: String, state: State, error: Option<String> },
    /// The caller did not declare that it needs the component.
    #[error("{caller} has not declared that it calls {path}")]
    Forbidden { caller: String, path: String },
    /// The component's control queue is full.
    #[error(transparent)]
    Overloaded(Box<Overload>),
}

/// What an operator can do to a component.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// Start it, unless it is running.
    Start,
    /// Stop it. It is not restarted.
    Stop(Stop),
    /// Stop it if it is running, and start its next generation.
    Restart(Stop),
}

impl Handle {
    pub(super) fn new(component: Arc<Component>, generation: u64) -> Self {
        Self { component, generation }
    }

    /// The component's path.
    pub fn path(&self) -> &str {
        self.component.path()
    }

    /// The generation that it names.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Whether that generation has ended, so that none of its work may take effect.
    #[inline]
    pub fn is_fenced(&self) -> bool {
        self.component.live() != self.generation
    }

    /// Requires that no later generation has begun.
    pub fn check_current(&self) -> Result<(), HandleError> {
        match self.component.generation() {
            current if current == self.generation => Ok(()),
            current => {
                Err(HandleError::Stale { path: self.path().into(), held: self.generation, current })
            }
        }
    }

    /// Requires that its generation is running, and takes work.
    pub fn check(&self) -> Result<(), HandleError> {
        let is_running = self.component.state() == State::Ready;
        self.check_current()?;
        if is_running { Ok(()) } else { Err(self.component.unavailable()) }
    }

    /// A handle to the component at `path`, which this one must have declared that it depends on.
    pub fn resolve(&self, path: &str) -> Result<Self, HandleError> {
        let is_declared = self.component.spec.depends_on.iter().any(|declared| declared == path);
        let forbidden = || HandleError::Forbidden { caller: self.path().into(), path: path.into() };
        let target = self.component.context.find(path).filter(|_| is_declared);
        let handle = target.ok_or_else(forbidden)?.handle()?;
        handle.check().map(|()| handle)
    }
}

impl Component {
    /// Has its supervisor carry out an operation, and waits until that is done. With a
    /// `generation`, nothing is done if a later one has begun.
    pub async fn operate(
        self: &Arc<Self>,
        operation: Operation,
        generation: Option<u64>,
    ) -> Result<(), HandleError> {
        let parent = self.parent().ok_or_else(|| self.unavailable())?;
        let (supervisor, (answer, done)) = (parent.handle()?, oneshot::channel());
        supervisor.check()?;
        let commands = parent.commands.as_ref().expect("a parent is a supervisor");
        let (child, addressee) = (self.clone(), supervisor.generation);
        let command = Command { child, operation, generation, addressee, answer };
        if let Err(Refused::Full(_)) = commands.try_send(command) {
            let capacity = commands.depth().1 as u64;
            let (fill, policy) = ((capacity, capacity, "commands"), OverloadPolicy::Reject);
            let overload = Overload::new(parent.path(), "control queue", fill, policy);
            return Err(HandleError::Overloaded(overload.into()));
        }
        let ended = parent.changed.until(|| supervisor.is_fenced().then_some(None));
        let answer = futures_lite::future::or(async { done.await.ok() }, ended).await;
        answer.unwrap_or_else(|| Err(parent.unavailable()))
    }
}
