//! The modes. In most, packets go by the code that runs a remote domain, to a shard that reads each
//! envelope. In the last three, each message is a call through a domain's handle, and is its key.

use crate::Arguments;
use anyhow::Context;
use futures_lite::FutureExt;
use futures_lite::future::Boxed;
use starplane::domain::{Call, CallError, Port, Request};
use starplane::transport::{Letter, Pattern, Recipient, Security, Transport, TransportPlan};
use starplane::zeromq::{Client, generate_keys};
use starplane_bridges::{Routes, Station};
use starplane_codec::{Envelope, Head, Packet, PacketWriter};
use starplane_pipeline::Grant;
use starplane_runtime::mailbox::{self, Sender};
use starplane_runtime::{CoreMap, Dispatcher, Runtime, Stopped, lock};
use std::io::Read;
use std::ops::Range;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

/// As many packets as a remote domain's shard may have unfinished.
const PACKETS_MAX: usize = 8;
const CALLS_MAX: usize = 32;
const LOOPBACK: &str = "tcp://127.0.0.1:0";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Local,
    Inproc,
    Ipc,
    Tcp,
    Curve,
    Process,
    Handle,
    Remoting,
    StarRouter,
}

impl Mode {
    pub const ALL: [Self; 9] = {
        use Mode::*;
        [Local, Inproc, Ipc, Tcp, Curve, Process, Handle, Remoting, StarRouter]
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Inproc => "inproc",
            Self::Ipc => "ipc",
            Self::Tcp => "tcp",
            Self::Curve => "tcp with CURVE",
            Self::Process => "another process",
            Self::Handle => "handle, local",
            Self::Remoting => "handle, remoting",
            Self::StarRouter => "handle, Star Router",
        }
    }
}

/// The receiving shard's mailbox.
pub struct Receiving(Sender<Letter>);

impl Receiving {
    fn start(shards: &Dispatcher) -> Arc<Self> {
        let (letters, inbox) = mailbox::bounded::<Letter>(PACKETS_MAX);
        shards.spawn(1, "receiver", async move {
            while let Some(letter) = inbox.recv().await {
                let trace = letter.packet.envelopes().map(|(it, _)| weigh(it.payload)).sum();
                letter.answer(PacketWriter::of(Envelope { trace, ..Envelope::default() })).await;
            }
            Ok::<_, Stopped>(())
        });
        Arc::new(Self(letters))
    }

    fn listen(self: Arc<Self>, runtime: &Runtime, plan: TransportPlan) -> anyhow::Result<String> {
        let (route, cores) = (Transport::new(plan), CoreMap::for_host());
        Routes::start(
            runtime,
            std::slice::from_ref(&route),
            Station::Shards(self),
            &cores.bridges,
        )?;
        Ok(lock(&route.addresses)[0].clone())
    }
}

impl Recipient for Receiving {
    fn deliver(&self, letter: Letter) -> Result<(), CallError> {
        self.0
            .try_send(letter)
            .map_err(|_| CallError::full("shard", "mailbox", PACKETS_MAX, "packets"))
    }
}

/// What every receiver does with a message, to show that it came whole.
#[inline]
pub fn weigh(payload: &[u8]) -> u64 {
    payload.len() as u64 + u64::from(payload[0]) + u64::from(payload[payload.len() - 1])
}

/// The sender's end of a road.
#[derive(Clone)]
pub enum Entrance {
    Mailbox(Arc<Receiving>, Arc<Grant>),
    Link(Arc<Client>),
    Handle(Arc<dyn Port>),
}

impl Entrance {
    /// How many sends may be unanswered.
    pub fn window(&self) -> usize {
        if let Self::Handle(_) = self { CALLS_MAX } else { PACKETS_MAX }
    }

    /// Sends as many of the messages with these `numbers` as go together, and says how many.
    pub fn send(
        &self,
        writer: &mut PacketWriter,
        payload: &str,
        numbers: Range<u64>,
    ) -> Result<(u64, Boxed<Result<(), CallError>>), CallError> {
        let mut pack = || {
            for trace in numbers.clone() {
                let (dataset, key, payload) = (b"bench", &trace.to_le_bytes(), payload.as_bytes());
                writer.push(Envelope { trace, dataset, key, note: &[], payload });
                if writer.is_full() {
                    break;
                }
            }
            (writer.len() as u64, writer.take())
        };
        let head = Head { verb: "weigh", to: "shard", generation: 1, ..Head::default() };
        let checked = |frame: Vec<u8>| Packet::check(frame.into()).expect("it was just made");
        let (count, reply) = match self {
            Self::Handle(port) => {
                let request = Request::State { key: payload.into(), waits: false };
                let (port, call) =
                    (port.clone(), Call { name: "socmint".into(), generation: Some(1), request });
                return Ok((1, async move { port.call(call).await.map(drop) }.boxed()));
            }
            Self::Mailbox(shard, sender) => {
                let ((count, packet), (replies, reply)) = (pack(), mailbox::bounded(1));
                let (packet, sender) = (checked(packet.finish(head)), sender.clone());
                shard.deliver(Letter { packet, sender, return_to: Default::default(), replies })?;
                (count, async move { Ok(checked(reply.recv().await.ok_or(Stopped)?.1)) }.boxed())
            }
            Self::Link(client) => {
                let (count, packet) = pack();
                let mut asked = client.transport.link.connection()?.ask(head, packet)?;
                (count, async move { asked.success().await }.boxed())
            }
        };
        let weight = count * weigh(payload.as_bytes());
        let check = async move {
            let weighed = reply.await?.envelopes().next().map(|(it, _)| it.trace);
            assert_eq!(weighed, Some(weight), "a message went astray");
            Ok(())
        };
        Ok((count, check.boxed()))
    }
}

