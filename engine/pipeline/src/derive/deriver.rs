//! From committed records to the batch of what derives from them. There is no I/O here.

use super::Derivation;
use crate::Plan;
use crate::transform::{Drafts, Report, Role};
use bytes::Bytes;
use starplane_codec::{Document, Limits, Validator, json};
use starplane_store::{Address, Batch, Content, Intent, Kind, Logged, Origin, Record, Store};
use std::sync::Arc;

/// A batch is full at either of these.
const DRAFT_BYTES: usize = 1 << 20;
const RETRACTIONS: usize = 4096;
/// This many unfinished runs are named in the log. The rest are only counted.
const WARNINGS_MAX: u8 = 10;

/// The record that a draft was made from.
#[derive(Clone, Copy)]
struct Cause {
    address: Address,
    restricted: bool,
}

/// A document that no longer follows from its source.
struct Retraction {
    id: String,
    /// The source's version and address.
    version: Vec<u8>,
    cause: Address,
}

pub(super) struct Deriver {
    plan: Arc<Plan>,
    /// For what is stored or derived, and so is not held to the senders' limits.
    validator: Validator,
    drafts: Drafts,
    /// One for each draft.
    causes: Vec<Cause>,
    retractions: Vec<Retraction>,
    done: Derivation,
    warnings: u8,
}

/// Placeholders take no transforms, since which mention makes them may change.
pub(super) fn takes_transforms(logged: &Logged) -> bool {
    matches!(logged.label.kind, Kind::Sent | Kind::Derived | Kind::Tombstone)
}

/// Whether a record of a fresh frame has something to transform, or replaces one that may have had.
pub(crate) fn has_work(logged: &Logged) -> bool {
    takes_transforms(logged) && (logged.document.is_some() || logged.replaces.is_some())
}

impl Deriver {
    pub fn new(plan: Arc<Plan>) -> Self {
        let (validator, drafts, done) =
            (plan.validator(Limits::CEILING), Drafts::default(), Derivation::default());
        Self {
            plan,
            validator,
            drafts,
            causes: Vec::new(),
            retractions: Vec::new(),
            done,
            warnings: 0,
        }
    }

    /// Derives from a record, and retracts what followed only from the one that it replaces.
    pub fn derive(&mut self, logged: &Logged, previous: Option<&Record>) {
        let first = self.drafts.len();
        self.transform(logged);
        if let Some(previous) =
            previous.filter(|it| matches!(it.label.kind, Kind::Sent | Kind::Derived))
        {
            self.retract(previous, logged, first);
        }
        let cause = Cause { address: logged.address, restricted: logged.label.restricted };
        self.causes.resize(self.drafts.len(), cause);
    }

    fn transform(&mut self, logged: &Logged) {
        let document = match logged.document {
            None if logged.label.kind == Kind::Tombstone => None,
            None => reread(&self.plan, &mut self.validator, &logged.dtype(), logged.body),
            fresh => fresh,
        };
        let Some(document) = document else { return };
        for binding in self.plan.transforms(document.dtype) {
            let Report { limit, failed, .. } = binding.run(document, &mut self.drafts);
            self.done.truncated += u64::from(limit.is_some());
            self.done.failed += u64::from(failed);
            if (limit.is_some() || failed) && self.warnings < WARNINGS_MAX {
                self.warnings += 1;
                let (transform, id) = (binding.adapter.id(), document.id());
                let id = &id[..id.floor_char_boundary(200)];
                tracing::warn!(transform, ?id, ?limit, failed, "a transform did not finish");
            }
        }
    }

    /// Runs the transforms on the previous version too, to see which of its followers are not among
    /// the drafts from `first` on.
    fn retract(&mut self, previous: &Record, current: &Logged, first: usize) {
        let document = reread(&self.plan, &mut self.validator, &previous.dtype(), &previous.body);
        let (Some(document), last) = (document, self.drafts.len()) else { return };
        for binding in self.plan.transforms(document.dtype) {
            binding.run(document, &mut self.drafts);
        }
        let followers =
            |range| self.drafts.range(range).filter(|it| it.role == Role::Follower).map(|it| it.id);
        let mut kept: Vec<_> = followers(first..last).collect();
        kept.sort_unstable();
        let gone = followers(last..self.drafts.len()).filter(|id| kept.binary_search(id).is_err());
        self.retractions.extend(gone.map(|id| Retraction {
            id: json::decode(id).into(),
            version: current.version().into(),
            cause: current.address,
        }));
        self.drafts.truncate(last);
    }

    pub fn is_full(&self) -> bool {
        self.drafts.bytes() >= DRAFT_BYTES || self.retractions.len() >= RETRACTIONS
    }

    /// What has been derived since the last call, if anything, and how the runs went.
    pub fn take(&mut self, store: &Store) -> (Option<Batch>, Derivation) {
        let is_empty = self.causes.is_empty() && self.retractions.is_empty();
        ((!is_empty).then(|| self.batch(store)), std::mem::take(&mut self.done))
    }

    fn batch(&mut self, store: &Store) -> Batch {
        let (bytes, drafts) = self.drafts.take();
        let (bytes, origin) = (Bytes::from(bytes), Origin::default());
        let mut batch = store.batch(bytes.clone(), vec!["transforms".into()]);
        batch.reserve(self.causes.len());
        for ((role, span), cause) in drafts.zip(self.causes.drain(..)) {
            let (json, intent) = match role {
                Role::Placeholder => (span.of(&bytes), Intent::Mention(cause.address)),
                Role::Follower => (span.of(&bytes), Intent::Follow(cause.address)),
            };
            match self.validator.check(json) {
                Ok(document) => {
                    let mut routing = self.plan.route(&document);
                    routing.restricted |= cause.restricted;
                    batch.document(document, intent, routing, origin);
                }
                Err(refusal) => batch.quarantine(Content::Whole(json.into()), &refusal, origin),
            }
        }
        for Retraction { id, version, cause } in self.retractions.drain(..) {
            batch.retract(&id, &version, cause);
        }
        batch.finish(None)
    }
}

/// Finds the fields of a stored document again, if any transform wants them.
fn reread<'a>(
    plan: &Plan,
    validator: &'a mut Validator,
    dtype: &str,
    body: &'a [u8],
) -> Option<Document<'a>> {
    let wanted = !plan.transforms(plan.contract().dtype(dtype)?).is_empty();
    let document = wanted.then(|| validator.check(body).expect("a stored document is valid"))?;
    plan.route(&document).keep_fields.then_some(document)
}
