//! Mastodon: statuses as the API gives them, and the streaming API's WebSocket events.

use super::content::Content;
use super::model::{
    Account, Act, Done, FINAL, MASTODON, Media, Origin, POST, Post, Predicate, RELATION, Tie,
    has_keys, time_of,
};
use html5gum::{Token, Tokenizer};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use starplane_pipeline::{Decoded, Decoder, Format, Framing, Layout};

pub(super) struct Mastodon;

#[derive(Deserialize)]
struct Streamed {
    event: Option<String>,
    payload: Option<String>,
}

#[derive(Deserialize)]
struct Status {
    id: String,
    created_at: String,
    account: Author,
    edited_at: Option<String>,
    visibility: Option<String>,
    url: Option<String>,
    content: Option<String>,
    spoiler_text: Option<String>,
    in_reply_to_id: Option<String>,
    reblog: Option<Box<Status>>,
    quote: Option<Quote>,
    poll: Option<Poll>,
    #[serde(default)]
    mentions: Vec<Mention>,
    #[serde(default)]
    media_attachments: Vec<Attachment>,
}

#[derive(Deserialize)]
struct Author {
    id: String,
    acct: Option<String>,
    display_name: Option<String>,
    note: Option<String>,
    url: Option<String>,
    followers_count: Option<i64>,
    following_count: Option<i64>,
    statuses_count: Option<i64>,
}

#[derive(Deserialize)]
struct Quote {
    quoted_status: Option<Box<Status>>,
    quoted_status_id: Option<String>,
}

#[derive(Deserialize)]
struct Poll {
    options: Vec<Choice>,
}

#[derive(Deserialize)]
struct Choice {
    title: String,
}

#[derive(Deserialize)]
struct Mention {
    id: String,
}

#[derive(Deserialize)]
struct Attachment {
    r#type: Option<String>,
    url: Option<String>,
    remote_url: Option<String>,
    description: Option<String>,
    #[serde(default)]
    meta: Value,
}

impl Format for Mastodon {
    fn framing(&self) -> Framing {
        Framing::Export(Layout { through: &[], records: "statuses" })
    }

    fn recognizes(&self, start: &[u8]) -> bool {
        [["in_reply_to_account_id", "created_at"], ["acct", "created_at"], ["event", "payload"]]
            .iter()
            .any(|keys| has_keys(start, keys))
    }
}

impl Decoder for Mastodon {
    fn decode(&self, record: &str, out: &mut Decoded) -> Done {
        let Streamed { event, payload } = serde_json::from_str(record)?;
        match (event.as_deref(), payload) {
            (None, _) => status(serde_json::from_str(record)?, out),
            (Some("update" | "status.update"), Some(payload)) => {
                status(serde_json::from_str(&payload)?, out)
            }
            // It may have been a boost.
            (Some("delete"), Some(id)) => {
                let origin =
                    Origin { version: FINAL, ..Origin::new(MASTODON, Timestamp::UNIX_EPOCH, None) };
                [POST, RELATION].into_iter().try_for_each(|dtype| origin.delete(dtype, &id, out))
            }
            _ => out.pass_over("an event of another type"),
        }
    }
}

