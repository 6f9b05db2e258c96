//! MITgcm's exch2 package: a grid of one or more faces, in which blank tiles have a number but no file.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::{Pair, TILE_NUMBER, TileMap, pair, positive};
use crate::base::error::Result;
use crate::convention::Set;
use crate::convention::netcdf::decomposition::integers;
use crate::model::Part;

pub const FACE: &str = "exch2_myFace";
const NEIGHBOURS: &str = "exch2_neighbourId";

struct Tile {
    number: i64,
    face: i64,
    /// Its first cell in its face.
    base: Pair,
    /// Where its face would begin in the model's global files, if faces are rectangles there.
    face_origin: Pair,
    /// Whether it lies on the eastern and on the northern edge of its face.
    ends_face: [bool; 2],
}

impl Tile {
    fn of(part: &Part) -> Result<Self> {
        let integer = |name| integers(part, "/", name).map(|[value]| value);
        let base = [integer("exch2_tBasex")?, integer("exch2_tBasey")?];
        let global = pair(part, ["exch2_txGlobalo", "exch2_tyGlobalo"])?;
        let is_set = |name| part.optional_integer("/", name).map(|flag| flag == Some(1));
        Ok(Self {
            number: positive(part, TILE_NUMBER)?,
            face: positive(part, FACE)?,
            base,
            face_origin: [0, 1].map(|axis| global[axis] - 1 - base[axis]),
            ends_face: [is_set("exch2_isEedge")?, is_set("exch2_isNedge")?],
        })
    }
}

struct Face {
    origin: Pair,
    size: Pair,
    /// Whether the size is certain. If not, it ends at the last tile with a file.
    is_measured: [bool; 2],
}

impl Face {
    fn of(tiles: &[&Tile], tile_size: Pair) -> Self {
        let reach = |axis: usize| tiles.iter().map(|tile| tile.base[axis] + tile_size[axis]).max().unwrap_or(0);
        let ends = |axis: usize| tiles.iter().any(|tile| tile.ends_face[axis]);
        // Tiles are numbered row by row, blank ones included, so the numbers of two rows give the width.
        let rows = tiles.iter().map(|tile| (tile.base[1] / tile_size[1], tile.number - tile.base[0] / tile_size[0]));
        let rows = rows.chain((tiles[0].face == 1).then_some((0, 1))).minmax().into_option();
        let width = rows.and_then(|(low, high)| (high.1 - low.1).checked_div(high.0 - low.0)).filter(|_| !ends(0));
        Self {
            origin: tiles[0].face_origin,
            size: [reach(0).max(width.unwrap_or(0).saturating_mul(tile_size[0])), reach(1)],
            is_measured: [ends(0) || width.is_some(), ends(1)],
        }
    }
}

/// Faces lie as in the model's global files. Where those fold them (`W2_mapIO` 0 or 1), they lie side by side instead.
pub fn map(set: &Set, tile_size: Pair) -> Result<TileMap> {
    let tiles: Vec<Tile> = set.parts.iter().map(Tile::of).try_collect()?;
    let by_face = tiles.iter().into_group_map_by(|tile| tile.face);
    let mut faces: BTreeMap<i64, Face> = by_face.iter().map(|(&id, tiles)| (id, Face::of(tiles, tile_size))).collect();
    // On one long line, a face begins further out than the tiles before it could reach.
    let is_folded = |tile: &Tile| {
        tile.face_origin != faces[&tile.face].origin || tile.face_origin[0] > (tile.number - 1) * tile_size[0]
    };
    if tiles.iter().any(is_folded) {
        let mut x = 0_i64;
        for face in faces.values_mut() {
            face.origin = [x, 0];
            x = x.saturating_add(face.size[0]);
        }
    }
    let end = |face: &Face, axis: usize| face.origin[axis].saturating_add(face.size[axis]);
    let size = [0, 1].map(|axis| faces.values().map(|face| end(face, axis)).max().unwrap_or(0));
    if size.iter().any(|&cells| i32::try_from(cells).is_err()) {
        return Err(set.parts[0].fault(format_args!("the exch2 attributes give the impossible grid {size:?}")));
    }

    let mut notes = Vec::new();
    for (axis, lines) in ["columns", "rows"].into_iter().enumerate() {
        if !faces.values().any(|face| face.is_measured[axis] && end(face, axis) == size[axis]) {
            notes.push(format!("the last {lines} of tiles are blank, and are left out since no file shows how many"));
        }
    }
    if faces.len() > 1 {
        let places = faces.iter().map(|(id, face)| format!("{id} at X {}, Y {}", face.origin[0], face.origin[1]));
        notes.push(format!("the faces begin as follows: {}", places.format("; ")));
    }
    let origin = |tile: &Tile| [0, 1].map(|axis| faces[&tile.face].origin[axis] + tile.base[axis]);
    Ok(TileMap { origins: tiles.iter().map(origin).collect(), size, notes })
}

/// A blank tile is nobody's neighbour, so a neighbour without a file is lost.
pub fn lost_neighbour(set: &Set) -> Result<Option<String>> {
    for part in set.parts.iter().filter(|part| part.attribute("/", NEIGHBOURS).is_some_and(|ids| ids.count() > 0)) {
        let is_lost = |id: &i64| *id > 0 && set.ranks.binary_search(&id.unsigned_abs()).is_err();
        if let Some(id) = part.integers("/", NEIGHBOURS)?.into_iter().find(is_lost) {
            return Ok(Some(format!("tile {id} is lost and not blank, since {part} has it as a neighbour")));
        }
    }
    Ok(None)
}
