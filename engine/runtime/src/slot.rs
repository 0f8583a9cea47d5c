//! Keys hash to a fixed number of slots, and slots map to shards.
//!
//! Slots are stored and shards are not, so a store opens under any number of cores. The hash and
//! the number of slots are therefore part of the stored format.

/// The group of keys that a key belongs to, for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Slot(u16);

impl Slot {
    /// How many there are.
    pub const COUNT: usize = 1024;

    /// The slot of a key.
    #[inline]
    pub fn of_key(key: &[u8]) -> Self {
        Self::of_hash(xxhash_rust::xxh3::xxh3_64(key))
    }

    /// The slot that the low bits of a hash, or a stored [`Slot::index`], name.
    #[inline]
    pub fn of_hash(hash: u64) -> Self {
        Self((hash % Self::COUNT as u64) as u16)
    }

    /// Its number, below [`Slot::COUNT`].
    #[inline]
    pub fn index(self) -> usize {
        usize::from(self.0) % Self::COUNT
    }

    /// Which of `shards` shards owns it.
    #[inline]
    pub fn shard(self, shards: usize) -> usize {
        self.index() * shards / Self::COUNT
    }

    /// The numbers of the slots that one of `shards` shards owns.
    pub fn owned_by(shard: usize, shards: usize) -> std::ops::Range<usize> {
        (shard * Self::COUNT).div_ceil(shards)..((shard + 1) * Self::COUNT).div_ceil(shards)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_xxh3() {
        // XXH3's published digest of the empty input.
        assert_eq!(Slot::of_key(b""), Slot::of_hash(0x2D06_8005_38D3_94C2));
    }

    #[test]
    fn shards_own_equal_shares() {
        for shards in 1..=128 {
            let mut owned = vec![0; shards];
            (0..Slot::COUNT as u64).for_each(|slot| owned[Slot::of_hash(slot).shard(shards)] += 1);
            assert!((0..shards).all(|shard| Slot::owned_by(shard, shards).len() == owned[shard]));
            assert!(owned.iter().max().unwrap() - owned.iter().min().unwrap() <= 1);
        }
    }
}
