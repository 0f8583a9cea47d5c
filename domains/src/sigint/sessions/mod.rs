//! The workflow `sessions`: joins all sensors' reports on one craft into its observations, and says
//! when a session with it ends.
//!
//! An ID is made of the first report, and so never takes the place of something that has been
//! forgotten. A report that comes too late to be joined makes a document of its own.

mod documents;

pub(super) use documents::Source;

use super::craft::{Facts, Motion, Time};
use super::report::{Clock, Ending, Report, Sighting, Watch};
use documents::Press;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use starplane_pipeline::workflow::{Body, Effects, Event, Rejection, Workflow};
use std::sync::Arc;

/// How many observations are remembered, so that other sensors can join them. Live sensors are at
/// most seconds apart, and captures are read one after another.
const LIVE_OBSERVATIONS: usize = 8;
const CAPTURE_OBSERVATIONS: usize = 256;
const SESSIONS_MAX: usize = 8;
const SENSORS_MAX: usize = 256;
/// How far two sensors' times of one transmission may differ.
const SKEW: Time = 2000;

pub(super) struct Sessions;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct History {
    /// Both are in order of time.
    observations: Vec<Observation>,
    sessions: Vec<Session>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Observation {
    time: Time,
    clock: Clock,
    mark: u32,
    sensors: Vec<Arc<str>>,
    facts: Arc<Facts>,
    motion: Motion,
    version: u64,
    /// Whether it names sensors that its document does not yet.
    is_unwritten: bool,
}

#[derive(Clone, Serialize, Deserialize)]
struct Session {
    /// The time of its first report.
    origin: Time,
    start: Time,
    end: Time,
    sensors: Vec<Arc<str>>,
    /// Those that still track it.
    open: Vec<Arc<str>>,
    facts: Facts,
    motion: Motion,
    version: u64,
}

/// Adds a name, and says whether it is new.
fn enlist(sensors: &mut Vec<Arc<str>>, name: &Arc<str>) -> bool {
    let is_new = sensors.len() < SENSORS_MAX && !sensors.contains(name);
    sensors.extend(is_new.then(|| name.clone()));
    is_new
}

impl Workflow for Sessions {
    type State = History;

    const VERSION: u32 = 1;
    const EMITS: &[&str] = &["observation", "event"];

    fn handle(
        &self,
        history: &mut History,
        event: &Event,
        effects: &mut Effects,
    ) -> Result<(), Rejection> {
        let Body::Message(message) = event.body else { return Ok(()) };
        let Sighting { watch, report } = message.read()?;
        let mut press = Press {
            dataset: &event.dataset(),
            subject: report.subject,
            format: &watch.format,
            effects,
        };
        let Some(at) = history.session_of(&watch, &report, &mut press)? else { return Ok(()) };
        let session = &mut history.sessions[at];
        let sensor = session.join(&watch, &report);
        match report.ending {
            None => history.observe(at, &watch, &report, sensor, &mut press),
            Some(ending) => {
                session.open.retain(|it| *it != sensor);
                if session.open.is_empty() {
                    press.session(session, ending)?;
                }
                history.write_rest(&mut press)
            }
        }
    }

    fn weight(History { observations, sessions }: &History) -> usize {
        let own = |it: &Observation| size_of::<Observation>() + 32 + size_of_val(&it.sensors[..]);
        let session = |it: &Session| size_of::<(Session, Facts)>() + 80 * it.sensors.len();
        observations.iter().map(own).chain(sessions.iter().map(session)).sum()
    }

