//! Bearer keys, and what each may do.
//!
//! `keys.json` in the data directory holds the SHA-256 of each secret, and never the secret. It is
//! only ever replaced whole, and a node looks for a new one at each request, so a change takes
//! effect at once.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use starplane_pipeline::{Audit, Grant};
use starplane_runtime::lock;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use subtle::ConstantTimeEq;

const FORMAT_VERSION: u32 = 1;
const FILE: &str = "keys.json";
const PREFIX: &str = "star_sk_v1_";

/// The file in the data directory that the first start writes an administrator's key to.
pub const ADMIN_FILE: &str = "admin.key";

/// What is known of a key.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Key {
    /// The public part of its token.
    pub id: String,
    /// Its name, and what it may do.
    #[serde(flatten)]
    pub grant: Arc<Grant>,
    /// When it was made.
    pub created: String,
}

impl From<Grant> for Key {
    fn from(grant: Grant) -> Self {
        Self { grant: grant.into(), ..Self::default() }
    }
}

impl std::ops::Deref for Key {
    type Target = Arc<Grant>;

    fn deref(&self) -> &Arc<Grant> {
        &self.grant
    }
}

/// Why keys could not be read or changed.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    /// The system refused.
    #[error("cannot use {}: {}", .0.display(), .1)]
    Io(PathBuf, io::Error),
    /// The file is not as it was written.
    #[error("{} is damaged ({}); restore it, or remove it and make the keys again", .0.display(), .1)]
    Damaged(PathBuf, serde_json::Error),
    /// A later release wrote it.
    #[error("{} has format version {}, which is newer than this starplane; upgrade it", .0.display(), .1)]
    Newer(PathBuf, u32),
    /// The name is in use.
    #[error("a key is already named `{0}`; revoke that one, or choose another name")]
    Taken(String),
    /// There is no such key.
    #[error("no key has the name or ID `{0}`; `starplane key list` shows them")]
    Unknown(String),
    /// The change could not be put in the audit log, and so was not made.
    #[error(transparent)]
    Audit(#[from] starplane_store::Error),
}

#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    key: Arc<Key>,
    sha256: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Content {
    version: u32,
    /// Whether the first start has made its key, which may since have been revoked.
    bootstrapped: bool,
    keys: Vec<Entry>,
}

/// What tells one state of the file from another.
type Stamp = (u64, i64, i64, u64);

/// The keys of one data directory.
pub struct Keys {
    folder: PathBuf,
    /// The file is held open, so that no replacement can have its inode.
    cached: Mutex<Option<(Stamp, File, Arc<Content>)>>,
}

impl Keys {
    /// The keys of the directory at `folder`.
    pub fn at(folder: &Path) -> Self {
        Self { folder: folder.into(), cached: Mutex::default() }
    }

    /// Every key.
    pub fn list(&self) -> Result<Vec<Arc<Key>>, KeyError> {
        Ok(self.current()?.keys.iter().map(|entry| entry.key.clone()).collect())
    }

    /// The key that a token stands for.
    pub fn authenticate(&self, token: &str) -> Result<Option<Arc<Key>>, KeyError> {
        let Some((id, secret)) = token.strip_prefix(PREFIX).and_then(|it| it.split_once('_'))
        else {
            return Ok(None);
        };
        let (content, digest) = (self.current()?, digest(secret));
        let entry = content.keys.iter().find(|entry| entry.key.id == id);
        Ok(entry
            .filter(|it| it.sha256.as_bytes().ct_eq(digest.as_bytes()).into())
            .map(|it| it.key.clone()))
    }

    /// Adds a key with this name, scopes and datasets. Returns its token, which is kept nowhere.
    pub fn create(&self, key: Key) -> Result<String, KeyError> {
        self.change(|content| self.add(content, key))
    }

    /// Removes the key with this name or ID.
    pub fn revoke(&self, name: &str) -> Result<(), KeyError> {
        self.change(|content| {
            let position =
                content.keys.iter().position(|it| it.key.name == name || it.key.id == name);
            let position = position.ok_or_else(|| KeyError::Unknown(name.into()))?;
            self.audit("key.revoked", &content.keys.remove(position).key)
        })
    }

