//! The disk, behind traits so that tests can make it fail. Every call blocks.

use std::fs::{self, DirBuilder, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The size and alignment of what is written to the log.
pub(crate) const BLOCK: usize = 4096;

/// How a file will be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It exists, and is only read.
    Read,
    /// It is created if need be, and read and written.
    Write,
    /// Like `Write`, in whole aligned blocks that need not be cached.
    WriteBlocks,
}

/// A directory of files. Names are relative to it, and `""` is the directory itself.
pub trait Disk: Send + Sync {
    /// Where it is, for messages.
    fn root(&self) -> &Path;
    /// Makes a folder, and makes that durable, unless it exists.
    fn create_folder(&self, name: &str) -> io::Result<()>;
    /// Makes the names in a folder durable.
    fn sync_folder(&self, name: &str) -> io::Result<()>;
    /// The names of a folder's files.
    fn list(&self, folder: &str) -> io::Result<Vec<String>>;
    /// Opens a file.
    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>>;
    /// Renames a file, replacing any that has the new name.
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Removes a file.
    fn remove(&self, name: &str) -> io::Result<()>;
}

/// An open file.
pub trait File: Send + Sync {
    /// Its length in bytes.
    fn length(&self) -> io::Result<u64>;
    /// Reads into `buffer` from `offset`, and returns how much. Zero means that the file ends
    /// there.
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize>;
    /// Writes all of `bytes` at `offset`.
    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    /// Reserves blank space, up to `length` in all.
    fn reserve(&self, length: u64) -> io::Result<()>;
    /// Shortens it.
    fn truncate(&self, length: u64) -> io::Result<()>;
    /// Makes its content durable.
    fn sync(&self) -> io::Result<()>;
    /// Takes an exclusive lock that lasts until it is closed. False if another holds it.
    fn try_lock(&self) -> io::Result<bool>;
}

/// A directory of this host. What it creates is its owner's alone.
pub struct HostDisk(PathBuf);

impl HostDisk {
    /// The directory at `root`, which need not exist yet.
    pub fn at(root: impl Into<PathBuf>) -> Arc<dyn Disk> {
        Arc::new(Self(root.into()))
    }
}

impl Disk for HostDisk {
    fn root(&self) -> &Path {
        &self.0
    }

    fn create_folder(&self, name: &str) -> io::Result<()> {
        let path = std::path::absolute(self.0.join(name))?;
        let missing: Vec<_> = path.ancestors().take_while(|folder| !folder.is_dir()).collect();
        DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
        let mut parents = missing.iter().filter_map(|folder| folder.parent());
        parents.try_for_each(|parent| fs::File::open(parent)?.sync_all())
    }

    fn sync_folder(&self, name: &str) -> io::Result<()> {
        fs::File::open(self.0.join(name))?.sync_all()
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(self.0.join(folder))?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let writes = access != Access::Read;
        let mut options = OpenOptions::new();
        let file =
            options.read(true).write(writes).create(writes).mode(0o600).open(self.0.join(name))?;
        if access == Access::WriteBlocks {
            // Direct I/O saves a copy. A file system without it is slower, and just as safe.
            let _ = rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::DIRECT);
        }
        Ok(Box::new(file))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.0.join(from), self.0.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.0.join(name))
    }
}

impl File for fs::File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn reserve(&self, length: u64) -> io::Result<()> {
        Ok(rustix::fs::fallocate(self, rustix::fs::FallocateFlags::empty(), 0, length)?)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn try_lock(&self) -> io::Result<bool> {
        match fs::File::try_lock(self) {
            Err(TryLockError::WouldBlock) => Ok(false),
            result => result.map(|()| true).map_err(io::Error::from),
        }
    }
}
