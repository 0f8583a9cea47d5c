//! `export`, `get` and `schema`.

use super::audit::Witness;
use crate::Status;
use crate::arguments::Filter;
use crate::output::{complain, counted, stdout};
use crate::site::Site;
use anyhow::bail;
use starplane_codec::Contract;
use starplane_store::{Error, Record};
use std::io::{self, Write};

/// How many damaged records `export` names before it only counts them.
const DAMAGE_SHOWN_MAX: u64 = 10;

pub fn export(site: &Site, filter: &Filter) -> anyhow::Result<Status> {
    let contract = Contract::starintel();
    if let Some(unknown) = filter.dtypes.iter().find(|name| contract.dtype(name).is_none()) {
        match contract.nearest_dtype(unknown) {
            Some(nearest) => bail!("`{unknown}` is not a dtype; did you mean `{nearest}`?"),
            None => bail!("`{unknown}` is not a dtype; `starplane schema` lists them"),
        }
    }
    let (mut out, mut damaged, mut witness) = (stdout(), 0, Witness::of(site, "export"));
    for record in site.snapshot()?.documents()? {
        match record {
            Ok(record) if filter.admits(&record) => {
                witness.sees(&record);
                print(&mut out, &record)?
            }
            Ok(_) => {}
            Err(Error::Damaged(damage)) => {
                damaged += 1;
                if damaged <= DAMAGE_SHOWN_MAX {
                    complain("error", damage);
                }
            }
            Err(error) => return Err(error.into()),
        }
    }
    out.flush()?;
    if damaged > 0 {
        bail!(
            "the export lacks {}; `starplane verify` lists the damage",
            counted(damaged, "damaged document")
        );
    }
    Ok(Status::Done)
}

impl Filter {
    pub(super) fn admits(&self, record: &Record) -> bool {
        (self.dtypes.is_empty() || self.dtypes.iter().any(|dtype| *dtype == record.dtype()))
            && (self.datasets.is_empty()
                || self.datasets.iter().any(|set| *set == record.dataset()))
    }
}

pub fn get(site: &Site, ids: &[String]) -> anyhow::Result<Status> {
    let (snapshot, mut out, mut status) = (site.snapshot()?, stdout(), Status::Done);
    let mut witness = Witness::of(site, "get");
    for id in ids {
        let problem = match snapshot.get(id)? {
            Some(record) if record.label.kind.is_document() => {
                witness.names(&record);
                print(&mut out, &record)?;
                continue;
            }
            Some(_) => "was deleted",
            None => "is not stored",
        };
        complain("error", format_args!("`{id}` {problem} in {}", site.directory.display()));
        status = Status::Refused;
    }
    out.flush()?;
    Ok(status)
}

fn print(out: &mut impl Write, record: &Record) -> io::Result<()> {
    out.write_all(&record.body)?;
    out.write_all(b"\n")
}

pub fn schema() -> anyhow::Result<Status> {
    let mut out = stdout();
    writeln!(out, "{:#}", Contract::starintel().json_schema())?;
    out.flush()?;
    Ok(Status::Done)
}
