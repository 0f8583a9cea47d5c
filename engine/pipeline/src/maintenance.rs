//! An operator's chores: replaying a workflow or transform, and retrying or emptying quarantine.

use crate::shard::replay;
use crate::transport::{Errand, ProgramPlan, ScanPlan};
use crate::{Answer, Derivation, EngineError, Gateway, Refused, Terms};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use starplane_codec::{Category, Chunk, Refusal, quote};
use starplane_runtime::supervision::Fault;
use starplane_runtime::{Pool, Stopped};
use starplane_store::{Content, Error, Quarantined, Record, Snapshot};
use std::sync::atomic::Ordering::Relaxed;

/// How much of quarantine is handled at a time.
const GROUP_RECORDS_MAX: usize = 4096;
const GROUP_BYTES: usize = 4 << 20;
const RERUNS_MAX: usize = 64;

/// How the origin of a record starts, if its sender showed a key.
pub const REMOTE_ORIGIN: &str = "key:";

type Held = (Record, Quarantined);
type Listing = Box<dyn Iterator<Item = Result<Held, Error>> + Send>;

/// Something that an operator asks of a whole store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Chore {
    /// Run the workflow or transform of this name over all that is stored.
    Replay(String),
    /// Ingest what is in quarantine again, and release what now passes.
    RetryQuarantine,
    /// Release what is in quarantine, or only what has this category.
    DiscardQuarantine(Option<String>),
    /// Put these programs in place of the node's own.
    ReloadPrograms(Vec<ProgramPlan>),
}

/// What came of some work, beyond its answers.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    /// What was derived meanwhile.
    pub derivation: Derivation,
    /// Records that left quarantine.
    pub released: u64,
    /// Records that were left there because only their start was kept.
    pub cut_short: u64,
    /// Records that were left there because only their sender or a replay can mend them.
    pub passed_over: u64,
}

impl Gateway {
    /// Does a chore, once any other is done. `report` is given the answers to what it ingests.
    pub async fn do_chore<F>(
        &self,
        chore: &Chore,
        mut report: impl FnMut(Answer) -> F,
    ) -> Result<Tally, EngineError>
    where
        F: Future<Output = ()>,
    {
        // It must not wait for a replay, whose runs may be those that it is to stop.
        if let Chore::ReloadPrograms(programs) = chore {
            return self.reload_programs(programs.clone()).await.map(|()| Tally::default());
        }
        let (_turn, before, mut tally) =
            (self.chores.acquire(1).await, self.derivation(), Tally::default());
        let (mut replayed, mut actors) = (None, 0);
        if let Chore::Replay(name) = chore {
            let (derivation, fed) = self.replay(name, &self.replayed_by(name)?).await?;
            (replayed, actors) = (Some(derivation), fed);
        }
        let listing = self.chore_thread(None)?;
        while let Some(mut group) = self.next_group(&listing).await? {
            match chore {
                // While any record still fails, its note cannot be told from the others.
                Chore::Replay(_) if replayed.is_some_and(|it| it.failed > 0) => break,
                Chore::Replay(name) => group.retain(|(_, note)| is_failure_of(note, name)),
                Chore::DiscardQuarantine(None) | Chore::ReloadPrograms(_) => {}
                Chore::DiscardQuarantine(Some(error)) => group.retain(|it| it.1.error == *error),
                Chore::RetryQuarantine => {
                    let mut scans: Vec<_> =
                        group.extract_if(.., |it| scanner_of(&it.1).is_some()).collect();
                    let mut answer = self.retry(&mut group, &mut tally).await?;
                    answer.append(self.rerun(&mut scans, &mut tally).await?);
                    group.append(&mut scans);
                    actors |= answer.actors;
                    report(answer).await;
                }
            }
            tally.released += self.release(&group).await?;
        }
        self.settle(actors).await?;
        let mut derivation = self.derivation() - before;
        // A monitor makes nothing itself, so what comes of its messages counts.
        if let (Chore::Replay(name), Some(replayed)) = (chore, replayed) {
            let is_monitor =
                self.plan().catalog().workflows.get(&**name).is_some_and(|it| it.watches.is_some());
            let followed = if is_monitor { derivation.derived } else { 0 };
            derivation = Derivation { derived: replayed.derived + followed, ..replayed };
        }
        Ok(Tally { derivation, ..tally })
    }

    /// The actors that run a workflow or transform.
    fn replayed_by(&self, name: &str) -> Result<Vec<usize>, EngineError> {
        let plan = self.plan();
        let workflows = plan.actors.iter().enumerate();
        let workflows =
            workflows.flat_map(|(actor, it)| it.workflows.iter().map(move |it| (it.name, actor)));
        let transforms = plan
            .routes()
            .flat_map(|(.., it)| it.transforms.iter().map(|binding| (binding.name(), it.actor)));
        let mut all: Vec<_> = workflows.chain(transforms).collect();
        all.sort_unstable();
        all.dedup();
        let actors: Vec<_> = all.iter().filter(|it| it.0 == name).map(|it| it.1).collect();
        if actors.is_empty() {
            all.dedup_by_key(|it| it.0);
            let fix = crate::config::choose_from(name, all.iter().map(|it| it.0));
            return Err(EngineError::Impossible(format!(
                "the plan runs no workflow or transform {}; {fix}",
                quote(name)
            )));
        }
        actors.iter().try_for_each(|&actor| self.pools[actor].handle()?.check())?;
        Ok(actors)
    }

