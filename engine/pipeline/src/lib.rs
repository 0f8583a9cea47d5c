//! The way of a document, from bytes to the store and on through its transforms.
//!
//! ```text
//! Reader ─▶ Source ─▶ intake (any core) ─▶ store ─▶ committed ─┬─▶ Answers
//!                                            ▲                 └─▶ derive (the key's core) ─┐
//!                                            └────────────── derived documents ─────────────┘
//! ```
//!
//! A [`Plan`] says what is to be done, an [`Engine`] does it, and a [`Checker`] does the contract
//! check alone.

mod answer;
mod checker;
mod derive;
mod engine;
mod intake;
mod plan;
mod reader;
mod source;
pub mod transform;

pub use answer::{Answer, Counts, Refused};
pub use checker::Checker;
pub use derive::Derivation;
pub use engine::{Engine, EngineError, Settings};
pub use plan::{Plan, PlanError};
pub use reader::{ReadError, Reader};
pub use source::{Answers, Source};
