//! Dispatching stored targets when they are due.
//!
//! The schedule is saved whole, with the place in the log that it is true of. After a crash, the
//! targets since then are taken again, and some firings are repeated under the same execution ID.

use super::broker::Broker;
use super::publisher::{Message, Publisher};
use super::schedule::{Order, Pending, Schedule};
use super::{Context, facts, tap};
use crate::couchdb::Database;
use crate::memo;
use crate::routes::session::{Break, Session};
use futures_lite::FutureExt;
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use serde_json::json;
use starplane_codec::{Category, Refusal, json};
use starplane_pipeline::Page;
use starplane_pipeline::transport::Count;
use starplane_runtime::{Clock, SystemClock};
use starplane_store::{Kind, Logged, Manner};
use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::{Duration, Instant};

const FILE: &str = "targets.json";
const FIRED_MAX: usize = 256;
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

pub(super) struct Dispatcher<'a> {
    context: Context<'a>,
    shared: Option<Database>,
    schedule: RefCell<Schedule>,
    position: Cell<u64>,
    saved_position: Cell<u64>,
    /// When it is to be saved, if it has changed.
    save_at: Cell<Option<Instant>>,
}

impl<'a> Dispatcher<'a> {
    /// The first starts at the end of the log, so that old targets are not run by surprise.
    pub fn open(context: Context<'a>) -> Result<Self, String> {
        let (gateway, end) = (context.gateway, context.gateway.opened());
        let saved: Option<Saved> = memo::read(&gateway.plan().data_dir, FILE)?;
        let Saved { position, targets } =
            saved.unwrap_or(Saved { position: end, targets: Cow::default() });
        let (schedule, position) = (
            Schedule::of(targets.into_owned()).into(),
            position.min(gateway.store().committed().get()),
        );
        let dispatcher = Self {
            context,
            shared: context.shared_record().map_err(|it| it.to_string())?,
            schedule,
            position: position.into(),
            saved_position: position.into(),
            save_at: None.into(),
        };
        dispatcher.save_now().map(|()| dispatcher)
    }

    pub fn save_now(&self) -> Result<(), String> {
        let (schedule, position) = (self.schedule.borrow(), self.position.get());
        self.saved_position.set(position);
        self.save_at.set(None);
        memo::write(
            &self.context.gateway.plan().data_dir,
            FILE,
            &Saved { position, targets: Cow::Borrowed(&schedule.by_id) },
        )
    }

    fn changed(&self) {
        let wait =
            SAVE_AFTER + Duration::from_micros(20) * self.schedule.borrow().by_id.len() as u32;
        self.save_at.set(self.save_at.get().or(Some(Instant::now() + wait)));
    }

    pub async fn run(&self, broker: &Broker) -> Session {
        let Context { post, gateway, .. } = self.context;
        let (publisher, committed) =
            (Publisher::open(broker, post).await?, gateway.store().committed());
        let is_wanted = |it: &Logged| {
            let is_request =
                it.label.manner == Manner::Plain || it.label.is_explicit() && it.replaces.is_none();
            matches!(it.label.kind, Kind::Sent | Kind::Derived)
                && is_request
                && it.dtype() == "target"
        };
        while !post.is_stopping() {
            let due_in =
                |it: &(i64, _)| Duration::from_millis((it.0 - SystemClock.unix_ms()).max(0) as u64);
            let due = self
                .schedule
                .borrow()
                .queue()
                .next()
                .map(|it| Instant::now() + WAIT_MAX.min(due_in(it)));
            let alarm = async {
                match due.into_iter().chain(self.save_at.get()).min() {
                    Some(time) => tokio::time::sleep_until(time.into()).await,
                    None => std::future::pending().await,
                }
            };
            committed.reached(self.position.get() + 1).or(alarm).or(post.stopping()).await;
            if committed.get() > self.position.get() {
                self.accept(
                    &gateway.page(self.position.get(), &post.plan().grant, is_wanted).await?,
                )
                .await?;
            }
            self.fire(&publisher).await?;
            if self.save_at.get().is_some_and(|time| time <= Instant::now()) {
                self.save_now().map_err(Break::Outage)?;
            }
        }
        Ok(())
    }

    async fn accept(&self, page: &Page) -> Session {
        let mut refused = Vec::new();
        for (logged, _) in page.records() {
            let (id, mut schedule) = (json::decode(logged.id_token()), self.schedule.borrow_mut());
            let accepted = Order::of(logged.body)
                .and_then(|it| schedule.accept(&id, &it, SystemClock.unix_ms()));
            refused.extend(accepted.err().map(|refusal| (refusal, logged.body.into())));
        }
        self.refuse(refused).await?;
        self.position.set(page.end);
        if page.records().next().is_some() || page.end - self.saved_position.get() >= MOVE_BYTES {
            self.changed();
        }
        Ok(())
    }

