//! The process that stands between a node and one run of a tool.
//!
//! It ends the tool when its own standard input closes, which that does even if the node is killed.
//! Orphans fall to it, so it also finds those that have left the tool's process group.

use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, set_child_subreaper, wait,
};
use std::ffi::OsString;
use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::time::Duration;

/// How long a tool has between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);
/// As a shell has them.
const CANNOT_RUN: u8 = 127;
const SIGNALLED: i32 = 128;

/// Runs a command, and returns its exit status once nothing is left of it.
pub fn warden(program: &OsString, arguments: &[OsString]) -> io::Result<u8> {
    set_child_subreaper(Some(getpid()))?;
    let mut tool =
        match Command::new(program).args(arguments).stdin(Stdio::null()).process_group(0).spawn() {
            Ok(tool) => tool,
            Err(error) => {
                eprintln!(
                    "cannot run {}: {error}; install it, or set the tool's `bin`",
                    program.display()
                );
                return Ok(CANNOT_RUN);
            }
        };
    let group = Pid::from_child(&tool);
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = kill_process_group(group, Signal::TERM);
        std::thread::sleep(GRACE);
        let _ = kill_process_group(group, Signal::KILL);
        children().for_each(|child| _ = kill_process(child, Signal::KILL));
    });
    let status = tool.wait()?;
    let _ = kill_process_group(group, Signal::KILL);
    while wait(WaitOptions::NOHANG).is_ok() {
        children().for_each(|child| _ = kill_process(child, Signal::KILL));
        let _ = wait(WaitOptions::empty());
    }
    Ok(status.code().or(status.signal().map(|it| SIGNALLED + it)).unwrap_or(1) as u8)
}

fn children() -> impl Iterator<Item = Pid> {
    let own = std::process::id().to_string();
    std::fs::read_dir("/proc").into_iter().flatten().filter_map(move |entry| {
        let folder = entry.ok()?.path();
        let (pid, stat) =
            (folder.file_name()?.to_str()?.parse().ok()?, std::fs::read(folder.join("stat")).ok()?);
        // Its name, which may hold anything, comes before its state and its parent.
        let fields = stat.rsplit(|&it| it == b')').next()?;
        Pid::from_raw(pid).filter(|_| fields.split(|&it| it == b' ').nth(2) == Some(own.as_bytes()))
    })
}
