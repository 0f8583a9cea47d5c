//! What the services share: their place in the log, and the loop of those that keep it with the store.

use crate::routes::post::Post;
use crate::routes::session::{Break, Session};
use futures_lite::FutureExt;
use starplane_pipeline::transport::{Count, Standing};
use starplane_pipeline::{Declined, Gateway, Page};
use starplane_runtime::{Watermark, lock};
use starplane_store::{Error, Logged};
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// The longest pause before a service tries again.
const PAUSE_MAX: Duration = Duration::from_secs(30);

impl From<Declined> for Break {
    fn from(declined: Declined) -> Self {
        Self::Outage(declined.to_string())
    }
}

impl Post {
    /// Whether it has been asked to go through the whole log again.
    pub(super) fn take_rewind(&self) -> bool {
        self.transport.rewinds.swap(false, SeqCst)
    }

    /// Says that it has started, and how it can be watched and asked.
    pub(super) fn stand(&self, position: &Watermark, handle: Arc<dyn Any + Send + Sync>) {
        *lock(&self.transport.standing) = Some(Standing { position: position.clone(), handle });
        self.ready();
    }

    /// The `wanted` records from `position` on, which must be short of the log's end.
    pub(super) async fn read(
        &self,
        gateway: &Gateway,
        position: u64,
        wanted: impl Fn(&Logged) -> bool,
    ) -> Result<Page, Error> {
        let page = gateway.page(position, &self.plan().grant, wanted).await?;
        self.count(Count::Received, page.records().count() as u64);
        Ok(page)
    }

    /// Gives `take` each page that has `wanted` records, until the stop. The cursor passes a page only
    /// when that has ended well, so `take` must bear being given one again.
    pub(super) fn follow(
        &self,
        gateway: &Gateway,
        wanted: impl Fn(&Logged) -> bool,
        take: impl AsyncFn(&Page) -> Session,
    ) -> Result<(), String> {
        let cursor = &self.transport.cursor;
        let position = Watermark::new(if self.take_rewind() { 0 } else { cursor.get() });
        self.stand(&position, Arc::new(()));
        let pages = async || loop {
            gateway.store().committed().reached(position.get() + 1).await;
            let page = self.read(gateway, position.get(), &wanted).await?;
            if page.records().next().is_some() {
                take(&page).await?;
            }
            position.raise(page.end);
            cursor.raise(page.end);
            self.working();
        };
        let stopping = async || {
            self.stopping().await;
            Ok(())
        };
        self.persist_within(PAUSE_MAX, async || stopping().or(pages()).await)
    }
}
