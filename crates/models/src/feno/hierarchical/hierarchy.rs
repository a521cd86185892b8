//! The participants in lanes, with what guides the placement of their nodes.

use std::sync::Arc;

use itertools::{Itertools, izip};
use nalgebra::DMatrix;
use simnuts_lanes::{Real, Task};
use simnuts_sampler::Whitening;

use super::{
    C, Density, Interval, Model, Posterior, Rule, U, V,
    anchor::Anchor,
    averages::Averages,
    joint, marginal, participants,
    placement::Participants,
    population::Population,
    ridge::{self, Ridge},
    survey::Survey,
};
use crate::feno::Block;

/// How often the anchors move for a new population. They only guide the nodes, so they need not converge.
const RELINEARISATIONS: usize = 3;

impl<'a> Task for Model<'a> {
    type Output = Box<dyn Posterior + 'a>;

    fn run<Single: Real, Double: Real>(self) -> Self::Output {
        let blocks: Vec<Block<Single>> = Block::all(self.data, self.design);
        Box::new(Hierarchy {
            model: self,
            anchors: blocks.iter().map(Anchor::first).collect(),
            blocks,
            weight: self.data.ids.len() as f64,
            roughness: vec![0.0; self.data.ids.len()],
            averages: self.with_averages.then(|| Arc::new(Averages::new(self.design))),
            manoeuvres: self.data.manoeuvre_count() as f64,
            within_cells: self.data.within_cells.iter().sum(),
        })
    }
}

/// A model laid out in lanes of `T`.
pub(super) struct Hierarchy<'a, T> {
    pub model: Model<'a>,
    pub blocks: Vec<Block<T>>,
    pub anchors: Vec<Anchor<T>>,
    /// The sum of the blocks' weights.
    pub weight: f64,
    /// Each participant's [roughness](Ridge::roughness) near the mode.
    roughness: Vec<f64>,
    averages: Option<Arc<Averages<T>>>,
    pub manoeuvres: f64,
    pub within_cells: f64,
}

impl<T: Real> Hierarchy<'_, T> {
    /// The `members` with their weights, in blocks of those who need about as many nodes.
    fn regrouped(&self, members: impl Iterator<Item = (usize, f64)>) -> Self {
        let mut places = vec![(0, 0); self.model.data.ids.len()];
        for (index, block) in self.blocks.iter().enumerate() {
            block.members.iter().enumerate().for_each(|(lane, &who)| places[who] = (index, lane));
        }
        let members = members.sorted_by(|a, b| self.roughness[a.0].total_cmp(&self.roughness[b.0]));
        let anchor = |block: &Block<T>| {
            let place = |lane: usize| places[block.members[lane.min(block.members.len() - 1)]];
            let centre = |k: usize| T::from_fn(|lane| self.anchors[place(lane).0].centre[k].lane(place(lane).1));
            let strays = T::from_fn(|lane| self.anchors[place(lane).0].strays.lane(place(lane).1));
            Anchor { strays, ..Anchor::at(block, [V, C, U].map(centre)) }
        };
        let blocks = Block::of(self.model.data, self.model.design, members);
        let (anchors, weight) =
            (blocks.iter().map(anchor).collect(), blocks.iter().map(|block| block.weight.total()).sum());
        Self { anchors, blocks, weight, roughness: self.roughness.clone(), averages: self.averages.clone(), ..*self }
    }

    /// Visits each block with its ridge under `population`. It overwrites `ridges`.
    pub fn each_block(
        &self,
        population: &Population<T>,
        ridges: &mut Vec<Ridge<T>>,
        mut visit: impl FnMut(&Participants<T>),
    ) {
        /// Enough searches side by side to keep the processor busy, and few enough to stay in its first cache.
        const AT_ONCE: usize = 8;
        for (blocks, anchors) in self.blocks.chunks(AT_ONCE).zip(self.anchors.chunks(AT_ONCE)) {
            ridge::find(blocks, anchors, population, ridges);
            for (block, anchor, ridge) in izip!(blocks, anchors, &*ridges) {
                visit(&Participants { block, anchor, ridge, population });
            }
        }
    }

    pub fn report(&self, x: &[f64], reported: &mut Vec<f64>) {
        let (coefficients, spread) = (self.model.coefficients(x), self.model.spread(x));
        self.model.report(&coefficients, &spread, reported);
        if let Some(averages) = &self.averages {
            averages.report(&coefficients, spread.sds, spread.correlations, reported);
        }
    }
}

impl<T: Real> Posterior for Hierarchy<'_, T> {
    fn model(&self) -> Model<'_> {
        self.model
    }

    fn recentre(&mut self, x: &[f64]) {
        let population = Population::new(&self.model, x);
        for _ in 0..RELINEARISATIONS {
            let mut anchors = Vec::with_capacity(self.anchors.len());
            self.each_block(&population, &mut Vec::new(), |own| anchors.push(Anchor::at(own.block, own.centre())));
            self.anchors = anchors;
        }
    }

    fn settle(&mut self, x: &[f64]) {
        self.recentre(x);
        let (population, mut survey, mut strays) = (Population::new(&self.model, x), Survey::new(), Vec::new());
        self.each_block(&population, &mut Vec::new(), |own| strays.push(survey.strays(own)));
        self.anchors.iter_mut().zip(strays).for_each(|(anchor, strays)| anchor.strays = strays);
        let mut roughness = std::mem::take(&mut self.roughness);
        self.each_block(&population, &mut Vec::new(), |Participants { block, ridge, .. }| {
            block.members.iter().enumerate().for_each(|(lane, &who)| roughness[who] = ridge.roughness.lane(lane));
        });
        self.roughness = roughness;
        *self = self.regrouped((0..self.roughness.len()).map(|who| (who, 1.0)));
    }

    fn fixed(&self, rule: Rule, x: &[f64]) -> Density<'_> {
        Box::new(marginal::Marginal::fixed(self, rule, x))
    }

    fn fixed_values(&self, rule: Rule, x: &[f64], draws: &[&[f64]]) -> Vec<f64> {
        marginal::values(self, rule, x, draws)
    }

    fn moving(&self, rule: Rule) -> Density<'_> {
        Box::new(marginal::Marginal::moving(self, rule))
    }

    fn weighted(&self, members: &[(usize, f64)]) -> Box<dyn Posterior + '_> {
        Box::new(self.regrouped(members.iter().copied()))
    }

    fn members(&self) -> Vec<usize> {
        self.blocks.iter().flat_map(|block| &block.members).copied().collect()
    }

    fn scores(&self, rule: Rule, x: &[f64]) -> DMatrix<f64> {
        marginal::scores(self, rule, x)
    }

    fn joint(&self, population: &Whitening) -> Density<'_> {
        Box::new(joint::Joint::new(self, population.clone()))
    }

    fn participants(&self, draws: &[&[f64]], level: f64) -> Vec<[Interval; 4]> {
        participants::summarize(self, draws, level)
    }

    fn participant_means(&self, draws: &[&[f64]]) -> Vec<[f64; 4]> {
        participants::means(self, draws)
    }
}
