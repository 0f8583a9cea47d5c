//! A queue whose messages are in another format.

use super::broker::Broker;
use super::tap::{self, Claim, Tap};
use super::{Context, topology};
use crate::routes::session::{Break, Session};
use futures_lite::future::try_zip;
use starplane_pipeline::Offer;
use starplane_runtime::Watermark;

pub(super) async fn consume(context: Context<'_>, broker: &Broker, queue: &str) -> Session {
    let (Context { post, gateway, .. }, answered) = (context, Watermark::default());
    topology::any_queue(broker, queue).await?;
    let mut taps = [Tap::open(context, broker, queue, Claim::Shared).await?];
    let (funnel, storing) =
        gateway.funnel(&post.source_origin(), post.source_terms(), |(), answer| {
            post.count_refusals(&answer);
            answered.bump();
        });
    post.working();
    let reading = async {
        let (funnel, mut offered) = (funnel, 0);
        while let Some((_, deliveries)) = tap::next_of(&mut taps, 0).await? {
            offered += deliveries.len() as u64;
            for delivery in deliveries {
                funnel.offer((), Offer::Text(delivery.data.into())).await?;
            }
            answered.reached(offered).await;
            taps[0].settle().await?;
        }
        Ok::<_, Break>(())
    };
    try_zip(reading, async { Ok(storing.await?) }).await.map(drop)
}
