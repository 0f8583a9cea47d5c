//! `extract.http-url.v1`: the links that a reader would see in a text, and never one that its
//! author did not write.
//!
//! [`scan`] finds where each candidate starts and ends, [`normal`] decides whether it is a URL and
//! which, and this module makes a `url` placeholder and a `mentions` relation of each. The rules
//! are frozen: see `docs/transforms.md`.

mod normal;
mod scan;

use super::{Adapter, Definition, Limit, Limits, Role, Run, Writer};
use normal::Url;
use scan::Candidate;
use serde_json::{Map, Value, json};
use starplane_codec::{Selector, id, json};
use std::sync::Arc;

const ID: &str = "extract.http-url.v1";
const PREDICATE: &str = "mentions";

/// The adapter `extract.http-url.v1`.
pub struct HttpUrl;

impl HttpUrl {
    /// Whether a document is one of its placeholders, from any node, with nothing added since.
    pub fn made_placeholder(document: &[u8]) -> bool {
        let Ok(mut found) = serde_json::from_slice::<Map<String, Value>>(document) else {
            return false;
        };
        let is_part = |key: &String| {
            ["url", "scheme", "host", "port", "path", "query", "fragment"].contains(&&**key)
        };
        let is_bare = found
            .remove("data")
            .is_some_and(|it| it.as_object().is_some_and(|it| it.keys().all(is_part)));
        ["_id", "dataset", "date_added", "date_updated"]
            .into_iter()
            .for_each(|key| drop(found.remove(key)));
        let rest = json!({
            "dtype": "url", "schema_version": "0.9.0", "version": 1, "sources": [], "evidence": [],
            "provenance": { "transform": ID },
        });
        is_bare && rest == Value::Object(found)
    }
}

impl HttpUrl {
    /// The definition that is on by default.
    pub fn definition() -> Definition {
        let selectors: [(&str, &[&str]); _] = [
            ("message", &["data.content"]),
            ("social-media-post", &["data.content"]),
            ("user", &["data.bio"]),
            ("person", &["data.bio"]),
            ("org", &["data.bio"]),
            ("email-message", &["data.body", "data.content"]),
        ];
        let selectors = selectors
            .map(|(dtype, paths)| (dtype.into(), paths.iter().map(|&it| it.into()).collect()));
        Definition {
            name: "urls".into(),
            adapter: Arc::new(Self),
            selectors: selectors.into(),
            limits: Limits::default(),
            declared_digest: None,
        }
    }

    /// The definition for the text of evidence, which is where OCR puts what it reads.
    pub fn evidence_definition() -> Definition {
        let selectors = [("evidence-record".into(), vec!["data.normalized_content".into()])];
        Definition {
            name: "evidence-urls".into(),
            selectors: selectors.into(),
            ..Self::definition()
        }
    }

    /// The normal form of a text that is one link and nothing else.
    pub fn normalize(text: &str) -> Option<String> {
        let candidate = scan::candidates(text).next().filter(|it| it.span == (0..text.len()))?;
        Some(Url::parse(&candidate)?.as_str().into())
    }
}

impl Adapter for HttpUrl {
    fn id(&self) -> &'static str {
        ID
    }

    fn emits(&self) -> &'static [&'static str] {
        &["url", "relation"]
    }

    fn may_find(&self, token: &[u8]) -> bool {
        json::may_contain(token, *b":/")
    }

    fn run(&self, run: &mut Run) -> Result<(), Limit> {
        let mut seen = Vec::<Url>::new();
        while let Some(field) = run.next_text() {
            for candidate in scan::candidates(&field.text) {
                run.count_candidate()?;
                if field.is_cut && candidate.is_open_ended {
                    continue;
                }
                match Url::parse(&candidate) {
                    None => run.note_malformed(),
                    Some(url) if seen.contains(&url) => {}
                    Some(url) => {
                        emit_pair(run, &url, &candidate, field.selector)?;
                        seen.push(url);
                    }
                }
            }
        }
        Ok(())
    }
}

fn emit_pair(run: &mut Run, url: &Url, candidate: &Candidate, selector: &str) -> Result<(), Limit> {
    let (source, digest) = (run.source(), run.definition_digest());
    let dataset = source.dataset();
    let url_id = id::url(&dataset, url.as_str());
    let relation_id = id::relation(&dataset, &source.id(), PREDICATE, &url_id);
    run.emit(|out| {
        out.document(Role::Placeholder, &url_id, "url", |out| {
            out.raw(r#""provenance":{"transform":""#).raw(ID);
            write_url(out.raw(r#""},"data":"#), url);
        });
        out.document(Role::Follower, &relation_id, "relation", |out| {
            out.raw(r#""lineage":{"source_document_ids":["#).copy(Selector::ID);
            out.raw(r#"],"transform":""#).raw(ID).raw(r#""},"provenance":{"transform":""#).raw(ID);
            out.raw(r#"","metadata":{"selector":"#).text(selector);
            out.raw(r#","span":["#)
                .number(candidate.span.start)
                .raw(",")
                .number(candidate.span.end);
            out.raw(r#"],"source_version":"#).copy(Selector::VERSION);
            out.raw(r#","definition_digest":"#).text(digest);
            if candidate.had_userinfo {
                out.raw(r#","userinfo_removed":true"#);
            }
            out.raw(r#"}},"data":{"subject":"#).copy(Selector::ID);
            out.raw(r#","predicate":""#).raw(PREDICATE).raw(r#"","object":"#).text(&url_id);
            out.raw(r#","directed":true}"#);
        });
    })
}

fn write_url(out: &mut Writer, url: &Url) {
    let parts = url.parts();
    out.raw(r#"{"url":"#).text(url.as_str()).raw(r#","scheme":"#).text(parts.scheme);
    out.raw(r#","host":"#).text(parts.host);
    if let Some(port) = parts.port {
        out.raw(r#","port":"#).number(port.into());
    }
    out.raw(r#","path":"#).text(parts.path);
    for (key, value) in [(r#","query":"#, parts.query), (r#","fragment":"#, parts.fragment)] {
        if let Some(value) = value {
            out.raw(key).text(value);
        }
    }
    out.raw("}");
}
