//! A committed record, with all that its shard needs to work on it. Only the store's process can
//! make one, and any process can then handle it.

use super::Shared;
use super::feed::Place;
use starplane_codec::{Document, Validator, json};
use starplane_runtime::Slot;
use starplane_store::{Address, Brief, Kind, Label, Logged, Record};

/// What is wanted of a record, beyond its place in its key's state.
#[derive(Clone, Copy, PartialEq, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(super) enum Want {
    Everything,
    /// It has since been deleted, so it is not transformed. Workflows still have their effects,
    /// since those must not depend on how far a shard lags, and they will be told of the deletion.
    NoTransforms,
    /// Its effects are durable already.
    Nothing,
}

pub(super) struct Job<'a> {
    pub address: Address,
    /// The address of the record that set it off, which may be its own.
    pub trace: u64,
    pub kind: Kind,
    pub want: Want,
    pub restricted: bool,
    /// Whether anything was stored under its ID before.
    pub replaces: bool,
    /// The JSON token of its key, and that key's digest and slot.
    pub key: &'a [u8],
    pub digest: u128,
    pub slot: Slot,
    /// The JSON token of its version.
    pub version: &'a [u8],
    /// The document or, for a deletion, the one that was deleted.
    pub body: &'a [u8],
    /// What intake found, if the record has not left memory since. It is then not read at all,
    /// unless a workflow or transform does so.
    pub fresh: Option<(Document<'a>, &'a Brief)>,
    /// The version that it replaces, if that may have followers to retract.
    pub previous: Option<&'a [u8]>,
}

impl<'a> Job<'a> {
    /// Whether [`Job::of`] needs the record that this one replaces.
    #[inline]
    pub fn needs_previous(logged: &Logged, want: Want) -> bool {
        want != Want::Nothing || logged.label.kind == Kind::Tombstone
    }

    /// The job of a record, unless it holds no work for the shard at `place`.
    #[inline(always)]
    pub fn of(
        shared: &Shared,
        place: Place,
        validator: &mut Validator,
        (logged, previous): (&Logged<'a>, Option<&'a Record>),
        want: Want,
    ) -> Option<Self> {
        let (Label { kind, mut restricted, .. }, plan) = (*logged.label, &shared.plan);
        let previous = previous.filter(|it| matches!(it.label.kind, Kind::Sent | Kind::Derived));
        let body = if kind == Kind::Tombstone { &previous?.body } else { logged.body };
        let (mut key, mut slot) = (logged.key(), logged.label.key_slot());
        if shared.picker.is_outdated(logged) && kind != Kind::Message {
            let source = validator.check(body).expect("a stored document is valid");
            let route = Some(plan.route(&source)).filter(|it| it.actor == place.actor)?;
            key = route.key(&source).of(body);
            slot = Slot::of_key(&json::decode_bytes(key));
            restricted |= route.restricted;
        }
        let has_followers = |previous: &&Record| {
            let route = plan.route_by_name(&previous.dataset(), &previous.dtype());
            want != Want::Nothing && route.is_some_and(|route| !route.transforms.is_empty())
        };
        let cause = logged.label.cause().filter(|_| kind != Kind::Tombstone);
        (slot.shard(place.shards) == place.shard).then(|| Self {
            address: logged.address,
            trace: cause.unwrap_or(logged.address).get(),
            digest: match logged.brief {
                Some(brief) => brief.key,
                None => shared.store.key_digest(&json::decode_bytes(key)),
            },
            replaces: logged.replaces.is_some(),
            version: logged.version(),
            fresh: logged.document.zip(logged.brief),
            previous: previous.filter(has_followers).map(|previous| &*previous.body),
            kind,
            want,
            restricted,
            key,
            slot,
            body,
        })
    }
}
