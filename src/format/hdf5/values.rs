//! Elements that hold pointers, from libhdf5's memory to [`Value`]s and back.

use std::ffi::{CStr, c_void};

use hdf5_sys::h5::H5free_memory;

use super::Fault;
use super::handle::{Id, buffer};
use super::references::{self, Targets};
use crate::model::{Data, Datatype, ReferenceKind, Value};

const WORD: usize = size_of::<usize>();

/// Has `read` fill a buffer of `count` elements, and takes over what libhdf5 allocated for them.
///
/// # Safety
/// If `read` succeeds, it has written no more than `count` elements, as libhdf5 lays out `datatype` in memory.
pub unsafe fn read(
    datatype: &Datatype,
    count: u64,
    targets: Option<Targets>,
    read: impl FnOnce(*mut c_void) -> Result<(), Fault>,
) -> Result<Data, Fault> {
    let mut memory = buffer(count, datatype.size())?;
    if count > 0 {
        read(memory.as_mut_ptr().cast())?;
    }
    if datatype.is_flat() {
        return Ok(Data::Flat(memory));
    }
    // SAFETY: each element is as libhdf5 wrote it, or is still zeros, which are null pointers.
    unsafe { take_all(datatype, &memory, targets) }.map(Data::Nested)
}

/// # Safety
/// As for [`take`], for each element.
unsafe fn take_all(datatype: &Datatype, memory: &[u8], targets: Option<Targets>) -> Result<Vec<Value>, Fault> {
    let mut values = Vec::with_capacity(memory.len() / datatype.size());
    for element in memory.chunks_exact(datatype.size()) {
        // SAFETY: the caller promises it, and each element is taken once.
        values.push(unsafe { take(datatype, element, targets)? });
    }
    Ok(values)
}

/// Copies an element, and frees what it points to.
///
/// # Safety
/// `element` is one of `datatype` that libhdf5 has read into memory, and it is not used again.
unsafe fn take(datatype: &Datatype, element: &[u8], targets: Option<Targets>) -> Result<Value, Fault> {
    let bytes = |bytes: &[u8]| Value::Bytes(smallvec::SmallVec::from_slice(bytes));
    let word = |index: usize| usize::from_ne_bytes(element.as_chunks().0[index]);
    let pointer = |index: usize| std::ptr::with_exposed_provenance_mut::<u8>(word(index));
    // SAFETY: a string is a pointer to terminated text, and a sequence is a length and a pointer to that many elements.
    // libhdf5 allocated both for us, and freeing them needs no lock. What is nested in an element is as valid as the
    // element, and is visited once.
    unsafe {
        let (value, allocated) = match datatype {
            Datatype::Text { size: None, .. } if pointer(0).is_null() => return Ok(Value::Null),
            Datatype::Text { size: None, .. } => (bytes(CStr::from_ptr(pointer(0).cast()).to_bytes()), pointer(0)),
            Datatype::Sequence(_) if pointer(1).is_null() => return Ok(Value::Null),
            Datatype::Sequence(base) => {
                let memory = std::slice::from_raw_parts(pointer(1), word(0) * base.size());
                let flat = base.is_flat();
                (if flat { bytes(memory) } else { Value::List(take_all(base, memory, targets)?) }, pointer(1))
            }
            Datatype::Reference(kind) => {
                return targets.map_or(Ok(Value::Null), |known| references::take(*kind, element, known));
            }
            Datatype::Array { base, .. } if !base.is_flat() => {
                return take_all(base, element, targets).map(Value::List);
            }
            Datatype::Compound { members, .. } if !datatype.is_flat() => {
                let values =
                    members.iter().map(|m| take(&m.datatype, &element[m.offset..][..m.datatype.size()], targets));
                return values.collect::<Result<_, _>>().map(Value::List);
            }
            _ => return Ok(bytes(element)),
        };
        H5free_memory(allocated.cast());
        Ok(value)
    }
}

