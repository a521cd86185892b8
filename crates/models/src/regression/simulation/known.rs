//! A regression whose parameters are known: its outcomes, and its true marginal effects.

use anyhow::{Context, Result};
use indexmap::IndexMap;
use itertools::Itertools;
use nalgebra::{DMatrix, DVector};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use simnuts_analysis::{
    Random,
    options::{Settings, interpret, significant},
};
use simnuts_store::{Frame, Table, bad_input, did_you_mean, require};

use crate::{
    Coding, draw,
    formula::Formula,
    labels::listed,
    reader::Reader,
    regression::{
        Family, Grouped, Parameters, Regression, Response,
        after::{Margins, Question},
        family::Location,
        groups::divide,
    },
};

/// What messages call the rows that settle a model's columns.
const SIMULATED: &str = "the covariates";
/// A correlation of ±1 is brought this near, so that its matrix can be factorised.
const NEARLY_ONE: f64 = 1.0 - 1e-9;

/// Points of a smooth, which is the natural cubic spline through them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Curve {
    x: Vec<f64>,
    y: Vec<f64>,
}

/// All that a model needs besides its formula.
#[derive(Default)]
pub(crate) struct Truth {
    /// Each parameter, by the name that a fit gives it.
    pub values: IndexMap<String, f64>,
    pub knots: Vec<f64>,
    pub curves: IndexMap<String, Curve>,
}

/// The numbers in a table, with dots between the keys of any tables within it.
pub(crate) fn flat(table: &Settings) -> Result<IndexMap<String, f64>> {
    let entries = |(name, value): (&String, &Value)| match (value, value.as_f64()) {
        (Value::Object(inner), _) => {
            Ok(flat(inner)?.into_iter().map(|(rest, value)| (format!("{name}.{rest}"), value)).collect())
        }
        (_, Some(number)) => Ok(vec![(name.clone(), number)]),
        _ => bad_input!("`{name}` in `truth` must be a number"),
    };
    table.iter().map(entries).flatten_ok().collect()
}

pub(crate) struct Known {
    model: Regression,
    parameters: Parameters,
    template: Table,
    /// The parameters in the order in which a fit reports them.
    pub truth: IndexMap<String, f64>,
}

fn root(term: &Grouped, values: &[f64]) -> Result<DMatrix<f64>> {
    let ((sds, correlations), mut matrix) =
        (values.split_at(term.width()), DMatrix::identity(term.width(), term.width()));
    term.pairs().zip(correlations).for_each(|((a, b), own)| matrix[(b, a)] = own * NEARLY_ONE);
    require!(sds.iter().all(|&sd| sd >= 0.0), "an sd of `{}` is negative", term.name);
    match matrix.cholesky() {
        Some(factor) => Ok(DMatrix::from_fn(sds.len(), sds.len(), |row, column| sds[row] * factor.l()[(row, column)])),
        None => bad_input!("the correlations of `{}` cannot all hold at once", term.name),
    }
}

impl Known {
    /// `template` has covariates enough to show every level.
    pub fn new(family: Family, formula: &Formula, template: Frame, given: &Truth) -> Result<Self> {
        let (template, coding) = (Table::from_frame(SIMULATED, template), Coding::default());
        let mut reader = Reader::new(&template, &coding);
        let (variables, groupings) = (reader.variables(&formula.inputs)?, reader.groupings(&formula.groupings)?);
        let thresholds = given.values.keys().filter(|name| name.starts_with("threshold[")).count().max(1);
        let levels = if family == Family::Ordinal { 1..thresholds + 2 } else { 0..0 };
        let response = Response {
            outcome: vec![0.0; template.rows()],
            levels: levels.map(|own| own.to_string()).collect(),
            ..Response::default()
        };
        let mut model = Regression::new(family, formula, response, variables, &groupings)?;
        if family == Family::Cox {
            require!(
                given.knots.first() == Some(&0.0) && given.knots.is_sorted_by(|a, b| a < b),
                "`knots` must ascend from 0"
            );
            model.knots.clone_from(&given.knots);
        }
        let mut names = model.parameter_names();
        for smooth in &mut model.smooths {
            let Some(Curve { x, y }) = given.curves.get(&smooth.name) else {
                bad_input!("give `curves` the `x` and `y` of \"{}\"", smooth.name)
            };
            require!(
                (2..=1000).contains(&x.len()) && x.len() == y.len() && x.is_sorted_by(|a, b| a < b),
                "the curve `{}` needs from 2 to 1000 ascending `x`, and as many `y`",
                smooth.name
            );
            smooth.pass_through(x, y);
            names.retain(|name| name.strip_prefix("sd.") != Some(&smooth.name));
        }
        if let Some(name) = given.values.keys().find(|name| !names.contains(name)) {
            bad_input!("`truth` has `{name}`, which is not a parameter of the model; {}", did_you_mean(name, &names));
        }
        let lacking =
            listed(names.iter().filter(|name| !given.values.contains_key(*name) && !name.starts_with("cor.")));
        require!(lacking.is_empty(), "`truth` lacks {lacking}");
        let truth: IndexMap<String, f64> =
            names.into_iter().map(|name| (name.clone(), given.values.get(&name).copied().unwrap_or(0.0))).collect();

        let mut values = (!model.has_intercept()).then_some(0.0).into_iter().chain(truth.values().copied());
        let mut take = |count: usize| values.by_ref().take(count).collect_vec();
        let coefficients = [take(model.design.width()), vec![1.0; model.smooths.len()]].concat().into();
        let own =
            take(if family.location() == Location::Intercept { model.noise_count() } else { model.location_count() });
        require!(
            family.scales().is_empty() || own.iter().all(|&own| own > 0.0),
            "{} must be positive",
            listed(family.scales())
        );
        require!(family != Family::Ordinal || own.is_sorted_by(|a, b| a < b), "the thresholds must ascend");
        let roots = model.groups.iter().map(|term| root(term, &take(term.parameter_names().count()))).try_collect()?;
        Ok(Self { parameters: Parameters { coefficients, own, roots }, model, template, truth })
    }

