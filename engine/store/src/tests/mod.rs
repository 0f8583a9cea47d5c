//! The real store on a disk in memory. Names collide all the time here; see `identity`.

mod damage;
mod memory;
mod model;
mod outcomes;
mod readers;

use crate::*;
use bytes::Bytes;
use memory::MemoryDisk;
use starplane_codec::{Contract, Limits, Selector, Validator};
use starplane_runtime::{Clock, CoreMap, Failure, Runtime, Stopped};
use std::sync::{Arc, LazyLock};

static CONTRACT: LazyLock<Arc<Contract>> = LazyLock::new(|| Contract::starintel().into());

struct StoppedClock;

impl Clock for StoppedClock {
    fn unix_ms(&self) -> i64 {
        1_000
    }
}

#[derive(Clone, Debug)]
enum Step {
    Offer(Intent, String),
    Delete(String, u64),
    Retract(String, u64),
}

fn at(address: u64) -> Address {
    Address::new(address).unwrap()
}

fn document(id: &str, version: u64, title: &str) -> String {
    format!(
        r#"{{"_id":"{id}","dataset":"d","dtype":"document","schema_version":"0.9.0","version":{version},"date_added":"2026-01-01T00:00:00Z","date_updated":"2026-01-01T00:00:00Z","sources":[],"evidence":[],"data":{{}},"title":"{title}"}}"#
    )
}

fn ingest(id: &str, version: u64, title: &str) -> Step {
    Step::Offer(Intent::Ingest, document(id, version, title))
}

/// A running store. Its segments hold two frames each.
struct Rig {
    store: Store,
    runtime: Runtime,
    torn_tail: Option<TornTail>,
}

impl Rig {
    const OPTIONS: Options = Options { segment_bytes: 8192, quarantine_bytes_max: 1 << 20 };

    fn open(disk: &MemoryDisk, shards: usize) -> Result<Self, Error> {
        Self::open_with(disk, shards, Self::OPTIONS, None)
    }

    fn open_with(
        disk: &MemoryDisk,
        shards: usize,
        options: Options,
        follower: Option<Box<dyn Follower>>,
    ) -> Result<Self, Error> {
        let mut recovered = Recovered::open(disk.shared(), Arc::new(StoppedClock), shards)?;
        let (cores, torn_tail) = (CoreMap::for_host(), recovered.torn_tail.take());
        let runtime = Runtime::start(&cores)?;
        let dispatcher = runtime.dispatcher("store", &cores.store, 1000);
        Ok(Self { store: recovered.start(&dispatcher, options, follower)?, runtime, torn_tail })
    }

    fn wait<T>(&self, future: impl Future<Output = Result<T, Stopped>>) -> Result<T, Stopped> {
        self.runtime.block_on(future)
    }

    fn submit(&self, steps: &[Step]) -> Result<Ticket, Stopped> {
        self.wait(self.store.submit(self.batch(steps)))
    }

    fn batch(&self, steps: &[Step]) -> Batch {
        let mut validator = Validator::new(CONTRACT.clone(), Limits::default());
        let mut batch = self.store.batch(Bytes::new(), vec!["test".into()]);
        for (line, step) in (1..).zip(steps) {
            let origin = Origin { file: 0, line };
            match step {
                Step::Delete(id, version) => batch.delete(id, *version),
                Step::Retract(id, cause) => batch.retract(id, b"1", at(*cause)),
                Step::Offer(intent, json) => match validator.check(json.as_bytes()) {
                    Ok(document) => {
                        let restricted = document.is_marked_restricted();
                        let key = document.span(Selector::ID);
                        let routing = Routing { key, restricted, ..Routing::default() };
                        batch.document(document, *intent, routing, origin);
                    }
                    Err(refusal) => {
                        batch.quarantine(Content::Whole(json.clone().into()), &refusal, origin)
                    }
                },
            }
        }
        batch.finish()
    }

    fn receipt(&self, ticket: Ticket) -> Result<Receipt, Stopped> {
        self.wait(async { Ok(ticket.await?) })
    }

    fn apply(&self, steps: &[Step]) -> Vec<Outcome> {
        self.receipt(self.submit(steps).unwrap()).unwrap().outcomes
    }

    fn close(self) -> Result<(), Failure> {
        let _ = self.wait(async {
            self.store.close().await;
            Ok(())
        });
        self.runtime.stop()
    }
}

/// Every current document, sorted.
fn documents(disk: &MemoryDisk) -> Result<Vec<String>, Error> {
    let text = |record: Record| String::from_utf8(record.body.into()).unwrap();
    let all = Snapshot::open(disk.shared())?.documents()?.map(|record| record.map(text));
    let mut all = all.collect::<Result<Vec<_>, _>>()?;
    all.sort();
    Ok(all)
}

fn quarantined(disk: &MemoryDisk) -> Vec<(Record, Quarantined)> {
    Snapshot::open(disk.shared()).unwrap().quarantined().unwrap().map(Result::unwrap).collect()
}
