use super::{changed, secret};
use crate::support::{Folder, json_lines, message};
use serde_json::json;

#[test]
fn a_file_is_kept_once_and_is_served_only_to_those_who_may_read_its_document() {
    let folder = Folder::with("%PDF-1.4 minutes");
    let [first, again] =
        [(); 2].map(|()| json_lines(&folder.run("attach in --json --dataset chat").out).remove(0));
    assert_eq!(first, again);
    assert_eq!(
        [&first["data"]["media_type"], &first["data"]["name"], &first["data"]["size_bytes"]],
        [&json!("application/pdf"), &json!("in"), &json!(16)]
    );
    assert!(
        folder
            .shell("sha256sum in")
            .out
            .starts_with(first["data"]["content_hash"].as_str().unwrap())
    );
    assert_eq!(
        folder.run(&format!("attachment {}", first["_id"].as_str().unwrap())).out,
        "%PDF-1.4 minutes"
    );
    let missing = folder.run("attach none in --dataset chat");
    assert!(
        missing.status == 1
            && missing.err.contains("cannot attach none")
            && missing.out.contains("file:"),
        "{missing:?}"
    );

    let node = folder.serve("");
    let (http, narrow) = (
        &node.http,
        node.http.with_key(&folder, "narrow --scope documents:read,documents:write --dataset chat"),
    );
    http.store(&[secret(message("report", ""))]);
    folder.write("large", "x".repeat(3 << 20));
    let hidden = json_lines(&folder.run("attach large --json --to report").out).remove(0);
    let fetch = |http: &crate::support::live::Http, document: &serde_json::Value| {
        http.get(&format!("/api/v1/attachments/{}", document["_id"].as_str().unwrap()))
    };
    assert_eq!([fetch(http, &hidden).text.len(), fetch(&narrow, &first).text.len()], [3 << 20, 16]);
    assert_eq!(fetch(&narrow, &first).headers["content-type"], "application/octet-stream");
    // Knowing a file's hash, or all of its document, does not give the file.
    let forged = changed(hidden.clone(), json!({ "_id": "forged", "handling": {} }));
    narrow.store(std::slice::from_ref(&forged));
    assert_eq!([fetch(&narrow, &hidden).status, fetch(&narrow, &forged).status], [404; 2]);
    let send =
        |query: &str, body| narrow.ask(&format!("POST /api/v1/attachments?{query}"), body).status;
    assert_eq!(
        [
            send("dataset=other", "x"),
            send("to=report", "x"),
            send("dataset=chat", ""),
            send("dataset=chat&name=copy", "%PDF-1.4 minutes")
        ],
        [403, 404, 422, 200]
    );
    assert_eq!(folder.shell("find starplane-data/attachments -type f | wc -l").out.trim(), "2");
    http.ask(&format!("DELETE /document/{}", first["_id"].as_str().unwrap()), "");
    assert_eq!(fetch(http, &first).status, 404);
}
