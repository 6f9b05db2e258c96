//! Draws decompositions to scale, as SVG.

use itertools::Itertools;

use super::Inspection;
use super::decomposition::{Cells, Decomposition, Layer, by_interest};
use super::summary::heading;
use crate::base::text::printable;
use crate::base::words::count;

const MOST_SETS: usize = 12;
const MOST_DECOMPOSITIONS: usize = 4;
const MOST_LAYERS: usize = 12;
const WIDTH: f64 = 960.0;
const TALLEST: f64 = 480.0;
/// In a layer that is thinner than this, the pieces cannot be told apart.
const THINNEST: f64 = 24.0;
const MARGIN: f64 = 20.0;
/// Room beside a layer for the indices.
const GUTTER: f64 = 50.0;
/// Of a letter, roughly.
const LETTER: f64 = 7.5;
const PIECE_COLOURS: [&str; 7] = ["#cfe3f5", "#d5ecd4", "#e2dcf0", "#c9ebe8", "#e6e8ea", "#b9d3ec", "#e4efc6"];
const HOLE: &str = r##"class="hole" fill="url(#hatch)" stroke="#c62828" stroke-width="2""##;
const OVERLAP: &str = r##"class="overlap" fill="#ffb300" fill-opacity="0.7" stroke="#e65100""##;
const STALE_GHOSTS: &str = r##"class="stale" fill="#8e24aa" fill-opacity="0.7" stroke="#6a1b9a""##;

/// A picture of the sets' decompositions, with holes, overlaps and ghosts that disagree marked. Faulty sets come
/// first, and sound ones that are cut alike are drawn once.
pub fn svg(inspections: &[Inspection]) -> String {
    let mut picture = Picture { body: String::new(), top: MARGIN };
    let sets = inspections.iter().sorted_by_key(|set| set.error.is_none());
    let sets = sets.unique_by(|set| (&set.decompositions, set.error.as_ref().map(|_| &set.output))).collect_vec();
    sets.iter().take(MOST_SETS).for_each(|set| picture.set(set));
    picture.omit(sets.len().saturating_sub(MOST_SETS), "other set");
    for (index, (style, label)) in
        [(HOLE, "hole"), (OVERLAP, "overlap"), (STALE_GHOSTS, "ghosts that disagree")].iter().enumerate()
    {
        let (x, y, style) =
            (MARGIN + 100.0 * index as f64, picture.top + 8.0, style.replace("class=\"", "class=\"key-"));
        picture.body += &format!("<rect x=\"{x}\" y=\"{y}\" width=\"14\" height=\"14\" {style}/>\n");
        picture.text(x + 20.0, y + 11.0, "", label);
    }
    let (body, height) = (picture.body, (picture.top + 24.0 + MARGIN).ceil());
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}"
 viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">
<defs><pattern id="hatch" width="8" height="8" patternUnits="userSpaceOnUse">
<path d="M-1 1L1-1M0 8L8 0M7 9L9 7" stroke="#e57373"/></pattern></defs>
<rect width="{WIDTH}" height="{height}" fill="white"/>
{body}</svg>
"##
    )
}

struct Picture {
    body: String,
    /// Where the next line goes.
    top: f64,
}

/// Where a layer is on the page.
#[derive(Clone, Copy)]
struct Frame {
    x: f64,
    y: f64,
    width: f64,
    height: f64,
}

/// How large each layer of a decomposition is drawn, and how many stand side by side.
#[derive(Clone, Copy)]
struct PanelSize {
    width: f64,
    height: f64,
    abreast: usize,
}

impl PanelSize {
    /// The largest that fits, with square cells.
    fn to_scale(shape: &[u64], layer: &Layer, abreast: usize) -> Self {
        let (rows, columns) = (layer.down.map_or(1, |down| shape[down]) as f64, shape[layer.across] as f64);
        let cell = (room(abreast) / columns).min(TALLEST / rows);
        Self { width: columns * cell, height: rows * cell, abreast }
    }
}

