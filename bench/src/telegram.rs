//! A Telegram export of one large group.

use crate::words::{link, phrase};
use fastrand::Rng;

/// Its lines. A tenth of the messages hide a link, and a third are replies.
pub fn telegram(seed: u64, messages: u64) -> impl Iterator<Item = String> {
    let mut rng = Rng::with_seed(seed);
    let message = move |id: u64| {
        let (author, text, time) =
            (rng.u32(..50_000), phrase(&mut rng, 3..=30), 1_773_480_600 + id / 10);
        let said = match rng.u8(..10) {
            0 => format!(
                r#"["{text}", {{"type": "text_link", "text": "here", "href": "{}"}}]"#,
                link(&mut rng)
            ),
            _ => format!(r#""{text}""#),
        };
        let reply = if rng.u8(..3) == 0 {
            format!(r#""reply_to_message_id": {}, "#, id / 2)
        } else {
            String::new()
        };
        format!(
            r#"  {{"id": {id}, "type": "message", "date": "2026-03-14T09:30:00", "date_unixtime": "{time}",
   "from": "Member {author}", "from_id": "user{author}", {reply}"text": {said},
   "text_entities": [{{"type": "plain", "text": "{text}"}}]}}{}"#,
            if id < messages { "," } else { "]}" }
        )
    };
    let head = r#"{"name": "Harbour", "type": "public_supergroup", "id": 7, "messages": ["#;
    std::iter::once(head.into()).chain((1..=messages).map(message))
}
