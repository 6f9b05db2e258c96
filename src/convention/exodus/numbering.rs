//! Orders the nodes and the elements of the merged mesh.

use std::ops::Range;
use std::sync::Arc;

use itertools::{Itertools, izip};

use super::database::{Database, PartVariable, names_in};
use super::entities::{self, Entities, Entity, Found, Members};
use super::schema::{BLOCKS, ELEMENT_IDS, ELEMENTS, IdMaps, NODE_IDS};
use crate::base::error::Result;
use crate::convention::IdIndex;
use crate::convention::ids::column;
use crate::model::Array;

/// Added to an id, it gives an unsigned number that sorts alike.
const BIAS: i128 = 1 << 63;

/// The order of all nodes or all elements.
pub struct MergedOrder<'a> {
    pub maps: &'static IdMaps,
    pub order: Arc<IdIndex>,
    /// The ids of the merged rows unless they are 1 to n, with a part's map as the model for the variable.
    pub number_map: Option<(PartVariable<'a>, Array)>,
}

/// The global ids that the parts give to their nodes or elements.
struct GlobalIds<'a> {
    maps: &'static IdMaps,
    /// For each part that has any, with [`BIAS`] added.
    lists: Vec<(usize, Vec<u64>)>,
    model: Option<PartVariable<'a>>,
    /// The parts without a map, whose ids are 1 to n.
    unmapped: Vec<usize>,
}

impl<'a> GlobalIds<'a> {
    fn read(database: &Database<'a>, maps: &'static IdMaps) -> Result<Self> {
        let counts = (0..database.set.parts.len()).map(|part| database.length(part, maps.count)).collect_vec();
        let mut names = vec![maps.number_map.to_owned(); counts.len()];
        database.read_each(&database.sources(maps.names), |source, table| {
            if let Some(at) =
                names_in(&table).iter().position(|name| name.eq_ignore_ascii_case(b"original_global_id_map"))
            {
                names[source.index] = format!("{}{}", maps.named_map, at + 1);
            }
            Ok(())
        })?;
        let with_rows = (0..counts.len()).filter(|&part| counts[part] > 0);
        let (sources, unmapped): (Vec<PartVariable>, Vec<usize>) =
            with_rows.map(|part| database.source(part, &names[part]).ok_or(part)).partition_result();
        let mut lists = database.read_all(&sources, |&PartVariable { index, part, path, .. }, array| {
            Ok((index, column(part, path, &array, counts[index], |id| u64::try_from(id + BIAS).ok())?))
        })?;
        for &part in &unmapped {
            lists.push((part, (1..=counts[part]).map(|id| id + BIAS as u64).collect()));
        }
        lists.sort_by_key(|list| list.0);
        Ok(Self { maps, lists, model: sources.first().copied(), unmapped })
    }

    fn sorted(&self) -> Arc<IdIndex> {
        Arc::new(IdIndex::of_ids(self.maps.count, self.lists.clone()))
    }

    /// Whether the ids are 1 to n, given how many distinct ones there are.
    fn count_from_one(&self, distinct: u64) -> bool {
        let first = 1 + BIAS as u64;
        self.lists.iter().all(|list| list.1.iter().all(|id| id.wrapping_sub(first) < distinct))
    }

    fn numbering(&self, order: Arc<IdIndex>, is_by_id: bool) -> MergedOrder<'a> {
        let map = |model: PartVariable<'a>| {
            let mut ids = vec![0; order.rows as usize];
            for (list, rows) in izip!(&self.lists, &order.parts) {
                izip!(&list.1, &rows.places)
                    .for_each(|(&id, place)| ids[place.row() as usize] = (i128::from(id) - BIAS) as i64);
            }
            let is_needed = !ids.iter().copied().eq(1..=order.rows as i64);
            is_needed.then(|| (model, Array::zero(&model.dataset.datatype).with_integers(&ids)))
        };
        let is_implied = is_by_id && self.count_from_one(order.rows);
        let mut number_map = self.model.filter(|_| !is_implied).and_then(map);
        number_map.iter_mut().for_each(|(_, array)| array.shape = Some([order.rows][..].into()));
        MergedOrder { maps: self.maps, order, number_map }
    }
}

