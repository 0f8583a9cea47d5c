//! Files that users supply. Each is kept once, under its SHA-256, and has a `file` document in each
//! dataset that it was given to. Whoever may read that document may read the file.

use crate::{failure, private_folder, tree_of};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use starplane_codec::{Contract, id, quote};
use starplane_pipeline::{Declined, Gateway, Grant};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The folder of the data directory that they are in. Its name has the version of its layout.
const FOLDER: &str = "attachments/1";
const TOOL: &str = "starplane.attachments.v1";
/// The largest file.
pub const BYTES_MAX: u64 = 1 << 30;
/// How much of a file tells its type.
const START_BYTES: usize = 8192;

/// A file that is stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blob {
    sha256: String,
    size: u64,
    /// What its content shows it to be.
    pub media_type: String,
}

/// What its user says of a file. `docs/attachments.md` says what each part means.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(missing_docs, reason = "each is a parameter of the same name")]
pub struct Label {
    pub name: Option<String>,
    pub dataset: Option<String>,
    pub to: Option<String>,
    pub note: Option<String>,
    pub restricted: bool,
}

impl Blob {
    /// Copies a file into a data directory, and syncs it. It blocks.
    pub fn store(directory: &Path, content: impl Read) -> io::Result<Self> {
        let (folder, mut content) = (directory.join(FOLDER), content.take(BYTES_MAX + 1));
        private_folder(&folder)?;
        let (mut draft, mut hash) = (tempfile::NamedTempFile::new_in(&folder)?, Sha256::new());
        let (mut piece, mut start, mut size) = (vec![0; 1 << 18], Vec::new(), 0);
        while let length @ 1.. = content.read(&mut piece)? {
            draft.write_all(&piece[..length])?;
            hash.update(&piece[..length]);
            start.extend_from_slice(&piece[..length.min(START_BYTES - start.len())]);
            size += length as u64;
        }
        if !(1..=BYTES_MAX).contains(&size) {
            return Err(io::Error::new(
                io::ErrorKind::InvalidInput,
                "an attachment has from 1 byte to 1 GiB",
            ));
        }
        let is_text = !start.contains(&0)
            && str::from_utf8(&start).err().is_none_or(|it| it.error_len().is_none());
        let unknown = if is_text { "text/plain" } else { "application/octet-stream" };
        let media_type = infer::get(&start).map_or(unknown, |it| it.mime_type()).into();
        let blob = Self { sha256: faster_hex::hex_string(&hash.finalize()), size, media_type };
        let path = blob.path(directory);
        private_folder(path.parent().expect("it is in one"))?;
        draft.as_file().sync_all()?;
        draft.persist(&path)?;
        path.ancestors()
            .skip(1)
            .take(4)
            .try_for_each(|it| File::open(it)?.sync_all())
            .map(|()| blob)
    }

    /// Where it is in a data directory.
    pub fn path(&self, directory: &Path) -> PathBuf {
        directory.join(FOLDER).join(&self.sha256[..2]).join(&self.sha256)
    }

    /// What shows that a document was made for it here. Knowing a file's hash is not enough to get it.
    fn seal(&self, gateway: &Gateway, id: &str) -> String {
        let secret = gateway
            .store()
            .key_digest(json!([id, self.sha256, self.media_type]).to_string().as_bytes());
        faster_hex::hex_string(&Sha256::digest(secret.to_le_bytes())[..16])
    }

    /// The one that a `file` document is for, if any.
    pub fn of(gateway: &Gateway, document: &Value) -> Option<Self> {
        let (data, text) = (&document["data"], |value: &Value| value.as_str().map(String::from));
        let blob = Self {
            sha256: text(&data["content_hash"])?,
            size: data["size_bytes"].as_u64()?,
            media_type: text(&data["media_type"])?,
        };
        (data["storage_id"] == blob.seal(gateway, document["_id"].as_str()?)).then_some(blob)
    }

