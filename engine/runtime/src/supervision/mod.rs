//! Supervision: components in a tree, each started, watched, restarted and stopped by its parent.
//!
//! # Invariants
//!
//! 1. A component's task lives as long as the runtime. A restart gives it a new [`Life`], with a
//!    higher generation.
//! 2. A generation is fenced before the next begins. A [`Handle`] to it then fails, and is never
//!    refreshed.
//! 3. A child reports by changing its own status, which its supervisor then reads. So no report
//!    waits in a queue, and none is lost to a full one.
//!
//! [`Policy`] says what is to happen, and [`Schedule`] works that out without I/O.

mod component;
mod handle;
mod life;
mod order;
mod schedule;
mod spec;
mod supervisor;
mod termination;
mod tree;

pub use component::{Component, Health, Snapshot, State};
pub use handle::{Handle, HandleError, Operation};
pub use life::{Actor, Life, Stop, Trouble};
pub use order::dependency_order;
pub use schedule::{Action, Schedule};
pub use spec::{Class, Kind, Policy, Spec, Strategy};
pub use termination::{Fault, Reason, Termination, panic_text};
pub use tree::{Notice, Registry, Tree};
