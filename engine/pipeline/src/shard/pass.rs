//! A shard's way through the log: handling frames, and committing what comes of them.

use super::feed::{Delivery, Feed, Place};
use super::lane::{Lane, Load};
use super::worker::{Scene, Want, Worker};
use super::{Derivation, Shared};
use crate::plan::{service_path, tagged};
use crate::workflow::Setting;
use starplane_runtime::supervision::{Fault, Handle, HandleError, Reason};
use starplane_runtime::{Slice, Stopped, lock};
use starplane_store::{Error, Logged, Ticket};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How much of one actor's output may be on its way to the disk.
const IN_FLIGHT_BYTES_MAX: usize = 20 << 20;
const IN_FLIGHT_BATCHES_MAX: usize = 256;
/// How many records' states are fetched at once.
const WARM_RECORDS: usize = 64;
/// A record that has waited this long may have been deleted meanwhile.
const STALE: Duration = Duration::from_secs(1);

/// The handles that one generation works with.
pub(super) struct Licence {
    /// What is made is committed only while this is not fenced.
    pub maker: Handle,
    /// The generation of the actor's pool.
    pub generation: u64,
    /// Validation and persistence. An actor that does not declare them makes no documents.
    pub ingest: Vec<Handle>,
    pub normalization: Result<Handle, HandleError>,
    /// In a replay, the one workflow or transform that is to run.
    pub only: Option<String>,
}

impl Licence {
    /// What the component behind `maker` has declared that it uses.
    pub fn of(maker: &Handle, generation: u64, only: Option<&str>) -> Self {
        let resolve = |name| maker.resolve(&service_path(name));
        Self {
            maker: maker.clone(),
            generation,
            ingest: ["validation", "persistence"].into_iter().flat_map(resolve).collect(),
            normalization: resolve("normalization"),
            only: only.map(String::from),
        }
    }
}

/// How far the cursor may go once all before it is committed, and what that settles.
#[derive(Default)]
struct Progress {
    position: u64,
    load: Load,
    done: Derivation,
}

struct Flight {
    ticket: Option<Ticket>,
    bytes: usize,
    progress: Progress,
}

pub(super) struct Pass {
    pub shared: Arc<Shared>,
    pub place: Place,
    pub feed: Feed,
    pub worker: Worker,
    pub slice: Slice,
    /// The frames below this were finished with before this pass began.
    durable: u64,
    progress: Progress,
    flights: VecDeque<Flight>,
    /// What it has done, for one that is a replay.
    pub done: Derivation,
}

/// The fault of a shard whose store has failed it.
pub(super) fn lost(error: impl Into<Error>) -> Fault {
    Fault::new(Reason::MailboxFailure, error.into())
}

impl Pass {
    pub fn new(shared: Arc<Shared>, place: Place, feed: Feed, worker: Worker) -> Self {
        let (durable, (slice, progress, flights, done)) =
            (feed.track.finished.get(), Default::default());
        Self { shared, place, feed, worker, slice, durable, progress, flights, done }
    }

    pub fn lane(&self) -> &Lane {
        &self.shared.lanes[self.place.actor]
    }

    /// Handles a frame's records. Between turns on the executor it asks `may_go_on`, and if that
    /// says no, leaves the rest to be delivered again.
    pub async fn handle(
        &mut self,
        delivery: &Delivery,
        licence: &Licence,
        mut may_go_on: impl FnMut(&Self) -> bool,
    ) -> Result<(), Fault> {
        let (shared, frame) = (self.shared.clone(), &delivery.frame);
        let (plan, is_durable) = (&*shared.plan, frame.start < self.durable);
        let (actor, normalization) = (&plan.actors[self.place.actor], &licence.normalization);
        let setting = Setting { plan, actor, generation: licence.generation, normalization };
        let scene =
            Scene { shared: &shared, setting, place: self.place, only: licence.only.as_deref() };
        let records: Vec<_> = delivery.picks.iter().map(|&it| frame.record(it as usize)).collect();
        let is_late = delivery.committed.is_none_or(|committed| committed.elapsed() > STALE);
        let names = records.iter().filter(|_| is_late && !is_durable).map(|logged| logged.name);
        let deleted = shared.store.deleted(names.collect()).await.map_err(lost)?;
        let want = |logged: &Logged| match deleted.binary_search(&logged.name) {
            _ if is_durable => Want::Nothing,
            Ok(_) if logged.label.kind.is_document() => Want::NoTransforms,
            _ => Want::Everything,
        };
        let replaced = |it: &Logged| it.replaces.filter(|_| Worker::needs_previous(it, want(it)));
        let mut earlier = shared.store.read_ahead();
        for (position, logged) in records.iter().enumerate() {
            if position % WARM_RECORDS == 0 {
                self.worker.warm(&records[position..records.len().min(position + WARM_RECORDS)]);
            }
            match replaced(logged) {
                None => self.worker.handle(&scene, logged, None, want(logged))?,
                Some(address) => {
                    let upcoming = || records[position..].iter().filter_map(replaced);
                    let previous = earlier.get(address, upcoming).await.map_err(lost)?;
                    self.worker.handle(&scene, logged, Some(&previous), want(logged))?;
                }
            }
            if self.worker.output.is_full() {
                self.flush(licence).await?;
            }
            if self.slice.is_spent() && !self.pause(&mut may_go_on).await? {
                self.feed.undo(delivery);
                return Ok(());
            }
        }
        delivery.committed.inspect(|committed| self.lane().latency.record(committed.elapsed()));
        if !is_durable && frame.start >= shared.picker.opened && licence.only.is_none() {
            self.progress.load += delivery.load;
        }
        Ok(())
    }

