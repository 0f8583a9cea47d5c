//! Aircraft that fly straight over an invented coast, and their Mode S frames. The encoders here
//! share no code with the decoder.

use fastrand::Rng;
use std::f64::consts::PI;

/// One frame, and when it was sent.
#[derive(Clone)]
pub struct Broadcast {
    /// Milliseconds from the start.
    pub time: u64,
    /// Seven bytes, or fourteen.
    pub frame: Vec<u8>,
}

impl Broadcast {
    fn ticks(&self) -> u64 {
        (self.time + 1) * 12_000
    }

    /// As a Beast sends it.
    pub fn beast(&self) -> Vec<u8> {
        let body = [&self.ticks().to_be_bytes()[2..], &[0x80], &self.frame].concat();
        let escaped =
            body.into_iter().flat_map(|it| std::iter::repeat_n(it, 1 + usize::from(it == 0x1A)));
        [0x1A, if self.frame.len() == 7 { b'2' } else { b'3' }].into_iter().chain(escaped).collect()
    }

    /// As a line of AVR, with a counter.
    pub fn avr(&self) -> String {
        let digits: String = self.frame.iter().map(|byte| format!("{byte:02X}")).collect();
        format!("@{:012X}{digits};", self.ticks())
    }
}

/// Fields of some bits each, and then their CRC with `overlay` on it.
fn frame(fields: &[(u64, u32)], overlay: u64) -> Vec<u8> {
    let bits = fields.iter().map(|it| it.1).sum::<u32>() + 24;
    let data = fields.iter().fold(0, |all, &(value, bits)| all << bits | u128::from(value)) << 24;
    let divide = |rest: u128, bit: u32| rest ^ (((rest >> bit & 1) * 0x1FF_F409) << (bit - 24));
    let crc = (24..bits).rev().fold(data, divide);
    (data | crc ^ u128::from(overlay)).to_be_bytes()[16 - bits as usize / 8..].into()
}

/// One aircraft.
#[derive(Clone, Copy)]
pub struct Aircraft {
    /// Its address.
    pub icao: u64,
    /// Its latitude and longitude at the start.
    pub start: [f64; 2],
    /// Its knots to the north and to the east.
    pub velocity: [i64; 2],
    /// Its altitude, in steps of 25 feet.
    pub feet: u64,
    /// Its squawk, in octal.
    pub squawk: u64,
}

impl Aircraft {
    /// One that is the same for each address.
    pub fn new(icao: u64) -> Self {
        let mut rng = Rng::with_seed(icao);
        let start = [50.0 + 4.0 * rng.f64(), 2.0 + 4.0 * rng.f64()];
        let velocity = [rng.i64(-330..330), rng.i64(-330..330)];
        Self { icao, start, velocity, feet: 25 * rng.u64(40..1600), squawk: rng.u64(..0o7000) }
    }

    /// Where it is at a time.
    pub fn position(&self, time: u64) -> [f64; 2] {
        let [north, east] = self.velocity.map(|knots| knots as f64 * time as f64 / 3.6e6 / 60.0);
        [self.start[0] + north, self.start[1] + east / self.start[0].to_radians().cos()]
    }

    fn squitter(&self, message: &[(u64, u32)]) -> Vec<u8> {
        frame(&[&[(17, 5), (5, 3), (self.icao, 24)], message].concat(), 0)
    }

    /// Its position, as an even frame or an odd one.
    pub fn position_frame(&self, time: u64, is_odd: bool) -> Vec<u8> {
        let ([lat, lon], odd) = (self.position(time), f64::from(is_odd));
        let steps = |degrees: f64, zones: f64| (degrees * zones / 360.0 * 131_072.0).round();
        let sent_lat = steps(lat, 60.0 - odd) / 131_072.0 * 360.0 / (60.0 - odd);
        let zones = 2.0 * PI
            / (1.0 - (1.0 - (PI / 30.0).cos()) / sent_lat.to_radians().cos().powi(2)).acos();
        // There is one zone around each pole.
        let zones = if zones.is_nan() { 1.0 } else { zones };
        let lon_zones = (zones.floor().min(59.0) - odd).max(1.0);
        let [y, x] = [steps(lat, 60.0 - odd), steps(lon, lon_zones)]
            .map(|it| it.rem_euclid(131_072.0) as u64);
        let steps = (self.feet + 1000) / 25;
        self.squitter(&[
            (11, 5),
            (0, 3),
            (steps >> 4, 7),
            (1, 1),
            (steps & 15, 4),
            (is_odd.into(), 2),
            (y, 17),
            (x, 17),
        ])
    }

    /// Its reply to a request for its squawk.
    pub fn squawk_frame(&self) -> Vec<u8> {
        // C1 A1 C2 A2 C4 A4, a spare bit, and then B1 D1 B2 D2 B4 D4.
        let [high, low] = [[3, 9, 4, 10, 5, 11], [6, 0, 7, 1, 8, 2]].map(|places| {
            places.iter().fold(0, |code, place| code << 1 | self.squawk >> place & 1)
        });
        frame(&[(5, 5), (0, 14), (high, 6), (low, 7)], self.icao)
    }

    /// The frame of one of its turns, of which it has ten a second.
    fn turn(&self, turn: u64, time: u64) -> Vec<u8> {
        let steps = (self.feet + 1000) / 25;
        let altitude = (steps >> 5 << 7 | (steps >> 4 & 1) << 5 | 1 << 4 | steps & 15, 13);
        let signed = |it: i64| (u64::from(it < 0) << 10 | (it.unsigned_abs() + 1), 11);
        let digits = (0..3).map(|place| 48 + self.icao / 10u64.pow(2 - place) % 10);
        let callsign =
            [20, 19, 20].into_iter().chain(digits).chain([32; 2]).fold(0, |all, it| all << 6 | it);
        match turn % 10 {
            0 => frame(&[(11, 5), (5, 3), (self.icao, 24)], 0),
            1 | 6 => self.position_frame(time, turn % 10 == 6),
            2 | 7 => {
                let [north, east] = self.velocity.map(signed);
                self.squitter(&[(19, 5), (1, 3), (0, 5), east, north, (1, 11), (0, 10)])
            }
            3 if turn % 50 == 3 => self.squitter(&[(4, 5), (3, 3), (callsign, 48)]),
            3 => frame(&[(20, 5), (0, 14), altitude, (0xC4_6000_30AA_0000, 56)], self.icao),
            4 => self.squawk_frame(),
            5 => frame(&[(4, 5), (0, 14), altitude], self.icao),
            _ => frame(&[(0, 19), altitude], self.icao),
        }
    }
}

/// An endless stream from the aircraft with these addresses. Each sends ten frames a second: two
/// positions, two velocities, an all-call reply, and five of its altitude, squawk or callsign.
pub fn air(addresses: std::ops::Range<u64>) -> impl Iterator<Item = Broadcast> {
    let fleet: Vec<_> = addresses.map(Aircraft::new).collect();
    let (count, mut order, mut rng) =
        (fleet.len() as u64, Vec::from_iter(0..fleet.len()), Rng::with_seed(1));
    (0..).map(move |number: u64| {
        if number.is_multiple_of(count) {
            rng.shuffle(&mut order);
        }
        let (time, aircraft) = (number * 100 / count, &fleet[order[(number % count) as usize]]);
        Broadcast { time, frame: aircraft.turn(number / count + aircraft.icao % 50, time) }
    })
}
