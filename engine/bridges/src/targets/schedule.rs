//! Which targets may be dispatched, and when. There is no I/O here.

use serde::{Deserialize, Serialize};
use starplane_codec::{ActorUri, Category, Refusal, json};
use std::collections::{BTreeSet, HashMap};

const DELAY_MAX: u64 = 365 * 24 * 60 * 60;
const ID_BYTES_MAX: usize = 512;
const NAME_BYTES_MAX: usize = 128;
const PENDING_MAX: usize = 1_000_000;
/// A target that no queue takes is tried again after a wait that doubles, up to this.
const RETRY_MS_MAX: i64 = 300_000;

/// What a target asks for.
#[derive(Debug, PartialEq)]
pub(crate) struct Order {
    /// In lower case.
    pub actor: String,
    pub uri: Option<ActorUri>,
    delay_ms: i64,
    is_recurring: bool,
}

fn refuse<T>(path: &str, problem: &str) -> Result<T, Refusal> {
    Err(Refusal::new(
        Category::ProcessingFailure,
        path,
        format!("the target is stored, but is not dispatched: {problem}"),
    ))
}

impl Order {
    /// The name of a target's actor in lower case, and its URI if it is given as one.
    pub(super) fn actor_of(target: &[u8]) -> (String, Option<ActorUri>) {
        let written = json::find(target, "data.actor").map(json::decode).unwrap_or_default();
        let uri = ActorUri::parse(&written);
        (uri.as_ref().map_or(&*written, ActorUri::name).to_ascii_lowercase(), uri)
    }

