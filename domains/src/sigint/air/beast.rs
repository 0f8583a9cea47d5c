//! The Beast's binary form: an escape, a type, six bytes of counter, a signal level and the frame.
//! After the type, an escape is sent twice.

use super::counter::Counter;
use super::flight::Flight;
use super::mode_s;
use crate::sigint::craft::Time;
use crate::sigint::receiver::{JUNK, Miss, Protocol, Site};
use starplane_pipeline::Framing;

const ESCAPE: u8 = 0x1A;
const HEADER_BYTES: usize = 7;
const BODY_BYTES_MAX: usize = HEADER_BYTES + 14;
const SENT_BYTES_MAX: usize = 2 + 2 * BODY_BYTES_MAX;
const STATUS: u8 = b'4';
/// readsb names the receiver of the frames that follow, in eight bytes.
const RECEIVER_ID: u8 = 0xE3;

/// The format `beast`.
#[derive(Default)]
pub struct Beast {
    counter: Counter,
    /// The start of a frame that the last piece ended in.
    partial: Vec<u8>,
    /// Whether the last bytes were junk. A stretch of it counts once.
    is_lost: bool,
}

/// What some bytes start with.
enum Start {
    /// A frame of this type, with this many bytes as it was sent, and as it is meant.
    Frame(u8, usize, usize),
    Junk(usize),
    Partial,
}

#[inline(always)]
fn cut(bytes: &[u8], body: &mut [u8; BODY_BYTES_MAX]) -> Start {
    let (kind, length) = match *bytes {
        [ESCAPE, kind @ b'1', ..] => (kind, HEADER_BYTES + 2),
        [ESCAPE, kind @ b'2', ..] => (kind, HEADER_BYTES + 7),
        [ESCAPE, kind @ (b'3' | STATUS), ..] => (kind, BODY_BYTES_MAX),
        [ESCAPE, kind @ RECEIVER_ID, ..] => (kind, 8),
        [] | [ESCAPE] => return Start::Partial,
        [_, ref rest @ ..] => {
            return Start::Junk(1 + memchr::memchr(ESCAPE, rest).unwrap_or(rest.len()));
        }
    };
    if let Some(plain) = bytes[2..].first_chunk::<24>() {
        let escapes = (0..3).fold(0, |all, at| all | escapes_in(&plain[8 * at..]) << (8 * at));
        if escapes.trailing_zeros() as usize >= length {
            body.copy_from_slice(&plain[..BODY_BYTES_MAX]);
            return Start::Frame(kind, 2 + length, length);
        }
    }
    let mut at = 2;
    for byte in &mut body[..length] {
        (*byte, at) = match bytes[at..] {
            [] | [ESCAPE] => return Start::Partial,
            [ESCAPE, ESCAPE, ..] => (ESCAPE, at + 2),
            [ESCAPE, ..] => return Start::Junk(at),
            [byte, ..] => (byte, at + 1),
        };
    }
    Start::Frame(kind, at, length)
}

/// A bit for each of the first eight bytes that is an escape.
#[inline(always)]
fn escapes_in(bytes: &[u8]) -> u32 {
    let eight = u64::from_le_bytes(*bytes.first_chunk().expect("there are eight"));
    let lanes: wide::u8x16 = u128::from(eight).to_le_bytes().into();
    lanes.simd_eq(wide::u8x16::splat(ESCAPE)).to_bitmask()
}

impl Beast {
    /// Hears the frames that start in the first `limit` bytes, and says how many bytes they took.
    fn hear_some(&mut self, bytes: &[u8], limit: usize, site: &mut Site<Flight>) -> usize {
        let (mut done, mut body) = (0, [0; BODY_BYTES_MAX]);
        while done < limit {
            let start = cut(&bytes[done..], &mut body);
            let (length, verdict) =
                match start {
                    Start::Partial => break,
                    Start::Junk(length) => (length, (!self.is_lost).then_some(Err(JUNK))),
                    Start::Frame(STATUS | RECEIVER_ID, sent, _) => {
                        (sent, Some(Err(Miss::Other("a receiver's status"))))
                    }
                    Start::Frame(_, sent, length) => {
                        let ticks =
                            u64::from_be_bytes(*body.first_chunk().expect("it is longer")) >> 16;
                        let stamp = site.stamp(self.counter.time(ticks, site.tuning.start));
                        (
                            sent,
                            Some(stamp.and_then(|it| {
                                mode_s::decode(&body[HEADER_BYTES..length], it, site)
                            })),
                        )
                    }
                };
            self.is_lost = matches!(start, Start::Junk(_));
            if let Some(verdict) = verdict {
                site.note(verdict, &bytes[done..done + length]);
                site.line += 1;
            }
            done += length;
        }
        done
    }
}

impl Protocol for Beast {
    type Memory = Flight;

    const FORMAT: &'static str = "beast";
    const DATASET: &'static str = super::DATASET;
    const FRAMING: Framing = Framing::Bytes;
    const INTERVAL: Time = super::INTERVAL;
    const SESSION_GAP: Time = super::SESSION_GAP;
    const NEEDS_START: bool = true;

    fn recognizes(start: &[u8]) -> bool {
        let is_frame = |it: &[u8]| matches!(it, [ESCAPE, b'1'..=b'3']);
        start.get(..2).is_some_and(is_frame)
            || start.windows(2).filter(|it| is_frame(it)).count() > 16
    }

    fn hear(&mut self, mut bytes: &[u8], site: &mut Site<Flight>) {
        let mut partial = std::mem::take(&mut self.partial);
        if let held @ 1.. = partial.len() {
            partial.extend_from_slice(&bytes[..bytes.len().min(SENT_BYTES_MAX)]);
            let done = self.hear_some(&partial, held, site);
            if done < held {
                return self.partial = partial.split_off(done);
            }
            bytes = &bytes[done - held..];
        }
        self.partial = bytes[self.hear_some(bytes, bytes.len(), site)..].into();
    }

    fn end(&mut self, site: &mut Site<Flight>) {
        if !self.partial.is_empty() {
            site.note(Err(Miss::Noise("cut short")), &std::mem::take(&mut self.partial));
        }
    }
}
