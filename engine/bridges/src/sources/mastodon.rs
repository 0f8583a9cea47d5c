//! Mastodon. Its stream has no cursor, so what came while we were away is read from the timeline.

use super::collector::{Collector, collect, order};
use super::websocket::{AGENT, PATIENCE, Socket, outage, refusal, wait_in};
use crate::routes::post::Post;
use crate::routes::session::{Break, Session, root};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use reqwest::{Client, Url};
use serde::Deserialize;
use serde_json::Value;
use starplane_codec::quote;
use starplane_pipeline::Gateway;
use starplane_pipeline::transport::{Count, MastodonFeed};
use std::cell::Cell;
use std::time::Duration;

/// The most statuses that a server gives at once.
const PAGE: &str = "40";
const ANSWER_BYTES_MAX: usize = 64 << 20;
/// The part of the route that reports a rate limit.
const LIMITED: usize = 1;

#[derive(Deserialize)]
struct Event {
    event: Option<String>,
    payload: Option<String>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Status {
    id: String,
}

struct Server<'a> {
    post: &'a Post,
    feed: &'a MastodonFeed,
    client: Client,
    /// How long to wait before the next request.
    rest: Cell<Duration>,
}

/// One session.
pub(super) async fn follow(post: &Post, gateway: &Gateway, feed: &MastodonFeed) -> Session {
    let client = Client::builder().user_agent(AGENT).no_proxy().timeout(PATIENCE).build();
    let server = Server {
        post,
        feed,
        client: client.map_err(|it| outage(post, it))?,
        rest: Cell::default(),
    };
    let name =
        format!("{}{}", post.plan().addresses[0], &feed.timeline[url::Position::BeforePath..]);
    collect(post, gateway, &name, async |collector| {
        let url = server.streaming_url().await?;
        if collector.resume.is_none() {
            server.newest().await?.into_iter().try_for_each(|id| collector.begin(id))?;
        }
        let socket = Socket::connect(post, &url, feed.token.as_deref()).await?;
        let is_caught_up = Cell::new(collector.resume.is_none());
        let catching_up =
            async { server.catch_up(collector).await.map(|()| is_caught_up.set(true)) };
        futures_lite::future::try_zip(server.listen(socket, collector, &is_caught_up), catching_up)
            .await
            .map(drop)
    })
    .await
}

impl Server<'_> {
    async fn get(&self, url: Url) -> Session<Bytes> {
        tokio::time::sleep(self.rest.take()).await;
        let (post, mut request) = (self.post, self.client.get(url));
        if let Some(token) = &self.feed.token {
            request = request.bearer_auth(token);
        }
        let response = request.send().await.map_err(|it| outage(post, root(&it)))?;
        let (status, headers) = (response.status(), response.headers());
        if !status.is_success() {
            return Err(refusal(post, status, headers));
        } else if headers.get("x-ratelimit-remaining").is_some_and(|it| it == "0") {
            self.rest.set(wait_in(headers));
        }
        let body = Limited::new(reqwest::Body::from(response), ANSWER_BYTES_MAX).collect().await;
        Ok(body.map_err(|it| outage(post, it))?.to_bytes())
    }

    /// A server may stream from another host, which it names.
    async fn streaming_url(&self) -> Session<Url> {
        let own = &self.feed.server;
        let scheme = if own.scheme() == "https" { "wss" } else { "ws" };
        let about: Value = match self.get(own.join("api/v2/instance").expect("it is a path")).await
        {
            Err(Break::Mistake(_)) => Value::Null,
            answer => serde_json::from_slice(&answer?).unwrap_or_default(),
        };
        let named =
            about["configuration"]["urls"]["streaming"].as_str().and_then(|it| Url::parse(it).ok());
        let mut url =
            named.filter(|it| ["wss", scheme].contains(&it.scheme())).unwrap_or_else(|| {
                let mut url = own.clone();
                url.set_scheme(scheme).expect("both are of the web");
                url
            });
        url.set_path("/api/v1/streaming");
        url.query_pairs_mut().clear().extend_pairs(&self.feed.stream);
        Ok(url)
    }

    /// The ID of the last status in the timeline, if that may be read.
    async fn newest(&self) -> Session<Option<String>> {
        let mut url = self.feed.timeline.clone();
        url.query_pairs_mut().append_pair("limit", "1");
        let statuses = match self.get(url).await {
            Err(Break::Mistake(_)) => None,
            page => serde_json::from_slice::<Vec<Status>>(&page?).ok(),
        };
        Ok(statuses.map(|mut all| all.pop().map_or("0".into(), |it| it.id)))
    }

    /// The checkpoint must not pass the gap before that is filled.
    async fn listen(
        &self,
        mut socket: Socket<'_>,
        collector: &Collector<'_>,
        is_caught_up: &Cell<bool>,
    ) -> Session {
        loop {
            let text = socket.next().await?;
            let position = match serde_json::from_slice(&text) {
                Ok(Event { error: Some(error), .. }) => {
                    return Err(Break::Mistake(format!("the server says {}", quote(&error))));
                }
                Ok(Event { event: Some(event), payload: Some(status), .. })
                    if event == "update" && is_caught_up.get() =>
                {
                    serde_json::from_str(&status).ok().map(|it: Status| it.id)
                }
                _ => None,
            };
            collector.store(text, position).await?;
        }
    }

    async fn catch_up(&self, collector: &Collector<'_>) -> Session {
        let (post, mut next) = (self.post, collector.resume.clone());
        while let Some(after) = next.take() {
            let mut url = self.feed.timeline.clone();
            url.query_pairs_mut().append_pair("min_id", &after).append_pair("limit", PAGE);
            match self.get(url).await {
                Err(Break::Limit(cause, wait)) => {
                    post.hindered(LIMITED, Some(&format!("{cause}; it catches up in {wait:.0?}")));
                    self.rest.set(wait);
                    next = Some(after);
                }
                Err(Break::Mistake(cause)) => {
                    post.warn(
                        Count::Dropped,
                        1,
                        format_args!("cannot read what came meanwhile: {cause}"),
                    );
                }
                page => {
                    let page = page?;
                    let statuses: Vec<Status> = serde_json::from_slice(&page)
                        .map_err(|_| outage(post, "its timeline is no list of statuses"))?;
                    let newest = statuses.iter().map(|it| order(&it.id)).max();
                    next = newest.filter(|it| *it > order(&after)).map(|it| it.1.into());
                    post.hindered(LIMITED, None);
                    collector.store(page, next.clone()).await?;
                }
            }
        }
        Ok(())
    }
}
