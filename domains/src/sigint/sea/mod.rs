//! Vessels: AIS, as NMEA sentences.

mod payload;
mod reports;
mod sentence;

use super::craft::Time;
use super::receiver::{Miss, Protocol, Site, Verdict};
use super::report::Clock;
use super::tracker::Stamp;
use sentence::Sentence;

/// How many messages may await their next part, and for how many sentences or how long.
const PARTIAL_MAX: usize = 64;
const PATIENCE_SENTENCES: u64 = 1000;
const PATIENCE: Time = 10_000;
/// Five slots hold 1008 bits.
const PAYLOAD_BYTES_MAX: usize = 200;
const INCOMPLETE: &str = "part of a message";

/// All that is remembered of a vessel: whether it has given a position.
type HasFix = bool;

/// The format `ais`.
#[derive(Default)]
pub struct Ais {
    partial: Vec<Partial>,
    sentences: u64,
}

/// What tells the parts of one message from those of others.
enum Thread {
    /// The tag block's group, and the sequence number.
    Group((u64, u8)),
    /// The sequence number and the channel, and the station.
    Sequence([u8; 2], u32),
}

impl PartialEq for Thread {
    /// A station is often named in one part alone.
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Group(a), Self::Group(b)) => a == b,
            (Self::Sequence(a, one), Self::Sequence(b, another)) => {
                a == b && (one == another || *one.min(another) == 0)
            }
            _ => false,
        }
    }
}

struct Partial {
    thread: Thread,
    /// That of its first part, and how many sentences came before that.
    stamp: Stamp,
    after: u64,
    parts: (u8, u8),
    payload: Vec<u8>,
}

impl Ais {
    #[inline(always)]
    fn decode(&mut self, line: &[u8], site: &mut Site<HasFix>) -> Verdict {
        let sentence = Sentence::parse(line)?;
        self.sentences += 1;
        let mut stamp = site.stamp(sentence.tags.time)?;
        if let Some(name) = sentence.tags.station {
            stamp.station = site.tracker.station(name);
        }
        match sentence.parts {
            (1, 1) => reports::decode(sentence.payload, sentence.fill, stamp, &mut site.tracker),
            _ => self.assemble(&sentence, stamp, site),
        }
    }

    /// The parts before the last count as decoded when that does.
    #[cold]
    fn assemble(&mut self, sentence: &Sentence, stamp: Stamp, site: &mut Site<HasFix>) -> Verdict {
        let Sentence { parts: parts @ (part, count), number, channel, payload, .. } = *sentence;
        let thread = match sentence.tags.group {
            Some(group) => Thread::Group((group, number)),
            None => Thread::Sequence([number, channel], stamp.station),
        };
        let (sentences, is_full) = (self.sentences, self.partial.len() == PARTIAL_MAX);
        let mut is_first = true;
        self.abandon(site, |it| {
            let is_late = stamp.clock == Clock::Arrival && stamp.time - it.stamp.time > PATIENCE;
            std::mem::take(&mut is_first) && is_full
                || is_late
                || sentences - it.after > PATIENCE_SENTENCES
                || it.thread == thread && it.parts != (part - 1, count)
        });
        let mut partial = match self.partial.iter().position(|it| it.thread == thread) {
            Some(at) => self.partial.remove(at),
            None if part > 1 => return Err(Miss::Noise(INCOMPLETE)),
            None => Partial { thread, stamp, after: sentences, parts, payload: Vec::new() },
        };
        partial.payload.extend(payload.iter().take(PAYLOAD_BYTES_MAX));
        if part < count {
            self.partial.push(Partial { parts, ..partial });
            return Ok(0);
        }
        let verdict =
            reports::decode(&partial.payload, sentence.fill, partial.stamp, &mut site.tracker);
        verdict
            .map(|_| count.into())
            .inspect_err(|&miss| site.note_earlier(miss, count - 1, &partial.payload))
    }

    fn abandon(&mut self, site: &mut Site<HasFix>, is_lost: impl FnMut(&mut Partial) -> bool) {
        for Partial { parts, payload, .. } in self.partial.extract_if(.., is_lost) {
            site.note_earlier(Miss::Noise(INCOMPLETE), parts.0, &payload);
        }
    }
}

impl Protocol for Ais {
    type Memory = HasFix;

    const FORMAT: &'static str = "ais";
    const DATASET: &'static str = "ais";
    const INTERVAL: Time = 60_000;
    const SESSION_GAP: Time = 1_800_000;

    fn recognizes(start: &[u8]) -> bool {
        let is_sentence = |it: &[u8]| {
            matches!(it, [b'!' | b'\\', ..]) && Sentence::parse(it.trim_ascii()).is_ok()
        };
        start.split(|&it| it == b'\n').any(is_sentence)
    }

    fn hear(&mut self, bytes: &[u8], site: &mut Site<HasFix>) {
        site.each_line(bytes, |line, site| {
            if line[0] != b'#' {
                let verdict = self.decode(line, site);
                site.note(verdict, line);
            }
        });
    }

    fn end(&mut self, site: &mut Site<HasFix>) {
        self.abandon(site, |_| true);
    }
}
