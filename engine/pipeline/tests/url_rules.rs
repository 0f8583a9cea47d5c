//! The frozen rules of `extract.http-url.v1`: a fixture for each. A change here needs a `v2`.

use serde_json::{Value, json};
use starplane_pipeline::transform::{
    Aggregate, Definition, Drafts, HttpUrl, Limit, Limits, Report,
};
use starplane_pipeline::{Catalog, Config, Overrides, Plan};
use starplane_runtime::Host;
use std::sync::LazyLock;

static PLAN: LazyLock<Plan> = LazyLock::new(|| limited(Limits::default()));

fn source(dtype: &str, data: Value) -> Value {
    json!({
        "_id": "source", "dataset": "demo", "dtype": dtype, "schema_version": "0.9.0", "version": 3,
        "date_added": "2026-01-01T00:00:00Z", "date_updated": "2026-02-02T00:00:00+01:00",
        "sources": [{ "name": "feed" }], "evidence": [], "data": data,
    })
}

fn message(text: &str) -> String {
    source("message", json!({ "content": text })).to_string()
}

/// Every document that a source gives, each of which must be valid.
fn derive(plan: &Plan, source: &str) -> (Vec<Value>, Report) {
    let (mut validator, mut drafts) = (plan.validator(plan.limits), Drafts::default());
    let document = validator.check(source.as_bytes()).unwrap();
    let (binding, allowance) =
        (plan.route(&document).transforms.first(), &mut Aggregate::default().begin());
    let report = binding.map(|it| it.run(document, allowance, &mut drafts));
    let parse = |draft: starplane_pipeline::transform::Draft| {
        validator.check(draft.json).unwrap();
        serde_json::from_slice(draft.json).unwrap()
    };
    (drafts.iter().map(parse).collect(), report.unwrap_or_default())
}

fn urls_of(documents: &[Value]) -> Vec<&str> {
    documents.iter().step_by(2).map(|url| url["data"]["url"].as_str().unwrap()).collect()
}

fn limited(limits: Limits) -> Plan {
    let catalog = Catalog::default().transform(Definition { limits, ..HttpUrl::definition() });
    Plan::link(&Config::built_in(&catalog).unwrap(), &Host::made_up(1, 1, 1), &Overrides::default())
        .unwrap()
}

/// Each text gives these URLs, separated by spaces.
#[track_caller]
fn assert_urls(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(urls_of(&derive(&PLAN, &message(text)).0).join(" "), *expected, "in {text:?}");
    }
}

#[track_caller]
fn assert_malformed(texts: &[&str]) {
    for text in texts {
        let (documents, report) =
            derive(&PLAN, &message(&format!("{text} and https://ok.example")));
        assert_eq!(
            (urls_of(&documents), report.malformed),
            (vec!["https://ok.example/"], 1),
            "in {text:?}"
        );
    }
}

#[test]
fn upstreams_one_case_gives_a_url_and_a_relation_with_field_and_span() {
    let limits = Limits { candidates_max: 8, outputs_max: 8, ..Limits::default() };
    let (documents, report) =
        derive(&limited(limits), &message("see https://Example.COM/a?x=1, then continue"));
    let url_id = starplane_codec::id::url("demo", "https://example.com/a?x=1");
    let date = "2026-02-02T00:00:00+01:00";
    let url = json!({
        "_id": url_id, "dataset": "demo", "dtype": "url", "schema_version": "0.9.0", "version": 1,
        "date_added": date, "date_updated": date, "sources": [], "evidence": [],
        "provenance": { "transform": "extract.http-url.v1" },
        "data": { "url": "https://example.com/a?x=1", "scheme": "https", "host": "example.com", "path": "/a", "query": "x=1" },
    });
    let digest = Definition { limits, ..HttpUrl::definition() }.digest();
    let relation = json!({
        "_id": starplane_codec::id::relation("demo", "source", "mentions", &url_id),
        "dataset": "demo", "dtype": "relation", "schema_version": "0.9.0", "version": 3,
        "date_added": date, "date_updated": date, "sources": [], "evidence": [],
        "lineage": { "source_document_ids": ["source"], "transform": "extract.http-url.v1" },
        "provenance": {
            "transform": "extract.http-url.v1",
            "metadata": { "selector": "data.content", "span": [4, 29], "source_version": 3, "definition_digest": digest },
        },
        "data": { "subject": "source", "predicate": "mentions", "object": url_id, "directed": true },
    });
    assert_eq!(documents, [url, relation]);
    assert_eq!(report, Report { candidates: 1, outputs: 2, ..Report::default() });
    assert_ne!(digest, HttpUrl::definition().digest());
}

