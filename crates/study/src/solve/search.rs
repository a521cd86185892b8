//! Where to simulate next, and when to stop.
//!
//! The setting is doubled or halved until the measure has been seen on both sides of its target. Each later round
//! spends most of its replicates where the crossing now seems to be, which gives the height of the curve there, and a
//! few on either flank, which give its slope. Every choice follows from the results alone, so a search that is run
//! again retraces its steps through the stored fits.

use std::f64::consts::LN_2;

use anyhow::Result;
use itertools::Itertools;
use simnuts_analysis::options::significant;

use super::line::{Line, Link};
use crate::measures::Value;

/// The replicates of a first look, and the fewest of a round.
const GLANCE: u32 = 40;
/// The share of a round that goes to each flank, and the same once the slope is known to within `SURE_SLOPE` of itself.
const FLANK_SHARES: [f64; 2] = [0.12, 0.02];
const SURE_SLOPE: f64 = 0.13;
/// The flanks of a share lie this far from the crossing in probits: for 90%, at 78% and 96%.
const FLANK_PROBITS: f64 = 0.5;
/// They lie within these distances in the log of the setting, and for any other measure at the middle one.
const FLANK_DISTANCES: [f64; 3] = [0.02, 0.3, 0.7];
/// Points within these multiples of that distance count for the height, and for the slope. A bend would bias wider ones.
const NEAR: f64 = 0.25;
const WIDE: f64 = 1.6;
/// A round has at most this share of all earlier replicates, or the second while the crossing still moves.
const GROWTH: [f64; 2] = [1.5, 0.4];
/// It has at least this share, so that the last rounds are few.
const LEAST_GROWTH: f64 = 0.03;
/// Three digits can be this far from a number, so an interval's ends are moved out by as much.
const ROUNDING: f64 = 0.005;
const LEAST_ROUNDS: usize = 3;
/// Standard errors: of a 95% interval, and of what is taken as settled although it is looked at again and again.
const INTERVAL: f64 = 1.96;
const DECISIVE: f64 = 3.3;
/// Steps, or halvings, in search of a value that the generator takes.
const PROBES: usize = 10;

/// What a search works with. Values are sizes, so they are positive.
pub(super) trait Trials {
    /// Whether the generator takes this value.
    fn allows(&mut self, value: f64) -> bool;

    /// The measure at each value over its first so many replicates, if there is one.
    fn measure(&mut self, values: &[(f64, u32)]) -> Result<Vec<Option<Value>>>;
}

pub(super) struct Point {
    pub value: f64,
    pub replicates: u32,
    pub found: Option<Value>,
}

pub(super) enum Answer {
    /// The ends of the interval and the value between, the measure there with its error, and whether that is precise enough.
    Found {
        values: [f64; 3],
        achieved: [f64; 2],
        is_precise: bool,
    },
    OutOfReach,
}

pub(super) struct Search {
    pub target: f64,
    pub link: Link,
    /// Values are its multiples, unless it is 0.
    pub step: f64,
    pub range: [f64; 2],
    pub precision: f64,
    pub most_fits: u32,
    /// In ascending order.
    pub points: Vec<Point>,
}

fn flank_share(line: &Line) -> f64 {
    FLANK_SHARES[usize::from(line.slope_variance.sqrt() < SURE_SLOPE * line.slope.abs())]
}

impl Search {
    pub fn fits(&self) -> u32 {
        self.points.iter().map(|own| own.replicates).sum()
    }

    /// A value near `wanted` that is worth a scenario of its own. `round` chooses among whole steps.
    fn snapped(&self, wanted: f64, round: fn(f64) -> f64) -> f64 {
        if self.step > 0.0 {
            significant(round(wanted / self.step).max(1.0) * self.step, 12)
        } else {
            significant(wanted, 3)
        }
    }

    /// The same within the range, which shrinks if the generator refuses it.
    fn usable(&mut self, trials: &mut dyn Trials, wanted: f64, round: fn(f64) -> f64) -> f64 {
        let mut refused = self.snapped(wanted, round).clamp(self.range[0], self.range[1]);
        let distance = |own: &f64| (own / refused).ln().abs();
        let mut allowed = self
            .points
            .iter()
            .map(|own| own.value)
            .min_by(|a, b| distance(a).total_cmp(&distance(b)))
            .unwrap_or(refused);
        if allowed == refused || trials.allows(refused) {
            return refused;
        }
        // It may refuse only some, such as odd sizes.
        let further =
            (1..PROBES).map(|k| self.snapped(refused + (k as f64 * self.step).copysign(refused - allowed), f64::round));
        let mut further = further.filter(|own| *own != refused && (self.range[0]..=self.range[1]).contains(own));
        if let Some(value) = further.find(|&own| trials.allows(own)) {
            return value;
        }
        for _ in 0..PROBES {
            let middle = self.snapped((allowed * refused).sqrt(), f64::round);
            *(if middle == allowed || middle != refused && trials.allows(middle) {
                &mut allowed
            } else {
                &mut refused
            }) = middle;
        }
        let (first, last) = (self.points[0].value, self.points[self.points.len() - 1].value);
        if refused < first || refused > last {
            self.range[usize::from(refused > last)] = allowed;
        }
        allowed
    }

