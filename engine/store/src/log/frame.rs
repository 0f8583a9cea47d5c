//! A frame: the records that one batch wrote.
//!
//! ```text
//! sealed FrameHeader │ records │ zeros, up to a whole number of blocks
//! ```
//!
//! No two frames share a block, so a write never puts committed bytes at risk.

use crate::batch::Offer;
use crate::directory::Handle;
use crate::disk::BLOCK;
use crate::record::{self, Header, OVERHEAD};
use crate::sealed::{Sealed, is_blank};
use crate::{Address, Batch, Brief, Error, Label, Name, Origin, Record};
use bytes::Bytes;
use starplane_codec::{Document, Span};
use std::sync::Arc;

#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(super) struct FrameHeader {
    store: u64,
    start: u64,
    /// The address after its last record.
    records_end: u64,
}

impl Sealed for FrameHeader {
    const MAGIC: &[u8; 8] = b"SPLFRAME";
}

/// Where in a frame its first record starts: after a sealed [`FrameHeader`].
pub(crate) const FIRST_RECORD: u64 = 44;

/// Where a frame ends, given where its records do.
pub(crate) fn frame_end(records_end: u64) -> u64 {
    records_end.next_multiple_of(BLOCK as u64)
}

impl FrameHeader {
    /// Reads the header of the frame that should be at `start`, and returns where its records end.
    pub fn check(
        block: &[u8],
        store: u64,
        start: u64,
        file: &Handle,
        offset: u64,
    ) -> Result<u64, Error> {
        match Self::unseal(block, file, offset)?.0 {
            header if (header.store, header.start) == (store, start) => Ok(header.records_end),
            _ => Err(file.damage(offset, "this frame belongs to another place or store")),
        }
    }
}

/// Where one of a batch's offers went.
#[derive(Clone)]
pub(crate) struct Placement {
    pub ordinal: u32,
    pub name: Name,
    pub address: Address,
    pub replaces: Option<Address>,
    /// What was written in its stead: the tombstone of a stored document, or a conflict's note.
    pub substitute: Option<Arc<Record>>,
}

/// The records that were committed together.
pub struct Frame {
    /// The address of its first byte.
    pub start: u64,
    /// The address of the next frame.
    pub end: u64,
    pub(crate) batch: Arc<Batch>,
    pub(crate) placements: Vec<Placement>,
}

/// A record in a [`Frame`].
#[derive(Clone, Copy)]
pub struct Logged<'a> {
    /// Where it is.
    pub address: Address,
    /// What the index knows it by.
    pub name: Name,
    /// The record that had this name before.
    pub replaces: Option<Address>,
    /// What it is.
    pub label: &'a Label,
    /// For a document, its text as it was sent.
    pub body: &'a [u8],
    /// What the validator found, if that was kept and the frame has not left memory since.
    pub document: Option<Document<'a>>,
    /// What was kept with that.
    pub brief: Option<&'a Brief>,
}

impl<'a> Logged<'a> {
    /// The JSON token of its version.
    pub fn version(&self) -> &'a [u8] {
        self.label.fields.version.of(self.body)
    }

    /// The JSON token of its ID.
    pub fn id_token(&self) -> &'a [u8] {
        self.label.fields.id.of(self.body)
    }

    /// Where that lies in its body.
    #[inline]
    pub fn id_span(&self) -> starplane_codec::Span {
        self.label.fields.id
    }

    /// A copy of it that stands alone.
    pub fn to_record(&self) -> Record {
        let Self { name, replaces, label, body, .. } = *self;
        Record { name, label: *label, replaces, body: Bytes::copy_from_slice(body) }
    }

    /// The JSON token of its key.
    #[inline]
    pub fn key(&self) -> &'a [u8] {
        self.label.fields.key.of(self.body)
    }

    /// Its dataset, which is empty if it has none.
    pub fn dataset(&self) -> std::borrow::Cow<'a, str> {
        record::text(self.label.fields.dataset, self.body)
    }

    /// Whether it has this dtype, spelled without escapes as the engine spells it.
    #[inline]
    pub fn is_of(&self, dtype: &str) -> bool {
        let token = self.label.fields.dtype;
        token.len() == dtype.len() + 2 && token.of(self.body)[1..].starts_with(dtype.as_bytes())
    }

    /// The name of its dtype, which is empty if it has none.
    pub fn dtype(&self) -> std::borrow::Cow<'a, str> {
        record::text(self.label.fields.dtype, self.body)
    }
}

