//! From a stream of bytes to [`Chunk`]s. It does no I/O: its owner fills it, from a file or a
//! socket.
//!
//! A chunk fills while input flows, across files if they are small, and leaves at once when the
//! input pauses. Buffers are reused.

use bytes::Bytes;
use crossbeam_queue::ArrayQueue;
use starplane_codec::{
    Chunk, ExportSplitter, Form, Layout, Limits, LineSplitter, Part, Span, Splitter, Supply,
    WholeSplitter,
};
use starplane_runtime::lock;
use std::sync::{Arc, Mutex, Weak};

const CHUNK_BYTES: usize = 1 << 20;
const SPARE_BUFFERS_MAX: usize = 64;

/// The spare buffers of all chunkers. They are freed when the last of those is.
static SPARE: Mutex<Weak<ArrayQueue<Vec<u8>>>> = Mutex::new(Weak::new());

/// How records lie in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// As JSON documents, in any layout.
    Json,
    /// One on each line, for a [`Decoder`](crate::Decoder).
    Lines,
    /// The same, under a [`Heading`](starplane_codec::Heading).
    Headed,
    /// One in each file, for a decoder.
    Whole,
    /// As the items of some arrays of JSON, for a decoder.
    Export(Layout),
    /// In a way that only a [`Listener`](crate::Listener) knows, so they may be cut anywhere.
    Bytes,
}

impl Framing {
    /// The framing of input that has this decoding, or none.
    pub fn of(decoding: Option<&crate::Decoding>) -> Self {
        decoding.map_or(Self::Json, crate::Decoding::framing)
    }

    fn splitter(self, limits: Limits) -> AnySplitter {
        match self {
            Self::Json => AnySplitter::Json(Splitter::new(limits.bytes_max)),
            Self::Export(layout) => {
                AnySplitter::Export(ExportSplitter::new(layout, limits.bytes_max))
            }
            Self::Lines => AnySplitter::Lines(LineSplitter::new(limits.bytes_max)),
            Self::Headed => AnySplitter::Lines(LineSplitter::headed(limits.bytes_max)),
            Self::Whole => AnySplitter::Whole(WholeSplitter::new(limits.bytes_max)),
            Self::Bytes => AnySplitter::Bytes,
        }
    }

    /// Adds the records of a file that is all of `bytes[start..]`. It may start with a byte order
    /// mark.
    pub(crate) fn split_whole(
        self,
        limits: Limits,
        bytes: &[u8],
        start: usize,
        file: u32,
        parts: &mut Vec<Part>,
    ) {
        let text = bytes[start..].strip_prefix("\u{feff}".as_bytes());
        let text = text.filter(|_| self != Self::Bytes).unwrap_or(&bytes[start..]);
        self.splitter(limits).split(bytes, bytes.len() - text.len(), Supply::Ended, file, parts);
    }
}

enum AnySplitter {
    Json(Splitter),
    Lines(LineSplitter),
    Export(ExportSplitter),
    Whole(WholeSplitter),
    Bytes,
}

impl AnySplitter {
    fn split(
        &mut self,
        bytes: &[u8],
        start: usize,
        supply: Supply,
        file: u32,
        parts: &mut Vec<Part>,
    ) -> usize {
        match self {
            Self::Json(splitter) => splitter.split(bytes, start, supply, file, parts),
            Self::Export(splitter) => splitter.split(bytes, start, supply, file, parts),
            Self::Lines(splitter) => splitter.split(bytes, start, supply, file, parts),
            Self::Whole(splitter) => splitter.split(bytes, start, supply, file, parts),
            Self::Bytes => {
                let (span, form) = (Span::new(start, bytes.len()), Form::Records);
                parts.extend((!span.is_empty()).then_some(Part { file, line: 1, span, form }));
                bytes.len()
            }
        }
    }
}

/// A buffer that goes back to its chunker when the last slice of it is dropped.
struct Lent {
    buffer: Vec<u8>,
    length: usize,
    spare: Arc<ArrayQueue<Vec<u8>>>,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer[..self.length]
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if self.buffer.len() == CHUNK_BYTES {
            let _ = self.spare.push(std::mem::take(&mut self.buffer));
        }
    }
}

