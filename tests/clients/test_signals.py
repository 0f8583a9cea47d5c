"""What is decoded from Mode S and AIS, against the samples' own answers, pyModeS and pyais."""

import csv
import json
import math
import os
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyais
import pyModeS
import pytest
from pyais.exceptions import AISBaseException
from pyModeS.position import airborne_position_pair, cprNL
from pyModeS.util import crc

from platforms import squitter
from support import Json, Node

START = 1_773_480_600
# Whose frame it was, when in milliseconds, and what it says. A None must be left out.
Answer = tuple[str, int, Json]
# Decoded values are rounded to hundredths, and positions to millionths of a degree.
TOLERANCES = {"latitude": 1e-6, "longitude": 1e-6, "speed_kt": 0.006}
TOLERANCES |= {"course_deg": 0.006, "heading_deg": 0.006, "draught_m": 1e-6}


def sample(name: str) -> Path:
    shared = os.environ.get("STARPLANE_SHARED") or Path(__file__).resolve().parents[3] / "shared"
    path = Path(shared) / "samples" / name
    if not path.is_file():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"there is no {path}: set STARPLANE_SHARED to the folder that holds samples/")
    return path


def milliseconds(time: str) -> int:
    return round(
        datetime.fromisoformat(time.replace("/", "-")).replace(tzinfo=UTC).timestamp() * 1e3
    )


class Capture:
    """The observations that come of a file, when nearly every frame has its own."""

    def __init__(self, node: Node, format: str, source: Path | Iterable[str], *options: str):
        if not isinstance(source, Path):
            (node.folder / "capture").write_text("\n".join(source) + "\n")
            source = node.folder / "capture"
        arguments = ("--json", "--interval-ms", "1", "--format", format, *options, str(source))
        self.summary: Json = json.loads(node.command("ingest", *arguments)[-1])
        self.values: dict[tuple[str, int], list[Json]] = defaultdict(list)
        for line in node.command("export", "--dtype", "observation"):
            data = json.loads(line)["data"]
            self.values[data["subject_id"], milliseconds(data["observed_at"])].append(data["value"])
        self.subjects = {subject for subject, _ in self.values}

    def check(
        self, answers: Iterable[Answer], slack_ms: int = 0, /, **loose: float
    ) -> Counter[str]:
        """Requires each answer, and counts the values that were compared, by field."""
        compared: Counter[str] = Counter()
        wrong = []
        for subject, at, fields in answers:
            times = range(at - slack_ms, at + slack_ms + 1)
            values = [value for time in times for value in self.values[subject, time]] or [{}]
            for field, wanted in fields.items():
                found = [value.get(field) for value in values]
                tolerance = (TOLERANCES | loose).get(field, 0)
                if not any(agrees(field, one, wanted, tolerance) for one in found):
                    wrong.append(f"{subject} at {at}: {field} is {found}, not {wanted!r}")
                compared[field] += wanted is not None
        assert not wrong, "\n".join([f"{len(wrong)} values differ", *wrong[:12]])
        return +compared


def agrees(field: str, found: Any, wanted: Any, tolerance: float) -> bool:
    if not tolerance or found is None or wanted is None:
        return bool(found == wanted)
    difference = abs(found - wanted)
    if field in ("longitude", "course_deg", "heading_deg"):
        difference = min(difference, abs(360 - difference))
    return bool(difference <= tolerance)


# Mode S

ULSS7 = ("--start", "1522782148.136")
# dump1090 gives five places of a position, and whole knots and degrees. It adds half a degree and
# then cuts towards zero, so a westerly course is up to 1.5 too high.
COARSE = {"speed_kt": 1.0, "course_deg": 1.5, "latitude": 1e-5, "longitude": 1e-5}


def dump1090_answers() -> Iterable[Answer]:
    patterns: dict[str, tuple[str, Any]] = {
        "altitude_ft": (r"  Altitude: +(-?\d+) ft barometric", int),
        "latitude": (r"  CPR latitude: +(-?\d+\.\d+)", float),
        "longitude": (r"  CPR longitude: +(-?\d+\.\d+)", float),
        "speed_kt": (r"  Speed: +(\d+) kt groundspeed", int),
        "course_deg": (r"  Heading: +(\d+)", int),
        "vertical_rate_fpm": (r"  Vertical rate: +(-?\d+)", int),
        "callsign": (r"  Ident: +(\w+)", str),
        # A0 means that there is no category.
        "category": (r"  Category: +([A-D][1-7])", str),
        "squawk": (r"  Squawk: +(\d+)", str),
    }
    for block in sample("adsb/ulss7.dump1090.txt").read_text().strip().split("\n\n"):
        (address,) = re.findall(r"ICAO Address: +(\w+)", block)
        (time,) = re.findall("Realtime UTC: (.*)", block)
        found = {k: kind(m[1]) for k, (p, kind) in patterns.items() if (m := re.search(p, block))}
        yield f"icao:{address}", milliseconds(time), found


