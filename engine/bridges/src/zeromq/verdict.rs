//! The reply to a request: the same JSON in every framing.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use starplane_codec::{Category, Packet, Refusal};
use starplane_pipeline::domain::{CallError, Rebuff, Reply};
use starplane_pipeline::{Answer, Counts, Refused};
use starplane_runtime::Overload;
use starplane_runtime::supervision::HandleError;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub id: Option<Box<RawValue>>,
    pub code: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<HandleError>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Box<RawValue>>,
    /// A stored document, which goes apart so that it stays as it was sent.
    #[serde(skip)]
    pub document: Option<Bytes>,
}

/// The result of an ingest.
#[derive(Serialize, Deserialize)]
struct Outcomes {
    read: u64,
    #[serde(flatten)]
    counts: Counts,
    refused: Vec<Listed>,
    #[serde(skip_serializing_if = "Option::is_none")]
    overload: Option<Overload>,
}

#[derive(Serialize, Deserialize)]
struct Listed {
    position: usize,
    line: u64,
    error: Category,
    path: String,
    message: String,
}

impl Verdict {
    pub fn of(result: impl Serialize) -> Self {
        Self { code: CallError::OK.into(), result: to_raw_value(&result).ok(), ..Self::default() }
    }

    /// The reply to a request whose header may be wrong in any way.
    pub fn refusing(header: &[u8], error: CallError) -> Self {
        Self { id: super::request::id_in(header), ..error.into() }
    }

    /// Makes any document the result, for a framing with nowhere else to put it.
    pub fn inline_document(&mut self) {
        if let Some(document) = self.document.take() {
            self.result = serde_json::from_slice(&document).ok();
        }
    }

    pub fn json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("these are plain values")
    }
}

impl From<CallError> for Verdict {
    fn from(error: CallError) -> Self {
        let Rebuff { code, message, detail } = error.into();
        Self { code, message: Some(message), detail, ..Self::default() }
    }
}

/// It is `ok` only if every record is stored. Otherwise its code says what best to do next.
impl From<Answer> for Verdict {
    fn from(Answer { counts, refused, overload, .. }: Answer) -> Self {
        let code = match refused.first().map(|first| first.refusal.category) {
            _ if counts.overloaded > 0 => "overloaded",
            None => CallError::OK,
            Some(Category::Conflict) => "conflict",
            Some(Category::Forbidden) => "forbidden",
            Some(_) => "invalid",
        };
        let (read, unstored) = (counts.read(), counts.refused());
        let message = (unstored > 0)
            .then(|| format!("{unstored} of {read} records were not stored; see `refused`"));
        let list = |Refused { position, line, refusal, .. }| Listed {
            position,
            line,
            error: refusal.category,
            path: refusal.path,
            message: refusal.message,
        };
        let refused = refused.into_iter().map(list).collect();
        Self {
            code: code.into(),
            message,
            ..Self::of(Outcomes { read, counts, refused, overload })
        }
    }
}

impl From<Reply> for Verdict {
    fn from(reply: Reply) -> Self {
        match reply {
            Reply::Health(health) => Self::of(health),
            Reply::Status(status) => Self::of(status),
            Reply::States(states) => Self::of(states),
            Reply::Answer(answer) => (*answer).into(),
        }
    }
}

/// The result in a reply.
pub(crate) fn result_in<T: DeserializeOwned>(reply: &Packet) -> Result<T, CallError> {
    let verdict = serde_json::from_slice(reply.last_payload()).map_err(|_| CallError::misfit())?;
    match verdict {
        Verdict { result: Some(result), .. } => {
            serde_json::from_str(result.get()).map_err(|_| CallError::misfit())
        }
        Verdict { code, message, detail, .. } => {
            Err(Rebuff { code, message: message.unwrap_or_default(), detail }.into())
        }
    }
}

/// The outcomes in the reply to an ingest.
pub(crate) fn answer_in(reply: &Packet) -> Result<Answer, CallError> {
    let Outcomes { counts, refused, overload, .. } = result_in(reply)?;
    let unlist = |Listed { position, line, error, path, message }| Refused {
        position,
        file: reply.head().to.into(),
        line,
        refusal: Refusal { category: error, path, message },
    };
    Ok(Answer::of(counts, refused.into_iter().map(unlist).collect(), overload))
}
