//! A shard's way through the log: handing its records to a crew, and committing what comes of them.

use super::Shared;
use super::crew::Crew;
use super::feed::{Delivery, Feed, Place};
use super::flights::{Flight, Flights, Progress};
use super::job::{Job, Want};
use super::lane::Lane;
use super::made::Made;
use super::queries::Queries;
use super::remote::Shift;
use super::worker::Scene;
use crate::plan::{service_path, tagged};
use crate::workflow::Setting;
use futures_lite::FutureExt;
use starplane_codec::{Limits, Validator};
use starplane_runtime::supervision::{Fault, Handle, HandleError, Reason};
use starplane_runtime::{Slice, lock};
use starplane_store::{Error, Logged};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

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
    pub normalization: Result<(), HandleError>,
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
            normalization: resolve("normalization").map(drop),
            only: only.map(String::from),
        }
    }
}

pub(super) struct Pass {
    pub shared: Arc<Shared>,
    pub place: Place,
    pub feed: Feed,
    pub crew: Crew,
    pub flights: Flights,
    pub slice: Slice,
    /// For what is stored or derived, and so is not held to the senders' limits.
    validator: Validator,
    /// The frames below this were finished with before this pass began.
    durable: u64,
    progress: Progress,
}

/// The fault of a shard whose store has failed it.
pub(super) fn lost(error: impl Into<Error>) -> Fault {
    Fault::new(Reason::MailboxFailure, error.into())
}

impl Pass {
    pub fn new(shared: Arc<Shared>, place: Place, feed: Feed, crew: Crew) -> Self {
        let (durable, (slice, progress)) = (feed.track.finished.get(), Default::default());
        let flights = Flights::new(shared.clone(), place.actor, feed.track.clone());
        let validator = shared.plan.validator(Limits::CEILING);
        Self { shared, place, feed, crew, flights, slice, validator, durable, progress }
    }

    fn lane(&self) -> &Lane {
        &self.shared.lanes[self.place.actor]
    }

    /// Whether its crew is still there.
    pub fn has_crew(&self) -> bool {
        !matches!(&self.crew, Crew::Away(session) if session.is_lost())
    }

    fn is_careful(&self, licence: &Licence) -> bool {
        licence.only.is_some() || self.lane().is_careful.load(Relaxed)
    }

    /// Handles a frame's records. Between turns on the executor it answers `queries`, and asks
    /// `may_go_on`. If that says no, it leaves the rest to be delivered again.
    pub async fn handle(
        &mut self,
        delivery: &Delivery,
        licence: &Licence,
        mut queries: Option<&mut Queries>,
        may_go_on: impl Fn() -> bool,
    ) -> Result<(), Fault> {
        let (shared, frame) = (self.shared.clone(), &delivery.frame);
        let (plan, is_durable) = (&*shared.plan, frame.start < self.durable);
        let (actor, normalization) = (&plan.actors[self.place.actor], &licence.normalization);
        let setting = Setting { plan, actor, generation: licence.generation, normalization };
        let scene =
            Scene { setting, is_careful: self.is_careful(licence), only: licence.only.as_deref() };
        if actor.is_monitor() && !is_durable {
            self.watch(frame, &scene, licence).await?;
        }
        let records: Vec<_> = delivery.picks.iter().map(|&it| frame.record(it as usize)).collect();
        let is_late = delivery.committed.is_none_or(|committed| committed.elapsed() > STALE);
        let names = records.iter().filter(|_| is_late && !is_durable).map(|logged| logged.name);
        let deleted = shared.store.deleted(names.collect()).await.map_err(lost)?;
        let want = |logged: &Logged| match deleted.binary_search(&logged.name) {
            _ if is_durable => Want::Nothing,
            Ok(_) if logged.label.kind.is_document() => Want::NoTransforms,
            _ => Want::Everything,
        };
        let replaced = |it: &Logged| it.replaces.filter(|_| Job::needs_previous(it, want(it)));
        let mut earlier = shared.store.read_ahead();
        for (position, logged) in records.iter().enumerate() {
            if let (0, Crew::Here(worker)) = (position % WARM_RECORDS, &self.crew) {
                worker.warm(&records[position..records.len().min(position + WARM_RECORDS)]);
            }
            let upcoming = || records[position..].iter().filter_map(replaced);
            let previous = match replaced(logged) {
                Some(address) => Some(earlier.get(address, upcoming).await.map_err(lost)?),
                None => None,
            };
            let pair = (logged, previous.as_ref());
            let job = Job::of(&shared, self.place, &mut self.validator, pair, want(logged));
            match (&mut self.crew, job) {
                (_, None) => {}
                (Crew::Here(worker), Some(job)) => worker.handle(&scene, &job)?,
                (Crew::Away(session), Some(job)) => session.push(&job, logged.dataset().as_bytes()),
            }
            if self.crew.is_full() {
                self.flush(licence).await?;
            }
            if self.slice.is_spent() {
                self.pause().await?;
                if let Some(queries) = &mut queries {
                    queries.attend(self, licence, frame.start).await?;
                }
                if !may_go_on() {
                    self.feed.undo(delivery);
                    return Ok(());
                }
            }
        }
        delivery.committed.inspect(|committed| self.lane().latency.record(committed.elapsed()));
        if !is_durable && frame.start >= shared.picker.opened && licence.only.is_none() {
            self.progress.load += delivery.load;
        }
        Ok(())
    }

