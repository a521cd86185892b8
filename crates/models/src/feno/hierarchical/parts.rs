//! Coordinates for the spread of v: the parts of its sd that come from u, from c given u, and from neither.
//!
//! The data may allow v to have almost no spread. In its log sd and correlations that would be a
//! funnel. In the three parts it is a corner, and the likelihood is nearly normal in them.

use crate::{Number, softplus};

/// The unit of the coordinates, which gives them about the scale of the others.
const UNIT: f64 = 0.3;
/// The last part must be positive. It is this times the softplus of its coordinate.
const SOFT_FLOOR: f64 = 0.075;
/// Below about this sd the coordinates are stretched. A prior's mass near zero would otherwise be a spike.
const CORNER: f64 = 0.3;

/// The parts, and the log Jacobian up to a constant.
pub(super) fn from_coordinates<D: Number>(x: &[D]) -> ([D; 3], D) {
    let last = x[2] * (UNIT / SOFT_FLOOR);
    let soft = softplus(last);
    let plain = [x[0] * UNIT, x[1] * UNIT, soft * SOFT_FLOOR];
    let square = plain[0] * plain[0] + plain[1] * plain[1] + plain[2] * plain[2];
    let kept = square / (square + CORNER * CORNER);
    let shrink = kept.sqrt();
    (plain.map(|part| part * shrink), last - soft + (kept * shrink * (-kept + 2.0)).ln())
}

/// The inverse of [`from_coordinates`].
pub(super) fn to_coordinates(parts: [f64; 3]) -> [f64; 3] {
    let square: f64 = parts.iter().map(|part| part * part).sum();
    let grow = (0.5 + (0.25 + CORNER * CORNER / square).sqrt()).sqrt();
    let soft = parts[2] * grow / SOFT_FLOOR;
    [parts[0] * grow, parts[1] * grow, SOFT_FLOOR * (soft + (-(-soft).exp_m1()).ln())].map(|plain| plain / UNIT)
}
