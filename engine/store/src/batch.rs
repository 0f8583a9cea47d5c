//! The unit of work: one buffer, and a table of the records that it offers to the store.

use crate::identity::{Identity, Subject};
use crate::log::BlockBuffer;
use crate::record::{Fields, write_tombstone};
use crate::sealed::Stored;
use crate::{
    Address, Content, Kind, Label, Manner, Name, Quarantined, Record, outcome, quarantine,
};
use bytes::Bytes;
use starplane_codec::{Document, Dtype, Found, Refusal, Selector, Span, json};
use starplane_runtime::supervision::Handle;
use starplane_runtime::{Clock, Slot};
use std::sync::Arc;

/// How a document comes to the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// A sender offers it.
    Ingest,
    /// A sender explicitly replaces what is stored, whatever its version.
    Replace,
    /// The same, but it is a conflict if no document is stored, and a duplicate if it has a mutation
    /// ID and has been applied before.
    Amend,
    /// It is copied from a database. A later copy replaces it, unless that has a lower version.
    Import,
    /// It is copied from a database that knows better, and replaces whatever is stored.
    Adopt,
    /// The engine made it as a placeholder for something that the record at this address mentions.
    Mention(Address),
    /// The engine made it from the record at this address. What it makes from a later record
    /// replaces it.
    Follow(Address),
    /// It is a workflow's message, caused by the record at this address. One with its ID is logged
    /// only once.
    Message(Address),
    /// It is a decoder's message, which no record caused.
    Post,
}

/// Says whether the second record may be offered against the first, which is stored under its ID.
/// It is asked at the moment of the ruling, so nothing can come between.
pub type Guard = Arc<dyn Fn(&Record, &Record) -> bool + Send + Sync>;

/// Where a record came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// A position in the batch's files.
    pub file: u32,
    /// The line that it starts on.
    pub line: u64,
}

/// What the plan says of a document.
#[derive(Clone, Copy, Debug, Default)]
pub struct Routing {
    /// Where the string that is its key lies in it.
    pub key: Span,
    /// Who is to work on it, as a number below [`Routing::ROUTES`]. The store only keeps this.
    pub route: u8,
    /// Whether it is restricted.
    pub restricted: bool,
    /// Whether a reader of the log will want its selected fields.
    pub keep_fields: bool,
    /// A note for that reader, which is kept with them.
    pub hint: bool,
    /// Whether it is a duplicate where it would be a conflict.
    pub yields: bool,
}

/// What a document's key shard most needs of it. It is worked out while the document is in the
/// cache, so that the shard need not fetch it again.
#[derive(Clone, Copy, Debug)]
pub struct Brief {
    /// Its key, as [`Store::key_digest`](crate::Store::key_digest) gives it.
    pub key: u128,
    /// Its `date_updated`, in seconds since the Unix epoch.
    pub updated: i64,
    /// Its [`Routing::hint`].
    pub hint: bool,
    pub(crate) dtype: Dtype,
}

impl Routing {
    /// How many routes a label can tell apart.
    pub const ROUTES: usize = (1 << u16::BITS) / Slot::COUNT;
}

#[derive(Clone, Copy)]
pub(crate) struct Offer {
    pub label: Label,
    /// In `bytes`, or past their end, in `made`.
    pub body: Span,
    pub origin: Origin,
    /// A position in `briefs` and `found`.
    pub parsed: Option<u32>,
    /// Whether it gives way to other content at its version or, as a deletion, to a higher one.
    pub yields: bool,
}

/// Records that are committed together, or not at all.
#[derive(Default)]
pub struct Batch {
    pub(crate) bytes: Bytes,
    /// Bodies that are not in `bytes` as they were read.
    pub(crate) made: Bytes,
    /// Apart from `offers`, since every shard reads all of them to find its own.
    pub(crate) names: Vec<Name>,
    pub(crate) offers: Vec<Offer>,
    pub(crate) briefs: Vec<Brief>,
    pub(crate) found: Vec<Found>,
    pub(crate) files: Vec<Arc<str>>,
    /// Whether its explicit updates need a stored document.
    pub(crate) amends: bool,
    /// Whether the readers' cursors are saved with it, even if it writes nothing.
    pub(crate) saves_cursors: bool,
    /// An offer that this denies has the outcome [`Denied`](crate::Outcome::Denied).
    pub guard: Option<Guard>,
    /// The generation that made it. If that is fenced before the batch has its place in the commit
    /// order, none of it is stored, and its ticket is cancelled.
    pub maker: Option<Handle>,
}

