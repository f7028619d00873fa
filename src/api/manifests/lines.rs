//! On which line each field of a YAML document is.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::Spanned;

/// A tree of the document's shape, so that it takes no more room than the document.
#[derive(Default)]
pub struct Lines {
    /// That of the value's key, or else of its first field.
    line: Option<u64>,
    fields: BTreeMap<String, Lines>,
    items: Vec<Lines>,
}

impl Lines {
    /// The line at a path such as `spec.inputs[0].name`, or of the nearest field around it that is written.
    pub fn of(&self, path: &str) -> Option<u64> {
        let item = || {
            let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
            self.items.get(index.parse::<usize>().ok()?)?.of(rest)
        };
        // A key may have dots in it, so the longest that is there wins.
        let field = || {
            let path = path.strip_prefix('.').unwrap_or(path);
            let ends = path.match_indices(['.', '[']).map(|(end, _)| end).chain([path.len()]);
            ends.rev().find_map(|end| self.fields.get(&path[..end])?.of(&path[end..]))
        };
        item().or_else(field).or(self.line)
    }

    pub fn into_items_of(mut self, field: &str) -> impl Iterator<Item = Self> + use<> {
        self.fields.remove(field).unwrap_or_default().items.into_iter()
    }
}

impl<'a> Deserialize<'a> for Lines {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! scalars {
    ($($visit:ident($($kind:ty)?)),*) => {$(
        fn $visit<E>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'a> Visitor<'a> for Lines {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("YAML")
    }

    scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str),
        visit_unit(),
        visit_none()
    );

    fn visit_map<A: MapAccess<'a>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((name, inner)) = fields.next_entry::<Spanned<String>, Self>()? {
            let line = Some(name.defined.line());
            self.line = self.line.or(line);
            self.fields.insert(name.value, Self { line, ..inner });
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(inner) = items.next_element::<Self>()? {
            self.line = self.line.or(inner.line);
            self.items.push(inner);
        }
        Ok(self)
    }
}