    /// Adds so many replicates at each value.
    fn spend(&mut self, trials: &mut dyn Trials, more: &[(f64, u32)]) -> Result<()> {
        for &(value, count) in more {
            match self.points.binary_search_by(|own| own.value.total_cmp(&value)) {
                Ok(place) => self.points[place].replicates += count,
                Err(place) => self.points.insert(place, Point { value, replicates: count, found: None }),
            }
        }
        let mut changed =
            self.points.iter_mut().filter(|point| more.iter().any(|own| own.0 == point.value)).collect_vec();
        let found = trials.measure(&changed.iter().map(|own| (own.value, own.replicates)).collect_vec())?;
        changed.iter_mut().zip(found).for_each(|(point, found)| point.found = found);
        Ok(())
    }

    /// The measured points that `counts`, by the logs of their values.
    fn measured(&self, counts: impl Fn(f64) -> bool) -> Vec<(f64, Value)> {
        self.points
            .iter()
            .filter(|own| counts(own.value))
            .filter_map(|own| Some((own.value.ln(), own.found?)))
            .collect()
    }

    /// The measure at a value that was tried, from a line through the points around it.
    pub fn smoothed(&self, value: f64) -> f64 {
        let around = self.measured(|own| (own / value).ln().abs() <= FLANK_DISTANCES[2]);
        let line = Line::flat(self.link.of(self.target)).through(&around, self.link, false);
        self.link.back(line.at(value.ln()).0).0
    }

    /// How far a measure is above the target, in standard errors.
    fn excess(&self, found: &Value) -> f64 {
        let target = self.link.of(self.target);
        let (height, weight) = self.link.working(found, target);
        (height - target) * weight.sqrt()
    }

    /// Returns two neighbours on either side of the target, if there are any.
    fn bracket(&mut self, trials: &mut dyn Trials, start: f64) -> Result<Option<[(f64, Value); 2]>> {
        self.spend(trials, &[(start, GLANCE)])?;
        loop {
            let all = self.measured(|_| true);
            let crossings =
                all.iter().tuple_windows().filter(|(a, b)| (a.1.value < self.target) != (b.1.value < self.target));
            if let Some((a, b)) =
                crossings.min_by(|a, b| (a.0.0 - start.ln()).abs().total_cmp(&(b.0.0 - start.ln()).abs()))
            {
                return Ok(Some([*a, *b]));
            }
            // Until the ends say otherwise, a share is taken to rise with the setting, as power does, and a mean to fall.
            let ends = [all.first(), all.last()]
                .map(|own| own.map_or(0.0, |own| self.excess(&own.1) / f64::from(own.1.n).sqrt()));
            let trend = (ends[1] - ends[0]) * (f64::from(GLANCE) / 2.0).sqrt();
            let rises = if trend.abs() > DECISIVE { trend > 0.0 } else { self.link == Link::Probit };
            let goes_up = all.is_empty() || rises == (ends[0] < 0.0);
            let mut next = None;
            for goes_up in [goes_up, !goes_up] {
                let end = &self.points[if goes_up { self.points.len() - 1 } else { 0 }];
                let (end, replicates, found) = (end.value, end.replicates, end.found);
                let beyond = self.usable(trials, if goes_up { 2.0 * end } else { end / 2.0 }, f64::round);
                let is_open =
                    found.is_some_and(|own| self.excess(&own).abs() < DECISIVE) && self.fits() < self.most_fits;
                // Where no fit works, only larger values are worth a try, and only until some have worked.
                let leads_on =
                    beyond != end && (found.is_some() || goes_up && all.is_empty() && self.points.len() < PROBES / 2);
                next = leads_on.then_some((beyond, GLANCE)).or(is_open.then_some((end, replicates)));
                if next.is_some() {
                    break;
                }
            }
            let Some(next) = next else { return Ok(None) };
            self.spend(trials, &[next])?;
        }
    }

