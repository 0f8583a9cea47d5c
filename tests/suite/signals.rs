//! SIGINT's formats, through the real binary. `tests/clients/` compares them with other decoders.

use crate::support::{Folder, json_lines, ndjson, shared_bytes};
use serde_json::{Value, json};
use starplane_bench::{Aircraft, Broadcast, air, sea};
use starplane_domains::sigint::{Ais, Avr, Beast, Protocol, Receiver, Sbs};
use starplane_pipeline::Tuning;

const START: u64 = 1_773_480_600;
const FIRST: u64 = 0x40_0001;

fn beast(frames: impl IntoIterator<Item = Broadcast>) -> Vec<u8> {
    frames.into_iter().flat_map(|it| it.beast()).collect()
}

/// What some aircraft send in a stretch of seconds.
fn flights(count: u64, seconds: std::ops::Range<u64>) -> impl Iterator<Item = Broadcast> {
    let all = air(FIRST..FIRST + count).take_while(move |it| it.time < 1000 * seconds.end);
    all.skip_while(move |it| it.time < 1000 * seconds.start)
}

impl Folder {
    /// Ingests a capture twice, which must add nothing, and gives the first counts.
    #[track_caller]
    fn capture(&self, options: &str, bytes: impl AsRef<[u8]>) -> Value {
        self.write("in", bytes);
        let start =
            if options.contains("--start") { String::new() } else { format!(" --start {START}") };
        let command = format!("ingest --json --format {options}{start} in");
        let (first, stored) = (self.run(&command), self.run("export").out);
        let (counts, second) = (first.counts(), self.run(&command).counts());
        assert_eq!((&second["duplicate"], &second["derived"]), (&counts["accepted"], &Value::Null));
        assert_eq!(
            (self.run("export").out, first.err.contains("warning")),
            (stored, false),
            "{first:?}"
        );
        let sum = |it: &Value| {
            it.as_object().into_iter().flatten().filter_map(|it| it.1.as_u64()).sum::<u64>()
        };
        let outcomes = json!({ "a": counts["accepted"], "r": counts["rejected"], "p": sum(&counts["passed_over"]) });
        assert_eq!(
            (sum(&outcomes), sum(&counts["noise"])),
            (counts["read"].as_u64().unwrap(), counts["rejected"].as_u64().unwrap_or(0))
        );
        counts
    }

    /// The `data` of each, with its `sources`' names as `sensors`, in order of time.
    fn data(&self, dtype: &str) -> Vec<Value> {
        let data = |mut it: Value| {
            it["data"]["sensors"] =
                it["sources"].as_array().unwrap().iter().map(|it| it["sensor"].clone()).collect();
            it["data"].take()
        };
        let mut all: Vec<_> = json_lines(&self.run(&format!("export --dtype {dtype}")).out)
            .into_iter()
            .map(data)
            .collect();
        all.sort_by_key(|it| {
            ["observed_at", "start_at"].iter().find_map(|name| it.get(name)).map(millis)
        });
        all
    }
}

/// From the start.
fn millis(time: &Value) -> u64 {
    (time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond() as u64)
        .wrapping_sub(1000 * START)
}

