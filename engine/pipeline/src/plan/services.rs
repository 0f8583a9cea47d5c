//! Linking the shared services that follow the log. Each is a route with a thread of its own.

use super::link::Linked;
use super::stack::{server_url, shown};
use super::stack_links::is_near;
use super::transport::{Pattern, TransportPlan};
use super::{Overrides, Plan, Purpose};
use crate::config::Config;
use crate::config::schema::{Model, Names, Ocr};
use crate::{Grant, Scope};
use std::path::PathBuf;
use std::time::Duration;
use toml::Spanned;
use url::Url;

const EMBEDDED_DTYPES: [&str; 5] =
    ["social-media-post", "message", "email-message", "document", "evidence-record"];

/// A service that follows the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Service {
    /// The index for search and the graph.
    Search,
    /// Entity resolution.
    Resolution,
    /// Reading the text in pictures.
    Ocr,
    /// Asking a model for embeddings.
    Embeddings,
    /// The index of those.
    Vectors,
}

impl Service {
    /// All of them. Each comes before those that need it.
    pub const ALL: [Self; 5] =
        [Self::Search, Self::Resolution, Self::Ocr, Self::Embeddings, Self::Vectors];

    /// The name of its route.
    pub fn name(self) -> &'static str {
        ["search", "resolution", "ocr", "embeddings", "vectors"][self as usize]
    }

    /// Whether it keeps its place in the log with its own index.
    pub(crate) fn is_index(self) -> bool {
        matches!(self, Self::Search | Self::Vectors)
    }
}

/// How Tesseract is run.
#[derive(Clone)]
pub struct OcrPlan {
    /// The program.
    pub bin: PathBuf,
    /// The program that has `starplane warden`, under which it runs.
    pub warden: Option<PathBuf>,
    /// Its models, such as `eng`.
    pub languages: Vec<String>,
    /// How long it has for one picture.
    pub timeout: Duration,
}

/// A model behind an OpenAI-compatible endpoint.
#[derive(Clone)]
pub struct ModelPlan {
    /// The name of its table of settings.
    pub table: &'static str,
    /// The URL that `/embeddings` or `/chat/completions` goes after, and that as it may be shown.
    pub url: (Url, String),
    /// Its bearer key.
    pub api_key: Option<String>,
    /// The model's name.
    pub model: String,
    /// The documents that it may be sent.
    pub grant: Grant,
    /// The dtypes that are embedded.
    pub dtypes: Vec<String>,
    /// How many texts one request has.
    pub batch_size: usize,
    /// How much of a document's text is sent.
    pub input_bytes_max: usize,
    /// How long a reply may be.
    pub reply_tokens_max: u64,
    /// How many tokens it may use on one day, in UTC.
    pub tokens_per_day: u64,
    /// How long one request has.
    pub timeout: Duration,
}

/// The shared services' settings.
#[derive(Clone, Default)]
pub struct ServicesPlan {
    /// The memory for what the search index has yet to write.
    pub search_bytes_max: usize,
    /// Optical character recognition, if it is on.
    pub ocr: Option<OcrPlan>,
    /// The model for embeddings.
    pub embeddings: Option<ModelPlan>,
    /// The model that is asked about documents.
    pub language_model: Option<ModelPlan>,
}

fn texts(names: &Names) -> Option<Vec<String>> {
    names.as_ref().map(|it| it.get_ref().iter().map(|it| it.get_ref().clone()).collect())
}

impl Config {
    pub(super) fn link_services(&self, plan: &mut Plan, overrides: &Overrides) -> Linked<()> {
        let node = &self.node;
        if overrides.purpose == Purpose::Host {
            return Ok(());
        }
        let model =
            |table, set: &Option<_>| set.as_ref().map(|it| self.model(table, it, plan)).transpose();
        let services = ServicesPlan {
            search_bytes_max: self.size(
                &node.search.memory_bytes_max,
                64 << 20..=3 << 30,
                256 << 20,
            )?,
            ocr: node.ocr.as_ref().map(|it| self.ocr(it)).transpose()?,
            embeddings: model("embeddings", &node.embeddings)?,
            language_model: model("language_model", &node.language_model)?,
        };
        let searches = node.search.enabled.unwrap_or(!self.is_bbpd());
        // A route's place in the log is kept under its address, so other settings begin afresh.
        let embeds = services.embeddings.as_ref().map(|it| {
            let grant = if it.grant.has(Scope::Restricted) { ", restricted too" } else { "" };
            format!(
                "{} for {} in {}{grant}",
                it.model,
                it.dtypes.join(", "),
                it.grant.datasets.join(", ")
            )
        });
        let routes = [
            (Service::Search, searches.then(|| "the index of words and relations".into())),
            (
                Service::Resolution,
                (searches && node.resolution.enabled.unwrap_or(true))
                    .then(|| "shared identifiers".into()),
            ),
            (
                Service::Ocr,
                services
                    .ocr
                    .as_ref()
                    .map(|it| format!("Tesseract for {}", it.languages.join(", "))),
            ),
            (Service::Vectors, embeds.as_ref().map(|_| "the index of embeddings".into())),
            (Service::Embeddings, embeds),
        ];
        for (service, address) in routes.into_iter().filter_map(|it| Some((it.0, it.1?))) {
            let names = node
                .zeromq
                .iter()
                .map(|it| &it.get_ref().name)
                .chain(node.sources.iter().map(|it| &it.get_ref().name));
            if let Some(name) = names.flatten().find(|it| it.get_ref() == service.name()) {
                return self.refuse(
                    name.span(),
                    "is the name of a shared service",
                    "choose another",
                );
            }
            let route = TransportPlan::new(service.name(), Pattern::Service, &address);
            plan.transports.push(TransportPlan { required: false, shared: Some(service), ..route });
        }
        plan.services = services;
        Ok(())
    }

