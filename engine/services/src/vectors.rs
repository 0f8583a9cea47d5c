//! Embeddings: the documents that hold them, and the index that finds those which are alike.
//!
//! The index is USearch's HNSW. Each dataset has one for its public documents and one for the others, so
//! that a narrow key gets its own best matches.

use crate::{derived_from, failure, private_folder, tree_of};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use starplane_codec::id;
use starplane_pipeline::{Declined, Gateway, Grant, Page, Scope};
use starplane_runtime::lock;
use starplane_store::{Address, Kind, Logged};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use usearch::{Index, IndexOptions, MetricKind, ScalarKind};
use xxhash_rust::xxh3::xxh3_64;

const FOLDER: &str = "vectors";
const MANIFEST: &str = "manifest.json";
const VERSION: u32 = 1;
const TOOL: &str = "starplane.embeddings.v1";
/// What every document of a model's making has among its `labels`.
pub const MODEL_LABELLED: &str = "model-labelled";

/// Whether a record is an embedding that this store has made, or the deletion of one.
pub fn is_embedding(logged: &Logged) -> bool {
    matches!(logged.label.kind, Kind::Derived | Kind::Tombstone)
        && logged.id_token().starts_with(b"\"embedding:")
}

/// The ID of the embedding of the document with this one.
pub fn embedding_id(source: &str) -> String {
    id::of_identity("embedding", &[("document", source)])
}

/// The document that holds a source's vector. `digest` stands for the text that the model was given.
pub fn embedding(source: &Value, model: &str, digest: &str, vector: &[f32]) -> Value {
    let (of, data) = (
        source["_id"].as_str().unwrap_or_default(),
        json!({ "method": "embedding", "input_ids": [source["_id"]] }),
    );
    let mut document = derived_from(source, (&embedding_id(of), "analysis"), TOOL, data);
    let bytes: Vec<_> = vector.iter().flat_map(|it| it.to_le_bytes()).collect();
    (document["provenance"]["model"], document["provenance"]["prompt_hash"]) =
        (model.into(), digest.into());
    (document["labels"], document["extensions"]) =
        (json!([MODEL_LABELLED]), json!({ "vector": BASE64_STANDARD.encode(bytes) }));
    document
}

/// The vector in such a document, if it is of this model.
pub fn vector_of(embedding: &Value, model: &str) -> Option<Vec<f32>> {
    let text = embedding["extensions"]["vector"]
        .as_str()
        .filter(|_| embedding["provenance"]["model"] == model)?;
    Some(
        BASE64_STANDARD
            .decode(text)
            .ok()?
            .as_chunks()
            .0
            .iter()
            .map(|it| f32::from_le_bytes(*it))
            .collect(),
    )
}

/// A dataset, whether they are restricted, and how long its vectors are.
type Shelf = (String, bool, usize);

#[derive(Serialize, Deserialize)]
struct Manifest {
    /// The version, the store and the model. If any differs, the index is rebuilt.
    basis: (u32, u64, String),
    position: u64,
    shelves: Vec<Shelf>,
}

/// The handle of the index. Its keys are the addresses of embeddings in the log.
pub struct Vectors {
    folder: PathBuf,
    basis: (u32, u64, String),
    shelves: Mutex<BTreeMap<Shelf, Index>>,
}

fn new_index(dimensions: usize) -> io::Result<Index> {
    let options = IndexOptions {
        dimensions,
        metric: MetricKind::Cos,
        quantization: ScalarKind::BF16,
        ..IndexOptions::default()
    };
    Index::new(&options).map_err(io::Error::other)
}

fn text(path: &Path) -> io::Result<&str> {
    path.to_str().ok_or_else(|| io::Error::other("the data directory's path is not UTF-8"))
}

impl Vectors {
    /// Opens the index, and says where in the log it goes on from. It is begun afresh if it cannot be
    /// used, or if it `rewinds`.
    pub fn open(gateway: &Gateway, model: &str, rewinds: bool) -> (Self, u64) {
        let (folder, store) = (gateway.plan().data_dir.join(FOLDER), gateway.store());
        let vectors =
            Self { folder, basis: (VERSION, store.id(), model.into()), shelves: Mutex::default() };
        let load = || {
            let saved: Manifest =
                serde_json::from_slice(&std::fs::read(vectors.folder.join(MANIFEST)).ok()?).ok()?;
            let shelf = |shelf: Shelf| {
                let index = new_index(shelf.2).ok()?;
                index.load(text(&vectors.path(&shelf)).ok()?).ok().map(|()| (shelf, index))
            };
            (saved.basis == vectors.basis && saved.position <= store.committed().get())
                .then_some(())?;
            *lock(&vectors.shelves) =
                saved.shelves.into_iter().map(shelf).collect::<Option<_>>()?;
            Some(saved.position)
        };
        let position = if rewinds { 0 } else { load().unwrap_or(0) };
        (vectors, position)
    }

