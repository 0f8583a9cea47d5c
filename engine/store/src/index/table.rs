//! A hash table of positions, in which a look-up and an insertion touch one cache line.
//!
//! A general table keeps its tags apart from its values. That doubles the cache misses, which are
//! nearly all that a new ID costs, and it can only double in size, which wastes memory. This one
//! grows by half, in pages that it keeps, so growing leaves no garbage.

use wide::u8x16;

const GROUP_ENTRIES: usize = 12;
/// A table grows when its groups hold this many on average.
const GROUP_LOAD_MAX: usize = 10;
const PAGE_GROUPS: usize = 64;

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
    pages: Vec<Box<[Group; PAGE_GROUPS]>>,
    len: usize,
}

#[inline]
fn tag(hash: u64) -> u8 {
    (hash as u8).max(1)
}

impl Table {
    #[inline]
    fn groups(&self) -> usize {
        self.pages.len() * PAGE_GROUPS
    }

    #[inline]
    fn group(&self, at: usize) -> Option<&Group> {
        Some(&self.pages.get(at / PAGE_GROUPS)?[at % PAGE_GROUPS])
    }

    #[inline]
    fn home(&self, hash: u64) -> usize {
        ((u64::from((hash >> 8) as u32) * self.groups() as u64) >> 32) as usize
    }

    #[inline]
    fn after(&self, at: usize) -> usize {
        if at + 1 == self.groups() { 0 } else { at + 1 }
    }

    /// Reads from the group of `hash`, which brings it into the cache.
    #[inline]
    pub fn touch(&self, hash: u64) -> u8 {
        self.group(self.home(hash)).map_or(0, |group| group.tags[0])
    }

    /// Every position that was inserted with `hash`, and now and then another.
    #[inline]
    pub fn find(&self, hash: u64) -> impl Iterator<Item = u32> {
        let mut at = self.home(hash);
        let mut matches = self.group(at).map_or(0, |group| group.matches(tag(hash)));
        std::iter::from_fn(move || {
            while matches == 0 {
                self.group(at).filter(|group| group.len() == GROUP_ENTRIES)?;
                at = self.after(at);
                matches = self.group(at)?.matches(tag(hash));
            }
            let entry = matches.trailing_zeros() as usize;
            matches &= matches - 1;
            Some(self.group(at)?.positions[entry])
        })
    }

    /// Adds a position. `hash_of` gives the hashes of the others, should the table grow.
    #[inline]
    pub fn insert(&mut self, hash: u64, position: u32, hash_of: impl Fn(u32) -> u64) {
        if self.len == self.groups() * GROUP_LOAD_MAX {
            self.grow(hash_of);
        }
        self.place(hash, position);
        self.len += 1;
    }

    #[inline]
    fn place(&mut self, hash: u64, position: u32) {
        let mut at = self.home(hash);
        while self.group(at).is_some_and(|group| group.len() == GROUP_ENTRIES) {
            at = self.after(at);
        }
        let group = &mut self.pages[at / PAGE_GROUPS][at % PAGE_GROUPS];
        let entry = group.len();
        (group.tags[entry], group.positions[entry]) = (tag(hash), position);
        group.tags[15] += 1;
    }

    #[cold]
    fn grow(&mut self, hash_of: impl Fn(u32) -> u64) {
        let mut positions = Vec::with_capacity(self.len);
        for group in self.pages.iter_mut().flat_map(|page| page.iter_mut()) {
            positions.extend_from_slice(&group.positions[..group.len()]);
            *group = Group::default();
        }
        let pages = match self.pages.len() {
            0 => 1,
            // Growing reads every entry again, and small tables cost little, so they grow faster.
            pages => (pages * 3 / 2).max(pages + 2),
        };
        self.pages.resize_with(pages, || Box::new([Group::default(); PAGE_GROUPS]));
        // In a loop of their own, the hashes' cache misses overlap.
        let hashes: Vec<_> = positions.iter().map(|&position| hash_of(position)).collect();
        hashes.into_iter().zip(positions).for_each(|(hash, position)| self.place(hash, position));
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
