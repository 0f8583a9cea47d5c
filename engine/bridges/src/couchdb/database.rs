//! One database, over HTTP.

use crate::routes::session::{Break, Session, root};
use bytes::Bytes;
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Certificate, Client, Method, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use serde_json::value::RawValue;
use starplane_pipeline::transport::CouchPlan;
use std::time::Duration;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// A server that says nothing for this long is taken to be down.
const SILENCE: Duration = Duration::from_secs(60);
const JSON: &str = "application/json";

pub(crate) struct Database {
    client: Client,
    /// With any password.
    url: Url,
    /// Without.
    pub address: String,
}

/// What became of one document.
#[derive(PartialEq)]
pub(crate) enum Row {
    Written,
    /// It does not name the revision that is there.
    Conflict,
    /// CouchDB will never take it, for this reason.
    Refused(String),
}

/// CouchDB's words for an error, in a reply or in a row.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Complaint {
    error: String,
    reason: serde_json::Value,
    rev: Option<String>,
}

impl std::fmt::Display for Complaint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.100}: {:.300}", self.error, self.reason.to_string())
    }
}

#[derive(Deserialize)]
struct Found {
    doc: Option<Box<RawValue>>,
    #[serde(default)]
    value: serde_json::Value,
}

/// A page of a database's changes.
#[derive(Deserialize)]
pub(super) struct Changes {
    pub results: Vec<Change>,
    pub last_seq: String,
}

#[derive(Deserialize)]
pub(super) struct Change {
    pub id: String,
    #[serde(default)]
    pub deleted: bool,
    pub doc: Option<Box<RawValue>>,
}

impl Database {
    pub fn new(plan: &CouchPlan, name: &str) -> Session<Self> {
        let build = || {
            let trusted =
                plan.tls.authorities.iter().map(|it| Certificate::from_pem_bundle(it.as_bytes()));
            // Documents go to the server that was named, and to no other.
            let builder = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
            let builder = builder.connect_timeout(CONNECT_TIME).read_timeout(SILENCE);
            match trusted.collect::<Result<Vec<_>, _>>()?.concat() {
                trusted if trusted.is_empty() && plan.server.scheme() == "https" => builder.build(),
                trusted => builder.tls_certs_only(trusted).build(),
            }
        };
        let client = build()
            .map_err(|error| Break::Mistake(format!("cannot set up TLS: {}", root(&error))))?;
        let address = CouchPlan { database: name.into(), ..plan.clone() }.address();
        Ok(Self { client, url: plan.url_of(name), address })
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        query: &[(&str, &str)],
        body: Vec<u8>,
    ) -> Session<(StatusCode, Bytes)> {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("it has a host").extend((!path.is_empty()).then_some(path));
        query.iter().for_each(|(name, value)| _ = url.query_pairs_mut().append_pair(name, value));
        let request =
            self.client.request(method, url).header(ACCEPT, JSON).header(CONTENT_TYPE, JSON);
        let replied = async {
            let reply = request.body(body).send().await?;
            Ok((reply.status(), reply.bytes().await?))
        };
        replied.await.map_err(|error: reqwest::Error| {
            Break::Outage(format!("cannot reach {}: {}", self.address, root(&error.without_url())))
        })
    }

    /// The body of a reply that says that all went well.
    fn parse<T: DeserializeOwned>(&self, (status, body): (StatusCode, Bytes)) -> Session<T> {
        let address = &self.address;
        let complaint = || {
            serde_json::from_slice::<Complaint>(&body)
                .map(|it| format!(" ({it})"))
                .unwrap_or_default()
        };
        match status.as_u16() {
            200..300 => serde_json::from_slice(&body)
                .map_err(|_| Break::Outage(format!("{address} does not answer as CouchDB does"))),
            401 | 403 => Err(Break::Mistake(format!(
                "{address} answers {status}{}; check the user and password in its URL",
                complaint()
            ))),
            _ => Err(Break::Outage(format!("{address} answers {status}{}", complaint()))),
        }
    }