#[test]
fn default_selectors() {
    for (dtype, field, found) in [
        ("message", "content", 2),
        ("social-media-post", "content", 2),
        ("user", "bio", 2),
        ("person", "bio", 2),
        ("org", "bio", 2),
        ("email-message", "body", 2),
        ("email-message", "content", 2),
        ("email-message", "subject", 0),
        ("entity", "bio", 0),
        ("document", "body", 0),
    ] {
        let source = source(dtype, json!({ field: "https://a.example" })).to_string();
        assert_eq!(derive(&PLAN, &source).0.len(), found, "{dtype} {field}");
    }
}

#[test]
fn text_is_read_after_json_unescaping() {
    let source =
        message("TEXT").replace("TEXT", r"\u00e9 \u0068ttps\u003a\/\/a.example\/\u00e9\nmore");
    let documents = derive(&PLAN, &source).0;
    assert_eq!(urls_of(&documents), ["https://a.example/%C3%A9"]);
    assert_eq!(documents[1]["provenance"]["metadata"]["span"], json!([3, 23]));
}

#[test]
fn default_limits() {
    let links = |count| (0..count).map(|n| format!("https://a.example/{n} ")).collect::<String>();
    let ending = |text: &str| {
        Some(derive(&PLAN, &message(text)).1).map(|it| (it.outputs, it.limit)).unwrap()
    };
    assert_eq!(ending(&links(128)), (256, None));
    assert_eq!(ending(&links(129)), (256, Some(Limit::Outputs)));
    assert_eq!(ending(&links(1).repeat(256)), (2, None));
    assert_eq!(ending(&links(1).repeat(257)), (2, Some(Limit::Candidates)));
    let padded = |bytes: usize| " ".repeat(bytes - links(1).len()) + &links(1);
    assert_eq!(ending(&padded(256 << 10)), (2, None));
    assert_eq!(ending(&padded((256 << 10) + 2)), (0, Some(Limit::InputBytes)));
}

#[test]
fn start() {
    assert_urls(&[
        ("HTTP://a.example hTtPs://b.example", "http://a.example/ https://b.example/"),
        ("xhttp://a.example 1http://a.example git+https://a.example", ""),
        (
            "_http://a.example 見https://b.example link:http://c.example",
            "http://a.example/ https://b.example/ http://c.example/",
        ),
        ("ftp://a.example www.a.example //a.example http:a.example http:/a.example", ""),
        ("https://a.example/web/https://b.example/", "https://a.example/web/https://b.example/"),
        ("https://a.example?to=http://b.example", "https://a.example/?to=http://b.example"),
    ]);
}

#[test]
fn end() {
    for terminator in " \n\t\u{a0}\u{3000}\u{2028}\0\u{7f}\u{200b}\u{200d}\u{202e}\u{feff}<>\"`“”‘’«»‹›、。，！？：；)]}）」】".chars() {
        assert_urls(&[(&format!("https://a.example/x{terminator}y"), "https://a.example/x")]);
    }
    assert_urls(&[
        ("(https://a.example/x_(y))", "https://a.example/x_(y)"),
        ("[text](https://a.example/x) more", "https://a.example/x"),
        ("https://a.example/「x」」", "https://a.example/%E3%80%8Cx%E3%80%8D"),
        ("https://a.example/x,y;z", "https://a.example/x,y;z"),
    ]);
}

#[test]
fn a_host_ends_at_what_no_host_can_hold() {
    assert_urls(&[
        ("https://a.example,https://b.example", "https://a.example/ https://b.example/"),
        ("https://a.example😀 https://b.example's", "https://a.example/ https://b.example/"),
        ("https://a.example,write to me@b.example", "https://a.example/"),
        (
            "https://a.example:81,me@b.example (https://c.example)@me/x",
            "https://a.example:81/ https://c.example/",
        ),
        ("https://a.example,me@b.example", "https://a.example/"),
        (r"https://a.example\@b.example/", "https://a.example/"),
        ("https://a.example:8080,next", "https://a.example:8080/"),
        ("https://a.example・https://b.example", "https://a.example/ https://b.example/"),
        ("https://a.example日本語", "https://a.example/"),
    ]);
    assert_malformed(&[
        "https://www.evil[.]example/x",
        "https://evil(DOT)example",
        "https://www.evil [.] example",
        r"https://www.evil\.example",
        "https://api.{env}.example",
        "http:///x",
        "https://*.a.example",
    ]);
}

