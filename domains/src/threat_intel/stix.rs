//! STIX 2.0 and 2.1: a document for each object of a bundle, which keeps that object whole.

use super::feed::{self, Item, Link, Standing};
use super::marking::Marking;
use super::pattern;
use crate::paper::{Done, has_keys, has_texts, pruned};
use jiff::Timestamp;
use serde_json::{Value, json};
use starplane_pipeline::workflow::Rejection;
use starplane_pipeline::{Decoded, Decoder, Format, Framing, Layout};

const FORMAT: &str = "stix";
/// The definitions of TLP 1.0 and 2.0, and ATT&CK's statement of copyright.
const MARKINGS: [(&str, Marking); 10] = [
    ("613f2e26-407d-48c7-9eca-b8e91df99dc9", Marking::Clear),
    ("34098fce-860f-48ae-8e50-ebd3cc5e41da", Marking::Green),
    ("f88d31f6-486f-44da-b317-01333bde0b82", Marking::Amber),
    ("5e57c739-391a-4eb3-b6be-7d15ca92d5ed", Marking::Red),
    ("94868c89-83c2-464b-929b-a1a8aa3c8487", Marking::Clear),
    ("bab4a63c-aed9-4cf5-a766-dfca5abac2bb", Marking::Green),
    ("55d920b0-5e8b-4f79-9ee9-91f868d9b421", Marking::Amber),
    ("939a9414-2ddd-4d32-a0cd-375ea402b003", Marking::AmberStrict),
    ("e828b379-4e03-4974-9ac4-e53a884c97c1", Marking::Red),
    ("fa42a846-8d90-4e51-bc29-71d5b4802168", Marking::None),
];

pub(super) struct Stix;

impl Format for Stix {
    fn framing(&self) -> Framing {
        Framing::Export(Layout { through: &[], records: "objects" })
    }

    fn recognizes(&self, start: &[u8]) -> bool {
        has_keys(start, &["objects", "type"]) && has_texts(start, &["--"])
            || has_keys(start, &["spec_version"])
    }

    fn dataset(&self) -> Option<&'static str> {
        Some(super::DATASET)
    }
}

struct Object<'a> {
    json: &'a Value,
    dataset: &'a str,
}

