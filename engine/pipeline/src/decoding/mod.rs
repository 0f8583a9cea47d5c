//! Decoders: from records of another format to StarIntel documents, which are then checked like any.
//!
//! A [`Decoder`] has no state, so any of intake's workers may run it. A [`StreamDecoder`] has a
//! [`Listener`] for each stream, which hears that stream in order, on its own subdomain's cores.

mod decoded;
mod listening;
mod reading;
mod records;
mod task;

pub(crate) use decoded::Sense;
pub use decoded::{Decoded, Readout};
pub(crate) use listening::Listening;
pub use reading::{Decoding, Reading, Timing, Tuning};
pub(crate) use records::Records;

use crate::Framing;
use crate::workflow::Rejection;
use std::sync::Arc;

/// What any decoder says of its format.
pub trait Format: Send + Sync + 'static {
    /// How its records lie in a stream.
    fn framing(&self) -> Framing {
        Framing::Lines
    }

    /// Whether a file that starts so is surely of this format. A file that only another format
    /// recognizes is not read.
    fn recognizes(&self, _start: &[u8]) -> bool {
        false
    }

    /// The dataset that it fills by default, if that is not its own name.
    fn dataset(&self) -> Option<&'static str> {
        None
    }
}

/// Reads a format whose records stand alone. It must give the same documents for the same record,
/// or a resend would not be a duplicate.
pub trait Decoder: Format {
    /// Gives `out` the documents of one record, which is not blank. On an error they are dropped,
    /// and the record goes to quarantine.
    fn decode(&self, record: &str, out: &mut Decoded) -> Result<(), Rejection>;
}

/// Reads a format whose records mean something only after those before them.
pub trait StreamDecoder: Format {
    /// The subdomain on whose cores it runs.
    fn subdomain(&self) -> &'static str;

    /// Starts on one stream, or says what is wrong with how that is to be read.
    fn listen(&self, tuning: &Tuning) -> Result<Box<dyn Listener>, String>;
}

/// The state of one stream. Times are milliseconds since the Unix epoch.
///
/// What it makes of a [capture](Timing::Capture) must not depend on where the pieces are cut.
pub trait Listener: Send {
    /// Hears the next piece, which came at `arrival`. Lines come whole.
    fn hear(&mut self, bytes: &[u8], arrival: i64, out: &mut Decoded);

    /// Hears the time, about once a second, unless the stream is a capture.
    fn tick(&mut self, _now: i64, _out: &mut Decoded) {}

    /// Gives out all that follows from what it has heard, since a sender waits to be answered.
    fn flush(&mut self, _out: &mut Decoded) {}

    /// Hears that the stream has ended.
    fn end(&mut self, out: &mut Decoded);
}

/// A format, as a catalog has it.
#[derive(Clone)]
pub(crate) enum AnyDecoder {
    Plain(Arc<dyn Decoder>),
    Stream(Arc<dyn StreamDecoder>),
}

impl AnyDecoder {
    pub fn format(&self) -> &dyn Format {
        match self {
            Self::Plain(decoder) => &**decoder,
            Self::Stream(decoder) => &**decoder,
        }
    }
}
