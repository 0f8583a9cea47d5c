//! The craft that one stream hears, by event time.
//!
//! A track is due when it is first heard in an interval, and when it learns something. Those that are
//! due are reported together as the second ends. Nothing here depends on how the stream was cut.

use super::craft::{Facts, Motion, Subject, Time};
use super::report::{Clock, Ending, Report, Sweep, Watch};
use hashbrown::HashMap;
use std::sync::Arc;

/// With this many tracks, the half that were heard longest ago are given up.
const TRACKS_MAX: usize = 1 << 17;
/// Any more stations pass for the stream's own sensor.
const STATIONS_MAX: usize = 4000;
const SWEEP_REPORTS_MAX: usize = 256;
const SECOND: Time = 1000;

/// When a frame was heard, and by what.
#[derive(Clone, Copy)]
pub struct Stamp {
    pub time: Time,
    pub clock: Clock,
    /// From [`Tracker::station`], or zero for the stream's own sensor.
    pub station: u32,
}

/// The fields that every frame touches come first.
#[repr(C)]
pub struct Track<M> {
    time: Time,
    /// The start of the interval that it was last heard in.
    interval_start: Time,
    mark: u32,
    clock: Clock,
    is_due: bool,
    /// Whether its next report is its interval's first.
    opens_interval: bool,
    pub motion: Motion,
    /// What its protocol remembers.
    pub memory: M,
    facts: Facts,
    news: Option<Box<Facts>>,
    since: Time,
    /// The last time that it sent something that comes at a known pace.
    paced: Time,
    subject: Subject,
    station: u32,
}

/// A track, as it is being updated with one frame.
pub struct Heard<'a, M> {
    pub stamp: Stamp,
    tracker: &'a mut Tracker<M>,
    at: usize,
    /// The time, mark and clock of the frame before.
    before: (Time, u32, Clock),
}

pub struct Tracker<M> {
    pub watch: Watch,
    /// The latest time, unless the stream has jumped back by more than a session's gap.
    pub now: Time,
    pub live_since: Option<Time>,
    /// How many frames have been decoded, and how many of those are in a sweep.
    pub decoded: u64,
    swept: u64,
    /// Those that are complete, each with how many frames it answers for.
    pub sweeps: Vec<(Sweep, u64)>,
    reports: Vec<Report>,
    tracks: Vec<Track<M>>,
    places: HashMap<u64, u32>,
    due: Vec<u32>,
    pub stations: Vec<Arc<str>>,
    station_numbers: HashMap<Box<[u8]>, u32>,
    /// When the sweep in the making ends, and when tracks are next looked over for silence.
    sweep_end: Time,
    review: Time,
}

#[inline]
fn key(subject: Subject, station: u32) -> u64 {
    u64::from(station) << 32 | u64::from(subject.number())
}

impl<M: Default> Tracker<M> {
    pub fn new(watch: Watch) -> Self {
        let (sweeps, reports, tracks, places, due, stations, station_numbers) = Default::default();
        let (now, live_since, decoded, swept, sweep_end, review) = Default::default();
        Self {
            watch,
            now,
            live_since,
            decoded,
            swept,
            sweeps,
            reports,
            tracks,
            places,
            due,
            stations,
            station_numbers,
            sweep_end,
            review,
        }
    }

    pub fn count(&self) -> usize {
        self.tracks.len()
    }

    /// The number of a station, for a [`Stamp`].
    pub fn station(&mut self, name: &[u8]) -> u32 {
        if let Some(&number) = self.station_numbers.get(name) {
            return number;
        } else if self.stations.len() == STATIONS_MAX {
            return 0;
        }
        self.stations.push(String::from_utf8_lossy(name).into());
        *self.station_numbers.entry(name.into()).or_insert(self.stations.len() as u32)
    }

    /// Moves an estimated time on, for a frame that a craft sends at most once in `pace`.
    #[inline]
    pub fn pace(&mut self, subject: Subject, stamp: &mut Stamp, pace: Time) {
        if stamp.clock == Clock::Estimated
            && let Some(&at) = self.places.get(&key(subject, stamp.station))
        {
            let track = &mut self.tracks[at as usize];
            stamp.time = stamp.time.max(track.paced + pace);
            track.paced = stamp.time;
        }
    }

