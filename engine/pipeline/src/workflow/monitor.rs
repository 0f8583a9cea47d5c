//! Monitors: workflows that look at the documents of every domain, with one state for all.
//!
//! A monitor has a subdomain to itself, with one shard, in the store's process. What is routed there
//! changes its state. Every other document passes before it as bytes, so that most cost only a scan.

use super::{Effects, Event, Installed, Rejection, Setback, Table};
use serde_json::Value;
use starplane_store::{Frame, Kind, Logged};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// What watches all documents. One that it takes counts from the next commit on.
pub trait Monitor: Default + Send + 'static {
    /// As for a [`Workflow`](super::Workflow).
    const VERSION: u32;
    /// The dtypes that it [learns](Monitor::learn) from.
    const ACCEPTS: &'static [&'static str];
    /// It sees all that is sent, and of what the engine derives, these dtypes.
    const DERIVED: &'static [&'static str];

    /// Takes a document that is routed to it, or the deletion of one.
    fn learn(&mut self, event: &Event) -> Result<(), Rejection>;

    /// How many things it watches for. With none, it is shown nothing.
    fn count(&self) -> usize;

    /// Whether a valid document may be worth inspecting. This is asked of each, so it must be quick.
    /// The token of its ID lies at `id`.
    fn notices(&mut self, document: &[u8], id: Range<usize>) -> bool;

    /// Looks at a document that it has noticed, at `now` seconds since the Unix epoch. It may be shown
    /// one again, so it should [send once](Effects::send_once).
    fn inspect(&mut self, event: &Event, now: i64, effects: &mut Effects) -> Result<(), Rejection>;

    /// Its state, for a checkpoint.
    fn save(&self) -> Vec<u8>;

    /// What [`Monitor::save`] saved, unless that cannot be read.
    fn load(bytes: &[u8]) -> Option<Self>;
}

/// A monitor as a table, whose first slot holds all of its state.
#[derive(Default)]
struct Watching<M> {
    monitor: M,
    is_loaded: bool,
}

impl Installed {
    pub(crate) fn monitor<M: Monitor>(name: &'static str) -> Self {
        Self {
            name,
            version: M::VERSION,
            accepts: M::ACCEPTS,
            emits: &[],
            mentions: &[],
            sends: true,
            watches: Some(M::DERIVED),
            new_table: Arc::new(|_, _| Box::new(Watching::<M>::default())),
        }
    }
}

impl<M: Monitor> Table for Watching<M> {
    fn handle(
        &mut self,
        _: usize,
        event: &Event,
        effects: &mut Effects,
        _: bool,
    ) -> Result<bool, Setback> {
        let handled = Setback::guard(|| match event.noticed {
            Some(now) => self.monitor.inspect(event, now, effects),
            None => self.monitor.learn(event),
        });
        handled.map(|()| event.restricted)
    }

    fn warm(&self, _: &[Logged]) {}

    fn notice(&mut self, frame: &Frame) -> Vec<usize> {
        if self.monitor.count() == 0 {
            return Vec::new();
        }
        let is_shown = |logged: &Logged| match logged.label.kind {
            Kind::Sent => true,
            Kind::Derived => M::DERIVED.iter().any(|dtype| logged.is_of(dtype)),
            _ => false,
        };
        let shown = frame.records().enumerate().filter(|it| is_shown(&it.1));
        // One that makes it crash is left to `inspect`, whose crashes are dealt with.
        let mut is_noticed = |logged: &Logged| {
            let notices = || self.monitor.notices(logged.body, logged.id_span().range());
            catch_unwind(AssertUnwindSafe(notices)).unwrap_or(true)
        };
        shown.filter(|it| is_noticed(&it.1)).map(|it| it.0).collect()
    }

    fn describe(&self, _: usize, _: u128) -> Option<(Value, bool)> {
        None
    }

    fn encode(&self, slot: usize) -> Result<Vec<u8>, rmp_serde::encode::Error> {
        Ok(if slot == 0 { self.monitor.save() } else { Vec::new() })
    }

    fn decode(&mut self, slot: usize, bytes: &[u8]) -> Option<()> {
        if slot == 0 {
            *self = Self { monitor: M::load(bytes)?, is_loaded: true };
        }
        self.is_loaded.then_some(())
    }

    fn census(&self) -> (u64, u64) {
        (self.monitor.count() as u64, 0)
    }
}
