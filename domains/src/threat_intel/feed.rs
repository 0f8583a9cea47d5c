//! What the feeds' decoders share, and what their documents say to the workflows that read them.

use super::indicator::Indicator;
use super::marking::Marking;
use crate::paper::{Done, Paper, named_id, pruned};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use starplane_pipeline::Decoded;

pub(super) const TOOL: &str = "starplane.feed.v1";
pub(super) const INDICATOR: &str = "indicator";
pub(super) const EXPLOITED: &str = "known-exploited";

/// Where a claim stands. Only an active one is watched for.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Standing {
    Active,
    Revoked,
    /// Its source gives it as background.
    Context,
    #[default]
    #[serde(other)]
    Unevaluated,
}

/// A relation to something that all feeds know by one name: a technique, an actor or a campaign.
#[derive(Serialize, Deserialize)]
pub(super) struct Link {
    pub predicate: String,
    pub kind: String,
    pub name: String,
}

impl Link {
    pub fn new(predicate: &str, kind: &str, name: &str) -> Self {
        Self { predicate: predicate.into(), kind: kind.into(), name: name.into() }
    }
}

/// One object of a feed.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub format: &'static str,
    /// What the feed calls it.
    pub native: &'a str,
    pub source: &'a str,
    /// When it was last changed, which is its version.
    pub time: Timestamp,
    pub marking: Marking,
}

/// The ID of the document for what a feed calls `native`.
pub(super) fn id_of(format: &str, dataset: &str, native: &str) -> String {
    named_id(format, dataset, native)
}

/// The `data` of a claim of some indicators, but for its times and confidence.
pub(super) fn claim(
    dataset: &str,
    name: &str,
    standing: Standing,
    indicators: &[Indicator],
) -> Value {
    let watched = indicators.iter().filter(|_| standing != Standing::Context);
    json!({
        "claim": name, "claim_type": INDICATOR, "status": standing,
        "subject_ids": Vec::from_iter(watched.map(|it| it.id(dataset))),
        "attributes": { "indicators": indicators },
    })
}

impl Item<'_> {
    /// Offers its document, which keeps the `original` under the name of the format.
    pub fn offer(
        &self,
        dtype: &'static str,
        data: Value,
        original: Option<Value>,
        out: &mut Decoded,
    ) -> Done {
        let extensions = original.map(|it| json!({ self.format: it }));
        let (id, handling) =
            (id_of(self.format, out.dataset(), self.native), self.marking.handling());
        let paper = Paper {
            id: &id,
            version: self.time.as_microsecond().max(1) as u64,
            time: self.time,
            tool: TOOL,
            format: Some(self.format),
            original_id: Some(self.native),
            source: Some(self.source),
            handling: handling.as_ref(),
            extensions: extensions.as_ref(),
            yields: true,
            dtype,
        };
        paper.offer(&pruned(data), out)
    }
}
