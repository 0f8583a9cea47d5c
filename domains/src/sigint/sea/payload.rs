//! The bits of a message, which a sentence carries six to a character.

use crate::sigint::craft::text;
use arrayvec::ArrayString;

const WORD_BITS: usize = 48;
/// A one in each byte.
const ONES: u64 = u64::MAX / 255;

/// A message's first `N` times 48 bits. Those that it lacks are zero.
pub(super) struct Payload<const N: usize>([u64; N]);

/// The bits of eight characters, all at once, unless one of them stands for none.
#[inline(always)]
fn unarmor(characters: [u8; 8]) -> Option<u64> {
    let (all, high) = (u64::from_be_bytes(characters), ONES << 7);
    let from = |least: u8| all.wrapping_add(ONES * u64::from(128 - least));
    let is_second = from(b'`') & !from(b'x');
    if (from(b'0') & !from(b'X') | is_second) & !all & high != high {
        return None;
    }
    let sixes = all - ONES * u64::from(b'0') - ((is_second & high) >> 4);
    let twelves = sixes >> 2 & 0x0FC0_0FC0_0FC0_0FC0 | sixes & 0x003F_003F_003F_003F;
    let halves = twelves >> 4 & 0x00FF_F000_00FF_F000 | twelves & 0x0000_0FFF_0000_0FFF;
    Some(halves >> 8 & 0xFFFF_FF00_0000 | halves & 0xFF_FFFF)
}

impl<const N: usize> Payload<N> {
    #[inline(always)]
    pub fn read(characters: &[u8]) -> Option<Self> {
        let mut words = [0; N];
        for (at, word) in words.iter_mut().enumerate() {
            let rest = characters.get(8 * at..).unwrap_or_default();
            let padded = || std::array::from_fn(|at| *rest.get(at).unwrap_or(&b'0'));
            *word = unarmor(rest.first_chunk().copied().unwrap_or_else(padded))?;
        }
        Some(Self(words))
    }

    /// A field of up to 32 bits. The first bit is 0.
    #[inline(always)]
    pub fn get(&self, first: usize, bits: usize) -> u32 {
        let word = |at: usize| u128::from(*self.0.get(first / WORD_BITS + at).unwrap_or(&0));
        let both = word(0) << WORD_BITS | word(1);
        (both >> (2 * WORD_BITS - first % WORD_BITS - bits) & ((1 << bits) - 1)) as u32
    }

    #[inline(always)]
    pub fn signed(&self, first: usize, bits: usize) -> i32 {
        (self.get(first, bits) as i32) << (32 - bits) >> (32 - bits)
    }

    /// A field, if its value is one of those that say something.
    #[inline(always)]
    pub fn known(&self, first: usize, bits: usize, values: std::ops::Range<u32>) -> Option<u32> {
        Some(self.get(first, bits)).filter(|it| values.contains(it))
    }

    pub fn text<const M: usize>(&self, first: usize, characters: usize) -> Option<ArrayString<M>> {
        let codes = (0..characters).map(|at| self.get(first + 6 * at, 6) as u8);
        text(codes, |code| Some(if code < b' ' { code + b'@' } else { code }))
    }

    /// Stands for the whole.
    #[inline(always)]
    pub fn mark(&self) -> u32 {
        let sum = self.0.iter().fold(0u64, |sum, word| sum.rotate_left(19) ^ word);
        (sum ^ sum >> 32) as u32
    }
}
