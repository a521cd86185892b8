//! A symmetric matrix with a narrow leading part and a dense border, and its Cholesky factor.
//!
//! A narrow row meets only the last rows of the border, and later narrow rows meet more of them. That staircase is
//! what series of different lengths give, and elimination fills in nothing beyond it.
//!
//! The last rows of the border are probes: right-hand sides that ride along. Elimination leaves
//! each pair of probes a and b with their own entry minus a' P⁻¹ b.

use std::ops::Range;

use faer::{
    Accum, MatMut, MatRef, Par,
    dyn_stack::{MemBuffer, MemStack},
    linalg::{
        cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch},
        matmul::{
            matmul,
            triangular::{self, BlockStructure},
        },
        triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place},
    },
};
use itertools::{Itertools, izip};
use nalgebra::DMatrix;
use simnuts_lanes::widest;

/// The narrow rows in one step of the staircase: enough for a fast matrix product, and few enough to follow it closely.
const STEP_ROWS: usize = 64;

/// A narrow row.
#[derive(Clone, Copy)]
struct Row {
    /// Where its entries in the narrow part would begin, and its first column there.
    origin: usize,
    first_column: usize,
    /// Where its entries in the border end, and how many there are.
    end: usize,
    reach: usize,
}

/// Where each entry of the lower triangle is stored in one flat array: the narrow part, the staircase, the corner.
pub(super) struct Layout {
    rows: Vec<Row>,
    /// For each narrow column, the later rows that meet it.
    below: Vec<Vec<usize>>,
    corner_start: usize,
    border: usize,
    probes: usize,
}

/// The weight of x[`row`] in the bend that begins at x[`first`]. Two curves take the rows in turn.
fn in_bend(first: usize, row: usize) -> f64 {
    match row - first {
        2 => -2.0,
        4 => 1.0,
        _ => 0.0,
    }
}

impl Layout {
    /// For each narrow row, `first_columns` gives its leftmost entry and `reaches` how many rows of the border it meets.
    /// `border` includes the probes.
    pub fn new(first_columns: &[usize], reaches: &[usize], border: usize, probes: usize) -> Self {
        let narrow_size = first_columns.iter().enumerate().map(|(row, first)| row - first + 1).sum();
        let (mut rows, mut below) = (Vec::new(), vec![Vec::new(); first_columns.len()]);
        let (mut start, mut end) = (0, narrow_size);
        for (row, &first_column) in first_columns.iter().enumerate() {
            let reach = reaches[(row + 1).next_multiple_of(STEP_ROWS).min(reaches.len()) - 1];
            end += reach;
            rows.push(Row { origin: start - first_column, first_column, end, reach });
            start += row - first_column + 1;
            below[first_column..row].iter_mut().for_each(|later| later.push(row));
        }
        Self { rows, below, corner_start: end, border, probes }
    }

    pub fn size(&self) -> usize {
        self.corner_start + self.border * self.border
    }

    pub fn place(&self, a: usize, b: usize) -> usize {
        let (row, column, narrow) = (a.max(b), a.min(b), self.rows.len());
        match (self.rows.get(row), self.rows.get(column)) {
            (Some(own), _) => {
                debug_assert!(column >= own.first_column);
                own.origin + column
            }
            (None, Some(own)) => {
                debug_assert!(narrow + self.border - row <= own.reach);
                own.end - (narrow + self.border - row)
            }
            (None, None) => self.corner_start + (column - narrow) * self.border + row - narrow,
        }
    }

