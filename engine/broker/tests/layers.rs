//! No circle of imports: each module uses only those that `lib.rs` declares before it.

use std::fs;
use std::path::Path;

/// The text of a module, be it a file or a folder.
fn source(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path.with_extension("rs")).unwrap(),
    }
}

#[test]
fn a_module_imports_only_those_below_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let lib = source(&root.join("lib"));
    let modules =
        Vec::from_iter(lib.lines().filter_map(|it| it.strip_prefix("mod ")?.strip_suffix(';')));
    assert_eq!(modules.len() + 1, fs::read_dir(&root).unwrap().count());
    for (index, module) in modules.iter().enumerate() {
        for path in source(&root.join(module)).split("crate::").skip(1) {
            let used = path.split(|it: char| !it.is_alphanumeric() && it != '_').next().unwrap();
            assert!(modules[..=index].contains(&used), "{module} imports `{used}`");
        }
    }
}
