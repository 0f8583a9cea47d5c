//! Admission: an actor that lags past its bound refuses its own records, and no others.
//!
//! It is decided batch by batch, in a source's order, so a bound may be passed by one batch. Once
//! an actor has refused a record of a source, it refuses all that follow, so that sending them
//! again keeps each key's order.

use crate::intake::{Rejected, Taken};
use crate::plan::{MailboxPlan, tagged};
use crate::shard::{Load, Shared};
use crate::{Gateway, Refused, Terms};
use futures_lite::FutureExt;
use starplane_codec::{Category, Refusal};
use starplane_runtime::Overload;
use starplane_store::Kind;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A sender that waits does so once this much waits in memory, so that none has to be read back.
const PACE_BYTES: usize = 40 << 20;

/// Room that a batch has taken in some lanes. It is given back when this is dropped, by when the
/// records that were stored are in their lanes' backlogs.
pub(crate) struct Admitted {
    pub shared: Arc<Shared>,
    loads: Vec<(usize, Load)>,
}

impl Drop for Admitted {
    fn drop(&mut self) {
        for &(actor, load) in &self.loads {
            self.shared.lanes[actor].admitted.subtract(load);
            self.shared.lanes[actor].eased.bump();
        }
    }
}

impl Admitted {
    /// A bit for each actor that has records in the batch.
    pub fn actors(&self) -> u64 {
        self.loads.iter().fold(0, |actors, (actor, _)| actors | 1 << actor)
    }
}

/// One source's standing with the actors.
#[derive(Default)]
pub(crate) struct Admission {
    refusals: BTreeMap<usize, Overload>,
}

impl Admission {
    /// Takes out of a batch what may not be stored now. Returns the first overload, if there is
    /// one.
    pub async fn admit(
        &mut self,
        gateway: &Gateway,
        terms: &Terms,
        taken: &mut Taken,
    ) -> (Admitted, Option<Overload>) {
        if terms.all_or_none && !taken.rejected.is_empty() {
            let kinds: Vec<_> = taken.batch.labels().map(|(label, _)| label.kind).collect();
            taken.batch.retain(|ordinal| kinds[ordinal] == Kind::Quarantined);
            taken.loads.0.clear();
            (0..)
                .zip(&mut taken.rejected)
                .for_each(|(position, it)| it.refused.position = position);
        }
        if gateway.plan().is_batch {
            gateway.await_monitors().await;
        }
        let (lanes, mut loads, mut overload) =
            (&gateway.shared.lanes, std::mem::take(&mut taken.loads).0, None);
        for &(actor, load) in &loads {
            if let Entry::Vacant(first) = self.refusals.entry(actor) {
                let Err(refusal) = gateway.make_room(actor, terms).await else { continue };
                gateway.shared.events.overload(actor, gateway.pools[actor].generation(), &refusal);
                first.insert(refusal);
            }
            lanes[actor].rejected.fetch_add(load.records, Relaxed);
            overload = overload.or_else(|| self.refusals.get(&actor).cloned());
        }
        if let Some(first) = &overload {
            let refusal = |actor: Option<usize>| actor.and_then(|it| self.refusals.get(&it));
            withdraw(taken, |actor| refusal(actor).or(terms.all_or_none.then_some(first)));
            loads.retain(|(actor, _)| !terms.all_or_none && !self.refusals.contains_key(actor));
        }
        loads.iter().for_each(|&(actor, load)| lanes[actor].admitted.add(load));
        (Admitted { shared: gateway.shared.clone(), loads }, overload)
    }
}

impl Gateway {
    /// Lets monitors keep up. An engine that does one job must wait for them in the end anyway.
    async fn await_monitors(&self) {
        for (actor, _) in self.plan().actors.iter().enumerate().filter(|it| it.1.is_monitor()) {
            let lane = &self.shared.lanes[actor];
            let halted = self.registry.until(|| self.pools[actor].halted().map(drop));
            let eased = lane.eased.until(|| (lane.memory.held() < PACE_BYTES).then_some(()));
            eased.or(halted).or(self.watch.stopped()).await;
        }
    }

    /// Waits for room in a lane, for as long as its policy or the sender allows.
    async fn make_room(&self, actor: usize, terms: &Terms) -> Result<(), Overload> {
        let waits = terms.waits;
        let (lane, plan) = (&self.shared.lanes[actor], &self.shared.plan.actors[actor]);
        let MailboxPlan { records_max, bytes_max, overload } = plan.mailbox;
        let shortage = || {
            let Load { records, bytes } = lane.depth();
            [(records, records_max, "records"), (bytes, bytes_max, "bytes")]
                .into_iter()
                .find(|it| it.0 >= it.1)
        };
        let has_room =
            || (shortage().is_none() && !(waits && lane.memory.held() >= PACE_BYTES)).then_some(());
        if has_room().is_some() {
            return Ok(());
        } else if waits {
            let halted = self.registry.until(|| self.pools[actor].halted().map(drop));
            lane.eased.until(has_room).or(halted).or(self.watch.stopped()).await;
        } else if self
            .timers()
            .within(overload.patience(), lane.eased.until(has_room))
            .await
            .is_some()
        {
            return Ok(());
        }
        // Others may have taken the room that a waiting sender saw, but it has waited its turn.
        match shortage()
            .filter(|_| !waits || !terms.is_deaf && self.pools[actor].halted().is_some())
        {
            Some(fill) => Err(Overload::new(&plan.path, "mailbox", fill, overload)),
            None => Ok(()),
        }
    }
}

/// What a batch has for each actor that it has anything for.
#[derive(Default)]
pub(crate) struct Loads(Vec<(usize, Load)>);

impl Loads {
    /// Counts a record whose label has this route.
    #[inline]
    pub fn count(&mut self, route: u8, bytes: usize) {
        let Some(actor) = tagged(route) else { return };
        match self.0.iter_mut().find(|load| load.0 == actor) {
            Some((_, load)) => load.count(bytes),
            None => self.0.push((actor, Load { records: 1, bytes: bytes as u64 })),
        }
    }
}

/// Takes out each record for whose actor there is an overload, and lists it as refused.
fn withdraw<'a>(taken: &mut Taken, overload: impl Fn(Option<usize>) -> Option<&'a Overload>) {
    let (batch, mut earlier) =
        (&taken.batch, std::mem::take(&mut taken.rejected).into_iter().peekable());
    let (mut keep, mut position) = (Vec::new(), 0);
    for (ordinal, (label, _)) in batch.labels().enumerate() {
        while let Some(absent) =
            earlier.next_if(|it| it.refused.position == position && !it.in_batch)
        {
            taken.rejected.push(absent);
            position += 1;
        }
        let quarantined = earlier.next_if(|it| it.refused.position == position);
        let overload = overload(tagged(label.route())).filter(|_| quarantined.is_none());
        keep.push(overload.is_none());
        taken.rejected.extend(quarantined.or(overload.map(|overload| {
            let ((file, line), message) = (batch.origin(ordinal), overload.to_string());
            let refusal = Refusal::new(Category::Overloaded, "$", message);
            Rejected {
                refused: Refused { position, file: file.clone(), line, refusal },
                file: batch.file_of(ordinal),
                in_batch: false,
            }
        })));
        position += 1;
    }
    taken.rejected.extend(earlier);
    taken.batch.retain(|ordinal| keep[ordinal]);
}