#[test]
fn each_aircraft_is_observed_once_an_interval_where_it_really_is() {
    let (folder, through_text) = (Folder::new(), Folder::new());
    let counts = folder.capture("beast --sensor roof --position 52,4", beast(flights(20, 0..60)));
    assert_eq!(counts["derived"], 20 * 6 + 20 + 1);
    through_text.capture(
        "avr --sensor roof --position 52,4",
        ndjson(flights(20, 0..60).map(|it| it.avr())),
    );
    let values = |folder: &Folder| {
        let mut all: Vec<_> =
            folder.data("observation").iter().map(|it| it["value"].to_string()).collect();
        all.sort();
        all
    };
    assert_eq!(values(&folder), values(&through_text));
    for it in folder.data("observation") {
        let (value, address) =
            (&it["value"], it["subject_id"].as_str().unwrap().strip_prefix("icao:").unwrap());
        let truth = Aircraft::new(u64::from_str_radix(address, 16).unwrap());
        let [lat, lon] = truth.position(millis(&value["position_at"]));
        let [north, east] = truth.velocity.map(|it| it as f64);
        let course = east.atan2(north).to_degrees().rem_euclid(360.0);
        for (name, expected, within) in [
            ("latitude", lat, 5e-5),
            ("longitude", lon, 8e-5),
            ("speed_kt", north.hypot(east), 0.01),
            ("course_deg", course, 0.01),
        ] {
            assert!((value[name].as_f64().unwrap() - expected).abs() < within, "{name}: {it}");
        }
        let expected = json!([
            truth.feet,
            format!("{:04o}", truth.squawk),
            format!("TST{:03}", truth.icao % 1000),
            "A3",
            false
        ]);
        assert_eq!(
            json!(
                ["altitude_ft", "squawk", "callsign", "category", "on_ground"].map(|it| &value[it])
            ),
            expected
        );
    }
    let sensor = json_lines(&folder.run("state sigint/ingest roof").out).remove(0);
    assert_eq!(
        (&sensor["state"]["frames"], &sensor["state"]["health"]),
        (&json!(12_000), &json!("ended")),
        "{sensor}"
    );
}

#[test]
fn positions_are_right_all_over_the_globe() {
    let mut rng = fastrand::Rng::with_seed(1);
    let edges =
        [[0.0, 0.0], [-0.0001, -179.9999], [86.9, 179.9999], [-88.5, 10.0], [10.4703, -0.0001]];
    let places = edges
        .into_iter()
        .chain(std::iter::repeat_with(|| [rng.f64() * 170.0 - 85.0, rng.f64() * 360.0 - 180.0]));
    let fleet: Vec<_> = (FIRST..FIRST + 500)
        .zip(places)
        .map(|(icao, start)| Aircraft { start, ..Aircraft::new(icao) })
        .collect();
    let pair = |it: &Aircraft| {
        [0, 1].map(|turn| Broadcast { time: 0, frame: it.position_frame(0, it.icao % 2 == turn) })
    };
    let folder = Folder::new();
    folder.capture("beast", beast(fleet.iter().flat_map(pair)));
    let observations = folder.data("observation");
    for truth in &fleet {
        let value = &observations
            .iter()
            .find(|it| it["subject_id"] == format!("icao:{:06X}", truth.icao))
            .unwrap()["value"];
        let [north, east] = [0, 1].map(|at| {
            value[["latitude", "longitude"][at]].as_f64().unwrap_or(f64::NAN) - truth.start[at]
        });
        let east = ((east + 180.0).rem_euclid(360.0) - 180.0) * truth.start[0].to_radians().cos();
        assert!(north.hypot(east) < 1e-4, "{:?}: {value}", truth.start);
    }
}

#[test]
fn a_change_is_observed_at_once_and_a_jump_is_noise() {
    let (usual, folder) = (Aircraft::new(FIRST), Folder::new());
    let elsewhere = Aircraft { start: [usual.start[0] + 1.0, usual.start[1]], ..usual };
    let mut frames: Vec<_> = flights(1, 0..6).collect();
    frames.extend([
        Broadcast { time: 6000, frame: Aircraft { squawk: 0o7700, ..usual }.squawk_frame() },
        Broadcast { time: 6100, frame: elsewhere.position_frame(6100, false) },
    ]);
    assert_eq!(
        folder.capture("beast", beast(frames))["noise"],
        json!({ "implausible position": 1 })
    );
    let squawks: Vec<_> =
        folder.data("observation").iter().map(|it| it["value"]["squawk"].clone()).collect();
    assert_eq!(squawks, [format!("{:04o}", usual.squawk), "7700".into()]);
    let last = &folder.data("event")[0]["attributes"];
    assert!((last["latitude"].as_f64().unwrap() - usual.start[0]).abs() < 0.02, "{last}");
}

