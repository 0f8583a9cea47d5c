//! A stream gives the same records however its bytes arrive, and a bad one never costs a neighbour.

use fastrand::Rng;
use starplane_codec::{Chunk, ChunkCursor, Contract, Limits, Splitter, Supply, Validator};
use std::sync::{Arc, LazyLock};

static CONTRACT: LazyLock<Arc<Contract>> = LazyLock::new(|| Contract::starintel().into());
const LIMITS: Limits = Limits { bytes_max: 1000, depth_max: 64 };

fn line(id: &str) -> String {
    format!(
        r#"{{"_id":"{id}","dataset":"d","dtype":"org","schema_version":"0.9.0","version":1,"date_added":"2026-01-01T00:00:00Z","date_updated":"2026-01-01T00:00:00Z","sources":[{{}},{{"name":"}}{{\"\ud83d\ude00é"}}],"evidence":[],"data":{{}}}}"#
    )
}

/// Twelve lines.
fn pretty(id: &str, indent: &str) -> String {
    let members = line(id).replacen('{', "{\n  ", 1).replace(",\"", ",\n  \"");
    format!("{indent}{}\n}}", &members[..members.len() - 1]).replace('\n', &format!("\n{indent}"))
}

/// Each record's line, and its ID or its category.
fn read(input: &[u8], mut next_length: impl FnMut() -> (usize, Supply)) -> Vec<(u64, String)> {
    let (mut splitter, mut validator) =
        (Splitter::new(LIMITS.bytes_max), Validator::new(CONTRACT.clone(), LIMITS));
    let (mut records, mut start, mut end) = (Vec::new(), 0, 0);
    loop {
        let (length, supply) = next_length();
        let supply = if end == input.len() { Supply::Ended } else { supply };
        end = input.len().min(end.saturating_add(length));
        let mut chunk = Chunk { bytes: input[start..end].to_vec().into(), ..Chunk::default() };
        start += splitter.split(&chunk.bytes, 0, supply, 0, &mut chunk.parts);
        assert!(end - start <= 4096 + 2 * LIMITS.bytes_max, "the splitter holds on to too much");
        let mut cursor = ChunkCursor::default();
        while let Some(checked) = validator.check_next(&chunk, &mut cursor) {
            let name = checked
                .verdict
                .map_or_else(|refusal| refusal.category.to_string(), |it| it.id().into());
            records.push((checked.line, name));
        }
        if supply == Supply::Ended {
            return records;
        }
    }
}

#[track_caller]
fn assert_reads(input: impl AsRef<[u8]>, expected: &[(u64, &str)]) {
    let expected: Vec<_> = expected.iter().map(|&(line, name)| (line, name.to_owned())).collect();
    let (input, mut rng) = (input.as_ref(), Rng::with_seed(1));
    for most in [usize::MAX / 2, 1, 7, 100, 100, 600, 600, 3000] {
        let records = read(input, || {
            (rng.usize(1..=most), [Supply::Flowing, Supply::Paused][rng.usize(..2)])
        });
        assert_eq!(
            records,
            expected,
            "in pieces of up to {most}: {}",
            String::from_utf8_lossy(input)
        );
    }
}

#[test]
fn every_layout_gives_the_same_documents() {
    let ([a, b], [pa, pb]) = (["a", "b"].map(line), ["a", "b"].map(|id| pretty(id, "")));
    assert_reads(format!("{a}\n{b}"), &[(1, "a"), (2, "b")]);
    assert_reads(format!("\r\n \t{a} \r\n\r\n\u{feff}{b}\r\n"), &[(2, "a"), (4, "b")]);
    assert_reads(format!("{a}\r{b}\r"), &[(1, "a"), (1, "b")]);
    assert_reads(format!("\u{feff}{a}\u{feff}{b}"), &[(1, "a"), (1, "b")]);
    assert_reads(format!("{a}{b}"), &[(1, "a"), (1, "b")]);
    assert_reads(format!("{pa}\n{pb}\n{a}\n"), &[(1, "a"), (13, "b"), (25, "a")]);
    assert_reads(format!("[{a},{b}]"), &[(1, "a"), (1, "b")]);
    assert_reads(
        format!("[\n{a},\n{b}\n]\n[]\n[ {a} ]\n{b}"),
        &[(2, "a"), (3, "b"), (6, "a"), (7, "b")],
    );
    assert_reads(
        format!("[\n{},\n{}\n]", pretty("a", "  "), pretty("b", "  ")),
        &[(2, "a"), (14, "b")],
    );
    assert_reads("", &[]);
    assert_reads(" \n[ ]\n", &[]);
}

#[test]
fn a_line_cut_anywhere_costs_only_itself() {
    let [a, b, c] = ["a", "b", "c"].map(line);
    for cut in 1..b.len() {
        let input = [a.as_bytes(), &b.as_bytes()[..cut], c.as_bytes(), a.as_bytes()].join(&b'\n');
        assert_reads(input, &[(1, "a"), (2, "invalid_json"), (3, "c"), (4, "a")]);
    }
}

