//! From files and pipes to [`Chunk`]s. This blocks, so it runs on a thread of its own.
//!
//! A chunk fills while input flows, across files if they are small, and leaves at once when the
//! input pauses. Buffers are reused, and the reader waits whenever its sink does.

use bytes::Bytes;
use crossbeam_queue::ArrayQueue;
use encoding_rs_io::DecodeReaderBytesBuilder;
use starplane_codec::{Chunk, Limits, Part, Splitter, Supply};
use starplane_runtime::Stopped;
use std::io::{self, Cursor, Read};
use std::sync::Arc;

const CHUNK_BYTES: usize = 1 << 20;
const SPARE_BUFFERS_MAX: usize = 64;

/// Why an input was not read to its end.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The input failed. The records before the failure were passed on.
    #[error(transparent)]
    Input(#[from] io::Error),
    /// The sink takes no more.
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

/// A buffer that goes back to its reader when the last slice of it is dropped.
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

/// Reads inputs one after another, and passes their records to a sink.
pub struct Reader<S> {
    sink: S,
    limits: Limits,
    spare: Arc<ArrayQueue<Vec<u8>>>,
    buffer: Vec<u8>,
    /// The buffer holds whole records up to `split`, and more bytes up to `filled`.
    split: usize,
    filled: usize,
    files: Vec<Arc<str>>,
    parts: Vec<Part>,
}

impl<S: FnMut(Chunk) -> Result<(), Stopped>> Reader<S> {
    /// A reader that holds no record past `limits`.
    pub fn new(limits: Limits, sink: S) -> Self {
        let (spare, buffer) = (Arc::new(ArrayQueue::new(SPARE_BUFFERS_MAX)), vec![0; CHUNK_BYTES]);
        Self {
            sink,
            limits,
            spare,
            buffer,
            split: 0,
            filled: 0,
            files: Vec::new(),
            parts: Vec::new(),
        }
    }

    /// Reads one input, which may be compressed. `is_ready` says whether a read would return at
    /// once.
    pub fn read(
        &mut self,
        name: &str,
        input: impl Read,
        is_ready: impl Fn() -> bool,
    ) -> Result<(), ReadError> {
        let (mut input, mut splitter) = (text_of(input)?, Splitter::new(self.limits.bytes_max));
        self.files.push(name.into());
        loop {
            let result = input.read(&mut self.buffer[self.filled..]);
            self.filled += result.as_ref().unwrap_or(&0);
            let supply = match &result {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Ok(0) | Err(_) => Supply::Ended,
                Ok(_) if !is_ready() => Supply::Paused,
                Ok(_) if self.filled == self.buffer.len() => Supply::Flowing,
                Ok(_) => continue,
            };
            let (bytes, file) = (&self.buffer[..self.filled], self.files.len() as u32 - 1);
            self.split = splitter.split(bytes, self.split, supply, file, &mut self.parts);
            if supply == Supply::Ended {
                self.split = self.filled;
                return Ok(result.map(drop)?);
            }
            self.flush()?;
        }
    }

    /// Passes on the whole records that have been read. Call it after the last input, and before
    /// one that may keep the reader waiting.
    pub fn flush(&mut self) -> Result<(), Stopped> {
        if self.split == 0 && self.parts.is_empty() && self.filled < self.buffer.len() {
            return Ok(());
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
            return Ok(());
        }
        // Budgets count a chunk's length, so a short one must not hold on to a long buffer.
        let is_short = lent.length < lent.buffer.len() / 2;
        let bytes =
            if is_short { Bytes::copy_from_slice(lent.as_ref()) } else { Bytes::from_owner(lent) };
        (self.sink)(Chunk { bytes, files, parts })
    }
}

/// An input as UTF-8: decompressed, and converted if it starts with a byte order mark.
fn text_of<'a>(mut input: impl Read + 'a) -> io::Result<impl Read + 'a> {
    let mut magic = Vec::new();
    input.by_ref().take(4).read_to_end(&mut magic)?;
    let whole = Cursor::new(magic.clone()).chain(input);
    let bytes: Box<dyn Read> = match magic[..] {
        [0x1F, 0x8B, ..] => Box::new(flate2::read::MultiGzDecoder::new(whole)),
        [0x28, 0xB5, 0x2F, 0xFD] | [0x50..=0x5F, 0x2A, 0x4D, 0x18] => {
            Box::new(zstd::Decoder::new(whole)?)
        }
        _ => Box::new(whole),
    };
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))
}
