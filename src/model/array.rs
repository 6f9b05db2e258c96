//! Values in memory: an attribute's, or those of a region of a dataset.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use super::{Bits, Datatype, Dims, FloatFields, Padding, Region};

/// Elements in row-major order, in the type and byte order of the file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Array {
    pub datatype: Arc<Datatype>,
    /// Empty for a scalar, and `None` for HDF5's null space, which holds nothing.
    pub shape: Option<Dims>,
    pub data: Data,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Data {
    /// The bytes of a type that [is flat](Datatype::is_flat).
    Flat(#[serde(with = "serde_bytes")] Vec<u8>),
    /// One value an element, for every other type.
    Nested(Vec<Value>),
}

impl Default for Data {
    fn default() -> Self {
        Self::Flat(Vec::new())
    }
}

/// An element, or a member of one, free of file addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Value {
    /// A string or reference that was never set, or an empty sequence.
    #[default]
    Null,
    /// A flat member, a string without its terminator, or a whole sequence of flat elements.
    Bytes(SmallVec<[u8; 24]>),
    /// The members of a compound, or the elements of an array or sequence that is not flat.
    List(Vec<Value>),
    Reference(Box<Reference>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reference {
    /// The object that it points to.
    pub path: String,
    pub selection: Selection,
}

/// What a reference selects in its object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Selection {
    Object,
    Attribute(String),
    Boxes(Vec<Region>),
    Points(Vec<Dims>),
}

impl Value {
    /// What an element that was never written reads as.
    pub fn zero(datatype: &Datatype) -> Self {
        match datatype {
            flat if flat.is_flat() => Self::Bytes(smallvec![0; flat.size()]),
            Datatype::Compound { members, .. } => Self::List(members.iter().map(|m| Self::zero(&m.datatype)).collect()),
            Datatype::Array { base, .. } => Self::List(vec![Self::zero(base); datatype.size() / base.size()]),
            _ => Self::Null,
        }
    }

    /// About the memory that it takes.
    pub fn weight(&self) -> u64 {
        size_of::<Self>() as u64
            + match self {
                Self::Bytes(bytes) => bytes.len() as u64,
                Self::List(values) => values.iter().map(Self::weight).sum(),
                Self::Null | Self::Reference(_) => 0,
            }
    }

    /// The paths that the references in this value point to.
    pub fn targets(&self) -> Vec<&str> {
        match self {
            Self::Reference(reference) => vec![&reference.path],
            Self::List(values) => values.iter().flat_map(Self::targets).collect(),
            Self::Null | Self::Bytes(_) => Vec::new(),
        }
    }
}

impl Array {
    /// One element of zeros.
    pub fn zero(datatype: &Arc<Datatype>) -> Self {
        let flat = datatype.is_flat();
        let data = if flat { Data::Flat(vec![0; datatype.size()]) } else { Data::Nested(vec![Value::zero(datatype)]) };
        Self { datatype: datatype.clone(), shape: Some(Dims::new()), data }
    }

    /// The value that netCDF gives to cells of a number type that were never written.
    pub fn netcdf_default_fill(datatype: &Arc<Datatype>) -> Option<Self> {
        let zero = Self::zero(datatype);
        let fill = match **datatype {
            Datatype::Float { .. } => zero.with_floats(&[9.969_209_968_386_869e36]),
            Datatype::Integer { bits, signed } if bits.size <= 8 && bits.is_full() => {
                // One step inside the type's range for signed numbers, and another for all of 64 bits.
                let extreme = if signed { (1 << (bits.precision - 1)) + 1 } else { u64::MAX };
                let word = match (bits.size, signed) {
                    (8, true) => extreme + 1,
                    (8, false) => extreme - 1,
                    _ => extreme,
                };
                zero.with_words(Datatype::Integer { bits, signed }, bits, [word].into_iter())
            }
            _ => return None,
        };
        Some(fill).filter(|fill| fill.datatype == *datatype)
    }

    /// A one-axis array of 64-bit integers.
    pub fn from_integers(values: &[i64]) -> Self {
        let data = Data::Flat(values.iter().flat_map(|value| value.to_le_bytes()).collect());
        Self { datatype: Arc::new(Datatype::I64), shape: Some(smallvec![values.len() as u64]), data }
    }

    /// A one-axis array of 64-bit floats.
    pub fn from_floats(values: &[f64]) -> Self {
        Self::from_integers(&[]).with_floats(values)
    }

    /// A scalar of fixed-length text, the only kind that classic netCDF can hold.
    pub fn from_text(text: &str) -> Self {
        let bytes = if text.is_empty() { vec![0] } else { text.as_bytes().to_vec() };
        let datatype = Datatype::Text { size: Some(bytes.len()), padding: Padding::Nulls, utf8: !text.is_ascii() };
        Self { datatype: Arc::new(datatype), shape: Some(Dims::new()), data: Data::Flat(bytes) }
    }

    /// The elements in a region of it.
    pub fn cells_in(&self, region: &Region) -> Self {
        let (whole, size) = (Region::whole(self.shape.as_deref().unwrap_or_default()), self.datatype.size());
        let indices = (0..region.cells()).map(|index| whole.index_of(&region.cell_at(index)) as usize);
        let data = match &self.data {
            Data::Flat(bytes) => Data::Flat(indices.flat_map(|at| &bytes[at * size..][..size]).copied().collect()),
            Data::Nested(values) => Data::Nested(indices.map(|at| values[at].clone()).collect()),
        };
        Self { datatype: self.datatype.clone(), shape: Some(region.shape()), data }
    }

    /// The number of elements.
    pub fn count(&self) -> usize {
        match &self.data {
            Data::Flat(bytes) => bytes.len() / self.datatype.size().max(1),
            Data::Nested(values) => values.len(),
        }
    }

    /// The bytes of a flat type; empty for any other.
    pub fn bytes(&self) -> &[u8] {
        if let Data::Flat(bytes) = &self.data { bytes } else { &[] }
    }

    /// The elements of a type that is not flat; empty for any other.
    pub fn values(&self) -> &[Value] {
        if let Data::Nested(values) = &self.data { values } else { &[] }
    }

    /// The elements as integers of any width and sign. Floats count if all are whole numbers.
    pub fn wide_integers(&self) -> Option<Vec<i128>> {
        match innermost(&self.datatype) {
            &Datatype::Integer { bits, signed } if bits.size <= 8 && bits.precision > 0 => {
                let (above, below) = (128 - bits.offset - bits.precision, 128 - bits.precision);
                let aligned = words(self.bytes(), bits).map(|word| u128::from(word) << above);
                Some(aligned.map(|word| if signed { word as i128 >> below } else { (word >> below) as i128 }).collect())
            }
            Datatype::Float { .. } => self.floats()?.iter().map(|x| (x.fract() == 0.0).then_some(*x as i128)).collect(),
            _ => None,
        }
    }

    /// As [`Self::wide_integers`], if all fit in 64 bits.
    pub fn integers(&self) -> Option<Vec<i64>> {
        self.wide_integers()?.into_iter().map(|value| value.try_into().ok()).collect()
    }

    /// The elements of an integer, float32 or float64 type.
    pub fn floats(&self) -> Option<Vec<f64>> {
        let decode: fn(u64) -> f64 = match *innermost(&self.datatype) {
            Datatype::Float { fields: FloatFields::F32, bits } if bits.size == 4 => |w| f32::from_bits(w as u32).into(),
            Datatype::Float { fields: FloatFields::F64, bits } if bits.size == 8 => f64::from_bits,
            Datatype::Integer { .. } => return Some(self.wide_integers()?.iter().map(|&n| n as f64).collect()),
            _ => return None,
        };
        let Datatype::Float { bits, .. } = *innermost(&self.datatype) else { return None };
        Some(words(self.bytes(), bits).map(decode).collect())
    }

    /// The elements of a string type as a C program reads them: up to the first NUL, and without padding.
    pub fn texts(&self) -> Option<Vec<String>> {
        self.decoded(|bytes| {
            let end = bytes.iter().position(|&byte| byte == 0).unwrap_or(bytes.len());
            String::from_utf8_lossy(bytes[..end].trim_ascii_end()).into_owned()
        })
    }

    /// The elements of a string type without padding. Bytes that follow a NUL or are not UTF-8 stay distinct.
    pub fn exact_texts(&self) -> Option<Vec<String>> {
        self.decoded(|bytes| {
            let last = bytes.iter().rposition(|&byte| byte != 0 && !byte.is_ascii_whitespace());
            crate::base::text::from_bytes(&bytes[..last.map_or(0, |last| last + 1)])
        })
    }

    fn decoded(&self, trim: fn(&[u8]) -> String) -> Option<Vec<String>> {
        let string = |value: &Value| if let Value::Bytes(bytes) = value { trim(bytes) } else { String::new() };
        match *self.datatype {
            Datatype::Text { size: Some(size), .. } => Some(self.bytes().chunks(size.max(1)).map(trim).collect()),
            Datatype::Text { size: None, .. } => Some(self.values().iter().map(string).collect()),
            _ => None,
        }
    }

    /// The string, if this is exactly one.
    pub fn text(&self) -> Option<String> {
        self.texts()?.into_iter().exactly_one().ok()
    }

    /// Other numbers in this array's type and byte order, widened to 64 bits if they do not fit.
    pub fn with_integers(&self, values: &[i64]) -> Self {
        let fitted = |datatype: Datatype, bits: Bits| self.with_words(datatype, bits, values.iter().map(|&n| n as u64));
        match *self.datatype {
            Datatype::Integer { bits, signed } if bits.size <= 8 => {
                let same = fitted(Datatype::Integer { bits, signed }, bits);
                if same.integers().is_some_and(|stored| stored == values) {
                    return same;
                }
                let (bits, signed) = (Bits::full(8, bits.big_endian), signed || values.iter().any(|&n| n < 0));
                fitted(Datatype::Integer { bits, signed }, bits)
            }
            Datatype::Float { .. } => self.with_floats(&values.iter().map(|&n| n as f64).collect_vec()),
            _ => fitted(Datatype::I64, Bits::full(8, false)),
        }
    }

    /// Other numbers in this array's type and byte order if it is float32, and as float64 otherwise.
    pub fn with_floats(&self, values: &[f64]) -> Self {
        let bits = match *self.datatype {
            Datatype::Float { bits, fields: fields @ FloatFields::F32 } if bits.size == 4 => {
                let words = values.iter().map(|&x| (x as f32).to_bits().into());
                return self.with_words(Datatype::Float { bits, fields }, bits, words);
            }
            Datatype::Float { bits, .. } | Datatype::Integer { bits, .. } => Bits::full(8, bits.big_endian),
            _ => Bits::full(8, false),
        };
        self.with_words(Datatype::Float { bits, fields: FloatFields::F64 }, bits, values.iter().map(|x| x.to_bits()))
    }

    /// Other numbers in exactly this array's type, if it can hold them all. A float type rounds them.
    pub fn with_numbers(&self, values: &[f64]) -> Option<Self> {
        let array = match *self.datatype {
            Datatype::Float { .. } => self.with_floats(values),
            _ => self.with_integers(&values.iter().map(|&x| x as i64).collect_vec()),
        };
        let is_kept = |(stored, given): (&f64, &f64)| match *self.datatype {
            Datatype::Float { .. } => stored.is_finite() == given.is_finite(),
            _ => stored == given,
        };
        (array.datatype == self.datatype && array.floats()?.iter().zip(values).all(is_kept)).then_some(array)
    }

    /// Another string, fixed or variable in length and terminated as this one is.
    pub fn with_text(&self, text: &str) -> Self {
        let Datatype::Text { size, padding, utf8 } = *self.datatype else { return Self::from_text(text) };
        let mut bytes = text.as_bytes().to_vec();
        let (size, data) = match size {
            Some(_) => {
                if bytes.is_empty() || self.bytes().last() == Some(&0) {
                    bytes.push(0);
                }
                (Some(bytes.len()), Data::Flat(bytes))
            }
            None => (None, Data::Nested(vec![Value::Bytes(bytes.into())])),
        };
        Self { datatype: Arc::new(Datatype::Text { size, padding, utf8 }), shape: self.shape_for(1), data }
    }

    fn with_words(&self, datatype: Datatype, bits: Bits, words: impl ExactSizeIterator<Item = u64>) -> Self {
        let shape = self.shape_for(words.len());
        let mut bytes = Vec::new();
        for word in words {
            match bits.big_endian {
                true => bytes.extend(&word.to_be_bytes()[8 - bits.size..]),
                false => bytes.extend(&word.to_le_bytes()[..bits.size]),
            }
        }
        Self { datatype: Arc::new(datatype), shape, data: Data::Flat(bytes) }
    }

    fn shape_for(&self, count: usize) -> Option<Dims> {
        if count == self.count() { self.shape.clone() } else { Some(smallvec![count as u64]) }
    }

    /// Whether both say the same, whatever width, byte order or string padding each was written with.
    pub fn means_same(&self, other: &Self) -> bool {
        if self.datatype == other.datatype && self.data == other.data {
            return self.shape == other.shape || self.count() <= 1;
        }
        if self.shape != other.shape && self.count().max(other.count()) > 1 {
            return false;
        }
        let is_integer = |array: &Self| matches!(*array.datatype, Datatype::Integer { .. });
        if is_integer(self) || is_integer(other) {
            return self.wide_integers().is_some_and(|values| Some(values) == other.wide_integers());
        }
        let float_bits = |array: &Self| Some(array.floats()?.into_iter().map(f64::to_bits).collect_vec());
        // Some writers store an empty string as no element at all.
        let texts = |array: &Self| array.exact_texts().map(|all| if all == [""] { Vec::new() } else { all });
        texts(self).is_some_and(|own| Some(own) == texts(other))
            || self.datatype != other.datatype && float_bits(self).is_some_and(|bits| Some(bits) == float_bits(other))
    }

    /// Each element as a person would read it.
    pub fn spelled(&self) -> Vec<String> {
        let hex = |bytes: &[u8]| format!("0x{:02x}", bytes.iter().format(""));
        let nested = |value: &Value| match value {
            Value::Bytes(bytes) => hex(bytes),
            _ if !value.targets().is_empty() => value.targets().join(" "),
            _ => format!("{value:?}"),
        };
        let integers = || self.wide_integers().filter(|_| !matches!(innermost(&self.datatype), Datatype::Float { .. }));
        (self.exact_texts().map(|texts| texts.iter().map(|text| format!("{text:?}")).collect()))
            .or_else(|| Some(integers()?.iter().map(i128::to_string).collect()))
            .or_else(|| Some(self.floats()?.iter().map(|x| format!("{x:?}")).collect()))
            .unwrap_or_else(|| match &self.data {
                Data::Flat(bytes) => bytes.chunks(self.datatype.size().max(1)).map(hex).collect(),
                Data::Nested(values) => values.iter().map(nested).collect(),
            })
    }
}

/// The number type under enums and array types.
fn innermost(datatype: &Datatype) -> &Datatype {
    match datatype {
        Datatype::Enum { base, .. } | Datatype::Array { base, .. } => innermost(base),
        other => other,
    }
}

fn words(bytes: &[u8], bits: Bits) -> impl Iterator<Item = u64> {
    let push = |word: u64, byte: &u8| word << 8 | u64::from(*byte);
    bytes
        .chunks_exact(bits.size)
        .map(move |b| if bits.big_endian { b.iter().fold(0, push) } else { b.iter().rfold(0, push) })
}

/// Short enough for a message: long arrays are cut.
impl fmt::Display for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.spelled().as_slice() {
            [one] => write!(f, "{one:.200}"),
            all if all.len() <= 12 => write!(f, "[{:.80}]", all.iter().format(", ")),
            all => write!(f, "[{:.80}, ... {} in all]", all[..8].iter().format(", "), all.len()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn big_endian_i16(bytes: &[u8]) -> Array {
        let datatype = Arc::new(Datatype::Integer { bits: Bits::full(2, true), signed: true });
        Array { datatype, shape: Some(smallvec![bytes.len() as u64 / 2]), data: Data::Flat(bytes.to_vec()) }
    }

    #[test]
    fn integers_mean_the_same_in_any_width_and_order() {
        let narrow = big_endian_i16(&[0xff, 0xfe, 1, 0]);
        assert!(narrow.means_same(&Array::from_integers(&[-2, 256])));
        assert!(!narrow.means_same(&Array::from_integers(&[-2, 1])));
    }

    #[test]
    fn a_rewritten_integer_keeps_its_type_until_it_does_not_fit() {
        let narrow = big_endian_i16(&[0, 1]);
        assert_eq!(narrow.with_integers(&[258]), big_endian_i16(&[1, 2]));
        assert_eq!(narrow.with_integers(&[1 << 16]).bytes(), [0, 0, 0, 0, 0, 1, 0, 0]);
    }
}
