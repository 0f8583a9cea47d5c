//! Seeded workloads for the benchmarks and the tests. Every name, host and word in them is
//! invented.
//!
//! The generators are frozen: published figures rest on them, so a new kind of input is a new
//! generator.

mod jetstream;
mod posts;
mod research;
mod value;
mod words;

pub use jetstream::jetstream;
pub use posts::posts;
pub use research::research;
