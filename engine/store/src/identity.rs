//! A store's secrets, and the hashes and digests that are keyed by them.
//!
//! The keys never leave the directory, and neither does any digest, so a sender can neither flood
//! one part of the index nor make two documents look the same.

use crate::directory::Directory;
use crate::sealed::Sealed;
use crate::{Error, Name};
use polyval::Polyval;
use polyval::universal_hash::UniversalHash;
use siphasher::sip::SipHasher13;
use siphasher::sip128;

const FILE: &str = "identity";
/// This crate's own tests keep five bits of each hash, so that names collide all the time.
const NAME_MASK: u64 = if cfg!(test) { 0x3E0 } else { u64::MAX };

#[derive(rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct Secrets {
    store: u64,
    name_key: [u8; 16],
    digest_key: [u8; 16],
}

impl Sealed for Secrets {
    const MAGIC: &[u8; 8] = b"SPLIDENT";
}

/// What a digest is of, so that equal bytes in different roles differ.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Document,
    Id,
    Rejected,
    Conflict,
    Meaning,
    Message,
}

#[derive(Clone)]
pub(crate) struct Identity {
    /// Tells this store's files from another's.
    pub store: u64,
    names: SipHasher13,
    keys: sip128::SipHasher13,
    digests: Polyval,
}

impl Identity {
    pub fn create(directory: &Directory) -> Result<(), Error> {
        let (mut name_key, mut digest_key) = ([0; 16], [0; 16]);
        let store = getrandom::fill(&mut name_key)
            .and(getrandom::fill(&mut digest_key))
            .and(getrandom::u64())
            .map_err(|cause| Error::Io {
                action: "draw random keys for",
                path: directory.path(FILE),
                cause: cause.into(),
            })?;
        directory.replace(FILE, &Secrets { store, name_key, digest_key }.sealed())
    }

    /// Fails with [`Error::Absent`] if the directory was never a store.
    pub fn load(directory: &Directory) -> Result<Self, Error> {
        let Some(file) = directory.find(FILE)? else {
            return Err(match crate::log::segments(directory)?.is_empty() {
                true => Error::Absent(directory.path("")),
                false => directory.damage(FILE, 0, "the file is missing"),
            });
        };
        let bytes = file.read_up_to(0, 1 << 16)?;
        let (secrets, length) = Secrets::unseal(&bytes, &file, 0)?;
        if length != bytes.len() {
            return Err(file.damage(length as u64, "the file is too long"));
        }
        Ok(Self {
            store: secrets.store,
            names: SipHasher13::new_with_key(&secrets.name_key),
            keys: sip128::SipHasher13::new_with_key(&secrets.name_key),
            digests: Polyval::new(&secrets.digest_key.into()),
        })
    }

    #[inline]
    pub fn name(&self, id: &[u8]) -> Name {
        Name::of_hash(self.names.hash(id) & NAME_MASK)
    }

    /// Keys are short, and for those SipHash is the faster.
    #[inline]
    pub fn key_digest(&self, key: &[u8]) -> u128 {
        self.keys.hash(key).as_u128()
    }

    /// POLYVAL (RFC 8452) over the bytes, zeros, and then their length, subject and `salt`. Without
    /// the key, the chance that two inputs of `n` bytes collide is below `(n / 16 + 5) / 2^128`.
    #[inline]
    pub fn digest(&self, subject: Subject, salt: u64, bytes: &[u8]) -> u128 {
        /// POLYVAL is fastest on four blocks at a time, so the zeros round the input up to that.
        const STRIDE: usize = 64;
        let trailer = u128::from(salt) << 64 | (bytes.len() as u128) << 8 | (subject as u128 + 1);
        let (whole, rest) = bytes.split_at(bytes.len() / STRIDE * STRIDE);
        let (mut last, end) = ([0; 2 * STRIDE], (rest.len() + 16).next_multiple_of(STRIDE));
        last[..rest.len()].copy_from_slice(rest);
        last[end - 16..end].copy_from_slice(&trailer.to_le_bytes());
        let mut digest = self.digests.clone();
        digest.update_padded(whole);
        digest.update_padded(&last[..end]);
        u128::from_le_bytes(digest.finalize().into())
    }
}
