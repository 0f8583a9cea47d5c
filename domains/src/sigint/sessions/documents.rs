//! The documents that stand for observations and sessions.

use super::{Observation, Session};
use crate::sigint::craft::{Facts, Motion, Subject};
use crate::sigint::report::{Clock, Ending, timestamp};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use starplane_codec::id;
use starplane_pipeline::workflow::{Effects, Members, Rejection};
use std::sync::Arc;

/// One of a document's `sources`.
#[derive(Serialize)]
pub struct Source<'a> {
    kind: &'static str,
    sensor: &'a str,
}

impl<'a> Source<'a> {
    pub fn of(sensor: &'a str) -> Self {
        Self { kind: "sensor", sensor }
    }
}

#[derive(Serialize)]
struct Identifier<'a> {
    scheme: &'a str,
    value: &'a str,
}

#[derive(Serialize)]
struct Reference<'a> {
    id: &'a str,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Values<'a> {
    #[serde(flatten)]
    facts: &'a Facts,
    latitude: Option<f64>,
    longitude: Option<f64>,
    position_at: Option<Timestamp>,
    #[serde(flatten)]
    motion: Motion,
}

impl<'a> Values<'a> {
    fn of(facts: &'a Facts, motion: &Motion) -> Result<Self, Rejection> {
        let [latitude, longitude] = [0, 1].map(|at| motion.position.map(|it| it.rounded()[at]));
        let position_at = motion.position.map(|it| timestamp(it.time)).transpose()?;
        let round = |value: Option<f32>| value.map(|it| (it * 100.0).round() / 100.0);
        let [speed_kt, course_deg, heading_deg] =
            [motion.speed_kt, motion.course_deg, motion.heading_deg].map(round);
        let motion = Motion { position: None, speed_kt, course_deg, heading_deg, ..*motion };
        Ok(Self { facts, latitude, longitude, position_at, motion })
    }
}

#[derive(Serialize)]
struct Observed<'a> {
    observation_type: &'a str,
    subject_id: &'a str,
    observed_at: Timestamp,
    observer_id: &'a str,
    observer_refs: Vec<Reference<'a>>,
    instrument: &'a str,
    attributes: Timed,
    value: Values<'a>,
}

#[derive(Serialize)]
struct Timed {
    clock: Clock,
}

#[derive(Serialize)]
struct Ended<'a> {
    event_kind: &'a str,
    participant_ids: [&'a str; 1],
    start_at: Timestamp,
    end_at: Timestamp,
    outcome: Ending,
    attributes: Values<'a>,
}

/// A session, as a query shows it.
pub(super) fn describe(session: &Session) -> Result<Value, Rejection> {
    Ok(json!({
        "start_at": timestamp(session.start)?, "last_reported": timestamp(session.end)?,
        "sensors": session.sensors, "tracked_by": session.open,
        "value": serde_json::to_string(&Values::of(&session.facts, &session.motion)?)?.parse::<Value>()?,
    }))
}

/// Writes the documents of one craft, each time as a new version.
pub(super) struct Press<'a, 'b> {
    pub dataset: &'a str,
    pub subject: Subject,
    pub format: &'a str,
    pub effects: &'a mut Effects<'b>,
}

impl Press<'_, '_> {
    pub fn observation(&mut self, it: &mut Observation) -> Result<(), Rejection> {
        (it.version, it.is_unwritten) = (it.version + 1, false);
        let data = Observed {
            observation_type: self.subject.kind(),
            subject_id: &self.subject.to_string(),
            observed_at: timestamp(it.time)?,
            observer_id: &it.sensors[0],
            observer_refs: it.sensors.iter().map(|id| Reference { id }).collect(),
            instrument: self.format,
            attributes: Timed { clock: it.clock },
            value: Values::of(&it.facts, &it.motion)?,
        };
        let first = format!("{}.{:08x}", it.time, it.mark);
        self.write(("observation", &first, it.version), &it.sensors, &it.motion, &data)
    }

    pub fn session(&mut self, it: &mut Session, outcome: Ending) -> Result<(), Rejection> {
        it.version += 1;
        let data = Ended {
            event_kind: "session-ended",
            participant_ids: [&self.subject.to_string()],
            start_at: timestamp(it.start)?,
            end_at: timestamp(it.end)?,
            attributes: Values::of(&it.facts, &it.motion)?,
            outcome,
        };
        self.write(("event", &it.origin.to_string(), it.version), &it.sensors, &it.motion, &data)
    }

    /// `first` stands for the first report.
    fn write(
        &mut self,
        (dtype, first, version): (&str, &str, u64),
        sensors: &[Arc<str>],
        motion: &Motion,
        data: &impl Serialize,
    ) -> Result<(), Rejection> {
        let (scheme, value) = self.subject.identifier();
        let identity = [
            ("dataset", self.dataset),
            ("first", first),
            ("scheme", scheme),
            ("sensor", &sensors[0]),
            ("value", &value),
        ];
        let members = Members {
            sources: &Vec::from_iter(sensors.iter().map(|it| Source::of(it))),
            identifiers: &[Identifier { scheme, value: &value }],
            position: motion.position.map(|it| it.rounded()),
            ..Members::default()
        };
        self.effects.emit_with(dtype, &id::of_identity(dtype, &identity), version, data, &members)
    }
}
