//! A shard as a supervised component.
//!
//! A life that ends as it was asked to leaves its state to the next. After any other end, the state
//! is restored from the last checkpoint and the log.

use super::Shared;
use super::feed::{Feed, Place};
use super::lane::{Inboxes, Parcel};
use super::machine::Machine;
use super::pass::{Licence, Pass, lost};
use super::queries::Queries;
use super::worker::Worker;
use futures_lite::FutureExt;
use starplane_runtime::mailbox::Receiver;
use starplane_runtime::supervision::{Actor, Fault, Life, Stop};
use starplane_runtime::{Slice, lock};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How much log a crash, or a stop, may leave to be read again.
const CHECKPOINT_BYTES: u64 = 2 << 30;
const CHECKPOINT_AT_STOP_BYTES: u64 = 4 << 20;
/// While frames keep coming, what is made of them leaves this often.
const FLUSH_EVERY: Duration = Duration::from_millis(2);

pub(crate) struct Routee {
    shared: Arc<Shared>,
    place: Place,
    parcels: Receiver<Parcel>,
    queries: Queries,
    kept: Option<Pass>,
}

impl Actor for Routee {
    async fn live(&mut self, life: &Life) -> Result<(), Fault> {
        let mut pass = match self.kept.take() {
            Some(pass) => pass,
            None => self.restore().await?,
        };
        let licence = Licence::of(life.handle(), life.supervisor_generation(), None);
        life.ready();
        self.work(&mut pass, life, &licence).await?;
        pass.settle(&licence).await?;
        let resume = pass.feed.position();
        checkpoint(&mut pass, &licence, resume, CHECKPOINT_AT_STOP_BYTES).await?;
        self.kept = Some(pass);
        Ok(())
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
            kept: None,
        }
    }

    async fn restore(&mut self) -> Result<Pass, Fault> {
        let (Shared { plan, store, lanes, .. }, place) = (&*self.shared, self.place);
        let track = lanes[place.actor].tracks[place.shard].clone();
        let workflows = plan.actors[place.actor].workflows.iter();
        let mut machines: Vec<_> =
            workflows.map(|workflow| Machine::new(plan, place, workflow)).collect();
        // A shard that has never had a record has no checkpoint to look for.
        for machine in machines.iter_mut().filter(|_| track.wanted.get() > 0) {
            machine.restore(store).await.map_err(lost)?;
        }
        let next =
            machines.iter().map(|machine| machine.saved_at).fold(track.finished.get(), u64::min);
        let feed = Feed::new(place, track, Some(self.parcels.clone()), next);
        Ok(Pass::new(self.shared.clone(), place, feed, Worker::new(&self.shared, machines)))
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
                let start = delivery.frame.start;
                checkpoint(pass, licence, start, CHECKPOINT_BYTES).await?;
                let between_turns = |pass: &Pass| {
                    self.queries.attend(pass, start);
                    may_go_on()
                };
                pass.handle(delivery, licence, between_turns).await?;
            }
            pass.mark();
            self.queries.attend(pass, pass.feed.position());
            if delivery.is_none() || flushed.elapsed() >= FLUSH_EVERY {
                self.publish_census(pass);
                pass.flush(licence).await?;
                flushed = Instant::now();
            }
            match delivery {
                Some(_) if pass.slice.is_spent() => drop(pass.pause(|_| true).await?),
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
        pass.land_next().or(news).await?;
        pass.slice = Slice::default();
        Ok(())
    }

    fn publish_census(&self, pass: &Pass) {
        let census = pass.worker.machines.iter().map(|machine| machine.table.census()).collect();
        lock(&pass.lane().census)[self.place.shard] = census;
    }
}

/// Saves each state for which that is worth it. They must have every record below `resume`.
async fn checkpoint(
    pass: &mut Pass,
    licence: &Licence,
    resume: u64,
    bytes: u64,
) -> Result<(), Fault> {
    let wanted = pass.feed.track.wanted.get();
    let is_due =
        |machine: &Machine| machine.saved_at < wanted && machine.is_worth_saving(resume, bytes);
    if pass.worker.machines.iter().any(is_due) {
        pass.settle(licence).await?;
        for machine in pass.worker.machines.iter_mut().filter(|machine| is_due(machine)) {
            machine.save(&pass.shared.store, resume).await;
        }
    }
    Ok(())
}
