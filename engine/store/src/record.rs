//! One record of the log.
//!
//! ```text
//! CRC-32: u32 │ rkyv Header, of a fixed size │ body
//! ```
//!
//! The checksum covers the header and the body, and starts from the record's address, so a record
//! that is in the wrong place fails it too.

use bytes::Bytes;
use rkyv::rancor::{Failure, Panic, ResultExt};
use rkyv::ser::allocator::SubAllocator;
use rkyv::{Archive, Deserialize, Serialize};
use starplane_codec::Span;
use starplane_codec::json::{self, Decimal};
use starplane_runtime::Slot;
use std::borrow::Cow;
use std::num::NonZero;

/// Where a record starts, counted in bytes from the start of the log. Later records have higher
/// addresses. A frame's own header comes first, so no record is at zero.
pub type Address = NonZero<u64>;

/// What the index knows an ID by: 60 bits of a keyed hash, and a number that tells apart the rare
/// IDs which share them. Within one store, no two IDs have the same name.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Archive, Serialize, Deserialize,
)]
pub struct Name(u64);

impl Name {
    const HASH_BITS: u32 = 60;
    pub(crate) const TWINS: u64 = 1 << (u64::BITS - Self::HASH_BITS);

    /// It as a number, for an index outside the store.
    pub fn number(self) -> u64 {
        self.0
    }

    #[inline]
    pub(crate) fn of_hash(hash: u64) -> Self {
        Self(hash % (1 << Self::HASH_BITS))
    }

    /// A name made from `hash` that is in the same slot as this one.
    pub(crate) fn beside(self, hash: u64) -> Self {
        Self::of_hash(hash - hash % Slot::COUNT as u64 + self.slot().index() as u64)
    }

    #[inline]
    pub(crate) fn hash(self) -> u64 {
        Self::of_hash(self.0).0
    }

    pub(crate) fn twin(self, number: u64) -> Self {
        Self(self.hash() | number << Self::HASH_BITS)
    }

    #[inline]
    pub(crate) fn slot(self) -> Slot {
        Slot::of_hash(self.0)
    }
}

/// What a record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Kind {
    /// A document from outside.
    Sent,
    /// A document that the engine made.
    Derived,
    /// A document that stands for something merely mentioned, until the real one comes.
    Placeholder,
    /// The deletion of a document. Its body has the ID and the version.
    Tombstone,
    /// A refused record. Its body is a [`Quarantined`](crate::Quarantined).
    Quarantined,
    /// The release of a refused record from quarantine.
    Released,
    /// A message from one workflow to another. Its body has the form of a document, but it is
    /// never served as one.
    Message,
}

impl Kind {
    pub(crate) const ALL: [Self; 7] = [
        Self::Sent,
        Self::Derived,
        Self::Placeholder,
        Self::Tombstone,
        Self::Quarantined,
        Self::Released,
        Self::Message,
    ];

    /// Whether the body is a StarIntel document.
    #[inline]
    pub fn is_document(self) -> bool {
        matches!(self, Self::Sent | Self::Derived | Self::Placeholder)
    }

    /// Whether it stands under a document's ID. Other records are known by their digests.
    #[inline]
    pub fn has_id(self) -> bool {
        self.is_document() || self == Self::Tombstone
    }

    /// Whether it belongs to quarantine.
    #[inline]
    pub fn is_quarantine(self) -> bool {
        matches!(self, Self::Quarantined | Self::Released)
    }
}

/// How a record came.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub enum Manner {
    /// In the usual way.
    Plain,
    /// As an explicit update.
    Explicit,
    /// As a copy from a database, whose server has already announced it.
    Imported,
    /// The same, in place of whatever was stored.
    Adopted,
}

/// Where in a body its identifying values are, as JSON tokens. A span is empty if there is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub(crate) struct Fields {
    pub id: Span,
    pub version: Span,
    pub dataset: Span,
    pub dtype: Span,
    pub key: Span,
}

/// What is known of a body without parsing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Archive, Serialize, Deserialize)]
pub struct Label {
    /// What the record is.
    pub kind: Kind,
    /// Whether it may leave the node only to those who are granted that.
    pub restricted: bool,
    /// How it came.
    pub manner: Manner,
    /// Its key's slot, and above that its route.
    pub(crate) key_slot: u16,
    /// The address of the record that it follows from, or zero.
    pub(crate) cause: u64,
    pub(crate) digest: u128,
    pub(crate) fields: Fields,
}

impl Label {
    /// A label with no cause and no fields.
    pub(crate) fn bare(kind: Kind, digest: u128) -> Self {
        let (fields, manner) = (Fields::default(), Manner::Plain);
        Self { kind, restricted: true, manner, key_slot: 0, cause: 0, digest, fields }
    }

    /// Whether it is a copy from a database.
    #[inline]
    pub fn is_imported(&self) -> bool {
        matches!(self.manner, Manner::Imported | Manner::Adopted)
    }

    /// Whether it came as an explicit update.
    #[inline]
    pub fn is_explicit(&self) -> bool {
        self.manner == Manner::Explicit
    }

    /// The slot of the record's key, which decides the shard that works on it.
    #[inline]
    pub fn key_slot(&self) -> Slot {
        Slot::of_hash(self.key_slot.into())
    }

    /// The [`Routing::route`](crate::Routing::route) that it was stored with.
    #[inline]
    pub fn route(&self) -> u8 {
        (usize::from(self.key_slot) / Slot::COUNT) as u8
    }

    /// The address of the record that it follows from, if the engine made it.
    pub fn cause(&self) -> Option<Address> {
        Address::new(self.cause)
    }
}

