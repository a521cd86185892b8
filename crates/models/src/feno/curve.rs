//! The two-compartment curve, and its derivatives.

use num_dual::{Dual, DualNum};
use simnuts_lanes::{Real, partials};

use crate::Number;

/// 1 − exp(−Daw / V): how far the airway takes the breath from Ca towards Caw.
#[inline(always)]
pub fn uptake<D: Number>(daw: D, inverse_flow: D) -> D {
    -(-daw * inverse_flow).exp_m1()
}

/// FeNO = Caw + (Ca − Caw) exp(−Daw / V), in a form that keeps its precision when Daw is small.
#[inline(always)]
pub fn feno<D: Number>(ca: D, caw: D, uptake: D) -> D {
    ca + (caw - ca) * uptake
}

/// log FeNO, and its derivatives with respect to `ca`, `log_caw` and the uptake.
#[inline(always)]
pub fn at_uptake<T: Real>(ca: T, caw: T, uptake: T) -> (T, [T; 3]) {
    let (value, [by_ca, by_caw, by_uptake]) = partials(
        [ca, caw, uptake],
        #[inline(always)]
        |[ca, caw, uptake]| feno(ca, caw, uptake),
    );
    let inverse = value.recip();
    (value.ln(), [by_ca * inverse, by_caw * caw * inverse, by_uptake * inverse])
}

/// log FeNO, and its derivatives with respect to `ca`, `log_caw` and `log_daw`.
#[inline(always)]
pub fn linearised<T: Real>(ca: T, caw: T, daw: T, inverse_flow: T) -> (T, [T; 3]) {
    let uptake = uptake(Dual::new(daw, daw), DualNum::from_re(inverse_flow));
    let (value, [by_ca, by_log_caw, by_uptake]) = at_uptake(ca, caw, uptake.re);
    (value, [by_ca, by_log_caw, by_uptake * uptake.eps])
}
