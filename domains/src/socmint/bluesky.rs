//! Bluesky, as Jetstream gives it: one event on each line.

use super::content::Content;
use super::model::{
    Account, Act, BLUESKY, Done, Media, Origin, POST, Post, Predicate, RELATION, Text, Tie, USER,
    has_keys, time_of,
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use starplane_pipeline::{Decoded, Decoder, Format};

pub(super) struct Jetstream;

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    did: Text<'a>,
    time_us: i64,
    #[serde(borrow)]
    commit: Option<Commit<'a>>,
    identity: Option<Identity>,
    account: Option<Standing>,
}

#[derive(Deserialize)]
struct Commit<'a> {
    #[serde(borrow)]
    operation: Text<'a>,
    #[serde(borrow)]
    collection: Text<'a>,
    #[serde(borrow)]
    rkey: Text<'a>,
    record: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct Identity {
    handle: Option<String>,
}

#[derive(Deserialize)]
struct Standing {
    status: Option<String>,
}

#[derive(Deserialize)]
struct Reference<'a> {
    #[serde(borrow)]
    uri: Text<'a>,
}

#[derive(Deserialize)]
struct About<S> {
    subject: S,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Profile {
    display_name: Option<String>,
    description: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Written<'a> {
    #[serde(borrow)]
    text: Text<'a>,
    #[serde(borrow, default)]
    created_at: Text<'a>,
    facets: Option<Vec<Facet>>,
    #[serde(borrow)]
    reply: Option<Reply<'a>>,
    embed: Option<Value>,
}

#[derive(Deserialize)]
struct Reply<'a> {
    #[serde(borrow)]
    root: Reference<'a>,
    #[serde(borrow)]
    parent: Reference<'a>,
}

#[derive(Deserialize)]
struct Facet {
    index: Range,
    features: Vec<Feature>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Range {
    byte_start: i64,
    byte_end: i64,
}

#[derive(Deserialize)]
struct Feature {
    uri: Option<String>,
    did: Option<String>,
}

impl Format for Jetstream {
    fn recognizes(&self, start: &[u8]) -> bool {
        has_keys(start, &["did", "time_us"])
    }
}

impl Decoder for Jetstream {
    fn decode(&self, line: &str, out: &mut Decoded) -> Done {
        let Event { did, time_us, commit, identity, account } = serde_json::from_str(line)?;
        let origin = Origin::new(BLUESKY, Timestamp::from_microsecond(time_us.max(0))?, None);
        // A handle and a profile come apart, and neither may replace the other.
        let alias = || format!("{did}#handle");
        match (commit, identity.and_then(|it| it.handle), account.map(|it| it.status)) {
            (Some(commit), ..) => committed(&origin, &did, commit, out),
            (_, Some(handle), _) => origin.account(
                &alias(),
                Account {
                    account_id: did.clone(),
                    username: Some(handle.into()),
                    ..Account::default()
                },
                out,
            ),
            (.., Some(Some(status))) if status == "deleted" => {
                origin.delete(USER, &alias(), out)?;
                origin.delete(USER, &did, out)
            }
            (.., Some(_)) => out.pass_over("a change of an account's status"),
            _ => out.pass_over("an event with no record or handle"),
        }
    }
}

fn committed(origin: &Origin, did: &str, commit: Commit, out: &mut Decoded) -> Done {
    let Commit { operation, collection, rkey, record } = commit;
    let (dtype, predicate) = match collection.strip_prefix("app.bsky.") {
        Some("feed.like") => (RELATION, Predicate::ReactsTo),
        Some("feed.repost") => (RELATION, Predicate::Reposts),
        Some("graph.follow") => (RELATION, Predicate::Follows),
        Some("graph.block") => (RELATION, Predicate::Blocks),
        Some("feed.post") => (POST, Predicate::AuthoredBy),
        Some("actor.profile") if rkey == "self" => (USER, Predicate::AuthoredBy),
        _ => return out.pass_over("a record of another collection"),
    };
    let id = if dtype == USER {
        did.into()
    } else {
        ["at://", did, "/", &collection, "/", &rkey].concat()
    };
    if operation == "delete" {
        return origin.delete(dtype, &id, out);
    }
    let record = record.ok_or("the commit has no `record`")?.get();
    let mut act =
        |object, note| origin.act(Act { id: &id, account: did, predicate, object, note }, out);
    match (dtype, predicate) {
        (POST, _) => {
            origin.post(POST, post(origin, did, &rkey, id, serde_json::from_str(record)?), out)
        }
        (USER, _) => {
            let Profile { display_name, description } = serde_json::from_str(record)?;
            let (display_name, bio) = (display_name.map(Into::into), description.map(Into::into));
            origin.account(
                did,
                Account { account_id: did.into(), display_name, bio, ..Account::default() },
                out,
            )
        }
        (_, Predicate::Follows | Predicate::Blocks) => {
            act((USER, &serde_json::from_str::<About<Text>>(record)?.subject), None)
        }
        _ => {
            let About::<Reference> { subject } = serde_json::from_str(record)?;
            act((POST, &subject.uri), (predicate == Predicate::ReactsTo).then_some("like"))
        }
    }
}

fn post<'a>(
    origin: &Origin,
    did: &'a str,
    rkey: &str,
    id: String,
    written: Written<'a>,
) -> Post<'a> {
    let Written { text, created_at, facets, reply, embed } = written;
    let mut post = Post {
        id: id.into(),
        author: Some(did.into()),
        // Its author's client wrote that.
        posted: time_of(&created_at).unwrap_or(origin.time),
        url: Some(format!("https://bsky.app/profile/{did}/post/{rkey}").into()),
        ..Post::default()
    };
    if let Some(Reply { root, parent }) = reply {
        post.thread = Some(root.uri);
        post.ties.push(Tie(Predicate::RepliesTo, parent.uri));
    }
    let mut links = Vec::new();
    for Facet { index, features } in facets.unwrap_or_default() {
        for Feature { uri, did } in features {
            links.extend(uri.map(|uri| (index, uri)));
            post.ties.extend(did.map(|did| Tie(Predicate::Mentions, did.into())));
        }
    }
    post.content = linked(&text, links);
    // A quote with media has each as an embed of its own.
    for embed in embed.iter().flat_map(|it| [it, &it["record"], &it["media"]]) {
        embedded(&mut post, did, embed);
    }
    post
}

