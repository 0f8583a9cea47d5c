//! The routes `search`, `vectors` and `resolution`. An index keeps its place in the log in its own files.

use super::Services;
use crate::routes::post::Post;
use crate::routes::session::drive;
use futures_lite::FutureExt;
use starplane_pipeline::Gateway;
use starplane_runtime::Watermark;
use starplane_services::resolution;
use starplane_services::search::Indexer;
use starplane_services::vectors::{Vectors, is_embedding};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::{Instant, sleep_until, timeout};

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// Unless someone waits, what is new can be searched this soon; or, while the index is behind, that soon.
const FRESH: Duration = Duration::from_secs(1);
const STALE: Duration = Duration::from_secs(30);
const SAVE_VECTORS: Duration = Duration::from_secs(300);

fn run(work: impl Future<Output = Outcome>) -> Result<(), String> {
    drive(work).map_err(|error| error.to_string())?.map_err(|error| error.to_string())
}

pub(super) fn search(post: &Post, gateway: &Gateway) -> Result<(), String> {
    run(async {
        let mut indexer = Indexer::open(gateway, post.take_rewind())?;
        let (search, committed, mut dirtied) =
            (indexer.search.clone(), gateway.store().committed(), Instant::now());
        post.stand(&search.indexed, search.clone());
        while !post.is_stopping() {
            let (position, indexed) = (indexer.position, search.indexed.get());
            let is_behind = position < committed.get();
            let is_awaited = (indexed + 1..=position).contains(&search.wanted.get());
            if !indexer.is_dirty {
                dirtied = Instant::now();
            }
            if indexer.is_dirty
                && (is_awaited || dirtied.elapsed() >= if is_behind { STALE } else { FRESH })
            {
                indexer.commit()?;
            } else if is_behind {
                indexer.add(&post.read(gateway, position, Indexer::wants).await?).await?;
            } else {
                let due = async {
                    match indexer.is_dirty {
                        true => {
                            sleep_until(dirtied + FRESH)
                                .or(search.wanted.reached(indexed + 1))
                                .await
                        }
                        false => std::future::pending().await,
                    }
                };
                committed.reached(position + 1).or(post.stopping()).or(due).await;
            }
        }
        // A merge that is cut short is only begun again, so a node does not wait for one.
        Ok(if gateway.plan().is_batch { indexer.finish() } else { indexer.commit() }?)
    })
}

pub(super) fn vectors(post: &Post, gateway: &Gateway) -> Result<(), String> {
    let model = &gateway.plan().services.embeddings.as_ref().expect("it has this route").model;
    let (vectors, start) = Vectors::open(gateway, model, post.take_rewind());
    let (vectors, position, committed) =
        (Arc::new(vectors), Watermark::new(start), gateway.store().committed());
    post.stand(&position, vectors.clone());
    run(async {
        let (mut saved, mut saved_at) = (start, Instant::now());
        loop {
            committed.reached(position.get() + 1).or(post.stopping()).await;
            if saved != position.get() && (post.is_stopping() || saved_at.elapsed() > SAVE_VECTORS)
            {
                vectors.save(position.get())?;
                (saved, saved_at) = (position.get(), Instant::now());
            }
            if post.is_stopping() {
                return Ok(());
            }
            let page = post.read(gateway, position.get(), is_embedding).await?;
            vectors.add(&page)?;
            position.raise(page.end);
        }
    })
}

pub(super) fn resolution(post: &Post, gateway: &Gateway) -> Result<(), String> {
    post.follow(gateway, resolution::wants, async |page| {
        loop {
            // A restart of the route `search` replaces its handle.
            match Services(gateway).search() {
                Ok(search) if timeout(FRESH, search.indexed.reached(page.end)).await.is_ok() => {
                    return Ok(resolution::resolve(&search, gateway, page).await?);
                }
                Ok(_) => {}
                Err(_) => tokio::time::sleep(FRESH / 20).await,
            }
        }
    })
}
