//! Asking the shared services. The command line and HTTP both ask here, so a key means the same on each.

use super::Prompt;
use super::model::Model;
use crate::routes::session::drive;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use starplane_codec::quote;
use starplane_pipeline::domain::{Call, Port, Request};
use starplane_pipeline::transport::{Service, Transport};
use starplane_pipeline::{Declined, Gateway, Grant, Scope};
use starplane_runtime::lock;
use starplane_services::attachments::{Blob, Label};
use starplane_services::graph::{Around, Between};
use starplane_services::search::{Quest, Search};
use starplane_services::vectors::{Vectors, embedding_id, vector_of};
use starplane_services::{failure, tree_of};
use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// Someone who waits for a service looks this often whether it still works.
const GLANCE: Duration = Duration::from_millis(20);
const LIMIT_MAX: usize = 100;

/// A search by similarity. `docs/models.md` says what each part means.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(missing_docs, reason = "each is a parameter of the same name")]
pub struct Like {
    pub id: Option<String>,
    pub text: Option<String>,
    pub dataset: Vec<String>,
    pub limit: Option<usize>,
}

/// What the services can be asked.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the manual has each, as a command")]
pub enum Question {
    Search(Quest),
    Neighbours(Around),
    Path(Between),
    Similar(Like),
    Analyse(Prompt),
    /// Where the file of an attachment is.
    Attachment(String),
    /// How far behind some services are, once they have had their time, and begun again if it `rebuilds`.
    CatchUp {
        services: Vec<Service>,
        rebuilds: bool,
    },
}

/// A question, and how long it waits for services that are behind.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Asked {
    /// The question.
    pub question: Question,
    /// With none, it waits for as long as they work.
    pub patience: Option<Duration>,
}

#[derive(Serialize)]
struct Answer<T> {
    #[serde(flatten)]
    content: T,
    /// How much of the log, as it was when the question came, the answer takes no account of.
    behind_bytes: u64,
}

impl Question {
    /// The services that its answer depends on.
    pub fn needs(&self) -> &[Service] {
        match self {
            Self::Search(_) => &[Service::Search],
            Self::Neighbours(_) | Self::Path(_) => &[Service::Search, Service::Resolution],
            Self::Similar(_) => &[Service::Embeddings, Service::Vectors],
            Self::Analyse(_) | Self::Attachment(_) => &[],
            Self::CatchUp { services, .. } => services,
        }
    }

    fn scopes(&self) -> &[Scope] {
        match self {
            Self::Analyse(_) => &Prompt::SCOPES,
            Self::Attachment(_) | Self::CatchUp { .. } => &[Scope::Admin],
            _ => &[Scope::Search],
        }
    }
}

/// The handle of an engine's shared services. Its futures use the CPU and the disk, so each needs a thread
/// to itself, with a Tokio runtime.
#[derive(Clone, Copy)]
pub struct Services<'a>(pub &'a Gateway);

fn problem(route: &Transport) -> Option<String> {
    let Some(component) = route.component.get() else { return Some("it is not running".into()) };
    let trouble = || component.children().iter().find_map(|it| Some(it.trouble()?.cause));
    component.halted().map(|it| it.to_string()).or_else(trouble)
}

impl<'a> Services<'a> {
    /// Waits for one of its futures, on a thread that has no runtime.
    pub fn block_on<T>(
        self,
        work: impl Future<Output = Result<T, Declined>>,
    ) -> Result<T, Declined> {
        drive(work).map_err(failure)?
    }

