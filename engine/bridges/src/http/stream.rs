//! Streaming ingest. Records are stored as they arrive, and the answer comes once the last is
//! durable, so that its status can say so and a client need not read while it writes.

use super::access::Caller;
use super::failure::{Answered, Failure};
use super::request::{InQuery, is_encoded};
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use futures_util::StreamExt;
use serde::Serialize;
use serde_json::json;
use starplane_codec::Supply;
use starplane_pipeline::Scope;
use starplane_pipeline::{
    Answer, Answers, Chunker, Counts, Framing, Reading, Readout, Refused, Source, Summary, Terms,
    Timing,
};
use starplane_runtime::{Overload, Stopped};
use std::io::Read;
use std::sync::OnceLock;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

pub(super) const NDJSON: [(header::HeaderName, &str); 1] =
    [(header::CONTENT_TYPE, "application/x-ndjson")];

/// How long records may wait for their chunk to fill. Each pause looks through an unfinished record
/// again, so a large one makes this longer.
const LINGER: Duration = Duration::from_millis(5);
const LINGER_PER_BYTE: Duration = Duration::from_nanos(20);
/// How long a stream is still read once a domain has refused a record. That domain refuses the
/// rest, so the sender must hear of it soon, but a stream of finite length may well end meanwhile.
const AFTER_OVERLOAD: Duration = Duration::from_secs(5);
const GZIP: &[u8] = &[0x1F, 0x8B];
/// How many bytes of refusals are listed. The rest are only counted.
const LISTED_BYTES_MAX: usize = 4 << 20;

/// Only so many streams at once may be in the middle of a record of over 512 KiB.
pub(super) struct LargeRecords(Semaphore);

impl Default for LargeRecords {
    fn default() -> Self {
        Self(Semaphore::new(8))
    }
}

pub(super) fn push_line(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(&mut *out, value).expect("these are plain values");
    out.push(b'\n');
}

impl Caller {
    /// Its terms, for input that is to be read so.
    pub(super) fn terms_for(&self, reading: &Reading, timing: Timing) -> Answered<Terms> {
        let decoding = self.api.gateway.plan().catalog().decoding(reading, timing);
        Ok(Terms { decoding: decoding.map_err(Failure::bad_query)?, ..self.terms() })
    }
}

fn wrong_encoding() -> Failure {
    let message = "send the body plain, or as gzip with `Content-Encoding: gzip`";
    Failure::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_media_type", message)
}

#[derive(Default)]
struct Outcomes {
    lines: Vec<u8>,
    counts: Counts,
    readout: Readout,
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
        return Err(wrong_encoding());
    }
    let (terms, gateway, mut outcomes) =
        (caller.terms_for(&reading, Timing::Relayed)?, &caller.api.gateway, Outcomes::default());
    let mut chunker = Chunker::new(gateway.plan().limits, Framing::of(terms.decoding.as_ref()));
    chunker.begin(&caller.origin());
    let ((source, answers), overloaded) = (gateway.source(terms), OnceLock::new());
    let mut inflow = Inflow { caller: &caller, chunker, source };
    let sending = async {
        let ending = inflow.read(body, &overloaded).await;
        let sent = inflow.finish(ending).await;
        inflow.source.close();
        sent
    };
    let (sent, answered) = tokio::join!(sending, outcomes.gather(&answers, &overloaded));
    let Outcomes { mut lines, counts, readout, unlisted, overload } = outcomes;
    let failure =
        sent.and(answered.map_err(Failure::from)).err().or(overload.as_ref().map(Failure::from));
    let mut summary = json!(Summary::of(counts, readout));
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

/// The sending half of a stream.
struct Inflow<'a> {
    caller: &'a Caller,
    chunker: Chunker,
    source: Source,
}

impl Inflow<'_> {
    async fn send(&mut self, supply: Supply) -> Answered<()> {
        self.caller.check()?;
        self.chunker.split(supply);
        match self.chunker.take() {
            Some(chunk) => Ok(self.source.send(chunk).await?),
            None => Ok(()),
        }
    }

    /// Sends what is left. A record that a failure cut short is not the sender's mistake, so it is
    /// dropped.
    async fn finish(&mut self, ending: Answered<Supply>) -> Answered<()> {
        let sent = self.send(*ending.as_ref().unwrap_or(&Supply::Paused)).await;
        ending.and(sent)
    }

    /// Sends on all but the end of a body, and says whether that was reached.
    async fn read(&mut self, body: Body, overloaded: &OnceLock<Instant>) -> Answered<Supply> {
        let (api, mut pieces, mut due, mut turn) =
            (&self.caller.api, body.into_data_stream(), None, None);
        let (idle_timeout, mut is_first) = (api.gateway.plan().http.idle_timeout, true);
        while overloaded.get().is_none_or(|since| since.elapsed() < AFTER_OVERLOAD) {
            match (self.chunker.is_enlarged(), &turn) {
                (true, None) => turn = api.large_records.0.acquire().await.ok(),
                (false, _) => turn = None,
                _ => {}
            }
            let next =
                timeout_at(due.unwrap_or_else(|| Instant::now() + idle_timeout), pieces.next());
            match api.stopping.run_until_cancelled(next).await.ok_or(Stopped)? {
                Ok(None) => return Ok(Supply::Ended),
                Ok(Some(Ok(piece))) if std::mem::take(&mut is_first) && piece.starts_with(GZIP) => {
                    return Err(wrong_encoding());
                }
                Ok(Some(Ok(piece))) => {
                    due = due.filter(|_| piece.len() < self.chunker.room().len());
                    self.take(&piece).await?;
                    let pending = LINGER_PER_BYTE * self.chunker.pending_bytes() as u32;
                    due.get_or_insert_with(|| Instant::now() + LINGER + pending);
                }
                Ok(Some(Err(error))) => {
                    let message =
                        format!("the body could not be read to its end ({error}); send it again");
                    return Err(Failure::new(StatusCode::BAD_REQUEST, "malformed_body", message));
                }
                Err(_) if due.take().is_some() => self.send(Supply::Paused).await?,
                Err(_) => {
                    let message = format!(
                        "nothing came for {idle_timeout:?}; a blank line keeps a stream open"
                    );
                    return Err(Failure::new(
                        StatusCode::REQUEST_TIMEOUT,
                        "request_timeout",
                        message,
                    ));
                }
            }
        }
        Ok(Supply::Paused)
    }

    async fn take(&mut self, mut piece: &[u8]) -> Answered<()> {
        while !piece.is_empty() {
            let length = piece.read(self.chunker.room()).expect("a slice can be read");
            self.chunker.advance(length);
            if self.chunker.room().is_empty() {
                self.send(Supply::Flowing).await?;
            }
        }
        Ok(())
    }
}

impl Outcomes {
    async fn gather(
        &mut self,
        answers: &Answers,
        overloaded: &OnceLock<Instant>,
    ) -> Result<(), Stopped> {
        while let Some(Answer { counts, readout, refused, overload, .. }) = answers.next().await? {
            self.readout += readout;
            self.counts += counts;
            overload.iter().for_each(|_| _ = overloaded.set(Instant::now()));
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