def sbs_answers() -> Iterable[Answer]:
    columns: dict[str, tuple[int, Any]] = {
        "callsign": (11, str.strip),
        "altitude_ft": (12, int),
        "speed_kt": (13, int),
        "course_deg": (14, int),
        "latitude": (15, float),
        "longitude": (16, float),
        "vertical_rate_fpm": (17, int),
        "squawk": (18, str),
    }
    for row in csv.reader(sample("adsb/ulss7.sbs.txt").read_text().splitlines()):
        if row[:1] == ["MSG"]:
            found = {k: kind(row[n - 1]) for k, (n, kind) in columns.items() if row[n - 1]}
            yield f"icao:{row[4]}", milliseconds(f"{row[6]} {row[7]}"), found


def test_a_beast_capture_agrees_with_dump1090(node: Node) -> None:
    capture = Capture(node, "beast", sample("adsb/ulss7.beast"), *ULSS7)
    assert (capture.summary["read"], capture.summary["rejected"]) == (13954, 0)
    assert capture.summary["passed_over"]["a Mode A/C reply"] == 5026
    compared = capture.check(dump1090_answers(), 1, **COARSE)
    assert (compared["latitude"], compared["altitude_ft"], compared.total()) == (835, 1439, 6049)
    answers = list(sbs_answers())
    assert capture.check(answers, 1, **COARSE).total() > 10_000
    assert capture.subjects == {subject for subject, _, _ in answers}


def test_sbs_lines_are_taken_as_they_are(node: Node) -> None:
    capture = Capture(node, "sbs", sample("adsb/ulss7.sbs.txt"))
    assert (capture.summary["accepted"], capture.summary["rejected"]) == (8622, 2)
    assert capture.check(sbs_answers()).total() > 10_000


def every(step_ms: int) -> range:
    return range(0, 10**9, step_ms)


STEADY = every(500)


def avr(node: Node, frames: Sequence[str], *options: str, times: Sequence[int] = STEADY) -> Capture:
    lines = (f"@{(times[n] + 1) * 12_000:012X}{frame};" for n, frame in enumerate(frames))
    return Capture(node, "avr", lines, "--start", str(START), *options)


def reply(format: int, address: int, code: int = 0) -> str:
    """A short reply. All but the all-call hide their address in their parity."""
    head = f"{format << 27 | (5 << 24 | address if format == 11 else code):08X}"
    return f"{head}{crc(head + '000000') ^ (0 if format == 11 else address):06X}"


def translate(decoded: Json) -> Json:
    """pyModeS's fields, in the terms of docs/sigint.md."""
    fields = {"altitude_ft": decoded["altitude"]} if "altitude" in decoded else {}
    fields |= {k: decoded[k].strip("_ ") for k in ("callsign", "squawk") if decoded.get(k)}
    if "typecode" not in decoded:
        return fields
    names = {"groundspeed": "speed_kt", "track": "course_deg", "heading": "heading_deg"}
    names |= {"vertical_rate": "vertical_rate_fpm", "emergency_state": "emergency"}
    names["airspeed"] = (
        f"{'true' if decoded.get('airspeed_type') == 'TAS' else 'indicated'}_airspeed_kt"
    )
    if decoded.get("category"):
        fields["category"] = f"{' DCBA'[decoded['typecode']]}{decoded['category']}"
    return fields | {ours: decoded[theirs] for theirs, ours in names.items() if theirs in decoded}


def pymodes_answers(frames: Sequence[str], times: Sequence[int] = STEADY) -> list[Answer]:
    """Without positions, and without replies from an address that has yet to announce itself."""
    announced, answers = set(), []
    for n, decoded in enumerate(map(pyModeS.decode, frames)):
        if decoded["df"] in (11, 17):
            announced.add(decoded["icao"])
        if decoded["icao"] in announced and decoded.get("typecode", 0) in (*range(23), 28):
            answers.append((f"icao:{decoded['icao']}", START * 1000 + times[n], translate(decoded)))
    return answers


