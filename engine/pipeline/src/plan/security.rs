//! Linking who may use a route: its addresses, its keys, and its peers' capabilities.

use super::curve::{CurveKey, KeyPair};
use super::link::{Linked, is_name};
use super::transport::{Pattern, Peer, Security, TransportPlan};
use crate::config::schema::{Name, Names, Zeromq};
use crate::config::{Config, read_text};
use crate::{Grant, Scope};
use std::net::SocketAddr;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use toml::Spanned;

/// A Unix socket's path can be no longer.
const IPC_PATH_MAX: usize = 107;
const ADDRESSES: &str = "write \"ipc:///run/starplane/NAME\", \"tcp://127.0.0.1:PORT\" or \
                         \"inproc://NAME\"";

/// The scopes, datasets and domains that a table declares.
type Declared<'a> = (&'a Names, &'a Names, &'a Names);

fn is_loopback(address: &str) -> bool {
    let socket = address.strip_prefix("tcp://").and_then(|it| it.parse::<SocketAddr>().ok());
    socket.is_some_and(|socket| socket.ip().is_loopback())
}

impl Config {
    /// An address as libzmq is to have it.
    pub(super) fn address(&self, written: &Name, binds: bool) -> Linked<String> {
        let refuse = |problem: &str, fix: &str| self.refuse(written.span(), problem, fix);
        let text = written.get_ref().replace("://localhost:", "://127.0.0.1:");
        match text.split_once("://").filter(|(_, rest)| !rest.is_empty() && !rest.contains('\0')) {
            Some(("inproc", _)) => Ok(text),
            Some(("ipc", path)) if path.starts_with(['@', '*', '~']) => {
                refuse("is not a file, and so would have no permissions", ADDRESSES)
            }
            Some(("ipc", path)) => match self.folder.join(path).to_string_lossy() {
                path if path.len() <= IPC_PATH_MAX => Ok(format!("ipc://{path}")),
                _ => refuse("is too long for a socket", "choose a path of up to 107 bytes"),
            },
            Some(("tcp", socket)) if binds && socket.parse::<SocketAddr>().is_ok() => Ok(text),
            Some(("tcp", _)) if binds => refuse(
                "is not an IP address and a port",
                "write \"tcp://127.0.0.1:PORT\", or 0.0.0.0 for every interface",
            ),
            Some(("tcp", socket)) => {
                let is_host = |it: char| it.is_ascii_alphanumeric() || ".-_[]:".contains(it);
                match socket.rsplit_once(':').map(|(host, port)| (host, port.parse::<u16>())) {
                    Some((host, Ok(1..))) if !host.is_empty() && host.chars().all(is_host) => {
                        Ok(text)
                    }
                    _ => refuse("is not a host and a port", "write \"tcp://HOST:PORT\""),
                }
            }
            _ => refuse("is not an address", ADDRESSES),
        }
    }

    /// How a route knows its peers. Key files are read only if it is `live`.
    pub(super) fn security(
        &self,
        (set, written): (&Zeromq, &Name),
        route: &TransportPlan,
        is_live: bool,
    ) -> Linked<Security> {
        let uses = |scheme| route.addresses.iter().any(|it| it.starts_with(scheme));
        let plaintext = set.plaintext.as_ref().filter(|it| *it.get_ref());
        let group = set.group_access.as_ref().filter(|it| *it.get_ref());
        if let Some(group) =
            group.filter(|_| !route.binds || !uses("ipc") || set.secret_key_file.is_some())
        {
            return self.refuse(
                group.span(),
                "is only for an ipc socket that binds without CURVE",
                "remove it",
            );
        }
        let Some(file) = &set.secret_key_file else {
            if let Some(at) =
                set.server_key.as_ref().map(Name::span).or(set.peers.as_ref().map(Spanned::span))
            {
                let fix = "add `secret_key_file`, which `starplane keygen FILE` makes";
                return self.refuse(at, "needs this node's own keys", fix);
            }
            return match plaintext {
                None if uses("tcp") => self.refuse(
                    written.span(),
                    "is a tcp address without CURVE",
                    match route.is_for_domain {
                        true => "add `secret_key_file` and `server_key`; `starplane keygen FILE` makes keys",
                        false => "add `secret_key_file`, which `starplane keygen FILE` makes; use \
                                  ipc; or on loopback, set `plaintext = true`",
                    },
                ),
                None => Ok(Security::Local { group: group.is_some() }),
                Some(marked) if !uses("tcp") => {
                    self.refuse(marked.span(), "is only for tcp", "remove it")
                }
                Some(marked) if route.binds && !route.addresses.iter().all(|it| is_loopback(it)) => {
                    let fix = "bind 127.0.0.1, or use CURVE: `starplane keygen FILE` makes keys";
                    self.refuse(marked.span(), "would let other hosts in without a key", fix)
                }
                Some(_) => Ok(Security::Plaintext),
            };
        };
        if let Some(marked) = plaintext {
            return self.refuse(marked.span(), "contradicts `secret_key_file`", "remove one");
        } else if uses("inproc") {
            return self.refuse(file.span(), "has no effect on inproc", "remove it");
        }
        let blank = KeyPair { public: CurveKey([0; 32]), secret: CurveKey([0; 32]) };
        let own = if is_live { self.key_pair(file)? } else { blank };
        match (route.binds, &set.server_key, &set.peers) {
            (true, None, _) => Ok(Security::CurveServer(own)),
            (true, Some(key), _) => {
                self.refuse(key.span(), "is for a route that connects", "list keys under `[peers]`")
            }
            (false, _, Some(peers)) => {
                self.refuse(peers.span(), "is for a route that binds", "use `server_key`")
            }
            (false, Some(key), _) => Ok(Security::CurveClient(own, self.curve_key(key)?)),
            (false, None, _) => {
                self.refuse(file.span(), "needs `server_key` too", "add the other end's public key")
            }
        }
    }

