//! Asking the validator to note where a field is, so that nobody parses a document twice.

use super::{Contract, Dtype, ObjectRule, Rule, TextRule};

/// Names one selected field of a [`Document`](crate::Document). A selector of a field under `data`
/// means something only for the dtype that it was made for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Selector(u8);

impl Selector {
    pub(crate) const COUNT: usize = 16;
    /// Where unselected fields are noted, which saves the validator a branch.
    pub(crate) const NONE: Self = Self(0);
    /// The document's ID.
    pub const ID: Self = Self(1);
    /// Its dataset.
    pub const DATASET: Self = Self(2);
    /// Its dtype.
    pub const DTYPE: Self = Self(3);
    /// Its version.
    pub const VERSION: Self = Self(4);
    /// When it was last updated.
    pub const UPDATED: Self = Self(5);
    /// The object that says how it may be handled.
    pub const HANDLING: Self = Self(6);
    pub(crate) const SENSITIVE: Self = Self(7);
    pub(crate) const VISIBILITY: Self = Self(8);

    #[inline(always)]
    pub(crate) fn slot(self) -> usize {
        usize::from(self.0) % Self::COUNT
    }
}

/// Why a field cannot be selected.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectError {
    /// The path names nothing.
    #[error(
        "there is no such field{}",
        .nearest.map(|name| format!("; did you mean `{name}`?")).unwrap_or_default()
    )]
    Unknown {
        /// A field with a similar name.
        nearest: Option<&'static str>,
    },
    /// Text was wanted.
    #[error("the field is not a string")]
    NotText,
    /// Every slot is taken.
    #[error("too many fields are selected for one dtype")]
    Full,
}

impl Contract {
    /// Selects the field at a dotted `path`, such as `data.content`, in documents of `dtype`.
    pub fn select(&mut self, dtype: Dtype, path: &str) -> Result<Selector, SelectError> {
        self.select_field(dtype, path).map(|(selector, _)| selector)
    }

    /// Like [`Contract::select`], for a field that can only be a string.
    pub fn select_text(&mut self, dtype: Dtype, path: &str) -> Result<Selector, SelectError> {
        let (selector, rule) = self.select_field(dtype, path)?;
        let only_text = Rule { id: rule.id, text: rule.text, ..Rule::default() };
        (rule.text != TextRule::No && rule == only_text)
            .then_some(selector)
            .ok_or(SelectError::NotText)
    }

    fn select_field(&mut self, dtype: Dtype, path: &str) -> Result<(Selector, Rule), SelectError> {
        let (mut object, mut in_data, mut place) = (self.envelope.object, false, None);
        for name in path.split('.') {
            in_data |= object == ObjectRule::Data;
            let id = match object {
                ObjectRule::Data => self.data_shapes[dtype.index()],
                ObjectRule::Closed(id) => self.make_private(id, place),
                _ => return Err(SelectError::Unknown { nearest: None }),
            };
            let shape = self.shape(id);
            let unknown = || SelectError::Unknown { nearest: shape.nearest(name) };
            let position = shape.position(name).ok_or_else(unknown)?;
            (object, place) = (shape.fields[position].rule.object, Some((id.into(), position)));
        }
        let (shape, position): (usize, usize) = place.expect("a path has at least one step");
        if self.shapes[shape].fields[position].selector == Selector::NONE {
            self.shapes[shape].fields[position].selector = self.free_slot(dtype, in_data)?;
        }
        let field = self.shapes[shape].fields[position];
        Ok((field.selector, field.rule))
    }

    /// Gives the field at `parent` a copy of a shape of its own, unless it has one.
    fn make_private(&mut self, id: u16, parent: Option<(usize, usize)>) -> u16 {
        let Some((shape, position)) = parent.filter(|_| !self.shape(id).private) else { return id };
        let (copy_id, mut copy) = (self.shapes.len() as u16, self.shape(id).clone());
        copy.private = true;
        self.shapes.push(copy);
        self.shapes[shape].fields[position].rule.object = ObjectRule::Closed(copy_id);
        copy_id
    }

    /// Envelope fields take slots from the bottom, and each dtype's fields from the top.
    fn free_slot(&mut self, dtype: Dtype, in_data: bool) -> Result<Selector, SelectError> {
        let taken = |&shape: &u16| self.selected_in(shape);
        let taken = match in_data {
            true => taken(&self.data_shapes[dtype.index()]),
            false => self.data_shapes.iter().map(taken).max().unwrap_or(0),
        };
        if self.envelope_slots + taken == Selector::COUNT {
            return Err(SelectError::Full);
        }
        if in_data {
            return Ok(Selector((Selector::COUNT - 1 - taken) as u8));
        }
        self.envelope_slots += 1;
        Ok(Selector(self.envelope_slots as u8 - 1))
    }

    fn selected_in(&self, shape: u16) -> usize {
        let below = |rule: Rule| match rule.object {
            ObjectRule::Closed(inner) if self.shape(inner).private => self.selected_in(inner),
            _ => 0,
        };
        let fields = self.shape(shape).fields.iter();
        fields.map(|field| usize::from(field.selector != Selector::NONE) + below(field.rule)).sum()
    }
}
