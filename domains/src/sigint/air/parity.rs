//! Mode S's CRC of 24 bits.

const GENERATOR: u32 = 0x1FF_F409;
const DATA_BYTES_MAX: usize = 11;

/// What a byte adds to the CRC, by how many bytes of data follow it. With a table for each place, no
/// look-up waits for the last.
static TABLES: [[u32; 256]; DATA_BYTES_MAX] = {
    let (mut tables, mut byte) = ([[0; 256]; DATA_BYTES_MAX], 0);
    while byte < 256 {
        let (mut remainder, mut shifts) = ((byte as u32) << 16, 0);
        while shifts < 8 * DATA_BYTES_MAX {
            remainder = remainder << 1 ^ if remainder >> 23 == 1 { GENERATOR } else { 0 };
            tables[shifts / 8][byte] = remainder;
            shifts += 1;
        }
        byte += 1;
    }
    tables
};

/// What a frame's parity has beyond its CRC: nothing, an interrogator's code, or an address.
#[inline(always)]
pub(super) fn overlay<const N: usize>(frame: &[u8; N]) -> u32 {
    let parity = u32::from_be_bytes([0, frame[N - 3], frame[N - 2], frame[N - 1]]);
    (0..N - 3).fold(parity, |sum, at| sum ^ TABLES[N - 4 - at][usize::from(frame[at])])
}
