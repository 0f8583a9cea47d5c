//! Telegram Desktop's exports, of one chat or of a whole account.

use super::model::{
    Account, Act, Done, MESSAGE, Media, Origin, Post, Predicate, TELEGRAM, Text, Tie, has_keys,
    time_of,
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use starplane_pipeline::{Decoded, Decoder, Format, Framing, Layout};

/// An old export gives a message that was never edited the epoch as its edit, in local time.
const NEVER_SECONDS: i64 = 86_400;

pub(super) struct Telegram;

#[derive(Deserialize)]
struct Chat<'a> {
    id: i64,
    #[serde(borrow, default)]
    r#type: Text<'a>,
}

#[derive(Deserialize)]
struct Entry {
    id: i64,
    r#type: String,
    date: Option<String>,
    date_unixtime: Option<String>,
    edited: Option<String>,
    edited_unixtime: Option<String>,
    from: Option<String>,
    from_id: Option<Value>,
    forwarded_from_id: Option<Value>,
    reply_to_message_id: Option<i64>,
    reply_to_peer_id: Option<Value>,
    #[serde(default)]
    text: Value,
    #[serde(default)]
    inline_bot_buttons: Vec<Vec<Value>>,
    #[serde(default)]
    reactions: Vec<Value>,
    poll: Option<Value>,
    todo_list: Option<Value>,
    contact_information: Option<Value>,
    location_information: Option<Value>,
    photo: Option<String>,
    file: Option<String>,
    file_name: Option<String>,
    mime_type: Option<String>,
    media_type: Option<String>,
    width: Option<u32>,
    height: Option<u32>,
    duration_seconds: Option<f64>,
}

/// An old export has only the exporter's local time, which is taken as UTC.
fn time(unix: Option<&str>, local: Option<&str>) -> Option<Timestamp> {
    let exact = unix.and_then(|it| Timestamp::from_second(it.parse().ok()?).ok());
    exact.or_else(|| time_of(&format!("{}Z", local?))).filter(|it| it.as_second() > NEVER_SECONDS)
}

/// An old export gives a user as a bare number.
fn peer<'a>(id: &Value) -> Option<Text<'a>> {
    id.as_str().map(String::from).or_else(|| Some(format!("user{}", id.as_i64()?))).map(Into::into)
}

impl Format for Telegram {
    fn framing(&self) -> Framing {
        Framing::Export(Layout { through: &["chats", "left_chats", "list"], records: "messages" })
    }

    fn recognizes(&self, start: &[u8]) -> bool {
        [
            ["messages", "from_id"],
            ["messages", "actor_id"],
            ["about", "personal_information"],
            ["about", "chats"],
        ]
        .iter()
        .any(|keys| has_keys(start, keys))
    }
}

