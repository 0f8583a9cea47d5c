//! The audit log: who changed or ran what, and who read restricted documents.
//!
//! It is a file of JSON lines, to which any process with the data directory appends under a lock. Each
//! line ends in a hash of itself and of the end of the one before, so an edit or a gap shows.

use crate::Page;
use crate::domain::States;
use crate::transport::ProgramPlan;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use starplane_codec::json::decode;
use starplane_store::Error;
use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

const FILE: &str = "audit.log";
const VERSION: u32 = 1;
/// How a line ends: `,"chain":"`, 32 digits, `"}` and a line break.
const END_BYTES: usize = 45;

/// The audit log of one data directory. Its methods block.
pub struct Audit(PathBuf);

fn ending(before: &[u8], body: &[u8]) -> String {
    let hash = Sha256::new()
        .chain_update(&before[before.len().saturating_sub(END_BYTES)..])
        .chain_update(body);
    format!(",\"chain\":\"{}\"}}\n", faster_hex::hex_string(&hash.finalize()[..16]))
}

pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    faster_hex::hex_string(&Sha256::digest(bytes))
}

/// A new file belongs to the directory's owner, even if root makes it.
fn open(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.create(true).mode(0o600).open(path)?;
    let made = file.metadata()?;
    if made.len() == 0 && made.uid() == 0 {
        let folder = path.with_file_name(".").metadata()?;
        fchown(&file, Some(folder.uid()), Some(folder.gid()))?;
    }
    Ok(file)
}

impl Audit {
    /// That of a data directory.
    pub fn at(directory: &Path) -> Self {
        Self(directory.join(FILE))
    }

    /// The name of whoever runs this process.
    pub fn owner() -> String {
        Path::new("/proc/self")
            .metadata()
            .map_or("owner".into(), |it| format!("owner (uid {})", it.uid()))
    }

    fn failure(&self) -> impl Fn(io::Error) -> Error {
        |cause| Error::Io { action: "write", path: self.0.clone(), cause }
    }

    fn append(&self, who: &str, action: &str, details: Value) -> io::Result<File> {
        let mut file = open(&self.0, File::options().append(true).read(true))?;
        file.lock()?;
        let length = file.metadata()?.len();
        let mut before = vec![0; length.min(END_BYTES as u64) as usize];
        let start = length - before.len() as u64;
        file.read_exact_at(&mut before, start)?;
        // A line that a crash cut short is ended, and stays.
        let mut line =
            if before.last().is_none_or(|it| *it == b'\n') { String::new() } else { "\n".into() };
        before.extend(line.bytes());
        let entry = json!({ "version": VERSION, "time": jiff::Timestamp::now(), "who": who, "action": action, "details": details });
        let entry = entry.to_string();
        let body = &entry[..entry.len() - 1];
        line.extend([body, &ending(&before, body.as_bytes())]);
        file.write_all(line.as_bytes())?;
        file.unlock().map(|()| file)
    }

    /// Records a change or a run, and syncs it.
    pub fn record(&self, who: &str, action: &str, details: Value) -> Result<(), Error> {
        self.append(who, action, details).and_then(|it| it.sync_data()).map_err(self.failure())
    }

    /// Records that something restricted is about to be read. It does not wait for the disk.
    pub fn reading(&self, who: &str, details: Value) -> Result<(), Error> {
        self.append(who, "restricted.read", details).map(drop).map_err(self.failure())
    }

    /// Like [`Audit::reading`], for the documents with these IDs, if there are any.
    pub fn documents_read(
        &self,
        who: &str,
        ids: impl IntoIterator<Item = impl Into<Value>>,
    ) -> Result<(), Error> {
        let ids: Vec<Value> = ids.into_iter().map(Into::into).collect();
        if ids.is_empty() { Ok(()) } else { self.reading(who, json!({ "ids": ids })) }
    }

    /// Like [`Audit::reading`], for those of a page's documents that are restricted.
    pub fn page_read(&self, who: &str, page: &Page) -> Result<(), Error> {
        let restricted = page.records().filter(|it| it.1 && it.0.label.kind.is_document());
        self.documents_read(who, restricted.map(|it| decode(it.0.id_token())))
    }

    /// Like [`Audit::reading`], for a domain's keyed state, if any of that is restricted.
    pub fn states_read(&self, who: &str, domain: &str, found: &States) -> Result<(), Error> {
        let is_restricted = found.states.iter().any(|it| it.restricted);
        if is_restricted { self.reading(who, json!({ "state_of": domain })) } else { Ok(()) }
    }

    /// Records how a `topic` now stands, if that is not how it last did. At first, that is null.
    pub(crate) fn standing(&self, topic: &str, details: Value) -> Result<(), Error> {
        let (memo, digest) = (self.0.with_extension(topic), sha256(details.to_string()));
        if std::fs::read_to_string(&memo).map_or(details.is_null(), |last| last == digest) {
            return Ok(());
        }
        self.record(&Self::owner(), &format!("{topic}.changed"), details)?;
        let written = open(&memo, File::options().write(true).truncate(true))
            .and_then(|mut it| it.write_all(digest.as_bytes()));
        written.map_err(self.failure())
    }

    /// Records the programs' scopes, if they have changed.
    pub(crate) fn scopes(&self, programs: &[ProgramPlan]) -> Result<(), Error> {
        let entry = |ProgramPlan { name, datasets, scope, exclude, export, .. }: &ProgramPlan| {
            let export = export.as_ref().map(|(path, handle)| {
                json!({ "path": path.to_string_lossy(), "handle": handle, "sha256": std::fs::read(path).map(sha256).ok() })
            });
            json!({ "program": name, "datasets": datasets, "scope": scope, "exclude": exclude, "export": export })
        };
        self.standing(
            "scope",
            if programs.is_empty() { Value::Null } else { programs.iter().map(entry).collect() },
        )
    }

    /// Each line, with whether it is as it was written and follows the one before.
    pub fn lines(&self) -> io::Result<impl Iterator<Item = io::Result<(String, bool)>> + use<>> {
        let file = match File::open(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            opened => Some(BufReader::new(opened?)),
        };
        Ok(file.into_iter().flat_map(|it| it.split(b'\n')).scan(Vec::new(), |before, line| {
            Some(line.map(|mut line| {
                line.push(b'\n');
                let (body, end) = line.split_at(line.len().saturating_sub(END_BYTES));
                let read = (
                    String::from_utf8_lossy(line.trim_ascii_end()).into(),
                    ending(before, body).as_bytes() == end,
                );
                before.drain(..before.len().saturating_sub(END_BYTES));
                before.extend(line);
                read
            }))
        }))
    }
}
