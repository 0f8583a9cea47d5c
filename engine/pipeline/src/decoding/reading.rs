//! How input is to be read: as its sender says it, and as that is checked.

use super::AnyDecoder;
use crate::{Catalog, Framing};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use starplane_codec::quote;
use std::sync::Arc;

const STARINTEL: &str = "starintel";
const DAY_MS: u64 = 24 * 60 * 60 * 1000;
const SENSOR_BYTES_MAX: usize = 100;
/// The start of the year 2200, in seconds.
const START_MAX: f64 = 7_258_118_400.0;

/// How input is to be read, as it is written. `docs/sigint.md` says what all but the first two mean.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(missing_docs, reason = "each is a setting of the same name")]
pub struct Reading {
    pub format: Option<String>,
    pub dataset: Option<String>,
    pub sensor: Option<String>,
    pub start: Option<String>,
    pub position: Option<String>,
    pub interval_ms: Option<u64>,
    pub session_gap_ms: Option<u64>,
    pub silence_ms: Option<u64>,
}

/// Where the times of a stream's records come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Timing {
    /// From the records and [`Tuning::start`] alone.
    #[default]
    Capture,
    /// From the records if they have any, and else from when they arrive.
    Relayed,
    /// From when they arrive.
    Live,
}

/// What a [`Listener`](super::Listener) is told of its stream. Times are in milliseconds.
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    /// Where times come from.
    pub timing: Timing,
    /// Whether each refusal must be listed, since a sender is answered message by message.
    pub lists_all: bool,
    /// What heard it.
    pub sensor: Option<String>,
    /// Where that stands, as latitude and longitude.
    pub position: Option<[f64; 2]>,
    /// When a capture starts, since the Unix epoch.
    pub start: Option<i64>,
    /// How often something that is tracked is reported.
    pub interval: Option<i64>,
    /// How long a silence ends its session.
    pub session_gap: Option<i64>,
    /// How long a silence of the whole stream is a fault.
    pub silence: Option<i64>,
}

impl Tuning {
    /// Refuses the settings that only a receiver of radio has a use for.
    pub fn without_radio(&self, format: &str) -> Result<(), String> {
        let times = [
            ("start", self.start),
            ("interval_ms", self.interval),
            ("session_gap_ms", self.session_gap),
        ];
        let first = times
            .iter()
            .find_map(|it| it.1.and(Some(it.0)))
            .or(self.position.and(Some("position")));
        first.map_or(Ok(()), |setting| Err(meaningless(setting, format)))
    }
}

fn meaningless(setting: &str, format: &str) -> String {
    format!("`{setting}` means nothing to the format `{format}`; leave it out")
}

/// A decoder, and how it is to read.
#[derive(Clone)]
pub struct Decoding {
    /// The name of its format.
    pub format: &'static str,
    pub(crate) decoder: AnyDecoder,
    pub(super) dataset: Arc<str>,
    pub(super) tuning: Tuning,
}

impl Decoding {
    /// How its records lie in a stream.
    pub fn framing(&self) -> Framing {
        self.decoder.format().framing()
    }

    /// Whether it has state, as the decoders of radio frames do.
    pub fn is_stream(&self) -> bool {
        matches!(self.decoder, AnyDecoder::Stream(_))
    }
}

impl Reading {
    fn tuning(&self, timing: Timing) -> Result<Tuning, String> {
        let span = |name, setting: Option<u64>| match setting {
            Some(0 | DAY_MS..) => Err(format!("`{name}` must be from 1 to {}", DAY_MS - 1)),
            _ => Ok(setting.map(|it| it as i64)),
        };
        let is_fit = |it: &String| {
            (1..=SENSOR_BYTES_MAX).contains(&it.len()) && !it.contains(char::is_control)
        };
        if !self.sensor.iter().all(is_fit) {
            return Err(format!("a sensor's name has from 1 to {SENSOR_BYTES_MAX} bytes of text"));
        }
        Ok(Tuning {
            timing: if self.start.is_some() { Timing::Capture } else { timing },
            lists_all: false,
            sensor: self.sensor.clone(),
            position: self.position.as_deref().map(position).transpose()?,
            start: self.start.as_deref().map(start).transpose()?,
            interval: span("interval_ms", self.interval_ms)?,
            session_gap: span("session_gap_ms", self.session_gap_ms)?,
            silence: span("silence_ms", self.silence_ms)?,
        })
    }

