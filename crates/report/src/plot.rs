//! Panels and legends, drawn as SVG.

use std::ops::Range;

use anyhow::Result;
use itertools::Itertools;
use plotters::{
    coord::{
        Shift,
        ranged1d::{DefaultFormatting, KeyPointHint},
        types::RangedCoordf64,
    },
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use crate::tables::short;

/// plotters rounds to whole pixels, so everything is drawn this many times too large.
const ZOOM: i32 = 3;
const FONT: &str = "sans-serif";
/// Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(40, 40, 40),
];
/// The series that is drawn in near black.
pub(crate) const INK: usize = 6;

pub(crate) type Point = (f64, f64);

/// Something to draw, with the number of its series, which sets colour and shape.
pub(crate) enum Mark {
    Line(usize, Vec<Point>),
    FaintLine(usize, Vec<Point>),
    Points(usize, Vec<Point>),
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
    fn points(&self) -> Vec<Point> {
        match self {
            Self::Line(_, points) | Self::FaintLine(_, points) | Self::Points(_, points) | Self::Crosses(_, points) => {
                points.clone()
            }
            Self::Segments(_, pairs) | Self::Bars(_, pairs) => pairs.concat(),
            Self::Band(_, rows) => rows.iter().flat_map(|&[x, low, high]| [(x, low), (x, high)]).collect(),
            Self::Include(point) => vec![*point],
            Self::Horizontal(y) => vec![(f64::NAN, *y)],
            Self::Vertical(x) => vec![(*x, f64::NAN)],
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Axis {
    label: String,
    is_log: bool,
    /// Labels for the positions 0, 1, 2, …
    categories: Vec<String>,
}

impl Axis {
    pub fn linear(label: impl Into<String>) -> Self {
        Self { label: label.into(), ..Self::default() }
    }

    pub fn log(label: impl Into<String>) -> Self {
        Self { is_log: true, ..Self::linear(label) }
    }

    pub fn categories(label: impl Into<String>, categories: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { categories: categories.into_iter().map(Into::into).collect(), ..Self::linear(label) }
    }

    fn position(&self, value: f64) -> f64 {
        if self.is_log { value.log10() } else { value }
    }

    fn scale(&self, values: impl Iterator<Item = f64>) -> Scale {
        if !self.categories.is_empty() {
            let count = self.categories.len();
            return Scale { range: -0.5..count as f64 - 0.5, ticks: (0..count).map(|k| k as f64).collect() };
        }
        let (low, high) = values
            .map(|value| self.position(value))
            .filter(|value| value.is_finite())
            .minmax()
            .into_option()
            .unwrap_or((0.0, 1.0));
        let pad = if high - low > 1e-9 * high.abs() { 0.05 * (high - low) } else { 0.1 * high.abs().max(0.1) };
        let range = low - pad..high + pad;
        let plain = |range: Range<f64>| {
            // Long labels need more room, and the tick at zero comes with rounding error.
            let (count, tiny) = (if range.end.abs() >= 1e4 { 5_usize } else { 7 }, 1e-9 * (range.end - range.start));
            RangedCoordf64::from(range)
                .key_points(count)
                .into_iter()
                .map(|tick| if tick.abs() < tiny { 0.0 } else { tick })
                .collect_vec()
        };
        if !self.is_log {
            return Scale { ticks: plain(range.clone()), range };
        }
        let ticks = |multiples: &[f64]| {
            let decades = (range.start.floor() as i32..=range.end.ceil() as i32).cartesian_product(multiples);
            decades
                .map(|(decade, multiple)| f64::from(decade) + multiple.log10())
                .filter(|tick| range.contains(tick))
                .collect_vec()
        };
        let ticks = match range.end - range.start {
            ..0.8 => plain(10_f64.powf(range.start)..10_f64.powf(range.end)).into_iter().map(f64::log10).collect(),
            0.8..1.8 => ticks(&[1.0, 2.0, 5.0]),
            1.8..3.0 => ticks(&[1.0, 3.0]),
            decades => ticks(&[1.0]).into_iter().step_by((decades / 5.0).ceil() as usize).collect(),
        };
        Scale { range, ticks }
    }

    fn tick_label(&self, position: f64) -> String {
        match self.categories.get(position as usize) {
            Some(category) => clipped(category, 24),
            None => short(if self.is_log { 10_f64.powf(position) } else { position }, 6),
        }
    }
}

fn clipped(text: &str, most: usize) -> String {
    let shown = text.chars().filter(|c| !c.is_control());
    if text.chars().count() > most { shown.take(most - 1).chain(['…']).collect() } else { shown.collect() }
}

/// A range with ticks of our choosing.
#[derive(Clone)]
struct Scale {
    range: Range<f64>,
    ticks: Vec<f64>,
}

impl Ranged for Scale {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        RangedCoordf64::from(self.range.clone()).map(value, limit)
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() { Vec::new() } else { self.ticks.clone() }
    }

    fn range(&self) -> Range<f64> {
        self.range.clone()
    }
}

/// One plot.
pub(crate) struct Panel {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub marks: Vec<Mark>,
}

fn colour(series: usize) -> RGBColor {
    COLOURS[series % COLOURS.len()]
}

/// A marker's outline around the origin. Shapes tell series apart in grey print too.
fn marker(series: usize) -> Vec<(i32, i32)> {
    let (corners, turn, radius) =
        [(8, 0.5, 3.0), (3, 0.0, 4.0), (4, 0.5, 3.7), (4, 0.0, 3.9), (3, 0.5, 4.0)][series % 5];
    let corner = |k: i32| {
        let (sin, cos) = ((f64::from(k) + turn) * std::f64::consts::TAU / f64::from(corners)).sin_cos();
        ((sin * radius * f64::from(ZOOM)).round() as i32, (-cos * radius * f64::from(ZOOM)).round() as i32)
    };
    (0..corners).map(corner).collect()
}

/// Draws on a canvas of this size in CSS pixels, and returns compact SVG.
fn svg(width: i32, height: i32, draw: impl FnOnce(&DrawingArea<SVGBackend, Shift>) -> Result<()>) -> Result<String> {
    let mut text = String::new();
    draw(&SVGBackend::with_string(&mut text, ((width * ZOOM) as u32, (height * ZOOM) as u32)).into_drawing_area())?;
    let body = text.split_once('>').map_or("", |(_, body)| body).lines();
    let defaults = [" opacity=\"1\"", " fill=\"none\"", " font-family=\"sans-serif\""];
    // Text stands on lines of its own, and is left alone.
    let body = body.map(|line| {
        if line.starts_with('<') {
            defaults.iter().fold(line.into(), |line: String, default| line.replace(default, ""))
        } else {
            line.into()
        }
    });
    let (wide, high) = (width * ZOOM, height * ZOOM);
    Ok(format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {wide} {high}\" fill=\"none\" \
         font-family=\"Helvetica,Arial,sans-serif\" stroke-linejoin=\"round\">{}",
        body.format("")
    ))
}

impl Panel {
    pub fn new(title: impl Into<String>, x: Axis, y: Axis, marks: Vec<Mark>) -> Self {
        Self { title: title.into(), x, y, marks }
    }

