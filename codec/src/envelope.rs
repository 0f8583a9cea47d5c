//! Envelopes: how starplane's processes frame what they send each other.
//!
//! ```text
//! "SPLENV" │ version: u16 │ length: u32 │ the bytes of each envelope │ rkyv table
//! ```
//!
//! A [`Packet`] is one frame of any number of envelopes. Its table says where each one's bytes lie,
//! so a writer copies them once, and a reader not at all. Numbers are little-endian, and nothing is
//! aligned. `docs/wire.md` gives every offset.

use crate::{ArchivedSpan, Span};
use bytes::Bytes;
use rkyv::rancor::{Failure, Panic, ResultExt};
use rkyv::{Archive, Serialize};

const MAGIC: &[u8; 6] = b"SPLENV";
const PREFIX_BYTES: usize = 12;

/// What holds for every envelope of a packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head<'a> {
    /// What is asked or, in a reply, how that went.
    pub verb: &'a str,
    /// Who it is for.
    pub to: &'a str,
    /// Ties a reply to its request.
    pub id: u64,
    /// A number that rises each time the sender's node starts, or zero.
    pub epoch: u64,
    /// The generation that it is meant for, or zero for whichever is current.
    pub generation: u64,
    /// When it is no longer wanted, in milliseconds since the Unix epoch, or zero for never.
    pub deadline_ms: u64,
    /// Whether what it holds is restricted.
    pub restricted: bool,
}

/// One message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// The log address of the record that set it off, or any number that the sender likes.
    pub trace: u64,
    /// The dataset that it belongs to.
    pub dataset: &'a [u8],
    /// The key whose shard it is for.
    pub key: &'a [u8],
    /// What its verb needs to know besides.
    pub note: &'a [u8],
    /// What it says.
    pub payload: &'a [u8],
}

#[derive(Archive, Serialize)]
struct Entry {
    trace: u64,
    dataset: Span,
    key: Span,
    note: Span,
    payload: Span,
}

#[derive(Archive, Serialize)]
struct Table {
    id: u64,
    epoch: u64,
    generation: u64,
    deadline_ms: u64,
    restricted: bool,
    verb: Span,
    to: Span,
    entries: Vec<Entry>,
}

/// Why a frame is not a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PacketError {
    /// It is something else.
    #[error("the frame does not start with `SPLENV`; check that both ends have the same `codec`")]
    Foreign,
    /// Another release wrote it.
    #[error("the frame has version {0}, and this starplane reads {own}", own = Packet::VERSION)]
    Version(u16),
    /// It was cut short, or added to.
    #[error("the frame has {found} bytes, and says that it has {stated}")]
    #[expect(missing_docs, reason = "the message says what the fields are")]
    Length { found: usize, stated: u32 },
    /// Its table is wrong.
    #[error("the frame's table is malformed; docs/wire.md gives the layout")]
    Table,
}

/// A frame whose table has been checked. Clones share its bytes.
#[derive(Clone, Debug)]
pub struct Packet(Bytes);

impl Packet {
    /// The version of the layout.
    pub const VERSION: u16 = 1;

    /// Checks a frame from anyone. Envelopes may not overlap, so reading all of them costs no more
    /// than the frame's length.
    pub fn check(frame: Bytes) -> Result<Self, PacketError> {
        let prefix = frame.strip_prefix(MAGIC).and_then(<[u8]>::first_chunk);
        let &[low, high, ref length @ ..]: &[u8; 6] = prefix.ok_or(PacketError::Foreign)?;
        match (u16::from_le_bytes([low, high]), u32::from_le_bytes(*length)) {
            (Self::VERSION, stated) if stated as usize == frame.len() => {}
            (Self::VERSION, stated) => {
                return Err(PacketError::Length { found: frame.len(), stated });
            }
            (version, _) => return Err(PacketError::Version(version)),
        }
        let table = rkyv::access::<ArchivedTable, Failure>(&frame[PREFIX_BYTES..]);
        let table = table.map_err(|_| PacketError::Table)?;
        let is_text = |span: &ArchivedSpan| {
            frame.get(span.range()).is_some_and(|it| it.len() < 256 && str::from_utf8(it).is_ok())
        };
        let end = table.entries.iter().try_fold(PREFIX_BYTES, |mut end, entry| {
            for range in [&entry.key, &entry.note, &entry.payload].map(ArchivedSpan::range) {
                end = (end <= range.start && range.start <= range.end).then_some(range.end)?;
            }
            frame.get(entry.dataset.range()).map(|_| end)
        });
        match end.is_some_and(|end| end <= frame.len())
            && is_text(&table.verb)
            && is_text(&table.to)
        {
            true => Ok(Self(frame)),
            false => Err(PacketError::Table),
        }
    }

