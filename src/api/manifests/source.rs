//! YAML documents, and where in which file each of their fields is.

use std::{
    collections::BTreeMap,
    fmt, io,
    path::{Path, PathBuf},
};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::Error;
use crate::api::{one_line, text};

pub struct Document {
    pub value: Value,
    file: String,
    lines: Lines,
}

impl Document {
    /// `file:line` of the field, or of the nearest one around it that is written.
    pub fn place(&self, path: &str) -> String {
        let around = path.match_indices(['.', '[']).map(|(end, _)| &path[..end]).rev();
        let line = std::iter::once(path).chain(around).find_map(|path| self.lines.0.get(&format!(".{path}")));
        line.or(self.lines.0.values().min()).map_or(self.file.clone(), |line| format!("{}:{line}", self.file))
    }

    /// A `List` is its items.
    fn flatten(self) -> Vec<Self> {
        let Some(items) = self.value["items"].as_array().filter(|_| self.value["kind"] == "List") else {
            return vec![self];
        };
        let item = |(index, value): (usize, &Value)| {
            let prefix = format!(".items[{index}]");
            let own = self
                .lines
                .0
                .range(prefix.clone()..)
                .map_while(|(path, line)| Some((path.strip_prefix(&prefix)?.to_owned(), *line)));
            Self { value: value.clone(), file: self.file.clone(), lines: Lines(own.collect()) }.flatten()
        };
        items.iter().enumerate().flat_map(item).collect()
    }
}

/// Each path is a file, a folder of them, or `-` for standard input.
pub fn read(paths: &[PathBuf]) -> Result<Vec<Document>, Error> {
    let mut documents = Vec::new();
    for path in paths {
        for file in files(path).map_err(|error| Error::Read(path.clone(), error))? {
            let bytes = if file == Path::new("-") {
                io::Read::bytes(io::stdin().lock()).collect()
            } else {
                std::fs::read(&file)
            };
            let bytes = bytes.map_err(|error| Error::Read(file.clone(), error))?;
            documents.extend(parse(&file.display().to_string(), &text::decode(&bytes))?);
        }
    }
    Ok(documents)
}

pub fn parse(file: &str, text: &str) -> Result<Vec<Document>, Error> {
    // Files that were joined keep their byte-order marks.
    let text = text.replace("\n\u{feff}", "\n");
    // A snippet of the file could show a Secret.
    let options = || serde_saphyr::options! { with_snippet: false };
    let values: Vec<Value> = serde_saphyr::from_multiple_with_options(&text, options()).map_err(|error| {
        let line = error.location().map(|at| format!(":{}", at.line())).unwrap_or_default();
        let why =
            error.to_string().replace(", set DuplicateKeyPolicy in Options if acceptable", " (is a --- missing?)");
        Error::Invalid(vec![format!("{file}{line}: {}", one_line(&why))])
    })?;
    let lines: Vec<Lines> = serde_saphyr::from_multiple_with_options(&text, options()).unwrap_or_default();
    let document = |(mut value, lines)| {
        drop_nulls(&mut value);
        Document { value, file: file.to_owned(), lines }
    };
    let all = values.into_iter().zip(lines.into_iter().chain(std::iter::repeat_with(Lines::default))).map(document);
    Ok(all.filter(|document| !document.value.is_null()).flat_map(Document::flatten).collect())
}

fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        file.extension()
            .is_some_and(|ending| ["yaml", "yml", "json"].iter().any(|known| ending.eq_ignore_ascii_case(known)))
    });
    files.sort();
    Ok(files)
}

/// To the API server, `field:` with nothing after it is no field.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.retain(|_, field| {
            drop_nulls(field);
            !field.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// The line of each field, by a path such as `.spec.inputs[0].name`.
#[derive(Default)]
struct Lines(BTreeMap<String, u64>);

impl Lines {
    fn add(&mut self, step: String, line: Option<u64>, inner: Self) {
        self.0.extend(line.or(inner.0.values().min().copied()).map(|line| (step.clone(), line)));
        self.0.extend(inner.0.into_iter().map(|(path, line)| (format!("{step}{path}"), line)));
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
            self.add(format!(".{}", name.value), Some(name.defined.line()), inner);
        }
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<Self, A::Error> {
        let mut index = 0;
        while let Some(inner) = items.next_element()? {
            self.add(format!("[{index}]"), None, inner);
            index += 1;
        }
        Ok(self)
    }
}
