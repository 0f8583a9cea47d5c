//! AVR: each frame in hex, between a mark and a semicolon. Some marks put a counter before it.

use super::counter::Counter;
use super::flight::Flight;
use super::mode_s;
use crate::sigint::craft::Time;
use crate::sigint::receiver::{JUNK, Protocol, Site, Verdict};

/// The format `avr`.
#[derive(Default)]
pub struct Avr(Counter);

/// The counter and the frame in some text, which may have junk before its mark, or no mark.
#[inline(always)]
fn parse<'a>(text: &[u8], room: &'a mut [u8; 21]) -> Option<(u64, &'a [u8])> {
    let mark = text.iter().rposition(|it| !it.is_ascii_hexdigit());
    let header = match mark.map(|at| text[at]) {
        None | Some(b'*') => 0,
        Some(b'@' | b'%') => 6,
        // A signal level follows the counter.
        Some(b'<') => 7,
        Some(_) => return None,
    };
    let digits = &text[mark.map_or(0, |at| at + 1)..];
    let is_frame = |it: &usize| {
        matches!(it.checked_sub(2 * header), Some(14 | 28))
            || *it == 2 * header + 4 && mark.is_some()
    };
    let bytes = &mut room[..Some(digits.len()).filter(is_frame)? / 2];
    faster_hex::hex_decode(digits, bytes).ok()?;
    let ticks = bytes[..header.min(6)].iter().fold(0, |ticks, &byte| ticks << 8 | u64::from(byte));
    Some((ticks, &bytes[header..]))
}

impl Avr {
    #[inline(always)]
    fn decode(&mut self, text: &[u8], site: &mut Site<Flight>) -> Verdict {
        let mut room = [0; _];
        let (ticks, frame) = parse(text, &mut room).ok_or(JUNK)?;
        let stamp = site.stamp(self.0.time(ticks, site.tuning.start))?;
        mode_s::decode(frame, stamp, site)
    }
}

impl Protocol for Avr {
    type Memory = Flight;

    const FORMAT: &'static str = "avr";
    const DATASET: &'static str = super::DATASET;
    const INTERVAL: Time = super::INTERVAL;
    const SESSION_GAP: Time = super::SESSION_GAP;
    const NEEDS_START: bool = true;

    fn recognizes(start: &[u8]) -> bool {
        start.split(|&it| it == b'\n').any(|line| match line.trim_ascii() {
            [text @ .., b';'] => {
                matches!(text, [b'*' | b'@', ..]) && parse(text, &mut [0; _]).is_some()
            }
            _ => false,
        })
    }

    fn hear(&mut self, bytes: &[u8], site: &mut Site<Flight>) {
        site.each_line(bytes, |line, site| {
            for text in
                line.split(|&it| it == b';').map(<[u8]>::trim_ascii).filter(|it| !it.is_empty())
            {
                let verdict = self.decode(text, site);
                site.note(verdict, text);
            }
        });
    }
}
