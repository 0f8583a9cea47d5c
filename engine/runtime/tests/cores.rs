//! The core planner, on made-up hosts.

use starplane_runtime::{
    CoreError, CoreMap, CpuList, DomainWish, Host, Layout, Problem, Role, Wishes,
};
use std::collections::BTreeSet;

fn wishes(domains: usize) -> Wishes {
    let domain = |&weight: &usize| DomainWish { cores: None, weight };
    Wishes {
        domains: [1, 3, 3, 2, 1, 1][..domains].iter().map(domain).collect(),
        ..Wishes::default()
    }
}

fn parts(map: &CoreMap) -> Vec<&Vec<usize>> {
    [&map.bridges, &map.store, &map.services].into_iter().chain(&map.domains).collect()
}

/// Every shape of 1 to 128 CPUs, with up to eight nodes and four threads to a core.
fn hosts() -> impl Iterator<Item = (Host, usize)> {
    let shapes = [1, 2, 4, 8].into_iter().flat_map(|nodes| [1, 2, 4].map(|smt| (nodes, smt)));
    shapes.flat_map(|(nodes, smt)| {
        (1..=128 / nodes / smt).map(move |cores| (Host::made_up(nodes, cores, smt), nodes * cores))
    })
}

#[test]
fn every_host_gets_the_most_isolation_that_it_has_room_for() {
    for ((host, cores), domains) in hosts().flat_map(|host| [0, 1, 6].map(|n| (host.clone(), n))) {
        let (map, roles) = (CoreMap::plan(&host, &wishes(domains)).unwrap(), 4 + domains);
        let expected = match host.cpus.len() {
            ..4 => Layout::Shared,
            cpus if cpus < roles => Layout::ReservedControl,
            _ => Layout::Dedicated,
        };
        assert_eq!(map.layout(), expected, "{map:?} on {host:?}");
        assert!(parts(&map).iter().all(|cpus| !cpus.is_empty()));
        assert!(parts(&map).into_iter().flatten().all(|&cpu| cpu < host.cpus.len()));
        if expected == Layout::Dedicated {
            for cpus in parts(&map) {
                let nodes: BTreeSet<_> = cpus.iter().map(|&cpu| host.cpus[cpu].node).collect();
                assert_eq!(nodes.len(), 1, "{cpus:?} spans nodes on {host:?}");
            }
        }
        if cores >= roles.max(5) {
            let mut taken = BTreeSet::from([host.cpus[map.control].core]);
            for cpus in parts(&map) {
                let own: BTreeSet<_> = cpus.iter().map(|&cpu| host.cpus[cpu].core).collect();
                assert!(own.into_iter().all(|core| taken.insert(core)), "{map:?} shares a core");
            }
        }
    }
}

#[test]
fn a_large_host_is_used_whole_and_busy_parts_get_more() {
    let map = CoreMap::plan(&Host::made_up(2, 32, 2), &wishes(6)).unwrap();
    // Only control's sibling is idle.
    assert_eq!(parts(&map).into_iter().flatten().count(), 126);
    assert!(map.store.len() > map.domains[1].len() && map.domains[1].len() > map.domains[0].len());
}

#[test]
fn small_hosts_share() {
    let plan = |cpus| CoreMap::plan(&Host::made_up(1, cpus, 1), &wishes(6)).unwrap();
    assert_eq!((plan(1).control, plan(1).executors()), (0, vec![0]));
    assert_eq!((plan(2).control, plan(2).executors()), (0, vec![0, 1]));
    assert_eq!((plan(4).control, &plan(4).domains[5]), (0, &vec![1, 2, 3]));
}

#[test]
fn named_cpus_are_kept_and_the_rest_is_planned_around_them() {
    let mut wishes = Wishes { control: Some(0), ..wishes(6) };
    let map = CoreMap::plan(&Host::made_up(1, 2, 1), &wishes).unwrap();
    assert_eq!((map.layout(), map.executors()), (Layout::ReservedControl, vec![1]));

    let mut host = Host::made_up(1, 16, 1);
    host.isolated = vec![16, 17];
    wishes.domains[2].cores = Some(vec![17, 5, 16]);
    let map = CoreMap::plan(&host, &wishes).unwrap();
    assert_eq!((map.layout(), &map.domains[2]), (Layout::Dedicated, &vec![5, 16, 17]));
}

#[test]
fn a_cpu_that_several_parts_name_counts_once() {
    let mut wishes = wishes(6);
    wishes.domains.iter_mut().for_each(|domain| domain.cores = Some(vec![0, 1]));
    let map = CoreMap::plan(&Host::made_up(1, 8, 1), &wishes).unwrap();
    assert_eq!(
        (map.control, &map.store, map.layout()),
        (2, &vec![3, 4, 5], Layout::ReservedControl)
    );
}

#[test]
fn the_cpu_set_and_the_quota_are_respected() {
    let mut host = Host::made_up(1, 8, 2);
    host.cpus.retain(|cpu| cpu.core >= 4);
    host.quota = 3;
    // One thread of each core comes before the second of any.
    assert_eq!(CoreMap::plan(&host, &wishes(6)).unwrap().executors(), [4, 5, 6]);
}

#[test]
fn a_map_that_is_folded_runs_on_the_cpus_at_hand() {
    let wishes = Wishes { store: Some(vec![8, 9, 10]), fold: true, ..wishes(0) };
    let map = CoreMap::plan(&Host::made_up(1, 2, 1), &wishes).unwrap();
    assert_eq!((map.pin(9), map.pins(&map.store)), (1, vec![0, 1]));
}

#[test]
fn an_impossible_map_is_refused() {
    let refusal = |cores: &[usize]| {
        let mut wishes = Wishes { control: Some(0), ..wishes(6) };
        wishes.domains[3].cores = Some(cores.into());
        let CoreError { role, problem } =
            CoreMap::plan(&Host::made_up(1, 4, 1), &wishes).unwrap_err();
        assert_eq!(role, Role::Domain(3));
        problem
    };
    assert_eq!(refusal(&[6]).to_string(), "names CPU 6, but this process may only use 0-3");
    assert_eq!(refusal(&[]), Problem::Empty);
    assert_eq!(refusal(&[1, 1]), Problem::Repeated(1));
    assert_eq!(refusal(&[1, 0]), Problem::Control(0));
}

#[test]
fn lists_are_read_and_written_as_the_kernel_does() {
    assert_eq!(CpuList::parse("0-2,8,10-11\n"), [0, 1, 2, 8, 10, 11]);
    assert_eq!(CpuList(&[0, 1, 2, 8, 10, 11]).to_string(), "0-2,8,10-11");
    assert_eq!(CpuList::parse("\n"), []);
}
