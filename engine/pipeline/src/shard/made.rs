//! What a shard has made, and the batch that takes it through ingest like any other document.

use super::Shared;
use super::output::{Failure, Notes, Retraction};
use crate::transform::Purpose;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use starplane_codec::{Category, Refusal, Span, Validator};
use starplane_store::{Address, Batch, Content, Intent, Kind, Origin, Outcome, Receipt, Routing};
use std::ops::{AddAssign, Sub};

/// What workflows and transforms have done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Derivation {
    /// New documents that they made.
    pub derived: u64,
    /// Messages that workflows sent.
    pub messages: u64,
    /// Documents of theirs that were refused, and went to quarantine.
    pub refused: u64,
    /// Runs of a transform that stopped at a limit, and so may have missed something.
    pub truncated: u64,
    /// Times that one crashed on a record, refused it or ran out of time. It went to quarantine.
    pub failed: u64,
}

impl Derivation {
    pub(super) fn count(&mut self, Receipt { batch, outcomes, .. }: &Receipt) {
        for ((label, _), outcome) in batch.labels().zip(outcomes) {
            match outcome {
                Outcome::Accepted if label.kind.is_document() => self.derived += 1,
                Outcome::Accepted if label.kind == Kind::Message => self.messages += 1,
                Outcome::Conflict => self.refused += 1,
                _ => {}
            }
        }
    }

    fn combine(self, other: Self, with: fn(u64, u64) -> u64) -> Self {
        Self {
            derived: with(self.derived, other.derived),
            messages: with(self.messages, other.messages),
            refused: with(self.refused, other.refused),
            truncated: with(self.truncated, other.truncated),
            failed: with(self.failed, other.failed),
        }
    }
}

impl AddAssign for Derivation {
    fn add_assign(&mut self, other: Self) {
        *self = self.combine(other, u64::saturating_add);
    }
}

impl Sub for Derivation {
    type Output = Self;

    fn sub(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }
}

/// The record that a draft was made from.
#[derive(Clone, Copy)]
pub(super) struct Cause {
    pub address: Address,
    pub restricted: bool,
}

#[derive(Default)]
pub(super) struct Made {
    pub bytes: Bytes,
    /// Each with its place in `bytes`.
    pub drafts: Vec<(Purpose, Span, Cause)>,
    pub notes: Notes,
}

impl Made {
    /// Announces what happened to an actor's records. Returns what is to be stored, if anything,
    /// and how the work went.
    pub fn hand_in(
        self,
        shared: &Shared,
        actor: usize,
        validator: &mut Validator,
    ) -> (Option<Batch>, Derivation) {
        let (Self { bytes, drafts, notes }, Shared { plan, store, .. }) = (self, shared);
        let Notes { retractions, failures, occurrences, mut done } = notes;
        occurrences.into_iter().for_each(|occurrence| shared.events.record(actor, occurrence));
        if drafts.is_empty() && retractions.is_empty() && failures.is_empty() {
            return (None, done);
        }
        let (path, origin) = (&*plan.actors[actor].path, Origin::default());
        let culprits = failures.iter().map(|failure| format!("{path}/{}", failure.name).into());
        let mut batch =
            store.batch(bytes.clone(), [path.into()].into_iter().chain(culprits).collect());
        batch.reserve(drafts.len());
        for (purpose, span, Cause { address, restricted }) in drafts {
            let document = match validator.check(span.of(&bytes)) {
                Ok(document) => document,
                Err(refusal) => {
                    batch.quarantine(Content::Whole(span.of(&bytes).into()), &refusal, origin);
                    done.refused += 1;
                    continue;
                }
            };
            let routed = || plan.route(&document).routing(&document);
            let (intent, mut routing) = match purpose {
                Purpose::Mention => {
                    (Intent::Mention(address), Routing { route: 0, keep_fields: false, ..routed() })
                }
                Purpose::Follow | Purpose::Stand => (Intent::Follow(address), routed()),
                Purpose::Message => (Intent::Message(address), plan.route_message(&document).1),
            };
            routing.restricted |= restricted;
            batch.document(document, intent, routing, origin);
        }
        for Retraction { id, version, cause } in retractions {
            batch.retract(&id, version.as_bytes(), cause);
        }
        for (file, Failure { message, record, .. }) in (1..).zip(failures) {
            let refusal = Refusal::new(Category::ProcessingFailure, "$", message);
            batch.quarantine(Content::Whole(record.into()), &refusal, Origin { file, line: 0 });
        }
        (Some(batch.finish()), done)
    }
}
