//! The commit mark: how much of the log is committed, and how far each of its readers has come.
//!
//! The file has two slots of one block each, written in turn, so a torn write spoils only the
//! newer.

use crate::directory::{Directory, Handle};
use crate::disk::BLOCK;
use crate::sealed::{Sealed, is_blank};
use crate::{Access, Damage, Error};

pub(crate) const FILE: &str = "commit";

/// Positions in the log, by name. With 16 bytes more for each, they must come to less than 4000.
pub type Cursors = Vec<(String, u64)>;

#[derive(
    Clone, Debug, Default, PartialEq, Eq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize,
)]
pub(crate) struct Mark {
    /// Rises with each write, and picks the slot.
    pub turn: u64,
    /// The address after the last committed frame.
    pub committed: u64,
    pub cursors: Cursors,
}

impl Sealed for Mark {
    const MAGIC: &[u8; 8] = b"SPLCOMIT";
}

impl Mark {
    pub fn create(directory: &Directory) -> Result<(), Error> {
        let slots = [0, 1].map(|turn| Self { turn, ..Self::default() }.block());
        directory.replace(FILE, &slots.concat())
    }

    /// The newest mark that is whole, and what is wrong with the other slot, if anything.
    pub fn load(directory: &Directory) -> Result<(Self, Option<Damage>), Error> {
        let file = directory
            .find(FILE)?
            .ok_or_else(|| directory.damage(FILE, 0, "the file is missing"))?;
        let read = |slot: u64| {
            let offset = slot * BLOCK as u64;
            let block = file.read(offset, BLOCK)?;
            match Self::unseal(&block, &file, offset)? {
                (mark, length) if is_blank(&block[length..]) => Ok(mark),
                (_, length) => Err(file.damage(offset + length as u64, "the padding is not blank")),
            }
        };
        // A writer may be in the middle of a slot, and will have moved on by the second try.
        match [0, 1].map(|slot| read(slot).or_else(|_| read(slot))) {
            [Ok(a), Ok(b)] => Ok((if a.turn > b.turn { a } else { b }, None)),
            [Ok(mark), Err(Error::Damaged(damage))] | [Err(Error::Damaged(damage)), Ok(mark)] => {
                Ok((mark, Some(damage)))
            }
            [Err(error), _] | [_, Err(error)] => Err(error),
        }
    }

    fn block(&self) -> Vec<u8> {
        let mut block = self.sealed();
        assert!(block.len() <= BLOCK, "the cursors fit one block");
        block.resize(BLOCK, 0);
        block
    }
}

/// The mark file, open for writing.
pub(crate) struct MarkFile {
    file: Handle,
    last: Mark,
}

impl MarkFile {
    pub fn open(directory: &Directory, last: Mark) -> Result<Self, Error> {
        Ok(Self { file: directory.open(FILE, Access::Write)?, last })
    }

    /// How often it has been written.
    pub fn turn(&self) -> u64 {
        self.last.turn
    }

    /// Makes a new mark durable. Without `cursors`, they stay as they were.
    pub fn write(&mut self, committed: u64, cursors: Option<Cursors>) -> Result<(), Error> {
        let mark = &mut self.last;
        (mark.turn, mark.committed) = (mark.turn + 1, committed);
        if let Some(cursors) = cursors {
            mark.cursors = cursors;
        }
        self.file.write_at(&mark.block(), mark.turn % 2 * BLOCK as u64)?;
        self.file.sync()
    }
}
