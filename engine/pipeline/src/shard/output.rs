//! What a shard has made, and the batch that takes it through ingest like any other document.

use super::Shared;
use crate::plan::{Plan, tag};
use crate::transform::{Drafts, Purpose};
use crate::workflow::Message;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use starplane_codec::{Category, Document, Refusal, Span, Validator, json};
use starplane_store::{Address, Batch, Content, Intent, Kind, Origin, Outcome, Receipt, Routing};
use std::ops::{AddAssign, Sub};
use std::sync::Arc;

/// A batch is full at either of these.
const BYTES_MAX: usize = 1 << 20;
const NOTES_MAX: usize = 4096;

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
struct Cause {
    address: Address,
    restricted: bool,
}

/// A document that no longer follows from its source.
pub(super) struct Retraction {
    pub id: String,
    /// The source's version and address.
    pub version: Vec<u8>,
    pub cause: Address,
}

/// A record that a workflow or transform failed on.
struct Failure {
    /// The path of the actor, and the name of what failed.
    culprit: Arc<str>,
    refusal: Refusal,
    record: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Output {
    pub drafts: Drafts,
    /// One for each draft.
    causes: Vec<Cause>,
    pub retractions: Vec<Retraction>,
    failures: Vec<Failure>,
    failure_bytes: usize,
    pub done: Derivation,
}

impl Output {
    /// Notes where the drafts since the last call came from.
    #[inline]
    pub fn attribute(&mut self, address: Address, restricted: bool) {
        if self.causes.len() < self.drafts.len() {
            self.causes.resize(self.drafts.len(), Cause { address, restricted });
        }
    }

    /// Sends a copy of a record to quarantine, because `culprit` failed on it.
    pub fn fail(&mut self, culprit: &str, record: &[u8], message: String) {
        let refusal = Refusal::new(Category::ProcessingFailure, "$", message);
        self.failures.push(Failure { culprit: culprit.into(), refusal, record: record.into() });
        self.failure_bytes += record.len();
        self.done.failed += 1;
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.drafts.bytes() + self.failure_bytes >= BYTES_MAX
            || self.retractions.len() + self.failures.len() >= NOTES_MAX
    }

    /// What has been made since the last call, if anything, and how that went.
    pub fn take(
        &mut self,
        shared: &Shared,
        path: &str,
        validator: &mut Validator,
    ) -> (Option<Batch>, Derivation) {
        let is_empty =
            self.causes.is_empty() && self.retractions.is_empty() && self.failures.is_empty();
        ((!is_empty).then(|| self.batch(shared, path, validator)), std::mem::take(&mut self.done))
    }

    fn batch(
        &mut self,
        Shared { plan, store, .. }: &Shared,
        path: &str,
        validator: &mut Validator,
    ) -> Batch {
        let (bytes, drafts) = self.drafts.take();
        let (bytes, origin) = (Bytes::from(bytes), Origin::default());
        let culprits = self.failures.iter().map(|failure| failure.culprit.clone());
        let mut batch =
            store.batch(bytes.clone(), [path.into()].into_iter().chain(culprits).collect());
        batch.reserve(self.causes.len());
        for ((purpose, span), Cause { address, restricted }) in drafts.zip(self.causes.drain(..)) {
            let document = match validator.check(span.of(&bytes)) {
                Ok(document) => document,
                Err(refusal) => {
                    batch.quarantine(Content::Whole(span.of(&bytes).into()), &refusal, origin);
                    self.done.refused += 1;
                    continue;
                }
            };
            let routed = || plan.route(&document).routing(&document);
            let (intent, mut routing) = match purpose {
                Purpose::Mention => {
                    (Intent::Mention(address), Routing { route: 0, keep_fields: false, ..routed() })
                }
                Purpose::Follow | Purpose::Stand => (Intent::Follow(address), routed()),
                Purpose::Message => (Intent::Message(address), message_routing(plan, &document)),
            };
            routing.restricted |= restricted;
            batch.document(document, intent, routing, origin);
        }
        for Retraction { id, version, cause } in self.retractions.drain(..) {
            batch.retract(&id, &version, cause);
        }
        for (file, Failure { refusal, record, .. }) in (1..).zip(self.failures.drain(..)) {
            batch.quarantine(Content::Whole(record), &refusal, Origin { file, line: 0 });
        }
        self.failure_bytes = 0;
        batch.finish()
    }
}

fn message_routing(plan: &Plan, envelope: &Document) -> Routing {
    let field = |name| json::find(envelope.find(Message::PATH)?, name);
    let [to, key] = ["to", "key"].map(|name| field(name).expect("the engine wrote it"));
    let start = envelope.json.element_offset(&key[0]).expect("it is in the envelope");
    let actor = plan.actor(&json::decode(to));
    let domain = actor.and_then(|actor| plan.actors[actor].domain);
    Routing {
        key: Span::new(start, start + key.len()),
        route: actor.map_or(0, tag),
        restricted: domain.is_none_or(|domain| plan.domains[domain].restricted),
        ..Routing::default()
    }
}
