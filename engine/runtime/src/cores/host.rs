//! A machine's CPUs, as far as this process may use them.

use std::fmt;
use std::num::NonZero;
use std::path::Path;

/// One hardware thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    /// The kernel's number for it.
    pub id: usize,
    /// The same for all the SMT siblings of one physical core.
    pub core: usize,
    /// Its NUMA node.
    pub node: usize,
}

/// What the core planner may use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Host {
    /// The CPUs of this process's CPU set.
    pub cpus: Vec<Cpu>,
    /// CPUs that the kernel schedules nothing on. They are used only where a map names them.
    pub isolated: Vec<usize>,
    /// How many CPUs' worth of time the cgroup grants.
    pub quota: usize,
}

impl Host {
    /// This machine. A CPU whose topology is hidden counts as a core of its own, on node 0.
    pub fn detect() -> Self {
        let list = |path: String| CpuList::read(Path::new("/sys/devices/system").join(path));
        let nodes = list("node/online".into()).into_iter();
        let nodes: Vec<_> = nodes.map(|id| (id, list(format!("node/node{id}/cpulist")))).collect();
        let cpu = |core_affinity::CoreId { id }| {
            let siblings = list(format!("cpu/cpu{id}/topology/thread_siblings_list"));
            let node = nodes.iter().find(|(_, cpus)| cpus.contains(&id)).map_or(0, |node| node.0);
            Cpu { id, core: siblings.first().copied().unwrap_or(id), node }
        };
        let allowed = core_affinity::get_core_ids().expect("a process may read its own CPU set");
        Self {
            cpus: allowed.into_iter().map(cpu).collect(),
            isolated: list("cpu/isolated".into()),
            quota: std::thread::available_parallelism().map_or(1, NonZero::get),
        }
    }

    /// A machine that is numbered as Linux does: the first thread of every core, then the second.
    pub fn made_up(nodes: usize, cores_per_node: usize, threads_per_core: usize) -> Self {
        let cores = nodes * cores_per_node;
        let cpu = |id| Cpu { id, core: id % cores, node: id % cores / cores_per_node };
        let cpus: Vec<_> = (0..cores * threads_per_core).map(cpu).collect();
        Self { quota: cpus.len(), cpus, isolated: Vec::new() }
    }

    /// The numbers of [`Host::cpus`].
    pub fn ids(&self) -> Vec<usize> {
        self.cpus.iter().map(|cpu| cpu.id).collect()
    }
}

/// CPUs in the kernel's notation, such as `0-3,8`.
pub struct CpuList<'a>(pub &'a [usize]);

impl CpuList<'_> {
    fn read(path: impl AsRef<Path>) -> Vec<usize> {
        Self::parse(&std::fs::read_to_string(path).unwrap_or_default())
    }

    /// The CPUs that a list names.
    pub fn parse(text: &str) -> Vec<usize> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        text.trim().split(',').filter_map(range).flatten().collect()
    }
}

impl fmt::Display for CpuList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let run = |run: &[usize]| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        };
        let runs: Vec<_> = self.0.chunk_by(|a, b| a + 1 == *b).map(run).collect();
        f.pad(&runs.join(","))
    }
}
