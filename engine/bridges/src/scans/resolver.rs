//! A name's addresses.

use hickory_resolver::TokioResolver;
use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::rr::RecordType;
use starplane_domains::bbp::Fault;
use starplane_pipeline::transport::ResolverPlan;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

pub(super) struct Resolver(TokioResolver, Duration);

fn server(address: &SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    server.connections.iter_mut().for_each(|it| it.port = address.port());
    server
}

impl Resolver {
    pub fn new(plan: &ResolverPlan) -> Result<Self, String> {
        let failed = |error| format!("cannot set up DNS: {error}; set `nameservers`");
        let mut builder = match &plan.nameservers[..] {
            [] => TokioResolver::builder_tokio().map_err(failed)?,
            named => {
                let config = ResolverConfig::from_name_servers(named.iter().map(server).collect());
                TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
            }
        };
        let options = builder.options_mut();
        (options.timeout, options.use_hosts_file, options.cache_size) =
            (plan.timeout, ResolveHosts::Never, 0);
        Ok(Self(builder.build().map_err(failed)?, plan.timeout))
    }

    /// A server that says no, for whatever reason, gives none. One that says nothing is a failure.
    pub async fn addresses(&self, name: &str) -> Result<Vec<IpAddr>, Fault> {
        let ask = async |sort| match tokio::time::timeout(
            self.1,
            self.0.lookup(format!("{name}."), sort),
        )
        .await
        {
            Ok(Ok(found)) => {
                Ok(Vec::from_iter(found.answers().iter().filter_map(|it| it.data.ip_addr())))
            }
            Ok(Err(NetError::Dns(_))) => Ok(Vec::new()),
            Ok(Err(error)) => Err(Fault::Transient(format!("the look-up failed: {error}"))),
            Err(_) => Err(Fault::Transient(format!("the look-up timed out after {:?}", self.1))),
        };
        let (short, long) =
            futures_lite::future::try_zip(ask(RecordType::A), ask(RecordType::AAAA)).await?;
        Ok([short, long].concat())
    }
}
