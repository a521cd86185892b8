//! The tables of participants' estimates and of their fitted curves.

use itertools::Itertools;
use simnuts_analysis::{Estimate, Figure, Fit};
use simnuts_models::feno::{FenoData, NO_PARAMETERS, participant::expected_feno};
use simnuts_store::{Column, Frame};

use crate::bayes::estimate_columns;

const PARTICIPANTS_SHOWN: usize = 6;
const POINTS_ON_A_CURVE: usize = 40;

/// One participant's estimates of the four NO parameters.
pub(super) type Own = [Estimate; 4];

pub(super) fn from_theta([ca, log_caw, log_daw]: [f64; 3]) -> Own {
    [ca, log_caw, log_daw, log_caw + log_daw].map(Estimate::point)
}

/// The figure of the table `fitted`.
pub(crate) fn figure() -> Figure {
    Figure::Fitted {
        caption: "Participants from low to high FeNO, with the curve at each method's estimates. A curve is absent where the method lost the participant.".into(),
        table: "fitted".into(),
        by: "id".into(),
        unit: "Participant".into(),
        x: "flow".into(),
        labels: ["Flow (mL/s)".into(), "FeNO (ppb)".into()],
    }
}

pub(super) fn add_tables(fit: &mut Fit, data: &FenoData, estimates: &[Own]) {
    let participants = Frame::default()
        .with("id", Column::texts(data.ids.iter().flat_map(|id| [id; 4])))
        .with("parameter", Column::texts(data.ids.iter().flat_map(|_| NO_PARAMETERS)))
        .beside(estimate_columns(estimates.as_flattened()));
    fit.tables.extend([("participants", participants), ("fitted", fitted(data, estimates))]);
    fit.figures.push(figure());
}

/// The data and the curve of a few participants, spread from low to high FeNO.
fn fitted(data: &FenoData, estimates: &[Own]) -> Frame {
    let by_level = (0..data.ids.len())
        .sorted_by(|&a, &b| data.cells[a][0].mean_log.total_cmp(&data.cells[b][0].mean_log))
        .collect_vec();
    let shown =
        (0..PARTICIPANTS_SHOWN).map(|k| by_level[(2 * k + 1) * by_level.len() / (2 * PARTICIPANTS_SHOWN)]).dedup();
    let flows = data.manoeuvres.iter().flatten().map(|manoeuvre| manoeuvre.flow);
    let (slowest, fastest) = flows.minmax().into_option().unwrap_or_default();
    let mut rows = Vec::new();
    for who in shown {
        let [ca, log_caw, log_daw, _] = estimates[who].map(|own| own.estimate);
        rows.extend(data.manoeuvres[who].iter().map(|manoeuvre| (who, manoeuvre.flow, manoeuvre.feno, f64::NAN)));
        rows.extend((0..=POINTS_ON_A_CURVE).map(|k| {
            let flow = slowest * (fastest / slowest).powf(k as f64 / POINTS_ON_A_CURVE as f64);
            (who, flow, f64::NAN, expected_feno([ca, log_caw, log_daw], flow))
        }));
    }
    Frame::default()
        .with("id", Column::texts(rows.iter().map(|row| &data.ids[row.0])))
        .with("flow", Column::floats(rows.iter().map(|row| row.1)))
        .with("observed", Column::floats(rows.iter().map(|row| row.2)))
        .with("fitted", Column::floats(rows.iter().map(|row| row.3)))
}