#[derive(Clone, Copy, Debug, Archive, Serialize, Deserialize)]
pub(crate) struct Header {
    pub body_bytes: u32,
    pub name: Name,
    /// The address of the record that had this name before, or zero.
    pub replaces: u64,
    pub label: Label,
}

const CHECKSUM_BYTES: usize = 4;
/// The length of a record without its body.
pub(crate) const OVERHEAD: usize = CHECKSUM_BYTES + size_of::<ArchivedHeader>();

impl Header {
    /// Writes a record into `out`, which must be exactly as long as that.
    #[inline]
    pub fn encode(&self, body: &[u8], address: Address, out: &mut [u8]) {
        let buffer = rkyv::ser::writer::Buffer::from(&mut out[CHECKSUM_BYTES..OVERHEAD]);
        rkyv::api::low::to_bytes_in_with_alloc::<_, _, Panic>(self, buffer, SubAllocator::empty())
            .always_ok();
        out[OVERHEAD..].copy_from_slice(body);
        let checksum = checksum(address, out);
        out[..CHECKSUM_BYTES].copy_from_slice(&checksum);
    }

    /// Reads the header that starts `bytes`. Nothing in it can be trusted until [`check`].
    #[inline]
    pub fn peek(bytes: &[u8]) -> Option<Self> {
        rkyv::api::low::from_bytes::<Self, Failure>(bytes.get(CHECKSUM_BYTES..OVERHEAD)?).ok()
    }

    pub fn record_bytes(&self) -> usize {
        OVERHEAD + self.body_bytes as usize
    }
}

#[inline]
fn checksum(address: Address, record: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut crc = crc32fast::Hasher::new_with_initial((address.get() ^ address.get() >> 32) as u32);
    crc.update(&record[CHECKSUM_BYTES..]);
    crc.finalize().to_le_bytes()
}

pub(crate) const BAD_CHECKSUM: &str = "a record's checksum does not match";

/// The header of the record that starts `bytes`, if all of the record is there and intact.
#[inline]
pub(crate) fn check(address: Address, bytes: &[u8]) -> Option<Header> {
    let header = Header::peek(bytes)?;
    let record = bytes.get(..header.record_bytes())?;
    record.starts_with(&checksum(address, record)).then_some(header)
}

/// The text of one of a body's [`Fields`].
pub(crate) fn text(field: Span, body: &[u8]) -> Cow<'_, str> {
    if field.is_empty() { "".into() } else { json::decode(field.of(body)) }
}

/// A record that owns its body.
#[derive(Clone, Debug)]
pub struct Record {
    /// What the index knows it by.
    pub name: Name,
    /// What it is.
    pub label: Label,
    /// The record that had this name before.
    pub replaces: Option<Address>,
    /// For a document, its text as it was sent.
    pub body: Bytes,
}

impl Record {
    /// The document's ID.
    pub fn id(&self) -> Cow<'_, str> {
        text(self.label.fields.id, &self.body)
    }

    /// The document's dataset.
    pub fn dataset(&self) -> Cow<'_, str> {
        text(self.label.fields.dataset, &self.body)
    }

    /// The name of the document's dtype.
    pub fn dtype(&self) -> Cow<'_, str> {
        text(self.label.fields.dtype, &self.body)
    }

    /// The key whose shard works on the document.
    pub fn key(&self) -> Cow<'_, str> {
        text(self.label.fields.key, &self.body)
    }

    /// Whether it is the tombstone of a document that was never stored.
    pub fn is_unowned(&self) -> bool {
        self.label.kind == Kind::Tombstone && self.label.fields.dtype.is_empty()
    }

    /// Whether both are the same record, byte for byte.
    pub fn is_same(&self, other: &Self) -> bool {
        self.label == other.label && self.body == other.body
    }

    /// The document's version.
    pub fn version(&self) -> Decimal<'_> {
        Decimal::new(self.label.fields.version.of(&self.body))
    }

    /// The tombstone that `deletion` leaves for this record. It keeps the higher of their versions,
    /// and this record's routing, so that it reaches the same shard.
    pub(crate) fn tombstone(&self, deletion: &Self) -> Self {
        let newer = if deletion.version() > self.version() { deletion } else { self };
        let [id, dataset, dtype, key] = {
            let Fields { id, dataset, dtype, key, .. } = self.label.fields;
            [id, dataset, dtype, key].map(|span| span.of(&self.body))
        };
        let mut body = Vec::new();
        let version = newer.label.fields.version.of(&newer.body);
        let fields = write_tombstone(&mut body, [id, version, dataset, dtype, key]);
        let Label { restricted, key_slot, .. } = self.label;
        let label = Label { restricted, key_slot, fields, ..deletion.label };
        Self { name: self.name, label, replaces: None, body: body.into() }
    }
}

/// Appends a tombstone's body: a JSON object of those tokens that are not empty.
pub(crate) fn write_tombstone(out: &mut Vec<u8>, tokens: [&[u8]; 5]) -> Fields {
    let start = out.len();
    let mut keys =
        [r#"{"_id":"#, r#","version":"#, r#","dataset":"#, r#","dtype":"#, r#","key":"#].iter();
    let [id, version, dataset, dtype, key] = tokens.map(|token| {
        out.extend(keys.next().filter(|_| !token.is_empty()).map_or(&[][..], |key| key.as_bytes()));
        out.extend_from_slice(token);
        Span::new(out.len() - start - token.len(), out.len() - start)
    });
    out.push(b'}');
    Fields { id, version, dataset, dtype, key }
}
