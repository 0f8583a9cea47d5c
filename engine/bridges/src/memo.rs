//! Small files of the data directory that a bridge keeps, as JSON with a `version`.

use crate::keys::replace_file;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::ErrorKind;
use std::path::Path;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

/// Its content, unless it has never been written.
pub(crate) fn read<T: DeserializeOwned>(folder: &Path, name: &str) -> Result<Option<T>, String> {
    let path = folder.join(name);
    let unreadable = |error: &dyn std::fmt::Display| {
        format!("cannot read {}: {error}; restore it, or delete it to start afresh", path.display())
    };
    let bytes = match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(|error| unreadable(&error))?,
    };
    match serde_json::from_slice(&bytes).map_err(|error| unreadable(&error))? {
        Versioned { version: ..=VERSION, content: () } => {
            serde_json::from_slice(&bytes).map_err(|error| unreadable(&error))
        }
        _ => Err(format!("{} was written by a newer starplane; upgrade this one", path.display())),
    }
}

pub(crate) fn write(folder: &Path, name: &str, content: &impl Serialize) -> Result<(), String> {
    let bytes = serde_json::to_vec(&Versioned { version: VERSION, content })
        .expect("these are plain values");
    replace_file(folder, name, &bytes)
        .map_err(|error| format!("cannot write {}: {error}", folder.join(name).display()))
}