    fn route(self, service: Service) -> Option<&'a Transport> {
        self.0.transports().iter().map(|it| &**it).find(|it| it.plan.shared == Some(service))
    }

    fn handle<T: Send + Sync + 'static>(
        self,
        service: Service,
        fix: &str,
    ) -> Result<Arc<T>, Declined> {
        let standing = self.route(service).and_then(|it| lock(&it.standing).clone());
        standing
            .and_then(|it| it.handle.downcast().ok())
            .ok_or_else(|| Declined::Unavailable(fix.into()))
    }

    pub(super) fn search(self) -> Result<Arc<Search>, Declined> {
        self.handle(
            Service::Search,
            "search is off; set `search.enabled = true` in the configuration",
        )
    }

    /// Waits until a service has reached `target` in the log, is in trouble, or has had its time. Returns
    /// how far short it is.
    async fn reach(self, service: Service, target: u64, deadline: Option<Instant>) -> u64 {
        let Some(route) = self.route(service) else { return 0 };
        loop {
            let position = route.position().unwrap_or_default();
            let needs_index = matches!(service, Service::Search | Service::Resolution);
            let is_stuck = || {
                problem(route).is_some()
                    || needs_index && self.route(Service::Search).and_then(problem).is_some()
            };
            if position.get() >= target
                || deadline.is_some_and(|it| it <= Instant::now())
                || is_stuck()
            {
                return target.saturating_sub(position.get());
            }
            self.search()
                .iter()
                .filter(|_| needs_index)
                .for_each(|it| it.wanted.raise(self.0.store().committed().get()));
            let _ = tokio::time::timeout(GLANCE, position.reached(target)).await;
        }
    }

    /// How far behind each of some services is, once they have had their time. An index also takes in what
    /// the others have made meanwhile.
    async fn catch_up(self, services: &[Service], patience: Option<Duration>) -> Vec<u64> {
        let (deadline, committed) =
            (patience.map(|it| Instant::now() + it), self.0.store().committed());
        let (asked_at, mut lags) = (committed.get(), Vec::new());
        for &service in services {
            lags.push(self.reach(service, asked_at, deadline).await);
        }
        let made = committed.get();
        for (&service, lag) in services.iter().zip(&mut lags).filter(|_| services.len() > 1) {
            if matches!(service, Service::Search | Service::Vectors) {
                *lag = self.reach(service, made, deadline).await;
            }
        }
        lags
    }

    /// Answers a question as JSON, for a caller with this grant.
    pub async fn ask(
        self,
        grant: &Grant,
        Asked { question, patience }: &Asked,
    ) -> Result<Box<RawValue>, Declined> {
        question.scopes().iter().try_for_each(|&it| grant.require(it))?;
        let (gateway, needs) = (self.0, question.needs());
        let behind = async || self.catch_up(needs, *patience).await.into_iter().max().unwrap_or(0);
        let answer = match question {
            Question::Search(quest) => {
                self.search()?.check(gateway, quest)?;
                to_raw_value(&Answer {
                    behind_bytes: behind().await,
                    content: self.search()?.find(gateway, grant, quest).await?,
                })
            }
            Question::Neighbours(around) => to_raw_value(&Answer {
                behind_bytes: behind().await,
                content: self.search()?.neighbours(gateway, grant, around).await?,
            }),
            Question::Path(between) => to_raw_value(&Answer {
                behind_bytes: behind().await,
                content: self.search()?.path(gateway, grant, between).await?,
            }),
            Question::Similar(like) => to_raw_value(&Answer {
                behind_bytes: behind().await,
                content: self.similar(grant, like).await?,
            }),
            Question::Analyse(prompt) => to_raw_value(&prompt.answer(gateway, grant).await?),
            Question::Attachment(id) => {
                let path = Blob::open(gateway, grant, id).await?.0.path(&gateway.plan().data_dir);
                to_raw_value(&std::path::absolute(path).map_err(failure)?)
            }
            Question::CatchUp { rebuilds, .. } => {
                let routes: Vec<_> = needs.iter().map(|&it| self.route(it)).collect();
                for route in routes.iter().flatten().filter(|_| *rebuilds) {
                    route.rewinds.store(true, SeqCst);
                    gateway
                        .call(Call {
                            name: format!("transports/{}", route.plan.name),
                            generation: None,
                            request: Request::Restart,
                        })
                        .await?;
                }
                let row = |(route, lag): (Option<&Transport>, u64)| {
                    Some(
                        json!({ "service": route?.plan.name, "behind_bytes": lag, "problem": problem(route?) }),
                    )
                };
                let lags = self.catch_up(needs, *patience).await;
                to_raw_value(&Vec::from_iter(routes.into_iter().zip(lags).filter_map(row)))
            }
        };
        answer.map_err(failure)
    }

    async fn similar(
        self,
        grant: &Grant,
        Like { id, text, dataset, limit }: &Like,
    ) -> Result<Value, Declined> {
        let vectors = self.handle::<Vectors>(
            Service::Vectors,
            "there are no embeddings; add `[embeddings]` to the configuration",
        )?;
        let (gateway, plan) =
            (self.0, self.0.plan().services.embeddings.as_ref().expect("it has their index"));
        let limit = Some(limit.unwrap_or(10)).filter(|it| (1..=LIMIT_MAX).contains(it));
        let limit =
            limit.ok_or_else(|| Declined::Invalid("`limit` must be from 1 to 100".into()))?;
        let vector = match (id, text.as_deref().map(str::trim).filter(|it| !it.is_empty())) {
            (Some(id), None) => {
                gateway.find(grant, id).await.map_err(failure)?.ok_or_else(|| {
                    Declined::NotFound(format!("there is no document {}", quote(id)))
                })?;
                let stored = gateway.store().get(&embedding_id(id)).await.map_err(failure)?;
                let lack = || {
                    Declined::NotFound(format!(
                        "{} has no embedding; see `dtypes`, `datasets` and `restricted` in `[embeddings]`",
                        quote(id)
                    ))
                };
                stored.and_then(|it| vector_of(&tree_of(&it), &plan.model)).ok_or_else(lack)?
            }
            (None, Some(text)) => {
                let model = Model::new(plan, Some(&gateway.plan().data_dir)).map_err(failure)?;
                model
                    .embed(&[&text[..text.floor_char_boundary(plan.input_bytes_max)]])
                    .await?
                    .concat()
            }
            _ => return Err(Declined::Invalid("give either `id` or `text`".into())),
        };
        let nearest =
            vectors.nearest(gateway, grant, &vector, dataset, limit + 1).await?.into_iter();
        let others = nearest.filter(|it| it.1["_id"].as_str() != id.as_deref()).take(limit);
        Ok(
            json!({ "rows": Vec::from_iter(others.map(|(score, doc)| json!({ "id": doc["_id"], "score": score, "doc": doc }))) }),
        )
    }

    /// Stores a file, and returns its document.
    pub async fn attach(
        self,
        grant: &Arc<Grant>,
        label: &Label,
        content: impl Read + Send + 'static,
    ) -> Result<Value, Declined> {
        [Scope::Read, Scope::Write].into_iter().try_for_each(|it| grant.require(it))?;
        label.place(self.0, grant).await?;
        let folder = self.0.plan().data_dir.clone();
        let blob = tokio::task::spawn_blocking(move || Blob::store(&folder, content))
            .await
            .map_err(failure)?;
        let blob = blob.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidInput => Declined::Invalid(error.to_string()),
            _ => failure(format!("the file cannot be stored: {error}")),
        })?;
        label.attach(self.0, grant, &blob).await
    }
}
