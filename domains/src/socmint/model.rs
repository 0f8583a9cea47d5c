//! What every platform's records become, and the documents that stand for those.

use super::content::Content;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use starplane_codec::{Contract, id};
use starplane_pipeline::Decoded;

pub(super) use crate::paper::{Done, Text, has_keys};

/// The version of a deletion that has no time, on a platform that never uses an ID again.
pub(super) const FINAL: u64 = (1 << 53) - 1;
pub(super) const POST: &str = "social-media-post";
pub(super) const MESSAGE: &str = "message";
pub(super) const RELATION: &str = "relation";
pub(super) const USER: &str = "user";

/// A platform's name, and the `provenance.tool` of its documents. That routes them to its subdomain,
/// and tells the transform that a post has a [`Web`].
#[derive(Clone, Copy)]
pub(super) struct Platform {
    pub name: &'static str,
    pub tool: &'static str,
}

pub(super) const BLUESKY: Platform = Platform { name: "bluesky", tool: "starplane.bluesky.v1" };
pub(super) const DISCORD: Platform = Platform { name: "discord", tool: "starplane.discord.v1" };
pub(super) const MASTODON: Platform = Platform { name: "mastodon", tool: "starplane.mastodon.v1" };
pub(super) const TELEGRAM: Platform = Platform { name: "telegram", tool: "starplane.telegram.v1" };

/// The ID of the document for what a platform knows as `native`.
pub(super) fn id_of(dataset: &str, platform: &str, dtype: &str, native: &str) -> String {
    id::of_identity(dtype, &[("dataset", dataset), ("id", native), ("platform", platform)])
}

/// A time that a document can hold.
pub(super) fn time_of(text: &str) -> Option<Timestamp> {
    text.parse().ok().filter(|&time| time > Timestamp::UNIX_EPOCH)
}

/// What a post leads to. It is kept in the post, for the transform `social`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Web<'a> {
    pub platform: Text<'a>,
    pub ties: Vec<Tie<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub media: Vec<Media<'a>>,
}

/// A relation to an account or another post, by the platform's own ID.
#[derive(Serialize, Deserialize)]
pub(super) struct Tie<'a>(pub Predicate, pub Text<'a>);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Predicate {
    AuthoredBy,
    Mentions,
    ForwardedFrom,
    RepliesTo,
    Quotes,
    HasMedia,
    Reposts,
    ReactsTo,
    Follows,
    Blocks,
}

/// The `data` of a `media` document.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Media<'a> {
    pub media_type: Option<Text<'a>>,
    pub uri: Option<Text<'a>>,
    pub title: Option<Text<'a>>,
    pub description: Option<Text<'a>>,
    pub width: Option<u32>,
    pub height: Option<u32>,
    pub duration_seconds: Option<f64>,
}

/// A post or a message.
#[derive(Default)]
pub(super) struct Post<'a> {
    pub id: Text<'a>,
    pub author: Option<Text<'a>>,
    pub posted: Timestamp,
    pub edited: Option<Timestamp>,
    pub content: Content,
    pub url: Option<Text<'a>>,
    pub group: Option<Text<'a>>,
    pub channel: Option<Text<'a>>,
    pub thread: Option<Text<'a>>,
    pub ties: Vec<Tie<'a>>,
    pub media: Vec<Media<'a>>,
    /// Whether its source changes it without an edit, so that a difference is no conflict.
    pub drifts: bool,
}

/// The `data` of a `user` document, but for its platform.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize)]
pub(super) struct Account<'a> {
    pub account_id: Text<'a>,
    pub username: Option<Text<'a>>,
    pub display_name: Option<Text<'a>>,
    pub bio: Option<Text<'a>>,
    pub profile_url: Option<Text<'a>>,
    pub follower_count: Option<i64>,
    pub following_count: Option<i64>,
    pub post_count: Option<i64>,
}

/// What an account does to a post or to another account.
pub(super) struct Act<'a> {
    pub id: &'a str,
    pub account: &'a str,
    pub predicate: Predicate,
    /// A dtype, and the platform's own ID.
    pub object: (&'static str, &'a str),
    pub note: Option<&'a str>,
}