/// Clients get offsets wrong, so a link whose range does not fit comes after the text.
fn linked(text: &str, mut links: Vec<(Range, String)>) -> Content {
    let (mut content, mut done, mut misfits) = (Content::default(), 0, Vec::new());
    links.sort_by_key(|(range, _)| range.byte_start);
    for (Range { byte_start, byte_end }, url) in links {
        let (start, end) = (byte_start as usize, byte_end as usize);
        let Some((before, label)) = text.get(done..start).zip(text.get(start..end)) else {
            misfits.push(url);
            continue;
        };
        content.push(before);
        content.push_link(label, &url);
        done = end;
    }
    content.push(&text[done..]);
    misfits.iter().for_each(|url| content.append_link(url));
    content
}

fn embedded(post: &mut Post, did: &str, embed: &Value) {
    let text = |value: &Value| {
        value.as_str().filter(|it| !it.is_empty()).map(|it| Text::from(it.to_owned()))
    };
    text(&embed["external"]["uri"]).inspect(|url| post.content.append_link(url));
    post.ties.extend(text(&embed["record"]["uri"]).map(|it| Tie(Predicate::Quotes, it)));
    let images = embed["images"].as_array().into_iter().flatten().map(|it| (it, &it["image"]));
    for (item, blob) in images.chain(embed.get("video").map(|blob| (embed, blob))) {
        let [width, height] =
            ["width", "height"].map(|it| item["aspectRatio"][it].as_u64()?.try_into().ok());
        post.media.push(Media {
            media_type: text(&blob["mimeType"]),
            uri: text(&blob["ref"]["$link"]).map(|cid| format!("at://{did}/blob/{cid}").into()),
            description: text(&item["alt"]),
            width,
            height,
            ..Media::default()
        });
    }
}
