//! Who takes part in a trial, and in which arm.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::variable::Variable;

/// Who takes part, and how they are allocated.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Enrolment {
    pub participants: usize,
    /// The share that is treated.
    pub allocation: f64,
    pub strata: usize,
    /// The difference between the last stratum and the first.
    pub stratum_effect: f64,
    /// The chance that a participant drops out, whatever the outcome.
    pub dropout: f64,
}

impl Default for Enrolment {
    fn default() -> Self {
        Self { participants: 130, allocation: 0.5, strata: 1, stratum_effect: 0.0, dropout: 0.0 }
    }
}

/// One participant's place in the trial.
#[derive(Clone, Copy)]
pub(crate) struct Seat {
    pub is_treated: bool,
    pub stratum: usize,
    /// The stratum's effect, which averages zero.
    pub shift: f64,
}

impl Enrolment {
    pub fn check(&self) -> Result<()> {
        ensure!((8..=1_000_000).contains(&self.participants), "`participants` must be from 8 to the limit of 1000000");
        ensure!(
            (0.05..=0.95).contains(&self.allocation),
            "`allocation` is the share that is treated, from 0.05 to 0.95"
        );
        ensure!(
            (1..=100.min(self.participants / 4)).contains(&self.strata),
            "`strata` must be from 1 to 100, with at least 4 participants each"
        );
        ensure!((0.0..=0.9).contains(&self.dropout), "`dropout` must be from 0 to 0.9");
        Ok(())
    }

    /// A stratum's effect. They average zero.
    pub fn shift(&self, stratum: usize) -> f64 {
        self.stratum_effect * if self.strata > 1 { stratum as f64 / (self.strata - 1) as f64 - 0.5 } else { 0.0 }
    }

    /// Equal strata, with the arms as close to the allocation as can be within each.
    pub fn seats(&self) -> impl Iterator<Item = Seat> {
        let treated_among = |count: usize| (count as f64 * self.allocation + 0.5).floor();
        (0..self.participants).map(move |who| {
            let stratum = who * self.strata / self.participants;
            Seat { is_treated: treated_among(who + 1) > treated_among(who), stratum, shift: self.shift(stratum) }
        })
    }

    /// The same for `clusters` that are allocated whole, with each participant's cluster.
    pub fn seats_in(&self, clusters: usize) -> impl Iterator<Item = (Seat, usize)> {
        let (seats, count): (Vec<_>, _) =
            (Self { participants: clusters, ..*self }.seats().collect(), self.participants);
        (0..count).map(move |who| who * clusters / count).map(move |cluster| (seats[cluster], cluster))
    }

    /// The strata as a category.
    pub fn stratum(&self, seats: &[Seat]) -> Variable {
        let levels = (1..=self.strata).map(|stratum| format!("s{stratum}")).collect();
        Variable::Category { levels, codes: seats.iter().map(|seat| Some(seat.stratum)).collect() }
    }
}