    /// Gives up the executor for a turn.
    pub async fn pause(&mut self) -> Result<(), Fault> {
        self.slice.renew().await;
        self.flights.land_arrived()
    }

    /// Notes that the crew has been given every record below the feed's position.
    pub fn mark(&mut self) {
        self.progress.position = self.feed.position();
    }

    /// Sends what was made through ingest. Once it is committed, the cursor goes to the last mark.
    pub async fn flush(&mut self, licence: &Licence) -> Result<(), Fault> {
        self.collect(licence, false).await
    }

    /// Waits until the crew has handled all that it was given.
    pub async fn catch_up(&mut self, licence: &Licence) -> Result<(), Fault> {
        match self.crew {
            Crew::Here(_) => Ok(()),
            Crew::Away(_) => self.collect(licence, true).await,
        }
    }

    /// Waits until all that comes of the records so far is committed.
    pub async fn settle(&mut self, licence: &Licence) -> Result<(), Fault> {
        self.collect(licence, true).await?;
        self.flights.land_all().await
    }

    /// Waits until a batch is committed, or a remote crew has news. Giving up the wait loses
    /// nothing.
    pub async fn await_progress(&mut self) -> Result<(), Fault> {
        match &mut self.crew {
            Crew::Here(_) => self.flights.land_next().await,
            Crew::Away(session) => self.flights.land_next().or(session.await_reply()).await,
        }
    }

    /// Commits what the crew has made so far, or `in_full` all that it is going to.
    async fn collect(&mut self, licence: &Licence, in_full: bool) -> Result<(), Fault> {
        let progress = Progress { load: std::mem::take(&mut self.progress.load), ..self.progress };
        let is_careful = self.is_careful(licence);
        match &mut self.crew {
            Crew::Here(worker) => {
                let made = worker.output.take();
                self.commit(made, progress, licence).await?;
            }
            Crew::Away(session) => {
                let (generation, normalization) = (licence.generation, &licence.normalization);
                let shift = Shift { generation, is_careful, normalization: normalization.clone() };
                session.send(shift, progress)?;
            }
        }
        while let Crew::Away(session) = &mut self.crew
            && let Some((made, progress)) = session.next(in_full).await?
        {
            self.commit(made, progress, licence).await?;
        }
        Ok(())
    }

    async fn commit(
        &mut self,
        made: Made,
        progress: Progress,
        licence: &Licence,
    ) -> Result<(), Fault> {
        if licence.only.is_none() {
            lock(&self.lane().census)[self.place.shard] = self.crew.census();
        }
        let (batch, done) = made.hand_in(&self.shared, self.place.actor, &mut self.validator);
        let mut flight = Flight { ticket: None, bytes: 0, progress, done };
        if let Some(mut batch) = batch {
            let available = licence.ingest.iter().try_for_each(Handle::check);
            available.map_err(|error| Fault::new(Reason::MailboxFailure, error))?;
            let fed = batch.labels().filter_map(|(label, _)| tagged(label.route()));
            self.lane().feeds.fetch_or(fed.fold(1, |fed, actor| fed | 1 << actor), Relaxed);
            (batch.maker, flight.bytes) = (Some(licence.maker.clone()), batch.weight());
            flight.ticket = Some(self.shared.store.submit(batch).await.map_err(lost)?);
        }
        self.flights.add(flight).await
    }
}
