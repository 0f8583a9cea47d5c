//! Running one workflow or transform over all that is stored.
//!
//! A replay has shards and state of its own, beside those that follow the log, so it holds up
//! nothing. What it makes is stored once, like anything else, so it may be run again.

use super::checkpoint::Checkpoint;
use super::crew::Crew;
use super::feed::{Feed, Place};
use super::lane::Track;
use super::pass::{Licence, Pass, lost};
use super::{Derivation, Shared};
use futures_lite::FutureExt;
use starplane_runtime::supervision::{Fault, Handle, Reason, panic_text};
use starplane_runtime::{Dispatcher, Stopped, Watermark, oneshot};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

/// Starts a replay of `name` on each shard of one actor, whose pool is behind `pool`. A shard's
/// replay ends early if the pool is stopped, or if nobody waits for its result.
pub(crate) fn replay(
    shared: &Arc<Shared>,
    actor: usize,
    dispatcher: &Dispatcher,
    pool: &Handle,
    name: &str,
) -> Vec<oneshot::Receiver<Result<Derivation, Fault>>> {
    let (plan, end) = (&shared.plan, shared.store.committed().get());
    let start = |shard| {
        let place = Place { actor, shard, shards: plan.actors[actor].shards };
        let shared = shared.clone();
        let (licence, (mut answer, result)) =
            (Licence::of(pool, pool.generation(), Some(name)), oneshot::channel());
        dispatcher.spawn(shard, "replay", async move {
            let abandoned = async {
                answer.cancellation().await;
                Ok(Err(lost(Stopped)))
            };
            let ending = abandoned
                .or(AssertUnwindSafe(run(shared, place, end, &licence)).catch_unwind())
                .await;
            let crash =
                |panic: Box<_>| Err(Fault::new(Reason::HandlerFailure, panic_text(&*panic)));
            answer.send(ending.unwrap_or_else(crash)).map_err(|_| Stopped)
        });
        result
    };
    (0..plan.actors[actor].shards).map(start).collect()
}

async fn run(
    shared: Arc<Shared>,
    place: Place,
    end: u64,
    licence: &Licence,
) -> Result<Derivation, Fault> {
    let feed = |next, finished| {
        let (wanted, finished) = (Watermark::new(end), Watermark::new(finished));
        Feed::new(
            place,
            Track { owned: wanted.clone(), wanted, finished, blank: 0..0 }.into(),
            None,
            next,
        )
    };
    let mut crew = Crew::hire(&shared, place, licence.only.as_deref()).await?;
    let is_monitor = shared.plan.actors[place.actor].is_monitor();
    // A monitor looks at all that is stored with all that it knows today, so it learns that first.
    if is_monitor {
        let mut checkpoint = Checkpoint::all(&shared.plan, place).remove(0);
        checkpoint.restore(&shared.store, &mut crew).await?;
        let mut pass = Pass::new(shared.clone(), place, feed(checkpoint.saved_at, end), crew);
        follow(&mut pass, licence, true).await?;
        crew = pass.crew;
    }
    let mut pass = Pass::new(shared, place, feed(0, 0), crew);
    follow(&mut pass, licence, !is_monitor).await?;
    pass.settle(licence).await.map(|()| pass.flights.done)
}

/// Goes through a pass's feed. Unless it `takes_own` records, it only watches the others.
async fn follow(pass: &mut Pass, licence: &Licence, takes_own: bool) -> Result<(), Fault> {
    let is_running = || !licence.maker.is_fenced();
    while let Some(mut delivery) = pass.feed.next(&pass.shared).await.map_err(lost)? {
        delivery.picks.retain(|_| takes_own);
        pass.handle(&delivery, licence, None, is_running).await?;
        pass.pause().await?;
        if !is_running() {
            return Err(Fault::new(
                Reason::ParentStop,
                format!("{} was stopped", licence.maker.path()),
            ));
        }
    }
    Ok(())
}
