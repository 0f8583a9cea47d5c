//! The route `embeddings`: it keeps a vector in the log for the current text of each document.

use super::model::{Miss, Model};
use crate::routes::post::Post;
use crate::routes::session::Session;
use serde_json::Value;
use starplane_codec::json::decode;
use starplane_pipeline::transport::Count;
use starplane_pipeline::{Derived, Gateway, Page, Scope};
use starplane_services::prose::prose;
use starplane_services::tree_of;
use starplane_services::vectors::{embedding, embedding_id, is_embedding, vector_of};
use starplane_store::{Address, Kind, Logged};
use xxhash_rust::xxh3::xxh3_128;

const ORIGIN: &str = "services/embeddings";
/// A text that is refused is halved, until it is shorter than this.
const TEXT_BYTES_MIN: usize = 64;

/// A document that needs a vector.
struct Need {
    cause: Address,
    restricted: bool,
    source: Value,
    text: String,
}

struct Embedder<'a> {
    post: &'a Post,
    gateway: &'a Gateway,
    model: Model<'a>,
}

impl Need {
    fn digest(&self) -> String {
        format!("{:032x}", xxh3_128(self.text.as_bytes()))
    }

    fn met(&self, model: &str, vector: &[f32]) -> Derived {
        Derived {
            cause: self.cause,
            restricted: self.restricted,
            document: embedding(&self.source, model, &self.digest(), vector),
        }
    }
}

impl Embedder<'_> {
    async fn take(&self, page: &Page) -> Session {
        let (plan, store) = (self.model.plan, self.gateway.store());
        let (mut needs, mut made, mut retracted) = (Vec::new(), Vec::new(), Vec::new());
        for (logged, restricted) in page.records() {
            let (id, cause) = (decode(logged.id_token()), logged.address);
            if store.locate(&id).await?.is_none_or(|it| it.0 != cause) {
                continue;
            }
            let is_meant = logged.label.kind != Kind::Tombstone
                && plan.grant.covers(&logged.dataset())
                && plan.dtypes.iter().any(|it| logged.is_of(it));
            let is_withheld = is_meant && restricted && !plan.grant.has(Scope::Restricted);
            self.post.count(Count::Withheld, is_withheld.into());
            let source =
                if is_meant && !is_withheld { tree_of(&logged.to_record()) } else { Value::Null };
            let need =
                Need { cause, restricted, text: prose(&source, plan.input_bytes_max), source };
            let earlier = store
                .get(&embedding_id(&id))
                .await?
                .filter(|it| it.label.kind == Kind::Derived)
                .map(|it| tree_of(&it));
            match earlier
                .as_ref()
                .filter(|it| it["provenance"]["prompt_hash"] == need.digest())
                .and_then(|it| vector_of(it, &plan.model))
            {
                Some(vector) => made.push(need.met(&plan.model, &vector)),
                None if need.text.is_empty() => {
                    retracted.extend(earlier.map(|_| (embedding_id(&id), cause)))
                }
                None => needs.push(need),
            }
        }
        self.gateway.derive(ORIGIN, made, retracted).await?;
        for batch in needs.chunks(plan.batch_size) {
            self.meet(batch).await?;
        }
        Ok(())
    }

    async fn meet(&self, batch: &[Need]) -> Session {
        let (mut made, mut retracted, model) = (Vec::new(), Vec::new(), &self.model.plan.model);
        let id = |need: &Need| need.source["_id"].as_str().unwrap_or_default().to_owned();
        self.gateway.audit().documents_read(
            "transports/embeddings",
            batch.iter().filter(|it| it.restricted).map(id),
        )?;
        match self.model.embed(&Vec::from_iter(batch.iter().map(|it| &*it.text))).await {
            Ok(vectors) => made
                .extend(batch.iter().zip(vectors).map(|(need, vector)| need.met(model, &vector))),
            Err(Miss::Refused(_)) => {
                // If it refuses this too, the fault is not in a document, and none is passed over.
                self.model.embed(&["test"]).await?;
                for need in batch {
                    match self.alone(&need.text).await? {
                        Some(vector) => made.push(need.met(model, &vector)),
                        None => retracted.push((embedding_id(&id(need)), need.cause)),
                    }
                }
            }
            Err(miss) => return Err(miss.into()),
        }
        self.post.count(Count::Sent, made.len() as u64);
        self.post.warn(
            Count::RecordsRefused,
            retracted.len() as u64,
            "the model refuses a document's text, which then has no embedding",
        );
        Ok(self.gateway.derive(ORIGIN, made, retracted).await?)
    }

    /// The vector of a text, or of as much of it as the model will take.
    async fn alone(&self, mut text: &str) -> Result<Option<Vec<f32>>, Miss> {
        loop {
            match self.model.embed(&[text]).await {
                Err(Miss::Refused(_)) if text.len() < TEXT_BYTES_MIN => return Ok(None),
                Err(Miss::Refused(_)) => text = &text[..text.floor_char_boundary(text.len() / 2)],
                other => return other.map(|mut it| it.pop()),
            }
        }
    }
}

pub(super) fn follow(post: &Post, gateway: &Gateway) -> Result<(), String> {
    let plan = gateway.plan().services.embeddings.as_ref().expect("it has this route");
    let embedder =
        Embedder { post, gateway, model: Model::new(plan, Some(&gateway.plan().data_dir))? };
    // A new version may have left the model's reach, and its vector must then go.
    let wanted = |it: &Logged| {
        let is_meant =
            || plan.dtypes.iter().any(|dtype| it.is_of(dtype)) && plan.grant.covers(&it.dataset());
        it.label.kind.has_id() && !is_embedding(it) && (it.replaces.is_some() || is_meant())
    };
    post.follow(gateway, wanted, async |page| embedder.take(page).await)
}
