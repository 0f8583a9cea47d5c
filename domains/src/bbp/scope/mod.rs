//! Programs and their scopes. Nothing is in a scope unless an entry surely grants it, and no
//! exclusion may touch it.

mod entry;
mod export;

use super::target::{Place, Target};
use super::{Fault, Tool};
use entry::{Entry, Hosts};
use export::Sort;
use serde::Serialize;
use starplane_codec::quote;
use starplane_pipeline::transport::ProgramPlan;
use std::path::Path;

/// One bug-bounty program.
pub struct Program {
    /// Its settings.
    pub plan: ProgramPlan,
    grants: Vec<Entry>,
    exclusions: Vec<Entry>,
    /// Each entry that could not be read with certainty, and what has been made of it.
    pub doubts: Vec<Doubt>,
}

/// An entry that could not be read with certainty.
#[derive(Serialize)]
pub struct Doubt {
    /// As it is written.
    pub entry: String,
    /// What it does.
    pub effect: String,
}

/// Those of a comma-separated list, if each is certain.
fn certain(text: &str) -> Option<Vec<Entry>> {
    text.split(',').map(|it| Entry::certain(it.trim())).collect()
}

impl Program {
    fn grant(&mut self, text: &str, sort: &Sort) {
        let is_own = |it: &Entry| matches!(it.hosts, Hosts::Under(_) | Hosts::Place(Place::Net(_)));
        let why = match certain(text) {
            _ if *sort == Sort::Foreign => "is no host to be scanned",
            Some(entries) if *sort == Sort::Networked || entries.iter().all(is_own) => {
                return self.grants.extend(entries);
            }
            Some(_) => "is of the type `other`, so it may be someone else's page",
            None => "is not surely a host, a wildcard, a range or a URL",
        };
        self.doubts
            .push(Doubt { entry: text.into(), effect: format!("grants nothing, as it {why}") });
    }

    fn exclude(&mut self, text: &str) {
        let entries = certain(text).unwrap_or_else(|| {
            let entries: Vec<_> = Entry::suspected(text).collect();
            let effect = match entries.iter().map(Entry::to_string).collect::<Vec<_>>().join(", ") {
                all if all.is_empty() => "excludes nothing, as it names no host".into(),
                all => format!("is taken to exclude {all}"),
            };
            self.doubts.push(Doubt { entry: text.into(), effect });
            entries
        });
        self.exclusions.extend(entries);
    }

    fn load(
        plan: &ProgramPlan,
        read: impl Fn(&Path) -> std::io::Result<String>,
    ) -> Result<Self, String> {
        let (grants, exclusions, doubts) = Default::default();
        let mut program = Self { plan: plan.clone(), grants, exclusions, doubts };
        plan.scope.iter().for_each(|it| program.grant(it, &Sort::Networked));
        plan.exclude.iter().for_each(|it| program.exclude(it));
        if let Some((path, handle)) = &plan.export {
            let text = read(path).map_err(|error| format!("cannot be read: {error}"));
            let targets = text.and_then(|text| export::read(&text, handle));
            let targets = targets.map_err(|problem| {
                format!("{}, the export of `programs.{}`, {problem}", path.display(), plan.name)
            })?;
            targets.in_scope.iter().for_each(|it| program.grant(it.text(), &it.sort()));
            targets
                .out_of_scope
                .iter()
                .flat_map(|it| it.texts())
                .for_each(|it| program.exclude(it));
        }
        // An excluded host takes the names under it along, unless the scope speaks of those.
        let hosts = program
            .exclusions
            .iter()
            .filter(|it| it.is_whole() && matches!(it.hosts, Hosts::Place(_)));
        let hosts = hosts
            .filter_map(Entry::name)
            .filter(|host| !program.grants.iter().any(|it| it.is_within(host)));
        let under: Vec<_> = hosts.map(|host| Entry::of(Hosts::Under(host.into()))).collect();
        program.exclusions.extend(under);
        Ok(program)
    }

    /// What it grants, and what it excludes.
    pub fn entries(&self) -> [Vec<String>; 2] {
        [&self.grants, &self.exclusions].map(|all| all.iter().map(Entry::to_string).collect())
    }

    /// Requires that a tool may be run on a target.
    pub fn clear(&self, tool: Tool, target: &Target) -> Result<(), Fault> {
        let refuse = |problem: String| {
            let (shown, name) = (quote(&target.to_string()), &self.plan.name);
            Err(Fault::out_of_scope(format!("{shown} {problem} of the program `{name}`")))
        };
        // Subfinder asks others for the names under its target, and never touches that.
        let parent = Some(Hosts::Under(target.to_string())).filter(|_| tool == Tool::Subfinder);
        let is_parent = self.grants.iter().any(|it| Some(&it.hosts) == parent.as_ref());
        let excludes = |it: &&Entry| {
            it.excludes(target) || Some(&it.hosts) == parent.as_ref() && it.is_whole()
        };
        match self.exclusions.iter().find(excludes) {
            Some(entry) => {
                refuse(format!("is touched by the exclusion {}", quote(&entry.to_string())))
            }
            None if is_parent || self.grants.iter().any(|it| it.grants(target)) => Ok(()),
            None => refuse("is not in the scope".into()),
        }
    }

    /// Whether any of a host is in its scope.
    fn has(&self, host: &Place) -> bool {
        self.grants.iter().any(|it| it.covers(host))
            && !self.exclusions.iter().any(|it| it.is_whole() && it.covers(host))
    }

    /// Regular expressions for the URLs that a crawl from `start` may visit, and for those that it may
    /// not.
    pub(super) fn url_patterns(&self, start: &Target) -> [Vec<String>; 2] {
        [
            self.grants.iter().filter_map(|it| it.granted_urls(&start.place)).collect(),
            self.exclusions.iter().filter_map(|it| it.excluded_urls(&start.place)).collect(),
        ]
    }

    /// The addresses that no name may lead a tool to.
    pub(super) fn excluded_addresses(&self) -> impl Iterator<Item = String> {
        self.exclusions.iter().filter(|it| it.is_whole()).filter_map(|it| match &it.hosts {
            Hosts::Place(net @ Place::Net(_)) => Some(net.to_string()),
            _ => None,
        })
    }
}

/// All of a node's programs.
pub struct Programs(pub Vec<Program>);

impl Programs {
    /// `read` gives the text of an export.
    pub fn load(
        plans: &[ProgramPlan],
        read: impl Fn(&Path) -> std::io::Result<String>,
    ) -> Result<Self, String> {
        plans.iter().map(|plan| Program::load(plan, &read)).collect::<Result<_, _>>().map(Self)
    }

    /// The program whose targets are in a dataset.
    pub fn of_dataset(&self, dataset: &str) -> Result<&Program, Fault> {
        self.0.iter().find(|it| it.plan.datasets.iter().any(|own| own == dataset)).ok_or_else(
            || {
                let message = format!(
                    "no program has the dataset {}; add it to one's `datasets`",
                    quote(dataset)
                );
                Fault::Rejected { category: "star.bbp.domain-error", message }
            },
        )
    }

    /// Whether a name is in any program's scope.
    pub fn has_name(&self, name: &str) -> bool {
        super::target::name(name)
            .map(Place::Name)
            .is_some_and(|host| self.0.iter().any(|it| it.has(&host)))
    }
}
