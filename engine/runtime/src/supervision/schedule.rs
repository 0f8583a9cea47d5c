//! One supervisor's decisions. It is told what happened and what time it is, and says what to do.

use super::{Class, Policy, Reason, State, Stop, Strategy};
use std::collections::VecDeque;
use std::time::Instant;

/// What a supervisor is to do with the child of this number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Begin this generation.
    Start(usize, u64),
    /// Ask it to end, and record this reason if it does.
    Stop(usize, Stop, Reason),
    /// It is out of time. Fence it, and do not wait for it.
    Kill(usize, Reason),
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Down,
    Starting(Instant),
    Up,
    Stopping(Instant),
}

struct Child {
    class: Class,
    /// Earlier children that must be ready before it starts.
    needs: Vec<usize>,
    generation: u64,
    phase: Phase,
    /// Whether it is to run.
    wanted: bool,
    /// Its present life is to end so.
    ending: Option<(Stop, Reason)>,
    /// It is in backoff until then.
    not_before: Option<Instant>,
    /// It has run under this supervisor, so its next start is a restart.
    has_run: bool,
    failed: bool,
}

/// The state of a supervisor's children, which are numbered in the order that they start.
pub struct Schedule {
    policy: Policy,
    children: Vec<Child>,
    /// The restarts that still count against the budget, and whose each was.
    restarts: VecDeque<(Instant, usize)>,
    is_closing: bool,
    culprit: Option<usize>,
}

impl Schedule {
    /// A schedule that will start every child. Each comes with its class, the earlier children
    /// that it needs, and the last generation that it had.
    pub fn new(policy: Policy, children: impl Iterator<Item = (Class, Vec<usize>, u64)>) -> Self {
        let child = |(class, needs, generation)| Child {
            class,
            needs,
            generation,
            phase: Phase::Down,
            wanted: true,
            ending: None,
            not_before: None,
            has_run: false,
            failed: false,
        };
        let (children, restarts) = (children.map(child).collect(), VecDeque::new());
        Self { policy, children, restarts, is_closing: false, culprit: None }
    }

    /// A child is ready.
    pub fn handle_ready(&mut self, number: usize, generation: u64) {
        let child = &mut self.children[number];
        if child.generation == generation && matches!(child.phase, Phase::Starting(_)) {
            child.phase = Phase::Up;
        }
    }

    /// A child has ended. A report that is old or repeated changes nothing.
    pub fn handle_exit(&mut self, number: usize, generation: u64, reason: Reason, now: Instant) {
        let child = &mut self.children[number];
        if child.generation != generation || child.phase == Phase::Down {
            return;
        }
        child.phase = Phase::Down;
        if child.ending.take().is_some() {
            return;
        }
        child.failed = !reason.is_normal();
        child.wanted = child.class.restarts_after(reason);
        if child.wanted {
            self.restart_after_exit(number, now);
        }
    }

    fn restart_after_exit(&mut self, number: usize, now: Instant) {
        let Policy { strategy, restarts_max, window, backoff_min, backoff_max, .. } = self.policy;
        self.restarts.retain(|&(then, _)| now - then < window);
        if self.restarts.len() >= restarts_max as usize {
            self.culprit = Some(number);
            return self.handle_close(Stop::Discard);
        }
        let earlier = self.restarts.iter().filter(|&&(_, child)| child == number).count();
        let backoff = backoff_min.saturating_mul(1 << earlier.min(30)).min(backoff_max);
        self.restarts.push_back((now, number));
        let together = match strategy {
            Strategy::OneForOne => number..number + 1,
            Strategy::OneForAll => 0..self.children.len(),
            Strategy::RestForOne => number..self.children.len(),
        };
        for child in &mut self.children[together] {
            child.wanted &= child.class != Class::Temporary;
            child.not_before = Some(now + backoff);
            child.end(Stop::Discard, Reason::ParentStop);
        }
    }

    /// An operator wants a child to run, or not, after its present life has ended as `stop` says.
    /// This costs no budget, and affects no sibling.
    pub fn handle_wish(&mut self, number: usize, wanted: bool, stop: Option<Stop>) {
        let child = &mut self.children[number];
        (child.wanted, child.failed, child.not_before) = (wanted && !self.is_closing, false, None);
        stop.inspect(|&stop| child.end(stop, Reason::ExplicitStop));
    }

