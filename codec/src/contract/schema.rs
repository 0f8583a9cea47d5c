//! The contract as JSON Schema, made from the same tables that the validator walks.

use super::{ArrayRule, Contract, NumberRule, ObjectRule, Rule, Shape, TextRule};
use serde_json::{Map, Value, json};

impl Contract {
    /// The contract in JSON Schema 2020-12. Validators must be told to check `format`.
    pub fn json_schema(&self) -> Value {
        let mut writer = Writer { contract: self, definitions: Map::new() };
        let ObjectRule::Closed(envelope) = self.envelope.object else {
            unreachable!("the envelope is a shape")
        };
        let mut schema = writer.shape(self.shape(envelope));
        schema["$schema"] = json!("https://json-schema.org/draft/2020-12/schema");
        schema["title"] = json!(format!("StarIntel document {}", Self::VERSION));
        schema["allOf"] = (self.data_shapes.iter().map(|&id| self.shape(id)))
            .map(|data| {
                json!({
                    "if": { "properties": { "dtype": { "const": data.name } } },
                    "then": { "properties": { "data": writer.shape(data) } },
                })
            })
            .collect();
        schema["$defs"] = writer.definitions.into();
        schema
    }
}

struct Writer<'a> {
    contract: &'a Contract,
    definitions: Map<String, Value>,
}

impl Writer<'_> {
    fn shape(&mut self, shape: &Shape) -> Value {
        let properties: Map<_, _> = (shape.names.iter().zip(&shape.fields))
            .map(|(&name, field)| (name.to_owned(), self.rule(field.rule)))
            .collect();
        let mut schema =
            json!({ "type": "object", "additionalProperties": false, "properties": properties });
        if shape.required != 0 {
            let required = (0..shape.names.len()).filter(|&position| shape.is_required(position));
            schema["required"] = required.map(|position| shape.names[position]).collect();
        }
        schema
    }

    fn rule(&mut self, rule: Rule) -> Value {
        if rule == Rule::ANY {
            return json!({});
        }
        let mut options: Vec<_> = [
            self.text(rule.text),
            self.number(rule.number),
            rule.boolean.then(|| json!({ "type": "boolean" })),
            self.object(rule.object),
            rule.null.then(|| json!({ "type": "null" })),
        ]
        .into_iter()
        .flatten()
        .collect();
        let items = match rule.array {
            ArrayRule::No => vec![],
            ArrayRule::Of(items) => vec![items],
            ArrayRule::Either(texts, others) => vec![texts, others],
        };
        for items in items {
            options
                .push(json!({ "type": "array", "items": self.rule(*self.contract.rule(items)) }));
        }
        if options.len() == 1 { options.remove(0) } else { json!({ "anyOf": options }) }
    }

    fn text(&self, rule: TextRule) -> Option<Value> {
        Some(match rule {
            TextRule::No => return None,
            TextRule::Any => json!({ "type": "string" }),
            TextRule::Time => json!({ "type": "string", "format": "date-time" }),
            TextRule::Id => json!({ "type": "string", "pattern": r"^[^/\\\x00]+$" }),
            TextRule::Dtype => json!({ "type": "string", "enum": self.contract.dtype_names.names }),
            TextRule::Choice(choice) => match &self.contract.choices[usize::from(choice)][..] {
                [constant] => json!({ "const": constant }),
                options => json!({ "type": "string", "enum": options }),
            },
        })
    }

    fn number(&self, rule: NumberRule) -> Option<Value> {
        let bounds = match rule {
            NumberRule::No => return None,
            NumberRule::Any => return Some(json!({ "type": "number" })),
            NumberRule::Within(bounds) => self.contract.bounds[usize::from(bounds)],
        };
        let mut schema = json!({ "type": if bounds.integer { "integer" } else { "number" } });
        for (keyword, bound) in [("minimum", bounds.minimum), ("maximum", bounds.maximum)] {
            if let Some(bound) = bound {
                schema[keyword] = bound.into();
            }
        }
        Some(schema)
    }

    fn object(&mut self, rule: ObjectRule) -> Option<Value> {
        Some(match rule {
            ObjectRule::No => return None,
            ObjectRule::Data => json!({ "type": "object" }),
            ObjectRule::Map(values) => {
                let values = self.rule(*self.contract.rule(values));
                json!({ "type": "object", "additionalProperties": values })
            }
            ObjectRule::Closed(id) => {
                let shape = self.contract.shape(id);
                if !self.definitions.contains_key(shape.name) {
                    let definition = self.shape(shape);
                    self.definitions.insert(shape.name.into(), definition);
                }
                json!({ "$ref": format!("#/$defs/{}", shape.name) })
            }
        })
    }
}