    /// Requires that it is there, or if it `may_create`, makes it.
    pub async fn open(&self, may_create: bool) -> Session {
        #[derive(Deserialize)]
        struct Described {
            #[serde(rename = "db_name")]
            _name: String,
        }
        let reply = self.send(Method::GET, "", &[], Vec::new()).await?;
        match reply.0 {
            StatusCode::NOT_FOUND if may_create => {
                match self.send(Method::PUT, "", &[], Vec::new()).await? {
                    (StatusCode::PRECONDITION_FAILED, _) => Ok(()),
                    reply => self.parse::<Complaint>(reply).map(drop),
                }
            }
            StatusCode::NOT_FOUND => Err(Break::Outage(format!(
                "there is no database at {}; restore it, or name another",
                self.address
            ))),
            _ => self.parse::<Described>(reply).map(drop),
        }
    }

    /// Writes documents, and gives a row for each.
    pub async fn write(&self, documents: &[Vec<u8>]) -> Session<Vec<Row>> {
        if documents.is_empty() {
            return Ok(Vec::new());
        }
        let body = [br#"{"docs":["#, &documents.join(&b","[..])[..], b"]}"].concat();
        let reply = self.send(Method::POST, "_bulk_docs", &[], body).await?;
        // One document that CouchDB cannot hold makes it refuse the whole request.
        if let (400 | 413, 2..) = (reply.0.as_u16(), documents.len()) {
            let (first, second) = documents.split_at(documents.len() / 2);
            let mut rows = Box::pin(self.write(first)).await?;
            rows.extend(Box::pin(self.write(second)).await?);
            return Ok(rows);
        } else if let (400 | 413, Ok(complaint)) =
            (reply.0.as_u16(), serde_json::from_slice::<Complaint>(&reply.1))
        {
            return Ok(vec![Row::Refused(complaint.to_string())]);
        } else if reply.0 == StatusCode::PAYLOAD_TOO_LARGE {
            return Ok(vec![Row::Refused("it is too large for a proxy on the way".into())]);
        }
        let row = |row: Complaint| match &*row.error {
            "" if row.rev.is_some() => Ok(Row::Written),
            "conflict" => Ok(Row::Conflict),
            "forbidden" | "unauthorized" => Ok(Row::Refused(row.to_string())),
            _ => Err(Break::Outage(format!(
                "{} did not take a document ({:.100})",
                self.address, row.error
            ))),
        };
        self.counted(self.parse(reply)?, documents.len())?.into_iter().map(row).collect()
    }

    /// The current revision of each ID, unless it is absent or deleted.
    pub(super) async fn read(&self, ids: &[&str]) -> Session<Vec<Option<Box<RawValue>>>> {
        Ok(self.look_up(ids, "true").await?.into_iter().map(|it| it.doc).collect())
    }

    /// Whether each ID is deleted.
    pub(super) async fn deleted(&self, ids: &[&str]) -> Session<Vec<bool>> {
        Ok(self
            .look_up(ids, "false")
            .await?
            .into_iter()
            .map(|it| it.value["deleted"] == true)
            .collect())
    }

    async fn look_up(&self, ids: &[&str], with_documents: &str) -> Session<Vec<Found>> {
        #[derive(Deserialize)]
        struct Rows {
            rows: Vec<Found>,
        }
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let (query, body) =
            ([("include_docs", with_documents)], json!({ "keys": ids }).to_string());
        let Rows { rows } =
            self.parse(self.send(Method::POST, "_all_docs", &query, body.into()).await?)?;
        self.counted(rows, ids.len())
    }

    pub(super) async fn changes(&self, since: &str, limit: usize) -> Session<Changes> {
        let limit = &*limit.to_string();
        let query =
            [("since", since), ("limit", limit), ("seq_interval", limit), ("include_docs", "true")];
        self.parse(self.send(Method::GET, "_changes", &query, Vec::new()).await?)
    }

    fn counted<T>(&self, rows: Vec<T>, asked: usize) -> Session<Vec<T>> {
        let problem = format!("{} gave {} rows for {asked} documents", self.address, rows.len());
        if rows.len() == asked { Ok(rows) } else { Err(Break::Outage(problem)) }
    }
}
