//! An index shard: it owns the IDs of some slots, and rules on every record that has one of them.
//!
//! A shard runs ahead of the disk. What it lets through is entered in the index at once, as *in
//! flight*, so that the next record with that ID meets it. Any ruling that rests on such an entry is
//! answered later in the commit order, and so only once the entry is durable.

use super::{Flight, ReadAhead, Shared};
use crate::identity::Subject;
use crate::index::{Entry, Index, Place};
use crate::outcome::{Glance, Ruling, at_a_glance, judge};
use crate::sealed::Stored;
use crate::{
    Address, Batch, Content, Error, Kind, Label, Name, Outcome, Quarantined, Record, quarantine,
};
use starplane_codec::{Refusal, json};
use starplane_runtime::mailbox::{Receiver, Sender};
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub(super) enum Message {
    Decide(Arc<Flight>),
    /// More of the log is committed.
    Committed,
}

pub(super) enum Predecessor {
    Committed(Address),
    InFlight(Arc<Flight>, u32),
}

/// A shard's ruling on one record.
pub(super) struct Verdict {
    pub outcome: Outcome,
    pub write: Option<Write>,
    /// It should have gone to quarantine, which is full.
    pub unkept: bool,
}

pub(super) struct Write {
    pub name: Name,
    pub replaces: Option<Predecessor>,
    pub substitute: Option<Arc<Record>>,
}

/// A write that is not yet committed.
struct InFlight {
    /// The number of its flight, among those that this shard has seen.
    flight: u64,
    ordinal: u32,
    /// Its entry in the index, unless `successor` has taken that.
    position: u32,
    successor: Option<u64>,
    replaces: Option<Place>,
    substitute: Option<Arc<Record>>,
}

/// A queue whose items keep their numbers as earlier ones leave.
struct Numbered<T> {
    first: u64,
    items: VecDeque<T>,
}

impl<T> Numbered<T> {
    fn new() -> Self {
        Self { first: 0, items: VecDeque::new() }
    }

    fn next_number(&self) -> u64 {
        self.first + self.items.len() as u64
    }

    fn get(&mut self, number: u64) -> &mut T {
        &mut self.items[(number - self.first) as usize]
    }

    fn pop_if(&mut self, ready: impl FnOnce(&mut T) -> bool) -> Option<T> {
        self.items.pop_front_if(ready).inspect(|_| self.first += 1)
    }
}

/// A ruling, and the position of the entry that it is about.
type Decision = (Ruling, Option<u32>);

pub(super) struct Shard {
    shared: Arc<Shared>,
    index: Index,
    number: usize,
    shards: usize,
    flights: Numbered<Arc<Flight>>,
    writes: Numbered<InFlight>,
    stored: ReadAhead,
    /// For large records that this batch was compared with, by their digests.
    meanings: HashMap<u128, u128>,
}

impl Shard {
    pub fn new(shared: Arc<Shared>, index: Index, number: usize, shards: usize) -> Self {
        let (flights, writes, stored) =
            (Numbered::new(), Numbered::new(), ReadAhead::new(shared.clone()));
        Self { shared, index, number, shards, flights, writes, stored, meanings: HashMap::new() }
    }

    /// Sends, for each batch, the verdicts on this shard's records in their order.
    pub async fn run(
        mut self,
        inbox: Receiver<Message>,
        placer: Sender<Vec<Verdict>>,
    ) -> Result<(), Error> {
        while let Some(message) = inbox.recv().await {
            self.settle();
            if let Message::Decide(flight) = message {
                placer.send(self.decide(flight).await?).await?;
            }
        }
        Ok(())
    }

    /// Gives committed writes their addresses, and lets go of their batches.
    fn settle(&mut self) {
        let committed = self.shared.committed.get();
        let is_committed =
            |flight: &mut Arc<Flight>| flight.placed.get().is_some_and(|it| it.1 <= committed);
        while let Some(flight) = self.flights.pop_if(is_committed) {
            let addresses = &flight.placed.get().expect("it is committed").0;
            while let Some(write) = self.writes.pop_if(|write| write.flight < self.flights.first) {
                let place =
                    Place::Committed(addresses[write.ordinal as usize].expect("it was written"));
                match write.successor {
                    Some(successor) => self.writes.get(successor).replaces = Some(place),
                    None => self.index.get_mut(write.position).set_place(place),
                }
            }
        }
    }

