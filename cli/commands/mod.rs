//! One function for each command.

mod doctor;
mod ingest;
mod quarantine;
mod read;
mod verify;

pub use doctor::doctor;
pub use ingest::{ingest, validate};
pub use quarantine::quarantine;
pub use read::{export, get, schema};
pub use verify::verify;
