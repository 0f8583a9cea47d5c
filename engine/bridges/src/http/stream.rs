//! Streaming ingest. Records are stored as they arrive, and the answer comes once the last is
//! durable, so that its status can say so and a client need not read while it writes.

use super::access::Caller;
use super::failure::{Answered, Failure};
use super::request::{InQuery, is_encoded};
use crate::keys::Scope;
use crate::owner::Reading;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use futures_util::StreamExt;
use serde::Serialize;
use serde_json::json;
use starplane_codec::Supply;
use starplane_pipeline::{Answer, Answers, Chunker, Counts, Framing, Refused, Source, Terms};
use starplane_runtime::{Overload, Stopped};
use std::time::Duration;
use tokio::time::{Instant, timeout_at};

pub(super) const NDJSON: [(header::HeaderName, &str); 1] =
    [(header::CONTENT_TYPE, "application/x-ndjson")];

/// How long records may wait for their chunk to fill.
const LINGER: Duration = Duration::from_millis(5);
/// How many bytes of refusals are listed. The rest are only counted.
const LISTED_BYTES_MAX: usize = 4 << 20;

pub(super) fn push_line(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(&mut *out, value).expect("these are plain values");
    out.push(b'\n');
}

impl Reading {
    /// The caller's terms, with the decoder that this names.
    pub(super) fn terms(&self, caller: &Caller) -> Answered<Terms> {
        let format = self.format.as_deref().unwrap_or("starintel");
        let decoding = caller.api.gateway.plan().decoding(format, self.dataset.as_deref());
        Ok(Terms { decoding: decoding.map_err(Failure::bad_query)?, ..caller.terms() })
    }
}

#[derive(Default)]
struct Outcomes {
    lines: Vec<u8>,
    counts: Counts,
    unlisted: u64,
    overload: Option<Overload>,
}

pub(super) async fn ingest(
    caller: Caller,
    InQuery(reading): InQuery<Reading>,
    headers: HeaderMap,
    body: Body,
) -> Answered {
    caller.require(Scope::Write)?;
    if is_encoded(&headers) {
        let message = "send the body plain, or with `Content-Encoding: gzip`";
        return Err(Failure::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "unsupported_media_type",
            message,
        ));
    }
    let (terms, gateway, mut outcomes) =
        (reading.terms(&caller)?, &caller.api.gateway, Outcomes::default());
    let mut chunker = Chunker::new(gateway.plan().limits, Framing::of(terms.decoding.as_ref()));
    chunker.begin(&caller.origin());
    let (source, answers) = gateway.source(terms);
    let sending = async {
        let read = read(&caller, body, &mut chunker, &source).await;
        // A record that was cut short by a failure is not the sender's mistake, so it is dropped.
        let sent =
            send(&mut chunker, if read.is_ok() { Supply::Ended } else { Supply::Paused }, &source)
                .await;
        source.close();
        read.and(sent.map_err(Failure::from))
    };
    let (sent, answered) = tokio::join!(sending, outcomes.gather(&answers));
    let Outcomes { mut lines, counts, unlisted, overload } = outcomes;
    let failure =
        sent.and(answered.map_err(Failure::from)).err().or(overload.as_ref().map(Failure::from));
    let mut summary = json!(counts);
    summary["read"] = counts.read().into();
    if unlisted > 0 {
        summary["unlisted"] = unlisted.into();
    }
    if let Some(Failure { code, message, .. }) = &failure {
        (summary["code"], summary["msg"]) = ((*code).into(), message.clone().into());
    }
    push_line(&mut lines, &summary);
    let response = (NDJSON, lines).into_response();
    Ok(match failure {
        Some(failure) => failure.mark(response),
        None => response,
    })
}

async fn send(chunker: &mut Chunker, supply: Supply, source: &Source) -> Result<(), Stopped> {
    chunker.split(supply);
    match chunker.take() {
        Some(chunk) => source.send(chunk).await,
        None => Ok(()),
    }
}

/// Sends on all but the end of a body.
async fn read(caller: &Caller, body: Body, chunker: &mut Chunker, source: &Source) -> Answered<()> {
    let (mut pieces, mut due) = (body.into_data_stream(), None);
    let idle_timeout = caller.api.gateway.plan().http.idle_timeout;
    loop {
        let next = timeout_at(due.unwrap_or_else(|| Instant::now() + idle_timeout), pieces.next());
        let mut piece = match caller.api.stopping.run_until_cancelled(next).await.ok_or(Stopped)? {
            Ok(Some(Ok(piece))) => piece,
            Ok(None) => return caller.check(),
            Ok(Some(Err(error))) => {
                let message =
                    format!("the body could not be read to its end ({error}); send it again");
                return Err(Failure::new(StatusCode::BAD_REQUEST, "malformed_body", message));
            }
            Err(_) if due.take().is_some() => {
                caller.check()?;
                send(chunker, Supply::Paused, source).await?;
                continue;
            }
            Err(_) => {
                let message = format!(
                    "nothing came for {idle_timeout:?}; send a blank line to keep a stream open"
                );
                return Err(Failure::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", message));
            }
        };
        while !piece.is_empty() {
            let length = piece.len().min(chunker.room().len());
            chunker.room()[..length].copy_from_slice(&piece.split_to(length));
            chunker.advance(length);
            if chunker.room().is_empty() {
                caller.check()?;
                send(chunker, Supply::Flowing, source).await?;
                due = None;
            }
        }
        due.get_or_insert_with(|| Instant::now() + LINGER);
    }
}

impl Outcomes {
    async fn gather(&mut self, answers: &Answers) -> Result<(), Stopped> {
        while let Some(Answer { counts, refused, overload, .. }) = answers.next().await? {
            self.counts += counts;
            self.overload = self.overload.take().or(overload);
            for Refused { line, refusal, .. } in refused {
                if self.lines.len() >= LISTED_BYTES_MAX {
                    self.unlisted += 1;
                    continue;
                }
                let (error, path, message) = (refusal.category, refusal.path, refusal.message);
                push_line(
                    &mut self.lines,
                    &json!({ "line": line, "error": error, "path": path, "message": message }),
                );
            }
        }
        Ok(())
    }
}
