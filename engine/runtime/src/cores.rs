//! Which CPU does what.

use std::num::NonZero;

/// The CPUs that a [`Runtime`](crate::Runtime) pins its threads to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CoreMap {
    /// The control thread's CPU. On a small host it is also a data core.
    pub control: usize,
    /// One CPU for each executor.
    pub data: Vec<usize>,
}

impl CoreMap {
    /// One reader feeds about this many executors; more would only wait for it.
    const DATA_CORES_DEFAULT: usize = 8;
    /// With fewer CPUs than this, none can be spared for control alone.
    const DEDICATED_CONTROL_MIN: usize = 4;

    /// The map for the CPUs that this process may use, within its cgroup's quota. `data_cores` caps
    /// the number of executors.
    pub fn for_host(data_cores: Option<NonZero<usize>>) -> Self {
        let quota = std::thread::available_parallelism().map_or(1, NonZero::get);
        let allowed = core_affinity::get_core_ids().unwrap_or_default();
        let cpus: Vec<_> = allowed.iter().take(quota).map(|core| core.id).collect();
        Self::plan(&cpus, data_cores.map_or(Self::DATA_CORES_DEFAULT, NonZero::get))
    }

    fn plan(cpus: &[usize], data_cores_max: usize) -> Self {
        let cpus = if cpus.is_empty() { &[0] } else { cpus };
        let reserved = usize::from(cpus.len() >= Self::DEDICATED_CONTROL_MIN);
        Self {
            control: cpus[0],
            data: cpus[reserved..].iter().copied().take(data_cores_max).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::CoreMap;

    #[test]
    fn control_gets_a_cpu_of_its_own_where_one_can_be_spared() {
        assert_eq!(CoreMap::plan(&[3], 8), CoreMap { control: 3, data: vec![3] });
        assert_eq!(CoreMap::plan(&[0, 1], 8), CoreMap { control: 0, data: vec![0, 1] });
        assert_eq!(CoreMap::plan(&[2, 4, 6, 8], 2), CoreMap { control: 2, data: vec![4, 6] });
    }
}
