//! Intake, which is the service `validation`: checking a chunk, and making a batch of it. Any of
//! its workers may do this for any source.

use crate::admission::Loads;
use crate::decoding::{Records, Sense};
use crate::shard::Shared;
use crate::{Answer, Readout, Refused, Terms};
use futures_lite::FutureExt;
use starplane_codec::{Checked, Chunk, Validator};
use starplane_runtime::mailbox::{Receiver, Sender};
use starplane_runtime::supervision::{Actor, Fault, Life};
use starplane_runtime::{Permit, Stopped, oneshot, yield_now};
use starplane_store::{Batch, Content, Intent, Origin};
use std::sync::Arc;

/// The size of a batch's tables is judged from this many records.
const SAMPLE_RECORDS: usize = 16;

type Job = (Work, oneshot::Sender<Taken>);

/// The way to the workers.
#[derive(Clone)]
pub(crate) struct Intake(pub Sender<Job>);

/// A chunk, or the rest of one, with its shares of the budgets.
pub(crate) struct Work {
    records: Records,
    terms: Arc<Terms>,
    permits: Arc<[Permit]>,
}

pub(crate) struct Taken {
    pub batch: Batch,
    pub loads: Loads,
    pub rejected: Vec<Rejected>,
    pub readout: Readout,
    /// The position of each message, and how many records have its outcome.
    pub weights: Vec<(usize, u64)>,
    pub is_unprompted: bool,
    pub permits: Arc<[Permit]>,
    pub rest: Option<Work>,
}

pub(crate) struct Rejected {
    pub refused: Refused,
    /// The position of its file among the chunk's.
    pub file: u32,
    /// Whether the batch has a record for it. Faulty punctuation leaves no bytes to quarantine, and
    /// what the sender may not store is not kept.
    pub in_batch: bool,
}

impl Work {
    pub fn new(chunk: Chunk, terms: &Arc<Terms>, permits: Vec<Permit>) -> Self {
        Self::of(Records::new(chunk, terms.decoding.as_ref()), terms, permits)
    }

    pub fn of(records: Records, terms: &Arc<Terms>, permits: Vec<Permit>) -> Self {
        Self { records, terms: terms.clone(), permits: permits.into() }
    }
}

impl Intake {
    pub async fn start(&self, work: Work) -> Result<oneshot::Receiver<Taken>, Stopped> {
        let (answer, taken) = oneshot::channel();
        self.0.send((work, answer)).await.map(|()| taken)
    }
}

pub(crate) struct Validation {
    pub shared: Arc<Shared>,
    pub inbox: Receiver<Job>,
}

impl Actor for Validation {
    async fn live(&mut self, life: &Life) -> Result<(), Fault> {
        let mut validator = self.shared.plan.validator(self.shared.plan.limits);
        life.ready();
        let last =
            || async { life.stop_requested().await.allows_more().then(|| self.inbox.try_recv())? };
        while let Some((work, answer)) = last().or(self.inbox.recv()).await {
            // A source that has gone wants nothing more.
            let _ = answer.send(take_in(&self.shared, &mut validator, work));
            yield_now().await;
        }
        Ok(())
    }
}

fn take_in(
    Shared { plan, store, .. }: &Shared,
    validator: &mut Validator,
    mut work: Work,
) -> Taken {
    let Work { records, terms, permits } = &mut work;
    let (decoded_bytes, Records { chunk, cursor, senses, readout, .. }) =
        (records.refill(plan.limits.bytes_max), &mut *records);
    let (mut batch, mut rejected, mut position) =
        (store.batch(chunk.bytes.clone(), chunk.files.clone()), Vec::new(), 0);
    let (mut loads, mut weights) = (Loads::default(), Vec::new());
    while rejected.len() < Answer::REFUSED_MAX
        && let Some(Checked { file, line, sent, excerpt, verdict }) =
            validator.check_next(chunk, cursor)
    {
        let origin = Origin { file, line };
        let refusal = match verdict {
            Ok(document) => {
                let (sense, addressed) = (Sense::of(senses, sent), plan.route(&document));
                let mut posted = None;
                let (intent, route, mut routing) = match sense {
                    Some(Sense::Message(records)) => {
                        weights.push((position, records));
                        let (route, routing) = plan.route_message(&document);
                        (Intent::Post, &*posted.insert(route), routing)
                    }
                    _ => (terms.intent, addressed, addressed.routing(&document)),
                };
                let verdict =
                    terms.screen.as_ref().map_or(Ok(()), |screen| screen(&document, route));
                routing.restricted |= terms.restricted;
                routing.yields = sense.is_some() || terms.yields;
                let offer = |()| {
                    if sense == Some(Sense::Deletion) {
                        return batch.withdraw(document, origin);
                    }
                    loads.count(routing.route, document.json.len());
                    batch.document(document, intent, routing, origin);
                };
                verdict.map(offer).err().map(|refusal| (refusal, false))
            }
            Err(refusal) => {
                let whole =
                    || (!sent.is_empty()).then(|| Content::Whole(sent.of(&chunk.bytes).into()));
                let content = excerpt.map(Content::from).or_else(whole);
                let in_batch =
                    content.map(|content| batch.quarantine(content, &refusal, origin)).is_some();
                Some((refusal, in_batch))
            }
        };
        if let Some((refusal, in_batch)) = refusal {
            let refused =
                Refused { position, file: chunk.files[file as usize].clone(), line, refusal };
            rejected.push(Rejected { refused, file, in_batch });
        }
        position += 1;
        if position == SAMPLE_RECORDS {
            batch.reserve(
                chunk.bytes.len() / sent.end().max(SAMPLE_RECORDS * 128) * (SAMPLE_RECORDS + 2),
            );
        }
    }
    let mut batch = batch.finish();
    batch.guard = terms.guard.clone();
    permits.iter().for_each(|permit| permit.grow(decoded_bytes + batch.overhead_bytes()));
    Taken {
        loads,
        batch,
        rejected,
        readout: std::mem::take(readout),
        weights,
        is_unprompted: records.is_unprompted,
        permits: permits.clone(),
        rest: (!records.is_done() && !terms.all_or_none).then_some(work),
    }
}
