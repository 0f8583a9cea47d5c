//! The routes by which people ask things of the shared services.

use super::access::Caller;
use super::failure::{Answered, Failure};
use super::owner::parse;
use super::request::{InPath, InQuery, JsonBody, is_encoded};
use crate::services::{Asked, Question, Services};
use axum::Json;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use futures_util::TryStreamExt;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use starplane_codec::quote;
use starplane_pipeline::{Declined, Scope};
use starplane_runtime::Stopped;
use starplane_services::attachments::{Blob, Label};
use starplane_services::graph::Part;
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Semaphore;
use tokio_util::io::{StreamReader, SyncIoBridge};
use tokio_util::sync::CancellationToken;

const WAIT_MS: u64 = 2000;
const WAIT_MS_MAX: u64 = 25_000;
const PIECE_BYTES: u64 = 256 << 10;

type Pairs = InQuery<Vec<(String, String)>>;

/// Bounds how many questions have threads. The others wait their turn.
pub(super) struct Turns(Arc<Semaphore>);

impl Default for Turns {
    fn default() -> Self {
        Self(Semaphore::new(32).into())
    }
}

/// A file as a body, which is read piece by piece.
pub(crate) fn body_of(file: File) -> Body {
    let pieces = futures_util::stream::try_unfold(file, async |file| {
        let read = move || {
            let mut piece = Vec::new();
            let length = (&file).take(PIECE_BYTES).read_to_end(&mut piece)?;
            io::Result::Ok((length > 0).then_some((piece, file)))
        };
        tokio::task::spawn_blocking(read).await?
    });
    Body::from_stream(pieces)
}

impl Caller {
    /// Does `work` on a thread of its own, so that it holds up no other request. It ends if this is dropped.
    async fn aside<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&Self) -> Result<T, Declined> + Send + 'static,
    ) -> Answered<T> {
        let turn = self.api.questions.0.clone().acquire_owned().await.map_err(|_| Stopped)?;
        let (caller, ended): (_, CancellationToken) =
            (self.clone(), self.api.stopping.child_token());
        let (_guard, runtime) = (ended.clone().drop_guard(), tokio::runtime::Handle::current());
        let job =
            move || (runtime.block_on(ended.run_until_cancelled(work(&caller))), drop(turn)).0;
        Ok(tokio::task::spawn_blocking(job).await.map_err(Failure::internal)?.ok_or(Stopped)??)
    }

    async fn put(&self, asked: Asked) -> Answered<Box<RawValue>> {
        self.aside(async move |caller| Services(&caller.api.gateway).ask(&caller.key, &asked).await)
            .await
    }

    /// Asks the question that is in a query's parameters.
    async fn query<T: DeserializeOwned>(
        &self,
        mut pairs: Vec<(String, String)>,
        question: fn(T) -> Question,
    ) -> Answered {
        let mut take = |name: &str| pairs.extract_if(.., |it| it.0 == name).last().map(|it| it.1);
        let wait = take("wait_ms")
            .map_or(Some(WAIT_MS), |it| it.parse().ok())
            .filter(|it| *it <= WAIT_MS_MAX);
        let patience = Some(Duration::from_millis(
            wait.ok_or_else(|| Failure::bad_query("`wait_ms` must be from 0 to 25000"))?,
        ));
        if let Some(tenant) = take("tenant").filter(|it| it != "default") {
            return Err(Failure::bad_query(format!(
                "there is no tenant {}; leave `tenant` out",
                quote(&tenant)
            )));
        }
        let (format, rest) =
            (take("format"), serde_urlencoded::to_string(pairs).map_err(Failure::bad_query)?);
        let question = question(serde_html_form::from_str(&rest).map_err(Failure::bad_query)?);
        let is_graphml = match (format.as_deref(), &question) {
            (None | Some("json"), _) => false,
            (Some("graphml"), Question::Neighbours(_) | Question::Path(_)) => true,
            _ => return Err(Failure::bad_query("`format` is `json` or, for the graph, `graphml`")),
        };
        let answer =
            self.put(Asked { question, patience }).await.map_err(|failure| {
                match failure.status {
                    StatusCode::UNPROCESSABLE_ENTITY => Failure::bad_query(failure.message),
                    _ => failure,
                }
            })?;
        if !is_graphml {
            return Ok(Json(answer).into_response());
        }
        let part: Part = serde_json::from_str(answer.get()).map_err(Failure::internal)?;
        Ok((
            [(header::CONTENT_TYPE, "application/graphml+xml")],
            part.graphml().map_err(Failure::internal)?,
        )
            .into_response())
    }
}

pub(super) async fn ask(caller: Caller, body: Body) -> Answered {
    Ok(Json(caller.put(parse(body).await?).await?).into_response())
}

pub(super) async fn search(caller: Caller, InQuery(pairs): Pairs) -> Answered {
    caller.query(pairs, Question::Search).await
}

pub(super) async fn neighbours(caller: Caller, InQuery(pairs): Pairs) -> Answered {
    caller.query(pairs, Question::Neighbours).await
}

pub(super) async fn path(caller: Caller, InQuery(pairs): Pairs) -> Answered {
    caller.query(pairs, Question::Path).await
}

pub(super) async fn similar(caller: Caller, InQuery(pairs): Pairs) -> Answered {
    caller.query(pairs, Question::Similar).await
}

pub(super) async fn analyse(caller: Caller, body: JsonBody) -> Answered {
    let asked = Asked { question: Question::Analyse(body.read()?), patience: None };
    Ok(Json(caller.put(asked).await?).into_response())
}

pub(super) async fn attach(
    caller: Caller,
    InQuery(label): InQuery<Label>,
    headers: HeaderMap,
    body: Body,
) -> Answered {
    if is_encoded(&headers) {
        return Err(Failure::new(
            StatusCode::UNSUPPORTED_MEDIA_TYPE,
            "unsupported_media_type",
            "send the file as it is, with no `Content-Encoding`",
        ));
    }
    let content =
        SyncIoBridge::new(StreamReader::new(body.into_data_stream().map_err(io::Error::other)));
    let attaching = caller.aside(async move |caller| {
        Services(&caller.api.gateway).attach(&caller.key.grant, &label, content).await
    });
    Ok(Json(attaching.await?).into_response())
}

/// Its type is never given, so that no browser runs what was attached.
pub(super) async fn attachment(caller: Caller, InPath(id): InPath<String>) -> Answered {
    caller.require(Scope::Read)?;
    let (_, file) = Blob::open(&caller.api.gateway, &caller.key, &id).await?;
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::CONTENT_DISPOSITION, "attachment"),
    ];
    Ok((headers, body_of(file)).into_response())
}
