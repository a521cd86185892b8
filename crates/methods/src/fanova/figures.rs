//! The figures of the curves.

use itertools::Itertools;
use simnuts_analysis::{Band, Figure};
use simnuts_store::Frame;

/// The figure of the table `curves` or `modes`.
pub(crate) fn of_table(stem: &str, table: &Frame) -> Option<Figure> {
    let panel = |curve: &str| {
        let (marks_zero, outcome) = (curve == "effect", table.note("outcome"));
        let labels = ["time".into(), if marks_zero { format!("Effect on {outcome}") } else { outcome.into() }];
        Band { title: curve.into(), rows: vec![("curve".into(), curve.into())], labels, marks_zero }
    };
    let (title, panels) = match stem {
        "curves" => ("Curves", ["baseline", "effect"].map(panel).into()),
        "modes" => {
            let (mode, mass) = (table.columns.get("mode")?, table.columns.get("mass")?);
            let in_mode = |row: usize| {
                let mut own = panel("effect");
                own.title = format!("Mode {}: {:.1}% of the mass", mode.text(row), 100.0 * mass.number(row));
                own.rows.push(("mode".into(), mode.text(row).into()));
                own
            };
            ("The effect in each mode", (0..table.rows()).unique_by(|&row| mode.text(row)).map(in_mode).collect())
        }
        _ => return None,
    };
    let caption =
        "The darker band is pointwise. The lighter one holds the whole curve at once with the same probability.";
    Some(Figure::Bands { title: title.into(), caption: caption.into(), table: stem.into(), x: "time".into(), panels })
}
