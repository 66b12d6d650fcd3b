//! The manifests that are applied to a new cluster. They are read before anything is made.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::field::Field;
use super::file::read_limited;
use super::findings::shown;
use crate::model::{Manifest, Manifests};
use crate::util::json::Json;
use crate::util::yaml::{self, Documents, SyntaxError};

const MAX_BYTES: usize = 64 << 20;
const EXTENSIONS: [&str; 3] = ["json", "yaml", "yml"];
const KUSTOMIZE: &str = "write the output of `kubectl kustomize` to a file, and name that";

pub(super) fn read(field: &Field) -> Option<Manifests> {
    let path = field.text()?;
    let objects = objects_at(path).map_err(|fault| field.fault(fault)).ok()?;
    Some(Manifests { path: path.into(), objects })
}

fn objects_at(path: &str) -> Result<Vec<Manifest>, String> {
    if path.contains("://") {
        return Err("a URL cannot be applied; download it, and name the file".into());
    }
    let unreadable = |path: &Path, error| {
        format!(
            "{} cannot be read: {error}; name a file or a directory of manifests",
            path.display()
        )
    };
    let mut objects = Vec::new();
    for file in files(Path::new(path)).map_err(|error| unreadable(Path::new(path), error))? {
        let read = File::open(&file).and_then(|it| read_limited(it, MAX_BYTES));
        let bytes = read.map_err(|error| unreadable(&file, error))?;
        if bytes.len() > MAX_BYTES {
            return Err(format!("{} is larger than 64 MiB; split it", file.display()));
        }
        if file.file_stem().is_some_and(|it| it == "kustomization") {
            return Err(format!("{} is for Kustomize; {KUSTOMIZE}", file.display()));
        }
        objects.extend(parse(&bytes, &file.display().to_string())?);
    }
    if objects.is_empty() {
        return Err(format!(
            "{} has no objects; name a manifest, or a directory of .yaml, .yml or .json files",
            shown(path)
        ));
    }
    // The others may be in these or of their kinds, whatever the files are called.
    objects.sort_by_key(|it| {
        !matches!(it.object["kind"].text(), "Namespace" | "CustomResourceDefinition")
    });
    Ok(objects)
}

/// The file itself, or those in the directory by name. Hidden ones are editors' and archivers'.
fn files(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        let is_hidden = file.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
        let is_manifest = file
            .extension()
            .is_some_and(|own| EXTENSIONS.iter().any(|it| own.eq_ignore_ascii_case(it)));
        is_manifest && !is_hidden && !file.is_dir()
    });
    files.sort();
    Ok(files)
}

fn parse(bytes: &[u8], file: &str) -> Result<Vec<Manifest>, String> {
    let refuse =
        |error: SyntaxError, advice| format!("{file}, {}: {}; {advice}", error.at, error.message);
    let text = yaml::decode(bytes).map_err(|error| refuse(error, "save the file as UTF-8"))?;
    // These make a key of a whole line, or of its indentation too.
    let pasted =
        text.contains('\u{a0}').then_some("replace the file's no-break spaces with plain ones");
    let advice = pasted.unwrap_or(match text.contains("{{") {
        true => "render it first if it is a template, or check the YAML at and above that line",
        false => "check the YAML at and above that line",
    });
    let mut manifests = Vec::new();
    for document in Documents::new(&text).allowing_repeated_keys() {
        let document = document.map_err(|error| refuse(error, advice))?;
        let (origin, value) = (format!("{file}, line {}", document.at.line), document.to_value());
        let is_list = value["kind"].text().ends_with("List") && value.get("items").is_some();
        let objects = if is_list { value["items"].items().to_vec() } else { vec![value] };
        for object in objects.into_iter().filter(|it| !it.is_null()) {
            check(&object).map_err(|fault| {
                format!(
                    "{origin}: {fault}{}",
                    pasted.map(|it| format!(", or {it}")).unwrap_or_default()
                )
            })?;
            manifests.push(Manifest { origin: origin.clone(), object });
        }
    }
    Ok(manifests)
}