    /// Returns what was derived, and a bit for each actor that may have work from that.
    async fn replay(&self, name: &str, actors: &[usize]) -> Result<(Derivation, u64), EngineError> {
        let (mut results, mut total) = (Vec::new(), Derivation::default());
        for &actor in actors {
            results.extend(replay(
                &self.shared,
                actor,
                &self.dispatchers[actor],
                &self.pools[actor].handle()?,
                name,
            ));
        }
        for result in results {
            let problem =
                |fault: Fault| format!("the replay did not finish: {}; run it again", fault.error);
            total += result
                .await
                .map_err(Stopped::from)?
                .map_err(problem)
                .map_err(EngineError::Impossible)?;
        }
        let fed = actors.iter().map(|&actor| self.shared.lanes[actor].feeds.load(Relaxed));
        Ok((total, fed.fold(0, |all, fed| all | fed)))
    }

    /// The next records of quarantine, as it stood at the first call.
    async fn next_group(
        &self,
        listing: &Pool<Option<Listing>>,
    ) -> Result<Option<Vec<Held>>, Error> {
        let (disk, is_empty) = (self.disk.clone(), self.store().quarantine_bytes() == 0);
        let next = move |listing: &mut Option<Listing>| {
            let held = match listing {
                Some(held) => held,
                None if is_empty => return Ok(None),
                None => listing.insert(Box::new(Snapshot::open(disk)?.quarantined()?)),
            };
            let (mut group, mut bytes) = (Vec::new(), 0);
            while group.len() < GROUP_RECORDS_MAX
                && bytes < GROUP_BYTES
                && let Some(next) = held.next().transpose()?
            {
                bytes += next.0.body.len();
                group.push(next);
            }
            Ok(Some(group).filter(|group| !group.is_empty()))
        };
        listing.run(next).await
    }

    /// Ingests a group again, and leaves in it those that may be released.
    async fn retry(&self, group: &mut Vec<Held>, tally: &mut Tally) -> Result<Answer, Stopped> {
        tally.passed_over += group.extract_if(.., |held| !can_retry(&held.1)).count() as u64;
        tally.cut_short += group
            .extract_if(.., |held| matches!(held.1.content, Content::Excerpt(_)))
            .count() as u64;
        let answer =
            self.submit(chunk_of(group), Terms { waits: true, ..Terms::default() }).await?;
        for refused in answer.refused.iter().rev() {
            // A record that has only now become a conflict has just been kept afresh, as one.
            let was_conflict = group[refused.position].1.error == Category::Conflict.name();
            if refused.refusal.category != Category::Conflict || was_conflict || answer.unkept > 0 {
                group.swap_remove(refused.position);
            }
        }
        Ok(answer)
    }

    /// Has the route `scans` do again what it refused, and leaves in `group` what is now done.
    async fn rerun(&self, group: &mut Vec<Held>, tally: &mut Tally) -> Result<Answer, Stopped> {
        let ask = |(_, note): &Held| {
            let Content::Whole(record) = &note.content else { unreachable!("the route keeps all") };
            self.ask_scans(Errand::Rerun(
                scanner_of(note).unwrap_or_default().into(),
                record.clone(),
            ))
        };
        let (mut answer, mut outcomes) = (Answer::default(), Vec::new());
        for some in group.chunks(RERUNS_MAX) {
            outcomes.extend(futures_util::future::try_join_all(some.iter().map(ask)).await?);
        }
        for ((record, note), outcome) in std::mem::take(group).into_iter().zip(outcomes) {
            match outcome {
                None => tally.passed_over += 1,
                Some(Ok(())) => {
                    answer.counts.accepted += 1;
                    group.push((record, note));
                }
                Some(Err(problem)) => {
                    let (position, refusal) = (
                        answer.counts.read() as usize,
                        Refusal::new(Category::ProcessingFailure, "$", problem),
                    );
                    answer.refuse(Refused {
                        position,
                        file: note.file.into(),
                        line: note.line,
                        refusal,
                    });
                }
            }
        }
        Ok(answer)
    }

    async fn release(&self, group: &[Held]) -> Result<u64, Stopped> {
        let mut batch = self.store().batch(Bytes::new(), Vec::new());
        group.iter().for_each(|(record, _)| batch.release(record));
        Ok(self.store().submit(batch.finish()).await?.await?.outcomes.len() as u64)
    }
}

/// A record that a limit kept from being read has not been checked against its sender's rights.
fn can_retry(note: &Quarantined) -> bool {
    let is_among =
        |categories: [Category; 2]| categories.map(Category::name).contains(&&*note.error);
    let is_unscreened =
        note.file.starts_with(REMOTE_ORIGIN) && is_among([Category::TooDeep, Category::TooLarge]);
    !is_unscreened && !is_among([Category::ProcessingFailure, Category::Undecodable])
}

/// The actor of the route `scans` that refused a record, if one did.
fn scanner_of(note: &Quarantined) -> Option<&str> {
    let is_whole = matches!(note.content, Content::Whole(_));
    note.file.strip_prefix(ScanPlan::ROUTE)?.strip_prefix(':').filter(|_| is_whole)
}

fn is_failure_of(note: &Quarantined, name: &str) -> bool {
    note.error == Category::ProcessingFailure.name() && note.file.rsplit('/').next() == Some(name)
}

/// The records as they were first sent, each with its own file and line.
fn chunk_of(group: &[Held]) -> Chunk {
    Chunk::of_records(group.iter().map(|(_, Quarantined { file, line, content, .. })| {
        let Content::Whole(record) = content else { unreachable!("excerpts were taken out") };
        (file.as_str().into(), *line, &record[..])
    }))
}