    fn key_pair(&self, file: &Spanned<PathBuf>) -> Linked<KeyPair> {
        let (path, make) =
            (self.folder.join(file.get_ref()), "make it with `starplane keygen FILE`");
        let refuse = |problem: &str, fix: &str| {
            self.refuse(file.span(), format!("names {}, which {problem}", path.display()), fix)
        };
        match read_text(&path).map(|text| KeyPair::parse(&text)) {
            Err(error) => refuse(&error.problem, make),
            Ok(None) => refuse("lacks a `public-key` or a `secret-key`", make),
            _ if path.metadata().is_ok_and(|it| it.permissions().mode() & 0o007 != 0) => {
                refuse("any user can read", &format!("run `chmod 600 {}`", path.display()))
            }
            Ok(Some(pair)) => Ok(pair),
        }
    }

    fn curve_key(&self, written: &Name) -> Linked<CurveKey> {
        let fix = "write the 40 characters that `starplane keygen` printed";
        let key = CurveKey::parse(written.get_ref().trim());
        key.map_or_else(|| self.refuse(written.span(), "is not a CURVE public key", fix), Ok)
    }

    fn scopes(&self, written: &[Name]) -> Linked<Vec<Scope>> {
        let names = Scope::ALL.map(|scope| scope.to_string());
        let scope = |name: &Name| match names.iter().position(|it| it == name.get_ref()) {
            Some(position) => Ok(Scope::ALL[position]),
            None => self.unknown(name, "a scope", names.iter().map(String::as_str)),
        };
        written.iter().map(scope).collect()
    }

    /// What a table declares. Without `scopes` it has `usual`, and without `datasets`, all.
    fn grant(&self, name: &str, declared: Declared, usual: &[Scope]) -> Linked<Grant> {
        let (scopes, datasets, domains) = declared;
        if let Some(empty) =
            [scopes, datasets, domains].into_iter().flatten().find(|it| it.get_ref().is_empty())
        {
            return self.refuse(
                empty.span(),
                "is empty, and so would allow nothing",
                "name some, or remove it",
            );
        }
        let known = self.node.domains.keys().map(|it| &**it.get_ref());
        let mut named = domains.iter().flat_map(Spanned::get_ref);
        if let Some(stranger) = named.find(|it| !self.node.domains.contains_key(&**it.get_ref())) {
            return self.unknown(stranger, "a domain", known);
        }
        let texts = |names: &Spanned<Vec<Name>>| {
            names.get_ref().iter().map(|it| it.get_ref().clone()).collect()
        };
        let mut scopes =
            scopes.as_ref().map_or(Ok(usual.into()), |it| self.scopes(it.get_ref()))?;
        // `admin` is in every dataset, so within some it stands for each of the other scopes.
        if datasets.is_some() && scopes.contains(&Scope::Admin) {
            scopes = Scope::ALL[1..].into();
        }
        let datasets = datasets.as_ref().map_or(vec!["*".into()], texts);
        Ok(Grant { name: name.into(), scopes, datasets, domains: domains.as_ref().map(texts) })
    }

