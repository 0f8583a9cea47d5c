//! What every request goes through: its correlation ID, its deadline, its errors and its metrics.

use super::access::Caller;
use super::failure::{Answered, Failure};
use super::{Api, Door};
use axum::body::{Body, BodyDataStream, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, MatchedPath, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures_util::{Stream, StreamExt, TryStreamExt};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::de::DeserializeOwned;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};
use tokio_util::sync::CancellationToken;

const CORRELATION: &str = "x-correlation-id";
const BODY_BYTES_MAX: usize = 1 << 20;
const LINGER: Duration = Duration::from_secs(3);
/// Routes that take as long as their work does.
const UNHURRIED: [&str; 8] =
    ["/ingest", "/call", "/ask", "/attachments", "/analyses", "/start", "/stop", "/restart"];

/// The ID that ties a request to its answer.
#[derive(Clone)]
pub(super) struct Correlation(pub Arc<str>);

pub(super) fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(super) async fn surround(
    State((api, door)): State<(Arc<Api>, Door)>,
    mut request: Request,
    next: Next,
) -> Response {
    let (started, headers) = (Instant::now(), request.headers());
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
    let given = text(headers, CORRELATION)
        .filter(|it| (1..=128).contains(&it.len()) && it.bytes().all(is_plain));
    let correlation: Arc<str> =
        given.map_or_else(|| ulid::Ulid::new().to_string().into(), Arc::from);
    let asked = text(headers, "x-request-timeout-ms").and_then(|it| it.parse().ok());
    let limit =
        Duration::from_millis(asked.filter(|it| (1..=600_000).contains(it)).unwrap_or(30_000));
    let route = request.extensions().get::<MatchedPath>().cloned();
    let route = route.as_ref().map_or("none", MatchedPath::as_str);
    request.extensions_mut().insert(Correlation(correlation.clone()));
    request.extensions_mut().insert(door);
    if !request.body().is_end_stream() {
        request = request.map(|body| {
            Body::from_stream(Lingering(Some(body.into_data_stream()), api.stopping.clone()))
        });
    }

    let mut response = match UNHURRIED.iter().any(|end| route.ends_with(end)) {
        true => next.run(request).await,
        false => tokio::time::timeout(limit, next.run(request)).await.unwrap_or_else(|_| {
            let message = "the request ran out of time; send it again, which stores nothing twice";
            Failure::new(StatusCode::GATEWAY_TIMEOUT, "request_timeout", message).into_response()
        }),
    };
    if let Some(failure) = response.extensions_mut().remove::<Failure>() {
        response = failure.render(&correlation);
    }
    let headers = response.headers_mut();
    headers.insert(CORRELATION, HeaderValue::from_str(&correlation).expect("it is plain ASCII"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    api.traffic.note(route, response.status(), started.elapsed());
    response
}

/// A body whose rest is read and dropped for a while, if it is refused early. Many clients read no
/// answer until they have written all, and would see a broken pipe in place of the refusal.
struct Lingering(Option<BodyDataStream>, CancellationToken);

impl Stream for Lingering {
    type Item = Result<Bytes, axum::Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Self::Item>> {
        let next =
            ready!(self.0.as_mut().map_or(Poll::Ready(None), |it| it.poll_next_unpin(context)));
        self.0.take_if(|_| !matches!(next, Some(Ok(_))));
        Poll::Ready(next)
    }
}

impl Drop for Lingering {
    fn drop(&mut self) {
        if let Some(rest) = self.0.take() {
            let dropped = tokio::time::timeout(LINGER, rest.try_for_each(async |_| Ok(())));
            tokio::spawn(self.1.clone().run_until_cancelled_owned(dropped));
        }
    }
}

/// What is not a route is denied, so a caller without a key learns nothing of those that are.
pub(super) async fn no_route(method: Method, caller: Answered<Caller>) -> Answered {
    if method == Method::OPTIONS {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    caller.and(Err(Failure::denied("there is no such route; check the method and the path")))
}

/// The whole of a body that says that it is JSON.
pub(super) struct JsonBody(pub Bytes);

impl<S: Sync> FromRequest<S> for JsonBody {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Answered<Self> {
        let kind = text(request.headers(), "content-type").unwrap_or_default().to_ascii_lowercase();
        if !kind.contains("application/json") && !kind.contains("+json")
            || is_encoded(request.headers())
        {
            let message = "send `Content-Type: application/json`, and no `Content-Encoding`";
            return Err(Failure::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "unsupported_media_type",
                message,
            ));
        }
        let body = Limited::new(request.into_body(), BODY_BYTES_MAX).collect().await;
        let mut bytes = body
            .map_err(|error| match error.is::<LengthLimitError>() {
                true => Failure::new(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    "request_body_too_large",
                    "the body is larger than 1 MiB; send it to /api/v1/ingest",
                ),
                false => Failure::new(
                    StatusCode::BAD_REQUEST,
                    "malformed_json",
                    "the body was cut short",
                ),
            })?
            .to_bytes();
        let mark = "\u{feff}".as_bytes();
        Ok(Self(bytes.split_off(if bytes.starts_with(mark) { mark.len() } else { 0 })))
    }
}

pub(super) fn is_encoded(headers: &HeaderMap) -> bool {
    text(headers, "content-encoding").is_some_and(|encoding| encoding != "identity")
}

/// The parameters in a path, and those after it.
pub(super) struct InPath<T>(pub T);
pub(super) struct InQuery<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for InPath<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answered<Self> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|it| Failure::new(StatusCode::BAD_REQUEST, "missing_path_parameter", it))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for InQuery<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answered<Self> {
        serde_urlencoded::from_str(parts.uri.query().unwrap_or_default())
            .map(Self)
            .map_err(Failure::bad_query)
    }
}
