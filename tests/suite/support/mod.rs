//! Running the binary in a folder of its own, and finding the shared test data.

pub mod live;
pub mod probes;
pub mod rig;
pub mod wire;

use serde_json::{Value, json};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_starplane");

/// The text of one of other people's files. Without them, a test is skipped, except in CI.
pub fn shared(name: &str) -> Option<String> {
    shared_bytes(name).map(|bytes| String::from_utf8(bytes).unwrap())
}

pub fn shared_bytes(name: &str) -> Option<Vec<u8>> {
    let default = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared");
    let path = std::env::var_os("STARPLANE_SHARED").map_or(default, PathBuf::from).join(name);
    if path.exists() {
        return Some(std::fs::read(path).unwrap());
    }
    let missing = format!("{} is missing; set STARPLANE_SHARED", path.display());
    assert!(std::env::var("CI").as_deref() != Ok("true"), "{missing}");
    // Written past the test harness, which would hide it.
    let notice = format!("skipped {}: {missing}\n", std::thread::current().name().unwrap());
    std::io::stderr().write_all(notice.as_bytes()).unwrap();
    None
}

pub fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).expect(line)).collect()
}

pub fn ndjson(lines: impl IntoIterator<Item = impl ToString>) -> String {
    lines.into_iter().map(|line| line.to_string() + "\n").collect()
}

pub fn message(id: &str, content: &str) -> Value {
    json!({
        "_id": id, "dataset": "chat", "dtype": "message", "schema_version": "0.9.0", "version": 1,
        "date_added": "2026-01-01T00:00:00Z", "date_updated": "2026-01-01T00:00:00Z",
        "sources": [], "evidence": [], "data": { "content": content },
    })
}

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let [out, err] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap_or(-1), out, err }
    }
}

impl Ran {
    /// The last line of `--json`, with the counts that are zero left out.
    #[track_caller]
    pub fn counts(&self) -> Value {
        let mut summary = json_lines(&self.out).pop().unwrap_or_else(|| panic!("{self:?}"));
        summary.as_object_mut().unwrap().retain(|_, count| *count != 0);
        summary
    }

    /// The line and category of each refusal of `--json`.
    pub fn refusals(&self) -> Vec<(u64, String)> {
        let refusal = |line: Value| Some((line["line"].as_u64()?, line["error"].as_str()?.into()));
        json_lines(&self.out).into_iter().filter_map(refusal).collect()
    }
}

/// A working folder. Commands use the default data directory inside it.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    /// A folder whose file `in` has this content.
    pub fn with(content: impl AsRef<[u8]>) -> Self {
        let folder = Self::new();
        folder.write("in", content);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    /// A command whose arguments are separated by spaces, with all its streams piped.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.current_dir(&self.0).args(arguments.split(' '));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.command(arguments).output().unwrap().into()
    }

    /// Runs a line of `sh`, in which `$starplane` is the binary.
    pub fn shell(&self, line: &str) -> Ran {
        Command::new("sh")
            .current_dir(&self.0)
            .env("starplane", BINARY)
            .args(["-c", line])
            .output()
            .unwrap()
            .into()
    }
}

impl Folder {
    /// Ingests a text twice, which must add nothing, and gives the first counts.
    #[track_caller]
    pub fn decode(&self, format: &str, text: impl AsRef<[u8]>) -> Value {
        self.write("in", text);
        let command = format!("ingest --json --format {format} in");
        let (first, stored) = (self.run(&command), self.run("export").out);
        let second = self.run(&command).counts();
        assert_eq!(
            (first.status, &second["accepted"], &second["updated"]),
            (0, &Value::Null, &Value::Null),
            "{first:?}"
        );
        assert_eq!(self.run("export").out, stored);
        first.counts()
    }

    pub fn exported(&self, dtype: &str) -> Vec<Value> {
        json_lines(&self.run(&format!("export --dtype {dtype}")).out)
    }

    /// One field of the `data` of each, sorted.
    pub fn all(&self, dtype: &str, field: &str) -> Vec<String> {
        let text = |document: &Value| document["data"][field].as_str().map(String::from);
        let mut all: Vec<_> = self.exported(dtype).iter().filter_map(text).collect();
        all.sort();
        all
    }
}
