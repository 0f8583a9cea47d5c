//! The log's end of a remote shard.
//!
//! Jobs leave in packets, several ahead of their replies. Each order has one reply, which holds no
//! more than a batch, so a host that has more to give is sent an order without jobs.

use super::protocol::{self, Opening, Order, Report, Shift, VERB, contents, covered};
use crate::shard::Shared;
use crate::shard::feed::Place;
use crate::shard::flights::Progress;
use crate::shard::job::Job;
use crate::shard::made::Made;
use crate::shard::worker::{Census, Description};
use crate::transport::{Asked, Connection, Link};
use futures_lite::future::poll_once;
use serde::de::DeserializeOwned;
use starplane_codec::{Head, Packet, PacketWriter};
use starplane_runtime::Slot;
use starplane_runtime::supervision::{Fault, Reason};
use starplane_store::SavedSlot;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

/// How many packets of jobs may be unfinished.
const PACKETS_MAX: usize = 8;

pub(in crate::shard) struct Session {
    connection: Connection,
    /// The name of its seat.
    to: String,
    epoch: u64,
    generation: u64,
    /// The address of the last job.
    last: u64,
    jobs: PacketWriter,
    note: Vec<u8>,
    shift: Option<Shift>,
    /// How many jobs have been sent, and how many of those handled.
    sent: u64,
    handled: u64,
    /// What is settled once so many jobs are handled.
    marks: VecDeque<(u64, Progress)>,
    asked: VecDeque<Asked>,
    /// The reply to the first of those, if it has been waited for.
    arrived: Option<Packet>,
    pub census: Census,
}

fn broken(cause: impl ToString) -> Fault {
    Fault::new(Reason::TransportFailure, cause)
}

fn senseless() -> Fault {
    broken("its host sent a reply that makes no sense")
}

fn result_of<T: DeserializeOwned>(reply: &Packet) -> Result<T, Fault> {
    serde_json::from_slice(reply.last_payload()).map_err(|_| senseless())?
}

impl Session {
    pub async fn open(
        shared: &Shared,
        link: &Link,
        place: Place,
        only: Option<&str>,
    ) -> Result<Self, Fault> {
        let (Shared { plan, store, .. }, Place { actor, shard, shards }) = (shared, place);
        let (id, role) = (&plan.actors[actor].id, if only.is_some() { "replay" } else { "live" });
        let session = Self {
            connection: link.connection().map_err(broken)?,
            to: format!("{:016x} {id} {shard} {role}", store.id()),
            epoch: store.epoch(),
            generation: link.next_number(),
            last: 0,
            jobs: PacketWriter::default(),
            note: Vec::new(),
            shift: None,
            sent: 0,
            handled: 0,
            marks: VecDeque::new(),
            asked: VecDeque::new(),
            arrived: None,
            census: Census::new(),
        };
        let opening = Opening {
            blueprint: plan.blueprint.clone(),
            code: plan.code_of(actor),
            packet_bytes_max: plan.shard_packet_bytes_max(),
            actor: id.clone(),
            only: only.map(String::from),
            shard,
            shards,
        };
        let reply = session.call(PacketWriter::default(), Order::Open(opening.into())).await?;
        link.pid.store(result_of(&reply)?, Relaxed);
        Ok(session)
    }

    pub fn is_lost(&self) -> bool {
        self.connection.is_lost()
    }

    fn ask(&self, writer: PacketWriter, order: Order) -> Result<Asked, Fault> {
        let Self { epoch, generation, ref to, .. } = *self;
        let head = Head { verb: VERB, to, epoch, generation, restricted: true, ..Head::default() };
        self.connection.ask(head, covered(writer, &order)).map_err(broken)
    }

    async fn call(&self, writer: PacketWriter, order: Order) -> Result<Packet, Fault> {
        self.ask(writer, order)?.success().await.map_err(broken)
    }

    #[inline]
    pub fn push(&mut self, job: &Job, dataset: &[u8]) {
        self.last = self.last.max(job.address.get());
        job.write(dataset, &mut self.note, &mut self.jobs);
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.jobs.is_full()
    }

