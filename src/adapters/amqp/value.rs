//! Reading AMQP values where they lie. Only the outside of a compound one is read, so nesting costs no stack.
//!
//! `None` always means that the bytes are not valid AMQP.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    Char(char),
    /// In milliseconds since 1970.
    Time(i64),
    Uuid([u8; 16]),
    Decimal(&'a [u8]),
    Binary(&'a [u8]),
    /// A string or a symbol. It ought to be UTF-8.
    Text(&'a [u8]),
    List(Items<'a>),
    /// Keys and values in turn.
    Map(Items<'a>),
    Described(Described<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Described<'a> {
    descriptor: &'a [u8],
    code: u8,
    data: &'a [u8],
}

impl<'a> Described<'a> {
    pub fn descriptor(self) -> Option<Value<'a>> {
        read(&mut { self.descriptor })
    }

    pub fn value(self) -> Option<Value<'a>> {
        read_as(self.code, &mut { self.data })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Items<'a> {
    left: usize,
    bytes: &'a [u8],
    /// An array names its items' type once, perhaps after a descriptor.
    shared: Option<(Option<&'a [u8]>, u8)>,
}

impl<'a> Iterator for Items<'a> {
    type Item = Option<Value<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let item = match self.shared {
            None => read(&mut self.bytes),
            Some((None, code)) => read_as(code, &mut self.bytes),
            Some((Some(descriptor), code)) => {
                skip_as(code, &mut self.bytes).map(|data| Value::Described(Described { descriptor, code, data }))
            }
        };
        // Clients go by the count or by the size, and would not agree on what is left over.
        let item = item.filter(|_| self.left > 0 || self.bytes.is_empty());
        self.left = if item.is_some() { self.left } else { 0 };
        Some(item)
    }
}

impl<'a> Items<'a> {
    /// Of a map.
    pub fn entries(mut self) -> impl Iterator<Item = Option<(Value<'a>, Value<'a>)>> {
        std::iter::from_fn(move || Some(self.next()?.zip(self.next().flatten())))
    }
}

/// Takes one value off the front.
pub fn read<'a>(bytes: &mut &'a [u8]) -> Option<Value<'a>> {
    read_as(*bytes.split_off_first()?, bytes)
}

fn read_as<'a>(code: u8, bytes: &mut &'a [u8]) -> Option<Value<'a>> {
    if code == 0 {
        let (descriptor, code) = (skip(bytes)?, *bytes.split_off_first()?);
        return Some(Value::Described(Described { descriptor, code, data: skip_as(code, bytes)? }));
    }
    let data = content(code, bytes)?;
    Some(match code {
        0x40 => Value::Null,
        0x41 | 0x42 => Value::Bool(code == 0x41),
        0x56 => Value::Bool(data != [0]),
        0x43 | 0x44 | 0x50 | 0x52 | 0x53 | 0x60 | 0x70 | 0x80 => Value::Unsigned(unsigned(data)),
        0x51 | 0x54 | 0x55 | 0x61 | 0x71 | 0x81 => Value::Signed(signed(data)),
        0x72 => Value::Float(f32::from_bits(unsigned(data) as u32).into()),
        0x82 => Value::Float(f64::from_bits(unsigned(data))),
        0x73 => Value::Char(char::from_u32(unsigned(data) as u32)?),
        0x83 => Value::Time(signed(data)),
        0x98 => Value::Uuid(data.try_into().ok()?),
        0x74 | 0x84 | 0x94 => Value::Decimal(data),
        0xa0 | 0xb0 => Value::Binary(data),
        0xa1 | 0xb1 | 0xa3 | 0xb3 => Value::Text(data),
        0x45 => Value::List(Items::default()),
        0xc0 | 0xd0 | 0xe0 | 0xf0 => Value::List(items(code, data)?),
        0xc1 | 0xd1 => Value::Map(items(code, data)?),
        _ => return None,
    })
}

fn items(code: u8, mut bytes: &[u8]) -> Option<Items<'_>> {
    let (left, is_array) = (unsigned(bytes.split_off(..size_width(code))?) as usize, code >= 0xe0);
    if left == 0 {
        return (is_array || bytes.is_empty()).then(Items::default);
    }
    let shared = match bytes {
        _ if !is_array => None,
        [0, rest @ ..] => {
            bytes = rest;
            Some((Some(skip(&mut bytes)?), *bytes.split_off_first()?))
        }
        _ => Some((None, *bytes.split_off_first()?)),
    };
    Some(Items { left, bytes, shared })
}

fn unsigned(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte))
}

fn signed(bytes: &[u8]) -> i64 {
    let unused = 64 - 8 * bytes.len();
    (unsigned(bytes) << unused).cast_signed() >> unused
}

fn size_width(code: u8) -> usize {
    if code & 0x10 == 0 { 1 } else { 4 }
}

/// Takes off the width of what follows a type's code. The high half of the code gives that, or the width of a size.
pub fn width(code: u8, bytes: &mut &[u8]) -> Option<usize> {
    match code >> 4 {
        kind @ 0x4..=0x9 => Some([0, 1, 2, 4, 8, 16][usize::from(kind - 4)]),
        0xa.. => Some(unsigned(bytes.split_off(..size_width(code))?) as usize),
        _ => None,
    }
}

fn content<'a>(code: u8, bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let width = width(code, bytes)?;
    bytes.split_off(..width)
}

/// Takes off one value, and returns its encoding.
pub fn skip<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let all = *bytes;
    skip_as(*bytes.split_off_first()?, bytes)?;
    Some(&all[..all.len() - bytes.len()])
}

fn skip_as<'a>(mut code: u8, bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (all, mut to_come) = (*bytes, 0_usize);
    loop {
        match code {
            // A descriptor and a value follow.
            0 => to_come += 2,
            _ => _ = content(code, bytes)?,
        }
        let Some(left) = to_come.checked_sub(1) else { return Some(&all[..all.len() - bytes.len()]) };
        (to_come, code) = (left, *bytes.split_off_first()?);
    }
}

/// What may be left to a decoder that recurses, and takes memory for each value.
pub struct Modest {
    values_left: usize,
}

impl Modest {
    const DEPTH: u32 = 16;

    pub fn new() -> Self {
        Self { values_left: 10_000 }
    }

    /// Whether it is valid, shallow, has no compound keys, and with those before it is not too many values.
    pub fn allows(&mut self, value: Value<'_>) -> bool {
        self.check(value, Self::DEPTH).is_some()
    }

    fn check(&mut self, value: Value<'_>, depth: u32) -> Option<()> {
        self.values_left = self.values_left.checked_sub(1)?;
        let below = depth.checked_sub(1);
        match value {
            Value::List(items)
                if items.shared.is_some_and(|(descriptor, code)| descriptor.is_some() || code >= 0xc0) =>
            {
                None
            }
            Value::List(mut items) => items.try_for_each(|item| self.check(item?, below?)),
            Value::Map(items) => items.entries().try_for_each(|entry| {
                let (key, value) = entry?;
                self.check(key, 0).and_then(|()| self.check(value, below?))
            }),
            Value::Described(described) => {
                self.check(described.value()?, below?).and_then(|()| self.check(described.descriptor()?, 0))
            }
            _ => Some(()),
        }
    }
}
