//! Who has registered with a broker, and whose turn it is. There is no I/O here.

use bytes::Bytes;
use std::collections::{BTreeMap, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::{Duration, Instant};

/// A member that is silent for this long is dropped. Clients beat every ten seconds.
const LIFETIME: Duration = Duration::from_secs(30);
const MEMBERS_MAX: usize = 10_000;

/// A connection: its peer's position among the route's, and its routing identity.
pub(super) type Holder = (usize, Bytes);

struct Member {
    holder: Holder,
    service: String,
    expires: Instant,
}

#[derive(Default)]
pub(super) struct Members {
    by_source: BTreeMap<String, Member>,
    /// For each service, the member that had its last target.
    turns: HashMap<String, String>,
}

impl Members {
    /// Has a source ID join a service, or with an empty name none, unless another connection holds it.
    pub fn register(&mut self, source: &str, service: &str, holder: &Holder, now: Instant) -> bool {
        if self.by_source.len() >= MEMBERS_MAX {
            self.expire(now);
        }
        let is_free = match self.by_source.get(source) {
            Some(member) => member.holder == *holder || member.expires <= now,
            None => self.by_source.len() < MEMBERS_MAX,
        };
        if is_free {
            // A copy, so that libzmq's buffer is not kept for it.
            let holder = (holder.0, Bytes::copy_from_slice(&holder.1));
            let member = Member { holder, service: service.into(), expires: now + LIFETIME };
            self.by_source.insert(source.into(), member);
        }
        is_free
    }

    /// Whether this connection has registered a source ID. If so, that lives on.
    pub fn refresh(&mut self, source: &str, holder: &Holder, now: Instant) -> bool {
        let member =
            self.by_source.get_mut(source).filter(|it| it.holder == *holder && now < it.expires);
        member.map(|member| member.expires = now + LIFETIME).is_some()
    }

    /// The source ID of the member of a service whose turn it is.
    pub fn choose(&mut self, service: &str, now: Instant) -> Option<String> {
        let last = self.turns.get(service).map_or("", String::as_str);
        let later = self.by_source.range::<str, _>((Excluded(last), Unbounded));
        let mut members = later.chain(&self.by_source);
        let (source, _) = members
            .find(|(_, it)| it.service == service && !service.is_empty() && now < it.expires)?;
        self.turns.insert(service.into(), source.clone());
        Some(source.clone())
    }

    /// Forgets those that have been silent too long.
    pub fn expire(&mut self, now: Instant) {
        self.by_source.retain(|_, member| now < member.expires);
        self.turns.retain(|service, last| {
            self.by_source.get(last).is_some_and(|it| it.service == *service)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_take_turns_keep_their_ids_and_expire_by_a_deadline() {
        let (mut members, start) = (Members::default(), Instant::now());
        let [first, second, impostor] =
            [(0, "a"), (0, "b"), (1, "a")].map(|(peer, id)| (peer, Bytes::from(id)));
        assert!(members.register("scan-1", "probe", &first, start));
        assert!(members.register("scan-2", "probe", &second, start));
        assert!(!members.register("scan-1", "probe", &impostor, start));
        assert!(
            !members.refresh("scan-1", &second, start) && members.choose("scan", start).is_none()
        );
        let turns = [(); 3].map(|()| members.choose("probe", start).unwrap());
        assert_eq!(turns, ["scan-1", "scan-2", "scan-1"]);

        assert!(members.refresh("scan-1", &first, start + LIFETIME / 2));
        let later = start + LIFETIME;
        assert_eq!([(); 2].map(|()| members.choose("probe", later).unwrap()), ["scan-1"; 2]);
        assert!(!members.refresh("scan-2", &second, later));
        assert!(members.register("scan-2", "other", &impostor, later));
    }
}
