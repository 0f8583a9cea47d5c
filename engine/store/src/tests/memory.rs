//! A disk in memory, which can fail and lose power.

use crate::{Access, Disk, File};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::{Arc, Mutex};

#[derive(Clone, Default)]
struct Content {
    written: Vec<u8>,
    synced: Vec<u8>,
}

#[derive(Clone, Default)]
struct State {
    contents: Vec<Content>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// How many more changes succeed.
    changes_left: Option<usize>,
    refused: usize,
}

impl State {
    fn change(&mut self) -> io::Result<&mut Self> {
        match &mut self.changes_left {
            Some(0) => {
                self.refused += 1;
                return Err(ErrorKind::StorageFull.into());
            }
            Some(left) => *left -= 1,
            None => {}
        }
        Ok(self)
    }
}

#[derive(Clone, Default)]
pub struct MemoryDisk(Arc<Mutex<State>>);

impl MemoryDisk {
    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }

    pub fn shared(&self) -> Arc<dyn Disk> {
        Arc::new(self.clone())
    }

    pub fn copy(&self) -> Self {
        Self(Arc::new(Mutex::new(self.state().clone())))
    }

    /// Lets this many more changes succeed, or all of them.
    pub fn fail_after(&self, changes: Option<usize>) {
        self.state().changes_left = changes;
    }

    pub fn has_failed(&self) -> bool {
        self.state().refused > 0
    }

    /// The disk after a power cut: of what was not synced, some sectors arrived and some did not.
    pub fn after_power_cut(&self, rng: &mut fastrand::Rng) -> Self {
        let mut state = self.state().clone();
        for Content { written, synced } in &mut state.contents {
            if rng.bool() {
                synced.resize(written.len(), 0);
            }
            for (old, new) in synced.chunks_mut(512).zip(written.chunks(512)) {
                if rng.bool() && old.len() == new.len() {
                    old.copy_from_slice(new);
                }
            }
            written.clone_from(synced);
        }
        let names = if rng.bool() { state.names } else { state.synced_names };
        let state = State {
            contents: state.contents,
            synced_names: names.clone(),
            names,
            ..State::default()
        };
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let state = self.state();
        state
            .names
            .iter()
            .map(|(name, &file)| (name.clone(), state.contents[file].written.clone()))
            .collect()
    }

    pub fn edit(&self, name: &str, edit: impl FnOnce(&mut Vec<u8>)) {
        let mut state = self.state();
        let file = state.names[name];
        edit(&mut state.contents[file].written);
    }
}

fn is_in(folder: &str, name: &str) -> bool {
    name.rsplit_once('/').map_or("", |(parent, _)| parent) == folder
}

impl Disk for MemoryDisk {
    fn root(&self) -> &Path {
        Path::new("")
    }

    fn create_folder(&self, _: &str) -> io::Result<()> {
        Ok(())
    }

    fn sync_folder(&self, folder: &str) -> io::Result<()> {
        let mut state = self.state();
        let State { names, synced_names, .. } = state.change()?;
        synced_names.retain(|name, _| !is_in(folder, name));
        synced_names.extend(names.clone().into_iter().filter(|(name, _)| is_in(folder, name)));
        Ok(())
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let prefix = format!("{folder}/");
        Ok(self
            .state()
            .names
            .keys()
            .filter_map(|name| name.strip_prefix(&prefix))
            .map(Into::into)
            .collect())
    }

    fn open(&self, name: &str, access: Access) -> io::Result<Box<dyn File>> {
        let mut state = self.state();
        if access != Access::Read && !state.names.contains_key(name) {
            let file = state.change()?.contents.len();
            state.contents.push(Content::default());
            state.names.insert(name.into(), file);
        }
        Ok(Box::new(MemoryFile(self.clone(), *state.names.get(name).ok_or(ErrorKind::NotFound)?)))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.state();
        let file = state.change()?.names.remove(from).ok_or(ErrorKind::NotFound)?;
        state.names.insert(to.into(), file);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        Ok(self.state().change()?.names.remove(name).map(drop).ok_or(ErrorKind::NotFound)?)
    }
}

struct MemoryFile(MemoryDisk, usize);

impl MemoryFile {
    fn change(&self, change: impl FnOnce(&mut Content)) -> io::Result<()> {
        self.0.state().change().map(|state| change(&mut state.contents[self.1]))
    }
}

impl File for MemoryFile {
    fn length(&self) -> io::Result<u64> {
        Ok(self.0.state().contents[self.1].written.len() as u64)
    }

    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        let state = self.0.state();
        io::Read::read(
            &mut state.contents[self.1].written.get(offset as usize..).unwrap_or_default(),
            buffer,
        )
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let range = offset as usize..offset as usize + bytes.len();
        self.reserve(range.end as u64)?;
        self.change(|content| content.written[range].copy_from_slice(bytes))
    }

    fn reserve(&self, length: u64) -> io::Result<()> {
        self.change(|content| content.written.resize(content.written.len().max(length as usize), 0))
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.change(|content| content.written.resize(length as usize, 0))
    }

    fn sync(&self) -> io::Result<()> {
        self.change(|content| content.synced.clone_from(&content.written))
    }

    fn try_lock(&self) -> io::Result<bool> {
        Ok(true)
    }
}
