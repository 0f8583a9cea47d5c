//! Bluesky's events, in about the mix of a real Jetstream.

use crate::words::{link, phrase};
use fastrand::Rng;

const ACCOUNTS: u64 = 200_000;

/// An endless stream: 68% likes, 12% posts, 10% reposts, 7% follows and 3% deletions. Of the posts,
/// a quarter have a link, a fifth a picture, and two fifths are replies.
pub fn jetstream(seed: u64) -> impl Iterator<Item = String> {
    jetstream_of(seed, ACCOUNTS)
}

/// Like [`jetstream`], from this many accounts.
pub fn jetstream_of(seed: u64, accounts: u64) -> impl Iterator<Item = String> {
    let mut rng = Rng::with_seed(seed);
    (1_773_480_600_000_000u64..).step_by(500).map(move |time_us| event(&mut rng, accounts, time_us))
}

fn letters(rng: &mut Rng, count: usize) -> String {
    (0..count).map(|_| rng.lowercase()).collect()
}

fn did(rng: &mut Rng, accounts: u64) -> String {
    format!("did:plc:{}", letters(&mut Rng::with_seed(rng.u64(..accounts)), 24))
}

fn reference(rng: &mut Rng, accounts: u64) -> String {
    let (cid, did, key) = (letters(rng, 59), did(rng, accounts), letters(rng, 13));
    format!(r#"{{"cid":"{cid}","uri":"at://{did}/app.bsky.feed.post/{key}"}}"#)
}

fn post(rng: &mut Rng, accounts: u64) -> String {
    let (mut text, mut more) = (phrase(rng, 3..=30), String::new());
    if rng.u8(..4) == 0 {
        let (start, url) = (text.len() + 1, link(rng));
        text += " a.example/b...";
        more += &format!(
            r#","facets":[{{"features":[{{"$type":"app.bsky.richtext.facet#link","uri":"{url}"}}],"index":{{"byteEnd":{},"byteStart":{start}}}}}]"#,
            text.len()
        );
    }
    if rng.u8(..5) == 0 {
        let (alt, cid) = (phrase(rng, 0..=8), letters(rng, 59));
        more += &format!(
            r#","embed":{{"$type":"app.bsky.embed.images","images":[{{"alt":"{alt}","aspectRatio":{{"height":900,"width":1200}},"image":{{"$type":"blob","ref":{{"$link":"{cid}"}},"mimeType":"image/jpeg","size":345678}}}}]}}"#
        );
    }
    if rng.u8(..5) < 2 {
        more += &format!(
            r#","reply":{{"parent":{},"root":{}}}"#,
            reference(rng, accounts),
            reference(rng, accounts)
        );
    }
    format!(r#""langs":["en"],"text":"{text}"{more}"#)
}

fn event(rng: &mut Rng, accounts: u64, time_us: u64) -> String {
    let (collection, members) = match rng.u8(..100) {
        0..68 => ("feed.like", Some(format!(r#""subject":{}"#, reference(rng, accounts)))),
        68..80 => ("feed.post", Some(post(rng, accounts))),
        80..90 => ("feed.repost", Some(format!(r#""subject":{}"#, reference(rng, accounts)))),
        90..97 => ("graph.follow", Some(format!(r#""subject":"{}""#, did(rng, accounts)))),
        _ => ("graph.follow", None),
    };
    let (did, rev, key, cid) =
        (did(rng, accounts), letters(rng, 13), letters(rng, 13), letters(rng, 59));
    let operation = if members.is_some() { "create" } else { "delete" };
    let record = members.map(|members| {
        format!(r#","record":{{"$type":"app.bsky.{collection}","createdAt":"2026-03-14T09:30:00.123Z",{members}}},"cid":"{cid}""#)
    });
    format!(
        r#"{{"did":"{did}","time_us":{time_us},"kind":"commit","commit":{{"rev":"{rev}","operation":"{operation}","collection":"app.bsky.{collection}","rkey":"{key}"{}}}}}"#,
        record.unwrap_or_default()
    )
}
