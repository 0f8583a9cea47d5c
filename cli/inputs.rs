//! The files that a command reads: finding them, and feeding them to a sink from a thread of its
//! own.

use crate::Status;
use crate::output::{complain, counted};
use anyhow::{Context, bail};
use indicatif::ProgressBar;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use starplane_codec::{Chunk, Limits};
use starplane_pipeline::{Catalog, Decoding, Framing, ReadError, Reader};
use starplane_runtime::Stopped;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

const STANDARD_INPUT: &str = "-";
const EXTENSIONS: [&str; 3] = [".json", ".jsonl", ".ndjson"];
const COMPRESSED: [&str; 3] = [".gz", ".zst", ".zstd"];
const ARCHIVES: [&str; 7] = [".tar", ".tgz", ".zip", ".7z", ".xz", ".bz2", ".lz4"];

/// Files that are known to exist, in the order that they will be read.
pub struct Inputs {
    paths: Vec<PathBuf>,
    catalog: Catalog,
    pub decoding: Option<Decoding>,
    /// Their size, unless one is a pipe.
    pub total_bytes: Option<u64>,
}

impl Inputs {
    /// Looks at every argument before anything is read, so that a mistyped name costs nothing.
    pub fn find(
        arguments: &[PathBuf],
        catalog: &Catalog,
        decoding: Option<Decoding>,
    ) -> anyhow::Result<Self> {
        let mut inputs =
            Self { paths: Vec::new(), catalog: catalog.clone(), decoding, total_bytes: Some(0) };
        for path in arguments {
            if path.as_os_str() != STANDARD_INPUT && path.is_dir() {
                inputs.add_folder(path)?;
            } else {
                inputs.add(path)?;
            }
        }
        Ok(inputs)
    }

    fn framing(&self) -> Framing {
        Framing::of(self.decoding.as_ref())
    }

    fn add(&mut self, path: &Path) -> anyhow::Result<()> {
        let name = path.to_string_lossy().to_lowercase();
        if ARCHIVES.iter().any(|suffix| without_compression(&name).ends_with(suffix)) {
            bail!("{} is neither plain, gzip nor Zstandard JSON; unpack it first", path.display());
        }
        let metadata = match path.as_os_str() == STANDARD_INPUT {
            true => open(path).and_then(|file| file.metadata()),
            false => path.metadata(),
        };
        let metadata = metadata.with_context(|| format!("cannot read {}", path.display()))?;
        self.total_bytes =
            self.total_bytes.filter(|_| metadata.is_file()).map(|it| it + metadata.len());
        self.paths.push(path.into());
        Ok(())
    }

    /// Adds the files of a folder and those below it, by name: for StarIntel input, those named
    /// like JSON. Hidden ones are left out, and links to folders are not followed.
    fn add_folder(&mut self, folder: &Path) -> anyhow::Result<()> {
        let (before, mut skipped) = (self.paths.len(), Vec::new());
        let walk = WalkDir::new(folder).min_depth(1).sort_by_file_name();
        for entry in
            walk.into_iter().filter_entry(|it| !it.file_name().as_encoded_bytes().starts_with(b"."))
        {
            let entry = entry.with_context(|| format!("cannot read {}", folder.display()))?;
            let name = entry.file_name().to_string_lossy().to_lowercase();
            let name = without_compression(&name);
            let is_json = EXTENSIONS.iter().any(|suffix| name.ends_with(suffix));
            if (is_json || !matches!(self.framing(), Framing::Json | Framing::Export(_)))
                && !entry.path().is_dir()
            {
                self.add(entry.path())?;
            } else if !entry.file_type().is_dir() {
                skipped.push(entry.into_path());
            }
        }
        if self.paths.len() == before {
            bail!(
                "{} holds no {} file; name other files one by one",
                folder.display(),
                EXTENSIONS.join(" or ")
            );
        }
        if let Some(example) = skipped.first() {
            let (count, example) = (counted(skipped.len() as u64, "file"), example.display());
            complain(
                "note",
                format_args!("passed over {count} not named like JSON, such as {example}"),
            );
        }
        Ok(())
    }

    /// Reads every file into `sink`. One that fails is reported, and does not stop the others.
    pub fn feed(
        &self,
        limits: Limits,
        bar: &ProgressBar,
        sink: impl FnMut(Chunk) -> Result<(), Stopped>,
    ) -> Status {
        let (mut reader, mut status) = (Reader::new(limits, self.framing(), sink), Status::Done);
        for path in &self.paths {
            // Even opening a pipe may wait, so what has been read goes ahead.
            if !path.is_file() && reader.flush().is_err() {
                return Status::Failed;
            }
            let name = path.to_string_lossy();
            let result = open(path).map_err(ReadError::from).and_then(|file| {
                let is_file = file.metadata()?.is_file();
                // A larger pipe lets its writer run ahead, and anything else refuses this.
                let _ = rustix::pipe::fcntl_setpipe_size(&file, 1 << 20);
                let other_format =
                    |start: &[u8]| self.catalog.other_format(self.decoding.as_ref(), start);
                reader.read(
                    &name,
                    bar.wrap_read(&file),
                    || is_file || has_input(&file),
                    other_format,
                )
            });
            match result {
                Ok(()) => {}
                Err(ReadError::Stopped(_)) => return Status::Failed,
                Err(ReadError::OtherFormat(format)) => {
                    let problem = format!(
                        "{name} is in another format, and was not read; use --format {format}"
                    );
                    bar.suspend(|| complain("error", problem));
                    status = Status::Failed;
                }
                Err(ReadError::Input(error)) => {
                    let advice =
                        "the records before that point were handled; mend the file and run again";
                    bar.suspend(|| {
                        complain(
                            "error",
                            format_args!("cannot read all of {name}: {error}; {advice}"),
                        )
                    });
                    status = Status::Failed;
                }
            }
        }
        reader.flush().map_or(Status::Failed, |()| status)
    }
}

fn without_compression(name: &str) -> &str {
    COMPRESSED.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name)
}

fn open(path: &Path) -> io::Result<File> {
    if path.as_os_str() == STANDARD_INPUT {
        return io::stdin().as_fd().try_clone_to_owned().map(File::from);
    }
    File::open(path)
}

fn has_input(file: &File) -> bool {
    poll(&mut [PollFd::new(file, PollFlags::IN)], Some(&Timespec::default()))
        .is_ok_and(|ready| ready > 0)
}
