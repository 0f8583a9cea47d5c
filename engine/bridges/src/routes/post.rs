//! One life of one route, as the code on its thread sees it: its counts, its health, its stop and
//! its place in the log.

use futures_lite::FutureExt;
use starplane_pipeline::transport::{Count, Pattern, Transport, TransportPlan};
use starplane_pipeline::{Gateway, Page};
use starplane_runtime::Watermark;
use starplane_runtime::supervision::{Life, Trouble};
use starplane_store::{Error, Logged};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// How long a route that is stopping waits for what it has taken to be answered.
pub(crate) const LAST_ANSWERS: Duration = Duration::from_secs(5);

/// This many of a route's refusals are named in the log. The rest are only counted.
const WARNINGS_MAX: u64 = 5;

pub(crate) struct Post {
    pub transport: Arc<Transport>,
    /// A client's reactor has no supervisor.
    life: Option<Life>,
    /// Raised when it is to stop.
    stopping: Watermark,
    /// What is wrong, by the part that says so.
    pub(super) troubles: RefCell<BTreeMap<usize, String>>,
    pub(super) has_started: Cell<bool>,
}

impl Post {
    pub fn new(transport: Arc<Transport>, life: Option<Life>, stopping: Watermark) -> Self {
        Self { transport, life, stopping, troubles: RefCell::default(), has_started: false.into() }
    }

    pub fn plan(&self) -> &TransportPlan {
        &self.transport.plan
    }

    #[inline]
    pub fn count(&self, count: Count, amount: u64) {
        self.transport.meter.add(count, amount);
    }

    /// Counts something that went wrong, and names the first few in the log.
    pub fn warn(&self, count: Count, amount: u64, problem: impl std::fmt::Display) {
        if amount > 0 && self.transport.meter.get(count) < WARNINGS_MAX {
            tracing::warn!("{}: {problem}", self.plan().path());
        }
        self.count(count, amount);
    }

    /// Says that it has started.
    pub fn ready(&self) {
        if !self.has_started.replace(true) {
            self.life.iter().for_each(Life::ready);
        }
    }

    /// Says what keeps one of its parts from working, or that nothing does.
    pub fn report(&self, part: usize, cause: Option<&str>) {
        let mut troubles = self.troubles.borrow_mut();
        match cause {
            Some(cause) => troubles.insert(part, cause.into()),
            None => troubles.remove(&part),
        };
        let first = troubles.values().next().cloned();
        let trouble = first.map(|cause| Trouble { cause, is_lasting: false });
        self.life.iter().for_each(|life| life.report(trouble.clone()));
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.get() > 0
    }

    pub async fn stopping(&self) {
        self.stopping.reached(1).await;
    }

    /// The route's next records that are `wanted`, unless it is stopping and has sent them all.
    pub async fn next_page(
        &self,
        gateway: &Gateway,
        position: u64,
        wanted: impl Fn(&Logged) -> bool,
    ) -> Result<Option<Page>, Error> {
        let (plan, committed) = (self.plan(), gateway.store().committed());
        committed.reached(position + 1).or(self.stopping()).await;
        if committed.get() <= position {
            return Ok(None);
        }
        let page =
            gateway.page(position, &plan.grant, |it| wanted(it) && plan.sends(&it.dtype())).await?;
        self.count(Count::Withheld, page.withheld);
        if plan.pattern != Pattern::Scanner {
            gateway.audit().page_read(&format!("transports/{}", plan.name), &page)?;
        }
        Ok(Some(page))
    }
}
