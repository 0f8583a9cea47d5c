//! The parts of the main job, one at a time: `cargo bench -p starplane-bench --bench parts`.

use criterion::{BatchSize, Criterion, Throughput, criterion_group, criterion_main};
use futures_lite::future::block_on;
use starplane_codec::{Chunk, ChunkCursor, Contract, Limits, Selector, Splitter, Supply};
use starplane_pipeline::Plan;
use starplane_pipeline::transform::{Aggregate, Drafts};
use starplane_runtime::{CoreMap, Runtime, Stopped, SystemClock, mailbox};
use starplane_store::{
    Batch, HostDisk, Intent, Options, Origin, Recovered, Routing, Snapshot, Store,
};
use std::hint::black_box;
use std::sync::Arc;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const RECORDS: usize = 2000;

fn plan() -> Plan {
    starplane::link(&starplane::builder(), "").unwrap()
}

fn lines(workload: impl Iterator<Item = String>) -> Vec<String> {
    workload.take(RECORDS).collect()
}

fn chunk_of(text: String) -> Chunk {
    let mut chunk = Chunk { bytes: text.into(), files: vec!["bench".into()], parts: Vec::new() };
    Splitter::new(Limits::default().bytes_max).split(
        &chunk.bytes,
        0,
        Supply::Ended,
        0,
        &mut chunk.parts,
    );
    chunk
}

fn contract(criterion: &mut Criterion) {
    criterion.bench_function("contract/compile", |bencher| bencher.iter(Contract::starintel));
}

fn validate(criterion: &mut Criterion) {
    let (posts, mut group) =
        (lines(starplane_bench::posts(2)), criterion.benchmark_group("validate"));
    let pretty = |line: &String| format!("{:#}\n", line.parse::<serde_json::Value>().unwrap());
    for (name, text) in [
        ("posts", posts.join("\n")),
        ("research", lines(starplane_bench::research(2)).join("\n")),
        ("array", format!("[{}]", posts.join(","))),
        ("pretty", posts.iter().map(pretty).collect()),
        ("all invalid", posts.join("\n").replace("like_count", "like_cuont")),
    ] {
        let mut validator = plan().validator(Limits::default());
        group.throughput(Throughput::Bytes(text.len() as u64)).bench_function(name, |bencher| {
            let check = |text| {
                let (chunk, mut cursor) = (chunk_of(text), ChunkCursor::default());
                while black_box(validator.check_next(&chunk, &mut cursor)).is_some() {}
            };
            bencher.iter_batched(|| text.clone(), check, BatchSize::LargeInput);
        });
    }
}

fn transform(criterion: &mut Criterion) {
    let plan = plan();
    let mut validator = plan.validator(Limits::default());
    let posts = lines(starplane_bench::posts(2).filter(|post| post.contains("https:")));
    let found: Vec<_> = posts
        .iter()
        .map(|post| validator.check(post.as_bytes()).map(|it| (it.dtype, *it.found)).unwrap())
        .collect();
    let mut group = criterion.benchmark_group("transform");
    group.throughput(Throughput::Elements(RECORDS as u64)).bench_function(
        "posts with a link",
        |bencher| {
            bencher.iter(|| {
                let mut drafts = Drafts::default();
                for (post, (dtype, found)) in posts.iter().zip(&found) {
                    let document =
                        starplane_codec::Document { json: post.as_bytes(), dtype: *dtype, found };
                    let allowance = &mut Aggregate::default().begin();
                    plan.route(&document).transforms[0].run(document, allowance, &mut drafts);
                }
                drafts
            });
        },
    );
}

fn batch_of(store: &Store, plan: &Plan, chunk: &Chunk) -> Batch {
    let (mut validator, mut cursor) = (plan.validator(Limits::default()), ChunkCursor::default());
    let mut batch = store.batch(chunk.bytes.clone(), chunk.files.clone());
    while let Some(checked) = validator.check_next(chunk, &mut cursor) {
        let document = checked.verdict.unwrap();
        let routing = Routing { key: document.span(Selector::ID), ..Routing::default() };
        batch.document(document, Intent::Ingest, routing, Origin::default());
    }
    batch.finish()
}

fn store(criterion: &mut Criterion) {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (disk, cores, plan) = (HostDisk::at(directory.path()), CoreMap::for_host(), plan());
    let runtime = Runtime::start(&cores).unwrap();
    let recovered = Recovered::open(disk.clone(), Arc::new(SystemClock), cores.store.len());
    let dispatcher = runtime.dispatcher("store", &cores.store, 1000);
    let store = recovered.unwrap().start(&dispatcher, Options::default(), None).unwrap();
    let commit = |batch| block_on(async { store.submit(batch).await.unwrap().await.unwrap() });
    let (mut posts, mut group) = (starplane_bench::posts(2), criterion.benchmark_group("store"));
    for (name, records) in [("commit one", 1), ("commit a batch", RECORDS)] {
        group.throughput(Throughput::Elements(records as u64)).bench_function(name, |bencher| {
            let mut fresh =
                || chunk_of(posts.by_ref().take(records).collect::<Vec<_>>().join("\n"));
            bencher.iter_batched(
                || batch_of(&store, &plan, &fresh()),
                commit,
                BatchSize::PerIteration,
            );
        });
    }
    let stored = chunk_of(lines(starplane_bench::posts(2)).join("\n"));
    group.bench_function("duplicates", |bencher| {
        bencher.iter_batched(|| batch_of(&store, &plan, &stored), commit, BatchSize::PerIteration);
    });
    block_on(store.close());
    let first = Snapshot::open(disk.clone()).unwrap().documents().unwrap().next().unwrap().unwrap();
    group.throughput(Throughput::Elements(1)).bench_function("open and get", |bencher| {
        bencher.iter(|| Snapshot::open(disk.clone()).unwrap().get(&first.id()).unwrap().unwrap());
    });
}

fn mailboxes(criterion: &mut Criterion) {
    let cores = CoreMap::for_host();
    let runtime = Runtime::start(&cores).unwrap();
    let ((ask, questions), (answer, answers)) = (mailbox::bounded(1), mailbox::bounded(1));
    runtime.dispatcher("echo", &cores.store, 1000).spawn(1, "echo", async move {
        while let Some(()) = questions.recv().await {
            answer.send(()).await?;
        }
        Ok::<_, Stopped>(())
    });
    criterion.bench_function("mailbox/round trip to a parked executor", |bencher| {
        bencher.iter(|| block_on(async { (ask.send(()).await, answers.recv().await) }));
    });
}

criterion_group!(parts, contract, validate, transform, store, mailboxes);
criterion_main!(parts);
