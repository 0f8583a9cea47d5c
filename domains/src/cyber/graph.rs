//! Placeholders for the addresses, names, URLs and certificates that were seen, and the relations
//! between them. Each method returns the ID of what it made.

use super::flow::Certificate;
use crate::paper::{Done, Edge, named_id};
use crate::threat_intel::domain_name;
use serde_json::json;
use starplane_codec::id;
use starplane_pipeline::workflow::{Effects, Rejection};

/// A certificate of a hosting company may name thousands.
const NAMES_MAX: usize = 100;

pub(super) const DTYPES: &[&str] = &["host", "domain", "url", "entity", "relation"];

pub(super) struct Graph<'a, 'e> {
    pub dataset: &'a str,
    pub effects: &'a mut Effects<'e>,
}

pub(super) fn host_id(dataset: &str, address: &str) -> String {
    named_id("host", dataset, address)
}

impl Graph<'_, '_> {
    #[inline]
    pub fn is_new(&mut self, fact: impl std::hash::Hash) -> bool {
        self.effects.is_worth_mentioning(fact)
    }

    fn relate(&mut self, subject: &str, predicate: &str, object: &str) -> Done {
        Edge { subject, predicate, object }.mention(self.dataset, self.effects)
    }

    pub fn host(&mut self, address: &str) -> Result<String, Rejection> {
        let id = host_id(self.dataset, address);
        self.effects.mention("host", &id, &json!({ "ip": address })).map(|()| id)
    }

    /// It has the ID that the bug-bounty tools would give it.
    pub fn domain(&mut self, name: &str) -> Result<Option<String>, Rejection> {
        let Some(name) = domain_name(name).filter(|it| !it.ends_with(".arpa")) else {
            return Ok(None);
        };
        let id = id::of_identity(
            "domain",
            &[("dataset", self.dataset), ("domain", &name), ("record_type", "A")],
        );
        self.effects.mention("domain", &id, &json!({ "domain": name })).map(|()| Some(id))
    }

    /// Relates a name to an address.
    pub fn lead(&mut self, name: &str, predicate: &str, address: &str) -> Done {
        let Some(domain) = self.domain(name)? else { return Ok(()) };
        let host = self.host(address)?;
        self.relate(&domain, predicate, &host)
    }

    pub fn url(&mut self, text: &str, address: &str) -> Done {
        let Some(url) = self.effects.normalize_url(text)? else { return Ok(()) };
        let id = id::url(self.dataset, &url);
        self.effects.mention("url", &id, &json!({ "url": url }))?;
        if address.is_empty() {
            Ok(())
        } else {
            self.relate(&id, "served-by", &host_id(self.dataset, address))
        }
    }

    /// `address` is what presented it, if that is known.
    pub fn certificate(&mut self, certificate: &Certificate, address: &str) -> Done {
        let Certificate { fingerprint, subject, issuer, subject_alt_names } = certificate;
        let name =
            if fingerprint.is_empty() { &format!("{subject}\n{issuer}") } else { fingerprint };
        let id = named_id("certificate", self.dataset, name);
        let data = json!({ "etype": "certificate", "name": subject, "attributes": certificate });
        self.effects.mention("entity", &id, &data)?;
        if !address.is_empty() {
            self.relate(&host_id(self.dataset, address), "presents", &id)?;
        }
        let parts = subject.split([',', '/']).filter_map(|it| it.trim().split_once('='));
        let common = parts.filter(|it| matches!(it.0, "CN" | "commonName")).map(|it| it.1);
        for name in common.chain(subject_alt_names.iter().map(String::as_str)).take(NAMES_MAX) {
            if let Some(domain) = self.domain(name.trim_start_matches("*."))? {
                self.relate(&id, "certifies", &domain)?;
            }
        }
        Ok(())
    }
}