    /// The value near the log `x`: one that has been tried, if that is within the `slack`.
    fn near(&mut self, trials: &mut dyn Trials, x: f64, slack: f64, round: fn(f64) -> f64) -> f64 {
        let tried =
            self.points.iter().filter(|own| (own.value.ln() - x).abs() <= slack).max_by_key(|own| own.replicates);
        tried.map(|own| own.value).unwrap_or_else(|| self.usable(trials, x.exp(), round))
    }

    fn answer(&self, trials: &mut dyn Trials, line: &Line, [low, middle, high]: [f64; 3], is_precise: bool) -> Answer {
        // The value is the first step at which the target is met: above it for a share, and below it for a mean.
        let side = if (line.slope > 0.0) == (self.link == Link::Probit) { 1.0 } else { -1.0 };
        let first = self
            .snapped(middle.exp(), if side > 0.0 { f64::ceil } else { f64::floor })
            .clamp(self.range[0], self.range[1]);
        // A generator may refuse some, such as odd sizes.
        let mut steps = (0..PROBES).map(|k| self.snapped(first + side * k as f64 * self.step, f64::round));
        let value = steps.find(|&own| trials.allows(own)).unwrap_or(first);
        let (height, error) = line.at(value.ln());
        let (achieved, slope) = self.link.back(height);
        let outwards = |x: f64, side: f64, round| {
            self.snapped(x.exp() * if self.step > 0.0 { 1.0 } else { 1.0 + side * ROUNDING }, round)
        };
        let values = [outwards(low, -1.0, f64::floor).min(value), value, outwards(high, 1.0, f64::ceil).max(value)];
        Answer::Found { values, achieved: [achieved, slope * error], is_precise }
    }

