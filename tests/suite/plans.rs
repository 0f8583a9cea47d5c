//! Linking: what is refused, where and with which fix, and what `check` prints.

use crate::support::Folder;
use crate::support::probes::{Lever, catalog};
use crate::transforms::{DECLARATION, SELECTION};
use starplane::{ConfigError, Plan};
use starplane_runtime::Host;

fn link(folder: &Folder, config: &str) -> Result<Plan, ConfigError> {
    folder.plan_on(&Host::made_up(1, 4, 1), &catalog(&Lever::default()), config)
}

/// Each case is a configuration whose last line is at fault, and part of what must be said of it.
#[track_caller]
pub fn assert_refused(cases: &[(&str, &str)]) {
    let folder = Folder::new();
    for (config, expected) in cases {
        let Err(error) = link(&folder, config) else { panic!("{config} was accepted") };
        assert!(error.file.ends_with("starplane.toml") && !error.fix.is_empty(), "{error}");
        let said = error.to_string().replace("\n ", "");
        assert!(
            error.line == Some(config.lines().count()) && said.contains(expected),
            "{config}\ngave {said}"
        );
    }
}

#[test]
fn unknown_keys_and_wrong_values_are_refused() {
    assert_refused(&[
        ("\ndatadir = 'x'", "`datadir` is not a setting fix: did you mean `data_dir`?"),
        (
            "[domains.cyber]\nCores = [1]",
            "`domains.cyber.Cores` is not a setting fix: did you mean `cores`?",
        ),
        ("[domains.cyber]\ncores = 1", "has the wrong type fix: write a list in square brackets"),
        ("[http]\nlisten = '5000'", "`http.listen` is not an address"),
        ("[http]\nlisten = 127.0.0.1:5000", "write it as TOML"),
        ("[actors.'bbp/default']\nrestart = 'permanant'", "did you mean `permanent`?"),
        ("data_dir = '~/data'", "write `${HOME}`"),
        ("drain_timeout_ms = '30m'", "write milliseconds"),
        ("[domains.bbp.supervision]\nbackoff_min_ms = 9\nbackoff_max_ms = 1", "is less than"),
        (
            "data_dir = '${STARPLANE_SURELY_UNSET}'",
            "uses the variable STARPLANE_SURELY_UNSET, which is not set",
        ),
    ]);
}

