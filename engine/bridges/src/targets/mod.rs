//! Stored targets that wait for their time.
//!
//! The schedule is saved whole, with the place in the log that it is true of. After a crash, the
//! targets since then are taken again, and some firings are repeated under the same execution ID.

mod schedule;

pub(crate) use schedule::Order;

use crate::memo;
use crate::routes::post::Post;
use crate::routes::session::{Break, Session};
use futures_lite::FutureExt;
use schedule::{Pending, Schedule};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use starplane_codec::{Refusal, json};
use starplane_pipeline::transport::Count;
use starplane_pipeline::{Gateway, Page, Plan};
use starplane_runtime::{Clock, SystemClock, Watermark};
use starplane_store::{Kind, Logged, Manner, Record};
use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A change is saved this soon, unless saving is slow.
const SAVE_AFTER: Duration = Duration::from_millis(500);
/// Without a change, its place is saved this seldom.
const MOVE_BYTES: u64 = 256 << 20;
/// The clock may be set, so it is read at least this often while a target waits.
const WAIT_MAX: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Saved<'a> {
    position: u64,
    targets: Cow<'a, HashMap<String, Pending>>,
}

/// Whose targets are meant.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Whose {
    /// Those of the tools that the node runs from its own log.
    Own,
    Others,
}

pub(crate) struct Timetable<'a> {
    post: &'a Post,
    gateway: &'a Gateway,
    whose: Whose,
    /// What its refusals are from, in quarantine.
    origin: Arc<str>,
    schedule: RefCell<Schedule>,
    position: Cell<u64>,
    saved_position: Cell<u64>,
    /// When it is to be saved, if it has changed.
    save_at: Cell<Option<Instant>>,
    changes: Watermark,
}

/// Whether a record asks for something to be done, and is no copy or correction.
pub(crate) fn is_request(logged: &Logged, dtype: &str) -> bool {
    let is_new = logged.label.manner == Manner::Plain
        || logged.label.is_explicit() && logged.replaces.is_none();
    matches!(logged.label.kind, Kind::Sent | Kind::Derived) && is_new && logged.dtype() == dtype
}

impl Whose {
    fn of(plan: &Plan, target: &[u8]) -> Self {
        let (own, actor) =
            (plan.scans.iter().filter(|it| it.queued.is_none()), Order::actor_of(target).0);
        if own.flat_map(|it| &it.tools).any(|it| it.name == actor) {
            Self::Own
        } else {
            Self::Others
        }
    }

    fn file(self) -> &'static str {
        if self == Self::Own { "scan-targets.json" } else { "targets.json" }
    }
}

impl<'a> Timetable<'a> {
    /// The first starts at the end of the log, so that old targets are not run by surprise.
    pub fn open(
        post: &'a Post,
        gateway: &'a Gateway,
        whose: Whose,
        origin: Arc<str>,
    ) -> Result<Self, String> {
        let saved: Option<Saved> = memo::read(&gateway.plan().data_dir, whose.file())?;
        let Saved { position, targets } =
            saved.unwrap_or(Saved { position: gateway.opened(), targets: Cow::default() });
        let (schedule, position) = (
            Schedule::of(targets.into_owned()).into(),
            position.min(gateway.store().committed().get()),
        );
        let (saved_position, save_at, changes) = Default::default();
        let timetable = Self {
            post,
            gateway,
            whose,
            origin,
            schedule,
            position: position.into(),
            saved_position,
            save_at,
            changes,
        };
        timetable.save_now().map(|()| timetable)
    }

    pub fn save_now(&self) -> Result<(), String> {
        let (schedule, position) = (self.schedule.borrow(), self.position.get());
        self.saved_position.set(position);
        self.save_at.set(None);
        memo::write(
            &self.gateway.plan().data_dir,
            self.whose.file(),
            &Saved { position, targets: Cow::Borrowed(&schedule.by_id) },
        )
    }

    /// Does something to the schedule, at this time.
    pub fn change<T>(&self, change: impl FnOnce(&mut Schedule, i64) -> T) -> T {
        let mut schedule = self.schedule.borrow_mut();
        let wait = SAVE_AFTER + Duration::from_micros(20) * schedule.by_id.len() as u32;
        self.save_at.set(self.save_at.get().or(Some(Instant::now() + wait)));
        self.changes.bump();
        change(&mut schedule, SystemClock.unix_ms())
    }