#[test]
fn several_sensors_make_one_observation_that_names_them_all() {
    let folder = Folder::new();
    for (sensor, delay) in [("roof", 0.0), ("mast", 0.4), ("hill", -0.3)] {
        let options = format!("beast --sensor {sensor} --start {}", START as f64 + 2.0 + delay);
        folder.capture(&options, beast(flights(3, 0..120)));
    }
    let (observations, events) = (folder.data("observation"), folder.data("event"));
    assert_eq!((observations.len(), events.len()), (3 * 13, 3));
    assert!(
        observations
            .iter()
            .chain(&events)
            .all(|it| it["sensors"] == json!(["roof", "mast", "hill"]))
    );

    // The second station's clock puts it in the next interval.
    let (folder, sentence) = (Folder::new(), sea(244_000_001..244_000_002).next().unwrap());
    folder.capture(
        "ais",
        ndjson([sentence.tagged("north", START + 59), sentence.tagged("south", START + 60)]),
    );
    assert_eq!(
        folder.data("observation").iter().map(|it| &it["sensors"]).collect::<Vec<_>>(),
        [&json!(["north", "south"])]
    );
}

#[test]
fn a_session_ends_with_silence_and_goes_on_across_files() {
    let folder = Folder::new();
    let sessions = || -> Vec<_> {
        let row = |it: &Value| {
            format!(
                "{} {} {}",
                millis(&it["start_at"]) / 1000,
                millis(&it["end_at"]) / 1000,
                it["outcome"].as_str().unwrap()
            )
        };
        folder.data("event").iter().map(row).collect()
    };
    folder.capture("beast", beast(flights(1, 0..30).chain(flights(1, 400..430))));
    assert_eq!(sessions(), ["0 29 silence", "400 429 input-ended"]);
    folder.capture(&format!("beast --start {}", START + 430), beast(flights(1, 430..460)));
    assert_eq!(sessions(), ["0 29 silence", "400 459 input-ended"]);
    assert_eq!(folder.data("observation").len(), 9);
}

#[test]
fn noise_is_counted_by_reason_and_sampled() {
    let (mut bytes, folder) = (Vec::new(), Folder::new());
    for (number, mut broadcast) in flights(1, 0..100).enumerate() {
        match (number % 50, broadcast.frame[0] >> 3) {
            (_, 17) if broadcast.frame[4] >> 3 == 19 => broadcast.frame[8] ^= 4,
            (0, _) => bytes.extend(b"\x1a\x33cut\x1a\x1a off"),
            _ => {}
        }
        bytes.extend(broadcast.beast());
    }
    let counts = folder.capture("beast", [&bytes[..], b"\x1a\x32\0"].concat());
    assert_eq!(counts["noise"], json!({ "bad CRC": 200, "junk": 20, "cut short": 1 }));
    let kept = json_lines(&folder.run("quarantine list --json").out);
    assert_eq!((kept.len(), folder.data("observation").len()), (8 + 1 + 1, 10), "{kept:?}");
}

#[test]
fn a_vessels_parts_are_joined_and_its_voyage_is_decoded() {
    let (folder, mmsi) = (Folder::new(), 244_000_009);
    let all: Vec<_> = sea(mmsi..mmsi + 1).take(37).map(|it| it.tagged("quay", START)).collect();
    let part = all.iter().position(|it| it.contains("VDM,2,1")).unwrap();
    let mut lines = all.clone();
    lines.swap(part + 1, part + 2);
    lines.extend([
        all[part + 1].clone(),
        all[part].clone(),
        all[0].replace("VDM", "VDX"),
        "$GPZDA,1*55".into(),
    ]);
    let counts = folder.capture("ais", format!("\u{feff}# A title\r\n\r\n{}", lines.join("\r\n")));
    assert_eq!(counts["noise"], json!({ "bad checksum": 1, "part of a message": 2 }));
    assert_eq!(counts["passed_over"], json!({ "another NMEA sentence": 1 }));
    let mut voyage = folder.data("event").remove(0)["attributes"].take();
    voyage.as_object_mut().unwrap().retain(|name, _| {
        !name.ends_with("_deg")
            && !["latitude", "longitude", "position_at", "speed_kt"].contains(&&**name)
    });
    let expected = json!({
        "status": 0, "callsign": "TEST1", "name": "TEST HULL 9", "ship_type": 70, "to_bow_m": 90, "to_stern_m": 30,
        "to_port_m": 8, "to_starboard_m": 9, "draught_m": 6.4, "destination": "NORTH QUAY", "eta": "03-14 18:30",
    });
    assert_eq!(voyage, expected);
}

