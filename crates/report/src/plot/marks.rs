//! What a panel shows, as SVG. plotters can give an element neither a series nor a tooltip, so it draws only the frame.

use itertools::Itertools;
use maud::{Markup, html};

use super::ZOOM;

/// Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
const COLOURS: [&str; 7] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#282828"];
/// Outlines from their centres: a circle, a triangle, a square, a diamond and a triangle upside down. Shapes tell
/// series apart in grey print too.
const SHAPES: [&str; 5] = [
    "m-9 0a9 9 0 1 0 18 0 9 9 0 1 0-18 0",
    "m0-12 10 18h-20z",
    "m-8-8h16v16h-16z",
    "m0-12 12 12-12 12-12-12z",
    "m0 12 10-18h-20z",
];
const CROSS: &str = "m-12-12 24 24m0-24-24 24";
/// The series that is drawn in near black.
pub(crate) const INK: usize = 6;

pub(crate) type Point = (f64, f64);

/// Something to draw, with the number of its series, which sets colour and shape.
pub(crate) enum Mark {
    Line(usize, Vec<Point>),
    FaintLine(usize, Vec<Point>),
    Points(usize, Vec<Point>),
    /// Points, each with what to say when it is pointed at.
    Readable(usize, Vec<(Point, String)>),
    /// Points that are not to be trusted.
    Crosses(usize, Vec<Point>),
    Segments(usize, Vec<[Point; 2]>),
    /// x, low and high.
    Band(usize, Vec<[f64; 3]>),
    /// Opposite corners.
    Bars(usize, Vec<[Point; 2]>),
    /// Dashed lines of reference.
    Horizontal(f64),
    Vertical(f64),
    /// Nothing, but the axes reach this point.
    Include(Point),
}

impl Mark {
    pub(super) fn points(&self) -> Vec<Point> {
        match self {
            Self::Line(_, points) | Self::FaintLine(_, points) | Self::Points(_, points) | Self::Crosses(_, points) => {
                points.clone()
            }
            Self::Readable(_, points) => points.iter().map(|own| own.0).collect(),
            Self::Segments(_, pairs) | Self::Bars(_, pairs) => pairs.concat(),
            Self::Band(_, rows) => rows.iter().flat_map(|&[x, low, high]| [(x, low), (x, high)]).collect(),
            Self::Include(point) => vec![*point],
            Self::Horizontal(y) => vec![(f64::NAN, *y)],
            Self::Vertical(x) => vec![(*x, f64::NAN)],
        }
    }

    /// `pixel` places a point unless it is not finite, and the `frame` is the top left and the bottom right corner.
    pub(super) fn draw(&self, pixel: &dyn Fn(Point) -> Option<Pixel>, frame: [Pixel; 2]) -> Markup {
        let line = |points: &[Point]| path(points.iter().filter_map(|&own| pixel(own)));
        let each = |points: &[Point], shape: &str| {
            points.iter().filter_map(|&own| pixel(own)).map(|at| path([at]) + shape).join("")
        };
        let [(left, top), (right, bottom)] = frame;
        let dashed = |ends: Option<[Pixel; 2]>| {
            html! { @if let Some(ends) = ends { path stroke="#5a5a5a" stroke-width="2" stroke-dasharray="27 15" d=(path(ends)) {} } }
        };
        match *self {
            Self::Line(series, ref points) => stroked(series, 4, None, &line(points)),
            Self::FaintLine(series, ref points) => stroked(series, 2, Some(0.45), &line(points)),
            Self::Crosses(series, ref points) => stroked(series, 4, None, &each(points, CROSS)),
            Self::Segments(series, ref pairs) => stroked(series, 3, None, &pairs.iter().map(|own| line(own)).join("")),
            Self::Points(series, ref points) => filled(series, None, &each(points, shape(series))),
            Self::Readable(series, ref points) => html! {
                g data-series=(series) fill=(colour(series)) {
                    @for (point, text) in points { path d=(each(&[*point], shape(series))) { title { (super::printable(text)) } } }
                }
            },
            Self::Band(series, ref rows) => {
                let upper = rows.iter().rev().map(|row| (row[0], row[2]));
                filled(series, Some(0.18), &line(&rows.iter().map(|row| (row[0], row[1])).chain(upper).collect_vec()))
            }
            Self::Bars(series, ref corners) => {
                let bar = |&[a, b]: &[Point; 2]| line(&[a, (a.0, b.1), b, (b.0, a.1)]);
                filled(series, None, &corners.iter().map(bar).join(""))
            }
            // Any other coordinate will do that a log scale takes.
            Self::Horizontal(y) => dashed(pixel((1.0, y)).map(|(_, y)| [(left, y), (right, y)])),
            Self::Vertical(x) => dashed(pixel((x, 1.0)).map(|(x, _)| [(x, top), (x, bottom)])),
            Self::Include(_) => html! {},
        }
    }
}

pub(super) type Pixel = (i32, i32);

fn colour(series: usize) -> &'static str {
    COLOURS[series % COLOURS.len()]
}

fn shape(series: usize) -> &'static str {
    SHAPES[series % SHAPES.len()]
}

/// A line through some pixels.
pub(super) fn path(pixels: impl IntoIterator<Item = Pixel>) -> String {
    let points = pixels.into_iter().dedup().map(|(x, y)| format!("{x} {y}")).join(" ");
    if points.is_empty() { points } else { format!("M{points}") }
}

fn stroked(series: usize, width: i32, opacity: Option<f64>, path: &str) -> Markup {
    html! { @if !path.is_empty() { path data-series=(series) stroke=(colour(series)) stroke-width=(width) opacity=[opacity] d=(path) {} } }
}

fn filled(series: usize, opacity: Option<f64>, path: &str) -> Markup {
    html! { @if !path.is_empty() { path data-series=(series) fill=(colour(series)) opacity=[opacity] d=(path) {} } }
}

/// A series' line and marker, for a legend.
pub(super) fn sample(series: usize) -> Markup {
    let at = |x: i32| (x * ZOOM, 10 * ZOOM);
    html! { (stroked(series, 4, None, &path([at(2), at(26)]))) (filled(series, None, &(path([at(14)]) + shape(series)))) }
}
