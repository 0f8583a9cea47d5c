//! One run of a tool, under its warden. Both of its pipes are read to their ends, in bounded memory.

use futures_lite::future::try_zip;
use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;

/// A crawler's line has a whole page in it. One that is longer is cut, and so is not understood.
const LINE_BYTES_MAX: u64 = 16 << 20;
/// This much of the end of its standard error is kept.
const COMPLAINT_BYTES: usize = 400;

pub(crate) struct Process {
    /// It ends the tool when this is dropped, or loses its `stdin`.
    warden: Option<Child>,
    output: BufReader<Receiver>,
    errors: Receiver,
    complaint: Vec<u8>,
}

impl Process {
    pub fn start(
        warden: &Path,
        cpus: &[usize],
        program: &OsStr,
        arguments: &[String],
    ) -> io::Result<Self> {
        let mut command = Command::new(warden);
        command.args([
            "warden",
            "--cpus",
            &cpus.iter().map(usize::to_string).collect::<Vec<_>>().join(","),
            "--",
        ]);
        // In a group of its own, it does not hear the terminal's Ctrl-C, and so can finish.
        command.arg(program).args(arguments).process_group(0);
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let output = Receiver::from_owned_fd(child.stdout.take().expect("it is piped").into())?;
        let errors = Receiver::from_owned_fd(child.stderr.take().expect("it is piped").into())?;
        Ok(Self {
            warden: Some(child),
            output: BufReader::with_capacity(1 << 16, output),
            errors,
            complaint: Vec::new(),
        })
    }

    /// Gives each line to `take`, until both pipes have closed or that fails.
    pub async fn read(&mut self, mut take: impl FnMut(&str) -> io::Result<()>) -> io::Result<()> {
        let Self { output, errors, complaint, .. } = self;
        let lines = async {
            let (mut line, mut is_rest) = (Vec::new(), false);
            while (&mut *output).take(LINE_BYTES_MAX).read_until(b'\n', &mut line).await? > 0 {
                let is_cut = !line.ends_with(b"\n") && line.len() as u64 == LINE_BYTES_MAX;
                if !std::mem::replace(&mut is_rest, is_cut) {
                    take(if is_cut { "{" } else { str::from_utf8(&line).unwrap_or("{") })?;
                }
                line.clear();
                tokio::task::coop::consume_budget().await;
            }
            Ok(())
        };
        let complaints = async {
            let mut piece = vec![0; 1 << 16];
            while let length @ 1.. = errors.read(&mut piece).await? {
                complaint.extend_from_slice(&piece[length.saturating_sub(COMPLAINT_BYTES)..length]);
                complaint.drain(..complaint.len().saturating_sub(COMPLAINT_BYTES));
            }
            io::Result::Ok(())
        };
        try_zip(lines, complaints).await.map(drop)
    }

    /// Ends whatever is left of it. Returns its status, and the last that it complained of.
    pub async fn end(mut self) -> io::Result<(ExitStatus, String)> {
        let (mut warden, complaint) =
            (self.warden.take().expect("it has one"), std::mem::take(&mut self.complaint));
        drop(self);
        let status = tokio::task::spawn_blocking(move || warden.wait()).await??;
        Ok((status, String::from_utf8_lossy(complaint.trim_ascii()).into()))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.warden.take().map(|mut warden| std::thread::spawn(move || warden.wait()));
    }
}
