//! Seeded mutations of documents of every dtype, judged by us and by the `jsonschema` crate.
//!
//! Documents are grown from the schema itself, so every field of every shape is reached. What the
//! two are meant to disagree on, such as repeated keys, a `Value` cannot hold; the codec's tests
//! cover it.

use crate::support::{Folder, shared};
use fastrand::Rng;
use serde_json::{Value, json};
use starplane_codec::{Contract, Limits, Validator};

const DOCUMENTS_PER_DTYPE: usize = 400;

struct Grower<'a> {
    root: &'a Value,
    rng: Rng,
}

impl Grower<'_> {
    fn pick(&mut self, options: &Value) -> Value {
        self.rng.choice(options.as_array().unwrap()).unwrap().clone()
    }

    /// A value that meets `schema`.
    fn grow(&mut self, schema: &Value) -> Value {
        if let Some(reference) = schema["$ref"].as_str() {
            return self.grow(self.root.pointer(&reference[1..]).unwrap());
        }
        let kind = if schema["type"].is_array() {
            self.pick(&schema["type"])
        } else {
            schema["type"].clone()
        };
        match kind.as_str() {
            _ if schema["const"].is_string() => schema["const"].clone(),
            _ if schema["enum"].is_array() => self.pick(&schema["enum"]),
            _ if schema["anyOf"].is_array() => {
                let option = self.pick(&schema["anyOf"]);
                self.grow(&option)
            }
            Some("string") if schema["format"].is_string() => json!("2024-02-29T23:59:59.5+05:30"),
            Some("string") => self.pick(&json!([
                "a",
                "é \"😀\"\n",
                "a string that is longer than one vector of bytes"
            ])),
            Some("integer") => self.pick(&json!([1, 2.0, 1e3, 9007199254740993u64])),
            Some("number") => self.pick(&json!([0, 1, 0.25, 1e-9])),
            Some("boolean") => json!(self.rng.bool()),
            Some("null") => Value::Null,
            Some("array") => (0..self.rng.u8(..3)).map(|_| self.grow(&schema["items"])).collect(),
            Some("object") => self.object(schema),
            _ => self.oddity(),
        }
    }

    fn object(&mut self, schema: &Value) -> Value {
        let Some(properties) = schema["properties"].as_object().filter(|all| !all.is_empty())
        else {
            return json!({ "free": self.grow(&schema["additionalProperties"]) });
        };
        let mut object = json!({});
        for (name, field) in properties {
            let required =
                schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
            if required || self.rng.usize(..properties.len()) < 3 {
                object[name] = self.grow(field);
            }
        }
        object
    }

    fn oddity(&mut self) -> Value {
        self.pick(&json!([
            null, true, false, 0, -0.0, 1, 1.0, -1, 0.5, 1.5, -0.001, 2, 1e300, "", "text", "a/b", "a\\b", "\0",
            "0.9.0", "person", "draft", "2026-01-01T00:00:00Z", "2026-01-01", [], [1], ["a"], [{}], ["a", {}],
            [{}, "a"], [[]], [null], {}, { "id": "a" }, { "name": 1 }, { "value": 1 },
        ]))
    }

    /// Changes one thing, anywhere in `value`.
    fn mutate(&mut self, value: &mut Value) {
        let children =
            value.as_object().map_or(value.as_array().map_or(0, Vec::len), |object| object.len());
        let (child, descends) = (self.rng.usize(..children.max(1)), self.rng.u8(..5) > 0);
        match value {
            Value::Object(object) if children > 0 && descends => {
                self.mutate(object.values_mut().nth(child).unwrap())
            }
            Value::Array(items) if children > 0 && descends => self.mutate(&mut items[child]),
            Value::Object(object) if children > 0 && self.rng.bool() => {
                let key = object.keys().nth(child).unwrap().clone();
                let removed = object.remove(&key).unwrap();
                let names = json!([
                    format!("{key}s"),
                    key.to_uppercase(),
                    format!("{key}\0"),
                    "name",
                    "status",
                    "id"
                ]);
                if let (Value::String(name), true) = (self.pick(&names), self.rng.bool()) {
                    object.insert(name, removed);
                }
            }
            Value::Array(items) if self.rng.bool() => items.push(self.oddity()),
            Value::String(text) if text.is_ascii() && !text.is_empty() && descends => {
                let at = self.rng.usize(..text.len());
                text.replace_range(
                    at..=at,
                    self.rng.choice(["0", "1", "3", "6", "9", "z", "t", "-", " ", ""]).unwrap(),
                );
            }
            _ => *value = self.oddity(),
        }
    }

    /// Writes a value with its keys in any order, and white space and escapes anywhere.
    fn spell(&mut self, value: &Value) -> String {
        let blank = *self.rng.choice(&["", "", "", " ", "\t", "\r\n"]).unwrap();
        match value {
            Value::Object(object) => {
                let mut member = |(key, value): (&String, _)| {
                    format!("{}{blank}:{}", self.spell(&json!(key)), self.spell(value))
                };
                let mut members: Vec<_> = object.iter().map(&mut member).collect();
                self.rng.shuffle(&mut members);
                format!("{{{blank}{}}}", members.join(","))
            }
            Value::Array(items) => format!(
                "[{}{blank}]",
                items.iter().map(|it| self.spell(it)).collect::<Vec<_>>().join(",")
            ),
            Value::String(text) if self.rng.u8(..8) == 0 => {
                format!(
                    "\"{}\"",
                    text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect::<String>()
                )
            }
            _ => format!("{blank}{value}"),
        }
    }
}

fn compare_with(schema: &str) {
    let schema: Value = serde_json::from_str(schema).unwrap();
    let theirs = jsonschema::options().should_validate_formats(true).build(&schema).unwrap();
    let mut ours = Validator::new(Contract::starintel().into(), Limits::default());
    let mut grower = Grower { root: &schema, rng: Rng::with_seed(9) };
    let (variants, mut valid) = (schema["allOf"].as_array().unwrap(), [0; 50]);
    for round in 0..DOCUMENTS_PER_DTYPE {
        for (variant, valid) in variants.iter().zip(&mut valid) {
            let mut document = grower.grow(&schema);
            document["dtype"] = variant["if"]["properties"]["dtype"]["const"].clone();
            document["data"] = grower.grow(&variant["then"]["properties"]["data"]);
            for _ in 0..round % 3 {
                let in_data = document.get("data").is_some() && grower.rng.bool();
                grower.mutate(if in_data { &mut document["data"] } else { &mut document });
            }
            let text = grower.spell(&document);
            let verdict = ours.check(text.as_bytes()).map(drop);
            assert_eq!(verdict.is_ok(), theirs.is_valid(&document), "{verdict:?} for {document}");
            *valid += usize::from(verdict.is_ok());
        }
    }
    let balanced = DOCUMENTS_PER_DTYPE / 3..DOCUMENTS_PER_DTYPE * 4 / 5;
    assert!(valid.iter().all(|count| balanced.contains(count)), "{valid:?}");
}

#[test]
fn we_agree_with_jsonschema_on_upstreams_schema() {
    if let Some(schema) = shared("starintel/schema-0.9.0.json") {
        compare_with(&schema);
    }
}

#[test]
fn we_agree_with_jsonschema_on_the_schema_that_we_print() {
    compare_with(&Folder::new().run("schema").out);
}
