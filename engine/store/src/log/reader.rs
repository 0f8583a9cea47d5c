//! Reading records and frames back. Nothing is returned that has not passed its checksum.

use super::frame::FrameHeader;
use super::{Frame, frame_end, segment_name};
use crate::directory::{Directory, Handle};
use crate::disk::BLOCK;
use crate::record::{self, Header, OVERHEAD};
use crate::{Access, Address, Error, Record};
use bytes::Bytes;
use std::ops::Range;
use std::sync::{Arc, RwLock};

/// Where the segments are. The writer adds to the list, and only disk threads consult it.
#[derive(Clone)]
pub(crate) struct Log {
    pub directory: Directory,
    pub store: u64,
    starts: Arc<RwLock<Vec<u64>>>,
}

impl Log {
    pub fn new(directory: Directory, store: u64, starts: Vec<u64>) -> Self {
        Self { directory, store, starts: Arc::new(RwLock::new(starts)) }
    }

    /// Opens the segment at `start` for writing.
    pub fn open_segment(&self, start: u64) -> Result<Handle, Error> {
        self.directory.open(&segment_name(start), Access::WriteBlocks)
    }

    /// Creates the segment at `start`, durably.
    pub fn add_segment(&self, start: u64) -> Result<Handle, Error> {
        let file = self.open_segment(start)?;
        self.directory.sync_folder(super::FOLDER)?;
        self.starts.write().expect("nothing panics under this lock").push(start);
        Ok(file)
    }

    fn segment_of(&self, address: u64) -> u64 {
        let starts = self.starts.read().expect("nothing panics under this lock");
        starts[starts.partition_point(|&start| start <= address) - 1]
    }

    /// A reader that fetches `ahead` bytes at a time. It must not outlive the job that it is made
    /// for, as it may hold bytes from past the commit mark.
    pub fn reader(&self, ahead: usize) -> Reader {
        Reader { log: self.clone(), ahead, segment: None, window: (0, Bytes::new()) }
    }

    /// Reads frames from the start of `range`, until it ends or they come to `bytes_max`.
    pub fn frames(&self, range: Range<u64>, bytes_max: u64) -> Result<Vec<Frame>, Error> {
        let (mut next, end) = (range.start, range.end.min(range.start + bytes_max));
        let mut reader = self.reader(Reader::SEQUENTIAL.min((end - next) as usize));
        let mut frames = Vec::new();
        while next < end {
            frames.push(reader.frame(next)?);
            next = frames[frames.len() - 1].end;
        }
        Ok(frames)
    }

    /// Reads the records at `addresses`, which are in order, until they come to `bytes_max`.
    pub fn records(
        &self,
        addresses: &[Address],
        bytes_max: usize,
    ) -> Result<Vec<(Address, Record)>, Error> {
        /// Copying this much more costs about as much as another system call.
        const NEAR: u64 = 4 << 10;
        let (mut reader, mut records, mut bytes) = (self.reader(0), Vec::new(), 0);
        let mut usual_bytes = BLOCK;
        for neighbours in addresses.chunk_by(|a, b| b.get() - a.get() < NEAR) {
            for &address in neighbours {
                let span = neighbours[neighbours.len() - 1].get() - address.get();
                reader.ahead = Reader::SEQUENTIAL.min(span as usize + usual_bytes);
                let record = reader.record(address)?;
                bytes += record.body.len();
                usual_bytes = OVERHEAD + bytes / (records.len() + 1) * 3 / 2;
                // A copy lets the window go, which may be much larger.
                records.push((
                    address,
                    Record { body: Bytes::copy_from_slice(&record.body), ..record },
                ));
                if bytes >= bytes_max {
                    return Ok(records);
                }
            }
        }
        Ok(records)
    }
}

struct Segment {
    start: u64,
    end: u64,
    file: Handle,
}

pub(crate) struct Reader {
    log: Log,
    ahead: usize,
    segment: Option<Segment>,
    /// The bytes last fetched, and their address.
    window: (u64, Bytes),
}

impl Reader {
    /// Suits a reader that goes through much of the log in order.
    pub const SEQUENTIAL: usize = 256 << 10;

    /// The file that holds `address`, and the offset there.
    fn locate(&mut self, address: u64) -> Result<(&Segment, u64), Error> {
        let segment = match self.segment.take() {
            Some(segment) if (segment.start..segment.end).contains(&address) => segment,
            _ => {
                let start = self.log.segment_of(address);
                let file = self.log.directory.open(&segment_name(start), Access::Read)?;
                Segment { start, end: start + file.length()?, file }
            }
        };
        let offset = address - segment.start;
        Ok((self.segment.insert(segment), offset))
    }

    /// `length` bytes from `address`, or fewer if the segment ends first.
    fn fetch(&mut self, address: u64, length: usize) -> Result<Bytes, Error> {
        let (start, window) = &self.window;
        if address < *start || address + length as u64 > start + window.len() as u64 {
            let length = length.max(self.ahead);
            let (segment, offset) = self.locate(address)?;
            self.window = (address, segment.file.read_up_to(offset, length)?.into());
        }
        let (from, window) = ((address - self.window.0) as usize, &self.window.1);
        Ok(window.slice(from..window.len().min(from + length)))
    }

    pub fn record(&mut self, address: Address) -> Result<Record, Error> {
        let claimed = Header::peek(&self.fetch(address.get(), OVERHEAD)?);
        let bytes = self.fetch(address.get(), claimed.map_or(0, |header| header.record_bytes()))?;
        let Some(Header { name, label, replaces, .. }) = record::check(address, &bytes) else {
            let (segment, offset) = self.locate(address.get())?;
            return Err(segment.file.damage(offset, record::BAD_CHECKSUM));
        };
        Ok(Record { name, label, replaces: Address::new(replaces), body: bytes.slice(OVERHEAD..) })
    }

    /// Where the records of the frame at `start` end, by its header alone.
    fn records_end(&mut self, start: u64) -> Result<u64, Error> {
        let (block, store) = (self.fetch(start, BLOCK)?, self.log.store);
        let (segment, offset) = self.locate(start)?;
        FrameHeader::check(&block, store, start, &segment.file, offset)
    }

    pub fn frame(&mut self, start: u64) -> Result<Frame, Error> {
        let records_end = self.records_end(start)?;
        let length = (frame_end(records_end) - start) as usize;
        let bytes = self.fetch(start, length)?;
        let (segment, offset) = self.locate(start)?;
        if bytes.len() < length {
            return Err(segment.file.damage(offset, "the file ends inside this frame"));
        }
        Frame::decode(bytes, start, records_end, &segment.file, offset)
    }

    /// The start of the next frame after the damaged one at `start`, or else `end`.
    pub fn next_frame(&mut self, start: u64, end: u64) -> u64 {
        let mut blocks = (start..end).step_by(BLOCK).skip(1);
        blocks.find(|&block| self.records_end(block).is_ok()).unwrap_or(end)
    }
}
