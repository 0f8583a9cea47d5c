//! Neighbours and paths. Only the edges that the asker may see are followed, and none to what is deleted.

use super::{Edge, Node, Part, Relation};
use crate::search::{Mark, Order, Search};
use crate::{failure, read, tree_of};
use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use starplane_codec::quote;
use starplane_pipeline::{Declined, Gateway, Grant};
use std::collections::HashSet;
use std::collections::hash_map::{Entry, HashMap};

/// The most edges that one question looks at, and that a path follows from one node.
const EDGES_MAX: usize = 10_000;
const FAN_MAX: usize = 1000;
const DEPTH_MAX: usize = 6;

/// Which edges of a node are followed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// All.
    #[default]
    Both,
    /// Those whose subject it is.
    Out,
    /// Those whose object it is.
    In,
}

/// A question about a node's neighbours. `docs/graph.md` says what each part means.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(missing_docs, reason = "each is a parameter of the same name")]
pub struct Around {
    pub id: String,
    pub depth: Option<usize>,
    pub predicate: Vec<String>,
    pub direction: Direction,
    pub limit: Option<usize>,
}

/// A question about the shortest way between two nodes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[expect(missing_docs, reason = "each is a parameter of the same name")]
pub struct Between {
    pub from: String,
    pub to: String,
    pub depth: Option<usize>,
    pub predicate: Vec<String>,
    pub direction: Direction,
}

struct Walk<'a> {
    search: &'a Search,
    gateway: &'a Gateway,
    grant: &'a Grant,
    predicates: &'a [String],
    /// Each node that has been met, or nothing for one that is deleted.
    nodes: HashMap<String, Option<Node>>,
    room: usize,
    truncated: bool,
}

fn within(name: &str, value: usize, most: usize) -> Result<usize, Declined> {
    Some(value)
        .filter(|it| (1..=most).contains(it))
        .ok_or_else(|| Declined::Invalid(format!("`{name}` must be from 1 to {most}")))
}

impl Edge {
    fn other_end(&self, id: &str) -> &str {
        if self.subject == id { &self.object } else { &self.subject }
    }
}

impl<'a> Walk<'a> {
    fn new(
        search: &'a Search,
        gateway: &'a Gateway,
        grant: &'a Grant,
        predicates: &'a [String],
        room: usize,
    ) -> Self {
        Self { search, gateway, grant, predicates, nodes: HashMap::new(), room, truncated: false }
    }

    async fn meet(&mut self, ids: impl Iterator<Item = &str>) -> Result<(), Declined> {
        let (Self { gateway, grant, .. }, new): (_, HashSet<_>) =
            (&*self, ids.filter(|it| !self.nodes.contains_key(*it)).collect());
        let look = async |id: &str| {
            let node = match gateway.store().get(id).await? {
                Some(record) if !record.label.kind.is_document() => None,
                Some(record) if gateway.shows(grant, &record).await? => {
                    Some(Node::of(&tree_of(&record)))
                }
                _ => Some(Node { id: id.into(), ..Node::default() }),
            };
            Ok::<_, starplane_store::Error>((id.to_owned(), node))
        };
        let looks: Vec<_> = new.into_iter().map(look).collect();
        let met = try_join_all(looks).await.map_err(failure)?;
        self.nodes.extend(met);
        Ok(())
    }

    /// The newest edges of a node.
    async fn edges(
        &mut self,
        id: &str,
        direction: Direction,
        most: usize,
    ) -> Result<Vec<Edge>, Declined> {
        let ends = [(Direction::In, Mark::Subject), (Direction::Out, Mark::Object)]
            .into_iter()
            .filter(|it| it.0 != direction);
        let mut groups = vec![Vec::from_iter(ends.map(|it| (it.1, id)))];
        groups.extend(
            Some(Vec::from_iter(self.predicates.iter().map(|it| (Mark::Predicate, &**it))))
                .filter(|it| !it.is_empty()),
        );
        let most = most.min(self.room);
        let (count, addresses) = self.search.marked(self.grant, &groups, Order::Newest, most)?;
        let relations = read(self.gateway, self.grant, &addresses).await?;
        let mut edges: Vec<_> = relations
            .iter()
            .filter_map(|it| Relation::of(&tree_of(&it.1)))
            .flat_map(Relation::edges)
            .collect();
        edges.retain(|it| {
            it.subject == id && direction != Direction::In
                || it.object == id && direction != Direction::Out
        });
        self.truncated |= count.max(edges.len() as u64) > most as u64;
        edges.truncate(most);
        self.room -= edges.len();
        let others: Vec<_> = edges.iter().map(|it| it.other_end(id)).collect();
        self.meet(others.into_iter()).await?;
        edges.retain(|it| self.nodes[it.other_end(id)].is_some());
        Ok(edges)
    }

