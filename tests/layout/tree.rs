//! What each source file names, traced through imports and re-exports to where it is defined.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::LazyLock,
};

use regex::Regex;
use syn::{
    Item, UseTree, Visibility,
    visit::{self, Visit},
};

/// Such as `["worker", "ports", "clock"]`.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    file: String,
    imports: BTreeMap<String, Segments>,
    globs: Vec<Segments>,
    defines: BTreeSet<String>,
    /// A `mod` or a `pub use` only says where things are, and is not among these.
    names: Vec<Segments>,
}

/// What one file uses, leaving out its tests.
#[derive(Default)]
pub struct Uses {
    pub files: BTreeSet<String>,
    /// Paths into other crates, such as `std::fs::read`.
    pub foreign: BTreeSet<String>,
}

enum Target<'a> {
    File(&'a str),
    Foreign(String),
}

/// Takes the text of each file by its path below `src`.
pub fn uses(sources: &BTreeMap<String, String>) -> BTreeMap<String, Uses> {
    let mut tree = Tree::default();
    for (file, text) in sources {
        let path = file.trim_end_matches(".rs").trim_end_matches("/mod").split('/').map(str::to_owned).collect();
        let mut module = Module { file: file.clone(), ..Module::default() };
        module.visit_file(&syn::parse_file(text).unwrap());
        tree.0.insert(path, module);
    }
    let of = |(path, module): (&Segments, &Module)| {
        let mut uses = Uses::default();
        for name in &module.names {
            match tree.resolve(path, name) {
                Target::File(file) if file == module.file => {}
                Target::File(file) => _ = uses.files.insert(file.to_owned()),
                Target::Foreign(name) => _ = uses.foreign.insert(name),
            }
        }
        (module.file.clone(), uses)
    };
    tree.0.iter().map(of).collect()
}

/// The files in the folders of `src`, apart from those that hold only tests.
pub fn sources() -> BTreeMap<String, String> {
    let (mut folders, mut sources) = (vec![Path::new("src").to_owned()], BTreeMap::new());
    while let Some(folder) = folders.pop() {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.strip_prefix("src").unwrap().to_str().unwrap().to_owned();
            if path.file_stem().is_some_and(|stem| stem == "tests") {
                continue;
            } else if path.is_dir() {
                folders.push(path);
            } else if name.contains('/') && name.ends_with(".rs") {
                sources.insert(name, std::fs::read_to_string(path).unwrap());
            }
        }
    }
    sources
}

#[derive(Default)]
struct Tree(BTreeMap<Segments, Module>);

impl Tree {
    fn resolve(&self, from: &[String], name: &[String]) -> Target<'_> {
        let mut here = from.to_vec();
        for (index, segment) in name.iter().enumerate() {
            let child = [&here[..], std::slice::from_ref(segment)].concat();
            match segment.as_str() {
                "crate" => here.clear(),
                "super" => _ = here.pop(),
                "self" => {}
                _ if self.0.contains_key(&child) => here = child,
                _ => return self.look_up(&here, &name[index..], index == 0),
            }
        }
        Target::File(&self.0[&here].file)
    }

    /// `name` begins with something that is no module in `here`.
    fn look_up(&self, here: &[String], name: &[String], may_be_foreign: bool) -> Target<'_> {
        let module = &self.0[here];
        if let Some(import) = module.imports.get(&name[0]).filter(|import| import[0] != name[0]) {
            return self.resolve(here, &[import, &name[1..]].concat());
        }
        let defines_it =
            |file: &str| self.0.values().any(|other| other.file == file && other.defines.contains(&name[0]));
        let is_ours = |glob: &&Segments| {
            ["crate", "super"].contains(&&*glob[0]) || self.0.contains_key(&[here, &glob[..1]].concat())
        };
        let mut globbed = module.globs.iter().filter(is_ours).map(|glob| self.resolve(here, glob));
        match globbed.find(|target| matches!(target, Target::File(file) if defines_it(file))) {
            Some(target) => target,
            None if may_be_foreign && !module.defines.contains(&name[0]) => Target::Foreign(name.join("::")),
            None => Target::File(&module.file),
        }
    }
}

impl Module {
    fn import(&mut self, tree: &UseTree, mut path: Segments, is_reexport: bool) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.import(&step.tree, path, is_reexport);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.import(tree, path.clone(), is_reexport));
            }
            UseTree::Glob(_) => {
                self.names.extend((!is_reexport).then(|| path.clone()));
                return self.globs.push(path);
            }
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        path.extend((name != "self").then(|| name.to_string()));
        self.names.extend((!is_reexport).then(|| path.clone()));
        self.imports.insert(alias.unwrap_or_else(|| path[path.len() - 1].clone()), path);
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        let defined = match item {
            Item::Mod(module) if module.ident == "tests" => return,
            Item::Use(import) => {
                return self.import(&import.tree, Vec::new(), !matches!(import.vis, Visibility::Inherited));
            }
            Item::Const(it) => Some(&it.ident),
            Item::Enum(it) => Some(&it.ident),
            Item::Fn(it) => Some(&it.sig.ident),
            Item::Struct(it) => Some(&it.ident),
            Item::Trait(it) => Some(&it.ident),
            Item::Type(it) => Some(&it.ident),
            _ => None,
        };
        if let Some(name) = defined.map(ToString::to_string) {
            // A derive makes `Circuit` from `CircuitSpec`.
            self.defines.extend([name.trim_end_matches("Spec").to_owned(), name]);
        }
        visit::visit_item(self, item);
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.names.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        visit::visit_path(self, path);
    }

    fn visit_expr_method_call(&mut self, call: &syn::ExprMethodCall) {
        if call.method == "elapsed" {
            self.names.push(vec!["elapsed".to_owned()]);
        }
        visit::visit_expr_method_call(self, call);
    }

    /// The arguments of a macro are not parsed, so they are searched.
    fn visit_macro(&mut self, call: &syn::Macro) {
        static PATH: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\w+( :: \w+)+").unwrap());
        let text = call.tokens.to_string();
        self.names.extend(PATH.find_iter(&text).map(|path| path.as_str().split(" :: ").map(str::to_owned).collect()));
        visit::visit_macro(self, call);
    }
}
