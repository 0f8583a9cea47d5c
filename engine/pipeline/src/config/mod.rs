//! What the operator wrote: a node's configuration, and the manifests that it names.
//!
//! The files are laid over the built-in manifests, key by key, and read as one. Every value keeps
//! its place, so that [linking](crate::Plan::link) can say which file and line is at fault.

pub(crate) mod bbpd;
mod blueprint;
mod problem;
pub(crate) mod schema;
mod sources;

pub(crate) use blueprint::Blueprint;
pub use problem::ConfigError;
pub(crate) use problem::choose_from;
pub(crate) use sources::{Sources, read as read_text};

use crate::Catalog;
use crate::transform::starlang::Declaration;
use serde::Deserialize;
use std::ops::Range;
use std::path::{Path, PathBuf};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

/// The tables that a manifest may have. Each entry in them is declared by one file.
const MANIFEST_TABLES: [&str; 2] = ["actors", "datasets"];

/// A node's settings, read but not yet checked against each other.
pub struct Config {
    pub(crate) catalog: Catalog,
    pub(crate) sources: Sources,
    pub(crate) node: schema::Node,
    pub(crate) transforms: Vec<Declaration>,
    /// What relative paths start from.
    pub(crate) folder: PathBuf,
    pub(crate) blueprint: Blueprint,
    /// Its files and their hashes, for the audit log. With no settings, it is null.
    pub(crate) origin: serde_json::Value,
    /// If the file is star-bbpd's, all of it but its programs.
    pub(crate) bbpd: Option<bbpd::File>,
}

impl Config {
    /// The settings of a node with no configuration.
    pub fn built_in(catalog: &Catalog) -> Result<Self, ConfigError> {
        Self::parse(catalog, Path::new("starplane.toml"), "")
    }

    /// Reads a node's configuration, and the manifests that it names.
    pub fn load(catalog: &Catalog, path: &Path) -> Result<Self, ConfigError> {
        Self::parse(catalog, path, &sources::read(path)?)
    }

    /// Like [`Config::load`], for a file whose text is at hand.
    pub fn parse(catalog: &Catalog, path: &Path, text: &str) -> Result<Self, ConfigError> {
        let (mut sources, mut all) = Sources::built_in(catalog)?;
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        // star-bbpd expands nothing.
        let is_bbpd = bbpd::is_one(text);
        sources.is_literal = is_bbpd;
        let (mut own, mut transforms) =
            (sources.add_toml(&path.to_string_lossy(), text)?, Vec::new());
        let bbpd = is_bbpd.then(|| sources.take_bbpd(&mut own)).transpose()?;
        let schema::Includes { manifests } = sources.deserialize(own.clone())?;
        let paths = manifest_files(&sources, &folder, &manifests)?;
        let texts = paths.iter().map(|path| sources::read(path)).collect::<Result<Vec<_>, _>>()?;
        for (path, text) in paths.iter().zip(&texts) {
            let name = path.to_string_lossy();
            if has_extension(path, "star") {
                let start = sources.add(&name, text);
                transforms.push(Declaration::read(&sources, start, text)?);
            } else {
                let manifest = sources.add_toml(&name, text)?;
                check_manifest(&sources, &own, &manifest)?;
                overlay(&mut own, manifest);
            }
        }
        overlay(&mut all, own.clone());
        let node: schema::Node = sources.deserialize(all)?;
        if let Some(path) = node.data_dir.as_ref().filter(|path| path.get_ref().starts_with("~")) {
            return Err(sources.error(
                path.span(),
                "starts with `~`, which only a shell expands",
                "write `${HOME}`",
            ));
        }
        let stars = paths.iter().zip(&texts).filter(|(path, _)| has_extension(path, "star"));
        let stars = stars.map(|(_, text)| text.clone()).collect();
        let blueprint = Blueprint::of(sources.deserialize(own)?, stars);
        let files = [(path, text)]
            .into_iter()
            .chain(paths.iter().map(|it| &**it).zip(texts.iter().map(|it| &**it)));
        let file = |(path, text): (&Path, &str)| {
            let path = std::path::absolute(path).unwrap_or(path.into());
            serde_json::json!({ "path": path.to_string_lossy(), "sha256": crate::audit::sha256(text) })
        };
        let origin =
            if text.is_empty() { serde_json::Value::Null } else { files.map(file).collect() };
        Ok(Self {
            catalog: catalog.clone(),
            sources,
            node,
            transforms,
            folder,
            blueprint,
            origin,
            bbpd,
        })
    }