    /// Notes a transmission, for which `mark` stands.
    #[inline(always)]
    pub fn hear(&mut self, subject: Subject, stamp: Stamp, mark: u32) -> Heard<'_, M> {
        let at = self.find(subject, stamp).unwrap_or_else(|| self.begin(subject, stamp));
        self.touch(at, stamp, mark)
    }

    /// Like [`Tracker::hear`], for one that counts only if its craft is being tracked.
    #[inline(always)]
    pub fn hear_again(
        &mut self,
        subject: Subject,
        stamp: Stamp,
        mark: u32,
    ) -> Option<Heard<'_, M>> {
        let at = self.find(subject, stamp)?;
        Some(self.touch(at, stamp, mark))
    }

    #[inline(always)]
    fn find(&mut self, subject: Subject, stamp: Stamp) -> Option<usize> {
        self.advance(stamp.time);
        let at = *self.places.get(&key(subject, stamp.station))? as usize;
        if (stamp.time - self.tracks[at].time).abs() <= self.watch.session_gap {
            return Some(at);
        }
        self.report_due();
        self.give_up(at, Ending::Silence);
        None
    }

    #[inline(always)]
    fn touch(&mut self, at: usize, stamp: Stamp, mark: u32) -> Heard<'_, M> {
        if !(0..self.watch.interval).contains(&(stamp.time - self.tracks[at].interval_start)) {
            self.enter_interval(at, stamp.time);
        }
        let track = &mut self.tracks[at];
        let before = (track.time, track.mark, track.clock);
        (track.time, track.mark, track.clock) = (stamp.time, mark, stamp.clock);
        Heard { stamp, tracker: self, at, before }
    }

    fn enter_interval(&mut self, at: usize, time: Time) {
        if self.tracks[at].is_due {
            self.report(at, None);
        }
        let (track, interval) = (&mut self.tracks[at], self.watch.interval);
        if !(0..=interval).contains(&(time - track.time)) {
            track.motion = Motion::default();
        }
        (track.interval_start, track.opens_interval) = (time - time % interval, true);
        track.since = track.since.min(time);
        self.make_due(at);
    }

    #[inline]
    fn make_due(&mut self, at: usize) {
        if !std::mem::replace(&mut self.tracks[at].is_due, true) {
            self.due.push(at as u32);
        }
    }

    #[cold]
    fn begin(&mut self, subject: Subject, Stamp { time, clock, station }: Stamp) -> usize {
        if self.tracks.len() == TRACKS_MAX {
            self.report_due();
            let mut ages: Vec<_> = (0..).zip(&self.tracks).map(|(at, it)| (it.time, at)).collect();
            let older = ages.select_nth_unstable(TRACKS_MAX / 2).0;
            older.sort_unstable_by_key(|it| std::cmp::Reverse(it.1));
            older.iter().for_each(|&(_, at)| self.give_up(at, Ending::Displaced));
        }
        let (motion, memory, facts, news, mark, is_due, opens_interval) = Default::default();
        let (interval_start, since, paced) = (time + 1, time, time);
        self.places.insert(key(subject, station), self.tracks.len() as u32);
        self.tracks.push(Track {
            time,
            interval_start,
            mark,
            clock,
            is_due,
            opens_interval,
            motion,
            memory,
            facts,
            news,
            since,
            paced,
            subject,
            station,
        });
        self.tracks.len() - 1
    }

    /// Notes the time.
    #[inline(always)]
    pub fn advance(&mut self, time: Time) {
        if time >= self.sweep_end || time < self.now - self.watch.session_gap {
            self.next_sweep(time);
        }
        self.now = self.now.max(time);
    }

    #[cold]
    fn next_sweep(&mut self, time: Time) {
        self.report_due();
        let (period, gap) = (self.watch.interval.min(SECOND), self.watch.session_gap);
        if time >= self.review || time < self.now {
            self.review = time + gap / 16;
            for at in (0..self.tracks.len()).rev() {
                if (time - self.tracks[at].time).abs() > gap {
                    self.give_up(at, Ending::Silence);
                }
            }
        }
        if !self.reports.is_empty() {
            self.seal();
        }
        (self.now, self.sweep_end) = (time, time - time % period + period);
    }

    /// Completes a sweep now, if it has any frame to answer for.
    pub fn flush(&mut self) {
        self.report_due();
        if !self.reports.is_empty() || self.decoded > self.swept {
            self.seal();
        }
    }

    /// Gives up every track.
    pub fn end(&mut self) {
        self.report_due();
        (0..self.tracks.len()).rev().for_each(|at| self.give_up(at, Ending::InputEnded));
        self.flush();
    }

    fn report_due(&mut self) {
        let mut due = std::mem::take(&mut self.due);
        for at in due.drain(..) {
            if self.tracks[at as usize].is_due {
                self.report(at as usize, None);
            }
        }
        self.due = due;
    }

    /// No track may be due, since this moves one.
    fn give_up(&mut self, at: usize, ending: Ending) {
        self.report(at, Some(ending));
        let gone = self.tracks.swap_remove(at);
        self.places.remove(&key(gone.subject, gone.station));
        if let Some(moved) = self.tracks.get(at) {
            self.places.insert(key(moved.subject, moved.station), at as u32);
        }
    }

    fn report(&mut self, at: usize, ending: Option<Ending>) {
        let track = &mut self.tracks[at];
        let Track { subject, since, time, clock, mark, facts, motion, .. } = *track;
        let station = (track.station.checked_sub(1)).map(|it| self.stations[it as usize].clone());
        let news = track.news.take();
        self.reports.push(Report {
            subject,
            station,
            since,
            time,
            clock,
            mark,
            facts,
            news,
            motion: motion.settled(),
            ending,
        });
        track.is_due = false;
        if std::mem::take(&mut track.opens_interval) {
            track.motion = Motion::default();
        }
        if self.reports.len() == SWEEP_REPORTS_MAX {
            self.seal();
        }
    }

    /// Completes a sweep, even an empty one.
    pub fn seal(&mut self) {
        let Self { now: time, live_since, decoded, .. } = *self;
        let next = Vec::with_capacity(SWEEP_REPORTS_MAX.min(2 * self.reports.len()));
        let (watch, reports) = (self.watch.clone(), std::mem::replace(&mut self.reports, next));
        let frames = decoded - std::mem::replace(&mut self.swept, decoded);
        self.sweeps.push((Sweep { watch, time, live_since, decoded, reports }, frames));
    }
}