def pymodes_positions(frames: Sequence[str], times: Sequence[int] = STEADY) -> Iterable[Answer]:
    """The position of each frame that comes within 10 s of its opposite."""
    last: dict[tuple[str, int], tuple[int, int, int]] = {}
    for n, frame in enumerate(map(pyModeS.decode, frames)):
        if frame.get("bds") == "0,5":
            address, odd = frame["icao"], frame["cpr_format"]
            last[address, odd] = times[n], frame["cpr_lat"], frame["cpr_lon"]
            if (address, 1 - odd) in last and times[n] - last[address, 1 - odd][0] < 10_000:
                pair = (*last[address, 0][1:], *last[address, 1][1:])
                if place := airborne_position_pair(*pair, even_is_newer=not odd):
                    fields = {"latitude": place[0], "longitude": place[1]}
                    yield f"icao:{address}", START * 1000 + times[n], fields


def rows(name: str) -> list[list[str]]:
    return list(csv.reader(sample(f"adsb/{name}").read_text("utf-8-sig").splitlines()))


def test_the_golden_answers_of_pymodes(node: Node) -> None:
    golden: dict[str, Json] = json.loads(sample("adsb/pymodes-golden.json").read_text())
    calls = [
        reply(11, int(address, 16)) for address in sorted({g["icao"] for g in golden.values()})
    ]
    answers = [
        (f"icao:{answer['icao'].upper()}", START * 1000 + n * 100, translate(answer))
        for n, answer in enumerate(golden.values(), len(calls))
    ]
    compared = avr(node, [*calls, *golden], times=every(100)).check(answers, speed_kt=1)
    assert (compared["squawk"], compared["callsign"], compared["speed_kt"]) == (200, 13, 14)
    assert compared["altitude_ft"] >= 384


@pytest.mark.parametrize(("name", "field"), [("df20", "altitude_ft"), ("df21", "squawk")])
def test_comm_b_replies_go_to_their_address(node: Node, name: str, field: str) -> None:
    table = rows(f"pymodes-commb-{name}.csv")
    addresses = sorted({address for _, address, _ in table})
    frames = [reply(11, int(address, 16)) for address in addresses] + [row[2] for row in table]
    capture = avr(node, frames, times=every(5))
    assert capture.subjects == {f"icao:{address}" for address in addresses}
    compared = capture.check(pymodes_answers(frames, every(5)))
    assert compared[field] > 4990
    assert compared["callsign"] > 100


def test_a_flight_agrees_with_pymodes(node: Node) -> None:
    table = rows("pymodes-adsb.csv")
    frames = [row[1] for row in table]
    # The table has whole seconds, with up to six frames in each.
    times = [(int(row[0]) - int(table[0][0])) * 1000 + n % 10 * 10 for n, row in enumerate(table)]
    times.sort()
    capture = avr(node, frames, times=times)
    assert capture.subjects == {f"icao:{row[2]}" for row in table}
    compared = capture.check(
        [*pymodes_answers(frames, times), *pymodes_positions(frames, times)], speed_kt=1
    )
    assert compared["speed_kt"] == sum(row[3] == "19" for row in table)
    assert compared["altitude_ft"] == sum(row[3] == "11" for row in table)
    assert compared["latitude"] > 900


def test_a_southern_capture_agrees_with_pymodes(node: Node) -> None:
    frames = re.findall(r"^\*(\w+);", sample("adsb/planewatch.avr").read_text(), re.MULTILINE)
    answers = [*pymodes_answers(frames), *pymodes_positions(frames)]
    compared = avr(node, frames).check(answers, speed_kt=1)
    assert min(compared[k] for k in ("latitude", "altitude_ft", "speed_kt", "course_deg")) > 500
    assert min(compared[k] for k in ("callsign", "category", "squawk", "emergency")) > 60


def bits(*fields: tuple[int, int]) -> int:
    """The 56 bits of a squitter, from each field's width and value."""
    assert sum(width for width, _ in fields) == 56
    return int("".join(f"{value:0{width}b}" for width, value in fields), 2)


