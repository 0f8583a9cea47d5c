//! One session with a platform, and the checkpoint that the next goes on from.
//!
//! The checkpoint passes a record only once that is durable. So after a crash some records come
//! again, and are duplicates.

use crate::memo;
use crate::routes::post::Post;
use crate::routes::session::{Break, Session};
use bytes::Bytes;
use futures_lite::FutureExt;
use serde::{Deserialize, Serialize};
use starplane_pipeline::{Funnel, Gateway, Offer};
use starplane_runtime::Stopped;
use std::cell::{Cell, RefCell};
use std::time::Duration;

const SAVE_EVERY: Duration = Duration::from_secs(1);

#[derive(Clone, Serialize, Deserialize)]
struct Saved {
    /// What the position is in. It means nothing in another feed.
    feed: String,
    position: String,
}

/// Positions are numbers or like them: the longer is the later.
pub(super) fn order(position: &str) -> (usize, &str) {
    (position.len(), position)
}

struct Checkpoint<'a> {
    post: &'a Post,
    gateway: &'a Gateway,
    feed: &'a str,
    /// What is durable, and what of that has been saved.
    reached: RefCell<Option<String>>,
    saved: RefCell<Option<String>>,
}

impl Checkpoint<'_> {
    fn file(&self) -> String {
        format!("source-{}.json", self.post.plan().name)
    }

    fn reach(&self, position: String) {
        let mut reached = self.reached.borrow_mut();
        if reached.as_deref().is_none_or(|known| order(known) < order(&position)) {
            *reached = Some(position);
        }
    }

    /// This blocks, but only its source's own thread.
    fn save(&self) -> Session {
        let Some(position) =
            self.reached.borrow().clone().filter(|it| Some(it) != self.saved.borrow().as_ref())
        else {
            return Ok(());
        };
        let saved = Saved { feed: self.feed.into(), position };
        memo::write(&self.gateway.plan().data_dir, &self.file(), &saved).map_err(Break::Outage)?;
        self.saved.replace(Some(saved.position));
        Ok(())
    }
}

/// The way in for a session's records.
pub(super) struct Collector<'a> {
    /// Where the last session got to.
    pub resume: Option<String>,
    checkpoint: &'a Checkpoint<'a>,
    funnel: Funnel<Option<String>>,
    /// Whether no record of its feed has ever had a position.
    is_fresh: Cell<bool>,
}

impl Collector<'_> {
    /// Says where a fresh feed is. After a break, it would otherwise go on from wherever it then was.
    pub fn begin(&self, position: String) -> Session {
        self.checkpoint.reached.replace(Some(position));
        self.checkpoint.save()
    }

    /// Stores a text. With a `position`, nothing up to that is to be asked for again.
    pub async fn store(&self, text: Bytes, position: Option<String>) -> Session {
        let Self { checkpoint, funnel, .. } = self;
        if let Some(first) = position.as_ref().and_then(|it| it.parse::<u128>().ok())
            && self.is_fresh.take()
        {
            self.begin(first.saturating_sub(1).to_string())?;
        }
        checkpoint.post.count_received(text.len());
        Ok(funnel.offer(position, Offer::Text(text)).await?)
    }
}

/// Runs `read` until it fails or the source is to stop, and then waits for what it has stored.
pub(super) async fn collect(
    post: &Post,
    gateway: &Gateway,
    feed: &str,
    read: impl AsyncFnOnce(&Collector) -> Session,
) -> Session {
    let (reached, saved) = Default::default();
    let checkpoint = &Checkpoint { post, gateway, feed, reached, saved };
    let last: Option<Saved> =
        memo::read(&gateway.plan().data_dir, &checkpoint.file()).map_err(Break::Mistake)?;
    let resume = last.filter(|it| it.feed == feed).map(|it| it.position);
    checkpoint.saved.replace(resume.clone());
    checkpoint.reached.replace(resume.clone());
    let (funnel, storing) = gateway.funnel(
        &post.source_origin(),
        post.source_terms(),
        |position: Option<String>, answer| {
            post.count_refusals(&answer);
            position.into_iter().for_each(|it| checkpoint.reach(it));
        },
    );
    let reading = async {
        let collector = Collector { is_fresh: resume.is_none().into(), resume, checkpoint, funnel };
        let saving = async {
            while tokio::time::timeout(SAVE_EVERY, post.stopping()).await.is_err() {
                checkpoint.save()?;
            }
            Ok(())
        };
        Ok::<_, Stopped>(saving.or(read(&collector)).await)
    };
    let (ended, ()) = futures_lite::future::try_zip(reading, storing).await?;
    checkpoint.save().and(ended)
}