fn status(status: Status, out: &mut Decoded) -> Done {
    let posted = time_of(&status.created_at).ok_or("`created_at` is not a time")?;
    let edited = status.edited_at.as_deref().and_then(time_of);
    let visibility = match status.visibility.as_deref() {
        Some("public" | "unlisted") => None,
        Some("direct") => Some("direct"),
        _ => Some("private"),
    };
    let (origin, author) =
        (Origin::new(MASTODON, edited.unwrap_or(posted), visibility), status.account.id.clone());
    origin.daily().account(&author, account(status.account), out)?;
    if let Some(boosted) = status.reblog {
        let (id, object) = (&status.id, (POST, &*boosted.id));
        origin.act(
            Act { id, account: &author, predicate: Predicate::Reposts, object, note: None },
            out,
        )?;
        return self::status(*boosted, out);
    }
    let (id, url) = (status.id.into(), status.url.map(Into::into));
    let mut post = Post { id, author: Some(author.into()), posted, edited, url, ..Post::default() };
    post.content.push(status.spoiler_text.as_deref().unwrap_or_default());
    push_html(&mut post.content, status.content.as_deref().unwrap_or_default());
    status.poll.iter().flat_map(|it| &it.options).for_each(|it| post.content.push_line(&it.title));
    post.ties.extend(status.in_reply_to_id.map(|it| Tie(Predicate::RepliesTo, it.into())));
    post.ties.extend(status.mentions.into_iter().map(|it| Tie(Predicate::Mentions, it.id.into())));
    post.media.extend(status.media_attachments.into_iter().map(media));
    if let Some(Quote { quoted_status, quoted_status_id }) = status.quote {
        let id = quoted_status.as_ref().map(|it| it.id.clone()).or(quoted_status_id);
        post.ties.extend(id.map(|it| Tie(Predicate::Quotes, it.into())));
        // Its author may approve or revoke the quote.
        post.drifts = true;
        quoted_status.into_iter().try_for_each(|quoted| self::status(*quoted, out))?;
    }
    // A server finishes processing media after it has given the status out.
    post.drifts |= !post.media.is_empty();
    origin.post(POST, post, out)
}

fn account<'a>(author: Author) -> Account<'a> {
    let mut bio = Content::default();
    push_html(&mut bio, author.note.as_deref().unwrap_or_default());
    let text = |text: Option<String>| text.filter(|it| !it.is_empty()).map(Into::into);
    Account {
        account_id: author.id.into(),
        username: text(author.acct),
        display_name: text(author.display_name),
        bio: text(Some(bio.text)),
        profile_url: text(author.url),
        follower_count: author.followers_count,
        following_count: author.following_count,
        post_count: author.statuses_count,
    }
}

fn media<'a>(Attachment { r#type, url, remote_url, description, meta }: Attachment) -> Media<'a> {
    let [width, height] =
        ["width", "height"].map(|it| meta["original"][it].as_u64()?.try_into().ok());
    let [media_type, uri, description] =
        [r#type, remote_url.or(url), description].map(|it| it.map(Into::into));
    Media {
        media_type,
        uri,
        description,
        width,
        height,
        duration_seconds: meta["original"]["duration"].as_f64(),
        title: None,
    }
}

/// Adds the text of a status. A mention or a hashtag is an anchor too, but is no link.
fn push_html(content: &mut Content, html: &str) {
    let (mut anchor, mut breaks) = (None::<(String, String)>, 1);
    for token in Tokenizer::new(html).flatten() {
        let is_text = matches!(&token, Token::String(_))
            || matches!(&token, Token::StartTag(tag) if tag.name.0 == b"a");
        if is_text && anchor.is_none() {
            let breaks = std::mem::take(&mut breaks) * usize::from(!content.text.is_empty());
            content.push(&"\n".repeat(breaks));
        }
        match token {
            Token::String(text) => {
                let text = String::from_utf8_lossy(&text);
                anchor.as_mut().map_or(&mut content.text, |it| &mut it.0).push_str(&text);
            }
            Token::StartTag(tag) if tag.name.0 == b"a" => {
                let attribute = |name: &str| {
                    tag.attributes
                        .get(name.as_bytes())
                        .map(|it| String::from_utf8_lossy(it).into_owned())
                        .unwrap_or_default()
                };
                let is_link = !attribute("class")
                    .split_whitespace()
                    .any(|it| ["mention", "hashtag"].contains(&it));
                anchor.take().inspect(|(label, url)| content.push_link(label, url));
                anchor = is_link.then(|| (String::new(), attribute("href")));
            }
            Token::StartTag(tag) if [&b"br"[..], b"li"].contains(&&tag.name[..]) => breaks += 1,
            Token::EndTag(tag) => match &tag.name[..] {
                b"a" => drop(anchor.take().inspect(|(label, url)| content.push_link(label, url))),
                b"p" | b"blockquote" | b"pre" | b"ul" | b"ol" => breaks = 2,
                _ => {}
            },
            _ => {}
        }
    }
    anchor.inspect(|(label, url)| content.push_link(label, url));
}