/// Lays `data` out as libhdf5 wants it, for the time that `write` runs. References point into `file`.
pub fn write(
    datatype: &Datatype,
    data: &Data,
    count: u64,
    file: &Id,
    write: impl FnOnce(*const c_void) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut layout = ElementBuffers { file, buffers: Vec::new(), texts: Vec::new(), references: Vec::new() };
    let laid_out;
    let memory = match data {
        // libhdf5 would take these bytes for pointers.
        Data::Flat(_) if count > 0 && !datatype.is_flat() => return Err(format!("plain bytes do not make {datatype}")),
        Data::Flat(bytes) => bytes,
        Data::Nested(values) => {
            laid_out = layout.all(datatype, values)?;
            &laid_out
        }
    };
    if memory.len() as u64 != count * datatype.size() as u64 {
        return Err(format!("{} bytes do not make {count} elements", memory.len()));
    }
    if count == 0 { Ok(()) } else { write(memory.as_ptr().cast()) }
}

/// Keeps alive what the laid-out elements point to.
struct ElementBuffers<'a> {
    file: &'a Id,
    buffers: Vec<Vec<u8>>,
    texts: Vec<u8>,
    references: Vec<Vec<u8>>,
}

impl ElementBuffers<'_> {
    fn all(&mut self, datatype: &Datatype, values: &[Value]) -> Result<Vec<u8>, Fault> {
        let mut memory = buffer(values.len() as u64, datatype.size())?;
        let elements = memory.chunks_exact_mut(datatype.size());
        values.iter().zip(elements).try_for_each(|(value, element)| self.put(datatype, value, element))?;
        Ok(memory)
    }

    fn put(&mut self, datatype: &Datatype, value: &Value, element: &mut [u8]) -> Result<(), Fault> {
        match (datatype, value) {
            (_, Value::Null) => {}
            (Datatype::Text { size: None, .. }, Value::Bytes(text)) => self.text(element, text),
            (Datatype::Sequence(base), Value::Bytes(bytes)) if base.is_flat() => {
                self.sequence(element, base, bytes.to_vec())
            }
            (Datatype::Sequence(base), Value::List(values)) => {
                let memory = self.all(base, values)?;
                self.sequence(element, base, memory);
            }
            (Datatype::Array { base, .. }, Value::List(values)) => element.copy_from_slice(&self.all(base, values)?),
            (Datatype::Compound { members, .. }, Value::List(values)) => {
                for (member, value) in members.iter().zip(values) {
                    self.put(&member.datatype, value, &mut element[member.offset..][..member.datatype.size()])?;
                }
            }
            (Datatype::Reference(kind), Value::Reference(reference)) => {
                references::put(*kind, reference, self.file, element)?;
                self.references.extend((*kind == ReferenceKind::Any).then(|| element.to_vec()));
            }
            (flat, Value::Bytes(bytes)) if flat.is_flat() && bytes.len() == element.len() => {
                element.copy_from_slice(bytes)
            }
            _ => return Err(format!("a value does not fit the type {datatype}")),
        }
        Ok(())
    }

    /// Strings share buffers, which never grow and so never move.
    fn text(&mut self, pointer: &mut [u8], text: &[u8]) {
        if self.texts.capacity() - self.texts.len() <= text.len() {
            let larger = Vec::with_capacity(text.len() + 1 + (2 * self.texts.capacity()).min(64 << 10));
            self.buffers.push(std::mem::replace(&mut self.texts, larger));
        }
        let start = self.texts.len();
        self.texts.extend_from_slice(text);
        self.texts.push(0);
        pointer.copy_from_slice(&self.texts[start..].as_ptr().expose_provenance().to_ne_bytes());
    }

    fn sequence(&mut self, element: &mut [u8], base: &Datatype, memory: Vec<u8>) {
        let (length, pointer) = element.split_at_mut(WORD);
        length.copy_from_slice(&(memory.len() / base.size()).to_ne_bytes());

        pointer.copy_from_slice(&memory.as_ptr().expose_provenance().to_ne_bytes());
        self.buffers.push(memory);
    }
}

impl Drop for ElementBuffers<'_> {
    fn drop(&mut self) {
        // SAFETY: these are the references that `put` created, each listed once.
        self.references.iter().for_each(|element| unsafe { references::release(element) });
    }
}
