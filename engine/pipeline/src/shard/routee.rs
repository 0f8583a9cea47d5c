//! A shard as a supervised component.
//!
//! A life that ends as it was asked to leaves its state to the next. After any other end, the state
//! is restored from the last checkpoint and the log. So it is when a remote crew is lost, but that
//! is no fault of the shard's: it reports the trouble, and waits.

use super::Shared;
use super::checkpoint::Checkpoint;
use super::crew::Crew;
use super::feed::{Feed, Place};
use super::lane::{Inboxes, Parcel};
use super::pass::{Licence, Pass, lost};
use super::queries::Queries;
use futures_lite::FutureExt;
use starplane_runtime::Slice;
use starplane_runtime::mailbox::Receiver;
use starplane_runtime::supervision::{Actor, Fault, Life, Reason, Stop, Trouble};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How much log a crash, or a stop, may leave to be read again.
const CHECKPOINT_BYTES: u64 = 2 << 30;
const CHECKPOINT_AT_STOP_BYTES: u64 = 4 << 20;
/// While frames keep coming, what is made of them leaves this often.
const FLUSH_EVERY: Duration = Duration::from_millis(2);
/// A remote crew is tried again this often, and sooner if its link comes up.
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// Once it has been away for this long, those who wait for its work are told so.
const ABSENCE: Duration = Duration::from_secs(5);

pub(crate) struct Routee {
    shared: Arc<Shared>,
    place: Place,
    parcels: Receiver<Parcel>,
    queries: Queries,
    checkpoints: Vec<Checkpoint>,
    kept: Option<Pass>,
}

impl Actor for Routee {
    async fn live(&mut self, life: &Life) -> Result<(), Fault> {
        let licence = Licence::of(life.handle(), life.supervisor_generation(), None);
        let mut away_since = None;
        loop {
            let cause = match self.serve(life, &licence, &mut away_since).await {
                Err(Fault { reason: Reason::TransportFailure, error, .. }) => error,
                Err(fault) if fault.reason == Reason::HandlerFailure => {
                    self.shared.lanes[self.place.actor].take_care();
                    return Err(fault);
                }
                ending => return ending,
            };
            let is_lasting = away_since.get_or_insert_with(Instant::now).elapsed() >= ABSENCE;
            life.report(Some(Trouble { cause, is_lasting }));
            life.ready();
            self.await_link(life).await;
            if life.stop_request().is_some() {
                return Ok(());
            }
        }
    }
}

impl Routee {
    pub fn new(shared: &Arc<Shared>, actor: usize, shard: usize, inboxes: Inboxes) -> Self {
        let (shared, Inboxes { parcels, queries }) = (shared.clone(), inboxes);
        let place = Place { actor, shard, shards: shared.plan.actors[actor].shards };
        Self {
            shared,
            place,
            parcels,
            queries: Queries { inbox: queries, held: Vec::new() },
            checkpoints: Vec::new(),
            kept: None,
        }
    }

    /// Works with one crew, until it is told to stop.
    async fn serve(
        &mut self,
        life: &Life,
        licence: &Licence,
        away_since: &mut Option<Instant>,
    ) -> Result<(), Fault> {
        let mut pass = match self.kept.take().filter(Pass::has_crew) {
            Some(pass) => pass,
            None if self.sleeps_through(life).await => return Ok(()),
            None => self.restore().await?,
        };
        life.report(None);
        life.ready();
        let (began, worked) = (pass.feed.track.finished.get(), self.work(&mut pass, life, licence));
        let worked = worked.await;
        // A crew that is lost again on the same record has not really come back.
        if pass.feed.track.finished.get() > began || pass.feed.track.is_caught_up() {
            *away_since = None;
        }
        worked?;
        pass.settle(licence).await?;
        let resume = pass.feed.position();
        self.checkpoint(&mut pass, licence, resume, CHECKPOINT_AT_STOP_BYTES).await?;
        self.kept = Some(pass);
        Ok(())
    }

    /// In an engine that does one job, waits until the shard is needed, so that a large state is not
    /// loaded for nothing. Says whether it was told to stop first.
    async fn sleeps_through(&mut self, life: &Life) -> bool {
        let track = &self.shared.lanes[self.place.actor].tracks[self.place.shard];
        if !self.shared.plan.is_batch || self.shared.link_of(self.place.actor).is_some() {
            return false;
        }
        life.ready();
        let asked = async { self.queries.held.extend(self.queries.inbox.recv().await) };
        let told = async { _ = life.stop_requested().await };
        track.wanted.reached(track.finished.get() + 1).or(asked).or(told).await;
        track.is_caught_up() && life.stop_request().is_some()
    }

