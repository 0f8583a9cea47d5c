//! A supervised pool on real executors: routing, overload, repair, stopping and handles.

use futures_lite::FutureExt;
use futures_lite::future::block_on;
use starplane_runtime::mailbox::Receiver;
use starplane_runtime::supervision::{
    Actor, Component, Fault, HandleError, Kind, Life, Operation, Policy, Reason, Registry, Spec,
    State, Stop, Tree,
};
use starplane_runtime::{Batcher, CoreMap, OverloadPolicy, Router, Runtime, Undelivered, lock};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const ROUTEES: usize = 4;
const CAPACITY: usize = 8;
const CRASH: u32 = u32::MAX;
const HANG: u32 = u32::MAX - 1;

/// The routee, generation and value of each message that was handled.
type Seen = Arc<Mutex<Vec<(usize, u64, u32)>>>;

struct Routee(usize, Receiver<Vec<u32>>, Seen);

impl Actor for Routee {
    async fn live(&mut self, life: &Life) -> Result<(), Fault> {
        life.ready();
        let stop =
            || async { life.stop_requested().await.allows_more().then(|| self.1.try_recv())? };
        while let Some(batch) = stop().or(self.1.recv()).await {
            for value in batch {
                assert_ne!(value, CRASH, "on purpose");
                lock(&self.2).push((self.0, life.handle().generation(), value));
                if value == HANG {
                    std::future::pending::<()>().await;
                }
            }
        }
        Ok(())
    }
}

struct Rig {
    router: Router<Vec<u32>>,
    registry: Registry,
    pool: Arc<Component>,
    seen: Seen,
    runtime: Runtime,
}

impl Rig {
    fn start(overload: OverloadPolicy) -> Self {
        let (cores, seen) = (CoreMap::for_host(), Seen::default());
        let runtime = Runtime::start(&cores).unwrap();
        let (control, data) =
            (runtime.control_dispatcher("control"), runtime.dispatcher("data", &cores.store, 1000));
        let (router, inboxes) =
            Router::new("/top/pool", ROUTEES, CAPACITY, overload, runtime.timers());
        let mut tree = Tree::new(runtime.timers(), |_| ());
        let routees = inboxes.into_iter().enumerate().map(|(number, inbox)| {
            let spec = Spec::new(format!("/top/pool/{number}"), Kind::Worker);
            tree.worker(spec, &data, number, Routee(number, inbox, seen.clone()))
        });
        let (routees, spec) = (routees.collect(), Spec::new("/top/pool", Kind::RouterPool));
        let policy = Policy { stop_timeout: Duration::from_millis(300), ..Policy::default() };
        let pool = tree.supervisor(spec, policy, &control, routees);
        let policy = Policy { restarts_max: 0, ..Policy::default() };
        tree.supervisor(Spec::new("/top", Kind::Supervisor), policy, &control, vec![pool.clone()]);
        let registry = tree.start();
        block_on(registry.started());
        Self { router, registry, pool, seen, runtime }
    }

    fn blocking() -> Self {
        Self::start(OverloadPolicy::Block(Duration::from_secs(60)))
    }

    fn operate(&self, operation: Operation) {
        block_on(self.pool.operate(operation, None)).unwrap();
    }

    fn drain(&self) -> Vec<(usize, u64, u32)> {
        self.operate(Operation::Stop(Stop::Drain(Instant::now() + Duration::from_secs(60))));
        lock(&self.seen).clone()
    }
}

#[test]
fn a_batcher_keeps_each_key_on_one_routee_and_in_order() {
    let rig = Rig::blocking();
    let (mut batcher, key) = (Batcher::new(rig.router.clone()), |value: u32| [(value % 97) as u8]);
    (0..100_000).for_each(|value| block_on(batcher.tell(&key(value), value)).unwrap());
    block_on(batcher.flush()).unwrap();
    let mut next: Vec<_> = (0..97).collect();
    for (routee, _, value) in rig.drain() {
        assert_eq!((routee, value), (rig.router.routee_of(&key(value)), next[value as usize % 97]));
        next[value as usize % 97] += 97;
    }
    assert!(next.iter().all(|&value| value >= 100_000));
}

