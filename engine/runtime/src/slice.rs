//! Giving an executor back in time, whatever one step of a loop costs.

use crate::yield_now;
use std::time::{Duration, Instant};

const SLICE: Duration = Duration::from_micros(500);
/// While steps are cheap, the clock is read only once for this many.
const STRIDE_MAX: u32 = 32;

/// A task's turn on its executor.
pub struct Slice {
    started: Instant,
    checked: Instant,
    stride: u32,
    until_check: u32,
}

impl Default for Slice {
    fn default() -> Self {
        let now = Instant::now();
        Self { started: now, checked: now, stride: 1, until_check: 1 }
    }
}

impl Slice {
    /// Counts a step, and says whether the turn is over.
    #[inline]
    pub fn is_spent(&mut self) -> bool {
        self.until_check -= 1;
        self.until_check == 0 && self.check()
    }

    fn check(&mut self) -> bool {
        let now = Instant::now();
        let is_cheap = now - std::mem::replace(&mut self.checked, now) < SLICE / 2;
        self.stride = if is_cheap { STRIDE_MAX.min(2 * self.stride) } else { 1 };
        self.until_check = self.stride;
        now - self.started >= SLICE
    }

    /// Lets other tasks run, and starts a new turn.
    pub async fn renew(&mut self) {
        yield_now().await;
        *self = Self::default();
    }
}
