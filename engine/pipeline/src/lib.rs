//! The way of a document, from bytes to the store and on through its domain.
//!
//! ```text
//! Reader ─▶ Source ─▶ intake ─▶ admission ─▶ store ─▶ committed ─┬─▶ Answers
//!                                              ▲                 └─▶ the key's shard ─┐
//!                                              └── derived documents and messages ────┘
//! ```
//!
//! A [`Catalog`] holds a program's code, and a [`Config`] what its operator wrote. They link into a
//! [`Plan`], which an [`Engine`] carries out. Bridges reach it through its [`Gateway`], and its
//! domains through a [`DomainHandle`](domain::DomainHandle). A [`Checker`] does the contract check
//! alone.

mod access;
mod admission;
mod answer;
mod audit;
mod catalog;
mod checker;
mod chunker;
mod config;
mod decoding;
pub mod domain;
mod engine;
mod funnel;
mod gateway;
mod inquiry;
mod intake;
mod maintenance;
mod outbox;
mod plan;
mod reader;
mod records;
mod shard;
mod source;
pub mod transform;
pub mod transport;
mod tree;
pub mod workflow;

pub use access::{Grant, Scope};
pub use answer::{Answer, Counts, Refused, Summary};
pub use audit::Audit;
pub use catalog::Catalog;
pub use checker::Checker;
pub use chunker::{Chunker, Framing};
pub use config::{Config, ConfigError};
pub use decoding::{
    Decoded, Decoder, Decoding, Format, Listener, Reading, Readout, StreamDecoder, Timing, Tuning,
};
pub use engine::{Engine, EngineError};
pub use funnel::{Funnel, Offer};
pub use gateway::Gateway;
pub use inquiry::{Declined, Derived};
pub use maintenance::{Chore, REMOTE_ORIGIN, Tally};
pub use outbox::Page;
pub use plan::{ActorPlan, DomainPlan, HttpPlan, Overrides, Plan, Purpose, Route};
pub use reader::{ReadError, Reader};
pub use shard::{Derivation, DomainHost};
pub use source::{Answers, Screen, Source, Terms};
pub use starplane_codec::Layout;
