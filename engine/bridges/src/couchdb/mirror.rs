//! The route that keeps a database in step with the log.
//!
//! New documents are simply written, in several requests at once. The rest are then reconciled in
//! the log's order, so that a deletion cannot pass the document that it deletes.

use super::database::{Database, Row};
use super::reconcile::{Report, for_couchdb};
use crate::routes::post::Post;
use crate::routes::session::{Break, Session};
use futures_util::future::try_join_all;
use futures_util::{TryStreamExt, stream};
use starplane_codec::json;
use starplane_pipeline::transport::Count;
use starplane_pipeline::{Gateway, Page};
use starplane_store::{Kind, Logged};
use std::time::Duration;

const REQUEST_DOCUMENTS: usize = 1000;
const PAGES_IN_FLIGHT: usize = 3;
/// With nothing to write, it looks this often whether the database is still there.
const PROBE_EVERY: Duration = Duration::from_secs(3);

/// One session.
pub(crate) async fn mirror(post: &Post, gateway: &Gateway) -> Session {
    let (plan, cursor) =
        (gateway.plan().couchdb.as_ref().expect("it has this route"), &post.transport.cursor);
    let (database, committed) =
        (&Database::new(plan, &plan.database)?, gateway.store().committed());
    // A database that has gone took with it what the cursor has passed.
    database.open(cursor.get() == 0).await?;
    post.count(Count::Connections, 1);
    post.ready();
    // What an earlier run left may have been written already, here or by another node.
    let doubtful_below = if cursor.get() > 0 { gateway.opened() } else { 0 };
    let is_wanted = |it: &Logged| {
        it.label.kind.is_document() || it.label.kind == Kind::Tombstone && it.replaces.is_some()
    };
    let pages = stream::try_unfold(cursor.get(), async |position| {
        let page = post.next_page(gateway, position, is_wanted).await?;
        let end = page.as_ref().map(|it| it.end);
        Ok::<_, Break>(page.zip(end))
    });
    let mut created = std::pin::pin!(
        pages
            .map_ok(|page| create(post, database, page, doubtful_below))
            .try_buffered(PAGES_IN_FLIGHT)
    );
    loop {
        (cursor.get() >= committed.get()).then(|| post.working());
        match tokio::time::timeout(PROBE_EVERY, created.try_next()).await {
            Err(_) if cursor.get() >= committed.get() => database.open(false).await?,
            Err(_) => {}
            Ok(next) => {
                let Some((end, unsettled, refused)) = next? else { return Ok(()) };
                refused.file(post, gateway).await?;
                database.reconcile(post, gateway, &unsettled).await?;
                cursor.raise(end);
                post.working();
            }
        }
    }
}

/// Writes a page's new documents. Returns its end, the IDs that need more care, and the refusals.
async fn create(
    post: &Post,
    database: &Database,
    page: Page,
    doubtful_below: u64,
) -> Session<(u64, Vec<String>, Report)> {
    let id = |logged: &Logged| json::decode(logged.id_token()).into_owned();
    let (mut new, others): (Vec<_>, Vec<_>) = page
        .records()
        .map(|it| it.0)
        .partition(|it| it.replaces.is_none() && !id(it).starts_with('_'));
    let (mut unsettled, mut report) =
        (others.iter().map(id).collect::<Vec<_>>(), Report::default());
    // CouchDB would take a new document over a deletion without a conflict.
    let doubtful: Vec<_> =
        new.iter().take_while(|it| it.address.get() < doubtful_below).map(id).collect();
    let mut deleted =
        database.deleted(&Vec::from_iter(doubtful.iter().map(String::as_str))).await?.into_iter();
    for logged in new.extract_if(.., |_| deleted.next() == Some(true)) {
        report.add(
            logged.body,
            "$",
            "another writer has deleted it; to bring it back, send a higher `version`",
        );
    }
    let bodies: Vec<_> = new.iter().map(|it| for_couchdb(it.body, b"")).collect();
    let rows =
        try_join_all(bodies.chunks(REQUEST_DOCUMENTS).map(|some| database.write(some))).await?;
    for (row, logged) in rows.into_iter().flatten().zip(&new) {
        match row {
            Row::Written => {
                post.count(Count::Sent, 1);
                post.count(Count::SentBytes, logged.body.len() as u64);
            }
            Row::Conflict => unsettled.push(id(logged)),
            Row::Refused(reason) => report.refused(logged.body, &reason),
        }
    }
    Ok((page.end, unsettled, report))
}
