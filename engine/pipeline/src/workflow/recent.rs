//! Remembering, cheaply and not for ever, what has been said already.

use serde::{Deserialize, Serialize};
use std::hash::{Hash, Hasher};
use xxhash_rust::xxh3::xxh3_64;

/// Digests of up to `MAX` facts, a power of two. Each has one place, and pushes out what is there.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Recent<const MAX: usize> {
    places: Vec<u64>,
    misses: usize,
}

/// A hash that is the same in every run.
struct Digest(u64);

impl Hasher for Digest {
    fn finish(&self) -> u64 {
        self.0
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.write_u64(xxh3_64(bytes));
    }

    #[inline]
    fn write_u8(&mut self, byte: u8) {
        self.write_u64(byte.into());
    }

    #[inline]
    fn write_u64(&mut self, word: u64) {
        let product = u128::from(self.0 ^ word) * 0x9E37_79B9_7F4A_7C15;
        self.0 = product as u64 ^ (product >> 64) as u64;
    }
}

impl<const MAX: usize> Recent<MAX> {
    /// Whether a fact has not been noted lately. It now is.
    #[inline]
    pub fn is_new(&mut self, fact: impl Hash) -> bool {
        let mut digest = Digest(1);
        fact.hash(&mut digest);
        if self.places.len() < MAX && 4 * self.misses >= self.places.len() {
            // Each digest is then in its place in one of the two halves.
            self.places.extend_from_within(..);
            self.places.resize(self.places.len().max(4), 0);
        }
        let at = digest.0 as usize & (self.places.len() - 1);
        let is_new = std::mem::replace(&mut self.places[at], digest.0) != digest.0;
        self.misses += usize::from(is_new);
        is_new
    }

    /// The bytes that it holds on the heap.
    pub fn weight(&self) -> usize {
        size_of_val(&self.places[..])
    }
}