impl Batch {
    /// The memory that it takes on its way through the store, beyond the buffer that it was given.
    pub fn overhead_bytes(&self) -> usize {
        /// Its offer, verdict, placement and outcome, and its shard's note of it.
        const PER_RECORD: usize = 320;
        let tables = self.offers.len() * PER_RECORD
            + size_of_val(&self.briefs[..])
            + size_of_val(&self.found[..]);
        // A large frame is encoded in a buffer of its own.
        let frame = Some(self.bytes.len()).filter(|&bytes| bytes > BlockBuffer::KEPT_BYTES_MAX);
        tables + self.made.len() * 3 / 2 + frame.unwrap_or(0)
    }

    /// All the memory that it takes.
    pub fn weight(&self) -> usize {
        self.bytes.len() + self.overhead_bytes()
    }

    /// The file and line that a record came from.
    pub fn origin(&self, ordinal: usize) -> (&Arc<str>, u64) {
        let Origin { file, line } = self.offers[ordinal].origin;
        (&self.files[file as usize], line)
    }

    /// The position of that file among the batch's.
    #[inline]
    pub fn file_of(&self, ordinal: usize) -> u32 {
        self.offers[ordinal].origin.file
    }

    #[inline]
    fn locate(&self, body: Span) -> (&Bytes, Span) {
        match body.start().checked_sub(self.bytes.len()) {
            Some(start) => (&self.made, Span::new(start, start + body.len())),
            None => (&self.bytes, body),
        }
    }

    #[inline]
    pub(crate) fn body(&self, ordinal: usize) -> &[u8] {
        let (buffer, span) = self.locate(self.offers[ordinal].body);
        span.of(buffer)
    }

    /// The label and length of each record.
    pub fn labels(&self) -> impl Iterator<Item = (&Label, usize)> {
        self.offers.iter().map(|offer| (&offer.label, offer.body.len()))
    }

    /// Takes out the records whose ordinals are not to be kept.
    pub fn retain(&mut self, keep: impl Fn(usize) -> bool) {
        let (mut names, mut offers) = (0.., 0..);
        self.names.retain(|_| names.next().is_some_and(&keep));
        self.offers.retain(|_| offers.next().is_some_and(&keep));
    }

    /// A record as it was offered.
    pub fn record(&self, ordinal: usize) -> Record {
        let Offer { label, body, .. } = self.offers[ordinal];
        let (buffer, span) = self.locate(body);
        Record {
            name: self.names[ordinal],
            label,
            replaces: None,
            body: buffer.slice(span.range()),
        }
    }
}

/// Makes a [`Batch`]. Hashes and digests are worked out here, on the core that has the bytes in its
/// cache. [`Store::batch`](crate::Store::batch) gives one.
pub struct BatchBuilder<'a> {
    pub(crate) identity: &'a Identity,
    pub(crate) clock: &'a dyn Clock,
    pub(crate) batch: Batch,
    pub(crate) made: Vec<u8>,
}

