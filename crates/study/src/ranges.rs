//! Sets of scenario or replicate numbers, written as `1,5-9`.

use std::{fmt, ops::Range, str::FromStr};

use itertools::Itertools;

/// A set of numbers that count from 1, as ascending ranges that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ranges(Vec<Range<u32>>);

impl Ranges {
    /// The ranges.
    pub fn parts(&self) -> &[Range<u32>] {
        &self.0
    }

    /// The numbers, ascending.
    pub fn numbers(&self) -> impl Iterator<Item = u32> + Clone {
        self.0.iter().cloned().flatten()
    }

    /// How many numbers there are.
    pub fn count(&self) -> u64 {
        self.0.iter().map(|part| part.len() as u64).sum()
    }

    /// The largest number, or 0.
    pub fn last(&self) -> u32 {
        self.0.last().map_or(0, |part| part.end - 1)
    }

    /// Whether `number` is in the set.
    pub fn contains(&self, number: u32) -> bool {
        self.0.get(self.0.partition_point(|part| part.end <= number)).is_some_and(|part| part.start <= number)
    }

    /// The numbers in `range` that are not in the set.
    pub fn gaps(&self, range: Range<u32>) -> Self {
        let starts = std::iter::once(range.start).chain(self.0.iter().map(|part| part.end));
        let ends = self.0.iter().map(|part| part.start).chain([range.end]);
        starts.zip(ends).map(|(start, end)| start.max(range.start)..end.min(range.end)).collect()
    }
}

impl FromIterator<Range<u32>> for Ranges {
    fn from_iter<I: IntoIterator<Item = Range<u32>>>(parts: I) -> Self {
        let sorted = parts.into_iter().filter(|part| !part.is_empty()).sorted_by_key(|part| part.start);
        Self(
            sorted
                .coalesce(|a, b| if b.start <= a.end { Ok(a.start..a.end.max(b.end)) } else { Err((a, b)) })
                .collect(),
        )
    }
}

impl FromStr for Ranges {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let part = |part: &str| {
            let (first, last) = part.split_once(['-', '–', ':']).unwrap_or((part, part));
            match (first.trim().parse::<u32>(), last.trim().parse::<u32>()) {
                (Ok(first), Ok(last)) if 1 <= first && first <= last && last < u32::MAX => Ok(first..last + 1),
                _ => Err(format!("`{part}` is not a number from 1 up, or a rising range such as 5-9")),
            }
        };
        text.split(',').map(part).collect()
    }
}

impl fmt::Display for Ranges {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = |part: &Range<u32>| match part.len() {
            1 => part.start.to_string(),
            _ => format!("{}-{}", part.start, part.end - 1),
        };
        f.write_str(&self.0.iter().map(text).join(","))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn parsed_ranges_round_trip_and_complement_their_gaps(text in "[0-9]{1,2}([,-][0-9]{1,2}){0,5}|.{0,8}") {
            if let Ok(ranges) = text.parse::<Ranges>() {
                prop_assert_eq!(ranges.to_string().parse(), Ok(ranges.clone()));
                let gaps = ranges.gaps(3..60);
                for number in 1..100 {
                    prop_assert_eq!(gaps.contains(number), (3..60).contains(&number) && !ranges.contains(number));
                }
            }
        }
    }
}
