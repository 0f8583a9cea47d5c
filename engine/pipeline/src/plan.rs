//! The plan: for each dtype, its key and its transforms. It is checked before any thread starts,
//! and never changes.

use crate::transform::{Binding, Definition, HttpUrl};
use starplane_codec::{Contract, Document, Dtype, Limits, SelectError, Selector, Validator};
use starplane_store::Routing;
use std::sync::Arc;

/// The fields that key each dtype: the first that a document has is its key. Any other document is
/// keyed by its ID.
const KEYS: [(&str, &[&str]); 8] = [
    ("domain", &["data.domain"]),
    ("email-message", &["data.from"]),
    ("host", &["data.ip", "data.fqdn", "data.hostname"]),
    ("message", &["data.user_id", "data.user"]),
    ("network", &["data.cidr"]),
    ("observation", &["data.observer_id"]),
    ("social-media-post", &["data.user_id", "data.user"]),
    ("user", &["data.account_id", "data.username"]),
];

/// Why some transforms make no plan.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    /// A transform names a dtype that the contract lacks.
    #[error(
        "the transform `{transform}` names `{dtype}`, which is not a dtype; \
         `starplane schema` lists them"
    )]
    Dtype {
        /// The transform.
        transform: &'static str,
        /// What it named.
        dtype: String,
    },
    /// A transform reads something other than a string field.
    #[error("the transform `{transform}` cannot read `{path}` of `{dtype}`: {cause}")]
    Selector {
        /// The transform.
        transform: &'static str,
        /// The dtype.
        dtype: String,
        /// The field.
        path: String,
        /// What is wrong with it.
        cause: SelectError,
    },
    /// Derived documents would derive more without end.
    #[error("transforms lead from `{0}` back to `{0}`; remove that dtype from one of them")]
    Cycle(&'static str),
}

#[derive(Default)]
struct Route {
    keys: Vec<Selector>,
    transforms: Vec<Binding>,
}

/// What is done with each document.
pub struct Plan {
    contract: Arc<Contract>,
    limits: Limits,
    routes: Vec<Route>,
}

impl Plan {
    /// The plan that needs no configuration: `extract.http-url.v1` on its default fields.
    pub fn built_in(limits: Limits) -> Self {
        Self::link(limits, &[HttpUrl::definition()]).expect("the built-in plan is sound")
    }

    /// Checks `transforms` against the contract, and binds them to their dtypes.
    pub fn link(limits: Limits, transforms: &[Definition]) -> Result<Self, PlanError> {
        let mut contract = Contract::starintel();
        let mut routes: Vec<_> = contract.dtypes().map(|_| Route::default()).collect();
        for (name, paths) in KEYS {
            let dtype = contract.dtype(name).expect("the built-in keys name dtypes");
            let select =
                |path: &&str| contract.select_text(dtype, path).expect("and string fields");
            routes[dtype.index()].keys = paths.iter().map(select).collect();
        }
        for definition in transforms {
            let transform = definition.adapter.id();
            let find = |contract: &Contract, dtype: &str| {
                contract
                    .dtype(dtype)
                    .ok_or_else(|| PlanError::Dtype { transform, dtype: dtype.into() })
            };
            definition
                .adapter
                .emits()
                .iter()
                .try_for_each(|name| find(&contract, name).map(drop))?;
            for (name, paths) in &definition.selectors {
                let (dtype, mut binding) = (find(&contract, name)?, Binding::new(definition));
                for path in paths {
                    let selector =
                        contract.select_text(dtype, path).map_err(|cause| PlanError::Selector {
                            transform,
                            dtype: name.clone(),
                            path: path.clone(),
                            cause,
                        })?;
                    binding.selectors.push((path.clone(), selector));
                }
                routes[dtype.index()].transforms.push(binding);
            }
        }
        let plan = Self { contract: Arc::new(contract), limits, routes };
        match plan.contract.dtypes().find(|&dtype| plan.leads_back_to(dtype)) {
            Some(dtype) => Err(PlanError::Cycle(plan.contract.dtype_name(dtype))),
            None => Ok(plan),
        }
    }

    fn leads_back_to(&self, start: Dtype) -> bool {
        let (mut reached, mut next) = (Vec::new(), vec![start]);
        while let Some(dtype) = next.pop() {
            let names = self.transforms(dtype).iter().flat_map(|binding| binding.adapter.emits());
            for emitted in names.filter_map(|name| self.contract.dtype(name)) {
                if !reached.contains(&emitted) {
                    reached.push(emitted);
                    next.push(emitted);
                }
            }
        }
        reached.contains(&start)
    }

    /// The contract, with this plan's fields selected.
    pub fn contract(&self) -> &Contract {
        &self.contract
    }

    /// The limits on what senders offer.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// A validator that finds this plan's fields.
    pub fn validator(&self, limits: Limits) -> Validator {
        Validator::new(self.contract.clone(), limits)
    }

    /// The transforms that take a dtype.
    #[inline]
    pub fn transforms(&self, dtype: Dtype) -> &[Binding] {
        &self.routes[dtype.index()].transforms
    }

    #[inline]
    pub(crate) fn route(&self, document: &Document) -> Routing {
        let route = &self.routes[document.dtype.index()];
        let has_text = |key: &&Selector| document.span(**key).len() > r#""""#.len();
        Routing {
            key: *route.keys.iter().find(has_text).unwrap_or(&Selector::ID),
            restricted: document.is_marked_restricted(),
            keep_fields: route.transforms.iter().any(|binding| binding.applies_to(document)),
        }
    }
}
