use std::collections::BTreeMap;
use std::io::Cursor;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::contents::{blob_path, digest};
use super::samples::Sample;
use super::*;

const STAGING: &str = "localhost/staged:";
/// Stands for what follows the archive's end.
const NAMES: &str = "(names)";

/// The files that a node would receive.
fn received(archive: &[u8]) -> Result<BTreeMap<String, Vec<u8>>> {
    let mut stream = Vec::new();
    let images = relay(archive, &mut stream)?.images()?;
    stream.extend(table_of_contents(Vec::new(), &images, STAGING)?);
    let mut files = BTreeMap::new();
    for entry in Archive::new(stream.as_slice()).entries()? {
        let (mut entry, mut data) = (entry?, Vec::new());
        entry.read_to_end(&mut data)?;
        assert!(files.insert(entry.path()?.display().to_string(), data).is_none());
    }
    files.insert(NAMES.into(), stream.rsplit(|byte| *byte == 0).next().unwrap().into());
    Ok(files)
}

fn names(files: &BTreeMap<String, Vec<u8>>) -> Vec<&str> {
    str::from_utf8(&files[NAMES]).unwrap().split_whitespace().collect()
}

fn document(files: &BTreeMap<String, Vec<u8>>, path: &str) -> Value {
    serde_json::from_slice(&files[path]).unwrap()
}

/// An index of three platforms and an attestation, which lacks the files at those positions.
fn multi_platform(missing: &[usize]) -> (Sample, Vec<Value>) {
    let mut sample = Sample::default();
    let platforms =
        [("linux", "amd64"), ("linux", "arm64"), ("linux", "s390x"), ("unknown", "unknown")];
    let manifests = platforms.map(|(os, architecture)| sample.platform(os, architecture));
    let mut index = sample.blob(json!({"manifests": manifests}));
    index["annotations"] = json!({"io.containerd.image.name": "web:3"});
    sample.oci_table(json!([index]));
    missing.iter().rev().for_each(|position| drop(sample.files.remove(*position)));
    (sample, manifests.into())
}

#[test]
fn a_docker_archive_keeps_its_blobs_and_gets_full_names_after_its_end() {
    let layer = vec![7; MAX_DOCUMENT_BYTES as usize + 1];
    let files =
        received(&Sample::docker(&["web:1", "localhost:5111/web"], layer.clone()).bytes()).unwrap();
    assert!(files["layer.tar"] == layer);
    let staged = "localhost/staged:0";
    let own = [staged, &digest(b"{}"), "docker.io/library/web:1", "localhost:5111/web:latest"];
    assert_eq!(names(&files), own);
    let table = json!([{"Config": "config.json", "RepoTags": [staged], "Layers": ["layer.tar"]}]);
    assert_eq!(document(&files, "manifest.json"), table);
}

#[test]
fn the_one_platform_that_is_complete_stands_for_the_image() {
    // arm64 lacks its layer, and s390x its manifest.
    let (sample, manifests) = multi_platform(&[3, 8]);
    let files = received(&sample.bytes()).unwrap();
    let table = document(&files, "index.json");
    let [only] = table["manifests"].as_array().unwrap().as_slice() else { panic!("{table}") };
    assert_eq!(only["digest"], manifests[0]["digest"]);
    assert_eq!(only["annotations"]["io.containerd.image.name"], names(&files)[0]);
    assert_eq!(names(&files)[2], "docker.io/library/web:3");
}

#[test]
fn several_complete_platforms_get_an_index_of_their_own() {
    let (sample, manifests) = multi_platform(&[5]);
    let files = received(&sample.bytes()).unwrap();
    let target = document(&files, "index.json")["manifests"][0]["digest"].take();
    let path = blob_path(target.as_str().unwrap());
    assert_eq!(target, digest(&files[&path]));
    let index = document(&files, &path);
    let listed: Vec<_> =
        index["manifests"].as_array().unwrap().iter().map(|it| &it["platform"]).collect();
    assert_eq!(listed, [&manifests[0]["platform"], &manifests[2]["platform"]]);
}

