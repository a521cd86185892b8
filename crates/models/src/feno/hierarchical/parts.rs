//! Coordinates for the spread of v: the parts of its sd that come from u, from c given u, and from neither.
//!
//! The data may allow v to have almost no spread. In its log sd and correlations that would be a
//! funnel. In the three parts it is a corner, and the likelihood is nearly normal in them. So is `log_caw` = u − v
//! with no spread, where the first part is the sd of u and the others are zero.

use crate::{Number, softplus};

/// The unit of the coordinates, which gives them about the scale of the others.
const UNIT: f64 = 0.3;
/// The last part must be positive. It is this times the softplus of its coordinate.
const SOFT_FLOOR: f64 = 0.075;
/// Below about this sd, of v or of `log_caw`, the coordinates are stretched. A prior's mass near zero would otherwise be a spike.
const CORNER: f64 = 0.3;

/// Draws a point in towards a corner at the origin. Returns it with the log Jacobian.
fn shrink<D: Number>(point: [D; 3]) -> ([D; 3], D) {
    let square = point[0] * point[0] + point[1] * point[1] + point[2] * point[2];
    let kept = square / (square + CORNER * CORNER);
    let factor = kept.sqrt();
    (point.map(|part| part * factor), (kept * factor * (-kept + 2.0)).ln())
}

/// The factor that undoes [`shrink`] at this `square` of the distance.
fn growth<D: Number>(square: D) -> D {
    ((square.recip() * (CORNER * CORNER) + 0.25).sqrt() + 0.5).sqrt()
}

/// The parts, and the log Jacobian up to a constant.
pub(super) fn from_coordinates<D: Number>(x: &[D], sd_u: D) -> ([D; 3], D) {
    let last = x[2] * (UNIT / SOFT_FLOOR);
    let soft = softplus(last);
    let ([from_u, from_c, own], at_v) = shrink([x[0] * UNIT, x[1] * UNIT, soft * SOFT_FLOOR]);
    let ([from_u, from_c, own], at_caw) = shrink([from_u - sd_u * growth(sd_u * sd_u), from_c, own]);
    ([from_u + sd_u, from_c, own], last - soft + at_v + at_caw)
}

/// The inverse of [`from_coordinates`].
pub(super) fn to_coordinates([from_u, from_c, own]: [f64; 3], sd_u: f64) -> [f64; 3] {
    let grown = |point: [f64; 3]| point.map(|part| part * growth(point.iter().map(|part| part * part).sum::<f64>()));
    let [from_u, from_c, own] = grown([from_u - sd_u, from_c, own]);
    let [from_u, from_c, own] = grown([from_u + sd_u * growth(sd_u * sd_u), from_c, own]);
    let soft = own / SOFT_FLOOR;
    [from_u, from_c, SOFT_FLOOR * (soft + (-(-soft).exp_m1()).ln())].map(|plain| plain / UNIT)
}

#[cfg(test)]
mod tests {
    use nalgebra::Matrix3;

    use super::*;

    #[test]
    fn the_inverse_and_the_jacobian_are_right_near_both_corners() {
        const STEP: f64 = 1e-6;
        let sd_u = 0.6;
        let excesses = [[0.3, -0.4, 0.5], [0.01, 0.02, 0.01], [0.61, -0.01, 0.02], [1.5, 0.0, 0.003]].map(|parts| {
            let x = to_coordinates(parts, sd_u);
            let (found, log_jacobian) = from_coordinates(&x, sd_u);
            assert!((0..3).all(|k| (found[k] - parts[k]).abs() < 1e-12), "{found:?}");
            let moved = |k, step| from_coordinates(&[0, 1, 2].map(|j| x[j] + f64::from(j == k) * step), sd_u).0;
            let slopes = Matrix3::from_fn(|j, k| (moved(k, STEP)[j] - moved(k, -STEP)[j]) / (2.0 * STEP));
            slopes.determinant().ln() - log_jacobian
        });
        assert!(excesses.iter().all(|own| (own - excesses[0]).abs() < 1e-6), "{excesses:?}");
    }
}
