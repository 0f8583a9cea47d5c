//! Making CouchDB's revision of an ID agree with the store's, unless it is another writer's.

use super::database::{Database, Row};
use crate::routes::post::Post;
use crate::routes::session::{Break, Session};
use futures_util::future::try_join_all;
use serde_json::Value;
use starplane_codec::json::{self, Decimal};
use starplane_codec::{Category, Refusal};
use starplane_pipeline::Gateway;
use starplane_pipeline::transform::HttpUrl;
use starplane_pipeline::transport::{CouchPlan, Count};
use starplane_store::{Kind, Record};
use std::cmp::Ordering;
use std::sync::Arc;

pub(crate) const IDS_AT_ONCE: usize = 256;
/// How often a race for a revision may be lost, before that counts as an outage.
const RACES_MAX: usize = 8;
const DEPTH_MAX: u32 = 1000;

/// A document as it is sent. A server would act on its own keys, so a sender's are left out.
pub(super) fn for_couchdb(document: &[u8], servers: &[u8]) -> Vec<u8> {
    json::restamp(document, json::is_servers, servers)
}

/// Documents that are stored here, and will not be in CouchDB.
#[derive(Default)]
pub(super) struct Report(Vec<(Arc<str>, Refusal, Vec<u8>)>);

impl Report {
    pub fn add(&mut self, body: &[u8], path: &str, problem: &str) {
        let problem = format!("it is stored, but CouchDB does not have it so: {problem}");
        self.0.push((
            CouchPlan::MIRROR.into(),
            Refusal::new(Category::ProcessingFailure, path, problem),
            body.into(),
        ));
    }

    pub fn refused(&mut self, body: &[u8], reason: &str) {
        self.add(body, "$", &format!("it was refused ({reason})"));
    }

    pub async fn file(self, post: &Post, gateway: &Gateway) -> Session {
        post.warn(
            Count::RecordsRefused,
            self.0.len() as u64,
            "a document cannot go to CouchDB; see `starplane quarantine list`",
        );
        Ok(gateway.set_aside(self.0).await?)
    }
}

/// A revision in CouchDB.
struct Theirs<'a> {
    body: &'a [u8],
    public: Vec<u8>,
}

impl<'a> Theirs<'a> {
    fn new(body: &'a [u8]) -> Option<Self> {
        json::is_object(body, DEPTH_MAX).then(|| Self { body, public: Self::public(body) })
    }

    /// A server gives every document `extensions`, so each is given some.
    fn public(document: &[u8]) -> Vec<u8> {
        for_couchdb(document, br#""_server_":0"#)
    }

    fn says(&self, record: &Record) -> bool {
        if !record.label.kind.is_document() {
            return false;
        }
        let ours = Self::public(&record.body);
        // CouchDB rounds a fraction to a double.
        let rounded = |body: &[u8]| serde_json::from_slice::<Value>(body).ok();
        json::meaning(&ours) == json::meaning(&self.public)
            || rounded(&ours).is_some_and(|it| Some(it) == rounded(&self.public))
    }

    fn version(&self) -> Option<Decimal<'a>> {
        json::find(self.body, "version")
            .filter(|it| matches!(it[0], b'-' | b'0'..=b'9'))
            .map(Decimal::new)
    }

    /// Whether the store once had it under this ID.
    async fn came_before(&self, ours: &Record, gateway: &Gateway) -> Session<bool> {
        let (mut log, mut before) = (gateway.store().read_ahead(), ours.replaces);
        while let Some(address) = before {
            let record = log.get(address, std::iter::empty).await?;
            if self.says(&record) {
                return Ok(true);
            }
            before = record.replaces;
        }
        Ok(false)
    }
}

/// What to do about one ID.
enum Step {
    Leave,
    Write(Vec<u8>),
    Report(&'static str, &'static str),
}

