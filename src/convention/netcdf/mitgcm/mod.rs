//! MITgcm's mnc package, which writes one file per tile. All tiles have the same size, and are numbered from 1.

mod exch2;

use itertools::Itertools;

use super::decomposition::{Decomposition, Span, Spans, integers};
use crate::base::error::Result;
use crate::convention::{Axis, Convention, Edit, Identity, Overlap, ReadDataset, Recipe, Set};
use crate::model::Part;

const TILE_NUMBER: &str = "tile_number";
/// For x and for y: the cell centres, the faces, and the centres with their halo.
const DIMENSIONS: [[&str; 3]; 2] = [["/X", "/Xp1", "/Xwh"], ["/Y", "/Yp1", "/Ywh"]];
const GRID_SIZE: [&str; 2] = ["Nx", "Ny"];

/// A value for x and one for y.
type Pair = [i64; 2];

pub struct Mitgcm;

impl Convention for Mitgcm {
    fn name(&self) -> &'static str {
        "mitgcm"
    }

    /// Statistics and monitor files have the attributes of tile 1, but they are global and lie on no horizontal axis.
    fn recognises(&self, part: &Part) -> bool {
        [TILE_NUMBER, "sNx"].iter().all(|name| part.attribute("/", name).is_some())
            && DIMENSIONS.as_flattened().iter().any(|path| part.dimensions.length(path).is_some())
    }

    /// The count is evidence and not identity, since tile numbers exceed it where some tiles are blank.
    fn identify(&self, part: &Part, _: ReadDataset) -> Result<Identity> {
        Ok(Identity { rank: Some(positive(part, TILE_NUMBER)?), count: None })
    }

    fn wrote_whole(&self, file: &Part) -> bool {
        ["MITgcm_version", "sNx"].iter().any(|name| file.attribute("/", name).is_some())
    }

    fn describe(&self, set: &Set) -> Result<Recipe> {
        for name in ["sNx", "sNy", "nSx", "nSy", "nPx", "nPy"] {
            set.agreed("/", name).map_err(|error| error.hint("is one of them from another run?"))?;
        }
        let (first, last) = (&set.parts[0], &set.parts[set.parts.len() - 1]);
        let (size, processes) = (pair(first, ["sNx", "sNy"])?, MitgcmProcesses::of(first)?);
        let (found, count) = (set.parts.len() as u64, processes.count.saturating_mul(processes.tiles_each));
        let has_exch2 = first.attribute("/", exch2::FACE).is_some();
        if found > count || !has_exch2 && set.ranks[set.ranks.len() - 1] > count {
            let fault = format_args!("its run has only {count} tiles, and it would be one more");
            return Err(last.fault(fault).hint("is it left from another run?"));
        }
        let map = if has_exch2 { exch2::map(set, size)? } else { regular_map(set, size)? };

        let mut spans = Spans::default();
        for (axis, [centres, faces, with_halo]) in DIMENSIONS.into_iter().enumerate() {
            let (cells, total) = (size[axis], map.size[axis]);
            let along = |span: &dyn Fn(i64) -> Span| map.origins.iter().map(|at| Some(span(at[axis]))).collect();
            for (path, extra) in [(centres, 0), (faces, 1)] {
                let span = |start| Span { axis: Axis::at(start, Some(total + extra)), length: cells + extra };
                spans.insert(path, along(&span));
            }
            if set.parts.iter().any(|part| part.dimensions.length(with_halo).is_some()) {
                let [halo] = integers(first, "/", ["OLx", "OLy"][axis])?;
                // The halo around the whole domain is kept.
                let span = |start: i64| {
                    let ghosts = [start > 0, start + cells < total].map(|is_inner| halo * i64::from(is_inner));
                    let axis = Axis::Split { offset: start + ghosts[0], ghosts, total: Some(total + 2 * halo) };
                    Span { axis, length: cells + 2 * halo }
                };
                spans.insert(with_halo, along(&span));
            }
        }
        // A tile's last face is a halo point, which diagnostics leave unfilled. It is the next tile's first.
        let mut recipe = Decomposition { set, spans, overlap: Overlap::SharedPlane }.recipe(|_, _| true)?;
        let evidence = &mut recipe.evidence;
        (evidence.rank_count, evidence.has_no_rank_zero) = (Some(count), true);
        (evidence.omits_land, evidence.ranks_skip_land) = (has_exch2, has_exch2);
        if let Some(clause) = exch2::lost_neighbour(set)? {
            evidence.report_loss(&clause);
            recipe.advice_on_loss = (found < count).then_some(clause);
        }
        recipe.notes.extend(map.notes.into_iter().filter(|_| found == count));

        let names = first.objects[0].attributes.iter().map(|attribute| attribute.name.as_str());
        recipe.drop_attributes("/", &names.filter(|name| name.starts_with("exch2_")).collect_vec());
        recipe.drop_attributes("/", &[TILE_NUMBER, "bi", "bj"]);
        // With exch2 the parts' own values only reflect the number of tiles, and some of the tiles do not show the size.
        let is_size_known = !has_exch2 || found == count;
        for (name, cells) in GRID_SIZE.into_iter().zip(map.size) {
            let stated = first.attribute("/", name).filter(|_| is_size_known);
            recipe.edit("/", name, stated.map_or(Edit::Drop, |own| Edit::Set(own.with_integers(&[cells]))));
        }
        Ok(recipe)
    }
}

/// How the tiles of a run are dealt out. Blank tiles are not among them.
#[derive(Clone, Copy)]
pub struct MitgcmProcesses {
    pub count: u64,
    pub tiles_each: u64,
}

impl MitgcmProcesses {
    /// `None` if the file is not a tile.
    pub fn of_tile(part: &Part) -> Option<Self> {
        Self::of(part).ok().filter(|_| Mitgcm.recognises(part))
    }

    fn of(part: &Part) -> Result<Self> {
        let product = |names| pair(part, names).map(|[x, y]| (x * y).unsigned_abs());
        Ok(Self { count: product(["nPx", "nPy"])?, tiles_each: product(["nSx", "nSy"])? })
    }
}

/// Where the tiles lie in the merged grid, in cells.
struct TileMap {
    /// One for each part.
    origins: Vec<Pair>,
    size: Pair,
    notes: Vec<String>,
}

/// Without exch2, tiles are numbered row by row.
fn regular_map(set: &Set, size: Pair) -> Result<TileMap> {
    let first = &set.parts[0];
    let (processes, each) = (pair(first, ["nPx", "nPy"])?, pair(first, ["nSx", "nSy"])?);
    let tiles = [0, 1].map(|axis| processes[axis] * each[axis]);
    let cells = |axis: usize| {
        let cells = tiles[axis].checked_mul(size[axis]).filter(|&cells| i32::try_from(cells).is_ok());
        cells.ok_or_else(|| first.fault(format_args!("{tiles:?} tiles of {size:?} cells are an impossible grid")))
    };
    let origin = |&number: &u64| [(number as i64 - 1) % tiles[0] * size[0], (number as i64 - 1) / tiles[0] * size[1]];
    Ok(TileMap { size: [cells(0)?, cells(1)?], origins: set.ranks.iter().map(origin).collect(), notes: Vec::new() })
}

fn positive(part: &Part, name: &str) -> Result<i64> {
    match integers(part, "/", name)? {
        [number] if number > 0 => Ok(number),
        [number] => Err(part.fault(format_args!("/@{name} is {number}, but must be at least 1"))),
    }
}

fn pair(part: &Part, [x, y]: [&str; 2]) -> Result<Pair> {
    Ok([positive(part, x)?, positive(part, y)?])
}
