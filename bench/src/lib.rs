//! Seeded workloads for the benchmarks and the tests. Every name, host and word in them is
//! invented.
//!
//! The generators are frozen: published figures rest on them, so a new kind of input is a new
//! generator.

mod air;
mod jetstream;
mod network;
mod posts;
mod research;
mod sea;
mod telegram;
mod value;
mod words;

pub use air::{Aircraft, Broadcast, air};
pub use jetstream::{jetstream, jetstream_of};
pub use network::{eve, indicators, zeek_json, zeek_tsv};
pub use posts::posts;
pub use research::research;
pub use sea::{Sentence, sea};
pub use telegram::telegram;