/// Nodes ascend by id.
pub fn nodes<'a>(database: &Database<'a>) -> Result<MergedOrder<'a>> {
    let ids = GlobalIds::read(database, &NODE_IDS)?;
    if let [first, second, ..] = ids.unmapped[..] {
        let parts = database.set.parts;
        let fault = format_args!("it has no node_num_map, nor has {}, so both number their nodes from 1", parts[first]);
        return Err(parts[second].fault(fault).hint("without global ids, nothing shows which nodes are shared"));
    }
    let order = ids.sorted();
    check_distinct_in_part(database, &ids, &order)?;
    Ok(ids.numbering(order, true))
}

/// Two nodes of one part with the same id would become one, and distort their elements.
fn check_distinct_in_part(database: &Database, ids: &GlobalIds, order: &IdIndex) -> Result<()> {
    let mut is_held = vec![false; order.rows as usize];
    for ((part, ids), rows) in izip!(&ids.lists, &order.parts) {
        let twin = rows.places.iter().position(|place| std::mem::replace(&mut is_held[place.row() as usize], true));
        if let Some(local) = twin {
            let id = i128::from(ids[local]) - BIAS;
            return Err(database.set.parts[*part].fault(format_args!("it has two nodes with the id {id}")));
        }
        rows.places.iter().for_each(|place| is_held[place.row() as usize] = false);
    }
    Ok(())
}

/// Elements ascend by id if the ids are 1 to n and each block is an unbroken range of them. The blocks then follow
/// those ranges. Otherwise the order is block, rank, and position in the part.
pub fn elements<'a>(database: &Database<'a>, nodes: &Arc<IdIndex>) -> Result<(MergedOrder<'a>, Entities)> {
    let mut blocks = find_blocks(database)?;
    let ids = GlobalIds::read(database, &ELEMENT_IDS)?;
    // Elements are not shared, so parts that give none of them an id can still be joined.
    let by_id = (ids.model.is_some() || ids.unmapped.len() == 1).then(|| ids.sorted());
    by_id.iter().try_for_each(|order| check_unshared(database, &ids, order))?;
    let by_id = by_id.filter(|order| ids.count_from_one(order.rows)).and_then(|order| {
        let starts: Vec<Option<u64>> =
            blocks.iter().map(|block| block.unbroken_start(&order)).collect::<Option<_>>()?;
        Some((order, starts))
    });
    let numbering = match by_id {
        Some((order, starts)) => {
            if !starts.iter().flatten().is_sorted() {
                blocks = izip!(starts, blocks).sorted_by_key(|pair| pair.0.unwrap_or(0)).map(|pair| pair.1).collect();
            }
            ids.numbering(order, true)
        }
        None => ids.numbering(block_by_block(database, &blocks), false),
    };
    let entity = |block: Block| {
        let members = match block.size() == numbering.order.rows {
            true => numbering.order.clone(),
            false => Arc::new(IdIndex::of_ids(
                BLOCKS.noun,
                block.rows(&numbering.order).map(|(part, rows)| (part, rows.collect())).collect(),
            )),
        };
        Entity { shares: block.found.shares, factors: members.clone(), members }
    };
    let blocks = Entities::new(&BLOCKS, blocks.into_iter().map(entity).collect(), nodes);
    Ok((numbering, blocks))
}

struct Block {
    found: Found,
    /// For each share, its part and its elements there. A part counts its elements through all its blocks.
    locals: Vec<(usize, Range<usize>)>,
}

impl Block {
    fn size(&self) -> u64 {
        self.found.shares.iter().map(|share| share.members).sum()
    }

