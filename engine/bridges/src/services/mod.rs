//! The shared services that follow the log. Each is a route, with a supervised thread on the services'
//! CPUs. [`Services`] is the handle by which they are asked.

mod analysis;
mod embeddings;
mod follower;
mod handle;
mod indexes;
mod model;
mod ocr;

pub use analysis::Prompt;
pub use handle::{Asked, Like, Question, Services};

use crate::routes::post::Post;
use crate::routes::session::drive;
use model::Model;
use starplane_pipeline::transport::{ModelPlan, Service};
use starplane_pipeline::{Gateway, Plan};
use starplane_runtime::confine;

/// The lowest priority, so that on a node they use only what ingest leaves of a CPU.
const NICENESS: i32 = 19;

/// One life of a service. The threads that it starts have its CPUs and its priority.
pub(crate) fn serve(post: &Post, gateway: &Gateway) -> Result<(), String> {
    let Plan { cores, is_batch, .. } = &**gateway.plan();
    confine(&cores.pins(&cores.services)).map_err(|error| error.to_string())?;
    if !is_batch {
        rustix::process::nice(NICENESS).map_err(|error| error.to_string())?;
    }
    match post.plan().shared.expect("it is one") {
        Service::Search => indexes::search(post, gateway),
        Service::Vectors => indexes::vectors(post, gateway),
        Service::Resolution => indexes::resolution(post, gateway),
        Service::Ocr => ocr::follow(post, gateway),
        Service::Embeddings => embeddings::follow(post, gateway),
    }
}

/// Tries each service that needs an outside program, and says how it is, or what is missing. It blocks.
pub fn examine(plan: &Plan) -> [(&'static str, Result<String, String>); 3] {
    let off = |table: &str| Ok(format!("off; `[{table}]` in the configuration turns it on"));
    let model = async |table, plan: &Option<ModelPlan>| match plan {
        None => off(table),
        Some(plan) => Model::new(plan, None)?.examine().await,
    };
    let all = drive(async {
        let ocr = match &plan.services.ocr {
            None => off("ocr"),
            Some(ocr) => ocr::examine(plan, ocr).await,
        };
        [
            ocr,
            model("embeddings", &plan.services.embeddings).await,
            model("language_model", &plan.services.language_model).await,
        ]
    });
    let [ocr, embeddings, language] =
        all.unwrap_or_else(|error| [(); 3].map(|()| Err(error.to_string())));
    [("ocr", ocr), ("embeddings", embeddings), ("language", language)]
}
