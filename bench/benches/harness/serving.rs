//! HTTP requests that each wait for their answer, and an idle node.

use crate::node::Node;
use crate::{Arguments, median};
use serde_json::Value;

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    println!("| Requests | Connections | Documents a second |\n|---|---|---|");
    compare_requests(arguments)?;
    let node = Node::start(arguments)?;
    println!("\nIdle, with an empty store: {}", node.idle()?);
    node.stream(
        &arguments.workload("few-posts", starplane_bench::posts(arguments.seed).take(200_000))?,
    )?;
    println!("Idle, after 200,000 posts: {}", node.idle()?);
    drop(node);
    arguments.fresh_store().map(drop)
}

fn compare_requests(arguments: &Arguments) -> anyhow::Result<()> {
    let posts: Vec<_> = starplane_bench::posts(arguments.seed).take(400_000).collect();
    let each = |post: &String| ("POST /api/v1/documents".to_owned(), post.clone());
    let bulk = |posts: &[String]| {
        ("POST /api/v1/documents/bulk".to_owned(), format!("[{}]", posts.join(",")))
    };
    let get = |post: &String| {
        let id = post.parse::<Value>().expect("it is JSON")["_id"].take();
        (format!("GET /api/v1/documents/{}", id.as_str().expect("it is text")), String::new())
    };
    let few = arguments.workload("some-posts", posts[..40_000].iter().cloned())?;
    let cases: [(_, _, Vec<_>, _); _] = [
        ("`POST` of one document", 1, posts[..2000].iter().map(each).collect(), 1),
        ("`POST` of one document", 64, posts[..40_000].iter().map(each).collect(), 1),
        ("Bulk `POST` of 500", 1, posts[..200_000].chunks(500).map(bulk).collect(), 500),
        ("Bulk `POST` of 500", 8, posts.chunks(500).map(bulk).collect(), 500),
        ("`GET` of one document", 1, posts[..10_000].iter().map(get).collect(), 1),
        ("`GET` of one document", 64, posts[..40_000].iter().map(get).collect(), 1),
    ];
    for (name, connections, requests, size) in cases {
        let round = |_| {
            let node = Node::start(arguments)?;
            if name.contains("GET") {
                node.stream(&few)?;
            }
            node.time(|node| node.ask_all(connections, &requests))
        };
        let seconds = median((0..arguments.rounds).map(round).collect::<anyhow::Result<_>>()?);
        println!(
            "| {name} | {connections} | {:.1}k |",
            (requests.len() * size) as f64 / seconds / 1e3
        );
    }
    Ok(())
}
