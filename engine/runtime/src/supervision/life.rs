//! One generation of a component, as its own code sees it.

use super::{Component, Fault, Handle, HandleError, Reason, panic_text};
use crate::Stopped;
use futures_lite::FutureExt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Instant;

/// How a component is to end. One that takes longer than its supervisor's
/// [`stop_timeout`](super::Policy::stop_timeout) over it is fenced and abandoned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// It finishes the message at hand, and takes no more.
    Discard,
    /// It finishes what is waiting, but from this deadline on acts as for `Discard`.
    Drain(Instant),
}

impl Stop {
    /// Whether what is waiting may still be taken.
    pub fn allows_more(self) -> bool {
        matches!(self, Self::Drain(deadline) if Instant::now() < deadline)
    }
}

/// What keeps a running component from its work, when a restart would not mend it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trouble {
    /// What is wrong.
    pub cause: String,
    /// Whether it has gone on so long that nobody should wait for it.
    pub is_lasting: bool,
}

/// The code of a component. The value outlives each life, so what must not survive a crash belongs
/// in the future.
pub trait Actor: Send + 'static {
    /// Runs one life: calls [`Life::ready`], and works until it is told to stop. The future is
    /// dropped if the life is killed.
    fn live(&mut self, life: &Life) -> impl Future<Output = Result<(), Fault>> + Send;
}

/// One generation of a component.
#[derive(Clone)]
pub struct Life(Handle);

impl Life {
    /// Its handle, which is stale once it has ended.
    pub fn handle(&self) -> &Handle {
        &self.0
    }

    /// The generation of its supervisor.
    pub fn supervisor_generation(&self) -> u64 {
        self.0.component.parent().map_or(0, |parent| parent.generation())
    }

    /// Tells the supervisor that it has started.
    pub fn ready(&self) {
        self.0.component.become_ready(self.0.generation());
    }

    /// Says what keeps it from its work, or that nothing does any more. It is not ready meanwhile.
    pub fn report(&self, trouble: Option<Trouble>) {
        self.0.component.report(self.0.generation(), trouble);
    }

    /// How it is to end, if it is.
    pub fn stop_request(&self) -> Option<Stop> {
        self.0.component.stop_request(self.0.generation())
    }

    /// Waits until it is to end.
    pub async fn stop_requested(&self) -> Stop {
        self.0.component.changed.until(|| self.stop_request()).await
    }

    /// A handle to the component at `path`, which this one must have declared that it depends on.
    pub fn resolve(&self, path: &str) -> Result<Handle, HandleError> {
        self.0.resolve(path)
    }
}

/// Gives `actor` each life that its supervisor begins. This never ends.
pub(super) async fn host(component: Arc<Component>, mut actor: impl Actor) -> Result<(), Stopped> {
    let mut last = 0;
    loop {
        last = component.changed.until(|| Some(component.live()).filter(|&it| it > last)).await;
        let life = Life(Handle::new(component.clone(), last));
        let killed = component.changed.until(|| (component.live() != last).then_some(Ok(Ok(()))));
        let ending = killed.or(AssertUnwindSafe(actor.live(&life)).catch_unwind()).await;
        let crash = |panic: Box<_>| Err(Fault::new(Reason::HandlerFailure, panic_text(&*panic)));
        component.end(last, ending.unwrap_or_else(crash).err());
    }
}
