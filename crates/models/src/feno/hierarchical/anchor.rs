//! Each participant's likelihood, linearised once near their posterior. It only guides the placement of nodes.

use simnuts_lanes::Real;

use super::{C, U, V};
use crate::feno::{Block, curve};

/// One block's curve, linearised about θ = `centre`.
#[derive(Clone)]
pub(super) struct Anchor<T> {
    pub centre: [T; 3],
    /// J'r and J'J, by (v, c, u).
    pub score: [T; 3],
    pub information: [[T; 3]; 3],
    /// Near the fitted FeNO f, log F is log f + F / f − 1. A cell's sum of squares is then a F² − 2 t F and a constant,
    /// whatever v is. These are a and t.
    pub cells: Vec<[T; 2]>,
    /// 1 for a participant with mass that this linearisation does not see, and otherwise 0.
    pub strays: T,
}

impl<T: Real> Anchor<T> {
    /// A start that needs no population: most of the output at the lowest flow is the airway's.
    pub fn first(block: &Block<T>) -> Self {
        /// A Daw of 12 mL/s, which is typical.
        const TYPICAL_V: f64 = 2.5;
        /// About the share of FeNO at the highest flow that is alveolar, in the paper's population.
        const ALVEOLAR_SHARE: f64 = 0.4;
        let (slowest, fastest) = (block.cells[0], block.cells[block.cells.len() - 1]);
        let centre = T::vectorize(
            #[inline(always)]
            || {
                [
                    T::splat(TYPICAL_V),
                    fastest.mean_log.exp() * ALVEOLAR_SHARE,
                    slowest.mean_log - slowest.inverse_flow.ln(),
                ]
            },
        );
        Self::at(block, centre)
    }

    pub fn at(block: &Block<T>, centre: [T; 3]) -> Self {
        T::vectorize(
            #[inline(always)]
            || {
                let (caw, daw, zeros) = ((centre[U] - centre[V]).exp(), centre[V].exp(), [T::zero(); 3]);
                let cells = Vec::with_capacity(block.cells.len());
                let mut anchor = Self { centre, score: zeros, information: [zeros; 3], cells, strays: T::zero() };
                for cell in &block.cells {
                    let (fitted, [by_c, by_log_caw, by_log_daw]) =
                        curve::linearised(centre[C], caw, daw, cell.inverse_flow);
                    let (residual, slopes) = (cell.mean_log - fitted, [by_log_daw - by_log_caw, by_c, by_log_caw]);
                    for j in 0..3 {
                        anchor.score[j] += cell.count * slopes[j] * residual;
                        for k in 0..3 {
                            anchor.information[j][k] += cell.count * slopes[j] * slopes[k];
                        }
                    }
                    let inverse = (-fitted).exp();
                    anchor.cells.push([cell.count * inverse * inverse, cell.count * inverse * (residual + 1.0)]);
                }
                anchor
            },
        )
    }
}
