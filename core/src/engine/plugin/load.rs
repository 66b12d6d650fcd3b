//! Loads a provider by name: its library, or else the copy that is linked in.

#![allow(unsafe_code)]

use std::path::{Path, PathBuf};

use libloading::Library;
use rekind_plugin_api::abi::{self, Entry};
use rekind_plugin_api::{Error, ErrorKind, Result};

use super::search::{self, PLUGIN_PATH, SearchPath};
use super::table::{Origin, Plugin};
use crate::{Event, Reporter};

pub(super) fn load(
    name: &str,
    path: &SearchPath,
    builtin: Option<Entry>,
    reporter: &Reporter,
) -> Result<Plugin> {
    if !search::is_name(name) {
        return Err(Error::new(ErrorKind::Invalid, format!("{name:?} is not a provider's name"))
            .with_hint("`rekind get providers` lists the providers"));
    }
    let builtin = builtin.map(|entry| Plugin::enter(name, Origin::BuiltIn, entry));
    let Some(found) = path.find(name) else {
        return builtin.unwrap_or_else(|| Err(missing(name, path)));
    };
    let library = library(name, &found.path);
    // Whoever names a directory wants what is in it, and not a substitute.
    let Some(Ok(builtin)) = builtin.filter(|_| !found.explicit) else { return library };
    let refusal = match library {
        Ok(library) if library.version >= builtin.version => return Ok(library),
        Ok(old) => {
            old.fault(format_args!("is version {}, older than {}", old.version, builtin.version))
        }
        Err(error) => error,
    };
    let message = format!("using the built-in {name} provider: {refusal}");
    reporter.send(Event::Warning { message, hint: refusal.hint });
    Ok(builtin)
}

fn missing(name: &str, path: &SearchPath) -> Error {
    let file = search::file_name(name);
    let searched: Vec<_> = path.directories().map(|path| path.display().to_string()).collect();
    let message =
        format!("the {name} provider is not installed: no {file} in {}", searched.join(", "));
    Error::new(ErrorKind::Unavailable, message).with_hint(format!(
        "put that library in one of those directories, or name its directory in {PLUGIN_PATH}"
    ))
}

fn library(name: &str, path: &Path) -> Result<Plugin> {
    let origin = Origin::Library(path.into());
    let resolved = trusted(path).map_err(|refusal| {
        let mut error = origin.fault(name, format_args!("is refused: {refusal}"));
        error.hint = refusal.hint.or(error.hint);
        error
    })?;
    let library = open(&resolved).map_err(|error| {
        let error = origin.fault(name, "cannot be loaded").caused_by(&error);
        if cfg!(all(unix, target_feature = "crt-static")) {
            return error.with_hint("a static build loads no libraries: use a dynamic one");
        }
        error
    })?;
    // Never unloaded: its threads and thread-local destructors may outlive `close`.
    let library = std::mem::ManuallyDrop::new(library);
    // SAFETY: The header gives the symbol this type and its rules, and the library stays loaded.
    let entry =
        unsafe { library.get::<abi::EntryFn>(abi::SYMBOL).map(|symbol| Entry::new(*symbol)) };
    let entry =
        entry.map_err(|_| origin.fault(name, format_args!("has no symbol {}", abi::SYMBOL)))?;
    Plugin::enter(name, origin, entry)
}

/// The file that `path` leads to, if only the user or root can have put it there.
fn trusted(path: &Path) -> Result<PathBuf> {
    let resolved = path.canonicalize()?;
    if !resolved.is_file() {
        return Err(Error::other("it is not a regular file"));
    }
    #[cfg(unix)]
    {
        super::ownership::check(&resolved)?;
        // Whoever can replace a link chooses what is loaded.
        if let (true, Some(parent), Some(link)) =
            (path.is_symlink(), path.parent(), path.file_name())
        {
            super::ownership::check(&parent.canonicalize()?.join(link))?;
        }
    }
    Ok(resolved)
}

#[cfg(unix)]
fn open(path: &Path) -> std::result::Result<Library, libloading::Error> {
    use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};
    // With lazy binding, a missing symbol would end the process in the middle of a call.
    // SAFETY: This runs the library's initialisers. A provider is code that the user trusts.
    unsafe { Library::open(Some(path), RTLD_NOW | RTLD_LOCAL) }.map(Into::into)
}

#[cfg(windows)]
fn open(path: &Path) -> std::result::Result<Library, libloading::Error> {
    use libloading::os::windows::{
        LOAD_LIBRARY_SEARCH_DEFAULT_DIRS, LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR, Library,
    };
    // By default, the library's own dependencies would be sought in the working directory too.
    let flags = LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS;
    // SAFETY: This runs the library's initialisers. A provider is code that the user trusts.
    unsafe { Library::load_with_flags(path, flags) }.map(Into::into)
}
