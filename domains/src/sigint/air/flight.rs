//! Where an aircraft is: from its frames to a position that it could have reached.

use super::cpr::{Half, wrapped};
use crate::sigint::craft::{Fix, Time};
use crate::sigint::receiver::{Miss, Verdict};
use crate::sigint::report::Clock;
use crate::sigint::tracker::Heard;

/// Two frames make a pair if they are no further apart than this.
const AIRBORNE_PAIR: Time = 10_000;
const SURFACE_PAIR: Time = 25_000;
/// A position is a guide to the next for this long.
const FIX_LIFE: Time = 300_000;
const KNOTS_MAX: f64 = 1200.0;
/// Clocks are coarse, and frames are delayed.
const SLACK: Time = 2000;
/// No receiver hears past its horizon.
const RANGE_NM_MAX: f64 = 500.0;
/// After this many positions that cannot follow the last, it is the last that is doubted.
const DOUBTS_MAX: u8 = 3;
/// Once a pair has borne out the last fix, this many frames need no pair.
const TRUSTED_FRAMES: u8 = 15;

const IMPLAUSIBLE: Miss = Miss::Noise("implausible position");
const UNPLACED: Miss = Miss::Other("a surface position, without the sensor's own");

/// What is remembered of one aircraft.
#[derive(Default)]
pub struct Flight {
    /// Its last even frame and its last odd one.
    halves: [Option<(Half, Time)>; 2],
    fix: Option<Fix>,
    doubts: u8,
    /// How many more frames may be placed by the last fix alone.
    trust: u8,
    /// Its identification, as it was last sent.
    pub(super) identity: u64,
}

fn is_within(a: [f64; 2], b: [f64; 2], miles: f64) -> bool {
    let (north, east) = (a[0] - b[0], wrapped(a[1] - b[1]));
    let is_near = |east: f64| north * north + east * east <= (miles / 60.0).powi(2);
    is_near(east) || is_near(east * a[0].abs().max(b[0].abs()).to_radians().cos())
}

fn could_fly(a: [f64; 2], b: [f64; 2], time: Time) -> bool {
    is_within(a, b, KNOTS_MAX * (time.abs() + SLACK) as f64 / 3.6e6)
}

impl Heard<'_, Flight> {
    fn last_fix(&mut self) -> Option<Fix> {
        let time = self.stamp.time;
        self.track().memory.fix.filter(|it| (time - it.time).abs() <= FIX_LIFE)
    }

    /// Works out a position, if this frame and those before it are enough for one.
    pub(super) fn decode_position(&mut self, half: Half, sensor: Option<[f64; 2]>) -> Verdict {
        let (time, last) = (self.stamp.time, self.last_fix());
        let (place, track) = (last.map(|it| [it.lat, it.lon]), self.track());
        let Flight { halves, trust, fix, .. } = &mut track.memory;
        halves[usize::from(half.is_odd)] = Some((half, time));
        if let Some(last) =
            last.filter(|it| *trust > 0 && (0..=AIRBORNE_PAIR).contains(&(time - it.time)))
            && let Some([lat, lon]) = half.near([last.lat, last.lon])
            && could_fly([last.lat, last.lon], [lat, lon], time - last.time)
        {
            (*fix, *trust) = (Some(Fix { lat, lon, time }), *trust - 1);
            track.motion.position = *fix;
            return Ok(1);
        }
        let span = if half.is_surface { SURFACE_PAIR } else { AIRBORNE_PAIR };
        let other = halves[usize::from(!half.is_odd)]
            .filter(|(it, then)| it.is_surface == half.is_surface && (time - then).abs() <= span);
        let follows = |it: &[f64; 2]| {
            last.is_some_and(|last| could_fly([last.lat, last.lon], *it, time - last.time))
        };
        // Frames that were sent too far apart to be a pair seldom come out near each other.
        let paired = other.and_then(|(other, then)| {
            let is_pair = |own| other.near(own).is_some_and(|it| could_fly(it, own, time - then));
            half.beside(&other, place.or(sensor)).filter(|it| follows(it) || is_pair(*it))
        });
        *trust = if paired.as_ref().is_some_and(follows) { TRUSTED_FRAMES } else { 0 };
        let is_estimated = self.stamp.clock == Clock::Estimated;
        let guided = || half.near(place?).filter(|it| !is_estimated || follows(it));
        match paired.or_else(guided) {
            Some(position) => self.locate(position, sensor),
            None if half.is_surface && place.or(sensor).is_none() => Err(UNPLACED),
            None => Ok(1),
        }
    }

    /// Takes a position, unless the aircraft could not be there.
    pub(super) fn locate(&mut self, [lat, lon]: [f64; 2], sensor: Option<[f64; 2]>) -> Verdict {
        let (time, last, is_timed) =
            (self.stamp.time, self.last_fix(), self.stamp.clock != Clock::Estimated);
        let is_plausible = match last.filter(|_| is_timed) {
            Some(last) => could_fly([last.lat, last.lon], [lat, lon], time - last.time),
            None => sensor.is_none_or(|sensor| is_within(sensor, [lat, lon], RANGE_NM_MAX)),
        };
        let track = self.track();
        if !is_plausible {
            track.memory.doubts = (track.memory.doubts + 1) % DOUBTS_MAX;
            track.memory.fix.take_if(|_| track.memory.doubts == 0);
            return Err(IMPLAUSIBLE);
        }
        let fix = Some(Fix { lat, lon, time });
        (track.motion.position, track.memory.fix, track.memory.doubts) = (fix, fix, 0);
        if last.is_none() {
            self.hurry();
        }
        Ok(1)
    }
}
