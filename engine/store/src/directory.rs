//! A [`Disk`] as the store uses it: every error names its file.

use crate::{Access, Damage, Disk, Error, File};
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct Directory(pub Arc<dyn Disk>);

/// An open file that knows its path.
pub(crate) struct Handle {
    file: Box<dyn File>,
    pub path: PathBuf,
}

impl Directory {
    pub fn path(&self, name: &str) -> PathBuf {
        if name.is_empty() { self.0.root().into() } else { self.0.root().join(name) }
    }

    fn check<T>(
        &self,
        action: &'static str,
        name: &str,
        result: io::Result<T>,
    ) -> Result<T, Error> {
        result.map_err(|cause| Error::Io { action, path: self.path(name), cause })
    }

    pub fn damage(&self, name: &str, offset: u64, problem: &'static str) -> Error {
        Error::Damaged(Damage { path: self.path(name), offset, problem })
    }

    pub fn create_folder(&self, name: &str) -> Result<(), Error> {
        self.check("create", name, self.0.create_folder(name))
    }

    pub fn sync_folder(&self, name: &str) -> Result<(), Error> {
        self.check("sync", name, self.0.sync_folder(name))
    }

    /// The names of a folder's files. One that does not exist has none.
    pub fn list(&self, folder: &str) -> Result<Vec<String>, Error> {
        Ok(self.check("list", folder, if_found(self.0.list(folder)))?.unwrap_or_default())
    }

    /// The addresses that the files of a folder are named for, in order.
    pub fn addresses(&self, folder: &str, extension: &str) -> Result<Vec<u64>, Error> {
        let names = self.list(folder)?;
        let address = |name: &String| u64::from_str_radix(name.strip_suffix(extension)?, 16).ok();
        let mut addresses: Vec<_> = names.iter().filter_map(address).collect();
        addresses.sort_unstable();
        Ok(addresses)
    }

    pub fn open(&self, name: &str, access: Access) -> Result<Handle, Error> {
        Ok(Handle {
            file: self.check("open", name, self.0.open(name, access))?,
            path: self.path(name),
        })
    }

    /// Opens a file for reading, if it exists.
    pub fn find(&self, name: &str) -> Result<Option<Handle>, Error> {
        let file = self.check("open", name, if_found(self.0.open(name, Access::Read)))?;
        Ok(file.map(|file| Handle { file, path: self.path(name) }))
    }

    /// Removes a file, durably.
    pub fn remove(&self, name: &str) -> Result<(), Error> {
        self.check("remove", name, self.0.remove(name))?;
        self.sync_folder(folder_of(name))
    }

    /// Gives a file new content: all of it or, after a crash, none of it.
    pub fn replace(&self, name: &str, content: &[u8]) -> Result<(), Error> {
        self.replace_with(name, |file| file.write_at(content, 0).map(|()| content.len() as u64))
    }

    /// Like [`Directory::replace`]. `fill` writes the content, and returns its length.
    pub fn replace_with(
        &self,
        name: &str,
        fill: impl FnOnce(&Handle) -> Result<u64, Error>,
    ) -> Result<(), Error> {
        let draft_name = format!("{name}.draft");
        let draft = self.open(&draft_name, Access::Write)?;
        draft.truncate(fill(&draft)?)?;
        draft.sync()?;
        self.check("rename", &draft_name, self.0.rename(&draft_name, name))?;
        self.sync_folder(folder_of(name))
    }
}

fn folder_of(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(folder, _)| folder)
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

impl Handle {
    fn check<T>(&self, action: &'static str, result: io::Result<T>) -> Result<T, Error> {
        result.map_err(|cause| Error::Io { action, path: self.path.clone(), cause })
    }

    pub fn damage(&self, offset: u64, problem: &'static str) -> Error {
        Error::Damaged(Damage { path: self.path.clone(), offset, problem })
    }

    pub fn length(&self) -> Result<u64, Error> {
        self.check("measure", self.file.length())
    }

    /// Reads `length` bytes, or fewer if the file ends first. A writer shortens a segment when it
    /// stops, so a reader beside it cannot rely on a length that it measured earlier.
    pub fn read_up_to(&self, offset: u64, length: usize) -> Result<Vec<u8>, Error> {
        // A large length may come from a damaged header, so it is checked before it is allocated.
        let length = match length {
            ..0x10_0000 => length,
            _ => self.length()?.saturating_sub(offset).min(length as u64) as usize,
        };
        let (mut bytes, mut filled) = (vec![0; length], 0);
        while filled < length {
            match self
                .check("read", self.file.read_at(&mut bytes[filled..], offset + filled as u64))?
            {
                0 => break,
                count => filled += count,
            }
        }
        bytes.truncate(filled);
        Ok(bytes)
    }

    /// Reads bytes that must be there.
    pub fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>, Error> {
        let bytes = Some(self.read_up_to(offset, length)?).filter(|bytes| bytes.len() == length);
        bytes.ok_or_else(|| self.damage(offset, "the file is too short"))
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<(), Error> {
        self.check("write", self.file.write_at(bytes, offset))
    }

    /// This is only a hint, so its failure is none.
    pub fn reserve(&self, length: u64) {
        let _ = self.file.reserve(length);
    }

    pub fn truncate(&self, length: u64) -> Result<(), Error> {
        self.check("truncate", self.file.truncate(length))
    }

    pub fn sync(&self) -> Result<(), Error> {
        self.check("sync", self.file.sync())
    }

    pub fn try_lock(&self) -> Result<bool, Error> {
        self.check("lock", self.file.try_lock())
    }
}
