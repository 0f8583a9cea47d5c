//! SOCMINT's formats. `docs/socmint.md` gives each field's mapping.
//!
//! ```text
//! bluesky, mastodon, telegram, discord ─▶ Post, Account ─▶ documents ─▶ `social` ─▶ relations, media
//! ```
//!
//! A post's relations and media are made by a transform, so that the engine retracts them when the
//! post is edited or deleted.

mod bluesky;
mod content;
mod discord;
mod interactions;
mod mastodon;
mod model;
mod social;
mod telegram;

use starplane_pipeline::Catalog;

pub(crate) fn install(catalog: Catalog) -> Catalog {
    catalog
        .decoder("bluesky", bluesky::Jetstream)
        .decoder("discord", discord::Discord)
        .decoder("mastodon", mastodon::Mastodon)
        .decoder("telegram", telegram::Telegram)
        .workflow("interactions", interactions::Interactions)
        .transform(social::Social::definition())
}
