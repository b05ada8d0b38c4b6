//! Building a graph. Nested graphs and branches are laid flat here, so a run sees only nodes.

mod fabric;
mod lineage;
mod operators;
mod port;
mod switch;

use std::sync::atomic::{AtomicU64, Ordering};

pub use fabric::{DEFAULT_PATH, Service};
pub(crate) use fabric::{Fabric, Publisher};
pub(crate) use lineage::plan;
pub use lineage::{DependencyHandle, DependencySelection};
pub use operators::Pusher;
pub(crate) use port::Edge;
pub use port::{Input, Port, Value};
use tenter_core::{Error, ErrorName, Result};

use crate::runtime::Node;

/// A graph being wired. A component is a function that takes one.
pub struct Graph {
    id: u64,
    pub(crate) nodes: Vec<Wired>,
    /// The node that writes each edge. A service's edges get theirs when the graph is run.
    pub(crate) writers: Vec<Option<usize>>,
    pub(crate) fabrics: Vec<Fabric>,
    scopes: Vec<String>,
    guards: Vec<Guard>,
}

/// A node's place in the graph.
pub(crate) struct Wired {
    pub(crate) name: String,
    pub(crate) node: Box<dyn Node>,
    pub(crate) inputs: Vec<Input>,
    /// Inputs from further down the graph, which wake the node in the next cycle.
    pub(crate) feedback: Vec<Edge>,
    pub(crate) outputs: Vec<Edge>,
    pub(crate) guard: Option<Guard>,
}

/// A node in a branch runs only while its switch's selector holds that branch's number.
#[derive(Clone, Copy)]
pub(crate) struct Guard {
    pub(crate) selector: Edge,
    pub(crate) branch: usize,
}

impl Wired {
    pub(crate) fn new(
        name: String,
        node: impl Node + 'static,
        inputs: Vec<Input>,
        outputs: Vec<Edge>,
    ) -> Self {
        Self { name, node: Box::new(node), inputs, feedback: Vec::new(), outputs, guard: None }
    }

    /// The edges that must be settled before the node runs.
    pub(crate) fn upstream(&self) -> impl Iterator<Item = Edge> {
        self.inputs.iter().map(|input| input.edge).chain(self.guard.map(|guard| guard.selector))
    }
}

pub(crate) fn miswired(fault: impl Into<String>) -> Error {
    ErrorName::WiringInvalid.with(fault)
}

impl Default for Graph {
    fn default() -> Self {
        static GRAPHS: AtomicU64 = AtomicU64::new(0);
        Self {
            id: GRAPHS.fetch_add(1, Ordering::Relaxed),
            nodes: Vec::new(),
            writers: Vec::new(),
            fabrics: Vec::new(),
            scopes: Vec::new(),
            guards: Vec::new(),
        }
    }
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// Wires a nested graph. Errors name its nodes as `name.node`.
    pub fn nested<T>(
        &mut self,
        name: &str,
        wire: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.enter_scope(name);
        let wired = wire(self);
        self.leave_scope();
        wired
    }

    #[doc(hidden)]
    pub fn enter_scope(&mut self, name: &str) {
        self.scopes.push(name.to_owned());
    }

    #[doc(hidden)]
    pub fn leave_scope(&mut self) {
        self.scopes.pop();
    }

    pub(crate) fn new_edge(&mut self) -> Edge {
        self.writers.push(None);
        Edge { graph: self.id, index: self.writers.len() - 1 }
    }

    pub(crate) fn insert(&mut self, wired: Wired) {
        wired.outputs.iter().for_each(|edge| self.writers[edge.index] = Some(self.nodes.len()));
        self.nodes.push(wired);
    }

    pub(crate) fn check_own(&self, edge: Edge) -> Result<()> {
        if edge.graph == self.id {
            Ok(())
        } else {
            Err(miswired("a port of another graph is used in this one"))
        }
    }

    /// Adds a node with one output, in the current scope and branch.
    fn add<T>(
        &mut self,
        name: &str,
        inputs: Vec<Input>,
        node: impl Node + 'static,
    ) -> Result<Port<T>> {
        let name =
            self.scopes.iter().map(String::as_str).chain([name]).collect::<Vec<_>>().join(".");
        inputs
            .iter()
            .try_for_each(|input| self.check_own(input.edge))
            .map_err(|error| error.at(&name))?;
        let output = self.new_edge();
        self.insert(Wired {
            guard: self.guards.last().copied(),
            ..Wired::new(name, node, inputs, vec![output])
        });
        Ok(Port::new(output))
    }
}
