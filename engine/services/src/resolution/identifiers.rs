//! The identifiers that a document declares, each in one form.

use serde_json::Value;

/// The dtypes that stand for someone or something.
pub(crate) const DTYPES: [&str; 8] =
    ["person", "org", "user", "email", "phone", "entity", "asset", "product"];
const IDENTIFIERS_MAX: usize = 64;
/// What people write where they know nothing.
const BLANKS: [&str; 8] = ["", "-", "0", "n/a", "na", "none", "null", "unknown"];

pub(crate) struct Identifier {
    /// It, with its dataset.
    pub key: String,
    pub scheme: String,
    pub value: String,
    /// Where the document has it.
    pub path: String,
}

fn email(text: &str) -> Option<String> {
    let address = text.to_lowercase().trim_start_matches("mailto:").to_owned();
    let (user, host) = address.rsplit_once('@')?;
    (!user.is_empty() && host.contains('.') && !address.contains(char::is_whitespace))
        .then_some(address)
}

/// Without its country's code, a number could be anyone's.
fn phone(text: &str) -> Option<String> {
    let text = text.trim_start_matches("tel:").replace("(0)", "");
    let rest = text.strip_prefix('+').or(text.strip_prefix("00"))?;
    let digits: String = rest.chars().filter(|it| !" -.()/\u{a0}".contains(*it)).collect();
    ((7..=15).contains(&digits.len()) && digits.bytes().all(|it| it.is_ascii_digit()))
        .then(|| format!("+{digits}"))
}

/// A scheme and a value in their normal forms. `within` is what the value is unique in, if not the world.
fn normal(scheme: &str, value: &str, within: &str) -> Option<(String, String)> {
    let (scheme, value) = (scheme.trim().to_lowercase().replace([' ', '_'], "-"), value.trim());
    let within = within.trim().to_lowercase();
    let scoped =
        |value: &str| if within.is_empty() { value.into() } else { format!("{within}/{value}") };
    Some(match &*scheme {
        _ if BLANKS.contains(&&*value.to_lowercase()) || value.len() > 256 => return None,
        "email" | "e-mail" | "mailto" | "email-address" => ("email".into(), email(value)?),
        "phone" | "tel" | "telephone" | "e164" | "e.164" | "msisdn" | "phone-number" => {
            ("phone".into(), phone(value)?)
        }
        "account" | "handle" | "username" if within.is_empty() => return None,
        "handle" | "username" => {
            ("handle".into(), scoped(&value.trim_start_matches('@').to_lowercase()))
        }
        "" | "alias" | "label" | "title" => return None,
        _ if scheme.ends_with("name") => return None,
        _ => (scheme, scoped(value)),
    })
}

pub(crate) fn identifiers(document: &Value) -> Vec<Identifier> {
    let Some(dtype) = document["dtype"].as_str().filter(|it| DTYPES.contains(it)) else {
        return Vec::new();
    };
    let (data, text) =
        (&document["data"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
    let own: &[_] = match dtype {
        "email" => &[("email", "address")],
        "phone" => &[("phone", "e164"), ("phone", "normalized_number"), ("phone", "number")],
        "user" => &[("account", "account_id"), ("handle", "username")],
        "org" => &[("lei", "lei")],
        _ => &[],
    };
    let mut declared: Vec<_> = own
        .iter()
        .map(|(scheme, name)| {
            (normal(scheme, &text(&data[name]), &text(&data["platform"])), format!("$.data.{name}"))
        })
        .collect();
    for pointer in [
        "/identifiers",
        "/data/external_ids",
        "/data/identity_keys",
        "/data/registration_ids",
        "/data/identifier_records",
    ] {
        for (at, it) in
            document.pointer(pointer).and_then(Value::as_array).into_iter().flatten().enumerate()
        {
            let within = [text(&it["jurisdiction"]), text(&it["issuer"])].join(" ");
            declared.push((
                normal(&text(&it["scheme"]), &text(&it["value"]), &within),
                format!("${}[{at}]", pointer.replace('/', ".")),
            ));
        }
    }
    let mut all = Vec::<Identifier>::new();
    for ((scheme, value), path) in
        declared.into_iter().filter_map(|it| Some((it.0?, it.1))).take(IDENTIFIERS_MAX)
    {
        let key = serde_json::json!([document["dataset"], scheme, value]).to_string();
        if all.iter().all(|it| it.key != key) {
            all.push(Identifier { key, scheme, value, path });
        }
    }
    all
}