    /// Requires that a node is a document within reach, or an end of an edge that is.
    async fn begin(&mut self, id: &str) -> Result<(), Declined> {
        self.meet([id].into_iter()).await?;
        let has_edges = || {
            Ok::<_, Declined>(
                self.search
                    .marked(
                        self.grant,
                        &[vec![(Mark::Subject, id), (Mark::Object, id)]],
                        Order::Newest,
                        1,
                    )?
                    .0
                    > 0,
            )
        };
        match &self.nodes[id] {
            Some(node) if node.dtype.is_some() || has_edges()? => Ok(()),
            _ => Err(Declined::NotFound(format!("there is no document {}", quote(id)))),
        }
    }

    fn part(mut self, first: &str, edges: Vec<Edge>) -> Part {
        let ids = [first].into_iter().chain(edges.iter().flat_map(|it| [&*it.subject, &it.object]));
        Part {
            nodes: ids.filter_map(|it| self.nodes.remove(it)?).collect(),
            edges,
            truncated: self.truncated,
        }
    }
}

impl Search {
    /// The edges within some steps of a node.
    pub async fn neighbours(
        &self,
        gateway: &Gateway,
        grant: &Grant,
        around: &Around,
    ) -> Result<Part, Declined> {
        let (depth, limit) = (
            within("depth", around.depth.unwrap_or(1), DEPTH_MAX)?,
            within("limit", around.limit.unwrap_or(100), EDGES_MAX)?,
        );
        let mut walk = Walk::new(self, gateway, grant, &around.predicate, limit);
        walk.begin(&around.id).await?;
        let (mut edges, mut known, mut visited) =
            (Vec::new(), HashSet::new(), HashSet::from([around.id.clone()]));
        let mut frontier = vec![around.id.clone()];
        for _ in 0..depth {
            for id in std::mem::take(&mut frontier) {
                for edge in walk.edges(&id, around.direction, EDGES_MAX).await? {
                    frontier.extend(
                        Some(edge.other_end(&id).to_owned())
                            .filter(|it| visited.insert(it.clone())),
                    );
                    // One that is met again from its other end takes no room.
                    if known.insert(edge.clone()) { edges.push(edge) } else { walk.room += 1 }
                }
            }
        }
        Ok(walk.part(&around.id, edges))
    }

    /// A shortest path, which is looked for from both ends. Without one, the part has no edges.
    pub async fn path(
        &self,
        gateway: &Gateway,
        grant: &Grant,
        between: &Between,
    ) -> Result<Part, Declined> {
        let (depth, ends) =
            (within("depth", between.depth.unwrap_or(4), DEPTH_MAX)?, [&between.from, &between.to]);
        let mut walk = Walk::new(self, gateway, grant, &between.predicate, EDGES_MAX);
        for end in ends {
            walk.begin(end).await?;
        }
        let directions = match between.direction {
            Direction::Both => [Direction::Both; 2],
            Direction::Out => [Direction::Out, Direction::In],
            Direction::In => [Direction::In, Direction::Out],
        };
        // For each end, the edge by which each node was reached.
        let mut reached = ends.map(|it| HashMap::from([(it.clone(), None::<Edge>)]));
        let (mut frontiers, mut met) =
            (ends.map(|it| vec![it.clone()]), (ends[0] == ends[1]).then(|| ends[0].clone()));
        for _ in 0..depth {
            let side = usize::from(frontiers[1].len() < frontiers[0].len());
            for id in std::mem::take(&mut frontiers[side]) {
                if met.is_some() {
                    break;
                }
                for edge in walk.edges(&id, directions[side], FAN_MAX).await? {
                    let other = edge.other_end(&id).to_owned();
                    met = met
                        .or_else(|| reached[1 - side].contains_key(&other).then(|| other.clone()));
                    if let Entry::Vacant(place) = reached[side].entry(other.clone()) {
                        place.insert(Some(edge));
                        frontiers[side].push(other);
                    }
                }
            }
        }
        let Some(met) = met else {
            return Ok(Part { truncated: walk.truncated, ..Part::default() });
        };
        let [mut edges, rest] = reached.each_ref().map(|reached| {
            let mut at = &*met;
            Vec::from_iter(std::iter::from_fn(|| {
                reached[at].as_ref().inspect(|it| at = it.other_end(at)).cloned()
            }))
        });
        edges.reverse();
        edges.extend(rest);
        Ok(walk.part(ends[0], edges))
    }
}
