//! The monitor `watchlist`: every active indicator, against every document.
//!
//! Most documents have no hit, and are only scanned as they were written. One that may have is then
//! parsed, and each of its strings is looked at in the same way.

mod keywords;
mod table;
mod tokens;
mod words;

use super::alerts::{self, Hit};
use super::indicator::{Indicator, Kind};
use super::indicators::{Merged, Status};
use super::marking::Marking;
use crate::paper::{Done, at};
use keywords::Keywords;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use starplane_codec::Document;
use starplane_pipeline::workflow::{Body, Effects, Event, Monitor};
use std::collections::BTreeMap;
use std::ops::Range;
use table::{Entry, Table};

/// One document raises alerts for this many indicators.
const HITS_MAX: usize = 1000;
const EXCERPT_BYTES_MAX: usize = 256;
/// What says how a document was made and filed is no place for a keyword.
const BOOKKEEPING: [&str; 8] = [
    "dataset",
    "dtype",
    "schema_version",
    "date_added",
    "date_updated",
    "handling",
    "lineage",
    "provenance",
];

#[derive(Default)]
pub(super) struct Watchlist {
    table: Table,
    keywords: Keywords,
}

/// For each indicator, the path of the first string that has it, and how it is written there.
type Findings = BTreeMap<Indicator, (String, String)>;

impl Watchlist {
    fn search(
        &mut self,
        value: &Value,
        path: &mut String,
        has_prose: bool,
        findings: &mut Findings,
    ) {
        let length = path.len();
        match value {
            Value::String(text) => self.read(text, path, has_prose, findings),
            Value::Array(items) => {
                for (number, item) in items.iter().enumerate() {
                    path.replace_range(length.., &format!("[{number}]"));
                    self.search(item, path, has_prose, findings);
                }
            }
            Value::Object(members) => {
                for (key, member) in members.iter().filter(|it| length > 1 || it.0 != "_id") {
                    path.replace_range(
                        length..,
                        &format!(".{}", &key[..key.floor_char_boundary(40)]),
                    );
                    self.read(key, path, false, findings);
                    self.search(
                        member,
                        path,
                        has_prose && !(length == 1 && BOOKKEEPING.contains(&&**key)),
                        findings,
                    );
                }
            }
            _ => {}
        }
    }

    fn read(&mut self, text: &str, path: &str, is_prose: bool, findings: &mut Findings) {
        let mut note = |indicator, written: &str| {
            if findings.len() < HITS_MAX {
                let excerpt = &written[..written.floor_char_boundary(EXCERPT_BYTES_MAX)];
                findings.entry(indicator).or_insert_with(|| (path.into(), excerpt.into()));
            }
        };
        self.table.look(text, &mut note);
        if is_prose {
            self.keywords
                .find(text, |keyword| note(Indicator::new(Kind::Keyword, keyword), keyword));
        }
    }
}

/// The `handling` of an alert: that of its document, with what its indicator's adds.
fn handling(document: &Value, marking: Marking) -> Option<Value> {
    let mut handling = marking.is_restricted().then(|| document["handling"].clone())?;
    if handling["visibility"].as_str().is_none_or(|it| it == "public") {
        handling["visibility"] = "restricted".into();
    }
    let own = handling["classification"].as_str();
    let is_stricter = own.is_none_or(|own| Marking::found_in(own).is_some_and(|own| own < marking));
    marking
        .label()
        .filter(|_| is_stricter)
        .into_iter()
        .for_each(|it| handling["classification"] = it.into());
    Some(handling)
}

impl Monitor for Watchlist {
    const VERSION: u32 = 1;
    const ACCEPTS: &[&str] = &["entity"];
    /// What is made of radio frames has no document before it.
    const DERIVED: &[&str] = &["observation"];

