//! The workflows `casebook`, which lists each case's records, and `review`, which lists those of a
//! dataset that wait for a decision. They hold IDs alone.

use super::PREFIX;
use crate::paper::Done;
use serde::{Deserialize, Serialize};
use starplane_codec::Selector;
use starplane_pipeline::workflow::{Body, Effects, Event, Rejection, Workflow};

pub(super) const CASES: &str = "humint/cases";
pub(super) const REVIEW: &str = "humint/review";
const RECORDS_MAX: usize = 15_000;

/// The two halves of each record's number, and its revision, in the order that they came.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Roll(Vec<[u64; 3]>);

/// What becomes of a record: it has this revision, or has gone.
#[derive(Serialize, Deserialize)]
struct Notice(String, Option<u64>);

impl Roll {
    fn entry(id: &str, revision: u64) -> Result<[u64; 3], Rejection> {
        let number = u128::from_str_radix(id.trim_start_matches(PREFIX), 16)?;
        Ok([(number >> 64) as u64, number as u64, revision])
    }

    fn note(&mut self, Notice(id, revision): &Notice) -> Done {
        let entry = Self::entry(id, revision.unwrap_or(0))?;
        self.0.retain(|it| it[..2] != entry[..2]);
        if self.0.len() == RECORDS_MAX {
            return Err("a case, or a queue, may have 15000 records".into());
        }
        self.0.extend(revision.map(|_| entry));
        Ok(())
    }

    pub fn ids(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|[high, low, _]| format!("{PREFIX}{high:016x}{low:016x}"))
    }

    fn weight(&self) -> usize {
        2 * size_of_val(&self.0[..])
    }
}

pub(super) struct Casebook;

impl Workflow for Casebook {
    type State = Roll;

    const VERSION: u32 = 1;
    const ACCEPTS: &[&str] = &["document", "meeting", "task"];
    const SENDS: bool = true;

    fn handle(&self, roll: &mut Roll, event: &Event, effects: &mut Effects) -> Done {
        let (Body::Document(record) | Body::Deletion(record)) = &event.body else { return Ok(()) };
        let revision = serde_json::from_slice(record.token(Selector::VERSION).unwrap_or_default())?;
        let notice =
            Notice(record.id().into(), matches!(event.body, Body::Document(_)).then_some(revision));
        roll.note(&notice)?;
        if event.dtype == "document" {
            effects.send(REVIEW, &event.dataset(), &notice)
        } else {
            Ok(())
        }
    }

    fn weight(roll: &Roll) -> usize {
        roll.weight()
    }
}

pub(super) struct Review;

impl Workflow for Review {
    type State = Roll;

    const VERSION: u32 = 1;
    const ACCEPTS: &[&str] = &["event"];

    fn handle(&self, waiting: &mut Roll, event: &Event, _: &mut Effects) -> Done {
        match &event.body {
            Body::Message(message) => waiting.note(&message.read()?),
            Body::Document(decision) => {
                let revision = serde_json::from_slice(
                    decision.find("data.attributes.revision").unwrap_or_default(),
                )?;
                let entry = Roll::entry(
                    &decision.find_text("data.attributes.record").unwrap_or_default(),
                    revision,
                )?;
                waiting.0.retain(|it| *it != entry);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn weight(roll: &Roll) -> usize {
        roll.weight()
    }
}
