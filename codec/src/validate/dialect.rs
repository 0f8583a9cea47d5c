//! Recognising documents that were written to another version of the contract.
//!
//! Such a document breaks many rules, and the first of them would be a poor explanation.

use crate::contract::fold;
use crate::refusal::quote;
use crate::{Category, Contract, Refusal, json};

/// Names that other StarIntel tools take for a dtype, beyond its spellings in another case.
const ALIASES: [(&str, &str); 6] = [
    ("organization", "org"),
    ("organisation", "org"),
    ("geolocation", "geo"),
    ("emailaddress", "email"),
    ("phonenumber", "phone"),
    ("socialmpost", "social-media-post"),
];

/// The refusal for valid JSON whose version or dtype is not ours.
pub(super) fn recognise(contract: &Contract, json: &[u8]) -> Option<Refusal> {
    let members = (json[0] == b'{').then(|| json::members(json))?;
    let field = |name: &str| {
        Some(members.iter().find(|(key, _)| *json::decode_bytes(key) == *name.as_bytes())?.1)
    };
    let text = |name| field(name).filter(|token| token[0] == b'"').map(json::decode);
    let version = Contract::VERSION;
    let unsupported =
        |path, message| Some(Refusal::new(Category::UnsupportedSpecVersion, path, message));
    let flat_0_8 = format!(
        "this is a flat StarIntel 0.8 document; migrate it to {version}, \
         which keeps its type's fields under `data`"
    );
    match text("schema_version") {
        Some(found) if found == version => {}
        Some(found) if found.starts_with("0.8") => {
            return unsupported("$.schema_version", flat_0_8);
        }
        _ if field("schemaVersion").is_some() => {
            let message = format!(
                "this is a flat StarIntel 0.10 document; send {version}, \
                 which has `schema_version`, `_id` and `data`"
            );
            return unsupported("$.schemaVersion", message);
        }
        _ if field("schema_version").is_some() => {
            let message = format!(
                "only StarIntel {version} is read; if this is one, write the string \"{version}\""
            );
            return unsupported("$.schema_version", message);
        }
        _ if text("version").is_some_and(|found| found.starts_with("0."))
            || field("dateAdded").is_some() && field("data").is_none() =>
        {
            return unsupported("$", flat_0_8);
        }
        _ => {}
    }
    let dtype = text("dtype").filter(|dtype| contract.dtype(dtype).is_none())?;
    Some(unknown_dtype(contract, &dtype))
}

fn unknown_dtype(contract: &Contract, dtype: &str) -> Refusal {
    let (folded, nearest) = (fold(dtype), contract.nearest_dtype(dtype));
    let alias = ALIASES.iter().find(|(alias, _)| *alias == folded).map(|&(_, name)| name);
    let dtype = quote(dtype);
    if let Some(name) = alias.or(nearest.filter(|name| fold(name) == folded)) {
        let message = format!("{dtype} is an alias, and aliases are refused; write \"{name}\"");
        return Refusal::new(Category::InvalidEnum, "$.dtype", message);
    }
    let fix = match nearest {
        Some(name) => format!("did you mean \"{name}\"?"),
        None => "`starplane schema` lists them".into(),
    };
    Refusal::new(Category::UnknownObjectType, "$.dtype", format!("{dtype} is not a dtype; {fix}"))
}