impl BatchBuilder<'_> {
    /// Makes room for this many more records, like those that it has.
    pub fn reserve(&mut self, records: usize) {
        self.batch.names.reserve(records);
        self.batch.offers.reserve(records);
        let kept = records * self.batch.briefs.len() / self.batch.offers.len().max(1);
        self.batch.briefs.reserve(kept);
        self.batch.found.reserve(kept);
    }

    /// Offers a document. It is copied only if it is not a slice of the batch's buffer.
    #[inline]
    pub fn document(
        &mut self,
        document: Document,
        intent: Intent,
        routing: Routing,
        origin: Origin,
    ) {
        let id = json::decode_bytes(document.span(Selector::ID).of(document.json));
        let (kind, cause) = match intent {
            Intent::Ingest | Intent::Replace | Intent::Amend | Intent::Import | Intent::Adopt => {
                (Kind::Sent, 0)
            }
            Intent::Mention(cause) => (Kind::Placeholder, cause.get()),
            Intent::Follow(cause) => (Kind::Derived, cause.get()),
            Intent::Message(cause) => (Kind::Message, cause.get()),
            Intent::Post => (Kind::Message, 0),
        };
        let digest = match kind {
            Kind::Placeholder => {
                outcome::mention_digest(self.identity.digest(Subject::Id, 0, &id), cause)
            }
            Kind::Message => self.identity.digest(Subject::Message, 0, &id),
            _ => self.identity.digest(Subject::Document, cause, document.json),
        };
        let fields = Fields {
            id: document.span(Selector::ID),
            version: document.span(Selector::VERSION),
            dataset: document.span(Selector::DATASET),
            dtype: document.span(Selector::DTYPE),
            key: routing.key,
        };
        let key = json::decode_bytes(fields.key.of(document.json));
        let key_slot = key_slot(&key) + u16::from(routing.route) * Slot::COUNT as u16;
        let manner = match intent {
            Intent::Replace | Intent::Amend => Manner::Explicit,
            Intent::Import => Manner::Imported,
            Intent::Adopt => Manner::Adopted,
            _ => Manner::Plain,
        };
        self.batch.amends |= intent == Intent::Amend;
        let restricted = routing.restricted;
        let label = Label { kind, restricted, manner, key_slot, cause, digest, fields };
        let parsed = routing.keep_fields.then(|| {
            let (key, updated) = (self.identity.key_digest(&key), document.updated());
            self.batch.briefs.push(Brief {
                key,
                updated,
                hint: routing.hint,
                dtype: document.dtype,
            });
            self.batch.found.push(*document.found);
            self.batch.found.len() as u32 - 1
        });
        let body = match self.batch.bytes.element_offset(&document.json[0]) {
            Some(start) => Span::new(start, start + document.json.len()),
            None => self.make(|made| made.extend_from_slice(document.json)),
        };
        self.push(
            self.identity.name(&id),
            Offer { label, body, origin, parsed, yields: routing.yields },
        );
    }

    /// Deletes the document with this ID, up to its stored version or `version`, whichever is
    /// higher.
    pub fn delete(&mut self, id: &str, version: u64) {
        self.tombstone(id, version.to_string().as_bytes(), 0, Manner::Plain);
    }

    /// Deletes the document with this one's ID, as its source has, unless that has a higher version.
    pub fn withdraw(&mut self, document: Document, origin: Origin) {
        let version = document.span(Selector::VERSION).of(document.json);
        self.tombstone(&document.id(), version, 0, Manner::Plain);
        let offer = self.batch.offers.last_mut().expect("it has just been made");
        (offer.origin, offer.yields) = (origin, true);
    }

    /// Deletes a document that was offered with [`Intent::Import`], as its database has.
    pub fn delete_imported(&mut self, id: &str) {
        self.tombstone(id, b"0", 0, Manner::Imported);
    }

    /// Deletes a document that was offered with [`Intent::Follow`], because the record at `cause`,
    /// whose version is the JSON number `version`, no longer leads to it.
    pub fn retract(&mut self, id: &str, version: &[u8], cause: Address) {
        self.tombstone(id, version, cause.get(), Manner::Plain);
    }

    fn tombstone(&mut self, id: &str, version: &[u8], cause: u64, manner: Manner) {
        let mut token = Vec::new();
        json::push_quoted(&mut token, id);
        let mut label = Label {
            cause,
            manner,
            key_slot: key_slot(id.as_bytes()),
            ..Label::bare(Kind::Tombstone, 0)
        };
        let body = self
            .make(|made| label.fields = write_tombstone(made, [&token, version, &[], &[], &[]]));
        let offer = Offer { label, body, origin: Origin::default(), parsed: None, yields: false };
        self.push(self.identity.name(id.as_bytes()), offer);
    }

    /// Sends a refused record to quarantine.
    pub fn quarantine(&mut self, content: Content, refusal: &Refusal, origin: Origin) {
        let file = &self.batch.files[origin.file as usize];
        let note = Quarantined::new(file, origin.line, self.clock.unix_ms(), refusal, content);
        let ((name, label), body) =
            (note.label(self.identity), self.make(|made| note.append_to(made)));
        self.push(name, Offer { label, body, origin, parsed: None, yields: false });
    }

    /// Takes a record out of quarantine.
    pub fn release(&mut self, quarantined: &Record) {
        let freed = quarantine::cost(quarantined.label.kind, &quarantined.body);
        let (label, body) = (
            Label::bare(Kind::Released, quarantined.label.digest),
            self.make(|made| freed.append_to(made)),
        );
        self.push(
            quarantined.name,
            Offer { label, body, origin: Origin::default(), parsed: None, yields: false },
        );
    }

    /// The finished batch.
    pub fn finish(self) -> Batch {
        Batch { made: self.made.into(), ..self.batch }
    }

    fn make(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Span {
        let start = self.batch.bytes.len() + self.made.len();
        write(&mut self.made);
        Span::new(start, self.batch.bytes.len() + self.made.len())
    }

    #[inline]
    fn push(&mut self, name: Name, offer: Offer) {
        self.batch.names.push(name);
        self.batch.offers.push(offer);
    }
}

#[inline]
fn key_slot(key: &[u8]) -> u16 {
    Slot::of_key(key).index() as u16
}