    pub fn draw(&self, width: i32, height: i32) -> Result<String> {
        let points = self.marks.iter().flat_map(Mark::points).collect_vec();
        let (x, y) =
            (self.x.scale(points.iter().map(|point| point.0)), self.y.scale(points.iter().map(|point| point.1)));
        let longest =
            y.ticks.iter().map(|&tick| self.y.tick_label(tick).chars().count()).max().unwrap_or(0).max(4) as i32;
        let at = |&(x, y): &Point| (self.x.position(x), self.y.position(y));
        let finite = |points: &[Point]| points.iter().map(at).filter(|(x, y)| (x + y).is_finite()).collect_vec();
        svg(width, height, |area| {
            let mut chart = ChartBuilder::on(area)
                .caption(clipped(&self.title, width as usize / 7), (FONT, 16 * ZOOM).into_font().style(FontStyle::Bold))
                .margin(4 * ZOOM)
                .margin_right(14 * ZOOM)
                .x_label_area_size(36 * ZOOM)
                .y_label_area_size((longest * 6 + if self.y.label.is_empty() { 14 } else { 28 }) * ZOOM)
                .build_cartesian_2d(x.clone(), y.clone())?;
            chart
                .configure_mesh()
                .disable_x_mesh()
                .bold_line_style(RGBColor(234, 234, 234).stroke_width(2))
                .axis_style(RGBColor(70, 70, 70).stroke_width(2))
                .set_all_tick_mark_size(3 * ZOOM)
                .label_style((FONT, 13 * ZOOM))
                .axis_desc_style((FONT, 15 * ZOOM))
                .x_label_formatter(&|&tick| self.x.tick_label(tick))
                .y_label_formatter(&|&tick| self.y.tick_label(tick))
                .x_desc(clipped(&self.x.label, 50))
                .y_desc(clipped(&self.y.label, 36))
                .draw()?;
            let dashed = |ends: [Point; 2]| {
                DashedLineSeries::new(ends, 9 * ZOOM, 5 * ZOOM, RGBColor(90, 90, 90).stroke_width(2))
            };
            for mark in &self.marks {
                match mark {
                    Mark::Line(series, points) => {
                        chart.draw_series([PathElement::new(finite(points), colour(*series).stroke_width(4))])
                    }
                    Mark::FaintLine(series, points) => {
                        chart.draw_series([PathElement::new(finite(points), colour(*series).mix(0.45).stroke_width(2))])
                    }
                    Mark::Points(series, points) => chart.draw_series(
                        finite(points)
                            .into_iter()
                            .map(|point| EmptyElement::at(point) + Polygon::new(marker(*series), colour(*series))),
                    ),
                    Mark::Crosses(series, points) => chart.draw_series(
                        finite(points)
                            .into_iter()
                            .map(|point| Cross::new(point, 4 * ZOOM, colour(*series).stroke_width(4))),
                    ),
                    Mark::Segments(series, pairs) => chart.draw_series(
                        pairs.iter().map(|pair| PathElement::new(finite(pair), colour(*series).stroke_width(3))),
                    ),
                    Mark::Band(series, rows) => {
                        let outline = rows
                            .iter()
                            .map(|row| (row[0], row[1]))
                            .chain(rows.iter().rev().map(|row| (row[0], row[2])));
                        chart.draw_series([Polygon::new(finite(&outline.collect_vec()), colour(*series).mix(0.18))])
                    }
                    Mark::Bars(series, corners) => chart.draw_series(
                        corners.iter().map(|pair| Rectangle::new(pair.each_ref().map(at), colour(*series).filled())),
                    ),
                    Mark::Include(_) => continue,
                    Mark::Horizontal(level) => {
                        chart.draw_series(dashed([x.range.start, x.range.end].map(|x| (x, self.y.position(*level)))))
                    }
                    Mark::Vertical(level) => {
                        chart.draw_series(dashed([y.range.start, y.range.end].map(|y| (self.x.position(*level), y))))
                    }
                }?;
            }
            Ok(())
        })
    }
}

/// One entry of a legend.
pub(crate) fn legend_entry(series: usize, label: &str) -> Result<String> {
    let label = clipped(label, 50);
    svg(42 + 7 * label.chars().count() as i32, 20, |area| {
        area.draw(&PathElement::new([(2 * ZOOM, 10 * ZOOM), (26 * ZOOM, 10 * ZOOM)], colour(series).stroke_width(4)))?;
        area.draw(&(EmptyElement::at((14 * ZOOM, 10 * ZOOM)) + Polygon::new(marker(series), colour(series))))?;
        let style = TextStyle::from((FONT, 15 * ZOOM)).pos(Pos::new(HPos::Left, VPos::Center));
        Ok(area.draw_text(&label, &style, (31 * ZOOM, 10 * ZOOM))?)
    })
}