    /// Waits for the log, the clock, a change or a stop. Returns up to `room` of the targets that are
    /// then due, each with how often it has fired.
    pub async fn due(&self, room: usize) -> Session<Vec<(String, u64)>> {
        let (Self { post, gateway, .. }, committed) = (self, self.gateway.store().committed());
        let due_in =
            |it: &(i64, _)| Duration::from_millis((it.0 - SystemClock.unix_ms()).max(0) as u64);
        let first = self
            .schedule
            .borrow()
            .queue()
            .take(room)
            .next()
            .map(|it| Instant::now() + WAIT_MAX.min(due_in(it)));
        let alarm = async {
            match first.into_iter().chain(self.save_at.get()).min() {
                Some(time) => tokio::time::sleep_until(time.into()).await,
                None => std::future::pending().await,
            }
        };
        let changed = self.changes.reached(self.changes.get() + 1);
        committed.reached(self.position.get() + 1).or(alarm).or(changed).or(post.stopping()).await;
        if committed.get() > self.position.get() {
            let is_wanted = |it: &Logged| {
                is_request(it, "target") && Whose::of(gateway.plan(), it.body) == self.whose
            };
            self.accept(&gateway.page(self.position.get(), &post.plan().grant, is_wanted).await?)
                .await?;
        }
        if self.save_at.get().is_some_and(|time| time <= Instant::now()) {
            self.save_now().map_err(Break::Outage)?;
        }
        let (schedule, now_ms) = (self.schedule.borrow(), SystemClock.unix_ms());
        let due = schedule.queue().take_while(|it| it.0 <= now_ms).take(room);
        Ok(due.map(|(_, id)| (id.clone(), schedule.by_id[id].firings)).collect())
    }

    /// What a target asks for. A server demands a delay, and the node's own tools do not.
    pub fn order(&self, target: &[u8]) -> Result<Order, Refusal> {
        Order::of(target, self.whose == Whose::Others)
    }

    async fn accept(&self, page: &Page) -> Session {
        let mut refused = Vec::new();
        for (logged, _) in page.records() {
            let id = json::decode(logged.id_token());
            let accepted = self
                .order(logged.body)
                .and_then(|it| self.change(|schedule, now_ms| schedule.accept(&id, &it, now_ms)));
            refused.extend(accepted.err().map(|refusal| (refusal, logged.body.into())));
        }
        self.refuse(refused).await?;
        self.position.set(page.end);
        if page.records().next().is_some() || page.end - self.saved_position.get() >= MOVE_BYTES {
            self.change(|_, _| ());
        }
        Ok(())
    }

    pub async fn refuse(&self, refused: Vec<(Refusal, Vec<u8>)>) -> Session {
        let problem = "a target cannot be dispatched; see `starplane quarantine list`";
        self.post.warn(Count::RecordsRefused, refused.len() as u64, problem);
        let records =
            refused.into_iter().map(|(refusal, body)| (self.origin.clone(), refusal, body));
        Ok(self.gateway.set_aside(records.collect()).await?)
    }

    /// A target as it now stands, unless it is gone.
    pub async fn current(&self, id: &str) -> Session<Option<Record>> {
        Ok(self
            .gateway
            .store()
            .get(id)
            .await?
            .filter(|it| it.label.kind.is_document() && it.dtype() == "target"))
    }
}

/// A target as it is dispatched. Its IDs follow from the target alone, so they are the same after a
/// crash, and on any node.
pub(crate) fn stamped(id: &str, target: &[u8], order: &Order, firing: u64) -> Vec<u8> {
    let [version, added] =
        ["version", "date_added"].map(|it| json::find(target, it).unwrap_or_default());
    let ulid = |purpose: &str, firing: u64| {
        let pieces = [purpose.as_bytes(), id.as_bytes(), version, added, &firing.to_le_bytes()];
        let hash = pieces.iter().fold(Sha256::new(), |hash, it| hash.chain_update(it)).finalize();
        ulid::Ulid::from_bytes(*hash.first_chunk().expect("it is longer")).to_string()
    };
    let mut stamps = json!({
        "target_execution_id": format!("target-execution:{}", ulid("execution", firing)),
        "target_schedule_id": id, "target_attempt": 0, "target_trace_id": ulid("trace", 0),
        "target_lease_id": format!("target-lease:{}", ulid("lease", firing)), "target_fencing_token": 1,
    });
    order.uri.iter().for_each(|uri| stamps["target_actor_uri"] = uri.to_string().into());
    let is_stamp = |key: &[u8]| {
        json::is_servers(key)
            || key == b"target_actor_uri"
            || str::from_utf8(key).is_ok_and(|it| stamps.get(it).is_some())
    };
    let members = stamps.to_string();
    json::restamp(target, is_stamp, &members.as_bytes()[1..members.len() - 1])
}
