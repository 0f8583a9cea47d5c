//! The routes by which the command line uses a running node.

use super::access::Caller;
use super::failure::{Answered, Failure};
use super::request::InQuery;
use super::stream::{NDJSON, push_line};
use crate::couchdb;
use crate::owner::{Hello, Progress, chunk_of};
use axum::Json;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;
use starplane_pipeline::domain::Port;
use starplane_pipeline::{Answer, EngineError, Reading, Source, Tally, Terms, Timing};
use starplane_runtime::Stopped;
use starplane_runtime::mailbox::{self, Sender};
use std::convert::Infallible;
use std::io;
use tokio_util::codec::LengthDelimitedCodec;
use tokio_util::io::StreamReader;

const CALL_BYTES_MAX: usize = 256 << 20;

pub(super) async fn hello(Caller { api, .. }: Caller) -> Response {
    let (version, document_bytes_max) =
        (env!("CARGO_PKG_VERSION").into(), api.gateway.plan().limits.bytes_max);
    Json(Hello {
        version,
        listen: api.listen,
        document_bytes_max,
        routing_digest: api.gateway.plan().routing_digest,
    })
    .into_response()
}

pub(super) async fn parse<T: DeserializeOwned>(body: Body) -> Answered<T> {
    let bytes = axum::body::to_bytes(body, CALL_BYTES_MAX).await.map_err(Failure::bad_query)?;
    serde_json::from_slice(&bytes).map_err(Failure::bad_query)
}

pub(super) async fn call(caller: Caller, body: Body) -> Answered {
    Ok(Json(caller.api.gateway.call(parse(body).await?).await).into_response())
}

pub(super) async fn inquire(caller: Caller, body: Body) -> Answered {
    caller.inquire(parse(body).await?).await
}

/// Tells the caller of each answer as it comes.
#[derive(Clone)]
struct Reporter(Sender<Progress>);

impl Reporter {
    async fn report(self, answer: Answer) {
        // The work is dropped once the caller has gone.
        let _ = self.0.send(Progress::Answer(answer.into())).await;
    }

    /// Answers with the progress of `work`, which runs for as long as the caller listens.
    fn run<F>(work: impl FnOnce(Self) -> F) -> Response
    where
        F: Future<Output = Result<Tally, EngineError>> + Send + 'static,
    {
        let (sender, reports) = mailbox::bounded(4);
        let work = work(Self(sender.clone()));
        let task = tokio::spawn(async move {
            let last =
                work.await.map_or_else(|error| Progress::Failed(error.to_string()), Progress::Done);
            sender.send(last).await
        });
        let state = (reports, tokio_util::task::AbortOnDropHandle::new(task));
        let lines = futures_util::stream::unfold(state, async |state| {
            let mut line = Vec::new();
            push_line(&mut line, &state.0.recv().await?);
            Some((Ok::<_, Infallible>(line), state))
        });
        (NDJSON, Body::from_stream(lines)).into_response()
    }
}

pub(super) async fn chore(Caller { api, .. }: Caller, body: Body) -> Answered {
    let chore = parse(body).await?;
    Ok(Reporter::run(async move |reporter| {
        let work = api.gateway.do_chore(&chore, |answer| reporter.clone().report(answer));
        api.stopping.run_until_cancelled(work).await.ok_or(Stopped)?
    }))
}

pub(super) async fn import(Caller { api, .. }: Caller, body: Body) -> Answered {
    let url: Option<String> = parse(body).await?;
    Ok(Reporter::run(async move |reporter| {
        let work =
            couchdb::import(&api.gateway, url.as_deref(), |answer| reporter.clone().report(answer));
        api.stopping.run_until_cancelled(work).await.ok_or(Stopped)?
    }))
}

pub(super) async fn ingest(
    caller: Caller,
    InQuery(reading): InQuery<Reading>,
    body: Body,
) -> Answered {
    let (terms, api) =
        (Terms { waits: true, ..caller.terms_for(&reading, Timing::Capture)? }, caller.api);
    Ok(Reporter::run(async move |reporter| {
        let (before, (source, answers)) = (api.gateway.derivation(), api.gateway.source(terms));
        let sending = async {
            let sent = api.stopping.run_until_cancelled(forward(body, &source)).await;
            source.close();
            sent.ok_or(Stopped)?.map_err(|error| EngineError::Impossible(error.to_string()))
        };
        let answering = async {
            let mut actors = 0;
            while let Some(answer) = answers.next().await? {
                actors |= answer.actors;
                reporter.clone().report(answer).await;
            }
            Ok::<_, Stopped>(actors)
        };
        let (sent, actors) = tokio::join!(sending, answering);
        sent?;
        // An update may leave the transform service something to retract.
        api.stopping
            .run_until_cancelled(api.gateway.settle(actors? | 1))
            .await
            .ok_or(Stopped)??;
        Ok(Tally { derivation: api.gateway.derivation() - before, ..Tally::default() })
    }))
}

async fn forward(body: Body, source: &Source) -> io::Result<()> {
    let reader = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let mut frames =
        LengthDelimitedCodec::builder().max_frame_length(u32::MAX as usize).new_read(reader);
    while let Some(layout) = frames.next().await.transpose()? {
        let bytes = frames.next().await.ok_or(io::ErrorKind::UnexpectedEof)??;
        source.send(chunk_of(&layout, bytes.freeze())?).await.map_err(io::Error::other)?;
    }
    Ok(())
}
