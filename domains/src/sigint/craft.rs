//! What is known of an aircraft or a vessel. These names are those of the log and of documents.

use arrayvec::ArrayString;
use serde::{Deserialize, Serialize};
use std::fmt;

/// Milliseconds since the Unix epoch.
pub type Time = i64;

/// Who broadcasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Icao(u32),
    /// An aircraft or vehicle whose address is its own choice.
    NonIcao(u32),
    Mmsi(u32),
}

impl Subject {
    pub fn kind(self) -> &'static str {
        if let Self::Mmsi(_) = self { "vessel" } else { "aircraft" }
    }

    /// Its scheme, and its value in that.
    pub fn identifier(self) -> (&'static str, String) {
        match self {
            Self::Icao(address) => ("icao", format!("{address:06X}")),
            Self::NonIcao(address) => ("non-icao", format!("{address:06X}")),
            Self::Mmsi(number) => ("mmsi", format!("{number:09}")),
        }
    }

    /// A number that no other of its kind has.
    #[inline]
    pub fn number(self) -> u32 {
        match self {
            Self::Icao(number) | Self::Mmsi(number) => number,
            Self::NonIcao(address) => address | 1 << 24,
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, value) = self.identifier();
        write!(f, "{scheme}:{value}")
    }
}

/// A struct whose every field may be unknown.
macro_rules! partial {
    ($(#[$about:meta])* $name:ident { $($field:ident: $type:ty,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub struct $name {
            $(#[serde(skip_serializing_if = "Option::is_none")] pub $field: Option<$type>,)*
        }

        impl $name {
            /// What this knows, and for the rest what `other` does.
            pub fn or(&self, other: &Self) -> Self {
                Self { $($field: self.$field.or(other.$field),)* }
            }

            /// Whether both know something, and differ on it.
            pub fn contradicts(&self, other: &Self) -> bool {
                $(self.$field.zip(other.$field).is_some_and(|(a, b)| a != b))||*
            }
        }
    };
}

partial! {
    /// What holds until it is said to change. A change makes an observation of its own.
    Facts {
        status: u8,
        on_ground: bool,
        squawk: ArrayString<4>,
        emergency: u8,
        category: ArrayString<2>,
        callsign: ArrayString<8>,
        name: ArrayString<20>,
        imo: u32,
        ship_type: u8,
        to_bow_m: u16,
        to_stern_m: u16,
        to_port_m: u8,
        to_starboard_m: u8,
        draught_m: f32,
        destination: ArrayString<20>,
        eta: ArrayString<12>,
    }
}

partial! {
    /// What changes all the time.
    Motion {
        position: Fix,
        altitude_ft: i32,
        speed_kt: f32,
        course_deg: f32,
        heading_deg: f32,
        indicated_airspeed_kt: u16,
        true_airspeed_kt: u16,
        vertical_rate_fpm: i32,
        east_and_north_kt: [i16; 2],
    }
}

impl Motion {
    /// With a velocity as speed and course. Few are ever reported, so that work is left until then.
    pub fn settled(mut self) -> Self {
        if let Some([east, north]) = self.east_and_north_kt.take().map(|it| it.map(f32::from)) {
            let course = east.atan2(north).to_degrees();
            self.speed_kt = Some((east * east + north * north).sqrt());
            self.course_deg = Some(if course < 0.0 { course + 360.0 } else { course });
        }
        self
    }
}

/// Where something was, and when.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fix {
    pub lat: f64,
    pub lon: f64,
    pub time: Time,
}

impl Fix {
    /// Its latitude and longitude, to about a decimetre.
    pub fn rounded(&self) -> [f64; 2] {
        [self.lat, self.lon].map(|degrees| (degrees * 1e6).round() / 1e6)
    }
}

/// Text of six bits a character, without its padding. `letter` gives each character.
pub fn text<const N: usize>(
    codes: impl Iterator<Item = u8>,
    letter: impl Fn(u8) -> Option<u8>,
) -> Option<ArrayString<N>> {
    let mut text = ArrayString::<N>::new();
    for code in codes {
        text.push(letter(code)?.into());
    }
    let text = text.split('@').next().unwrap_or_default().trim();
    ArrayString::from(text).ok().filter(|it| !it.is_empty())
}
