//! Aircraft: Mode S and ADS-B, in the three forms that receivers send.

mod avr;
mod beast;
mod counter;
mod cpr;
mod flight;
mod mode_s;
mod parity;
mod sbs;

pub use avr::Avr;
pub use beast::Beast;
pub use sbs::Sbs;

use super::craft::Time;
use super::receiver::Miss;

const DATASET: &str = "adsb";
const INTERVAL: Time = 10_000;
const SESSION_GAP: Time = 300_000;
const MODE_AC: Miss = Miss::Other("a Mode A/C reply");
