//! The workflow `indicators`: one `entity` for each indicator, with all that its sources say of it.

use super::indicator::{Indicator, Kind};
use super::marking::Marking;
use super::score::{USUAL_CONFIDENCE, combined};
use crate::paper::{Done, at};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use starplane_pipeline::workflow::{Body, Effects, Event, Members, Workflow};

pub(super) const SUBDOMAIN: &str = "threat-intel/indicators";
pub(super) const TOOL: &str = "starplane.indicators.v1";
const SOURCES_MAX: usize = 32;
const NOTE_BYTES_MAX: usize = 200;

pub(super) struct Indicators;

fn is_usual<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What one record of one source says.
#[serde_with::skip_serializing_none]
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Source {
    pub name: String,
    /// The ID of its claim. A list has none.
    pub record: Option<String>,
    pub note: Option<String>,
    pub confidence: Option<f64>,
    /// When it was said or, for a list, loaded. The workflow sets this.
    pub listed_at: Option<Timestamp>,
    pub valid_to: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_usual")]
    pub marking: Marking,
    #[serde(skip_serializing_if = "is_usual")]
    pub withdrawn: bool,
    /// Whether it says that the indicator is not to be watched for, whatever the others say.
    #[serde(skip_serializing_if = "is_usual")]
    pub ignored: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Assertion {
    pub indicator: Indicator,
    pub source: Source,
}

/// As much of a text as is kept as a note.
pub(super) fn note(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(NOTE_BYTES_MAX));
    text
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Active,
    Withdrawn,
    Ignored,
    /// No document says this, since it depends on the day.
    Expired,
}

/// The `data` of an indicator's `entity`.
#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize)]
pub(super) struct Merged<S> {
    etype: crate::paper::Text<'static>,
    pub entity_class: Kind,
    pub name: String,
    pub status: Status,
    pub valid_to: Option<Timestamp>,
    pub attributes: Attributes<S>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Attributes<S> {
    /// Its score when every source is fresh.
    pub confidence: f64,
    half_life_days: i64,
    pub sources: S,
}

impl Source {
    pub fn counts(&self) -> bool {
        !self.withdrawn && !self.ignored
    }

    pub fn confidence(&self) -> f64 {
        self.confidence.unwrap_or(USUAL_CONFIDENCE)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Known {
    version: u64,
    /// The strictest that it has had. What has once been restricted stays so.
    marking: Marking,
    sources: Vec<Source>,
}

impl Workflow for Indicators {
    type State = Known;

    const VERSION: u32 = 1;
    const ACCEPTS: &[&str] = &["claim"];
    const EMITS: &[&str] = &["entity"];

    fn handle(&self, known: &mut Known, event: &Event, effects: &mut Effects) -> Done {
        let Body::Message(message) = &event.body else { return Ok(()) };
        let (Assertion { indicator, mut source }, Known { version, marking, sources }) =
            (message.read()?, known);
        (source.listed_at, *version) = (Some(at(event.time())), *version + 1);
        *marking = source.marking.or_limited(event.is_restricted()).max(*marking);
        sources.retain(|it| {
            it.record != source.record || it.record.is_none() && it.name != source.name
        });
        if sources.len() == SOURCES_MAX {
            let least = (0..SOURCES_MAX).min_by_key(|&it| {
                (sources[it].ignored, sources[it].counts(), sources[it].listed_at)
            });
            sources.remove(least.unwrap_or(0));
        }
        sources.reserve_exact(1);
        sources.push(source);
        let counted = || sources.iter().filter(|it| it.counts());
        let status = match counted().next() {
            _ if sources.iter().any(|it| it.ignored) => Status::Ignored,
            Some(_) => Status::Active,
            None => Status::Withdrawn,
        };
        let confidence = combined(counted().map(|it| (&*it.name, it.confidence())));
        let data = Merged {
            etype: "indicator".into(),
            entity_class: indicator.kind,
            name: indicator.value,
            valid_to: counted()
                .map(|it| it.valid_to)
                .max_by_key(|it| it.unwrap_or(Timestamp::MAX))
                .flatten(),
            attributes: Attributes {
                confidence,
                half_life_days: indicator.kind.half_life_days(),
                sources: &*sources,
            },
            status,
        };
        let handling = marking.handling();
        let members = Members { tool: Some(TOOL), handling: handling.as_ref(), ..Members::NONE };
        effects.emit_with("entity", &event.key(), *version, &data, &members)
    }

    fn weight(known: &Known) -> usize {
        let texts = |it: &Source| {
            it.name.len() + it.record.iter().chain(&it.note).map(String::len).sum::<usize>()
        };
        known.sources.iter().map(|it| size_of::<Source>() + texts(it)).sum()
    }
}
