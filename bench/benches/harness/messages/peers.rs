//! The same job on other runtimes, with their tracing off and their fastest way to send.
//!
//! `PINNED` gives each core a pinned runtime of its own, and otherwise they share a work-stealing
//! one. A producer whose sends never wait lets others run after every `TURN` messages.

use super::{Message, Race, Tally, messages};
use starplane_runtime::confine;
use tokio::runtime::{Builder, Runtime};
use tokio::task::yield_now;

struct Runtimes(Vec<Runtime>);

impl Runtimes {
    fn start(cpus: &[usize], pinned: bool) -> Self {
        let runtime = |cpus: Vec<usize>| {
            let mut builder = Builder::new_multi_thread();
            builder
                .worker_threads(cpus.len())
                .on_thread_start(move || confine(&cpus).expect("they are ours"));
            builder.enable_time().build().expect("the threads start")
        };
        Self(cpus.chunks(if pinned { 1 } else { cpus.len() }).map(Vec::from).map(runtime).collect())
    }

    fn on(&self, core: usize) -> &Runtime {
        &self.0[core % self.0.len()]
    }

    /// Makes a shard of each tally, on its core.
    fn shards<S>(&self, race: &mut Race, make: impl AsyncFn(Tally) -> S) -> Vec<S> {
        race.tallies
            .drain(..)
            .enumerate()
            .map(|(core, tally)| self.on(core).block_on(make(tally)))
            .collect()
    }

    fn race<F: Future<Output = ()> + Send + 'static>(
        &self,
        race: &Race,
        producer: impl Fn() -> F,
    ) -> f64 {
        race.time(|| (0..race.cpus.len()).for_each(|core| drop(self.on(core).spawn(producer()))))
    }
}

async fn produce<const TURN: usize>(send: impl Fn(Message)) {
    for (number, message) in messages().enumerate() {
        send(message);
        if number % TURN == 0 {
            yield_now().await;
        }
    }
}

impl actix::Message for Message {
    type Result = ();
}

impl actix::Actor for Tally {
    type Context = actix::Context<Self>;
}

impl actix::Handler<Message> for Tally {
    type Result = ();

    fn handle(&mut self, message: Message, _: &mut Self::Context) {
        self.add(&message);
    }
}

pub fn actix<const TURN: usize>(mut race: Race) -> f64 {
    let _system = actix::System::new();
    let arbiters: Vec<_> = race.cpus.iter().map(|_| actix::Arbiter::new()).collect();
    let start = |((arbiter, &cpu), tally): ((&actix::Arbiter, &usize), Tally)| {
        actix::Actor::start_in_arbiter(&arbiter.handle(), move |_| {
            confine(&[cpu]).map(|()| tally).expect("it is ours")
        })
    };
    let shards: Vec<_> =
        arbiters.iter().zip(&race.cpus).zip(race.tallies.drain(..)).map(start).collect();
    let rate = race.time(|| {
        for (arbiter, shards) in arbiters.iter().zip(std::iter::repeat(shards.clone())) {
            arbiter.spawn(produce::<TURN>(move |message| {
                shards[message.shard(shards.len())].do_send(message)
            }));
        }
    });
    arbiters.into_iter().for_each(|arbiter| drop((arbiter.stop(), arbiter.join())));
    rate
}

struct Ractor;

impl ractor::Actor for Ractor {
    type Msg = Message;
    type State = Tally;
    type Arguments = Tally;

    async fn pre_start(
        &self,
        _: ractor::ActorRef<Message>,
        tally: Tally,
    ) -> Result<Tally, ractor::ActorProcessingErr> {
        Ok(tally)
    }

    async fn handle(
        &self,
        _: ractor::ActorRef<Message>,
        message: Message,
        tally: &mut Tally,
    ) -> Result<(), ractor::ActorProcessingErr> {
        tally.add(&message);
        Ok(())
    }
}

pub fn ractor<const PINNED: bool, const TURN: usize>(mut race: Race) -> f64 {
    let runtimes = Runtimes::start(&race.cpus, PINNED);
    let shards = runtimes.shards(&mut race, async |tally| {
        ractor::Actor::spawn(None, Ractor, tally).await.expect("it starts").0
    });
    runtimes.race(&race, || {
        let shards = shards.clone();
        produce::<TURN>(move |message| {
            shards[message.shard(shards.len())].cast(message).expect("it runs")
        })
    })
}

impl kameo::Actor for Tally {
    type Args = Self;
    type Error = kameo::error::Infallible;

    async fn on_start(tally: Self, _: kameo::actor::ActorRef<Self>) -> Result<Self, Self::Error> {
        Ok(tally)
    }
}

impl kameo::message::Message<Message> for Tally {
    type Reply = ();

    async fn handle(&mut self, message: Message, _: &mut kameo::message::Context<Self, ()>) {
        self.add(&message);
    }
}

pub fn kameo<const PINNED: bool, const BOUNDED: bool>(mut race: Race) -> f64 {
    let runtimes = Runtimes::start(&race.cpus, PINNED);
    let mailbox =
        || if BOUNDED { kameo::mailbox::bounded(8192) } else { kameo::mailbox::unbounded() };
    let shards = runtimes.shards(&mut race, async |tally| {
        <Tally as kameo::actor::Spawn>::spawn_with_mailbox(tally, mailbox())
    });
    runtimes.race(&race, || {
        let shards = shards.clone();
        async move {
            for (number, message) in messages().enumerate() {
                assert!(shards[message.shard(shards.len())].tell(message).await.is_ok());
                if !BOUNDED && number % 64 == 0 {
                    yield_now().await;
                }
            }
        }
    })
}

pub fn tokio<const PINNED: bool>(mut race: Race) -> f64 {
    const BATCH: usize = 256;
    let runtimes = Runtimes::start(&race.cpus, PINNED);
    let shards = runtimes.shards(&mut race, async |mut tally| {
        let (sender, mut batches) = tokio::sync::mpsc::channel::<Vec<Message>>(32);
        tokio::spawn(async move {
            while let Some(batch) = batches.recv().await {
                batch.iter().for_each(|message| tally.add(message));
            }
        });
        sender
    });
    runtimes.race(&race, || {
        let (shards, mut pending) = (shards.clone(), vec![Vec::new(); shards.len()]);
        async move {
            for message in messages() {
                let shard = message.shard(shards.len());
                pending[shard].push(message);
                if pending[shard].len() == BATCH {
                    let batch = std::mem::replace(&mut pending[shard], Vec::with_capacity(BATCH));
                    assert!(shards[shard].send(batch).await.is_ok());
                }
            }
            for (shard, batch) in shards.iter().zip(pending) {
                assert!(shard.send(batch).await.is_ok());
            }
        }
    })
}
