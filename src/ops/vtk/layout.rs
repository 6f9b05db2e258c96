//! Lays a scene out as VTKHDF has it, for one dump or for several.

use itertools::Itertools;
use smallvec::smallvec;

use super::image::Lattice;
use super::scene::{Components, Place, Scene, SceneArray, Support};
use crate::format::{Mapping, View, ViewDataset};
use crate::model::{Array, Datatype, Dims, Region};

const ROOT: &str = "/VTKHDF";
const STEPS: &str = "/VTKHDF/Steps";
const CELL_KINDS: [&str; 4] = ["Vertices", "Lines", "Polygons", "Strips"];

/// A scene as one dump has it.
pub struct Shot<'a> {
    /// The merged file, from the folder of the view.
    pub file: String,
    pub times: &'a [Option<f64>],
    /// A dump may lack a kind of particles.
    pub scene: Option<&'a Scene>,
}

/// The error says why the shots cannot be steps of one file.
pub fn view(model: &Scene, shots: &[Shot]) -> Result<View, String> {
    let signature = |array: &SceneArray| (array.name.clone(), array.place, array.width, array.datatype.clone());
    for Shot { file, scene, .. } in shots {
        let is_mesh = matches!(model.support, Support::Image(_));
        if is_mesh && scene.is_none_or(|scene| scene.support != model.support) {
            return Err(format!("the mesh moves or changes in {file}, so each dump must be opened by itself"));
        } else if scene.is_some_and(|scene| !scene.arrays.iter().map(signature).eq(model.arrays.iter().map(signature)))
        {
            return Err(format!("{file} holds other arrays than the first dump"));
        }
    }
    let times = shots.iter().flat_map(|shot| shot.times).enumerate();
    let times = times.map(|(record, time)| time.unwrap_or(record as f64)).collect_vec();
    let mut view = View::default();
    view.annotate(ROOT, "Version", Array::from_integers(&[2, 0]));
    // VTK takes a file of one step for one without time.
    let steps = (times.len() > 1).then_some(times.len() as u64);
    if let Some(steps) = steps {
        view.annotate(STEPS, "NSteps", Array { shape: Some(Dims::new()), ..Array::from_integers(&[steps as i64]) });
        view.datasets.push((format!("{STEPS}/Values"), ViewDataset::Stored(Array::from_floats(&times))));
    }
    match &model.support {
        Support::Image(lattice) => add_image(&mut view, lattice, model, shots, steps),
        Support::Points { .. } => add_points(&mut view, model, shots),
    }
    Ok(view)
}

/// VTK's first axis is the fastest. The matrix `Direction` turns each of its axes to where that one lies in space, so
/// data in any order of axes is drawn in place.
fn add_image(view: &mut View, lattice: &Lattice, model: &Scene, shots: &[Shot], steps: Option<u64>) {
    let spanned = lattice.lines.iter().rev().map(|line| (line.direction, line.step, line.points));
    let flat = (0..3).filter(|&direction| lattice.lines.iter().all(|line| line.direction != direction));
    let (mut extent, mut spacing, mut turn) = ([0; 6], [0.0; 3], [0.0; 9]);
    for (axis, (direction, step, points)) in spanned.chain(flat.map(|direction| (direction, 1.0, 1))).enumerate() {
        (extent[2 * axis + 1], spacing[axis], turn[3 * direction + axis]) =
            (points as i64 - 1, step.abs(), step.signum());
    }
    view.annotate(ROOT, "Type", Array::from_text("ImageData"));
    view.annotate(ROOT, "WholeExtent", Array::from_integers(&extent));
    for (name, values) in [("Origin", &lattice.origin[..]), ("Spacing", &spacing), ("Direction", &turn)] {
        view.annotate(ROOT, name, Array::from_floats(values));
    }
    for (index, array) in model.arrays.iter().enumerate() {
        let shape = with_components(steps.into_iter().chain(lattice.shape(array.place)).collect(), array);
        let (mut mappings, mut first) = (Vec::new(), 0);
        for shot in shots {
            let end = first + shot.times.len() as u64;
            for source in shot.scene.iter().flat_map(|scene| &scene.arrays[index].sources) {
                let spans = match steps {
                    None => vec![None],
                    Some(_) if source.has_records => vec![Some((first, first + source.shape[0]))],
                    Some(_) => (first..end).map(|step| Some((step, step + 1))).collect(),
                };
                mappings.extend(spans.into_iter().map(|span| mapping(shot, source, array, &shape, span)));
            }
            first = end;
        }
        add_array(view, array, shape, mappings);
    }
}

