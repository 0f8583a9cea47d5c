//! starplane with a format and a workflow of your own. Lines of chat become messages, and an
//! account that says the same thing three times running raises an alert.
//!
//! ```sh
//! cargo run --example own_workflow -- ingest --data chat-data --format chat config/chat.txt
//! cargo run --example own_workflow -- export --data chat-data --dtype alert
//! cargo run --example own_workflow -- state --data chat-data socmint ferrybot
//! ```

use serde::{Deserialize, Serialize};
use serde_json::json;
use starplane::workflow::{Body, Effects, Event, Rejection, Workflow};
use starplane::{Decoded, Decoder, Format};

/// Reads lines such as `2026-03-14T09:30:00Z ferrybot Next sailing at 10:10`.
struct Chat;

impl Format for Chat {}

impl Decoder for Chat {
    fn decode(&self, line: &str, out: &mut Decoded) -> Result<(), Rejection> {
        let dataset = out.dataset();
        let [time, user, content] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            return Err("a line is a time, a user and some text".into());
        };
        out.document(&json!({
            "_id": format!("chat:{dataset}:{user}:{time}"), "dataset": dataset, "dtype": "message",
            "schema_version": "0.9.0", "version": 1, "date_added": time, "date_updated": time,
            "sources": [], "evidence": [], "data": { "user": user, "content": content },
        }))
    }
}

struct Repeats;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Streak {
    content: String,
    length: u64,
}

impl Workflow for Repeats {
    type State = Streak;

    const VERSION: u32 = 1;
    const ACCEPTS: &[&str] = &["message"];
    const EMITS: &[&str] = &["alert"];

    fn handle(
        &self,
        streak: &mut Streak,
        event: &Event,
        effects: &mut Effects,
    ) -> Result<(), Rejection> {
        let Body::Document(message) = event.body else { return Ok(()) };
        let content = message.find_text("data.content").unwrap_or_default();
        let length = if content == streak.content { streak.length + 1 } else { 1 };
        *streak = Streak { content: content.into(), length };
        if length == 3 {
            let data = json!({ "rule_id": "repeats", "subject_ids": [event.key()] });
            effects.emit("alert", &format!("repeats:{}", message.id()), 1, &data)?;
        }
        Ok(())
    }

    fn weight(streak: &Streak) -> usize {
        streak.content.len()
    }
}

fn main() -> std::process::ExitCode {
    let manifest = r#"actors."socmint/default".workflows = ["activity", "repeats"]"#;
    let builder = starplane::builder().decoder("chat", Chat).workflow("repeats", Repeats);
    starplane::main(builder.manifest("own_workflow.rs", manifest))
}