/// Cuts files, one after another, into chunks of whole records.
pub struct Chunker {
    limits: Limits,
    framing: Framing,
    splitter: Option<AnySplitter>,
    spare: Arc<ArrayQueue<Vec<u8>>>,
    buffer: Vec<u8>,
    /// The buffer holds whole records up to `split`, and more bytes up to `filled`.
    split: usize,
    filled: usize,
    files: Vec<Arc<str>>,
    parts: Vec<Part>,
}

impl Chunker {
    /// A chunker that holds no record past `limits`.
    pub fn new(limits: Limits, framing: Framing) -> Self {
        let mut shared = lock(&SPARE);
        let spare =
            shared.upgrade().unwrap_or_else(|| Arc::new(ArrayQueue::new(SPARE_BUFFERS_MAX)));
        *shared = Arc::downgrade(&spare);
        let buffer = spare.pop().unwrap_or_else(|| vec![0; CHUNK_BYTES]);
        let (splitter, split, filled, files, parts) = Default::default();
        Self { limits, framing, splitter, spare, buffer, split, filled, files, parts }
    }

    /// Starts the next file.
    pub fn begin(&mut self, name: &str) {
        self.files.push(name.into());
        self.splitter = Some(self.framing.splitter(self.limits));
    }

    /// Where the next bytes go. It is never empty after [`Chunker::take`].
    pub fn room(&mut self) -> &mut [u8] {
        &mut self.buffer[self.filled..]
    }

    /// How much it holds of a record that is not yet whole, or has not been looked at.
    pub fn pending_bytes(&self) -> usize {
        self.filled - self.split
    }

    /// Whether it has grown to hold one large record.
    pub fn is_enlarged(&self) -> bool {
        self.buffer.len() > CHUNK_BYTES
    }

    /// Notes that this much of the room has been filled.
    pub fn advance(&mut self, length: usize) {
        self.filled += length;
    }

    /// Finds the records that are whole now.
    pub fn split(&mut self, supply: Supply) {
        let (bytes, file, parts) =
            (&self.buffer[..self.filled], self.files.len() as u32 - 1, &mut self.parts);
        let splitter = self.splitter.as_mut().expect("a file has begun");
        let split = splitter.split(bytes, self.split, supply, file, parts);
        self.split = if supply == Supply::Ended { self.filled } else { split };
    }

    /// Gives up the records that have been found, and makes room.
    pub fn take(&mut self) -> Option<Chunk> {
        if self.split == 0 && self.parts.is_empty() && self.filled < self.buffer.len() {
            return None;
        }
        let rest = self.split..self.filled;
        let mut next = match (2 * rest.len()).max(CHUNK_BYTES) {
            CHUNK_BYTES => self.spare.pop().unwrap_or_else(|| vec![0; CHUNK_BYTES]),
            // Room for one large record, and no more than it takes to see that it is too large.
            length => vec![0; length.min(rest.len().max(self.limits.bytes_max) + CHUNK_BYTES)],
        };
        next[..rest.len()].copy_from_slice(&self.buffer[rest.clone()]);
        let buffer = std::mem::replace(&mut self.buffer, next);
        let lent = Lent { buffer, length: self.split, spare: self.spare.clone() };
        (self.split, self.filled) = (0, rest.len());
        let current = self.files.last().into_iter().cloned().collect();
        let (files, parts) =
            (std::mem::replace(&mut self.files, current), std::mem::take(&mut self.parts));
        if parts.is_empty() {
            return None;
        }
        // Budgets count a chunk's length, so a short one must not hold on to a long buffer.
        let is_short = lent.length < lent.buffer.len() / 2;
        let bytes =
            if is_short { Bytes::copy_from_slice(lent.as_ref()) } else { Bytes::from_owner(lent) };
        Some(Chunk { bytes, files, parts })
    }

    /// The records of a text that is all at hand.
    pub fn whole(name: &str, bytes: Bytes, limits: Limits) -> Chunk {
        let mut parts = Vec::new();
        Framing::Json.split_whole(limits, &bytes, 0, 0, &mut parts);
        Chunk { bytes, files: vec![name.into()], parts }
    }
}
