//! SIGINT: aircraft and vessels, from their public broadcasts. `docs/sigint.md` is its manual.
//!
//! ```text
//! frames ─▶ Receiver ─┬─▶ Sweep ─▶ roster ─▶ Sighting ─▶ sessions ─▶ observations and events
//!           a stream's│            a sensor's            an aircraft's or a vessel's
//!                     └─▶ Pulse ─▶ sensors
//! ```
//!
//! A frame is never stored. A receiver tracks what one stream hears, and logs a report on each craft
//! once an interval, and when it changes. All that follows is a function of the log.

mod air;
mod craft;
mod receiver;
mod report;
mod roster;
mod sea;
mod sensors;
mod sessions;
mod stream;
mod tracker;

pub use air::{Avr, Beast, Sbs};
pub use receiver::{Protocol, Receiver};
pub use sea::Ais;

use starplane_pipeline::Catalog;
use stream::Radio;

const INGEST: &str = "sigint/ingest";
const DECODE: &str = "sigint/decode";
const CORRELATION: &str = "sigint/correlation";

pub(crate) fn install(catalog: Catalog) -> Catalog {
    catalog
        .stream_decoder(Ais::FORMAT, Radio::<Ais>::default())
        .stream_decoder(Avr::FORMAT, Radio::<Avr>::default())
        .stream_decoder(Beast::FORMAT, Radio::<Beast>::default())
        .stream_decoder(Sbs::FORMAT, Radio::<Sbs>::default())
        .workflow("roster", roster::Roster)
        .workflow("sensors", sensors::Sensors)
        .workflow("sessions", sessions::Sessions)
}