    async fn decide(&mut self, flight: Arc<Flight>) -> Result<Vec<Verdict>, Error> {
        self.flights.items.push_back(flight.clone());
        let batch = &flight.batch;
        let is_mine =
            |&ordinal: &usize| batch.names[ordinal].slot().shard(self.shards) == self.number;
        let mine: Vec<_> = (0..batch.names.len()).filter(is_mine).collect();
        self.index.warm(mine.iter().map(|&ordinal| batch.names[ordinal]));
        let mut verdicts = Vec::with_capacity(mine.len());
        for (done, &ordinal) in mine.iter().enumerate() {
            let (name, label) = (batch.names[ordinal], &batch.offers[ordinal].label);
            verdicts.push(match self.glance(name, label) {
                Some(decision) => self.carry_out(decision, ordinal, name, label, None),
                None => self.examine(&flight, &mine[done..]).await?,
            });
        }
        self.stored.clear();
        self.meanings.clear();
        Ok(verdicts)
    }

    /// Decides from the index alone, if that is possible.
    #[inline]
    fn glance(&self, name: Name, label: &Label) -> Option<Decision> {
        let mut decision =
            Some((Ruling { write: label.kind != Kind::Released, ..Ruling::ACCEPT }, None));
        for (position, entry) in self.index.candidates(name) {
            match at_a_glance(entry, label) {
                Glance::Settled(ruling) => return Some((ruling, Some(position))),
                Glance::Unsure => decision = None,
                Glance::Stranger => {}
            }
        }
        decision
    }

    /// Decides the first of `remaining` by comparing it with the stored record.
    async fn examine(&mut self, flight: &Flight, remaining: &[usize]) -> Result<Verdict, Error> {
        let (ordinal, offered) = (remaining[0], flight.batch.record(remaining[0]));
        let (mut decision, mut substitute) = ((Ruling::ACCEPT, None), None);
        for (position, place) in
            unsure_of(&self.index, offered.name, &offered.label).collect::<Vec<_>>()
        {
            let (stored, mut before) = self.load(place, &flight.batch, remaining).await?;
            if stored.id() != offered.id() {
                continue;
            }
            let (mut earlier, mut explicit) =
                (Vec::new(), stored.label.explicit && !offered.label.explicit);
            while let Some(place) = before.filter(|_| explicit) {
                let (record, next) = self.load(place, &flight.batch, remaining).await?;
                (before, explicit) = (next, record.label.explicit);
                earlier.push(record);
            }
            decision = (
                judge(&offered, &stored, &earlier, &mut |record| self.meaning(record)),
                Some(position),
            );
            substitute =
                (offered.label.kind == Kind::Tombstone).then(|| stored.tombstone(&offered));
        }
        if decision.0.outcome == Outcome::Conflict {
            return Ok(self.quarantine_conflict(flight, ordinal, &offered));
        }
        let label = substitute.as_ref().map_or(offered.label, |record| record.label);
        Ok(self.carry_out(decision, ordinal, offered.name, &label, substitute))
    }

    /// Many small offers may meet one large record, which is read through only once for all of them.
    fn meaning(&mut self, record: &Record) -> u128 {
        let work_out =
            || self.shared.identity.digest(Subject::Meaning, 0, &json::meaning(&record.body));
        match record.body.len() {
            ..8192 => work_out(),
            _ => *self.meanings.entry(record.label.digest).or_insert_with(work_out),
        }
    }

    /// A record, and the place of the one that it replaced. If that takes a read, the records that
    /// `remaining` will be compared with are read too.
    async fn load(
        &mut self,
        place: Place,
        batch: &Batch,
        remaining: &[usize],
    ) -> Result<(Record, Option<Place>), Error> {
        match place {
            Place::Committed(address) => {
                let unsure =
                    |&it: &usize| unsure_of(&self.index, batch.names[it], &batch.offers[it].label);
                let upcoming =
                    || remaining.iter().flat_map(unsure).filter_map(|(_, place)| place.address());
                let record = self.stored.get(address, upcoming).await?;
                let before = record.replaces.map(Place::Committed);
                Ok((record, before))
            }
            Place::InFlight(number) => {
                let write = self.writes.get(number);
                let offered =
                    || self.flights.get(write.flight).batch.record(write.ordinal as usize);
                Ok((write.substitute.as_deref().cloned().unwrap_or_else(offered), write.replaces))
            }
        }
    }

