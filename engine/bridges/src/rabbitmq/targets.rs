//! Dispatching stored targets when they are due.

use super::broker::Broker;
use super::publisher::{Message, Publisher};
use super::{Context, tap};
use crate::couchdb::Database;
use crate::routes::session::Session;
use crate::targets::{Order, Timetable, Whose, stamped};
use futures_util::future::try_join_all;
use starplane_codec::{Category, Refusal, json};
use starplane_pipeline::transport::Count;

const FIRED_MAX: usize = 256;

pub(super) struct Dispatcher<'a> {
    context: Context<'a>,
    shared: Option<Database>,
    pub timetable: Timetable<'a>,
}

impl<'a> Dispatcher<'a> {
    pub fn open(context: Context<'a>) -> Result<Self, String> {
        let Context { post, gateway, plan } = context;
        let origin = tap::origin(&plan.exchanges.documents, &plan.keys.new.fill("target"));
        let timetable = Timetable::open(post, gateway, Whose::Others, origin)?;
        Ok(Self {
            context,
            shared: context.shared_record().map_err(|it| it.to_string())?,
            timetable,
        })
    }

    pub async fn run(&self, broker: &Broker) -> Session {
        let publisher = Publisher::open(broker, self.context.post).await?;
        while !self.context.post.is_stopping() {
            self.fire(&publisher, &self.timetable.due(FIRED_MAX).await?).await?;
        }
        Ok(())
    }

    /// Sends targets, each as it now stands.
    async fn fire(&self, publisher: &Publisher<'_>, due: &[(String, u64)]) -> Session {
        let (Self { timetable, .. }, mut messages, mut sent, mut refused) =
            (self, Vec::new(), Vec::new(), Vec::new());
        let current =
            try_join_all(due.iter().map(|(id, firing)| self.current(id, *firing))).await?;
        for ((id, firing), found) in due.iter().zip(current) {
            match found.map(|it| self.dispatch(id, &it, *firing).map_err(|refusal| (refusal, it))) {
                Some(Ok((order, message))) => {
                    sent.push((id, order));
                    messages.push(message);
                }
                unfit => {
                    refused.extend(unfit.and_then(Result::err));
                    timetable.change(|schedule, _| schedule.cancel(id));
                }
            }
        }
        timetable.refuse(refused).await?;
        let mut untaken = publisher.send(messages).await?.into_iter().peekable();
        for (position, (id, order)) in sent.into_iter().enumerate() {
            match untaken.next_if(|it| it.0 == position) {
                None => timetable.change(|schedule, now_ms| schedule.fired(id, &order, now_ms)),
                Some((_, it)) => {
                    self.context.post.warn(
                        Count::Unroutable,
                        1,
                        format_args!("{}, so a target waits", it.untaken()),
                    );
                    timetable.change(|schedule, now_ms| schedule.missed(id, now_ms));
                }
            }
        }
        Ok(())
    }

    /// Since a target first fired, another node may have taken an update to it.
    async fn current(&self, id: &str, firing: u64) -> Session<Option<Vec<u8>>> {
        let own = self.timetable.current(id).await?;
        let shared = match self.shared.as_ref().filter(|_| firing > 0) {
            Some(database) => database
                .differing(self.context.gateway, &[id])
                .await
                .ok()
                .and_then(|mut it| it.pop()),
            None => None,
        };
        let is_target = |body: &Vec<u8>| {
            json::find(body, "dtype").is_some_and(|it| json::decode(it) == "target")
        };
        Ok(own.map(|own| shared.unwrap_or_else(|| own.body.into())).filter(is_target))
    }

    fn dispatch(
        &self,
        id: &str,
        target: &[u8],
        firing: u64,
    ) -> Result<(Order, Message<'a>), Refusal> {
        let (plan, order) = (self.context.plan, self.timetable.order(target)?);
        let body = stamped(id, target, &order, firing);
        if body.len() > plan.message_bytes_max {
            let problem = "the target is stored, but is past `rabbitmq.message_bytes_max`";
            return Err(Refusal::new(Category::ProcessingFailure, "$", problem));
        }
        let message =
            Message::new(&plan.exchanges.documents, plan.keys.dispatch.fill(&order.actor), body)
                .mandatory();
        let message = order
            .uri
            .iter()
            .fold(message, |it, uri| it.with_header("x-star-destination-uri", &uri.to_string()));
        Ok((order, message))
    }
}
