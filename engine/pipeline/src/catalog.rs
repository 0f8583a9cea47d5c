//! The code that is built into a program, by name. Manifests can name nothing else.

use crate::decoding::AnyDecoder;
use crate::transform::{Adapter, Definition};
use crate::workflow::{Installed, Monitor, Workflow};
use crate::{Decoder, StreamDecoder};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Workflows, decoders, transform adapters, and the manifests that put them to work by default. An
/// entry replaces an earlier one of its name.
#[derive(Clone, Default)]
pub struct Catalog {
    pub(crate) workflows: BTreeMap<&'static str, Installed>,
    pub(crate) decoders: BTreeMap<&'static str, AnyDecoder>,
    pub(crate) adapters: BTreeMap<&'static str, Arc<dyn Adapter>>,
    pub(crate) transforms: BTreeMap<String, Definition>,
    pub(crate) manifests: Vec<(String, String)>,
}

impl Catalog {
    /// Adds a workflow, which actor manifests can then list. Its name has lower-case letters,
    /// digits and hyphens.
    pub fn workflow(self, name: &'static str, workflow: impl Workflow) -> Self {
        self.install(Installed::new(name, workflow))
    }

    /// Like [`Catalog::workflow`], for a monitor.
    pub fn monitor<M: Monitor>(self, name: &'static str) -> Self {
        self.install(Installed::monitor::<M>(name))
    }

    fn install(mut self, workflow: Installed) -> Self {
        let name = workflow.name;
        assert!(crate::plan::is_name(name), "`{name}` must be lower-case letters, digits and `-`");
        self.workflows.insert(name, workflow);
        self
    }

    /// Adds a decoder, as the input format of this name.
    pub fn decoder(mut self, name: &'static str, decoder: impl Decoder) -> Self {
        self.decoders.insert(name, AnyDecoder::Plain(Arc::new(decoder)));
        self
    }

    /// Like [`Catalog::decoder`], for one that has state.
    pub fn stream_decoder(mut self, name: &'static str, decoder: impl StreamDecoder) -> Self {
        self.decoders.insert(name, AnyDecoder::Stream(Arc::new(decoder)));
        self
    }

    /// Adds an adapter, which `.star` files can then name as their handler.
    pub fn adapter(mut self, adapter: impl Adapter + 'static) -> Self {
        self.adapters.insert(adapter.id(), Arc::new(adapter));
        self
    }

    /// Adds a transform and its adapter. It runs on every dataset whose manifest does not disable
    /// it.
    pub fn transform(mut self, definition: Definition) -> Self {
        self.adapters.insert(definition.adapter.id(), definition.adapter.clone());
        self.transforms.insert(definition.name.clone(), definition);
        self
    }

    /// Adds TOML that lies under the operator's configuration, and over the manifests that were
    /// added before it. Only such a manifest can declare a domain.
    pub fn manifest(mut self, name: &str, text: &str) -> Self {
        self.manifests.push((name.into(), text.into()));
        self
    }
}
