//! A domain's own process, as a supervised component.
//!
//! It is `starplane host --child`, in the data directory, on its domain's CPUs. It ends when its
//! standard input does, so it cannot outlive its node.

use futures_lite::FutureExt;
use starplane_pipeline::transport::{ChildPlan, TransportPlan};
use starplane_runtime::supervision::{Actor, Fault, Life, Reason};
use starplane_runtime::{confine, lock, oneshot};
use std::io::{self, BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};

pub(super) struct Process {
    pub route: TransportPlan,
    pub plan: ChildPlan,
}

/// Kills a process whose life is abandoned. One that has been waited for is left alone.
#[derive(Default)]
struct Leash(Arc<Mutex<Option<Child>>>);

impl Drop for Leash {
    fn drop(&mut self) {
        lock(&self.0).iter_mut().for_each(|child| drop(child.kill()));
    }
}

fn failure(problem: impl ToString) -> Fault {
    Fault::new(Reason::TransportFailure, problem)
}

impl Process {
    fn command(&self) -> Result<Command, Fault> {
        let problem = "set `process.program` to a program that calls `starplane::main`";
        let program = self.plan.program.as_ref().ok_or_else(|| failure(problem))?;
        let mut command = Command::new(std::path::absolute(program).map_err(failure)?);
        let TransportPlan { name, message_bytes_max, .. } = &self.route;
        let (memory, bytes) =
            (self.plan.memory_bytes_max.to_string(), message_bytes_max.to_string());
        command.arg0("starplane").args(["host", "--child", name, &memory, &bytes]);
        // The limit counts what the allocator has made writable, used or not.
        command.env("MIMALLOC_ARENA_EAGER_COMMIT", "0").current_dir(&self.plan.folder);
        // Ctrl-C is for the node, which needs this process while it drains.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        Ok(command)
    }

    fn explain(&self, status: ExitStatus) -> Fault {
        let limit = self.plan.memory_bytes_max >> 20;
        let is_abort = status.signal() == Some(rustix::process::Signal::ABORT.as_raw());
        match is_abort || status.code() == Some(2) {
            true => failure(format!(
                "its process failed; if {limit} MiB was too little, raise `process.memory_bytes_max`"
            )),
            false => failure(format!("its process ended with {status}")),
        }
    }
}

impl Actor for Process {
    async fn live(&mut self, life: &Life) -> Result<(), Fault> {
        let (mut command, cpus, leash) =
            (self.command()?, self.plan.cpus.clone(), Leash::default());
        let ((started, input), (ended, ending)) = (oneshot::channel(), oneshot::channel());
        let (held, own_life) = (leash.0.clone(), life.clone());
        let watch = move || {
            confine(&cpus).map_err(io::Error::other)?;
            let mut child = command.spawn()?;
            let (input, output) = (child.stdin.take(), child.stdout.take().expect("it is piped"));
            *lock(&held) = Some(child);
            let _ = started.send(input);
            BufReader::new(output)
                .split(b'\n')
                .map_while(Result::ok)
                .for_each(|_| own_life.ready());
            let child = lock(&held).take();
            child.expect("it was put there").wait()
        };
        let thread = std::thread::Builder::new().name("child".into());
        thread.spawn(move || ended.send(watch())).map_err(failure)?;
        let closing = async {
            let _input = input.await;
            life.stop_requested().await;
        };
        let closing = async {
            closing.await;
            std::future::pending().await
        };
        match ending.or(closing).await.map_err(failure)? {
            Ok(_) if life.stop_request().is_some() => Ok(()),
            Ok(status) => Err(self.explain(status)),
            Err(error) => {
                let program = self.plan.program.clone().unwrap_or_default();
                Err(failure(format!("cannot run {}: {error}", program.display())))
            }
        }
    }
}
