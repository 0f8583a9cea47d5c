//! From files and pipes to [`Chunk`]s. This blocks, so it runs on a thread of its own, and waits
//! whenever its sink does.

use crate::{Chunker, Framing};
use encoding_rs_io::DecodeReaderBytesBuilder;
use starplane_codec::{Chunk, Limits, Supply};
use starplane_runtime::Stopped;
use std::io::{self, Cursor, Read};

/// How much of an input tells its format.
const START_BYTES: usize = 4096;

/// Why an input was not read to its end.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// The input failed. The records before the failure were passed on.
    #[error(transparent)]
    Input(#[from] io::Error),
    /// It is of this other format, and was not read.
    #[error("it is in the format `{0}`")]
    OtherFormat(&'static str),
    /// The sink takes no more.
    #[error(transparent)]
    Stopped(#[from] Stopped),
}

/// Reads inputs one after another, and passes their records to a sink.
pub struct Reader<S> {
    sink: S,
    chunker: Chunker,
}

impl<S: FnMut(Chunk) -> Result<(), Stopped>> Reader<S> {
    /// A reader that holds no record past `limits`.
    pub fn new(limits: Limits, framing: Framing, sink: S) -> Self {
        Self { sink, chunker: Chunker::new(limits, framing) }
    }

    /// Reads one input, which may be compressed. `is_ready` says whether a read would return at
    /// once, and `other_format` whether its start shows that it is not what was expected.
    pub fn read(
        &mut self,
        name: &str,
        input: impl Read,
        is_ready: impl Fn() -> bool,
        other_format: impl Fn(&[u8]) -> Option<&'static str>,
    ) -> Result<(), ReadError> {
        let (mut input, mut start, mut failure) = (text_of(input)?, Vec::new(), None);
        let mut piece = [0; START_BYTES];
        while start.len() < START_BYTES && (start.is_empty() || is_ready()) {
            match input.read(&mut piece) {
                Ok(length @ 1..) => start.extend_from_slice(&piece[..length]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                ended => {
                    failure = ended.err();
                    break;
                }
            }
        }
        other_format(&start).map_or(Ok(()), |format| Err(ReadError::OtherFormat(format)))?;
        let mut input =
            Cursor::new(start).chain(input.take(if failure.is_some() { 0 } else { u64::MAX }));
        self.chunker.begin(name);
        loop {
            let result = input.read(self.chunker.room());
            self.chunker.advance(*result.as_ref().unwrap_or(&0));
            let supply = match &result {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Ok(0) | Err(_) => Supply::Ended,
                Ok(_) if !is_ready() => Supply::Paused,
                Ok(_) if self.chunker.room().is_empty() => Supply::Flowing,
                Ok(_) => continue,
            };
            self.chunker.split(supply);
            if supply == Supply::Ended {
                return Ok(failure.map_or(result, Err).map(drop)?);
            }
            self.flush()?;
        }
    }

    /// Passes on the whole records that have been read. Call it after the last input, and before
    /// one that may keep the reader waiting.
    pub fn flush(&mut self) -> Result<(), Stopped> {
        self.chunker.take().map_or(Ok(()), &mut self.sink)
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