impl<M: Default> Heard<'_, M> {
    #[inline(always)]
    pub fn track(&mut self) -> &mut Track<M> {
        &mut self.tracker.tracks[self.at]
    }

    /// Has the track reported as this second ends.
    pub fn hurry(&mut self) {
        self.tracker.make_due(self.at);
    }

    /// Notes one fact, if the frame has it. Call this before any motion is set.
    #[inline(always)]
    pub fn learn<T: Copy + PartialEq>(
        &mut self,
        field: impl Fn(&mut Facts) -> &mut Option<T>,
        value: Option<T>,
    ) {
        let known = *field(&mut self.track().facts);
        if value.is_some() && known != value {
            if known.is_some() {
                self.report_before();
            }
            *field(&mut self.track().facts) = value;
            *field(self.track().news.get_or_insert_default()) = value;
            self.hurry();
        }
    }

    /// What is due from earlier frames must be reported as it was, before this one changes it.
    #[cold]
    fn report_before(&mut self) {
        let (before, track) = (self.before, &mut self.tracker.tracks[self.at]);
        let own = (track.time, track.mark, track.clock);
        if track.is_due && before != own && before.0 >= track.interval_start {
            (track.time, track.mark, track.clock) = before;
            self.tracker.report(self.at, None);
            let track = self.track();
            (track.time, track.mark, track.clock) = own;
        }
        self.before = own;
    }
}