impl<'a> Object<'a> {
    fn text(&self, name: &str) -> Option<&'a str> {
        self.json[name].as_str()
    }

    fn list(&self, name: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
        self.json[name].as_array().into_iter().flatten()
    }

    fn time(&self, name: &str) -> Result<Option<Timestamp>, Rejection> {
        let parse = |text: &str| {
            text.parse().map_err(|_| format!("its `{name}` is not a time with a zone").into())
        };
        self.text(name).map(parse).transpose()
    }

    /// The ID of the document that a member refers to.
    fn reference(&self, name: &str) -> Option<String> {
        Some(feed::id_of(FORMAT, self.dataset, self.text(name)?))
    }

    fn references(&self, name: &str) -> Vec<String> {
        self.list(name)
            .filter_map(|it| Some(feed::id_of(FORMAT, self.dataset, it.as_str()?)))
            .collect()
    }

    /// The strictest marking on any part of it. One that is not known may forbid anything.
    fn marking(&self) -> Marking {
        let granular = self.list("granular_markings").map(|it| &it["marking_ref"]);
        let marking = |id: &str| {
            MARKINGS.iter().find(|it| id.ends_with(it.0)).map_or(Marking::Limited, |it| it.1)
        };
        let labels = self.list("labels").filter_map(|it| Marking::found_in(it.as_str()?));
        let all =
            self.list("object_marking_refs").chain(granular).filter_map(Value::as_str).map(marking);
        all.chain(labels).max().unwrap_or_default()
    }

    fn confidence(&self) -> Option<f64> {
        self.json["confidence"].as_f64().map(|it| it.clamp(0.0, 100.0) / 100.0)
    }

    /// What other feeds know it as.
    fn links(&self, sort: &str) -> Vec<Link> {
        let is_attack = |it: &&Value| {
            it["source_name"]
                .as_str()
                .is_some_and(|it| it.starts_with("mitre-") && it.ends_with("attack"))
        };
        let number = self
            .list("external_references")
            .filter(is_attack)
            .find_map(|it| it["external_id"].as_str());
        let (kind, name) = match sort {
            "attack-pattern" => ("technique", number),
            "threat-actor" | "intrusion-set" => ("actor", self.text("name")),
            "campaign" => ("campaign", self.text("name")),
            _ => return Vec::new(),
        };
        let aliases = self
            .list("aliases")
            .filter_map(Value::as_str)
            .filter(|&it| kind != "technique" && Some(it) != name);
        name.into_iter()
            .map(|it| Link::new("same-as", kind, it))
            .chain(aliases.map(|it| Link::new("also-known-as", kind, it)))
            .collect()
    }

    fn indicator(&self, name: &str, out: &mut Decoded) -> Result<Value, Rejection> {
        let text = self.text("pattern").ok_or("it has no `pattern`")?;
        let found = pattern::indicators(text)
            .filter(|_| self.text("pattern_type").is_none_or(|it| it == "stix"));
        let is_benign =
            self.list("indicator_types").chain(self.list("labels")).any(|it| it == "benign");
        let standing = match found {
            _ if self.json["revoked"] == true => Standing::Revoked,
            Some(_) if is_benign => Standing::Context,
            Some(_) => Standing::Active,
            None => out
                .pass_over("a pattern that cannot be evaluated; it is kept, and not watched for")
                .map(|()| Standing::Unevaluated)?,
        };
        let mut data = feed::claim(
            self.dataset,
            if name.is_empty() { text } else { name },
            standing,
            &found.unwrap_or_default(),
        );
        (data["valid_from"], data["valid_to"]) =
            (json!(self.time("valid_from")?), json!(self.time("valid_until")?));
        (data["certainty"], data["attributes"]["pattern"]) =
            (json!(self.confidence()), text.into());
        Ok(data)
    }

    /// Its dtype and its `data`.
    fn document(&self, sort: &str, out: &mut Decoded) -> Result<(&'static str, Value), Rejection> {
        let name = self.text("name").or(self.text("value")).unwrap_or_default();
        let end = |name| self.reference(name).ok_or_else(|| format!("it has no `{name}`"));
        Ok(match sort {
            "indicator" => ("claim", self.indicator(name, out)?),
            "relationship" => (
                "relation",
                json!({
                    "subject": end("source_ref")?, "object": end("target_ref")?, "confidence": self.confidence(),
                    "predicate": self.text("relationship_type").ok_or("it has no `relationship_type`")?,
                    "start_at": self.time("start_time")?, "end_at": self.time("stop_time")?,
                }),
            ),
            "sighting" | "observed-data" => (
                "observation",
                json!({
                    "observation_type": sort, "subject_id": self.reference("sighting_of_ref"),
                    "observed_at": self.time("last_seen")?.or(self.time("last_observed")?),
                    "reference_ids": self.references(if sort == "sighting" { "observed_data_refs" } else { "object_refs" }),
                }),
            ),
            "campaign" | "incident" => (
                "event",
                json!({
                    "event_kind": sort, "name": name, "start_at": self.time("first_seen")?, "end_at": self.time("last_seen")?,
                }),
            ),
            "report" | "note" | "opinion" | "grouping" => (
                "document",
                json!({
                    "document_kind": sort, "display_label": name, "body": self.text("content"),
                    "published_at": self.time("published")?, "reference_ids": self.references("object_refs"),
                }),
            ),
            "attack-pattern" | "course-of-action" | "marking-definition" | "x-mitre-tactic"
            | "x-mitre-matrix" => ("concept", json!({ "vocabulary": sort, "term": name })),
            _ => ("entity", json!({ "etype": sort, "name": name })),
        })
    }
}

impl Decoder for Stix {
    fn decode(&self, record: &str, out: &mut Decoded) -> Done {
        let json: Value = serde_json::from_str(record)?;
        let object = Object { json: &json, dataset: out.dataset() };
        let (Some(sort), Some(native)) = (object.text("type"), object.text("id")) else {
            return Err("it has no `type` and `id`, as each object of STIX 2 has".into());
        };
        if sort == "bundle" {
            return out.pass_over("a bundle without objects");
        }
        let time = object.time("modified")?.or(object.time("created")?).unwrap_or_default();
        let ((dtype, mut data), links) = (object.document(sort, out)?, object.links(sort));
        data["description"] = json!(object.text("description"));
        if json["revoked"] == true {
            data["status"] = json!(Standing::Revoked);
        }
        if !links.is_empty() {
            data["attributes"] = pruned(json!({ "links": links }));
        }
        let source = object.text("created_by_ref").unwrap_or(FORMAT);
        Item { format: FORMAT, native, source, time, marking: object.marking() }.offer(
            dtype,
            data,
            Some(json.clone()),
            out,
        )
    }
}
