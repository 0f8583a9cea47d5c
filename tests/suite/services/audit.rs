use super::secret;
use crate::support::{Folder, json_lines, message};
use rustix::process::Signal;

const CASE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/case");

#[test]
fn the_audit_log_has_changes_and_restricted_reads_and_shows_an_edit() {
    let (folder, config) = (Folder::new(), |host| format!("[programs.acme]\nscope = ['{host}']"));
    let node = folder.serve(&config("a.example.test"));
    let analyst = node.http.with_key(
        &folder,
        "analyst --scope documents:read,search:read,documents:restricted --dataset chat",
    );
    node.http.store(&[message("open", "ferry"), secret(message("closed", "ferry"))]);
    assert_eq!(
        [analyst.get("/document/open").status, analyst.get("/document/closed").status],
        [200; 2]
    );
    analyst.answer("/search?q=ferry");
    folder.run("key revoke analyst");
    folder.run("get open closed");
    folder.run("export");
    node.end(Signal::TERM);
    folder.serve(&config("a.example.test")).end(Signal::TERM);
    folder.serve(&config("b.example.test")).end(Signal::TERM);

    let lines = json_lines(&folder.run("audit").out);
    let brief = lines.iter().map(|it| {
        format!(
            "{} {}",
            it["who"].as_str().unwrap().split(' ').next().unwrap(),
            it["action"].as_str().unwrap()
        )
    });
    let expected = "owner configuration.changed, owner scope.changed, owner key.created, owner key.created, analyst restricted.read, \
        analyst restricted.read, owner key.revoked, owner restricted.read, owner restricted.read, owner configuration.changed, owner scope.changed";
    assert_eq!(Vec::from_iter(brief).join(", "), expected);
    assert_eq!(
        [&lines[4]["details"]["ids"][0], &lines[10]["details"][0]["scope"][0]],
        ["closed", "b.example.test"]
    );

    folder.run(&format!("ingest --format report {CASE}"));
    let report = json_lines(&folder.run("review list --json").out).remove(0);
    folder.run(&format!("review approve {}", report["id"].as_str().unwrap()));
    let whole = folder.run("audit");
    let last = json_lines(&whole.out).pop().unwrap();
    assert_eq!(
        (whole.status, &last["action"], &last["details"]["id"]),
        (0, &"review.approved".into(), &report["id"])
    );
    assert!(!whole.out.contains(&analyst.key));

    folder.shell("sed -i 5d starplane-data/audit.log");
    let cut = folder.run("audit");
    assert!(
        cut.status == 1 && cut.err.lines().count() == 1 && cut.err.contains("line 5"),
        "{cut:?}"
    );
}