    /// The supervisor itself is to end.
    pub fn handle_close(&mut self, stop: Stop) {
        self.is_closing = true;
        for child in &mut self.children {
            child.wanted = false;
            child.end(stop, Reason::ParentStop);
        }
    }

    /// The next thing to do, if there is one now. Children stop in reverse order.
    pub fn poll(&mut self, now: Instant) -> Option<Action> {
        let mut numbers = 0..self.children.len();
        let ending = numbers.clone().rev().find_map(|number| self.poll_end(number, now));
        ending.or_else(|| numbers.find_map(|number| self.poll_start(number, now)))
    }

    fn poll_end(&mut self, number: usize, now: Instant) -> Option<Action> {
        let is_awaited = |other: &Child| other.ending.is_some() && other.needs.contains(&number);
        let (is_needed, child) = (self.children.iter().any(is_awaited), &mut self.children[number]);
        let reason = match (child.phase, child.ending) {
            (Phase::Starting(_) | Phase::Up, Some((stop, reason))) if !is_needed => {
                child.phase = Phase::Stopping(match stop {
                    Stop::Drain(deadline) => deadline.max(now) + self.policy.stop_timeout,
                    Stop::Discard => now + self.policy.stop_timeout,
                });
                return Some(Action::Stop(number, stop, reason));
            }
            (Phase::Starting(due), _) if due <= now => Reason::InitializationFailure,
            (Phase::Stopping(due), _) if due <= now => Reason::ShutdownTimeout,
            _ => return None,
        };
        let generation = child.generation;
        self.handle_exit(number, generation, reason, now);
        Some(Action::Kill(number, reason))
    }

    fn poll_start(&mut self, number: usize, now: Instant) -> Option<Action> {
        let child = &mut self.children[number];
        child.not_before.take_if(|due| *due <= now);
        let child = &self.children[number];
        let is_up = |&other: &usize| self.children[other].is_up();
        // Children that restart together have all ended before the first starts again.
        let is_clear = self.policy.strategy == Strategy::OneForOne
            || self.children.iter().all(|it| !matches!(it.ending, Some((_, Reason::ParentStop))));
        let is_due = child.wanted && child.phase == Phase::Down && child.not_before.is_none();
        (is_due && is_clear && child.needs.iter().all(is_up)).then_some(())?;
        let child = &mut self.children[number];
        child.phase = Phase::Starting(now + self.policy.start_timeout);
        (child.generation, child.has_run, child.failed) = (child.generation + 1, true, false);
        Some(Action::Start(number, child.generation))
    }

    /// When [`Schedule::poll`] may have something to say, if nothing happens before then.
    pub fn next_deadline(&self) -> Option<Instant> {
        let deadline = |child: &Child| match child.phase {
            Phase::Starting(due) | Phase::Stopping(due) => Some(due),
            Phase::Down => child.not_before.filter(|_| child.wanted),
            Phase::Up => None,
        };
        self.children.iter().filter_map(deadline).min()
    }

    /// The state of a child that is not running.
    pub fn resting_state(&self, number: usize) -> Option<State> {
        let child = &self.children[number];
        (child.phase == Phase::Down).then_some(match child {
            Child { wanted: true, has_run: true, .. } => State::Restarting,
            Child { wanted: true, .. } => State::Defined,
            Child { failed: true, .. } => State::Failed,
            _ => State::Stopped,
        })
    }

    /// Whether a child has come to where it will stay unless something happens: it is ready, it is
    /// not to run, or it waits for one that is not to run.
    pub fn is_settled(&self, number: usize) -> bool {
        let child = &self.children[number];
        let is_missing = |&other: &usize| self.is_settled(other) && !self.children[other].is_up();
        child.is_up()
            || child.phase == Phase::Down && (!child.wanted || child.needs.iter().any(is_missing))
    }

    /// Once the supervisor may end: the child that spent its budget, if one did.
    pub fn outcome(&self) -> Option<Result<(), usize>> {
        let is_over = self.is_closing && self.children.iter().all(|it| it.phase == Phase::Down);
        is_over.then_some(self.culprit.map_or(Ok(()), Err))
    }
}

impl Child {
    fn is_up(&self) -> bool {
        self.phase == Phase::Up && self.ending.is_none()
    }

    fn end(&mut self, stop: Stop, reason: Reason) {
        if self.phase != Phase::Down {
            self.ending.get_or_insert((stop, reason));
        }
    }
}
