//! Keeping the index up with the log. Its place in the log is part of each of its commits, so after a
//! crash it goes on from there, and nothing is missed or doubled.

use super::{Fields, Search};
use crate::{private_folder, tree_of, vectors};
use serde::{Deserialize, Serialize};
use starplane_pipeline::{Gateway, Page};
use starplane_runtime::{Budget, Permit, Watermark};
use starplane_store::{Kind, Logged};
use std::path::Path;
use std::sync::Arc;
use tantivy::directory::MmapDirectory;
use tantivy::{Document, Index, IndexWriter, ReloadPolicy, TantivyDocument, Term};

/// The folder of the data directory that it is in.
const FOLDER: &str = "search";
/// Raise this when what is indexed changes. Older indexes are then rebuilt.
const VERSION: u32 = 1;
const QUEUED_BYTES_MAX: usize = 8 << 20;

/// What an index is of. If any of it differs, the index is rebuilt.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Basis {
    version: u32,
    store: u64,
    /// The datasets and dtypes that are restricted by their routes.
    restricted: Vec<(String, Vec<String>)>,
}

/// The one writer of the index.
pub struct Indexer {
    /// What reads it.
    pub search: Arc<Search>,
    /// All of the log below this has been given to it.
    pub position: u64,
    /// Whether that is more than can be searched.
    pub is_dirty: bool,
    basis: Basis,
    writer: IndexWriter<Queued>,
    queue: Budget,
}

/// A document on its way to tantivy's threads. Their queue is bounded only in count, so this holds a
/// share of a bound in bytes.
struct Queued {
    entry: TantivyDocument,
    _share: Arc<Permit>,
}

impl Document for Queued {
    type Value<'a> = <TantivyDocument as Document>::Value<'a>;
    type FieldsValuesIter<'a> = <TantivyDocument as Document>::FieldsValuesIter<'a>;

    fn iter_fields_and_values(&self) -> Self::FieldsValuesIter<'_> {
        self.entry.iter_fields_and_values()
    }
}

impl Indexer {
    /// Opens the index of an engine's store. It is begun afresh if it cannot be used, or if it `rewinds`.
    pub fn open(gateway: &Gateway, rewinds: bool) -> tantivy::Result<Self> {
        let (plan, routes) = (gateway.plan(), gateway.plan().route_list());
        let restricted = routes
            .into_iter()
            .filter(|it| it.restricted && it.tool.is_none())
            .map(|it| (it.dataset, it.dtypes));
        let basis = Basis {
            version: VERSION,
            store: gateway.store().id(),
            restricted: restricted.collect(),
        };
        let folder = plan.data_dir.join(FOLDER);
        if rewinds && folder.exists() {
            std::fs::remove_dir_all(&folder)?;
        }
        Self::resume(gateway, &folder, &basis).or_else(|error| {
            tracing::warn!("rebuilding {} from the log: {error}", folder.display());
            std::fs::remove_dir_all(&folder)?;
            Self::resume(gateway, &folder, &basis)
        })
    }

    fn resume(gateway: &Gateway, folder: &Path, basis: &Basis) -> tantivy::Result<Self> {
        private_folder(folder)?;
        let (fields, plan) = (Fields::default(), gateway.plan());
        let index = Index::open_or_create(MmapDirectory::open(folder)?, fields.schema.clone())?;
        Fields::prepare(&index);
        let saved = index
            .load_metas()?
            .payload
            .map(|it| serde_json::from_str::<(Basis, u64)>(&it))
            .transpose()?;
        let position = match saved {
            None => 0,
            Some((own, position))
                if own == *basis && position <= gateway.store().committed().get() =>
            {
                position
            }
            Some(_) => {
                return Err(std::io::Error::other(
                    "it is of another log, version or set of restrictions",
                )
                .into());
            }
        };
        let reader = index.reader_builder().reload_policy(ReloadPolicy::Manual).try_into()?;
        let threads = plan.cores.pins(&plan.cores.services).len().clamp(1, 4);
        let writer = index.writer_with_num_threads(threads, plan.services.search_bytes_max)?;
        let search = Search {
            fields,
            index,
            reader,
            indexed: Watermark::new(position),
            wanted: Watermark::default(),
        };
        Ok(Self {
            search: search.into(),
            position,
            is_dirty: false,
            basis: basis.clone(),
            writer,
            queue: Budget::new(QUEUED_BYTES_MAX),
        })
    }

    /// Whether it takes a record.
    pub fn wants(logged: &Logged) -> bool {
        logged.label.kind.has_id()
    }

    /// Takes the next page of the log.
    pub async fn add(&mut self, page: &Page) -> tantivy::Result<()> {
        let fields = &self.search.fields;
        let share =
            Arc::new(self.queue.acquire(page.records().map(|it| it.0.body.len()).sum()).await);
        for (logged, is_restricted) in page.records() {
            if logged.replaces.is_some() {
                self.writer.delete_term(Term::from_field_u64(fields.name, logged.name.number()));
            }
            if logged.label.kind != Kind::Tombstone && !vectors::is_embedding(&logged) {
                let document = serde_json::from_slice(logged.body)
                    .unwrap_or_else(|_| tree_of(&logged.to_record()));
                let entry = fields.entry(
                    document,
                    [logged.name.number(), logged.address.get()],
                    is_restricted,
                );
                self.writer.add_document(Queued { entry, _share: share.clone() })?;
            }
            self.is_dirty = true;
        }
        self.position = page.end;
        if !self.is_dirty {
            self.search.indexed.raise(page.end);
        }
        Ok(())
    }

    /// Makes all that it has taken durable and searchable.
    pub fn commit(&mut self) -> tantivy::Result<()> {
        if std::mem::take(&mut self.is_dirty) {
            let mut commit = self.writer.prepare_commit()?;
            commit.set_payload(&serde_json::to_string(&(&self.basis, self.position))?);
            commit.commit()?;
            self.search.reader.reload()?;
            self.search.indexed.raise(self.position);
        }
        Ok(())
    }

    /// Commits, and waits for its merges.
    pub fn finish(mut self) -> tantivy::Result<()> {
        self.commit()?;
        self.writer.wait_merging_threads()
    }
}
