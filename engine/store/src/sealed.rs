//! The envelope of everything on disk but records: a named, versioned and checksummed rkyv value.
//!
//! ```text
//! magic: 8 bytes │ version: u32 │ length: u32 │ payload │ CRC-32 of all before: u32
//! ```
//!
//! This layout never changes, so that any release can tell a newer file from a damaged one.

use crate::directory::Handle;
use crate::{Error, FORMAT_VERSION};
use rkyv::api::high::{HighDeserializer, HighSerializer, HighValidator};
use rkyv::bytecheck::CheckBytes;
use rkyv::rancor::{Failure, Panic, ResultExt};
use rkyv::ser::allocator::ArenaHandle;
use rkyv::{Archive, Deserialize, Serialize};

const PREFIX_BYTES: usize = 16;
const CHECKSUM_BYTES: usize = 4;

/// A value that rkyv can write, and read back with checks.
pub(crate) trait Stored: Sized {
    fn append_to(&self, out: &mut Vec<u8>);
    fn read_from(bytes: &[u8]) -> Option<Self>;
}

impl<T> Stored for T
where
    T: Archive + for<'a> Serialize<HighSerializer<Vec<u8>, ArenaHandle<'a>, Panic>>,
    T::Archived:
        for<'a> CheckBytes<HighValidator<'a, Failure>> + Deserialize<T, HighDeserializer<Failure>>,
{
    fn append_to(&self, out: &mut Vec<u8>) {
        *out = rkyv::api::high::to_bytes_in::<_, Panic>(self, std::mem::take(out)).always_ok();
    }

    fn read_from(bytes: &[u8]) -> Option<Self> {
        rkyv::from_bytes::<T, Failure>(bytes).ok()
    }
}

pub(crate) trait Sealed: Stored {
    const MAGIC: &[u8; 8];

    fn seal(&self, version: u32, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(Self::MAGIC);
        out.extend_from_slice(&version.to_le_bytes());
        out.extend_from_slice(&[0; 4]);
        self.append_to(out);
        let length = (out.len() - start - PREFIX_BYTES) as u32;
        out[start + 12..start + PREFIX_BYTES].copy_from_slice(&length.to_le_bytes());
        out.extend_from_slice(&crc32fast::hash(&out[start..]).to_le_bytes());
    }

    fn sealed(&self) -> Vec<u8> {
        self.sealed_as(FORMAT_VERSION)
    }

    fn sealed_as(&self, version: u32) -> Vec<u8> {
        let mut out = Vec::new();
        self.seal(version, &mut out);
        out
    }

    /// Reads the value that starts `bytes`, which came from `offset` of `file`. Returns it and its
    /// length.
    fn unseal(bytes: &[u8], file: &Handle, offset: u64) -> Result<(Self, usize), Error> {
        let word = |at: usize| Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?));
        let intact = || {
            let end = PREFIX_BYTES + word(12)? as usize;
            (word(end)? == crc32fast::hash(&bytes[..end])).then_some((word(8)?, end))
        };
        let (version, end) =
            intact().ok_or_else(|| file.damage(offset, "a checksum does not match"))?;
        if version > FORMAT_VERSION {
            return Err(Error::Newer { path: file.path.clone(), version });
        }
        let value =
            Self::read_from(&bytes[PREFIX_BYTES..end]).filter(|_| bytes.starts_with(Self::MAGIC));
        Ok((
            value.ok_or_else(|| file.damage(offset, "it holds something else"))?,
            end + CHECKSUM_BYTES,
        ))
    }
}

/// The format of bytes that have been unsealed.
pub(crate) fn version_of(sealed: &[u8]) -> u32 {
    u32::from_le_bytes(*sealed[8..].first_chunk().expect("it has a prefix"))
}

/// Whether padding is as it was written.
pub(crate) fn is_blank(padding: &[u8]) -> bool {
    padding.iter().fold(0, |any, byte| any | byte) == 0
}