#[test]
fn bad_references_are_refused() {
    assert_refused(&[
        ("[domains.threat_intel]", "did you mean `threat-intel`?"),
        ("[actors.sigint]", r#"write `[actors."sigint/default"]`"#),
        (
            "[actors.'sigint/x']\nworkflows = ['activty']",
            "is not an installed workflow fix: did you mean `activity`?",
        ),
        (
            "domains.bbp.enabled = false\nactors.'bbp/x'.workflows = ['nope']",
            "is not an installed workflow",
        ),
        (
            "[actors.'sigint/x']\nservices = ['storage']",
            "choose from `validation`, `normalization`, `persistence`",
        ),
        ("[actors.'sigint/x']\ndepends_on = ['cyber']", "is in another domain"),
        (
            "[datasets.d.routes]\nmessage = { to = 'socmint/forum' }",
            r#"add `[actors."socmint/forum"]`"#,
        ),
        ("[datasets.d.routes]\nmesage = { to = 'socmint' }", "did you mean `message`?"),
        (
            "[datasets.d.routes.message]\nkey = ['data.usr']",
            "which `message` lacks fix: did you mean `user`?",
        ),
        ("[datasets.d.routes.'*']\nkey = ['data.nowhere']", "is a string in no dtype"),
        ("[datasets.d.transforms.url]", "did you mean `urls`?"),
        (
            "actors.'cyber/x'.workflows = ['in-order']\ndatasets.d.routes.host.to = 'cyber/x'",
            "no workflow takes `host`",
        ),
        ("manifests = ['absent.toml']", "cannot be read"),
    ]);
}

#[test]
fn cycles_are_refused() {
    assert_refused(&[
        (
            "actors.'bbp/b'.depends_on = ['bbp/a']\nactors.'bbp/a'.depends_on = ['bbp/b']",
            "bbp/a → bbp/b → bbp/a",
        ),
        (
            "actors.'bbp/default' = { workflows = ['relay'], sends_to = ['cyber'] }\n\
             actors.'cyber/default' = { workflows = ['relay'], sends_to = ['bbp'] }",
            "would never end: a message to",
        ),
    ]);
    let folder = Folder::new();
    folder.write("titles.star", DECLARATION.replace("message@1", "relation@1"));
    let error = link(&folder, SELECTION).err().unwrap();
    assert!(error.line == Some(2) && error.problem.ends_with("relation → relation"), "{error}");
}

#[test]
fn widened_capabilities_are_refused() {
    assert_refused(&[
        (
            "[actors.'bbp/default']\ncapabilities = ['send-messages']",
            "is not a capability that its workflows",
        ),
        ("[actors.'bbp/default']\nsends_to = ['cyber']", "needs the capability `send-messages`"),
        (
            "[actors.'socmint/default']\ncapabilities = []",
            "lacks `emit-documents`, which `urls` needs",
        ),
        ("[actors.'bbp/default']\nservices = ['validation']", "lacks `persistence`"),
        (
            "[datasets.d.transforms.urls]\noutputs_max = 257",
            "would widen `urls`, which declares 256",
        ),
        ("[domains.humint]\nrestricted = false", "can only be turned on"),
    ]);
}

#[test]
fn unbounded_queues_are_refused() {
    let built_in = starplane::link(&starplane::builder(), "").unwrap().actors.len() - 1;
    let many: String = (0..63 - built_in).map(|n| format!("\n[actors.'humint/a{n}']")).collect();
    assert_refused(&[
        ("[actors.'bbp/default'.mailbox]\nrecords_max = 0", "must set a bound"),
        ("[actors.'bbp/default'.mailbox]\nbytes_max = 'unbounded'", "must set a bound"),
        ("[actors.'bbp/default'.state]\nkeys_max = -1", "must set a bound"),
        ("[actors.'bbp/default'.mailbox]\noverload = 'block'", "would wait without a deadline"),
        (&many, "past the limit of 62 subdomains"),
    ]);
    // The most that there may be all have cursors that fit the commit mark.
    Folder::new().start(&starplane::builder(), many.rsplit_once('\n').unwrap().0).stop();
}

#[test]
fn impossible_core_maps_are_refused() {
    assert_refused(&[
        (
            "[domains.cyber]\ncores = [6]",
            "`domains.cyber.cores` names CPU 6, but this process may only use 0-3 fix: choose from 0-3",
        ),
        ("[cores]\ncontrol = 0\nstore = [0, 1]", "names CPU 0, which is reserved for control"),
        ("[cores]\nbridges = []", "names no CPU"),
        (
            "domains.cyber.cores = [1]\nactors.'cyber/x'.cores = [2]",
            "some of its domain's CPUs, which are 1",
        ),
    ]);
}

#[test]
fn a_fault_in_a_declaration_is_named_by_its_own_file_and_line() {
    let folder = Folder::new();
    for (old, new, line, expected) in [
        ("128))))", "128)))", 2, "is never closed"),
        ("128))))", "128)))) (actor more ())", 11, "has a second form"),
        ("(actor titles", "(spec-library titles", 2, "beyond the subset"),
        ("(bounded 256)", "unbounded", 8, "has no bound"),
        (":restart permanent", "", 3, "`:restart` is missing"),
        (":restart permanent", ":restart permanent :restart permanent", 7, "is given twice"),
        ("message@1", "mesage@1", 5, "did you mean `message`?"),
        ("message@1", "message@2", 5, "is not a StarIntel type"),
        ("65536", "6.5e4", 11, "is not a whole decimal number"),
        ("65536", "0", 11, "write a number from 1 up"),
        ("1.0.0", r"1\q", 10, "is not an escape"),
        ("native", &"(".repeat(100_000), 3, "nest more than 128 deep"),
    ] {
        folder.write("titles.star", DECLARATION.replace(old, new));
        let error = link(&folder, SELECTION).err().unwrap();
        assert!(
            error.file.ends_with("titles.star")
                && error.line == Some(line)
                && error.to_string().contains(expected),
            "{error}"
        );
    }
}

#[test]
fn manifests_are_read_from_folders_and_declare_each_thing_once() {
    let folder = Folder::new();
    folder.write(
        "manifests/A.TOML",
        "\u{feff}[datasets.d.routes]\r\n'*' = { to = 'humint', key = ['data.case_id'] }\r\n",
    );
    folder.write("manifests/notes.txt", "not a manifest");
    let plan = link(&folder, "manifests = ['manifests']").unwrap();
    let route = plan
        .route_list()
        .into_iter()
        .find(|it| it.dataset == "d" && it.dtypes.contains(&"event".into()))
        .unwrap();
    assert_eq!(
        (&*route.to, route.key.join(" "), route.restricted),
        ("humint/default", "data.case_id _id".into(), true)
    );
    for (text, expected) in
        [("\n[datasets.d]", "A.TOML:1"), ("\n[http]", "does not belong in a manifest")]
    {
        folder.write("manifests/b.toml", text);
        let error = link(&folder, "manifests = ['manifests']").err().unwrap();
        assert!(
            error.file.ends_with("b.toml")
                && error.line == Some(2)
                && error.problem.ends_with(expected),
            "{error}"
        );
    }
}

#[test]
fn the_operators_route_for_any_dtype_comes_before_those_that_are_built_in() {
    let plan = link(
        &Folder::new(),
        "datasets.'*'.routes.'*'.to = 'humint'\ndomains.humint.enabled = false",
    )
    .unwrap();
    assert!(
        plan.is_restricted(false, "any", "message") && plan.is_restricted(false, "any", "claim")
    );
}

#[test]
fn check_prints_the_plan_and_starts_nothing() {
    let (folder, examples) = (Folder::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/config"));
    for (example, expected) in [
        ("node.toml", "→ sigint/air by data.observer_id"),
        ("32-cores.toml", "sigint        18-23"),
    ] {
        let ran = folder.shell(&format!("$starplane check --config '{examples}/{example}'"));
        assert!(ran.status == 0 && ran.err.is_empty() && ran.out.contains(expected), "{ran:?}");
    }
    assert!(
        folder
            .run("check --graphviz")
            .out
            .contains(r#"store -> "sigint/default" [label="*: observation"];"#)
    );
    folder.write("bad.toml", "[cores]\ncontrl = 0");
    let expected =
        "error: bad.toml:2: `cores.contrl` is not a setting\n  fix: did you mean `control`?\n";
    for command in ["check", "run", "ingest bad.toml"] {
        let ran = folder.run(&format!("{command} --config bad.toml"));
        assert_eq!((ran.status, &*ran.err), (2, expected));
    }
    assert!(!folder.path("starplane-data").exists());
}
