//! Datatypes, from libhdf5 to plain data and back.
//!
//! The output's types are built anew, not copied: a copy keeps the format version of its file, which old readers
//! may not know.

use std::ffi::c_char;
use std::sync::Arc;

use hdf5_sys::h5::H5free_memory;
use hdf5_sys::h5t::*;

use super::handle::{Id, call, from_c, open, to_c, unchecked};
use super::{Fault, compat};
use crate::model::{Bits, Datatype, FloatFields, Member, Padding, ReferenceKind};

const DEEPEST_NESTING: usize = 64;

/// The number types seen so far. Comparing with them is faster than describing each anew.
#[derive(Default)]
pub struct KnownTypes(Vec<(Id, Arc<Datatype>)>);

impl KnownTypes {
    pub fn describe(&mut self, id: &Id) -> Result<Arc<Datatype>, Fault> {
        if let Some((_, known)) = self.0.iter().find(|(known, _)| unchecked!(H5Tequal(known.0, id.0)) > 0) {
            return Ok(known.clone());
        }
        let datatype = Arc::new(describe(id, 0)?);
        if matches!(*datatype, Datatype::Integer { .. } | Datatype::Float { .. }) && self.0.len() < 16 {
            self.0.push((open!(H5Tcopy(id.0)), datatype.clone()));
        }
        Ok(datatype)
    }
}

fn describe(id: &Id, depth: usize) -> Result<Datatype, Fault> {
    if depth > DEEPEST_NESTING {
        return Err(format!("its type is nested more than {DEEPEST_NESTING} deep"));
    }
    let size = unchecked!(H5Tget_size(id.0));
    let base = || describe(&open!(H5Tget_super(id.0)), depth + 1).map(Box::new);
    // SAFETY: libhdf5 allocates the name for the caller.
    let member_name = |index| unsafe { take_string(H5Tget_member_name(id.0, index)) };
    let datatype = match unchecked!(H5Tget_class(id.0)) {
        H5T_INTEGER => Datatype::Integer { bits: bits(id)?, signed: unchecked!(H5Tget_sign(id.0)) == H5T_SGN_2 },
        H5T_FLOAT => Datatype::Float { bits: bits(id)?, fields: float_fields(id)? },
        H5T_BITFIELD => Datatype::Bitfield(bits(id)?),
        H5T_STRING => Datatype::Text {
            size: (call!(H5Tis_variable_str(id.0)) == 0).then_some(size),
            padding: match unchecked!(H5Tget_strpad(id.0)) {
                H5T_STR_NULLPAD => Padding::Nulls,
                H5T_STR_SPACEPAD => Padding::Spaces,
                _ => Padding::NullTerminated,
            },
            utf8: unchecked!(H5Tget_cset(id.0)) == H5T_CSET_UTF8,
        },
        // SAFETY: libhdf5 allocates the tag for the caller.
        H5T_OPAQUE => Datatype::Opaque { size, tag: unsafe { take_string(H5Tget_tag(id.0)) } },
        H5T_COMPOUND => {
            let member = |index| {
                let datatype = describe(&open!(H5Tget_member_type(id.0, index)), depth + 1)?;
                let offset = unchecked!(H5Tget_member_offset(id.0, index));
                if offset.saturating_add(datatype.size()) > size {
                    return Err(Fault::from("a member of its type lies outside the type"));
                }
                Ok(Member { name: member_name(index), offset, datatype })
            };
            let members = (0..call!(H5Tget_nmembers(id.0)) as u32).map(member).collect::<Result<_, _>>()?;
            Datatype::Compound { size, members }
        }
        H5T_ENUM => {
            let member = |index| {
                let mut value = vec![0_u8; size];
                call!(H5Tget_member_value(id.0, index, value.as_mut_ptr().cast()));
                Ok((member_name(index), value))
            };
            let members = (0..call!(H5Tget_nmembers(id.0)) as u32).map(member).collect::<Result<_, Fault>>()?;
            Datatype::Enum { base: base()?, members }
        }
        H5T_ARRAY => {
            let mut shape = vec![0; call!(H5Tget_array_ndims(id.0)) as usize];
            call!(H5Tget_array_dims2(id.0, shape.as_mut_ptr()));
            Datatype::Array { base: base()?, shape }
        }
        H5T_VLEN => Datatype::Sequence(base()?),
        H5T_REFERENCE => Datatype::Reference(match size {
            8 => ReferenceKind::Object,
            12 => ReferenceKind::Region,
            _ => ReferenceKind::Any,
        }),
        #[cfg(hdf5_2)]
        H5T_COMPLEX => Datatype::Complex(base()?),
        other => return Err(format!("its type is of the class {other:?}, which libhdf5 cannot write")),
    };
    // Buffers are sized from the description, so libhdf5 must agree with it.
    if size == 0 || datatype.size() != size { Err("its type is damaged".into()) } else { Ok(datatype) }
}

/// # Safety
/// `allocated` is null, or a C string from libhdf5 that the caller has to free.
unsafe fn take_string(allocated: *mut c_char) -> String {
    if allocated.is_null() {
        return String::new();
    }
    // SAFETY: the caller promises a C string.
    let text = unsafe { from_c(allocated) };
    unchecked!(H5free_memory(allocated.cast()));
    text
}

