//! `extract.http-url.v1` on other projects' cases. They follow other policies in places, so
//! `tests/url-differences.txt` lists each case where we differ, and why. Nothing in them is
//! contacted.

use crate::support::{json_lines, message, shared};
use serde_json::Value;
use starplane_codec::Limits;
use starplane_pipeline::Plan;
use starplane_pipeline::transform::{Aggregate, Drafts};
use std::collections::BTreeSet;
use std::sync::LazyLock;

static PLAN: LazyLock<Plan> = LazyLock::new(|| starplane::link(&starplane::builder(), "").unwrap());

/// A case's number in its file, its text, and the links that its authors expect.
type Case = (usize, String, Vec<String>);

/// Each link in `text`: as it is written there, and in normal form.
fn links(text: &str) -> Vec<(String, String)> {
    let (source, mut drafts) = (message("m", text).to_string(), Drafts::default());
    let mut validator = PLAN.validator(Limits::default());
    let document = validator.check(source.as_bytes()).unwrap();
    let allowance = &mut Aggregate::default().begin();
    let urls = PLAN.route(&document).transforms.iter().find(|it| it.name() == "urls").unwrap();
    assert!(!urls.run(document, allowance, &mut drafts).failed);
    let documents: Vec<Value> =
        drafts.iter().map(|draft| serde_json::from_slice(draft.json).unwrap()).collect();
    let link = |[url, relation]: &[Value; 2]| {
        let edge = |end| relation["provenance"]["metadata"]["span"][end].as_u64().unwrap() as usize;
        (text[edge(0)..edge(1)].into(), url["data"]["url"].as_str().unwrap().into())
    };
    documents.as_chunks().0.iter().map(link).collect()
}

fn has_scheme(link: &str) -> bool {
    ["http://", "https://"].iter().any(|scheme| link.to_lowercase().starts_with(scheme))
}

fn as_written(text: &str) -> Vec<String> {
    links(text).into_iter().map(|(written, _)| written).collect()
}

/// Requires that the cases where `find` differs are exactly those listed for `sample`.
#[track_caller]
fn assert_differences(sample: &str, cases: Vec<Case>, count: usize, find: fn(&str) -> Vec<String>) {
    let lines = include_str!("../url-differences.txt")
        .lines()
        .filter_map(|line| line.strip_prefix("  ")?.strip_prefix(sample));
    let mut listed: BTreeSet<usize> =
        lines.flat_map(str::split_whitespace).map(|number| number.parse().unwrap()).collect();
    let mut unlisted = String::new();
    for (number, text, expected) in &cases {
        let (expected, found): (Vec<_>, _) =
            (expected.iter().filter(|it| has_scheme(it)).cloned().collect(), find(text));
        if found != expected && !listed.remove(number) {
            unlisted += &format!("{sample} {number}: {text:?} gives {found:?}, not {expected:?}\n");
        }
    }
    assert!(
        unlisted.is_empty() && listed.is_empty(),
        "not listed:\n{unlisted}listed, but the same: {listed:?}"
    );
    assert_eq!(cases.len(), count);
}

#[test]
fn web_platform_tests() {
    let Some(text) = shared("samples/url/wpt-urltestdata-http.json") else { return };
    let all: Vec<Value> = serde_json::from_str(&text).unwrap();
    let case = |(number, case): (usize, &Value)| {
        // The others are relative, or lean on a browser to supply the slashes.
        let input = case["input"].as_str().filter(|input| has_scheme(input.trim()))?;
        let part = |name| case[name].as_str();
        let link = part("href").map(|_| {
            format!(
                "{}//{}",
                part("protocol").unwrap(),
                ["host", "pathname", "search", "hash"].map(|it| part(it).unwrap()).concat()
            )
        });
        Some((number, input.to_owned(), link.into_iter().collect()))
    };
    let normal = |text: &str| links(text).into_iter().map(|(_, normal)| normal).collect();
    assert_differences("wpt", (1..).zip(&all).filter_map(case).collect(), 354, normal);
}

#[test]
fn twitter_text() {
    let Some(text) = shared("samples/url-in-prose/twitter-text-extract.yml") else { return };
    let tests = yaml_rust2::YamlLoader::load_from_str(&text).unwrap().remove(0);
    let groups =
        ["urls", "urls_with_indices", "urls_with_directional_markers", "tco_urls_with_params"];
    let all = groups.iter().flat_map(|&group| tests["tests"][group].as_vec().unwrap());
    let cases = (1..).zip(all).map(|(number, case)| {
        let links = case["expected"]
            .as_vec()
            .unwrap()
            .iter()
            .map(|link| link.as_str().or(link["url"].as_str()));
        (
            number,
            case["text"].as_str().unwrap().into(),
            links.map(|link| link.unwrap().into()).collect(),
        )
    });
    assert_differences("twitter", cases.collect(), 108, as_written);
}

#[test]
fn github_flavoured_markdown() {
    let Some(text) = shared("samples/url-in-prose/gfm-autolink.ndjson") else { return };
    let cases = (1..).zip(json_lines(&text)).map(|(number, case)| {
        // Most of these links are bare hosts, which are given the scheme that we need.
        let text = case["markdown"].as_str().unwrap().replace("www.", "http://www.");
        let anchors = case["html"].as_str().unwrap().split("href=\"").skip(1);
        (
            number,
            text,
            anchors.map(|rest| rest.split('"').next().unwrap().replace("&amp;", "&")).collect(),
        )
    });
    let all_of_each_line = |text: &str| text.lines().flat_map(as_written).collect();
    assert_differences("gfm", cases.collect(), 11, all_of_each_line);
}

#[test]
fn linkify_it() {
    let lines = |text: String| -> Vec<_> {
        let uncommented = text.lines().map(|line| if line.starts_with('%') { "" } else { line });
        (1..).zip(uncommented.map(String::from)).collect()
    };
    let Some(links) = shared("samples/url-in-prose/linkify-it-links.txt").map(lines) else {
        return;
    };
    let groups = links.split(|(_, line)| line.is_empty()).filter(|group| !group.is_empty());
    let cases = groups
        .map(|group| (group[0].0, group[0].1.clone(), vec![group[group.len() - 1].1.clone()]));
    assert_differences("linkify", cases.collect(), 117, as_written);

    let Some(others) = shared("samples/url-in-prose/linkify-it-not-links.txt").map(lines) else {
        return;
    };
    let cases = others
        .into_iter()
        .filter(|(_, line)| !line.is_empty())
        .map(|(number, line)| (number, line, vec![]));
    assert_differences("not-links", cases.collect(), 38, as_written);
}

#[test]
fn unicode_link_detection() {
    let Some(text) = shared("samples/url-in-prose/uts58-LinkDetectionTest.txt") else { return };
    let lines = (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'));
    let cases = lines.map(|(number, line)| {
        // Bare hosts are given the scheme that we need.
        let line = line.replace("⸠example.com", "⸠https://example.com");
        let links =
            line.split('⸠').skip(1).map(|rest| rest.split('⸡').next().unwrap().into()).collect();
        (number, line.replace(['⸠', '⸡'], ""), links)
    });
    assert_differences("uts58", cases.collect(), 66, as_written);
}
