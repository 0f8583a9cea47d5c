//! The workflow `activity`: how much each key has had, and over what time.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use starplane_pipeline::workflow::{Body, Effects, Event, Rejection, Workflow};

/// Counts each key's records, and notes the earliest and latest `date_updated` among its documents.
pub struct Activity;

/// One key's activity. It is saved without these names, since there may be a million of it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(from = "Saved", into = "Saved")]
pub struct Seen {
    /// Each stored version counts.
    documents: u64,
    deletions: u64,
    messages: u64,
    /// The first and the last, in seconds since the Unix epoch. They mean nothing without
    /// documents.
    span: (i64, i64),
}

type Saved = (u64, u64, u64, i64, i64);

impl From<Saved> for Seen {
    fn from((documents, deletions, messages, first, last): Saved) -> Self {
        Self { documents, deletions, messages, span: (first, last) }
    }
}

impl From<Seen> for Saved {
    fn from(Seen { documents, deletions, messages, span }: Seen) -> Self {
        (documents, deletions, messages, span.0, span.1)
    }
}

impl Workflow for Activity {
    type State = Seen;

    const VERSION: u32 = 1;

    fn handle(&self, seen: &mut Seen, event: &Event, _: &mut Effects) -> Result<(), Rejection> {
        match event.body {
            Body::Document(_) => {
                let time = event.time();
                let (first, last) = if seen.documents == 0 { (time, time) } else { seen.span };
                (seen.documents, seen.span) =
                    (seen.documents + 1, (first.min(time), last.max(time)));
            }
            Body::Deletion(_) => seen.deletions += 1,
            Body::Message(_) => seen.messages += 1,
            _ => {}
        }
        Ok(())
    }

    fn describe(&Seen { documents, deletions, messages, span }: &Seen) -> Value {
        let [first_seen, last_seen] = [span.0, span.1].map(|time| {
            let (earliest, latest) =
                (jiff::Timestamp::MIN.as_second(), jiff::Timestamp::MAX.as_second());
            let time = jiff::Timestamp::from_second(time.clamp(earliest, latest)).ok();
            time.filter(|_| documents > 0).map(|time| time.to_string())
        });
        json!({
            "documents": documents, "deletions": deletions, "messages": messages,
            "first_seen": first_seen, "last_seen": last_seen,
        })
    }
}
