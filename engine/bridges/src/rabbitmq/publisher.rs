//! Confirmed publishing, with a whole batch in flight.

use super::broker::Broker;
use crate::routes::post::Post;
use crate::routes::session::{Break, Session};
use futures_util::FutureExt;
use futures_util::future::maybe_done;
use lapin::options::BasicPublishOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation};
use starplane_pipeline::transport::Count;
use std::collections::HashSet;

const PERSISTENT: u8 = 2;

#[derive(Clone)]
pub(super) struct Message<'a> {
    pub exchange: &'a str,
    pub key: String,
    pub body: Vec<u8>,
    pub properties: BasicProperties,
    /// Whether it comes back if no queue takes it.
    pub is_mandatory: bool,
}

impl<'a> Message<'a> {
    /// As a server sends it.
    pub fn new(exchange: &'a str, key: String, body: Vec<u8>) -> Self {
        let properties = BasicProperties::default()
            .with_content_type("application/json".into())
            .with_delivery_mode(PERSISTENT);
        Self { exchange, key, body, properties, is_mandatory: false }
    }

    /// As an actor sends it. A document, which has a `dtype`, must reach a queue.
    pub fn of_actor(exchange: &'a str, key: String, body: Vec<u8>, dtype: Option<&str>) -> Self {
        let message =
            Self::new(exchange, key, body).with(|it| it.with_content_encoding("utf-8".into()));
        match dtype {
            Some(dtype) => message.with(|it| it.with_type(dtype.into())).mandatory(),
            None => message,
        }
    }

    pub fn mandatory(self) -> Self {
        Self { is_mandatory: true, ..self }
    }

    pub fn with(self, change: impl FnOnce(BasicProperties) -> BasicProperties) -> Self {
        Self { properties: change(self.properties), ..self }
    }

    pub fn with_header(self, name: &str, value: &str) -> Self {
        let mut headers = FieldTable::default();
        headers.insert(name.into(), AMQPValue::LongString(value.into()));
        self.with(|it| it.with_headers(headers))
    }
}

pub(super) struct Publisher<'a> {
    channel: Channel,
    post: &'a Post,
}

impl<'a> Publisher<'a> {
    pub async fn open(broker: &Broker, post: &'a Post) -> Session<Self> {
        let channel = broker.channel().await?;
        channel.confirm_select(Default::default()).await?;
        Ok(Self { channel, post })
    }

    /// Sends messages now, in order. The future waits until the broker has confirmed them all, and
    /// gives the routing keys of those that came back.
    ///
    /// lapin gives a returned message to whichever confirmation comes next. So while a batch has
    /// mandatory messages, no other such batch may be in flight.
    pub fn send(&self, messages: Vec<Message>) -> impl Future<Output = Session<HashSet<String>>> {
        let begin = |Message { exchange, key, body, properties, is_mandatory: mandatory }| {
            self.post.count(Count::Sent, 1);
            self.post.count(Count::SentBytes, body.len() as u64);
            let (exchange, options) =
                (exchange.into(), BasicPublishOptions { mandatory, immediate: false });
            let mut sending = Box::pin(maybe_done(async move {
                self.channel
                    .basic_publish(exchange, key.into(), options, &body, properties)
                    .await?
                    .await
            }));
            // Its first poll queues its frames.
            sending.as_mut().now_or_never();
            sending
        };
        let sendings: Vec<_> = messages.into_iter().map(begin).collect();
        async move {
            let mut returned = HashSet::new();
            // Once the last is confirmed most others are, so this is seldom woken.
            for mut sending in sendings.into_iter().rev() {
                sending.as_mut().await;
                match sending.as_mut().take_output().expect("it is done")? {
                    Confirmation::Ack(back) => {
                        returned.extend(back.map(|it| it.delivery.routing_key.to_string()))
                    }
                    _ => {
                        return Err(Break::Outage(
                            "the broker has refused a message; a queue may be full".into(),
                        ));
                    }
                }
            }
            Ok(returned)
        }
    }
}
