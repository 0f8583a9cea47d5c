//! The binary as a node. Its time ends once it has drained and exited, so that it has done the same
//! work as `ingest`.

use crate::client::Connection;
use crate::{Arguments, cpu_seconds};
use anyhow::{Context, ensure};
use rustix::process::{Pid, Signal, kill_process};
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const IDLE: Duration = Duration::from_secs(10);

pub struct Node {
    process: Child,
    binary: PathBuf,
    pub store: PathBuf,
    address: SocketAddr,
    key: String,
}

impl Node {
    pub fn start(arguments: &Arguments) -> anyhow::Result<Self> {
        Self::start_with(arguments, "")
    }

    pub fn start_with(arguments: &Arguments, config: &str) -> anyhow::Result<Self> {
        arguments.fresh_store().and_then(|_| Self::resume(arguments, config))
    }

    /// On whatever the store has.
    pub fn resume(arguments: &Arguments, config: &str) -> anyhow::Result<Self> {
        let (store, mut command) = (arguments.store(), Command::new(&arguments.starplane));
        let file = arguments.scratch.join("node.toml");
        fs::write(&file, config)?;
        command.args(["run", "--listen", "127.0.0.1:0", "--data"]).arg(&store);
        command.arg("--config").arg(file);
        let (mut process, mut line) =
            (command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?, String::new());
        BufReader::new(process.stdout.as_mut().context("it is piped")?).read_line(&mut line)?;
        let address =
            line.trim().rsplit_once("http://").context("the node did not start")?.1.parse()?;
        let key = fs::read_to_string(store.join("admin.key"))?;
        Ok(Self { process, binary: arguments.starplane.clone(), store, address, key })
    }

    pub fn connect(&self) -> std::io::Result<Connection<TcpStream>> {
        Connection::open(self.address, &self.key)
    }

    /// The output of a command on its data directory.
    pub fn run(&self, arguments: &[&str]) -> anyhow::Result<String> {
        let ran =
            Command::new(&self.binary).args(arguments).arg("--data").arg(&self.store).output()?;
        ensure!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
        Ok(String::from_utf8(ran.stdout)?)
    }

    pub fn ingest(&self, input: &Path) -> anyhow::Result<()> {
        self.run(&["ingest", &input.to_string_lossy()]).map(drop)
    }

    /// Sends a file as one HTTP stream.
    pub fn stream(&self, input: &Path) -> anyhow::Result<()> {
        let (status, _) = self.connect()?.upload("POST /api/v1/ingest", File::open(input)?)?;
        ensure!(status == 200, "the stream was answered with {status}");
        Ok(())
    }

    /// The seconds that `work` takes, with the drain after it.
    pub fn time(mut self, work: impl FnOnce(&Self) -> anyhow::Result<()>) -> anyhow::Result<f64> {
        let started = Instant::now();
        work(&self)?;
        kill_process(Pid::from_child(&self.process), Signal::TERM)?;
        ensure!(self.process.wait()?.success(), "the node failed");
        Ok(started.elapsed().as_secs_f64())
    }

    /// Shares `requests` among some connections, each of which waits for one answer at a time.
    pub fn ask_all(&self, connections: usize, requests: &[(String, String)]) -> anyhow::Result<()> {
        let ask_share = |first| {
            let mut connection = self.connect()?;
            requests.iter().skip(first).step_by(connections).try_for_each(|(request, body)| {
                let (status, _) = connection.ask(request, body)?;
                ensure!(status < 300, "{request} was answered with {status}");
                Ok(())
            })
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> =
                (0..connections).map(|first| scope.spawn(move || ask_share(first))).collect();
            threads.into_iter().try_for_each(|thread| thread.join().expect("nothing panics"))
        })
    }

    /// The share of a core and the MiB that it takes while nothing is asked of it.
    pub fn idle(&self) -> anyhow::Result<String> {
        std::thread::sleep(IDLE / 2);
        let before = cpu_seconds(self.process.id())?;
        std::thread::sleep(IDLE);
        let share = (cpu_seconds(self.process.id())? - before) / IDLE.as_secs_f64();
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let resident =
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")).context("it has an RSS")?;
        let kib: f64 = resident.trim_end_matches("kB").trim().parse()?;
        Ok(format!("{:.3}% of a core, {:.0} MiB", 100.0 * share, kib / 1024.0))
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}
