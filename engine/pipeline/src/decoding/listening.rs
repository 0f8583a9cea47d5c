//! One stream on its way through its [`Listener`].

use super::decoded::Step;
use super::{AnyDecoder, Decoded, Decoding, Listener, Records, Timing, Tuning};
use crate::{Framing, Terms};
use starplane_codec::{Chunk, Form, Part, Span};
use starplane_runtime::Slice;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// A listener hears about this much at once, and its executor may then turn to other work.
const PIECE_BYTES: usize = 32 << 10;

pub(crate) struct Listening {
    /// Where it should run.
    pub subdomain: &'static str,
    decoding: Decoding,
    listener: Box<dyn Listener>,
    /// Whether each file of a chunk is a message whose sender waits for its outcomes.
    flushes: bool,
    step: Step,
    /// The files of the last chunk, and the place in those that was last read.
    files: Vec<Arc<str>>,
    place: (u32, u64),
}

fn listener_of(
    Decoding { decoder, tuning, .. }: &Decoding,
) -> Option<(&'static str, Box<dyn Listener>)> {
    let AnyDecoder::Stream(decoder) = decoder else { return None };
    Some((decoder.subdomain(), decoder.listen(tuning).expect("the tuning has been tried")))
}

impl Listening {
    /// For a stream with these terms, if its decoder has state.
    pub fn new(terms: &Terms) -> Option<Self> {
        let (mut decoding, flushes) = (terms.decoding.clone()?, terms.itemized && !terms.may_hold);
        decoding.tuning.lists_all = flushes;
        let ((subdomain, listener), step) = (listener_of(&decoding)?, Step::default());
        let files = vec![decoding.format.into()];
        Some(Self { subdomain, decoding, listener, flushes, step, files, place: (0, 1) })
    }

    pub fn tuning(&self) -> &Tuning {
        &self.decoding.tuning
    }

    /// Whether it is to be told the time.
    pub fn ticks(&self) -> bool {
        self.tuning().timing != Timing::Capture
    }

    /// Hears a chunk. With a `slice`, it shares its executor.
    pub async fn hear(&mut self, chunk: Chunk, arrival: i64, mut slice: Option<&mut Slice>) {
        if !chunk.parts.is_empty() {
            self.files = chunk.files;
        }
        let is_text = self.decoding.framing() == Framing::Lines;
        for (at, Part { file, line, span, form }) in chunk.parts.iter().enumerate() {
            self.place = (*file, *line);
            if let Form::Refused(_) = form {
                self.step.readout.records += 1;
                self.with(&[], |_, out| out.push(Span::default(), form.clone()));
            }
            let mut rest = span.of(&chunk.bytes);
            while !rest.is_empty() {
                let least = rest.len().min(PIECE_BYTES);
                let end = || {
                    memchr::memchr(b'\n', &rest[least..]).map_or(rest.len(), |it| least + it + 1)
                };
                let piece =
                    rest.split_off(..if is_text { end() } else { least }).expect("it is that long");
                self.with(piece, |listener, out| listener.hear(piece, arrival, out));
                if let Some(slice) = &mut slice {
                    slice.renew().await;
                }
            }
            if self.flushes && chunk.parts.get(at + 1).is_none_or(|next| next.file != *file) {
                self.with(&[], |listener, out| listener.flush(out));
            }
        }
    }

    pub fn tick(&mut self, now: i64) {
        self.with(&[], |listener, out| listener.tick(now, out));
    }

    pub fn end(&mut self) {
        self.with(&[], |listener, out| listener.end(out));
    }

    /// Whether it has made anything to store.
    pub fn has_made(&self) -> bool {
        !self.step.parts.is_empty()
    }

    /// All that it has made and counted since the last call.
    pub fn take(&mut self) -> Records {
        Records::of(std::mem::take(&mut self.step), self.files.clone())
    }

    /// A listener that crashes is replaced, and the `piece` that it was hearing goes to quarantine.
    fn with(&mut self, piece: &[u8], work: impl FnOnce(&mut dyn Listener, &mut Decoded)) {
        let ((file, line), Self { decoding, listener, step, files, .. }) = (self.place, &mut *self);
        let (dataset, name) = (&decoding.dataset, &files[file as usize]);
        let mut out = Decoded { dataset, context: "{}", name, file, line, step };
        if catch_unwind(AssertUnwindSafe(|| work(&mut **listener, &mut out))).is_err() {
            out.refuse(piece, "the decoder crashed on this stretch, and has started afresh");
            *listener = listener_of(decoding).expect("it had one").1;
        }
        self.place.1 = out.line;
    }
}
