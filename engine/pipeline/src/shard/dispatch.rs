//! Sorting each committed frame among the shards, and saving how far they have come.
//!
//! The commit mark holds these cursors:
//!
//! | Name | Position |
//! |---|---|
//! | `routes:<digest>` | Labels from here on were made under these routes |
//! | `done:<n>` | The nth actor has finished with the log below this |
//! | `last:<n>` | It has no record between this and `done` |
//! | `sink:<digest>` | The route whose name has this digest has sent on the log below this |
//!
//! Under other routes a record may belong to another actor, so then all go on from the least
//! `done`.

use super::lane::{Inboxes, Lane, Load, Parcel, Track};
use crate::plan::{Plan, Route, tagged};
use crate::transport::Transport;
use crate::workflow::Message;
use starplane_codec::json;
use starplane_runtime::{Slot, Timers, Watermark};
use starplane_store::{Cursors, Follower, Frame, Kind, Logged, Recovered};
use std::sync::Arc;
use std::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

/// The one cursor of a store of format 1.
const FORMAT_1_CURSOR: &str = "transforms";
/// The commit mark has room for this many, beside the cursors of the most actors.
const SINKS_MAX: usize = 44;

/// Who works on a record.
#[derive(Clone, Copy)]
pub(super) enum Pick {
    /// This actor's shard that has this slot.
    Owner(usize, Slot),
    /// It was labelled under other routes. Each shard of each actor that has a bit here works out
    /// whether it is its own.
    AnyOf(u64),
}

/// Tells who works on each record.
#[derive(Clone)]
pub(crate) struct Picker {
    plan: Arc<Plan>,
    routes_since: u64,
    /// Where the log ended when this run began.
    pub opened: u64,
    /// Whether the last run had other routes.
    pub are_routes_new: bool,
}

impl Picker {
    /// Placeholders get no work, since which mention makes them may change.
    #[inline(always)]
    pub(super) fn pick(&self, logged: &Logged) -> Option<Pick> {
        match logged.label.kind {
            Kind::Sent | Kind::Derived | Kind::Message => {}
            Kind::Tombstone if logged.replaces.is_some() => {}
            _ => return None,
        }
        if self.is_outdated(logged) {
            return self.actors_today(logged).map(Pick::AnyOf);
        }
        // A new version with nothing to transform may still have to retract something.
        let is_update = logged.replaces.is_some();
        let actor = tagged(logged.label.route()).or(is_update.then_some(0));
        // A tombstone's tombstone may carry on a label of any age, and has no work in it.
        let actor = actor.filter(|&actor| actor < self.plan.actors.len())?;
        Some(Pick::Owner(actor, logged.label.key_slot()))
    }

    /// Whether a record was labelled under other routes. A tombstone has the label of what it
    /// deletes.
    #[inline]
    pub(super) fn is_outdated(&self, logged: &Logged) -> bool {
        let deleted = logged.replaces.filter(|_| logged.label.kind == Kind::Tombstone);
        deleted.unwrap_or(logged.address).get() < self.routes_since
    }

    #[cold]
    fn actors_today(&self, logged: &Logged) -> Option<u64> {
        if logged.label.kind == Kind::Message {
            let to = json::find(json::find(logged.body, Message::PATH)?, "to")?;
            return Some(1 << self.plan.actor(&json::decode(to))?);
        }
        let route = self.plan.route_by_name(&logged.dataset(), &logged.dtype())?;
        let has_work =
            |it: &&Route| it.actor > 0 || !it.transforms.is_empty() || logged.replaces.is_some();
        Some(route.variants().filter(has_work).fold(0, |actors, it| actors | 1 << it.actor))
    }
}

#[derive(Default)]
struct Share {
    picks: Vec<u32>,
    load: Load,
    /// The shard has had nothing to do below this.
    idle_until: u64,
}

/// The store's [`Follower`].
pub(crate) struct Dispatch {
    pub picker: Picker,
    pub lanes: Arc<[Lane]>,
    /// For each actor and shard.
    shares: Vec<Vec<Share>>,
    /// The end of the last frame that was sorted.
    end: u64,
    sinks: Vec<(String, Watermark)>,
}

