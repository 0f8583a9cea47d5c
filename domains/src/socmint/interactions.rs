//! The workflow `interactions`: how often each account has done each thing.

use super::model::{MESSAGE, POST, Predicate, RELATION, Web};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use starplane_codec::Document;
use starplane_pipeline::workflow::{Body, Effects, Event, Rejection, Workflow};

pub(super) struct Interactions;

/// What is counted, in the order of [`Deeds`].
const NAMES: [&str; 12] = [
    "posts",
    "edits",
    "deletions",
    "replies",
    "mentions",
    "quotes",
    "forwards",
    "reposts",
    "reactions",
    "follows",
    "blocks",
    "undone",
];

/// One account's counts. Nothing that it takes back is subtracted.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Deeds([u32; NAMES.len()]);

impl Deeds {
    #[inline]
    fn count(&mut self, name: &str) {
        if let Some(at) = NAMES.iter().position(|it| *it == name) {
            self.0[at] = self.0[at].saturating_add(1);
        }
    }

    fn count_tie(&mut self, predicate: Predicate) {
        self.count(match predicate {
            Predicate::RepliesTo => "replies",
            Predicate::Mentions => "mentions",
            Predicate::Quotes => "quotes",
            Predicate::ForwardedFrom => "forwards",
            Predicate::Reposts => "reposts",
            Predicate::ReactsTo => "reactions",
            Predicate::Follows => "follows",
            Predicate::Blocks => "blocks",
            Predicate::AuthoredBy | Predicate::HasMedia => return,
        });
    }
}

fn read<'a, T: Deserialize<'a>>(document: &Document<'a>, path: &str) -> Option<T> {
    serde_json::from_slice(document.find(path)?).ok()
}

impl Workflow for Interactions {
    type State = Deeds;

    const VERSION: u32 = 1;
    const ACCEPTS: &[&str] = &[POST, MESSAGE, RELATION];

    fn handle(&self, deeds: &mut Deeds, event: &Event, _: &mut Effects) -> Result<(), Rejection> {
        match (&event.body, event.dtype == RELATION, event.replaces) {
            (Body::Deletion(_), true, _) => deeds.count("undone"),
            (Body::Deletion(_), false, _) => deeds.count("deletions"),
            (Body::Document(_), false, true) => deeds.count("edits"),
            (Body::Document(post), false, false) => {
                let web: Web = read(post, "extensions.social").unwrap_or_default();
                deeds.count("posts");
                web.ties.iter().for_each(|tie| deeds.count_tie(tie.0));
            }
            (Body::Document(act), true, false) => {
                read(act, "data.predicate").into_iter().for_each(|it| deeds.count_tie(it));
            }
            _ => {}
        }
        Ok(())
    }

    fn describe(deeds: &Deeds) -> Value {
        NAMES.into_iter().zip(deeds.0).collect()
    }
}