impl Decoder for Telegram {
    fn decode(&self, record: &str, out: &mut Decoded) -> Done {
        let chat: Chat = serde_json::from_str(out.context())
            .map_err(|_| "it is not in a chat with an `id`; export as JSON")?;
        let entry: Entry = serde_json::from_str(record)?;
        if entry.r#type != "message" {
            return out.pass_over("a service message");
        }
        let posted = time(entry.date_unixtime.as_deref(), entry.date.as_deref())
            .ok_or("`date` is not a time")?;
        let edited = time(entry.edited_unixtime.as_deref(), entry.edited.as_deref());
        let visibility = (!chat.r#type.starts_with("public_")).then_some("private");
        let origin = Origin::new(TELEGRAM, edited.unwrap_or(posted), visibility);
        // Elsewhere, a message's number is its exporter's own, and may be another's in another export.
        let is_channel = chat.r#type.ends_with("_channel") || chat.r#type.ends_with("_supergroup");
        let channel = format!("{}{}", if is_channel { "channel" } else { "chat" }, chat.id);
        let (id, author) =
            (format!("{channel}/{}", entry.id), entry.from_id.as_ref().and_then(peer));
        if let Some(account_id) = author.clone() {
            let display_name = entry.from.as_deref().map(Into::into);
            origin.daily().account(
                &account_id.clone(),
                Account { account_id, display_name, ..Account::default() },
                out,
            )?;
        }
        let mut post = Post {
            id: id.as_str().into(),
            author,
            posted,
            edited,
            drifts: is_channel,
            ..Post::default()
        };
        let replied_in =
            entry.reply_to_peer_id.as_ref().and_then(peer).unwrap_or(channel.as_str().into());
        post.ties.extend(
            entry
                .reply_to_message_id
                .map(|it| Tie(Predicate::RepliesTo, format!("{replied_in}/{it}").into())),
        );
        post.ties.extend(
            entry
                .forwarded_from_id
                .as_ref()
                .and_then(peer)
                .map(|it| Tie(Predicate::ForwardedFrom, it)),
        );
        post.channel = Some(channel.as_str().into());
        entry.write(&mut post);
        post.media.extend(entry.media());
        origin.post(MESSAGE, post, out)?;
        for reaction in &entry.reactions {
            let emoji =
                reaction["emoji"].as_str().or(reaction["type"].as_str()).unwrap_or_default();
            for account in reaction["recent"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(|it| peer(&it["from_id"]))
            {
                let (own, object) = (format!("{id}/{account}/{emoji}"), (MESSAGE, &*id));
                origin.act(
                    Act {
                        id: &own,
                        account: &account,
                        predicate: Predicate::ReactsTo,
                        object,
                        note: Some(emoji),
                    },
                    out,
                )?;
            }
        }
        Ok(())
    }
}

impl Entry {
    /// Gives a post its content and its mentions.
    fn write(&self, Post { content, ties, .. }: &mut Post) {
        for piece in self.text.as_array().map_or(std::slice::from_ref(&self.text), |it| it) {
            let text = piece.as_str().or(piece["text"].as_str()).unwrap_or_default();
            match piece["type"].as_str() {
                Some("text_link") => {
                    content.push_link(text, piece["href"].as_str().unwrap_or_default())
                }
                Some("link") if text.contains("://") => content.push_link(text, text),
                Some("link") => content.push_link(text, &format!("http://{text}")),
                kind => {
                    let named = (kind == Some("mention")).then(|| text.to_lowercase().into());
                    ties.extend(
                        peer(&piece["user_id"]).or(named).map(|it| Tie(Predicate::Mentions, it)),
                    );
                    content.push(text);
                }
            }
        }
        for list in self.poll.iter().chain(&self.todo_list) {
            let items = list["answers"].as_array().into_iter().flatten().map(|it| &it["text"]);
            [&list["question"], &list["title"]]
                .into_iter()
                .chain(items)
                .filter_map(Value::as_str)
                .for_each(|it| content.push_line(it));
        }
        if let Some(contact) = &self.contact_information {
            let parts = ["first_name", "last_name", "phone_number"]
                .map(|it| contact[it].as_str().unwrap_or_default());
            content.push_line(parts.join(" ").trim());
        }
        if let Some(place) = &self.location_information {
            content.push_line(&format!("geo:{},{}", place["latitude"], place["longitude"]));
        }
        let buttons = self.inline_bot_buttons.iter().flatten();
        buttons.filter_map(|it| it["data"].as_str()).for_each(|url| content.append_link(url));
    }

    fn media(&self) -> Option<Media<'_>> {
        let path = self.photo.as_deref().or(self.file.as_deref())?;
        let kind = self
            .mime_type
            .as_deref()
            .or(self.media_type.as_deref())
            .or(self.photo.as_ref().map(|_| "image"));
        Some(Media {
            media_type: kind.map(Into::into),
            // A file that was left out has a sentence in brackets.
            uri: (!path.starts_with('(')).then(|| path.into()),
            title: self.file_name.as_deref().map(Into::into),
            width: self.width,
            height: self.height,
            duration_seconds: self.duration_seconds,
            description: None,
        })
    }
}
