//! A FeNO data set.

use anyhow::Result;
use itertools::Itertools;
use simnuts_sampler::diagnostics::mean_and_variance;
use simnuts_store::{Column, Frame, require};

use crate::design::DesignMatrix;

/// One exhalation.
#[derive(Clone, Copy, Debug)]
pub struct Manoeuvre {
    /// The measured flow in mL/s.
    pub flow: f64,
    /// The flow aimed at; NaN if the data do not say.
    pub target_flow: f64,
    /// FeNO in ppb.
    pub feno: f64,
}

impl Manoeuvre {
    /// The target flow if it is known, and otherwise the measured one.
    pub fn nominal_flow(&self) -> f64 {
        if self.target_flow.is_nan() { self.flow } else { self.target_flow }
    }
}

/// A participant's manoeuvres at one flow, which is all that the likelihood needs of them.
#[derive(Clone, Copy, Debug)]
pub struct Cell<T> {
    /// 1 / flow.
    pub inverse_flow: T,
    /// The mean of log FeNO.
    pub mean_log: T,
    /// The number of manoeuvres.
    pub count: T,
}

/// Participants, their manoeuvres and their covariates.
#[derive(Clone, Debug)]
pub struct FenoData {
    /// The participants' ids.
    pub ids: Vec<String>,
    /// Each one's manoeuvres, by ascending flow.
    pub manoeuvres: Vec<Vec<Manoeuvre>>,
    /// The same, pooled by flow.
    pub cells: Vec<Vec<Cell<f64>>>,
    /// Each one's sum of squares of log FeNO about the means of the cells.
    pub within_cells: Vec<f64>,
    /// The covariates.
    pub design: DesignMatrix,
    /// Each one's true θ, if the data are simulated.
    pub true_theta: Vec<[f64; 3]>,
    /// Why a posterior from these data cannot be trusted, if screening them has found a reason.
    pub doubt: Option<simnuts_analysis::Problem>,
}

impl FenoData {
    /// A rough `ca` from FeNO at the highest flows, and the mean and variance of `log_jaw` from the lowest.
    pub fn typical_levels(&self) -> (f64, (f64, f64)) {
        let fastest = self.cells.iter().map(|own| own[own.len() - 1].mean_log).collect_vec();
        let outputs = self.cells.iter().map(|own| own[0].mean_log - own[0].inverse_flow.ln()).collect_vec();
        (0.45 * mean_and_variance(&fastest).0.exp(), mean_and_variance(&outputs))
    }

    /// Sorts and pools the manoeuvres, and refuses data that cannot identify the curve.
    pub fn new(ids: Vec<String>, mut manoeuvres: Vec<Vec<Manoeuvre>>, design: DesignMatrix) -> Result<Self> {
        let (mut cells, mut within_cells) = (Vec::new(), Vec::new());
        let mut logs = Vec::new();
        for own in &mut manoeuvres {
            own.sort_by(|a, b| a.flow.total_cmp(&b.flow).then(a.feno.total_cmp(&b.feno)));
            let mut squares = 0.0;
            let pool = |same: &[Manoeuvre]| {
                logs.clear();
                logs.extend(same.iter().map(|manoeuvre| manoeuvre.feno.ln()));
                let mean_log = logs.iter().sum::<f64>() / same.len() as f64;
                squares += logs.iter().map(|log| (log - mean_log).powi(2)).sum::<f64>();
                Cell { inverse_flow: same[0].flow.recip(), mean_log, count: same.len() as f64 }
            };
            cells.push(own.chunk_by(|a, b| a.flow == b.flow).map(pool).collect_vec());
            within_cells.push(squares);
        }
        let data = Self { ids, manoeuvres, cells, within_cells, design, true_theta: Vec::new(), doubt: None };
        check_flows(data.manoeuvres.iter().flatten().map(Manoeuvre::nominal_flow))?;
        require!(
            data.cells.iter().any(|own| own.len() > 1),
            "too few distinct flows: no participant has more than one"
        );
        Ok(data)
    }

    /// The number of manoeuvres.
    pub fn manoeuvre_count(&self) -> usize {
        self.manoeuvres.iter().map(Vec::len).sum()
    }

    /// A row for each manoeuvre, as `fit feno` reads it.
    pub fn table(&self) -> Frame {
        let owners = self.manoeuvres.iter().enumerate().flat_map(|(owner, own)| std::iter::repeat_n(owner, own.len()));
        let all = || self.manoeuvres.iter().flatten();
        let mut frame = Frame::default().with("id", Column::counts(owners.clone().map(|owner| owner + 1)));
        if all().any(|manoeuvre| !manoeuvre.target_flow.is_nan()) {
            frame = frame.with("target_flow", Column::floats(all().map(|manoeuvre| manoeuvre.target_flow)));
        }
        frame = frame
            .with("flow", Column::floats(all().map(|manoeuvre| manoeuvre.flow)))
            .with("feno", Column::floats(all().map(|manoeuvre| manoeuvre.feno)));
        for (name, variable) in &self.design.variables {
            frame = frame.with(name, variable.column(owners.clone()));
        }
        frame
    }
}

/// The distinct `flows`, ascending, unless there are more than `most`.
pub fn distinct(flows: impl Iterator<Item = f64>, most: usize) -> Option<Vec<f64>> {
    let mut found = Vec::new();
    for flow in flows {
        if !found.contains(&flow) {
            found.push((found.len() < most).then_some(flow)?);
        }
    }
    found.sort_by(f64::total_cmp);
    Some(found)
}

/// How many of `flows` lie far enough apart to say different things about the curve.
///
/// They need not form clusters: flows that are spread evenly over a wide range count as several.
fn count_well_separated(flows: impl Iterator<Item = f64> + Clone) -> usize {
    /// More distinct flows than this are measured ones, and not targets.
    const MOST_TARGETS: usize = 12;
    /// The least ratio between two flows that count. Measured flows need more, since they scatter around a target.
    const TARGETS_APART: f64 = 1.1;
    const MEASURED_APART: f64 = 1.4;
    let (mut ascending, apart) = match distinct(flows.clone(), MOST_TARGETS) {
        Some(targets) => (targets, TARGETS_APART),
        None => {
            let sorted = flows.sorted_unstable_by(f64::total_cmp).collect_vec();
            let trimmed = sorted.len() / 100;
            (sorted[trimmed..sorted.len() - trimmed].to_vec(), MEASURED_APART)
        }
    };
    ascending.dedup_by(|next, last| *next < apart * *last);
    ascending.len()
}

/// Three parameters need three flows. Measured flows that scatter around one target count as one.
pub(super) fn check_flows(flows: impl Iterator<Item = f64> + Clone) -> Result<()> {
    let count = count_well_separated(flows);
    require!(count >= 3, "too few distinct flows to identify the curve: there are {count}, and it needs 3");
    Ok(())
}
