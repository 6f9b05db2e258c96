//! A global dataset, and the ways to read it.

use std::sync::Arc;

use super::number::{self, Number};
use super::read::Convert;
use super::slice::Lattice;
use super::{Array, Datatype, NamedAxis, Set, Slice, datatype};
use crate::base::error::{Error, Result};
use crate::base::progress::Progress;
use crate::engine::gather::Unit;
use crate::model::{self, Data};
use crate::plan::Placed;

/// A dataset of an open set, with its global shape. A read touches only the parts that hold the selected cells.
///
/// Every read fails if the selection does not fit, if a part has changed since the set was opened or cannot be read,
/// if parts differ in a cell that both own, or if `progress` cancels it. Cells come in row-major order.
#[derive(Clone, Copy)]
pub struct Dataset<'a> {
    pub(super) set: &'a Set,
    pub(super) placed: &'a Placed,
}

/// How a dataset is stored.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Layout {
    /// The shape of its chunks, if it has any.
    pub chunks: Option<Vec<u64>>,
    /// The HDF5 id and the parameters of each filter.
    pub filters: Vec<(u32, Vec<u32>)>,
}

impl std::fmt::Debug for Dataset<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Dataset").field("path", &self.path()).field("shape", &self.shape()).finish()
    }
}

impl<'a> Dataset<'a> {
    fn stored(self) -> &'a model::Dataset {
        self.set.plan().dataset(self.placed)
    }

    /// Its path from the root.
    pub fn path(self) -> &'a str {
        self.set.plan().path(self.placed)
    }

    /// The length of each axis, slowest first. A scalar has none.
    pub fn shape(self) -> &'a [u64] {
        &self.stored().shape
    }

    /// The name of each axis, as xarray has them.
    pub fn dimensions(self) -> Vec<&'a str> {
        let of_placeholder = || vec![model::path::name(self.path())];
        self.axes().map_or_else(of_placeholder, |axes| axes.iter().map(|axis| axis.name.as_str()).collect())
    }

    /// What each axis runs along. `None` for a dataset that only stands for a netCDF dimension.
    pub fn axes(self) -> Option<&'a [NamedAxis]> {
        self.set.geometry().axes.get(self.path()).map(Vec::as_slice)
    }

    /// How the merged file stores it, or would with the default options. Classic netCDF leaves no choice.
    pub fn layout(self) -> Option<Layout> {
        if self.set.is_classic {
            return None;
        }
        let creation = &self.set.stored().dataset(self.path()).unwrap_or(self.stored()).creation;
        let filters = creation.filters.iter().map(|filter| (filter.id, filter.parameters.clone())).collect();
        Some(Layout { chunks: creation.chunk.as_deref().map(<[u64]>::to_vec), filters })
    }

    /// Whether it has HDF5's null space: no axes and, unlike a scalar, no cell.
    pub fn is_null(self) -> bool {
        self.stored().null
    }

    /// The type that its cells are read in.
    pub fn datatype(self) -> Datatype {
        Datatype::of(&self.stored().datatype)
    }

    /// The shape of the chunks in the first part that holds it, if it is chunked.
    pub fn chunks(self) -> Option<&'a [u64]> {
        self.stored().creation.chunk.as_deref().filter(|chunk| chunk.len() == self.shape().len())
    }

    /// What a hole reads as.
    ///
    /// # Errors
    /// If libhdf5 cannot convert it to [`Self::datatype`].
    pub fn fill_value(self) -> Result<Array> {
        Array::standard(self.placed.hole_fill.clone())
    }

    /// Reads a selection of any type into new memory.
    ///
    /// # Errors
    /// As [every read](Dataset), and if there is not that much memory.
    pub fn read(self, selection: &[Slice], progress: &dyn Progress) -> Result<Array> {
        let (lattice, datatype) = (self.lattice(selection)?, self.stored().datatype.clone());
        let data = match datatype.is_flat() {
            true => self.read_new::<u8>(&lattice, progress)?,
            false => self.read_new::<model::Value>(&lattice, progress)?,
        };
        Array::standard(model::Array { datatype, shape: (!self.is_null()).then_some(lattice.shape), data })
    }

    /// Reads a selection straight into `to`, as elements of [`Self::datatype`].
    ///
    /// # Errors
    /// As [every read](Dataset), if `to` is not just the size of the selection, and if the type
    /// [has no fixed size](Datatype::size).
    pub fn read_bytes(self, selection: &[Slice], to: &mut [u8], progress: &dyn Progress) -> Result<()> {
        let stored = &self.stored().datatype;
        if !stored.is_flat() {
            return Err(Error::usage(format_args!("{} holds {stored}, which has no fixed size", self.path())));
        }
        let standard = datatype::standard(stored);
        self.read_as(&standard, selection, to, &|bytes| datatype::convert(stored, &standard, &bytes), progress)
    }

    /// Reads a selection of numbers into `to`. They are converted if they are stored in another type or byte order.
    ///
    /// # Errors
    /// As [every read](Dataset), if `to` is not just the size of the selection, and if the cells are not numbers that
    /// [`T` can hold](Number).
    pub fn read_numbers<T: Number>(self, selection: &[Slice], to: &mut [T], progress: &dyn Progress) -> Result<()> {
        let stored = &self.stored().datatype;
        let convert = |bytes| {
            let cells = model::Array { datatype: Arc::clone(stored), shape: None, data: Data::Flat(bytes) };
            number::convert::<T>(&cells, self.path())
        };
        // With no cells, this checks the type alone.
        convert(Vec::new())?;
        self.read_as(&T::DATATYPE, selection, bytemuck::cast_slice_mut(to), &convert, progress)
    }

    fn lattice(self, selection: &[Slice]) -> Result<Lattice> {
        Lattice::new(selection, self.path(), self.shape())
    }

    fn count(self, lattice: &Lattice) -> u64 {
        if self.is_null() { 0 } else { lattice.whole().cells() }
    }

    fn read_new<U: Unit>(self, lattice: &Lattice, progress: &dyn Progress) -> Result<Data> {
        let (count, mut units) = (self.count(lattice), Vec::new());
        let length = (count as usize).saturating_mul(U::width(&self.stored().datatype));
        let too_large = |_| Error::usage(format_args!("there is no memory for {count} cells of {}", self.path()));
        units.try_reserve_exact(length).map_err(too_large)?;
        units.resize(length, U::default());
        self.set.source.read(self.placed, lattice, &mut units, None, progress).map(|()| U::into_data(units))
    }

    fn read_as(
        self,
        datatype: &model::Datatype,
        selection: &[Slice],
        to: &mut [u8],
        convert: Convert<u8>,
        progress: &dyn Progress,
    ) -> Result<()> {
        let lattice = self.lattice(selection)?;
        let (count, size) = (self.count(&lattice), datatype.size() as u64);
        if count.saturating_mul(size) != to.len() as u64 {
            let room = to.len() as u64 / size;
            let message = format_args!("{count} cells of {} are selected, but the buffer holds {room}", self.path());
            return Err(Error::usage(message));
        }
        self.set.source.read(
            self.placed,
            &lattice,
            to,
            (*datatype != *self.stored().datatype).then_some(convert),
            progress,
        )
    }
}
