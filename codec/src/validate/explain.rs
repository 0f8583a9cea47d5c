//! Putting into words why a walk stopped.
//!
//! Messages name fields, and quote no value that could be a document's text.

use crate::contract::{ArrayRule, Miss, NumberRule, ObjectRule, Rule, Shape, TextRule};
use crate::json::lexer::{Lexer, Stop, Syntax, Why};
use crate::refusal::quote;
use crate::{Category, Contract, Refusal, json, split};

pub(super) fn not_utf8(record: &[u8], at: usize, line: u64) -> Refusal {
    let place = place(record, at, line);
    let message =
        format!("byte 0x{:02X} at {place} is not UTF-8; save the file as UTF-8", record[at]);
    Refusal::new(Category::InvalidJson, &json::path_to(&record[..at], at), message)
}

/// A fault of the JSON itself, in a record that starts on line `line`.
pub(super) fn malformed(json: &[u8], stop: Stop, line: u64, depth_max: u32) -> Refusal {
    let (category, message) = match stop.why {
        Why::Syntax(expected) => (Category::InvalidJson, syntax(json, stop.at(), expected, line)),
        Why::TooDeep => (
            Category::TooDeep,
            format!("it nests more than {depth_max} levels deep; flatten it, or raise --max-depth"),
        ),
        _ => (Category::DuplicateKey, "this key appears twice in one object; keep one".into()),
    };
    Refusal::new(category, &json::path_to(json, stop.at()), message)
}

fn syntax(json: &[u8], at: usize, expected: Syntax, line: u64) -> String {
    let place = place(json, at, line);
    if at >= json.len() {
        return format!("the record ends at {place} before its JSON does; was it cut short?");
    }
    let (problem, fix) = match (expected, json[at]) {
        (Syntax::Value | Syntax::Key, b'\'') => ("a single quote", "use double quotes"),
        (Syntax::Value, b']') | (Syntax::Key, b'}') => {
            ("a comma just before the bracket", "remove it")
        }
        (Syntax::Value, _)
            if json[at..].starts_with(b"NaN") || json[at..].starts_with(b"Infinity") =>
        {
            ("a number that JSON lacks", "leave the field out")
        }
        (Syntax::Value | Syntax::End, _) if json[0] != b'{' => {
            ("text that is not JSON", "each record must be one JSON object")
        }
        (Syntax::Value, _) => {
            ("no JSON value", "put text in quotes, and write true, false or null")
        }
        (Syntax::Key, _) => ("no key", "put keys in double quotes"),
        (Syntax::Colon, _) => ("no `:`", "put one after the key"),
        (Syntax::CommaOrBrace, _) => ("no `,` or `}`", "add one, or escape a quote before it"),
        (Syntax::CommaOrBracket, _) => ("no `,` or `]`", "add one, or escape a quote before it"),
        (Syntax::Digit, _) => ("an unfinished number", "add the missing digits"),
        (Syntax::ClosingQuote, _) => {
            ("a line break or control character inside a string", "escape it, or close the string")
        }
        (Syntax::Escape, _) => ("an unknown escape", r"write a backslash as \\"),
        (Syntax::Surrogate, _) => ("half of a surrogate pair", "write both halves, or remove it"),
        (Syntax::End, b',') => {
            ("a comma after the document", "remove it, or make the file one array")
        }
        (Syntax::End, _) => ("more text after the document", "remove it"),
    };
    format!("there is {problem} at {place}; {fix}")
}

fn place(record: &[u8], at: usize, first_line: u64) -> String {
    let before = &record[..at.min(record.len())];
    let line_start = memchr::memrchr(b'\n', before).map_or(0, |newline| newline + 1);
    let is_character_start = |&&byte: &&u8| byte & 0xC0 != 0x80;
    let column = before[line_start..].iter().filter(is_character_start).count() + 1;
    match split::count_lines(before) {
        0 => format!("column {column}"),
        lines => format!("line {}, column {column}", first_line + lines),
    }
}

/// A breach of the contract, in JSON that is otherwise sound.
pub(super) fn breach(contract: &Contract, json: &[u8], stop: Stop) -> Refusal {
    let end = Lexer::one_line(json).skip(stop.at(), u32::MAX).expect("the JSON is sound");
    let (token, mut path) = (&json[stop.at()..end], json::path_to(json, stop.at()));
    let (category, message) = match stop.why {
        Why::Broke(_) if stop.at() == 0 && token[0] == b'[' => (
            Category::WrongType,
            "this is an array, not a document; give an array of documents a file of its own".into(),
        ),
        Why::Broke(_) if stop.at() == 0 && token.starts_with(b"\"{") => (
            Category::WrongType,
            "this is a string that holds JSON; encode the document only once".into(),
        ),
        Why::Broke(rule) => broken(contract, contract.rule(rule), token),
        Why::Undeclared(shape) => {
            let name = json::decode(token);
            let fix = undeclared_fix(contract, shape, json, &name);
            (Category::UndeclaredField, format!("{} is not a field here; {fix}", quote(&name)))
        }
        Why::Missing(shape) => {
            let shape = contract.shape(shape);
            let position = first_missing(shape, token);
            let (name, rule) = (shape.names[position], &shape.fields[position].rule);
            json::push_key(&mut path, name);
            let message = format!("`{name}` is required; add it, as {}", describe(contract, rule));
            (Category::MissingRequiredField, message)
        }
        why => unreachable!("the JSON is sound, but the walk stopped for {why:?}"),
    };
    Refusal { category, path, message }
}

