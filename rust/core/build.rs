//! Gives the core a digest of its own source, which tags the snapshots in checkpoints. Any change
//! to the state, or to what it means, therefore changes the tag without anyone having to remember.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

fn digest(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    if path.is_file() {
        // Lines are hashed one by one, as a checkout may have changed their endings.
        fs::read_to_string(path)?.lines().for_each(|line| line.hash(hasher));
        return Ok(());
    }
    let mut entries =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    entries.retain(|path| path.is_dir() || path.extension().is_some_and(|end| end == "rs"));
    entries.sort();
    entries.iter().try_for_each(|path| digest(path, hasher))
}

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    digest(Path::new("src"), &mut hasher)?;
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rustc-env=POPEM_SOURCE_DIGEST={:016x}", hasher.finish());
    Ok(())
}