    fn learn(&mut self, event: &Event) -> Done {
        let (Body::Document(entity) | Body::Deletion(entity)) = &event.body else { return Ok(()) };
        let merged: Merged<IgnoredAny> =
            serde_json::from_slice(entity.find("data").unwrap_or_default())?;
        let is_watched = merged.status == Status::Active && matches!(event.body, Body::Document(_));
        let entry = is_watched.then(|| Entry {
            until: merged
                .valid_to
                .map_or(u32::MAX, |it| it.as_second().clamp(0, u32::MAX.into()) as u32),
            percent: (merged.attributes.confidence * 100.0).round() as u8,
            marking: Marking::of(entity).or_limited(event.is_restricted()),
        });
        let indicator = Indicator::new(merged.entity_class, merged.name);
        self.table.set(&indicator, &event.dataset(), entry)?;
        if indicator.kind == Kind::Keyword {
            self.keywords.set(&indicator.value, self.table.entries(&indicator).next().is_some());
        }
        Ok(())
    }

    fn count(&self) -> usize {
        self.table.len()
    }

    #[inline]
    fn notices(&mut self, document: &[u8], id: Range<usize>) -> bool {
        let mut is_hit = false;
        words::each_suspect(document, id, |word| self.table.look(word, &mut |_, _| is_hit = true));
        is_hit || self.keywords.may_be_in(document)
    }

    fn inspect(&mut self, event: &Event, now: i64, effects: &mut Effects) -> Done {
        let Body::Document(document) = &event.body else { return Ok(()) };
        if is_feeds(document, effects) {
            return Ok(());
        }
        let (tree, mut findings) = (tree_of(document), Findings::new());
        self.search(&tree, &mut "$".into(), true, &mut findings);
        let (id, domain, moment) =
            (document.id(), effects.domain().map(String::from), now.max(event.time()));
        for (indicator, (path, excerpt)) in findings {
            let evidence = json!({
                "kind": "document", "source_id": id, "locator": path, "excerpt": excerpt, "observed_at": at(event.time()),
            });
            let mut hit = Hit {
                indicator: indicator.clone(),
                severity: 0.0,
                domain: domain.clone(),
                evidence,
            };
            for (dataset, entry) in
                self.table.entries(&indicator).filter(|it| moment < it.1.until.into())
            {
                let marking = entry.marking.or_limited(event.is_restricted());
                let key = alerts::key(&indicator.id(dataset), marking.is_restricted());
                hit.severity = f64::from(entry.percent) / 100.0;
                effects.send_once(
                    (alerts::SUBDOMAIN, &key),
                    (&id, handling(&tree, marking).as_ref()),
                    &hit,
                )?;
            }
        }
        Ok(())
    }

    /// The keywords as one line of JSON, and then the table.
    fn save(&self) -> Vec<u8> {
        let mut bytes = format!("{}\n", json!(self.keywords.all())).into();
        self.table.save(&mut bytes);
        bytes
    }

    fn load(bytes: &[u8]) -> Option<Self> {
        let (keywords, table) = bytes.split_at(memchr::memchr(b'\n', bytes)? + 1);
        Some(Self {
            keywords: Keywords::of(serde_json::from_slice(keywords).ok()?),
            table: Table::load(table)?,
        })
    }
}

/// Whether a document is a feed's, or an indicator itself. Those are no sightings. The tool alone would
/// not do, since any sender may write that.
fn is_feeds(document: &Document, effects: &Effects) -> bool {
    let tool = document.find_text("provenance.tool");
    effects.domain() == Some("threat-intel")
        && document.find_text("dtype").is_some_and(|it| it != "alert")
        && tool.is_some_and(|it| it == super::feed::TOOL || it == super::indicators::TOOL)
}

/// A document that the parser cannot hold, by its depth or a number's size, is searched as one text.
fn tree_of(document: &Document) -> Value {
    serde_json::from_slice(document.json).unwrap_or_else(|_| {
        let text =
            starplane_codec::json::unescape(str::from_utf8(document.json).unwrap_or_default());
        json!({ "*": text })
    })
}