fn first_missing(shape: &Shape, object: &[u8]) -> usize {
    let members = json::members(object);
    let present = members.iter().filter_map(|(key, _)| shape.position(&json::decode(key)));
    present.fold(shape.required, |missing, position| missing & !(1 << position)).trailing_zeros()
        as usize
}

fn undeclared_fix(contract: &Contract, shape: u16, json: &[u8], name: &str) -> String {
    let is_envelope = contract.envelope.object == ObjectRule::Closed(shape);
    let is_data_field = || {
        let members = json::members(json);
        let (_, dtype) = members.iter().find(|(key, _)| json::decode(key) == "dtype")?;
        let dtype = contract.dtype(&(dtype[0] == b'"').then(|| json::decode(dtype))?)?;
        contract.shape(contract.data_shapes[dtype.index()]).position(name)
    };
    if is_envelope && is_data_field().is_some() {
        return "move it into `data`".into();
    }
    match contract.shape(shape).nearest(name) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None => "remove it, or move it into the top-level `extensions`".into(),
    }
}

fn broken(contract: &Contract, rule: &Rule, token: &[u8]) -> (Category, String) {
    let wanted = describe(contract, rule);
    let (category, found) = match (token[0], rule.text, rule.number) {
        (b'"', TextRule::Time, _) => {
            (Category::InvalidDatetime, "not a real instant with an offset")
        }
        (b'"', TextRule::Id, _) => {
            (Category::PatternMismatch, "empty, or holds a forbidden character")
        }
        (_, TextRule::Choice(choice), _) if contract.choices[usize::from(choice)].len() == 1 => {
            (Category::InvalidConstant, "another value")
        }
        (b'"', TextRule::Choice(_) | TextRule::Dtype, _) => {
            (Category::InvalidEnum, "another value")
        }
        (b'-' | b'0'..=b'9', _, NumberRule::Within(bounds)) => {
            match contract.bounds[usize::from(bounds)].miss(token) {
                Some(Miss::Below) => (Category::BelowMinimum, "too small"),
                Some(Miss::Above) => (Category::AboveMaximum, "too large"),
                _ => (Category::WrongType, "a fraction"),
            }
        }
        (b'"', ..) => (Category::WrongType, "a string"),
        (b'{', ..) => (Category::WrongType, "an object"),
        (b'[', ..) => (Category::WrongType, "an array"),
        (b't' | b'f', ..) => (Category::WrongType, "a boolean"),
        (b'n', ..) => (Category::WrongType, "null"),
        _ => (Category::WrongType, "a number"),
    };
    let otherwise = if token == b"null" { ", or leave out an optional field" } else { "" };
    (category, format!("this is {found}; write {wanted}{otherwise}"))
}

/// What a rule allows, to follow "write".
fn describe(contract: &Contract, rule: &Rule) -> String {
    let text = match rule.text {
        TextRule::No => None,
        TextRule::Any => Some("a string".into()),
        TextRule::Time => Some("an RFC 3339 date-time such as \"2026-01-02T03:04:05Z\"".into()),
        TextRule::Id => Some(r"a non-empty string without `/`, `\` or NUL".into()),
        TextRule::Dtype => Some("the name of a dtype".into()),
        TextRule::Choice(choice) => {
            Some(format!("\"{}\"", contract.choices[usize::from(choice)].join("\" or \"")))
        }
    };
    let number = match rule.number {
        NumberRule::No => None,
        NumberRule::Any => Some("a number".into()),
        NumberRule::Within(bounds) => Some(contract.bounds[usize::from(bounds)].to_string()),
    };
    let others = [
        (rule.boolean, "true or false"),
        (rule.object != ObjectRule::No, "an object"),
        (rule.array != ArrayRule::No, "an array"),
        (rule.null, "null"),
    ];
    let others = others.into_iter().filter(|(allowed, _)| *allowed).map(|(_, name)| name.into());
    text.into_iter().chain(number).chain(others).collect::<Vec<String>>().join(" or ")
}