    fn path(&self, shelf: &Shelf) -> PathBuf {
        self.folder.join(format!(
            "{:016x}.usearch",
            xxh3_64(json!([self.basis, shelf]).to_string().as_bytes())
        ))
    }

    /// Takes the next page of embeddings. It may have had it before.
    pub fn add(&self, page: &Page) -> io::Result<()> {
        for (logged, is_restricted) in page.records() {
            let vector = vector_of(&tree_of(&logged.to_record()), &self.basis.2);
            let (mut shelves, key) = (lock(&self.shelves), logged.address.get());
            for (index, earlier) in shelves.values().flat_map(|it| Some(it).zip(logged.replaces)) {
                index.remove(earlier.get()).map_err(io::Error::other)?;
            }
            let Some(vector) = vector.filter(|it| !it.is_empty()) else { continue };
            let index = match shelves.entry((logged.dataset().into(), is_restricted, vector.len()))
            {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(place) => place.insert(new_index(vector.len())?),
            };
            if index.size() == index.capacity() {
                index.reserve(64 + index.capacity() * 3 / 2).map_err(io::Error::other)?;
            }
            if !index.contains(key) {
                index.add(key, &vector).map_err(io::Error::other)?;
            }
        }
        Ok(())
    }

    /// Saves it, as having all of the log below `position`.
    pub fn save(&self, position: u64) -> io::Result<()> {
        private_folder(&self.folder)?;
        let replace = |path: PathBuf, write: &dyn Fn(&Path) -> io::Result<()>| {
            let draft = tempfile::NamedTempFile::new_in(&self.folder)?;
            write(draft.path()).and_then(|()| draft.as_file().sync_all())?;
            draft
                .persist(path)
                .map_err(io::Error::from)
                .and_then(|_| std::fs::File::open(&self.folder)?.sync_all())
        };
        let shelves = lock(&self.shelves);
        for (shelf, index) in shelves.iter() {
            replace(self.path(shelf), &|draft| index.save(text(draft)?).map_err(io::Error::other))?;
        }
        let manifest = json!(Manifest {
            basis: self.basis.clone(),
            position,
            shelves: shelves.keys().cloned().collect()
        });
        replace(self.folder.join(MANIFEST), &|draft| std::fs::write(draft, manifest.to_string()))
    }

    /// The documents whose vectors are nearest to one, each with its cosine, within a grant and any
    /// `datasets`.
    pub async fn nearest(
        &self,
        gateway: &Gateway,
        grant: &Grant,
        vector: &[f32],
        datasets: &[String],
        limit: usize,
    ) -> Result<Vec<(f32, Value)>, Declined> {
        let is_open = |(dataset, is_restricted, dimensions): &Shelf| {
            let is_meant =
                *dimensions == vector.len() && (datasets.is_empty() || datasets.contains(dataset));
            is_meant && grant.covers(dataset) && (!is_restricted || grant.has(Scope::Restricted))
        };
        let mut found = Vec::new();
        for (_, index) in lock(&self.shelves).iter().filter(|it| is_open(it.0)) {
            // Some may have been deleted or changed since.
            let matches = index.search(vector, 2 * limit).map_err(failure)?;
            found.extend(
                matches
                    .distances
                    .into_iter()
                    .zip(matches.keys.into_iter().filter_map(Address::new)),
            );
        }
        found.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut nearest = Vec::new();
        for (distance, address) in found {
            let current = gateway.store().still_current(&[address]).await.map_err(failure)?.pop();
            let source = current
                .and_then(|it| Some(tree_of(&it.1)["data"]["input_ids"][0].as_str()?.to_owned()));
            let source = gateway.find(grant, &source.unwrap_or_default()).await.map_err(failure)?;
            nearest.extend(source.map(|it| (1.0 - distance, tree_of(&it))));
            if nearest.len() == limit {
                break;
            }
        }
        Ok(nearest)
    }
}
