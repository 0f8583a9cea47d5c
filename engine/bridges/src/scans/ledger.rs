//! What has been run: a file for each run, and one for its results.

use crate::memo;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use starplane_domains::bbp::Found;
use std::borrow::Cow;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

const FOLDER: &str = "runs";
const SUFFIX: &str = ".run.json";
const EPOCH_FILE: &str = "epoch.json";

/// One run, as it last stood.
#[derive(Clone, Serialize, Deserialize)]
pub struct RunRecord {
    /// Its program.
    pub program: String,
    /// What tells it from that program's others.
    pub run_id: String,
    /// Its tool.
    pub tool: String,
    /// What that was given.
    pub target: String,
    /// `started`, `finished` or `failed`. One that a crash or a stop cut off stays `started`.
    pub state: String,
    /// That of its last attempt. It is above that of every earlier attempt in the data directory.
    pub fencing_token: u64,
    /// When that began.
    pub started_at: String,
    /// How many results it had.
    pub results: usize,
    /// Why it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
}

impl RunRecord {
    pub(super) const FINISHED: &str = "finished";
}

#[derive(Serialize, Deserialize)]
struct Results<'a> {
    found: Cow<'a, [Found]>,
}

#[derive(Serialize, Deserialize)]
struct Epoch {
    epoch: u64,
}

/// The runs of a data directory, the oldest first.
pub fn runs(data_dir: &Path) -> Result<Vec<RunRecord>, String> {
    let folder = data_dir.join(FOLDER);
    let names = std::fs::read_dir(&folder)
        .into_iter()
        .flatten()
        .filter_map(|it| it.ok()?.file_name().into_string().ok());
    let records = names
        .filter(|it| it.ends_with(SUFFIX))
        .filter_map(|it| memo::read(&folder, &it).transpose());
    let mut all: Vec<RunRecord> = records.collect::<Result<_, _>>()?;
    all.sort_by_key(|it| it.fencing_token);
    Ok(all)
}

pub(super) struct Ledger(PathBuf);

fn file(program: &str, run_id: &str, suffix: &str) -> String {
    faster_hex::hex_string(&Sha256::digest(format!("{program} {run_id}"))[..16]) + suffix
}

impl Ledger {
    /// Returns the number of this opening too, which is above that of every earlier one.
    pub fn open(data_dir: &Path) -> Result<(Self, u64), String> {
        let folder = data_dir.join(FOLDER);
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        made.and_then(|()| std::fs::File::open(data_dir)?.sync_all())
            .map_err(|error| format!("cannot make {}: {error}", folder.display()))?;
        let epoch = memo::read(&folder, EPOCH_FILE)?.map_or(1, |it: Epoch| it.epoch + 1);
        memo::write(&folder, EPOCH_FILE, &Epoch { epoch })?;
        Ok((Self(folder), epoch))
    }

    pub fn read(&self, program: &str, run_id: &str) -> Result<Option<RunRecord>, String> {
        memo::read(&self.0, &file(program, run_id, SUFFIX))
    }

    pub fn write(&self, record: &RunRecord) -> Result<(), String> {
        memo::write(&self.0, &file(&record.program, &record.run_id, SUFFIX), record)
    }

    /// A finished run's results. They are none if their file has been deleted.
    pub fn results(&self, record: &RunRecord) -> Result<Vec<Found>, String> {
        let results: Option<Results> =
            memo::read(&self.0, &file(&record.program, &record.run_id, ".results.json"))?;
        Ok(results.map(|it| it.found.into_owned()).unwrap_or_default())
    }

    pub fn finish(&self, record: RunRecord, found: &[Found]) -> Result<(), String> {
        if !found.is_empty() {
            memo::write(
                &self.0,
                &file(&record.program, &record.run_id, ".results.json"),
                &Results { found: found.into() },
            )?;
        }
        self.write(&RunRecord { state: RunRecord::FINISHED.into(), results: found.len(), ..record })
    }
}
