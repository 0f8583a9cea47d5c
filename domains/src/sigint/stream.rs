//! A [`Receiver`] as one of the engine's decoders.

use super::receiver::{Protocol, Receiver, Sample, Yield};
use super::report::timestamp;
use super::{DECODE, INGEST};
use starplane_pipeline::workflow::Rejection;
use starplane_pipeline::{Decoded, Format, Framing, Listener, StreamDecoder, Timing, Tuning};
use std::marker::PhantomData;

#[derive(Default)]
pub(super) struct Radio<P>(PhantomData<fn() -> P>);

impl<P: Protocol> Format for Radio<P> {
    fn framing(&self) -> Framing {
        P::FRAMING
    }

    fn recognizes(&self, start: &[u8]) -> bool {
        P::recognizes(start)
    }

    fn dataset(&self) -> Option<&'static str> {
        Some(P::DATASET)
    }
}

impl<P: Protocol> StreamDecoder for Radio<P> {
    fn subdomain(&self) -> &'static str {
        DECODE
    }

    fn listen(&self, tuning: &Tuning) -> Result<Box<dyn Listener>, String> {
        if P::NEEDS_START && tuning.timing == Timing::Capture && tuning.start.is_none() {
            return Err(format!(
                "a `{}` capture does not hold the time of day; say when it begins, as with \
                 --start 2026-03-14T09:30:00Z",
                P::FORMAT
            ));
        }
        Ok(Box::new(Receiver::<P>::new(tuning)))
    }
}

impl<P: Protocol> Listener for Receiver<P> {
    fn hear(&mut self, bytes: &[u8], arrival: i64, out: &mut Decoded) {
        if P::FRAMING == Framing::Lines {
            self.site.line = out.line;
        }
        Receiver::hear(self, bytes, arrival);
        self.give(out);
    }

    fn tick(&mut self, now: i64, out: &mut Decoded) {
        Receiver::tick(self, now);
        self.give(out);
    }

    fn flush(&mut self, out: &mut Decoded) {
        self.site.tracker.flush();
        self.give(out);
    }

    fn end(&mut self, out: &mut Decoded) {
        Receiver::end(self);
        self.give(out);
    }
}

impl<P: Protocol> Receiver<P> {
    fn give(&mut self, out: &mut Decoded) {
        let Yield { sweeps, pulses, samples, readout } = self.take();
        for Sample { line, reason, bytes } in samples {
            out.line = line;
            out.refuse(&bytes, &format!("it is noise ({reason})"));
        }
        out.line = self.site.line;
        out.count(readout);
        let mut send = || {
            for (sweep, frames) in &sweeps {
                let key = format!("{}/{}", out.dataset(), sweep.watch.sensor);
                out.message((DECODE, &key), timestamp(sweep.time)?, sweep, *frames)?;
            }
            pulses.iter().try_for_each(|pulse| {
                out.message((INGEST, &pulse.watch.sensor), timestamp(pulse.time)?, pulse, 0)
            })
        };
        let sent: Result<(), Rejection> = send();
        sent.expect("these are plain values, and their times are in range");
    }
}