    /// For each part, the places of its elements among all.
    fn rows(&self, order: &IdIndex) -> impl Iterator<Item = (usize, impl Iterator<Item = u64>)> {
        let rows = |(part, local): &(usize, Range<usize>)| {
            (*part, order.places_of(*part)[local.clone()].iter().map(|place| place.row()))
        };
        self.locals.iter().map(rows)
    }

    /// `None` if other elements lie between the block's. Otherwise the place of its first, if it has one.
    fn unbroken_start(&self, order: &IdIndex) -> Option<Option<u64>> {
        let rows = self.rows(order).flat_map(|(_, rows)| rows);
        let (first, end) = rows.fold((u64::MAX, 0), |(first, end), row| (row.min(first), end.max(row + 1)));
        (end.saturating_sub(first) == self.size()).then_some((end > 0).then_some(first))
    }
}

fn find_blocks(database: &Database) -> Result<Vec<Block>> {
    let (parts, found) = (database.set.parts, entities::find(database, &BLOCKS)?);
    let mut in_parts = vec![Vec::new(); parts.len()];
    for (index, block) in found.iter().enumerate() {
        check_topology(database, block)?;
        block.shares.iter().for_each(|&share| in_parts[share.part].push((index, share)));
    }
    let mut blocks = found.into_iter().map(|found| Block { found, locals: Vec::new() }).collect_vec();
    for (part, shares) in in_parts.into_iter().enumerate() {
        let mut end = 0_usize;
        for (index, Members { members, .. }) in shares.into_iter().sorted_by_key(|(_, share)| share.position) {
            let first = end;
            end = first.saturating_add(members as usize);
            blocks[index].locals.push((part, first..end));
        }
        let stated = database.length(part, ELEMENTS);
        if end as u64 != stated {
            return Err(parts[part].fault(format_args!("its blocks have {end} elements, but {ELEMENTS} is {stated}")));
        }
    }
    Ok(blocks)
}

fn check_topology(database: &Database, Found { id, shares }: &Found) -> Result<()> {
    let sources: Vec<PartVariable> = entities::index_sources(database, &BLOCKS, *id, shares).try_collect()?;
    let topology = |source: &PartVariable| source.part.text(source.path, "elem_type").unwrap_or_default();
    let Some(first) = sources.first() else { return Ok(()) };
    if let Some(odd) = sources.iter().find(|source| !topology(source).eq_ignore_ascii_case(&topology(first))) {
        return Err(odd.part.conflict(
            format_args!("the type of element block {id}"),
            topology(odd),
            first.part,
            topology(first),
        ));
    }
    if first.dataset.shape.len() != 2 {
        let fault = format_args!(
            "element block {id} has the type {}: arbitrary polygons and polyhedra cannot be merged",
            topology(first)
        );
        return Err(first.part.fault(fault));
    }
    Ok(())
}

fn check_unshared(database: &Database, ids: &GlobalIds, order: &IdIndex) -> Result<()> {
    for ((part, ids), rows) in izip!(&ids.lists, &order.parts) {
        if let Some(local) = rows.places.iter().position(|place| place.is_repeat()) {
            let (parts, id) = (database.set.parts, i128::from(ids[local]) - BIAS);
            let other = &parts[order.owner(rows.places[local].row()).unwrap_or(*part)];
            let error = parts[*part].fault(format_args!("the element with the id {id} is already in {other}"));
            return Err(error.hint("ranks do not share elements; is one of the parts a copy, or from another run?"));
        }
    }
    Ok(())
}

fn block_by_block(database: &Database, blocks: &[Block]) -> Arc<IdIndex> {
    let parts = 0..database.set.parts.len();
    let mut rows = parts.map(|part| (part, vec![0; database.length(part, ELEMENTS) as usize])).collect_vec();
    let mut next = 0..;
    for (part, local) in blocks.iter().flat_map(|block| &block.locals) {
        rows[*part].1[local.clone()].iter_mut().zip(&mut next).for_each(|(slot, row)| *slot = row);
    }
    Arc::new(IdIndex::of_ids(ELEMENTS, rows))
}