    /// Sends the jobs that it holds. `progress` is settled once they are handled.
    pub fn send(&mut self, shift: Shift, mut progress: Progress) -> Result<(), Fault> {
        if !self.jobs.is_empty() {
            let jobs = self.jobs.take();
            self.sent += jobs.len() as u64;
            self.asked.push_back(self.ask(jobs, Order::Work(shift.clone()))?);
            self.shift = Some(shift);
        }
        if let Some((_, earlier)) = self.marks.pop_back_if(|mark| mark.0 == self.sent) {
            progress.load += earlier.load;
        }
        self.marks.push_back((self.sent, progress));
        Ok(())
    }

    /// Waits for the next reply or, if none is due, until the host is lost. Giving up the wait
    /// loses nothing.
    pub async fn await_reply(&mut self) -> Result<(), Fault> {
        match (&self.arrived, self.asked.front_mut()) {
            (Some(_), _) => {}
            (None, Some(asked)) => self.arrived = Some(asked.success().await.map_err(broken)?),
            (None, None) => return Err(broken(self.connection.lost().await)),
        }
        Ok(())
    }

    /// What the host has made next, and what that settles. It waits only if the host is far behind
    /// or if all is wanted `in_full`.
    pub async fn next(&mut self, in_full: bool) -> Result<Option<(Made, Progress)>, Fault> {
        let mut made = None;
        if !self.asked.is_empty() {
            match in_full || self.marks.len() > PACKETS_MAX {
                true => self.await_reply().await?,
                false => poll_once(self.await_reply()).await.unwrap_or(Ok(()))?,
            }
            made = self.arrived.take().map(|reply| self.read(&reply)).transpose()?;
        }
        let mut settled = None::<Progress>;
        while let Some((_, next)) = self.marks.pop_front_if(|mark| mark.0 <= self.handled) {
            let settled = settled.get_or_insert_default();
            settled.position = next.position;
            settled.load += next.load;
        }
        let has_news = made.is_some() || settled.is_some();
        Ok(has_news.then(|| (made.unwrap_or_default(), settled.unwrap_or_default())))
    }

    fn read(&mut self, reply: &Packet) -> Result<Made, Fault> {
        let Report { handled, notes, census } = result_of(reply)?;
        (self.handled, self.census) = (handled, census);
        self.asked.pop_front();
        if let Some(shift) =
            self.shift.clone().filter(|_| self.asked.is_empty() && handled < self.sent)
        {
            self.asked.push_back(self.ask(PacketWriter::default(), Order::Work(shift))?);
        }
        Made::read(reply, notes, self.last).filter(|_| handled <= self.sent).ok_or_else(senseless)
    }

    pub async fn load(&mut self, machine: usize, slots: &[SavedSlot]) -> Result<u64, Fault> {
        let (mut least, mut page) = (u64::MAX, PacketWriter::default());
        for (count, slot) in (1..).zip(slots) {
            protocol::write_slot(slot, &mut page);
            if page.is_full() || count == slots.len() {
                let order = Order::Load { machine, nth: count - page.len() };
                least = least.min(result_of(&self.call(page.take(), order).await?)?);
            }
        }
        Ok(least)
    }

    pub async fn save(
        &mut self,
        machine: usize,
        count: usize,
        resume: u64,
    ) -> Result<Result<Vec<SavedSlot>, String>, Fault> {
        let mut slots = Vec::new();
        while slots.len() < count {
            let order = Order::Save { machine, nth: slots.len(), resume };
            let reply = self.call(PacketWriter::default(), order).await?;
            if let Some(error) = result_of(&reply)? {
                return Ok(Err(error));
            } else if !(1..=count - slots.len()).contains(&contents(&reply).len()) {
                return Err(senseless());
            }
            slots.extend(contents(&reply).map(|(envelope, _)| SavedSlot {
                resume,
                position: envelope.trace,
                bytes: envelope.payload.into(),
            }));
        }
        Ok(Ok(slots))
    }

    pub async fn describe(&mut self, slot: Slot, digest: u128) -> Result<Description, Fault> {
        let (slot, digest) = (slot.index(), [digest as u64, (digest >> 64) as u64]);
        result_of(&self.call(PacketWriter::default(), Order::Describe { slot, digest }).await?)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // A host that does not hear this frees the seat when the next session comes.
        let _ = self.ask(PacketWriter::default(), Order::Close);
    }
}