/// These fields go into a URL. The rest is for the API server to judge.
fn check(object: &Value) -> Result<(), String> {
    if object["kind"] == "Kustomization"
        && object["apiVersion"].text().starts_with("kustomize.config")
    {
        return Err(format!("this is for Kustomize; {KUSTOMIZE}"));
    }
    for field in ["apiVersion", "kind", "metadata/name", "metadata/namespace"] {
        let (value, name) =
            (object.pointer(&format!("/{field}")).unwrap_or(&Value::Null), field.replace('/', "."));
        let is_allowed = |c: char| {
            c.is_ascii_alphanumeric() || "-._:@+".contains(c) || (c == '/' && field == "apiVersion")
        };
        if (value.is_null() || value == "") && field != "metadata/namespace" {
            return Err(format!(
                "this is no object that can be applied, since it has no {name}; add that, or remove the document"
            ));
        }
        if !value.is_null() && !value.as_str().is_some_and(|it| it.chars().all(is_allowed)) {
            return Err(format!(
                "{name} is no name; use a string of letters, digits and - . _ : @ +, and render any template first"
            ));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use rekind_tests::fuzz::{damaged, seeded};
    use serde_json::json;

    use super::*;

    fn object(kind: &str, name: &str) -> Value {
        json!({ "apiVersion": "v1", "kind": kind, "metadata": { "name": name } })
    }

    fn names(files: &[(&str, String)]) -> Result<Vec<String>, String> {
        let directory = tempfile::tempdir().unwrap();
        for (name, text) in files {
            fs::write(directory.path().join(name), text).unwrap();
        }
        let objects = objects_at(directory.path().to_str().unwrap())?;
        Ok(objects.iter().map(|it| it.object["metadata"]["name"].text().into()).collect())
    }

    #[test]
    fn a_directory_is_applied_by_name_with_namespaces_first() {
        let list =
            json!({ "kind": "List", "items": [object("Pod", "c"), object("Namespace", "first")] });
        let files = [
            ("2.json", list.to_string()),
            (
                "1.yaml",
                format!(
                    "\u{feff}---\r\n# none\r\n---\r\n{}\r\n---\r\n{}",
                    object("Pod", "a"),
                    object("Pod", "b")
                ),
            ),
            ("3.YML", "{apiVersion: v1, kind: Pod, metadata: {name: twice, name: d}}".into()),
            ("._1.yaml", "\0".into()),
            ("README.md", "text".into()),
        ];
        assert_eq!(names(&files).unwrap(), ["first", "a", "b", "c", "d"]);
    }

    #[test]
    fn what_cannot_be_applied_is_refused_with_its_place() {
        for (name, text, expected) in [
            ("a.yaml", "# nothing", "has no objects"),
            (
                "a.yaml",
                "---\nreplicas: 2",
                "a.yaml, line 2: this is no object that can be applied, since it has no apiVersion",
            ),
            (
                "a.yaml",
                "{apiVersion: v1, kind: Pod, metadata: {generateName: a}}",
                "has no metadata.name",
            ),
            (
                "a.yaml",
                "{apiVersion: v1, kind: Pod, metadata: {name: a, namespace: $NS}}",
                "metadata.namespace is no name",
            ),
            ("a.yaml", "a: b\n c: d", "a.yaml, line 2"),
            ("a.yaml", "a: {{ .Values.a }}", "if it is a template"),
            ("a.yaml", "apiVersion:\u{a0}v1", "no-break spaces"),
            ("kustomization.yaml", "resources: []", "kubectl kustomize"),
        ] {
            let fault = names(&[(name, text.into())]).unwrap_err();
            assert!(fault.contains(expected), "{fault}");
        }
        assert!(objects_at("https://user:word@a.test/a.yaml").unwrap_err().starts_with("a URL"));
    }

    proptest! {
        #![proptest_config(seeded(500))]

        #[test]
        fn whatever_is_accepted_has_a_name(list in damaged(json!({ "kind": "List", "items": [object("Pod", "a")] }))) {
            for manifest in parse(list.to_string().as_bytes(), "a").unwrap_or_default() {
                assert_ne!(manifest.object["metadata"]["name"].text(), "");
            }
        }
    }
}