    fn ocr(&self, set: &Ocr) -> Linked<OcrPlan> {
        let is_name = |it: &str| {
            it.starts_with(char::is_alphabetic)
                && it.chars().all(|it| it.is_ascii_alphanumeric() || "_/".contains(it))
        };
        if let Some(wrong) = set.languages.as_ref().filter(|it| {
            it.get_ref().is_empty() || !it.get_ref().iter().all(|it| is_name(it.get_ref()))
        }) {
            return self.refuse(
                wrong.span(),
                "is not a list of Tesseract's languages",
                "write one such as [\"eng\", \"deu\"]",
            );
        }
        let bin = set.bin.as_ref().map_or("tesseract".into(), |it| it.get_ref().clone());
        Ok(OcrPlan {
            bin: if bin.components().count() > 1 { self.folder.join(bin) } else { bin },
            warden: None,
            languages: texts(&set.languages).unwrap_or(vec!["eng".into()]),
            timeout: self.time(&set.timeout_ms, Duration::from_secs(120))?,
        })
    }

    fn model(&self, table: &'static str, set: &Spanned<Model>, plan: &Plan) -> Linked<ModelPlan> {
        let (at, set, embeds) = (set.span(), set.get_ref(), table == "embeddings");
        let (Some(written), Some(model), Some(datasets)) =
            (&set.url, &set.model, texts(&set.datasets).filter(|it| !it.is_empty()))
        else {
            return self.refuse(
                at,
                "needs `url`, `model` and `datasets`",
                "name the endpoint, its model, and the datasets that it may be sent, or [\"*\"]",
            );
        };
        let Some(url) = server_url(written.get_ref(), ["http", "https"]) else {
            return self.refuse(
                written.span(),
                "is not an endpoint's URL",
                "write one such as \"http://127.0.0.1:8080/v1\"",
            );
        };
        let sends_secrets = set.api_key.is_some() || set.restricted;
        if sends_secrets && url.scheme() == "http" && !is_near(&url) {
            return self.refuse(
                written.span(),
                "would send its key or restricted documents unencrypted",
                "use https://",
            );
        }
        for dtype in set.dtypes.iter().flat_map(Spanned::get_ref) {
            self.dtype(dtype, &plan.contract)?;
        }
        let stray = if embeds {
            set.reply_tokens_max.as_ref().map(Spanned::span)
        } else {
            set.dtypes.as_ref().map(Spanned::span).or(set.batch_size.as_ref().map(Spanned::span))
        };
        if let Some(at) = stray {
            return self.refuse(at, "is a setting of the other sort of model", "remove it");
        }
        let scopes =
            [Scope::Read].into_iter().chain(set.restricted.then_some(Scope::Restricted)).collect();
        Ok(ModelPlan {
            url: (url.clone(), shown(&url)),
            api_key: set.api_key.clone(),
            model: model.get_ref().clone(),
            grant: Grant { name: table.into(), scopes, datasets, domains: None },
            dtypes: texts(&set.dtypes).unwrap_or(EMBEDDED_DTYPES.map(String::from).into()),
            batch_size: self.size(&set.batch_size, 1..=2048, 32)?,
            input_bytes_max: self.size(
                &set.input_bytes_max,
                16..=1 << 20,
                if embeds { 2048 } else { 16 << 10 },
            )?,
            reply_tokens_max: self.number(&set.reply_tokens_max, 1..=1 << 20, 1024)?,
            tokens_per_day: self.number(
                &set.tokens_per_day,
                1..=1 << 50,
                if embeds { 10_000_000 } else { 1_000_000 },
            )?,
            timeout: self.time(&set.timeout_ms, Duration::from_secs(60))?,
            table,
        })
    }
}
