//! The contract against upstream's cases and the JSON test suite.

use crate::support::{Folder, json_lines, ndjson, shared};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use starplane_codec::{Category, Contract, Limits, Validator};

#[test]
fn every_upstream_fixture_gets_its_verdict_and_category() {
    let Some(text) = shared("starintel/fixtures.ndjson") else { return };
    let cases = json_lines(&text);
    let refused =
        |(line, case): (u64, &Value)| Some((line, case["expected_error"].as_str()?.into()));
    let expected: Vec<(u64, String)> = (1..).zip(&cases).filter_map(refused).collect();
    let ran =
        Folder::with(ndjson(cases.iter().map(|case| &case["document"]))).run("validate --json in");
    assert_eq!(ran.refusals(), expected);
    assert_eq!(ran.counts(), json!({ "read": 79, "valid": 59, "rejected": 20 }));
}

#[test]
fn the_corpus_goes_in_and_comes_out_unchanged() {
    let Some(corpus) = shared("starintel/corpus.ndjson") else { return };
    let folder = Folder::with(&corpus);
    assert_eq!(folder.run("ingest --json in").counts(), json!({ "read": 613, "accepted": 613 }));
    assert!(folder.run("export").out == corpus);
}

#[test]
fn the_json_test_suite_agrees() {
    let Some(suite) = shared("samples/json/jsontestsuite.ndjson") else { return };
    let mut validator = Validator::new(Contract::starintel().into(), Limits::default());
    let start = crate::support::message("m", "").to_string().replacen(
        '{',
        r#"{"extensions":{"x":CASE},"#,
        1,
    );
    let (before, after) = start.split_once("CASE").unwrap();
    let cases = json_lines(&suite);
    assert_eq!(cases.len(), 281);
    for case in cases {
        let (name, bytes) = (
            case["name"].as_str().unwrap(),
            BASE64_STANDARD.decode(case["base64"].as_str().unwrap()).unwrap(),
        );
        // The suite allows a repeated key, and the contract does not.
        let expected = match case["accept"] == true {
            true => name.contains("duplicated_key").then_some(Category::DuplicateKey),
            false => Some(Category::InvalidJson),
        };
        let inside = [before.as_bytes(), &bytes, after.as_bytes()].concat();
        assert_eq!(
            validator.check(&inside).err().map(|refusal| refusal.category),
            expected,
            "{name}"
        );
        let alone = validator.check(&bytes).unwrap_err().category;
        assert_eq!(alone == Category::InvalidJson, case["accept"] == false, "{name} alone");
    }
}

/// A schema with its references inlined, and without the differences that mean nothing.
fn normal(schema: &Value, root: &Value) -> Value {
    let Some(object) = schema.as_object() else {
        return if *schema == true { json!({}) } else { schema.clone() };
    };
    if let Some(reference) = object.get("$ref") {
        return normal(root.pointer(&reference.as_str().unwrap()[1..]).unwrap(), root);
    }
    if let Some(Value::Array(types)) = object.get("type") {
        return normal(
            &json!({ "anyOf": types.iter().map(|it| json!({ "type": it })).collect::<Value>() }),
            root,
        );
    }
    let entry = |(key, value): (&String, &Value)| {
        let value = match (key.as_str(), value) {
            _ if key.starts_with(['$', 'x']) || key == "title" => return None,
            ("properties", Value::Object(all)) => {
                all.iter().map(|(name, it)| (name.clone(), normal(it, root))).collect()
            }
            (_, Value::Array(items)) => {
                let mut items: Vec<_> = items.iter().map(|item| normal(item, root)).collect();
                items.sort_by_cached_key(Value::to_string);
                items.into()
            }
            _ => normal(value, root),
        };
        let says_nothing = value == json!({}) || value == json!([]);
        (!says_nothing).then(|| (key.clone(), value))
    };
    object.iter().filter_map(entry).collect()
}

#[test]
fn the_printed_schema_says_exactly_what_upstreams_does() {
    let Some(theirs) = shared("starintel/schema-0.9.0.json") else { return };
    let [theirs, ours] = [theirs, Folder::new().run("schema").out]
        .map(|text| serde_json::from_str::<Value>(&text).unwrap());
    let (theirs, ours) = (normal(&theirs, &theirs), normal(&ours, &ours));
    assert_eq!(ours["allOf"].as_array().unwrap().len(), 50);
    assert!(ours == theirs);
}
