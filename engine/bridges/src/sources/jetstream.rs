//! Bluesky's Jetstream, which plays back from a time.

use super::collector::collect;
use super::websocket::Socket;
use crate::routes::post::Post;
use crate::routes::session::Session;
use reqwest::Url;
use serde::Deserialize;
use starplane_pipeline::Gateway;

/// Jetstream's makers advise going back a few seconds, so that nothing is missed.
const REWIND_US: u64 = 5_000_000;
/// A cursor is a time, and so holds on any server.
const FEED: &str = "jetstream";

#[derive(Deserialize)]
struct Event {
    time_us: u64,
}

/// One session.
pub(super) async fn follow(post: &Post, gateway: &Gateway, configured: &Url) -> Session {
    collect(post, gateway, FEED, async |collector| {
        let resume = collector.resume.as_ref().and_then(|it| it.parse::<u64>().ok());
        let cursor = resume.map(|it| ("cursor", it.saturating_sub(REWIND_US).max(1).to_string()));
        let is_kept = |name: &str| name != "compress" && (name != "cursor" || cursor.is_none());
        let mut url = configured.clone();
        url.query_pairs_mut()
            .clear()
            .extend_pairs(configured.query_pairs().filter(|it| is_kept(&it.0)))
            .extend_pairs(&cursor);
        let mut socket = Socket::connect(post, &url, None).await?;
        if !url.query_pairs().any(|it| it.0 == "cursor") {
            collector.begin(jiff::Timestamp::now().as_microsecond().to_string())?;
        }
        loop {
            let text = socket.next().await?;
            let position =
                serde_json::from_slice(&text).ok().map(|it: Event| it.time_us.to_string());
            collector.store(text, position).await?;
        }
    })
    .await
}
