//! A model behind an OpenAI-compatible endpoint: its deadlines, retries and budget.
//!
//! No error holds what the endpoint said, since that may quote a document.

use crate::memo;
use crate::routes::session::{Break, root};
use jiff::Timestamp;
use reqwest::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use starplane_pipeline::Declined;
use starplane_pipeline::transport::ModelPlan;
use starplane_runtime::lock;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

const ATTEMPTS: u32 = 3;
const PAUSE: Duration = Duration::from_millis(250);
/// If the endpoint asks for a longer pause than this, a request fails at once.
const PAUSE_MAX: Duration = Duration::from_secs(10);
const REPLY_BYTES_MAX: usize = 256 << 20;
const DIMENSIONS_MAX: usize = 8192;
/// Until the endpoint has counted a request, this many of its bytes are taken for a token.
const TOKEN_BYTES: usize = 3;
const DAY_SECONDS: i64 = 24 * 60 * 60;

/// Held while a budget's file is changed.
static BUDGETS: Mutex<()> = Mutex::new(());

/// Why a model gave no answer.
#[derive(Debug, thiserror::Error)]
pub(super) enum Miss {
    /// It will not take this input.
    #[error("{0}")]
    Refused(String),
    /// It may work after this long.
    #[error("{0}")]
    Passing(String, Duration),
    /// Asking again at once would not help.
    #[error("{0}")]
    Broken(String),
}

impl From<Miss> for Break {
    fn from(miss: Miss) -> Self {
        match miss {
            Miss::Passing(why, wait) if !wait.is_zero() => Self::Limit(why, wait),
            other => Self::Outage(other.to_string()),
        }
    }
}

impl From<Miss> for Declined {
    fn from(miss: Miss) -> Self {
        match miss {
            Miss::Refused(why) => Self::Invalid(why),
            other => Self::Unavailable(other.to_string()),
        }
    }
}

/// The tokens used on a day, which is counted from the Unix epoch.
#[derive(Serialize, Deserialize)]
struct Usage {
    day: i64,
    tokens: u64,
}

pub(super) struct Model<'a> {
    pub plan: &'a ModelPlan,
    client: Client,
    /// The data directory, where its budget is kept.
    folder: Option<&'a Path>,
}

impl<'a> Model<'a> {
    pub fn new(plan: &'a ModelPlan, folder: Option<&'a Path>) -> Result<Self, String> {
        // Documents go to the server that was named, and to no other.
        let mut builder = Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .timeout(plan.timeout);
        if plan.url.0.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        let client =
            builder.build().map_err(|error| format!("cannot set up TLS: {}", root(&error)))?;
        Ok(Self { plan, client, folder })
    }

    fn says(&self, what: impl std::fmt::Display) -> String {
        format!("the model at {} {what}", self.plan.url.1)
    }

    /// Takes `tokens` from today's budget, and gives back `refund`. Only a new charge can be refused.
    fn charge(&self, tokens: u64, refund: u64) -> Result<(), Miss> {
        let (Some(folder), ModelPlan { table, tokens_per_day, .. }) = (self.folder, self.plan)
        else {
            return Ok(());
        };
        let (_turn, now, name) =
            (lock(&BUDGETS), Timestamp::now().as_second(), format!("{table}-usage.json"));
        let (day, saved) =
            (now / DAY_SECONDS, memo::read::<Usage>(folder, &name).map_err(Miss::Broken)?);
        let tokens = saved
            .filter(|it| it.day == day)
            .map_or(0, |it| it.tokens)
            .saturating_add(tokens)
            .saturating_sub(refund);
        if refund == 0 && tokens > *tokens_per_day {
            let why = format!(
                "this would pass today's budget of {tokens_per_day} tokens; raise `{table}.tokens_per_day`, or wait for midnight in UTC"
            );
            return Err(Miss::Passing(
                why,
                Duration::from_secs((DAY_SECONDS - now % DAY_SECONDS) as u64),
            ));
        }
        memo::write(folder, &name, &Usage { day, tokens }).map_err(Miss::Broken)
    }