#[test]
fn an_image_with_no_complete_platform_is_refused() {
    let error = received(&multi_platform(&[0, 4, 8]).0.bytes()).unwrap_err();
    assert_eq!(error.to_string(), "the archive lacks part of docker.io/library/web:3");
}

#[test]
fn an_image_is_listed_once_under_its_config_and_a_bare_tag_is_no_name() {
    let mut sample = Sample::default();
    let manifest = sample.platform("linux", "amd64");
    let entries = ["web:1", "latest", "quay.io/me/web:2"].map(|name| {
        let mut entry = manifest.clone();
        entry["annotations"] = json!({"org.opencontainers.image.ref.name": name});
        entry
    });
    sample.oci_table(json!(entries));
    let images = scan(Cursor::new(sample.bytes())).unwrap().images().unwrap();
    let [image] = images.as_slice() else { panic!("{images:?}") };
    assert_eq!(image.id, digest(&sample.files[1].1));
    assert_eq!(image.names, ["docker.io/library/web:1", "quay.io/me/web:2"]);
}

#[test]
fn an_empty_index_gives_way_to_dockers_table() {
    let mut sample = Sample::docker(&[], vec![1]);
    sample.oci_table(Value::Null);
    let files = received(&sample.bytes()).unwrap();
    assert_eq!(
        files.keys().collect::<Vec<_>>(),
        [NAMES, "config.json", "layer.tar", "manifest.json"]
    );
}

#[test]
fn an_index_that_lists_itself_ends() {
    let mut sample = Sample::default();
    let entries = json!([{"digest": "sha256:00", "size": 1}]);
    sample.file("blobs/sha256/00", json!({"manifests": entries}).to_string());
    sample.oci_table(entries);
    assert!(received(&sample.bytes()).is_err());
}

#[test]
fn gzip_makes_no_difference() {
    let plain = Sample::docker(&["web:1"], vec![1; 2000]).bytes();
    let mut gzipped = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzipped.write_all(&plain).unwrap();
    assert_eq!(received(&gzipped.finish().unwrap()).unwrap(), received(&plain).unwrap());
}

#[test]
fn what_is_no_image_archive_is_called_that() {
    let mut root_file_system = Sample::default();
    root_file_system.file("etc/hostname", "web");
    for (bytes, message) in [
        (Vec::new(), "the archive lists no image"),
        (root_file_system.bytes(), "the archive lists no image"),
        (b"FROM scratch\n".repeat(100), "it is not a tar archive, or is damaged"),
    ] {
        let error = received(&bytes).unwrap_err();
        assert_eq!(error.to_string(), message);
        assert!(error.hint().is_some());
    }
}

#[test]
fn too_many_documents_are_refused() {
    let (mut contents, document) = (Contents::default(), vec![b'{'; MAX_DOCUMENT_BYTES as usize]);
    assert_eq!((0..20).position(|at| contents.add(&at.to_string(), &document).is_err()), Some(7));
}

proptest! {
    #![proptest_config(rekind_tests::fuzz::seeded(256))]

    #[test]
    fn an_archive_that_is_cut_short_is_never_whole(blocks in 0..9_usize, extra in prop_oneof![Just(0), 0..512_usize]) {
        // With the table first, only the missing layer can give it away.
        let mut sample = Sample::docker(&["web:1"], vec![1; 2048]);
        sample.files.reverse();
        prop_assert!(received(&sample.bytes()[..blocks * 512 + extra]).is_err());
    }

    #[test]
    fn damage_gives_an_error_or_an_archive_with_a_table(at: prop::sample::Index, byte: u8) {
        let mut bytes = multi_platform(&[]).0.bytes();
        *at.get_mut(&mut bytes) = byte;
        let files = received(&bytes);
        prop_assume!(files.is_ok());
        prop_assert!(files.unwrap().contains_key("index.json"));
    }
}
