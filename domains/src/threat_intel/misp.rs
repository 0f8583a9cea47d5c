//! MISP's JSON: an `event` for each event, and a `claim` for each of its attributes.

use super::feed::{self, Item, Link, Standing};
use super::indicator::{Indicator, Kind};
use super::marking::Marking;
use crate::paper::{Done, at, has_keys};
use jiff::Timestamp;
use serde_json::{Value, json};
use starplane_pipeline::{Decoded, Decoder, Format, Framing, Layout};

const FORMAT: &str = "misp";

pub(super) struct Misp;

impl Format for Misp {
    fn framing(&self) -> Framing {
        Framing::Export(Layout { through: &[], records: "response" })
    }

    fn recognizes(&self, start: &[u8]) -> bool {
        has_keys(start, &["Event"]) || has_keys(start, &["threat_level_id"])
    }

    fn dataset(&self) -> Option<&'static str> {
        Some(super::DATASET)
    }
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// MISP writes numbers and flags as strings, or not, by its version.
fn number(value: &Value) -> Option<i64> {
    value.as_i64().or(value.as_bool().map(i64::from)).or_else(|| text(value).parse().ok())
}

fn tags(of: &Value) -> impl Iterator<Item = &str> {
    list(&of["Tag"]).map(|it| text(&it["name"]))
}

/// What an event, an object or an attribute is marked as by itself. Distribution 0 is to one's own
/// organisation, and 4 to a sharing group.
fn marking(of: &Value) -> Marking {
    let tagged = tags(of).filter_map(Marking::found_in).max().unwrap_or_default();
    tagged.or_limited(matches!(number(&of["distribution"]), Some(0 | 4)))
}

/// The techniques, actors and campaigns among its galaxies.
fn links(of: &Value) -> Vec<Link> {
    let clusters = list(&of["Galaxy"])
        .flat_map(|it| list(&it["GalaxyCluster"]))
        .map(|it| text(&it["tag_name"]));
    let link = |tag: &str| {
        let (galaxy, name) = tag.strip_prefix("misp-galaxy:")?.split_once('=')?;
        let name = name.trim_matches('"');
        // ATT&CK's names end in their numbers.
        let (bare, number) = name.rsplit_once(" - ").unwrap_or((name, name));
        match galaxy {
            _ if galaxy.ends_with("attack-pattern") => Some(Link::new("uses", "technique", number)),
            _ if galaxy.ends_with("intrusion-set") => {
                Some(Link::new("attributed-to", "actor", bare))
            }
            "threat-actor" => Some(Link::new("attributed-to", "actor", name)),
            _ if galaxy.ends_with("campaign") || galaxy.ends_with("campaigns") => {
                Some(Link::new("part-of", "campaign", bare))
            }
            _ => None,
        }
    };
    let mut tags: Vec<_> = tags(of).chain(clusters).collect();
    tags.sort_unstable();
    tags.dedup();
    tags.into_iter().filter_map(link).collect()
}

/// A composite type, such as `filename|sha1`, has a value for each of its parts. A port is left out.
fn indicators(sort: &str, value: &str) -> Vec<Indicator> {
    let indicator = |(sort, value)| {
        let kinds: &[_] = match sort {
            "domain" | "hostname" => &[Kind::Domain],
            "url" | "uri" => &[Kind::Url, Kind::Domain, Kind::Address],
            "ip" | "ip-src" | "ip-dst" => &[Kind::Address, Kind::Range],
            "email" | "email-src" | "email-dst" => &[Kind::Email],
            "md5" | "sha1" | "sha256" | "sha512" | "ja3-fingerprint-md5" => &[Kind::Hash],
            _ if sort.starts_with("x509-fingerprint") => &[Kind::Hash],
            _ => &[],
        };
        Indicator::parse(value).filter(|it| kinds.contains(&it.kind))
    };
    sort.split('|').zip(value.splitn(sort.split('|').count(), '|')).filter_map(indicator).collect()
}

fn offer_attribute(attribute: &Value, object: &Value, event: Item, out: &mut Decoded) -> Done {
    let (sort, value) = (text(&attribute["type"]), text(&attribute["value"]));
    let found = indicators(sort, value);
    let standing = match number(&attribute["to_ids"]) {
        _ if [attribute, object].iter().any(|it| number(&it["deleted"]) == Some(1)) => {
            Standing::Revoked
        }
        Some(1) if found.is_empty() => out
            .pass_over("an attribute of a type that cannot be watched for; it is kept")
            .map(|()| Standing::Unevaluated)?,
        Some(1) => Standing::Active,
        _ if found.is_empty() => Standing::Context,
        _ => out
            .pass_over("an indicator without `to_ids`; it is kept, and not watched for")
            .map(|()| Standing::Context)?,
    };
    let mut data = feed::claim(out.dataset(), &format!("{sort} {value}"), standing, &found);
    data["description"] = text(&attribute["comment"]).into();
    data["reference_ids"] = json!([feed::id_of(FORMAT, out.dataset(), event.native)]);
    data["attributes"]["links"] = json!(links(attribute));
    let unnamed = format!("{} {sort} {value}", event.native);
    let item = Item {
        native: attribute["uuid"].as_str().unwrap_or(&unnamed),
        time: number(&attribute["timestamp"]).map_or(event.time, at).max(event.time),
        marking: event.marking.max(marking(object)).max(marking(attribute)),
        ..event
    };
    let mut original = attribute.clone();
    // A sample of malware may be inside.
    original.as_object_mut().ok_or("an attribute is not an object")?.remove("data");
    item.offer("claim", data, Some(original), out)
}

impl Decoder for Misp {
    fn decode(&self, record: &str, out: &mut Decoded) -> Done {
        let record: Value = serde_json::from_str(record)?;
        let event = record.get("Event").unwrap_or(&record);
        let (Some(native), Some(name)) = (event["uuid"].as_str(), event["info"].as_str()) else {
            return Err("it is no event with `uuid` and `info`; export events, as MISP JSON".into());
        };
        let day = format!("{}T00:00:00Z", text(&event["date"])).parse::<Timestamp>().ok();
        let item = Item {
            format: FORMAT,
            source: event["Orgc"]["name"].as_str().unwrap_or(FORMAT),
            time: number(&event["timestamp"]).map(at).or(day).unwrap_or_default(),
            marking: marking(event),
            native,
        };
        let data = json!({
            "event_kind": "threat-report", "name": name, "start_at": day,
            "attributes": { "links": links(event), "tags": Vec::from_iter(tags(event)), "threat_level": number(&event["threat_level_id"]) },
        });
        item.offer("event", data, None, out)?;
        list(&event["Attribute"])
            .try_for_each(|it| offer_attribute(it, &Value::Null, item, out))?;
        let mut held = list(&event["Object"])
            .flat_map(|object| list(&object["Attribute"]).map(move |it| (it, object)));
        held.try_for_each(|(attribute, object)| offer_attribute(attribute, object, item, out))
    }
}
