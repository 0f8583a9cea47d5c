//! `doctor`: it tries what `ingest` would do, and changes nothing.

use crate::Status;
use crate::output::{Printable, stdout};
use crate::site::Site;
use indicatif::HumanBytes;
use starplane_bridges::services;
use starplane_pipeline::Overrides;
use starplane_runtime::{CoreMap, CpuList, Runtime};
use starplane_store::{Error, FORMAT_VERSION};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

const FREE_BYTES_LOW: u64 = 1 << 30;
/// The `f_type` of file systems that a restart empties, and of those that are not local.
const VOLATILE: [u64; 2] = [0x0102_1994, 0x8584_58F6];
const REMOTE: [u64; 3] = [0x6969, 0xFF53_4D42, 0xFE53_4D42];

enum Finding {
    Fine(String),
    Doubtful(String),
    Broken(String),
}

pub fn doctor(site: &Site) -> anyhow::Result<Status> {
    let directory = std::path::absolute(&site.directory)?;
    let existing = directory.ancestors().find(|folder| folder.exists()).unwrap_or(Path::new("/"));
    let trouble = |error: io::Error| {
        Finding::Broken(format!(
            "cannot use {}: {error}; choose another --data",
            existing.display()
        ))
    };
    let mut findings = vec![
        ("executors", executors()),
        ("sync", sync(existing).unwrap_or_else(trouble)),
        ("disk", disk(existing).unwrap_or_else(trouble)),
        ("store", store(site)),
    ];
    match site.plan(Overrides { is_batch: true, ..Overrides::default() }) {
        Err(error) => findings.push(("settings", Finding::Broken(format!("{error:#}")))),
        Ok(plan) => findings.extend(
            services::examine(&plan)
                .into_iter()
                .map(|(name, found)| (name, found.map_or_else(Finding::Broken, Finding::Fine))),
        ),
    }
    let (mut out, mut status) = (stdout(), Status::Done);
    for (name, finding) in findings {
        let (label, text) = match finding {
            Finding::Fine(text) => ("ok", text),
            Finding::Doubtful(text) => ("warning", text),
            Finding::Broken(text) => {
                status = Status::Failed;
                ("FAILED", text)
            }
        };
        writeln!(out, "{label:<8} {name:<10} {}", Printable(&text))?;
    }
    out.flush()?;
    Ok(status)
}

fn executors() -> Finding {
    let cores = CoreMap::for_host();
    match Runtime::start(&cores) {
        Err(error) => Finding::Broken(error.to_string()),
        Ok(_) => Finding::Fine(format!(
            "io_uring and pinning work: data on CPUs {}, control on CPU {}",
            CpuList(&cores.store),
            cores.control
        )),
    }
}

fn sync(folder: &Path) -> io::Result<Finding> {
    let (mut file, mut fastest) = (tempfile::tempfile_in(folder)?, Duration::MAX);
    for _ in 0..5 {
        let started = Instant::now();
        file.write_all(&[0; 4096])?;
        file.sync_data()?;
        fastest = fastest.min(started.elapsed());
    }
    Ok(Finding::Fine(format!("a write and sync in {} takes {fastest:.1?}", folder.display())))
}

fn disk(folder: &Path) -> io::Result<Finding> {
    let (kind, space) = (rustix::fs::statfs(folder)?.f_type as u64, rustix::fs::statvfs(folder)?);
    let free = space.f_bavail * space.f_frsize;
    Ok(match kind {
        _ if VOLATILE.contains(&kind) => Finding::Doubtful(
            "this file system is in memory, so a restart empties it; choose another --data".into(),
        ),
        _ if REMOTE.contains(&kind) => Finding::Doubtful(
            "this file system is remote, so its syncs and locks are only as good as its server's"
                .into(),
        ),
        _ if free < FREE_BYTES_LOW => {
            Finding::Doubtful(format!("only {} is free; make room", HumanBytes(free)))
        }
        _ => Finding::Fine(format!("{} is free", HumanBytes(free))),
    })
}

fn store(site: &Site) -> Finding {
    match site.snapshot() {
        Ok(snapshot) => Finding::Fine(format!(
            "format {FORMAT_VERSION}, with {} of log; `starplane verify` checks every byte",
            HumanBytes(snapshot.committed())
        )),
        Err(Error::Absent(path)) => {
            Finding::Fine(format!("none yet; `starplane ingest` makes one in {}", path.display()))
        }
        Err(error) => Finding::Broken(error.to_string()),
    }
}
