//! Watching for an indicator by hand, and asking what is known of one.

use super::alerts::{self, Tally};
use super::feed::{self, Standing};
use super::indicator::Indicator;
use super::indicators::{self, Merged, Source, Status};
use super::score::{SIGHTING_CONFIDENCE, combined};
use crate::inquiry::{Asker, Declined};
use crate::paper::{at, pruned};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use starplane_codec::{Contract, quote};
use starplane_pipeline::Scope;

const FEEDS: &str = "threat-intel/feeds";
const OPERATOR: &str = "operator";
const OPERATOR_CONFIDENCE: f64 = 0.9;

/// An indicator, as someone writes it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Watched {
    /// A name, a URL, an address, a range, an email address or a hash. It may be defanged.
    pub indicator: String,
    /// Whether it is a word or a phrase instead.
    #[serde(default)]
    pub keyword: bool,
    /// The dataset of indicators that is meant, if not the usual one.
    pub dataset: Option<String>,
    /// Why it is watched for, or no longer.
    pub note: Option<String>,
}

impl Watched {
    fn read(&self) -> Result<(Indicator, &str), Declined> {
        let (read, sorts) = match self.keyword {
            true => (Indicator::keyword(&self.indicator), "a keyword of up to 200 bytes"),
            false => (
                Indicator::parse(&self.indicator),
                "a domain, a URL, an address, a range, an email address or a hash; say so if it is a keyword",
            ),
        };
        let read = read.ok_or_else(|| {
            Declined::Invalid(format!("{} is not {sorts}", quote(&self.indicator)))
        })?;
        Ok((read, self.dataset.as_deref().unwrap_or(super::DATASET)))
    }
}

impl Asker<'_> {
    /// Has indicators watched for or, whoever lists them, ignored. A mistake in any changes nothing.
    pub(crate) async fn watch(
        &self,
        all: &[Watched],
        are_ignored: bool,
    ) -> Result<Value, Declined> {
        all.iter().try_for_each(|it| it.read().map(drop))?;
        if are_ignored {
            self.indicators(all).await?;
        }
        let (status, mut rows) =
            (if are_ignored { Status::Ignored } else { Status::Active }, Vec::new());
        for watched in all {
            // This is the same whether or not a restricted source lists it too.
            let (indicator, dataset) = watched.read()?;
            rows.push(json!({ "id": indicator.id(dataset), "kind": indicator.kind, "indicator": indicator.value, "status": status }));
            self.claim(watched, are_ignored).await?;
        }
        self.settle(FEEDS).await.map(|()| rows.into())
    }

    pub(crate) async fn indicators(&self, all: &[Watched]) -> Result<Value, Declined> {
        let mut rows = Vec::new();
        for subdomain in [FEEDS, indicators::SUBDOMAIN] {
            self.settle(subdomain).await?;
        }
        for watched in all {
            rows.push(self.indicator(watched).await?);
        }
        Ok(rows.into())
    }

    async fn claim(&self, watched: &Watched, is_ignored: bool) -> Result<(), Declined> {
        let ((indicator, dataset), now) = (watched.read()?, self.now());
        let id = feed::id_of(OPERATOR, dataset, &indicator.to_string());
        let mut data = feed::claim(dataset, &indicator.to_string(), Standing::Active, &[indicator]);
        (data["certainty"], data["description"]) =
            (OPERATOR_CONFIDENCE.into(), json!(watched.note));
        data["attributes"]["ignored"] = is_ignored.into();
        let (data, earlier) = (pruned(data), self.document(&id).await?);
        if earlier.as_ref().is_none_or(|it| it["data"] != data) {
            // A time, so that it is higher than that of a claim which was deleted.
            let version = (self.clock() * 1000)
                .max(earlier.and_then(|it| it["version"].as_i64()).unwrap_or(0) + 1);
            let claim = json!({
                "_id": id, "dataset": dataset, "dtype": "claim", "schema_version": Contract::VERSION, "version": version,
                "date_added": now, "date_updated": now, "sources": [{ "kind": OPERATOR, "name": OPERATOR }], "evidence": [],
                "provenance": { "tool": feed::TOOL, "created_by": self.grant.name }, "data": data,
            });
            self.store(&claim).await?;
        }
        Ok(())
    }

    /// An indicator's sources, its sightings within the asker's reach, and its score today.
    async fn indicator(&self, watched: &Watched) -> Result<Value, Declined> {
        let ((indicator, dataset), now) = (watched.read()?, self.clock() / 1000);
        let (id, absent) = (indicator.id(dataset), || {
            Declined::NotFound(format!("no source lists {}", quote(&indicator.value)))
        });
        let mut entity = self.document(&id).await?.ok_or_else(absent)?;
        let merged: Merged<Vec<Source>> =
            serde_json::from_value(entity["data"].take()).map_err(|_| absent())?;
        let mut tallies = Vec::<Tally>::new();
        for is_restricted in
            [false, true].into_iter().filter(|it| !it || self.grant.has(Scope::Restricted))
        {
            tallies.extend(
                self.state::<Vec<_>>(alerts::SUBDOMAIN, &alerts::key(&id, is_restricted))
                    .await?
                    .into_iter()
                    .flatten(),
            );
        }
        tallies.retain(|it| self.grant.covers(&it.dataset));
        let is_over = |end: Option<jiff::Timestamp>| end.is_some_and(|it| it.as_second() <= now);
        let status = if merged.status == Status::Active && is_over(merged.valid_to) {
            Status::Expired
        } else {
            merged.status
        };
        let sources =
            merged.attributes.sources.iter().filter(|it| it.counts() && !is_over(it.valid_to));
        let sources = sources
            .map(|it| (&*it.name, it.confidence(), it.listed_at.unwrap_or_default().as_second()));
        let seen = tallies.iter().map(|it| ("\n", SIGHTING_CONFIDENCE, it.last));
        let decayed = sources
            .chain(seen)
            .map(|(name, confidence, time)| (name, indicator.kind.decayed(confidence, time, now)));
        let sighting = |it: &Tally| {
            json!({
                "dataset": it.dataset, "domain": it.domain, "count": it.count, "alert": it.alert,
                "first_seen": at(it.first), "last_seen": at(it.last),
            })
        };
        Ok(json!({
            "id": id, "kind": indicator.kind, "indicator": indicator.value, "status": status,
            "score": combined(decayed.filter(|_| status == Status::Active)), "valid_to": merged.valid_to,
            "sources": merged.attributes.sources, "sightings": Vec::from_iter(tallies.iter().map(sighting)),
        }))
    }
}
