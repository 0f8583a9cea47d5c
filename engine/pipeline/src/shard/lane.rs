//! An actor's mail: how far each of its shards has come, and how much waits for them.

use super::{Derivation, Query};
use crate::plan::ActorPlan;
use starplane_runtime::mailbox::Receiver;
use starplane_runtime::{Budget, Latency, OverloadPolicy, Permit, Router, Timers, Watermark};
use starplane_store::Frame;
use std::ops::{AddAssign, Range};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Instant;

/// How much may wait in memory, for one shard and for all of an actor's. The rest waits on disk.
const PARCELS_MAX: usize = 512;
const PARCEL_BYTES_MAX: usize = 96 << 20;
const QUERIES_MAX: usize = 64;

/// Some records, and their bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub records: u64,
    pub bytes: u64,
}

impl Load {
    #[inline]
    pub fn count(&mut self, bytes: usize) {
        *self += Self { records: 1, bytes: bytes as u64 };
    }
}

impl AddAssign for Load {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        (self.records, self.bytes) = (self.records + other.records, self.bytes + other.bytes);
    }
}

/// A [`Load`] that several threads change.
#[derive(Default)]
pub(crate) struct Gauge([AtomicU64; 2]);

impl Gauge {
    pub fn get(&self) -> Load {
        Load { records: self.0[0].load(SeqCst), bytes: self.0[1].load(SeqCst) }
    }

    pub fn add(&self, load: Load) {
        self.0[0].fetch_add(load.records, SeqCst);
        self.0[1].fetch_add(load.bytes, SeqCst);
    }

    pub fn subtract(&self, load: Load) {
        self.0[0].fetch_sub(load.records, SeqCst);
        self.0[1].fetch_sub(load.bytes, SeqCst);
    }
}

/// A fresh frame, and the positions in it of one shard's records.
pub(crate) struct Parcel {
    pub frame: Arc<Frame>,
    pub picks: Vec<u32>,
    pub load: Load,
    /// The end of the last earlier frame that had anything for this shard.
    pub after: u64,
    pub committed: Instant,
    pub _permit: Arc<Permit>,
}

/// One shard's place in the log.
pub(crate) struct Track {
    /// The end of the last frame that may have anything for it.
    pub wanted: Watermark,
    /// The same, for records of its own. Only for a monitor is that less.
    pub owned: Watermark,
    /// All that it makes of the log below this is durable.
    pub finished: Watermark,
    /// A stretch of the log that an earlier run found to have nothing for it.
    pub blank: Range<u64>,
}

impl Track {
    pub fn is_caught_up(&self) -> bool {
        self.finished.get() >= self.wanted.get()
    }
}

/// What one shard receives.
pub(crate) struct Inboxes {
    pub parcels: Receiver<Parcel>,
    pub queries: Receiver<Query>,
}

pub(crate) struct Lane {
    pub tracks: Vec<Arc<Track>>,
    pub parcels: Router<Parcel>,
    pub queries: Router<Query>,
    pub memory: Budget,
    /// What is admitted and not yet answered, and what is committed and not yet finished with.
    pub admitted: Gauge,
    pub backlog: Gauge,
    /// Rises when either shrinks.
    pub eased: Watermark,
    /// Records that were finished with, and that were refused for lack of room.
    pub processed: AtomicU64,
    pub rejected: AtomicU64,
    /// A bit for each actor that this one has made work for.
    pub feeds: AtomicU64,
    /// Once a workflow has crashed, its shards keep a copy of a key's state during each event.
    pub is_careful: AtomicBool,
    pub done: Mutex<Derivation>,
    /// For each shard and workflow, the keys that it has and those that it has forgotten.
    pub census: Mutex<Vec<Vec<(u64, u64)>>>,
    /// From a frame's commit until its records have been handled.
    pub latency: Latency,
}

impl Lane {
    /// A lane whose shards all start from a copy of `track`.
    pub fn new(
        actor: &ActorPlan,
        track: impl Fn() -> Track,
        timers: &Timers,
    ) -> (Self, Vec<Inboxes>) {
        let (ActorPlan { path, shards, .. }, policy) = (actor, OverloadPolicy::Reject);
        let (parcels, parcel_inboxes) = Router::new(path, *shards, PARCELS_MAX, policy, timers);
        let (queries, query_inboxes) = Router::new(path, *shards, QUERIES_MAX, policy, timers);
        let lane = Self {
            tracks: (0..*shards).map(|_| Arc::new(track())).collect(),
            parcels,
            queries,
            memory: Budget::new(PARCEL_BYTES_MAX),
            admitted: Gauge::default(),
            backlog: Gauge::default(),
            eased: Watermark::default(),
            processed: AtomicU64::new(0),
            rejected: AtomicU64::new(0),
            feeds: AtomicU64::new(0),
            is_careful: AtomicBool::new(false),
            done: Mutex::default(),
            census: Mutex::new(vec![Vec::new(); *shards]),
            latency: Latency::default(),
        };
        let inboxes = parcel_inboxes.into_iter().zip(query_inboxes);
        (lane, inboxes.map(|(parcels, queries)| Inboxes { parcels, queries }).collect())
    }

    /// Notes that a workflow has crashed.
    pub fn take_care(&self) {
        self.is_careful.store(true, SeqCst);
    }

    /// All that counts against its bound.
    pub fn depth(&self) -> Load {
        let mut depth = self.admitted.get();
        depth += self.backlog.get();
        depth
    }

    /// How far its slowest shard is behind, in bytes of log.
    pub fn lag_bytes(&self) -> u64 {
        let lag = |track: &Arc<Track>| track.wanted.get().saturating_sub(track.finished.get());
        self.tracks.iter().map(lag).max().unwrap_or(0)
    }
}