impl Dispatch {
    /// Goes on from the cursors of the last run. Returns the inboxes of each actor's shards too.
    pub fn resume(
        plan: &Arc<Plan>,
        store: &Recovered,
        transports: &[Arc<Transport>],
        timers: &Timers,
    ) -> (Self, Vec<Vec<Inboxes>>) {
        let (cursors, opened) = (store.cursors(), store.committed());
        let saved = |name: String| cursors.iter().find(|it| it.0 == name).map(|it| it.1);
        let since = saved(routes_cursor(plan));
        let earlier =
            cursors.iter().filter(|it| it.0.starts_with("done:") || it.0 == FORMAT_1_CURSOR);
        let least = earlier.map(|it| it.1).min().unwrap_or(opened);
        let (lanes, inboxes): (Vec<_>, _) = (plan.actors.iter().enumerate())
            .map(|(number, actor)| {
                let saved = |name| since.and(saved(format!("{name}:{number}")));
                let (done, last) =
                    (saved("done").unwrap_or(least), saved("last").unwrap_or(opened));
                let wanted = if done < opened { opened } else { last };
                let track = || Track {
                    wanted: Watermark::new(wanted),
                    owned: Watermark::new(wanted),
                    finished: Watermark::new(done),
                    blank: last..done,
                };
                Lane::new(actor, track, timers)
            })
            .unzip();
        let are_routes_new =
            since.is_none() && cursors.iter().any(|it| it.0.starts_with("routes:"));
        let picker = Picker {
            plan: plan.clone(),
            routes_since: since.unwrap_or(opened),
            opened,
            are_routes_new,
        };
        let shares =
            lanes.iter().map(|lane| lane.tracks.iter().map(|_| Share::default()).collect());
        let sink = |transport: &Arc<Transport>| {
            let name = format!("sink:{:016x}", xxh3_64(transport.plan.cursor_name()?.as_bytes()));
            // Names that were stored before there was a resolver are not looked up by surprise.
            transport.cursor.raise(saved(name.clone()).unwrap_or(if transport.plan.resolves {
                opened
            } else {
                0
            }));
            Some((name, transport.cursor.clone()))
        };
        let mut sinks: Vec<_> = transports.iter().filter_map(sink).collect();
        // A route that this run lacks may be back in the next.
        for (name, position) in cursors.iter().filter(|it| it.0.starts_with("sink:")) {
            if sinks.len() < SINKS_MAX && sinks.iter().all(|own| own.0 != *name) {
                sinks.push((name.clone(), Watermark::new(*position)));
            }
        }
        (
            Self { picker, shares: shares.collect(), lanes: lanes.into(), end: opened, sinks },
            inboxes,
        )
    }

    fn sort(&mut self, frame: &Frame) {
        for (position, logged) in (0..).zip(frame.records()) {
            match self.picker.pick(&logged) {
                Some(Pick::Owner(actor, slot)) => {
                    let shard = slot.shard(self.shares[actor].len());
                    self.shares[actor][shard].picks.push(position);
                    self.shares[actor][shard].load.count(logged.body.len());
                }
                Some(Pick::AnyOf(actors)) => {
                    let meant = (0..).zip(&mut self.shares).filter(|it| actors >> it.0 & 1 == 1);
                    meant.flat_map(|it| it.1).for_each(|share| share.picks.push(position));
                }
                None => {}
            }
        }
    }
}

impl Follower for Dispatch {
    fn offer(&mut self, frame: &Arc<Frame>) {
        self.sort(frame);
        self.end = frame.end;
        let committed = Instant::now();
        let lanes = self.lanes.iter().zip(&self.picker.plan.actors);
        for ((lane, actor), shares) in lanes.zip(&mut self.shares) {
            let mut permit = None;
            for (shard, (track, share)) in lane.tracks.iter().zip(shares).enumerate() {
                if share.picks.is_empty() && !actor.is_monitor() {
                    continue;
                } else if track.is_caught_up() {
                    share.idle_until = frame.start;
                }
                if !share.picks.is_empty() {
                    track.owned.raise(frame.end);
                }
                let (picks, load) =
                    (std::mem::take(&mut share.picks), std::mem::take(&mut share.load));
                lane.backlog.add(load);
                permit = permit.or_else(|| lane.memory.try_acquire(frame.weight()).map(Arc::new));
                if let Some(_permit) = permit.clone() {
                    let (frame, after) = (frame.clone(), track.wanted.get());
                    // A shard finds in the log whatever there was no room for.
                    let _ = lane
                        .parcels
                        .try_send(shard, Parcel { frame, picks, load, after, committed, _permit });
                }
                track.wanted.raise(frame.end);
            }
        }
    }

    fn cursors(&self) -> Cursors {
        let mut cursors = vec![(routes_cursor(&self.picker.plan), self.picker.routes_since)];
        for (number, (lane, shares)) in self.lanes.iter().zip(&self.shares).enumerate() {
            let done = lane.tracks.iter().zip(shares).map(|(track, share)| {
                let idle_until = if track.is_caught_up() { self.end } else { share.idle_until };
                track.finished.get().max(idle_until)
            });
            let last = lane.tracks.iter().map(|track| track.owned.get());
            cursors.push((format!("done:{number}"), done.min().expect("an actor has a shard")));
            cursors.push((format!("last:{number}"), last.max().expect("an actor has a shard")));
        }
        cursors.extend(self.sinks.iter().map(|(name, cursor)| (name.clone(), cursor.get())));
        cursors
    }
}

fn routes_cursor(plan: &Plan) -> String {
    format!("routes:{:016x}", plan.routing_digest)
}
