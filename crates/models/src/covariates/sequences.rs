//! Covariates that run through a sequence in each group, as the treatment and the period of a crossover or a stepped wedge do.

use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;
use simnuts_analysis::Random;
use simnuts_store::{Frame, bad_input, require};

use super::{Covariate, column_of};
use crate::draw;

#[derive(Debug)]
struct Member {
    name: String,
    levels: Vec<String>,
    sequences: Vec<Vec<f64>>,
}

/// Covariates that share their groups. A group takes the sequence in the same place of each.
#[derive(Debug)]
pub(super) struct Sequences {
    /// The column of the groups that a sequence runs within, and that of the groups that are given one.
    places: [usize; 2],
    members: Vec<Member>,
}

impl Sequences {
    pub fn new(places: [usize; 2], described: &[(&String, &Covariate)]) -> Result<Self> {
        let member = |&(name, own): &(&String, &Covariate)| {
            require!(
                own.sequences.len() == described[0].1.sequences.len(),
                "`{name}` and `{}` need as many `sequences` each",
                described[0].0
            );
            let number = |entry: &Value| match entry.as_f64().filter(|_| own.levels.is_empty()) {
                Some(number) => Some(number),
                None => own.levels.iter().position(|level| entry == level).map(|place| place as f64),
            };
            let sequence = |entries: &Vec<Value>| {
                entries.iter().map(number).collect::<Option<Vec<_>>>().filter(|own| !own.is_empty())
            };
            match own.sequences.iter().map(sequence).collect() {
                Some(sequences) => anyhow::Ok(Member { name: name.clone(), levels: own.levels.clone(), sequences }),
                None => {
                    bad_input!("each of the `sequences` of `{name}` must hold its `levels` or, if it has none, numbers")
                }
            }
        };
        Ok(Self { places, members: described.iter().map(member).try_collect()? })
    }

    /// Each sequence goes to as near the same number of groups as can be.
    pub fn draw(&self, groups: &[Vec<usize>], frame: &mut Frame, rng: &mut Random) {
        let [runs, owners] = self.places.map(|place| &groups[place]);
        let (count, sizes) = (crate::group_count(owners), runs.iter().counts());
        let (mut ranks, phase) = ((0..count).collect_vec(), draw::uniform(rng));
        draw::shuffle(&mut ranks, rng);
        for Member { name, levels, sequences } in &self.members {
            let mut seen = vec![0; runs.len()];
            let values = runs.iter().zip(owners).map(|(run, &owner)| {
                let sequence = &sequences[((ranks[owner] as f64 + phase) * sequences.len() as f64 / count as f64)
                    as usize
                    % sequences.len()];
                seen[*run] += 1;
                sequence[(2 * seen[*run] - 1) * sequence.len() / (2 * sizes[run])]
            });
            frame.columns.insert(name.clone(), column_of(levels, values));
        }
    }
}
