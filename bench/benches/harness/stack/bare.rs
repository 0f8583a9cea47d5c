//! Bare client loops: the least that a program on the same libraries could do.

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, QueueDeclareOptions};
use lapin::types::ShortString;
use lapin::{BasicProperties, Channel, Connection};
use std::time::Instant;

/// As many as a node has by default.
const PREFETCH: u16 = 2000;

pub struct Bare {
    channel: Channel,
    connection: Connection,
    runtime: tokio::runtime::Runtime,
}

impl Bare {
    /// Connects, and has the queue `facts` take what a node publishes.
    pub fn connect(url: &str) -> anyhow::Result<Self> {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let (connection, channel) = runtime.block_on(async {
            let connection = Connection::connect(url, Default::default()).await?;
            let channel = connection.create_channel().await?;
            channel.confirm_select(Default::default()).await?;
            anyhow::Ok((connection, channel))
        })?;
        let bare = Self { channel, connection, runtime };
        bare.bind("facts", "documents", "documents.new.*").map(|()| bare)
    }

    pub fn bind(&self, queue: &str, exchange: &str, key: &str) -> anyhow::Result<()> {
        let ([queue, exchange, key], durable) =
            ([queue, exchange, key].map(ShortString::from), QueueDeclareOptions::durable());
        self.runtime.block_on(async {
            self.channel.queue_declare(queue.clone(), durable, Default::default()).await?;
            Ok(self
                .channel
                .queue_bind(queue, exchange, key, Default::default(), Default::default())
                .await?)
        })
    }

    /// Takes all that a queue has, which must be `count` messages.
    pub fn drain(&self, queue: &str, count: usize) -> anyhow::Result<Vec<String>> {
        let mut all = Vec::new();
        self.consume(queue, count, |body| all.push(String::from_utf8_lossy(&body).into_owned()))?;
        ensure!(self.purge(queue)? == 0, "the counts differ");
        Ok(all)
    }

    /// Documents a second, for work that deals with all of `count`.
    fn rate(
        &self,
        count: usize,
        work: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<f64> {
        let started = Instant::now();
        self.runtime.block_on(work).map(|()| count as f64 / started.elapsed().as_secs_f64())
    }

    /// Empties a queue, and says how many it had.
    pub fn purge(&self, queue: &str) -> anyhow::Result<usize> {
        Ok(self.runtime.block_on(self.channel.queue_purge(queue.into(), Default::default()))?
            as usize)
    }

    pub fn delete(&self, queue: &str) -> anyhow::Result<()> {
        Ok(self
            .runtime
            .block_on(self.channel.queue_delete(queue.into(), Default::default()))
            .map(drop)?)
    }

    pub fn publish(&self, key: &str, bodies: &[String], in_flight: usize) -> anyhow::Result<f64> {
        let properties = BasicProperties::default()
            .with_content_type("application/json".into())
            .with_delivery_mode(2);
        let send = async |body: &String| {
            let sent = self.channel.basic_publish(
                "documents".into(),
                key.into(),
                Default::default(),
                body.as_bytes(),
                properties.clone(),
            );
            ensure!(sent.await?.await?.is_ack(), "the broker refused one");
            Ok(())
        };
        self.rate(
            bodies.len(),
            stream::iter(bodies).map(send).buffer_unordered(in_flight).try_collect(),
        )
    }

    pub fn consume(
        &self,
        queue: &str,
        count: usize,
        mut take: impl FnMut(Vec<u8>),
    ) -> anyhow::Result<f64> {
        self.rate(count, async {
            let channel = self.connection.create_channel().await?;
            channel.basic_qos(PREFETCH, Default::default()).await?;
            let consumer = channel.basic_consume(
                queue.into(),
                "".into(),
                Default::default(),
                Default::default(),
            );
            let mut batches = consumer.await?.take(count).ready_chunks(PREFETCH.into());
            while let Some(batch) = batches.next().await {
                let mut tag = 0;
                for delivery in batch {
                    let Delivery { delivery_tag, data, .. } = delivery?;
                    tag = delivery_tag;
                    take(data);
                }
                channel.basic_ack(tag, BasicAckOptions { multiple: true }).await?;
            }
            Ok(channel.close(200, "".into()).await?)
        })
    }

    /// Makes the database at `url`, and fills it a thousand at a time.
    pub fn write(&self, url: &str, bodies: &[String], in_flight: usize) -> anyhow::Result<f64> {
        let client = reqwest::Client::builder().no_proxy().build()?;
        self.runtime.block_on(async { client.put(url).send().await })?.error_for_status()?;
        let send = async |some: &[String]| {
            let request =
                client.post(format!("{url}/_bulk_docs")).header("content-type", "application/json");
            request
                .body(format!(r#"{{"docs":[{}]}}"#, some.join(",")))
                .send()
                .await?
                .error_for_status()?
                .bytes()
                .await?;
            Ok(())
        };
        self.rate(
            bodies.len(),
            stream::iter(bodies.chunks(1000)).map(send).buffer_unordered(in_flight).try_collect(),
        )
    }
}