def cpr(latitude: float, longitude: float, odd: int, span: int) -> list[tuple[int, int]]:
    zone = span / (60 - odd)
    y = math.floor(2**17 * (latitude % zone) / zone + 0.5)
    zone = span / max(cprNL(zone * (y / 2**17 + latitude // zone)) - odd, 1)
    x = math.floor(2**17 * (longitude % zone) / zone + 0.5)
    return [(1, 0), (1, odd), (17, y % 2**17), (17, x % 2**17)]


def airborne(address: int, place: tuple[float, float], odd: int, altitude: int = 0xC38) -> str:
    return squitter(address, bits((5, 11), (3, 0), (12, altitude), *cpr(*place, odd, 360)))


def surface(address: int, place: tuple[float, float], odd: int, movement: int, track: int) -> str:
    return squitter(address, bits((5, 7), (7, movement), (8, track), *cpr(*place, odd, 90)))


def test_every_altitude_code_and_squawk(node: Node) -> None:
    frames = [airborne(0x400001, (52, 4), code % 2, code) for code in range(4096)]
    frames += [reply(4, 0x400001, code) for code in range(8192) if not code & 0x40]
    frames += [reply(5, 0x400001, code) for code in range(8192) if not code & 0x40]
    compared = avr(node, frames, times=every(10)).check(pymodes_answers(frames, every(10)))
    # There are 2048 steps of 25 ft, and 1280 Gillham codes.
    assert compared == {"altitude_ft": 2 * (2048 + 1280), "squawk": 4096}


def test_positions_all_over_the_globe(node: Node) -> None:
    chance = random.Random(1)
    places = [(chance.uniform(-89, 89), chance.uniform(-180, 180)) for _ in range(400)]
    places += [(y, x) for y in (-88, -0.001, 0, 88) for x in (-179.999, -0.001, 0, 179.999)]
    frames = [
        airborne(0x400001 + n, place, (n + turn) % 2)
        for n, place in enumerate(places)
        for turn in range(3)
    ]
    assert avr(node, frames).check(pymodes_positions(frames))["longitude"] == 2 * len(places)


@pytest.mark.parametrize(
    "sensor",
    [(52.3, 4.8), (-33.9, 151.2), (-34.8, -58.5), (61.2, -150.0), (-0.01, 179.99)],
    ids=str,
)
def test_surface_positions_and_every_movement(node: Node, sensor: tuple[float, float]) -> None:
    chance, frames, answers = random.Random(2), list[str](), list[Answer]()
    for movement in range(128):
        latitude, longitude = (degrees + chance.uniform(-0.2, 0.2) for degrees in sensor)
        place, track = (latitude, (longitude + 180) % 360 - 180), chance.randrange(256)
        frames += [surface(0x400001 + movement, place, odd, movement, track) for odd in (0, 1)]
        decoded = pyModeS.decode(frames[-1], surface_ref=sensor)
        fields = {"latitude": place[0], "longitude": place[1], "on_ground": True}
        at = START * 1000 + (len(frames) - 1) * 500
        answers.append((f"icao:{decoded['icao']}", at, translate(decoded) | fields))
    capture = avr(node, frames, f"--position={sensor[0]},{sensor[1]}")
    compared = capture.check(answers, latitude=2e-5, longitude=2e-5)
    assert (compared["latitude"], compared["speed_kt"]) == (128, 124)
    assert compared["course_deg"] > 40


def test_every_subtype_of_velocity(node: Node) -> None:
    chance, frames = random.Random(3), []
    for n in range(800):
        first, second = (chance.randrange(2) << 10 | chance.randrange(2, 1023) for _ in range(2))
        second &= 1 << 10 if n % 25 == 0 else 0x7FF
        climb = chance.randrange(4) << 9 | (chance.randrange(1, 511) if n % 7 else 0)
        fields = (5, 19), (3, n % 4 + 1), (5, 0), (11, first), (11, second), (11, climb), (10, 0)
        frames.append(squitter(0x400001 + n, bits(*fields)))
    compared = avr(node, frames).check(pymodes_answers(frames), speed_kt=1)
    assert len(compared) == 6
    assert min(compared.values()) > 150


# AIS


def vessel(fields: Json) -> Json:
    """Scaled fields by gpsd's names, less what ITU-R M.1371 calls not available or out of range."""
    coarse = fields["type"] == 27
    limits = {
        "speed": ("speed_kt", 63 if coarse else 102.25),
        "course": ("course_deg", 360),
        "heading": ("heading_deg", 360),
        "status": ("status", 16),
    }
    value = {
        ours: fields[theirs] if fields[theirs] < limit else None
        for theirs, (ours, limit) in limits.items()
        if theirs in fields
    }
    if "lat" in fields:
        is_known = abs(fields["lat"]) <= 90 and abs(fields["lon"]) <= 180
        value["latitude"] = fields["lat"] if is_known else None
        value["longitude"] = fields["lon"] if is_known else None
    names = {"shipname": "name", "shiptype": "ship_type", "draught": "draught_m"}
    names |= {name: name for name in ("callsign", "destination", "imo", "eta")}
    # One side may be 0. It is only when all are that the size is unknown.
    sides = [side for side in ("to_bow", "to_stern", "to_port", "to_starboard") if side in fields]
    value |= {f"{side}_m": fields[side] if any(map(fields.get, sides)) else None for side in sides}
    return value | {ours: fields[k] or None for k, ours in names.items() if k in fields}


def tagged(sentence: str, seconds: int) -> str:
    checksum = 0
    for byte in (tag := f"c:{seconds}").encode():
        checksum ^= byte
    return f"\\{tag}*{checksum:02X}\\{sentence}"


def messages(name: str) -> list[list[str]]:
    """A sample's sentences, less their tags and trailers, grouped into messages."""
    found: list[list[str]] = []
    pattern = r"^(?:\\.*\\)?(!..VD[MO],[^*\n]*\*\w\w)"
    for sentence in re.findall(pattern, sample(f"ais/{name}").read_text(), re.MULTILINE):
        if sentence.split(",")[2] == "1":
            found.append([])
        found[-1].append(sentence)
    return found


def ais(node: Node, groups: Sequence[Sequence[str]]) -> Capture:
    """Each message comes an hour after the last, so that no fact is left over."""
    lines = (tagged(part, START + n * 3600) for n, parts in enumerate(groups) for part in parts)
    return Capture(node, "ais", lines)


def vessel_answers(decoded: Iterable[Json]) -> list[Answer]:
    return [
        (f"mmsi:{fields['mmsi']:09}", (START + n * 3600) * 1000, vessel(fields))
        for n, fields in enumerate(decoded)
        if fields.get("type") in (1, 2, 3, 5, 18, 19, 24, 27)
    ]


def by_pyais(parts: Sequence[str]) -> Json:
    try:
        fields: Json = pyais.decode(*parts, error_if_checksum_invalid=True).asdict(enum_as_int=True)
    except AISBaseException:
        return {}
    if fields["msg_type"] == 5:
        month, day, hour, minute = (fields[k] for k in ("month", "day", "hour", "minute"))
        is_known = 1 <= month <= 12 and day >= 1 and hour < 24 and minute < 60
        fields["eta"] = is_known and f"{month:02}-{day:02} {hour:02}:{minute:02}"
    if "ship_type" in fields:
        fields["shiptype"] = fields["ship_type"]
    return fields | {"type": fields["msg_type"]}


def test_ais_agrees_with_gpsd(node: Node) -> None:
    capture = Capture(node, "ais", sample("ais/gpsd-sample.aivdm"), "--start", str(START))
    lines = sample("ais/gpsd-sample.aivdm.ju.chk").read_text().splitlines()
    answers = vessel_answers(map(unscale, map(json.loads, lines)))
    assert capture.subjects >= {subject for subject, _, _ in answers}
    # gpsd's answers have no times, so each is sought among all of its vessel's observations.
    for (subject, _), values in list(capture.values.items()):
        capture.values[subject, 0] += values
    compared = capture.check((subject, 0, fields) for subject, _, fields in answers)
    assert (len(answers), compared["latitude"], compared["name"]) == (17, 12, 6)


def unscale(fields: Json) -> Json:
    if fields["type"] not in (1, 2, 3, 5, 18, 19, 27):
        return fields
    scales = {"lat": 600_000, "lon": 600_000, "speed": 10, "course": 10, "draught": 10}
    if fields["type"] == 27:
        scales = {"lat": 600, "lon": 600}
    if "eta" in fields:
        fields["eta"] = not fields["eta"].startswith("00") and fields["eta"][:-1].replace("T", " ")
    return fields | {k: fields[k] / scale for k, scale in scales.items() if k in fields}


# libais's numbers have single precision.
SINGLE = {"latitude": 2e-5, "longitude": 2e-5}


def libais(name: str) -> list[Json]:
    found = [json.loads(line) for line in sample(f"ais/{name}.json").read_text().splitlines()]
    return [fields | {"imo": int(fields["imo"])} if "imo" in fields else fields for fields in found]


def test_ais_with_trailers_agrees_with_libais(node: Node) -> None:
    path = sample("ais/libais-typeexamples.nmea")
    lines = [line for line in path.read_text().splitlines() if ",r00" in line]
    times = [int(line.split(",r00")[1].split(",")[1]) * 1000 for line in lines]
    decoded = libais("libais-typeexamples")
    answers = [(s, times[(at // 1000 - START) // 3600], f) for s, at, f in vessel_answers(decoded)]
    compared = Capture(node, "ais", path).check(answers, **SINGLE)
    assert (len(answers), compared["latitude"], compared["name"]) == (7, 3, 2)


def test_ais_with_tag_blocks_agrees_with_libais(node: Node) -> None:
    decoded = libais("libais-tagblock")
    answers = [(f"mmsi:{f['mmsi']}", milliseconds(f["timestamp"]), vessel(f)) for f in decoded]
    capture = Capture(node, "ais", sample("ais/libais-tagblock.nmea"))
    compared = capture.check(answers, **SINGLE)
    assert (compared["latitude"], compared["name"]) == (3, 1)


@pytest.mark.parametrize(("dtype", "field"), [("observation", "observer_id"), ("source", "name")])
def test_a_station_is_a_sensor(node: Node, dtype: str, field: str) -> None:
    Capture(node, "ais", sample("ais/libais-tagblock.nmea"))
    sensors = {json.loads(line)["data"][field] for line in node.command("export", "--dtype", dtype)}
    assert sensors >= {fields["tagblock_station"] for fields in libais("libais-tagblock")}


@pytest.mark.parametrize(("name", "least"), [("pyais-capture.nmea", 700), ("pyais-mixed.txt", 10)])
def test_ais_agrees_with_pyais(node: Node, name: str, least: int) -> None:
    groups = messages(name)
    answers = vessel_answers(map(by_pyais, groups))
    capture = ais(node, groups)
    assert capture.check(answers)["latitude"] >= least
    assert capture.subjects == {subject for subject, _, _ in answers}


def test_junk_between_sentences_costs_no_vessel(node: Node) -> None:
    answers = vessel_answers(map(by_pyais, messages("pyais-mixed.txt")))
    capture = Capture(node, "ais", sample("ais/pyais-mixed.txt"), "--start", str(START))
    assert len(answers) >= 12
    assert capture.subjects == {subject for subject, _, _ in answers}


def test_ais_from_the_encoder_of_pyais(node: Node) -> None:
    chance, groups = random.Random(4), []
    kinds: list[Json] = [{"type": type} for type in (1, 2, 3, 5, 18, 19, 27)]
    kinds += [{"type": 24, "partno": part} for part in (0, 1)]
    for n, kind in enumerate(kinds * 40):
        is_coarse, is_known = kind["type"] == 27, n % 10 != 0
        fields: Json = {
            "mmsi": chance.choice([2_440_000, 244_000_000]) + n,
            "lat": chance.uniform(-90, 90) if is_known else 91,
            "lon": chance.uniform(-180, 180) if is_known else 181,
            "speed": chance.randrange(63) if is_known else 63 if is_coarse else 102.3,
            "course": chance.randrange(360) if is_known else 511 if is_coarse else 360,
            "heading": chance.randrange(360) if is_known else 511,
            "status": chance.randrange(9),
            "ship_type": chance.choice([0, 30, 37, 52, 60, 70, 80]),
            "imo": chance.randrange(1_000_000, 9_999_999),
            "draught": chance.randrange(256) / 10,
        }
        for key, most in (("shipname", 20), ("callsign", 7), ("destination", 20)):
            fields[key] = "".join(chance.choices("ABCXYZ0189-./&'", k=chance.randint(0, most)))
        for key, limit in (("bow", 512), ("stern", 512), ("port", 64), ("starboard", 64)):
            fields[f"to_{key}"] = chance.randrange(limit)
        for key, limit in (("month", 12), ("day", 28), ("hour", 23), ("minute", 59)):
            fields[key] = chance.randint(1, limit)
        groups.append(pyais.encode_dict(fields | kind, sentence_type="VDM"))
    compared = ais(node, groups).check(vessel_answers(map(by_pyais, groups)))
    assert len(compared) == 17
    assert min(compared.values()) > 30