    fn describe(history: &History) -> Value {
        history.sessions.last().and_then(|it| documents::describe(it).ok()).unwrap_or(json!({}))
    }
}

impl Session {
    /// Returns the name of the report's sensor.
    fn join(&mut self, watch: &Watch, report: &Report) -> Arc<str> {
        let name = report.station.as_ref().unwrap_or(&watch.sensor);
        let name = self.sensors.iter().find(|it| *it == name).unwrap_or(name).clone();
        enlist(&mut self.sensors, &name);
        enlist(&mut self.open, &name);
        if report.time >= self.end {
            self.facts = report.news.as_deref().map_or(self.facts, |news| news.or(&self.facts));
            self.motion = report.motion.or(&self.motion);
        }
        (self.facts, self.motion) = (self.facts.or(&report.facts), self.motion.or(&report.motion));
        (self.start, self.end) = (self.start.min(report.since), self.end.max(report.time));
        name
    }
}

impl History {
    /// The position of a report's session, which this may begin.
    fn session_of(
        &mut self,
        watch: &Watch,
        report: &Report,
        press: &mut Press,
    ) -> Result<Option<usize>, Rejection> {
        let gap = watch.session_gap;
        let is_near = |it: &Session| report.since <= it.end + gap && it.start - gap <= report.time;
        let found = self.sessions.iter().rposition(is_near);
        if found.is_some() || report.ending.is_some() {
            return Ok(found);
        }
        // Their sensors may never say so.
        for earlier in
            self.sessions.iter_mut().filter(|it| it.end < report.since && !it.open.is_empty())
        {
            earlier.open.clear();
            press.session(earlier, Ending::Silence)?;
        }
        if self.sessions.len() == SESSIONS_MAX {
            self.sessions.remove(0);
        }
        let at = self.sessions.partition_point(|it| it.start <= report.since);
        let (sensors, open, facts, motion, version) = Default::default();
        let (origin, start, end) = (report.time, report.since, report.time);
        self.sessions
            .insert(at, Session { origin, start, end, sensors, open, facts, motion, version });
        Ok(Some(at))
    }

    /// The observation that another sensor made of the same transmission, or else the one of the
    /// report's interval.
    fn match_of(&self, interval: Time, report: &Report, sensor: &Arc<str>) -> Option<usize> {
        let (all, start) = (&self.observations, report.time - report.time % interval);
        let until = |time: Time| all.partition_point(|it| it.time < time);
        let is_twin =
            |&at: &usize| all[at].mark == report.mark && !all[at].sensors.contains(sensor);
        let twin = (until(report.time - SKEW)..until(report.time + SKEW)).find(is_twin);
        let peers = until(start)..until(start + interval);
        let peer = peers.clone().rfind(|&at| all[at].time <= report.time + SKEW).or(peers.min());
        let agrees =
            |&at: &usize| report.news.as_ref().is_none_or(|it| !it.contradicts(&all[at].facts));
        twin.or(peer).filter(agrees)
    }

    fn observe(
        &mut self,
        session: usize,
        watch: &Watch,
        report: &Report,
        sensor: Arc<str>,
        press: &mut Press,
    ) -> Result<(), Rejection> {
        let Some(at) = self.match_of(watch.interval, report, &sensor) else {
            return self.begin_observation(session, report, sensor, press);
        };
        let it = &mut self.observations[at];
        let (facts, motion) = (it.facts.or(&report.facts), it.motion.or(&report.motion));
        let has_grown = (&facts, &motion) != (&*it.facts, &it.motion);
        it.is_unwritten |= enlist(&mut it.sensors, &sensor);
        if has_grown {
            (it.facts, it.motion) = (facts.into(), motion);
        }
        // Forty sensors would otherwise make forty versions.
        let is_complete =
            || self.sessions[session].open.iter().all(|open| it.sensors.contains(open));
        if has_grown || it.is_unwritten && is_complete() { press.observation(it) } else { Ok(()) }
    }

    fn begin_observation(
        &mut self,
        session: usize,
        report: &Report,
        sensor: Arc<str>,
        press: &mut Press,
    ) -> Result<(), Rejection> {
        self.write_rest(press)?;
        let Report { time, clock, mark, motion, .. } = *report;
        let at = self.observations.partition_point(|it| it.time <= time);
        let before =
            self.observations[..at].last().filter(|it| it.time >= self.sessions[session].start);
        // A sensor that missed a change still has the old fact, so only its news counts for more.
        let known = before.map_or(report.facts, |it| it.facts.or(&report.facts));
        let facts = report.news.as_ref().map_or(known, |news| news.or(&known));
        let facts = before
            .filter(|it| *it.facts == facts)
            .map_or_else(|| facts.into(), |it| it.facts.clone());
        let mut observation = Observation {
            time,
            clock,
            mark,
            sensors: vec![sensor],
            facts,
            motion,
            version: 0,
            is_unwritten: true,
        };
        press.observation(&mut observation)?;
        self.observations.insert(at, observation);
        let kept = if clock == Clock::Arrival { LIVE_OBSERVATIONS } else { CAPTURE_OBSERVATIONS };
        self.observations.drain(..self.observations.len().saturating_sub(kept));
        Ok(())
    }

    fn write_rest(&mut self, press: &mut Press) -> Result<(), Rejection> {
        self.observations
            .iter_mut()
            .filter(|it| it.is_unwritten)
            .try_for_each(|it| press.observation(it))
    }
}
