//! `ts-hma`: the Högman–Meriläinen algorithm, from mean FeNO at three flows.

use anyhow::{Result, bail};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use simnuts_analysis::{Context, Fit, Problem};
use simnuts_models::feno::{FenoData, Manoeuvre, coefficient_names, distinct};
use simnuts_store::{option, require};

use super::{FenoMethod, fitted, two_stage::second_stage};

const PAPER_FLOWS: [f64; 3] = [30.0, 100.0, 300.0];
/// More distinct flows than this are measured ones, and not targets.
const MOST_TARGETS: usize = 16;
/// A measured flow counts for a target within this share of it.
const TOLERANCE: f64 = 0.2;

/// The options of `ts-hma`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HmaOptions {
    /// The low, medium and high flow. By default they are found from the data.
    pub flows: Option<[f64; 3]>,
}

/// The flows that the data aim at, and how far from one a manoeuvre may be.
fn targets(data: &FenoData) -> (Vec<f64>, f64) {
    let flows = data.manoeuvres.iter().flatten().map(Manoeuvre::nominal_flow);
    match distinct(flows.clone(), MOST_TARGETS) {
        Some(targets) => (targets, 1e-9),
        None => (cluster_medians(flows), TOLERANCE),
    }
}

/// The rounded median of each cluster of measured flows, by single linkage. A gap of 5% ends a cluster, and one with
/// at most 2% of the flows is dropped.
fn cluster_medians(flows: impl Iterator<Item = f64>) -> Vec<f64> {
    let sorted = flows.sorted_unstable_by(f64::total_cmp).collect_vec();
    let clusters = sorted.chunk_by(|a, b| b / a < 1.05).filter(|cluster| cluster.len() * 50 > sorted.len());
    clusters.map(|cluster| cluster[cluster.len() / 2].round()).collect()
}

fn participant([low, medium, high]: [f64; 3], [at_low, at_medium, at_high]: [f64; 3]) -> [f64; 3] {
    let slope = (high * at_high - medium * at_medium) / (high - medium);
    let intercept = medium * (at_medium - slope);
    let solve_daw = |mut daw: f64, flux: f64| {
        for _ in 0..10 {
            let next = flux * ((-daw / medium).exp() - (-daw / low).exp()) / (at_low - at_medium);
            if (std::mem::replace(&mut daw, next) - next).abs() < 1e-3 {
                break;
            }
        }
        daw
    };
    let daw = solve_daw(intercept / (at_low - slope), intercept);
    // The third-order correction of the line through the medium and high flows.
    let (sum, product) = (medium + high, medium * high);
    let second_order = daw * daw / (6.0 * product * product);
    let flux = intercept / (1.0 - daw * sum / (2.0 * product) + second_order * (sum * sum - product));
    let ca = slope - flux * (daw / (2.0 * product) - second_order * sum);
    let daw = solve_daw(daw, flux);
    let caw = ca + flux / daw;
    [ca, caw.ln(), daw.ln()].map(|value| if value.is_finite() && !caw.is_nan() { value } else { f64::NAN })
}

impl FenoMethod for HmaOptions {
    fn parameters(&self, columns: &[String]) -> Result<Vec<String>> {
        let is_rising = |[low, medium, high]: [f64; 3]| 0.0 < low && low < medium && medium < high;
        require!(self.flows.is_none_or(is_rising), "HMA's three flows must be positive and rising");
        Ok(coefficient_names(columns))
    }

    fn fit(&self, data: &FenoData, context: &Context) -> Result<Fit> {
        let (targets, tolerance) = targets(data);
        let is_near = |flow: f64, target: f64, tolerance: f64| (flow - target).abs() <= tolerance * target;
        let has_all = |flows: [f64; 3], tolerance| {
            flows.iter().all(|&flow| targets.iter().any(|&found| is_near(found, flow, tolerance)))
        };
        let listed = || targets.iter().join(", ");
        let flows = match (self.flows, &targets[..]) {
            (Some(flows), _) if tolerance == TOLERANCE || has_all(flows, tolerance) => flows,
            (Some(flows), _) => {
                bail!(Problem::new(
                    "the data lack HMA's flows",
                    format!("it was given {}, and they have {}", flows.iter().join(", "), listed())
                ))
            }
            _ if has_all(PAPER_FLOWS, tolerance / 4.0) => PAPER_FLOWS,
            (_, &[low, medium, high]) => [low, medium, high],
            _ => bail!(Problem::new(
                "HMA's three flows are not clear from the data",
                format!("choose from {} with {}, or `flows` in a study", listed(), option("hma_flows"))
            )),
        };
        let own = |manoeuvres: &Vec<Manoeuvre>| {
            let mean_feno = flows.map(|flow| {
                let near = manoeuvres.iter().filter(|manoeuvre| is_near(manoeuvre.nominal_flow(), flow, tolerance));
                near.clone().map(|manoeuvre| manoeuvre.feno).sum::<f64>() / near.count() as f64
            });
            fitted::from_theta(participant(flows, mean_feno))
        };
        let mut fit = second_stage(data, &data.manoeuvres.iter().map(own).collect_vec(), false, context)?;
        fit.remarks.push(format!("Used the flows {} mL/s.", flows.iter().join(", ")));
        Ok(fit)
    }
}