#[test]
fn trimming() {
    assert_urls(&[
        ("https://a.example/x.,;:!?'*", "https://a.example/x"),
        ("**https://a.example**.", "https://a.example/"),
        ("https://a.example/x... https://a.example/y؟", "https://a.example/x https://a.example/y"),
        ("https://a.example/x-_~/", "https://a.example/x-_~/"),
    ]);
    assert_malformed(&["https://a.example/lo…", "https://a.exa…", "https://a.example/lo…."]);
}

#[test]
fn percent_escapes() {
    assert_urls(&[(
        "https://%61.example/%7e%41%2f%e9?%2d%3d#%5f%20",
        "https://a.example/~A%2F%E9?-%3D#_%20",
    )]);
    assert_malformed(&[
        "https://a.example/%",
        "https://a.example/100%x",
        "https://a.example/?%4",
        "https://a%2.example",
        "https://a%2Fb.example",
    ]);
}

#[test]
fn port() {
    assert_urls(&[
        (
            "http://a.example:80/ https://a.example:443 https://a.example:/x",
            "http://a.example/ https://a.example/ https://a.example/x",
        ),
        (
            "http://a.example:443 https://a.example:00080 http://a.example:65535",
            "http://a.example:443/ https://a.example:80/ http://a.example:65535/",
        ),
    ]);
    assert_malformed(&[
        "https://a.example:65536",
        "https://a.example:99999999999999999999/",
        "https://a.example:80x",
    ]);
    let data = &derive(&PLAN, &message("http://[::1]:81/p#f")).0[0]["data"];
    assert_eq!(
        *data,
        json!({ "url": "http://[::1]:81/p#f", "scheme": "http", "host": "[::1]", "port": 81, "path": "/p", "fragment": "f" })
    );
}

#[test]
fn path_query_and_fragment() {
    assert_urls(&[
        ("https://a.example?q https://a.example#f", "https://a.example/?q https://a.example/#f"),
        (
            "https://a.example/A/./b/../C//?b=2&a=1#Top",
            "https://a.example/A/./b/../C//?b=2&a=1#Top",
        ),
        (
            "https://a.example/x https://a.example/x/ https://a.example/X",
            "https://a.example/x https://a.example/x/ https://a.example/X",
        ),
        (
            r"https://a.example/é😀[a]{b}|^\?[c]#d#e",
            "https://a.example/%C3%A9%F0%9F%98%80%5Ba%5D%7Bb%7D%7C%5E%5C?%5Bc%5D#d%23e",
        ),
    ]);
}

#[test]
fn a_url_has_the_form_that_its_id_is_made_from() {
    assert_urls(&[("https://a.example./x?#  https://a.example/x", "https://a.example/x")]);
    let mut source =
        source("message", json!({ "content": "HTTPS://Example.COM:443/a/../%7eb?q=%41%2f" }));
    source["dataset"] = json!("demo");
    assert_eq!(
        derive(&PLAN, &source.to_string()).0[0]["_id"],
        "url:31574b32c9eedf42fb0fb97659f98499b203b3069d5ee06350b4c63ea7848ad3"
    );
}

#[test]
fn idna() {
    assert_urls(&[
        (
            "https://BÜCHER.example https://faß.example",
            "https://xn--bcher-kva.example/ https://xn--fa-hia.example/",
        ),
        (
            "https://例え.テスト/ https://ｅｘ.example",
            "https://xn--r8jz45g.xn--zckzah/ https://ex.example/",
        ),
        (
            "https://_dmarc.a_b.example https://r3---sn.example",
            "https://_dmarc.a_b.example/ https://r3---sn.example/",
        ),
    ]);
    let long = format!("https://{}.example", "a".repeat(64));
    assert_malformed(&[
        "https://xn--a.example",
        "https://a..example",
        "https://-a.example",
        "https://aא.example",
        &long,
    ]);
}

#[test]
fn ip_literals() {
    assert_urls(&[
        ("http://[2001:0DB8:0:0:1:0:0:1]:8080/", "http://[2001:db8::1:0:0:1]:8080/"),
        ("[http://[::FFFF:192.0.2.1]]", "http://[::ffff:192.0.2.1]/"),
        ("http://0xC0.0.02.1 http://3221225985", "http://0xc0.0.02.1/ http://3221225985/"),
    ]);
    assert_malformed(&[
        "http://[fe80::1%25eth0]/",
        "http://[::1",
        "http://[v1.x]/",
        "http://2001:db8::1/",
        "http://2001::1",
    ]);
}

