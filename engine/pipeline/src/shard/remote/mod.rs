//! Shards whose workers are in another process.
//!
//! ```text
//! the log ─▶ Session ─ jobs ─▶ Link ┄┄▶ DomainHost ─▶ Seat: a Worker, and its state
//!  store ◀── Session ◀─ drafts ─────┄┄──────────────────┘
//! ```
//!
//! # Invariants
//!
//! 1. A host stores nothing. Cursors and checkpoints stay with the log, and what a host makes is
//!    validated and committed there like any other shard's work.
//! 2. Each session has a higher epoch or generation than any before it for that shard. A host
//!    refuses the orders of an older one, and a link drops replies to it.
//! 3. Any doubt ends a session: a lost connection, a missed deadline, a reply that makes no sense.
//!    The next starts from the checkpoint and the cursor, as after a crash.

mod host;
mod protocol;
mod seat;
mod session;

pub use host::DomainHost;
pub(super) use protocol::Shift;
pub(super) use session::Session;
