//! The boxes of a diagram and what each needs, without a cycle and without a line that others imply.

use std::collections::{BTreeSet, HashMap};

use crate::{api::StepPhase, view::graph::StepNode};

/// Fewer steps than this are not worth folding.
const MIN_FOLDED: usize = 3;
/// A graph that still has more boxes than this after folding is a tangle.
const MAX_BOXES: usize = 40;

/// A graph in which each vertex needs only earlier ones.
pub struct GraphShape {
    pub vertices: Vec<ShapeVertex>,
}

/// One box.
#[derive(Clone, Default)]
pub struct ShapeVertex {
    /// The positions of its steps. A heading has none, and no phase.
    pub steps: Vec<usize>,
    pub phase: Option<StepPhase>,
    pub section: Option<&'static str>,
    pub needs: BTreeSet<usize>,
}

impl GraphShape {
    pub fn of(nodes: &[StepNode]) -> Self {
        let mut shape = Self { vertices: Vec::new() };
        let mut vertex_of = HashMap::new();
        for section in [None, Some("undo"), Some("finally")] {
            let mut waiting = Vec::from_iter((0..nodes.len()).filter(|at| nodes[*at].section == section));
            let heading = section.filter(|_| !waiting.is_empty()).map(|_| shape.vertices.len());
            if heading.is_some() {
                let needs = (0..shape.vertices.len()).collect();
                shape.vertices.push(ShapeVertex { section, needs, ..ShapeVertex::default() });
            }
            while !waiting.is_empty() {
                // An invalid Execution may hold a cycle, which is then cut at its first step.
                let is_ready = |at: &usize| nodes[*at].needs.iter().all(|need| vertex_of.contains_key(need));
                let at = waiting.remove(waiting.iter().position(is_ready).unwrap_or_default());
                let needs =
                    nodes[at].needs.iter().filter_map(|need| vertex_of.get(need).copied()).chain(heading).collect();
                vertex_of.insert(at, shape.vertices.len());
                shape.vertices.push(ShapeVertex {
                    steps: vec![at],
                    phase: Some(nodes[at].status.phase),
                    section,
                    needs,
                });
            }
        }
        shape.drop_implied_needs();
        shape
    }

    fn drop_implied_needs(&mut self) {
        let count = self.vertices.len();
        let mut ancestors: Vec<Vec<bool>> = Vec::new();
        for vertex in &mut self.vertices {
            let mut reached = vec![false; count];
            for need in std::mem::take(&mut vertex.needs).into_iter().rev() {
                if !std::mem::replace(&mut reached[need], true) {
                    vertex.needs.insert(need);
                    reached.iter_mut().zip(&ancestors[need]).for_each(|(own, above)| *own |= above);
                }
            }
            ancestors.push(reached);
        }
    }

    /// Folds until nothing is left to fold. Steps that are under way, blocked or failed keep their own boxes.
    pub fn fold(&mut self) {
        while self.merge(self.in_a_row()) | self.merge(self.side_by_side()) {}
        if self.vertices.len() > MAX_BOXES && (0..self.vertices.len()).any(|at| self.is_active(at)) {
            self.fold_past_and_future();
        }
        if self.vertices.len() > MAX_BOXES {
            self.fold_layers();
        }
    }

    /// Folds all that is done into one box, and all that is more than a step away from starting into another.
    fn fold_past_and_future(&mut self) {
        use StepPhase::{Cancelled, Pending, Skipped, Succeeded};
        let (count, dependents) = (self.vertices.len(), self.dependents());
        // Each of the two sets is closed in its direction, so folding it makes no cycle.
        let (mut is_past, mut is_future) = (vec![false; count], vec![false; count]);
        for (at, vertex) in self.vertices.iter().enumerate() {
            is_past[at] =
                matches!(vertex.phase, Some(Succeeded | Skipped)) && vertex.needs.iter().all(|it| is_past[*it]);
        }
        for (at, vertex) in self.vertices.iter().enumerate().rev() {
            is_future[at] = matches!(vertex.phase, Some(Pending | Cancelled))
                && vertex.section.is_none()
                && !vertex.needs.iter().any(|it| self.is_active(*it))
                && dependents[at].iter().all(|it| is_future[*it] || self.vertices[*it].section.is_some());
        }
        let rank = |at: usize| match self.vertices[at].section {
            _ if is_past[at] => (0, 0),
            _ if is_future[at] => (2, 0),
            None => (1, at),
            Some(_) => (3, at),
        };
        self.regroup(Vec::from_iter((0..count).map(rank)));
    }