    async fn send(&self, path: &str, body: Option<&str>) -> Result<Value, Miss> {
        let mut url = self.plan.url.0.clone();
        url.set_path(&format!("{}/{path}", url.path().trim_end_matches('/')));
        let mut request =
            self.client.request(if body.is_some() { Method::POST } else { Method::GET }, url);
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body.to_owned());
        }
        if let Some(key) = &self.plan.api_key {
            request = request.bearer_auth(key);
        }
        let lost = |error: reqwest::Error| match error.is_timeout() {
            true => Miss::Passing(
                self.says(format_args!("did not answer in {:?}", self.plan.timeout)),
                Duration::ZERO,
            ),
            false => Miss::Passing(
                self.says(format_args!("cannot be reached: {}", root(&error))),
                Duration::ZERO,
            ),
        };
        let (mut response, mut reply) = (request.send().await.map_err(lost)?, Vec::new());
        let answered = |fix: &str| self.says(format_args!("answered {}{fix}", response.status()));
        match response.status().as_u16() {
            200 => {}
            400 | 413 | 422 => {
                return Err(Miss::Refused(answered("; check `model`, or lower `input_bytes_max`")));
            }
            408 | 409 | 429 | 500.. => {
                let seconds = response
                    .headers()
                    .get(RETRY_AFTER)
                    .and_then(|it| it.to_str().ok()?.parse().ok());
                return Err(Miss::Passing(
                    answered(""),
                    Duration::from_secs(seconds.unwrap_or(0).min(3600)),
                ));
            }
            _ if response.status() == StatusCode::NOT_FOUND => {
                return Err(Miss::Broken(answered("; check `url` and `model`")));
            }
            _ => return Err(Miss::Broken(answered("; check `url` and `api_key`"))),
        }
        while let Some(piece) =
            response.chunk().await.map_err(lost)?.filter(|_| reply.len() <= REPLY_BYTES_MAX)
        {
            reply.extend_from_slice(&piece);
        }
        serde_json::from_slice(&reply).map_err(|_| self.bad_reply())
    }

    fn bad_reply(&self) -> Miss {
        Miss::Broken(self.says("gave a reply that is not in OpenAI's form; check `url`"))
    }

    /// Each attempt is charged before it is made, so a crash cannot leave one uncounted.
    async fn post(&self, path: &str, body: Value, reply_tokens: u64) -> Result<Value, Miss> {
        let (body, mut attempt) = (body.to_string(), 1);
        let estimate = body.len().div_ceil(TOKEN_BYTES) as u64 + reply_tokens;
        loop {
            self.charge(estimate, 0)?;
            let reply = self.send(path, Some(&body)).await;
            self.charge(
                reply
                    .as_ref()
                    .map_or(0, |it| it["usage"]["total_tokens"].as_u64().unwrap_or(estimate)),
                estimate,
            )?;
            match reply {
                Err(Miss::Passing(_, wait)) if attempt < ATTEMPTS && wait <= PAUSE_MAX => {
                    tokio::time::sleep(wait.max(PAUSE * attempt * attempt)).await
                }
                last => return last,
            }
            attempt += 1;
        }
    }

    /// Says whether the endpoint answers. It uses no tokens.
    pub async fn examine(&self) -> Result<String, String> {
        self.send("models", None)
            .await
            .map(|_| self.says("answers"))
            .map_err(|miss| miss.to_string())
    }

    /// A vector for each text.
    pub async fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Miss> {
        #[derive(Deserialize)]
        struct Row {
            index: usize,
            embedding: Vec<f32>,
        }
        let request =
            json!({ "model": self.plan.model, "input": texts, "encoding_format": "float" });
        let mut rows: Vec<Row> = serde_json::from_value(
            self.post("embeddings", request, 0)
                .await?
                .get_mut("data")
                .map(Value::take)
                .unwrap_or_default(),
        )
        .map_err(|_| self.bad_reply())?;
        rows.sort_by_key(|it| it.index);
        let is_sound = |Row { embedding, .. }: &Row| {
            embedding.len() == rows[0].embedding.len().min(DIMENSIONS_MAX)
                && embedding.iter().map(|it| it * it).sum::<f32>().is_normal()
        };
        match rows.iter().map(|it| it.index).eq(0..texts.len()) && rows.iter().all(is_sound) {
            true => Ok(rows.into_iter().map(|it| it.embedding).collect()),
            false => Err(self.bad_reply()),
        }
    }

    /// The text of its reply to some messages, and whether a limit cut that short. It is offered no tools.
    pub async fn complete(&self, messages: Value) -> Result<(String, bool), Miss> {
        let ModelPlan { model, reply_tokens_max, .. } = self.plan;
        let request =
            json!({ "model": model, "messages": messages, "max_tokens": reply_tokens_max });
        let choice =
            &self.post("chat/completions", request, *reply_tokens_max).await?["choices"][0];
        let text = choice["message"]["content"]
            .as_str()
            .filter(|it| !it.trim().is_empty())
            .ok_or_else(|| self.bad_reply())?;
        Ok((text.into(), choice["finish_reason"] == "length"))
    }
}
