//! The core planner.
//!
//! Parts whose CPUs are named get those. The others get, by the first rule that fits:
//!
//! 1. Whole physical cores of their own.
//! 2. Hardware threads of their own.
//! 3. The same CPUs as each other, under fair shares.
//!
//! Under the first two, each part stays within one NUMA node.

use super::{CoreMap, Cpu, CpuList, Host};
use std::collections::{BTreeMap, BTreeSet};

/// With fewer CPUs than this, none is spared for control unless the operator says so.
const RESERVED_CONTROL_MIN: usize = 4;
/// The shares of spare cores. The store's are also those that validate.
const STORE_WEIGHT: usize = 8;
const BRIDGES_WEIGHT: usize = 2;
const SERVICES_WEIGHT: usize = 2;

/// What the operator asks of a [`CoreMap`]. What is absent is planned.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    /// The control CPU.
    pub control: Option<usize>,
    /// The bridges' CPUs.
    pub bridges: Option<Vec<usize>>,
    /// The store's CPUs.
    pub store: Option<Vec<usize>>,
    /// The shared services' CPUs.
    pub services: Option<Vec<usize>>,
    /// The enabled domains.
    pub domains: Vec<DomainWish>,
    /// Plan at most this many CPUs, beside control's.
    pub cpus_max: Option<usize>,
    /// Let the planned parts share, however many CPUs there are.
    pub share: bool,
    /// Accept CPUs that the host lacks, and run their threads on those that it has.
    pub fold: bool,
}

/// What is asked for one domain.
#[derive(Clone, Debug)]
pub struct DomainWish {
    /// Its CPUs.
    pub cores: Option<Vec<usize>>,
    /// Its share of spare cores, where the store's is 8.
    pub weight: usize,
}

/// A part of a node that has CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is a field of `Wishes`")]
pub enum Role {
    Control,
    Bridges,
    Store,
    Services,
    Domain(usize),
}

/// A wish that cannot be granted.
#[derive(Debug, PartialEq, Eq)]
pub struct CoreError {
    /// Whose it is.
    pub role: Role,
    /// What is wrong with it.
    pub problem: Problem,
}

/// What is wrong with a list of CPUs.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// It is empty.
    #[error("names no CPU")]
    Empty,
    /// It has a CPU twice.
    #[error("names CPU {0} twice")]
    Repeated(usize),
    /// It has a CPU that is not ours.
    #[error("names CPU {cpu}, but this process may only use {}", CpuList(.usable))]
    Unusable {
        /// That CPU.
        cpu: usize,
        /// Those that are.
        usable: Vec<usize>,
    },
    /// It would put data work on the control core.
    #[error("names CPU {0}, which is reserved for control")]
    Control(usize),
}

/// A role other than control, and its CPUs once they are known.
struct Part {
    role: Role,
    weight: usize,
    cpus: Option<Vec<usize>>,
}

/// CPUs that are given out together: a physical core, or one of its threads.
type Unit = Vec<Cpu>;

impl CoreMap {
    /// The map for `host`.
    pub fn plan(host: &Host, wishes: &Wishes) -> Result<Self, CoreError> {
        let mut parts = parts_of(wishes);
        check(host, wishes, &parts)?;
        let named: BTreeSet<_> =
            parts.iter().flat_map(|part| part.cpus.clone()).flatten().collect();
        let mut free = host.cpus.clone();
        free.retain(|cpu| !named.contains(&cpu.id) && Some(cpu.id) != wishes.control);
        free.sort_by_key(|cpu| (cpu.node, cpu.core, cpu.id));
        let room = host.quota.saturating_sub(named.len() + usize::from(wishes.control.is_some()));
        keep(&mut free, room);

        let open = parts.iter().filter(|part| part.cpus.is_none()).count();
        let can_reserve = named.len() + free.len() >= RESERVED_CONTROL_MIN && free.len() > 1;
        let control = match wishes.control {
            Some(control) => control,
            None if can_reserve || open == 0 && !free.is_empty() => free.remove(0).id,
            None => free.first().unwrap_or(&host.cpus[0]).id,
        };
        let is_reserved = free.iter().all(|cpu| cpu.id != control);
        if is_reserved {
            spare_siblings(host, control, &mut free, if wishes.share { 0 } else { open });
        }
        keep(&mut free, wishes.cpus_max.unwrap_or(usize::MAX));

        let cores: Vec<_> = free.chunk_by(|a, b| a.core == b.core).map(Unit::from).collect();
        let threads: Vec<_> = free.iter().map(|&cpu| vec![cpu]).collect();
        match [cores, threads].into_iter().find(|units| units.len() >= open) {
            Some(units) if is_reserved && !wishes.share => dedicate(&mut parts, &units),
            _ => share(&mut parts, &free, named, control),
        }
        let mut sets = parts.into_iter().map(|part| {
            let mut cpus = part.cpus.expect("every part has been given CPUs");
            cpus.sort_unstable();
            cpus
        });
        let [store, bridges, services] = std::array::from_fn(|_| sets.next().unwrap_or_default());
        let folded_onto = if wishes.fold { host.ids() } else { Vec::new() };
        Ok(Self { control, bridges, store, services, domains: sets.collect(), folded_onto })
    }
}

