//! Star Router's frames. All are text, and numbers are decimal.

use bytes::Bytes;
use starplane_runtime::{Clock, SystemClock};

const HEADER: &str = "SC01";
/// The longest source ID, message ID or topic.
const NAME_BYTES_MAX: usize = 255;

pub(super) const ACK: &str = "1";
pub(super) const NACK: &str = "2";
/// The topic of a broker's heartbeats.
pub(super) const BROKER: &str = "broker";

/// The event types that do anything.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Event {
    Heartbeat = 0,
    New = 3,
    Update = 6,
    Register = 7,
    Target = 8,
}

impl Event {
    fn parse(frame: &[u8]) -> Option<Self> {
        let all = [Self::Heartbeat, Self::New, Self::Update, Self::Register, Self::Target];
        all.into_iter().find(|&event| frame == [b'0' + event as u8])
    }
}

/// A command to a broker, or a publication from one.
#[derive(Clone, Debug)]
pub(super) struct Message {
    pub source: String,
    pub id: String,
    pub event: Event,
    pub topic: String,
    pub payload: Bytes,
}

/// A new ID, in the lower case that source IDs have.
pub(super) fn fresh_id() -> String {
    ulid::Ulid::new().to_string().to_lowercase()
}

fn name(frame: &[u8]) -> Option<String> {
    str::from_utf8(frame).ok().filter(|name| name.len() <= NAME_BYTES_MAX).map(String::from)
}

impl Message {
    /// A command has this many frames, after the identity that a ROUTER adds.
    pub const COMMAND_FRAMES: usize = 8;
    pub const PUBLICATION_FRAMES: usize = 6;

    pub fn new(source: &str, event: Event, topic: &str, payload: Bytes) -> Self {
        Self { source: source.into(), id: fresh_id(), event, topic: topic.into(), payload }
    }

    fn of([source, id, event, topic, payload]: [&Bytes; 5]) -> Option<Self> {
        let (event, payload) = (Event::parse(event)?, payload.clone());
        Some(Self { source: name(source)?, id: name(id)?, event, topic: name(topic)?, payload })
    }

    pub fn of_command(frames: &[Bytes]) -> Result<Self, &'static str> {
        let [delimiter, header, source, id, time, event, topic, payload] = frames else {
            return Err("a command does not have eight frames");
        };
        if !delimiter.is_empty() || header != HEADER {
            return Err("a command does not start with an empty frame and `SC01`");
        } else if str::from_utf8(time).ok().and_then(|time| time.parse::<i64>().ok()).is_none() {
            return Err("a command's time is not a number");
        }
        let command = Self::of([source, id, event, topic, payload]);
        let command =
            command.ok_or("a command has an unknown type, or a name that is not short text")?;
        // Older clients give these no message ID.
        let needs_id = !matches!(command.event, Event::Heartbeat | Event::Register);
        match command.source.is_empty()
            || command.topic.is_empty()
            || needs_id && command.id.is_empty()
        {
            true => Err("a command lacks its source ID, message ID or topic"),
            false => Ok(command),
        }
    }

    pub fn of_publication(frames: &[Bytes]) -> Option<Self> {
        let [topic, source, id, _, event, payload] = frames else { return None };
        Self::of([source, id, event, topic, payload])
    }

    /// Its source ID, message ID, time and type. Older subscribers die on a time that is stale.
    fn stamps(&self) -> [zmq::Message; 4] {
        let (time, event) = (SystemClock.unix_ms() / 1000, self.event as u8);
        [&self.source, &self.id, &time.to_string(), &event.to_string()].map(Into::into)
    }

    pub fn command(&self) -> [zmq::Message; Self::COMMAND_FRAMES] {
        let ([source, id, time, event], topic) = (self.stamps(), (&self.topic).into());
        ["".into(), HEADER.into(), source, id, time, event, topic, self.payload[..].into()]
    }

    pub fn publication(&self) -> [zmq::Message; Self::PUBLICATION_FRAMES] {
        let [source, id, time, event] = self.stamps();
        [(&self.topic).into(), source, id, time, event, self.payload[..].into()]
    }

    /// Its payload as a document. An older client encodes one that is already text again.
    pub fn document(&self) -> Bytes {
        let quoted = self
            .payload
            .starts_with(b"\"")
            .then(|| serde_json::from_slice::<String>(&self.payload));
        quoted.and_then(Result::ok).map_or_else(|| self.payload.clone(), Bytes::from)
    }
}
