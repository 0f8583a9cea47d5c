//! A hash table of positions, in which a look-up and an insertion touch one cache line.
//!
//! A general table keeps its tags apart from its values. That doubles the cache misses, which are
//! nearly all that a new ID costs, and it can only double in size, which wastes memory.

use wide::u8x16;

const GROUP_ENTRIES: usize = 12;
/// A table grows when its groups hold this many on average.
const GROUP_LOAD_MAX: usize = 10;
/// Growing reads every entry again, so a table that is in real use skips the sizes between these.
const SMALL_GROUPS: usize = 4;
const LARGE_GROUPS_MIN: usize = 160;

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Group {
    /// A byte of each entry's hash, never zero. The last byte is the number of entries.
    tags: [u8; 16],
    positions: [u32; GROUP_ENTRIES],
}

impl Group {
    #[inline]
    fn len(&self) -> usize {
        self.tags[15].into()
    }

    /// A bit for each entry that has `tag`.
    #[inline]
    fn matches(&self, tag: u8) -> u32 {
        u8x16::from_array(self.tags).simd_eq(u8x16::splat(tag)).to_bitmask() % (1 << GROUP_ENTRIES)
    }
}

/// What does not fit its own group goes to the next. Nothing is removed.
#[derive(Default)]
pub(super) struct Table {
    groups: Box<[Group]>,
    len: usize,
}

#[inline]
fn tag(hash: u64) -> u8 {
    (hash as u8).max(1)
}

impl Table {
    #[inline]
    fn home(&self, hash: u64) -> usize {
        ((u64::from((hash >> 8) as u32) * self.groups.len() as u64) >> 32) as usize
    }

    #[inline]
    fn after(&self, group: usize) -> usize {
        if group + 1 == self.groups.len() { 0 } else { group + 1 }
    }

    /// Reads from the group of `hash`, which brings it into the cache.
    #[inline]
    pub fn touch(&self, hash: u64) -> u8 {
        self.groups.get(self.home(hash)).map_or(0, |group| group.tags[0])
    }

    /// Every position that was inserted with `hash`, and now and then another.
    #[inline]
    pub fn find(&self, hash: u64) -> impl Iterator<Item = u32> {
        let mut at = self.home(hash);
        let mut matches = self.groups.get(at).map_or(0, |group| group.matches(tag(hash)));
        std::iter::from_fn(move || {
            while matches == 0 {
                self.groups.get(at).filter(|group| group.len() == GROUP_ENTRIES)?;
                at = self.after(at);
                matches = self.groups[at].matches(tag(hash));
            }
            let entry = matches.trailing_zeros() as usize;
            matches &= matches - 1;
            Some(self.groups[at].positions[entry])
        })
    }

    /// Adds a position. `hash_of` gives the hashes of the others, should the table grow.
    #[inline]
    pub fn insert(&mut self, hash: u64, position: u32, hash_of: impl Fn(u32) -> u64) {
        if self.len == self.groups.len() * GROUP_LOAD_MAX {
            self.grow(hash_of);
        }
        self.place(hash, position);
        self.len += 1;
    }

    #[inline]
    fn place(&mut self, hash: u64, position: u32) {
        let mut at = self.home(hash);
        while self.groups[at].len() == GROUP_ENTRIES {
            at = self.after(at);
        }
        let group = &mut self.groups[at];
        let entry = group.len();
        (group.tags[entry], group.positions[entry]) = (tag(hash), position);
        group.tags[15] += 1;
    }

    #[cold]
    fn grow(&mut self, hash_of: impl Fn(u32) -> u64) {
        let count = match self.groups.len() {
            0 => SMALL_GROUPS,
            count => (count * 3 / 2).max(LARGE_GROUPS_MIN),
        };
        let old = std::mem::replace(&mut self.groups, vec![Group::default(); count].into());
        let positions: Vec<_> =
            old.iter().flat_map(|group| &group.positions[..group.len()]).collect();
        // In a loop of their own, the hashes' cache misses overlap.
        let hashes: Vec<_> = positions.iter().map(|&&position| hash_of(position)).collect();
        hashes.into_iter().zip(positions).for_each(|(hash, &position)| self.place(hash, position));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_position_is_found_once_however_hashes_cluster() {
        for mask in [u64::MAX, 0xFF_0000_00FF, 0xF0_0000_0001] {
            let mut rng = fastrand::Rng::with_seed(mask);
            let hashes: Vec<_> = (0..5000).map(|_| rng.u64(..) & mask).collect();
            let mut table = Table::default();
            assert_eq!(table.find(hashes[0]).count(), 0);
            for (position, &hash) in (0..).zip(&hashes) {
                table.insert(hash, position, |position| hashes[position as usize]);
            }
            for (position, &hash) in (0..).zip(&hashes) {
                assert_eq!(table.find(hash).filter(|&found| found == position).count(), 1);
            }
        }
    }
}
