//! One run of a tool that prints many results, from its target's delivery to its settlement.

use super::{Bare, medians, with_servers};
use crate::Arguments;
use crate::node::Node;
use std::time::Instant;

const RESULTS: usize = 100_000;
/// A document and a relation for each, and the target's own domain.
const OUTPUTS: usize = 2 * RESULTS + 1;
const TARGET: &str = r#"{"_id": "t1", "dataset": "acme", "dtype": "target", "schema_version": "0.9.0",
    "version": 1, "date_added": "2026-01-01T00:00:00Z", "date_updated": "2026-01-01T00:00:00Z",
    "sources": [], "evidence": [], "data": {"actor": "subfinder", "target": "acme.example"}}"#;

/// Documents a second: the node's, pika's and the bare loop's.
fn round(arguments: &Arguments, broker: &str) -> anyhow::Result<[f64; 3]> {
    let names = (0..RESULTS).map(|number| format!("host-{number}.acme.example"));
    let config = format!(
        "rabbitmq = {{ url = '{broker}', role = 'worker', publish_actor_manifests = false }}
         programs.acme.scope = ['*.acme.example']
         tools.subfinder = {{ bin = '/bin/sh', args = ['-c', 'cat \"$0\"', '{}'] }}",
        arguments.workload("names", names)?.display()
    );
    let (node, bare) = (Node::start_with(arguments, &config)?, Bare::connect(broker)?);
    bare.bind("outputs", "documents", "documents.ingest.*")?;
    bare.bind("finished", "events", "event.scan-finished")?;
    let started = Instant::now();
    bare.publish("actors.subfinder.new.target", &[TARGET.into()], 1)?;
    bare.consume("finished", 1, drop)?;
    let own = OUTPUTS as f64 / started.elapsed().as_secs_f64();
    node.time(|_| Ok(()))?;
    // The others would otherwise fill this queue too.
    bare.delete("starplane.facts")?;
    let [pika, fastest] = arguments.publishers(&bare, broker, &bare.drain("outputs", OUTPUTS)?)?;
    Ok([own, pika, fastest])
}

pub fn run(arguments: &Arguments) -> anyhow::Result<()> {
    with_servers(|broker, _| {
        let [own, pika, bare] = medians((0..arguments.rounds).map(|_| round(arguments, broker)))?;
        let seconds = OUTPUTS as f64 / own / 1e3;
        println!("{RESULTS} results are settled in {seconds:.1} s: {own:.1}k documents a second");
        println!("pika, confirming each: {pika:.2}k/s, and starplane is {:.1}× that", own / pika);
        println!("A bare loop: {bare:.1}k/s, and starplane is {:.0}% of that", 100.0 * own / bare);
        Ok(())
    })
}
