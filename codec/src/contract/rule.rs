//! What one value may be.

use crate::json::Decimal;
use std::{cmp::Ordering, fmt};

/// What is allowed for each kind of JSON value. The first byte of a value picks the part that
/// applies, so a union of types costs nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rule {
    /// Its position in the contract's rules.
    pub id: u16,
    pub text: TextRule,
    pub number: NumberRule,
    pub object: ObjectRule,
    pub array: ArrayRule,
    pub boolean: bool,
    pub null: bool,
}

impl Rule {
    /// Any JSON value. It is the first rule of every contract.
    pub const ANY: Self = Self {
        id: 0,
        text: TextRule::Any,
        number: NumberRule::Any,
        object: ObjectRule::Map(0),
        array: ArrayRule::Of(0),
        boolean: true,
        null: true,
    };

    /// The rule that allows what either does. Only arrays may be on both sides.
    pub fn or(self, other: Self) -> Self {
        fn only<T: Default + PartialEq>(a: T, b: T) -> T {
            assert!(a == T::default() || b == T::default(), "a union has one type of each kind");
            if a == T::default() { b } else { a }
        }
        Self {
            id: 0,
            text: only(self.text, other.text),
            number: only(self.number, other.number),
            object: only(self.object, other.object),
            array: match (self.array, other.array) {
                (ArrayRule::Of(texts), ArrayRule::Of(others)) => ArrayRule::Either(texts, others),
                (a, b) => only(a, b),
            },
            boolean: self.boolean || other.boolean,
            null: self.null || other.null,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum TextRule {
    Any,
    #[default]
    No,
    Time,
    /// Not empty, and without `/`, `\` or NUL.
    Id,
    Dtype,
    /// One of the contract's choices. With one option, it is a constant.
    Choice(u8),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum NumberRule {
    #[default]
    No,
    Any,
    /// Within one of the contract's bounds.
    Within(u8),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ObjectRule {
    #[default]
    No,
    /// The fields of this shape, and no others.
    Closed(u16),
    /// Any keys, with values under this rule.
    Map(u16),
    /// The shape that the document's dtype picks.
    Data,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ArrayRule {
    #[default]
    No,
    Of(u16),
    /// All under the first rule if the first item is a string, and otherwise all under the second.
    Either(u16, u16),
}

/// An inclusive range of numbers, whose ends are single digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Bounds {
    pub integer: bool,
    pub minimum: Option<u8>,
    pub maximum: Option<u8>,
}

/// How a number misses its [`Bounds`].
pub(crate) enum Miss {
    Fraction,
    Below,
    Above,
}

impl Bounds {
    /// True if these bounds hold a number that is written without a sign or an exponent, judging by
    /// its whole part alone. False means only that [`Bounds::miss`] must decide.
    #[inline(always)]
    pub fn surely_hold(self, whole: &[u8], has_fraction: bool) -> bool {
        let (at_least, below) = match *whole {
            [digit] => (digit - b'0', digit - b'0' + 1),
            _ => (10, u8::MAX),
        };
        !(self.integer && has_fraction)
            && self.minimum.is_none_or(|minimum| minimum <= at_least)
            && self.maximum.is_none_or(|maximum| below <= maximum)
    }

    pub fn miss(self, token: &[u8]) -> Option<Miss> {
        let number = Decimal::new(token);
        let past = |bound: Option<u8>, side: Ordering| {
            bound.is_some_and(|bound| number.cmp(&Decimal::new(&[b'0' + bound])) == side)
        };
        if self.integer && !number.is_integer() {
            Some(Miss::Fraction)
        } else if past(self.minimum, Ordering::Less) {
            Some(Miss::Below)
        } else {
            past(self.maximum, Ordering::Greater).then_some(Miss::Above)
        }
    }
}

impl fmt::Display for Bounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.integer { "an integer" } else { "a number" })?;
        match (self.minimum, self.maximum) {
            (Some(minimum), Some(maximum)) => write!(f, " from {minimum} to {maximum}"),
            (Some(minimum), None) => write!(f, " of {minimum} or more"),
            (None, Some(maximum)) => write!(f, " of {maximum} or less"),
            (None, None) => Ok(()),
        }
    }
}
