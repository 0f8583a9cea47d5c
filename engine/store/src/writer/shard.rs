//! An index shard: it owns the IDs of some slots, and rules on every record that has one of them.

use super::ledger::{Ledger, Write};
use super::reading::Found;
use super::{Flight, ReadAhead, Shared};
use crate::identity::Subject;
use crate::index::{Entry, Index, Place};
use crate::outcome::{Glance, Ruling, at_a_glance, judge, says_the_same};
use crate::sealed::Stored;
use crate::{Batch, Content, Error, Kind, Label, Name, Outcome, Quarantined, Record, quarantine};
use starplane_codec::{Refusal, json};
use starplane_runtime::mailbox::{Receiver, Sender};
use starplane_runtime::oneshot;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// How far back through explicit updates a resend is looked for. All commits wait for that.
const HISTORY_MAX: usize = 1024;
const HISTORY_BYTES_MAX: usize = 64 << 20;

pub(super) enum Message {
    Decide(Arc<Flight>),
    /// More of the log is committed.
    Committed,
    Find(Vec<Name>, oneshot::Sender<Found>),
}

/// A shard's ruling on one record.
pub(super) struct Verdict {
    pub outcome: Outcome,
    pub write: Option<Write>,
    /// It should have gone to quarantine, which is full.
    pub unkept: bool,
}

/// A ruling, and the position of the entry that it is about.
type Decision = (Ruling, Option<u32>);

pub(super) struct Shard {
    shared: Arc<Shared>,
    ledger: Ledger,
    number: usize,
    shards: usize,
    stored: ReadAhead,
    /// For large records that this batch was compared with, by their digests.
    meanings: HashMap<u128, u128>,
}

impl Shard {
    pub fn new(shared: Arc<Shared>, index: Index, number: usize, shards: usize) -> Self {
        let (ledger, stored) = (Ledger::new(index), ReadAhead::new(shared.clone()));
        Self { shared, ledger, number, shards, stored, meanings: HashMap::new() }
    }

    /// Sends, for each batch, the verdicts on this shard's records in their order.
    pub async fn run(
        mut self,
        inbox: Receiver<Message>,
        placer: Sender<Vec<Verdict>>,
    ) -> Result<(), Error> {
        while let Some(message) = inbox.recv().await {
            self.ledger.settle(self.shared.committed.get());
            match message {
                Message::Decide(flight) => placer.send(self.decide(flight).await?).await?,
                Message::Find(names, answer) => drop(answer.send(self.find(&names))),
                Message::Committed => {}
            }
        }
        Ok(())
    }

    fn find(&mut self, names: &[Name]) -> Found {
        self.ledger.index().warm(names.iter().copied());
        let entries = names.iter().flat_map(|&name| self.ledger.index().candidates(name));
        let entries: Vec<_> = entries.map(|(_, entry)| *entry).collect();
        let found = |it: Entry| (it, self.ledger.committed(it.place()));
        entries.into_iter().map(found).collect()
    }