    /// Folds the quiet steps that are in one phase and equally far from the start.
    fn fold_layers(&mut self) {
        let mut ranks: Vec<(usize, usize, usize)> = Vec::new();
        for (at, vertex) in self.vertices.iter().enumerate() {
            let layer = vertex.needs.iter().map(|need| ranks[*need].0 + 1).max().unwrap_or_default();
            ranks.push((
                layer,
                vertex.phase.map_or(0, |phase| phase as usize),
                if self.is_quiet(at) { 0 } else { at + 1 },
            ));
        }
        self.regroup(ranks);
    }

    /// Merges the vertices of each rank into one. No vertex may need one of a higher rank.
    fn regroup<R: Ord>(&mut self, ranks: Vec<R>) {
        let distinct = Vec::from_iter(BTreeSet::from_iter(&ranks));
        let new_place = Vec::from_iter(ranks.iter().map(|rank| distinct.partition_point(|other| *other < rank)));
        let mut merged = vec![ShapeVertex::default(); distinct.len()];
        for (at, vertex) in std::mem::take(&mut self.vertices).into_iter().enumerate().rev() {
            let into = &mut merged[new_place[at]];
            into.steps.splice(..0, vertex.steps);
            into.needs.extend(vertex.needs.iter().map(|need| new_place[*need]).filter(|need| *need != new_place[at]));
            (into.phase, into.section) = (vertex.phase, vertex.section);
        }
        self.vertices = merged;
        self.drop_implied_needs();
    }

    fn is_active(&self, at: usize) -> bool {
        self.vertices[at].phase.is_some() && !self.is_quiet(at)
    }

    fn is_quiet(&self, at: usize) -> bool {
        use StepPhase::{Cancelled, Pending, Skipped, Succeeded};
        matches!(self.vertices[at].phase, Some(Succeeded | Pending | Skipped | Cancelled))
    }

    fn dependents(&self) -> Vec<Vec<usize>> {
        let mut dependents = vec![Vec::new(); self.vertices.len()];
        for (at, vertex) in self.vertices.iter().enumerate() {
            vertex.needs.iter().for_each(|need| dependents[*need].push(at));
        }
        dependents
    }

    /// For each vertex, the first one that has the same phase, needs and dependents.
    fn side_by_side(&self) -> Vec<usize> {
        let mut first = HashMap::new();
        let each = self.vertices.iter().zip(self.dependents()).enumerate();
        each.map(|(at, (vertex, dependents))| match self.is_quiet(at) {
            true => *first.entry((vertex.phase, &vertex.needs, dependents)).or_insert(at),
            false => at,
        })
        .collect()
    }

    /// For each vertex, the first one of its row: of steps in one phase, each of which leads only to the next.
    fn in_a_row(&self) -> Vec<usize> {
        let dependents = self.dependents();
        let mut first = Vec::new();
        for (at, vertex) in self.vertices.iter().enumerate() {
            let only = vertex.needs.first().filter(|_| vertex.needs.len() == 1 && self.is_quiet(at));
            let before =
                only.filter(|need| dependents[**need].len() == 1 && self.vertices[**need].phase == vertex.phase);
            first.push(before.map_or(at, |before| first[*before]));
        }
        first
    }

    /// Merges each vertex into the one that `first` names, where that is worth it. Returns whether any was merged.
    fn merge(&mut self, first: Vec<usize>) -> bool {
        let mut sizes = vec![0; first.len()];
        first.iter().zip(&self.vertices).for_each(|(first, vertex)| sizes[*first] += vertex.steps.len());
        let (mut merged, mut new_place): (Vec<ShapeVertex>, Vec<usize>) = Default::default();
        for (at, vertex) in std::mem::take(&mut self.vertices).into_iter().enumerate() {
            if first[at] != at && sizes[first[at]] >= MIN_FOLDED {
                new_place.push(new_place[first[at]]);
                merged[new_place[at]].steps.extend(vertex.steps);
            } else {
                new_place.push(merged.len());
                merged
                    .push(ShapeVertex { needs: vertex.needs.iter().map(|need| new_place[*need]).collect(), ..vertex });
            }
        }
        self.vertices = merged;
        self.vertices.len() < first.len()
    }
}
