//! A supervisor's decisions, on a pretend clock.

use starplane_runtime::supervision::Action::{Kill, Start};
use starplane_runtime::supervision::{
    Action, Class, Policy, Reason, Schedule, State, Stop, Strategy,
};
use std::time::{Duration, Instant};

/// Children that are ready as soon as they start, and end as soon as they are asked to.
struct Rig {
    schedule: Schedule,
    now: Instant,
    generations: Vec<u64>,
}

impl Rig {
    fn new(policy: Policy, children: &[(Class, &[usize])]) -> Self {
        let declared = children.iter().map(|(class, needs)| (*class, needs.to_vec(), 0));
        let (schedule, generations) = (Schedule::new(policy, declared), vec![0; children.len()]);
        Self { schedule, now: Instant::now(), generations }
    }

    fn started(strategy: Strategy, classes: [Class; 3]) -> Self {
        let policy = Policy { strategy, ..Policy::default() };
        let mut rig = Self::new(policy, &classes.map(|class| (class, &[][..])));
        assert_eq!(rig.run(), "+0 +1 +2");
        rig
    }

    /// Carries out all that is due, and then all that is only waiting for time to pass.
    fn run(&mut self) -> String {
        let mut done = Vec::new();
        loop {
            match self.schedule.poll(self.now) {
                Some(Start(child, generation)) => {
                    self.generations[child] = generation;
                    self.schedule.handle_ready(child, generation);
                    done.push(format!("+{child}"));
                }
                Some(Action::Stop(child, _, reason)) => {
                    self.exit(child, reason);
                    done.push(format!("-{child}"));
                }
                Some(kill) => panic!("{kill:?}"),
                None => match self.schedule.next_deadline() {
                    Some(deadline) => self.now = deadline,
                    None => return done.join(" "),
                },
            }
        }
    }

    fn exit(&mut self, child: usize, reason: Reason) -> &mut Self {
        self.schedule.handle_exit(child, self.generations[child], reason, self.now);
        self
    }

    fn crash(&mut self, child: usize) -> String {
        self.exit(child, Reason::HandlerFailure).run()
    }
}

const PERMANENT: [Class; 3] = [Class::Permanent; 3];

#[test]
fn each_strategy_restarts_its_own_set_of_children() {
    assert_eq!(Rig::started(Strategy::OneForOne, PERMANENT).crash(1), "+1");
    assert_eq!(Rig::started(Strategy::OneForAll, PERMANENT).crash(1), "-2 -0 +0 +1 +2");
    assert_eq!(Rig::started(Strategy::RestForOne, PERMANENT).crash(1), "-2 +1 +2");
}

#[test]
fn a_class_says_which_exits_lead_to_a_restart() {
    let classes = [Class::Permanent, Class::Transient, Class::Temporary];
    for (reason, expected) in [(Reason::Normal, "+0"), (Reason::MailboxFailure, "+0 +1")] {
        let mut rig = Rig::started(Strategy::OneForOne, classes);
        assert_eq!(rig.exit(0, reason).exit(1, reason).exit(2, reason).run(), expected);
        let state = if reason.is_normal() { State::Stopped } else { State::Failed };
        assert_eq!(rig.schedule.resting_state(2), Some(state));
    }
    assert_eq!(Rig::started(Strategy::OneForAll, classes).crash(0), "-2 -1 +0 +1");
}

#[test]
fn backoff_doubles_and_a_spent_budget_stops_every_child() {
    let mut rig = Rig::started(Strategy::OneForOne, PERMANENT);
    for millis in [10, 20, 40, 80, 160] {
        let before = rig.now;
        assert_eq!((&*rig.crash(1), rig.now - before), ("+1", Duration::from_millis(millis)));
    }
    assert_eq!((&*rig.crash(1), rig.schedule.outcome()), ("-2 -0", Some(Err(1))));
}

