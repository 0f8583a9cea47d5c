//! How much an indicator is to be believed today.

use super::indicator::Kind;

/// That of a source which does not say.
pub(super) const USUAL_CONFIDENCE: f64 = 0.7;
/// Having seen it counts as one more source, with this confidence.
pub(super) const SIGHTING_CONFIDENCE: f64 = 0.5;

impl Kind {
    /// Addresses change hands quickly, and a file's hash never does.
    pub fn half_life_days(self) -> i64 {
        match self {
            Self::Address | Self::Range => 30,
            Self::Url => 60,
            Self::Domain | Self::Email => 90,
            Self::Hash | Self::Keyword => 730,
        }
    }

    /// What is left at `now` of a confidence that was given at `time`.
    pub fn decayed(self, confidence: f64, time: i64, now: i64) -> f64 {
        confidence
            * 0.5_f64.powf((now - time).max(0) as f64 / (86_400 * self.half_life_days()) as f64)
    }
}

/// The chance that any of some sources is right, to three places. Each counts once, at its highest.
pub(super) fn combined<'a>(sources: impl Iterator<Item = (&'a str, f64)>) -> f64 {
    let mut sources: Vec<_> = sources.collect();
    sources.sort_unstable_by(|a, b| a.0.cmp(b.0).then(b.1.total_cmp(&a.1)));
    sources.dedup_by_key(|it| it.0);
    (1000.0 * (1.0 - sources.iter().map(|it| 1.0 - it.1).product::<f64>())).round() / 1000.0
}