    /// The names of the slopes.
    pub fn slopes(&self) -> &[String] {
        &self.model.design.names[1..]
    }

    /// An outcome for each row, in groups that have new effects. For `cox`, it is the time of the event.
    pub fn simulate(&self, table: &Table, trials: &[f64], rng: &mut Random) -> Result<Vec<f64>> {
        let mut reader = self.model.reader(table);
        let points = self.model.points(&mut reader, &(0..table.rows()).collect_vec())?;
        let (mut eta, groupings) =
            (points.predictor(&self.parameters), reader.groupings(&self.model.formula.groupings)?);
        for ((term, columns), root) in self.model.formula.groups.iter().zip(&points.groups).zip(&self.parameters.roots)
        {
            let (codes, levels) = divide(&term.by, &groupings);
            let effects =
                levels.iter().map(|_| root * DVector::from_fn(root.ncols(), |_, _| draw::normal(rng))).collect_vec();
            eta.iter_mut()
                .zip(codes)
                .zip(columns.row_iter())
                .for_each(|((eta, group), row)| *eta += row.tr_dot(&effects[group]));
        }
        let draw = |(&eta, row): (&f64, usize)| {
            self.model.draw(eta, trials.get(row).copied().unwrap_or(1.0), &self.parameters.own, rng)
        };
        Ok(eta.iter().zip(0..).map(draw).collect())
    }

    fn margins(&self, table: &Table, options: &Settings) -> Result<Option<Margins>> {
        if options.get("effects").is_none_or(Value::is_null) {
            return Ok(None);
        }
        let question: Question = interpret(options.clone())?;
        require!(
            self.model.family != Family::Cox || question.at.is_some(),
            "give `at`, the time of survival that `effects` are for"
        );
        Margins::over(&self.model, self.model.reader(table), &(0..table.rows()).collect_vec(), &question)
    }

    /// The marginal effects that a method with these `options` estimates.
    pub fn estimands(&self, options: &Settings) -> Result<Vec<String>> {
        Ok(self.margins(&self.template, options)?.map(|own| own.names).unwrap_or_default())
    }

    /// Their true values over the rows of a data set.
    pub fn true_values(&self, data: Frame, options: &Settings) -> Result<Vec<(String, f64)>> {
        let margins = self.margins(&Table::from_frame(SIMULATED, data), options)?.context("it has none")?;
        let mut values = Vec::new();
        margins.report(&self.parameters, &mut values);
        // Rounding must not make a constant effect differ between replicates.
        Ok(margins.names.into_iter().zip(values.into_iter().map(|own| significant(own, 9))).collect())
    }

    /// What a regression takes from the generator, if its `options` leave it open.
    pub fn suggest(family: Family, formula: &str, levels: usize, options: &Settings) -> Settings {
        let Some(chosen) = options.get("family") else { return Settings::new() };
        let mut suggested =
            Settings::from_iter([("formula".into(), formula.into()), ("family".into(), family.name().into())]);
        if family == Family::Ordinal && (chosen.is_null() || chosen == family.name()) {
            suggested.insert("levels".into(), (1..=levels).map(|own| own.to_string()).collect());
        }
        suggested
    }

    /// The number of an ordinal outcome's levels.
    pub fn level_count(&self) -> usize {
        self.model.response.levels.len()
    }
}
