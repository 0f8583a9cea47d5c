//! Entity resolution: a relation between each two documents of a dataset that declare one identifier.
//!
//! It always goes by the current versions, so a page may be handled again. A link is checked once more
//! when it comes by in the log, in case an end changed while it was being made.

mod identifiers;

pub(crate) use identifiers::identifiers;

use crate::graph::Relation;
use crate::search::{Mark, Order, Search};
use crate::{derived_from, failure, tree_of};
use identifiers::{DTYPES, Identifier};
use serde_json::{Value, json};
use starplane_codec::id;
use starplane_pipeline::{Declined, Derived, Gateway, Grant, Page};
use starplane_store::{Address, Kind, Logged, Record};

const TOOL: &str = "starplane.resolution.v1";
const PREDICATE: &str = "shares-identifier";
/// A document is linked to this many of the oldest with each identifier, so that a switchboard's number
/// does not make a link for every pair.
const PARTNERS_MAX: usize = 8;
const LINKS_MAX: usize = 10_000;

/// Whether a record may bear on a link.
pub fn wants(logged: &Logged) -> bool {
    match logged.label.kind {
        Kind::Derived if logged.is_of("relation") => logged.id_token().starts_with(b"\"link:"),
        Kind::Sent | Kind::Derived | Kind::Tombstone => DTYPES.contains(&&*logged.dtype()),
        _ => false,
    }
}

/// A document, and what it declares.
struct End {
    document: Value,
    identifiers: Vec<Identifier>,
    record: Record,
}

impl End {
    fn of(record: Record) -> Option<Self> {
        let document =
            matches!(record.label.kind, Kind::Sent | Kind::Derived).then(|| tree_of(&record))?;
        Some(Self { identifiers: identifiers(&document), document, record })
    }

    /// The links that it and another should have, each under its ID.
    fn links(&self, other: &Self) -> Vec<(String, Value)> {
        let [subject, object] =
            if self.record.id() < other.record.id() { [self, other] } else { [other, self] };
        let ids = [subject, object].map(|it| it.record.id());
        let account = |end: &Self| {
            end.identifiers.iter().find(|it| it.scheme == "account").map(|it| it.value.clone())
        };
        // A handle may have passed from one account to another.
        let are_strangers = account(self).zip(account(other)).is_some_and(|it| it.0 != it.1);
        let link = |own: &Identifier| {
            let theirs = object.identifiers.iter().find(|it| {
                it.key == own.key && ids[0] != ids[1] && !(are_strangers && it.scheme == "handle")
            })?;
            let id = id::of_identity(
                "link",
                &[("identifier", &own.key), ("object", &ids[1]), ("subject", &ids[0])],
            );
            let data = json!({
                "subject": ids[0], "predicate": PREDICATE, "object": ids[1], "symmetric": true,
                "qualifiers": { "scheme": own.scheme, "value": own.value },
            });
            let marked =
                if object.document.get("handling").is_some() && object.record.label.restricted {
                    object
                } else {
                    subject
                };
            let mut link = derived_from(&marked.document, (&id, "relation"), TOOL, data);
            let cite = |id, it: &Identifier| json!({ "kind": "document", "source_id": id, "locator": it.path, "excerpt": it.value });
            (link["evidence"], link["lineage"]["source_document_ids"]) =
                (json!([cite(&ids[0], own), cite(&ids[1], theirs)]), json!(ids));
            Some((id, link))
        };
        subject.identifiers.iter().filter_map(link).collect()
    }
}

struct Resolver<'a> {
    search: &'a Search,
    gateway: &'a Gateway,
    grant: Grant,
    made: Vec<Derived>,
    retracted: Vec<(String, Address)>,
}

impl Resolver<'_> {
    async fn end(&self, id: &str) -> Result<Option<End>, Declined> {
        Ok(self.gateway.store().get(id).await.map_err(failure)?.and_then(End::of))
    }

    async fn offer(
        &mut self,
        ends: [&End; 2],
        only: Option<&str>,
        cause: Address,
    ) -> Result<bool, Declined> {
        let mut restricted = false;
        for end in ends {
            restricted |= self.gateway.is_restricted(&end.record).await.map_err(failure)?;
        }
        let links =
            ends[0].links(ends[1]).into_iter().filter(|it| only.is_none_or(|only| it.0 == only));
        let mut holds = false;
        for (id, document) in links {
            let stored = self.gateway.store().get(&id).await.map_err(failure)?;
            let is_there = stored.is_some_and(|it| {
                it.label.restricted == restricted
                    && tree_of(&it)["evidence"] == document["evidence"]
            });
            self.made.extend((!is_there).then_some(Derived { cause, restricted, document }));
            holds = true;
        }
        Ok(holds)
    }

    /// Takes back a link of ours that no longer holds.
    async fn check(&mut self, link: &Record, cause: Address) -> Result<(), Declined> {
        let Some(Relation { id, subject, objects, .. }) =
            Relation::of(&tree_of(link)).filter(|_| link.label.kind == Kind::Derived)
        else {
            return Ok(());
        };
        let ends =
            self.end(&subject).await?.zip(self.end(objects.first().unwrap_or(&subject)).await?);
        let holds = if let Some((subject, object)) = &ends {
            self.offer([subject, object], Some(&id), cause).await?
        } else {
            false
        };
        self.retracted.extend((!holds).then_some((id, cause)));
        Ok(())
    }

    async fn marked(
        &self,
        groups: &[Vec<(Mark, &str)>],
        limit: usize,
    ) -> Result<Vec<Record>, Declined> {
        let addresses = self.search.marked(&self.grant, groups, Order::Oldest, limit)?.1;
        Ok(self
            .gateway
            .store()
            .still_current(&addresses)
            .await
            .map_err(failure)?
            .into_iter()
            .map(|it| it.1)
            .collect())
    }

    async fn take(&mut self, record: Record, cause: Address) -> Result<(), Declined> {
        let id = record.id().into_owned();
        if record.dtype() == "relation" {
            return self.check(&record, cause).await;
        } else if record.replaces.is_some() {
            let groups = [
                vec![(Mark::Subject, &*id), (Mark::Object, &*id)],
                vec![(Mark::Predicate, PREDICATE)],
            ];
            for link in self.marked(&groups, LINKS_MAX).await? {
                self.check(&link, cause).await?;
            }
        }
        for Identifier { key, .. } in End::of(record).map(|it| it.identifiers).unwrap_or_default() {
            let groups = [vec![(Mark::Identifier, &*key)]];
            if self.search.marked(&self.grant, &groups, Order::Oldest, 1)?.0 < 2 {
                continue;
            }
            let Some(own) = self.end(&id).await? else { break };
            for other in self.marked(&groups, PARTNERS_MAX).await?.into_iter().filter_map(End::of) {
                self.offer([&own, &other], None, cause).await?;
            }
        }
        Ok(())
    }
}

/// Makes and takes back the links that a page of the log bears on. The index must have that page.
pub async fn resolve(search: &Search, gateway: &Gateway, page: &Page) -> Result<(), Declined> {
    let mut resolver = Resolver {
        search,
        gateway,
        grant: Grant::administrator("resolution"),
        made: Vec::new(),
        retracted: Vec::new(),
    };
    for (logged, _) in page.records() {
        resolver.take(logged.to_record(), logged.address).await?;
    }
    gateway.derive("services/resolution", resolver.made, resolver.retracted).await.map_err(failure)
}