/// One mode, set up. Its fields end in this order.
pub struct Road {
    pub entrance: Entrance,
    /// It ends when its standard input is closed.
    child: Option<Child>,
    _node: Option<starplane::Node>,
    pub shards: Dispatcher,
    pub runtime: Runtime,
    _folder: tempfile::TempDir,
}

fn executors() -> anyhow::Result<(Runtime, Dispatcher)> {
    let cores = CoreMap::for_host();
    let runtime = Runtime::start(&cores)?;
    let shards = runtime.dispatcher("shards", &cores.executors(), 1000);
    Ok((runtime, shards))
}

fn router(address: &str) -> TransportPlan {
    TransportPlan { binds: true, ..TransportPlan::new("receiver", Pattern::Router, address) }
}

/// The other end of [`Mode::Process`].
pub fn receive_as_child(arguments: &Arguments) -> anyhow::Result<()> {
    let (runtime, shards) = executors()?;
    Receiving::start(&shards).listen(&runtime, router(&socket_in(&arguments.scratch)))?;
    Ok(std::io::stdin().read(&mut [0]).map(drop)?)
}

fn socket_in(folder: &std::path::Path) -> String {
    format!("ipc://{}", folder.join("socket").display())
}

impl Road {
    pub fn open(mode: Mode, arguments: &Arguments) -> anyhow::Result<Self> {
        let ((runtime, shards), folder) = (executors()?, tempfile::tempdir_in(&arguments.scratch)?);
        let (mut child, mut node, socket) = (None, None, socket_in(folder.path()));
        let dealer = |address: &str| TransportPlan::new("sender", Pattern::Dealer, address);
        let link = |plan| anyhow::Ok(Entrance::Link(Client::connect(plan)?.into()));
        let listen = |plan| Receiving::start(&shards).listen(&runtime, plan);
        let entrance = match mode {
            Mode::Local => Entrance::Mailbox(Receiving::start(&shards), dealer("").grant),
            Mode::Inproc => link(dealer(&listen(router("inproc://shard"))?))?,
            Mode::Ipc => link(dealer(&listen(router(&socket))?))?,
            Mode::Tcp => link(dealer(&listen(router(LOOPBACK))?))?,
            Mode::Curve => {
                let (server, client, mut plan) =
                    (generate_keys()?, generate_keys()?, router(LOOPBACK));
                plan.peers[0].key = Some(client.public);
                plan.security = Security::CurveServer(server);
                let security = Security::CurveClient(client, server.public);
                link(TransportPlan { security, ..dealer(&listen(plan)?) })?
            }
            Mode::Process => {
                let mut command = Command::new(std::env::current_exe()?);
                command.args(["receiver", "--starplane=-", "--peer=-", "--shared=-", "--scratch"]);
                child = Some(command.arg(folder.path()).stdin(Stdio::piped()).spawn()?);
                link(dealer(&socket))?
            }
            Mode::Handle | Mode::Remoting | Mode::StarRouter => {
                let node = node.insert(start_node(&folder.path().join("store"))?);
                Entrance::Handle(port_of(node.gateway(), mode)?)
            }
        };
        Ok(Self { entrance, child, _node: node, shards, runtime, _folder: folder })
    }

    /// The processes that do its work.
    pub fn processes(&self) -> impl Iterator<Item = u32> {
        self.child.iter().map(Child::id).chain([std::process::id()])
    }
}

impl Drop for Road {
    fn drop(&mut self) {
        self.child.iter_mut().for_each(|child| drop(child.wait()));
    }
}

fn start_node(store: &std::path::Path) -> anyhow::Result<starplane::Node> {
    let open = format!("bind = '{LOOPBACK}', plaintext = true, scopes = ['documents:read']");
    let config = format!(
        "data_dir = {store:?}\nhttp.enabled = false\nzeromq = [\n\
         {{ name = 'router', pattern = 'router', codec = 'rkyv', {open} }},\n\
         {{ name = 'star', pattern = 'star-router', publications = '{LOOPBACK}', \
         loss_tolerant = true, {open} }}]"
    );
    Ok(starplane::Node::start(starplane::link(&starplane::builder(), &config)?)?)
}

fn port_of(gateway: &starplane::Gateway, mode: Mode) -> anyhow::Result<Arc<dyn Port>> {
    let (pattern, route) = match mode {
        Mode::Remoting => (Pattern::Dealer, 0),
        Mode::StarRouter => (Pattern::StarRouter, 1),
        _ => return Ok(Arc::new(gateway.clone())),
    };
    let addresses = lock(&gateway.transports().get(route).context("it has two")?.addresses).clone();
    Ok(Arc::new(Client::connect(TransportPlan {
        addresses,
        ..TransportPlan::new("caller", pattern, "")
    })?))
}
