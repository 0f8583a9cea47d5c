//! Intake: validating a chunk, and making a batch of it. Any executor may do this for any source.

use crate::{Answer, Plan, Refused};
use starplane_codec::{Checked, Chunk, ChunkCursor, Validator};
use starplane_runtime::mailbox::Receiver;
use starplane_runtime::{Permit, Stopped, oneshot, yield_now};
use starplane_store::{Batch, Content, Intent, Origin, Store};
use std::sync::Arc;

/// The size of a batch's tables is judged from this many records.
const SAMPLE_RECORDS: usize = 16;

/// A chunk, or the rest of one, with its share of its source's budget.
pub(crate) struct Work {
    pub chunk: Chunk,
    pub cursor: ChunkCursor,
    pub intent: Intent,
    pub permit: Arc<Permit>,
}

pub(crate) struct Taken {
    pub batch: Batch,
    pub rejected: Vec<Rejected>,
    pub rest: Option<Work>,
}

pub(crate) struct Rejected {
    pub refused: Refused,
    /// Whether the batch has a record for it. Faulty punctuation leaves no bytes to quarantine.
    pub in_batch: bool,
}

pub(crate) async fn run(
    plan: Arc<Plan>,
    store: Store,
    inbox: Receiver<(Work, oneshot::Sender<Taken>)>,
) -> Result<(), Stopped> {
    let mut validator = plan.validator(plan.limits());
    while let Some((work, answer)) = inbox.recv().await {
        // A source that has gone wants nothing more.
        let _ = answer.send(take_in(&plan, &store, &mut validator, work));
        yield_now().await;
    }
    Ok(())
}

fn take_in(plan: &Plan, store: &Store, validator: &mut Validator, mut work: Work) -> Taken {
    let Work { chunk, cursor, intent, permit } = &mut work;
    let (mut batch, mut rejected, mut position) =
        (store.batch(chunk.bytes.clone(), chunk.files.clone()), Vec::new(), 0);
    while rejected.len() < Answer::REFUSED_MAX
        && let Some(Checked { file, line, sent, excerpt, verdict }) =
            validator.check_next(chunk, cursor)
    {
        let origin = Origin { file, line };
        match verdict {
            Ok(document) => batch.document(document, *intent, plan.route(&document), origin),
            Err(refusal) => {
                let whole =
                    || (!sent.is_empty()).then(|| Content::Whole(sent.of(&chunk.bytes).into()));
                let content = excerpt.map(Content::from).or_else(whole);
                let in_batch =
                    content.map(|content| batch.quarantine(content, &refusal, origin)).is_some();
                let file = chunk.files[file as usize].clone();
                rejected.push(Rejected {
                    refused: Refused { position, file, line, refusal },
                    in_batch,
                });
            }
        }
        position += 1;
        if position == SAMPLE_RECORDS {
            batch.reserve(
                chunk.bytes.len() / sent.end().max(SAMPLE_RECORDS * 128) * (SAMPLE_RECORDS + 2),
            );
        }
    }
    let batch = batch.finish(Some(permit.clone()));
    permit.grow(batch.overhead_bytes());
    Taken { batch, rejected, rest: (!cursor.is_done(chunk)).then_some(work) }
}
