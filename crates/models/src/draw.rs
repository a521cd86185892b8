//! Random numbers for simulated data.
//!
//! They use only uniform bits and the `libm` crate, so that a seed gives the same data on every
//! machine and in every version.

use rand::Rng;
use simnuts_analysis::Random;

/// Uniform on (0, 1).
pub fn uniform(rng: &mut Random) -> f64 {
    ((rng.next_u64() >> 11) as f64 + 0.5) / (1_u64 << 53) as f64
}

/// Standard normal, by Leva's ratio of uniforms, which seldom needs a logarithm.
pub fn normal(rng: &mut Random) -> f64 {
    loop {
        let (u, v) = (uniform(rng), 1.7156 * (uniform(rng) - 0.5));
        let (x, y) = (u - 0.449871, v.abs() + 0.386595);
        let q = x * x + y * (0.196 * y - 0.25472 * x);
        if q < 0.27597 || q <= 0.27846 && v * v <= -4.0 * u * u * libm::log(u) {
            return v / u;
        }
    }
}

/// A standard normal given that it exceeds `cut`, minus `cut`. It is quick however far out `cut` is (Robert, 1995).
pub fn normal_excess(cut: f64, rng: &mut Random) -> f64 {
    let rate = (cut + (cut * cut + 4.0).sqrt()) / 2.0;
    loop {
        let excess = if cut < 0.0 { normal(rng) - cut } else { -libm::log(uniform(rng)) / rate };
        let gap = cut + excess - rate;
        if cut < 0.0 && excess > 0.0 || cut >= 0.0 && -2.0 * libm::log(uniform(rng)) >= gap * gap {
            return excess;
        }
    }
}

/// Gamma with rate 1 (Marsaglia and Tsang, 2000).
pub fn gamma(shape: f64, rng: &mut Random) -> f64 {
    if shape < 1.0 {
        return gamma(shape + 1.0, rng) * libm::pow(uniform(rng), shape.recip());
    }
    let d = shape - 1.0 / 3.0;
    loop {
        let z = normal(rng);
        let root = 1.0 + z / (9.0 * d).sqrt();
        let v = root * root * root;
        if v > 0.0 && libm::log(uniform(rng)) < z * z / 2.0 + d * (1.0 - v + libm::log(v)) {
            return d * v;
        }
    }
}

/// Student's t.
pub fn student_t(degrees_of_freedom: f64, rng: &mut Random) -> f64 {
    normal(rng) / (2.0 * gamma(degrees_of_freedom / 2.0, rng) / degrees_of_freedom).sqrt()
}

/// Puts `items` in a random order.
pub fn shuffle<T>(items: &mut [T], rng: &mut Random) {
    (1..items.len()).for_each(|k| items.swap(k, (uniform(rng) * (k + 1) as f64) as usize));
}

/// Standard logistic.
pub fn logistic(rng: &mut Random) -> f64 {
    let u = uniform(rng);
    libm::log(u / (1.0 - u))
}

/// A count with a smaller mean is found one event at a time. A larger one is first split at one of its events.
const FEW_EVENTS: f64 = 20.0;

/// Poisson (Knuth, 1997, section 3.4.1).
pub fn poisson(mean: f64, rng: &mut Random) -> f64 {
    if !mean.is_finite() {
        return mean;
    } else if mean < FEW_EVENTS {
        let (limit, mut product) = (libm::exp(-mean), 1.0);
        return std::iter::repeat_with(|| {
            product *= uniform(rng);
            product
        })
        .take_while(|&own| own > limit)
        .count() as f64;
    }
    let events = (0.875 * mean).floor();
    match gamma(events, rng) {
        time if time < mean => events + poisson(mean - time, rng),
        time => binomial(events - 1.0, mean / time, rng),
    }
}

/// Binomial, from the same place.
pub fn binomial(trials: f64, chance: f64, rng: &mut Random) -> f64 {
    if trials < FEW_EVENTS {
        return (0..trials as usize).filter(|_| uniform(rng) < chance).count() as f64;
    }
    let rank = (trials / 2.0).floor() + 1.0;
    let (below, above) = (gamma(rank, rng), gamma(trials + 1.0 - rank, rng));
    match below / (below + above) {
        middle if middle >= chance => binomial(rank - 1.0, chance / middle, rng),
        middle => rank + binomial(trials - rank, (chance - middle) / (1.0 - middle), rng),
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, Gamma, Normal, Poisson, StudentsT};

    use super::*;

    /// Kolmogorov's test at a level of 1e-4.
    fn follows(mut draw: impl FnMut(&mut Random) -> f64, cdf: impl Fn(f64) -> f64) {
        const COUNT: usize = 200_000;
        let mut rng = Random::seed_from_u64(1);
        let mut shares: Vec<f64> = (0..COUNT).map(|_| cdf(draw(&mut rng))).collect();
        shares.sort_by(f64::total_cmp);
        let distance =
            shares.iter().zip(0..).map(|(share, k)| (share - f64::from(k) / COUNT as f64).abs()).fold(0.0, f64::max);
        assert!(distance * (COUNT as f64).sqrt() < 2.23, "{distance}");
    }

    #[test]
    fn draws_follow_their_distributions() {
        let standard = Normal::standard();
        follows(normal, |x| standard.cdf(x));
        for cut in [-1.5, 0.0, 2.0, 20.0] {
            follows(|rng| normal_excess(cut, rng), |x| 1.0 - standard.sf(cut + x) / standard.sf(cut));
        }
        for shape in [0.4, 2.0, 50.0] {
            follows(|rng| gamma(shape, rng), |x| Gamma::new(shape, 1.0).unwrap().cdf(x));
        }
        follows(|rng| student_t(3.0, rng), |x| StudentsT::new(0.0, 1.0, 3.0).unwrap().cdf(x));
        // With a uniform added, a count has a continuous distribution.
        let spread = |x: f64, cdf: &dyn Fn(u64) -> f64| {
            let below = (x as u64).checked_sub(1).map_or(0.0, cdf);
            below + x.fract() * (cdf(x as u64) - below)
        };
        for mean in [0.7, 25.0, 400.0] {
            let (counts, successes) = (Poisson::new(mean).unwrap(), Binomial::new(mean / 1000.0, 1000).unwrap());
            follows(|rng| poisson(mean, rng) + uniform(rng), |x| spread(x, &|k| counts.cdf(k)));
            follows(|rng| binomial(1000.0, mean / 1000.0, rng) + uniform(rng), |x| spread(x, &|k| successes.cdf(k)));
        }
        follows(logistic, |x| 1.0 / (1.0 + (-x).exp()));
    }
}
