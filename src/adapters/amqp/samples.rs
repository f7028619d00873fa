//! Encoded values and messages for tests, written byte by byte so that they need not be valid.

use proptest::{collection::vec, prelude::*, sample::select};

use super::section::*;

pub fn sized(code: u8, content: &[u8]) -> Vec<u8> {
    match u8::try_from(content.len()) {
        Ok(size) => [&[code, size], content].concat(),
        Err(_) => [&[code + 0x10][..], &(content.len() as u32).to_be_bytes(), content].concat(),
    }
}

pub fn text(text: impl AsRef<[u8]>) -> Vec<u8> {
    sized(0xa1, text.as_ref())
}

pub fn symbol(name: &str) -> Vec<u8> {
    sized(0xa3, name.as_bytes())
}

pub fn binary(bytes: &[u8]) -> Vec<u8> {
    sized(0xa0, bytes)
}

/// `code` is that of a list, a map or an array with a size of four bytes.
pub fn compound(code: u8, count: usize, content: &[u8]) -> Vec<u8> {
    [&[code][..], &(content.len() as u32 + 4).to_be_bytes(), &(count as u32).to_be_bytes(), content].concat()
}

pub fn list(items: &[Vec<u8>]) -> Vec<u8> {
    compound(0xd0, items.len(), &items.concat())
}

pub fn map(entries: &[[Vec<u8>; 2]]) -> Vec<u8> {
    compound(0xd1, 2 * entries.len(), &entries.concat().concat())
}

pub fn section(code: u64, value: &[u8]) -> Vec<u8> {
    [&[0, 0x53, code as u8], value].concat()
}

/// Lists within lists.
pub fn nested(depth: usize) -> Vec<u8> {
    let level = |below: usize| [&[0xd0][..], &(9 * below as u32 + 5).to_be_bytes(), &[0, 0, 0, 1]].concat();
    (0..depth).rev().flat_map(level).chain([0x40]).collect()
}

fn scalar() -> impl Strategy<Value = Vec<u8>> + Clone {
    let codes = vec![
        0x40, 0x41, 0x42, 0x43, 0x44, 0x50, 0x51, 0x52, 0x53, 0x54, 0x55, 0x60, 0x61, 0x70, 0x71, 0x72, 0x74, 0x80,
        0x81, 0x82, 0x83, 0x84, 0x94, 0x98,
    ];
    let fixed =
        |(code, bytes): (u8, [u8; 16])| [&[code], &bytes[..[0, 1, 2, 4, 8, 16][usize::from(code >> 4) - 4]]].concat();
    prop_oneof![
        6 => (select(codes), any::<[u8; 16]>()).prop_map(fixed),
        1 => (-70_000_000_000_000..5_000_000_000_000_i64).prop_map(|time| [&[0x83][..], &time.to_be_bytes()].concat()),
        1 => any::<char>().prop_map(|letter| [&[0x73][..], &u32::from(letter).to_be_bytes()].concat()),
        1 => (0..2_u8).prop_map(|flag| vec![0x56, flag]),
        2 => ".{0,8}".prop_map(text),
        1 => "[a-z]{0,8}".prop_map(|name| symbol(&name)),
        1 => vec(any::<u8>(), 0..8).prop_map(|bytes| binary(&bytes)),
    ]
}

fn value() -> impl Strategy<Value = Vec<u8>> + Clone {
    scalar().prop_recursive(4, 16, 4, |inner| {
        let descriptor = prop_oneof![any::<u8>().prop_map(|code| vec![0x53, code]), Just(symbol("a:b"))];
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(|items| list(&items)),
            vec([scalar().boxed(), inner.clone()], 0..3).prop_map(|entries| map(&entries)),
            (scalar(), 0..4_usize).prop_map(|(item, count)| compound(
                0xf0,
                count,
                &[&item[..1], &item[1..].repeat(count)].concat()
            )),
            (descriptor, inner).prop_map(|(descriptor, value)| [vec![0], descriptor, value].concat()),
        ]
    })
}

fn entries(key: fn(&str) -> Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    let entry = ("[a-d]".prop_map(move |name| key(&name)), prop_oneof![9 => scalar(), 1 => value()]);
    vec(entry.prop_map(<[_; 2]>::from), 0..4).prop_map(|entries| map(&entries))
}

fn standard() -> impl Strategy<Value = Vec<u8>> {
    let time = [&[0x83][..], &1_767_323_045_678_i64.to_be_bytes()].concat();
    let (id, word, kind) = ([&[0x98][..], &[7; 16]].concat(), text("größe"), symbol("a/b"));
    let usual = [
        &id,
        &binary(b"me"),
        &word,
        &word,
        &word,
        &vec![0x53, 7],
        &kind,
        &kind,
        &time,
        &time,
        &word,
        &vec![0x43],
        &word,
    ];
    let field = |usual: &Vec<u8>| prop_oneof![20 => Just(vec![0x40]), 20 => Just(usual.clone()), 1 => scalar()];
    (usual.map(field), 0..14_usize).prop_map(|(fields, count)| list(&fields[..count]))
}

/// As a producer might send one. Most are valid.
pub fn message() -> impl Strategy<Value = Vec<u8>> {
    let of = |code, value: BoxedStrategy<Vec<u8>>| value.prop_map(move |value| section(code, &value));
    let data = vec(any::<u8>(), 0..40).prop_map(|bytes| binary(&bytes)).boxed();
    let body = prop_oneof![
        vec(of(DATA, data), 0..3),
        vec(of(VALUE, value().boxed()), 1),
        vec(of(SEQUENCE, vec(value(), 0..3).prop_map(|items| list(&items)).boxed()), 1..3),
    ];
    let head = [
        of(ANNOTATIONS, entries(symbol).boxed()),
        of(PROPERTIES, standard().boxed()),
        of(APPLICATION_PROPERTIES, entries(|name| text(name)).boxed()),
    ];
    (head.map(prop::option::of), body)
        .prop_map(|(head, body)| head.into_iter().flatten().chain(body).flatten().collect())
}

/// With a few bytes changed, or none.
pub fn damaged(bytes: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    (bytes, vec(any::<(prop::sample::Index, u8)>(), 0..3)).prop_map(|(mut bytes, damage)| {
        for (place, byte) in damage.into_iter().take(bytes.len()) {
            *place.get_mut(&mut bytes) = byte;
        }
        bytes
    })
}
