//! The ZAP handler (ZeroMQ RFC 27), which libzmq asks about each CURVE client's key.
//!
//! A key that has no business on a socket gets no connection to it. One that has is known from then
//! on by its position among the route's peers, which libzmq attaches to each of its messages.

use super::duty::Duty;
use super::reactor::{Served, Watched};
use starplane_pipeline::transport::{CurveKey, Peer};
use std::rc::Rc;

/// The ZAP domain of each of a route's sockets, by its number.
pub(super) const DOMAINS: [&str; 2] = ["first", "publications"];

/// Strangers can connect as often as they like, so only this many are named in the log.
const WARNINGS_MAX: usize = 5;

pub(super) fn start(duty: &Rc<Duty>) -> Served<Rc<Watched>> {
    let handler = duty.reactor.watch(duty.context.socket(zmq::REP)?);
    handler.raw.set_linger(0)?;
    handler.raw.bind("inproc://zeromq.zap.01")?;
    duty.reactor.spawn(serve(duty.clone(), handler.clone()));
    Ok(handler)
}

async fn serve(duty: Rc<Duty>, handler: Rc<Watched>) -> Served {
    let mut warnings = 0..WARNINGS_MAX;
    loop {
        let request = handler.message().await?;
        let [version, id, domain, address, _, _, key] = &request[..] else {
            unreachable!("libzmq asks only about CURVE on a CURVE socket")
        };
        let (status, user) = match judge(&duty, domain, key) {
            Ok(position) => ("200", position.to_string()),
            Err(reason) => {
                if warnings.next().is_some() {
                    let (path, address) = (duty.plan().path(), String::from_utf8_lossy(address));
                    tracing::warn!("{path}: refused a peer at {address:?}: {reason}");
                }
                ("400", String::new())
            }
        };
        let reply: [&[u8]; _] = [version, id, status.as_bytes(), b"", user.as_bytes(), b""];
        handler.raw.send_multipart(reply, 0)?;
    }
}

fn judge(duty: &Duty, domain: &[u8], key: &[u8]) -> Result<usize, String> {
    let (plan, key) = (duty.plan(), CurveKey(key.try_into().unwrap_or_default()));
    let has_business = |peer: &Peer| match domain == DOMAINS[0].as_bytes() {
        true => plan.admits(peer),
        false => peer.may_listen,
    };
    match plan.peers.iter().position(|peer| peer.key == Some(key)) {
        Some(position) if has_business(&plan.peers[position]) => Ok(position),
        Some(position) => Err(format!(
            "`{}` lacks a scope, dataset or domain that the route needs",
            plan.peers[position].grant.name
        )),
        None => Err(format!("its key, {}, is not one of the route's peers", key.text())),
    }
}
