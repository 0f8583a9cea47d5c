//! Who handles a shard's jobs: a worker in this process, or one at the far end of a link. All else
//! about the shard, such as its place in the log, is the same either way.

use super::Shared;
use super::feed::Place;
use super::remote::Session;
use super::worker::{Census, Description, Worker};
use starplane_runtime::supervision::Fault;
use starplane_runtime::{Slice, Slot};
use starplane_store::SavedSlot;

pub(super) enum Crew {
    Here(Box<Worker>),
    Away(Box<Session>),
}

impl Crew {
    /// One that has seen nothing. In a replay, it has only the workflow of that name.
    pub async fn hire(shared: &Shared, place: Place, only: Option<&str>) -> Result<Self, Fault> {
        Ok(match shared.link_of(place.actor) {
            None => Self::Here(Worker::new(&shared.plan, place, only).into()),
            Some(link) => Self::Away(Session::open(shared, link, place, only).await?.into()),
        })
    }

    /// Whether it holds a batch's worth.
    #[inline]
    pub fn is_full(&self) -> bool {
        match self {
            Self::Here(worker) => worker.output.is_full(),
            Self::Away(session) => session.is_full(),
        }
    }

    /// Loads one workflow's checkpoint, and returns where in the log that goes on from.
    pub async fn load(&mut self, machine: usize, slots: &[SavedSlot]) -> Result<u64, Fault> {
        let machine = match self {
            Self::Here(worker) => &mut worker.machines[machine],
            Self::Away(session) => return session.load(machine, slots).await,
        };
        let (mut least, mut slice) = (u64::MAX, Slice::default());
        for (nth, SavedSlot { resume, position, bytes }) in slots.iter().enumerate() {
            least = least.min(machine.load(nth, (*resume, *position), bytes));
            if slice.is_spent() {
                slice.renew().await;
            }
        }
        Ok(least)
    }

    /// The checkpoint of one workflow's `count` slots, or why its state cannot be written.
    pub async fn save(
        &mut self,
        machine: usize,
        count: usize,
        resume: u64,
    ) -> Result<Result<Vec<SavedSlot>, String>, Fault> {
        let machine = match self {
            Self::Here(worker) => &mut worker.machines[machine],
            Self::Away(session) => return session.save(machine, count, resume).await,
        };
        let (mut slots, mut slice) = (Vec::new(), Slice::default());
        for nth in 0..count {
            slots.push(machine.save(nth, resume));
            if slice.is_spent() {
                slice.renew().await;
            }
        }
        Ok(slots.into_iter().collect())
    }

    /// What is remembered of the key with this slot and digest.
    pub async fn describe(&mut self, slot: Slot, digest: u128) -> Result<Description, Fault> {
        match self {
            Self::Here(worker) => Ok(worker.describe(slot, digest)),
            Self::Away(session) => session.describe(slot, digest).await,
        }
    }

    pub fn census(&self) -> Census {
        match self {
            Self::Here(worker) => worker.census(),
            Self::Away(session) => session.census.clone(),
        }
    }
}
