//! A WebSocket that is only listened to, and what a platform's refusals mean.

use crate::routes::post::Post;
use crate::routes::session::{Break, Session};
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use jiff::Timestamp;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, RETRY_AFTER, USER_AGENT};
use reqwest::{StatusCode, Url};
use starplane_pipeline::transport::Count;
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream};

pub(super) const AGENT: &str = concat!("starplane/", env!("CARGO_PKG_VERSION"));
/// How long a server has to answer anything.
pub(super) const PATIENCE: Duration = Duration::from_secs(30);
/// A server's word on how long to wait is taken within these, in seconds. Without it, the wait is the
/// usual one.
const WAIT_SECONDS: (f64, f64) = (1.0, 3600.0);
const USUAL_WAIT_SECONDS: f64 = 60.0;

/// How long a server asks to be left alone.
pub(super) fn wait_in(headers: &HeaderMap) -> Duration {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let date = |text: &str| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
    // Its own clock, since ours may differ.
    let now = header("date").and_then(date).unwrap_or_else(Timestamp::now);
    let until = |time: Timestamp| time.duration_since(now).as_secs_f64();
    let retry = header(RETRY_AFTER.as_str())
        .and_then(|it| it.parse::<u32>().ok().map(f64::from).or(date(it).map(until)));
    let seconds = retry.or_else(|| header("x-ratelimit-reset")?.parse().ok().map(until));
    Duration::from_secs_f64(
        seconds.unwrap_or(USUAL_WAIT_SECONDS).clamp(WAIT_SECONDS.0, WAIT_SECONDS.1),
    )
}

/// What an answer that is no success means.
pub(super) fn refusal(post: &Post, status: StatusCode, headers: &HeaderMap) -> Break {
    let said = format!("{} answers {status}", post.plan().addresses[0]);
    match status.as_u16() {
        429 => Break::Limit(said, wait_in(headers)),
        503 if headers.contains_key(RETRY_AFTER) => Break::Limit(said, wait_in(headers)),
        401 | 403 => Break::Mistake(format!("{said}; it needs a `token` that may read statuses")),
        300..408 => Break::Mistake(format!("{said}; check `connect`")),
        _ => Break::Outage(said),
    }
}

pub(super) fn outage(post: &Post, problem: impl std::fmt::Display) -> Break {
    Break::Outage(format!("cannot read from {}: {problem}", post.plan().addresses[0]))
}

pub(super) struct Socket<'a> {
    post: &'a Post,
    stream: WebSocketStream<MaybeTlsStream<TcpStream>>,
}

impl<'a> Socket<'a> {
    pub async fn connect(post: &'a Post, url: &Url, token: Option<&str>) -> Session<Self> {
        let mut request = url.as_str().into_client_request().map_err(|it| outage(post, it))?;
        request.headers_mut().insert(USER_AGENT, HeaderValue::from_static(AGENT));
        if let Some(token) = token {
            let bearer = format!("Bearer {token}").try_into().expect("the plan has checked it");
            request.headers_mut().insert(AUTHORIZATION, bearer);
        }
        match timeout(PATIENCE, tokio_tungstenite::connect_async(request)).await {
            Ok(Ok((stream, _))) => {
                post.count(Count::Connections, 1);
                post.working();
                Ok(Self { post, stream })
            }
            Ok(Err(Error::Http(response))) => {
                Err(refusal(post, response.status(), response.headers()))
            }
            Ok(Err(error)) => Err(outage(post, error)),
            Err(_) => Err(outage(post, "it does not answer")),
        }
    }

    /// The next text. A feed may well be quiet, but its server must answer a ping.
    pub async fn next(&mut self) -> Session<Bytes> {
        let (post, mut is_pinged) = (self.post, false);
        loop {
            let Ok(next) = timeout(PATIENCE, self.stream.next()).await else {
                if std::mem::replace(&mut is_pinged, true) {
                    return Err(outage(post, "it does not answer"));
                }
                self.stream
                    .send(Message::Ping(Bytes::new()))
                    .await
                    .map_err(|it| outage(post, it))?;
                continue;
            };
            match next.transpose().map_err(|it| outage(post, it))? {
                Some(message @ (Message::Text(_) | Message::Binary(_))) => {
                    return Ok(message.into_data());
                }
                None | Some(Message::Close(_)) => {
                    return Err(outage(post, "it has closed the connection"));
                }
                Some(_) => is_pinged = false,
            }
        }
    }
}
