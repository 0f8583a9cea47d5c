//! A supervisor's task: it shows its [`Schedule`] what the children report, and does what that
//! says.

use super::{
    Action, Actor, Component, Fault, Handle, HandleError, Life, Operation, Policy, Reason,
    Schedule, State,
};
use crate::mailbox::Receiver;
use crate::{Timers, lock, oneshot};
use futures_lite::FutureExt;
use std::sync::Arc;
use std::time::Instant;

/// An operator's request about one child.
pub(super) struct Command {
    pub child: Arc<Component>,
    pub operation: Operation,
    /// The child's generation, as the operator knows it.
    pub generation: Option<u64>,
    /// The generation of the supervisor that it was sent to.
    pub addressee: u64,
    pub answer: oneshot::Sender<Result<(), HandleError>>,
}

pub(super) struct Supervisor {
    pub policy: Policy,
    pub commands: Receiver<Command>,
    pub timers: Timers,
}

/// One life of a supervisor.
struct Shift<'a> {
    children: &'a [Arc<Component>],
    schedule: Schedule,
    /// Commands that are being carried out, with the numbers of their children.
    waiting: Vec<(usize, Command)>,
}

impl Actor for Supervisor {
    async fn live(&mut self, life: &Life) -> Result<(), Fault> {
        let (component, generation) = (&life.handle().component, life.handle().generation());
        let mut shift = Shift::new(self.policy, component.children());
        loop {
            let changed = component.changed.reached(component.changed.get() + 1);
            life.stop_request().inspect(|&stop| shift.schedule.handle_close(stop));
            shift.observe();
            shift.act();
            if let Some(outcome) = shift.schedule.outcome() {
                return outcome.map_err(|culprit| shift.escalation(culprit, self.policy));
            }
            if (0..shift.children.len()).all(|child| shift.schedule.is_settled(child)) {
                life.ready();
            }
            let news = async {
                changed.await;
                None
            };
            let next = news.or(self.commands.recv());
            let command = match shift.schedule.next_deadline() {
                Some(deadline) => self.timers.before(deadline, next).await.flatten(),
                None => next.await,
            };
            if let Some(command) = command.filter(|command| command.addressee == generation) {
                shift.take(command);
            }
        }
    }
}

impl<'a> Shift<'a> {
    fn new(policy: Policy, children: &'a [Arc<Component>]) -> Self {
        let position = |path: &String| children.iter().position(|child| child.path() == path);
        let declared = children.iter().map(|child| {
            let needs = child.spec.depends_on.iter().filter_map(position).collect();
            (child.spec.class, needs, child.generation())
        });
        Self { children, schedule: Schedule::new(policy, declared), waiting: Vec::new() }
    }

    fn observe(&mut self) {
        for (number, child) in self.children.iter().enumerate() {
            let status = lock(&child.status);
            if status.state == State::Ready {
                self.schedule.handle_ready(number, status.generation);
            } else if let Some(last) = &status.last {
                self.schedule.handle_exit(number, last.generation, last.reason, Instant::now());
            }
        }
    }

    fn act(&mut self) {
        self.publish();
        while let Some(action) = self.schedule.poll(Instant::now()) {
            match action {
                Action::Start(child, generation) => self.children[child].begin(generation),
                Action::Stop(child, stop, reason) => self.children[child].ask_to_stop(stop, reason),
                Action::Kill(child, reason) => {
                    let child = &self.children[child];
                    child.end(child.live(), Some(Fault::new(reason, "it missed its deadline")));
                }
            }
            self.publish();
        }
        let is_done = |(child, _): &mut (usize, _)| self.schedule.is_settled(*child);
        for (_, Command { child, operation, answer, .. }) in self.waiting.extract_if(.., is_done) {
            let is_as_wished = match operation {
                Operation::Stop(_) => true,
                _ => child.state() == State::Ready,
            };
            let _ = answer.send(if is_as_wished { Ok(()) } else { Err(child.unavailable()) });
        }
    }

    /// Shows what has become of each child that is not running.
    fn publish(&self) {
        for (number, child) in self.children.iter().enumerate() {
            self.schedule.resting_state(number).inspect(|&state| child.rest(state));
        }
    }

    fn take(&mut self, command: Command) {
        let held = command.generation.map(|held| Handle::new(command.child.clone(), held));
        if let Some(Err(stale)) = held.map(|handle| handle.check_current()) {
            return drop(command.answer.send(Err(stale)));
        }
        let number = self.children.iter().position(|child| Arc::ptr_eq(child, &command.child));
        let number = number.expect("a command goes to the child's own supervisor");
        match command.operation {
            Operation::Start => self.schedule.handle_wish(number, true, None),
            Operation::Stop(stop) => self.schedule.handle_wish(number, false, Some(stop)),
            Operation::Restart(stop) => self.schedule.handle_wish(number, true, Some(stop)),
        }
        self.waiting.retain(|(_, earlier)| !earlier.answer.is_canceled());
        self.waiting.push((number, command));
    }

    /// The fault of a supervisor whose budget is spent. It passes on the first cause.
    fn escalation(&self, culprit: usize, policy: Policy) -> Fault {
        let (child, Policy { restarts_max, window, .. }) = (&self.children[culprit], policy);
        let last = lock(&child.status).last.clone().expect("the culprit has ended");
        let error = last.error.unwrap_or_else(|| format!("{} ended", child.path()));
        let message = format!("{} passed {restarts_max} restarts in {window:?}", child.path());
        Fault { reason: Reason::HandlerFailure, error, message: Some(message) }
    }
}
