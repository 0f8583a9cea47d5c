//! A run's results as documents, byte for byte as star-bbpd hashes them.
//!
//! Canonical JSON puts `_id` and `data` first. All the rest is the same throughout a run, so it is
//! written once.

use super::{Assignment, Found, Tool, canonical, normal};
use serde::Serialize;
use serde_json::{Value, json};
use starplane_codec::{Contract, id};

const HASH_KEY: &str = r#""output_hash":"sha256:"#;

/// A document.
pub struct Output {
    /// Its dtype.
    pub dtype: &'static str,
    /// Its text.
    pub json: Vec<u8>,
}

/// What follows `data` in one sort of document, before its `output_hash` and after.
struct Plate {
    dtype: &'static str,
    before: Vec<u8>,
    after: Vec<u8>,
}

/// Its keys are in order.
#[derive(Serialize)]
struct Relation<'a> {
    directed: bool,
    note: &'a str,
    object: &'a str,
    predicate: &'a str,
    source: &'a str,
    subject: &'a str,
    target: &'a str,
}

#[derive(Serialize)]
struct Domain<'a> {
    domain: &'a str,
    record: &'a str,
    record_type: &'a str,
    resolved_addresses: [(); 0],
}

#[derive(Serialize)]
struct Url<'a> {
    content: &'a str,
    path: &'a str,
    query: &'a str,
    url: &'a str,
}

impl Plate {
    fn new(
        Assignment { tool, input, lineage }: &Assignment,
        dtype: &'static str,
        derivation: &str,
    ) -> Self {
        let (mut sources, own) = (
            input["sources"].as_array().cloned().unwrap_or_default(),
            json!({ "kind": "tool", "name": tool.name() }),
        );
        sources.extend((!sources.contains(&own)).then_some(own));
        let mut rest = json!({
            "dataset": input["dataset"], "dtype": dtype, "schema_version": Contract::VERSION, "version": 1,
            "date_added": input["date_updated"], "date_updated": input["date_updated"],
            "sources": sources, "evidence": [], "extensions": input["extensions"],
        });
        input.get("handling").inspect(|&it| rest["handling"] = it.clone());
        rest["extensions"]["star_server"] = lineage.clone();
        rest["extensions"]["star_server"]["derivation"] = derivation.into();
        let [text, other] = ["sha256:0", "sha256:1"].map(|mark| {
            rest["extensions"]["star_server"]["output_hash"] = mark.into();
            canonical::text(rest.clone())
        });
        let at = text.iter().zip(&other).position(|(a, b)| a != b).expect("the marks differ");
        Self {
            dtype,
            before: text[1..at - HASH_KEY.len()].into(),
            after: text[at + r#"0","#.len()..].into(),
        }
    }

    fn print(&self, id: &str, data: &impl Serialize) -> Output {
        let mut json = Vec::with_capacity(512 + self.before.len() + self.after.len());
        json.extend_from_slice(br#"{"_id":""#);
        json.extend_from_slice(id.as_bytes());
        json.extend_from_slice(br#"","data":"#);
        serde_json::to_writer(&mut json, data).expect("a Vec takes any write");
        json.push(b',');
        json.extend_from_slice(&self.before);
        let hash = canonical::hash(&[&json, &self.after]);
        [HASH_KEY.as_bytes(), hash.as_bytes(), br#"","#, &self.after]
            .iter()
            .for_each(|it| json.extend_from_slice(it));
        Output { dtype: self.dtype, json }
    }
}

/// Writes the documents of one run.
pub struct Press {
    dataset: String,
    results: Plate,
    relations: Plate,
    predicate: &'static str,
    note: &'static str,
    /// What each result is related to.
    subject: String,
    /// For Subfinder, the name of that, and whether it has been written.
    root: Option<(String, bool)>,
}

fn domain_id(dataset: &str, name: &str) -> String {
    id::of_identity("domain", &[("dataset", dataset), ("domain", name), ("record_type", "A")])
}

impl Press {
    /// One that has written nothing.
    pub fn new(assignment: &Assignment) -> Self {
        let (dtype, derivation, predicate, note) = match assignment.tool {
            Tool::Subfinder => ("domain", "domain-discovery", "related-to", "subfinder discovery"),
            Tool::Nmap => ("host", "host-scan", "related-to", "host-discovery"),
            Tool::Httpx => ("url", "url-discovery", "related-to", "httpx"),
            Tool::Katana => ("url", "url-discovery", "links-to", "crawl"),
        };
        let dataset = assignment.dataset().to_owned();
        let root =
            normal::domain(assignment.target()).filter(|_| assignment.tool == Tool::Subfinder);
        let target = || assignment.input["_id"].as_str().unwrap_or_default().into();
        Self {
            results: Plate::new(assignment, dtype, derivation),
            relations: Plate::new(assignment, "relation", &format!("relation:{predicate}")),
            subject: root.as_ref().map_or_else(target, |root| domain_id(&dataset, root)),
            root: root.map(|it| (it, false)),
            dataset,
            predicate,
            note,
        }
    }

    /// Adds a result's document, and then its relation.
    pub fn print(&mut self, found: &Found, outputs: &mut Vec<Output>) {
        let Self { dataset, results, predicate, note, subject, .. } = &*self;
        let domain = |id: &str, name| {
            results.print(
                id,
                &Domain { domain: name, record: name, record_type: "A", resolved_addresses: [] },
            )
        };
        outputs.extend(self.root.iter().filter(|it| !it.1).map(|(root, _)| domain(subject, root)));
        let made = match found {
            Found::Domain(name) if self.root.as_ref().is_some_and(|it| it.0 == *name) => None,
            Found::Domain(name) => Some(domain_id(dataset, name)).map(|id| (domain(&id, name), id)),
            Found::Url(url) => {
                let ([_, path, query, _], id) =
                    (normal::split_url(url).unwrap_or_default(), id::url(dataset, url));
                Some((results.print(&id, &Url { content: "", path, query, url }), id))
            }
            Found::Host(host) => {
                let mut data: Value = json!({ "hostname": host.hostname, "ip": host.ip, "os": "", "ports": host.ports });
                data.sort_all_objects();
                let mut identity = data.clone();
                identity["dataset"] = dataset.as_str().into();
                Some(canonical::id("host", identity)).map(|id| (results.print(&id, &data), id))
            }
        };
        if let Some((document, object)) = made {
            let data = Relation {
                directed: true,
                note,
                object: &object,
                predicate,
                source: subject,
                subject,
                target: &object,
            };
            outputs.extend([
                document,
                self.relations.print(&id::relation(dataset, subject, predicate, &object), &data),
            ]);
        }
        self.root.iter_mut().for_each(|root| root.1 = true);
    }
}