async fn step(gateway: &Gateway, ours: &Record, theirs: Option<&[u8]>) -> Session<Step> {
    let (kind, other) = (
        ours.label.kind,
        "another writer has other content at this version; compare them, and send a higher `version`",
    );
    let theirs = match theirs.map(Theirs::new) {
        _ if kind == Kind::Tombstone && theirs.is_none() => return Ok(Step::Leave),
        _ if ours.id().starts_with('_') => {
            return Ok(Step::Report("$._id", "an ID there cannot start with `_`"));
        }
        None => return Ok(Step::Write(for_couchdb(&ours.body, b""))),
        Some(None) => return Ok(Step::Report("$", other)),
        Some(Some(theirs)) if theirs.says(ours) => return Ok(Step::Leave),
        Some(Some(theirs)) => theirs,
    };
    let standing = match theirs.version().map_or(Ordering::Equal, |it| ours.version().cmp(&it)) {
        _ if theirs.came_before(ours, gateway).await? => Ordering::Greater,
        _ if kind == Kind::Placeholder => Ordering::Less,
        _ if kind != Kind::Tombstone
            && HttpUrl::made_placeholder(&for_couchdb(theirs.body, b"")) =>
        {
            Ordering::Greater
        }
        standing => standing,
    };
    Ok(match standing {
        Ordering::Less => Step::Leave,
        Ordering::Equal => Step::Report("$", other),
        Ordering::Greater => {
            let rest = match kind {
                Kind::Tombstone => {
                    serde_json::json!({ "_id": ours.id(), "_deleted": true }).to_string().into()
                }
                _ => for_couchdb(&ours.body, &json::servers_members(theirs.body)),
            };
            let revision = json::find(theirs.body, "_rev").unwrap_or(b"null");
            Step::Write([br#"{"_rev":"#, revision, b",", &rest[1..]].concat())
        }
    })
}

impl Database {
    /// The valid documents that it has under these IDs, where the store has none or another.
    pub async fn differing(&self, gateway: &Gateway, ids: &[&str]) -> Session<Vec<Vec<u8>>> {
        let (revisions, plan) = (self.read(ids).await?, gateway.plan());
        let records = try_join_all(ids.iter().map(|id| gateway.store().get(id))).await?;
        let mut validator = plan.validator(plan.limits);
        let differing = revisions.iter().zip(records).filter_map(|(theirs, ours)| {
            let theirs = Theirs::new(theirs.as_ref()?.get().as_bytes())?;
            ours.is_none_or(|it| !theirs.says(&it)).then(|| for_couchdb(theirs.body, b""))
        });
        Ok(differing.filter(|it| validator.check(it).is_ok()).collect())
    }

    /// Brings these IDs up to what the store has now.
    pub(super) async fn reconcile(
        &self,
        post: &Post,
        gateway: &Gateway,
        ids: &[String],
    ) -> Session {
        let mut ids: Vec<_> = ids.iter().map(String::as_str).collect();
        ids.sort_unstable();
        ids.dedup();
        for some in ids.chunks(IDS_AT_ONCE) {
            let (mut left, mut report) = (some.to_vec(), Report::default());
            for _ in 0..RACES_MAX {
                if !left.is_empty() {
                    left = self.attempt(post, gateway, &left, &mut report).await?;
                }
            }
            if !left.is_empty() {
                return Err(Break::Outage(format!(
                    "another writer keeps changing a document at {}",
                    self.address
                )));
            }
            report.file(post, gateway).await?;
        }
        Ok(())
    }

    /// Returns the IDs that another writer changed meanwhile.
    async fn attempt<'a>(
        &self,
        post: &Post,
        gateway: &Gateway,
        ids: &[&'a str],
        report: &mut Report,
    ) -> Session<Vec<&'a str>> {
        // In this order, anything of ours that is read there is no newer than what is read here.
        let revisions = self.read(ids).await?;
        let records = try_join_all(ids.iter().map(|id| gateway.store().get(id))).await?;
        let known = ids
            .iter()
            .zip(&revisions)
            .zip(&records)
            .filter_map(|((&id, theirs), ours)| Some((id, theirs, ours.as_ref()?)));
        let steps = try_join_all(known.map(async |(id, theirs, ours)| {
            Session::Ok((
                id,
                ours,
                step(gateway, ours, theirs.as_ref().map(|it| it.get().as_bytes())).await?,
            ))
        }));
        let (mut bodies, mut written, mut lost) = (Vec::new(), Vec::new(), Vec::new());
        for (id, ours, step) in steps.await? {
            match step {
                Step::Leave => {}
                Step::Report(path, problem) => report.add(&ours.body, path, problem),
                Step::Write(body) => {
                    bodies.push(body);
                    written.push((id, ours));
                }
            }
        }
        for (row, (id, ours)) in self.write(&bodies).await?.into_iter().zip(written) {
            match row {
                Row::Written => post.count(Count::Sent, 1),
                Row::Conflict => lost.push(id),
                Row::Refused(reason) => report.refused(&ours.body, &reason),
            }
        }
        Ok(lost)
    }
}