    /// The note is named into the slot of the document's ID, so that it stays on this shard.
    fn quarantine_conflict(
        &mut self,
        flight: &Flight,
        ordinal: usize,
        offered: &Record,
    ) -> Verdict {
        let ((file, line), refusal) =
            (flight.batch.origin(ordinal), Refusal::conflict(&offered.id()));
        let content = Content::Whole(offered.body.to_vec());
        let note = Quarantined::new(file, line, self.shared.clock.unix_ms(), &refusal, content);
        let ((name, label), mut body) = (note.label(&self.shared.identity), Vec::new());
        note.append_to(&mut body);
        let name = offered.name.beside(name.hash());
        let decision = self.glance(name, &label).expect("quarantine is decided by digest");
        let substitute = Record { name, label, replaces: None, body: body.into() };
        Verdict {
            outcome: Outcome::Conflict,
            ..self.carry_out(decision, ordinal, name, &label, Some(substitute))
        }
    }

    #[inline]
    fn carry_out(
        &mut self,
        (ruling, position): Decision,
        ordinal: usize,
        name: Name,
        label: &Label,
        substitute: Option<Record>,
    ) -> Verdict {
        let refused = label.kind == Kind::Quarantined;
        let unkept = ruling.write
            && label.kind.is_quarantine()
            && !self.charge_quarantine(label.kind, ordinal, substitute.as_ref());
        let write = (ruling.write && !unkept)
            .then(|| self.write(position, ordinal as u32, name, label, substitute.map(Arc::new)));
        Verdict { outcome: if refused { Outcome::Rejected } else { ruling.outcome }, write, unkept }
    }

    /// Counts a record of the current batch against quarantine's cap, unless it would pass it.
    fn charge_quarantine(&self, kind: Kind, ordinal: usize, substitute: Option<&Record>) -> bool {
        let batch = &self.flights.items.back().expect("a batch is being decided").batch;
        let cost =
            quarantine::cost(kind, substitute.map_or(batch.body(ordinal), |record| &record.body));
        let fits =
            |&total: &i64| cost < 0 || total as u64 <= self.shared.options.quarantine_bytes_max;
        self.shared
            .quarantine_bytes
            .fetch_update(Relaxed, Relaxed, |held| Some(held + cost).filter(fits))
            .is_ok()
    }

    /// Makes a record of the current batch the current one for its name.
    #[inline]
    fn write(
        &mut self,
        position: Option<u32>,
        ordinal: u32,
        name: Name,
        label: &Label,
        substitute: Option<Arc<Record>>,
    ) -> Write {
        let number = self.writes.next_number();
        let mut entry = Entry::new(name, label, Place::InFlight(number));
        let (position, replaces) = match position {
            None => {
                entry.name = self.index.unused_twin(name);
                (self.index.insert(entry), None)
            }
            Some(position) => {
                let current = self.index.get_mut(position);
                entry.name = current.name;
                (position, Some(std::mem::replace(current, entry).place()))
            }
        };
        let predecessor = replaces.map(|place| match place {
            Place::Committed(address) => Predecessor::Committed(address),
            Place::InFlight(earlier) => {
                let earlier = self.writes.get(earlier);
                earlier.successor = Some(number);
                Predecessor::InFlight(self.flights.get(earlier.flight).clone(), earlier.ordinal)
            }
        });
        let (flight, kept) = (self.flights.next_number() - 1, substitute.clone());
        self.writes.items.push_back(InFlight {
            flight,
            ordinal,
            position,
            successor: None,
            replaces,
            substitute: kept,
        });
        Write { name: entry.name, replaces: predecessor, substitute }
    }
}

/// The entries that may be about an offer's ID, though only their records can tell.
fn unsure_of(index: &Index, name: Name, label: &Label) -> impl Iterator<Item = (u32, Place)> {
    let unsure = |(_, entry): &(u32, &Entry)| matches!(at_a_glance(entry, label), Glance::Unsure);
    index.candidates(name).filter(unsure).map(|(position, entry)| (position, entry.place()))
}
