//! The handle of a domain gserver.

use super::{
    Call, CallError, DomainStatus, MailboxMetrics, Port, Reply, Request, RouteInfo, States,
    SubdomainStatus, TransportStatus,
};
use crate::Answer;
use starplane_runtime::DispatcherMetrics;
use starplane_runtime::supervision::Snapshot;
use std::sync::Arc;

/// Names one generation of a domain or subdomain. Once another has begun, every call through it
/// fails as stale, and has no effect.
#[derive(Clone)]
pub struct DomainHandle {
    port: Arc<dyn Port>,
    name: String,
    generation: u64,
}

type Called<T> = Result<T, CallError>;

impl Reply {
    /// The reply to a request about a lifecycle.
    pub fn into_health(self) -> Called<Snapshot> {
        if let Self::Health(health) = self { Ok(*health) } else { Err(CallError::misfit()) }
    }

    /// The reply to [`Request::Status`].
    pub fn into_status(self) -> Called<DomainStatus> {
        if let Self::Status(status) = self { Ok(*status) } else { Err(CallError::misfit()) }
    }

    /// The reply to [`Request::State`].
    pub fn into_states(self) -> Called<States> {
        if let Self::States(states) = self { Ok(states) } else { Err(CallError::misfit()) }
    }
}

impl DomainHandle {
    /// A handle to the current generation of `name`, which is a domain or `domain/subdomain`.
    pub async fn connect(port: Arc<dyn Port>, name: &str) -> Called<Self> {
        let call = Call { name: name.into(), generation: None, request: Request::Health };
        let generation = port.call(call).await?.into_health()?.generation;
        Ok(Self { port, name: name.into(), generation })
    }

    /// What it names.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The generation that it names.
    pub fn generation(&self) -> u64 {
        self.generation
    }

    async fn call(&self, request: Request) -> Called<Reply> {
        self.port
            .call(Call { name: self.name.clone(), generation: Some(self.generation), request })
            .await
    }

    async fn successor(&self, request: Request) -> Called<Self> {
        Ok(Self { generation: self.call(request).await?.into_health()?.generation, ..self.clone() })
    }

    /// Starts it, unless it is running. Returns a handle to the generation that is.
    pub async fn start(&self) -> Called<Self> {
        self.successor(Request::Start).await
    }

    /// Lets it finish what is waiting, and stops it. Its records then wait in the log.
    pub async fn stop(&self) -> Called<()> {
        self.call(Request::Stop).await.map(drop)
    }

    /// Restarts it, and returns a handle to the new generation.
    pub async fn restart(&self) -> Called<Self> {
        self.successor(Request::Restart).await
    }

    /// Its lifecycle, readiness and health.
    pub async fn health(&self) -> Called<Snapshot> {
        self.call(Request::Health).await?.into_health()
    }

    /// Whether it and all that it requires are working.
    pub async fn is_ready(&self) -> Called<bool> {
        Ok(self.health().await?.ready)
    }

    /// Ingests documents, in any layout that a file may have. One that is routed elsewhere is
    /// refused. What the answer says is durable.
    pub async fn ingress(&self, documents: impl Into<String>) -> Called<Answer> {
        match self.call(Request::Ingress(documents.into())).await? {
            Reply::Answer(answer) => Ok(*answer),
            _ => Err(CallError::misfit()),
        }
    }

    /// What its workflows remember of a key, once they have caught up with the log.
    pub async fn state(&self, key: &str) -> Called<States> {
        self.call(Request::State { key: key.into(), waits: true }).await?.into_states()
    }

    /// All that there is to know of it.
    pub async fn status(&self) -> Called<DomainStatus> {
        self.call(Request::Status).await?.into_status()
    }

    /// What it may do.
    pub async fn capabilities(&self) -> Called<Vec<String>> {
        Ok(self.health().await?.capabilities)
    }

    /// What is routed to it.
    pub async fn routes(&self) -> Called<Vec<RouteInfo>> {
        Ok(self.status().await?.routes)
    }

    /// Its subdomains.
    pub async fn subdomains(&self) -> Called<Vec<SubdomainStatus>> {
        Ok(self.status().await?.subdomains)
    }

    /// Their shards.
    pub async fn workers(&self) -> Called<Vec<Snapshot>> {
        Ok(self.subdomains().await?.into_iter().flat_map(|it| it.workers).collect())
    }

    /// Their mailboxes.
    pub async fn mailbox_metrics(&self) -> Called<Vec<MailboxMetrics>> {
        Ok(self.subdomains().await?.into_iter().map(|it| it.mailbox).collect())
    }

    /// Their actor manifests, with every default filled in.
    pub async fn manifest(&self) -> Called<Vec<serde_json::Value>> {
        Ok(self.subdomains().await?.into_iter().map(|it| it.manifest).collect())
    }

    /// Its control dispatcher, and then each subdomain's.
    pub async fn dispatchers(&self) -> Called<Vec<DispatcherMetrics>> {
        Ok(self.status().await?.dispatchers)
    }

    /// How its records reach it.
    pub async fn transport_status(&self) -> Called<Vec<TransportStatus>> {
        Ok(self.status().await?.transports)
    }
}
