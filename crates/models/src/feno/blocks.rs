//! Participants laid out side by side in SIMD lanes.

use itertools::Itertools;
use simnuts_lanes::Real;

use super::{Cell, FenoData, curve};
use crate::design::DesignMatrix;

/// As many participants as there are lanes. Spare lanes repeat the last participant.
#[derive(Clone, Debug)]
pub struct Block<T> {
    /// The participants' places in the data.
    pub members: Vec<usize>,
    /// How many participants each lane counts for: 0 in a spare one.
    pub weight: T,
    /// Cells by ascending flow, padded with a count of 0.
    pub cells: Vec<Cell<T>>,
    /// The row of the design.
    pub design: Vec<T>,
}

impl<T: Real> Block<T> {
    /// Every participant, each with a weight of 1.
    pub fn all(data: &FenoData, design: &DesignMatrix) -> Vec<Self> {
        Self::of(data, design, (0..data.ids.len()).map(|who| (who, 1.0)))
    }

    /// The `members`, each with its weight. Those with similar numbers of cells go together, so that little is padding.
    pub fn of(data: &FenoData, design: &DesignMatrix, members: impl Iterator<Item = (usize, f64)>) -> Vec<Self> {
        let order = members.sorted_by_key(|&(who, _)| data.cells[who].len()).collect_vec();
        let block = |members: &[(usize, f64)]| {
            let who = |lane: usize| members[lane.min(members.len() - 1)].0;
            let cell = |slot: usize| {
                let nearest = |lane: usize| data.cells[who(lane)][slot.min(data.cells[who(lane)].len() - 1)];
                Cell {
                    inverse_flow: T::from_fn(|lane| nearest(lane).inverse_flow),
                    mean_log: T::from_fn(|lane| nearest(lane).mean_log),
                    count: T::from_fn(|lane| data.cells[who(lane)].get(slot).map_or(0.0, |cell| cell.count)),
                }
            };
            Self {
                members: members.iter().map(|member| member.0).collect(),
                weight: T::from_fn(|lane| members.get(lane).map_or(0.0, |member| member.1)),
                cells: (0..data.cells[who(T::WIDTH)].len()).map(cell).collect(),
                design: (0..design.width()).map(|k| T::from_fn(|lane| design.matrix[(who(lane), k)])).collect(),
            }
        };
        order.chunks(T::WIDTH).map(block).collect()
    }

    /// Three linear predictors, from one row of coefficients after another.
    #[inline(always)]
    pub fn predict(&self, coefficients: &[T]) -> [T; 3] {
        let mut means = [T::zero(); 3];
        for (mean, row) in means.iter_mut().zip(coefficients.chunks_exact(self.design.len())) {
            for (x, coefficient) in self.design.iter().zip(row) {
                *mean = x.mul_add(*coefficient, *mean);
            }
        }
        means
    }

    /// The transpose of [`Block::predict`]: adds the gradient of the coefficients, given that of the predictors.
    #[inline(always)]
    pub fn accumulate(&self, by_mean: [T; 3], by_coefficient: &mut [T]) {
        for (slope, row) in by_mean.iter().zip(by_coefficient.chunks_exact_mut(self.design.len())) {
            for (x, sum) in self.design.iter().zip(row) {
                *sum = x.mul_add(*slope, *sum);
            }
        }
    }

    /// The residual sum of squares between cells at θ = (`ca`, `log_caw`, `log_daw`), with J'r and J'J.
    #[inline(always)]
    pub fn normal_equations(&self, [ca, log_caw, log_daw]: [T; 3]) -> (T, [T; 3], [[T; 3]; 3]) {
        let (caw, daw) = (log_caw.exp(), log_daw.exp());
        let (mut squares, mut score, mut information) = (T::zero(), [T::zero(); 3], [[T::zero(); 3]; 3]);
        for cell in &self.cells {
            let (fitted, jacobian) = curve::linearised(ca, caw, daw, cell.inverse_flow);
            let residual = cell.mean_log - fitted;
            squares = (cell.count * residual).mul_add(residual, squares);
            for j in 0..3 {
                let weighted = cell.count * jacobian[j];
                score[j] = weighted.mul_add(residual, score[j]);
                for k in 0..=j {
                    information[j][k] = weighted.mul_add(jacobian[k], information[j][k]);
                }
            }
        }
        (information[0][1], information[0][2], information[1][2]) =
            (information[1][0], information[2][0], information[2][1]);
        (squares, score, information)
    }
}
