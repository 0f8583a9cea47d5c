//! The files that the benchmarks read and write.

use crate::Arguments;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::PathBuf;
use std::process::Command;

impl Arguments {
    pub fn posts(&self) -> anyhow::Result<PathBuf> {
        self.workload("posts", starplane_bench::posts(self.seed).take(1_000_000))
    }

    pub fn research(&self) -> anyhow::Result<PathBuf> {
        self.workload("research", starplane_bench::research(self.seed).take(210_000))
    }

    pub fn workload(
        &self,
        name: &str,
        lines: impl Iterator<Item = String>,
    ) -> anyhow::Result<PathBuf> {
        let path = self.scratch.join(format!("{name}.{}.ndjson", self.seed));
        if !path.exists() {
            let draft = tempfile::NamedTempFile::new_in(&self.scratch)?;
            write_lines(&draft, lines)?;
            draft.persist(&path)?.sync_all()?;
        }
        // Every timed run finds its input in the page cache.
        std::io::copy(&mut File::open(&path)?, &mut std::io::sink())?;
        Ok(path)
    }

    pub fn store(&self) -> PathBuf {
        self.scratch.join("store")
    }

    /// An empty data directory, with the disk at rest.
    pub fn fresh_store(&self) -> anyhow::Result<PathBuf> {
        let store = self.store();
        if store.exists() {
            fs::remove_dir_all(&store)?;
        }
        Command::new("sync").status()?;
        Ok(store)
    }
}

fn write_lines(file: impl Write, mut lines: impl Iterator<Item = String>) -> std::io::Result<()> {
    let mut out = BufWriter::new(file);
    lines.try_for_each(|line| writeln!(out, "{line}"))?;
    out.flush()
}