    /// At a directory's first start, writes an administrator's key to [`ADMIN_FILE`]. Says whether
    /// it did.
    pub fn bootstrap(&self) -> Result<bool, KeyError> {
        if self.current()?.bootstrapped {
            return Ok(false);
        }
        self.change(|content| {
            content.bootstrapped = true;
            match self.add(content, Grant::administrator("admin").into()) {
                Err(KeyError::Taken(_)) => Ok(false),
                token => self.write(ADMIN_FILE, format!("{}\n", token?).as_bytes()).map(|()| true),
            }
        })
    }

    fn add(&self, content: &mut Content, key: Key) -> Result<String, KeyError> {
        if content.keys.iter().any(|entry| entry.key.name == key.name) {
            return Err(KeyError::Taken(key.name.clone()));
        }
        let mut random = [0; 40];
        getrandom::fill(&mut random).map_err(|error| self.trouble(FILE)(error.into()))?;
        let [id, secret] = [&random[..8], &random[8..]].map(faster_hex::hex_string);
        let (token, created) =
            (format!("{PREFIX}{id}_{secret}"), format!("{:.0}", jiff::Timestamp::now()));
        let key = Arc::new(Key { id, created, ..key });
        self.audit("key.created", &key)?;
        content.keys.push(Entry { key, sha256: digest(&secret) });
        Ok(token)
    }

    fn audit(&self, action: &str, key: &Key) -> Result<(), KeyError> {
        Ok(Audit::at(&self.folder).record(&Audit::owner(), action, serde_json::json!(key))?)
    }

    fn trouble(&self, name: &str) -> impl Fn(io::Error) -> KeyError {
        move |error| KeyError::Io(self.folder.join(name), error)
    }

    fn current(&self) -> Result<Arc<Content>, KeyError> {
        let stamp = |it: std::fs::Metadata| (it.ino(), it.mtime(), it.mtime_nsec(), it.len());
        let (now, mut cached) =
            (self.folder.join(FILE).metadata().map(stamp).ok(), lock(&self.cached));
        if let Some((.., content)) = cached.as_ref().filter(|cached| Some(cached.0) == now) {
            return Ok(content.clone());
        }
        let Some((file, content)) = self.read()? else { return Ok(Arc::default()) };
        let stamp = file.metadata().map(stamp).map_err(self.trouble(FILE))?;
        Ok(cached.insert((stamp, file, content.into())).2.clone())
    }

    fn read(&self) -> Result<Option<(File, Content)>, KeyError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let path = self.folder.join(FILE);
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.map_err(self.trouble(FILE))?,
        };
        let text = io::read_to_string(&file).map_err(self.trouble(FILE))?;
        let damaged = |error| KeyError::Damaged(path.clone(), error);
        match serde_json::from_str::<Versioned>(&text).map_err(damaged)?.version {
            ..=FORMAT_VERSION => Ok(Some((file, serde_json::from_str(&text).map_err(damaged)?))),
            version => Err(KeyError::Newer(path, version)),
        }
    }

    fn change<T>(
        &self,
        change: impl FnOnce(&mut Content) -> Result<T, KeyError>,
    ) -> Result<T, KeyError> {
        let take_turn = || {
            let turn = File::open(&self.folder)?;
            turn.lock().map(|()| turn)
        };
        let _turn = take_turn().map_err(self.trouble(""))?;
        let mut content = self.read()?.map(|(_, content)| content).unwrap_or_default();
        let result = change(&mut content)?;
        content.version = FORMAT_VERSION;
        self.write(FILE, &serde_json::to_vec_pretty(&content).expect("these are plain values"))?;
        Ok(result)
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<(), KeyError> {
        replace_file(&self.folder, name, bytes).map_err(self.trouble(name))
    }
}

/// Gives a file of the data directory new content, durably and all at once. It belongs to the
/// directory's owner alone, even if root writes it.
pub fn replace_file(folder: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let (mut draft, owner) = (tempfile::NamedTempFile::new_in(folder)?, folder.metadata()?);
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::fchown(&draft, Some(owner.uid()), Some(owner.gid()))?;
    }
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(folder.join(name))?;
    File::open(folder)?.sync_all()
}

fn digest(secret: &str) -> String {
    faster_hex::hex_string(&Sha256::digest(secret))
}
