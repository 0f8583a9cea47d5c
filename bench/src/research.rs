//! Research documents of about 2.9 KB: many short fields, a mix of dtypes, and keys mostly sorted,
//! so that `data` comes before `dtype`.

use crate::value::{Order, Style, Value, object};
use crate::words::{link, phrase, score, slug, time, word};
use fastrand::Rng;

/// An endless stream of research documents with random IDs.
pub fn research(seed: u64) -> impl Iterator<Item = String> {
    let mut rng = Rng::with_seed(seed);
    std::iter::repeat_with(move || document(&mut rng))
}

fn some<T>(rng: &mut Rng, most: u8, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.u8(1..=most)).map(|_| make(rng)).collect()
}

fn reference(rng: &mut Rng) -> String {
    format!("starintel:{}:{}", word(rng), slug(rng, 3..=6))
}

fn document(rng: &mut Rng) -> String {
    let (dtype, data) = data(rng);
    let id = format!("starintel:{dtype}:{}-{:020x}", slug(rng, 2..=5), rng.u128(..1 << 80));
    let mut document = object! {
        "_id": id.clone(),
        "dataset": slug(&mut Rng::with_seed(rng.u64(..20)), 1..=3),
        "dtype": dtype,
        "schema_version": "0.9.0",
        "version": 1u32,
        "date_added": time(rng),
        "date_updated": time(rng),
        "title": phrase(rng, 3..=10),
        "summary": phrase(rng, 6..=40) + if rng.u8(..8) == 0 { " – \"sic\"" } else { "." },
        "description": "",
        "status": word(rng),
        "language": "en",
        "aliases": Value::NOTHING,
        "attachments": Value::NOTHING,
        "evidence": Value::NOTHING,
        "identifiers": Value::NOTHING,
        "keywords": Value::NOTHING,
        "labels": Value::NOTHING,
        "notes": Value::NOTHING,
        "extensions": object! {},
        "geospatial": object! {},
        "lineage": object! {},
        "tags": some(rng, 6, |rng| slug(rng, 1..=3)),
        "related_ids": some(rng, 3, reference),
        "sources": some(rng, 2, source),
        "assessment": object! {
            "confidence": score(rng),
            "completeness": score(rng),
            "source_reliability": score(rng),
        },
        "handling": object! {
            "handling": slug(rng, 2..=3),
            "pii": false,
            "sensitive": false,
            "visibility": "public",
        },
        "provenance": object! {
            "agent": slug(rng, 2..=4),
            "collector": slug(rng, 2..=4),
            "collector_type": slug(rng, 2..=3),
            "method": phrase(rng, 3..=6),
            "pipeline": slug(rng, 3..=4),
            "run_id": slug(rng, 4..=6),
            "software_version": "1.9.1",
        },
        "quality": object! { "validation_status": slug(rng, 1..=3), "validator": slug(rng, 2..=4) },
        "temporal": object! { "collected_at": time(rng), "observed_at": time(rng) },
        "verification": object! {
            "methods": some(rng, 2, |rng| phrase(rng, 2..=5)),
            "status": slug(rng, 1..=2),
            "verified": rng.bool(),
            "verified_at": time(rng),
        },
        "data": data,
    };
    let workflow = object! {
        "max_depth": 4u32,
        "priority": score(rng),
        "queue": word(rng),
        "root_target_id": reference(rng),
    };
    document.add(
        "workflow",
        if rng.bool() {
            workflow
        } else {
            object! {}
        },
    );
    if rng.u8(..3) == 0 {
        document.add(
            "schema_org",
            object! { "@context": "https://vocabulary.example/", "@id": id, "@type": word(rng) },
        );
    }
    let order = if rng.u8(..30) == 0 { Order::AsBuilt } else { Order::Sorted };
    document.spelled(
        Style { order, spaced: false, escapes_non_ascii: false, escapes_slashes: false },
        rng,
    )
}

fn source(rng: &mut Rng) -> Value {
    let url = link(rng);
    object! {
        "access_method": phrase(rng, 1..=2),
        "credibility": score(rng),
        "kind": slug(rng, 2..=3),
        "publisher": phrase(rng, 2..=4),
        "retrieved_at": time(rng),
        "source_id": format!("sha256:{:032x}{:032x}", rng.u128(..), rng.u128(..)),
        "title": phrase(rng, 3..=9),
        "uri": url.clone(),
        "url": url,
    }
}

fn data(rng: &mut Rng) -> (&'static str, Value) {
    match rng.u8(..100) {
        ..45 => ("relation", relation(rng)),
        45..66 => ("person", person(rng)),
        66..85 => ("target", target(rng)),
        85..95 => (
            "org",
            object! {
                "name": phrase(rng, 2..=5),
                "org_type": phrase(rng, 1..=3),
                "website": link(rng),
            },
        ),
        95..98 => (
            "claim",
            object! {
                "claim": phrase(rng, 10..=40),
                "certainty": score(rng),
                "subject_ids": some(rng, 4, reference),
            },
        ),
        _ => (
            "analysis",
            object! {
                "question": phrase(rng, 8..=20),
                "findings": some(rng, 40, |rng| phrase(rng, 10..=40)),
            },
        ),
    }
}

fn relation(rng: &mut Rng) -> Value {
    object! {
        "subject": reference(rng),
        "predicate": slug(rng, 1..=2),
        "object": reference(rng),
        "inverse_predicate": slug(rng, 2..=4),
        "relation_type": word(rng),
        "active": true,
        "directed": true,
        "confidence": score(rng),
        "qualifiers": object! { "role": word(rng), "status": word(rng), "seen_at": link(rng) },
    }
}

fn person(rng: &mut Rng) -> Value {
    object! {
        "full_name": phrase(rng, 2..=3),
        "fname": word(rng),
        "lname": word(rng),
        "bio": phrase(rng, 5..=40),
        "positions": some(rng, 3, |rng| phrase(rng, 2..=5)),
        "professional_affiliations": some(rng, 3, |rng| phrase(rng, 2..=4)),
    }
}

fn target(rng: &mut Rng) -> Value {
    object! {
        "target": phrase(rng, 2..=5),
        "target_type": word(rng),
        "actor": slug(rng, 1..=3),
        "research_question": phrase(rng, 10..=30),
        "objectives": some(rng, 5, |rng| phrase(rng, 4..=10)),
        "seed_ids": some(rng, 3, reference),
        "depth": rng.u32(..5),
        "priority": score(rng),
        "recurring": false,
    }
}
