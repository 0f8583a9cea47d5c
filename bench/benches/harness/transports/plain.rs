//! Plain libzmq over loopback tcp: a thread and a context at each end, and blocking calls.

use super::roads::weigh;
use anyhow::ensure;
use starplane_runtime::{Latency, LatencySummary};
use std::time::{Duration, Instant};

pub struct Plain {
    pub has_curve: bool,
}

impl Plain {
    /// A client and a server, which have already passed one message.
    fn pair(&self, kinds: [zmq::SocketType; 2], queue: i32) -> anyhow::Result<[zmq::Socket; 2]> {
        let [client, server] = kinds.map(|kind| zmq::Context::new().socket(kind));
        let (client, server) = (client?, server?);
        if self.has_curve {
            let (own, other) = (zmq::CurveKeyPair::new()?, zmq::CurveKeyPair::new()?);
            server.set_curve_server(true)?;
            server.set_curve_secretkey(&other.secret_key)?;
            client.set_curve_serverkey(&other.public_key)?;
            client.set_curve_publickey(&own.public_key)?;
            client.set_curve_secretkey(&own.secret_key)?;
        }
        client.set_sndhwm(queue)?;
        server.set_rcvhwm(queue)?;
        server.bind("tcp://127.0.0.1:*")?;
        client.connect(&server.get_last_endpoint()?.expect("it is text"))?;
        client.send("hello", 0)?;
        server.recv_msg(0)?;
        Ok([client, server])
    }

    /// Messages a second from PUSH to PULL, with `batch` of them copied into each frame.
    pub fn flood(&self, size: usize, batch: usize, time: Duration) -> anyhow::Result<f64> {
        // Large frames go faster if few enough wait to stay in the cache.
        let queue = ((8 << 20) / (size * batch)) as i32;
        let ([push, pull], payload) = (self.pair([zmq::PUSH, zmq::PULL], queue)?, vec![b'x'; size]);
        let receiver = std::thread::spawn(move || {
            let (mut frame, mut weight) = (zmq::Message::new(), 0);
            while pull.recv(&mut frame, 0).is_ok() && !frame.is_empty() {
                weight += frame.chunks(size).map(weigh).sum::<u64>();
            }
            weight
        });
        let (started, mut sent) = (Instant::now(), 0);
        while started.elapsed() < time {
            for _ in 0..256usize.div_ceil(batch) {
                match batch {
                    1 => push.send(&payload[..], 0)?,
                    _ => push.send(payload.repeat(batch), 0)?,
                }
                sent += batch as u64;
            }
        }
        push.send("", 0)?;
        ensure!(receiver.join().ok() == Some(sent * weigh(&payload)), "a message went astray");
        Ok(sent as f64 / started.elapsed().as_secs_f64())
    }

    /// How long one message takes to be answered, between two DEALERs.
    pub fn round_trip(&self, size: usize, time: Duration) -> anyhow::Result<LatencySummary> {
        let ([client, server], payload) = (self.pair([zmq::DEALER; 2], 1)?, vec![b'x'; size]);
        let answerer = std::thread::spawn(move || {
            while let Some(frame) = Some(server.recv_msg(0)?).filter(|it| !it.is_empty()) {
                server.send(&weigh(&frame).to_le_bytes()[..], 0)?;
            }
            zmq::Result::Ok(())
        });
        let (started, latency) = (Instant::now(), Latency::default());
        while let Some(left) = Some(Instant::now()).filter(|&now| now - started < time) {
            client.send(&payload[..], 0)?;
            client.recv_msg(0)?;
            latency.record(left.elapsed());
        }
        client.send("", 0)?;
        answerer.join().expect("nothing panics")?;
        Ok(latency.summary())
    }
}
