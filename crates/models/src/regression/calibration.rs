//! Regression data whose parameters are drawn from the priors of the fit.

use anyhow::{Result, ensure};
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use rand::SeedableRng;
use serde::{Deserialize, Serialize};
use simnuts_analysis::{Generator, Random};
use simnuts_store::{Column, Frame};

use super::{Family, Kind, Regression, RegressionPriors, Response, Values, family::Location};
use crate::{
    draw,
    formula::{Companion, Formula},
    prior::{PriorTexts, Priors},
    variable::Variable,
};

const MOST_TRIALS: usize = 10;
/// The baseline hazard's intervals are part of the model, so they cannot follow the data here.
const KNOTS: [f64; 3] = [0.0, 0.3, 0.8];
const FOLLOW_UP: f64 = 1.5;

/// A fixed design, in which `treatment` alternates between 0 and 1 and any other column is standard normal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RegressionCalibration {
    family: Family,
    rows: usize,
    formula: String,
    /// The number of levels of an ordinal outcome.
    levels: usize,
    /// The number of groups in the first column that has them. Each later one has about half as many.
    groups: usize,
    prior: PriorTexts,
}

impl Default for RegressionCalibration {
    fn default() -> Self {
        Self {
            family: Family::Gaussian,
            rows: 100,
            formula: "y ~ treatment + x".into(),
            levels: 4,
            groups: 10,
            prior: PriorTexts::default(),
        }
    }
}

impl RegressionCalibration {
    /// The model with no outcome yet.
    fn blank(&self) -> Result<(Regression, RegressionPriors)> {
        ensure!(
            (5..=1_000_000).contains(&self.rows) && (2..=200).contains(&self.levels),
            "`rows` must be from 5 to 1000000, and `levels` from 2 to 200"
        );
        ensure!(
            (2..=self.rows.max(Self::default().groups)).contains(&self.groups),
            "`groups` must be from 2 to `rows`"
        );
        let (formula, mut rng) = (Formula::parse(&self.formula)?, Random::seed_from_u64(0));
        let mut value =
            |name: &str, row: usize| if name == "treatment" { (row % 2) as f64 } else { draw::normal(&mut rng) };
        let variables = formula
            .inputs
            .iter()
            .map(|input| Variable::Number((0..self.rows).map(|row| value(&input.column, row)).collect()));
        let variables = variables.collect();
        let levels = match self.family {
            Family::Ordinal => 1..self.levels + 1,
            Family::Logistic => 0..2,
            _ => 0..0,
        };
        let companion = |row: usize| match self.family.kind() {
            Kind::Successes if formula.companion.is_some() => Some((1 + row % MOST_TRIALS) as f64),
            Kind::Event => Some(FOLLOW_UP),
            _ => None,
        };
        let response = Response {
            outcome: vec![0.0; self.rows],
            levels: levels.map(|level| level.to_string()).collect(),
            companion: (0..self.rows).filter_map(companion).collect(),
            offset: formula.offsets.iter().take(1).flat_map(|_| 0..self.rows).map(|row| value("", row) / 2.0).collect(),
        };
        let mut model = Regression::new(self.family, &formula, response, variables, &self.groupings(&formula))?;
        model.knots = model.knots.iter().flat_map(|_| KNOTS).collect();
        let priors = RegressionPriors::parse(&self.prior.0)?;
        priors.check(&model)?;
        ensure!(
            priors.are_fixed(&model),
            "default priors follow the data, so set `intercept` and, for a continuous outcome, `coefficients`, `sigma` and any `smooth_sd` or `sd`"
        );
        Ok((model, priors))
    }

    /// The first column's groups are runs of rows. The others' cross those.
    fn groupings(&self, formula: &Formula) -> Vec<Variable> {
        let grouping = |place: usize| {
            let count = (self.groups >> place.min(8)).max(2);
            let code = |row: usize| if place == 0 { row * count / self.rows } else { row / (place + 1) % count };
            Variable::Category {
                levels: (1..=count).map(|own| format!("g{own}")).collect(),
                codes: (0..self.rows).map(|row| Some(code(row))).collect(),
            }
        };
        (0..formula.groupings.len()).map(grouping).collect()
    }
}

impl Generator for RegressionCalibration {
    type Data = (Regression, RegressionPriors);
    const DRAWS_FROM_PRIOR: bool = true;

    fn check(&self) -> Result<()> {
        self.blank().map(drop)
    }

    fn parameters(&self) -> Vec<String> {
        self.blank().expect("`check` has built it").0.parameter_names()
    }

    fn generate(&self, rng: &mut Random) -> (Self::Data, Vec<f64>) {
        let (mut model, given) = self.blank().expect("`check` has built it");
        let priors = given.resolve(&model).expect("`check` has resolved them");
        let scales = priors.scales.iter().map(|&(prior, bound)| prior.draw_above(bound, rng)).collect_vec();
        let smooths_with_sds = model.smooths.iter().zip(&scales[model.noise_count()..]);
        let mut values = Values {
            location: (0..model.location_count()).map(|_| priors.location.draw(rng)).collect(),
            slopes: priors.slopes.iter().map(|own| own.prior.draw(rng) * own.unit.unwrap_or(1.0)).collect(),
            penalised: smooths_with_sds
                .map(|(smooth, sd)| DVector::from_fn(smooth.basis.ncols() - 1, |_, _| sd * draw::normal(rng)))
                .collect(),
            scales,
            ..Values::default()
        };
        if model.family.location() == Location::Thresholds {
            values.location.sort_by(f64::total_cmp);
        }
        model.design.standardise_slopes(&mut values.slopes, |k| priors.slopes[k].unit.is_none());
        for (term, covariance) in model.groups.iter().zip(&priors.covariances) {
            let root = covariance.draw(rng);
            let effect = |_| &root * DVector::from_fn(root.ncols(), |_, _| draw::normal(rng));
            values.effects.push(DMatrix::from_columns(&term.levels.iter().map(effect).collect_vec()));
            values.roots.push(root);
        }
        model.response.outcome = model.simulate(&values, rng);
        if model.family.kind() == Kind::Event {
            let censored =
                model.response.outcome.iter().map(|&time| (f64::from(time < FOLLOW_UP), time.min(FOLLOW_UP)));
            (model.response.outcome, model.response.companion) = censored.unzip();
        }
        let mut truth = Vec::new();
        model.report(&values, &mut truth);
        ((model, given), truth)
    }

    fn table(&self, (model, _): &Self::Data) -> Frame {
        let first_level = f64::from(self.family == Family::Ordinal);
        let (formula, response) = (Formula::parse(&self.formula).expect("`check` has parsed it"), &model.response);
        let mut frame =
            Frame::default().with(&model.name, Column::floats(response.outcome.iter().map(|y| y + first_level)));
        if let Some((kind, input)) = &formula.companion {
            let failures =
                |row: usize| response.companion(row) - f64::from(*kind == Companion::Failures) * response.outcome[row];
            frame = frame.with(input.name(), Column::floats((0..self.rows).map(failures)));
        }
        frame
            .columns
            .extend(formula.offsets.first().map(|input| (input.name(), Column::Float(response.offset.clone()))));
        let groupings = formula.groupings.iter().cloned().zip(self.groupings(&formula)).collect_vec();
        model
            .design
            .variables
            .iter()
            .chain(&groupings)
            .fold(frame, |frame, (name, variable)| frame.with(name, variable.column(0..self.rows)))
    }
}
