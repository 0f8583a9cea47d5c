//! From the text of a contract to its tables. The grammar is at the top of the contract file.
//!
//! Contracts are built into the program, so a mistake in one is a panic.

use super::{ArrayRule, Bounds, Contract, NumberRule, ObjectRule, Rule, Shape, TextRule};
use std::collections::HashMap;

struct Compiler {
    contract: Contract,
    /// Every type met so far, by its spelling.
    types: HashMap<&'static str, Rule>,
}

pub(super) fn compile(source: &'static str) -> Contract {
    let contract = Contract {
        rules: vec![Rule::ANY],
        shapes: Vec::new(),
        bounds: Vec::new(),
        choices: Vec::new(),
        envelope: Rule::ANY,
        dtype_names: Shape::new("dtype"),
        data_shapes: Vec::new(),
        envelope_slots: 1,
    };
    let mut compiler = Compiler { contract, types: HashMap::from([("any", Rule::ANY)]) };
    for line in source.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let words: Vec<_> = line.split_ascii_whitespace().collect();
        if line.starts_with(' ') {
            compiler.fields(words[0], &words[1..]);
        } else {
            compiler.heading(&words);
        }
    }
    compiler.contract
}

impl Compiler {
    fn heading(&mut self, words: &[&'static str]) {
        match *words {
            ["type", name, spelling] => {
                let rule = self.rule(spelling);
                self.types.insert(name, rule);
            }
            ["shape", name, ref bases @ ..] => {
                let rule = self.open_shape(name, bases, false);
                self.types.insert(name, rule);
            }
            ["dtype", name, ref bases @ ..] => {
                self.contract.data_shapes.push(self.contract.shapes.len() as u16);
                let rule = self.open_shape(name, bases, true);
                self.contract.dtype_names.declare(name, rule, false);
            }
            ["envelope"] => self.contract.envelope = self.open_shape("document", &[], true),
            _ => panic!("the contract has an unknown heading: {words:?}"),
        }
    }

    /// Starts the shape that the following lines add fields to.
    fn open_shape(&mut self, name: &'static str, bases: &[&'static str], private: bool) -> Rule {
        let mut shape = Shape::new(name);
        shape.private = private;
        for base in bases {
            let ObjectRule::Closed(id) = self.rule(base).object else {
                panic!("the base `{base}` is not a shape");
            };
            let base = self.contract.shape(id);
            for (position, field) in base.fields.iter().enumerate() {
                shape.declare(base.names[position], field.rule, base.is_required(position));
            }
        }
        let object = ObjectRule::Closed(self.contract.shapes.len() as u16);
        self.contract.shapes.push(shape);
        self.register(Rule { object, ..Rule::default() })
    }

    fn fields(&mut self, spelling: &'static str, names: &[&'static str]) {
        let rule = self.rule(spelling);
        let shape = self.contract.shapes.last_mut().expect("fields follow a heading");
        for name in names {
            shape.declare(name.trim_end_matches('!'), rule, name.ends_with('!'));
        }
    }

    fn register(&mut self, rule: Rule) -> Rule {
        let rule = Rule { id: self.contract.rules.len() as u16, ..rule };
        self.contract.rules.push(rule);
        rule
    }

    fn rule(&mut self, spelling: &'static str) -> Rule {
        if let Some(&rule) = self.types.get(spelling) {
            return rule;
        }
        let rule = match split_union(spelling) {
            Some((first, rest)) => self.rule(first).or(self.rule(rest)),
            None => self.plain_rule(spelling),
        };
        let rule = self.register(rule);
        self.types.insert(spelling, rule);
        rule
    }

    fn plain_rule(&mut self, spelling: &'static str) -> Rule {
        let mut rule = Rule::default();
        let inner = &spelling[1..spelling.len() - 1];
        let call = spelling.strip_suffix(')').and_then(|call| call.split_once('('));
        match call.unwrap_or((spelling, "")) {
            _ if spelling.starts_with('[') => rule.array = ArrayRule::Of(self.rule(inner).id),
            _ if spelling.starts_with('{') => rule.object = ObjectRule::Map(self.rule(inner).id),
            ("text", _) => rule.text = TextRule::Any,
            ("time", _) => rule.text = TextRule::Time,
            ("id", _) => rule.text = TextRule::Id,
            ("dtype", _) => rule.text = TextRule::Dtype,
            ("data", _) => rule.object = ObjectRule::Data,
            ("boolean", _) => rule.boolean = true,
            ("null", _) => rule.null = true,
            ("number", "") => rule.number = NumberRule::Any,
            (kind @ ("number" | "integer"), range) => {
                let (minimum, maximum) = range.split_once("..").unwrap_or_default();
                let [minimum, maximum] = [minimum, maximum].map(|bound| match *bound.as_bytes() {
                    [] => None,
                    [digit @ b'0'..=b'9'] => Some(digit - b'0'),
                    _ => panic!("the ends of `{spelling}` are not single digits"),
                });
                rule.number = NumberRule::Within(self.contract.bounds.len() as u8);
                self.contract.bounds.push(Bounds { integer: kind == "integer", minimum, maximum });
            }
            ("exactly" | "one-of", options) => {
                rule.text = TextRule::Choice(self.contract.choices.len() as u8);
                self.contract.choices.push(options.split(',').collect());
            }
            _ => panic!("the contract uses `{spelling}` before defining it"),
        }
        rule
    }
}

/// Splits at the first `|` that is outside brackets.
fn split_union(spelling: &str) -> Option<(&str, &str)> {
    let mut depth = 0;
    spelling.split_once(|character| {
        depth += i32::from("[{".contains(character)) - i32::from("]}".contains(character));
        character == '|' && depth == 0
    })
}