    async fn refuse(&self, refused: Vec<(Refusal, Vec<u8>)>) -> Session {
        let Context { post, gateway, plan } = self.context;
        let origin = tap::origin(&plan.exchanges.documents, &plan.keys.new.fill("target"));
        post.warn(
            Count::RecordsRefused,
            refused.len() as u64,
            "a target cannot be dispatched; see `starplane quarantine list`",
        );
        Ok(gateway
            .set_aside(
                refused
                    .into_iter()
                    .map(|(refusal, body)| (origin.clone(), refusal, body))
                    .collect(),
            )
            .await?)
    }

    /// Sends the first of the targets that are due, each as it now stands.
    async fn fire(&self, publisher: &Publisher<'_>) -> Session {
        let (post, now_ms) = (self.context.post, SystemClock.unix_ms());
        let due: Vec<_> = self
            .schedule
            .borrow()
            .queue()
            .take_while(|it| it.0 <= now_ms)
            .take(FIRED_MAX)
            .map(|it| it.1.clone())
            .collect();
        let (mut messages, mut sent, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        for (id, found) in
            due.iter().zip(try_join_all(due.iter().map(|id| self.current(id))).await?)
        {
            let firing = self.schedule.borrow().by_id[id].firings;
            match found.map(|it| self.dispatch(id, &it, firing).map_err(|refusal| (refusal, it))) {
                Some(Ok((order, message))) => {
                    sent.push((id, order));
                    messages.push(message);
                }
                unfit => {
                    refused.extend(unfit.and_then(Result::err));
                    self.schedule.borrow_mut().cancel(id);
                }
            }
            self.changed();
        }
        self.refuse(refused).await?;
        let mut untaken = publisher.send(messages).await?.into_iter().peekable();
        let (mut schedule, now_ms) = (self.schedule.borrow_mut(), SystemClock.unix_ms());
        for (position, (id, order)) in sent.into_iter().enumerate() {
            match untaken.next_if(|it| it.0 == position) {
                None => schedule.fired(id, &order, now_ms),
                Some((_, it)) => {
                    post.warn(
                        Count::Unroutable,
                        1,
                        format_args!("{}, so a target waits", it.untaken()),
                    );
                    schedule.missed(id, now_ms);
                }
            }
        }
        Ok(())
    }

    /// A target as it now stands. Since it first fired, another node may have taken an update to it.
    async fn current(&self, id: &str) -> Session<Option<Vec<u8>>> {
        let gateway = self.context.gateway;
        let own = gateway.store().get(id).await?.filter(|it| it.label.kind.is_document());
        let shared =
            match self.shared.as_ref().filter(|_| self.schedule.borrow().by_id[id].firings > 0) {
                Some(database) => {
                    database.differing(gateway, &[id]).await.ok().and_then(|mut it| it.pop())
                }
                None => None,
            };
        let is_target = |body: &Vec<u8>| {
            json::find(body, "dtype").is_some_and(|it| json::decode(it) == "target")
        };
        Ok(own.map(|own| shared.unwrap_or_else(|| own.body.into())).filter(is_target))
    }

    /// Its IDs follow from the target alone, so they are the same after a crash, and on any node.
    fn dispatch(
        &self,
        id: &str,
        target: &[u8],
        firing: u64,
    ) -> Result<(Order, Message<'a>), Refusal> {
        let (plan, order) = (self.context.plan, Order::of(target)?);
        let [version, added] =
            ["version", "date_added"].map(|it| json::find(target, it).unwrap_or_default());
        let ulid = |purpose: &str, firing: u64| {
            let hash = facts::sha256(&[
                purpose.as_bytes(),
                id.as_bytes(),
                version,
                added,
                &firing.to_le_bytes(),
            ]);
            ulid::Ulid::from_bytes(*hash.first_chunk().expect("it is longer")).to_string()
        };
        let mut stamps = json!({
            "target_execution_id": format!("target-execution:{}", ulid("execution", firing)),
            "target_schedule_id": id, "target_attempt": 0, "target_trace_id": ulid("trace", 0),
            "target_lease_id": format!("target-lease:{}", ulid("lease", firing)), "target_fencing_token": 1,
        });
        let uri = order.uri.as_ref().map(ToString::to_string);
        uri.iter().for_each(|uri| stamps["target_actor_uri"] = json!(uri));
        let is_stamp = |key: &[u8]| {
            json::is_servers(key)
                || key == b"target_actor_uri"
                || str::from_utf8(key).is_ok_and(|it| stamps.get(it).is_some())
        };
        let members = stamps.to_string();
        let body = json::restamp(target, is_stamp, &members.as_bytes()[1..members.len() - 1]);
        if body.len() > plan.message_bytes_max {
            return Err(Refusal::new(
                Category::ProcessingFailure,
                "$",
                "the target is stored, but is past `rabbitmq.message_bytes_max`",
            ));
        }
        let message =
            Message::new(&plan.exchanges.documents, plan.keys.dispatch.fill(&order.actor), body)
                .mandatory();
        Ok((
            order,
            uri.iter().fold(message, |it, uri| it.with_header("x-star-destination-uri", uri)),
        ))
    }
}
