//! One line of NMEA 0183: any tag blocks, a sentence, and whatever a logger has put after it.
//!
//! ```text
//! \s:station,c:1773480600*hh\!AIVDM,2,1,7,A,payload,0*hh
//! ```

use crate::sigint::craft::Time;
use crate::sigint::receiver::{JUNK, Miss};

const BAD_CHECKSUM: Miss = Miss::Noise("bad checksum");
const MALFORMED: Miss = Miss::Noise("a malformed field");
const STATION_BYTES_MAX: usize = 100;
/// A time that is larger than this is in milliseconds.
const SECONDS_MAX: u64 = 99_999_999_999;

#[derive(Clone, Copy, Default)]
pub(super) struct Tags<'a> {
    pub time: Option<Time>,
    pub station: Option<&'a [u8]>,
    pub group: Option<u64>,
}

pub(super) struct Sentence<'a> {
    pub tags: Tags<'a>,
    /// Which part of its message it is, and of how many.
    pub parts: (u8, u8),
    /// Its sequence number and channel, as characters, or zero.
    pub number: u8,
    pub channel: u8,
    pub payload: &'a [u8],
    /// How many of the payload's last bits mean nothing.
    pub fill: u8,
}

/// What lies before the `*` and its checksum, and what after them.
#[inline(always)]
fn checked(text: &[u8]) -> Result<(&[u8], &[u8]), Miss> {
    let star = match text {
        [.., b'*', _, _] => text.len() - 3,
        _ => memchr::memchr(b'*', text).ok_or(BAD_CHECKSUM)?,
    };
    let (body, [_, high, low, rest @ ..]) = text.split_at(star) else { return Err(BAD_CHECKSUM) };
    let (words, tail) = body.as_chunks();
    let tail = match body.last_chunk() {
        Some(last) => u64::from_le_bytes(*last).unbounded_shr(64 - 8 * tail.len() as u32),
        None => tail.iter().fold(0, |sum, &byte| sum ^ u64::from(byte)),
    };
    let sum = words.iter().fold(tail, |sum, word| sum ^ u64::from_le_bytes(*word));
    let sum = [32, 16, 8].iter().fold(sum, |sum, shift| sum ^ sum >> shift) as usize;
    let is_digit =
        |sent: u8, value: usize| sent.to_ascii_uppercase() == b"0123456789ABCDEF"[value & 15];
    if is_digit(*high, sum >> 4) && is_digit(*low, sum) {
        Ok((body, rest))
    } else {
        Err(BAD_CHECKSUM)
    }
}

#[inline]
fn decimal(digits: &[u8]) -> Option<u64> {
    let is_number = (1..=18).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
    is_number.then(|| digits.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0')))
}

#[inline]
fn unix_time(digits: &[u8]) -> Option<Time> {
    let whole = digits.split(|&it| it == b'.').next()?;
    decimal(whole).map(|it| if it > SECONDS_MAX { it } else { it * 1000 } as Time)
}

impl<'a> Tags<'a> {
    #[inline]
    fn read_block(&mut self, block: &'a [u8]) -> Result<(), Miss> {
        for field in checked(block)?.0.split(|&it| it == b',') {
            match field {
                [b'c', b':', digits @ ..] => self.time = unix_time(digits),
                [b's', b':', name @ ..] => self.name(name),
                [b'g', b':', parts @ ..] => {
                    self.group = parts.rsplit(|&it| it == b'-').next().and_then(decimal)
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// The US Coast Guard's loggers put a station and a time after the checksum.
    #[cold]
    fn read_trailer(&mut self, trailer: &'a [u8]) {
        for field in trailer.split(|&it| it == b',') {
            match field {
                [b'r' | b'b', _, ..] if self.station.is_none() => self.name(field),
                [b'0'..=b'9', ..] if field.len() >= 10 => {
                    self.time = self.time.or(unix_time(field))
                }
                _ => {}
            }
        }
    }

    fn name(&mut self, name: &'a [u8]) {
        let is_fit =
            (1..=STATION_BYTES_MAX).contains(&name.len()) && !name.iter().any(u8::is_ascii_control);
        self.station = is_fit.then_some(name);
    }
}

impl<'a> Sentence<'a> {
    #[inline(always)]
    pub fn parse(mut line: &'a [u8]) -> Result<Self, Miss> {
        let mut tags = Tags::default();
        let text = loop {
            line = match line {
                [b'!' | b'$', text @ ..] => break text,
                [b'\\', rest @ ..] => {
                    let end = memchr::memchr(b'\\', rest).ok_or(JUNK)?;
                    tags.read_block(&rest[..end])?;
                    &rest[end + 1..]
                }
                _ => &line[memchr::memchr3(b'!', b'$', b'\\', line).ok_or(JUNK)?..],
            }
        };
        let (body, trailer) = checked(text)?;
        if !trailer.is_empty() {
            tags.read_trailer(trailer);
        }
        let [_, _, b'V', b'D', b'M' | b'O', b',', fields @ ..] = body else {
            return Err(Miss::Other("another NMEA sentence"));
        };
        let &[
            count @ b'1'..=b'9',
            b',',
            part @ b'1'..=b'9',
            b',',
            ref rest @ ..,
            b',',
            fill @ b'0'..=b'5',
        ] = fields
        else {
            return Err(MALFORMED);
        };
        let short = |fields: &'a [u8]| match *fields {
            [b',', ref rest @ ..] => Ok((0, rest)),
            [only, b',', ref rest @ ..] | [_, only, b',', ref rest @ ..] => Ok((only, rest)),
            _ => Err(MALFORMED),
        };
        let (number, rest) = short(rest)?;
        let (channel, payload) = short(rest)?;
        let parts = Some((part - b'0', count - b'0')).filter(|_| part <= count).ok_or(MALFORMED)?;
        Ok(Self { tags, parts, number, channel, payload, fill: fill - b'0' })
    }
}
