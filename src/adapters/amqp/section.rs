//! The sections that a message is made of.

use super::value::{self, Modest, Value};

pub const HEADER: u64 = 0x70;
pub const DELIVERY_ANNOTATIONS: u64 = 0x71;
pub const ANNOTATIONS: u64 = 0x72;
pub const PROPERTIES: u64 = 0x73;
pub const APPLICATION_PROPERTIES: u64 = 0x74;
pub const DATA: u64 = 0x75;
pub const SEQUENCE: u64 = 0x76;
pub const VALUE: u64 = 0x77;
pub const FOOTER: u64 = 0x78;

/// What a section may be called in place of its code, from [`HEADER`] on.
const NAMES: [&str; 9] = [
    "amqp:header:list",
    "amqp:delivery-annotations:map",
    "amqp:message-annotations:map",
    "amqp:properties:list",
    "amqp:application-properties:map",
    "amqp:data:binary",
    "amqp:amqp-sequence:list",
    "amqp:amqp-value:*",
    "amqp:footer:map",
];

/// Takes one off the front: its code and what it holds. `None` if that is no section.
pub fn read<'a>(bytes: &mut &'a [u8]) -> Option<(u64, Value<'a>)> {
    let Value::Described(section) = value::read(bytes)? else { return None };
    let code = match section.descriptor()? {
        Value::Unsigned(code @ HEADER..=FOOTER) => code,
        Value::Text(name) => HEADER + NAMES.iter().position(|known| known.as_bytes() == name)? as u64,
        _ => return None,
    };
    Some((code, section.value()?))
}

/// The least size of a message that starts like this, as far as its sections say.
pub fn least_size(start: &[u8]) -> usize {
    let mut rest = start;
    while let Some(whole) = value::skip(&mut { rest }) {
        rest = &rest[whole.len()..];
    }
    let end_of_cut_section = || {
        let mut rest = rest.strip_prefix(&[0])?;
        value::skip(&mut rest)?;
        let width = value::width(*rest.split_off_first()?, &mut rest)?;
        Some(start.len() - rest.len() + width)
    };
    end_of_cut_section().unwrap_or(start.len())
}

/// Whether its sections are in order, with one kind of body, and hold only what [`Modest`] allows.
pub fn is_ordinary(mut message: &[u8]) -> bool {
    let (mut modest, mut last) = (Modest::new(), 0);
    while !message.is_empty() {
        let Some((code, value)) = read(&mut message) else { return false };
        let follows = match last {
            DATA | SEQUENCE => code == last || code == FOOTER,
            _ => code > last,
        };
        if !follows || !modest.allows(value) {
            return false;
        }
        last = code;
    }
    true
}