    fn table(&self) -> &ArchivedTable {
        rkyv::access::<_, Panic>(&self.0[PREFIX_BYTES..]).always_ok()
    }

    /// The whole frame.
    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// What holds for all its envelopes.
    pub fn head(&self) -> Head<'_> {
        let table = self.table();
        let text = |span: &ArchivedSpan| str::from_utf8(&self.0[span.range()]).unwrap_or_default();
        Head {
            verb: text(&table.verb),
            to: text(&table.to),
            id: table.id.into(),
            epoch: table.epoch.into(),
            generation: table.generation.into(),
            deadline_ms: table.deadline_ms.into(),
            restricted: table.restricted,
        }
    }

    /// Its envelopes, in order, each with the place of its payload in [`Packet::bytes`].
    #[inline]
    pub fn envelopes(
        &self,
    ) -> impl DoubleEndedIterator<Item = (Envelope<'_>, Span)> + ExactSizeIterator {
        self.table().entries.iter().map(|entry| {
            let [dataset, key, note, payload] =
                [&entry.dataset, &entry.key, &entry.note, &entry.payload].map(ArchivedSpan::range);
            let place = Span::new(payload.start, payload.end);
            let [dataset, key, note, payload] = [dataset, key, note, payload].map(|it| &self.0[it]);
            (Envelope { trace: entry.trace.into(), dataset, key, note, payload }, place)
        })
    }

    /// The payload of its last envelope, or nothing if it has none.
    pub fn last_payload(&self) -> &[u8] {
        self.envelopes().next_back().map_or(&[], |(envelope, _)| envelope.payload)
    }
}

/// Makes a [`Packet`].
#[derive(Default)]
pub struct PacketWriter {
    frame: Vec<u8>,
    entries: Vec<Entry>,
    /// Envelopes that follow one another with the same dataset share its bytes.
    dataset: Span,
}

impl PacketWriter {
    /// A packet is worth sending at this size, however much more there is to send. Each wakes five
    /// threads on its way, so smaller ones are slower.
    pub const BYTES_FULL: usize = 1 << 20;

    /// A packet of one envelope.
    pub fn of(envelope: Envelope) -> Self {
        let mut writer = Self::default();
        writer.push(envelope);
        writer
    }

    /// How many envelopes it has.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// About how long its frame will be.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.frame.len() + self.entries.len() * size_of::<ArchivedEntry>()
    }

    /// Whether it is time to send it.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes() >= Self::BYTES_FULL
    }

    /// Takes what it holds. What is left has room for as much again.
    pub fn take(&mut self) -> Self {
        let frame = Vec::with_capacity(self.bytes().min(2 * Self::BYTES_FULL) * 17 / 16 + 256);
        let entries = Vec::with_capacity(self.entries.len() * 17 / 16);
        std::mem::replace(self, Self { frame, entries, dataset: Span::default() })
    }

    #[inline]
    fn append(&mut self, bytes: &[u8]) -> Span {
        if self.frame.is_empty() {
            self.frame.resize(PREFIX_BYTES, 0);
        }
        self.frame.extend_from_slice(bytes);
        Span::new(self.frame.len() - bytes.len(), self.frame.len())
    }

    /// Adds an envelope.
    #[inline]
    pub fn push(&mut self, Envelope { trace, dataset, key, note, payload }: Envelope) {
        if self.dataset.of(&self.frame) != dataset {
            self.dataset = self.append(dataset);
        }
        let (key, note, payload) = (self.append(key), self.append(note), self.append(payload));
        self.entries.push(Entry { trace, dataset: self.dataset, key, note, payload });
    }

    /// The frame.
    pub fn finish(mut self, head: Head) -> Vec<u8> {
        let Head { id, epoch, generation, deadline_ms, restricted, .. } = head;
        let (verb, to) = (self.append(head.verb.as_bytes()), self.append(head.to.as_bytes()));
        let Self { mut frame, entries, .. } = self;
        frame
            .reserve_exact(entries.len() * size_of::<ArchivedEntry>() + size_of::<ArchivedTable>());
        let table = Table { id, epoch, generation, deadline_ms, restricted, verb, to, entries };
        let mut frame = rkyv::api::high::to_bytes_in::<_, Panic>(&table, frame).always_ok();
        let (version, length) = (Packet::VERSION.to_le_bytes(), (frame.len() as u32).to_le_bytes());
        frame[..PREFIX_BYTES].copy_from_slice(&[&MAGIC[..], &version, &length].concat());
        frame
    }
}