    /// Waits until it is worth trying a remote crew again. Its records wait on disk meanwhile.
    async fn await_link(&mut self, life: &Life) {
        let link = self.shared.link_of(self.place.actor).expect("only a link fails so");
        let parcels = &self.parcels;
        let discard = async { while parcels.recv().await.is_some() {} };
        let news = link.reconnected().or(discard).or(async { _ = life.stop_requested().await });
        self.shared.timers.within(RETRY_EVERY, news).await;
    }

    async fn restore(&mut self) -> Result<Pass, Fault> {
        let (Shared { plan, store, lanes, .. }, place) = (&*self.shared, self.place);
        let track = lanes[place.actor].tracks[place.shard].clone();
        let mut crew = Crew::hire(&self.shared, place, None).await?;
        self.checkpoints = Checkpoint::all(plan, place);
        // A shard that has never had a record has no checkpoint to look for.
        for checkpoint in self.checkpoints.iter_mut().filter(|_| track.owned.get() > 0) {
            checkpoint.restore(store, &mut crew).await?;
        }
        let saved = self.checkpoints.iter().map(|checkpoint| checkpoint.saved_at);
        let next = saved.fold(track.finished.get(), u64::min);
        let feed = Feed::new(place, track, Some(self.parcels.clone()), next);
        Ok(Pass::new(self.shared.clone(), place, feed, crew))
    }

    /// Follows the log until it is told to stop. A drain ends where the log did when it began.
    async fn work(&mut self, pass: &mut Pass, life: &Life, licence: &Licence) -> Result<(), Fault> {
        let (mut drained_at, mut flushed) = (None, Instant::now());
        let may_go_on = || life.stop_request().is_none_or(Stop::allows_more);
        loop {
            let position = pass.feed.position();
            if let Some(stop) = life.stop_request() {
                let end = *drained_at.get_or_insert_with(|| self.shared.store.committed().get());
                if !stop.allows_more() || position >= end {
                    return Ok(());
                }
            }
            let delivery = pass.feed.next(&self.shared).await.map_err(lost)?;
            if let Some(delivery) = &delivery {
                self.checkpoint(pass, licence, delivery.frame.start, CHECKPOINT_BYTES).await?;
                pass.handle(delivery, licence, Some(&mut self.queries), may_go_on).await?;
            }
            pass.mark();
            self.queries.attend(pass, licence, pass.feed.position()).await?;
            if delivery.is_none() || flushed.elapsed() >= FLUSH_EVERY {
                pass.flush(licence).await?;
                flushed = Instant::now();
            }
            match delivery {
                Some(_) if pass.slice.is_spent() => pass.pause().await?,
                None if drained_at.is_none() && self.queries.held.is_empty() => {
                    self.idle(pass, life).await?
                }
                _ => {}
            }
        }
    }

    /// Waits for anything to do.
    async fn idle(&mut self, pass: &mut Pass, life: &Life) -> Result<(), Fault> {
        let (track, position) = (pass.feed.track.clone(), pass.feed.position());
        let asked = async { self.queries.held.extend(self.queries.inbox.recv().await) };
        let told = async { _ = life.stop_requested().await };
        let news = async {
            track.wanted.reached(position + 1).or(asked).or(told).await;
            Ok(())
        };
        pass.await_progress().or(news).await?;
        pass.slice = Slice::default();
        Ok(())
    }

    /// Saves each state for which that is worth it. They must have every record below `resume`.
    async fn checkpoint(
        &mut self,
        pass: &mut Pass,
        licence: &Licence,
        resume: u64,
        bytes: u64,
    ) -> Result<(), Fault> {
        let owned = pass.feed.track.owned.get();
        let is_due =
            |it: &&mut Checkpoint| it.saved_at < owned && it.is_worth_saving(resume, bytes);
        for checkpoint in self.checkpoints.iter_mut().filter(is_due) {
            pass.settle(licence).await?;
            checkpoint.save(&self.shared.store, &mut pass.crew, resume).await?;
        }
        Ok(())
    }
}
