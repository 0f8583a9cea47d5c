//! JSON values that keep their key order, and the ways in which collectors spell them.

use fastrand::Rng;
use std::fmt::Write;

pub(crate) enum Value {
    Text(String),
    /// A number, a boolean or null, as written.
    Plain(String),
    Array(Vec<Value>),
    Object(Vec<(&'static str, Value)>),
}

macro_rules! object {
    ($($key:literal: $value:expr),* $(,)?) => {
        $crate::value::Value::Object(vec![$(($key, $value.into())),*])
    };
}
pub(crate) use object;

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self::Plain(number.to_string())
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Plain(format!("{number:?}"))
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Plain(flag.to_string())
    }
}

impl<T: Into<Value>> From<Vec<T>> for Value {
    fn from(items: Vec<T>) -> Self {
        Self::Array(items.into_iter().map(T::into).collect())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Order {
    AsBuilt,
    Sorted,
    /// Different in every object, as from a language with unordered maps.
    Shuffled,
}

#[derive(Clone, Copy)]
pub(crate) struct Style {
    pub order: Order,
    /// A space after each comma and colon.
    pub spaced: bool,
    pub escapes_non_ascii: bool,
    pub escapes_slashes: bool,
}

impl Value {
    pub const NOTHING: Self = Self::Array(Vec::new());

    pub fn add(&mut self, key: &'static str, value: impl Into<Self>) {
        let Self::Object(members) = self else { panic!("only an object has keys") };
        members.push((key, value.into()));
    }

    pub fn spelled(self, style: Style, rng: &mut Rng) -> String {
        let mut out = String::new();
        self.write(style, rng, &mut out);
        out
    }

    fn write(self, style: Style, rng: &mut Rng, out: &mut String) {
        let (comma, colon) = if style.spaced { (", ", ": ") } else { (",", ":") };
        match self {
            Self::Text(text) => write_text(&text, style, out),
            Self::Plain(plain) => out.push_str(&plain),
            Self::Array(items) => {
                out.push('[');
                for (position, item) in items.into_iter().enumerate() {
                    out.push_str(if position == 0 { "" } else { comma });
                    item.write(style, rng, out);
                }
                out.push(']');
            }
            Self::Object(mut members) => {
                match style.order {
                    Order::AsBuilt => {}
                    Order::Sorted => members.sort_by_key(|(key, _)| *key),
                    Order::Shuffled => rng.shuffle(&mut members),
                }
                out.push('{');
                for (position, (key, value)) in members.into_iter().enumerate() {
                    out.extend([if position == 0 { "" } else { comma }, "\"", key, "\"", colon]);
                    value.write(style, rng, out);
                }
                out.push('}');
            }
        }
    }
}

fn write_text(text: &str, style: Style, out: &mut String) {
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str(r"\n"),
            '/' if style.escapes_slashes => out.push_str(r"\/"),
            '\u{80}'.. if style.escapes_non_ascii => {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    write!(out, r"\u{unit:04x}").expect("a String takes any write");
                }
            }
            _ => out.push(c),
        }
    }
    out.push('"');
}
