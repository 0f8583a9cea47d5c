//! Compact position reporting. A frame says where an aircraft is within a zone, and not which zone.
//! Even and odd frames divide the globe differently, so a pair tells, and so does a position nearby.

use std::f64::consts::PI;
use std::sync::LazyLock;

const STEPS: i32 = 1 << 17;

/// One frame's share of a position.
#[derive(Clone, Copy)]
pub(super) struct Half {
    pub lat: i32,
    pub lon: i32,
    pub is_odd: bool,
    pub is_surface: bool,
}

/// The latitudes at which there is one zone of longitude fewer, from the equator up.
static TRANSITIONS: LazyLock<[f64; 58]> = LazyLock::new(|| {
    std::array::from_fn(|at| {
        let zones = (59 - at) as f64;
        ((1.0 - (PI / 30.0).cos()) / (1.0 - (2.0 * PI / zones).cos())).sqrt().acos().to_degrees()
    })
});

fn zones_at(lat: f64) -> i32 {
    59 - TRANSITIONS.partition_point(|&it| it <= lat.abs()) as i32
}

/// A longitude, or a difference of two, from -180 to 180.
#[inline]
pub(super) fn wrapped(lon: f64) -> f64 {
    match lon {
        180.0.. => lon - 360.0,
        ..-180.0 => lon + 360.0,
        _ => lon,
    }
}

impl Half {
    fn span(&self) -> f64 {
        if self.is_surface { 90.0 } else { 360.0 }
    }

    /// The degrees of a point that is `steps` into a `zone`, of `zones`.
    fn degrees(&self, zones: i32, zone: i32, steps: i32) -> f64 {
        self.span() * f64::from(zone * STEPS + steps) / f64::from(zones * STEPS)
    }

    fn lat_zones(&self) -> i32 {
        60 - i32::from(self.is_odd)
    }

    fn lon_zones(&self, zones: i32) -> i32 {
        (zones - i32::from(self.is_odd)).max(1)
    }

    /// Its position, given the frame of the other sort. On the surface, a pair leaves several
    /// places, a quarter of the globe apart, and that nearest to `near` is taken.
    pub fn beside(&self, other: &Self, near: Option<[f64; 2]>) -> Option<[f64; 2]> {
        let (even, odd) = if self.is_odd { (other, self) } else { (self, other) };
        let near = if self.is_surface { Some(near?) } else { None };
        let zone = (59 * even.lat - 60 * odd.lat + STEPS / 2).div_euclid(STEPS);
        let [lat, other_lat] = [self, other].map(|it| {
            let lat = it.degrees(it.lat_zones(), zone.rem_euclid(it.lat_zones()), it.lat);
            near.map_or(wrapped(lat), |near| lat + 90.0 * ((near[0] - lat) / 90.0).round())
        });
        let zones = zones_at(lat);
        if lat.abs() > 90.0 || zones != zones_at(other_lat) {
            return None;
        }
        let zone = (even.lon * (zones - 1) - odd.lon * zones + STEPS / 2).div_euclid(STEPS);
        let lon =
            self.degrees(self.lon_zones(zones), zone.rem_euclid(self.lon_zones(zones)), self.lon);
        Some([lat, wrapped(near.map_or(lon, |near| lon + 90.0 * ((near[1] - lon) / 90.0).round()))])
    }

    /// Its position, given one that is within half a zone of it.
    pub fn near(&self, [near_lat, near_lon]: [f64; 2]) -> Option<[f64; 2]> {
        let nearest = |zones: i32, near: f64, steps: i32| {
            let near = (near / self.span() * f64::from(zones * STEPS)) as i32;
            self.degrees(zones, (near - steps + STEPS / 2).div_euclid(STEPS), steps)
        };
        let lat =
            Some(nearest(self.lat_zones(), near_lat, self.lat)).filter(|it| it.abs() <= 90.0)?;
        Some([lat, wrapped(nearest(self.lon_zones(zones_at(lat)), near_lon, self.lon))])
    }
}
