//! Keeps core in layers: the modules of `lib.rs` use only those that are declared before them, and
//! no two modules of one folder use each other.

#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use syn::visit::{self, Visit};

type Module = Vec<String>;

/// What the code of one file names, apart from its tests.
#[derive(Default)]
struct Names {
    paths: Vec<Vec<String>>,
    children: Vec<String>,
    types: Vec<String>,
    /// The types that it gives methods of their own.
    extended: Vec<String>,
}

fn is_for_tests(attributes: &[syn::Attribute]) -> bool {
    attributes
        .iter()
        .any(|it| it.meta.require_list().is_ok_and(|it| it.tokens.to_string() == "test"))
}

fn flatten(tree: &syn::UseTree, mut path: Vec<String>, all: &mut Vec<Vec<String>>) {
    match tree {
        syn::UseTree::Path(it) => {
            flatten(&it.tree, [path, vec![it.ident.to_string()]].concat(), all)
        }
        syn::UseTree::Group(it) => {
            it.items.iter().for_each(|item| flatten(item, path.clone(), all))
        }
        syn::UseTree::Name(syn::UseName { ident })
        | syn::UseTree::Rename(syn::UseRename { ident, .. }) => {
            path.push(ident.to_string());
            all.push(path);
        }
        syn::UseTree::Glob(_) => all.push(path),
    }
}

impl Visit<'_> for Names {
    fn visit_item(&mut self, item: &syn::Item) {
        match item {
            syn::Item::Mod(it) if is_for_tests(&it.attrs) => return,
            syn::Item::Mod(it) => self.children.push(it.ident.to_string()),
            syn::Item::Use(it) => flatten(&it.tree, Vec::new(), &mut self.paths),
            syn::Item::Struct(syn::ItemStruct { ident, .. })
            | syn::Item::Enum(syn::ItemEnum { ident, .. })
            | syn::Item::Type(syn::ItemType { ident, .. }) => self.types.push(ident.to_string()),
            syn::Item::Impl(it) if it.trait_.is_none() => {
                if let syn::Type::Path(own) = &*it.self_ty {
                    self.extended.extend(own.path.segments.last().map(|it| it.ident.to_string()));
                }
            }
            _ => {}
        }
        visit::visit_item(self, item);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    /// A macro's arguments are not parsed, so paths are picked from their text.
    fn visit_macro(&mut self, call: &syn::Macro) {
        let text = call.tokens.to_string().replace(" :: ", "::");
        let words = text.split(|c: char| !c.is_alphanumeric() && !"_:".contains(c));
        self.paths.extend(words.map(|word| word.split("::").map(Into::into).collect()));
    }
}

fn read(file: &Path, module: &Module, all: &mut BTreeMap<Module, Names>) {
    let mut names = Names::default();
    names.visit_file(&syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap());
    for child in &names.children {
        let candidates =
            [format!("{child}.rs"), format!("{child}/mod.rs")].map(|it| file.with_file_name(it));
        if let Some(file) = candidates.iter().find(|it| it.exists()) {
            read(file, &[module.clone(), vec![child.clone()]].concat(), all);
        }
    }
    all.insert(module.clone(), names);
}

fn modules() -> BTreeMap<Module, Names> {
    let mut all = BTreeMap::new();
    read(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/lib.rs"), &Vec::new(), &mut all);
    assert!(all.len() > 100);
    all
}

/// For each module, the siblings that it or anything in it uses.
fn dependencies(all: &BTreeMap<Module, Names>) -> BTreeMap<Module, BTreeSet<Module>> {
    let mut edges = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, names) in all {
        for path in &names.paths {
            let climbs = path.iter().take_while(|word| *word == "super").count();
            let target = match path.first().map(String::as_str) {
                Some("crate") => path[1..].to_vec(),
                Some("super") => [&module[..module.len() - climbs], &path[climbs..]].concat(),
                _ => continue,
            };
            let depth = 1 + module.iter().zip(&target).take_while(|(a, b)| a == b).count();
            if let Some((from, to)) =
                module.get(..depth).zip(target.get(..depth)).filter(|(_, to)| all.contains_key(*to))
            {
                edges.entry(from.to_vec()).or_default().insert(to.to_vec());
            }
        }
    }
    edges
}

#[test]
fn a_layer_uses_only_those_before_it() {
    let all = modules();
    let rank = |layer: &Module| all[&Vec::new()].children.iter().position(|it| *it == layer[0]);
    for (layer, used) in dependencies(&all).iter().filter(|(module, _)| module.len() == 1) {
        let later: Vec<_> = used.iter().filter(|other| rank(other) > rank(layer)).collect();
        assert!(later.is_empty(), "{layer:?} uses {later:?}");
    }
}

#[test]
fn no_modules_form_a_cycle() {
    let mut edges = dependencies(&modules());
    assert!(edges.len() > 50);
    // Whatever uses nothing that is left, or is used by nothing that is, is in no cycle.
    loop {
        let before = edges.clone();
        edges.retain(|module, used| {
            used.iter().any(|it| before.contains_key(it))
                && before.values().any(|it| it.contains(module))
        });
        if edges == before {
            break;
        }
    }
    assert!(
        edges.is_empty(),
        "these use each other: {:?}",
        Vec::from_iter(edges.keys().map(|it| it.join("::")))
    );
}

/// A method that a later layer adds would be a way round the order.
#[test]
fn a_type_has_its_methods_in_its_own_layer() {
    let all = modules();
    for (module, names) in &all {
        let is_own = |name: &String| {
            all.iter().any(|(other, it)| other.first() == module.first() && it.types.contains(name))
        };
        let foreign: Vec<_> = names.extended.iter().filter(|name| !is_own(name)).collect();
        assert!(foreign.is_empty(), "{module:?} extends {foreign:?}");
    }
}
