//! The tools, and how each is called.

use super::target::Place;
use super::{Fault, Program, Target};
use ipnet::IpNet;
use starplane_codec::quote;
use starplane_pipeline::transport::ToolPlan;

/// A program that is run on a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is its program's name")]
pub enum Tool {
    Subfinder,
    Nmap,
    Httpx,
    Katana,
}

impl Tool {
    const ALL: [Self; 4] = [Self::Subfinder, Self::Nmap, Self::Httpx, Self::Katana];

    /// The one whose actor has this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name() == name)
    }

    /// Its actor's name.
    pub fn name(self) -> &'static str {
        ["subfinder", "nmap", "httpx", "katana"][self as usize]
    }

    /// Reads a target, which must be of a form that the tool takes.
    pub fn target(self, text: &str) -> Result<Target, Fault> {
        let is_range = text.trim().parse::<IpNet>().is_ok();
        let is_bare = self == Self::Katana && !text.contains("://") && !is_range;
        let target =
            Target::parse(&if is_bare { format!("https://{}", text.trim()) } else { text.into() });
        let fits = |it: Target| match self {
            Self::Subfinder if it.port.is_some() || matches!(it.place, Place::Net(_)) => {
                Err("it is not a domain's name")
            }
            Self::Nmap if it.port.is_some() => Err("it is not a name, an address or a range"),
            Self::Katana if is_range => Err("it is a range"),
            _ => Ok(it),
        };
        let refuse = |why| {
            Fault::out_of_scope(format!("{} is no target for {}: {why}", quote(text), self.name()))
        };
        target.and_then(fits).map_err(refuse)
    }

    /// The arguments for a target that `program` has [cleared](Program::clear).
    pub fn arguments(self, plan: &ToolPlan, target: &Target, program: &Program) -> Vec<String> {
        let (aim, mut all) = (target.to_string(), plan.args.clone());
        let mut add = |flag: &str, values: Vec<String>| {
            all.extend(values.into_iter().flat_map(|it| [flag.into(), it]))
        };
        let is_named = matches!(target.place, Place::Name(_));
        let denied =
            program.excluded_addresses().filter(|_| is_named).reduce(|all, it| all + "," + &it);
        match self {
            Self::Subfinder => {}
            Self::Nmap => add("--exclude", denied.into_iter().collect()),
            Self::Httpx => add("-deny", denied.into_iter().collect()),
            Self::Katana => {
                let [granted, excluded] = program.url_patterns(target);
                add("-cs", granted);
                add("-cos", excluded);
                // It follows a redirect wherever that leads.
                all.extend(
                    (!plan.args.iter().any(|it| it.starts_with("-dr"))).then(|| "-dr".into()),
                );
            }
        }
        let is_ipv6 = self == Self::Nmap && matches!(target.place, Place::Net(IpNet::V6(_)));
        all.extend((is_ipv6 && !all.iter().any(|it| it == "-6")).then(|| "-6".into()));
        if !plan.args.iter().any(|it| it == ToolPlan::TARGET) {
            all.extend([Some("-d"), None, Some("-u"), Some("-u")][self as usize].map(String::from));
            all.push(ToolPlan::TARGET.into());
        }
        all.into_iter().map(|it| if it == ToolPlan::TARGET { aim.clone() } else { it }).collect()
    }
}
