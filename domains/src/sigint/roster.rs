//! The workflow `roster`: passes each of a sensor's reports to its craft's shard.
//!
//! A receiver's tracks die with its process. So this remembers which a live one has open, and closes
//! them when that sensor's next stream begins.

use super::CORRELATION;
use super::craft::{Subject, Time};
use super::report::{Clock, Ending, Report, Sighting, Sweep};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use starplane_pipeline::workflow::{Body, Effects, Event, Rejection, Workflow};
use std::collections::BTreeMap;
use std::sync::Arc;

const OPEN_MAX: usize = 4096;
/// One event may send only so many messages.
const CLOSED_AT_ONCE: usize = 1024;

pub(super) struct Roster;

/// A craft, and the station that hears it.
type Entry = (Subject, Option<Arc<str>>);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Tracks {
    live_since: Time,
    /// Each with the time of its last report.
    open: BTreeMap<Entry, Time>,
    /// Those of earlier streams.
    orphans: Vec<(Entry, Time)>,
}

impl Workflow for Roster {
    type State = Tracks;

    const VERSION: u32 = 1;
    const SENDS: bool = true;

    fn handle(
        &self,
        tracks: &mut Tracks,
        event: &Event,
        effects: &mut Effects,
    ) -> Result<(), Rejection> {
        let Body::Message(message) = event.body else { return Ok(()) };
        let Sweep { watch, live_since, reports, .. } = message.read()?;
        let (dataset, closings) =
            (event.dataset(), live_since.map(|it| tracks.follow(it, &reports)));
        closings.into_iter().flatten().chain(reports).try_for_each(|report| {
            let key = format!("{dataset}/{}", report.subject);
            effects.send(CORRELATION, &key, &Sighting { watch: watch.clone(), report })
        })
    }

    fn weight(tracks: &Tracks) -> usize {
        (tracks.open.len() + tracks.orphans.len()) * 2 * size_of::<(Entry, Time)>()
    }

    fn describe(tracks: &Tracks) -> Value {
        json!({ "open": tracks.open.len() })
    }
}

impl Tracks {
    /// Notes a live stream's reports, and returns those that earlier streams never made.
    fn follow(&mut self, live_since: Time, reports: &[Report]) -> Vec<Report> {
        if std::mem::replace(&mut self.live_since, live_since) != live_since {
            self.orphans.extend(std::mem::take(&mut self.open));
        }
        let some = self.orphans.split_off(self.orphans.len().saturating_sub(CLOSED_AT_ONCE));
        let closings = some.into_iter().filter(|it| !self.open.contains_key(&it.0));
        let closings = closings.map(|((subject, station), time)| {
            let (mark, facts, news, motion) = Default::default();
            let (since, clock, ending) = (time, Clock::Arrival, Some(Ending::InputEnded));
            Report { subject, station, since, time, clock, mark, facts, news, motion, ending }
        });
        let closings = closings.collect();
        for report in reports {
            let entry = (report.subject, report.station.clone());
            if report.ending.is_some() {
                self.open.remove(&entry);
            } else if self.open.len() < OPEN_MAX || self.open.contains_key(&entry) {
                self.open.insert(entry, report.time);
            }
        }
        closings
    }
}
