//! A shard's index, together with its writes that are still on their way to the disk.
//!
//! A shard runs ahead of the disk. What it lets through is entered in the index at once, as *in
//! flight*, so that the next record with that ID meets it. Any ruling that rests on such an entry
//! is answered later in the commit order, and so only once the entry is durable.

use super::Flight;
use crate::index::{Entry, Index, Place};
use crate::{Address, Batch, Label, Name, Record};
use std::collections::VecDeque;
use std::sync::Arc;

pub(super) enum Predecessor {
    Committed(Address),
    InFlight(Arc<Flight>, u32),
}

/// A record that is to be written.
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

pub(super) struct Ledger {
    index: Index,
    flights: Numbered<Arc<Flight>>,
    writes: Numbered<InFlight>,
}

impl Ledger {
    pub fn new(index: Index) -> Self {
        Self { index, flights: Numbered::new(), writes: Numbered::new() }
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    /// Makes a batch the current one.
    pub fn begin(&mut self, flight: Arc<Flight>) {
        self.flights.items.push_back(flight);
    }

    /// The current batch.
    pub fn batch(&self) -> &Batch {
        &self.flights.items.back().expect("a batch has begun").batch
    }

    /// A record that is in flight, and the place of the one that it replaced.
    pub fn in_flight(&mut self, number: u64) -> (Record, Option<Place>) {
        let write = self.writes.get(number);
        let offered = || self.flights.get(write.flight).batch.record(write.ordinal as usize);
        (write.substitute.as_deref().cloned().unwrap_or_else(offered), write.replaces)
    }

    /// The last committed record among the one at `place` and those before it.
    pub fn committed(&mut self, mut place: Place) -> Option<Address> {
        while let Place::InFlight(number) = place {
            place = self.writes.get(number).replaces?;
        }
        place.address()
    }

    /// Makes a record of the current batch the one that its name leads to. `position` is
    /// that of the entry which it replaces.
    #[inline]
    pub fn write(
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

    /// Gives the writes below `committed` their addresses, and lets go of their batches.
    pub fn settle(&mut self, committed: u64) {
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
}
