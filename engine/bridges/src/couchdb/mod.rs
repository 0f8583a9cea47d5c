//! CouchDB: a mirror of the log, and the import of a database. `docs/couchdb.md` has the rules.
//!
//! # Invariants
//!
//! 1. A cursor passes a document only when its own row says that it is there, or it is in
//!    quarantine with the reason why not.
//! 2. A revision is replaced only after it has been read, and by its `_rev`.

mod database;
mod import;
mod mirror;
mod reconcile;

pub(crate) use database::{Database, Row};
pub(crate) use import::import;
pub use import::import_here;
pub(crate) use mirror::mirror;
pub(crate) use reconcile::IDS_AT_ONCE;
