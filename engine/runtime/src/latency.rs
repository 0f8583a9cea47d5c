//! How long something takes, as a high-dynamic-range histogram.

use crate::lock;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use std::sync::Mutex;
use std::time::Duration;

/// Longer times count as this: an hour.
const MICROS_MAX: u64 = 3_600_000_000;

/// Times from a microsecond to an hour, each to within 1%. It is written once for a batch or a
/// request, never for a record.
#[derive(Default)]
pub struct Latency(Mutex<Option<Histogram<u64>>>);

/// A [`Latency`] since the start, in microseconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each name says all that there is to say")]
pub struct LatencySummary {
    pub count: u64,
    pub mean_us: f64,
    pub p50_us: u64,
    pub p99_us: u64,
    pub p999_us: u64,
    pub max_us: u64,
    /// How many took no longer than each of [`LatencySummary::BOUNDS_US`].
    #[serde(skip)]
    pub buckets: [u64; 14],
}

impl LatencySummary {
    /// The upper ends of the buckets.
    pub const BOUNDS_US: [u64; 14] = [
        100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000,
        5_000_000, 30_000_000,
    ];
}

impl Latency {
    /// Notes one time.
    pub fn record(&self, time: Duration) {
        let new = || Histogram::new_with_max(MICROS_MAX, 2).expect("the bounds are sound");
        lock(&self.0).get_or_insert_with(new).saturating_record(time.as_micros() as u64);
    }

    /// What has been noted.
    pub fn summary(&self) -> LatencySummary {
        let Some(times) = lock(&self.0).clone() else { return LatencySummary::default() };
        let [p50_us, p99_us, p999_us] = [0.5, 0.99, 0.999].map(|it| times.value_at_quantile(it));
        let buckets = LatencySummary::BOUNDS_US.map(|bound| times.count_between(0, bound));
        let (count, mean_us, max_us) = (times.len(), times.mean(), times.max());
        LatencySummary { count, mean_us, p50_us, p99_us, p999_us, max_us, buckets }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_has_the_quantiles_and_buckets() {
        let latency = Latency::default();
        (1..=200).for_each(|micros| latency.record(Duration::from_micros(micros)));
        let LatencySummary { count, p50_us, p99_us, max_us, buckets, .. } = latency.summary();
        assert_eq!((count, p50_us, p99_us, max_us), (200, 100, 198, 200));
        assert_eq!(buckets[..3], [100, 200, 200]);
    }
}
