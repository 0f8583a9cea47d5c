//! `star://` identities of actors. They say who, and never where.

/// `star://<authority>/actor/<name>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ActorUri {
    authority: String,
    name: String,
}

impl ActorUri {
    /// The identity of an actor, if both parts are sound.
    pub fn new(authority: &str, name: &str) -> Option<Self> {
        let is_plain = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit();
        let is_authority = authority.chars().all(|it| is_plain(it) || "-._~".contains(it))
            && authority.starts_with(is_plain)
            && authority.ends_with(is_plain);
        let is_name =
            name.chars().all(|it| is_plain(it) || it == '-') && name.starts_with(is_plain);
        (is_authority && is_name).then(|| Self { authority: authority.into(), name: name.into() })
    }

    /// Reads one, or the older `star://<domain>:<address>:<name>`.
    pub fn parse(text: &str) -> Option<Self> {
        let rest = text.strip_prefix("star://")?;
        if let [authority, "actor", name] = rest.split('/').collect::<Vec<_>>()[..] {
            return Self::new(
                authority,
                &percent_encoding::percent_decode_str(name).decode_utf8_lossy(),
            );
        }
        let rest = rest.to_ascii_lowercase();
        match rest.split(':').collect::<Vec<_>>()[..] {
            [domain, address, name] if !address.is_empty() && !address.contains('/') => {
                Self::new(&format!("legacy.{domain}"), name)
            }
            _ => None,
        }
    }

    /// The name by which work is routed to it.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl std::fmt::Display for ActorUri {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "star://{}/actor/{}", self.authority, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_actor_has_one_spelling() {
        let read = |text| ActorUri::parse(text).map(|it| it.to_string());
        assert_eq!(
            read("star://bbpd.example/actor/n%6Dap").unwrap(),
            "star://bbpd.example/actor/nmap"
        );
        assert_eq!(read("star://BBP:host-1:Nmap").unwrap(), "star://legacy.bbp/actor/nmap");
        for wrong in [
            "A/actor/n",
            "a:1/actor/n",
            "u@a/actor/n",
            "a-/actor/n",
            "a/job/n",
            "a/actor/",
            "a/actor/n/",
            "a/actor/-n",
            "a/actor/%2E%2E",
            "a/actor/n?q",
        ] {
            assert_eq!(ActorUri::parse(&format!("star://{wrong}")), None, "{wrong}");
        }
    }
}