#[test]
fn userinfo() {
    for text in [
        "https://bank.example@evil.test/",
        "https://me:s3cret@evil.test",
        "https://s3cret;x@evil.test",
        "https://bank.example;@evil.test",
        "https://bank.example,x@evil.test/",
        "https://bank.example,x:s3cret@evil.test",
        "https://me@s3cret:p,w@evil.test",
    ] {
        let documents = derive(&PLAN, &message(text)).0;
        assert_eq!(urls_of(&documents), ["https://evil.test/"]);
        assert_eq!(documents[1]["provenance"]["metadata"]["userinfo_removed"], true);
        assert!(
            !["s3cret", "bank"].iter().any(|secret| json!(documents).to_string().contains(secret))
        );
    }
    assert_urls(&[("https://a.example/@me?b@c", "https://a.example/@me?b@c")]);
    assert_malformed(&["https://me:s3/cret@evil.test"]);
}

#[test]
fn long_input() {
    let link = |bytes: usize| format!("https://a.example/{}", "x".repeat(bytes - 18));
    assert_urls(&[(&link(8192), &link(8192))]);
    assert_malformed(&[&link(8193)]);
    let text = "https://a.example/é https://bank.example!x@b.example/long.path ";
    for input_bytes_max in 1..text.len() {
        let (documents, report) =
            derive(&limited(Limits { input_bytes_max, ..Limits::default() }), &message(text));
        let whole: &[&str] = if input_bytes_max > 20 { &["https://a.example/%C3%A9"] } else { &[] };
        assert_eq!((&urls_of(&documents)[..], report.limit), (whole, Some(Limit::InputBytes)));
    }
}

#[test]
fn span() {
    let text = "é😀 (HTTP://me@A.example:80/é!).";
    let span = &derive(&PLAN, &message(text)).0[1]["provenance"]["metadata"]["span"];
    let [start, end] = [0, 1].map(|end| span[end].as_u64().unwrap() as usize);
    assert_eq!(&text[start..end], "HTTP://me@A.example:80/é");
}

#[test]
fn the_first_duplicate_wins_in_selector_order_and_then_by_position() {
    let data = json!({ "content": "http://c.example http://b.example", "body": "x http://b.example http://a.example HTTP://B.example:80" });
    let documents = derive(&PLAN, &source("email-message", data).to_string()).0;
    assert_eq!(
        urls_of(&documents),
        ["http://b.example/", "http://a.example/", "http://c.example/"]
    );
    let metadata = &documents[1]["provenance"]["metadata"];
    assert_eq!((&metadata["selector"], &metadata["span"]), (&json!("data.body"), &json!([2, 18])));
}

#[test]
fn what_limits_count() {
    let text =
        message("http://% http://a.example http://a.example http://b.example http://c.example");
    let report = derive(&limited(Limits { candidates_max: 3, ..Limits::default() }), &text).1;
    assert_eq!(
        report,
        Report {
            candidates: 3,
            malformed: 1,
            outputs: 2,
            limit: Some(Limit::Candidates),
            failed: false
        }
    );
    let (documents, report) =
        derive(&limited(Limits { outputs_max: 5, ..Limits::default() }), &text);
    assert_eq!((documents.len(), report.limit), (4, Some(Limit::Outputs)));
    let (documents, report) =
        derive(&limited(Limits { output_bytes_max: 2000, ..Limits::default() }), &text);
    assert_eq!((documents.len(), report.limit), (2, Some(Limit::OutputBytes)));
}

#[test]
fn no_text_makes_it_fail_and_each_url_is_its_own_normal_form() {
    let pieces = [
        "http://", "HTTPS://", "a", "é", "例", ".", ":", "80", "/", "?", "#", "@", "%", "41", "[",
        "]", "::1", "(", ")", " ", "…", "-", "\\", "。",
    ];
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..20_000 {
        let text: String =
            (0..rng.usize(..14)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        let (documents, report) = derive(&PLAN, &message(&format!("http://{text}")));
        assert!(!report.failed, "{text:?}");
        // In prose, a URL that ends in punctuation would lose it; a fragment protects it.
        for url in urls_of(&documents)
            .into_iter()
            .map(|url| format!("{url}{}z", if url.contains('#') { "" } else { "#" }))
        {
            assert_urls(&[(&url, &url)]);
        }
    }
}
