//! The workflow `claims`: passing on what each claim of a feed says, and what it no longer says.

use super::feed::{EXPLOITED, INDICATOR, Standing};
use super::indicator::Indicator;
use super::indicators::{self, Assertion, Source};
use super::marking::Marking;
use crate::cyber::{Listing, list_as_exploited};
use crate::paper::{Done, Edge};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use starplane_codec::Document;
use starplane_pipeline::workflow::{Body, Effects, Event, Workflow};

pub(super) struct Claims;

/// What was last passed on of one claim.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Passed {
    indicators: Vec<Indicator>,
    listing: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Claim {
    claim: String,
    claim_type: String,
    canonical_key: String,
    description: Option<String>,
    status: Standing,
    certainty: Option<f64>,
    valid_to: Option<Timestamp>,
    attributes: Attributes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Attributes {
    indicators: Vec<Indicator>,
    /// Whether an operator has said that they are not to be watched for, whoever lists them.
    ignored: bool,
    due_date: Option<String>,
    ransomware: bool,
}

#[derive(Deserialize)]
struct Named {
    name: Option<String>,
}

impl Passed {
    fn assert(
        &mut self,
        claim: Claim,
        document: &Document,
        event: &Event,
        effects: &mut Effects,
    ) -> Done {
        let (dataset, subject, Attributes { indicators, ignored, .. }) =
            (&*event.dataset(), &*document.id(), claim.attributes);
        let named: Vec<Named> =
            serde_json::from_slice(document.find("sources").unwrap_or_default())?;
        let source = Source {
            name: named.into_iter().find_map(|it| it.name).unwrap_or_default(),
            record: Some(subject.into()),
            note: claim.description.map(indicators::note),
            confidence: claim.certainty,
            valid_to: claim.valid_to,
            marking: Marking::of(document),
            ..Source::default()
        };
        let (active, revoked) = match claim.status {
            Standing::Active => (indicators, Vec::new()),
            Standing::Revoked => (Vec::new(), indicators),
            _ => Default::default(),
        };
        let mut gone = [std::mem::replace(&mut self.indicators, active.clone()), revoked].concat();
        gone.retain(|it| !active.contains(it));
        gone.sort_unstable();
        gone.dedup();
        for (indicator, withdrawn) in
            active.into_iter().map(|it| (it, false)).chain(gone.into_iter().map(|it| (it, true)))
        {
            let object = &indicator.id(dataset);
            let source = Source { withdrawn, ignored: ignored && !withdrawn, ..source.clone() };
            effects.send(indicators::SUBDOMAIN, object, &Assertion { indicator, source })?;
            Edge { subject, predicate: "asserts", object }.mention(dataset, effects)?;
        }
        Ok(())
    }

    /// Each catalogue has every entry again, and few have changed.
    fn list(&mut self, claim: Claim, document: &Document, effects: &mut Effects) -> Done {
        let Attributes { due_date, ransomware: is_ransomware, .. } = claim.attributes;
        let listing =
            Listing { claim: document.id().into(), name: claim.claim, due_date, is_ransomware };
        let listing = Some(listing).filter(|_| claim.status == Standing::Active);
        let text = Some(serde_json::to_string(&listing)?);
        if std::mem::replace(&mut self.listing, text.clone()) == text {
            return Ok(());
        }
        list_as_exploited(&claim.canonical_key, listing, effects)
    }
}

impl Workflow for Claims {
    type State = Passed;

    const VERSION: u32 = 1;
    const ACCEPTS: &[&str] = &["claim"];
    const MENTIONS: &[&str] = &["relation"];
    const SENDS: bool = true;

    fn handle(&self, passed: &mut Passed, event: &Event, effects: &mut Effects) -> Done {
        let (Body::Document(document) | Body::Deletion(document)) = &event.body else {
            return Ok(());
        };
        let mut claim: Claim = serde_json::from_slice(document.find("data").unwrap_or_default())?;
        if matches!(event.body, Body::Deletion(_)) && claim.status == Standing::Active {
            claim.status = Standing::Revoked;
        }
        match &*claim.claim_type {
            INDICATOR => passed.assert(claim, document, event, effects),
            EXPLOITED => passed.list(claim, document, effects),
            _ => Ok(()),
        }
    }

    fn weight(passed: &Passed) -> usize {
        let indicators = passed.indicators.iter().map(|it| size_of::<Indicator>() + it.value.len());
        indicators.chain(passed.listing.as_ref().map(String::len)).sum()
    }
}