    /// Each step's narrow rows, and a column for each of them with its entries in the border.
    fn steps<'a>(&'a self, entries: &'a [f64]) -> impl Iterator<Item = (Range<usize>, MatRef<'a, f64>)> {
        self.rows.chunks(STEP_ROWS).zip((0..).step_by(STEP_ROWS)).map(|(rows, first)| {
            let own = &entries[rows[0].end - rows[0].reach..rows[rows.len() - 1].end];
            (first..first + rows.len(), MatRef::from_column_major_slice(own, rows[0].reach, rows.len()))
        })
    }

    /// Eliminates the narrow rows from each other, and returns the log of their determinant.
    ///
    /// A long curve's prior is so stiff that adding it to the entries would round the data away. So each unknown is
    /// first exchanged for the bend that it begins, whose prior adds to the pivot alone, as in an information filter.
    #[inline(always)]
    fn eliminate(&self, entries: &mut [f64], stiffness: impl Fn(usize) -> f64) -> Option<f64> {
        let (mut log_determinant, mut column) = (0.0, Vec::new());
        for (index, (own, below)) in izip!(&self.rows, &self.below).enumerate() {
            let diagonal = entries[own.origin + index];
            let pivot = Some(diagonal + stiffness(index)).filter(|&pivot| pivot > 0.0)?;
            let inverse = pivot.recip();
            let (done, rest) = entries.split_at_mut(own.end);
            let (narrow, border) = done.split_at_mut(own.end - own.reach);
            column.clear();
            for &row in below {
                let (Row { origin, end, .. }, bend) = (self.rows[row], in_bend(index, row));
                let entry = narrow[origin + index];
                let exchanged = entry - diagonal * bend;
                let multiple = bend + exchanged * inverse;
                narrow[origin + index] = multiple;
                column.push((row, entry, multiple));
                for &(other, entry, multiple) in &column {
                    narrow[origin + other] -= exchanged * multiple + bend * entry;
                }
                let later = &mut rest[end - own.end - own.reach..end - own.end];
                for k in 0..border.len() {
                    later[k] -= multiple * border[k];
                }
            }
            let scale = inverse.sqrt();
            narrow[own.origin + index] = scale;
            for own in border {
                *own *= scale;
            }
            log_determinant += pivot.ln();
        }
        Some(log_determinant)
    }

    /// Factors the matrix of `entries` plus, for each narrow row r, its `stiffness` times (xᵣ − 2xᵣ₊₂ + xᵣ₊₄)², in which
    /// anything beyond the narrow rows is zero. `None` if that is not positive definite.
    pub fn factor(&self, mut entries: Vec<f64>, stiffness: impl Fn(usize) -> f64) -> Option<Factor<'_>> {
        let (border, real) = (self.border, self.border - self.probes);
        let mut log_determinant = widest(
            #[inline(always)]
            || self.eliminate(&mut entries, stiffness),
        )?;
        let (staircase, corner) = entries.split_at_mut(self.corner_start);
        let mut corner = MatMut::from_column_major_slice_mut(corner, border, border);
        for (_, step) in self.steps(staircase) {
            let first = border - step.nrows();
            subtract_square(corner.as_mut().get_mut(first.., first..), step);
        }

        let (mut root, _, mut solved, mut probes) = corner.split_at_mut(real, real);
        let mut room = MemBuffer::new(cholesky_in_place_scratch::<f64>(real, Par::Seq, Default::default()));
        cholesky_in_place(root.as_mut(), Default::default(), Par::Seq, MemStack::new(&mut room), Default::default())
            .ok()?;
        log_determinant += 2.0 * (0..real).map(|k| root[(k, k)].ln()).sum::<f64>();
        solve_lower_triangular_in_place(root.as_ref(), solved.as_mut().transpose_mut(), Par::Seq);
        subtract_square(probes.as_mut(), solved.as_ref());
        let probes = DMatrix::from_fn(self.probes, self.probes, |a, b| probes[(a.max(b), a.min(b))]);
        Some(Factor { layout: self, entries, probes, log_determinant })
    }
}

/// Takes a a' from the lower triangle of `target`.
fn subtract_square(target: MatMut<f64>, a: MatRef<f64>) {
    let (lower, whole) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
    triangular::matmul(target, lower, Accum::Add, a, whole, a.transpose(), whole, -1.0, Par::Seq);
}

pub(super) struct Factor<'a> {
    layout: &'a Layout,
    entries: Vec<f64>,
    /// What elimination has left among the probes.
    pub probes: DMatrix<f64>,
    pub log_determinant: f64,
}

impl Factor<'_> {
    /// Turns each row z of `noise` into P⁻¹b + L⁻ᵀz, where b is the first probe. For standard
    /// normal z that is a draw from N(P⁻¹b, P⁻¹).
    pub fn draws(&self, mut noise: DMatrix<f64>) -> DMatrix<f64> {
        let Layout { rows, below, corner_start, border, probes, .. } = self.layout;
        let ((count, unknowns), real) = (noise.shape(), border - probes);
        let corner = MatRef::from_column_major_slice(&self.entries[*corner_start..], *border, *border);
        let (mut narrow, mut dense) =
            MatMut::from_column_major_slice_mut(noise.as_mut_slice(), count, unknowns).split_at_col_mut(rows.len());
        (0..count).cartesian_product(0..real).for_each(|(draw, k)| dense[(draw, k)] += corner[(real, k)]);
        solve_upper_triangular_in_place(
            corner.get(..real, ..real).transpose(),
            dense.as_mut().transpose_mut(),
            Par::Seq,
        );
        for (range, step) in self.layout.steps(&self.entries) {
            let (met, mut own) = (step.nrows() - probes, narrow.as_mut().get_mut(.., range.clone()));
            matmul(own.as_mut(), Accum::Add, dense.as_ref().get(.., real - met..), step.get(..met, ..), -1.0, Par::Seq);
            for (k, column) in own.col_iter_mut().enumerate() {
                column.iter_mut().for_each(|value| *value += step[(met, k)]);
            }
        }
        for (index, (own, below)) in izip!(rows, below).enumerate().rev() {
            let (target, later) = noise.as_mut_slice()[index * count..].split_at_mut(count);
            target.iter_mut().for_each(|value| *value *= self.entries[own.origin + index]);
            for &row in below {
                let multiple = self.entries[rows[row].origin + index];
                izip!(&mut *target, &later[(row - index - 1) * count..])
                    .for_each(|(own, later)| *own -= multiple * later);
            }
        }
        noise
    }
}
