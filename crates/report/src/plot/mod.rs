//! Panels and legends, drawn as SVG.

mod axis;
mod below;
mod marks;

use anyhow::Result;
pub(crate) use axis::{Axis, Loop};
use itertools::Itertools;
pub(crate) use marks::{INK, Mark, Point};
use maud::{Markup, PreEscaped, html};
use plotters::prelude::*;

use self::below::Below;

/// plotters rounds to whole pixels, so everything is drawn this many times too large.
const ZOOM: i32 = 3;
const FONT: &str = "sans-serif";
/// The size of a tick's label, and about the width of its characters, in CSS pixels.
const TEXT_SIZE: f64 = 10.5;
const CHARACTER: i32 = 6;
/// plotters divides the size of a font by this.
const FONT_FACTOR: f64 = 1.24;
/// Between a panel's edge and its contents: on the right, where a label may overhang, and elsewhere.
const RIGHT_MARGIN: i32 = 14;
const MARGIN: i32 = 4;
/// It leaves room for a marker on the top edge.
const TITLE_HEIGHT: i32 = 26;

/// XML has no place for most control characters.
fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).collect()
}

fn clipped(text: &str, most: usize) -> String {
    let shown = printable(text);
    if shown.chars().count() > most { shown.chars().take(most - 1).chain(['…']).collect() } else { shown }
}

fn font(size: f64) -> FontDesc<'static> {
    (FONT, size * FONT_FACTOR * f64::from(ZOOM)).into_font()
}

/// A drawing of this size in CSS pixels.
fn svg(width: i32, height: i32, series: Option<usize>, contents: Markup) -> Markup {
    html! {
        svg data-series=[series] width=(width) height=(height) viewBox=(format!("0 0 {} {}", width * ZOOM, height * ZOOM)) fill="none"
            font-size=(TEXT_SIZE * f64::from(ZOOM)) stroke-linejoin="round" { (contents) }
    }
}

/// The elements of plotters' drawing, without the attributes that they can inherit.
fn compact(drawing: &str) -> Markup {
    let size = format!(" font-size=\"{}\"", font(TEXT_SIZE).get_size() / FONT_FACTOR);
    let inherited = [
        " opacity=\"1\"",
        " fill=\"none\"",
        " fill=\"#000000\"",
        " stroke-width=\"2\"",
        " font-family=\"sans-serif\"",
        "</svg>",
        &size,
    ];
    let shorter = |line: &str| inherited.iter().fold(line.into(), |line: String, own| line.replace(own, ""));
    // Text stands on lines of its own, and is left alone.
    let lines = drawing.lines().skip(1).map(|line| if line.starts_with('<') { shorter(line) } else { line.into() });
    // Its lines are straight, so a fill shows only on the text.
    html! { g fill="#000" stroke-width="2" { (PreEscaped(lines.collect::<String>())) } }
}

/// One plot.
pub(crate) struct Panel {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub marks: Vec<Mark>,
}

impl Panel {
    pub fn new(title: impl Into<String>, x: Axis, y: Axis, marks: Vec<Mark>) -> Self {
        Self { title: title.into(), x, y, marks }
    }

    /// Long labels below it add to the `height`.
    pub fn draw(&self, width: i32, height: i32) -> Result<Markup> {
        let points = self.marks.iter().flat_map(Mark::points).collect_vec();
        let (x, y) =
            (self.x.scale(points.iter().map(|point| point.0)), self.y.scale(points.iter().map(|point| point.1)));
        let longest =
            y.ticks.iter().map(|&tick| self.y.tick_label(tick).chars().count()).max().unwrap_or(0).max(4) as i32;
        let beside = longest * CHARACTER + if self.y.label.is_empty() { 14 } else { 28 };
        let below = Below::new(&self.x, width - beside - MARGIN - RIGHT_MARGIN);
        let (extra, mut frame) = (below.extra_height(), String::new());
        let size = [width, height + extra].map(|side| (side * ZOOM) as u32);
        let area = SVGBackend::with_string(&mut frame, size.into()).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(MARGIN * ZOOM)
            .margin_top(TITLE_HEIGHT * ZOOM)
            .margin_right(RIGHT_MARGIN * ZOOM)
            .x_label_area_size((36 + extra) * ZOOM)
            .y_label_area_size(beside * ZOOM)
            .build_cartesian_2d(x, y.clone())?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .bold_line_style(RGBColor(234, 234, 234).stroke_width(2))
            .axis_style(RGBColor(70, 70, 70).stroke_width(2))
            .set_all_tick_mark_size(3 * ZOOM)
            .label_style(font(TEXT_SIZE))
            .axis_desc_style(font(12.0))
            .x_label_formatter(&|&tick| {
                if matches!(below, Below::Numbers) { self.x.tick_label(tick) } else { String::new() }
            })
            .y_label_formatter(&|&tick| self.y.tick_label(tick))
            .x_desc(clipped(&self.x.label, (width - beside) as usize / 6))
            .y_desc(clipped(&self.y.label, height as usize / 7))
            .draw()?;
        let pixel = |(x, y): Point| {
            let at = (self.x.position(x), self.y.position(y));
            (at.0 + at.1).is_finite().then(|| chart.backend_coord(&at))
        };
        let (across, up) = chart.plotting_area().get_pixel_range();
        let title = clipped(&self.title, (across.len() as i32 / (7 * ZOOM)) as usize + 2);
        let contents = html! {
            text x=(across.start.midpoint(across.end)) y=(16 * ZOOM) fill="#000" font-size=(13 * ZOOM) font-weight="bold" text-anchor="middle" { (title) }
            @for mark in &self.marks { (mark.draw(&pixel, [(across.start, up.start), (across.end, up.end)])) }
            (below.draw(|x| chart.backend_coord(&(x, y.range.start))))
        };
        drop((chart, area));
        Ok(svg(width, height + extra, None, html! { (compact(&frame)) (contents) }))
    }
}

/// One entry of a legend.
pub(crate) fn legend_entry(series: usize, label: &str) -> Markup {
    let label = clipped(label, 50);
    let text = html! { text x=(31 * ZOOM) y=(14 * ZOOM) font-size=(12 * ZOOM) fill="#000" { (label) } };
    svg(42 + 7 * label.chars().count() as i32, 20, Some(series), html! { (marks::sample(series)) (text) })
}