#[test]
fn a_replacement_takes_over_the_mailbox_at_a_new_generation() {
    let rig = Rig::blocking();
    let old = rig.pool.children()[2].handle().unwrap();
    for value in [1, CRASH, 2] {
        block_on(rig.router.send(2, vec![value])).unwrap();
    }
    block_on(rig.registry.until(|| (old.is_fenced() && rig.pool.is_ready()).then_some(())));
    let last = rig.pool.children()[2].snapshot().last_termination.unwrap();
    assert_eq!((last.reason, last.generation), (Reason::HandlerFailure, 1));
    assert!(last.error.unwrap().contains("on purpose"));
    assert!(matches!(old.check(), Err(HandleError::Stale { held: 1, current: 2, .. })));
    assert_eq!(rig.pool.children()[1].generation(), 1);
    assert_eq!(rig.drain(), [(2, 1, 1), (2, 2, 2)]);
}

#[test]
fn a_spent_budget_escalates_with_its_first_cause() {
    let rig = Rig::blocking();
    (0..6).for_each(|_| block_on(rig.router.send(0, vec![CRASH])).unwrap());
    let root = rig.registry.root();
    let last = block_on(rig.registry.until(|| root.snapshot().last_termination));
    assert!(last.error.unwrap().contains("on purpose"));
    assert_eq!(rig.pool.snapshot().state, State::Failed);
    assert_eq!(
        rig.pool.children()[1].snapshot().last_termination.unwrap().reason,
        Reason::ParentStop
    );
}

#[test]
fn each_overload_policy_gives_its_own_result() {
    let brief = OverloadPolicy::Block(Duration::from_millis(5));
    for policy in [OverloadPolicy::Reject, brief, OverloadPolicy::DropNew] {
        let rig = Rig::start(policy);
        rig.operate(Operation::Stop(Stop::Discard));
        (0..CAPACITY).for_each(|_| block_on(rig.router.send(3, vec![0])).unwrap());
        let overload = match block_on(rig.router.send(3, vec![7])).unwrap_err() {
            Undelivered::Dropped(overload) if policy == OverloadPolicy::DropNew => overload,
            Undelivered::Overloaded(message, overload) if message == [7] => overload,
            other => panic!("{other:?}"),
        };
        assert_eq!((&*overload.component, overload.depth), ("/top/pool/3", CAPACITY as u64));
        assert_eq!((&*overload.policy, rig.router.refused()), (policy.name(), 1));
        rig.operate(Operation::Start);
        assert_eq!(rig.drain().len(), CAPACITY);
    }
}

#[test]
fn a_routee_that_will_not_stop_is_fenced_at_the_deadline() {
    let rig = Rig::blocking();
    let stuck = rig.pool.children()[0].handle().unwrap();
    block_on(rig.router.send(0, vec![HANG])).unwrap();
    while lock(&rig.seen).is_empty() {
        std::thread::yield_now();
    }
    rig.operate(Operation::Restart(Stop::Discard));
    let last = rig.pool.children()[0].snapshot().last_termination.unwrap();
    assert_eq!((last.reason, stuck.is_fenced()), (Reason::ShutdownTimeout, true));
    assert_eq!(rig.pool.snapshot().last_termination.unwrap().reason, Reason::ExplicitStop);
    assert!(rig.registry.root().is_ready());
}

#[test]
fn an_operation_through_a_stale_handle_does_nothing() {
    let rig = Rig::blocking();
    let restart =
        |generation| block_on(rig.pool.operate(Operation::Restart(Stop::Discard), generation));
    restart(Some(1)).unwrap();
    assert!(matches!(restart(Some(1)), Err(HandleError::Stale { .. })));
    assert_eq!(rig.pool.generation(), 2);
    block_on(rig.registry.stop(Stop::Discard));
    assert!(rig.registry.components().iter().all(|it| it.snapshot().state == State::Stopped));
    assert_eq!(rig.runtime.timers().running(), 0);
}