    /// Whether its file is one of star-bbpd's.
    pub fn is_bbpd(&self) -> bool {
        self.bbpd.is_some()
    }

    /// The data directory.
    pub fn data_dir(&self) -> PathBuf {
        self.node
            .data_dir
            .as_ref()
            .map_or("starplane-data".into(), |path| self.folder.join(path.get_ref()))
    }
}

/// Lays `upper` over `lower`. Tables merge, and anything else replaces.
fn overlay<'a>(lower: &mut DeTable<'a>, upper: DeTable<'a>) {
    for (key, value) in upper {
        let (span, below) = (value.span(), lower.get_mut(&key).map(Spanned::get_mut));
        match (below, value.into_inner()) {
            (Some(DeValue::Table(below)), DeValue::Table(above)) => overlay(below, above),
            (_, value) => drop(lower.insert(key, Spanned::new(span, value))),
        }
    }
}

fn check_manifest(
    sources: &Sources,
    earlier: &DeTable,
    manifest: &DeTable,
) -> Result<(), ConfigError> {
    for (table, entries) in manifest {
        if !MANIFEST_TABLES.contains(&&**table.get_ref()) {
            let fix = "a manifest holds only [actors.…] and [datasets.…]; \
                       move this to the node's configuration";
            return Err(sources.error(table.span(), "does not belong in a manifest", fix));
        }
        let declared = earlier.get(table).and_then(|it| it.get_ref().as_table());
        for name in entries.get_ref().as_table().into_iter().flat_map(DeTable::keys) {
            if let Some((first, _)) = declared.and_then(|declared| declared.get_key_value(name)) {
                let problem = format!("is already declared at {}", sources.place(first.span()));
                return Err(sources.error(name.span(), problem, "declare it in one file"));
            }
        }
    }
    Ok(())
}

/// Each of `named`, or for a folder its manifests and transforms by name.
fn manifest_files(
    sources: &Sources,
    folder: &Path,
    named: &[Spanned<PathBuf>],
) -> Result<Vec<PathBuf>, ConfigError> {
    let mut files = Vec::new();
    for name in named {
        let path = folder.join(name.get_ref());
        let listed = match path.metadata() {
            Ok(metadata) if metadata.is_dir() => list(&path),
            found => found.map(|_| vec![path.clone()]),
        };
        files.extend(listed.map_err(|error| unreadable(sources, name.span(), &path, &error))?);
    }
    Ok(files)
}

fn list(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths =
        folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    let is_hidden =
        |path: &Path| path.file_name().is_some_and(|it| it.as_encoded_bytes()[0] == b'.');
    paths.retain(|path| {
        !is_hidden(path) && ["toml", "star"].iter().any(|it| has_extension(path, it))
    });
    paths.sort();
    Ok(paths)
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(extension))
}

fn unreadable(
    sources: &Sources,
    at: Range<usize>,
    path: &Path,
    error: &std::io::Error,
) -> ConfigError {
    let problem = format!("names {}, which cannot be read: {error}", path.display());
    sources.error(at, problem, "paths start from the folder of this file")
}

impl Sources {
    /// The manifests that are built into a program, each laid over those before.
    fn built_in(catalog: &Catalog) -> Result<(Self, DeTable<'_>), ConfigError> {
        let (mut sources, mut all) = (Self::default(), DeTable::new());
        for (name, text) in &catalog.manifests {
            overlay(&mut all, sources.add_toml(name, text)?);
        }
        sources.end_built_in();
        Ok((sources, all))
    }

    /// Takes all but the programs out of star-bbpd's file.
    fn take_bbpd(&self, table: &mut DeTable) -> Result<bbpd::File, ConfigError> {
        let mut own = std::mem::take(table);
        table.extend(own.remove_entry("programs"));
        let ignored = bbpd::ignored(&own, "");
        Ok(bbpd::File { ignored, ..self.deserialize(own)? })
    }

    fn deserialize<T: for<'a> Deserialize<'a>>(&self, table: DeTable) -> Result<T, ConfigError> {
        let deserializer = toml::de::Deserializer::from(Spanned::new(0..0, table));
        T::deserialize(deserializer).map_err(|error| problem::explain(self, &error))
    }
}
