//! SIGINT's messages. They are in the log, so each has the [`VERSION`] of its form.

use super::craft::{Facts, Motion, Subject, Time};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use starplane_pipeline::workflow::Rejection;
use std::collections::BTreeMap;
use std::sync::Arc;

pub const VERSION: u32 = 1;

pub fn timestamp(time: Time) -> Result<Timestamp, Rejection> {
    Ok(Timestamp::from_millisecond(time)?)
}

/// Where a time came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Clock {
    /// The node's, as the frame came.
    Arrival,
    /// The receiver's, as it is in the frame.
    Receiver,
    /// None: it was worked out from how often craft broadcast.
    Estimated,
}

/// Why a sensor has given a craft up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Ending {
    Silence,
    InputEnded,
    /// It was tracking as many as it may.
    Displaced,
}

/// How a stream is tracked.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Watch {
    pub version: u32,
    pub sensor: Arc<str>,
    pub format: Arc<str>,
    pub interval: Time,
    pub session_gap: Time,
}

/// What one sensor knows of one craft.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub subject: Subject,
    /// What heard it, if the stream passes on what others hear.
    pub station: Option<Arc<str>>,
    /// When it was first heard, and when last.
    pub since: Time,
    pub time: Time,
    pub clock: Clock,
    /// Stands for the last transmission.
    pub mark: u32,
    pub facts: Facts,
    /// Those of the facts that it has not reported before.
    pub news: Option<Box<Facts>>,
    /// What has been heard since the last interval's report.
    pub motion: Motion,
    pub ending: Option<Ending>,
}

/// The reports of a second of one stream, for `sigint/decode`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sweep {
    pub watch: Watch,
    pub time: Time,
    /// For a stream that cannot be sent again, when it began.
    pub live_since: Option<Time>,
    /// How many frames the stream has had decoded, so that no two sweeps are the same.
    pub decoded: u64,
    pub reports: Vec<Report>,
}

/// One report, for `sigint/correlation`.
#[derive(Serialize, Deserialize)]
pub struct Sighting {
    pub watch: Watch,
    pub report: Report,
}

/// How a sensor is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    #[default]
    Receiving,
    Silent,
    /// Its stream is over.
    Ended,
}

/// What one stream has heard in a stretch of time, for `sigint/ingest`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pulse {
    pub watch: Watch,
    pub position: Option<[f64; 2]>,
    pub since: Time,
    pub time: Time,
    pub health: Health,
    pub last_heard: Option<Time>,
    pub tracks: usize,
    pub frames: u64,
    pub not_decoded: BTreeMap<String, u64>,
    pub noise: BTreeMap<String, u64>,
    /// The stations that it has named for the first time.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stations: Vec<Arc<str>>,
}
