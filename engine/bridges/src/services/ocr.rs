//! The route `ocr`: Tesseract reads each attached picture, and its text becomes an `evidence-record`.

use crate::routes::post::Post;
use crate::routes::session::{Break, Session};
use crate::scans::Process;
use serde_json::{Value, json};
use starplane_codec::id;
use starplane_pipeline::transport::{Count, OcrPlan};
use starplane_pipeline::{Derived, Gateway, Plan};
use starplane_services::attachments::Blob;
use starplane_services::{derived_from, tree_of};
use starplane_store::{Kind, Logged};
use std::io;

const TOOL: &str = "starplane.ocr.v1";
/// Tesseract takes any other file for a list of paths and URLs to read.
const PICTURES: [&str; 6] =
    ["image/png", "image/jpeg", "image/tiff", "image/gif", "image/webp", "image/bmp"];
const TEXT_BYTES_MAX: usize = 4 << 20;
const ATTEMPTS: usize = 3;

/// Runs Tesseract under a warden, and returns what it prints.
async fn tesseract(plan: &Plan, ocr: &OcrPlan, arguments: &[String]) -> Result<String, String> {
    let warden = ocr.warden.as_ref().ok_or("this program has not set `OcrPlan::warden`")?;
    let (cpus, mut text) = (plan.cores.pins(&plan.cores.services), String::new());
    let running = async {
        let mut process = Process::start(warden, &cpus, ocr.bin.as_os_str(), arguments)?;
        let take = |line: &str| {
            text.push_str(line);
            if text.len() > TEXT_BYTES_MAX {
                Err(io::Error::other("it gave over 4 MiB of text"))
            } else {
                Ok(())
            }
        };
        process.read(take).await?;
        process.end().await
    };
    match tokio::time::timeout(ocr.timeout, running).await {
        Ok(Ok((status, _))) if status.success() => Ok(text),
        Ok(Ok((status, said))) => Err(format!("Tesseract ended with {status}: {said:?}")),
        Ok(Err(error)) => Err(format!("Tesseract failed: {error}")),
        Err(_) => {
            Err(format!("Tesseract timed out after {:?}; raise `ocr.timeout_ms`", ocr.timeout))
        }
    }
}

/// Says whether Tesseract is there, with its languages.
pub(super) async fn examine(plan: &Plan, ocr: &OcrPlan) -> Result<String, String> {
    let installed = tesseract(plan, ocr, &["--list-langs".into()]).await?;
    match ocr.languages.iter().find(|it| installed.lines().all(|line| line != *it)) {
        Some(missing) => Err(format!(
            "Tesseract lacks the language `{missing}`; use a code such as `deu`, and install its package, such as tesseract-ocr-deu"
        )),
        None => Ok(format!("Tesseract reads {}", ocr.languages.join(", "))),
    }
}

/// The `data` of a picture's evidence. A failure is the picture's only if Tesseract otherwise works.
async fn read(
    post: &Post,
    gateway: &Gateway,
    ocr: &OcrPlan,
    blob: &Blob,
    file: &str,
) -> Session<Value> {
    let (plan, mut problem) = (gateway.plan(), String::new());
    let path = std::path::absolute(blob.path(&plan.data_dir))
        .map_err(|it| Break::Outage(it.to_string()))?;
    let arguments =
        [path.to_string_lossy().into(), "stdout".into(), "-l".into(), ocr.languages.join("+")];
    let mut data = json!({ "kind": "ocr", "source_id": file, "extraction_method": format!("tesseract {}", arguments[3]) });
    for _ in 0..ATTEMPTS {
        gateway.audit().record(
            "transports/ocr",
            "tool.run",
            json!({ "tool": "tesseract", "id": file }),
        )?;
        post.count(Count::Runs, 1);
        match tesseract(plan, ocr, &arguments).await {
            Ok(text) => {
                (data["status"], data["normalized_content"]) = ("read".into(), text.trim().into());
                return Ok(data);
            }
            Err(why) => problem = why,
        }
        examine(plan, ocr).await.map_err(Break::Outage)?;
    }
    post.warn(
        Count::RecordsRefused,
        1,
        "a picture could not be read; its evidence-record says why",
    );
    (data["status"], data["notes"]) =
        ("failed".into(), problem.replace(&arguments[0], "the file").into());
    Ok(data)
}

pub(super) fn follow(post: &Post, gateway: &Gateway) -> Result<(), String> {
    let ocr = gateway.plan().services.ocr.as_ref().expect("it has this route");
    let wanted =
        |it: &Logged| matches!(it.label.kind, Kind::Sent | Kind::Tombstone) && it.is_of("file");
    post.follow(gateway, wanted, async |page| {
        for (logged, restricted) in page.records() {
            let (record, cause) = (logged.to_record(), logged.address);
            let (file, source) = (record.id(), tree_of(&record));
            let blob = Blob::of(gateway, &source).filter(|it| PICTURES.contains(&&*it.media_type));
            let id = id::of_identity("ocr", &[("file", &file)]);
            let Some(blob) = blob else {
                let retracted = record.replaces.map(|_| (id, cause));
                gateway.derive("services/ocr", Vec::new(), retracted.into_iter().collect()).await?;
                continue;
            };
            // A file's ID follows from its content, so what was read of an earlier version still holds.
            let method = format!("tesseract {}", ocr.languages.join("+"));
            let earlier = gateway.store().get(&id).await?.map(|it| tree_of(&it)["data"].take());
            let data = match earlier
                .filter(|it| it["status"] == "read" && it["extraction_method"] == method)
            {
                Some(earlier) => earlier,
                None => read(post, gateway, ocr, &blob, &file).await?,
            };
            let document = derived_from(&source, (&id, "evidence-record"), TOOL, data);
            gateway
                .derive("services/ocr", vec![Derived { cause, restricted, document }], Vec::new())
                .await?;
        }
        Ok(())
    })
}
