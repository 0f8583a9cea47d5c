//! An export splits the same however its bytes arrive.

use starplane_codec::{ExportSplitter, Form, Layout, Supply};

/// Each record's line, and its context and text or why it was refused.
fn split(text: &str, step: usize) -> Vec<(u64, String)> {
    let layout = Layout { through: &["chats", "list"], records: "messages" };
    let (mut splitter, mut parts, mut at) = (ExportSplitter::new(layout, 64), Vec::new(), 0);
    for end in (0..text.len()).step_by(step) {
        at = splitter.split(&text.as_bytes()[..end], at, Supply::Paused, 0, &mut parts);
        assert!(end - at <= 64 + step, "it holds {} bytes", end - at);
    }
    splitter.split(text.as_bytes(), at, Supply::Ended, 0, &mut parts);
    let describe = |part: &starplane_codec::Part| match &part.form {
        Form::Item(context) => format!("{context} {}", &text[part.span.range()]),
        Form::Refused(refused) => refused.0.category.name().into(),
        other => panic!("{other:?}"),
    };
    parts.iter().map(|part| (part.line, describe(part))).collect()
}

#[track_caller]
fn assert_splits(text: &str, expected: &[(u64, &str)]) {
    let expected: Vec<_> = expected.iter().map(|it| (it.0, it.1.to_owned())).collect();
    [1, 2, 7, 1000]
        .into_iter()
        .for_each(|step| assert_eq!(split(text, step), expected, "by {step}"));
}

#[test]
fn records_come_with_what_stood_before_them() {
    let long = "x".repeat(200);
    let text = format!(
        r#"{{"contacts": ["{long}"], "chats": {{"about": "]", "list": [
           {{"id": 1, "name": "a\"}}", "messages": [{{"t": "\\"}},
             {{"t": "{long}"}}, {{"messages": []}}]}},
           {{"id": 2, "messages": [7]}}]}}}}"#
    );
    let first = r#"{"id":1,"name":"a\"}"}"#;
    let (one, two) =
        (format!(r#"{first} {{"t": "\\"}}"#), format!(r#"{first} {{"messages": []}}"#));
    assert_splits(&text, &[(2, &one), (3, "too_large"), (3, &two), (4, r#"{"id":2} 7"#)]);
}

#[test]
fn bare_records_are_found_after_a_broken_one() {
    let text = "{\"a\": 1}\n{\"b\": \"cut\n{\"c\": 2,\n{\"d\": [3]}\njunk\nmore\n[{}, {\"e\"";
    let bad = "undecodable";
    assert_splits(
        text,
        &[
            (1, r#"{"a":1} "#),
            (2, bad),
            (3, bad),
            (4, r#"{"d":[3]} "#),
            (5, bad),
            (7, "{} {}"),
            (7, bad),
        ],
    );
}

#[test]
fn no_damage_stops_it_or_depends_on_how_it_arrives() {
    let (mut random, text) = (
        fastrand::Rng::with_seed(6),
        r#"{"chats":{"list":[{"id":1,"messages":[{"t":"a"},2]}]}} {"a":null}"#,
    );
    for _ in 0..5000 {
        let mut damaged = text.to_owned();
        for _ in 0..3 {
            let at = random.usize(..text.len());
            damaged.replace_range(
                at..=at,
                random.choice(["{", "}", "[", "]", "\"", "\\", "\n", ",", ":"]).unwrap(),
            );
        }
        assert_eq!(split(&damaged, 1), split(&damaged, 1000), "{damaged}");
    }
}
