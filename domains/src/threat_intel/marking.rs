//! The Traffic Light Protocol, and the `handling` that stands for it.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// From the most open to the least. All but the first two are restricted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Marking {
    #[default]
    None,
    Clear,
    /// Not for everyone, by some other rule than TLP.
    Limited,
    Green,
    Amber,
    AmberStrict,
    Red,
}

impl Marking {
    pub const ALL: [Self; 7] = [
        Self::None,
        Self::Clear,
        Self::Limited,
        Self::Green,
        Self::Amber,
        Self::AmberStrict,
        Self::Red,
    ];

    /// That of a colour, with or without `TLP:`.
    pub fn named(name: &str) -> Option<Self> {
        let name: String = name.chars().filter(char::is_ascii_alphabetic).collect();
        match name.to_ascii_lowercase().trim_start_matches("tlp") {
            "white" | "clear" => Some(Self::Clear),
            "green" => Some(Self::Green),
            "amber" => Some(Self::Amber),
            "amberstrict" => Some(Self::AmberStrict),
            "red" => Some(Self::Red),
            _ => None,
        }
    }

    /// The strictest that a text spells out with `TLP`.
    pub fn found_in(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let each = text.split("tlp").skip(1).filter_map(|rest| {
            let mut words =
                rest.split(|it: char| !it.is_ascii_alphabetic()).filter(|it| !it.is_empty());
            match Self::named(words.next()?)? {
                Self::Amber if words.next() == Some("strict") => Some(Self::AmberStrict),
                other => Some(other),
            }
        });
        each.max()
    }

    pub fn label(self) -> Option<&'static str> {
        match self {
            Self::None | Self::Limited => None,
            Self::Clear => Some("TLP:CLEAR"),
            Self::Green => Some("TLP:GREEN"),
            Self::Amber => Some("TLP:AMBER"),
            Self::AmberStrict => Some("TLP:AMBER+STRICT"),
            Self::Red => Some("TLP:RED"),
        }
    }

    pub fn is_restricted(self) -> bool {
        self >= Self::Limited
    }

    /// It, or if that is too open for something that is restricted, the least that is not.
    pub fn or_limited(self, is_restricted: bool) -> Self {
        if is_restricted { self.max(Self::Limited) } else { self }
    }

    pub fn handling(self) -> Option<Value> {
        let visibility = if self.is_restricted() { "restricted" } else { "public" };
        let mut handling = (self != Self::None).then(|| json!({ "visibility": visibility }))?;
        self.label().into_iter().for_each(|label| handling["classification"] = label.into());
        Some(handling)
    }

    /// That of a document's `handling`.
    pub fn of(document: &starplane_codec::Document) -> Self {
        let handling = document.token(starplane_codec::Selector::HANDLING);
        let label = handling.and_then(|it| starplane_codec::json::find(it, "classification"));
        label.and_then(|it| Self::found_in(&starplane_codec::json::decode(it))).unwrap_or_default()
    }
}
