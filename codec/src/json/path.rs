//! The JSON path of an offset. It is worked out after a refusal, so the validator tracks none.

use super::{decode, lexer::Lexer};
use crate::refusal::quote;
use std::fmt::Write;

/// How many steps of a path are spelled out.
const STEPS_MAX: usize = 12;

enum Level<'a> {
    Object { key: Option<&'a [u8]> },
    Array { index: usize },
}

/// The path, such as `$.sources[0].url`, of the key or value at `offset`. The text before `offset`
/// must be a prefix of valid JSON.
pub(crate) fn path_to(json: &[u8], offset: usize) -> String {
    let (lexer, mut levels, mut at) = (Lexer::multiline(json), Vec::new(), 0);
    while at < offset || at == offset && lexer.byte(at) == b'"' {
        match (lexer.byte(at), levels.last_mut()) {
            (b'"', level) => {
                let Ok(string) = lexer.string(at) else { break };
                if let Some(Level::Object { key: key @ None }) = level {
                    *key = Some(string.span().of(json));
                }
                at = string.end - 1;
            }
            (b'{', _) => levels.push(Level::Object { key: None }),
            (b'[', _) => levels.push(Level::Array { index: 0 }),
            (b'}' | b']', _) => drop(levels.pop()),
            (b',', Some(Level::Object { key })) => *key = None,
            (b',', Some(Level::Array { index })) => *index += 1,
            _ => {}
        }
        at += 1;
    }
    let mut path = String::from("$");
    for level in levels.iter().take(STEPS_MAX) {
        match level {
            Level::Object { key: Some(key) } => push_key(&mut path, &decode(key)),
            Level::Object { key: None } => {}
            Level::Array { index } => write!(path, "[{index}]").expect("a String takes any write"),
        }
    }
    if levels.len() > STEPS_MAX {
        path.push('…');
    }
    path
}

/// Appends one step to a path.
pub(crate) fn push_key(path: &mut String, key: &str) {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-@".contains(&byte);
    if (1..=64).contains(&key.len()) && key.bytes().all(plain) {
        path.extend([".", key]);
    } else {
        path.extend(["[", &quote(key), "]"]);
    }
}