    async fn decide(&mut self, flight: Arc<Flight>) -> Result<Vec<Verdict>, Error> {
        self.ledger.begin(flight.clone());
        let batch = &flight.batch;
        let is_mine =
            |&ordinal: &usize| batch.names[ordinal].slot().shard(self.shards) == self.number;
        let mine: Vec<_> = (0..batch.names.len()).filter(is_mine).collect();
        self.ledger.index().warm(mine.iter().map(|&ordinal| batch.names[ordinal]));
        let mut verdicts = Vec::with_capacity(mine.len());
        for (done, &ordinal) in mine.iter().enumerate() {
            let (name, label) = (batch.names[ordinal], &batch.offers[ordinal].label);
            verdicts.push(match self.glance(name, label) {
                Some((ruling, _)) if batch.amends && amends_nothing(label, ruling) => {
                    self.set_aside(&flight, ordinal, Outcome::Absent)
                }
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
        for (position, entry) in self.ledger.index().candidates(name) {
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
            unsure_of(self.ledger.index(), offered.name, &offered.label).collect::<Vec<_>>()
        {
            let (stored, before) = self.load(place, &flight.batch, remaining).await?;
            if stored.id() != offered.id() {
                continue;
            }
            if flight.batch.guard.as_ref().is_some_and(|allows| !allows(&stored, &offered)) {
                decision = (Ruling::DENY, None);
                break;
            }
            let is_named = || flight.batch.amends && json::mutation_id(&offered.body).is_some();
            let was_replaced = stored.label.is_explicit()
                && (!offered.label.is_explicit() || is_named())
                && self.was_replaced(&offered, before, &flight.batch).await?;
            decision = (
                judge(&offered, &stored, was_replaced, &mut |it| self.meaning(it)),
                Some(position),
            );
            let is_late =
                offered.label.kind == Kind::Tombstone && offered.version() < stored.version();
            if flight.batch.offers[ordinal].yields
                && (is_late || decision.0.outcome == Outcome::Conflict)
            {
                decision.0 = Ruling::DUPLICATE;
            }
            substitute =
                (offered.label.kind == Kind::Tombstone).then(|| stored.tombstone(&offered));
        }
        if decision.0.outcome == Outcome::Conflict {
            return Ok(self.set_aside(flight, ordinal, Outcome::Conflict));
        } else if flight.batch.amends && amends_nothing(&offered.label, decision.0) {
            return Ok(self.set_aside(flight, ordinal, Outcome::Absent));
        }
        let label = substitute.as_ref().map_or(offered.label, |record| record.label);
        Ok(self.carry_out(decision, ordinal, offered.name, &label, substitute))
    }

    /// Whether an offer says the same as a record that explicit updates replaced, from the one at
    /// `before` back.
    async fn was_replaced(
        &mut self,
        offered: &Record,
        mut before: Option<Place>,
        batch: &Batch,
    ) -> Result<bool, Error> {
        let (mut records, mut bytes) = (0, 0);
        while let Some(place) =
            before.filter(|_| records < HISTORY_MAX && bytes < HISTORY_BYTES_MAX)
        {
            let (record, next) = self.load(place, batch, &[]).await?;
            if says_the_same(offered, &record, &mut |it| self.meaning(it)) {
                return Ok(true);
            }
            (records, bytes) = (records + 1, bytes + record.body.len());
            before = next.filter(|_| record.label.is_explicit());
        }
        Ok(false)
    }

    /// Many small offers may meet one large record, which is read through only once for all of
    /// them.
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
                let unsure = |&it: &usize| {
                    unsure_of(self.ledger.index(), batch.names[it], &batch.offers[it].label)
                };
                let upcoming =
                    || remaining.iter().flat_map(unsure).filter_map(|(_, place)| place.address());
                let record = self.stored.get(address, upcoming).await?;
                let before = record.replaces.map(Place::Committed);
                Ok((record, before))
            }
            Place::InFlight(number) => Ok(self.ledger.in_flight(number)),
        }
    }

    /// Sends a valid record to quarantine. The note is named into the slot of the document's ID, so
    /// that it stays on this shard.
    fn set_aside(&mut self, flight: &Flight, ordinal: usize, outcome: Outcome) -> Verdict {
        let ((file, line), offered) = (flight.batch.origin(ordinal), flight.batch.record(ordinal));
        let refusal = match outcome {
            Outcome::Absent => Refusal::absent(&offered.id()),
            _ => Refusal::conflict(&offered.id()),
        };
        let content = Content::Whole(offered.body.to_vec());
        let note = Quarantined::new(file, line, self.shared.clock.unix_ms(), &refusal, content);
        let ((name, label), mut body) = (note.label(&self.shared.identity), Vec::new());
        note.append_to(&mut body);
        let name = offered.name.beside(name.hash());
        let decision = self.glance(name, &label).expect("quarantine is decided by digest");
        let substitute = Record { name, label, replaces: None, body: body.into() };
        Verdict { outcome, ..self.carry_out(decision, ordinal, name, &label, Some(substitute)) }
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
        let write = (ruling.write && !unkept).then(|| {
            self.ledger.write(position, ordinal as u32, name, label, substitute.map(Arc::new))
        });
        Verdict { outcome: if refused { Outcome::Rejected } else { ruling.outcome }, write, unkept }
    }

    /// Counts a record of the current batch against quarantine's cap, unless it would pass it.
    fn charge_quarantine(&self, kind: Kind, ordinal: usize, substitute: Option<&Record>) -> bool {
        let batch = self.ledger.batch();
        let cost =
            quarantine::cost(kind, substitute.map_or(batch.body(ordinal), |record| &record.body));
        let fits =
            |&total: &i64| cost < 0 || total as u64 <= self.shared.options.quarantine_bytes_max;
        self.shared
            .quarantine_bytes
            .fetch_update(Relaxed, Relaxed, |held| Some(held + cost).filter(fits))
            .is_ok()
    }
}

fn amends_nothing(label: &Label, ruling: Ruling) -> bool {
    label.is_explicit() && ruling.outcome == Outcome::Accepted
}

/// The entries that may be about an offer's ID, though only their records can tell.
fn unsure_of(index: &Index, name: Name, label: &Label) -> impl Iterator<Item = (u32, Place)> {
    let unsure = |(_, entry): &(u32, &Entry)| matches!(at_a_glance(entry, label), Glance::Unsure);
    index.candidates(name).filter(unsure).map(|(position, entry)| (position, entry.place()))
}
