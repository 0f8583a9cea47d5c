//! Timers that any thread may wait for. The control executor drives them, so they need no thread
//! of their own, and a deadline passes even while its data core is stuck.

use crate::{Watermark, lock};
use futures_lite::FutureExt;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

/// When a timer is due, and a number that tells it from others that are due then.
type Key = (Instant, u64);

/// A runtime's timers. Clones share them.
#[derive(Clone, Default)]
pub struct Timers(Arc<Shared>);

#[derive(Default)]
struct Shared {
    waiting: Mutex<Waiting>,
    numbers: AtomicU64,
    /// Rises when the driver must wake sooner than it meant to.
    hastened: Watermark,
}

#[derive(Default)]
struct Waiting {
    wakers: BTreeMap<Key, Waker>,
    /// When the driver will next wake by itself.
    alarm: Option<Instant>,
}

/// Removes a timer whose future is dropped.
struct Armed<'a>(&'a Shared, Key);

impl Drop for Armed<'_> {
    fn drop(&mut self) {
        let _waker = lock(&self.0.waiting).wakers.remove(&self.1);
    }
}

impl Timers {
    /// Waits until `due`.
    pub async fn sleep_until(&self, due: Instant) {
        let armed = Armed(&self.0, (due, self.0.numbers.fetch_add(1, Relaxed)));
        poll_fn(|context| {
            if Instant::now() >= due {
                return Poll::Ready(());
            }
            let mut waiting = lock(&self.0.waiting);
            waiting.wakers.insert(armed.1, context.waker().clone());
            if waiting.alarm.is_none_or(|alarm| due < alarm) {
                waiting.alarm = Some(due);
                self.0.hastened.bump();
            }
            Poll::Pending
        })
        .await;
    }

    /// Waits for `future`, but not past `due`.
    pub async fn before<T>(&self, due: Instant, future: impl Future<Output = T>) -> Option<T> {
        let late = async {
            self.sleep_until(due).await;
            None
        };
        async { Some(future.await) }.or(late).await
    }

    /// Waits for `future`, but no longer than `limit`.
    pub async fn within<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        self.before(Instant::now() + limit, future).await
    }

    /// How many timers are running.
    pub fn running(&self) -> usize {
        lock(&self.0.waiting).wakers.len()
    }

    /// Wakes the timers that are due, and says how long it is until the next. A thread that has
    /// timers of its own calls this before it sleeps.
    pub fn fire(&self) -> Option<Duration> {
        let (now, mut waiting) = (Instant::now(), lock(&self.0.waiting));
        let due: Vec<_> = waiting.wakers.extract_if(..(now, u64::MAX), |_, _| true).collect();
        waiting.alarm = waiting.wakers.first_key_value().map(|(key, _)| key.0);
        let alarm = waiting.alarm;
        drop(waiting);
        due.into_iter().for_each(|(_, waker)| waker.wake());
        alarm.map(|alarm| alarm - now)
    }

    /// Wakes each timer when it is due. This never ends.
    pub(crate) async fn drive(&self) {
        loop {
            let hastened = self.0.hastened.reached(self.0.hastened.get() + 1);
            match self.fire() {
                Some(wait) => hastened.or(glommio::timer::sleep(wait)).await,
                None => hastened.await,
            }
        }
    }
}