#[test]
fn restarts_leave_the_window() {
    let mut rig = Rig::started(Strategy::OneForOne, PERMANENT);
    for _ in 0..20 {
        rig.now += Duration::from_secs(13);
        assert_eq!(rig.crash(0), "+0");
    }
}

#[test]
fn an_operator_and_an_old_report_cost_no_budget() {
    let policy = Policy { restarts_max: 0, strategy: Strategy::OneForAll, ..Policy::default() };
    let mut rig = Rig::new(policy, &[(Class::Permanent, &[]), (Class::Permanent, &[])]);
    rig.run();
    rig.schedule.handle_wish(0, true, Some(Stop::Discard));
    assert_eq!(rig.run(), "-0 +0");
    rig.schedule.handle_exit(0, 1, Reason::HandlerFailure, rig.now);
    rig.schedule.handle_wish(1, false, Some(Stop::Discard));
    assert_eq!((&*rig.run(), rig.schedule.outcome()), ("-1", None));
    assert_eq!((&*rig.crash(0), rig.schedule.outcome()), ("", Some(Err(0))));
}

#[test]
fn a_child_starts_after_its_dependencies_and_stops_before_them() {
    let children: [(_, &[_]); 2] = [(Class::Permanent, &[]), (Class::Permanent, &[0])];
    let Rig { mut schedule, now, .. } = Rig::new(Policy::default(), &children);
    assert_eq!([schedule.poll(now), schedule.poll(now)], [Some(Start(0, 1)), None]);
    schedule.handle_ready(0, 1);
    assert_eq!(schedule.poll(now), Some(Start(1, 1)));
    schedule.handle_close(Stop::Discard);
    let stop = |child| Some(Action::Stop(child, Stop::Discard, Reason::ParentStop));
    assert_eq!([schedule.poll(now), schedule.poll(now)], [stop(1), None]);
    schedule.handle_exit(1, 1, Reason::ParentStop, now);
    assert_eq!(schedule.poll(now), stop(0));
}

#[test]
fn a_child_that_is_late_to_start_or_stop_is_killed() {
    let policy = Policy::default();
    let Rig { mut schedule, now, .. } = Rig::new(policy, &[(Class::Permanent, &[])]);
    schedule.poll(now);
    let now = now + policy.start_timeout;
    assert_eq!(schedule.poll(now), Some(Kill(0, Reason::InitializationFailure)));
    let now = now + policy.backoff_min;
    assert_eq!(schedule.poll(now), Some(Start(0, 2)));
    let drained = now + Duration::from_secs(30);
    schedule.handle_close(Stop::Drain(drained));
    schedule.poll(now);
    assert_eq!(schedule.poll(drained), None);
    assert_eq!(
        schedule.poll(drained + policy.stop_timeout),
        Some(Kill(0, Reason::ShutdownTimeout))
    );
    assert_eq!(schedule.outcome(), Some(Ok(())));
}

#[test]
fn whatever_happens_every_wanted_child_comes_back_and_a_close_ends_all() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let strategy =
            [Strategy::OneForOne, Strategy::OneForAll, Strategy::RestForOne][rng.usize(..3)];
        let policy = Policy { strategy, restarts_max: 1000, ..Policy::default() };
        let needs: [&[usize]; 4] = [&[], &[0], &[], &[1, 2]];
        let mut rig = Rig::new(policy, &needs.map(|needs| (Class::Permanent, needs)));
        for _ in 0..30 {
            match rng.u8(..3) {
                0 => _ = rig.exit(rng.usize(..4), Reason::HandlerFailure),
                1 => rig.schedule.handle_wish(rng.usize(..4), true, Some(Stop::Discard)),
                _ => _ = rig.run(),
            }
        }
        rig.run();
        assert!((0..4).all(|child| rig.schedule.resting_state(child).is_none()), "seed {seed}");
        rig.schedule.handle_close(Stop::Discard);
        assert_eq!((&*rig.run(), rig.schedule.outcome()), ("-3 -2 -1 -0", Some(Ok(()))));
    }
}
