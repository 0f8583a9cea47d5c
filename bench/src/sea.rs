//! Vessels off an invented coast, and their AIS sentences. The encoder here shares no code with the
//! decoder.

use fastrand::Rng;

/// One sentence, and when it was sent.
#[derive(Clone)]
pub struct Sentence {
    /// Milliseconds from the start.
    pub time: u64,
    /// With its checksum.
    pub text: String,
}

fn checksummed(text: &str) -> String {
    format!("{text}*{:02X}", text.bytes().fold(0, |sum, byte| sum ^ byte))
}

impl Sentence {
    /// With a tag block that has a station's name, and the time from `start`, in Unix seconds.
    pub fn tagged(&self, station: &str, start: u64) -> String {
        format!(
            "\\{}\\{}",
            checksummed(&format!("s:{station},c:{}", start + self.time / 1000)),
            self.text
        )
    }
}

fn text(text: &str, length: usize) -> Vec<(i64, usize)> {
    text.bytes()
        .chain(std::iter::repeat(b'@'))
        .take(length)
        .map(|it| (i64::from(it % 64), 6))
        .collect()
}

/// The sentences that carry fields of some bits each.
fn sentences(fields: &[(i64, usize)], sequence: u64) -> Vec<String> {
    let bits: Vec<_> = fields
        .iter()
        .flat_map(|&(value, bits)| (0..bits).rev().map(move |at| (value >> at & 1) as u8))
        .collect();
    let code = |bits: &[u8]| (0..6).fold(0, |code, at| code << 1 | bits.get(at).unwrap_or(&0));
    let armored: Vec<_> =
        bits.chunks(6).map(code).map(|it| char::from(it + if it < 40 { 48 } else { 56 })).collect();
    let (count, channel) =
        (armored.len().div_ceil(60), if sequence.is_multiple_of(2) { 'A' } else { 'B' });
    let sequence = if count > 1 { (sequence % 10).to_string() } else { String::new() };
    let sentence = |(part, payload): (usize, &[char])| {
        let (payload, fill) = (
            String::from_iter(payload),
            if part == count { 6 * armored.len() - bits.len() } else { 0 },
        );
        format!(
            "!{}",
            checksummed(&format!("AIVDM,{count},{part},{sequence},{channel},{payload},{fill}"))
        )
    };
    (1..).zip(armored.chunks(60)).map(sentence).collect()
}

/// What a vessel sends in one of its turns, of which it has one every ten seconds.
fn turn(mmsi: u64, turn: u64, time: u64) -> Vec<String> {
    let (mut rng, is_small) = (Rng::with_seed(mmsi), mmsi.is_multiple_of(5));
    let (speed, course) = (rng.i64(0..200), rng.i64(0..3600));
    let run = speed as f64 * time as f64 / 3600.0;
    let (east, north) = (course as f64 / 10.0).to_radians().sin_cos();
    let (lon, lat) = (
        rng.i64(1_200_000..2_400_000) + (run * east * 1.6) as i64,
        rng.i64(31_000_000..32_000_000) + (run * north) as i64,
    );
    let head = |sort| [(sort, 6), (0, 2), (mmsi as i64, 30)];
    let motion = [
        (speed, 10),
        (1, 1),
        (lon, 28),
        (lat, 27),
        (course, 12),
        (course / 10, 9),
        (time as i64 / 1000 % 60, 6),
    ];
    let name = text(&format!("TEST HULL {}", mmsi % 10_000), 20);
    let fields = match (is_small, (turn + mmsi) % 36 == 1) {
        (false, false) => [&head(1)[..], &[(0, 12)], &motion, &[(0, 25)]].concat(),
        (true, false) => [&head(18)[..], &[(0, 8)], &motion, &[(0, 29)]].concat(),
        (true, true) => [&head(24)[..], &[(0, 2)], &name].concat(),
        (false, true) => {
            let hull = [
                (70, 8),
                (90, 9),
                (30, 9),
                (8, 6),
                (9, 6),
                (1, 4),
                (3, 4),
                (14, 5),
                (18, 5),
                (30, 6),
                (64, 8),
            ];
            [
                &head(5)[..],
                &[(0, 32)],
                &text("TEST1", 7),
                &name,
                &hull,
                &text("NORTH QUAY", 20),
                &[(0, 2)],
            ]
            .concat()
        }
    };
    sentences(&fields, turn + mmsi / 36)
}

/// An endless stream from the vessels with these numbers. Each reports every ten seconds, and says
/// who it is every six minutes. A fifth are of class B.
pub fn sea(numbers: std::ops::Range<u64>) -> impl Iterator<Item = Sentence> {
    let mut fleet = Vec::from_iter(numbers);
    let (count, mut rng) = (fleet.len() as u64, Rng::with_seed(1));
    (0..).flat_map(move |number: u64| {
        if number.is_multiple_of(count) {
            rng.shuffle(&mut fleet);
        }
        let (time, mmsi) = (number * 10_000 / count, fleet[(number % count) as usize]);
        turn(mmsi, number / count, time).into_iter().map(move |text| Sentence { time, text })
    })
}
