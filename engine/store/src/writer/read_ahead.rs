//! Reading committed records from an executor: many at a time, on the disk threads.

use super::{READ_THREADS, Shared};
use crate::{Address, Error, Record};
use std::collections::BTreeMap;
use std::sync::Arc;

/// How much is read at once.
const RECORDS_MAX: usize = 2048;
const BYTES_PER_THREAD_MAX: usize = 2 << 20;

/// Reads records by address, together with those that its owner expects to want next.
pub struct ReadAhead {
    shared: Arc<Shared>,
    held: BTreeMap<Address, Record>,
    /// How many records to ask for. It shrinks when they turn out to be large.
    window: usize,
}

impl ReadAhead {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, held: BTreeMap::new(), window: RECORDS_MAX }
    }

    /// The committed record at `address`. `upcoming` is called only if that takes a read.
    pub async fn get<I: Iterator<Item = Address>>(
        &mut self,
        address: Address,
        upcoming: impl FnOnce() -> I,
    ) -> Result<Record, Error> {
        if !self.held.contains_key(&address) {
            let addresses = upcoming().take(self.window).chain([address]).collect();
            self.fetch(addresses).await?;
        }
        // Large records may have crowded it out.
        if !self.held.contains_key(&address) {
            self.fetch(vec![address]).await?;
        }
        Ok(self.held[&address].clone())
    }

    /// Lets go of what was read.
    pub fn clear(&mut self) {
        self.held.clear();
    }

    async fn fetch(&mut self, mut addresses: Vec<Address>) -> Result<(), Error> {
        addresses.sort_unstable();
        addresses.dedup();
        let mut jobs = Vec::new();
        for share in addresses.chunks(addresses.len().div_ceil(READ_THREADS).max(32)) {
            let share = share.to_vec();
            jobs.push(
                self.shared
                    .readers
                    .submit(move |log| log.records(&share, BYTES_PER_THREAD_MAX))
                    .await,
            );
        }
        self.held.clear();
        for job in jobs {
            self.held.extend(job.await?);
        }
        self.window = match self.held.len() {
            read if read < addresses.len() => read / 2,
            read => self.window.max(read * 2).min(RECORDS_MAX),
        };
        Ok(())
    }
}