    /// The first setting that only a stream decoder has a use for.
    fn first_for_streams(&self) -> Option<&'static str> {
        let given = [
            ("sensor", self.sensor.is_some()),
            ("start", self.start.is_some()),
            ("position", self.position.is_some()),
            ("interval_ms", self.interval_ms.is_some()),
            ("session_gap_ms", self.session_gap_ms.is_some()),
            ("silence_ms", self.silence_ms.is_some()),
        ];
        given.into_iter().find_map(|(name, is_given)| is_given.then_some(name))
    }
}

fn start(text: &str) -> Result<i64, String> {
    let written = || Some(text.parse::<Timestamp>().ok()?.as_millisecond() as f64 / 1000.0);
    let seconds = text.parse().ok().or_else(written).filter(|it| (0.0..START_MAX).contains(it));
    seconds.map(|it| (it * 1000.0).round() as i64).ok_or_else(|| {
        let fix = "write one with its zone, such as 2026-03-14T09:30:00Z, or Unix seconds";
        format!("{} is not a time to start at; {fix}", quote(text))
    })
}

fn position(text: &str) -> Result<[f64; 2], String> {
    let degrees =
        |text: &str, most: f64| text.trim().parse().ok().filter(|it: &f64| it.abs() <= most);
    let pair = text
        .split_once(',')
        .and_then(|(lat, lon)| Some([degrees(lat, 90.0)?, degrees(lon, 180.0)?]));
    pair.ok_or_else(|| {
        format!(
            "{} is not a position; write latitude and then longitude, such as 52.1,4.3",
            quote(text)
        )
    })
}

impl Catalog {
    /// How to read some input. StarIntel documents need no decoding.
    pub fn decoding(&self, reading: &Reading, timing: Timing) -> Result<Option<Decoding>, String> {
        let name = reading.format.as_deref().unwrap_or(STARINTEL).to_lowercase();
        let found = self.decoders.get_key_value(&*name);
        if found.is_none() && name != STARINTEL {
            let known = std::iter::once(STARINTEL).chain(self.decoders.keys().copied());
            let fix = crate::config::choose_from(&name, known);
            return Err(format!("{} is not a format; {fix}", quote(&name)));
        }
        let is_stream = matches!(found, Some((_, AnyDecoder::Stream(_))));
        if let Some(setting) = reading.first_for_streams().filter(|_| !is_stream) {
            return Err(meaningless(setting, &name));
        }
        let (&format, decoder) = match (found, reading.dataset.as_deref()) {
            (None, None) => return Ok(None),
            (None, _) => {
                return Err(
                    "StarIntel documents name their own dataset; leave that option out".into()
                );
            }
            (_, Some("")) => return Err("a dataset needs a name".into()),
            (Some(found), _) => found,
        };
        let tuning = reading.tuning(timing)?;
        if let AnyDecoder::Stream(decoder) = decoder {
            decoder.listen(&tuning)?;
        }
        let dataset = reading.dataset.as_deref().or(decoder.format().dataset()).unwrap_or(format);
        Ok(Some(Decoding { format, decoder: decoder.clone(), dataset: dataset.into(), tuning }))
    }

    /// The format of a file that starts so, if that is surely not the one that was asked for.
    pub fn other_format(&self, asked: Option<&Decoding>, start: &[u8]) -> Option<&'static str> {
        let has = |text: &str| memchr::memmem::find(start, text.as_bytes()).is_some();
        let is_starintel = has(r#""dtype""#) || has(r#""_id""#) && has(r#""dataset""#);
        let others = || self.decoders.iter().find(|(_, it)| it.format().recognizes(start));
        match asked {
            Some(asked) if asked.decoder.format().recognizes(start) => None,
            _ if is_starintel => asked.map(|_| STARINTEL),
            _ => others().map(|(name, _)| *name),
        }
    }
}
