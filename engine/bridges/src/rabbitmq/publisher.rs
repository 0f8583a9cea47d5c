//! Confirmed publishing, with a whole batch in flight.

use super::broker::Broker;
use crate::routes::post::Post;
use crate::routes::session::Session;
use futures_util::FutureExt;
use futures_util::future::maybe_done;
use lapin::options::BasicPublishOptions;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel};
use starplane_pipeline::transport::Count;
use std::collections::HashSet;

const PERSISTENT: u8 = 2;

pub(super) struct Message<'a> {
    pub exchange: &'a str,
    pub key: String,
    pub body: Vec<u8>,
    pub properties: BasicProperties,
    /// Whether it comes back if no queue takes it.
    pub is_mandatory: bool,
    /// Whether it, or another with its key, has.
    pub was_returned: bool,
}

impl<'a> Message<'a> {
    /// As a server sends it.
    pub fn new(exchange: &'a str, key: String, body: Vec<u8>) -> Self {
        let properties = BasicProperties::default()
            .with_content_type("application/json".into())
            .with_delivery_mode(PERSISTENT);
        Self { exchange, key, body, properties, is_mandatory: false, was_returned: false }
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

    /// Why the broker may not have taken it.
    pub fn untaken(&self) -> String {
        let unbound = format!("no queue is bound to {}, or one is full", self.key);
        if self.is_mandatory {
            unbound
        } else {
            format!("a queue that is bound to {} is full", self.key)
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

    pub fn is_open(&self) -> bool {
        self.channel.status().connected()
    }

    /// Sends messages now, in order. The future waits until the broker has answered for them all, and
    /// gives those that no queue took, or that one refused, each with its position.
    ///
    /// lapin gives a returned message to whichever confirmation comes next. So all that share its key
    /// count as returned, and while a batch has mandatory messages, no other such may be in flight.
    pub fn send<'m>(
        &self,
        messages: Vec<Message<'m>>,
    ) -> impl Future<Output = Session<Vec<(usize, Message<'m>)>>> {
        let begin = |message: Message<'m>| {
            self.post.count(Count::Sent, 1);
            self.post.count(Count::SentBytes, message.body.len() as u64);
            let mut sending = Box::pin(maybe_done(async move {
                let Message { exchange, key, body, properties, is_mandatory, .. } = &message;
                let options = BasicPublishOptions { mandatory: *is_mandatory, immediate: false };
                let sent = self.channel.basic_publish(
                    (*exchange).into(),
                    key.as_str().into(),
                    options,
                    body,
                    properties.clone(),
                );
                lapin::Result::Ok((sent.await?.await?, message))
            }));
            // Its first poll queues its frames.
            sending.as_mut().now_or_never();
            sending
        };
        let sendings: Vec<_> = messages.into_iter().map(begin).collect();
        async move {
            let (mut returned, mut doubtful) = (HashSet::new(), Vec::new());
            // Once the last is confirmed most others are, so this is seldom woken.
            for (position, mut sending) in sendings.into_iter().enumerate().rev() {
                sending.as_mut().await;
                let (confirmation, message) =
                    sending.as_mut().take_output().expect("it is done")?;
                let is_refused = !confirmation.is_ack();
                returned.extend(
                    confirmation.take_message().map(|it| it.delivery.routing_key.to_string()),
                );
                doubtful.extend(
                    (is_refused || message.is_mandatory).then_some((position, message, is_refused)),
                );
            }
            let untaken = doubtful
                .into_iter()
                .rev()
                .filter(|(_, it, is_refused)| *is_refused || returned.contains(&it.key));
            let marked =
                |it: Message<'m>| Message { was_returned: returned.contains(&it.key), ..it };
            Ok(untaken.map(|(position, message, _)| (position, marked(message))).collect())
        }
    }
}
