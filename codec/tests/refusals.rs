//! What the validator says of faulty documents.

use starplane_codec::{Contract, Limits, Refusal, SelectError, Validator};

const PERSON: &str = r#"{"_id":"p","dataset":"d","data":{"fname":"A"},"dtype":"person","schema_version":"0.9.0","version":1,"date_added":"2026-01-01T00:00:00Z","date_updated":"2026-01-01T00:00:00Z","sources":[],"evidence":[]}"#;

fn check(json: impl AsRef<[u8]>) -> Result<(), Refusal> {
    Validator::new(Contract::starintel().into(), Limits::default()).check(json.as_ref()).map(drop)
}

fn with_extension(value: &str) -> String {
    PERSON.replacen('{', &format!(r#"{{"extensions":{{"x":{value}}},"#), 1)
}

#[test]
fn each_fault_has_its_category_its_path_and_a_fix() {
    #[rustfmt::skip]
    let cases = [
        (r#""_id":"p","#, "", "missing_required_field", "$._id", "add it"),
        ("fname", "fnmae", "undeclared_field", "$.data.fnmae", "did you mean `fname`?"),
        ("date_added", "dateAdded", "undeclared_field", "$.dateAdded", "did you mean `date_added`?"),
        ("fname", r"a\u001b[2J", "undeclared_field", r#"$.data["a\u{1b}[2J"]"#, "`extensions`"),
        (r#""data":{"fname":"A"}"#, r#""bio":"","data":{}"#, "undeclared_field", "$.bio", "into `data`"),
        (r#""A""#, "null", "wrong_type", "$.data.fname", "this is null; write a string"),
        (r#""sources":[]"#, r#""sources":[{},{"url":1}]"#, "wrong_type", "$.sources[1].url", "a number"),
        (r#""version":1"#, r#""version":1.5"#, "wrong_type", "$.version", "an integer of 1 or more"),
        (r#""version":1"#, r#""version":0"#, "below_minimum", "$.version", "too small"),
        ("[]", r#"[{"credibility":1.00000000000000001}]"#, "above_maximum", "$.sources[0].credibility", "from 0 to 1"),
        ("01-01T", "02-30T", "invalid_datetime", "$.date_added", "RFC 3339"),
        (r#""p""#, r#""a\u002fb""#, "pattern_mismatch", "$._id", "without `/`"),
        (r#""p""#, r#""""#, "pattern_mismatch", "$._id", "non-empty"),
        ("{", r#"{"schema_revision":"1","#, "invalid_constant", "$.schema_revision", "0.9.0+fields"),
        ("person", "organization", "invalid_enum", "$.dtype", r#"alias, and aliases are refused; write "org""#),
        ("person", "social_media_post", "invalid_enum", "$.dtype", r#"write "social-media-post""#),
        ("person", "persno", "unknown_object_type", "$.dtype", r#"did you mean "person"?"#),
        ("0.9.0", "0.8.0", "unsupported_spec_version", "$.schema_version", "flat StarIntel 0.8"),
        (r#""schema_version":"0.9.0","version":1"#, r#""version":"0.8.0""#, "unsupported_spec_version", "$", "0.8"),
        (r#"schema_version":"0.9.0"#, r#"schemaVersion":"0.10.1"#, "unsupported_spec_version", "$.schemaVersion", "flat StarIntel 0.10"),
        (r#""A""#, r#""A","\u0066name":"B""#, "duplicate_key", "$.data.fname", "keep one"),
        ("{", r#"{"extensions":{"a":[{"é":1,"\u00e9":2}]},"#, "duplicate_key", r#"$.extensions.a[0]["é"]"#, "keep one"),
        (r#""A""#, "NaN", "invalid_json", "$.data.fname", "column 42; leave the field out"),
        (r#""A""#, r#""\ud83d""#, "invalid_json", "$.data.fname", "surrogate"),
        (r#""A""#, "\n\n tru\ne", "invalid_json", "$.data.fname", "line 3, column 2"),
        (r#""evidence":[]}"#, r#""evidence":["#, "invalid_json", "$.evidence[0]", "cut short"),
        (r#""evidence":[]}"#, r#""evidence":[]},"#, "invalid_json", "$", "a comma after the document"),
    ];
    for (from, to, category, path, words) in cases {
        let refusal = check(PERSON.replacen(from, to, 1)).expect_err(to);
        assert_eq!((refusal.category.name(), &*refusal.path), (category, path), "{to}");
        assert!(refusal.message.contains(words), "{refusal}");
    }
}

#[test]
fn any_escape_and_any_spelling_of_an_integer_passes() {
    for (from, to) in
        [("person", r"p\u0065rson"), ("_id", r"\u005fid"), ("T00", r"\u005400"), (":1,", ":10e-1,")]
    {
        assert_eq!(check(PERSON.replacen(from, to, 1)), Ok(()));
    }
}

#[test]
fn bytes_that_are_not_utf8_are_named() {
    let latin1: Vec<_> =
        PERSON.bytes().map(|byte| if byte == b'A' { 0xE9 } else { byte }).collect();
    assert!(check(latin1).unwrap_err().message.starts_with("byte 0xE9 at column 43 is not UTF-8"));
}

#[test]
fn the_limits_are_exact() {
    let nested =
        |levels: usize| with_extension(&("[".repeat(levels - 2) + &"]".repeat(levels - 2)));
    let sized = |bytes| {
        with_extension(&format!("\"{}\"", "x".repeat(bytes - with_extension("\"\"").len())))
    };
    assert_eq!((check(nested(64)), check(sized(16 << 20))), (Ok(()), Ok(())));
    assert_eq!(check(nested(65)).unwrap_err().category.name(), "too_deep");
    assert_eq!(check(nested(100_000)).unwrap_err().category.name(), "too_deep");
    assert_eq!(check(sized((16 << 20) + 1)).unwrap_err().category.name(), "too_large");
}

#[test]
fn a_message_stays_short_whatever_the_record_holds() {
    let long = "é".repeat(100_000);
    for json in [PERSON.replace("fname", &long), PERSON.replace("person", &long)] {
        assert!(check(json).unwrap_err().to_string().len() < 600);
    }
}

#[test]
fn selected_fields_are_found_whichever_dtype_came_before() {
    let mut contract = Contract::starintel();
    let [person, org] = ["person", "org"].map(|name| contract.dtype(name).unwrap());
    let (name, bio) = (
        contract.select_text(person, "data.name").unwrap(),
        contract.select_text(org, "data.bio").unwrap(),
    );
    assert_eq!(
        contract.select_text(org, "data.boi"),
        Err(SelectError::Unknown { nearest: Some("bio") })
    );
    assert_eq!(contract.select_text(org, "data.revenue"), Err(SelectError::NotText));
    let mut validator = Validator::new(contract.into(), Limits::default());
    let as_org = PERSON.replace("person", "org");
    for (json, selector, text) in [
        (PERSON.replace("fname", "name"), name, Some("A")),
        (as_org.replace("fname", "name"), bio, None),
        (as_org.replace(r#"fname":"A"#, r#"bio":"a\nb"#), bio, Some("a\nb")),
        (PERSON.replace("fname", "bio"), name, None),
    ] {
        assert_eq!(validator.check(json.as_bytes()).unwrap().text(selector).as_deref(), text);
    }
}