/// The width that each of so many layers in a row may take.
fn room(abreast: usize) -> f64 {
    (WIDTH - 2.0 * MARGIN) / abreast as f64 - GUTTER
}

/// XML allows neither control characters nor the last two of the basic plane.
fn escaped(text: &str) -> String {
    let text = printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

impl Picture {
    fn text(&mut self, x: f64, y: f64, style: &str, text: &str) {
        self.body += &format!("<text x=\"{x:.1}\" y=\"{y:.1}\" {style}>{}</text>\n", escaped(text));
    }

    fn line(&mut self, style: &str, text: &str) {
        let room = ((WIDTH - 2.0 * MARGIN) / LETTER) as usize;
        let join = |line: String, word: String| {
            if line.len() + word.len() <= room { Ok(line + &word) } else { Err((line, word)) }
        };
        for line in text.split_inclusive([' ', '/']).map(String::from).coalesce(join) {
            self.top += 20.0;
            self.text(MARGIN, self.top - 6.0, style, &line);
        }
    }

    fn omit(&mut self, number: usize, noun: &str) {
        if number > 0 {
            self.line("fill=\"#666\"", &format!("{} not drawn", count(number, noun)));
        }
    }

    fn set(&mut self, set: &Inspection) {
        self.line("font-weight=\"bold\"", &heading(set));
        set.error.iter().for_each(|error| self.line("fill=\"#c62828\"", error.message()));
        let stale = set.ghosts.iter().flat_map(|ghosts| &ghosts.faults).into_group_map_by(|fault| &fault.dataset);
        let mut marks = vec![Vec::new(); set.decompositions.len()];
        for (index, faults) in
            set.datasets.iter().filter_map(|dataset| dataset.decomposition.zip(stale.get(&dataset.path)))
        {
            marks[index].extend(faults.iter().map(|fault| &fault.cells));
        }
        let shown = by_interest(&set.decompositions).into_iter().sorted_by_key(|(index, _)| marks[*index].is_empty());
        let shown = shown.take(MOST_DECOMPOSITIONS).collect_vec();
        for &(index, decomposition) in &shown {
            self.decomposition(decomposition, &marks[index].iter().copied().unique().collect_vec());
        }
        self.omit(set.decompositions.len() - shown.len(), "other decomposition");
        self.top += MARGIN;
    }

    fn decomposition(&mut self, decomposition: &Decomposition, stale: &[&Cells]) {
        self.line("", &decomposition.caption());
        let (layers, all) = decomposition.layers(stale, MOST_LAYERS);
        let Some(first) = layers.first() else { return };
        let shape = &decomposition.shape;
        let planes: Option<Vec<Layer>> = layers.iter().map(|layer| layer.with_two_axes(shape)).collect();
        let is_legible = |size: &PanelSize| size.width.min(size.height) >= THINNEST;
        let to_scale = |plane: &Layer, abreast: usize| PanelSize::to_scale(shape, plane, abreast);
        let sizes = |planes: &[Layer]| (1..=planes.len().min(3)).rev().map(|n| to_scale(&planes[0], n)).collect_vec();
        match planes.and_then(|planes| Some((sizes(&planes).into_iter().find(is_legible)?, planes))) {
            Some((size, planes)) => self.panels(decomposition, &planes, stale, size),
            // A list of particles is a strip whose length alone means anything.
            None if first.down.is_none() => {
                self.panels(decomposition, &layers, stale, PanelSize { width: room(1), height: 40.0, abreast: 1 });
            }
            None => {
                let size = to_scale(first, 1);
                self.panels(decomposition, &layers, stale, size);
                let stretch = (4.0 * THINNEST / size.width.min(size.height)).ceil();
                let (axis, size) = match first.down.filter(|_| size.height < size.width) {
                    Some(down) => (down, PanelSize { height: size.height * stretch, ..size }),
                    None => (first.across, PanelSize { width: size.width * stretch, ..size }),
                };
                self.line("fill=\"#666\"", &format!("The same, with axis {axis} stretched {stretch} times"));
                self.panels(decomposition, &layers, stale, size);
            }
        }
        self.omit(all - layers.len(), "other layer");
    }

    fn panels(&mut self, decomposition: &Decomposition, layers: &[Layer], stale: &[&Cells], size: PanelSize) {
        let PanelSize { width, height, abreast } = size;
        for row in layers.chunks(abreast) {
            for (index, layer) in row.iter().enumerate() {
                let x = MARGIN + GUTTER + (room(abreast) + GUTTER) * index as f64;
                self.layer(decomposition, layer, stale, Frame { x, y: self.top + 36.0, width, height });
            }
            self.top += height + 46.0;
        }
    }

    fn layer(&mut self, decomposition: &Decomposition, layer: &Layer, stale: &[&Cells], frame: Frame) {
        let share = |axis: usize, at: u64| at as f64 / decomposition.shape[axis] as f64;
        self.text(frame.x, frame.y - 22.0, "fill=\"#666\" font-size=\"10\"", &layer.to_string());
        for (axis, is_across) in layer.down.map(|down| (down, false)).into_iter().chain([(layer.across, true)]) {
            let (length, gap) = if is_across {
                (frame.width, LETTER * decomposition.shape[axis].to_string().len() as f64)
            } else {
                (frame.height, 12.0)
            };
            let mut next = f64::INFINITY;
            for edge in decomposition.edges(axis, Some(layer)).into_iter().rev() {
                let at = share(axis, edge) * length;
                if next - at >= gap && (edge == 0 || at >= gap) {
                    let (x, y, anchor) = if is_across {
                        (frame.x + at, frame.y - 5.0, "middle")
                    } else {
                        (frame.x - 5.0, frame.y + at + 4.0, "end")
                    };
                    self.text(x, y, &format!("font-size=\"10\" text-anchor=\"{anchor}\""), &edge.to_string());
                    next = at;
                }
            }
        }
        let pieces = decomposition.pieces.iter().sorted_by_key(|piece| &piece.cells.start).map(|piece| {
            let colour = PIECE_COLOURS[(piece.rank % PIECE_COLOURS.len() as u64) as usize];
            let style = format!(r##"class="piece" fill="{colour}" stroke="#455a64" stroke-width="0.5""##);
            (&piece.cells, style, format!("rank {}", piece.rank), piece.rank.to_string())
        });
        let overlaps = (decomposition.overlaps.iter()).map(|overlap| {
            (&overlap.cells, OVERLAP.into(), format!("ranks {}", overlap.ranks.iter().format(", ")), String::new())
        });
        let holes = decomposition.holes.iter().map(|hole| (hole, HOLE.into(), "hole".into(), String::new()));
        let stale =
            stale.iter().map(|&cells| (cells, STALE_GHOSTS.into(), "ghosts that disagree".into(), String::new()));
        for (cells, style, title, label) in
            pieces.chain(overlaps).chain(holes).chain(stale).filter(|entry| layer.shows(entry.0))
        {
            let span = |axis: usize| (share(axis, cells.start[axis]), share(axis, cells.end[axis] - cells.start[axis]));
            let ((left, wide), (top, high)) = (span(layer.across), layer.down.map_or((0.0, 1.0), span));
            let (x, y) = (frame.x + left * frame.width, frame.y + top * frame.height);
            let (width, height) = ((wide * frame.width).max(0.01), (high * frame.height).max(0.01));
            let place = format!(r#"x="{x:.2}" y="{y:.2}" width="{width:.2}" height="{height:.2}""#);
            self.body += &format!("<rect {place} {style}><title>{title}: {cells}</title></rect>\n");
            if !label.is_empty() && width > LETTER * label.len() as f64 + 2.0 && height > 12.0 {
                self.text(x + width / 2.0, y + height / 2.0 + 4.0, "text-anchor=\"middle\"", &label);
            }
        }
    }
}
