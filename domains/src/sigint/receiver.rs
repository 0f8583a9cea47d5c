//! One stream of radio frames: its clock, its counts and its health. There is no I/O here.

use super::craft::Time;
use super::report::{Clock, Health, Pulse, Sweep, VERSION, Watch};
use super::tracker::{Stamp, Tracker};
use starplane_pipeline::{Framing, Readout, Timing, Tuning};
use std::collections::BTreeMap;

const UNNAMED: &str = "unnamed";
const SILENCE: Time = 60_000;
/// How often a sensor's counts are logged.
const LIVE_PULSE: Time = 10_000;
const CAPTURE_PULSE: Time = 600_000;
/// Of each reason's noise, this many are kept in each hour, and this much of each.
const SAMPLES_MAX: u64 = 8;
const SAMPLE_PERIOD: Time = 3_600_000;
const SAMPLE_BYTES_MAX: usize = 256;
/// A frame that claims to be from after the year 2200 has no time.
const TIME_MAX: Time = 7_258_118_400_000;

/// Why a frame was not decoded.
#[derive(Clone, Copy)]
pub enum Miss {
    /// It may well be sound, and says nothing that is tracked.
    Other(&'static str),
    Noise(&'static str),
}

pub const JUNK: Miss = Miss::Noise("junk");

/// How many frames were decoded, or why this one was not.
pub type Verdict = Result<u64, Miss>;

/// One way to send frames.
pub trait Protocol: Default + Send + 'static {
    /// What it remembers of each craft.
    type Memory: Default + Send;

    /// The name of its format.
    const FORMAT: &'static str;
    /// The dataset that it fills by default.
    const DATASET: &'static str;
    /// How its frames lie in a stream.
    const FRAMING: Framing = Framing::Lines;
    /// The default interval between observations.
    const INTERVAL: Time;
    /// The default silence that ends a session.
    const SESSION_GAP: Time;
    /// Whether its frames never have the time of day.
    const NEEDS_START: bool = false;

    /// Whether a file that starts so is surely of it.
    fn recognizes(start: &[u8]) -> bool;

    /// Hears the next piece of a stream.
    fn hear(&mut self, bytes: &[u8], site: &mut Site<Self::Memory>);

    /// Counts whatever is left incomplete.
    fn end(&mut self, _site: &mut Site<Self::Memory>) {}
}

/// A frame that is to go to quarantine.
pub struct Sample {
    pub line: u64,
    pub reason: &'static str,
    pub bytes: Vec<u8>,
}

/// Counts by reason. There are few reasons, and each is one constant.
#[derive(Default)]
struct Reasons(Vec<(&'static str, u64)>);

impl Reasons {
    #[inline]
    fn count(&mut self, reason: &'static str) -> u64 {
        let found = self.0.iter().position(|it| std::ptr::eq(it.0, reason));
        let at = found.unwrap_or_else(|| {
            self.0.push((reason, 0));
            self.0.len() - 1
        });
        self.0[at].1 += 1;
        self.0[at].1
    }

    fn take(&mut self) -> BTreeMap<String, u64> {
        let mut all = BTreeMap::new();
        self.0
            .drain(..)
            .for_each(|(reason, count)| *all.entry(reason.into()).or_default() += count);
        all
    }
}

/// All that a protocol works with.
pub struct Site<M> {
    pub tracker: Tracker<M>,
    pub tuning: Tuning,
    /// The line that is being read or, in a binary stream, the frame.
    pub line: u64,
    arrival: Time,
    /// That of the last frame.
    clock: Option<Clock>,
    frames: u64,
    other: Reasons,
    noise: Reasons,
    sampled: (Time, Reasons),
    samples: Vec<Sample>,
    /// What its sender has yet to be told, and what its sensor has.
    unanswered: Readout,
    unpulsed: Readout,
    pulses: Vec<Pulse>,
    /// The time of the last pulse, and what that said.
    pulsed: Option<(Time, Health)>,
    last_heard: Option<Time>,
    /// How many of the tracker's stations have been in a pulse.
    stations_told: usize,
}

impl<M: Default> Site<M> {
    /// Calls `each` on every line that is not blank.
    #[inline(always)]
    pub fn each_line(&mut self, bytes: &[u8], mut each: impl FnMut(&[u8], &mut Self)) {
        let mut start = 0;
        let last = (bytes.last() != Some(&b'\n')).then_some(bytes.len());
        for end in memchr::memchr_iter(b'\n', bytes).chain(last) {
            let line = bytes[std::mem::replace(&mut start, end + 1)..end].trim_ascii();
            if !line.is_empty() {
                each(line, self);
            }
            self.line += 1;
        }
    }

    /// The stamp of a frame whose receiver gave it the time `own`, or none.
    #[inline(always)]
    pub fn stamp(&mut self, own: Option<Time>) -> Result<Stamp, Miss> {
        let (time, clock) = match (self.tuning.timing, own.filter(|it| (0..TIME_MAX).contains(it)))
        {
            (Timing::Live, _) | (Timing::Relayed, None) => (self.arrival, Clock::Arrival),
            (_, Some(time)) => (time, Clock::Receiver),
            (_, None) if self.clock.is_some() => (self.tracker.now, Clock::Estimated),
            (_, None) => {
                (self.tuning.start.ok_or(Miss::Noise("no time: give --start"))?, Clock::Estimated)
            }
        };
        if self.clock != Some(clock) {
            self.change_clock(time, clock);
        }
        Ok(Stamp { time, clock, station: 0 })
    }

    #[cold]
    fn change_clock(&mut self, time: Time, clock: Clock) {
        if self.clock.replace(clock).is_none() {
            self.tracker.advance(time);
        }
        if clock == Clock::Arrival {
            self.tracker.live_since.get_or_insert(time);
        } else if self.last_heard.is_none() {
            self.pulsed = Some((time, Health::Receiving));
        }
    }

    /// Counts one frame.
    #[inline(always)]
    pub fn note(&mut self, verdict: Verdict, frame: &[u8]) {
        self.frames += 1;
        match verdict {
            Ok(frames) => {
                self.tracker.decoded += frames;
                self.last_heard = Some(self.tracker.now);
            }
            Err(Miss::Other(reason)) => {
                self.other.count(reason);
                self.last_heard = Some(self.tracker.now.max(self.arrival));
            }
            Err(Miss::Noise(reason)) => self.note_noise(reason, frame),
        }
        if self.clock != Some(Clock::Arrival)
            && self.pulsed.is_some_and(|it| self.tracker.now - it.0 >= CAPTURE_PULSE)
        {
            self.pulse(Health::Receiving);
        }
    }

    /// Says what became of the earlier `parts` of a message, which were noted as nothing decoded.
    pub fn note_earlier(&mut self, miss: Miss, parts: u8, message: &[u8]) {
        (0..parts).for_each(|_| match miss {
            Miss::Other(reason) => _ = self.other.count(reason),
            Miss::Noise(reason) => self.note_noise(reason, message),
        });
    }

    #[cold]
    fn note_noise(&mut self, reason: &'static str, frame: &[u8]) {
        self.noise.count(reason);
        if self.tracker.now - self.sampled.0 >= SAMPLE_PERIOD {
            self.sampled = (self.tracker.now, Reasons::default());
        }
        if self.sampled.1.count(reason) <= SAMPLES_MAX || self.tuning.lists_all {
            let bytes = frame[..frame.len().min(SAMPLE_BYTES_MAX)].into();
            self.samples.push(Sample { line: self.line, reason, bytes });
        } else {
            self.unanswered.unsampled += 1;
        }
    }

    fn collect(&mut self) {
        let (records, passed_over, noise) =
            (std::mem::take(&mut self.frames), self.other.take(), self.noise.take());
        let readout = Readout { records, passed_over, noise, unsampled: 0 };
        self.unpulsed += readout.clone();
        self.unanswered += readout;
    }

    fn pulse(&mut self, health: Health) {
        self.collect();
        let (time, counts) = (self.tracker.now, std::mem::take(&mut self.unpulsed));
        let since = self.pulsed.replace((time, health)).map(|it| it.0);
        let told = std::mem::replace(&mut self.stations_told, self.tracker.stations.len());
        self.pulses.push(Pulse {
            stations: self.tracker.stations[told..].into(),
            watch: self.tracker.watch.clone(),
            position: self.tuning.position,
            since: since.or(self.tracker.live_since).unwrap_or(time),
            last_heard: self.last_heard,
            tracks: self.tracker.count(),
            frames: counts.records,
            not_decoded: counts.passed_over,
            noise: counts.noise,
            time,
            health,
        });
    }
}

/// What a [`Receiver`] has made.
pub struct Yield {
    /// Each with how many frames it answers for.
    pub sweeps: Vec<(Sweep, u64)>,
    pub pulses: Vec<Pulse>,
    pub samples: Vec<Sample>,
    pub readout: Readout,
}

/// Decodes one stream, and tracks the craft in it.
pub struct Receiver<P: Protocol> {
    protocol: P,
    pub(super) site: Site<P::Memory>,
    /// Whether anything has come since the last tick.
    is_busy: bool,
}

impl<P: Protocol> Receiver<P> {
    /// One that has heard nothing.
    pub fn new(tuning: &Tuning) -> Self {
        let watch = Watch {
            version: VERSION,
            sensor: tuning.sensor.as_deref().unwrap_or(UNNAMED).into(),
            format: P::FORMAT.into(),
            interval: tuning.interval.unwrap_or(P::INTERVAL),
            session_gap: tuning.session_gap.unwrap_or(P::SESSION_GAP),
        };
        let (arrival, clock, frames, other, noise, sampled, samples) = Default::default();
        let (unanswered, unpulsed, pulses, pulsed, last_heard) = Default::default();
        let (tracker, tuning, line) = (Tracker::new(watch), tuning.clone(), 1);
        let site = Site {
            tracker,
            tuning,
            line,
            arrival,
            clock,
            frames,
            other,
            noise,
            sampled,
            samples,
            unanswered,
            unpulsed,
            pulses,
            pulsed,
            last_heard,
            stations_told: 0,
        };
        Self { protocol: P::default(), site, is_busy: false }
    }

    /// Hears the next piece of its stream, which came at `arrival`.
    pub fn hear(&mut self, bytes: &[u8], arrival: Time) {
        if self.site.tuning.timing != Timing::Capture {
            (self.site.arrival, self.is_busy) = (arrival, true);
        }
        self.protocol.hear(bytes, &mut self.site);
    }

    pub(super) fn tick(&mut self, now: Time) {
        let (site, was_busy) = (&mut self.site, std::mem::take(&mut self.is_busy));
        match (site.tuning.timing, site.clock) {
            // A sensor's roster learns from this that its last stream is over.
            (Timing::Live, None) => {
                site.change_clock(now, Clock::Arrival);
                site.tracker.seal();
            }
            (_, Some(Clock::Arrival)) => site.tracker.advance(now),
            (_, Some(_)) if !was_busy => return site.tracker.flush(),
            _ => return,
        }
        let heard = site.last_heard.or(site.tracker.live_since).unwrap_or(now);
        let is_silent = now - heard >= site.tuning.silence.unwrap_or(SILENCE);
        let health = if is_silent { Health::Silent } else { Health::Receiving };
        let is_due = |(time, said)| said != health || !is_silent && now - time >= LIVE_PULSE;
        if site.pulsed.map_or(is_silent || site.last_heard.is_some(), is_due) {
            site.pulse(health);
        }
    }

    /// Hears that its stream is over.
    pub fn end(&mut self) {
        self.protocol.end(&mut self.site);
        self.site.tracker.end();
        if self.site.clock.is_some() {
            self.site.pulse(Health::Ended);
        }
    }

    /// What it has made since the last call.
    pub fn take(&mut self) -> Yield {
        let site = &mut self.site;
        site.collect();
        Yield {
            sweeps: std::mem::take(&mut site.tracker.sweeps),
            pulses: std::mem::take(&mut site.pulses),
            samples: std::mem::take(&mut site.samples),
            readout: std::mem::take(&mut site.unanswered),
        }
    }
}
