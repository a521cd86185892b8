//! The names of the columns of `draws.parquet`.
//!
//! R's posterior takes `name[...]` for an element of an array. That is right for `threshold[1]` and harmless for
//! `arm[drug]`, but it garbles `arm[drug]:sex[m]`, and invents an `extent[1]` to go with `extent[2]`.

use itertools::Itertools;

/// A name with round brackets for square ones.
pub fn rounded(name: &str) -> String {
    name.replace('[', "(").replace(']', ")")
}

/// The array and the index that posterior sees in a name.
fn element(name: &str) -> Option<(&str, &str)> {
    name.strip_suffix(']')?.split_once('[')
}

/// Whether indices are labels, or the whole of an array.
fn are_understood(indices: &[&str]) -> bool {
    let places = |index: &&str| {
        index.split(',').map(|place| place.parse::<usize>().ok().filter(|&place| place > 0)).collect::<Option<Vec<_>>>()
    };
    let Some(places) = indices.iter().map(places).collect::<Option<Vec<_>>>() else {
        let are_fractions =
            indices.iter().all(|index| index.parse::<f64>().is_ok()) && indices.iter().any(|index| index.contains('.'));
        return !are_fractions
            && !indices.iter().any(|index| index.contains(['[', ']']) || index.contains(',') && indices.len() > 1);
    };
    let extent = |axis: usize| places.iter().map(|own| own[axis]).max().unwrap_or(0);
    places.iter().map(Vec::len).all_equal()
        && (0..places[0].len()).map(extent).fold(1, usize::saturating_mul) == places.len()
}

/// Each parameter's column: its name, [`rounded`] where posterior would misread it.
pub fn column_names(parameters: &[String]) -> Vec<String> {
    let mut arrays = parameters.iter().filter_map(|name| element(name)).into_group_map();
    arrays.retain(|array, indices| !are_understood(indices) || parameters.iter().any(|name| name == array));
    let is_misread = |name: &str| element(name).is_some_and(|(array, _)| arrays.contains_key(array));
    parameters.iter().map(|name| if is_misread(name) { rounded(name) } else { name.clone() }).collect()
}