fn parts_of(wishes: &Wishes) -> Vec<Part> {
    let fixed = [
        (Role::Store, STORE_WEIGHT, &wishes.store),
        (Role::Bridges, BRIDGES_WEIGHT, &wishes.bridges),
        (Role::Services, SERVICES_WEIGHT, &wishes.services),
    ];
    let domains = wishes.domains.iter().enumerate();
    let domains = domains.map(|(number, wish)| (Role::Domain(number), wish.weight, &wish.cores));
    let part = |(role, weight, cpus): (_, _, &Option<_>)| Part { role, weight, cpus: cpus.clone() };
    fixed.into_iter().chain(domains).map(part).collect()
}

fn check(host: &Host, wishes: &Wishes, parts: &[Part]) -> Result<(), CoreError> {
    let mut usable = [host.ids(), host.isolated.clone()].concat();
    usable.sort_unstable();
    usable.dedup();
    let control = wishes.control.map(|cpu| vec![cpu]);
    let named = parts.iter().map(|part| (part.role, &part.cpus));
    for (role, cpus) in std::iter::once((Role::Control, &control)).chain(named) {
        let Some(cpus) = cpus else { continue };
        let refuse = |problem| Err(CoreError { role, problem });
        for (position, &cpu) in cpus.iter().enumerate() {
            if !wishes.fold && !usable.contains(&cpu) {
                return refuse(Problem::Unusable { cpu, usable });
            } else if cpus[..position].contains(&cpu) {
                return refuse(Problem::Repeated(cpu));
            } else if role != Role::Control && wishes.control == Some(cpu) && usable.len() > 1 {
                return refuse(Problem::Control(cpu));
            }
        }
        if cpus.is_empty() {
            return refuse(Problem::Empty);
        }
    }
    Ok(())
}

/// Cuts `free` down to `count`. One thread of every core is worth more than a second of any.
fn keep(free: &mut Vec<Cpu>, count: usize) {
    let cores = free.chunk_by(|a, b| a.core == b.core);
    let mut ranked: Vec<_> = cores.flat_map(|core| core.iter().copied().enumerate()).collect();
    ranked.sort_by_key(|&(thread, _)| thread);
    ranked.truncate(count);
    free.retain(|cpu| ranked.iter().any(|(_, kept)| kept == cpu));
}

/// Leaves the control core's other threads idle, unless that would cost one of `open` parts a CPU
/// of its own.
fn spare_siblings(host: &Host, control: usize, free: &mut Vec<Cpu>, open: usize) {
    let Some(control) = host.cpus.iter().find(|cpu| cpu.id == control) else { return };
    let others = free.iter().filter(|cpu| cpu.core != control.core).count();
    if others >= RESERVED_CONTROL_MIN && (others >= open || free.len() < open) {
        free.retain(|cpu| cpu.core != control.core);
    }
}

/// Spreads the open parts over the NUMA nodes, and then each node's units over its parts.
fn dedicate(parts: &mut [Part], units: &[Unit]) {
    let mut nodes = BTreeMap::<usize, (Vec<&Unit>, Vec<&mut Part>)>::new();
    units.iter().for_each(|unit| nodes.entry(unit[0].node).or_default().0.push(unit));
    let mut open: Vec<_> = parts.iter_mut().filter(|part| part.cpus.is_none()).collect();
    open.sort_by_key(|part| std::cmp::Reverse(part.weight));
    for part in open {
        let with_room = nodes.values_mut().filter(|(units, parts)| parts.len() < units.len());
        let weight = |parts: &[&mut Part]| parts.iter().map(|it| it.weight).sum::<usize>();
        let node = best(with_room, |(units, parts)| (units.len(), weight(parts) + part.weight));
        node.expect("there is a unit for each part").1.push(part);
    }
    for (units, parts) in nodes.into_values().filter(|(_, parts)| !parts.is_empty()) {
        let mut counts = vec![1; parts.len()];
        for _ in parts.len()..units.len() {
            let next = best(0..parts.len(), |&part| (parts[part].weight, counts[part] + 1));
            counts[next.expect("the node has a part")] += 1;
        }
        let mut units = units.into_iter();
        for (part, count) in parts.into_iter().zip(counts) {
            part.cpus = Some(units.by_ref().take(count).flatten().map(|cpu| cpu.id).collect());
        }
    }
}

/// The first item with the largest fraction.
fn best<T>(items: impl Iterator<Item = T>, fraction: impl Fn(&T) -> (usize, usize)) -> Option<T> {
    items.reduce(|best, item| {
        let ((a, b), (c, d)) = (fraction(&item), fraction(&best));
        if a * d > c * b { item } else { best }
    })
}

/// Gives every open part all that is free or, failing that, all that others have.
fn share(parts: &mut [Part], free: &[Cpu], named: BTreeSet<usize>, control: usize) {
    let choices = [free.iter().map(|cpu| cpu.id).collect(), Vec::from_iter(named), vec![control]];
    let cpus = choices.into_iter().find(|cpus| !cpus.is_empty());
    parts.iter_mut().for_each(|part| part.cpus = part.cpus.take().or(cpus.clone()));
}