impl Frame {
    /// The memory that it holds on to.
    pub fn weight(&self) -> usize {
        self.batch.weight()
    }

    /// Its records, in the order of the log.
    #[inline]
    pub fn records(&self) -> impl Iterator<Item = Logged<'_>> {
        (0..self.placements.len()).map(|position| self.record(position))
    }

    /// The record at this position among them.
    #[inline(always)]
    pub fn record(&self, position: usize) -> Logged<'_> {
        let Placement { ordinal, name, address, replaces, ref substitute } =
            self.placements[position];
        let offer = &self.batch.offers[ordinal as usize];
        let (label, body, parsed) = match substitute {
            Some(record) => (&record.label, &record.body[..], None),
            None => (&offer.label, self.batch.body(ordinal as usize), offer.parsed),
        };
        let kept =
            parsed.map(|it| (&self.batch.briefs[it as usize], &self.batch.found[it as usize]));
        let document =
            kept.map(|(brief, found)| Document { json: body, dtype: brief.dtype, found });
        Logged { address, name, replaces, label, body, document, brief: kept.map(|kept| kept.0) }
    }

    /// Writes the frame into `out`, which must be exactly as long as it is.
    pub(crate) fn encode(&self, store: u64, out: &mut [u8]) {
        let mut at = FIRST_RECORD as usize;
        for Logged { address, name, replaces, label, body, .. } in self.records() {
            let replaces = replaces.map_or(0, Address::get);
            let header = Header { body_bytes: body.len() as u32, name, replaces, label: *label };
            debug_assert_eq!(address.get(), self.start + at as u64);
            header.encode(body, address, &mut out[at..at + header.record_bytes()]);
            at += header.record_bytes();
        }
        let header = FrameHeader { store, start: self.start, records_end: self.start + at as u64 };
        out[..FIRST_RECORD as usize].copy_from_slice(&header.sealed());
        out[at..].fill(0);
    }

    /// Reads and checks the bytes of a whole frame, which came from `offset` of `file`.
    pub(super) fn decode(
        bytes: Bytes,
        start: u64,
        records_end: u64,
        file: &Handle,
        offset: u64,
    ) -> Result<Self, Error> {
        let (mut batch, mut placements) = (Batch::default(), Vec::new());
        let (records, padding) = bytes.split_at((records_end - start) as usize);
        let mut at = FIRST_RECORD as usize;
        while at < records.len() {
            let address = Address::new(start + at as u64).expect("the header comes first");
            let Header { name, replaces, label, body_bytes } =
                record::check(address, &records[at..])
                    .ok_or_else(|| file.damage(offset + at as u64, record::BAD_CHECKSUM))?;
            let body = Span::new(at + OVERHEAD, at + OVERHEAD + body_bytes as usize);
            let (ordinal, replaces) = (placements.len() as u32, Address::new(replaces));
            placements.push(Placement { ordinal, name, address, replaces, substitute: None });
            batch.names.push(name);
            batch.offers.push(Offer {
                label,
                body,
                origin: Origin::default(),
                parsed: None,
                yields: false,
            });
            at = body.end();
        }
        if !is_blank(padding) {
            return Err(file.damage(offset + at as u64, "the padding is not blank"));
        }
        let end = start + bytes.len() as u64;
        Ok(Self { start, end, batch: Arc::new(Batch { bytes, ..batch }), placements })
    }
}

/// A reusable buffer whose start is aligned for direct I/O.
#[derive(Default)]
pub(crate) struct BlockBuffer(Vec<u8>);

impl BlockBuffer {
    /// More than this is not kept between uses.
    pub const KEPT_BYTES_MAX: usize = 8 << 20;

    /// Lends `length` bytes, with whatever they last held.
    pub fn with<T>(&mut self, length: usize, work: impl FnOnce(&mut [u8]) -> T) -> T {
        if self.0.len() < length + BLOCK {
            self.0 = vec![0; length + length / 8 + BLOCK];
        }
        let start = self.0.as_ptr().align_offset(BLOCK);
        let result = work(&mut self.0[start..start + length]);
        if self.0.len() > Self::KEPT_BYTES_MAX {
            self.0 = Vec::new();
        }
        result
    }
}
