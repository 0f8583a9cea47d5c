//! What a StarIntel document is, and how to read one. This crate starts no thread and does no I/O.
//!
//! - [`Contract`] is the schema, compiled to tables.
//! - [`Splitter`] cuts a byte stream into [`Chunk`]s that can be checked in parallel.
//! - [`Validator`] checks a document in one pass, and gives a [`Document`] or a [`Refusal`].
//! - [`id`] makes the deterministic IDs of derived documents.
//! - A [`Packet`] carries [`Envelope`]s between processes.
//!
//! ```
//! use starplane_codec::{Contract, Limits, Validator};
//!
//! let mut validator = Validator::new(Contract::starintel().into(), Limits::default());
//! let refusal = validator.check(br#"{"_id": "a", "dtpye": "url"}"#).unwrap_err();
//! assert_eq!(refusal.path, "$.dtpye");
//! assert!(refusal.message.contains("did you mean `dtype`?"));
//! ```

mod contract;
mod document;
mod envelope;
pub mod id;
pub mod json;
mod refusal;
mod span;
mod split;
mod star;
mod validate;

pub use contract::{Contract, Dtype, SelectError, Selector};
pub use document::{Document, Found};
pub use envelope::{Envelope, Head, Packet, PacketError, PacketWriter};
pub use refusal::{Category, Excerpt, Refusal, quote};
pub use span::{ArchivedSpan, Span};
pub use split::{
    Chunk, ExportSplitter, Form, Heading, Layout, LineSplitter, Part, Splitter, Supply,
    WholeSplitter,
};
pub use star::ActorUri;
pub use validate::{Checked, ChunkCursor, Limits, Validator};
