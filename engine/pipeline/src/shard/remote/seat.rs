//! The host's end of a remote shard: a worker, and the orders that it takes.

use super::protocol::{self, Opening, Order, Report, Shift, contents, covered};
use crate::shard::feed::Place;
use crate::shard::job::Job;
use crate::shard::worker::{Scene, Worker};
use crate::workflow::Setting;
use crate::{Catalog, Config, Overrides, Plan};
use serde::Serialize;
use starplane_codec::{Packet, PacketWriter};
use starplane_runtime::supervision::{Fault, Reason};
use starplane_runtime::{Host, Slice, Slot};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// An order to work is answered after this long, done or not, so that its deadline tells a host
/// that is gone from one that is busy.
const WORK_TIME: Duration = Duration::from_millis(100);

pub(super) struct Seat {
    plan: Plan,
    place: Place,
    only: Option<String>,
    worker: Worker,
    /// Packets of jobs, and how many of the first are handled.
    queue: VecDeque<Packet>,
    begun: usize,
    handled: u64,
}

pub(super) fn refusal(problem: impl ToString) -> Fault {
    Fault::new(Reason::TransportFailure, format!("its host refuses it: {}", problem.to_string()))
}

/// The reply to an order that went well.
pub(super) fn success(writer: PacketWriter, result: impl Serialize) -> PacketWriter {
    covered(writer, &Ok::<_, ()>(result))
}

impl Seat {
    /// Links the node's own manifests with this program's code, which must come to the same.
    pub fn open(catalog: &Catalog, opening: Opening) -> Result<Self, Fault> {
        let Opening { blueprint, code, actor, shard, shards, only, .. } = opening;
        let overrides = Overrides { is_batch: true, ..Overrides::default() };
        let plan = Config::from_blueprint(catalog, &blueprint)
            .and_then(|config| Plan::link(&config, &Host::made_up(1, 1, 1), &overrides))
            .map_err(|error| {
                refusal(format!("{}; run the same program there", error.headline()))
            })?;
        let actor = plan.actor(&actor).filter(|_| shard < shards && shards <= Slot::COUNT);
        let place = Place { actor: actor.ok_or_else(|| refusal("no such shard"))?, shard, shards };
        let own = plan.code_of(place.actor);
        if own != code {
            return Err(refusal(format!(
                "it has {own}, and not {code}; run the same program there"
            )));
        }
        let worker = Worker::new(&plan, place, only.as_deref());
        Ok(Self { plan, place, only, worker, queue: VecDeque::new(), begun: 0, handled: 0 })
    }

    /// Carries out any order but those that open and close it.
    pub async fn obey(&mut self, order: Order, packet: &Packet) -> Result<PacketWriter, Fault> {
        let mut reply = PacketWriter::default();
        Ok(match order {
            Order::Open(_) | Order::Close => return Err(refusal("the shard is already open")),
            Order::Work(shift) => {
                self.queue.push_back(packet.clone());
                self.work(&shift).await?;
                let made = self.worker.output.take();
                made.write_drafts(&mut reply);
                let (handled, census) = (self.handled, self.worker.census());
                success(reply, Report { handled, notes: made.notes, census })
            }
            Order::Load { machine, nth } => {
                let machine = &mut self.worker.machines[machine];
                let loaded = (nth..).zip(contents(packet)).map(|(nth, (slot, _))| {
                    machine.load(nth, protocol::slot_marks(&slot), slot.payload)
                });
                success(reply, loaded.min())
            }
            Order::Save { machine, nth, resume } => {
                let mut error = None;
                for nth in nth..Slot::owned_by(self.place.shard, self.place.shards).len() {
                    match self.worker.machines[machine].save(nth, resume) {
                        Ok(slot) => protocol::write_slot(&slot, &mut reply),
                        Err(cause) => error = Some(cause),
                    }
                    if reply.is_full() {
                        break;
                    }
                }
                success(reply, error)
            }
            Order::Describe { slot, digest: [low, high] } => {
                let digest = u128::from(high) << 64 | u128::from(low);
                success(reply, self.worker.describe(Slot::of_hash(slot as u64), digest))
            }
        })
    }

    /// Handles jobs where they lie in their packets, until there is enough to report.
    async fn work(&mut self, shift: &Shift) -> Result<(), Fault> {
        let Shift { generation, is_careful, ref normalization } = *shift;
        let (plan, actor) = (&self.plan, &self.plan.actors[self.place.actor]);
        let setting = Setting { plan, actor, generation, normalization };
        let scene = Scene { setting, is_careful, only: self.only.as_deref() };
        let (started, mut slice) = (Instant::now(), Slice::default());
        while let Some(packet) = self.queue.front() {
            for (envelope, _) in contents(packet).skip(self.begun) {
                let job = Job::read(envelope).ok_or_else(|| refusal("a job is malformed"))?;
                self.worker.handle(&scene, &job)?;
                (self.begun, self.handled) = (self.begun + 1, self.handled + 1);
                let is_spent = slice.is_spent();
                if self.worker.output.is_full() || is_spent && started.elapsed() >= WORK_TIME {
                    return Ok(());
                } else if is_spent {
                    slice.renew().await;
                }
            }
            self.queue.pop_front();
            self.begun = 0;
        }
        Ok(())
    }
}
