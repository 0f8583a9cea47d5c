//! The task that runs one stream's listener, between its source and intake.

use super::{Listening, Records};
use crate::intake::Work;
use crate::source::{Heard, Onward};
use crate::{Gateway, Terms};
use starplane_runtime::mailbox::{self, Sender};
use starplane_runtime::{Slice, Slot};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How often a listener is told the time.
const TICK: Duration = Duration::from_secs(1);
const CHUNKS_MAX: usize = 64;

impl Gateway {
    /// Runs a listener on the executor of its subdomain that its sensor hashes to.
    pub(crate) fn start_listener(
        &self,
        mut listening: Listening,
        terms: &Arc<Terms>,
        onward: Onward,
    ) -> Sender<Heard> {
        let ((inlet, heard), gateway, terms) =
            (mailbox::bounded(CHUNKS_MAX), self.clone(), terms.clone());
        let actor = self.plan().actor(listening.subdomain);
        let dispatcher =
            actor.map_or(&self.validation_dispatcher, |actor| &self.dispatchers[actor]);
        let sensor = listening.tuning().sensor.as_deref().unwrap_or_default();
        let executor = Slot::of_key(sensor.as_bytes()).shard(dispatcher.executors());
        let listen = async move {
            let (mut slice, mut due) = (Slice::default(), Instant::now() + TICK);
            let unprompted = |listening: &mut Listening| {
                let mut records: Records = listening.take();
                records.is_unprompted = true;
                Work::of(records, &terms, Vec::new())
            };
            loop {
                let next: Option<Option<Heard>> = match listening.ticks() {
                    true => gateway.timers().before(due, heard.recv()).await,
                    false => Some(heard.recv().await),
                };
                let now = match next {
                    Some(Some((chunk, arrival, permits))) => {
                        listening.hear(chunk, arrival, Some(&mut slice)).await;
                        if listening.has_made() || terms.itemized {
                            let records = listening.take();
                            permits.iter().for_each(|it| it.grow(records.chunk.weight()));
                            onward.send(Work::of(records, &terms, permits)).await?;
                        }
                        arrival
                    }
                    Some(None) => break,
                    None => gateway.store().clock().unix_ms(),
                };
                if listening.ticks() && Instant::now() >= due {
                    due = Instant::now() + TICK;
                    listening.tick(now);
                    if listening.has_made() {
                        onward.send(unprompted(&mut listening)).await?;
                    }
                }
            }
            listening.end();
            onward.send(unprompted(&mut listening)).await
        };
        dispatcher.spawn(executor, "listener", listen);
        inlet
    }
}
