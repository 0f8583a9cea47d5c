//! Discord: messages as the API and the gateway give them, and DiscordChatExporter's JSON.

use super::content::Content;
use super::model::{
    Account, Act, DISCORD, Done, FINAL, MESSAGE, Media, Origin, Post, Predicate, Text, Tie,
    has_keys, time_of,
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use starplane_pipeline::{Decoded, Decoder, Format, Framing, Layout};

/// The API's types of channel that not all of a server can read: DM, group DM and private thread.
const PRIVATE_TYPES: [u64; 3] = [1, 3, 12];

pub(super) struct Discord;

#[derive(Deserialize)]
struct Dispatch<'a> {
    t: Option<String>,
    #[serde(borrow)]
    d: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Deleted {
    id: Option<String>,
    #[serde(default)]
    ids: Vec<String>,
}

#[derive(Deserialize)]
struct Export {
    guild: Option<Place>,
    channel: Option<Place>,
}

#[derive(Deserialize)]
struct Place {
    id: String,
    #[serde(default)]
    r#type: String,
}

/// The API's names, and the exporter's as aliases.
#[derive(Deserialize)]
struct Message {
    id: String,
    timestamp: String,
    author: User,
    #[serde(alias = "timestampEdited")]
    edited_timestamp: Option<String>,
    #[serde(default)]
    content: String,
    channel_id: Option<String>,
    channel_type: Option<u64>,
    guild_id: Option<String>,
    #[serde(default)]
    r#type: Value,
    #[serde(alias = "reference")]
    message_reference: Option<Reference>,
    #[serde(default)]
    mentions: Vec<User>,
    #[serde(default)]
    attachments: Vec<Attachment>,
    #[serde(default, alias = "sticker_items")]
    stickers: Vec<Attachment>,
    #[serde(default)]
    embeds: Vec<Value>,
    #[serde(default)]
    reactions: Vec<Reaction>,
}

#[derive(Deserialize)]
struct User {
    id: String,
    #[serde(alias = "name")]
    username: Option<String>,
    #[serde(alias = "nickname")]
    global_name: Option<String>,
}

#[derive(Deserialize)]
struct Reference {
    #[serde(alias = "messageId")]
    message_id: Option<String>,
}

#[derive(Deserialize)]
struct Attachment {
    #[serde(alias = "sourceUrl")]
    url: Option<String>,
    #[serde(alias = "fileName", alias = "name")]
    filename: Option<String>,
    content_type: Option<String>,
    description: Option<String>,
    width: Option<u32>,
    height: Option<u32>,
    duration_secs: Option<f64>,
}

#[derive(Deserialize)]
struct Reaction {
    emoji: Value,
    #[serde(default)]
    users: Vec<User>,
}

impl Format for Discord {
    fn framing(&self) -> Framing {
        Framing::Export(Layout { through: &[], records: "messages" })
    }

    fn recognizes(&self, start: &[u8]) -> bool {
        [["guild", "channel"], ["channel_id", "author"], ["channel_id", "timestamp"]]
            .iter()
            .any(|keys| has_keys(start, keys))
    }
}

impl Decoder for Discord {
    fn decode(&self, record: &str, out: &mut Decoded) -> Done {
        let Dispatch { t, d } = serde_json::from_str(record)?;
        match (t.as_deref(), d.map(RawValue::get)) {
            (None, None) => message(serde_json::from_str(record)?, out),
            (Some("MESSAGE_CREATE" | "MESSAGE_UPDATE"), Some(data)) => {
                message(serde_json::from_str(data)?, out)
            }
            (Some("MESSAGE_DELETE" | "MESSAGE_DELETE_BULK"), Some(data)) => {
                let Deleted { id, ids } = serde_json::from_str(data)?;
                let origin =
                    Origin { version: FINAL, ..Origin::new(DISCORD, Timestamp::UNIX_EPOCH, None) };
                id.iter().chain(&ids).try_for_each(|id| origin.delete(MESSAGE, id, out))
            }
            _ => out.pass_over("an event of another type"),
        }
    }
}

fn message(message: Message, out: &mut Decoded) -> Done {
    let Export { guild, channel } = serde_json::from_str(out.context())?;
    let posted = time_of(&message.timestamp).ok_or("`timestamp` is not a time")?;
    let edited = message.edited_timestamp.as_deref().and_then(time_of);
    // A message that does not show that it is from a server's channel may be a direct one.
    let is_public = match &channel {
        Some(channel) => channel.r#type.starts_with("Guild") && !channel.r#type.contains("Private"),
        None => {
            message.guild_id.is_some()
                && message.channel_type.is_none_or(|it| !PRIVATE_TYPES.contains(&it))
        }
    };
    let origin = Origin::new(DISCORD, edited.unwrap_or(posted), (!is_public).then_some("private"));
    let User { id: author, username, global_name } = &message.author;
    let [username, display_name] = [username, global_name].map(|it| it.as_deref().map(Text::from));
    origin.daily().account(
        author,
        Account { account_id: author.into(), username, display_name, ..Account::default() },
        out,
    )?;
    let mut post = Post {
        id: message.id.as_str().into(),
        author: Some(author.into()),
        content: unmasked(&message.content),
        group: guild.map(|it| it.id).filter(|it| it != "0").or(message.guild_id).map(Into::into),
        channel: channel.map(|it| it.id).or(message.channel_id).map(Into::into),
        // Its embeds come later, and its attachments' links are signed afresh.
        drifts: true,
        posted,
        edited,
        ..Post::default()
    };
    let is_reply = message.r#type == 19 || message.r#type == "Reply";
    let referred = message.message_reference.and_then(|it| it.message_id);
    post.ties.extend(
        referred.map(|it| {
            Tie(if is_reply { Predicate::RepliesTo } else { Predicate::Quotes }, it.into())
        }),
    );
    post.ties.extend(message.mentions.into_iter().map(|it| Tie(Predicate::Mentions, it.id.into())));
    message
        .embeds
        .iter()
        .filter_map(|it| it["url"].as_str())
        .for_each(|url| post.content.append_link(url));
    post.media.extend(message.attachments.into_iter().chain(message.stickers).map(media));
    origin.post(MESSAGE, post, out)?;
    for Reaction { emoji, users } in &message.reactions {
        let (note, object) = (emoji["name"].as_str(), (MESSAGE, &*message.id));
        for User { id: account, .. } in users {
            let id = &format!("{}/{account}/{}", message.id, note.unwrap_or_default());
            origin.act(Act { id, account, predicate: Predicate::ReactsTo, object, note }, out)?;
        }
    }
    Ok(())
}

fn media<'a>(attachment: Attachment) -> Media<'a> {
    let Attachment { url, filename, content_type, description, width, height, duration_secs } =
        attachment;
    let [uri, title, media_type, description] =
        [url, filename, content_type, description].map(|it| it.map(Into::into));
    Media { media_type, uri, title, description, width, height, duration_seconds: duration_secs }
}

/// Writes out each `[label](link)`.
fn unmasked(mut text: &str) -> Content {
    let mut content = Content::default();
    while let Some((before, after)) = text.split_once("](") {
        let mut depth = 1;
        let end = after.find(|next: char| {
            depth += i32::from(next == '(') - i32::from(next == ')');
            depth == 0 || next == '[' || next == ']' || next.is_whitespace()
        });
        let link = end
            .filter(|_| depth == 0)
            .map(|end| (after[..end].trim_matches(['<', '>']), &after[end + 1..]));
        match (before.rsplit_once('['), link.filter(|it| it.0.starts_with("http"))) {
            (Some((plain, label)), Some((url, rest))) => {
                content.push(plain);
                content.push_link(label, url);
                text = rest;
            }
            _ => {
                content.push(&text[..before.len() + 2]);
                text = after;
            }
        }
    }
    content.push(text);
    content
}
