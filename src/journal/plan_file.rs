//! Reading a saved plan: a zip whose entry `tfplan` is a protocol buffer, and whose `tfstate` is the state that it
//! starts from. That is no documented interface, so the tests try it on each engine.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// `None` if the plan is encrypted. A pipe is not opened, since that would take its bytes from the engine.
pub fn entry(file: &Path, name: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let file = file.is_file().then(|| File::open(file))?.ok()?;
    zip::ZipArchive::new(file).ok()?.by_name(name).ok()?.read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

/// The bytes of each field of `message` that has this number. A plan has only integers and fields with a length.
pub fn fields(mut message: &[u8], number: u64) -> impl Iterator<Item = &[u8]> {
    const HAS_LENGTH: u64 = 2;
    let next = move || {
        let tag = value_of(take_integer(&mut message)?);
        let integer = take_integer(&mut message)?;
        let bytes = if tag & 7 == HAS_LENGTH { message.split_off(..value_of(integer) as usize)? } else { integer };
        Some((tag >> 3, bytes))
    };
    std::iter::from_fn(next).filter(move |(its, _)| *its == number).map(|(_, bytes)| bytes)
}

pub fn field(message: &[u8], number: u64) -> Option<&[u8]> {
    fields(message, number).next()
}

/// Each byte has seven bits of it, the lowest first, and says whether another follows.
fn take_integer<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    bytes.split_off(..=bytes.iter().position(|byte| byte & 0x80 == 0)?)
}

fn value_of(integer: &[u8]) -> u64 {
    integer.iter().rev().fold(0, |number, byte| (number << 7) | u64::from(byte & 0x7f))
}
