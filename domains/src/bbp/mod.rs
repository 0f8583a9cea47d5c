//! Bug bounty: what may be scanned, how each tool is called, and what its output becomes.
//! `docs/bbp.md` is its manual. There is no I/O here: the route `scans` does that.
//!
//! ```text
//! target ─▶ Assignment ─▶ Program::clear ─▶ Tool::arguments ─▶ OutputReader ─▶ Found ─▶ Press ─▶ documents
//! ```

mod assignment;
mod canonical;
pub(crate) mod findings;
mod lineage;
mod normal;
mod output;
mod press;
mod scope;
mod target;
mod tool;

pub use assignment::{Assignment, Fault, Lookup};
pub use output::{Found, OutputReader};
pub use press::{Output, Press};
pub use scope::{Program, Programs};
pub use target::Target;
pub use tool::Tool;
