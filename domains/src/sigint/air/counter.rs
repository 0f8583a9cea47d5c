//! A receiver's counter of 12 MHz, as the time of day.

use crate::sigint::craft::Time;

const TICKS_PER_MS: u64 = 12_000;
/// What stands for a count in a frame that multilateration made up.
const SYNTHETIC: u64 = 0xFF00_4D4C_4154;
/// No CRC covers a count. So one that is not this near to the last must be borne out by the next.
const STEP: std::ops::RangeInclusive<Time> = -1000..=60_000;
/// A jump ahead by more than this is taken for a restart of the receiver.
const PAUSE_MAX: Time = 24 * 3_600_000;

#[derive(Default)]
pub(super) struct Counter {
    /// What makes a time of a count, and the last count. Both are in milliseconds.
    offset: Option<Time>,
    last: Time,
    doubted: Option<Time>,
}

impl Counter {
    /// The time of a frame, in a capture that begins at `start`.
    #[inline(always)]
    pub fn time(&mut self, ticks: u64, start: Option<Time>) -> Option<Time> {
        let (start, count) = (start?, (ticks / TICKS_PER_MS) as Time);
        if ticks == 0 || ticks == SYNTHETIC {
            return None;
        }
        match self.offset {
            Some(offset) if STEP.contains(&(count - self.last)) => {
                (self.last, self.doubted) = (count, None);
                Some(offset + count)
            }
            _ => Some(self.jump(count, start)),
        }
    }

    #[cold]
    fn jump(&mut self, count: Time, start: Time) -> Time {
        let Some(offset) = &mut self.offset else {
            (self.offset, self.last) = (Some(start - count), count);
            return start;
        };
        if self.doubted.replace(count).is_some_and(|before| STEP.contains(&(count - before))) {
            if !(0..PAUSE_MAX).contains(&(count - self.last)) {
                *offset += self.last - count;
            }
            (self.last, self.doubted) = (count, None);
        }
        *offset + self.last
    }
}
