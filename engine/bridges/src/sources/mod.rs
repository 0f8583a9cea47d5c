//! Live feeds: radio receivers, Jetstream, Mastodon and log files. `docs/sources.md` describes them.

mod collector;
mod file;
mod jetstream;
mod mastodon;
mod radio;
mod websocket;

use crate::rabbitmq;
use crate::routes::post::Post;
use starplane_pipeline::transport::{Count, Feed};
use starplane_pipeline::{Answer, Gateway, Terms};
use std::time::Duration;

/// The longest wait between attempts to reach someone else's service.
const PLATFORM_PAUSE_MAX: Duration = Duration::from_secs(120);

/// One life of a source.
pub(crate) fn serve(post: &Post, gateway: &Gateway) -> Result<(), String> {
    match post.plan().feed.as_ref().expect("a source has one") {
        Feed::Tcp(address) => radio::connect(post, gateway, address),
        Feed::Udp(address) => radio::listen(post, gateway, *address),
        Feed::Jetstream(url) => post.persist_within(PLATFORM_PAUSE_MAX, async || {
            jetstream::follow(post, gateway, url).await
        }),
        Feed::Mastodon(feed) => post.persist_within(PLATFORM_PAUSE_MAX, async || {
            mastodon::follow(post, gateway, feed).await
        }),
        Feed::File(path) => post.persist(async || file::follow(post, gateway, path).await),
        Feed::Queue(name) => post.persist(async || rabbitmq::decode(post, gateway, name).await),
    }
}

impl Post {
    /// A source cannot ask for anything again, so it waits for a domain that lags.
    pub fn source_terms(&self) -> Terms {
        Terms {
            decoding: self.plan().decoding.clone(),
            waits: true,
            is_deaf: true,
            ..Terms::default()
        }
    }

    /// Where a source's records are said to be from.
    pub fn source_origin(&self) -> String {
        format!("source/{}", self.plan().name)
    }

    pub fn count_received(&self, bytes: usize) {
        self.count(Count::Received, 1);
        self.count(Count::ReceivedBytes, bytes as u64);
    }

    /// Noise is no fault of a receiver's, so only its sensor counts that.
    pub fn count_refusals(&self, answer: &Answer) {
        let noise = answer.readout.noise.values().sum::<u64>() - answer.readout.unsampled;
        let problem = "refused a record; see `starplane quarantine list`";
        self.warn(Count::RecordsRefused, answer.counts.refused().saturating_sub(noise), problem);
    }
}