    pub fn run(&mut self, trials: &mut dyn Trials, start: f64) -> Result<Answer> {
        let start = self.snapped(start, f64::round).clamp(self.range[0], self.range[1]);
        let Some(pair) = self.bracket(trials, start)? else { return Ok(Answer::OutOfReach) };
        let (target, mut rises) = (self.link.of(self.target), pair[1].1.value > pair[0].1.value);
        let mut line = Line::flat(target).through(&pair, self.link, false);
        let mut centre = (line.centre + (target - line.height) / line.slope).clamp(pair[0].0, pair[1].0);
        let mut batch = f64::from(2 * GLANCE);
        for round in 1.. {
            let [least, usual, most] = FLANK_DISTANCES;
            let flank =
                if self.link == Link::Probit { (FLANK_PROBITS / line.slope.abs()).clamp(least, most) } else { usual };
            let middles = [f64::floor, f64::ceil].map(|round| self.near(trials, centre, NEAR * flank / 3.0, round));
            let flanks = [(-1.0, f64::floor as fn(f64) -> f64), (1.0, f64::ceil)]
                .map(|(side, round)| self.near(trials, centre + side * flank, NEAR * flank, round));
            let shares = middles
                .map(|own| (own, 0.5 - flank_share(&line)))
                .into_iter()
                .chain(flanks.map(|own| (own, flank_share(&line))));
            self.spend(trials, &shares.map(|(value, share)| (value, (share * batch).ceil() as u32)).collect_vec())?;

            let within =
                |value: f64, share: f64| (value.ln() - centre).abs() <= share * flank || middles.contains(&value);
            let (near, wide) = (
                self.measured(|own| within(own, NEAR)),
                self.measured(|own| within(own, WIDE) || flanks.contains(&own)),
            );
            anyhow::ensure!(!near.is_empty(), "no fit has converged at {}", middles[0]);
            line = Line::flat(target).through(&wide, self.link, false).through(&near, self.link, true);
            if line.slope.abs() > DECISIVE * line.slope_variance.sqrt() {
                rises = line.slope > 0.0;
            }
            let crossing = line.crossing(target, INTERVAL).filter(|_| rises == (line.slope > 0.0));
            let towards = if rises == (line.height < target) { flank } else { -flank };
            let wanted = crossing.map_or(centre + towards, |own| own[1].clamp(centre - LN_2, centre + LN_2));
            let next = wanted.clamp(self.range[0].ln(), self.range[1].ln());
            let is_settled = crossing.is_some() && (next - centre).abs() <= NEAR * flank;

            let margin = crossing.map_or(f64::INFINITY, |[low, _, high]| (high - low) / 2.0 / self.precision.ln_1p());
            let is_on_one_step = line.crossing(target, DECISIVE).is_some_and(|[low, _, high]| {
                self.step > 0.0 && self.snapped(low.exp(), f64::ceil) == self.snapped(high.exp(), f64::ceil)
            });
            let is_precise = round >= LEAST_ROUNDS && is_settled && (margin <= 1.0 || is_on_one_step);
            let is_at_the_edge = next != wanted && (next - centre).abs() <= NEAR * flank;
            let is_spent = self.fits() >= self.most_fits;
            let is_far = (line.height - target).abs() > DECISIVE * line.height_variance.sqrt();
            if is_at_the_edge && is_far || is_spent && crossing.is_none() {
                break;
            } else if let Some(crossing) = crossing.filter(|_| is_precise || is_spent) {
                return Ok(self.answer(trials, &line, crossing, is_precise));
            }
            if is_far && crossing.is_none() {
                // There is no doubt that it must move on, so it needs no more replicates than it had.
                centre = next;
                continue;
            }
            let lacking = near.iter().map(|own| f64::from(own.1.n)).sum::<f64>() * (margin * margin - 1.0)
                / (1.0 - 2.0 * flank_share(&line));
            let most =
                (GROWTH[usize::from(!is_settled)] * f64::from(self.fits())).min((self.most_fits - self.fits()).into());
            (centre, batch) =
                (next, lacking.min(most).max(f64::from(2 * GLANCE).max(LEAST_GROWTH * f64::from(self.fits()))));
        }
        Ok(Answer::OutOfReach)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::Random;

    /// Each replicate is significant with the chance that a known curve gives.
    struct Coin(fn(f64) -> f64, u64);

    impl Trials for Coin {
        fn allows(&mut self, value: f64) -> bool {
            value >= 4.0
        }

        fn measure(&mut self, values: &[(f64, u32)]) -> Result<Vec<Option<Value>>> {
            let toss = |&(value, n): &(f64, u32)| {
                let (mut rng, chance) = (Random::seed_from_u64(value.to_bits() ^ self.1), self.0(value));
                let value = (0..n).filter(|_| rng.random_bool(chance)).count() as f64 / f64::from(n);
                Some(Value { value, mcse: (value * (1.0 - value) / f64::from(n)).sqrt(), n, is_share: true })
            };
            Ok(values.iter().map(toss).collect())
        }
    }

    fn solve(curve: fn(f64) -> f64, start: f64, seed: u64) -> (Answer, u32) {
        let mut search = Search {
            target: 0.9,
            link: Link::Probit,
            step: 1.0,
            range: [1.0, 1e5],
            precision: 0.02,
            most_fits: 200_000,
            points: Vec::new(),
        };
        (search.run(&mut Coin(curve, seed), start).unwrap(), search.fits())
    }

    #[test]
    fn intervals_cover_for_little_more_than_the_fits_of_one_point() {
        const EXACT: f64 = 5000.0;
        const SEEDS: u64 = 600;
        let curves: [fn(f64) -> f64; 2] = [
            |size| Link::Probit.back(3.241_516 * (size / EXACT).sqrt() - 1.959_964).0,
            |sd| Link::Probit.back(3.241_516 * (EXACT / sd).sqrt() - 1.959_964).0,
        ];
        let (mut covered, mut fits) = (0, 0);
        for seed in 0..SEEDS {
            let (answer, spent) = solve(curves[seed as usize % 2], [300.0, 5000.0, 40_000.0][seed as usize % 3], seed);
            let Answer::Found { values: [low, value, high], is_precise: true, .. } = answer else {
                panic!("seed {seed}")
            };
            assert!((value / EXACT - 1.0).abs() < 0.05, "{value}");
            (covered, fits) = (covered + u32::from(low <= EXACT && EXACT <= high), fits + u64::from(spent));
        }
        assert!(f64::from(covered) / SEEDS as f64 > 0.95 - 3.0 * (0.95 * 0.05 / SEEDS as f64).sqrt(), "{covered}");
        // One point alone needs 10,900 for this precision, and a bisection that many at each of its steps.
        assert!(fits / SEEDS < 17_000, "{}", fits / SEEDS);
    }

    #[test]
    fn a_steep_curve_is_solved_from_any_start() {
        let curve = |effect: f64| Link::Probit.back(3.241_516 * effect / 850.0 - 1.959_964).0;
        for seed in 0..600 {
            let (answer, fits) = solve(curve, [100.0, 130.0, 170.0, 9000.0][seed as usize % 4], seed);
            let Answer::Found { values: [_, value, _], .. } = answer else { panic!("seed {seed}") };
            assert!((value / 850.0 - 1.0).abs() < 0.05 && fits < 15_000, "seed {seed}: {value} from {fits}");
        }
    }

    #[test]
    fn a_curve_that_levels_off_short_of_the_target_is_out_of_reach() {
        for seed in 0..100 {
            let (answer, fits) = solve(|size| 0.86 * size / (size + 20.0), 100.0, seed);
            assert!(matches!(answer, Answer::OutOfReach) && fits < 30_000, "seed {seed}: {fits}");
        }
    }
}
