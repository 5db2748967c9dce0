//! Each layer uses only what the code map in `docs/architecture.md` allows it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

type Names = BTreeSet<String>;

/// The first name in each piece of code in a table's cell.
fn names(cell: &str) -> Names {
    cell.split('`').skip(1).step_by(2).map(|code| first_name(code).into()).collect()
}

fn first_name(text: &str) -> &str {
    text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
}

fn allowed() -> BTreeMap<String, Names> {
    let map = include_str!("../../docs/architecture.md")
        .split("\n## ")
        .find(|part| part.starts_with("Code map"));
    let rows = map.unwrap().lines().filter(|line| line.starts_with("| `")).skip(1);
    let mut allowed = BTreeMap::new();
    for cells in rows.map(|row| row.split('|').collect::<Vec<_>>()) {
        let above = allowed.keys().filter(|_| cells[3].contains("All above")).cloned();
        let uses: Names = above.chain(names(cells[3])).collect();
        allowed.extend(names(cells[1]).into_iter().map(|layer| (layer, uses.clone())));
    }
    allowed
}

/// What `code` takes from the crate's root, which is `depth` modules above it.
fn used(code: &str, depth: usize) -> Names {
    let mut used = Names::new();
    for root in ["crate::".into(), "ccbridge::".into(), "super::".repeat(depth)] {
        for path in code.split(&root).skip(1) {
            let mut level = 0;
            used.insert(first_name(path).into());
            for (at, c) in path.char_indices().take_while(|_| path.starts_with('{')) {
                level += i32::from(c == '{') - i32::from(c == '}');
                match (level, c) {
                    (0, _) => break,
                    (1, '{' | ',') => _ = used.insert(first_name(&path[at + 1..]).into()),
                    _ => {}
                }
            }
        }
    }
    used
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| sources(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter((path.extension().unwrap() == "rs").then_some(path)),
    }
}

#[test]
fn each_layer_keeps_to_its_imports() {
    let (allowed, src) = (allowed(), Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let (mut breaches, mut imports) = (Vec::new(), BTreeMap::<String, Names>::new());
    for file in sources(src.clone()) {
        let module = file.strip_prefix(&src).unwrap().with_extension("");
        let layer = first_name(module.to_str().unwrap());
        let code = fs::read_to_string(&file).unwrap();
        if layer == "bin" {
            assert_eq!(
                code.contains("ccbridge::"),
                !module.ends_with("ccbridge-hook"),
                "{module:?}"
            );
            let alone = code
                .lines()
                .filter(|line| line.starts_with("use "))
                .all(|line| line.starts_with("use std::") || line.starts_with("use hook_"));
            assert!(alone, "{module:?}");
        } else if layer != "lib" {
            let may =
                allowed.get(layer).unwrap_or_else(|| panic!("{layer} is not in the code map"));
            let depth = module.iter().filter(|part| *part != "mod").count();
            // Tests may use anything.
            let code = code
                .split("#[cfg(test)]\nmod tests {")
                .next()
                .filter(|_| !module.iter().any(|part| part.to_str().unwrap().ends_with("tests")));
            let mut others = used(code.unwrap_or_default(), depth);
            others.retain(|name| name != layer && allowed.contains_key(name));
            imports.entry(layer.into()).or_default().extend(others.clone());
            let is_plain_surface =
                layer == "surfaces" && !module.starts_with("surfaces/phone/relay");
            let wrong = others
                .iter()
                .filter(|name| !may.contains(*name) || is_plain_surface && *name == "agents");
            breaches.extend(wrong.map(|name| format!("{} uses {name}", module.display())));
        }
    }
    assert_eq!(breaches, [""; 0]);
    assert_eq!(in_a_cycle(imports), [""; 0]);
}

/// The layers that are in a cycle, or use one.
fn in_a_cycle(mut imports: BTreeMap<String, Names>) -> Vec<String> {
    loop {
        let left: Names = imports.keys().cloned().collect();
        imports.retain(|_, uses| !uses.is_disjoint(&left));
        if imports.len() == left.len() {
            return left.into_iter().collect();
        }
    }
}

#[test]
fn a_cycle_is_seen() {
    let graph = |last: &str| {
        [("a", "`b`"), ("b", "`c`"), ("c", last), ("d", "")]
            .map(|(layer, uses)| (layer.into(), names(uses)))
            .into()
    };
    assert_eq!(in_a_cycle(graph("`d`")), [""; 0]);
    assert_eq!(in_a_cycle(graph("`a`, `d`")), ["a", "b", "c"]);
}

#[test]
fn every_way_to_name_a_layer_is_seen() {
    let code = "use crate::{a::{x, y}, b};\nuse super::super::c; super::z(); crate::d::e()";
    assert_eq!(Vec::from_iter(used(code, 2)), ["", "a", "b", "c", "d"]);
}
