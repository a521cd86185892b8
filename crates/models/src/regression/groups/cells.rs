//! The cells of a design: rows that are in the same group of every term.

use std::cmp::Ordering;

use itertools::Itertools;
use nalgebra::DMatrix;

use super::Grouped;

/// Standardised columns whose entries a rotation has brought below this are zero but for rounding.
const NEGLIGIBLE: f64 = 1e-11;

/// An order of the rows in which cells are together, as are the groups of every nested term.
pub(in crate::regression) fn by_cell(terms: &[Grouped]) -> impl Fn(&usize, &usize) -> Ordering {
    let terms = terms.iter().sorted_by_key(|term| term.levels.len()).collect_vec();
    move |&a, &b| terms.iter().map(|term| term.codes[a]).cmp(terms.iter().map(|term| term.codes[b]))
}

/// Fewer rows of `table` and of the terms, with the same sums of squares and products whatever the effects.
///
/// A rotation leaves each cell as many rows as its effects have columns. What is left of the others does not depend on
/// the effects, and a triangular factor stands for all of it.
pub(in crate::regression) fn condense(table: &DMatrix<f64>, terms: &[Grouped]) -> (DMatrix<f64>, Vec<Grouped>) {
    let (order, width) = (by_cell(terms), terms.iter().map(Grouped::width).sum::<usize>());
    let mut whole = DMatrix::<f64>::zeros(table.nrows(), 0);
    whole.extend(terms.iter().map(|term| &term.matrix).chain([table]).flat_map(DMatrix::column_iter));
    let (mut kept, mut sources, mut pool) = (Vec::new(), Vec::new(), Vec::new());
    for rows in (0..table.nrows()).sorted_by(&order).collect_vec().chunk_by(|a, b| order(a, b).is_eq()) {
        let mut cell = whole.select_rows(rows);
        if width > 0 && rows.len() > 1 {
            cell.columns(0, width).qr().q_tr_mul(&mut cell);
        }
        for row in cell.row_iter() {
            if row.iter().take(width).all(|own| own.abs() < NEGLIGIBLE) {
                pool.extend(row.iter().skip(width).copied());
            } else {
                kept.extend(row.iter().copied());
                sources.push(rows[0]);
            }
        }
    }
    if !pool.is_empty() {
        let factor = DMatrix::from_row_slice(pool.len() / table.ncols(), table.ncols(), &pool).qr().unpack_r();
        sources.resize(sources.len() + factor.nrows(), 0);
        kept.extend(factor.insert_columns(0, width, 0.0).transpose().iter());
    }
    let (kept, mut first) = (DMatrix::from_row_slice(sources.len(), whole.ncols(), &kept), 0);
    let term = |own: &Grouped| {
        first += own.width();
        let matrix = kept.columns(first - own.width(), own.width()).into();
        Grouped { codes: sources.iter().map(|&row| own.codes[row]).collect(), matrix, ..own.clone() }
    };
    (kept.columns(width, table.ncols()).into(), terms.iter().map(term).collect())
}