#[test]
fn sbs_reads_the_same_from_a_spreadsheet() {
    let line = |sort, second, said| {
        format!(
            "MSG,{sort},1,1,40012A,1,2026/03/14,09:30:0{second}.000,2026/03/14,10:00:00.000,{said}"
        )
    };
    let text = ndjson([
        line(1, 0, "TST1  ,,,,,,,,,,,"),
        line(3, 1, ",3500,,,52.1,4.3,,,,,,0"),
        line(4, 2, ",,210,95,,,-640,,,,,"),
        line(6, 3, ",,,,,,,21,0,0,0,0"),
    ]);
    let [clean, saved] =
        [text.clone(), text.replace(',', ";").replace('\n', "\r\n\r\n").to_lowercase()].map(
            |text| {
                let folder = Folder::new();
                assert_eq!(folder.capture("sbs", text)["accepted"], 4);
                folder.data("observation").remove(0)["value"].take()
            },
        );
    let expected = json!({
        "callsign": "TST1", "squawk": "0021", "on_ground": false, "altitude_ft": 3500, "latitude": 52.1, "longitude": 4.3,
        "position_at": "2026-03-14T09:30:01Z", "speed_kt": 210.0, "course_deg": 95.0, "vertical_rate_fpm": -640,
    });
    assert_eq!([clean, saved], [expected.clone(), expected]);
}

#[test]
fn a_capture_without_a_clock_needs_a_start_and_a_wrong_format_is_named() {
    let folder = Folder::with(ndjson(flights(2, 0..30).map(|it| format!("*{}", &it.avr()[13..]))));
    for (command, said) in [
        ("ingest --format avr in", "--start"),
        ("ingest --format avr --start yesterday in", "with its zone"),
        ("ingest --format beast --start 0 in", "use --format avr"),
        ("ingest --format bluesky --sensor roof in", "`sensor` means nothing"),
        ("ingest in", "use --format avr"),
    ] {
        let ran = folder.run(command);
        assert!(
            ran.status == 2 && ran.err.contains(said) && ran.err.lines().count() == 1,
            "{ran:?}"
        );
    }
    assert_eq!(folder.run("validate --format avr in").status, 0);
    assert_eq!(folder.run(&format!("ingest --format avr --start {START} in")).status, 0);
    let observations = folder.data("observation");
    assert!(
        observations.len() == 6
            && observations.iter().all(|it| it["attributes"]["clock"] == "estimated")
    );
}

/// Hears a stream in pieces that end where `cut` says, and gives all that it makes of it.
fn sweeps<P: Protocol>(mut bytes: &[u8], mut cut: impl FnMut(&[u8]) -> usize) -> String {
    let mut receiver = Receiver::<P>::new(&Tuning { start: Some(0), ..Tuning::default() });
    while !bytes.is_empty() {
        receiver.hear(bytes.split_off(..cut(bytes).min(bytes.len())).unwrap(), 0);
    }
    receiver.end();
    let made = receiver.take();
    format!("{:?} {:?} {:?}", made.sweeps, made.pulses, made.readout)
}

