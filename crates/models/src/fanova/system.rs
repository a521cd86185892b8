//! A symmetric matrix with a narrow leading part and a dense border, and its Cholesky factor.
//!
//! The last rows of the border are probes: right-hand sides that ride along. Elimination leaves
//! each pair of probes a and b with their own entry minus a' P⁻¹ b.

use nalgebra::{DMatrix, DMatrixView, DMatrixViewMut, Dyn};

/// Where each entry of the lower triangle is stored in one flat array.
pub(super) struct Layout {
    /// For each narrow row, its first column and where that is stored.
    envelope: Vec<(usize, usize)>,
    narrow_size: usize,
    border: usize,
    probes: usize,
}

impl Layout {
    /// `first_columns` gives each narrow row's leftmost entry. `border` includes the probes.
    pub fn new(first_columns: &[usize], border: usize, probes: usize) -> Self {
        let mut narrow_size = 0;
        let row = |(row, &first): (usize, &usize)| {
            narrow_size += row - first + 1;
            (first, narrow_size - (row - first + 1))
        };
        Self { envelope: first_columns.iter().enumerate().map(row).collect(), narrow_size, border, probes }
    }

    pub fn size(&self) -> usize {
        self.narrow_size + self.border * (self.envelope.len() + self.border)
    }

    pub fn place(&self, a: usize, b: usize) -> usize {
        let (row, column) = (a.max(b), a.min(b));
        match self.envelope.get(row) {
            Some(&(first, start)) => start + column - first,
            None => self.narrow_size + column * self.border + row - self.envelope.len(),
        }
    }

    /// `None` if the matrix is not positive definite.
    pub fn factor(&self, mut entries: Vec<f64>) -> Option<Factor<'_>> {
        let (narrow, border, real) = (self.envelope.len(), self.border, self.border - self.probes);
        let (band, rest) = entries.split_at_mut(self.narrow_size);
        let (coupling, corner) = rest.split_at_mut(narrow * border);
        let mut log_determinant = 0.0;
        for (row, &(first, start)) in self.envelope.iter().enumerate() {
            let (earlier, own) = coupling[..(row + 1) * border].split_at_mut(row * border);
            for column in first..=row {
                let (other_first, other_start) = self.envelope[column];
                let shared = first.max(other_first)..column;
                let known: f64 = shared.map(|k| band[start + k - first] * band[other_start + k - other_first]).sum();
                let (place, pivot) = (start + column - first, band[other_start + column - other_first]);
                if column < row {
                    band[place] = (band[place] - known) / pivot;
                    own.iter_mut()
                        .zip(&earlier[column * border..])
                        .for_each(|(own, other)| *own -= band[place] * other);
                } else {
                    band[place] = Some(pivot - known).filter(|&square| square > 0.0)?.sqrt();
                    log_determinant += 2.0 * band[place].ln();
                    let inverse = band[place].recip();
                    own.iter_mut().for_each(|own| *own *= inverse);
                }
            }
        }

        // Only the lower triangle is needed, so the product is taken in strips.
        let mut corner = DMatrixViewMut::from_slice(corner, border, border);
        let (rows, columns) = (DMatrixView::from_slice(coupling, border, narrow), self.transposed(coupling));
        for first in (0..border).step_by(48) {
            let (height, width) = (border - first, (border - first).min(48));
            corner.view_mut((first, first), (height, width)).gemm(
                -1.0,
                &rows.rows(first, height),
                &columns.columns(first, width),
                1.0,
            );
        }
        corner.fill_upper_triangle_with_lower_triangle();
        let root = corner.view((0, 0), (real, real)).into_owned().cholesky()?.unpack_dirty();
        log_determinant += 2.0 * root.diagonal().map(f64::ln).sum();
        let solved = root.solve_lower_triangular(&corner.view((0, real), (real, self.probes)))?;
        let probes = corner.view((real, real), (self.probes, self.probes)) - solved.tr_mul(&solved);
        Some(Factor { layout: self, entries, root, solved, probes, log_determinant })
    }

    fn transposed<'a>(&self, coupling: &'a [f64]) -> DMatrixView<'a, f64, Dyn, Dyn> {
        DMatrixView::from_slice_with_strides(coupling, self.envelope.len(), self.border, self.border, 1)
    }
}

pub(super) struct Factor<'a> {
    layout: &'a Layout,
    entries: Vec<f64>,
    root: DMatrix<f64>,
    solved: DMatrix<f64>,
    /// What elimination has left among the probes.
    pub probes: DMatrix<f64>,
    pub log_determinant: f64,
}

impl Factor<'_> {
    /// Turns each row z of `noise` into P⁻¹b + L⁻ᵀz, where b is the first probe. For standard
    /// normal z that is a draw from N(P⁻¹b, P⁻¹).
    pub fn draws(&self, mut noise: DMatrix<f64>) -> DMatrix<f64> {
        let Layout { envelope, narrow_size, border, .. } = self.layout;
        let (narrow, real) = (envelope.len(), self.root.nrows());
        let mut dense = noise.columns(narrow, real).transpose();
        dense.column_iter_mut().for_each(|mut column| column += self.solved.column(0));
        self.root.tr_solve_lower_triangular_unchecked_mut(&mut dense);
        let weights = dense.transpose().insert_column(real, -1.0);
        noise.columns_mut(narrow, real).copy_from(&weights.columns(0, real));
        let coupling = DMatrixView::from_slice(&self.entries[*narrow_size..], *border, narrow);
        noise.columns_mut(0, narrow).gemm(-1.0, &weights, &coupling.rows(0, real + 1), 1.0);
        for (row, &(first, start)) in envelope.iter().enumerate().rev() {
            noise.column_mut(row).unscale_mut(self.entries[start + row - first]);
            for column in first..row {
                let (mut target, source) = noise.columns_range_pair_mut(column, row);
                target.axpy(-self.entries[start + column - first], &source, 1.0);
            }
        }
        noise
    }
}
