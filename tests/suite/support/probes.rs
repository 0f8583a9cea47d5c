//! Workflows that show what happens to them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use starplane::workflow::{Body, Effects, Event, Rejection, Workflow};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

/// A test's hold on a workflow or adapter. Clones share it.
#[derive(Clone, Default)]
pub struct Lever {
    is_pulled: Arc<AtomicBool>,
    calls: Arc<AtomicU64>,
}

impl Lever {
    pub fn pulled() -> Self {
        let lever = Self::default();
        lever.set(true);
        lever
    }

    pub fn set(&self, is_pulled: bool) {
        self.is_pulled.store(is_pulled, SeqCst);
    }

    /// Counts a call, and says whether it is pulled.
    pub fn call(&self) -> bool {
        self.calls.fetch_add(1, SeqCst);
        self.is_pulled.load(SeqCst)
    }

    pub fn calls(&self) -> u64 {
        self.calls.load(SeqCst)
    }
}

pub fn content<'a>(event: &'a Event) -> std::borrow::Cow<'a, str> {
    match event.body {
        Body::Document(document) | Body::Deletion(document) => {
            document.find_text("data.content").unwrap_or_default()
        }
        _ => "".into(),
    }
}

/// Counts a key's events. While its lever is pulled, each takes a millisecond.
pub struct Count<const VERSION: u32>(pub Lever);

impl<const VERSION: u32> Workflow for Count<VERSION> {
    type State = u64;
    const VERSION: u32 = VERSION;

    fn handle(&self, count: &mut u64, _: &Event, _: &mut Effects) -> Result<(), Rejection> {
        if self.0.call() {
            std::thread::sleep(Duration::from_millis(1));
        }
        *count += u64::from(VERSION);
        Ok(())
    }
}

/// Expects each key's posts to be numbered from 0 in their content, and emits a claim for each.
pub struct InOrder;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Order {
    next: u64,
    misplaced: u64,
    threads: std::collections::BTreeSet<String>,
}

impl Workflow for InOrder {
    type State = Order;
    const VERSION: u32 = 1;
    const ACCEPTS: &[&str] = &["message"];
    const EMITS: &[&str] = &["claim"];

    fn handle(
        &self,
        order: &mut Order,
        event: &Event,
        effects: &mut Effects,
    ) -> Result<(), Rejection> {
        order.misplaced += u64::from(content(event).parse() != Ok(order.next));
        order.next += 1;
        order.threads.insert(std::thread::current().name().unwrap().into());
        effects.emit(
            "claim",
            &format!("claim:{}:{}", event.key(), order.next),
            1,
            &json!({ "claim": "seen" }),
        )
    }
}

/// Keeps each content that it is given. While its lever is pulled, it crashes on `poison`, having
/// first kept it. It crashes the first time on `once`, and always refuses `bad`.
pub struct Fragile(pub Lever);

impl Workflow for Fragile {
    type State = Vec<String>;
    const VERSION: u32 = 1;

    fn handle(
        &self,
        kept: &mut Vec<String>,
        event: &Event,
        _: &mut Effects,
    ) -> Result<(), Rejection> {
        let content = content(event);
        if content == "bad" {
            return Err("that is bad".into());
        }
        kept.push(content.to_string());
        assert!(content != "once" || self.0.call() || self.0.calls() > 1, "on purpose");
        assert!(content != "poison" || !self.0.call(), "on purpose");
        Ok(())
    }
}

/// Sends each post's normalized URL to the key `watch` of threat intelligence.
pub struct Relay;

impl Workflow for Relay {
    type State = ();
    const VERSION: u32 = 1;
    const SENDS: bool = true;

    fn handle(&self, (): &mut (), event: &Event, effects: &mut Effects) -> Result<(), Rejection> {
        let url = effects.normalize_url(&content(event))?;
        effects.send("threat-intel", "watch", &json!({ "url": url, "trace": event.trace }))
    }
}

/// Keeps each message that it is sent, with its dataset.
pub struct Inbox;

impl Workflow for Inbox {
    type State = Vec<Value>;
    const VERSION: u32 = 1;

    fn handle(
        &self,
        kept: &mut Vec<Value>,
        event: &Event,
        _: &mut Effects,
    ) -> Result<(), Rejection> {
        if let Body::Message(message) = event.body {
            kept.push(super::rig::with(json!(message), json!({ "dataset": event.dataset() })));
        }
        Ok(())
    }
}

/// The built-in catalog with all of these. `count` and `fragile` obey `lever`.
pub fn catalog(lever: &Lever) -> starplane::Catalog {
    starplane::builder()
        .workflow("count", Count::<1>(lever.clone()))
        .workflow("fragile", Fragile(lever.clone()))
        .workflow("in-order", InOrder)
        .workflow("relay", Relay)
        .workflow("inbox", Inbox)
}

/// Has SOCMINT relay to threat intelligence.
pub const RELAY: &str = r#"
[actors]
"socmint/default" = { workflows = ["relay"], sends_to = ["threat-intel"] }
"threat-intel/default" = { workflows = ["inbox"] }
"#;
