//! Social-media posts of about 660 bytes, as several collectors would send them.

use crate::value::{Order, Style, Value, object};
use crate::words::{link, slug, time, word};
use fastrand::Rng;

const ACCOUNTS: u64 = 50_000;
const POPULAR_LINKS: u64 = 2_000;
const PLATFORMS: [&str; 4] = ["bluesky", "mastodon", "telegram", "discord"];
/// A resent post is one of this many, picked evenly from all that came before.
const RESENDABLE_MAX: usize = 100_000;

/// An endless stream of posts with random IDs, in mixed key orders and escapes. 30% have a link,
/// and 10% of the lines repeat an earlier one.
pub fn posts(seed: u64) -> impl Iterator<Item = String> {
    let (mut rng, mut sent) = (Rng::with_seed(seed), Vec::new());
    std::iter::repeat_with(move || {
        if !sent.is_empty() && rng.u8(..10) == 0 {
            return post(&mut Rng::with_seed(sent[rng.usize(..sent.len())]));
        }
        let seed = rng.u64(..);
        match sent.len() {
            RESENDABLE_MAX => sent[rng.usize(..RESENDABLE_MAX)] = seed,
            _ => sent.push(seed),
        }
        post(&mut Rng::with_seed(seed))
    })
}

fn post(rng: &mut Rng) -> String {
    let (account, platform) = (rng.u64(..ACCOUNTS), PLATFORMS[rng.usize(..PLATFORMS.len())]);
    let mut data = object! {
        "platform": platform,
        "user": slug(&mut Rng::with_seed(account), 1..=2),
        "user_id": format!("{platform}:{account}"),
        "message_id": rng.u64(..).to_string(),
        "content": content(rng),
        "posted_at": time(rng),
        "like_count": rng.u32(..500),
        "is_reply": rng.u8(..4) == 0,
    };
    if rng.u8(..3) == 0 {
        data.add("tags", (0..rng.u8(1..4)).map(|_| word(rng)).collect::<Vec<_>>());
    }
    let mut post = object! {
        "_id": format!("post:{:032x}", rng.u128(..)),
        "dataset": "firehose",
        "dtype": "social-media-post",
        "schema_version": "0.9.0",
        "version": 1u32,
        "date_added": time(rng),
        "date_updated": time(rng),
        "sources": vec![object! { "kind": "stream", "name": platform }],
        "evidence": Value::NOTHING,
        "data": data,
    };
    if rng.u8(..3) == 0 {
        post.add("language", "en");
    }
    let style = Style {
        order: [Order::AsBuilt, Order::Sorted, Order::Shuffled][rng.usize(..3)],
        spaced: rng.u8(..3) == 0,
        escapes_non_ascii: rng.bool(),
        escapes_slashes: rng.u8(..5) == 0,
    };
    post.spelled(style, rng)
}

fn content(rng: &mut Rng) -> String {
    // One post in eight is in Cyrillic, and one in Han.
    let (script, count) = (rng.u8(..8), rng.usize(3..=32));
    let mut words: Vec<String> = (0..count)
        .map(|_| match (rng.u8(..40), script) {
            (0, _) => rng.char('\u{1F600}'..='\u{1F64F}').into(),
            (1, _) => format!("\"{}\"", word(rng)),
            (2, _) => format!("{}.\n", word(rng)),
            (3, _) => format!("{}é:", word(rng)),
            (_, 0) => (0..rng.usize(2..=6)).map(|_| rng.char('а'..='я')).collect(),
            (_, 1) => (0..rng.usize(1..=3)).map(|_| rng.char('一'..='龥')).collect(),
            _ => word(rng),
        })
        .collect();
    if rng.u8(..10) < 3 {
        let seed = if rng.u8(..100) < 19 { rng.u64(..POPULAR_LINKS) } else { rng.u64(..) };
        let after = ["", "", ",", "."][rng.usize(..4)];
        words.insert(rng.usize(..=count), link(&mut Rng::with_seed(seed)) + after);
    }
    words.join(" ")
}
