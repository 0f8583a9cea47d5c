//! The transform `social`: a post's relations, its media, and placeholders for the accounts in it.

use super::model::{
    Account, BLUESKY, DISCORD, MASTODON, MESSAGE, OnPlatform, POST, Predicate, RELATION, Relation,
    TELEGRAM, Tie, USER, Web, id_of,
};
use serde::Serialize;
use starplane_codec::id;
use starplane_pipeline::transform::{Adapter, Definition, Limit, Limits, Role, Run, Writer};
use std::collections::HashSet;
use std::sync::Arc;

const ID: &str = "extract.social.v1";

pub(super) struct Social;

impl Social {
    pub fn definition() -> Definition {
        let selectors = [POST, MESSAGE].map(|dtype| (dtype.into(), vec!["provenance.tool".into()]));
        Definition {
            name: "social".into(),
            adapter: Arc::new(Self),
            selectors: selectors.into(),
            limits: Limits::default(),
            declared_digest: None,
        }
    }
}

fn write(out: &mut Writer, role: Role, id: &str, dtype: &str, data: &impl Serialize) {
    out.plain(role, (id, dtype), ID, data);
}

impl Adapter for Social {
    fn id(&self) -> &'static str {
        ID
    }

    fn emits(&self) -> &'static [&'static str] {
        &[RELATION, "media", USER]
    }

    fn may_find(&self, token: &[u8]) -> bool {
        [BLUESKY, DISCORD, MASTODON, TELEGRAM]
            .iter()
            .any(|it| token[1..token.len() - 1] == *it.tool.as_bytes())
    }

    fn run(&self, run: &mut Run) -> Result<(), Limit> {
        let source = run.source();
        let Some(Web { platform, ties, media }) =
            source.find("extensions.social").and_then(|it| serde_json::from_slice(it).ok())
        else {
            return Ok(());
        };
        let (dataset, subject, dtype) =
            (source.dataset(), source.id(), source.find_text("dtype").unwrap_or_default());
        let mut made = HashSet::new();
        let mut relate = |out: &mut Writer, predicate: Predicate, object: &str| {
            let id = id::relation(&dataset, &subject, &predicate.to_string(), object);
            if made.insert(id.clone()) {
                write(
                    out,
                    Role::Follower,
                    &id,
                    RELATION,
                    &Relation { subject: &subject, predicate, object, note: None },
                );
            }
        };
        for Tie(predicate, native) in ties {
            let is_account = matches!(
                predicate,
                Predicate::AuthoredBy | Predicate::Mentions | Predicate::ForwardedFrom
            );
            let object =
                id_of(&dataset, &platform, if is_account { USER } else { &dtype }, &native);
            run.count_candidate()?;
            run.emit(|out| {
                if is_account {
                    let account = Account { account_id: native, ..Account::default() };
                    write(
                        out,
                        Role::Placeholder,
                        &object,
                        USER,
                        &OnPlatform { platform: &platform, account },
                    );
                }
                relate(out, predicate, &object);
            })?;
        }
        for (number, data) in media.iter().enumerate() {
            let object = id_of(&dataset, &platform, "media", &format!("{subject}/{number}"));
            run.count_candidate()?;
            run.emit(|out| {
                write(out, Role::Follower, &object, "media", data);
                relate(out, Predicate::HasMedia, &object);
            })?;
        }
        Ok(())
    }
}

impl std::fmt::Display for Predicate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
