//! Calls on domains' handles, through a broker that carries only documents.
//!
//! A request and its reply are each a `target`, with the JSON of the ROUTER protocol under
//! `extensions.starplane`. Neither is stored.

use super::frames::fresh_id;
use crate::zeromq::request::{Header, Request};
use crate::zeromq::verdict::Verdict;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use starplane_codec::{Contract, json};
use starplane_pipeline::domain::CallError;

const PATH: &str = "extensions.starplane";

/// What a target holds, if it is a call or the reply to one.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Parcel {
    /// The service that wants the reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Box<RawValue>>,
    /// For an ingest, the text of its documents.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub documents: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<Box<RawValue>>,
}

impl Parcel {
    /// The parcel in a valid document, if it has one.
    pub fn within(document: &[u8]) -> Option<Result<Self, &'static str>> {
        let parcel = serde_json::from_slice(json::find(document, PATH)?);
        Some(parcel.map_err(|_| "`extensions.starplane` is neither a call nor a reply"))
    }

    pub fn asking(header: &Header, documents: Option<String>, reply_to: &str) -> Self {
        let (request, reply_to) =
            (serde_json::value::to_raw_value(header).ok(), Some(reply_to.into()));
        Self { reply_to, request, documents, reply: None }
    }

    /// The service to reply to, and what it asks.
    pub fn into_request(self) -> Option<(String, Result<Request, Verdict>)> {
        let (header, reply_to) = (self.request?, self.reply_to?);
        let request = Request::of_frames(header.get().as_bytes(), self.documents.map(Bytes::from));
        Some((reply_to, request.map_err(|error| Verdict::refusing(header.get().as_bytes(), error))))
    }

    /// The target that carries a reply to a service, or says that it would be too long.
    pub fn replying(mut verdict: Verdict, service: &str, bytes_max: usize) -> Bytes {
        verdict.inline_document();
        let wrap = |verdict: &Verdict| {
            Self { reply: serde_json::value::to_raw_value(verdict).ok(), ..Self::default() }
                .target(service)
        };
        Some(wrap(&verdict)).filter(|target| target.len() + 1024 <= bytes_max).unwrap_or_else(
            || {
                let mut refusal = Verdict::from(CallError::Protocol(
                    "the reply is past `message_bytes_max`".into(),
                ));
                refusal.id = verdict.id;
                wrap(&refusal)
            },
        )
    }

    /// The target that carries it to a service.
    pub fn target(&self, service: &str) -> Bytes {
        let (id, version, now) =
            (fresh_id(), Contract::VERSION, format!("{:.0}", jiff::Timestamp::now()));
        let [service, parcel] = [serde_json::to_string(service), serde_json::to_string(self)]
            .map(|text| text.expect("these are plain values"));
        let head = format!(
            r#""_id":"call:{id}","dataset":"starplane","dtype":"target","schema_version":"{version}","version":1"#
        );
        let dates =
            format!(r#""date_added":"{now}","date_updated":"{now}","sources":[],"evidence":[]"#);
        format!(r#"{{{head},{dates},"data":{{"target":{service}}},"extensions":{{"starplane":{parcel}}}}}"#).into()
    }
}
