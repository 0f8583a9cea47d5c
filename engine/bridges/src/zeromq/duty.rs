//! One life of one route, as the code on its reactor sees it.
//!
//! Each life has a libzmq context of its own. Ending a context is the only way to know that its
//! ports are free, and a flood on one route then costs no other its I/O thread or its handshakes.

use super::reactor::{Reactor, Served};
use super::zap;
use crate::routes::post::{LAST_ANSWERS, Post};
use futures_lite::FutureExt;
use starplane_pipeline::transport::Security;
use starplane_runtime::lock;
use std::rc::Rc;
use std::sync::LazyLock;
use std::time::Duration;

/// The context in which this process's `inproc` routes are. It has no thread until it is used.
pub fn inproc_context() -> zmq::Context {
    static SHARED: LazyLock<zmq::Context> = LazyLock::new(zmq::Context::new);
    SHARED.clone()
}

pub(crate) struct Duty {
    post: Post,
    pub reactor: Reactor,
    pub context: zmq::Context,
}

impl std::ops::Deref for Duty {
    type Target = Post;

    fn deref(&self) -> &Post {
        &self.post
    }
}

impl Duty {
    /// Runs a life on this thread. All its sockets are closed when this returns.
    pub fn perform(post: Post, serve: impl AsyncFnOnce(&Rc<Self>) -> Served) -> Served {
        *lock(&post.transport.addresses) = post.plan().addresses.clone();
        let duty =
            Rc::new(Self { post, reactor: Reactor::default(), context: zmq::Context::new() });
        // Without a handler libzmq admits any key, so this is opened first and closed last.
        let is_server = matches!(duty.plan().security, Security::CurveServer(_));
        let _handler = is_server.then(|| zap::start(&duty)).transpose()?;
        let result = duty.reactor.run(serve(&duty));
        duty.transport.link.report(Err("is stopped"));
        result
    }

    /// Runs `work` until it is time to stop, and for `grace` more.
    pub async fn until_stop(&self, grace: Duration, work: impl Future<Output = Served>) -> Served {
        let late = async {
            self.stopping().await;
            self.sleep(grace).await;
            Ok(())
        };
        late.or(work).await
    }

    /// Waits a little for what it has taken to be answered.
    pub async fn finish(&self) {
        self.reactor.timers.within(LAST_ANSWERS, self.reactor.errands_ended()).await;
    }

    pub async fn sleep(&self, time: Duration) {
        self.reactor.timers.sleep_until(std::time::Instant::now() + time).await;
    }
}