    /// Opens the one that has the document with this ID, for someone who may read that.
    pub async fn open(
        gateway: &Gateway,
        grant: &Grant,
        id: &str,
    ) -> Result<(Self, File), Declined> {
        let document = gateway.find(grant, id).await.map_err(failure)?.as_ref().map(tree_of);
        let blob = document.and_then(|it| Self::of(gateway, &it));
        let blob = blob
            .ok_or_else(|| Declined::NotFound(format!("there is no attachment {}", quote(id))))?;
        let file = File::open(blob.path(&gateway.plan().data_dir));
        Ok((
            blob,
            file.map_err(|error| {
                failure(format!("its file cannot be read: {error}; attach it again"))
            })?,
        ))
    }
}

impl Label {
    /// The dataset and `handling` of a file with this label, if that is within a grant.
    pub async fn place(
        &self,
        gateway: &Gateway,
        grant: &Grant,
    ) -> Result<(String, Option<Value>), Declined> {
        let (mut dataset, mut handling, mut is_restricted) =
            (self.dataset.clone(), None, self.restricted);
        if let Some(id) = &self.to {
            let absent = || {
                Declined::NotFound(format!("there is no document {} to attach it to", quote(id)))
            };
            let owner = gateway.find(grant, id).await.map_err(failure)?.ok_or_else(absent)?;
            is_restricted |= gateway.is_restricted(&owner).await.map_err(failure)?;
            (dataset, handling) = (
                dataset.or(Some(owner.dataset().into())),
                tree_of(&owner).get("handling").cloned(),
            );
        }
        if is_restricted {
            handling.get_or_insert(json!({}))["sensitive"] = true.into();
        }
        let dataset = dataset.unwrap_or("attachments".into());
        grant.require_dataset(&dataset)?;
        Ok((dataset, handling))
    }

    /// Stores the document of a file, and returns that. If the dataset has the file already, what is new
    /// in the label is added to it.
    pub async fn attach(
        &self,
        gateway: &Gateway,
        grant: &Arc<Grant>,
        blob: &Blob,
    ) -> Result<Value, Declined> {
        let ((dataset, handling), now) =
            (self.place(gateway, grant).await?, jiff::Timestamp::now());
        // A restricted copy is a document of its own, so that the public one says nothing of it.
        let sort = if handling.as_ref().is_some_and(|it| it["sensitive"] == true) {
            "restricted"
        } else {
            ""
        };
        let id = id::of_identity(
            "file",
            &[("dataset", &dataset), ("handling", sort), ("sha256", &blob.sha256)],
        );
        let earlier = gateway.find(grant, &id).await.map_err(failure)?.as_ref().map(tree_of);
        let mut document = earlier.clone().unwrap_or_else(|| json!({
            "_id": id, "dataset": dataset, "dtype": "file", "schema_version": Contract::VERSION, "date_added": now,
            "sources": [], "evidence": [], "provenance": { "tool": TOOL, "created_by": grant.name }, "data": {},
        }));
        handling.into_iter().for_each(|it| document["handling"] = it);
        let mut notes: Vec<_> = document["data"]["description"].as_str().into_iter().collect();
        notes.extend(self.note.as_deref().filter(|new| notes.iter().all(|it| !it.contains(new))));
        let note = Some(notes.join("\n")).filter(|it| !it.is_empty());
        let own = json!({
            "content_hash": blob.sha256, "hash_algorithm": "sha256", "size_bytes": blob.size, "media_type": blob.media_type,
            "storage_id": blob.seal(gateway, &id), "name": self.name, "description": note,
        });
        for (name, value) in own.as_object().into_iter().flatten().filter(|it| !it.1.is_null()) {
            document["data"][name] = value.clone();
        }
        let mut owners: Vec<Value> =
            document["data"]["reference_ids"].as_array().cloned().unwrap_or_default();
        owners.extend(self.to.as_deref().map(Value::from).filter(|it| !owners.contains(it)));
        document["data"]["reference_ids"] = owners.into();
        if earlier.as_ref() != Some(&document) {
            // A time, so that it is higher than that of one which was deleted.
            let version = now.as_microsecond().max(document["version"].as_i64().unwrap_or(0) + 1);
            (document["version"], document["date_updated"]) = (version.into(), json!(now));
            gateway.store_as(grant, &document).await?;
        }
        Ok(document)
    }
}