#[test]
fn damage_never_crashes_a_receiver_and_where_a_stream_is_cut_makes_no_difference() {
    fn check<P: Protocol>(sound: &[u8], alphabet: &[u8]) {
        for seed in 0..40 {
            let (mut rng, mut bytes) = (fastrand::Rng::with_seed(seed), sound.to_vec());
            for _ in 0..200 {
                let at = rng.usize(..bytes.len() - 9);
                let junk: Vec<_> =
                    (0..rng.usize(..3)).map(|_| *rng.choice(alphabet).unwrap()).collect();
                bytes.splice(at..at + rng.usize(..3), junk);
            }
            let cut = |rest: &[u8]| match (P::FORMAT, rng.usize(1..60)) {
                ("beast", length) => length,
                _ => rest.iter().position(|&it| it == b'\n').map_or(rest.len(), |it| it + 1),
            };
            assert_eq!(
                sweeps::<P>(&bytes, cut),
                sweeps::<P>(&bytes, <[u8]>::len),
                "{} {seed}",
                P::FORMAT
            );
        }
    }
    check::<Beast>(&beast(flights(5, 0..20)), b"\x1a\x1a\x1a1234\0\xff");
    check::<Avr>(ndjson(flights(5, 0..20).map(|it| it.avr())).as_bytes(), b"*@<;\nF0\xff");
    check::<Ais>(
        ndjson(sea(1..40).take(1000).map(|it| it.tagged("quay", START))).as_bytes(),
        b"\\!*,\n09w\xff",
    );
    let line =
        "MSG,3,1,1,40012A,1,2026/03/14,09:30:01.000,,,TST1,3500,210,95,52.1,4.3,-640,7000,,,,0\n";
    check::<Sbs>(line.repeat(200).as_bytes(), b",\n-9.e\xff");
}

#[test]
fn a_capture_comes_through_a_node_as_it_does_from_a_file() {
    let (folder, through, bytes) = (Folder::new(), Folder::new(), beast(flights(3, 0..30)));
    let node = through.serve("");
    let counts = folder.capture("beast --sensor roof", &bytes);
    assert_eq!(through.capture("beast --sensor roof", &bytes), counts);
    let request = format!("POST /api/v1/ingest?format=beast&sensor=roof&start={START}");
    let answer = node.http.ask_with(&request, &[], &bytes).json();
    assert_eq!((&answer["read"], &answer["duplicate"]), (&counts["read"], &counts["accepted"]));
    let narrow = node.http.with_key(&through, "other --scope documents:write --dataset other");
    assert!(narrow.ask_with(&request, &[], &bytes).text.contains("forbidden"));
}

/// Each with its frames, and how many of them are noise.
#[test]
fn every_public_capture_is_read_and_adds_nothing_the_second_time() {
    for (file, format, read, noise) in [
        ("adsb/ulss7.beast", "beast", 13_954, 0),
        ("adsb/ulss7.sbs.txt", "sbs", 8624, 2),
        ("adsb/planewatch.avr", "avr", 2386, 0),
        ("ais/gpsd-sample.aivdm", "ais", 119, 1),
        ("ais/libais-tagblock.nmea", "ais", 5, 0),
        ("ais/libais-typeexamples.nmea", "ais", 26, 2),
        ("ais/pyais-capture.nmea", "ais", 898, 120),
        ("ais/pyais-mixed.txt", "ais", 23, 6),
    ] {
        let Some(bytes) = shared_bytes(&format!("samples/{file}")) else { return };
        let counts = Folder::new().capture(format, bytes);
        assert_eq!(
            (&counts["read"], counts["rejected"].as_u64().unwrap_or(0)),
            (&json!(read), noise),
            "{file}: {counts}"
        );
    }
}

#[test]
fn the_samples_in_the_manual_are_the_generators_own() {
    let vessels = sea(244_000_008..244_000_011).take_while(|it| it.time < 120_000);
    let samples = [
        ("aircraft.avr", ndjson(flights(2, 0..12).map(|it| it.avr()))),
        ("vessels.nmea", ndjson(vessels.map(|it| it.tagged("quay", START)))),
    ];
    for (name, text) in samples {
        let path = format!("{}/config/{name}", env!("CARGO_MANIFEST_DIR"));
        if std::env::var_os("WRITE_SAMPLES").is_some() {
            std::fs::write(&path, &text).unwrap();
        }
        assert_eq!(std::fs::read_to_string(path).unwrap(), text);
    }
}
