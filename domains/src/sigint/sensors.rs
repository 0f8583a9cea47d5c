//! The workflow `sensors`: what each sensor is, how much it hears, and whether it has fallen silent.

use super::craft::Time;
use super::report::{Health, Pulse, timestamp};
use super::sessions::Source;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use starplane_codec::id;
use starplane_pipeline::workflow::{Body, Effects, Event, Members, Rejection, Workflow};
use std::collections::BTreeMap;

pub(super) struct Sensors;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Sensor {
    dataset: String,
    format: String,
    position: Option<[f64; 2]>,
    /// That of its `source` document.
    version: u64,
    health: Health,
    last_heard: Option<Time>,
    frames_per_second: f64,
    tracks: usize,
    frames: u64,
    not_decoded: BTreeMap<String, u64>,
    noise: BTreeMap<String, u64>,
}

impl Workflow for Sensors {
    type State = Sensor;

    const VERSION: u32 = 1;
    const EMITS: &[&str] = &["source", "event"];

    fn handle(
        &self,
        sensor: &mut Sensor,
        event: &Event,
        effects: &mut Effects,
    ) -> Result<(), Rejection> {
        let Body::Message(message) = event.body else { return Ok(()) };
        let (pulse, dataset): (Pulse, _) = (message.read()?, event.dataset());
        let (name, format) = (&*pulse.watch.sensor, &*pulse.watch.format);
        let (sources, position) = (&[Source::of(name)], pulse.position.or(sensor.position));
        let members = Members::<_, ()> { sources, position, ..Members::default() };
        let mut introduce = |name: &str, version, position| {
            let id = id::of_identity("source", &[("dataset", &dataset), ("sensor", name)]);
            let data = json!({ "kind": "sensor", "name": name, "sensor": name, "medium": format });
            let members =
                Members::<_, ()> { sources: &[Source::of(name)], position, ..Members::default() };
            effects.emit_with("source", &id, version, &data, &members)
        };
        if (&*sensor.dataset, &*sensor.format, sensor.position) != (&dataset, format, position) {
            (sensor.dataset, sensor.format) = (dataset.to_string(), format.into());
            (sensor.position, sensor.version) = (position, sensor.version + 1);
            introduce(name, sensor.version, position)?;
        }
        pulse
            .stations
            .iter()
            .filter(|it| ***it != *name)
            .try_for_each(|it| introduce(it, 1, None))?;
        if pulse.health == Health::Silent && sensor.health != Health::Silent {
            let since = timestamp(pulse.last_heard.unwrap_or(pulse.since))?.to_string();
            let id = id::of_identity(
                "event",
                &[("dataset", &dataset), ("sensor", name), ("silent", &since)],
            );
            let data = json!({ "event_kind": "sensor-silent", "participant_ids": [name], "start_at": since });
            effects.emit_with("event", &id, 1, &data, &members)?;
        }
        sensor.count(pulse);
        Ok(())
    }

    fn weight(sensor: &Sensor) -> usize {
        sensor.dataset.len() + 100 * (sensor.not_decoded.len() + sensor.noise.len())
    }

    fn describe(sensor: &Sensor) -> Value {
        let Sensor {
            format,
            position,
            health,
            frames_per_second,
            tracks,
            frames,
            not_decoded,
            noise,
            ..
        } = sensor;
        json!({
            "format": format, "position": position, "health": health,
            "last_heard": sensor.last_heard.and_then(|it| timestamp(it).ok()),
            "frames_per_second": frames_per_second, "tracks": tracks,
            "frames": frames, "not_decoded": not_decoded, "noise": noise,
        })
    }
}

impl Sensor {
    fn count(&mut self, pulse: Pulse) {
        let rate = pulse.frames as f64 * 1000.0 / (pulse.time - pulse.since).max(1000) as f64;
        self.frames_per_second = match pulse.health {
            Health::Silent => 0.0,
            _ => (rate * 10.0).round() / 10.0,
        };
        (self.health, self.tracks) = (pulse.health, pulse.tracks);
        (self.last_heard, self.frames) =
            (self.last_heard.max(pulse.last_heard), self.frames + pulse.frames);
        for (all, more) in
            [(&mut self.not_decoded, pulse.not_decoded), (&mut self.noise, pulse.noise)]
        {
            more.into_iter().for_each(|(reason, count)| *all.entry(reason).or_default() += count);
        }
    }
}
