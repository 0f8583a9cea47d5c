//! The store: a checksummed segment log with one commit order, and a compact index over it.
//!
//! # Invariants
//!
//! 1. A batch is answered only when it, every earlier batch, and a commit mark that covers them are
//!    synced. After a failed write or sync, the store takes no more writes.
//! 2. Bytes past the commit mark are a torn tail, which recovery sets aside. Anything bad or
//!    missing below the mark is damage, which is reported and never deleted.
//! 3. The log is the truth. Checkpoints can always be rebuilt from it.
//! 4. A hash only finds a candidate. Identity needs the stored bytes or a keyed 128-bit digest.
//!
//! # Files
//!
//! ```text
//! identity                  the format's version and the keys of the digests
//! commit                    the commit mark and the cursors, in two alternating slots
//! lock                      held by the one writer
//! log/<address>.segment     frames of records
//! index/<address>.entries   the checkpoint of one segment
//! state/<owner>.<shard>     a checkpoint of keyed state
//! torn/                     what recovery set aside
//! ```
//!
//! [`Recovered::open`] and [`Recovered::start`] give the writer's [`Store`]. A [`Snapshot`] reads a
//! directory without changing it, whether or not a writer has it.

mod batch;
mod directory;
mod disk;
mod error;
mod identity;
mod index;
mod log;
mod mark;
mod outcome;
mod quarantine;
mod record;
mod recovery;
mod sealed;
mod snapshot;
mod state;
mod survey;
#[cfg(test)]
mod tests;
mod verify;
mod writer;

pub use batch::{Batch, BatchBuilder, Brief, Guard, Intent, Origin, Routing};
pub use disk::{Access, Disk, File, HostDisk};
pub use error::{Damage, Error};
pub use log::{Frame, Logged};
pub use mark::Cursors;
pub use outcome::Outcome;
pub use quarantine::{Content, Quarantined};
pub use record::{Address, Kind, Label, Manner, Name, Record};
pub use recovery::{Recovered, TornTail};
pub use snapshot::Snapshot;
pub use state::{SavedSlot, StateKey};
pub use verify::Verification;
pub use writer::{Follower, Options, ReadAhead, Receipt, Store, Ticket};

/// The version of every file's format. Any change to a stored byte raises it.
pub const FORMAT_VERSION: u32 = 3;