    /// Reads a valid `target` document, by the rules of a StarIntel server. Unless it `needs_delay`,
    /// one that does not recur may be due at once.
    pub(super) fn of(target: &[u8], needs_delay: bool) -> Result<Self, Refusal> {
        let text = |path| json::find(target, path).map(json::decode).unwrap_or_default();
        let ((actor, uri), again) = (Self::actor_of(target), "and send it with a higher `version`");
        let is_name = actor.starts_with(|it: char| it.is_ascii_alphanumeric())
            && actor.chars().all(|it| it.is_ascii_alphanumeric() || "._:-".contains(it));
        let delay = json::find(target, "data.delay")
            .and_then(|it| str::from_utf8(it).ok()?.parse::<f64>().ok());
        let is_recurring = json::find(target, "data.recurring") == Some(b"true");
        let least = f64::from(needs_delay || is_recurring);
        match delay.or(Some(0.0)).filter(|delay| (least..=DELAY_MAX as f64).contains(delay)) {
            _ if !is_name || actor.len() > NAME_BYTES_MAX => refuse(
                "$.data.actor",
                &format!("name an actor, such as \"nmap\" or \"star://HOST/actor/nmap\", {again}"),
            ),
            _ if text("data.target").is_empty() => {
                refuse("$.data.target", &format!("say what it is aimed at, {again}"))
            }
            _ if text("_id").len() > ID_BYTES_MAX => {
                refuse("$._id", &format!("use an ID of up to {ID_BYTES_MAX} bytes"))
            }
            None => refuse(
                "$.data.delay",
                &format!("set a delay from 1 to {DELAY_MAX} seconds, {again}"),
            ),
            Some(delay) => Ok(Self { actor, uri, delay_ms: delay as i64 * 1000, is_recurring }),
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Pending {
    due_ms: i64,
    /// How often it has been dispatched, and how often since then no queue has taken it.
    pub firings: u64,
    misses: u32,
}

#[derive(Default)]
pub(crate) struct Schedule {
    pub by_id: HashMap<String, Pending>,
    by_time: BTreeSet<(i64, String)>,
}

impl Schedule {
    pub fn of(by_id: HashMap<String, Pending>) -> Self {
        Self { by_time: by_id.iter().map(|(id, it)| (it.due_ms, id.clone())).collect(), by_id }
    }

    /// Takes a target, in place of any with its ID.
    pub fn accept(&mut self, id: &str, order: &Order, now_ms: i64) -> Result<(), Refusal> {
        self.cancel(id);
        if self.by_id.len() >= PENDING_MAX {
            return refuse("$", &format!("{PENDING_MAX} are already waiting; delete some"));
        }
        self.put(id, Pending { due_ms: now_ms + order.delay_ms, firings: 0, misses: 0 });
        Ok(())
    }

    pub fn cancel(&mut self, id: &str) -> Option<Pending> {
        self.by_id.remove(id).inspect(|it| _ = self.by_time.remove(&(it.due_ms, id.into())))
    }

    /// Each target's time and ID, the earliest first.
    pub fn queue(&self) -> impl Iterator<Item = &(i64, String)> {
        self.by_time.iter()
    }

    /// Notes that a queue has taken a target. Firings that a stop has missed are not made up.
    pub fn fired(&mut self, id: &str, order: &Order, now_ms: i64) {
        if let Some(last) = self.cancel(id).filter(|_| order.is_recurring) {
            let on_time = Some(last.due_ms + order.delay_ms).filter(|&due_ms| due_ms > now_ms);
            let due_ms = on_time.unwrap_or(now_ms + order.delay_ms);
            self.put(id, Pending { due_ms, firings: last.firings + 1, misses: 0 });
        }
    }

    /// Keeps a target from being due while it is run. It is still saved, and so is run after a crash.
    pub fn hold(&mut self, id: &str) {
        self.by_id.get(id).inspect(|it| _ = self.by_time.remove(&(it.due_ms, id.into())));
    }

    /// Notes that one that was held has been run, or is gone. A new version of it stays as it is.
    pub fn release(&mut self, id: &str, order: Option<&Order>, now_ms: i64) {
        match order {
            _ if self
                .by_id
                .get(id)
                .is_some_and(|it| self.by_time.contains(&(it.due_ms, id.into()))) => {}
            Some(order) => self.fired(id, order, now_ms),
            None => drop(self.cancel(id)),
        }
    }

    /// Notes that no queue has taken a target.
    pub fn missed(&mut self, id: &str, now_ms: i64) {
        if let Some(last) = self.cancel(id) {
            let due_ms = now_ms + RETRY_MS_MAX.min(1000 << last.misses.min(20));
            self.put(id, Pending { due_ms, misses: last.misses + 1, ..last });
        }
    }

    fn put(&mut self, id: &str, pending: Pending) {
        self.by_time.insert((pending.due_ms, id.into()));
        self.by_id.insert(id.into(), pending);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn order(data: &str) -> Result<Order, String> {
        Order::of(format!(r#"{{"_id":"t","data":{{{data}}}}}"#).as_bytes(), true)
            .map_err(|it| it.path)
    }

    #[test]
    fn a_target_needs_an_actor_an_aim_and_a_delay() {
        assert_eq!(order(r#""actor":"Nmap","target":"a","delay":1"#).unwrap().actor, "nmap");
        for (data, field) in [
            (r#""actor":"a.#","target":"a","delay":1"#, "actor"),
            (r#""target":"a","delay":1"#, "actor"),
            (r#""actor":"a","target":"","delay":1"#, "target"),
            (r#""actor":"a","target":"a","delay":0"#, "delay"),
            (r#""actor":"a","target":"a","delay":31536001"#, "delay"),
        ] {
            assert_eq!(order(data), Err(format!("$.data.{field}")));
        }
    }

    #[test]
    fn a_recurring_target_keeps_its_beat_and_does_not_make_up_for_a_stop() {
        let (mut schedule, order) = (
            Schedule::default(),
            order(r#""actor":"a","target":"a","delay":10,"recurring":true"#).unwrap(),
        );
        let next = |schedule: &Schedule| schedule.queue().map(|it| it.0).collect::<Vec<_>>();
        schedule.accept("t", &order, 0).unwrap();
        schedule.fired("t", &order, 10_400);
        assert_eq!(next(&schedule), [20_000]);
        schedule.fired("t", &order, 95_000);
        assert_eq!(next(&schedule), [105_000]);
        [105_000, 106_000].into_iter().for_each(|now_ms| schedule.missed("t", now_ms));
        assert_eq!((next(&schedule), schedule.by_id["t"].firings), (vec![108_000], 2));
        schedule.fired("t", &Order { is_recurring: false, ..order }, 108_000);
        assert!(schedule.by_id.is_empty() && next(&schedule).is_empty());
    }
}