    /// Gives up the executor for a turn.
    pub async fn pause(&mut self, may_go_on: impl FnOnce(&Self) -> bool) -> Result<bool, Fault> {
        self.slice.renew().await;
        while self.land(None)? {}
        Ok(may_go_on(self))
    }

    /// Notes that every record below the feed's position has been handled.
    pub fn mark(&mut self) {
        self.progress.position = self.feed.position();
    }

    /// Sends what was made through ingest. Once it is committed, the cursor goes to the last mark.
    pub async fn flush(&mut self, licence: &Licence) -> Result<(), Fault> {
        let Worker { output, validator, .. } = &mut self.worker;
        let (made, done) =
            output.take(&self.shared, &self.shared.plan.actors[self.place.actor].path, validator);
        let progress =
            Progress { done, load: std::mem::take(&mut self.progress.load), ..self.progress };
        let mut flight = Flight { ticket: None, bytes: 0, progress };
        if let Some(mut batch) = made {
            let available = licence.ingest.iter().try_for_each(Handle::check);
            available.map_err(|error| Fault::new(Reason::MailboxFailure, error))?;
            let fed = batch.labels().filter_map(|(label, _)| tagged(label.route()));
            self.lane().feeds.fetch_or(fed.fold(1, |fed, actor| fed | 1 << actor), Relaxed);
            (batch.maker, flight.bytes) = (Some(licence.maker.clone()), batch.weight());
            flight.ticket = Some(self.shared.store.submit(batch).await.map_err(lost)?);
        }
        self.flights.push_back(flight);
        while self.land(None)? {}
        let bytes_max = IN_FLIGHT_BYTES_MAX / self.place.shards;
        while self.flights.len() > IN_FLIGHT_BATCHES_MAX
            || self.flights.iter().map(|flight| flight.bytes).sum::<usize>() > bytes_max
        {
            self.land_next().await?;
        }
        Ok(())
    }

    /// Flushes, and waits until all is committed.
    pub async fn settle(&mut self, licence: &Licence) -> Result<(), Fault> {
        self.flush(licence).await?;
        while !self.flights.is_empty() {
            self.land_next().await?;
        }
        Ok(())
    }

    /// Waits for the oldest batch that is on its way, or for ever if there is none. Giving up the
    /// wait loses nothing.
    pub async fn land_next(&mut self) -> Result<(), Fault> {
        let receipt = match self.flights.front_mut().map(|flight| &mut flight.ticket) {
            None => std::future::pending().await,
            Some(None) => None,
            Some(Some(ticket)) => Some(ticket.await.map_err(|_| lost(Stopped))?),
        };
        self.land(receipt)?;
        while self.land(None)? {}
        Ok(())
    }

    /// Moves the cursor past the oldest flight, if that has landed.
    fn land(&mut self, mut receipt: Option<starplane_store::Receipt>) -> Result<bool, Fault> {
        let Some(Flight { ticket, progress, .. }) = self.flights.front_mut() else {
            return Ok(false);
        };
        if let Some(ticket) = ticket {
            if receipt.is_none() {
                receipt = ticket.try_recv().map_err(|_| lost(Stopped))?;
            }
            let Some(receipt) = receipt else { return Ok(false) };
            progress.done.count(&receipt);
        }
        let Progress { position, load, done } = std::mem::take(progress);
        self.flights.pop_front();
        self.done += done;
        let lane = self.lane();
        *lock(&lane.done) += done;
        lane.processed.fetch_add(load.records, Relaxed);
        lane.backlog.subtract(load);
        self.feed.track.finished.raise(position);
        lane.eased.bump();
        Ok(true)
    }
}