fn bits(id: &Id) -> Result<Bits, Fault> {
    let (mut low, mut high) = (H5T_PAD_ZERO, H5T_PAD_ZERO);
    call!(H5Tget_pad(id.0, &mut low, &mut high));
    let (size, precision, order) = unchecked!((H5Tget_size(id.0), H5Tget_precision(id.0), H5Tget_order(id.0)));
    let offset = call!(H5Tget_offset(id.0)) as usize;
    if offset + precision > size * 8 || order == H5T_ORDER_VAX {
        return Err("its number type is damaged, or in VAX order".into());
    }
    let pad_with_ones = [low, high].map(|pad| pad == H5T_PAD_ONE);
    Ok(Bits { size, big_endian: order == H5T_ORDER_BE, precision, offset, pad_with_ones })
}

const NORMALIZATIONS: [H5T_norm_t; 3] = [H5T_NORM_IMPLIED, H5T_NORM_MSBSET, H5T_NORM_NONE];

fn float_fields(id: &Id) -> Result<FloatFields, Fault> {
    let mut f = FloatFields::F64;
    call!(H5Tget_fields(
        id.0,
        &mut f.sign_at,
        &mut f.exponent_at,
        &mut f.exponent_bits,
        &mut f.mantissa_at,
        &mut f.mantissa_bits
    ));
    let (bias, normalization) = unchecked!((H5Tget_ebias(id.0), H5Tget_norm(id.0)));
    let normalization = NORMALIZATIONS.iter().position(|known| *known == normalization).unwrap_or(0) as u8;
    Ok(FloatFields { bias, normalization, ..f })
}

pub fn build(datatype: &Datatype) -> Result<Id, Fault> {
    Ok(match datatype {
        Datatype::Integer { bits, signed } => number(*if *signed { H5T_STD_I64LE } else { H5T_STD_U64LE }, bits, None)?,
        Datatype::Float { bits, fields } => number(*H5T_IEEE_F64LE, bits, Some(fields))?,
        Datatype::Bitfield(bits) => number(*H5T_STD_B64LE, bits, None)?,
        Datatype::Complex(base) => compat::complex_type(&build(base)?)?,
        Datatype::Text { size, padding, utf8 } => {
            let id = open!(H5Tcopy(*H5T_C_S1));
            call!(H5Tset_size(id.0, size.unwrap_or(H5T_VARIABLE)));
            call!(H5Tset_cset(id.0, if *utf8 { H5T_CSET_UTF8 } else { H5T_CSET_ASCII }));
            let padding = match padding {
                Padding::NullTerminated => H5T_STR_NULLTERM,
                Padding::Nulls => H5T_STR_NULLPAD,
                Padding::Spaces => H5T_STR_SPACEPAD,
            };
            call!(H5Tset_strpad(id.0, padding));
            id
        }
        Datatype::Opaque { size, tag } => {
            let id = open!(H5Tcreate(H5T_OPAQUE, *size));
            call!(H5Tset_tag(id.0, to_c(tag)?.as_ptr()));
            id
        }
        Datatype::Compound { size, members } => {
            let id = open!(H5Tcreate(H5T_COMPOUND, *size));
            for member in members {
                call!(H5Tinsert(id.0, to_c(&member.name)?.as_ptr(), member.offset, build(&member.datatype)?.0));
            }
            id
        }
        Datatype::Enum { base, members } => {
            let id = open!(H5Tenum_create(build(base)?.0));
            for (name, value) in members {
                assert_eq!(value.len(), base.size());
                call!(H5Tenum_insert(id.0, to_c(name)?.as_ptr(), value.as_ptr().cast()));
            }
            id
        }
        Datatype::Array { base, shape } => open!(H5Tarray_create2(build(base)?.0, shape.len() as _, shape.as_ptr())),
        Datatype::Sequence(base) => open!(H5Tvlen_create(build(base)?.0)),
        Datatype::Reference(ReferenceKind::Object) => open!(H5Tcopy(*H5T_STD_REF_OBJ)),
        Datatype::Reference(ReferenceKind::Region) => open!(H5Tcopy(*H5T_STD_REF_DSETREG)),
        Datatype::Reference(ReferenceKind::Any) => compat::any_reference_type()?,
    })
}

/// Widens a 64-bit type to make room, moves the fields, and then narrows it: libhdf5 checks each step.
fn number(template: hdf5_sys::h5i::hid_t, bits: &Bits, fields: Option<&FloatFields>) -> Result<Id, Fault> {
    let id = open!(H5Tcopy(template));
    if bits.size > 8 {
        call!(H5Tset_precision(id.0, bits.size * 8));
    }
    if let Some(f) = fields {
        call!(H5Tset_fields(id.0, f.sign_at, f.exponent_at, f.exponent_bits, f.mantissa_at, f.mantissa_bits));
        call!(H5Tset_ebias(id.0, f.bias));
        call!(H5Tset_norm(id.0, NORMALIZATIONS[usize::from(f.normalization)]));
    }
    call!(H5Tset_offset(id.0, bits.offset));
    call!(H5Tset_precision(id.0, bits.precision));
    call!(H5Tset_size(id.0, bits.size));
    call!(H5Tset_order(id.0, if bits.big_endian { H5T_ORDER_BE } else { H5T_ORDER_LE }));
    let [low, high] = bits.pad_with_ones.map(|ones| if ones { H5T_PAD_ONE } else { H5T_PAD_ZERO });
    call!(H5Tset_pad(id.0, low, high));
    Ok(id)
}
