//! Decoding with tracking against the published decoders, which only decode. All run on one thread,
//! from memory, and take turns.

use crate::{Arguments, median};
use anyhow::ensure;
use starplane_domains::sigint::{Ais, Beast, Protocol, Receiver};
use starplane_pipeline::{Timing, Tuning};
use std::hint::black_box;
use std::time::Instant;

const FRAMES: usize = 1_000_000;
const START_MS: i64 = 1_773_480_600_000;
/// What a receiver is handed at once.
const PIECE_MS: u64 = 100;

/// A stream as starplane has it, in pieces with the times of their arrival, and as the peers have it,
/// already cut into frames.
#[derive(Default)]
struct Stream {
    pieces: Vec<(u64, Vec<u8>)>,
    frames: Vec<Vec<u8>>,
}

impl Stream {
    fn of(frames: impl Iterator<Item = (u64, Vec<u8>, Vec<u8>)>) -> Self {
        let mut stream = Self::default();
        for (time, sent, frame) in frames.take(FRAMES) {
            match stream.pieces.last_mut().filter(|it| time - it.0 < PIECE_MS) {
                Some((_, piece)) => piece.extend(sent),
                None => stream.pieces.push((time, sent)),
            }
            stream.frames.push(frame);
        }
        stream
    }

    fn of_lines(lines: impl Iterator<Item = (u64, String)>) -> Self {
        Self::of(lines.map(|(time, line)| (time, format!("{line}\r\n").into(), line.into())))
    }

    /// Returns how many frames were decoded.
    fn track<P: Protocol>(&self) -> usize {
        let mut receiver =
            Receiver::<P>::new(&Tuning { timing: Timing::Live, ..Tuning::default() });
        let take = |receiver: &mut Receiver<P>| {
            black_box(receiver.take()).sweeps.iter().map(|it| it.1).sum::<u64>()
        };
        let mut decoded = 0;
        for (time, piece) in &self.pieces {
            receiver.hear(piece, START_MS + *time as i64);
            decoded += take(&mut receiver);
        }
        receiver.end();
        (decoded + take(&mut receiver)) as usize
    }

    fn decode<T>(&self, mut decode: impl FnMut(&[u8]) -> Option<T>) -> usize {
        self.frames.iter().filter(|frame| black_box(decode(frame)).is_some()).count()
    }
}

type Runner<'a> = (&'a str, &'a dyn Fn() -> usize);

fn race<const N: usize>(name: &str, rounds: usize, runners: [Runner; N]) -> anyhow::Result<()> {
    let mut times = runners.map(|_| Vec::new());
    for _ in 0..rounds {
        for ((runner, run), times) in runners.iter().zip(&mut times) {
            let (started, decoded) = (Instant::now(), run());
            times.push(started.elapsed().as_secs_f64());
            ensure!(decoded > FRAMES / 2, "{runner} decoded only {decoded} frames of {name}");
        }
    }
    let rates = times.map(|it| FRAMES as f64 / median(it) / 1e6);
    let peers: Vec<_> = runners
        .iter()
        .zip(rates)
        .skip(1)
        .map(|(it, rate)| format!("`{}` {rate:.2}M/s", it.0))
        .collect();
    let ratio = rates[0] / rates[1..].iter().copied().fold(0.0, f64::max);
    println!("| {name} | {:.1}M/s | {} | **{ratio:.1}×** |", rates[0], peers.join(", "));
    Ok(())
}

fn race_air(name: &str, stream: &Stream, rounds: usize) -> anyhow::Result<()> {
    race(
        name,
        rounds,
        [
            ("starplane", &|| stream.track::<Beast>()),
            ("adsb", &|| stream.decode(|it| adsb::parse_binary(it).ok().map(|it| it.0))),
        ],
    )
}

fn race_sea(name: &str, stream: &Stream, rounds: usize) -> anyhow::Result<()> {
    let lines: Vec<_> =
        stream.frames.iter().map(|it| str::from_utf8(it)).collect::<Result<_, _>>()?;
    let aivdm = || {
        let mut decoder = aivdm::LineDecoder::<256>::default();
        lines.iter().filter(|line| black_box(decoder.feed(line)).is_ok()).count()
    };
    let ais = || {
        let mut parser = ais::AisParser::new();
        stream.decode(|line| parser.parse(line, true).ok())
    };
    let nmea_parser = || {
        let mut parser = nmea_parser::NmeaParser::new();
        lines.iter().filter(|line| black_box(parser.parse_sentence(line)).is_ok()).count()
    };
    race(
        name,
        rounds,
        [
            ("starplane", &|| stream.track::<Ais>()),
            ("aivdm", &aivdm),
            ("ais", &ais),
            ("nmea-parser", &nmea_parser),
        ],
    )
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    let rounds = arguments.rounds;
    let broadcasts = |all: &mut dyn Iterator<Item = starplane_bench::Broadcast>| {
        Stream::of(all.map(|it| (it.time, it.beast(), it.frame)))
    };
    println!("| Stream | starplane | Peers | Ratio |\n|---|---|---|---|");
    race_air(
        "Mode S, 300 aircraft",
        &broadcasts(&mut starplane_bench::air(0x40_0000..0x40_012C)),
        rounds,
    )?;
    let sentences = starplane_bench::sea(244_000_000..244_002_000).map(|it| (it.time, it.text));
    race_sea("AIS, 2,000 vessels", &Stream::of_lines(sentences), rounds)?;

    // Real captures, over and over, at the rates of the two above.
    let sample = |name: &str| std::fs::read_to_string(arguments.shared.join("samples").join(name));
    let decoded = sample("adsb/ulss7.dump1090.txt")?;
    let digits = decoded.lines().filter_map(|line| line.strip_prefix('*')?.strip_suffix(';'));
    let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    let frames: Vec<Vec<_>> =
        digits.filter_map(|it| it.as_bytes().chunks(2).map(byte).collect()).collect();
    let mut real = (0..)
        .zip(frames.iter().cycle().cloned())
        .map(|(at, frame)| starplane_bench::Broadcast { time: at / 3, frame });
    race_air("Mode S, a real capture", &broadcasts(&mut real), rounds)?;
    let text = sample("ais/pyais-capture.nmea")?;
    race_sea(
        "AIS, a real capture",
        &Stream::of_lines((0..).step_by(5).zip(text.lines().cycle().map(String::from))),
        rounds,
    )
}
