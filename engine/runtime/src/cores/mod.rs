//! Which CPU does what. A [`Host`] is read from the machine, and [`CoreMap::plan`] is a pure
//! function of that and of the operator's [`Wishes`].

mod host;
mod planner;

pub use host::{Cpu, CpuList, Host};
pub use planner::{CoreError, DomainWish, Problem, Role, Wishes};

use std::collections::BTreeSet;

/// The CPUs of each part of a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoreMap {
    /// Supervision, health and the operator's commands.
    pub control: usize,
    /// Threads that read files and serve sockets.
    pub bridges: Vec<usize>,
    /// Validation, the index and the disk threads.
    pub store: Vec<usize>,
    /// Work that belongs to no domain.
    pub services: Vec<usize>,
    /// One set for each of [`Wishes::domains`].
    pub domains: Vec<Vec<usize>>,
    /// If this is not empty, the CPUs above are only names, and threads take these in turn.
    pub folded_onto: Vec<usize>,
}

/// How far a [`CoreMap`] keeps its parts apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Layout {
    /// No two parts share a CPU.
    Dedicated,
    /// Control has a CPU of its own, and some of the others share.
    ReservedControl,
    /// Control has a thread of its own, on a CPU that also does data work.
    Shared,
}

impl CoreMap {
    /// The map of a node without domains, on this host.
    pub fn for_host() -> Self {
        let wishes = Wishes { share: true, ..Wishes::default() };
        Self::plan(&Host::detect(), &wishes).expect("no CPU is named")
    }

    /// How far it keeps its parts apart.
    pub fn layout(&self) -> Layout {
        let parts = [&self.bridges, &self.store, &self.services].into_iter().chain(&self.domains);
        let (mut used, mut shared) = (BTreeSet::new(), false);
        parts.flatten().for_each(|&cpu| shared |= !used.insert(cpu));
        match (used.contains(&self.control), shared) {
            (true, _) => Layout::Shared,
            (false, true) => Layout::ReservedControl,
            (false, false) => Layout::Dedicated,
        }
    }

    /// The CPUs that have a data executor, in order.
    pub fn executors(&self) -> Vec<usize> {
        let parts = [&self.store, &self.services].into_iter().chain(&self.domains);
        Vec::from_iter(parts.flatten().copied().collect::<BTreeSet<_>>())
    }

    /// Where a thread that is planned for `cpu` runs.
    pub fn pin(&self, cpu: usize) -> usize {
        cpu.checked_rem(self.folded_onto.len()).map_or(cpu, |turn| self.folded_onto[turn])
    }

    /// Where a thread that is planned for any of `cpus` runs.
    pub fn pins(&self, cpus: &[usize]) -> Vec<usize> {
        Vec::from_iter(cpus.iter().map(|&cpu| self.pin(cpu)).collect::<BTreeSet<_>>())
    }
}
