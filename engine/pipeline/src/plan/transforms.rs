//! Binding transforms to datasets. A manifest may drop dtypes and selectors and lower limits, and
//! can add nothing.

use super::Route;
use super::link::{Linked, is_name};
use super::routes::ANY;
use crate::config::Config;
use crate::config::schema::{self, Name, Number};
use crate::transform::{Binding, Definition, Limits};
use starplane_codec::Contract;
use std::collections::BTreeMap;
use std::ops::Range;

/// How many transforms may run on one document.
const TRANSFORMS_MAX: usize = 16;

/// Each transform by name, and for one that a file declares, where it names its dtypes and fields.
pub(super) type Definitions = BTreeMap<String, (Definition, Option<Range<usize>>)>;

impl Config {
    pub(super) fn definitions(&self, contract: &Contract) -> Linked<Definitions> {
        let built_in = self.catalog.transforms.iter();
        let mut all: Definitions =
            built_in.map(|(name, it)| (name.clone(), (it.clone(), None))).collect();
        for declared in &self.transforms {
            let (name, definition) =
                (declared.name.get_ref(), declared.lower(&self.sources, &self.catalog)?);
            if !is_name(name) {
                let fix = "use up to 40 lower-case letters, digits and hyphens";
                return self.refuse(
                    declared.name.span(),
                    format!("`{name}` cannot name a transform"),
                    fix,
                );
            } else if all.contains_key(name) || self.catalog.workflows.contains_key(&**name) {
                let problem = format!("another transform or a workflow is named `{name}`");
                return self.refuse(declared.name.span(), problem, "rename this one");
            }
            let (mut scratch, at) = (Contract::starintel(), declared.selectors.span());
            for dtype in &declared.accepts {
                let dtype = self.dtype(dtype, contract)?;
                for path in declared.selectors.get_ref() {
                    self.select(&Name::new(at.clone(), path.clone()), dtype, &mut scratch)?;
                }
            }
            all.insert(name.clone(), (definition, Some(at)));
        }
        let mut selected =
            self.node.datasets.values().flat_map(|dataset| dataset.transforms.keys());
        match selected.find(|name| !all.contains_key(name.get_ref())) {
            Some(name) => self.unknown(
                name,
                "a transform of the built-in ones or of `manifests`",
                all.keys().map(|name| &**name),
            ),
            None => Ok(all),
        }
    }

    pub(super) fn bind_transforms(
        &self,
        dataset: &str,
        definitions: &Definitions,
        contract: &mut Contract,
        table: &mut [Route],
    ) -> Linked<()> {
        // Those that files declare come last, since they take over from those that are built in.
        let mut all: Vec<_> = definitions.values().collect();
        all.sort_by_key(|(_, declared_at)| declared_at.is_some());
        for (definition, declared_at) in all {
            let (selected_at, narrowing) = self.selection(dataset, &definition.name).unzip();
            if !narrowing.as_ref().map_or(declared_at.is_none(), |set| set.enabled.unwrap_or(true))
            {
                continue;
            }
            let at = declared_at.clone().or(selected_at.map(Name::span)).unwrap_or_default();
            let name = |text: &str| Name::new(at.clone(), text.into());
            let definition = self.narrow_transform(definition, &narrowing.unwrap_or_default())?;
            definition
                .adapter
                .emits()
                .iter()
                .try_for_each(|it| self.dtype(&name(it), contract).map(drop))?;
            for (dtype, paths) in &definition.selectors {
                let dtype = self.dtype(&name(dtype), contract)?;
                let select =
                    |path: &String| Ok((path.clone(), self.select(&name(path), dtype, contract)?));
                let binding =
                    Binding::new(&definition, paths.iter().map(select).collect::<Linked<_>>()?);
                self.add_binding(&mut table[dtype.index()].transforms, binding, &at)?;
            }
        }
        Ok(())
    }

    /// One adapter reads one field once, since twice would make each document twice.
    fn add_binding(
        &self,
        bindings: &mut Vec<Binding>,
        new: Binding,
        at: &Range<usize>,
    ) -> Linked<()> {
        for earlier in bindings.iter_mut().filter(|it| it.adapter.id() == new.adapter.id()) {
            let taken = earlier.selectors.extract_if(.., |it| new.selectors.contains(it)).last();
            if let Some((path, _)) =
                taken.filter(|_| !self.catalog.transforms.contains_key(earlier.name()))
            {
                let problem =
                    format!("`{}` and `{}` both read `{path}`", earlier.name(), new.name());
                return self.refuse(
                    at.clone(),
                    problem,
                    "disable one for this dataset, or narrow its `selectors`",
                );
            }
        }
        bindings.retain(|binding| !binding.selectors.is_empty());
        bindings.push(new);
        if bindings.len() > TRANSFORMS_MAX {
            let problem = format!("more than {TRANSFORMS_MAX} transforms would run on one dtype");
            return self.refuse(at.clone(), problem, "disable some for this dataset");
        }
        Ok(())
    }

    /// What the dataset's manifest says of a transform, over what that of any dataset does.
    pub(super) fn selection(
        &self,
        dataset: &str,
        name: &str,
    ) -> Option<(&Name, schema::Transform)> {
        let manifests = [dataset, ANY].into_iter().filter_map(|it| self.node.datasets.get(it));
        let said = manifests.filter_map(|manifest| manifest.transforms.get_key_value(name));
        said.map(|(name, set)| (name, set.clone())).reduce(|own, any| (own.0, own.1.over(any.1)))
    }

    fn narrow_transform(&self, whole: &Definition, set: &schema::Transform) -> Linked<Definition> {
        let dtypes: Vec<_> = whole.selectors.iter().map(|(dtype, _)| &**dtype).collect();
        let mut paths: Vec<_> =
            whole.selectors.iter().flat_map(|it| &it.1).map(|it| &**it).collect();
        paths.sort_unstable();
        paths.dedup();
        let dtypes = self.narrow(&set.accepts, &dtypes, "a dtype that the transform accepts")?;
        let paths = self.narrow(&set.selectors, &paths, "a field that the transform declares")?;
        let mut selectors = whole.selectors.clone();
        selectors.retain_mut(|(dtype, own)| {
            own.retain(|path| paths.contains(&&**path));
            dtypes.contains(&&**dtype) && !own.is_empty()
        });
        let lower = |setting: &Number, declared: usize| match setting {
            Some(it) if it.get_ref().exceeds(declared as u64) => {
                let problem = format!("would widen `{}`, which declares {declared}", whole.name);
                self.refuse(
                    it.span(),
                    problem,
                    "lower it, or declare another transform in a .star file",
                )
            }
            _ => self.size(setting, 1..=declared, declared),
        };
        let limits = Limits {
            input_bytes_max: lower(&set.input_bytes_max, whole.limits.input_bytes_max)?,
            candidates_max: lower(&set.candidates_max, whole.limits.candidates_max)?,
            outputs_max: lower(&set.outputs_max, whole.limits.outputs_max)?,
            ..whole.limits
        };
        Ok(whole.narrowed(selectors, limits))
    }
}
