//! The real binary as a node, and an HTTP client that is not ours.

use super::{Folder, Ran};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::io::{BufRead, BufReader};
use std::process::Child;

/// A process that is killed if the test does not see it to its end.
pub struct Running(Option<Child>);

impl Running {
    pub fn new(child: Child) -> Self {
        Self(Some(child))
    }

    pub fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    pub fn signal(&mut self, signal: Signal) {
        kill_process(Pid::from_child(self.child()), signal).unwrap();
    }

    pub fn wait(mut self) -> Ran {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|child| drop((child.kill(), child.wait())));
    }
}

pub struct Live {
    pub process: Running,
    /// It has the administrator's key.
    pub http: Http,
}

impl Folder {
    /// Runs a node with this configuration, on a free port.
    pub fn serve(&self, config: &str) -> Live {
        self.write("starplane.toml", config);
        let child = self.command("run --config starplane.toml --listen 127.0.0.1:0").spawn();
        let (mut process, mut line) = (Running::new(child.unwrap()), String::new());
        BufReader::new(process.child().stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
        let Some((_, address)) = line.trim().split_once("http://") else {
            panic!("{:?}", process.wait())
        };
        Live { http: Http::of(self, address), process }
    }
}

impl Live {
    pub fn end(mut self, signal: Signal) -> Ran {
        self.process.signal(signal);
        self.process.wait()
    }
}

#[derive(Clone)]
pub struct Http {
    pub address: String,
    pub key: String,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub text: String,
}

impl Reply {
    /// The last line of the body.
    pub fn json(&self) -> Value {
        super::json_lines(&self.text).pop().unwrap()
    }

    /// The status and the error's code, if there is one.
    pub fn verdict(&self) -> String {
        format!("{} {}", self.status, self.json()["code"].as_str().unwrap_or_default())
            .trim()
            .into()
    }
}

impl Http {
    pub fn of(folder: &Folder, address: impl ToString) -> Self {
        let key = std::fs::read_to_string(folder.path("starplane-data/admin.key")).unwrap();
        Self { address: address.to_string(), key: key.trim().into() }
    }

    /// A client with a new key, whose `options` are those of `key create`.
    pub fn with_key(&self, folder: &Folder, options: &str) -> Self {
        let made = folder.run(&format!("key create {options}"));
        assert_eq!(made.status, 0, "{made:?}");
        Self { key: made.out.trim().into(), ..self.clone() }
    }

    pub fn open(
        &self,
        request: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> ureq::http::Response<ureq::Body> {
        let (method, path) = request.split_once(' ').unwrap();
        let mut request = ureq::http::Request::builder()
            .method(method)
            .uri(format!("http://{}{path}", self.address));
        let key = format!("Bearer {}", self.key);
        for (name, value) in
            [("authorization", &*key), ("content-type", "application/json")].iter().chain(headers)
        {
            request
                .headers_mut()
                .unwrap()
                .insert(name.parse::<ureq::http::HeaderName>().unwrap(), value.parse().unwrap());
        }
        let agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .build()
            .new_agent();
        agent.run(request.body(body).unwrap()).unwrap()
    }

    pub fn ask_with(
        &self,
        request: &str,
        headers: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> Reply {
        let (head, mut body) = self.open(request, headers, body.as_ref()).into_parts();
        Reply {
            status: head.status.as_u16(),
            headers: head.headers,
            text: body.read_to_string().unwrap(),
        }
    }

    /// Sends a request such as `POST /documents/bulk`.
    pub fn ask(&self, request: &str, body: impl ToString) -> Reply {
        self.ask_with(request, &[], body.to_string())
    }

    pub fn get(&self, path: &str) -> Reply {
        self.ask(&format!("GET {path}"), "")
    }
}
