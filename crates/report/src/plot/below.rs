//! What stands below a panel in place of numbers: labels that must not overlap, or the steps of a nested loop.

use itertools::Itertools;
use maud::{Markup, html};

use super::{
    Axis, CHARACTER, ZOOM,
    axis::Loop,
    clipped,
    marks::{Pixel, path},
};

/// In CSS pixels.
const LINE_HEIGHT: i32 = 12;
const LOOP_HEIGHT: i32 = 30;
/// A label that would need more lines is turned on end, with this many characters at most.
const MOST_LINES: usize = 4;
const MOST_ON_END: usize = 40;

pub(super) enum Below<'a> {
    /// plotters writes those.
    Numbers,
    /// The lines of each label.
    Wrapped(Vec<Vec<String>>),
    /// Labels on end, of which every so many are shown.
    OnEnd(Vec<String>, usize),
    Loops(&'a [Loop]),
}

impl<'a> Below<'a> {
    /// For an axis that is this many CSS pixels long.
    pub fn new(axis: &'a Axis, length: i32) -> Self {
        if !axis.loops.is_empty() {
            return Self::Loops(&axis.loops);
        } else if axis.categories.is_empty() {
            return Self::Numbers;
        }
        let room = f64::from(length) / axis.categories.len() as f64;
        let characters = ((room - 4.0) / f64::from(CHARACTER)).max(1.0) as usize;
        let options = textwrap::Options::new(characters).break_words(false);
        let wrap = |label: &String| textwrap::wrap(label, &options).into_iter().map(String::from).collect_vec();
        let wrapped = axis.categories.iter().map(wrap).collect_vec();
        let fits = |lines: &Vec<String>| {
            lines.len() <= MOST_LINES && lines.iter().all(|own| own.chars().count() <= characters)
        };
        if wrapped.iter().all(fits) {
            return Self::Wrapped(wrapped);
        }
        let labels = axis.categories.iter().map(|label| clipped(label, MOST_ON_END)).collect();
        Self::OnEnd(labels, (f64::from(LINE_HEIGHT) / room).ceil() as usize)
    }

    /// The CSS pixels that it needs beyond a line of numbers.
    pub fn extra_height(&self) -> i32 {
        let needed = match self {
            Self::Numbers => 0,
            Self::Wrapped(labels) => LINE_HEIGHT * labels.iter().map(Vec::len).max().unwrap_or(0) as i32,
            Self::OnEnd(labels, _) => {
                CHARACTER * labels.iter().map(|own| own.chars().count()).max().unwrap_or(0) as i32
            }
            Self::Loops(loops) => LOOP_HEIGHT * loops.len() as i32 - LINE_HEIGHT,
        };
        (needed - LINE_HEIGHT).max(0)
    }

    /// `at` gives the pixel of a position on the axis.
    pub fn draw(&self, at: impl Fn(f64) -> Pixel) -> Markup {
        let (left, axis) = at(-0.5);
        let line = |index: usize| axis + ZOOM * (4 + LINE_HEIGHT * (index as i32 + 1));
        let steps = |index: usize, own: &Loop| {
            let bottom = axis + ZOOM * LOOP_HEIGHT * (index as i32 + 1);
            let height =
                |place: usize| bottom - ZOOM * LINE_HEIGHT * place as i32 / (own.values.len() as i32 - 1).max(1);
            let ends = |(k, &place): (usize, &usize)| [-0.5, 0.5].map(|side| (at(k as f64 + side).0, height(place)));
            let label = format!("{}: {}", own.name, own.values.join(" · "));
            let characters = (at(own.places.len() as f64 - 0.5).0 - left) / (ZOOM * CHARACTER);
            html! {
                text x=(left) y=(bottom - ZOOM * (LINE_HEIGHT + 4)) { (clipped(&label, characters as usize)) }
                path fill="none" stroke="#5a5a5a" stroke-width="3" d=(path(own.places.iter().enumerate().flat_map(ends))) {}
            }
        };
        html! {
            @match self {
                Self::Numbers => {},
                Self::Wrapped(labels) => g.ticks fill="#000" text-anchor="middle" {
                    @for (k, lines) in labels.iter().enumerate() { @for (index, text) in lines.iter().enumerate() {
                        text x=(at(k as f64).0) y=(line(index)) { (super::printable(text)) }
                    } }
                },
                Self::OnEnd(labels, every) => g.ticks fill="#000" text-anchor="end" {
                    @for (k, text) in labels.iter().enumerate().step_by(*every) {
                        text transform=(format!("translate({} {})rotate(-90)", at(k as f64).0 + 4 * ZOOM, axis + 6 * ZOOM)) { (text) }
                    }
                },
                Self::Loops(loops) => g.loops fill="#000" { @for (index, own) in loops.iter().enumerate() { (steps(index, own)) } },
            }
        }
    }
}