/// What holds for all the documents of one record.
pub(super) struct Origin {
    pub platform: Platform,
    pub version: u64,
    pub time: Timestamp,
    /// Unless it is public.
    pub visibility: Option<&'static str>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Envelope<'a, D> {
    #[serde(rename = "_id")]
    id: String,
    dataset: &'a str,
    dtype: &'a str,
    schema_version: &'a str,
    version: u64,
    date_added: Timestamp,
    date_updated: Timestamp,
    sources: [Source; 1],
    evidence: [(); 0],
    handling: Option<Handling>,
    provenance: Provenance<'a>,
    data: D,
    extensions: Option<Extensions<'a>>,
}

#[derive(Serialize)]
struct Source {
    kind: &'static str,
    name: &'static str,
}

#[derive(Serialize)]
struct Handling {
    visibility: &'static str,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
struct Provenance<'a> {
    tool: &'a str,
    original_id: &'a str,
    /// For an act, the account that did it.
    agent: Option<&'a str>,
}

#[derive(Serialize)]
struct Extensions<'a> {
    social: &'a Web<'a>,
}

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize)]
struct Said<'a> {
    platform: &'a str,
    message_id: &'a str,
    user_id: Option<&'a str>,
    content: &'a str,
    posted_at: Option<Timestamp>,
    edited_at: Option<Timestamp>,
    url: Option<&'a str>,
    group: Option<&'a str>,
    channel: Option<&'a str>,
    thread_id: Option<&'a str>,
    reply_to: Option<&'a str>,
    links: Option<&'a [String]>,
}

#[derive(Serialize)]
pub(super) struct OnPlatform<'a> {
    pub platform: &'a str,
    #[serde(flatten)]
    pub account: Account<'a>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize)]
pub(super) struct Relation<'a> {
    pub subject: &'a str,
    pub predicate: Predicate,
    pub object: &'a str,
    pub note: Option<&'a str>,
}

impl Origin {
    /// For what was last changed at `time`.
    pub fn new(platform: Platform, time: Timestamp, visibility: Option<&'static str>) -> Self {
        Self { platform, version: time.as_microsecond().max(1) as u64, time, visibility }
    }

    /// For an account that is seen beside a post. It is taken afresh once a day, at most.
    pub fn daily(&self) -> Self {
        Self { version: 1 + self.time.as_second().max(0) as u64 / 86_400, ..*self }
    }

    fn envelope<'a, D>(
        &self,
        dataset: &'a str,
        dtype: &'a str,
        native: &'a str,
        data: D,
    ) -> Envelope<'a, D> {
        Envelope {
            id: id_of(dataset, self.platform.name, dtype, native),
            schema_version: Contract::VERSION,
            version: self.version,
            date_added: self.time,
            date_updated: self.time,
            sources: [Source { kind: "platform", name: self.platform.name }],
            evidence: [],
            handling: self.visibility.map(|visibility| Handling { visibility }),
            provenance: Provenance { tool: self.platform.tool, original_id: native, agent: None },
            extensions: None,
            dataset,
            dtype,
            data,
        }
    }

    pub fn post(&self, dtype: &str, mut post: Post, out: &mut Decoded) -> Done {
        post.ties.splice(0..0, post.author.clone().map(|it| Tie(Predicate::AuthoredBy, it)));
        let web = Web { platform: self.platform.name.into(), ties: post.ties, media: post.media };
        let data = Said {
            platform: self.platform.name,
            message_id: &post.id,
            user_id: post.author.as_deref(),
            content: &post.content.text,
            posted_at: Some(post.posted),
            edited_at: post.edited,
            url: post.url.as_deref(),
            group: post.group.as_deref(),
            channel: post.channel.as_deref(),
            thread_id: post.thread.as_deref(),
            reply_to: web.ties.iter().find(|it| it.0 == Predicate::RepliesTo).map(|it| &*it.1),
            links: Some(&post.content.links[..]).filter(|it| !it.is_empty()),
        };
        let (usual, extensions) = (
            self.envelope(out.dataset(), dtype, &post.id, data),
            Some(Extensions { social: &web }),
        );
        let document = Envelope { date_added: post.posted.min(self.time), extensions, ..usual };
        if post.drifts { out.sighting(&document) } else { out.document(&document) }
    }

    /// `native` is the account's ID, unless it has more than one document.
    pub fn account(&self, native: &str, account: Account, out: &mut Decoded) -> Done {
        out.sighting(&self.envelope(
            out.dataset(),
            USER,
            native,
            OnPlatform { platform: self.platform.name, account },
        ))
    }

    pub fn act(
        &self,
        Act { id, account, predicate, object, note }: Act,
        out: &mut Decoded,
    ) -> Done {
        let [subject, object] = [(USER, account), object]
            .map(|(dtype, it)| id_of(out.dataset(), self.platform.name, dtype, it));
        let data = Relation { subject: &subject, predicate, object: &object, note };
        let mut document = self.envelope(out.dataset(), RELATION, id, data);
        document.provenance.agent = Some(account);
        out.sighting(&document)
    }

    pub fn delete(&self, dtype: &str, native: &str, out: &mut Decoded) -> Done {
        let data = match dtype {
            RELATION => {
                serde_json::json!({ "subject": native, "predicate": "deleted", "object": native })
            }
            _ => serde_json::json!({}),
        };
        out.deletion(&self.envelope(out.dataset(), dtype, native, data))
    }
}
