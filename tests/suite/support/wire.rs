//! ZeroMQ peers of a test's own, and the configurations that let them in.

use super::Folder;
use super::live::Live;
use super::rig::Rig;
use serde_json::Value;
use starplane::transport::{Count, KeyPair, Pattern, Transport, TransportPlan};
use starplane::{Catalog, Config, Host, Overrides, Plan, Purpose};
use starplane_codec::{Envelope, Head, PacketWriter};
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

/// A `[[zeromq]]` table that is named for its pattern, with `more` settings.
pub fn route(pattern: &str, more: &str) -> String {
    let mark = if ["router", "dealer"].contains(&pattern) { "" } else { "loss_tolerant = true\n" };
    format!("[[zeromq]]\nname = '{pattern}'\npattern = '{pattern}'\n{mark}{more}\n")
}

/// A socket that fails a test which waits for ever.
pub fn socket(kind: zmq::SocketType) -> zmq::Socket {
    let socket = zmq::Context::new().socket(kind).unwrap();
    socket.set_rcvtimeo(120_000).unwrap();
    socket.set_sndtimeo(120_000).unwrap();
    socket.set_linger(0).unwrap();
    socket
}

pub fn connected(kind: zmq::SocketType, address: &str) -> zmq::Socket {
    let socket = socket(kind);
    socket.connect(address).unwrap();
    socket
}

/// The JSON in the last frame of the next message.
pub fn hear(socket: &zmq::Socket) -> Value {
    serde_json::from_slice(&socket.recv_multipart(0).unwrap().pop().unwrap()).unwrap()
}

/// A packet with each of `payloads`.
pub fn packet(head: Head, payloads: impl IntoIterator<Item = impl ToString>) -> Vec<u8> {
    let mut writer = PacketWriter::default();
    for payload in payloads {
        writer.push(Envelope { payload: payload.to_string().as_bytes(), ..Envelope::default() });
    }
    writer.finish(head)
}

pub fn address_of(transport: &Transport) -> String {
    transport.addresses.lock().unwrap()[0].clone()
}

/// The plan of a client of a node's `router` or `star-router` route.
pub fn client_of(transport: &Transport) -> TransportPlan {
    let is_star = transport.plan.pattern == Pattern::StarRouter;
    let pattern = if is_star { Pattern::StarRouter } else { Pattern::Dealer };
    let addresses = transport.addresses.lock().unwrap().clone();
    TransportPlan { addresses, ..TransportPlan::new("client", pattern, "") }
}

impl Folder {
    /// Makes keys, in the file `NAME.key`.
    pub fn keys(&self, name: &str) -> KeyPair {
        let (keys, file) = (starplane::zeromq::generate_keys().unwrap(), format!("{name}.key"));
        self.write(&file, keys.certificate());
        std::fs::set_permissions(self.path(&file), PermissionsExt::from_mode(0o600)).unwrap();
        keys
    }

    pub fn ipc(&self, name: &str) -> String {
        format!("ipc://{}", self.path(name).display())
    }

    /// A host inside the test's own process, whose one route has these settings.
    pub fn host(&self, catalog: &Catalog, settings: &str) -> Host {
        let text = route("router", &format!("codec = 'rkyv'\n{settings}"));
        let config = Config::parse(catalog, &self.path("host.toml"), &text).unwrap();
        let overrides = Overrides { purpose: Purpose::Host, ..Overrides::default() };
        let plan = Plan::link(&config, &starplane_runtime::Host::detect(), &overrides).unwrap();
        Host::start(catalog, &plan.cores, &plan.transports).unwrap()
    }
}

impl Rig {
    pub fn route(&self, name: &str) -> &Arc<Transport> {
        self.gateway().transports().iter().find(|it| it.plan.name == name).unwrap()
    }

    pub fn count(&self, route: &str, count: Count) -> u64 {
        self.route(route).meter.get(count)
    }

    pub fn connect(&self, kind: zmq::SocketType, route: &str) -> zmq::Socket {
        connected(kind, &address_of(self.route(route)))
    }
}

impl Live {
    pub fn status(&self) -> Value {
        self.http.get("/api/v1/status").json()
    }

    /// One of a route's counts.
    pub fn count(&self, route: &str, count: Count) -> u64 {
        let status = self.status();
        let route = status["transports"].as_array().unwrap().iter().find(|it| it["name"] == route);
        route.unwrap()["counts"][count.name()].as_u64().unwrap()
    }

    /// The most memory that it has had, in MiB.
    pub fn peak_mib(&mut self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.child().id()));
        let peak = status.as_ref().unwrap().lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak.unwrap().trim_end_matches("kB").trim().parse::<u64>().unwrap() >> 10
    }
}
