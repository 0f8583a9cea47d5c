//! Running one workflow or transform over all that is stored.
//!
//! A replay has shards and state of its own, beside those that follow the log, so it holds up
//! nothing. What it makes is stored once, like anything else, so it may be run again.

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
    let track = Track { wanted: Watermark::new(end), finished: Watermark::default(), blank: 0..0 };
    let crew = Crew::hire(&shared, place, licence.only.as_deref()).await?;
    let mut pass = Pass::new(shared.clone(), place, Feed::new(place, track.into(), None, 0), crew);
    let is_running = || !licence.maker.is_fenced();
    while let Some(delivery) = pass.feed.next(&shared).await.map_err(lost)? {
        pass.handle(&delivery, licence, None, is_running).await?;
        pass.pause().await?;
        if !is_running() {
            return Err(Fault::new(
                Reason::ParentStop,
                format!("{} was stopped", licence.maker.path()),
            ));
        }
    }
    pass.settle(licence).await.map(|()| pass.flights.done)
}