    /// The most that any of a route's peers may do, or what it sends them.
    pub(super) fn route_grant(
        &self,
        (set, at): (&Zeromq, Range<usize>),
        route: &TransportPlan,
    ) -> Linked<Grant> {
        use Scope::{Admin, Control, Dispatch, Host, Read, Restricted, Status, Write};
        let is_plaintext = matches!(route.security, Security::Plaintext);
        let is_known = route.binds
            && matches!(
                route.security,
                Security::Local { group: false } | Security::CurveServer(_)
            );
        let (usual, useful): (&[_], &[_]) = match route.pattern {
            Pattern::Push | Pattern::Dealer => (&[Read], &[Read, Restricted]),
            Pattern::Xpub => (&[Read], &[Read, Status]),
            Pattern::Pull | Pattern::Xsub if is_known => (&[Admin], &[Write, Dispatch, Restricted]),
            Pattern::Pull | Pattern::Xsub => (&[Write], &[Write, Dispatch, Restricted]),
            Pattern::StarRouter if !is_plaintext => {
                (&[Read, Write, Dispatch], &[Read, Write, Dispatch, Status, Control])
            }
            Pattern::StarRouter => (&[], &[Read, Write, Dispatch, Status, Control]),
            Pattern::Consumer
            | Pattern::Publisher
            | Pattern::Mirror
            | Pattern::Source
            | Pattern::Scanner
            | Pattern::Service => (&[], &[]),
            Pattern::Router => (
                if is_known { &[Admin] } else { &[] },
                &[Admin, Read, Write, Dispatch, Restricted, Status, Control, Host],
            ),
        };
        let grant = self.grant(&route.name, (&set.scopes, &set.datasets, &set.domains), usual)?;
        let named = set.scopes.iter().flat_map(Spanned::get_ref);
        for (name, scope) in named.clone().zip(self.scopes(&named.cloned().collect::<Vec<_>>())?) {
            if is_plaintext && [Admin, Restricted, Host].contains(&scope) {
                let problem = format!("names `{scope}`, which no plaintext route may have");
                return self.refuse(name.span(), problem, "use CURVE, or ipc");
            } else if !useful.contains(&scope) {
                let useful: Vec<_> = useful.iter().map(Scope::to_string).collect();
                let sort = format!("a scope of the pattern `{}`", route.pattern);
                return self.unknown(name, &sort, useful.iter().map(String::as_str));
            }
        }
        let main = if route.pattern.is_outward() { Read } else { Write };
        let needs_main = matches!(
            route.pattern,
            Pattern::Pull | Pattern::Xsub | Pattern::Push | Pattern::Dealer
        );
        if grant.scopes.is_empty() || needs_main && !grant.has(main) {
            let at = set.scopes.as_ref().map_or(at, Spanned::span);
            let fix = format!(
                "have `scopes` include \"{main}\", and anything else that its peers may do"
            );
            return self.refuse(at, "does not say what its peers may do", fix);
        }
        Ok(grant)
    }

    /// Everyone under `[peers]`.
    pub(super) fn peers(&self) -> Linked<Vec<(CurveKey, Grant)>> {
        let mut peers = Vec::<(CurveKey, Grant)>::new();
        for (name, set) in &self.node.peers {
            let lacks = |what, fix| self.refuse(name.span(), format!("lacks `{what}`"), fix);
            if !is_name(name.get_ref()) {
                return self.refuse(name.span(), "is not a name", super::link::NAMES);
            }
            let grant =
                self.grant(name.get_ref(), (&set.scopes, &set.datasets, &set.domains), &[])?;
            let Some(written) = &set.public_key else {
                return lacks("public_key", "add the key that `starplane keygen` printed for it");
            };
            let key = self.curve_key(written)?;
            if grant.scopes.is_empty() {
                return lacks(
                    "scopes",
                    "say what it may do, such as `scopes = [\"documents:write\"]`",
                );
            } else if set.datasets.is_none() && grant.scopes.iter().any(|it| it.needs_datasets()) {
                return lacks("datasets", "name its datasets, or write `datasets = [\"*\"]`");
            } else if let Some((_, other)) = peers.iter().find(|peer| peer.0 == key) {
                let problem = format!("is also the key of `{}`", other.name);
                return self.refuse(written.span(), problem, "give each peer its own");
            }
            peers.push((key, grant));
        }
        Ok(peers)
    }

    /// Those of `peers` that a route knows, with what each may do by it.
    pub(super) fn route_peers(
        &self,
        set: &Zeromq,
        route: &TransportPlan,
        peers: &[(CurveKey, Grant)],
    ) -> Linked<Vec<Peer>> {
        if !matches!(route.security, Security::CurveServer(_)) {
            let may_listen = route.pattern.is_outward() || route.grant.has(Scope::Read);
            return Ok(vec![Peer { key: None, grant: route.grant.clone(), may_listen }]);
        }
        let names: Vec<_> = peers.iter().map(|(_, grant)| &*grant.name).collect();
        let kept = self.narrow(&set.peers, &names, "under `[peers]`")?;
        // A subscriber hears all that is published, whoever asked for it.
        let mut heard = Grant::clone(&route.grant);
        heard.scopes.retain(|scope| [Scope::Restricted, Scope::Status].contains(scope));
        heard.scopes.push(Scope::Read);
        let peer = |(key, grant): &(CurveKey, Grant)| Peer {
            key: Some(*key),
            grant: grant.within(&route.grant).into(),
            may_listen: grant.includes(&heard),
        };
        Ok(peers.iter().filter(|(_, grant)| kept.contains(&&*grant.name)).map(peer).collect())
    }
}