#[test]
fn junk_costs_only_its_own_line() {
    let a = line("a");
    for (junk, category) in [
        ("Export of 2 January", "invalid_json"),
        ("[INFO] starting {job}", "invalid_json"),
        ("[1, 2]", "wrong_type"),
        ("null", "wrong_type"),
        ("}", "invalid_json"),
        ("\"open", "invalid_json"),
        ("\0\0\0", "invalid_json"),
        (&format!("{a} trailing"), "invalid_json"),
        (&a.replace("org", &"o".repeat(20_000)), "too_large"),
    ] {
        assert_reads(
            format!("{junk}\n{a}\n{junk}\n {a}\n"),
            &[(1, category), (2, "a"), (3, category), (4, "a")],
        );
    }
}

#[test]
fn a_title_above_an_array_costs_only_itself() {
    let input = format!("Export\n[]\n[\n{},\n{}\n]\nThe end", line("a"), line("b"));
    assert_reads(
        input,
        &[(1, "invalid_json"), (2, "wrong_type"), (4, "a"), (5, "b"), (7, "invalid_json")],
    );
}

#[test]
fn a_broken_pretty_document_is_one_refusal() {
    for (from, to, category) in [
        ("\"d\"", "d", "invalid_json"),
        ("\"d\"", "\"d", "invalid_json"),
        ("\"data\":{}", "\"data\":{", "invalid_json"),
        ("org", &"o".repeat(20_000), "too_large"),
    ] {
        let three = |indent| {
            [pretty("a", indent), pretty("b", indent).replace(from, to), pretty("c", indent)]
        };
        assert_reads(three("").join("\n"), &[(1, "a"), (13, category), (25, "c")]);
        assert_reads(
            format!("[\n{}\n]", three("  ").join(",\n")),
            &[(2, "a"), (14, category), (26, "c")],
        );
    }
}

#[test]
fn a_document_inside_a_broken_record_is_not_a_record() {
    let input = format!("{{\"quoted\":\n  {}\n,}}\n{}", line("a"), line("b"));
    assert_reads(input, &[(1, "invalid_json"), (4, "b")]);
}

#[test]
fn faults_in_an_array_cost_no_other_item() {
    let [a, b] = ["a", "b"].map(line);
    let (nan, huge) = (a.replace(":1,", ":NaN,"), a.replace("org", &"o".repeat(20_000)));
    assert_reads(
        format!("[{nan},7,{huge},{b}]"),
        &[(1, "invalid_json"), (1, "wrong_type"), (1, "too_large"), (1, "b")],
    );
    assert_reads(format!("[{a},\n{b},\n]"), &[(1, "a"), (2, "b"), (3, "invalid_json")]);
    assert_reads(format!("[{a}\n{b}\n{a}]"), &[(1, "a"), (2, "invalid_json"), (2, "b"), (3, "a")]);
    assert_reads(format!("[{a},\n{b}"), &[(1, "a"), (2, "b"), (2, "invalid_json")]);
    assert_reads(format!("[{a},\n{}", &b[..50]), &[(1, "a"), (2, "invalid_json")]);
}

#[test]
fn a_byte_lost_or_gained_in_a_one_line_array_costs_no_other_item() {
    let mut rng = Rng::with_seed(3);
    for at in 1..line("b").len() {
        for (length, added) in [(1, &b""[..]), (0, b"\""), (0, b"{"), (0, b"]")] {
            let mut bad = line("b").into_bytes();
            bad.splice(at..at + length, added.iter().copied());
            let items = [line("a").as_bytes(), &bad, line("c").as_bytes(), line("d").as_bytes()]
                .join(&b',');
            let records =
                read(&[b"[", &items[..], b"]"].concat(), || (rng.usize(1..400), Supply::Paused));
            let others = records
                .iter()
                .map(|(_, name)| &**name)
                .filter(|name| ["a", "c", "d"].contains(name));
            assert!(
                others.eq(["a", "c", "d"]),
                "{records:?} for {}",
                String::from_utf8_lossy(&bad)
            );
        }
    }
}

#[test]
fn a_whole_line_leaves_as_soon_as_the_input_pauses() {
    for input in [line("a") + "\n", "junk\n".into(), format!("[{},", line("a"))] {
        let mut parts = Vec::new();
        Splitter::new(1000).split(input.as_bytes(), 0, Supply::Paused, 0, &mut parts);
        assert_eq!(parts.len(), 1, "{input}");
    }
}

#[test]
fn random_damage_to_one_line_leaves_the_others() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..3000 {
        let mut bad = line("b").into_bytes();
        for _ in 0..rng.usize(1..6) {
            let at = rng.usize(..bad.len());
            bad[at] = *rng.choice(b"{}[]\",:\\\n\r \xFF\0e1").unwrap();
        }
        let input = [line("a").as_bytes(), &bad, line("c").as_bytes()].join(&b'\n');
        let records = read(&input, || (rng.usize(1..400), Supply::Paused));
        let ends = (&*records[0].1, &*records[records.len() - 1].1);
        assert_eq!(ends, ("a", "c"), "{}", String::from_utf8_lossy(&input));
    }
}