/// The rows of all steps follow each other, and the points have no cells.
fn add_points(view: &mut View, model: &Scene, shots: &[Shot]) {
    let count = |shot: &Shot| match shot.scene.map(|scene| &scene.support) {
        Some(&Support::Points { count }) => count as i64,
        _ => 0,
    };
    let counts = shots.iter().map(count).collect_vec();
    let starts = counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count))).collect_vec();
    let (steps, zeros) = (shots.len(), vec![0; shots.len()]);
    let mut lists = vec![("NumberOfPoints".to_owned(), Array::from_integers(&counts))];
    for kind in CELL_KINDS {
        let names = ["NumberOfCells", "NumberOfConnectivityIds", "Offsets"];
        lists.extend(names.map(|name| (format!("{kind}/{name}"), Array::from_integers(&zeros))));
        lists.push((format!("{kind}/Connectivity"), Array::from_integers(&[])));
    }
    if steps > 1 {
        let by_kind = Array { shape: Some(smallvec![steps as u64, 4]), ..Array::from_integers(&zeros.repeat(4)) };
        lists.extend(["CellOffsets", "ConnectivityIdOffsets"].map(|name| (format!("Steps/{name}"), by_kind.clone())));
        lists.push(("Steps/PartOffsets".into(), Array::from_integers(&(0..steps as i64).collect_vec())));
        lists.push(("Steps/NumberOfParts".into(), Array::from_integers(&vec![1; steps])));
        let offsets = model.arrays.iter().map(|array| match array.place {
            Place::Positions => "Steps/PointOffsets".to_owned(),
            _ => format!("Steps/PointDataOffsets/{}", array.name),
        });
        lists.extend(offsets.map(|name| (name, Array::from_integers(&starts))));
    }
    view.annotate(ROOT, "Type", Array::from_text("PolyData"));
    view.datasets.extend(lists.into_iter().map(|(name, list)| (format!("{ROOT}/{name}"), ViewDataset::Stored(list))));
    for (index, array) in model.arrays.iter().enumerate() {
        let (shape, mut mappings) = (with_components(smallvec![counts.iter().sum::<i64>() as u64], array), Vec::new());
        for (shot, start, count) in itertools::izip!(shots, &starts, &counts) {
            let sources = shot.scene.iter().flat_map(|scene| &scene.arrays[index].sources);
            let rows = Some((*start as u64, (start + count) as u64));
            mappings.extend(sources.map(|source| mapping(shot, source, array, &shape, rows)));
        }
        add_array(view, array, shape, mappings);
    }
}

fn with_components(mut shape: Dims, array: &SceneArray) -> Dims {
    shape.extend((array.width != 1).then_some(array.width));
    shape
}

/// `span` is the range on the first axis that the source fills, unless it fills all.
fn mapping(shot: &Shot, source: &Components, array: &SceneArray, shape: &[u64], span: Option<(u64, u64)>) -> Mapping {
    let mut to = Region::whole(shape);
    if let Some((start, end)) = span {
        to = to.with_axis(0, start, end);
    }
    if array.width != 1 {
        to = to.with_axis(shape.len() - 1, source.components.start, source.components.end);
    }
    let (file, dataset) = (shot.file.clone(), source.path.clone());
    Mapping { file, dataset, dataset_shape: source.shape.clone(), from: source.cells.clone(), to }
}

fn add_array(view: &mut View, array: &SceneArray, shape: Dims, mappings: Vec<Mapping>) {
    let zero = Array::zero(&array.datatype);
    // libhdf5 reads a file that has gone as the fill value, without a word. Points in a plane need 0 for their z.
    let shows_loss = array.place != Place::Positions && matches!(*array.datatype, Datatype::Float { .. });
    let fill = if shows_loss { zero.with_floats(&[f64::NAN]) } else { zero };
    let path = match array.place {
        Place::Positions => format!("{ROOT}/Points"),
        Place::OnPoints => format!("{ROOT}/PointData/{}", array.name),
        Place::InCells => format!("{ROOT}/CellData/{}", array.name),
    };
    view.datasets.push((path, ViewDataset::Virtual { shape, fill, mappings }));
}
