//! A request to a node, whichever way it is framed.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use starplane_codec::{Envelope, Head, Packet, PacketWriter};
use starplane_pipeline::Offer;
use starplane_pipeline::domain::{self, Call, CallError};
use starplane_runtime::{Clock, SystemClock};

/// A header is parsed on the reactor's thread, so it must be small.
const HEADER_BYTES_MAX: usize = 128 << 10;

/// What can be asked.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Op {
    Ping,
    Ingest,
    Get,
    Health,
    Status,
    Start,
    Stop,
    Restart,
    State,
    Peek,
}

/// A request, apart from any documents. As JSON, it is the first frame of the `ndjson` codec.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Header {
    pub op: Op,
    /// It comes back as it was written.
    pub id: Option<Box<RawValue>>,
    pub to: Option<String>,
    pub generation: Option<u64>,
    pub deadline_ms: Option<u64>,
    /// A key of a domain, or a document's ID.
    pub key: Option<String>,
    #[serde(default)]
    pub restricted: bool,
}

pub(crate) struct Request {
    pub header: Header,
    pub documents: Option<Offer>,
}

/// The error of a request whose deadline has passed, if it has one and it has.
pub(crate) fn has_passed(deadline_ms: u64) -> Option<CallError> {
    let late_ms =
        (SystemClock.unix_ms() as u64).checked_sub(deadline_ms).filter(|_| deadline_ms > 0)?;
    let problem =
        format!("its deadline passed {late_ms} ms ago; if that is odd, compare the clocks");
    Some(CallError::DeadlineExceeded(problem))
}

fn unreadable(error: impl std::fmt::Display) -> CallError {
    let problem = error.to_string();
    let problem = problem[..problem.floor_char_boundary(300)]
        .escape_debug()
        .to_string()
        .replace("\\\"", "\"");
    CallError::Protocol(format!("the request cannot be read: {problem}"))
}

/// The `id` of a header that may be wrong in other ways.
pub(crate) fn id_in(header: &[u8]) -> Option<Box<RawValue>> {
    #[derive(Deserialize)]
    struct Identified {
        id: Box<RawValue>,
    }
    let header = Some(header).filter(|it| it.len() <= HEADER_BYTES_MAX)?;
    serde_json::from_slice(header).ok().map(|Identified { id }| id)
}

impl Request {
    pub fn of_frames(header: &[u8], documents: Option<Bytes>) -> Result<Self, CallError> {
        if header.len() > HEADER_BYTES_MAX {
            return Err(unreadable("its first frame is too long to be a header"));
        }
        let hint = |error| {
            unreadable(format_args!(
                "{error}; the first frame is a header such as {{\"op\": \"ingest\"}}"
            ))
        };
        Ok(Self {
            header: serde_json::from_slice(header).map_err(hint)?,
            documents: documents.map(Offer::Text),
        })
    }

    pub fn of_packet(packet: &Packet) -> Result<Self, CallError> {
        let Head { verb, to, id, generation, deadline_ms, restricted, .. } = packet.head();
        let op = Op::deserialize(
            serde::de::value::StrDeserializer::<serde::de::value::Error>::new(verb),
        );
        let op = op.map_err(unreadable)?;
        let key =
            packet.envelopes().next().filter(|_| op != Op::Ingest).map(|(it, _)| it.key.to_vec());
        let header = Header {
            id: serde_json::value::to_raw_value(&id).ok(),
            to: Some(to.to_owned()).filter(|to| !to.is_empty()),
            generation: Some(generation).filter(|&it| it > 0),
            deadline_ms: Some(deadline_ms),
            key: key.map(String::from_utf8).transpose().map_err(unreadable)?,
            restricted,
            op,
        };
        Ok(Self { header, documents: (op == Op::Ingest).then(|| packet.clone().into()) })
    }
}

impl Header {
    fn lacks(&self, field: &str) -> CallError {
        unreadable(format_args!("{} needs `{field}`", serde_json::json!(self.op)))
    }

    pub fn key(&self) -> Result<&str, CallError> {
        self.key.as_deref().ok_or_else(|| self.lacks("key"))
    }

    /// The call that it stands for, if it is about one domain and has no documents.
    pub fn call(&self) -> Result<Call, CallError> {
        let request = match self.op {
            Op::Start => domain::Request::Start,
            Op::Stop => domain::Request::Stop,
            Op::Restart => domain::Request::Restart,
            Op::Status => domain::Request::Status,
            Op::State | Op::Peek => {
                domain::Request::State { key: self.key()?.into(), waits: self.op == Op::State }
            }
            Op::Health | Op::Ping | Op::Ingest | Op::Get => domain::Request::Health,
        };
        let name = self.to.clone().ok_or_else(|| self.lacks("to"))?;
        Ok(Call { name, generation: self.generation, request })
    }
}

/// A call as a packet: the reverse of [`Header::call`].
pub(crate) fn packet_of(call: &Call) -> (Head<'_>, PacketWriter) {
    let (verb, key, payload) = match &call.request {
        domain::Request::Health => ("health", "", ""),
        domain::Request::Status => ("status", "", ""),
        domain::Request::Start => ("start", "", ""),
        domain::Request::Stop => ("stop", "", ""),
        domain::Request::Restart => ("restart", "", ""),
        domain::Request::State { key, waits } => {
            (if *waits { "state" } else { "peek" }, &**key, "")
        }
        domain::Request::Ingress(documents) => ("ingest", "", &**documents),
    };
    let to = &call.name[..call.name.floor_char_boundary(255)];
    let head = Head { verb, to, generation: call.generation.unwrap_or(0), ..Head::default() };
    let (key, payload) = (key.as_bytes(), payload.as_bytes());
    (head, PacketWriter::of(Envelope { key, payload, ..Envelope::default() }))
}
