//! The document contract, compiled to the tables that the validator walks.
//!
//! The contract is data: `contracts/starintel-0.9.0.contract` is its only statement. [`compile`]
//! turns that into [`Rule`]s and [`Shape`]s, and [`schema`] turns those into JSON Schema.

mod compile;
mod rule;
mod schema;
mod select;
mod shape;

pub(crate) use rule::{ArrayRule, Bounds, Miss, NumberRule, ObjectRule, Rule, TextRule};
pub use select::{SelectError, Selector};
pub(crate) use shape::{Shape, fold};

/// One of a contract's document types.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dtype(u8);

impl Dtype {
    /// Its position in [`Contract::dtypes`].
    #[inline]
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// A compiled contract, with the fields that its users have [selected](Contract::select).
pub struct Contract {
    pub(crate) rules: Vec<Rule>,
    pub(crate) shapes: Vec<Shape>,
    pub(crate) bounds: Vec<Bounds>,
    pub(crate) choices: Vec<Vec<&'static str>>,
    /// The rule of a whole document.
    pub(crate) envelope: Rule,
    /// The dtypes' names, as the fields of a shape, so that they are looked up like keys.
    pub(crate) dtype_names: Shape,
    /// The shape of `data` for each dtype.
    pub(crate) data_shapes: Vec<u16>,
    /// Slots below this hold envelope fields. Each dtype uses the others as it likes.
    pub(crate) envelope_slots: usize,
}

impl Contract {
    /// The value of `schema_version`.
    pub const VERSION: &str = "0.9.0";

    /// StarIntel 0.9.0.
    pub fn starintel() -> Self {
        let mut contract =
            compile::compile(include_str!("../../contracts/starintel-0.9.0.contract"));
        for (selector, path) in [
            (Selector::ID, "_id"),
            (Selector::DATASET, "dataset"),
            (Selector::DTYPE, "dtype"),
            (Selector::VERSION, "version"),
            (Selector::UPDATED, "date_updated"),
            (Selector::HANDLING, "handling"),
            (Selector::SENSITIVE, "handling.sensitive"),
            (Selector::VISIBILITY, "handling.visibility"),
        ] {
            assert_eq!(contract.select(Dtype::default(), path), Ok(selector));
        }
        contract
    }

    /// Every dtype.
    pub fn dtypes(&self) -> impl ExactSizeIterator<Item = Dtype> + use<> {
        (0..self.data_shapes.len() as u8).map(Dtype)
    }

    /// The dtype with this name.
    pub fn dtype(&self, name: &str) -> Option<Dtype> {
        self.dtype_names.position(name).map(Self::dtype_at)
    }

    /// The dtype that someone who wrote `name` most likely meant.
    pub fn nearest_dtype(&self, name: &str) -> Option<&'static str> {
        self.dtype_names.nearest(name)
    }

    /// The name of a dtype.
    pub fn dtype_name(&self, dtype: Dtype) -> &'static str {
        self.dtype_names.names[dtype.index()]
    }

    #[inline(always)]
    pub(crate) fn dtype_at(position: usize) -> Dtype {
        Dtype(position as u8)
    }

    #[inline(always)]
    pub(crate) fn rule(&self, id: u16) -> &Rule {
        &self.rules[usize::from(id)]
    }

    #[inline(always)]
    pub(crate) fn shape(&self, id: u16) -> &Shape {
        &self.shapes[usize::from(id)]
    }
}
