//! Workflows: state machines without I/O, one state for each key.
//!
//! A key's state follows from the log alone. After a crash or a change of version it is restored or
//! rebuilt by handling the same events again, with the effects that are already durable left out.
//! So a workflow must give the same result for the same events: it may read no clock, file or
//! random number.

mod effects;
mod monitor;
mod recent;
mod table;

pub use effects::{Effects, Members};
pub(crate) use effects::{Mentioned, Setting};
pub use monitor::Monitor;
pub use recent::Recent;
pub(crate) use table::{Setback, StateLimits, Table};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};
use sha2::{Digest, Sha256};
use starplane_codec::{Document, json};
use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

/// What a domain does with each record of a key.
pub trait Workflow: Send + Sync + 'static {
    /// What it remembers of one key.
    type State: Clone + Default + Send + Serialize + DeserializeOwned + 'static;

    /// Raise this when the state's form or meaning changes. All state is then rebuilt from the log.
    const VERSION: u32;
    /// The dtypes that it takes. With none named, it takes all that reach its subdomain.
    const ACCEPTS: &'static [&'static str] = &[];
    /// The dtypes that it may [emit](Effects::emit).
    const EMITS: &'static [&'static str] = &[];
    /// The dtypes that it may [mention](Effects::mention).
    const MENTIONS: &'static [&'static str] = &[];
    /// Whether it reads most documents' text, which is then brought into the cache ahead of it.
    const READS: bool = false;
    /// Whether it may [send](Effects::send) messages.
    const SENDS: bool = false;

    /// Handles one event of a key. Events come in the order of the log.
    ///
    /// On an error the effects are dropped, and the record is quarantined. The same happens to one
    /// that makes it panic three times, and the state is then as it was before.
    fn handle(
        &self,
        state: &mut Self::State,
        event: &Event,
        effects: &mut Effects,
    ) -> Result<(), Rejection>;

    /// The bytes that a state holds on the heap, which count towards its subdomain's bound.
    fn weight(_state: &Self::State) -> usize {
        0
    }

    /// A state as a query shows it.
    fn describe(state: &Self::State) -> Value {
        serde_json::to_value(state).unwrap_or_default()
    }
}

/// Why a workflow will not take a record. It is kept with the record in quarantine.
pub type Rejection = Box<dyn std::error::Error + Send + Sync>;

/// Something that has happened to a key.
pub struct Event<'a> {
    /// The log address of the record that set this off. A message carries it on.
    pub trace: u64,
    /// What happened.
    pub body: Body<'a>,
    /// The document's dtype.
    pub dtype: &'static str,
    /// Whether anything was stored under the document's ID before: an earlier version, a
    /// placeholder or a deletion.
    pub replaces: bool,
    /// The document, or for a message the envelope that it came in.
    pub(crate) source: Document<'a>,
    /// The JSON token of its key, and the key's digest.
    pub(crate) key: (&'a [u8], u128),
    pub(crate) time: i64,
    pub(crate) address: u64,
    pub(crate) restricted: bool,
    /// If a [`Monitor`] has picked it out, when that was.
    pub(crate) noticed: Option<i64>,
}

impl Event<'_> {
    /// The key.
    pub fn key(&self) -> Cow<'_, str> {
        json::decode(self.key.0)
    }

    /// The dataset that it belongs to.
    pub fn dataset(&self) -> Cow<'_, str> {
        self.source.dataset()
    }

    /// Whether what set this off is restricted. All that comes of its key from now on then is too.
    pub fn is_restricted(&self) -> bool {
        self.restricted
    }

    /// The `date_updated` of the document that set this off, in seconds since the Unix epoch.
    #[inline]
    pub fn time(&self) -> i64 {
        self.time
    }
}

/// What has happened to a key.
#[non_exhaustive]
pub enum Body<'a> {
    /// A document was stored. It may be a new version of an earlier one.
    Document(Document<'a>),
    /// This document was deleted.
    Deletion(Document<'a>),
    /// Another workflow sent a message.
    Message(&'a Message),
}

/// What a workflow or a decoder tells a workflow. It goes through the log, so it arrives once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    /// The subdomain that it is for.
    pub to: String,
    /// The key that it is for.
    pub key: String,
    /// The subdomain that sent it. A decoder's has none, nor a generation or a trace.
    pub from: String,
    /// That subdomain's generation at the time.
    pub generation: u64,
    /// The trace of the event that led to it.
    pub trace: u64,
    /// What it says, as JSON.
    pub payload: Box<RawValue>,
}

impl Message {
    /// Where a message lies in its envelope.
    pub(crate) const PATH: &str = "extensions";
    pub(crate) const DTYPE: &str = "document";

    pub(crate) fn new(to: &str, key: &str, payload: &impl Serialize) -> Result<Self, Rejection> {
        let (to, key, payload) = (to.into(), key.into(), to_raw_value(payload)?);
        Ok(Self { to, key, from: String::new(), generation: 0, trace: 0, payload })
    }

    /// The ID of a message that is known by these texts.
    pub(crate) fn id_of<const N: usize>(parts: [&str; N]) -> String {
        let hash = parts.iter().fold(Sha256::new(), |hash, part| {
            hash.chain_update((part.len() as u64).to_le_bytes()).chain_update(part)
        });
        faster_hex::hex_string(&hash.finalize()[..16])
    }

    /// What it says.
    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> Result<T, Rejection> {
        Ok(serde_json::from_str(self.payload.get())?)
    }
}

type NewTable = dyn Fn(Range<usize>, StateLimits) -> Box<dyn Table> + Send + Sync;

/// A [`Workflow`] of any type, under its name.
#[derive(Clone)]
pub(crate) struct Installed {
    pub name: &'static str,
    pub version: u32,
    pub accepts: &'static [&'static str],
    pub emits: &'static [&'static str],
    pub mentions: &'static [&'static str],
    pub sends: bool,
    /// If it is a [`Monitor`], the dtypes of the derived documents that it looks at.
    pub watches: Option<&'static [&'static str]>,
    /// Makes empty state for some slots.
    pub new_table: Arc<NewTable>,
}

impl Installed {
    pub fn new<W: Workflow>(name: &'static str, workflow: W) -> Self {
        let workflow = Arc::new(workflow);
        Self {
            name,
            version: W::VERSION,
            accepts: W::ACCEPTS,
            emits: W::EMITS,
            mentions: W::MENTIONS,
            sends: W::SENDS,
            watches: None,
            new_table: Arc::new(move |slots, limits| table::new(workflow.clone(), slots, limits)),
        }
    }

    #[inline]
    pub fn takes(&self, dtype: &str) -> bool {
        self.accepts.is_empty() || self.accepts.contains(&dtype)
    }
}
