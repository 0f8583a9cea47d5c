//! What can go wrong with a store.

use crate::FORMAT_VERSION;
use starplane_runtime::{StartError, Stopped};
use std::io;
use std::path::PathBuf;

/// Why a store could not do something.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The system refused.
    #[error("cannot {action} {}: {cause}{}", .path.display(), advice(.cause))]
    Io {
        /// What was tried.
        action: &'static str,
        /// On what.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// Committed bytes are bad or missing.
    #[error("{0}; nothing was changed or deleted. Restore that file from a backup")]
    Damaged(Damage),
    /// Another process is writing here.
    #[error("another starplane is writing to {}; wait for it, or choose another --data", .0.display())]
    Locked(PathBuf),
    /// Nothing was ever stored here.
    #[error("there is no store in {}; check --data, or run `starplane ingest` first", .0.display())]
    Absent(PathBuf),
    /// A new store would overwrite someone else's file.
    #[error(
        "{} is not starplane's, and a new store would overwrite it; choose another --data",
        .0.display()
    )]
    Occupied(PathBuf),
    /// A later release wrote this file.
    #[error(
        "{} has format version {version}, and this starplane reads up to {FORMAT_VERSION}; upgrade it",
        .path.display()
    )]
    Newer {
        /// The file.
        path: PathBuf,
        /// Its version.
        version: u32,
    },
    /// The store's threads could not start.
    #[error(transparent)]
    Start(#[from] StartError),
    /// The store has stopped.
    #[error("the store has stopped")]
    Stopped(#[from] Stopped),
}

/// Committed bytes that are bad or missing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is damaged at byte {offset}: {problem}", .path.display())]
pub struct Damage {
    /// The file.
    pub path: PathBuf,
    /// Where in it the damaged item starts.
    pub offset: u64,
    /// What is wrong.
    pub problem: &'static str,
}

fn advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
            "; make room and run the command again, which stores nothing twice"
        }
        io::ErrorKind::PermissionDenied => {
            "; run as the directory's owner, or choose another --data"
        }
        io::ErrorKind::AlreadyExists | io::ErrorKind::NotADirectory => {
            "; --data must name a directory"
        }
        _ => "",
    }
}
