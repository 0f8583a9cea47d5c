//! Copying a StarIntel database into the store, from where the last import of it ended.

use super::database::{Change, Changes, Database};
use crate::memo;
use crate::routes::session::{Break, Session, drive};
use bytes::Bytes;
use futures_lite::future::try_zip;
use serde::{Deserialize, Serialize};
use starplane_codec::json;
use starplane_pipeline::transport::CouchPlan;
use starplane_pipeline::{Answer, EngineError, Gateway, Tally};
use starplane_runtime::Stopped;
use starplane_store::Intent;
use xxhash_rust::xxh3::xxh3_64;

const PAGE_ROWS: usize = 1000;

#[derive(Serialize, Deserialize)]
struct Checkpoint {
    database: String,
    since: String,
}

/// Imports the database at `url`, or else the plan's own, on this thread. `report` is given each
/// answer.
pub fn import_here(
    gateway: &Gateway,
    url: Option<&str>,
    mut report: impl FnMut(Answer),
) -> Result<Tally, EngineError> {
    let report = |answer| {
        report(answer);
        std::future::ready(())
    };
    drive(import(gateway, url, report))
        .map_err(|error| EngineError::Impossible(error.to_string()))?
}

pub(crate) async fn import<F: Future<Output = ()>>(
    gateway: &Gateway,
    url: Option<&str>,
    report: impl FnMut(Answer) -> F,
) -> Result<Tally, EngineError> {
    let (own, before) = (gateway.plan().couchdb.as_ref(), gateway.derivation());
    let plan = match url.map(|url| CouchPlan::new(url, None)) {
        Some(Ok(plan)) => {
            Ok(CouchPlan { tls: own.map(|it| it.tls.clone()).unwrap_or_default(), ..plan })
        }
        Some(Err(fix)) => Err(format!("that is not a database's URL; {fix}")),
        None => own
            .cloned()
            .ok_or("name the database's URL, or a configuration that has `[couchdb]`".into()),
    };
    let copied = copy(gateway, &plan.map_err(EngineError::Impossible)?, report).await;
    // A new version may leave the transform service something to retract.
    gateway.settle(copied.map_err(|cause| EngineError::Impossible(cause.to_string()))? | 1).await?;
    Ok(Tally { derivation: gateway.derivation() - before, ..Tally::default() })
}

/// Returns a bit for each actor that was given work.
async fn copy<F: Future<Output = ()>>(
    gateway: &Gateway,
    plan: &CouchPlan,
    mut report: impl FnMut(Answer) -> F,
) -> Session<u64> {
    let (database, folder) = (Database::new(plan, &plan.database)?, &gateway.plan().data_dir);
    let file = format!("import-{:016x}.json", xxh3_64(database.address.as_bytes()));
    let saved: Option<Checkpoint> = memo::read(folder, &file).map_err(Break::Mistake)?;
    database.open(false).await?;
    let (mut page, mut actors) =
        (database.changes(saved.as_ref().map_or("0", |it| &it.since), PAGE_ROWS).await?, 0);
    while !page.results.is_empty() {
        let Changes { results, last_seq: since } = page;
        let storing = async {
            let answer = store(gateway, &results).await?;
            let checkpoint =
                Checkpoint { database: database.address.clone(), since: since.clone() };
            actors |= answer.actors;
            report(answer).await;
            let (folder, file) = (folder.clone(), file.clone());
            let saving =
                tokio::task::spawn_blocking(move || memo::write(&folder, &file, &checkpoint));
            saving.await.map_err(|_| Stopped)?.map_err(Break::Outage)
        };
        (_, page) = try_zip(storing, database.changes(&since, PAGE_ROWS)).await?;
    }
    Ok(actors)
}

async fn store(gateway: &Gateway, changes: &[Change]) -> Result<Answer, Stopped> {
    let (mut documents, store) = (Vec::new(), gateway.store());
    let mut deletions = store.batch(Bytes::new(), Vec::new());
    for Change { id, deleted, doc } in changes.iter().filter(|it| !it.id.starts_with('_')) {
        let body = doc.as_ref().map_or(&b"null"[..], |it| it.get().as_bytes());
        let object = Some(body).filter(|it| json::is_object(it, gateway.plan().limits.depth_max));
        let is_servers = |it: &[u8]| {
            json::find(it, "dtype").is_none()
                && json::find(it, "type").is_some_and(|it| it.starts_with(b"\"_server_"))
        };
        if *deleted {
            deletions.delete_imported(id);
        } else if !object.is_some_and(is_servers) {
            let public =
                object.map_or_else(|| body.into(), |it| json::restamp(it, json::is_servers, b""));
            documents.push((format!("couchdb:{id}").into(), public));
        }
    }
    let deletions = deletions.finish();
    let records = documents
        .iter()
        .map(|(origin, body): &(std::sync::Arc<str>, Vec<u8>)| (origin.clone(), &body[..]));
    let answer = gateway.submit_records(Intent::Import, records.collect::<Vec<_>>()).await?;
    store.submit(deletions).await?.await?;
    Ok(answer)
}
